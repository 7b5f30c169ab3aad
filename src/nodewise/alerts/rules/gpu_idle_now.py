"""A running job's GPUs are idle, from its start or after a busy one."""

import re
from collections import defaultdict
from collections.abc import Iterator

from nodewise.alerts.evidence import Evidence
from nodewise.alerts.finding import Finding, Stake
from nodewise.alerts.rule import Rule
from nodewise.alerts.rules.efficiency import checked, job_line
from nodewise.domain.result import Row
from nodewise.domain.sql import is_in
from nodewise.domain.units import HOUR_S, count, duration, number, percent

_KEY = "gpu_idle_now"


def _check(evidence: Evidence) -> Iterator[Finding]:
    found = checked(evidence, _KEY)
    prices = _hourly_prices(evidence, [j["job_id"] for u in found.offenders for j in u.worst_jobs])
    for user in found.offenders:
        arrays: dict[str, list[Row]] = defaultdict(list)
        for job in user.worst_jobs:
            arrays[re.split("[_+]", job["job_id"])[0]].append(job)
        unlisted = user.jobs - len(user.worst_jobs)
        owner = f" of {user.user_name}" if user.user_name else ""
        for name, jobs in arrays.items():
            worst, gpus = jobs[0], sum(job["gpus"] for job in jobs)
            facts = f"{count(gpus, 'GPU')} idle for {'up to ' * (len(jobs) > 1)}"
            facts += duration(HOUR_S * worst["counted_hours"] / worst["gpus"])
            if worst["efficiency"]:
                facts += f", after a busy start ({percent(worst['efficiency'])} use over the run)"
            if unlisted:
                facts += f". The user has {count(unlisted, 'more idle job')}"
            yield Finding(
                subject=name,
                key=user.user_name or "",
                user_name=user.user_name,
                account=worst["account"],
                severity="warning",
                title=f"Job {name}{owner} has idle GPUs",
                evidence=f"{facts}.",
                stake=Stake(
                    hours=sum(job["counted_hours"] for job in jobs),
                    unit=found.rule.counts,
                    cost=sum(job["counted_hours"] * prices[job["job_id"]] for job in jobs),
                ),
                action=found.rule.advice,
                effect=f"if it stays idle, cancelling it frees {number(24 * gpus)} GPU-hours a day",
                command=evidence.cancel([job["job_id"] for job in jobs]),
                jobs=tuple(job_line(_KEY, job) for job in jobs),
            )


def _hourly_prices(evidence: Evidence, job_ids: list[str]) -> dict[str, float]:
    rows = evidence.scope.engine.rows(f"""
        SELECT job_id, sum(cost) / nullif(sum(gpu_hours), 0) AS price
        FROM {evidence.rated.jobs} j WHERE {is_in("job_id", job_ids)} GROUP BY job_id""")
    return {row["job_id"]: row["price"] for row in rows}


RULE = Rule(_KEY, "A running job's GPUs are idle", "job", _check, lingers=False)
