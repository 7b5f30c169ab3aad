"""Finds a user in the tables: their rows, their jobs that name nobody, and mentions of them."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from nodewise.domain.jobs import STATED_USER
from nodewise.domain.schemas import ERASED_JOBS, SCHEMAS, UNNAMED_CLUSTER
from nodewise.domain.sql import is_in, literal
from nodewise.domain.tables import TEXT, TEXTS
from nodewise.query.engine import Engine
from nodewise.store.attempts import is_of_jobs
from nodewise.store.erased import Erased
from nodewise.store.transaction import Transaction

# The columns that people write. Clusters, nodes and partitions name equipment, and stay.
FREE_TEXT = {
    "jobs": ("job_name", "account", "qos", "log_line"),
    "nodes": ("reason",),
    "node_events": ("reason",),
    "limits": ("qos", "value"),
    "queue": ("account", "qos"),
    "accounts": ("account", "parent"),
    "budgets": ("account",),
}
_OF_USERS = ("jobs", "queue")
_TEXTS_AT_ONCE = 100_000

_TIMES = "submitted_at, started_at, ended_at"


class Records:
    """What `tables` hold of a user, who goes by `names` and is among the `erased`."""

    def __init__(
        self, engine: Engine, tables: Mapping[str, str], names: Sequence[str], erased: Erased
    ) -> None:
        self._engine, self._tables = engine, tables
        self._is_theirs = is_in("user_name", names)
        self._is_of_their_job = is_of_jobs(engine, tables["jobs"], self._is_theirs)
        self._rewordings = {}
        for table, columns in FREE_TEXT.items():
            likely = f"(FROM {tables[table]} WHERE {_holds(columns, names)})"
            if changes := rewordings(engine, erased, table, likely):
                self._rewordings[table] = changes

    def counts(self) -> dict[str, Any]:
        """Returns how much there is."""
        value, tables = self._engine.value, self._tables
        return {
            "jobs": value(f"""SELECT count(DISTINCT (cluster, job_id, submitted_at, started_at))
                FROM {tables["jobs"]} WHERE {self._is_theirs}""")
            or value(f"SELECT count(*) FROM {tables['queue']} WHERE {self._is_theirs}"),
            "telemetry_intervals": value(
                f"SELECT count(*) FROM {tables['job_usage']} WHERE {self._is_of_their_job}"
            ),
            "reworded_rows": sum(
                value(f"SELECT count(*) FROM {tables[table]} WHERE {self._names_them(table)}")
                for table in self._rewordings
            ),
        }

    def erase(self, change: Transaction) -> None:
        """Deletes their rows and rewords the others, also in what an undo would put back."""
        remember_jobs(change, f"(FROM {self._tables['jobs']} WHERE {self._is_theirs})")
        theirs = f"({self._is_theirs}) OR ({is_erased_job(change)})"
        change.purge("job_usage", is_of_jobs(self._engine, self._tables["jobs"], theirs))
        change.purge("jobs", theirs)
        change.purge("queue", self._is_theirs)
        for table, changes in self._rewordings.items():
            values = {
                name: f"coalesce((SELECT made FROM {changes} WHERE given = {name}), {name})"
                for name in FREE_TEXT[table]
            }
            change.move(table, self._names_them(table), values)

    def _names_them(self, table: str) -> str:
        given = f"(SELECT given FROM {self._rewordings[table]})"
        test = " OR ".join(f"{name} IN {given}" for name in FREE_TEXT[table])
        return f"({test}) AND ({self._is_theirs}) IS NOT TRUE" if table in _OF_USERS else test


def columns_holding(engine: Engine, names: Sequence[str]) -> list[str]:
    """Returns the columns in which a name occurs at all, such as within a node's name."""
    found = []
    for table in FREE_TEXT:
        texts = [name for name, kind in SCHEMAS[table].types.items() if kind in (TEXT, TEXTS)]
        tests = ", ".join(f"bool_or({_holds([name], names)}) AS {name}" for name in texts)
        held = engine.row(f"SELECT {tests} FROM {table}")
        found += [f"{table}.{name}" for name in texts if held[name]]
    return found


def _holds(columns: Sequence[str], names: Sequence[str]) -> str:
    return " OR ".join(
        f"contains(CAST({column} AS VARCHAR), {literal(name)})"
        for column in columns
        for name in names
    )


def users_in(engine: Engine, jobs: str) -> list[str]:
    """Returns the users who have a row in the relation `jobs`."""
    return engine.column(
        f"SELECT DISTINCT user_name FROM {jobs} WHERE user_name IS NOT NULL ORDER BY user_name"
    )


def rewordings(engine: Engine, erased: Erased, table: str, rows: str) -> str | None:
    """Returns a relation with each text of `rows` that changes, as `given` and `made`, if any."""
    every = engine.keep(f"SELECT DISTINCT unnest([{', '.join(FREE_TEXT[table])}]) AS t FROM {rows}")
    # Only hashes of the names are known. Searched as a few long texts, each word is hashed once.
    joined = engine.column(f"""SELECT string_agg(t, ' ') FROM {every} WHERE t IS NOT NULL
        GROUP BY rowid // {_TEXTS_AT_ONCE}""")
    names = sorted({name for text in joined for name in erased.names_in(text)})
    holds_one = " OR ".join(["FALSE", *(f"contains(t, {literal(name)})" for name in names)])
    texts = engine.column(f"SELECT t FROM {every} WHERE {holds_one}")
    changed = {text: made for text in texts if (made := erased.scrub(text)) != text}
    if not changed:
        return None
    return engine.provide(pa.table({"given": list(changed), "made": list(changed.values())}))


def remember_jobs(change: Transaction, jobs: str) -> None:
    """Adds the rows of the relation `jobs` to the erased jobs."""
    ids = f"""
        SELECT DISTINCT cluster, {_hashed(change)} AS id_hash, date_trunc('week', moment) AS week,
            0 AS _progress
        FROM (SELECT cluster, moments, unnest(list_distinct([job_id, job_id_raw])) AS job_id
              FROM (SELECT *, list_resize(list_distinct([{_TIMES}]),
                        greatest(len(list_distinct([{_TIMES}])), 1)) AS moments FROM {jobs})),
            unnest(moments) AS each(moment)"""
    change.add(ERASED_JOBS.name, ids)


def is_erased_job(change: Transaction) -> str:
    """Returns a condition that a row of jobs names no user, and is one of the erased jobs.

    Slurm uses an id again, but not within days. A day's leeway allows for a wrong time zone.
    """
    unnamed = literal(UNNAMED_CLUSTER)
    near = " OR ".join(
        f"{time} BETWEEN its_week - INTERVAL 1 DAY AND its_week + INTERVAL 8 DAY"
        for time in _TIMES.split(", ")
    )
    known = f"""(SELECT cluster AS its_cluster, id_hash AS its_id, week AS its_week
        FROM {change.rows(ERASED_JOBS.name)})"""
    return f"""{STATED_USER} IS NULL AND EXISTS (FROM {known} WHERE its_id = {_hashed(change)}
        AND (its_cluster IN (cluster, {unnamed}) OR cluster = {unnamed})
        AND (its_week IS NULL OR coalesce({_TIMES}) IS NULL OR {near}))"""


def _hashed(change: Transaction) -> str:
    """A table may make its ids of people's names."""
    return f"md5({literal(Erased(change.marks).mark['salt'])} || job_id)"
