"""A warning for each user who breaks one of the efficiency rules."""

from collections.abc import Iterator
from functools import partial

from nodewise.alerts.evidence import Evidence, LacksDataError
from nodewise.alerts.finding import Finding, JobLine, Stake
from nodewise.alerts.rule import Rule, days
from nodewise.domain.result import Row
from nodewise.domain.units import count, duration, number, percent
from nodewise.marts.efficiency_rules import RULES as EFFICIENCY_RULES
from nodewise.marts.offenders import Findings, Offender, check_rules

# What each rule's efficiency is a share of.
_MEASURES = {
    "gpu_idle_now": "GPUs", "gpu_zero_use": "GPUs", "gpu_low_use": "GPUs",
    "gpu_too_powerful": "GPUs", "gpu_excess_cores": "cores", "gpu_excess_ram": "RAM",
    "gpu_spread": "nodes", "gpu_time_limit": "time limit", "cpu_zero_use": "cores",
    "cpu_low_use": "cores", "cpu_excess_ram": "RAM", "cpu_serial": "cores", "cpu_spread": "nodes",
    "cpu_time_limit": "time limit",
}  # fmt: skip
# These count hours that were paid for and not used. The others count jobs that are in the way.
_LOSSES = ("gpu_zero_use", "gpu_low_use", "cpu_zero_use", "cpu_low_use", "cpu_serial")
_COVERED_BY = {
    "gpu_zero_use": ("gpu_low_use",),
    "gpu_too_powerful": ("gpu_low_use", "gpu_zero_use"),
    "cpu_low_use": ("cpu_zero_use", "cpu_serial"),
}


def checked(evidence: Evidence, key: str) -> Findings:
    """Returns what an efficiency rule finds in the recent jobs."""
    (found,) = check_rules(evidence.rated, [key])
    if found.jobs and not found.checked_jobs:
        raise LacksDataError(f"It needs {found.rule.needs}.")
    return found


def job_line(key: str, job: Row) -> JobLine:
    """Returns what one of an offender's jobs held and used."""
    held = [
        job["gpus"] and count(job["gpus"], "GPU"),
        job["cpus"] and count(job["cpus"], "core"),
        count(job["node_count"], "node") if (job["node_count"] or 0) > 1 else None,
        duration(job["elapsed_s"]),
        None if job["efficiency"] is None else _use(key, job["efficiency"], "its"),
    ]
    detail = ", ".join(filter(None, held))
    return JobLine(job_id=job["job_id"], submitted_at=job["submitted_at"], detail=detail)


def _use(key: str, share: float, whose: str) -> str:
    verb = "needed" if _MEASURES[key] == "nodes" else "used"
    return f"{verb} {percent(share)} of {whose} {_MEASURES[key]}"


def _check(key: str, evidence: Evidence) -> Iterator[Finding]:
    found = checked(evidence, key)
    period = days(evidence.recent_days)
    for user in found.offenders:
        name = user.user_name or "an unknown user"
        stake = Stake(hours=user.hours, unit=found.rule.counts, cost=_cost(key, user))
        floor = evidence.settings.notice_share * evidence.recent_cost
        whose = "its" if user.jobs == 1 else "their"
        used = "" if user.efficiency is None else f" {_use(key, user.efficiency, whose)}"
        gain = f"affects {number(user.hours)} {found.rule.counts}"
        if key in _LOSSES:
            gain = f"frees up to {stake.in_words(evidence.currency)}"
        chosen = ("--user", user.user_name) if user.user_name else ()
        since = f"{max(round(evidence.recent_days * 24), 1)}h"
        yield Finding(
            subject=name,
            user_name=user.user_name,
            account=user.worst_jobs[0]["account"],
            severity="warning" if key in _LOSSES and (stake.cost or 0) >= floor else "notice",
            title=f"{name}: {found.rule.title}",
            evidence=f"In {period}, {count(user.jobs, 'job')}{used}: "
            f"{number(user.hours)} {found.rule.counts}.",
            stake=stake,
            chance=1 if key in _LOSSES else 0.1,
            period=evidence.period,
            action=found.rule.advice,
            effect=f"if the work goes on as it has, the change {gain} every {period}",
            command=evidence.command("efficiency", "--rule", key, *chosen, "--since", since),
            jobs=tuple(job_line(key, job) for job in user.worst_jobs),
        )


def _cost(key: str, user: Offender) -> float | None:
    """Returns the cost of the hours lost or, where none are, of the jobs concerned."""
    if key not in _LOSSES:
        return user.cost
    return None if user.cost is None else user.cost * (1 - (user.efficiency or 0))


RULES = tuple(
    Rule(key, rule.title, "user", partial(_check, key), covered_by=_COVERED_BY.get(key, ()))
    for key, rule in EFFICIENCY_RULES.items()
    if key != "gpu_idle_now"
)
