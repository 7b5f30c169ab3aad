"""What was known of earlier jobs at each submission, as window functions in the engine.

An outcome counts from the second after its end. Sums are of integers, so a job's history is the
same to the last bit whatever other rows the relation holds.
"""

from dataclasses import dataclass

from nodewise.domain.engine import Engine

BURST_S = 600
DAY_S = 86400
RECENT_SUBMISSIONS = 8


def _joined(*columns: str) -> str:
    parts = (f"coalesce(CAST({column} AS VARCHAR), '')" for column in columns)
    return " || '|' || ".join(parts)


_SHAPE = ("cluster", "partition_name", "task_role", "gpu_model", "gpus", "cpus", "node_count")
_STEM = "regexp_replace(job_name, '[0-9]+', '', 'g')"


@dataclass(frozen=True)
class Group:
    """Jobs whose outcomes say something about each other.

    Attributes:
        key: SQL that is equal within a group, and null for a job that is in none.
        horizons: Failures are counted among this many latest outcomes.
        shared_by: The columns of the key, if a group can span users.
    """

    key: str
    horizons: tuple[int, ...]
    shared_by: tuple[str, ...] = ()


GROUPS = {
    "cluster": Group("cluster", (10, 300), ("cluster",)),
    "partition": Group("cluster || '|' || partition_name", (50,), ("cluster", "partition_name")),
    "shape": Group(_joined(*_SHAPE), (50,), _SHAPE),
    "user": Group(_joined("user_name"), (1, 3, 10, 50, 300)),
    "same": Group(_joined("user_name", *_SHAPE, "time_limit_s"), (1, 3, 10, 50)),
    "name": Group(f"{_joined('user_name')} || '|' || {_STEM}", (1, 10, 50)),
    "family": Group(
        f"CASE WHEN family_id <> job_id THEN {_joined('user_name', 'cluster', 'family_id')} END",
        (10,),
    ),
}
_TIMED = ("user", "same")


def numbered(engine: Engine, submissions: str) -> str:
    """Keeps `submissions` with `n`, their order, and `burst`, the user's in the last minutes."""
    return engine.keep(f"""
        SELECT *, count(*) OVER (PARTITION BY user_name ORDER BY submit_s
                RANGE BETWEEN {BURST_S} PRECEDING AND CURRENT ROW)
            - count(*) OVER (PARTITION BY user_name, submit_s ORDER BY n
                ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING) AS burst
        FROM (SELECT *, row_number() OVER (
                ORDER BY submit_s, cluster, length(job_id), job_id, job_id_raw, submitted_at) AS n
              FROM {submissions} s) s""")


def outcomes_before(jobs: str, name: str, wanted: str) -> str:
    """Returns a query for the state of a group's outcomes at each submission.

    Args:
        jobs: A relation from `numbered`.
        name: The group, which starts the name of each column but `n`.
        wanted: A condition on the jobs to answer for.
    """
    group = GROUPS[name]
    order = "PARTITION BY k ORDER BY end_s, n"
    so_far = f"OVER ({order} ROWS UNBOUNDED PRECEDING)"
    running = {"seen": f"row_number() OVER ({order})", "failed": f"sum(label) {so_far}"}
    passed = ["seen"]
    if name in _TIMED:
        weight = "CAST(round(1000.0 / burst) AS BIGINT)"
        running |= {
            "weight": f"sum({weight}) {so_far}",
            "failed_weight": f"sum(label * {weight}) {so_far}",
            "failure_s": f"max(CASE WHEN label = 1 THEN end_s END) {so_far}",
            "success_s": f"max(CASE WHEN label = 0 THEN end_s END) {so_far}",
        }
        passed += ["weight", "failed_weight", "failure_s", "success_s", "run_s"]
    columns = {column: column for column in passed} | {
        f"failed_{last}": f"failed - lag(failed, {last}, 0) OVER (PARTITION BY k ORDER BY seen)"
        for last in group.horizons
    }
    keyed = f"""(SELECT * FROM (SELECT {group.key} AS k, n, submit_s, end_s, label, run_s, burst,
        {wanted} AS wanted FROM {jobs} j) j WHERE k IS NOT NULL)"""
    totals = ", ".join(f"CAST({sql} AS BIGINT) AS {column}" for column, sql in running.items())
    ended = f"FROM {keyed} j WHERE label IS NOT NULL AND end_s IS NOT NULL"
    return f"""
        SELECT asked.n, {", ".join(f"known.{column} AS {name}_{column}" for column in columns)}
        FROM (
            SELECT k, n, is_end, CAST(sum(is_end) OVER (PARTITION BY k ORDER BY at_s, is_end, n
                ROWS UNBOUNDED PRECEDING) AS BIGINT) AS ends
            FROM (SELECT k, n, submit_s AS at_s, 0 AS is_end FROM {keyed} j WHERE wanted
                  UNION ALL SELECT k, n, end_s, 1 {ended}) events) asked
        JOIN (
            SELECT k, {", ".join(f"{sql} AS {column}" for column, sql in columns.items())}
            FROM (SELECT k, run_s, {totals} {ended}) totals) known
        ON asked.k = known.k AND asked.ends = known.seen
        WHERE is_end = 0"""


def submissions_before(jobs: str, name: str, wanted: str) -> str:
    """Returns a query for how the group's latest submissions stood at each submission."""
    order = "OVER (PARTITION BY k ORDER BY n)"
    back = range(1, RECENT_SUBMISSIONS + 1)
    # One number carries a job's end and how it went: 0 completed, 1 failed, 2 neither.
    lags = ", ".join(f"lag(end_s * 4 + coalesce(label, 2), {i}) {order} AS e{i}" for i in back)
    how = [f"CASE WHEN e{i} < submit_s * 4 THEN (e{i} % 4 + 4) % 4 ELSE 3 END" for i in back]

    def recent(code: int) -> str:
        return " + ".join(f"CASE WHEN {each} = {code} THEN 1 ELSE 0 END" for each in how)

    return f"""
        SELECT n, least(earlier, {RECENT_SUBMISSIONS}) AS {name}_recent,
            submit_s - previous_s AS {name}_gap_s, submit_s - oldest_s AS {name}_span_s,
            CASE WHEN earlier > 0 THEN {how[0]} END AS {name}_previous,
            {recent(0)} AS {name}_recent_completed, {recent(1)} AS {name}_recent_failed,
            {recent(2)} AS {name}_recent_other
        FROM (
            SELECT n, submit_s, wanted, row_number() {order} - 1 AS earlier, {lags},
                lag(submit_s) {order} AS previous_s,
                lag(submit_s, {RECENT_SUBMISSIONS}) {order} AS oldest_s
            FROM (SELECT {GROUPS[name].key} AS k, n, submit_s, end_s, label, {wanted} AS wanted
                  FROM {jobs} j) j) j
        WHERE wanted"""


def unfinished_before(jobs: str, wanted: str) -> str:
    """Returns a query for the user's jobs of the last day that had not ended at each submission."""
    so_far = "OVER (PARTITION BY user_name ORDER BY at_s, is_end, n ROWS UNBOUNDED PRECEDING)"
    closed = f"least(coalesce(end_s, submit_s + {DAY_S}), submit_s + {DAY_S})"
    return f"""
        SELECT n, jobs - 1 AS open_jobs, (jobs * at_s - total_s) / nullif(jobs - 1, 0) AS open_age_s
        FROM (
            SELECT n, at_s, wanted, CAST(sum(1 - 2 * is_end) {so_far} AS BIGINT) AS jobs,
                CAST(sum((1 - 2 * is_end) * submit_s) {so_far} AS BIGINT) AS total_s
            FROM (SELECT user_name, n, submit_s, submit_s AS at_s, 0 AS is_end, {wanted} AS wanted
                  FROM {jobs} j
                  UNION ALL SELECT user_name, n, submit_s, {closed}, 1, FALSE FROM {jobs} j) events
        ) running WHERE wanted"""
