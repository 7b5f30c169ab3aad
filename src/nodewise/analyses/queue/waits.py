"""How long jobs waited to start."""

from nodewise.analyses.jobs import WAIT
from nodewise.domain import states
from nodewise.domain.result import Row, Table
from nodewise.domain.scope import Scope
from nodewise.domain.sql import is_in, literal

_SHOWN = ("jobs", "median_wait_s", "p90_wait_s", "mean_wait_s", "max_wait_s", "pending_jobs")
COLUMNS = ("jobs", "waits_known_jobs", "pending_jobs", *_SHOWN[1:-1], "wait_hours")


def with_waits(scope: Scope, jobs: str) -> str:
    """Returns the relation `jobs` with `wait_s`, null where it is unknown."""
    # A source that only ever has start equal to submit did not record the queue.
    recorded = scope.engine.column(f"""
        SELECT DISTINCT cluster FROM {scope.engine.every_job} WHERE {scope.in_cluster}
            AND (started_at > submitted_at OR started_at >= eligible_at)""")
    stated = "NOT coalesce(array_contains(assumed, 'submitted_at'), FALSE)"
    return f"""(SELECT *, CASE WHEN {is_in("cluster", recorded)} AND {stated} THEN {WAIT} END
        AS wait_s FROM {jobs} j)"""


def waits(scope: Scope, jobs: str, group: str | None = None, name: str = "") -> list[Row]:
    """Returns the waits in `jobs`: in all, or for each `group` as `name`, the largest first."""
    pending = is_in("state", states.WAITING)
    return scope.engine.rows(f"""
        SELECT {f"{group} AS {name}," if group else ""} count(*) AS jobs,
            count(wait_s) AS waits_known_jobs,
            count(CASE WHEN {pending} THEN 1 END) AS pending_jobs,
            percentile_cont(0.5) WITHIN GROUP (ORDER BY wait_s) AS median_wait_s,
            percentile_cont(0.9) WITHIN GROUP (ORDER BY wait_s) AS p90_wait_s,
            avg(wait_s) AS mean_wait_s, max(wait_s) AS max_wait_s, sum(wait_s) / 3600 AS wait_hours
        FROM {jobs} j {"GROUP BY 1 ORDER BY jobs DESC, 1 NULLS LAST" if group else ""}""")


def waits_table(title: str, rows: list[Row], name: str, *, detail: bool = False) -> Table:
    """Returns rows of `waits` as a table, which a summary leaves out if it would say nothing."""
    telling = any(row[name] is not None and row["waits_known_jobs"] for row in rows)
    return Table.of(
        title, rows, [name, *COLUMNS], shown=(name, *_SHOWN), detail=detail or not telling
    )


def band(value: str, bands: dict[str, float], rest: str) -> str:
    """Returns SQL for the name of the first band whose upper end `value` does not exceed."""
    limits = " ".join(
        f"WHEN {value} <= {literal(end)} THEN {literal(n)}" for n, end in bands.items()
    )
    return f"CASE {limits} WHEN {value} IS NOT NULL THEN {literal(rest)} END"
