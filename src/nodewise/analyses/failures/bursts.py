"""Bursts: many users' jobs fail at once, which points at the system and not at their code."""

from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from nodewise.analyses.failures.rates import binomial_tail
from nodewise.domain import states
from nodewise.domain.causes import CAUSE, OWN_FAULT, with_commonest_cause
from nodewise.domain.result import Row
from nodewise.domain.sql import is_in, literal, seconds
from nodewise.marts.endings import FAILED
from nodewise.marts.summary import Summary, stored_table
from nodewise.query.scope import Scope
from nodewise.query.summaries import shared

# Hours are tested every half hour, so that no short burst is cut in two.
_STEP_S = 1800
_DAY_STEPS = 48


@dataclass(frozen=True)
class Burst:
    """A time in which more users had a job fail than their own records explain.

    It runs from the first failure to the last in the hours that stand out. `nodes` counts those
    that the failed jobs started on, and `cause` is their commonest.
    """

    cluster: str
    started_at: datetime
    ended_at: datetime
    users: int
    expected_users: float
    failed_jobs: int
    nodes: int | None
    cause: str
    gpu_hours: float | None
    core_hours: float | None
    cost: float | None


def bursts(scope: Scope) -> list[Burst]:
    """Returns the bursts in the selection, in order of time.

    Each user counts once in an hour, so one user's failing array is no burst. Of the users with a
    job that ended in the hour, those with a failure are held against how often each of them
    usually has one. The test is corrected for the number of hours tested.
    """
    found = stored_table(scope, "bursts", str(scope.settings.failures), lambda: _bursts(scope))
    return [Burst(**row) for row in found.to_pylist()]


def count_bursts(scope: Scope) -> int:
    """Returns how many `bursts` there are, without reading their jobs."""
    return len({hour["burst"] for hour in _unusual_hours(scope)})


def _bursts(scope: Scope) -> pa.Table:
    if not (unusual := _unusual_hours(scope)):
        return pa.table({"cluster": []})
    user_hours, hours = _user_hours(scope), scope.engine.provide(pa.Table.from_pylist(unusual))
    # A test of one column spares reading the others.
    firsts = {hour["burst"]: hour["first_step"] for hour in reversed(unusual)}
    lasts = {hour["burst"]: hour["first_step"] + 2 for hour in unusual}
    during = " OR ".join(
        f"ended_at BETWEEN {_moment(firsts[it])} AND {_moment(lasts[it])}" for it in firsts
    )
    in_bursts = _ends(scope.where(f"({during})"))
    return scope.engine.table(f"""
        WITH steps AS (
            SELECT cluster, burst, first_step AS step FROM {hours} h
            UNION SELECT cluster, burst, first_step + 1 FROM {hours} h
        ), expected AS (
            SELECT burst, sum(chance) AS expected_users FROM (
                SELECT burst, 1 - power(1 - max(u.usual), (count(*) + 1) / 2) AS chance
                FROM {user_hours} u JOIN {hours} h USING (cluster, first_step)
                WHERE {is_in("day", sorted({h["first_step"] // _DAY_STEPS for h in unusual}))}
                GROUP BY burst, user_name) u GROUP BY burst
        ), failed AS (
            SELECT cluster, burst, ended_at, user_name, nodes[1] AS node, {CAUSE} AS cause,
                gpu_hours, core_hours, cost
            FROM {in_bursts} j JOIN steps USING (cluster, step)
            WHERE {FAILED}
        )
        SELECT cluster, min(ended_at) AS started_at, max(ended_at) AS ended_at,
            count(DISTINCT user_name) AS users, max(expected_users) AS expected_users,
            count(*) AS failed_jobs, nullif(count(DISTINCT node), 0) AS nodes,
            max(commonest_cause) AS cause, sum(gpu_hours) AS gpu_hours,
            sum(core_hours) AS core_hours, sum(cost) AS cost
        FROM {with_commonest_cause("failed", "burst")} f JOIN expected USING (burst)
        GROUP BY cluster, burst ORDER BY min(ended_at), cluster""")


def _moment(step: int) -> str:
    return literal(datetime.fromtimestamp(step * _STEP_S, UTC))


def _ends(scope: Scope) -> str:
    return f"""(
        SELECT *, CAST(floor({seconds("ended_at")} / {_STEP_S}) AS BIGINT) AS step
        FROM {scope.jobs} j
        WHERE {is_in("state", ("COMPLETED", "TIMEOUT", *states.FAILED))} AND user_name IS NOT NULL
            AND {scope.holds("ended_at")} AND NOT {OWN_FAULT})"""


def _user_days(scope: Scope) -> str:
    """A user's day is held as one bit for each step, which is far smaller than a row for each."""
    bit = f"CAST(1 AS BIGINT) << CAST(step - day * {_DAY_STEPS} AS INTEGER)"
    return f"""
        SELECT file_id, cluster, user_name, day, bit_or({bit}) AS ended,
            bit_or(CASE WHEN {FAILED} THEN {bit} ELSE 0 END) AS failed
        FROM (SELECT *, CAST(floor(step / {_DAY_STEPS}) AS BIGINT) AS day FROM {_ends(scope)} j) j
        GROUP BY file_id, cluster, user_name, day"""


_USER_DAYS = Summary("user-days", _user_days, {"cluster": "cluster", "user_name": "user_name"})


def _user_hours(scope: Scope) -> str:
    """Returns the hours in which a user's jobs ended, whether any `failed`, and what is `usual`."""
    steps = _USER_DAYS.rows(scope, ("cluster", "user_name", "day", "ended", "failed"))
    # A step is in the hour that it starts, and in the one before, which may be yesterday's last.
    query = f"""
        WITH days AS (
            SELECT cluster, user_name, day, bit_or(ended) AS ended, bit_or(failed) AS failed FROM (
                SELECT cluster, user_name, day, ended | (ended >> 1) AS ended,
                    failed | (failed >> 1) AS failed FROM {steps} s
                UNION ALL SELECT cluster, user_name, day - 1, (ended & 1) << {_DAY_STEPS - 1},
                    (failed & 1) << {_DAY_STEPS - 1} FROM {steps} s WHERE (ended & 1) = 1) s
            GROUP BY cluster, user_name, day
        ), users AS (
            SELECT cluster, user_name, sum(bit_count(ended)) AS hours, sum(bit_count(failed)) AS bad
            FROM days GROUP BY cluster, user_name
        ), rates AS (
            SELECT cluster, user_name,
                (bad + 2 * sum(bad) OVER site / nullif(sum(hours) OVER site, 0))
                    / (hours + 2) AS usual
            FROM users WINDOW site AS (PARTITION BY cluster)
        )
        SELECT * FROM days JOIN rates USING (cluster, user_name)"""
    days = shared(scope.engine, query)
    return f"""(
        SELECT cluster, user_name, day, day * {_DAY_STEPS} + place AS first_step,
            (failed >> place) & 1 AS failed, usual
        FROM {days} d CROSS JOIN (
            SELECT CAST(place AS INTEGER) AS place
            FROM (SELECT unnest(generate_series(0, {_DAY_STEPS - 1})) AS place) p) p
        WHERE ((ended >> place) & 1) = 1)"""


def _unusual_hours(scope: Scope) -> list[Row]:
    """Returns the hours that stand out, numbered so that those that touch share a `burst`."""
    key = str(scope.settings.failures)
    rows: list[Row] = stored_table(scope, "burst-hours", key, lambda: _tested(scope)).to_pylist()
    for before, row in zip([None, *rows], rows, strict=False):
        if before is None:
            row["burst"] = 0
        else:
            touches = row["first_step"] - before["first_step"] <= 2
            row["burst"] = before["burst"] + (before["cluster"] != row["cluster"] or not touches)
    return rows


def _tested(scope: Scope) -> pa.Table:
    settings, user_hours = scope.settings.failures, _user_hours(scope)
    hours = scope.engine.table(f"""
        SELECT cluster, first_step, count(*) AS users, sum(failed) AS failing, avg(usual) AS usual
        FROM {user_hours} u GROUP BY cluster, first_step
        HAVING count(*) >= {settings.burst_users} ORDER BY cluster, first_step""")
    if not hours.num_rows:
        return hours
    users, failing, usual = (hours[name].to_numpy() for name in ("users", "failing", "usual"))
    many = np.flatnonzero((failing >= settings.burst_users) & (failing > users * usual))
    # One rate for all users widens the tail (Hoeffding 1956), which errs towards silence.
    chance = binomial_tail(failing[many], users[many], usual[many])
    threshold = settings.burst_false_alarm_probability / hours.num_rows
    return hours.take(many[chance < threshold])
