"""How long jobs waited to start."""

import re
from dataclasses import replace

from nodewise.analyses.compose import by_name, group_noun
from nodewise.domain.result import Row, Table
from nodewise.marts.queueing import SIZE_NAMES, with_waits
from nodewise.marts.summary import stored_table
from nodewise.query.scope import Scope, group_columns

_FIGURES = (
    "jobs", "tasks", "waits_known_jobs", "pending_jobs", "median_wait_s", "p90_wait_s",
    "mean_wait_s", "max_wait_s", "wait_hours",
)  # fmt: skip
_SHOWN = ("jobs", "median_wait_s", "p90_wait_s", "mean_wait_s", "max_wait_s", "pending_jobs")


def waits(scope: Scope, by: str | None) -> tuple[Row, dict[str, Table]]:
    """Returns the waits in all, and tables of them by `by`, partition, GPU model and size."""
    tables = {}
    if by:
        rows, keys = _waits(scope, scope.slices(by), "grp", second="subgrp"), group_columns(by)
        if keys[0] == "month":
            rows = by_name(rows, ["class", "subclass"])
        tables["breakdown"] = replace(_table(group_noun(by), rows, *keys), detail=False)
    is_mixed = scope.has_mixed_models
    jobs, key = (scope.slices("gpu-model"), "grp") if is_mixed else (scope.jobs, "gpu_key")
    models = _waits(scope, jobs, f"coalesce({key}, gpu_model_requested)", "held_gpus > 0")
    sizes = {row["class"]: row for row in _waits(scope, scope.jobs, "size")}
    names = [*enumerate(SIZE_NAMES), (None, None)]
    for key, noun, name, rows in (
        ("partition_waits", "partition", "partition_name",
         _waits(scope, scope.jobs, "partition_name")),
        ("gpu_model_waits", "GPU model", "gpu_model", models),
        ("size_waits", "size", "size",
         [sizes[place] | {"class": name} for place, name in names if place in sizes]),
    ):  # fmt: skip
        tables[key] = _table(noun, rows, name, detail=by is not None)
    in_all = _waits(scope, scope.jobs, "'all'")
    return {name: in_all[0][name] if in_all else 0 for name in _FIGURES}, tables


def _waits(
    scope: Scope, jobs: str, divided_by: str, among: str = "TRUE", second: str = "''"
) -> list[Row]:
    """Returns the waits in each `class` of the jobs, the largest first.

    A percentile holds all its values in memory, so a query divides the jobs in only one way.
    """
    query = f"""
        SELECT *, quantiles[1] AS median_wait_s, quantiles[2] AS p90_wait_s,
            waited_s / nullif(waits_known_jobs, 0) AS mean_wait_s, waited_s / 3600 AS wait_hours
        FROM (
            SELECT class, subclass, count(*) AS jobs,
                CAST(sum(tasks) AS BIGINT) AS tasks, count(wait_s) AS waits_known_jobs,
                CAST(sum(pending) AS BIGINT) AS pending_jobs,
                percentile_cont([0.5, 0.9]) WITHIN GROUP (ORDER BY wait_s) AS quantiles,
                max(wait_s) AS max_wait_s, sum(wait_s) AS waited_s
            FROM (SELECT *, {divided_by} AS class, {second} AS subclass
                  FROM {with_waits(scope, jobs)} j WHERE {among}) j
            GROUP BY class, subclass) w
        ORDER BY jobs DESC, class NULLS LAST, subclass NULLS LAST"""
    name = "-".join(["waits", *re.findall("[a-z]+", divided_by)])
    return list(stored_table(scope, name, query).to_pylist())


def _table(noun: str, rows: list[Row], *keys: str, detail: bool = False) -> Table:
    """A summary leaves the table out if it would say nothing."""
    detail = detail or not any(row["class"] is not None and row["waits_known_jobs"] for row in rows)
    named = [it | dict(zip(keys, (it["class"], it["subclass"]), strict=False)) for it in rows]
    columns, shown = [*keys, *_FIGURES], (keys[0], *_SHOWN)
    return Table.of(f"Waits by {noun}", named, columns, shown=shown, detail=detail)
