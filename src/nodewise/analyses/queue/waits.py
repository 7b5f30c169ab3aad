"""How long jobs waited to start."""

import re
from dataclasses import replace

import pyarrow as pa

from nodewise.analyses.compose import by_name, group_noun
from nodewise.domain.result import Row, Table
from nodewise.marts.percentiles import BIN_COLUMNS, MEAN, percentiles
from nodewise.marts.queueing import SIZE_NAMES, WAITS, with_waits
from nodewise.marts.summary import stored_table
from nodewise.query.scope import Scope, group_columns

_FIGURES = (
    "jobs", "tasks", "waits_known_jobs", "pending_jobs", "median_wait_s", "p90_wait_s",
    "mean_wait_s", "max_wait_s", "wait_hours",
)  # fmt: skip
_SHOWN = ("jobs", "median_wait_s", "p90_wait_s", "mean_wait_s", "max_wait_s", "pending_jobs")
_CLASS = ("class", "subclass")
_SHARES = {"median_wait_s": 0.5, "p90_wait_s": 0.9}
_SUMS = (
    *(f"CAST(sum({it}) AS BIGINT) AS {it}" for it in ("jobs", "tasks")),
    "CAST(sum(amount) AS BIGINT) AS waits_known_jobs",
    "CAST(sum(pending) AS BIGINT) AS pending_jobs",
    f"{MEAN} AS mean_wait_s",
    "max(most_value) AS max_wait_s",
    "sum(total) / 3600 AS wait_hours",
)
_READ = (
    "partition_name", "size", "gpu_key", "gpu_model_requested", "has_gpus", "jobs", "tasks",
    "pending", *BIN_COLUMNS,
)  # fmt: skip
# No summary knows a breakdown, and sorting its jobs is quicker than putting them in bins first.
_AS_A_BIN = """1 AS jobs, CAST(wait_s IS NOT NULL AS INTEGER) AS amount, wait_s AS total,
    wait_s AS most_value"""


def waits(scope: Scope, by: str | None) -> tuple[Row, dict[str, Table]]:
    """Returns the waits in all, and tables of them by `by` and by partition."""
    tables = {}
    if by:
        rows, keys = _waits(scope, "grp", by, second="subgrp"), group_columns(by)
        if keys[0] == "month":
            rows = by_name(rows, ["class", "subclass"])
        tables["breakdown"] = replace(_table(group_noun(by), rows, *keys), detail=False)
    rows, in_all = _waits(scope, "partition_name"), _waits(scope, "'all'")
    tables["partition_waits"] = _table("partition", rows, "partition_name", detail=bool(by))
    return {name: in_all[0][name] if in_all else 0 for name in _FIGURES}, tables


def waits_by_request(scope: Scope, *, detail: bool) -> dict[str, Table]:
    """Returns tables of the waits by GPU model and by size."""
    key, sliced_by = ("grp", "gpu-model") if scope.has_mixed_models else ("gpu_key", "")
    models = _waits(scope, f"coalesce({key}, gpu_model_requested)", sliced_by, "has_gpus")
    sizes = {row["class"]: row for row in _waits(scope, "size")}
    names = [*enumerate(SIZE_NAMES), (None, None)]
    in_order = [sizes[place] | {"class": name} for place, name in names if place in sizes]
    return {
        "gpu_model_waits": _table("GPU model", models, "gpu_model", detail=detail),
        "size_waits": _table("size", in_order, "size", detail=detail),
    }


def _waits(
    scope: Scope, divided_by: str, sliced_by: str = "", among: str = "TRUE", second: str = "''"
) -> list[Row]:
    """Returns the waits in each `class` of the jobs or of their slices, the largest first."""

    def classed(rows: object) -> str:
        return f"""(SELECT *, {divided_by} AS class, {second} AS subclass FROM {rows} r
            WHERE {among})"""

    def compute() -> pa.Table:
        if sliced_by:
            jobs = f"(SELECT *, {_AS_A_BIN} FROM {with_waits(scope, scope.slices(sliced_by))} j)"
            query = f"""
                SELECT *, quantiles[1] AS median_wait_s, quantiles[2] AS p90_wait_s
                FROM (SELECT {", ".join([*_CLASS, *_SUMS])}, percentile_cont({[*_SHARES.values()]})
                          WITHIN GROUP (ORDER BY wait_s) AS quantiles
                      FROM {classed(jobs)} j GROUP BY class, subclass) w"""
        else:
            query = percentiles(classed(WAITS.rows(scope, _READ)), _CLASS, _SHARES, *_SUMS)
        return scope.engine.table(
            f"SELECT * FROM ({query}) w ORDER BY jobs DESC, class NULLS LAST, subclass NULLS LAST"
        )

    name = "-".join(["waits", *re.findall("[a-z]+", divided_by)])
    key = f"{sliced_by} {scope.zone} {WAITS.query(scope)}"
    return list(stored_table(scope, name, key, compute).to_pylist())


def _table(noun: str, rows: list[Row], *keys: str, detail: bool = False) -> Table:
    """A summary leaves the table out if it would say nothing."""
    detail = detail or not any(row["class"] is not None and row["waits_known_jobs"] for row in rows)
    named = [it | dict(zip(keys, (it["class"], it["subclass"]), strict=False)) for it in rows]
    columns, shown = [*keys, *_FIGURES], (keys[0], *_SHOWN)
    return Table.of(f"Waits by {noun}", named, columns, shown=shown, detail=detail)
