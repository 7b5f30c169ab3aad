"""Makes one report, or one for each user or account."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from nodewise.analyses.caveats import no_jobs
from nodewise.analyses.compose import combined
from nodewise.analyses.prices import price_notes
from nodewise.analyses.waste.totals import waste_ledger
from nodewise.domain.progress import Progress, silent
from nodewise.domain.result import Result, Row, Table
from nodewise.domain.units import count
from nodewise.query.scope import GROUP_COLUMNS, Scope
from nodewise.reports.compose import Form, compose
from nodewise.reports.destination import Destination
from nodewise.reports.formats import Encoder
from nodewise.reports.subject import Subject

# Opens the selection on a new snapshot, with an engine of its own.
Reading = Callable[[], AbstractContextManager[Scope]]

TITLE = "Reports"
# An engine keeps every report's relations until it closes, so each one serves only this many.
REPORTS_PER_SNAPSHOT = 25
_FIGURES = ("jobs", "cost", "wasted_cost")


def report_bytes(reading: Reading, format: str, progress: Progress, form: Form) -> bytes:
    """Returns the report on the selection."""
    encoder = Encoder(format)
    with reading() as scope:
        return encoder.encode(compose(Subject(scope, progress), form))


def write_one(reading: Reading, to: Destination, progress: Progress, form: Form) -> Result:
    """Writes the report on the selection, and returns a list with its file."""
    encoder = Encoder(to.format)
    progress("Writing the report")
    with reading() as scope:
        subject = Subject(scope, progress)
        name = ",".join(subject.names)
        path = to.write(subject.kind, name, encoder.encode(compose(subject, form)))
        notes = price_notes(scope) if subject.ledger.figures["jobs"] else subject.ledger.summary
        row = _row(subject, subject.kind, name, path)
        written = _listing([row], to, [*notes, *encoder.notes], detail=True)
        if not subject.ledger.figures["jobs"]:
            written = replace(written, summary=[*written.summary, "It holds no jobs."])
        return scope.stamp(written)


def write_each(
    reading: Reading,
    to: Destination,
    kind: str,
    worst: int | None,
    progress: Progress,
    form: Form,
) -> Result:
    """Writes a report for each user or account, or the `worst` by wasted cost, and lists them."""
    encoder = Encoder(to.format)
    with reading() as scope:
        ranking = waste_ledger(scope, kind).tables.get("breakdown")
        everyone = ranking.data[GROUP_COLUMNS[kind]].to_pylist() if ranking else []
        if not (names := list(filter(None, everyone))[:worst]):
            unnamed = f"No selected job names its {kind}. Load a dump with {kind.capitalize()}."
            notes = [unnamed] if ranking else no_jobs(scope, TITLE).summary
            return scope.stamp(_listing([], to, notes))
        # A span such as 7d is fixed now, so that data loaded meanwhile cannot move it.
        (since, until), labels = scope.window, scope.stamp(Result(TITLE, notes=price_notes(scope)))
    rows: list[Row] = []
    for start in range(0, len(names), REPORTS_PER_SNAPSHOT):
        with reading() as scope:
            for name in names[start : start + REPORTS_PER_SNAPSHOT]:
                progress(f"Writing {count(len(names), 'report')}", len(rows) / len(names))
                subject = Subject(scope.refine(since=since, until=until, **{kind: name}), silent)
                path = to.write(kind, name, encoder.encode(compose(subject, form)))
                rows.append(_row(subject, kind, name, path))
    return combined(labels, _listing(rows, to, encoder.notes))


def _row(subject: Subject, kind: str, name: str, path: Path) -> Row:
    figures = {key: subject.ledger.figures.get(key) for key in _FIGURES}
    return {"file": str(path), "about": kind, "name": name, **figures}


def _listing(
    rows: list[Row], to: Destination, notes: Sequence[str], *, detail: bool = False
) -> Result:
    table = Table.of(
        "Files, by the cost of their waste",
        rows,
        ("file", "about", "name", *_FIGURES),
        shown=("name", *_FIGURES, "file"),
        detail=detail,
    )
    place = rows[0]["file"] if len(rows) == 1 else to.path
    return Result(
        TITLE,
        summary=[f"Wrote {count(len(rows), 'report')}{f' to {place}' if rows else ''}."],
        figures={"reports": len(rows)},
        tables={"reports": table},
        notes=notes,
    )
