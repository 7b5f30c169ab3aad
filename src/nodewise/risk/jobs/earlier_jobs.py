"""Reads the earlier jobs that a history is counted from, a bounded part at a time.

Users' own records come from the jobs that the viewer may see. What names nobody comes from all.
What a prediction reads stays in memory while the data is unchanged.
"""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodewise.domain.progress import Progress, silent
from nodewise.domain.sql import is_in, literal
from nodewise.domain.units import DAY_S
from nodewise.query.engine import Engine
from nodewise.query.memo import Fact
from nodewise.query.scope import Scope
from nodewise.risk.evidence import Array
from nodewise.risk.grouping import coded
from nodewise.risk.jobs.history import (
    GROUPS,
    KIND_RUNS,
    NUMBERS,
    OWN_GROUPS,
    RUN_REACH,
    SHAPE,
    SHARED_GROUPS,
    TIMES,
    Facts,
    as_facts,
    group_key,
    history_of,
    key_columns,
    submission_order,
)
from nodewise.risk.jobs.submissions import AMOUNTS, ORDER, submission_columns, submissions

# Only a user's lifetime rate reaches further back than this.
MOST_OWN_JOBS = 50_000
# Reading one user's jobs costs nearly as much as reading many users', so they come in batches.
_BATCH_JOBS = 500_000
_MOST_HELD = 11
_MOST_REQUESTS = 100_000
_USUALLY_ENOUGH_S = 30 * DAY_S
_ASKED_FOR = (*SHAPE, "mem_bytes", "time_limit_s")
_OWN = tuple(dict.fromkeys([*key_columns(*GROUPS), *_ASKED_FOR, "job_name", "account", "state"]))
_PASSED_ON = ("n", "submit_s", "end_s", "label", *AMOUNTS)
_SHARED = (*SHAPE, "user_name", "state")


def with_history(
    engine: Engine, jobs: str, wanted: str = "TRUE", progress: Progress = silent
) -> str:
    """Returns a relation with the facts of those `numbered` jobs that meet the condition `wanted`.

    Users' own histories are counted a batch of users at a time, and the shared ones a stretch of
    submissions at a time.
    """
    marked = f"(SELECT *, CASE WHEN {wanted} THEN 1 ELSE 0 END AS wanted FROM {jobs} j)"
    batches, own = _batches(engine, jobs), []
    for done, users in enumerate(batches):
        progress("Working out what was known at each submission", done / len(batches))
        theirs = f"(SELECT * FROM {marked} j WHERE {_is_by(users)})"
        own.append(_counted(engine, theirs, OWN_GROUPS, _PASSED_ON))
    starts = engine.rows(f"""
        SELECT min(n) AS low, max(n) AS high, min(submit_s) AS start_s FROM {marked} j
        WHERE wanted = 1 GROUP BY floor(n / {_BATCH_JOBS})""")
    shared = [
        _counted(engine, _around(engine, jobs, wanted, **stretch), SHARED_GROUPS)
        for stretch in starts or [{"low": 0, "high": 0, "start_s": 0}]
    ]
    left, right = (" UNION ALL ".join(parts) for parts in (own, shared))
    return engine.keep(f"SELECT * FROM ({left}) o JOIN ({right}) s USING (n) ORDER BY n")


def _around(engine: Engine, jobs: str, wanted: str, *, low: int, high: int, start_s: int) -> str:
    """Returns the jobs numbered `low` to `high`, with all the outcomes that they can look at."""
    return f"""(
        SELECT *, 0 AS wanted FROM {_latest_outcomes(engine, jobs, start_s)} j UNION ALL
        SELECT *, CASE WHEN n >= {low} AND ({wanted}) THEN 1 ELSE 0 END FROM {jobs} j
        WHERE n <= {high} AND (n >= {low} OR end_s >= {start_s}))"""


def _counted(
    engine: Engine, jobs: str, groups: Sequence[str], passed_on: Sequence[str] = ("n",)
) -> str:
    """Returns a query for the history of each wanted job, beside some of its columns."""
    columns = dict.fromkeys([*passed_on, *NUMBERS, *key_columns(*groups), "wanted"])
    rows = engine.table(f"SELECT {', '.join(columns)} FROM {jobs} j ORDER BY n")
    found = rows.select(passed_on).take(np.flatnonzero(rows["wanted"].to_numpy()))
    for name, values in _history(rows, groups).items():
        # What a kind needed only words a prediction.
        if not name.startswith("kind_"):
            found = found.append_column(name, pa.array(values, from_pandas=True))
    return f"SELECT * FROM {engine.keep_rows(found)}"


def _history(rows: pa.Table, groups: Sequence[str]) -> Facts:
    codes = {column: coded(rows[column])[0] for column in key_columns(*groups)}
    keys = {name: group_key(name, codes) for name in groups}
    wanted = np.flatnonzero(rows["wanted"].to_numpy())
    return history_of(as_facts(rows.select(NUMBERS)), keys, wanted)


def shortfalls_of(scope: Scope, jobs: str) -> Facts:
    """Returns the `shortfalls` of some rows of the table, in the order of their `attempt`."""
    engine, kind = scope.engine, GROUPS["kind"].columns
    listed = ", ".join(kind)
    columns = ", ".join(name for name in (*kind, *NUMBERS, "job_id") if name != "label")
    asked = engine.keep(f"""SELECT attempt, {submission_columns(scope)}
        FROM (SELECT *, coalesce(submitted_at, started_at) AS moment FROM {jobs} j) j""")
    kinds = f"""SELECT {", ".join(f"{c} AS its_{c}" for c in kind)}, min(submit_s) AS first_s
        FROM {asked} a WHERE job_name IS NOT NULL GROUP BY {listed}"""
    same = " AND ".join(f"{c} IS NOT DISTINCT FROM its_{c}" for c in kind)
    theirs = _is_by(engine.column(f"SELECT DISTINCT user_name FROM {asked} a"))
    runs = engine.keep(f"""SELECT {columns}, label, first_s
        FROM {submissions(scope)} s JOIN ({kinds}) k ON {same} WHERE {theirs} AND label = 0""")
    before = f"(SELECT * FROM {runs} r WHERE end_s < first_s)"
    before = _latest_days(engine, before, kind, "end_s", KIND_RUNS)
    rows = engine.table(f"""
        SELECT attempt AS wanted, CAST(NULL AS INTEGER) AS label, {columns} FROM {asked} a
        UNION ALL SELECT 0, label, {columns} FROM {runs} r WHERE end_s >= first_s
        UNION ALL SELECT 0, label, {columns} FROM {before} r
        ORDER BY wanted, submit_s, job_id""")
    return _history(rows, ["kind"])


class JobIndex:
    """Rows in memory, to be found by their values."""

    def __init__(self, rows: pa.Table, named: Sequence[str], numbers: Sequence[str]) -> None:
        self.numbers = as_facts(rows.select(numbers))
        self.job_ids = rows["job_id"]
        self._coded = {name: coded(rows[name]) for name in named}

    @property
    def everything(self) -> Array:
        """The places of all the rows."""
        return np.arange(len(self.job_ids))

    def matching(
        self, values: Mapping[str, Any], columns: Collection[str], among: Array | None = None
    ) -> Array:
        """Returns the places of the rows that agree with `values`. None matches null."""
        for column in columns:
            codes, code = self._coded[column][0], self._code(column, values.get(column))
            among = np.flatnonzero(codes == code) if among is None else among[codes[among] == code]
        return self.everything if among is None else among

    def values(self, column: str, rows: Array) -> pa.Array:
        """Returns a column's values in some rows."""
        codes, known = self._coded[column]
        return known.take(pa.array(codes[rows], mask=codes[rows] < 0))

    def distinct(self, column: str) -> list[Any]:
        """Returns each value that a column has, but null."""
        return list(self._coded[column][1].to_pylist())

    def has(self, column: str) -> bool:
        """Returns whether rows can be found by this column."""
        return column in self._coded

    def _code(self, column: str, value: Any) -> int:
        if value is None:
            return -1
        known = self._coded[column][1]
        value = value.encode(errors="replace").decode() if isinstance(value, str) else float(value)
        place: int = pc.index(known, pa.scalar(value, known.type)).as_py()
        return len(known) if place < 0 else place


def usual_requests(scope: Scope) -> JobIndex:
    """Returns the latest distinct requests, each with its last use and how many were named."""

    def read() -> JobIndex:
        # The least of these texts ends in the first id of the latest second.
        latest = "min(CAST(50000000000 - submit_s AS VARCHAR) || job_id)"
        rows = scope.engine.table(f"""
            SELECT {", ".join(_ASKED_FOR)}, max(submit_s) AS submit_s,
                substring({latest}, 12) AS job_id,
                count(user_name) AS with_user, count(job_name) AS with_name
            FROM {submissions(scope, table=scope.engine.every_job)} s
            GROUP BY {", ".join(_ASKED_FOR)}
            ORDER BY submit_s DESC, {", ".join(_ASKED_FOR)} LIMIT {_MOST_REQUESTS}""")
        return JobIndex(rows, _ASKED_FOR, ("submit_s", "with_user", "with_name"))

    return held(scope, "requests", read)


def shared_outcomes(scope: Scope, now_s: int) -> JobIndex:
    """Returns the latest outcomes of each shape, which hold those of each partition and cluster."""
    return held(scope, ("outcomes", now_s), lambda: _outcomes(scope, now_s))


def outcomes_before(scope: Scope, job: Mapping[str, Any]) -> JobIndex:
    """Returns the same as of a past submission, for that job alone."""
    then, moment_s = _as_of(scope, job).refine(cluster=job["cluster"]), job["submit_s"]
    since = datetime.fromtimestamp(moment_s - _USUALLY_ENOUGH_S, UTC)
    recent = _outcomes(then, moment_s, f"ended_at >= {literal(since)}")
    if len(recent.matching(job, SHAPE)) >= RUN_REACH:
        return recent
    return _outcomes(then, moment_s)


def _outcomes(scope: Scope, before_s: int, condition: str = "TRUE") -> JobIndex:
    jobs = f"(SELECT * FROM {submissions(scope, table=scope.engine.every_job)} s WHERE {condition})"
    latest = _latest_outcomes(scope.engine, jobs, before_s)
    return JobIndex(_in_order(scope, latest, _SHARED), _SHARED, TIMES)


def _latest_outcomes(engine: Engine, jobs: str, before_s: int) -> str:
    ended = f"(SELECT * FROM {jobs} s WHERE label IS NOT NULL AND end_s < {before_s})"
    return _latest_days(engine, ended, SHAPE, "end_s", RUN_REACH)


def _as_of(scope: Scope, job: Mapping[str, Any]) -> Scope:
    """Returns a scope that ends with a submission's second, so that later files are not read."""
    until = datetime.fromtimestamp(job["submit_s"] + 1, UTC)
    return scope.refine(since=None, until=min(until, scope.window[1] or until))


def latest_jobs(scope: Scope, user: str | None, now_s: int) -> JobIndex:
    """Returns the latest jobs of a batch of users that includes this one."""
    jobs = f"(SELECT user_name FROM jobs WHERE {scope.in_cluster})"
    batches = held(scope, "batches", lambda: _batches(scope.engine, jobs, MOST_OWN_JOBS))
    number = next((place for place, users in enumerate(batches) if user in users), 0)

    def read() -> JobIndex:
        return JobIndex(
            _in_order(scope, _jobs_of(scope, batches[number], now_s), _OWN), _OWN, NUMBERS
        )

    return held(scope, ("batch", number, now_s), read)


def jobs_before(scope: Scope, job: Mapping[str, Any]) -> JobIndex:
    """Returns the latest jobs that a stored job's user submitted before its `submit_s`."""
    moment_s = job["submit_s"]
    identity = ("cluster", "job_id", "submitted_at")
    itself = " AND ".join(f"{c} IS NOT DISTINCT FROM {literal(job[c])}" for c in identity)
    theirs = _jobs_of(_as_of(scope, job), [job["user_name"]], moment_s)
    marked = f"(SELECT *, {itself} AS itself FROM {theirs} s)"
    rows = _in_order(scope, marked, (*_OWN, "itself"))
    is_it, submit_s = rows["itself"].to_numpy(), rows["submit_s"].to_numpy()
    # Of the jobs that were submitted in the same second, only some came first.
    earlier = ~is_it & (np.cumsum(is_it & (submit_s == moment_s)) == 0)
    return JobIndex(rows.filter(earlier), _OWN, NUMBERS)


def held(scope: Scope, what: Hashable, read: Callable[[], Fact]) -> Fact:
    """Returns what `read` gives, kept in memory for as long as the data stays the same."""
    key = (scope.selection.cluster, scope.window[1], what)
    return scope.engine.memo.apart("history for predictions", _MOST_HELD).get(key, read)


def _batches(engine: Engine, jobs: str, most_each: int = 2**62) -> list[set[str | None]]:
    batches: list[set[str | None]] = [set()]
    room = _BATCH_JOBS
    for row in engine.rows(f"""
            SELECT user_name, least(count(*), {most_each}) AS jobs
            FROM {jobs} j GROUP BY user_name ORDER BY user_name"""):
        if row["jobs"] > room and batches[-1]:
            batches, room = [*batches, set()], _BATCH_JOBS
        batches[-1].add(row["user_name"])
        room -= row["jobs"]
    return batches


def _is_by(users: Collection[str | None]) -> str:
    named = is_in("user_name", sorted(user for user in users if user is not None))
    return f"({named} OR user_name IS NULL)" if None in users else named


def _jobs_of(scope: Scope, users: Collection[str | None], until_s: int) -> str:
    jobs = f"(SELECT * FROM {submissions(scope)} s WHERE {_is_by(users)} AND submit_s <= {until_s})"
    return _latest_days(scope.engine, jobs, ("user_name",), "submit_s", MOST_OWN_JOBS + 1)


def _latest_days(engine: Engine, jobs: str, columns: Sequence[str], clock: str, most: int) -> str:
    """Returns each group's jobs from the whole days that hold its latest `most`, without a sort."""
    listed, day = ", ".join(columns), f"floor({clock} / {DAY_S})"
    first_days = engine.keep(f"""
        SELECT {", ".join(f"{c} AS of_{c}" for c in columns)}, min(day) AS first_day
        FROM (SELECT *, sum(jobs) OVER (PARTITION BY {listed} ORDER BY day DESC) - jobs AS later
              FROM (SELECT {listed}, {day} AS day, count(*) AS jobs FROM {jobs} s
                    GROUP BY {listed}, {day}) days) days
        WHERE later < {most} GROUP BY {listed}""")
    same = " AND ".join(f"{c} IS NOT DISTINCT FROM of_{c}" for c in columns)
    return f"(SELECT s.* FROM {jobs} s JOIN {first_days} f ON {same} WHERE {day} >= first_day)"


def _in_order(scope: Scope, jobs: str, named: Sequence[str]) -> pa.Table:
    columns = ", ".join(dict.fromkeys([*named, *NUMBERS, *ORDER]))
    rows = scope.engine.table(f"SELECT {columns} FROM {jobs} s")
    return rows.take(submission_order(rows))
