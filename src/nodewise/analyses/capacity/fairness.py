"""Who waits longer than others do for like requests."""

import math
from statistics import NormalDist

from nodewise.domain.result import Table
from nodewise.marts.demand import PROMPT_S
from nodewise.query.scope import Scope

_LIKE = "cluster, home, gpu_key, partition_name, qos, size, time_limit, week"
COLUMNS = (*_LIKE.split(", "), "user_name", "jobs", "log_wait")
_WEEKS = 13
_LEAST_COMPARISONS = 4
_LEAST_RATIO = 2
_LEAST_EXTRA_S = 1800
# The chance of naming anyone where all are treated alike.
_FALSE_ALARM = 0.01
_SHOWN = ("user_name", "compared_jobs", "typical_wait_s", "like_wait_s")


def unfair_waits(scope: Scope, requests: str, hours: str) -> tuple[Table, int]:
    """Returns the users who wait unfairly, from rows of `LIKE_REQUESTS`, and how many were judged.

    A user's jobs of one sort in one week are one comparison, as they share their luck. It is left
    out if they used over twice the hours of the others, since fair share then means them to wait.
    """
    alike = f"OVER (PARTITION BY {_LIKE})"
    users = scope.engine.rows(f"""
        WITH own AS (
            SELECT {_LIKE}, user_name, sum(jobs) AS jobs, sum(timed_{hours}) AS used,
                sum(log_wait) / nullif(sum(jobs), 0) AS wait
            FROM {requests} r
            WHERE user_name IS NOT NULL AND week > (SELECT max(week) FROM {requests} r) - {_WEEKS}
            GROUP BY {_LIKE}, user_name HAVING sum(jobs) > 0 AND sum(timed_{hours}) > 0
        ), compared AS (
            SELECT *, (sum(wait) {alike} - wait) / nullif(count(*) {alike} - 1, 0) AS like_wait,
                (sum(used) {alike} - used) / nullif(count(*) {alike} - 1, 0) AS like_used
            FROM own
        )
        SELECT user_name, count(*) AS comparisons, CAST(sum(jobs) AS BIGINT) AS compared_jobs,
            avg(wait) AS wait, avg(like_wait) AS like_wait,
            sum(power(wait - like_wait, 2)) AS squares
        FROM compared WHERE used <= 2 * like_used GROUP BY 1 ORDER BY 1""")
    judged = [user for user in users if user["comparisons"] >= _LEAST_COMPARISONS]
    found = []
    for user in judged:
        user["excess"] = user["wait"] - user["like_wait"]
        user["scatter"] = max(user["squares"] - user["comparisons"] * user["excess"] ** 2, 0)
    usual = sum(it["scatter"] for it in judged) / (sum(it["comparisons"] - 1 for it in judged) or 1)
    for user in judged:
        # A few comparisons can agree by chance, so the scatter is at least that of all users.
        variance = max(usual, user["scatter"] / (user["comparisons"] - 1)) / user["comparisons"]
        by_chance = NormalDist().inv_cdf(1 - _FALSE_ALARM / len(judged)) * math.sqrt(variance)
        own, like = (max(math.exp(user[it]) - PROMPT_S, 0) for it in ("wait", "like_wait"))
        if user["excess"] > by_chance and own >= max(_LEAST_RATIO * like, like + _LEAST_EXTRA_S):
            found.append(user | {"typical_wait_s": own, "like_wait_s": like})
    found.sort(key=lambda user: -user["excess"])
    return Table.of("Who waits longer for like requests", found, _SHOWN, detail=True), len(judged)
