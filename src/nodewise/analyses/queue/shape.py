"""The workload's shape: how jobs and their hours are spread over sizes, lengths and classes."""

from dataclasses import dataclass

from nodewise.analyses.failures.rates import ENDED, ratio
from nodewise.analyses.queue.waits import band
from nodewise.domain.result import Table
from nodewise.domain.scope import Scope

_HOUR = 3600
_LENGTHS = {
    "up to 1 min": 60.0, "1 to 10 min": 600, "10 min to 1 h": _HOUR, "1 to 4 h": 4 * _HOUR,
    "4 to 12 h": 12 * _HOUR, "12 to 24 h": 24 * _HOUR, "1 to 3 d": 72 * _HOUR,
    "3 to 7 d": 168 * _HOUR,
}  # fmt: skip
_LONGER = "over 7 d"
_GPUS = {"under 1 GPU": 0.999, "1 GPU": 1, "2 GPUs": 2, "3 to 4 GPUs": 4, "5 to 8 GPUs": 8,
         "9 to 32 GPUs": 32}  # fmt: skip
_CORES = {"1 core": 1.0, "2 to 8 cores": 8, "9 to 32 cores": 32, "33 to 128 cores": 128}
# A job that has not started has only its request.
HELD_GPUS = "coalesce(nullif(gpus, 0), gpus_requested, gpus)"
SIZE = f"""CASE WHEN {HELD_GPUS} > 0 THEN {band(HELD_GPUS, _GPUS, "over 32 GPUs")}
    ELSE {band("coalesce(nullif(cpus, 0), cpus_requested)", _CORES, "over 128 cores")} END"""
SIZES = (*_GPUS, "over 32 GPUs", *_CORES, "over 128 cores", None)
# A source may give the run time and no start. Zero without a start is a job that never ran.
RAN = f"{ENDED} AND (started_at IS NOT NULL OR elapsed_s > 0)"
_LENGTH_ORDER = (*_LENGTHS, _LONGER, None)


@dataclass(frozen=True)
class Spread:
    """One way to divide the jobs.

    Attributes:
        title: The table's title.
        column: The column that names the classes.
        value: SQL for a job's class.
        jobs: A condition on the jobs to count.
        order: The classes' own order, if they have one; otherwise the commonest come first.
    """

    title: str
    column: str
    value: str
    jobs: str = "TRUE"
    order: tuple[str | None, ...] = ()


SPREADS = {
    "wait_times": Spread("Jobs by wait", "wait", band("wait_s", _LENGTHS, _LONGER),
                         "wait_s IS NOT NULL", _LENGTH_ORDER),
    "run_times": Spread("Jobs by run time", "run_time", band("elapsed_s", _LENGTHS, _LONGER),
                        RAN, _LENGTH_ORDER),
    "time_limits": Spread("Jobs by time limit", "time_limit",
                          band("time_limit_s", _LENGTHS, _LONGER), order=_LENGTH_ORDER),
    "states": Spread("Jobs by state", "state", "state"),
    "qos": Spread("Jobs by QOS", "qos", "qos"),
    "gpu_counts": Spread("Jobs by number of GPUs", "gpus", HELD_GPUS),
    "gpu_models": Spread("GPU jobs by model", "gpu_model", "grp", f"{HELD_GPUS} > 0"),
    "constraints": Spread("Jobs by constraint", "feature", "unnest(constraints)",
                          "len(constraints) > 0"),
}  # fmt: skip


def spread_table(scope: Scope, jobs: str, spread: Spread) -> Table:
    """Returns the jobs and hours in each class. A job can be in several, as with constraints."""
    rows = scope.engine.rows(f"""
        SELECT class AS {spread.column}, count(*) AS jobs, sum(gpu_hours) AS gpu_hours,
            sum(core_hours) AS core_hours
        FROM (SELECT {spread.value} AS class, gpu_hours, core_hours FROM {jobs} j
              WHERE {spread.jobs}) j
        GROUP BY class
        ORDER BY {"" if spread.column == "gpus" else "jobs DESC, "}class NULLS LAST""")
    if spread.order:
        rows.sort(key=lambda row: spread.order.index(row[spread.column]))
    total = sum(row["jobs"] for row in rows)
    if spread.column == "feature":
        total = scope.engine.value(f"SELECT count(*) FROM {jobs} j") if rows else 0
    for row in rows:
        row["jobs_share"] = ratio(row["jobs"], total)
    columns = [spread.column, "jobs", "jobs_share", "gpu_hours", "core_hours"]
    return Table.of(spread.title, rows, columns, detail=True)
