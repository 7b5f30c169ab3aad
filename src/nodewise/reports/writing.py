"""Makes one report, or one for each user or account."""

from collections.abc import Iterator

from nodewise.analyses.caveats import no_jobs, price_notes
from nodewise.analyses.waste import waste_ledger
from nodewise.domain.progress import Progress, silent
from nodewise.domain.result import Result, Row, Table
from nodewise.domain.scope import GROUP_COLUMNS, Scope
from nodewise.domain.units import count
from nodewise.reports.compose import compose
from nodewise.reports.destination import Destination
from nodewise.reports.formats import encoder
from nodewise.reports.peers import Peers
from nodewise.reports.remembering import RememberingEngine
from nodewise.reports.subject import Subject

TITLE = "Reports"
_FIGURES = ("jobs", "cost", "wasted_cost")


def report_bytes(scope: Scope, format: str, progress: Progress) -> bytes:
    """Returns the report on the selection."""
    return encoder(format)(compose(Subject(_remembering(scope), progress), Peers()))


def write_reports(
    scope: Scope, to: Destination, each: str | None, worst: int | None, progress: Progress
) -> Result:
    """Writes the reports, and returns the list of them.

    Args:
        scope: The selection.
        to: Where they go.
        each: Write one for each `user` or `account`, in place of one for the whole selection.
        worst: Of those, only this many, by the cost of their waste.
        progress: Where long work reports its step.
    """
    encode, scope, peers = encoder(to.format), _remembering(scope), Peers()
    rows: list[Row] = []
    notes: list[str] = []
    if each is None:
        progress("Writing the report")
    for subject in _each(scope, each, worst, progress) if each else [Subject(scope, progress)]:
        name = ",".join(getattr(subject.scope.selection, each) if each else subject.names)
        path = to.write(each or subject.kind, name, encode(compose(subject, peers)))
        figures = {key: subject.waste.figures.get(key) for key in _FIGURES}
        rows.append({"file": str(path), "about": each or subject.kind, "name": name, **figures})
        notes += [] if figures["jobs"] else subject.waste.summary
    if not rows:
        notes += _why_none(scope, each or "")
    return Result(
        TITLE,
        summary=[f"Wrote {count(len(rows), 'report')}{f' to {to.path}' if rows else ''}."],
        figures={"reports": len(rows)},
        tables={
            "reports": Table.of(
                "Files, by the cost of their waste" if each else "File",
                rows,
                ("file", "about", "name", *_FIGURES),
                shown=("name", *_FIGURES, "file"),
                detail=each is None,
            )
        },
        notes=[*notes, *(price_notes(scope) if rows else [])],
    )


def _remembering(scope: Scope) -> Scope:
    return Scope(RememberingEngine(scope.engine), scope.selection, scope.settings)


def _each(scope: Scope, kind: str, worst: int | None, progress: Progress) -> Iterator[Subject]:
    ranking = waste_ledger(scope, kind).tables.get("breakdown")
    names = list(filter(None, ranking.data[GROUP_COLUMNS[kind]].to_pylist())) if ranking else []
    names = names[:worst]
    for done, name in enumerate(names):
        progress(f"Writing {count(len(names), 'report')}", done / len(names))
        yield Subject(scope.refine(**{kind: name}), silent)


def _why_none(scope: Scope, kind: str) -> list[str]:
    if not scope.engine.value(f"SELECT count(*) FROM {scope.jobs} j"):
        return list(no_jobs(scope, TITLE).summary)
    return [f"No selected job names its {kind}. Load a dump with the column {kind.capitalize()}."]
