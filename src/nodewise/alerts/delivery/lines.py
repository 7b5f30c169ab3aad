"""The lines that a user could change, from the advice on the jobs behind a warning."""

from collections.abc import Sequence
from typing import TypedDict

from nodewise.alerts.finding import Finding
from nodewise.analyses.advice.current import Current, current
from nodewise.analyses.job.request import NextRun
from nodewise.analyses.recurring import SCRIPT
from nodewise.analyses.schedulers import scheduler_of
from nodewise.domain.request import Request
from nodewise.domain.selection import Selection
from nodewise.domain.sql import is_in, literal
from nodewise.domain.text import printable
from nodewise.marts.efficiency_rules import nodes_needed, rated_jobs
from nodewise.query.scope import Scope

# The resource whose advice answers each rule.
_RESOURCES = {
    "gpu_too_powerful": "vram",
    "gpu_low_use": "vram",
    "gpu_excess_cores": "cores",
    "gpu_excess_ram": "mem",
    "gpu_time_limit": "time",
    "cpu_low_use": "cores",
    "cpu_excess_ram": "mem",
    "cpu_time_limit": "time",
}
_MOST_KINDS = 3


class Change(TypedDict):
    """Lines under a sentence that says what they are for."""

    heading: str
    lines: list[str]


class LinesToChange:
    """Works the advice out once for each cluster, and only if a mail is written."""

    def __init__(self, scope: Scope, findings: Sequence[Finding]) -> None:
        self._scope = scope
        self._findings = findings
        self._advice: dict[str | None, Current] = {}

    def of(self, finding: Finding) -> list[Change]:
        """Returns the changes that answer a warning; none if no request is at fault."""
        if finding.rule in _RESOURCES:
            return self._advised(finding) or self._guessed(finding)
        if finding.rule in ("gpu_spread", "cpu_spread"):
            return self._fewer_nodes(finding)
        if finding.rule == "cpu_serial":
            return _changes("If the program is serial, ask for:", self._worst(finding).as_serial())
        scheduler = scheduler_of(self._scope.engine, finding.cluster or "")
        fixed = {
            "gpu_idle_now": ("If it is no longer needed, this ends it:", [finding.command or ""]),
            "gpu_zero_use": (
                "If the work needs no GPU, remove what asks for one from its script, such as:",
                scheduler.request_lines(Request(), Request(gpus_per_node=1)),
            ),
        }
        return _changes(*fixed[finding.rule]) if finding.rule in fixed else []

    def _cluster(self, finding: Finding) -> Scope:
        return self._scope.select(Selection(cluster=finding.cluster, until=self._scope.window[1]))

    def _jobs(self, finding: Finding, job_ids: Sequence[str]) -> str:
        own = self._cluster(finding).refine(user=finding.user_name)
        return f"(SELECT * FROM {own.jobs} j WHERE {is_in('job_id', job_ids)})"

    def _worst(self, finding: Finding) -> NextRun:
        return NextRun(self._cluster(finding), self._jobs(finding, [finding.jobs[0].job_id]))

    def _advised(self, finding: Finding) -> list[Change]:
        scope = self._cluster(finding)
        if finding.cluster not in self._advice:
            ids = [j.job_id for f in self._findings if f.rule in _RESOURCES for j in f.jobs]
            jobs = f"(SELECT * FROM {scope.jobs} j WHERE {is_in('job_id', ids)})"
            self._advice[finding.cluster] = current(scope, jobs)
        advice = self._advice[finding.cluster]
        own = self._jobs(finding, [job.job_id for job in finding.jobs])
        kinds = scope.engine.rows(f"""
            SELECT * FROM {advice.kinds} k WHERE user_name = {literal(finding.user_name)}
                AND script IN (SELECT {SCRIPT} FROM {own} j) ORDER BY runs DESC, kind_id""")
        changes = [
            change
            for kind in kinds
            for change in _changes(
                f"For {kind['job_name'] or 'these jobs'}, by all its runs:",
                advice.change(kind, [_RESOURCES[finding.rule]]).lines,
            )
        ]
        return changes[:_MOST_KINDS]

    def _guessed(self, finding: Finding) -> list[Change]:
        return _changes(
            f"A first guess for jobs like {finding.jobs[0].job_id}, at twice what they have used:",
            self._worst(finding).first_guess([_RESOURCES[finding.rule]]).lines,
        )

    def _fewer_nodes(self, finding: Finding) -> list[Change]:
        scope, worst = self._cluster(finding).refine(user=finding.user_name), finding.jobs[0].job_id
        limits = scope.settings.efficiency
        needed = nodes_needed(cores=limits.cpu_spread.cores_per_node)
        if finding.rule == "gpu_spread":
            needed = nodes_needed(gpus=limits.gpu_spread.gpus_per_node)
        nodes = scope.engine.value(f"""
            SELECT {needed} FROM {rated_jobs(scope, self._jobs(finding, [worst]))} j WHERE hours > 0
            ORDER BY submitted_at DESC""")
        heading = f"For jobs like {worst}, with the same total of cores, GPUs and RAM:"
        return _changes(heading, self._worst(finding).on_fewer_nodes(int(nodes)) if nodes else ())


def _changes(heading: str, lines: Sequence[str]) -> list[Change]:
    return [{"heading": printable(heading), "lines": list(map(printable, lines))}] if lines else []
