"""A node looks free to reclaim, but may be idle because it is unwell."""

from collections.abc import Iterator

from nodewise.alerts.evidence import Evidence, LacksDataError
from nodewise.alerts.finding import Finding, Stake
from nodewise.alerts.rule import Rule
from nodewise.analyses.waste.underused import UNMEASURED, underused_nodes
from nodewise.domain.units import count, percent
from nodewise.marts.ledger import JOB_HOURS
from nodewise.risk.nodes.health import CRITICAL, OUT_OF_SERVICE, WATCH


def _check(evidence: Evidence) -> Iterator[Finding]:
    evidence.require_jobs()
    scope = evidence.last(evidence.settings.unsafe_reclaim.window_days)
    ledger = JOB_HOURS.total(scope, ("jobs", "gpu_hours", "unmeasured_gpu_hours"))
    found = underused_nodes(scope, ledger) if ledger["jobs"] else None
    if found is None or not found.figures["judged_nodes"]:
        raise LacksDataError("It needs GPU use by node, from Prometheus or the jobs' records.")
    for row in found.table().rows:
        if (node := evidence.nodes.get(row["node"])) is None:
            continue
        doubts = [doubt for doubt in row["reason"].split("; ") if doubt not in ("", UNMEASURED)]
        if node.row["band"] in (CRITICAL, WATCH, OUT_OF_SERVICE):
            doubts.append(f"its band is {node.row['band']}")
        if not doubts:
            continue
        stake = Stake(hours=row["idle_gpu_hours"], unit="GPU-hours", cost=row["saving_cost"])
        yield Finding(
            subject=row["node"],
            node=row["node"],
            severity="warning",
            title=f"{row['node']} is idle, but unhealthy",
            evidence=f"{count(row['gpu_measured_jobs'], 'job')} used {percent(row['gpu_util'])} of "
            f"its GPUs, and: {'; '.join(doubts)}.",
            stake=stake,
            period=(scope.window[0] or evidence.now, evidence.now),
            action="Test it before you reclaim it or give it other work.",
            effect="if a fault explains the low use, a repair recovers up to "
            f"{stake.in_words(evidence.currency)} in a like period",
            command=evidence.command("node", row["node"]),
        )


RULE = Rule(
    "unsafe_reclaim",
    "An underused node is unhealthy",
    "node",
    _check,
    covered_by=("node_critical",),
)
