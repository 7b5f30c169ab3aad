"""A user submits the same job again and again, or it restarts itself, and it keeps failing."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from nodewise.alerts.evidence import Evidence
from nodewise.alerts.finding import Finding, JobLine, Stake
from nodewise.alerts.rule import Rule
from nodewise.analyses.failures.retries import retry_loops
from nodewise.domain import states
from nodewise.domain.causes import MEANINGS
from nodewise.domain.sql import is_in, literal
from nodewise.domain.units import DAY_S, duration
from nodewise.query.scope import Scope

# A loop that is still going may have begun long before.
_BEGAN_WITHIN_DAYS = 14


def _check(evidence: Evidence) -> Iterator[Finding]:
    limits = evidence.settings.retry_loop
    scope = evidence.counted(evidence.last(limits.recent_days + _BEGAN_WITHIN_DAYS), limits)
    lately = evidence.scope.window[0] or evidence.now - timedelta(days=limits.recent_days)
    if restarting := list(_restarting(evidence, scope, lately)):
        yield from restarting
    else:
        evidence.require_histories("submitted_at", "Submit")
    loops = [
        loop
        for loop in retry_loops(scope)
        if not loop.completed_since and loop.last_ended_at >= lately
    ]
    accounts = _accounts(scope, [loop.last_job_id for loop in loops])
    for loop in loops:
        stake = Stake.held(loop.gpu_hours, loop.core_hours, loop.cost)
        span = duration((loop.last_ended_at - loop.first_submitted_at).total_seconds())
        ago_s = (evidence.now - loop.last_ended_at).total_seconds()
        exit_code = f", exit code {loop.exit_code}" if loop.exit_code else ""
        yield Finding(
            subject=loop.user_name,
            key=loop.job_name or "",
            user_name=loop.user_name,
            account=accounts.get((loop.user_name, loop.last_job_id)),
            job_name=loop.job_name,
            severity="warning",
            title=f"{loop.user_name}: {loop.job_name or 'a job'} is in a retry loop",
            evidence=f"{loop.tries:,} tries in {span} failed the same way ({loop.cause}{exit_code})"
            + (f", the last {duration(ago_s)} ago." if ago_s >= 60 else "."),
            stake=stake,
            action=f"Stop resubmitting it until the cause is mended. {MEANINGS[loop.cause]}",
            effect="stopping it spares, over as many tries again, "
            f"{stake.in_words(evidence.currency)}",
            command=evidence.command("job", loop.last_job_id),
            jobs=(
                JobLine(job_id=loop.last_job_id, detail="the latest try"),
                JobLine(job_id=loop.first_job_id, detail="the first try"),
            ),
        )


def _restarting(evidence: Evidence, scope: Scope, lately: datetime) -> Iterator[Finding]:
    """Finds the running jobs that still fail, and have restarted daily or more often."""
    for job in scope.engine.rows(f"""
        SELECT job_id, job_name, user_name, account, restarts, step_exit_code, elapsed_s,
            gpu_hours, core_hours, cost
        FROM {scope.jobs} j
        WHERE restarts >= {scope.settings.failures.retry_tries} AND step_exit_code > 0
            AND elapsed_s <= restarts * {float(DAY_S)} AND {is_in("state", states.ACTIVE)}
            AND observed_at >= {literal(lately)} AND user_name IS NOT NULL ORDER BY job_id"""):
        stake, name = Stake.held(job["gpu_hours"], job["core_hours"], job["cost"]), job["job_id"]
        yield Finding(
            subject=job["user_name"],
            key=name,
            user_name=job["user_name"],
            account=job["account"],
            job_name=job["job_name"],
            severity="warning",
            title=f"{job['user_name']}: {name} is in a retry loop",
            evidence=f"It restarted {job['restarts']:,} times in {duration(job['elapsed_s'])}, "
            f"last after exit code {job['step_exit_code']}, and still holds its resources.",
            stake=stake,
            action="Stop it, and whatever would start it anew, until the cause is mended.",
            effect=f"stopping it spares, over as long again, {stake.in_words(evidence.currency)}",
            command=evidence.cancel([name]),
            jobs=(JobLine(job_id=name, detail="it keeps restarting"),),
        )


def _accounts(scope: Scope, job_ids: list[str]) -> dict[tuple[str, str], str | None]:
    """Returns the account of each user's job with one of those ids."""
    rows = scope.engine.rows(f"""
        SELECT user_name, job_id, max(account) AS account FROM {scope.jobs} j
        WHERE {is_in("job_id", job_ids)} GROUP BY user_name, job_id""")
    return {(row["user_name"], row["job_id"]): row["account"] for row in rows}


RULE = Rule("retry_loop", "A job is in a retry loop", "user", _check, lingers=False)
