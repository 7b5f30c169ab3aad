"""Turns events, XIDs and NODE_FAIL jobs into faults, with each incident counted once.

Whether a report opens an incident depends only on earlier reports, so a later one never changes
what was known before it.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nodewise.analyses.event_kinds import event_kind
from nodewise.domain.sql import literal, seconds
from nodewise.domain.units import WEEK_S
from nodewise.marts.node_days import LOST_JOBS
from nodewise.risk.nodes.arrays import Flags, Floats, Ints, floats, ints, totals
from nodewise.risk.nodes.fleet import Fleet, before

# Slurm closes one event and opens the next whenever a node's state or reason changes.
_SAME_OUTAGE_S = 60


@dataclass(frozen=True)
class Faults:
    """A cluster's faults in order of time.

    Attributes:
        node: The node's number.
        at_s: When it began.
        share: 1, or the node's part of a multi-node NODE_FAIL that nothing else explains.
        explained_s: When another report took the blame for a shared fault; else infinity.
    """

    node: Ints
    at_s: Floats
    share: Floats
    explained_s: Floats

    def weights(self, known_s: float) -> Floats:
        """Returns how much each fault counted at a moment."""
        return self.share * ((self.at_s < known_s) & (self.explained_s >= known_s))

    def count(self, from_s: float, to_s: float, nodes: int) -> Floats:
        """Returns each node's faults in a period, as known at its end."""
        return totals(self.node, self.weights(to_s) * (self.at_s >= from_s), nodes)

    def struck(self, from_s: float, to_s: float, nodes: int) -> Flags:
        """Returns which nodes had a fault of their own in a period."""
        own = (self.share == 1) & (self.at_s >= from_s) & (self.at_s < to_s)
        return totals(self.node, own, nodes) > 0


@dataclass(frozen=True)
class Outages:
    """The times that nodes were out of service. `end_s` is infinity for one that goes on."""

    node: Ints
    start_s: Floats
    end_s: Floats

    def down(self, at_s: float, nodes: int) -> Flags:
        """Returns which nodes were out of service at a moment."""
        return totals(self.node, (self.start_s < at_s) & (self.end_s > at_s), nodes) > 0

    def began(self, node: int, after_s: float, at_s: float) -> float | None:
        """Returns when a node's unbroken run of outages up to a moment began, if after another."""
        own = (self.node == node) & (self.start_s > after_s)
        began_s = at_s
        for start_s, end_s in sorted(zip(self.start_s[own], self.end_s[own], strict=True))[::-1]:
            if end_s > at_s or (began_s < at_s and end_s + _SAME_OUTAGE_S >= began_s):
                began_s = float(start_s)
        return began_s if began_s < at_s else None

    def seconds(self, from_s: float, to_s: float, nodes: int) -> Floats:
        """Returns how long each node was out of service in a period, overlaps counted once."""
        order = np.lexsort((self.start_s, self.node))
        node = self.node[order]
        # Each node gets a stretch of one time line, so that one running maximum serves all.
        shift = node * (to_s - from_s + 1) - from_s
        start, end = (np.clip(s[order], from_s, to_s) + shift for s in (self.start_s, self.end_s))
        covered = np.append(0, np.maximum.accumulate(end))[:-1]
        return totals(node, np.maximum(end - np.maximum(start, covered), 0), nodes)


def classified_events(fleet: Fleet) -> str:
    """Returns a relation of the events known so far, each with its node's `number` and a `kind`.

    An end that had not yet come is null.
    """
    scope = fleet.scope
    return f"""(
        SELECT number, e.node, started_at, category, reason,
            CASE WHEN {before(scope, "ended_at")} THEN ended_at END AS ended_at,
            {event_kind(scope.settings.node_risk)} AS kind
        FROM node_events e JOIN {fleet.numbers} n ON e.node = n.node
        WHERE {scope.in_cluster} AND {before(scope, "started_at")})"""


def find_faults(fleet: Fleet) -> tuple[Faults, Outages]:
    """Returns a cluster's faults, and its outages whether planned or not."""
    scope = fleet.scope
    events = scope.engine.keep(f"""
        SELECT number, kind, {seconds("started_at")} AS at_s,
            coalesce({seconds("ended_at")}, 1e18) AS end_s
        FROM {classified_events(fleet)} e WHERE kind IN ('outage', 'planned', 'xid')""")
    out = scope.engine.table(f"SELECT * FROM {events} WHERE kind <> 'xid'")
    ends = floats(out, "end_s")
    outages = Outages(ints(out, "number"), floats(out, "at_s"), np.where(ends < 1e18, ends, np.inf))
    found = _incidents(fleet, events)
    columns = (floats(found, name) for name in ("at_s", "share", "explained_s"))
    return Faults(ints(found, "number"), *columns), outages


def _incidents(fleet: Fleet, events: str) -> pa.Table:
    scope = fleet.scope
    gap = literal(scope.settings.node_risk.incident_minutes * 60.0)
    ended = LOST_JOBS.rows(scope.refine(since=None, until=None), ("nodes", "ended_at"))
    lost = scope.engine.keep(f"""
        SELECT number, at_s, size, nodes_key FROM (
            SELECT unnest(nodes) AS node, at_s, len(nodes) AS size,
                array_to_string(nodes, ',') AS nodes_key
            FROM (SELECT DISTINCT nodes, {seconds("ended_at")} AS at_s FROM {ended} j
                  WHERE {before(scope, "ended_at")}) j) j
        JOIN {fleet.numbers} n ON j.node = n.node""")
    reports = scope.engine.keep(f"""
        SELECT number, kind, at_s, CASE WHEN kind = 'xid' THEN at_s ELSE end_s END AS end_s
        FROM {events} UNION ALL SELECT number, 'lost job', at_s, at_s FROM {lost} WHERE size = 1""")
    earlier = """OVER (PARTITION BY number ORDER BY at_s, kind = 'lost job', kind, end_s
        ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"""
    # An event that was never closed must not swallow its node's faults for ever.
    open_until = f"least(end_s + {_SAME_OUTAGE_S}, at_s + {WEEK_S})"
    return scope.engine.table(f"""
        WITH placed AS (
            SELECT *, max(CASE WHEN kind <> 'planned' THEN at_s END) {earlier} AS reported_s,
                max(CASE WHEN kind = 'outage' THEN {open_until} END) {earlier} AS broken_s,
                max(CASE WHEN kind = 'planned' THEN {open_until} END) {earlier} AS serviced_s
            FROM {reports}),
        continued AS (
            SELECT DISTINCT a.number, a.at_s FROM {reports} a JOIN {reports} b
            ON a.number = b.number AND a.at_s = b.end_s AND b.at_s < a.at_s AND b.kind = 'outage'),
        own AS (
            SELECT p.number, p.at_s FROM placed p
            LEFT JOIN continued c ON p.number = c.number AND p.at_s = c.at_s
            WHERE kind <> 'planned' AND c.number IS NULL
                AND coalesce(p.at_s > reported_s + {gap} AND p.at_s > coalesce(broken_s, 0), TRUE)
                AND (kind = 'outage' OR p.at_s > coalesce(serviced_s, -1e18))),
        explained AS (
            SELECT l.nodes_key, l.at_s, min(r.at_s) AS explained_s
            FROM {lost} l JOIN {reports} r ON l.number = r.number
                AND r.at_s BETWEEN l.at_s - {gap} AND l.at_s + {gap}
            WHERE l.size > 1 GROUP BY l.nodes_key, l.at_s),
        shared AS (
            SELECT number, l.at_s, size, explained_s,
                lag(l.at_s) OVER (PARTITION BY number ORDER BY l.at_s, size, l.nodes_key) AS last_s
            FROM {lost} l LEFT JOIN explained e ON l.nodes_key = e.nodes_key AND l.at_s = e.at_s
            WHERE size > 1)
        SELECT number, at_s, CAST(1 AS DOUBLE) AS share, 1e18 AS explained_s FROM own
        UNION ALL SELECT number, at_s, 1.0 / nullif(size, 0), coalesce(explained_s, 1e18)
        FROM shared WHERE coalesce(at_s > last_s + {gap}, TRUE)
        ORDER BY at_s, number, share, explained_s""")
