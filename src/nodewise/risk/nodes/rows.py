"""A node's health as a row, with the reason in words."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nodewise.analyses.event_kinds import OWN_REASON
from nodewise.domain.result import Row, finite
from nodewise.domain.selection import Selection
from nodewise.domain.times import day_text
from nodewise.domain.units import DAY_S, WEEK_S, Unit, count, duration, percent
from nodewise.marts.ledger import JOB_HOURS
from nodewise.query.scope import Scope
from nodewise.risk.nodes.fleet import moment
from nodewise.risk.nodes.health import BANDS, CRITICAL, OUT_OF_SERVICE, SUSPICIOUS, UNPROVEN, Health
from nodewise.risk.nodes.inventory import Machine, selected
from nodewise.risk.nodes.signals import SIGNALS

COLUMNS = (
    "cluster", "node", "band", "flagged", "trend", "fault_probability", "fault_score", "faults",
    "jobs", "failed_jobs", "failure_rate", "compared_jobs", "compared_failed_jobs",
    "compared_failure_rate", "families", "observed_failures", "expected_failures",
    "failure_ratio", "failure_ratio_low", "failure_ratio_high", "q_value", "job_loss_probability",
    "in_service", "gpu_model", "gpus", "partitions", "reason", "out_of_service_at",
    "out_of_service_s",
)  # fmt: skip
LABELS = {
    "band": "Health",
    "fault_probability": "Fault in 7 days",
    "fault_score": "Risk score",
    "failed_jobs": "Failed",
    "compared_jobs": "Jobs compared",
    "compared_failed_jobs": "Failed or timed out",
    "compared_failure_rate": "Share failed or timed out",
    "observed_failures": "Weighted failures",
    "expected_failures": "Expected",
    "failure_ratio": "Failures over expected",
    "failure_ratio_low": "Ratio from",
    "failure_ratio_high": "Ratio to",
    "q_value": "False-alarm rate if flagged",
    "job_loss_probability": "Risk to a typical job",
    "contribution_score": "Adds to the risk score",
    "out_of_service_at": "Out since",
    "out_of_service_s": "Out for",
    "out_of_service_reason": "Why",
}
UNITS: dict[str, Unit] = {"q_value": "score"}
_NO_JOBS = {"jobs": 0, "failed_jobs": 0, "failure_rate": None}


@dataclass(frozen=True)
class Judged:
    """A node, its place in its cluster's arrays, and its row."""

    health: Health
    number: int
    machine: Machine
    row: Row

    @property
    def record(self) -> str:
        """The band that it has when in service."""
        return self.health.records[self.number]

    @property
    def breaks_a_run(self) -> bool:
        """Whether it is the suspect of a recent training run."""
        return self.row["node"] in self.health.run_breakers


def judged(
    healths: Sequence[Health], selection: Selection, *, with_absent: bool = False
) -> list[Judged]:
    """Returns the selected nodes, worst first. Every list of bad nodes has this order.

    With `with_absent`, nodes that have been retired are included.
    """
    nodes = []
    for health in healths:
        described, loss = health.machines, health.job_loss()
        wanted = selected(health.fleet, described, selection) & (health.present | with_absent)
        for number in np.flatnonzero(wanted).tolist():
            row = _row(health, number, described[number], loss[number])
            nodes.append(Judged(health, number, described[number], row))
    return sorted(nodes, key=_soundness)


def _soundness(node: Judged) -> tuple[int, float, bool, float]:
    """By band; then the longest out of service, run breakers, and the risk to a job of a day."""
    row, out_s = node.row, node.row["out_of_service_s"] or 0
    return BANDS.index(row["band"]), -out_s, not node.breaks_a_run, -row["job_loss_probability"]


def absence(node: Judged) -> str:
    """Returns since when a node is out of service and why, as a sentence. It is for operators."""
    why = f" The recorded reason: {node.machine.out_reason}" if node.machine.out_reason else ""
    since = _since(node.health, node.machine)
    return f"It {'has been' if ' since ' in since else 'is'} {since}.{why}"


def with_jobs(scope: Scope, rows: Sequence[Row], **more: str) -> list[Row]:
    """Returns nodes' rows with the ledger's counts of the selected jobs, and `more` measures."""
    measures = {name: name for name in _NO_JOBS} | more
    found = JOB_HOURS.summarise(scope, measures.values(), "cluster", "node") if rows else []
    by_node = {(row["cluster"], row["node"]): row for row in found}
    return [
        row | {key: own.get(measure) for key, measure in measures.items()}
        for row in rows
        for own in [by_node.get((row["cluster"], row["node"]), _NO_JOBS)]
    ]


def explanation(node: Judged) -> list[Row]:
    """Returns the contributions that sum to a node's `fault_score`, the baseline first."""
    if not node.health.can_forecast:
        return []
    parts = node.health.contributions[node.number].tolist()
    return [
        {"cluster": node.row["cluster"], "node": node.row["node"]}
        | {"signal": signal.name, "contribution_score": part}
        for signal, part in zip(SIGNALS, parts, strict=True)
        if part
    ]


def drain_lines(nodes: Sequence[Judged]) -> dict[str, str]:
    """Returns the lines that drain the nodes that are critical today, as `Result.commands`."""
    lines = [
        drain_line(node, node.row["reason"])
        for node in nodes
        if node.row["band"] == CRITICAL and not node.health.fleet.is_replay
    ]
    return {"To drain the critical nodes": "\n".join(lines)} if lines else {}


def drain_line(node: Judged, why: str) -> str:
    """Returns the command that drains a node, with a reason that shows whose advice it was."""
    fleet = node.health.fleet
    return fleet.scheduler.drain(node.row["node"], f"{OWN_REASON} {why}", fleet.named)


def _row(health: Health, number: int, machine: Machine, loss: float) -> Row:
    excess = health.excess
    jobs, out_s = int(excess.jobs[number]), machine.out_since_s
    compared = {
        "compared_failure_rate": excess.failed_jobs[number] / max(jobs, 1),
        "observed_failures": excess.observed[number],
        "expected_failures": excess.expected[number],
        "failure_ratio": excess.ratio[number],
        "failure_ratio_low": excess.ratio_low[number],
        "failure_ratio_high": excess.ratio_high[number],
    }
    row = {
        "cluster": health.fleet.cluster,
        "node": health.fleet.names[number],
        "band": OUT_OF_SERVICE if machine.unusable else health.records[number],
        "flagged": health.flagged[number],
        "trend": health.trends[number],
        "fault_probability": health.probability[number],
        "fault_score": health.score[number],
        "faults": health.faults[number] if health.can_forecast else None,
        "compared_jobs": jobs,
        "compared_failed_jobs": int(excess.failed_jobs[number]),
        "families": int(excess.families[number]),
        **(compared if jobs else dict.fromkeys(compared)),
        "q_value": health.q_value[number],
        "job_loss_probability": loss,
        "in_service": machine.unusable is None,
        "gpu_model": machine.gpu_model,
        "gpus": machine.gpus,
        "partitions": machine.partitions or None,
        "reason": "; ".join(filter(None, [_since(health, machine), reason(health, number)])),
        "out_of_service_at": None if out_s is None else moment(out_s),
        "out_of_service_s": None if out_s is None else round(health.fleet.now_s - out_s),
    }
    return {key: finite(row[key]) for key in COLUMNS if key not in _NO_JOBS}


def _since(health: Health, machine: Machine) -> str:
    if not machine.unusable:
        return ""
    fleet, state = health.fleet, machine.unusable
    words = OUT_OF_SERVICE + f" ({state})" * (state != OUT_OF_SERVICE)
    if (since_s := machine.out_since_s) is not None:
        out_s = fleet.now_s - since_s
        long = count(int(out_s // DAY_S), "day") if out_s >= 2 * DAY_S else duration(out_s)
        return f"{words} since {day_text(moment(since_s), fleet.scope.zone)}, for {long}"
    if (last_s := machine.last_start_s) is not None and last_s < fleet.now_s:
        return f"{words}, and last began a job on {day_text(moment(last_s), fleet.scope.zone)}"
    return f"{words} since an unknown time"


def reason(health: Health, number: int) -> str:
    """Returns a node's record in words."""
    excess, band = health.excess, health.records[number]
    days = count(max(round(health.observed_s[number] / DAY_S), 1), "day")
    parts = list(filter(None, [health.run_breakers.get(health.fleet.names[number])]))
    if excess.jobs[number]:
        parts.append(_failures(health, number))
    if health.can_forecast and health.observed_s[number]:
        faults = round(float(health.faults[number]), 1)
        parts.append(
            f"{faults:g} fault{'s' * (faults != 1)} in {days}" if faults else f"no fault in {days}"
        )
        # A node cannot break while it is down, so its clean record would mislead.
        if not excess.jobs[number] and (down_s := health.down_s[number]) >= WEEK_S:
            parts[-1] += f" ({down_s / DAY_S:.0f} of those days out of service)"
    parts += [signal.name for signal, shown in health.wear.items() if shown[number]]
    if health.probability[number] >= health.fleet.scope.settings.node_risk.watch_probability:
        parts.append(f"{percent(round(health.probability[number], 2))} chance of a fault in 7 days")
    if band == UNPROVEN and excess.jobs.any() and not excess.jobs[number]:
        parts.insert(0, "no jobs")
    return "; ".join(parts) or "no record"


def _failures(health: Health, number: int) -> str:
    excess = health.excess
    failed, jobs = f"{excess.failed_jobs[number]:,.0f}", count(excess.jobs[number], "job")
    if health.records[number] == UNPROVEN:
        return f"only {jobs}, of which {failed} failed or timed out"
    ratio = f"an estimated {excess.ratio[number]:.1f} times the expected rate"
    words = f"{failed} of {jobs} failed or timed out, {ratio}"
    if health.job_p_value[number] >= (0.05 if health.flagged[number] else SUSPICIOUS):
        return words
    if excess.subsided[number]:
        return f"{words}, but no excess lately"
    is_worse = health.trends[number] == "rising" and excess.change_z[number] > 1
    return f"{words}, and worse lately" if is_worse else words
