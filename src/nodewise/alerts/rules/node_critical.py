"""A node is in the band `critical`."""

from collections.abc import Iterator

from nodewise.alerts.evidence import Evidence
from nodewise.alerts.finding import Finding, Rule
from nodewise.alerts.rules.nodes import ACTIONS, about_node, judgeable
from nodewise.risk.nodes.health import CRITICAL


def _check(evidence: Evidence) -> Iterator[Finding]:
    for node in judgeable(evidence):
        if node.row["band"] == CRITICAL:
            yield about_node(
                evidence,
                node,
                severity="critical",
                title="is critical",
                action=ACTIONS[CRITICAL],
                drain_for=node.row["reason"],
            )


RULE = Rule("node_critical", "A node is critical", "node", _check)
