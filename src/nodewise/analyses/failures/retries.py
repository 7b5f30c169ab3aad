"""Retry loops: a user submits the same job again and again, and it fails the same way."""

from dataclasses import dataclass, fields
from datetime import datetime

import pyarrow as pa

from nodewise.analyses.recurring import SCRIPT
from nodewise.domain.causes import CAUSE, SITE_FAULT
from nodewise.domain.sql import literal, seconds
from nodewise.marts.endings import FAILED
from nodewise.marts.summary import by_spell_of_submission, stored_table
from nodewise.query.relation import Relation
from nodewise.query.scope import Scope

_SAME_JOB = "cluster, user_name, script"
_SAME_FAILURE = f"{_SAME_JOB}, state, exit_code, exit_signal"
_IN_ORDER = "ORDER BY first_submit_s, first_done_s, first_job_id"
_FIRST, _LAST, _SUM = "min_by({}, place)", "max_by({}, place)", "sum({})"
# A streak is jobs in a row that failed alike. Each column for one job, and for streaks joined.
_OF_A_STREAK = {
    "job_name": ("job_name", "max({})"),
    "cause": (CAUSE, _LAST),
    "tries": ("1", "CAST(1 + sum({} - CASE WHEN is_retry THEN 0 ELSE 1 END) AS BIGINT)"),
    "jobs": ("1", "CAST(sum({}) AS BIGINT)"),
    "first_submitted_at": ("submitted_at", "min({})"),
    "last_ended_at": ("ended_at", "max({})"),
    **{name: (name, _SUM) for name in ("gpu_hours", "core_hours", "cost")},
    **{
        f"{side}_{name}": (sql, chosen)
        for side, chosen in (("first", _FIRST), ("last", _LAST))
        for name, sql in {
            "job_id": "job_id",
            "family": "family_id",
            "submit_s": seconds("submitted_at"),
            "done_s": "end_s",
        }.items()
    },
}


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
    settings = scope.settings.failures
    rows = stored_table(scope, "retry-loops", str(settings), lambda: _loops(scope))
    return [RetryLoop(**row) for row in rows.to_pylist()]


def _loops(scope: Scope) -> pa.Table:
    """Finds the streaks in each spell of time, and joins those that go on in a later one."""
    spells = by_spell_of_submission(scope, "streaks", _streaks)
    streaks = scope.engine.keep(
        " UNION ALL ".join(f"SELECT *, {n} AS spell FROM {it} s" for n, it in enumerate(spells))
    )
    renumbered = f"""(
        SELECT {_SAME_FAILURE}, {", ".join(_OF_A_STREAK)}, successes + earlier AS successes,
            in_all AS all_successes
        FROM {streaks} s JOIN (
            SELECT {_SAME_JOB}, spell, sum(all_successes) OVER (PARTITION BY {_SAME_JOB}) AS in_all,
                sum(all_successes) OVER (PARTITION BY {_SAME_JOB} ORDER BY spell) - all_successes
                    AS earlier
            FROM (SELECT DISTINCT {_SAME_JOB}, spell, all_successes FROM {streaks} s) s
        ) k USING ({_SAME_JOB}, spell) WHERE state <> 'COMPLETED')"""
    return scope.engine.table(f"""
        SELECT {", ".join(each.name for each in fields(RetryLoop)[:-1])},
            successes < all_successes AS completed_since
        FROM {_joined(scope, renumbered)} s WHERE tries >= {scope.settings.failures.retry_tries}
        ORDER BY tries DESC, first_submitted_at, cluster, user_name, first_job_id""")


def _streaks(scope: Scope) -> str:
    """Returns the streaks that are loops, or may be part of one, and a row for each job's success.

    A streak has the number of the job's `successes` before it, and of `all_successes`.
    """
    runs = f"""(
        SELECT cluster, user_name, {SCRIPT} AS script, state, exit_code, exit_signal,
            {", ".join(f"{sql} AS {name}" for name, (sql, _) in _OF_A_STREAK.items())}
        FROM {scope.jobs} j
        WHERE user_name IS NOT NULL AND submitted_at IS NOT NULL AND ended_at IS NOT NULL
            AND ({FAILED} OR state = 'COMPLETED') AND {scope.ends_in_time} AND NOT {SITE_FAULT})"""
    success = "CASE WHEN state = 'COMPLETED' THEN 1 END"
    counted = f"""(
        SELECT * FROM (
            SELECT *, count({success}) OVER (PARTITION BY {_SAME_JOB} {_IN_ORDER}
                    ROWS UNBOUNDED PRECEDING) AS successes,
                count({success}) OVER (PARTITION BY {_SAME_JOB} {_IN_ORDER}
                    ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING) AS all_successes
            FROM {runs} r) r
        WHERE state <> 'COMPLETED' OR successes = all_successes)"""
    return f"""SELECT * FROM {_joined(scope, counted)} s
        WHERE tries >= {scope.settings.failures.retry_tries} OR successes IN (0, all_successes)"""


def _joined(scope: Scope, streaks: str) -> Relation:
    """Joins the streaks of one failure that neither a success nor a long pause parts."""
    gap = literal(3600.0 * scope.settings.failures.retry_gap_hours)
    keys = f"{_SAME_FAILURE}, successes, all_successes"
    earlier = f"OVER (PARTITION BY {keys} {_IN_ORDER})"
    return (
        Relation.of("streaks", streaks)
        .adding(
            "linked",
            place=f"row_number() {earlier}",
            pause_s=f"first_submit_s - lag(last_done_s) {earlier}",
            is_new=f"""first_submit_s > lag(last_submit_s) {earlier}
                AND first_family <> lag(last_family) {earlier}""",
        )
        .adding(
            "parted",
            is_retry=f"is_new AND pause_s BETWEEN 0 AND {gap}",
            pauses=f"""count(CASE WHEN pause_s > {gap} THEN 1 END) OVER (PARTITION BY {keys}
                ORDER BY place ROWS UNBOUNDED PRECEDING)""",
        )
        .then(
            "joined",
            f"""SELECT {keys},
                {", ".join(f"{sql.format(it)} AS {it}" for it, (_, sql) in _OF_A_STREAK.items())}
            FROM parted GROUP BY {keys}, pauses""",
        )
    )
