"""A node's own record: its use, its events, its jobs, and its risk week by week."""

from collections.abc import Sequence
from math import ceil

import numpy as np
import pyarrow as pa

from nodewise.domain import states
from nodewise.domain.result import Row, Table
from nodewise.domain.selection import Selection
from nodewise.domain.sql import literal, seconds
from nodewise.domain.units import HOUR_S, WEEK_S
from nodewise.query.scope import Scope
from nodewise.risk.nodes.faults import classified_events
from nodewise.risk.nodes.fleet import before, moment
from nodewise.risk.nodes.rows import Judged

_MOST_ROWS = 500
_MOST_WEEKS = 104
_WEEK_COLUMNS = (
    "cluster", "node", "ended_at", "fault_probability", "faults", "observed_failures",
    "expected_failures",
)  # fmt: skip


def metrics(node: Judged, use: Row) -> Row:
    """Returns a node's hardware, and its telemetry in the window. Its jobs' `use` comes first."""
    health, machine, engine = node.health, node.machine, node.health.fleet.scope.engine
    fleet, name = health.fleet, literal(node.row["node"])
    since = f"started_at >= {literal(moment(health.from_s))}"
    sampled = engine.row(f"""
        SELECT sum(gpu_util * covered_s)
                / nullif(sum(CASE WHEN gpu_util IS NOT NULL THEN covered_s END), 0) AS gpu_util,
            max(gpu_temp_peak_c) AS gpu_temp_peak_c, max(remapped_rows) AS remapped_rows
        FROM node_usage WHERE {fleet.scope.in_cluster} AND node = {name} AND {since}
            AND {before(fleet.scope, "started_at")}""")
    xids = engine.value(f"""
        SELECT CASE WHEN count(*) > 0
            THEN count(CASE WHEN node = {name} AND kind = 'xid' AND {since} THEN 1 END) END
        FROM {classified_events(fleet)} e WHERE kind LIKE '%xid'""")
    return {
        "gpu_mem_bytes": machine.gpu_mem_bytes,
        "cpus": machine.cpus,
        "mem_bytes": machine.mem_bytes,
        **sampled,
        "gpu_util": sampled["gpu_util"] if use["gpu_util"] is None else use["gpu_util"],
        "down_hours": float(health.down_s[node.number] / HOUR_S) if health.has_events else None,
        "xids": xids,
    }


def events(nodes: Sequence[Judged], shown: tuple[str, ...]) -> Table:
    """Returns the nodes' events, latest first."""
    each = " UNION ALL ".join(
        f"""SELECT {literal(node.row["cluster"])} AS cluster, node, started_at, ended_at, kind,
                CASE WHEN kind IN ('outage', 'planned')
                    THEN coalesce({seconds("ended_at")}, {round(node.health.fleet.now_s)})
                        - {seconds("started_at")} END AS down_s, category, reason
            FROM {classified_events(node.health.fleet)} e WHERE number = {node.number}"""
        for node in nodes
    )
    data, total = _latest(nodes[0].health.fleet.scope, each, "started_at DESC, node, category")
    return Table("Events, latest first", data, shown, total_rows=total)


def jobs(scope: Scope, nodes: Sequence[Judged]) -> Table:
    """Returns the nodes' jobs in the window, latest first, as they stood at its end."""
    over = f"(ended_at IS NULL OR {before(scope, 'ended_at')})"
    state = f"CASE WHEN {over} THEN state ELSE 'RUNNING' END"
    each = " UNION ALL ".join(
        f"""SELECT *, {states.OUTCOME_SQL} AS outcome FROM (
            SELECT cluster, {literal(node.row["node"])} AS node, job_id, user_name, job_name,
                {state} AS state, started_at, CASE WHEN {over} THEN ended_at END AS ended_at,
                CASE WHEN {over} THEN elapsed_s
                    ELSE {round(node.health.fleet.now_s)} - begin_s END AS elapsed_s,
                node_count, gpus
            FROM {_own(scope, node).jobs} j) j"""
        for node in nodes
    )
    data, total = _latest(scope, each, "started_at DESC NULLS LAST, job_id, node")
    shown = ("job_id", "user_name", "state", "started_at", "elapsed_s", "job_name")
    return Table("Jobs, latest first", data, shown, detail=len(nodes) > 1, total_rows=total)


def weeks(nodes: Sequence[Judged]) -> Table:
    """Returns each week's faults and failures, and the forecast as it stood at the week's end."""
    rows = []
    for node in nodes:
        health, number = node.health, node.number
        fleet, blame = health.fleet, health.excess.blame
        count = min(ceil((fleet.now_s - health.from_s) / WEEK_S), _MOST_WEEKS)
        here = blame.node == number
        for end_s in fleet.now_s - WEEK_S * np.arange(max(count, 1))[::-1]:
            start_s = max(end_s - WEEK_S, health.from_s)
            row = {"cluster": fleet.cluster, "node": node.row["node"], "ended_at": moment(end_s)}
            if health.can_forecast:
                row["fault_probability"] = health.forecaster.probabilities(end_s)[number]
                row["faults"] = health.history.faults.count(start_s, end_s, len(fleet))[number]
            if here.any():
                inside = here & (blame.at_s >= start_s) & (blame.at_s < end_s)
                row["observed_failures"] = blame.weight[inside] @ blame.failed[inside]
                row["expected_failures"] = blame.weight[inside] @ blame.expected[inside]
            rows.append(row)
    return Table.of("Week by week", rows, _WEEK_COLUMNS, detail=True)


def _own(scope: Scope, node: Judged) -> Scope:
    """Returns the scope of a node's jobs in its window. The user's own filters still apply."""
    fleet, chosen = node.health.fleet, scope.selection
    since = moment(min(node.health.from_s, fleet.now_s) - 1)
    return scope.select(
        Selection(
            since=scope.window[0] or since,
            until=scope.window[1],
            cluster=fleet.cluster,
            node=node.row["node"],
            user=chosen.user,
            account=chosen.account,
            partition=chosen.partition,
        )
    )


def _latest(scope: Scope, query: str, order: str) -> tuple[pa.Table, int]:
    kept, most = scope.engine.keep(query), scope.settings.lists.max_rows or _MOST_ROWS
    data = scope.engine.table(f"SELECT * FROM {kept} ORDER BY {order} LIMIT {most}")
    return data, scope.engine.value(f"SELECT count(*) FROM {kept}")
