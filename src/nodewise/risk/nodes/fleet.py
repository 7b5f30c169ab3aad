"""One cluster's nodes, and what had been recorded about them by some moment."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

import numpy as np
import pyarrow as pa

from nodewise.analyses.schedulers import among_several, scheduler_of
from nodewise.domain.selection import Selection
from nodewise.domain.sql import literal, seconds
from nodewise.domain.units import DAY_S, WEEK_S
from nodewise.marts.node_days import sightings
from nodewise.query.memo import Fact, Memo
from nodewise.query.scope import Scope
from nodewise.risk.nodes.arrays import Flags, Floats, floats
from nodewise.sources.scheduler import Scheduler

_JUST_AFTER_S = 0.001
_NEVER_S = 1e18
_WINDOWS_REMEMBERED = 6
# These settings only judge what was found.
_THRESHOLDS = {"watch_probability", "critical_probability", "false_discovery_rate"}

# A window that ends in the year 1 would start before any time that Python can hold.
_EARLIEST_S = datetime(1, 1, 2, tzinfo=UTC).timestamp()


def moment(epoch_s: float) -> datetime:
    """Returns seconds since 1970 as a time, to the second."""
    return datetime.fromtimestamp(round(max(epoch_s, _EARLIEST_S)), UTC)


@dataclass(frozen=True)
class Fleet:
    """The nodes that a cluster's inventory, jobs, events and telemetry name.

    Attributes:
        scope: The whole cluster, up to the selection's end.
        on_jobs: A relation with its `sightings`.
        names: The nodes in alphabetical order. A node's place here is its number everywhere.
        listed: Whether each is in the inventory.
        first_s: When each was first recorded; minus infinity if the record has no time.
        last_s: When a job, an event or a sample last named it; NaN if none has a time.
        first_job_s: When the first job that names a node began; infinity if there is none.
        first_event_s: When the first node event began; infinity if there is none.
    """

    scope: Scope
    on_jobs: str
    names: list[str]
    listed: Flags
    first_s: Floats
    last_s: Floats
    first_job_s: float
    first_event_s: float

    def __len__(self) -> int:
        return len(self.names)

    @property
    def cluster(self) -> str:
        """The cluster's name."""
        return self.scope.selection.cluster[0]

    @cached_property
    def named(self) -> str | None:
        """The same, if the workspace holds other clusters too."""
        return among_several(self.scope, self.cluster)

    @property
    def scheduler(self) -> Scheduler:
        """What runs the cluster."""
        return scheduler_of(self.scope.engine, self.cluster)

    @cached_property
    def is_replay(self) -> bool:
        """Whether the data goes on after the moment in question."""
        return self.scope.now != self.scope.data_end

    @cached_property
    def now_s(self) -> float:
        """The moment in question. What came strictly before it is known."""
        now = self.scope.now
        if now is None:
            return 0.0
        return now.timestamp() + (0 if now == self.scope.window[1] else _JUST_AFTER_S)

    @property
    def window_start_s(self) -> float:
        """The start of the time whose jobs and faults count toward a flag."""
        since, days = self.scope.window[0], self.scope.settings.node_risk.window_days
        return since.timestamp() if since else self.now_s - days * DAY_S

    @property
    def origin_s(self) -> float:
        """The start of the cluster's history."""
        return min(self.first_job_s, self.first_event_s, self.now_s)

    @cached_property
    def numbers(self) -> str:
        """A relation that gives each `node` its `number`."""
        names = pa.array(self.names, pa.string())
        number = np.arange(len(self), dtype=np.int32)
        return self.scope.engine.provide(pa.table({"node": names, "number": number}))

    def known(self, at_s: float) -> Flags:
        """Returns which nodes were known to exist at a moment.

        An inventory has no history. Until a week of jobs shows which nodes there are, all of it
        counts: otherwise a fleet known from events would consist of its faulty nodes.
        """
        return (self.first_s < at_s) | (self.listed & (at_s <= self.first_job_s + WEEK_S))


def once_for_cluster(
    scope: Scope, what: str, find: Callable[[], Fact], *, since: bool = False
) -> Fact:
    """Returns `find()`, which runs once for a cluster and a moment, as with `Engine.once`.

    Args:
        scope: The cluster, and the moment in question.
        what: Names it.
        find: Finds it.
        since: It also depends on the start of the window.
    """
    kind, bounds = ("node windows", scope.window) if since else ("node pasts", scope.window[1])
    key = (bounds, scope.settings.node_risk.model_dump_json(exclude=_THRESHOLDS))
    memo = scope.engine.memo.apart(kind, _WINDOWS_REMEMBERED).get(key, Memo)
    return memo.get((scope.selection.cluster, what), find)


def find_fleets(scope: Scope) -> list[Fleet]:
    """Returns each selected cluster that has nodes, with the window and no other filter."""
    since, until = scope.window
    clusters = (Selection(cluster=name, since=since, until=until) for name in scope.clusters)
    return [fleet for cluster in clusters if len(fleet := find_fleet(scope.select(cluster)))]


def before(scope: Scope, column: str) -> str:
    """Returns a condition that a time is before the window's end, or that there is no end."""
    until = scope.window[1]
    return f"{column} < {literal(until)}" if until else "TRUE"


def find_fleet(scope: Scope) -> Fleet:
    """Returns the fleet of the one cluster in `scope`."""
    until = scope.window[1]
    until_s = literal(until.timestamp() if until else _NEVER_S)
    ever = scope.refine(since=None)
    seen = once_for_cluster(scope, "sightings", lambda: scope.engine.table(sightings(ever)))
    on_jobs, began = scope.engine.provide(seen), seconds("started_at")
    query = f"""
        SELECT node, bool_or(source = 'inventory') AS listed,
            bool_or(source = 'inventory' AND first_s IS NULL) OR count(first_s) = 0 AS always,
            min(first_s) AS first_s, max(last_s) AS last_s,
            min(CASE WHEN source = 'job' THEN first_s END) AS job_s,
            min(CASE WHEN source = 'event' THEN first_s END) AS event_s
        FROM (
            SELECT node, 'job' AS source, first_held_s AS first_s,
                CASE WHEN last_seen_s > {until_s} THEN {until_s} ELSE last_seen_s END AS last_s
            FROM {on_jobs} j WHERE coalesce(first_held_s < {until_s}, TRUE)
            UNION ALL SELECT node, 'event', {began}, {began} FROM node_events
            WHERE {scope.in_cluster} AND {before(scope, "started_at")}
            UNION ALL SELECT node, 'usage', min({began}), max({began}) FROM node_usage
            WHERE {scope.in_cluster} AND {before(scope, "started_at")} GROUP BY node
            UNION ALL SELECT node, 'inventory', {seconds("first_seen_at")}, NULL FROM nodes
            WHERE {scope.in_cluster}) seen
        WHERE node <> '' GROUP BY node ORDER BY node"""
    found = once_for_cluster(scope, "fleet", lambda: scope.engine.table(query))
    return Fleet(
        scope=scope,
        on_jobs=on_jobs,
        names=found["node"].to_pylist(),
        listed=floats(found, "listed") > 0,
        first_s=np.where(floats(found, "always") > 0, -np.inf, floats(found, "first_s")),
        last_s=floats(found, "last_s"),
        first_job_s=float(np.fmin.reduce(floats(found, "job_s"), initial=np.inf)),
        first_event_s=float(np.fmin.reduce(floats(found, "event_s"), initial=np.inf)),
    )
