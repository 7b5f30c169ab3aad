"""What each node's GPUs and cores are doing at the latest moment that the records show."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta

from nodewise.analyses.now.pending import AT_ONCE, jobs_seen_at
from nodewise.domain import states
from nodewise.domain.nodes import IS_LISTED, takes_no_jobs
from nodewise.domain.result import Row
from nodewise.domain.sql import is_in, literal
from nodewise.domain.telemetry import INTERVAL_S
from nodewise.domain.units import GIB
from nodewise.query.engine import Engine
from nodewise.query.gpu_counters import with_gpu_counters

# They add up to what is owned.
USES = ("busy", "idle", "unmeasured", "free", "stranded", "out_of_service")
_AMOUNTS = {"gpus": "gpus_allocated", "cpus": "cpus_allocated", "mem_bytes": "mem_allocated_bytes"}
# With less RAM than this left, and under a twentieth of its own, a node is full.
_LEAST_RAM_BYTES = 4 * GIB
_STALE_SAMPLES = timedelta(minutes=30)


@dataclass(frozen=True)
class Node:
    """One node now.

    Attributes:
        row: Its row of `nodes`.
        held: The `gpus`, `cpus` and `mem_bytes` that jobs hold, and the `busy` and `idle` GPUs.
        outage: The `state`, `reason` and `since_at` of a node that takes no jobs.
    """

    row: Row
    held: dict[str, float]
    outage: Row | None

    def left(self, amount: str) -> float | None:
        """Returns how much of its `gpus`, `cpus` or `mem_bytes` no job holds, if that is known."""
        if self.row[amount] is None:
            return None
        kept = self.row.get(f"system_{amount}") or 0
        return float(max(self.row[amount] - kept - self.held[amount], 0))

    @property
    def lacks(self) -> str | None:
        """What it has run out of: `cores` or `RAM`."""
        cores, ram = self.left("cpus"), self.left("mem_bytes")
        if cores is not None and cores < 1:
            return "cores"
        is_full = ram is not None and ram < min(_LEAST_RAM_BYTES, self.row["mem_bytes"] / 20)
        return "RAM" if is_full else None

    def uses(self, amount: str) -> dict[str, float]:
        """Returns how many of its `gpus` or `cpus` are in each of `USES`."""
        left = self.left(amount) or 0
        held = min(self.held[amount], self.row[amount] or 0)
        idle = min(self.held["idle"], held) if amount == "gpus" else 0
        busy = min(self.held["busy"], held - idle) if amount == "gpus" else 0
        rest = "out_of_service" if self.outage else "stranded" if self.lacks else "free"
        found = {"busy": busy, "idle": idle, "unmeasured": held - busy - idle, rest: left}
        return dict.fromkeys(USES, 0.0) | found


@dataclass(frozen=True)
class Capacity:
    """One cluster's nodes.

    Attributes:
        seen_at: The moment that they describe.
        is_from_jobs: The inventory is older, so running jobs and node events stand in for it.
    """

    nodes: list[Node]
    seen_at: datetime | None
    is_from_jobs: bool


def capacity(engine: Engine, cluster: str) -> Capacity:
    """Returns a cluster's nodes. It reads everyone's jobs, and gives nothing of any one job."""
    here, end = f"cluster = {literal(cluster)}", jobs_seen_at(engine, cluster)
    rows = engine.rows(f"""
        SELECT * FROM nodes WHERE {here} AND retired_at IS NULL AND {IS_LISTED} ORDER BY node""")
    listed_at = max(filter(None, (row["observed_at"] for row in rows)), default=None)
    is_old = bool(end and not (listed_at and listed_at >= end - AT_ONCE))
    seen_at = end if is_old else listed_at
    is_current = end and seen_at and end >= seen_at - AT_ONCE
    running = _held_by_jobs(engine, here, end) if end and is_current else {}
    events = _latest_outages(engine, here)
    nodes = []
    for row in rows:
        held = dict.fromkeys((*_AMOUNTS, "busy", "idle"), 0.0) | running.get(row["node"], {})
        if not is_old:
            held |= {
                name: row[stated] for name, stated in _AMOUNTS.items() if row[stated] is not None
            }
        nodes.append(Node(row, held, _outage(row, events.get(row["node"]), is_old=is_old)))
    return Capacity(nodes, seen_at, is_old)


def running_jobs(engine: Engine, jobs: str, here: str, end: datetime) -> str:
    """Returns a relation with the jobs that ran at `end`, and `is_idle` where it is known."""
    # Of a job whose samples have stopped, nothing is known now.
    is_sampled = (
        engine.value(f"SELECT max(sampled_until) FROM node_usage WHERE {here}") or end
    ) >= end - _STALE_SAMPLES
    used = "coalesce(gpu_util, gpu_util_peak)"
    is_idle = f"""CASE WHEN {used} = 0 THEN TRUE
        WHEN {used} > 0 THEN coalesce(gpu_idle_s, 0) >= {INTERVAL_S} END"""
    return f"""(
        SELECT cluster, job_id, user_name, nodes, gpus, cpus, mem_bytes,
            coalesce(gpu_idle_s, elapsed_s) AS idle_s,
            {is_idle if is_sampled else "CAST(NULL AS BOOLEAN)"} AS is_idle
        FROM {with_gpu_counters(engine, jobs)} j
        WHERE {here} AND {is_in("state", states.ACTIVE)} AND state <> 'SUSPENDED'
            AND observed_at >= {literal(end - AT_ONCE)})"""


def _held_by_jobs(engine: Engine, here: str, end: datetime) -> dict[str, dict[str, float]]:
    """A job's GPUs, cores and RAM are taken to lie evenly on its nodes."""
    held: dict[str, Counter[str]] = defaultdict(Counter)
    for row in engine.rows(f"""
        SELECT node, is_idle, {", ".join(f"sum({n} / nullif(parts, 0)) AS {n}" for n in _AMOUNTS)}
        FROM (SELECT *, unnest(nodes) AS node, len(nodes) AS parts
              FROM {running_jobs(engine, engine.every_job, here, end)} j) j
        GROUP BY node, is_idle"""):
        held[row["node"]].update({name: row[name] or 0 for name in _AMOUNTS})
        if row["is_idle"] is not None:
            held[row["node"]]["idle" if row["is_idle"] else "busy"] += row["gpus"] or 0
    return {node: dict(amounts) for node, amounts in held.items()}


def _latest_outages(engine: Engine, here: str) -> dict[str, Row]:
    rows = engine.rows(f"""
        SELECT node, category AS state, reason, started_at AS since_at, ended_at FROM (
            SELECT *, row_number() OVER (
                PARTITION BY node ORDER BY ended_at DESC NULLS FIRST, started_at, category) AS place
            FROM node_events WHERE {here} AND xid IS NULL) e WHERE place = 1""")
    return {row["node"]: row for row in rows if takes_no_jobs(row["state"])}


def _outage(row: Row, event: Row | None, *, is_old: bool) -> Row | None:
    going_on = event if event and not event["ended_at"] else None
    if is_old or row["state"] is None:
        if going_on:
            return going_on
        if event and not (row["observed_at"] and row["observed_at"] > event["ended_at"]):
            return None
    if not takes_no_jobs(row["state"]):
        return None
    since_at = row["reason_at"] if row["reason"] else None
    since_at = since_at or (going_on["since_at"] if going_on else None)
    return {"state": row["state"], "reason": row["reason"] or None, "since_at": since_at}
