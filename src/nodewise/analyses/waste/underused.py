"""Nodes whose GPUs were allocated and hardly used, and whether each can be reclaimed."""

from collections.abc import Mapping
from typing import Any

from nodewise.analyses.event_kinds import is_fault
from nodewise.analyses.waste.capacity import node_hours
from nodewise.domain.chart import Chart
from nodewise.domain.nodes import takes_no_jobs
from nodewise.domain.result import Detail, Result, Row, Table
from nodewise.domain.sql import literal
from nodewise.domain.units import count, money, percent
from nodewise.marts.ledger import JOB_HOURS
from nodewise.marts.whole_nodes import on_whole_nodes
from nodewise.query.scope import Scope

SAFE, INVESTIGATE = "safe to reclaim", "investigate first"
UNMEASURED = "most hours unmeasured"
_COLUMNS = (
    "node", "cluster", "gpu_model", "gpu_measured_jobs", "gpu_hours", "measured_gpu_hours",
    "gpu_util", "idle_gpu_hours", "saving_cost", "verdict", "reason", "failure_rate",
    "fault_events",
)  # fmt: skip
# A node is suspect if chance alone would give it so many failures less often than this.
_CHANCE = 0.05
_ENDED = "failed_jobs + completed_jobs"


def underused_nodes(scope: Scope, ledger: Mapping[str, Any]) -> Result:
    """Returns the underused nodes, ranked by the cost of their idle GPU-hours.

    A node is judged on all its jobs, so a selection of users or accounts has none.

    Args:
        scope: The selection.
        ledger: Its ledger's figures.
    """
    keys = ("judged_nodes", "underused_nodes", "reclaimable_nodes", "underused_idle_gpu_hours",
            "underused_saving_cost")  # fmt: skip
    limits = scope.settings.waste
    if scope.is_about_people or not ledger["gpu_hours"]:
        return Result("", figures=dict.fromkeys(keys))
    any_measured = ledger["unmeasured_gpu_hours"] < ledger["gpu_hours"] * (1 - 1e-12)
    nodes = scope.engine.rows(_per_node(scope)) if any_measured else []
    judged = [
        node for node in nodes if (node["gpu_measured_jobs"] or 0) >= limits.underused_min_jobs
    ]
    if not judged:
        note = Detail(
            f"No node has {count(limits.underused_min_jobs, 'job')} with measured GPU use, so "
            "none can be called underused."
        )
        return Result("", figures=dict.fromkeys(keys) | {"judged_nodes": 0}, notes=[note])
    low = [node for node in judged if round(node["gpu_util"], 12) < limits.underused_share]
    # Siblings share their fate, so a node that stands out must also do so by families of jobs.
    families = _by_families(scope) if any(map(_fails_often, low)) else {}
    for node in low:
        own = families.get((node["cluster"], node["node"]))
        node["fails_often"] = own and _fails_often(node) and _fails_often(own)
        doubts = _doubts(node)
        node["verdict"], node["reason"] = INVESTIGATE if doubts else SAFE, "; ".join(doubts)
    saving = sum(node["saving_cost"] for node in low)
    safe = sum(node["verdict"] == SAFE for node in low)
    idle = sum(node["idle_gpu_hours"] for node in low)
    shown = ("node", "gpu_measured_jobs", "gpu_util", "idle_gpu_hours", "saving_cost", "verdict",
             "reason")  # fmt: skip
    table = Table.of("Underused nodes", low, _COLUMNS, shown=shown)
    summary = (
        f"{len(low):,} of {count(len(judged), 'measured node')} used under "
        f"{percent(limits.underused_share)} of their allocated GPUs. Their idle hours cost "
        f"{money(saving, scope.settings.prices.currency)}; {safe:,} can safely be reclaimed."
    )
    return Result(
        "",
        summary=[summary] if low else [],
        figures=dict(zip(keys, (len(judged), len(low), safe, idle, saving), strict=True)),
        tables={"underused_nodes": table},
        charts=[
            Chart("Saving on each underused node", "bar", "underused_nodes", "saving_cost", "node",
                  color="verdict", limit=15)
        ],
        notes=_notes(scope, low),
        labels={"saving_cost": "Saving", "gpu_measured_jobs": "Measured jobs"},
    )  # fmt: skip


def _per_node(scope: Scope) -> str:
    chosen = "TRUE"
    if scope.selection.node or scope.selection.partition or scope.selection.gpu_model:
        chosen = f"""concat(cluster, ' ', node) IN (SELECT concat(cluster, ' ', node)
            FROM ({JOB_HOURS.query(scope, ["jobs"], "cluster", "node")}) s)"""
    return f"""
        SELECT * FROM (
            SELECT u.*, coalesce(n.gpu_model, first_gpu_key) AS gpu_model, n.state, e.fault_events,
                idle_gpu_cost AS saving_cost,
                1 - idle_gpu_hours / nullif(measured_gpu_hours, 0) AS gpu_util
            FROM {_with_usual_rate(node_hours(scope))} u
            LEFT JOIN nodes n ON n.cluster = u.cluster AND n.node = u.node
            LEFT JOIN ({_faults(scope)}) e ON e.cluster = u.cluster AND e.node = u.node) u
        WHERE node IS NOT NULL AND {chosen} ORDER BY saving_cost DESC NULLS LAST, cluster, node"""


def _with_usual_rate(nodes: str) -> str:
    """Adds the share of failures among the failed and completed jobs of the other nodes."""
    others = "(sum({0}) OVER (PARTITION BY cluster) - ({0}))"
    rate = f"{others.format('failed_jobs')} / nullif({others.format(_ENDED)}, 0)"
    return f"(SELECT *, {rate} AS usual_rate FROM {nodes} n WHERE node IS NOT NULL)"


def _by_families(scope: Scope) -> dict[tuple[str, str], Row]:
    nodes = f"""(
        WITH families AS (
            SELECT cluster, grp, max(CASE WHEN outcome = 'failed' THEN 1 ELSE 0 END) AS failed
            FROM {on_whole_nodes(scope).slices("node")} j
            WHERE outcome IN ('failed', 'completed') AND {scope.ends_in_time}
            GROUP BY cluster, grp, family_id)
        SELECT cluster, grp AS node, sum(failed) AS failed_jobs, sum(1 - failed) AS completed_jobs
        FROM families GROUP BY cluster, grp)"""
    rows = scope.engine.rows(f"SELECT * FROM {_with_usual_rate(nodes)} n")
    return {(row["cluster"], row["node"]): row for row in rows}


def _faults(scope: Scope) -> str:
    since, until = scope.window
    return f"""
        SELECT cluster, node, count(*) AS fault_events FROM node_events
        WHERE {is_fault(scope.settings.node_risk)}
            AND coalesce(ended_at >= {literal(since)}, TRUE)
            AND coalesce(started_at < {literal(until)}, TRUE)
        GROUP BY cluster, node"""


def _fails_often(node: Row) -> bool:
    failed, ended = node["failed_jobs"], node["failed_jobs"] + node["completed_jobs"]
    if failed <= 1 or failed >= ended / 2:
        return bool(failed > 1)
    from scipy.special import bdtrc

    usual = node["usual_rate"]
    return usual is not None and bool(bdtrc(failed - 1, ended, usual) < _CHANCE)


def _doubts(node: Row) -> list[str]:
    """Returns the reasons to think that low use is the node's fault, or is not the whole story."""
    doubts = []
    if takes_no_jobs(node["state"]):
        doubts.append(f"state {node['state']}")
    if node["fault_events"]:
        doubts.append(count(node["fault_events"], "unplanned event"))
    if node["node_failures"]:
        doubts.append(f"{count(node['node_failures'], 'job')} lost with the node")
    if node["fails_often"]:
        doubts.append(f"{percent(node['failure_rate'])} of jobs failed")
    if node["measured_gpu_hours"] < node["gpu_hours"] / 2:
        doubts.append(UNMEASURED)
    return doubts


def _notes(scope: Scope, low: list[Row]) -> list[str]:
    if not low:
        return []
    notes = ["Savings on underused nodes are another view of the same hours: do not add them."]
    if any(node["peak_only_jobs"] for node in low):
        notes.append("Where a job has only a peak, that stands for its use: savings may be higher.")
    if not scope.engine.value(f"SELECT count(*) FROM node_events WHERE {scope.in_cluster}"):
        notes.append("Without node events, whether a node is safe to reclaim rests on its jobs.")
    return notes
