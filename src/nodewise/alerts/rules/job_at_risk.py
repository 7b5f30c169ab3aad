"""A large running job is likely to fail."""

from collections.abc import Iterator

from nodewise.alerts.evidence import Evidence, LacksDataError
from nodewise.alerts.finding import Finding, JobLine, Stake
from nodewise.alerts.rule import Rule
from nodewise.domain import states
from nodewise.domain.result import Row
from nodewise.domain.selection import Selection
from nodewise.domain.sql import is_in, literal
from nodewise.domain.units import HOUR_S, count, duration, percent
from nodewise.query.scope import Scope
from nodewise.risk.jobs.predict import predict
from nodewise.risk.jobs.running import running_risk

# Without telemetry each job takes queries of its own, so only the largest are scored.
_MOST_WITHOUT_TELEMETRY = 5
_NEEDS = "It needs GPU telemetry over time (`nodewise sync`), or a job model (`nodewise train`)."
# A probability, an expected loss, and what they rest on.
_Risk = tuple[float, float | None, str]


def _check(evidence: Evidence) -> Iterator[Finding]:
    evidence.require_jobs()
    limits = evidence.settings.job_at_risk
    scope = evidence.counted(evidence.scope.refine(since=None), limits)
    large = scope.engine.rows(f"""
        SELECT job_id, submitted_at, user_name, account, job_name, gpus, hours, gpu_hours, cost
        FROM {scope.jobs} j WHERE {is_in("state", states.ACTIVE)} AND hours > 0
            AND observed_at >= {literal(evidence.now)} - INTERVAL 1 DAY
            AND (gpus >= {literal(float(limits.min_gpus))}
                OR gpu_hours >= {literal(float(limits.min_gpu_hours))})
        ORDER BY gpu_hours DESC, job_id""")
    if not large:
        return
    risks = _from_telemetry(evidence, scope.where(is_in("job_id", [it["job_id"] for it in large])))
    risks |= _from_requests(evidence, [job for job in large if job["job_id"] not in risks])
    if not any(job["job_id"] in risks for job in large):
        raise LacksDataError(_NEEDS)
    for job in large:
        chance, lost_cost, basis = risks.get(job["job_id"], (None, None, ""))
        if chance is None or chance < limits.min_probability:
            continue
        stake = Stake(hours=job["gpu_hours"], unit="GPU-hours", cost=job["cost"])
        held = f"{count(job['gpus'], 'GPU')} for {duration(HOUR_S * job['hours'])}"
        owner = f" of {job['user_name']}" if job["user_name"] else ""
        yield Finding(
            subject=job["job_id"],
            key=job["user_name"] or "",
            user_name=job["user_name"],
            account=job["account"],
            job_name=job["job_name"],
            severity="warning",
            title=f"Job {job['job_id']}{owner} is at risk",
            evidence=f"It has held {held}, and has a {percent(round(chance, 2))} chance of failing "
            f"or timing out, {basis}.",
            stake=stake,
            # Warnings are ordered by their stake times this, which is then the expected loss.
            chance=max(chance, lost_cost / job["cost"]) if lost_cost and job["cost"] else chance,
            action="Check its output, and make sure that it writes checkpoints.",
            effect="if it fails, a checkpoint now saves up to " + stake.in_words(evidence.currency),
            command=evidence.command("job", job["job_id"]),
            jobs=(JobLine(job_id=job["job_id"], submitted_at=job["submitted_at"], detail=held),),
        )


def _from_telemetry(evidence: Evidence, scope: Scope) -> dict[str, _Risk]:
    around = evidence.around
    found = running_risk(scope, around.job_model(), around.threads, around.progress)
    return {
        row["job_id"]: (
            row["failure_probability"],
            row["expected_lost_cost"],
            "by its request and telemetry" + f" ({row['reason']})" * (row["reason"] != "nothing"),
        )
        for row in (found.table().rows if found.tables else [])
        if row["failure_probability"] is not None
    }


def _from_requests(evidence: Evidence, jobs: list[Row]) -> dict[str, _Risk]:
    model = evidence.around.job_model() if jobs else None
    if model is None:
        return {}
    scope = evidence.scope
    whole = scope.select(Selection(cluster=scope.selection.cluster, until=scope.window[1]))
    basis = "by its request and its user's record when it was submitted"
    dated = [job["job_id"] for job in jobs[:_MOST_WITHOUT_TELEMETRY] if job["submitted_at"]]
    return {
        said["job_id"]: (said["failure_probability"], said["expected_lost_cost"], basis)
        for said in (predict(whole, model, job_id).figures for job_id in dated)
        if said["failure_probability"] is not None
    }


RULE = Rule("job_at_risk", "A large running job is at risk", "job", _check)
