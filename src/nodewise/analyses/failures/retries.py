"""Retry loops: a user submits the same job again and again, and it fails the same way."""

from dataclasses import dataclass, fields
from datetime import datetime

import pyarrow as pa

from nodewise.analyses.recurring import SCRIPT
from nodewise.domain.causes import CAUSE, SITE_FAULT
from nodewise.domain.sql import is_in, literal, seconds
from nodewise.domain.units import DAY_S
from nodewise.marts.endings import FAILED
from nodewise.marts.summary import stored_table
from nodewise.query.scope import Scope

_SAME_JOB = "cluster, user_name, script"
_SAME_FAILURE = f"{_SAME_JOB}, state, exit_code, exit_signal"
_IN_ORDER = "ORDER BY submit_s, done_s, job_id"


@dataclass(frozen=True)
class RetryLoop:
    """One run of tries that all failed the same way.

    Attributes:
        tries: The first submission, and each one made after the one before it had failed.
        jobs: The failed jobs, which outnumber the tries where several went in together.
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
    Nor does a node's fault, after which it is right to try again.
    """
    runs = f"""(
        SELECT cluster, user_name, {SCRIPT} AS script, job_name, job_id, family_id, state,
            exit_code, exit_signal, step_exit_signal, log_cause, label, submitted_at, ended_at,
            {seconds("submitted_at")} AS submit_s, end_s AS done_s, gpu_hours, core_hours, cost
        FROM {scope.jobs} j
        WHERE user_name IS NOT NULL AND submitted_at IS NOT NULL AND ended_at IS NOT NULL
            AND {scope.ends_in_time} AND NOT {SITE_FAULT})"""
    key = f"{runs} {scope.settings.failures}"
    rows = stored_table(scope, "retry-loops", key, lambda: _loops(scope, runs)).to_pylist()
    return [RetryLoop(**row) for row in rows]


def _loops(scope: Scope, runs: str) -> pa.Table:
    settings = scope.settings.failures
    gap = literal(3600.0 * settings.retry_gap_hours)
    spans = scope.engine.keep(_spans(runs, gap, settings.retry_tries))
    users = scope.engine.column(f"SELECT DISTINCT user_name FROM {spans} s ORDER BY 1")
    if not users:
        return pa.table({"cluster": []})
    theirs = f"(SELECT * FROM {runs} r WHERE {is_in('user_name', users)})"
    # A run then meets only its own day's spans, and not all those of its kind.
    days = f"generate_series({_day('from_s')}, {_day('to_s')})"
    return scope.engine.table(f"""
        WITH runs AS (
            SELECT r.*, span FROM (SELECT *, {_day("submit_s")} AS day FROM {theirs} r) r
            JOIN (SELECT *, unnest({days}) AS day FROM {spans} s) s USING ({_SAME_JOB}, day)
            WHERE submit_s BETWEEN from_s AND to_s AND (r.state = 'COMPLETED' OR (
                r.state = s.state AND r.exit_code IS NOT DISTINCT FROM s.exit_code
                AND r.exit_signal IS NOT DISTINCT FROM s.exit_signal))
        ), counted AS (
            SELECT *, count(CASE WHEN label = 0 THEN 1 END) OVER (
                    PARTITION BY span {_IN_ORDER} ROWS UNBOUNDED PRECEDING) AS successes,
                count(CASE WHEN label = 0 THEN 1 END) OVER (PARTITION BY span) AS all_successes
            FROM runs
        ), linked AS (
            SELECT *, submit_s - lag(done_s) OVER earlier AS pause_s,
                row_number() OVER earlier AS place,
                submit_s > lag(submit_s) OVER earlier
                    AND family_id <> lag(family_id) OVER earlier AS is_new
            FROM counted WHERE label = 1
            WINDOW earlier AS (PARTITION BY span, successes {_IN_ORDER})
        ), loops AS (
            SELECT {_SAME_JOB}, max(job_name) AS job_name, max_by({CAUSE}, place) AS cause,
                exit_code,
                1 + count(CASE WHEN is_new AND pause_s BETWEEN 0 AND {gap} THEN 1 END) AS tries,
                count(*) AS jobs, min_by(job_id, place) AS first_job_id,
                max_by(job_id, place) AS last_job_id, min(submitted_at) AS first_submitted_at,
                max(ended_at) AS last_ended_at, sum(gpu_hours) AS gpu_hours,
                sum(core_hours) AS core_hours, sum(cost) AS cost, max(submit_s) AS last_try_s,
                max(all_successes) > successes AS cut_short
            FROM linked GROUP BY {_SAME_FAILURE}, span, successes
        ), successes AS (
            SELECT {_SAME_JOB}, max(submit_s) AS last_success_s FROM {theirs} r
            WHERE state = 'COMPLETED' GROUP BY {_SAME_JOB}
        )
        SELECT {", ".join(each.name for each in fields(RetryLoop)[:-1])},
            cut_short OR coalesce(last_success_s > last_try_s, FALSE) AS completed_since
        FROM loops LEFT JOIN successes USING ({_SAME_JOB}) WHERE tries >= {settings.retry_tries}
        ORDER BY tries DESC, first_submitted_at, cluster, user_name, first_job_id""")


def _day(moment_s: str) -> str:
    return f"CAST(floor({moment_s} / {DAY_S}) AS BIGINT)"


def _spans(runs: str, gap: str, tries: int) -> str:
    """Returns the spans of time in which a job failed the same way often, with no long pause.

    It looks at failures alone, which are few. A success can only cut a loop short.
    """
    return f"""
        WITH linked AS (
            SELECT {_SAME_FAILURE}, submit_s, submit_s - lag(done_s) OVER earlier AS pause_s
            FROM {runs} r WHERE {FAILED}
            WINDOW earlier AS (PARTITION BY {_SAME_FAILURE} {_IN_ORDER})
        ), chained AS (
            SELECT *, count(CASE WHEN pause_s > {gap} THEN 1 END) OVER (
                PARTITION BY {_SAME_FAILURE} ORDER BY submit_s) AS pauses FROM linked
        )
        SELECT row_number() OVER (ORDER BY {_SAME_FAILURE}, pauses) AS span, {_SAME_FAILURE},
            min(submit_s) AS from_s, max(submit_s) AS to_s
        FROM chained GROUP BY {_SAME_FAILURE}, pauses
        HAVING 1 + count(CASE WHEN pause_s BETWEEN 0 AND {gap} THEN 1 END) >= {tries}"""
