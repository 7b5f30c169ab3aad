"""A node is in the band `watch`."""

from collections.abc import Iterator

from nodewise.alerts.evidence import Evidence
from nodewise.alerts.finding import Finding, Rule
from nodewise.alerts.rules.nodes import ACTIONS, about_node, judgeable
from nodewise.risk.nodes.health import WATCH


def _check(evidence: Evidence) -> Iterator[Finding]:
    for node in judgeable(evidence):
        if node.row["band"] == WATCH:
            yield about_node(
                evidence,
                node,
                severity="warning",
                title="is worth watching",
                action=ACTIONS[WATCH],
            )


RULE = Rule(
    "node_watch",
    "A node is worth watching",
    "node",
    _check,
    covered_by=("node_critical", "node_xids"),
)
