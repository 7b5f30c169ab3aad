"""What every group of `Workspace` methods builds on."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from operator import methodcaller
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate

from nodewise.domain.errors import ArgumentError, NodewiseError
from nodewise.domain.progress import Progress, silent
from nodewise.domain.selection import Selection
from nodewise.questions.declaration import SELECTION, P
from nodewise.questions.rights import Viewer

if TYPE_CHECKING:
    from nodewise.domain.result import Result
    from nodewise.domain.settings import Settings
    from nodewise.query.scope import Scope
    from nodewise.store.storage import Snapshot

Keywords = Mapping[str, Any]
# Among the keywords: the filters describe a job to come, whose user or partition may be new.
OF_A_NEW_JOB = "of_a_new_job"
_THRESHOLDS = ("watch_probability", "critical_probability", "false_discovery_rate")
_SUMMARISED = (
    "overview", "waste", "failures", "queue", "vram", "hoarding", "advice", "efficiency", "savings",
    "capacity", "budgets",
)  # fmt: skip
_ASKED_AFTER_A_LOAD = (
    *map(methodcaller, _SUMMARISED),
    # Every other breakdown comes from the summaries of the plain question.
    *(methodcaller("queue", by=by) for by in ("account", "month", "node")),
)
# A question sums up this many jobs in a few seconds, and stores that for the next.
_MOST_LEFT_TO_QUESTIONS = 1_500_000


class WorkspaceBase:
    """Holds the store, and runs each question on a snapshot of its own."""

    # Slurm answers with this process's rights, so a server never asks it for a viewer.
    _may_ask_slurm = True
    # Whom a server is answering. Without one, it is whoever runs the process.
    _asker: Viewer | None = None
    # The filters in which a name that no record has is refused, with the nearest.
    _checked_names: tuple[str, ...] = ("cluster", "partition", "account", "user")
    # The command line sets it for one question, as `Scope.is_brief` says.
    _is_brief = False

    def __init__(self, path: Path, progress: Progress = silent, engine: str | None = None) -> None:
        from nodewise.store.storage import Store

        self._store = Store(Path(path), engine)
        self._progress = progress

    @property
    def path(self) -> Path:
        """The workspace's folder."""
        return self._store.root

    @property
    def _is_for_operator(self) -> bool:
        """Whether an answer may name the server's files, and quote errors and operators' notes."""
        return not (self._store.visible_jobs or (self._asker and self._asker.role != "operator"))

    @contextmanager
    def _reading(
        self, selection: Selection | None, given: Keywords | None = None
    ) -> Iterator[tuple["Scope", "Snapshot"]]:
        """Yields the selection, with the filters, price and thresholds among the keywords."""
        from nodewise.analyses.names import require_known
        from nodewise.query.scope import Scope

        given = given or {}
        chosen, settings = selected(selection, given), _judging(self._store.settings, given)
        with self._store.reading() as snapshot:
            scope = Scope(snapshot.engine, chosen, settings, is_brief=self._is_brief)
            if not given.get(OF_A_NEW_JOB):
                require_known(scope, self._checked_names)
            if (price := given.get("gpu_price")) is not None:
                from nodewise.analyses.waste.waste import at_gpu_price

                scope = at_gpu_price(scope, price)
            yield scope, snapshot

    def _answer(
        self,
        selection: Selection | None,
        given: Keywords,
        analysis: Callable[Concatenate["Scope", P], "Result"],
        *args: P.args,
        **keywords: P.kwargs,
    ) -> "Result":
        """Returns what an analysis makes of the selection and its own arguments."""
        with self._reading(selection, given) as (scope, _):
            return scope.stamp(analysis(scope, *args, **keywords))

    def _answer_by(
        self,
        selection: Selection | None,
        given: Keywords,
        by: str | Sequence[str] | None,
        analysis: Callable[["Scope", str | None], "Result"],
    ) -> "Result":
        """Is `_answer` for an analysis with a breakdown, which may be by two keys."""
        from nodewise.analyses.compose import checked_breakdown, showing_both_keys
        from nodewise.analyses.window import noting_gaps

        keys = (
            None if by is None else checked_breakdown(by if isinstance(by, str) else ",".join(by))
        )
        found = self._answer(
            selection, given, lambda scope: noting_gaps(scope, analysis(scope, keys))
        )
        return showing_both_keys(found, keys) if keys else found

    def _answer_of_today(
        self,
        selection: Selection | None,
        given: Keywords,
        analysis: Callable[["Scope"], "Result"],
        job: str | None = None,
    ) -> "Result":
        """Is `_answer`, from Slurm itself if nothing is loaded. It then reads only that `job`."""
        if self._store.has_data or not self._may_ask_slurm:
            with self._reading(selection, given) as (scope, snapshot):
                found = scope.stamp(analysis(scope))
            return found if job else noting_hidden_jobs(found, snapshot)
        from nodewise.analyses.waste.waste import at_gpu_price
        from nodewise.loading.direct import from_slurm
        from nodewise.query.scope import Scope

        chosen, price = selected(selection, given), given.get("gpu_price")
        with from_slurm(self._store, job) as (engine, notes):
            scope = Scope(engine, chosen, self._store.settings)
            found = scope.stamp(analysis(scope if price is None else at_gpu_price(scope, price)))
        return replace(found, notes=[*found.notes, *notes])

    def _summarised(self, result: "Result", *, always: bool = False) -> "Result":
        """Ends a change by asking the main questions, if their summaries lack many jobs."""
        from nodewise.query.summaries import MOST_UNSUMMARISED
        from nodewise.store.manifest import read_manifest

        most = MOST_UNSUMMARISED if always else _MOST_LEFT_TO_QUESTIONS
        jobs = sum(file.rows for file in read_manifest(self.path).files("jobs").values())
        if jobs <= most or self._store.settings.engine.name != "duckdb":
            return result
        from nodewise.marts.job_efficiency import EFFICIENCY

        # The change is stored whatever becomes of this, and a question can make what is missing.
        with suppress(NodewiseError):
            with self._reading(None) as (scope, _):
                # No other summary draws on more, so none goes out of date sooner.
                if not always and EFFICIENCY.summary().lacking(scope) <= most:
                    return result
            for place, ask in enumerate(_ASKED_AFTER_A_LOAD):
                self._progress("Summing up the jobs", place / len(_ASKED_AFTER_A_LOAD))
                ask(self)
        return result


def selected(selection: Selection | None, given: Keywords) -> Selection:
    """Returns the selection, with the parts that the keywords state in place of its own."""
    if not isinstance(selection, Selection | None):
        raise ArgumentError(
            f"Give keywords such as since='30d', or a nodewise.Selection, not {selection!r}."
        )
    stated = {name: given[name] for name in SELECTION if given.get(name) is not None}
    return Selection(**vars(selection or Selection()) | stated)


def noting_hidden_jobs(result: "Result", snapshot: "Snapshot") -> "Result":
    """Returns `result` with each live source's warning, as of Slurm's `PrivateData`.

    A source's errors are left out: any user may get these answers, and an error can quote a job.
    """
    from nodewise.store.manifest import LIVE_MARK

    sources = snapshot.manifest.marks.get(LIVE_MARK, {}).values()
    warnings = [health["warning"] for health in sources if health.get("warning")]
    return replace(result, notes=[*warnings, *result.notes])


def _judging(settings: "Settings", given: Keywords) -> "Settings":
    from pydantic import ValidationError

    if not (changes := {name: given[name] for name in _THRESHOLDS if given.get(name) is not None}):
        return settings
    try:
        bands = settings.node_risk.model_validate(dict(settings.node_risk) | changes)
    except ValidationError as error:
        stated = ", ".join(f"{name} ({value})" for name, value in changes.items())
        cause = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise ArgumentError(f"Cannot use {stated}: {cause}") from None
    return settings.model_copy(update={"node_risk": bands})
