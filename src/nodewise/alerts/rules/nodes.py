"""A node is in the band `critical` or `watch`; and what all the rules about nodes share."""

from collections.abc import Iterator
from functools import partial

from nodewise.alerts.evidence import Evidence, LacksDataError
from nodewise.alerts.finding import Finding, Stake
from nodewise.alerts.rule import Rule, days
from nodewise.domain.settings.alerts import Severity
from nodewise.domain.units import count, percent
from nodewise.risk.nodes.health import CRITICAL, UNPROVEN, WATCH
from nodewise.risk.nodes.rows import Judged, absence, drain_line, reason

# What to do about a node in each band that calls for anything.
ACTIONS = {
    CRITICAL: "Drain it and run hardware diagnostics.",
    WATCH: "Keep long and large jobs off it, and test it when it is next free.",
}


def judgeable(evidence: Evidence) -> list[Judged]:
    """Returns the nodes with enough of a record to have a band."""
    nodes = [node for node in evidence.nodes.values() if node.record != UNPROVEN]
    if evidence.nodes and not nodes:
        raise LacksDataError("No node has enough jobs or events yet: load a longer period.")
    return nodes


def about_node(
    evidence: Evidence,
    node: Judged,
    severity: Severity,
    title: str,
    action: str,
    *,
    facts: str | None = None,
    drain_for: str | None = None,
) -> Finding:
    """Returns a finding whose stake is the work that the node carried lately.

    A node that is out of service gets only a notice. `facts` replace the reason for its band. With
    `drain_for` the command drains it for that reason, and else only shows it.
    """
    row, name, unusable = node.row, node.row["node"], node.machine.unusable
    work = evidence.node_work.get(name)
    line = evidence.command("node", name)
    if drain_for and not unusable and not node.health.fleet.is_replay:
        line = drain_line(node, drain_for)
    record = reason(node.health, node.number)
    facts = facts or f"{record[0].upper()}{record[1:]}."
    if unusable:
        title = f"is out of service and {title.removeprefix('is ')}"
        facts += f" {absence(node)}"
    stake = Stake(cost=0 if evidence.node_work else None)
    if work:
        stake = Stake.held(work["gpu_hours"], work["core_hours"], work["cost"])
    return Finding(
        subject=name,
        node=name,
        severity="notice" if unusable else severity,
        title=f"{name} {title}",
        evidence=facts,
        stake=stake,
        period=evidence.period if work else None,
        chance=min((row["fault_probability"] or 0) + _excess_rate(node), 1),
        rank=evidence.node_ranks[name],
        action="Test it before it returns to service." if unusable else action,
        effect=_effect(evidence, node, work["jobs"] if work else 0),
        command=line,
    )


def _excess_rate(node: Judged) -> float:
    """Returns the share of the node's jobs that fail because they ran there."""
    row = node.row
    if not row["compared_jobs"]:
        return 0
    return float(row["compared_failure_rate"] * max(1 - 1 / row["failure_ratio"], 0))


def _effect(evidence: Evidence, node: Judged, jobs: int) -> str:
    parts = []
    if spared := round(jobs * _excess_rate(node)):
        parts.append(f"about {count(spared, 'failed job')} in {days(evidence.recent_days)}")
    if (chance := node.row["fault_probability"]) is not None:
        parts.append(f"a {percent(round(chance, 2))} chance of a fault within 7 days")
    return f"keeping jobs off it avoids {' and '.join(parts) or 'its excess of failures'}"


def _in_band(band: str, severity: Severity, title: str, evidence: Evidence) -> Iterator[Finding]:
    for node in judgeable(evidence):
        if node.record == band:
            why = node.row["reason"] if band == CRITICAL else None
            yield about_node(evidence, node, severity, title, ACTIONS[band], drain_for=why)


_critical = partial(_in_band, CRITICAL, "critical", "is critical")
_watch = partial(_in_band, WATCH, "warning", "is worth watching")
RULES = (
    Rule("node_critical", "A node is critical", "node", _critical),
    Rule(
        "node_watch",
        "A node is worth watching",
        "node",
        _watch,
        covered_by=("node_critical", "node_xids", "run_breaker"),
    ),
)
