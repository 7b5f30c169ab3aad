"""The workload's shape: how jobs and their hours are spread over sizes, lengths and classes."""

from dataclasses import dataclass

import pyarrow as pa

from nodewise.analyses.compose import ratio
from nodewise.domain.result import Row, Table
from nodewise.marts.coverage import COVERAGE
from nodewise.marts.endings import SIZE_BINS
from nodewise.marts.percentiles import BIN_COLUMNS, MEAN, percentiles
from nodewise.marts.queueing import (
    CLASSES,
    IN_FAMILY,
    IS_TASK,
    LENGTH_NAMES,
    counted_classes,
    length_band,
)
from nodewise.marts.summary import stored_table
from nodewise.query.scope import Scope

_SHARES = {"median_elapsed_s": 0.5, "p90_elapsed_s": 0.9}
_COLUMNS = (
    "gpu_key", "state", "qos", "time_limit_s", "wait", "run_time", "ran", "held_gpus",
    "constraints", "interactive", "multi_node", "in_family", "is_task", "jobs", "tasks",
    "gpu_hours", "core_hours",
)  # fmt: skip


@dataclass(frozen=True)
class Spread:
    """One way to divide the jobs.

    Attributes:
        title: The table's title.
        column: The column that names the classes.
        value: SQL for the class of a row of `CLASSES`.
        jobs: A condition on the rows to count.
        names: The classes in their own order, if `value` numbers them.
    """

    title: str
    column: str
    value: str
    jobs: str = "TRUE"
    names: tuple[str, ...] = ()


SPREADS = {
    "wait_times": Spread("Jobs by wait", "wait", "wait", "wait IS NOT NULL", LENGTH_NAMES),
    "run_times": Spread("Jobs by run time", "run_time", "run_time", "ran", LENGTH_NAMES),
    "time_limits": Spread("Jobs by time limit", "time_limit", length_band("time_limit_s"),
                          names=LENGTH_NAMES),
    "states": Spread("Jobs by state", "state", "state"),
    "qos": Spread("Jobs by QOS", "qos", "qos"),
    "gpu_counts": Spread("Jobs by number of GPUs", "gpus", "held_gpus"),
    "gpu_models": Spread("GPU jobs by model", "gpu_model", "gpu_key", "held_gpus > 0"),
    "constraints": Spread("Jobs by constraint", "feature", "unnest(constraints)"),
}  # fmt: skip


def shape_figures(scope: Scope) -> Row:
    """Returns typical run times and limits, and the shares of tasks that have some traits."""

    def share(test: str) -> str:
        known = f"sum(CASE WHEN ({test}) IS NOT NULL THEN tasks END)"
        return f"sum(CAST({test} AS INTEGER) * tasks) / nullif({known}, 0)"

    engine, classes = scope.engine, CLASSES.rows(scope, _COLUMNS)
    measured = stored_table(scope, "run-times", "", lambda: _run_times(scope)).to_pylist()
    found: Row = {it: measured[0][it] if measured else None for it in (*_SHARES, "mean_elapsed_s")}
    found["median_time_limit_s"] = _median_limit(scope, classes)
    found |= engine.row(f"""
        SELECT {share("held_gpus > 0")} AS gpu_jobs_share,
            {share("interactive")} AS interactive_share,
            {share("interactive IS NOT NULL")} AS interactive_coverage,
            {share("multi_node")} AS multi_node_share,
            {share("len(constraints) > 0")} AS constrained_share,
            sum(CASE WHEN in_family THEN tasks ELSE 0 END) AS in_families, sum(tasks) AS all_tasks,
            bool_or(in_family AND NOT is_task) AS has_other_ids
        FROM {classes} c""")
    in_arrays = found.pop("in_families")
    if found.pop("has_other_ids"):
        # Some sources give every job a family's id, even one that has no sibling.
        in_arrays -= engine.value(f"""
            SELECT count(*) FROM (
                SELECT family_id FROM {scope.jobs} j WHERE {IN_FAMILY} AND NOT {IS_TASK}
                GROUP BY cluster, family_id HAVING count(*) = 1) f""")
    found["users"] = COVERAGE.total(scope, ["users"])["users"] or None
    found["array_share"] = in_arrays / found.pop("all_tasks")
    return found


def _run_times(scope: Scope) -> pa.Table:
    ran = f"(SELECT * FROM {SIZE_BINS['elapsed_s'].rows(scope, ('ran', *BIN_COLUMNS))} b WHERE ran)"
    return scope.engine.table(percentiles(ran, ["ran"], _SHARES, f"{MEAN} AS mean_elapsed_s"))


def _median_limit(scope: Scope, classes: str) -> float | None:
    counts = scope.engine.table(f"""
        SELECT time_limit_s, CAST(sum(jobs) AS BIGINT) AS jobs FROM {classes} c
        WHERE time_limit_s IS NOT NULL GROUP BY 1 ORDER BY 1""")
    if not counts.num_rows:
        return None
    up_to = counts["jobs"].to_numpy().cumsum()
    middle = up_to.searchsorted([(up_to[-1] - 1) // 2, up_to[-1] // 2], side="right")
    return float(counts["time_limit_s"].to_numpy()[middle].mean())


def spread_tables(scope: Scope, all_tasks: int) -> dict[str, Table]:
    """Returns the jobs and hours in each class of each of `SPREADS`."""
    classes = dict.fromkeys(SPREADS, CLASSES.rows(scope, _COLUMNS))
    if scope.has_mixed_models:
        classes["gpu_models"] = f"({counted_classes(scope, scope.slices('gpu-model'), 'grp')})"
    return {key: _table(scope, classes[key], spread, all_tasks) for key, spread in SPREADS.items()}


def _table(scope: Scope, classes: str, spread: Spread, all_tasks: int) -> Table:
    in_own_order = spread.names or spread.column == "gpus"
    rows = scope.engine.rows(f"""
        SELECT class AS {spread.column}, CAST(sum(jobs) AS BIGINT) AS jobs,
            CAST(sum(tasks) AS BIGINT) AS tasks, sum(gpu_hours) AS gpu_hours,
            sum(core_hours) AS core_hours
        FROM (SELECT {spread.value} AS class, jobs, tasks, gpu_hours, core_hours FROM {classes} c
              WHERE {spread.jobs}) c
        GROUP BY class ORDER BY {"" if in_own_order else "jobs DESC, "}class NULLS LAST""")
    total = all_tasks if spread.column == "feature" else sum(row["tasks"] for row in rows)
    for row in rows:
        row["jobs_share"] = ratio(row["tasks"], total)
        if spread.names and row[spread.column] is not None:
            row[spread.column] = spread.names[row[spread.column]]
    columns = [spread.column, "jobs", "tasks", "jobs_share", "gpu_hours", "core_hours"]
    return Table.of(spread.title, rows, columns, detail=True)
