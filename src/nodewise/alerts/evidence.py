"""What rules read. Each analysis runs once, however many rules use it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from nodewise.analyses.schedulers import among_several, how_to_get, scheduler_of
from nodewise.domain.progress import Progress, silent
from nodewise.domain.result import Row
from nodewise.domain.selection import Selection
from nodewise.domain.settings.alerts import Warnings
from nodewise.domain.settings.efficiency import Exemptions
from nodewise.marts.ledger import JOB_HOURS
from nodewise.marts.ranked_jobs import is_exempt
from nodewise.query.scope import Scope
from nodewise.risk.jobs.health import model_health
from nodewise.risk.jobs.saved import SavedModel
from nodewise.risk.nodes.health import assess
from nodewise.risk.nodes.rows import Judged, judged
from nodewise.sources.scheduler import Scheduler, shell


class LacksDataError(Exception):
    """A rule cannot be checked. The message says what would supply the data."""


@dataclass(frozen=True)
class Surroundings:
    """What a scan needs from outside the tables.

    Attributes:
        clock: The wall clock, for live sources and the time between mails.
        live: The health of each live source.
        job_model: Reads the saved model, if there is one.
        model_id: Changes when that model does.
        is_limited: The viewer sees only some users' jobs, so only rules about those are checked.
        load: The number of the latest load, removal or undo.
        taken_back: The first and last number of each stretch whose data was taken out.
    """

    clock: datetime
    live: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    job_model: Callable[[], SavedModel | None] = lambda: None
    model_id: str = ""
    threads: int = 1
    progress: Progress = silent
    is_limited: bool = False
    load: int = 0
    taken_back: Sequence[Sequence[int]] = ()


class Evidence:
    """One cluster, or for models and sources the whole workspace, as of the end of its data."""

    def __init__(self, scope: Scope, around: Surroundings) -> None:
        self.scope = scope
        self.around = around
        self.settings: Warnings = scope.settings.warnings

    @property
    def now(self) -> datetime:
        """The end of the data."""
        if self.scope.now is None:
            raise LacksDataError("It needs jobs or node events with times: `nodewise ingest FILE`.")
        return self.scope.now

    @property
    def cluster(self) -> str:
        """The cluster that is being judged."""
        return self.scope.selection.cluster[0]

    @property
    def scheduler(self) -> Scheduler:
        """What runs it."""
        return scheduler_of(self.scope.engine, self.cluster)

    @property
    def currency(self) -> str:
        """That of the site's prices."""
        return self.scope.settings.prices.currency

    def command(self, name: str, *words: str) -> str:
        """Returns a `nodewise` line for a shell, with the cluster if there are several."""
        named = among_several(self.scope, self.cluster)
        return shell("nodewise", name, *(["--cluster", named] if named else []), *words)

    def cancel(self, job_ids: Sequence[str]) -> str:
        """Returns the line that ends some jobs."""
        return self.scheduler.cancel(job_ids, among_several(self.scope, self.cluster))

    def last(self, days: float) -> Scope:
        """Returns the latest days, or the window that the caller asked for."""
        return self.scope.refine(since=self.scope.window[0] or self.now - timedelta(days=days))

    def counted(self, scope: Scope, *exemptions: Exemptions) -> Scope:
        """Returns a scope whose `jobs` lack those that are exempt from all rules, or from one."""
        every = (self.settings, *exemptions)
        return scope.where(" AND ".join(f"NOT {is_exempt(each)}" for each in every))

    def require_jobs(self) -> None:
        """Raises `LacksDataError` unless jobs are loaded."""
        if not self._has_jobs:
            source = how_to_get(self.scope, "jobs")
            raise LacksDataError(f"It needs jobs, from {source}: `nodewise ingest FILE`.")

    def require_histories(self, column: str, field: str) -> None:
        """Is `require_jobs` for jobs with a user, an end and `column`, which is their `field`."""
        if not self.scope.engine.value(f"""
            SELECT 1 AS found FROM jobs WHERE {self.scope.in_cluster} AND user_name IS NOT NULL
                AND ended_at IS NOT NULL AND {column} IS NOT NULL LIMIT 1"""):
            raise LacksDataError(f"It needs jobs with their User, {field} and End.")

    @cached_property
    def _has_jobs(self) -> bool:
        found = f"SELECT 1 AS found FROM jobs WHERE {self.scope.in_cluster} LIMIT 1"
        return bool(self.scope.engine.value(found))

    @cached_property
    def recent(self) -> Scope:
        """The period over which hours are added up."""
        return self.last(self.settings.window_days)

    @property
    def period(self) -> tuple[datetime, datetime]:
        """The start and end of that period."""
        return self.recent.window[0] or self.now, self.now

    @cached_property
    def recent_days(self) -> float:
        """Its length."""
        return (self.now - self.period[0]) / timedelta(days=1)

    @cached_property
    def recent_cost(self) -> float:
        """What all jobs cost in that period."""
        return float(self.scope.engine.value(f"SELECT sum(cost) FROM {self.recent.jobs} j") or 0)

    @cached_property
    def rated(self) -> Scope:
        """That period's jobs that the efficiency rules judge."""
        self.require_jobs()
        return self.counted(self.recent)

    @cached_property
    def nodes(self) -> dict[str, Judged]:
        """The nodes that are not exempt, worst first."""
        every = judged(assess(self.scope, self.around.progress), self.scope.selection)
        if not every:
            source = how_to_get(self.scope, "job_nodes")
            raise LacksDataError(f"It needs node names: {source}, or node events.")
        spared = set(self.settings.exempt_partitions)
        return {
            node.row["node"]: node
            for node in every
            if node.row["node"] not in self.settings.exempt_nodes
            and not (node.machine.partitions and spared.issuperset(node.machine.partitions))
        }

    @cached_property
    def node_ranks(self) -> dict[str, int]:
        """Each node's place in its whole cluster, from 1 for the worst."""
        whole = judged([next(iter(self.nodes.values())).health], Selection())
        return {node.row["node"]: rank for rank, node in enumerate(whole, 1)}

    @cached_property
    def node_work(self) -> dict[str, Row]:
        """The jobs, hours and cost that each node carried lately."""
        if not self._has_jobs or self.scope.now is None:
            return {}
        rows = JOB_HOURS.summarise(self.recent, ("jobs", "gpu_hours", "core_hours", "cost"), "node")
        return {row["node"]: row for row in rows if row["node"] is not None}

    @cached_property
    def model(self) -> Mapping[str, Any]:
        """The figures of the saved job model's health."""
        saved = self.around.job_model()
        if saved is None:
            raise LacksDataError("It needs a job model: `nodewise train`, or `sync --train`.")
        health = model_health(self.scope, saved, self.around.progress)
        drift = health.tables.get("drift")
        return {**health.figures, "drift": drift.rows if drift else []}
