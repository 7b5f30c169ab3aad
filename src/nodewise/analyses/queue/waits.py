"""How long jobs waited to start."""

from dataclasses import replace

from nodewise.analyses.compose import group_noun
from nodewise.domain.result import Row, Table
from nodewise.marts.queueing import SIZE_NAMES, with_waits
from nodewise.marts.summary import stored_table
from nodewise.query.scope import GROUP_COLUMNS, Scope

_FIGURES = (
    "jobs", "tasks", "waits_known_jobs", "pending_jobs", "median_wait_s", "p90_wait_s",
    "mean_wait_s", "max_wait_s", "wait_hours",
)  # fmt: skip
_SHOWN = ("jobs", "median_wait_s", "p90_wait_s", "mean_wait_s", "max_wait_s", "pending_jobs")
_NO_GPU = "\uffff"


def waits(scope: Scope, by: str | None) -> tuple[Row, dict[str, Table]]:
    """Returns the waits in all, and tables of them by `by`, partition, GPU model and size."""

    def model(key: str) -> str:
        return f"""CASE WHEN held_gpus > 0 THEN coalesce({key}, gpu_model_requested)
            ELSE '{_NO_GPU}' END"""

    classes = {"size": "size", "partition_name": "partition_name", "gpu_model": model("gpu_key")}
    found = _waits(scope, scope.jobs, classes, in_all=True)
    if by:
        found |= _waits(scope, scope.slices(by), {"grp": "grp"})
    if scope.has_mixed_models:
        found |= _waits(scope, scope.slices("gpu-model"), {"gpu_model": model("grp")})
    tables = {}
    if by:
        rows = found["grp"]
        if by == "month":
            rows.sort(key=lambda row: (row["class"] is None, row["class"] or ""))
        tables["breakdown"] = replace(_table(group_noun(by), rows, GROUP_COLUMNS[by]), detail=False)
    sizes = {row["class"]: row for row in found["size"]}
    names = [*enumerate(SIZE_NAMES), (None, None)]
    for key, noun, name, rows in (
        ("partition_waits", "partition", "partition_name", found["partition_name"]),
        ("gpu_model_waits", "GPU model", "gpu_model",
         [row for row in found["gpu_model"] if row["class"] != _NO_GPU]),
        ("size_waits", "size", "size",
         [sizes[place] | {"class": name} for place, name in names if place in sizes]),
    ):  # fmt: skip
        tables[key] = _table(noun, rows, name, detail=by is not None)
    return {name: found[""][0][name] if found[""] else 0 for name in _FIGURES}, tables


def _waits(
    scope: Scope, jobs: str, classes: dict[str, str], *, in_all: bool = False
) -> dict[str, list[Row]]:
    """Returns the waits in each `class` of several ways to divide the jobs, the largest first."""
    named = {f"by_{name}": sql for name, sql in classes.items()}
    sets = ", ".join([*(f"({column})" for column in named), *["()"] * in_all])
    way = " ".join(f"WHEN grouping(by_{name}) = 0 THEN '{name}'" for name in classes)
    found: dict[str, list[Row]] = {name: [] for name in (*classes, *[""] * in_all)}
    query = f"""
        SELECT *, quantiles[1] AS median_wait_s, quantiles[2] AS p90_wait_s,
            waited_s / nullif(waits_known_jobs, 0) AS mean_wait_s, waited_s / 3600 AS wait_hours
        FROM (
            SELECT {", ".join(named)}, CASE {way} ELSE '' END AS way, count(*) AS jobs,
                CAST(sum(tasks) AS BIGINT) AS tasks, count(wait_s) AS waits_known_jobs,
                CAST(sum(pending) AS BIGINT) AS pending_jobs,
                percentile_cont([0.5, 0.9]) WITHIN GROUP (ORDER BY wait_s) AS quantiles,
                max(wait_s) AS max_wait_s, sum(wait_s) AS waited_s
            FROM {with_waits(scope, jobs).adding("classed", **named)} j
            GROUP BY GROUPING SETS ({sets})) w
        ORDER BY jobs DESC, {", ".join(f"{column} NULLS LAST" for column in named)}"""
    for row in stored_table(scope, "waits", query).to_pylist():
        found[row["way"]].append(row | {"class": row.get(f"by_{row['way']}")})
    return found


def _table(noun: str, rows: list[Row], name: str, *, detail: bool = False) -> Table:
    """A summary leaves the table out if it would say nothing."""
    detail = detail or not any(row["class"] is not None and row["waits_known_jobs"] for row in rows)
    named, columns = [row | {name: row["class"]} for row in rows], [name, *_FIGURES]
    return Table.of(f"Waits by {noun}", named, columns, shown=(name, *_SHOWN), detail=detail)
