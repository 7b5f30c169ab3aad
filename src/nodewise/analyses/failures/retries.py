"""Retry loops: a user submits the same job again and again, and it fails the same way."""

from dataclasses import dataclass
from datetime import datetime

from nodewise.analyses.failures.causes import CAUSE
from nodewise.analyses.recurring import SCRIPT
from nodewise.domain.scope import Scope
from nodewise.domain.sql import literal, seconds

_SAME_JOB = "cluster, user_name, script"
_SAME_FAILURE = f"{_SAME_JOB}, state, exit_code, exit_signal"
_IN_ORDER = "ORDER BY submit_s, done_s, job_id"


@dataclass(frozen=True)
class RetryLoop:
    """One run of tries that all failed the same way.

    Attributes:
        cluster: Where it ran.
        user_name: Who submitted it.
        job_name: The job's name, if it has one.
        cause: Why the tries failed.
        exit_code: Their exit code.
        tries: The first submission, and each one made after the one before it had failed.
        jobs: The failed jobs, which outnumber the tries where several went in together.
        first_job_id: The first of them.
        last_job_id: The last of them.
        first_submitted_at: When the first was submitted.
        last_ended_at: When the last one failed.
        gpu_hours: The GPU-hours that they held.
        core_hours: The core-hours that they held.
        cost: What those cost.
        completed_since: Whether the same job has been submitted since, and completed.
    """

    cluster: str
    user_name: str
    job_name: str | None
    cause: str
    exit_code: int | None
    tries: int
    jobs: int
    first_job_id: str
    last_job_id: str
    first_submitted_at: datetime
    last_ended_at: datetime
    gpu_hours: float | None
    core_hours: float | None
    cost: float | None
    completed_since: bool


def retry_loops(scope: Scope) -> list[RetryLoop]:
    """Returns the retry loops in the selection, those with the most tries first.

    A loop ends at a long pause, or when a try completes. Jobs that were submitted together, as an
    array's are, make one try. Timeouts make no loop, as chains of checkpointed jobs end that way.
    """
    settings = scope.settings.failures
    gap = literal(3600.0 * settings.retry_gap_hours)
    rows = scope.engine.rows(f"""
        WITH runs AS (
            SELECT cluster, user_name, {SCRIPT} AS script, job_name, job_id, family_id, state,
                exit_code, exit_signal, outcome, {CAUSE} AS cause, submitted_at, ended_at,
                {seconds("submitted_at")} AS submit_s, end_s AS done_s, gpu_hours, core_hours, cost
            FROM {scope.jobs} j
            WHERE outcome IN ('completed', 'failed') AND user_name IS NOT NULL
                AND submitted_at IS NOT NULL AND ended_at IS NOT NULL
        ), counted AS (
            SELECT *, count(CASE WHEN outcome = 'completed' THEN 1 END) OVER (
                    PARTITION BY {_SAME_JOB} {_IN_ORDER} ROWS UNBOUNDED PRECEDING) AS successes,
                count(CASE WHEN outcome = 'completed' THEN 1 END) OVER (
                    PARTITION BY {_SAME_JOB}) AS all_successes
            FROM runs
        ), linked AS (
            SELECT *, submit_s - lag(done_s) OVER earlier AS pause_s,
                submit_s > lag(submit_s) OVER earlier
                    AND family_id <> lag(family_id) OVER earlier AS is_new
            FROM counted WHERE outcome = 'failed'
            WINDOW earlier AS (PARTITION BY {_SAME_FAILURE}, successes {_IN_ORDER})
        ), chained AS (
            SELECT *, count(CASE WHEN pause_s > {gap} THEN 1 END) OVER (
                PARTITION BY {_SAME_FAILURE}, successes {_IN_ORDER} ROWS UNBOUNDED PRECEDING
            ) AS pauses FROM linked
        ), loops AS (
            SELECT cluster, user_name, max(job_name) AS job_name, max(cause) AS cause, exit_code,
                1 + count(CASE WHEN is_new AND pause_s BETWEEN 0 AND {gap} THEN 1 END) AS tries,
                count(*) AS jobs, min_by(job_id, submit_s) AS first_job_id,
                max_by(job_id, submit_s) AS last_job_id, min(submitted_at) AS first_submitted_at,
                max(ended_at) AS last_ended_at, sum(gpu_hours) AS gpu_hours,
                sum(core_hours) AS core_hours, sum(cost) AS cost,
                max(all_successes) > successes AS completed_since
            FROM chained GROUP BY {_SAME_FAILURE}, successes, pauses
        )
        SELECT * FROM loops WHERE tries >= {settings.retry_tries}
        ORDER BY tries DESC, first_submitted_at, cluster, user_name, first_job_id""")
    return [RetryLoop(**row) for row in rows]
