"""A node's risk is higher than it was a week ago."""

from collections.abc import Iterator

from nodewise.alerts.evidence import Evidence
from nodewise.alerts.finding import Finding
from nodewise.alerts.rule import Rule
from nodewise.alerts.rules.nodes import about_node, judgeable
from nodewise.domain.units import WEEK_S, percent
from nodewise.risk.nodes.rows import Judged, reason


def _check(evidence: Evidence) -> Iterator[Finding]:
    least = evidence.settings.node_rising.min_probability
    for node in judgeable(evidence):
        chance = node.row["fault_probability"]
        if node.row["trend"] == "rising" and (chance is None or chance >= least):
            yield about_node(
                evidence,
                node,
                severity="notice",
                title="has a rising risk",
                action="Read its latest events, and look again in a few days.",
                facts=f"{_rise(node)}: {reason(node.health, node.number)}.",
            )


def _rise(node: Judged) -> str:
    if chance := node.row["fault_probability"]:
        now_s = node.health.fleet.now_s
        before = node.health.forecaster.probabilities(now_s - WEEK_S, model_at_s=now_s)[node.number]
        if before < chance:
            change = f"from {percent(before)} to {percent(chance)}"
            return f"Its chance of a fault within 7 days rose {change} in a week"
    return "Its jobs have lately failed more than before"


RULE = Rule(
    "node_rising",
    "A node's risk is rising",
    "node",
    _check,
    covered_by=("node_critical", "node_xids", "node_watch"),
)
