"""A pending job can never start."""

from collections import defaultdict
from collections.abc import Iterator

from nodewise.alerts.evidence import Evidence, LacksDataError
from nodewise.alerts.finding import Finding, JobLine, Stake
from nodewise.alerts.rule import Rule
from nodewise.analyses.now.pending import pending, request_of, wait_of, waits_of
from nodewise.analyses.now.waiting import remedy_for, why_it_waits
from nodewise.analyses.requests.offer import offer_of
from nodewise.domain.result import Row, finite
from nodewise.domain.units import DAY_S, HOUR_S, count
from nodewise.marts.ranked_jobs import is_exempt
from nodewise.risk.jobs.losses import hourly_cost

_MOST_LISTED = 20


def _check(evidence: Evidence) -> Iterator[Finding]:
    scope, (cluster,) = evidence.scope, evidence.scope.selection.cluster
    queue = pending(scope.engine, cluster)
    if scope.engine.value(f"SELECT count(*) > 0 AND count(reason) = 0 FROM {queue} q"):
        raise LacksDataError("It needs the reasons why jobs wait: `nodewise sync`.")
    offer = offer_of(scope, cluster)
    jobs = scope.engine.rows(f"""
        SELECT * FROM {queue} q WHERE reason IS NOT NULL AND ({scope.visible_jobs or "TRUE"})
            AND NOT {is_exempt(evidence.settings)} ORDER BY submitted_at, job_id""")
    stuck: dict[tuple[str | None, str | None, str], list[Row]] = defaultdict(list)
    for job, wait in zip(jobs, waits_of(offer, jobs), strict=True):
        if wait.reason.is_final:
            stuck[job["user_name"], job["account"], wait.reason.words].append(job)
    # One broken step of a pipeline strands many jobs, which make one warning.
    for (user, account, words), (first, *others) in stuck.items():
        wait, name = wait_of(offer, first), first["job_id"].partition("_[")[0]
        remedy = remedy_for(scope, offer, first, wait, queue)
        more = f" The user has {count(len(others), 'more such job')}." if others else ""
        yield Finding(
            subject=name,
            key=user or "",
            user_name=user,
            account=account,
            severity="warning",
            title=f"Job {name}{f' of {user}' if user else ''} can never start",
            evidence=why_it_waits(scope, first, wait) + more,
            stake=_asked_for(evidence, [first, *others]),
            action=" ".join([remedy.words, *remedy.script]),
            effect="nobody waits for a job that will not run",
            command=" && ".join(remedy.commands) or None,
            jobs=tuple(
                JobLine(job_id=job["job_id"], submitted_at=job["submitted_at"], detail=words)
                for job in (first, *others)[:_MOST_LISTED]
            ),
        )


def _asked_for(evidence: Evidence, jobs: list[Row]) -> Stake:
    """Returns the work that the jobs ask for, each for no longer than other warnings cover."""
    longest_s = evidence.settings.window_days * DAY_S
    gpu_hours = core_hours = cost = 0.0
    for job in jobs:
        if not (request := request_of(job)):
            continue
        limit_s = min(request.time_limit_s or longest_s, longest_s)
        hours = (job["range_tasks"] or 1) * limit_s / HOUR_S
        gpu_hours += request.gpus * hours
        core_hours += request.cpu_count * hours
        where = {"partition_name": request.partition_name, "gpu_model": request.gpu_model}
        size = {"gpus": request.gpus, "cpus": request.cpu_count}
        cost += hours * hourly_cost(evidence.scope, job | where | size)
    return Stake.held(gpu_hours, core_hours, finite(cost)) if core_hours else Stake()


RULE = Rule("never_starts", "A pending job can never start", "job", _check, lingers=False)
