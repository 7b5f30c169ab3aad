"""Parses the records of steps, and finds the attempt that each belongs to."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodewise.domain.jobs import OUT_OF_MEMORY_SIGNAL
from nodewise.sources.slurm.accounting import resources, values
from nodewise.sources.slurm.accounting.arrays import (
    Flags,
    Numbers,
    Rows,
    first_known,
    nonzero,
    only,
    to_arrow,
    to_flags,
    to_numbers,
    to_times,
)
from nodewise.sources.slurm.accounting.cells import Cells
from nodewise.sources.slurm.accounting.clock import SECOND, Times
from nodewise.sources.slurm.accounting.job_rows import cpu_s, elapsed_s, energy_j
from nodewise.sources.slurm.accounting.texts import Texts
from nodewise.sources.slurm.fields import state_named

TIME_COLUMNS = ("Start", "End")
COUNTER_COLUMNS = ("MaxRSS", "TRESUsageInTot", "TRESUsageInMax", "MaxDiskRead", "MaxDiskWrite")
# Slurm's "no value" is nearly 2^64, which it prints as 16E.
_IMPLAUSIBLE = 1e17
# The clocks of a step's node and of the controller may differ by this much.
_SKEW = 300 * SECOND


def step_columns(cells: Cells, clock: Times) -> dict[str, pa.Array]:
    """Returns the times and the use in step records, with `_line` and `_problem`."""
    total, highest, written = (
        values.TresLists(cells[name])
        for name in ("TRESUsageInTot", "TRESUsageInMax", "TRESUsageOutTot")
    )

    def all_tasks(in_all: Texts, measure: str, largest: Texts | None = None) -> Numbers:
        mean, most = (
            _plausible(cells.read(f"{which}{measure}", values.SIZE_BYTES))
            for which in ("Ave", "Max")
        )
        most = most if largest is None else first_known(most, _size(largest))
        return first_known(_size(in_all), mean * tasks, most * np.fmax(tasks, 1))

    tasks, mem = cells.read("NTasks", values.COUNT), total["mem"]
    times = {"started_at": clock.read(cells, "Start"), "ended_at": clock.read(cells, "End")}
    clock.settle(times, elapsed_s(cells))
    exit_code, exit_signal = _exit(cells)
    cpu, sampled_cpu = nonzero(cpu_s(cells)), total["cpu"]
    # TotalCPU may leave out the children of a process that was killed.
    doubtful = np.flatnonzero(np.isnan(cpu) | (exit_code != 0) | (exit_signal != 0))
    cpu[doubtful] = np.fmax(cpu[doubtful], values.CLOCK_S(sampled_cpu[doubtful]))
    percent, task_percent = _size(total["gres/gpuutil"]), _size(highest["gres/gpuutil"])
    step_mem = all_tasks(mem, "RSS", highest["mem"])
    task_mem = first_known(
        _plausible(cells.read("MaxRSS", values.SIZE_BYTES)), _size(highest["mem"])
    )
    # Without NTasks, a task that has all of the memory is the only one.
    known_tasks = first_known(nonzero(tasks), only(task_mem == _size(mem), np.ones(len(cells))))
    nodes = _nodes(cells)
    # One node may hold every task but the one that each other node must have.
    on_one_node = task_mem * np.fmax(1, known_tasks - np.nan_to_num(nodes - 1))
    is_counted = ~np.isnan(known_tasks)
    amounts = {
        "cpu_s": cpu,
        "task_cpu_s": first_known(only(known_tasks > 1, values.CLOCK_S(highest["cpu"])), cpu),
        "tasks": known_tasks,
        "nodes": nodes,
        "mem": step_mem,
        "task_mem": task_mem,
        "node_mem": np.where(is_counted, np.fmin(step_mem, on_one_node), _size(mem)),
        "gpu_mem": np.fmax(_size(total["gres/gpumem"]), _size(highest["gres/gpumem"])),
        "gpu_percent": np.fmax(percent, task_percent),
        "task_gpu_percent": first_known(task_percent, percent / np.fmax(tasks, 1)),
        "read_bytes": all_tasks(total["fs/disk"], "DiskRead"),
        "write_bytes": all_tasks(written["fs/disk"], "DiskWrite"),
        "energy_j": energy_j(cells, Texts.blank(len(cells))),
        "exit_code": exit_code,
        "exit_signal": exit_signal,
    }
    is_bound = (tasks > 1) & (cells["AveRSS"].lengths == 0) & (mem.lengths == 0)
    return {
        **{name: to_times(column) for name, column in times.items()},
        **{name: to_arrow(column) for name, column in amounts.items()},
        "mem_is_bound": to_arrow(is_bound),
        "lacks_cpu_sample": to_arrow(sampled_cpu.lengths == 0),
        "cluster": cells["Cluster"].arrow,
        "_line": to_arrow(cells.lines),
        "_problem": cells.problems().arrow,
    }


def belongs_above(steps: pa.RecordBatch, jobs: pa.RecordBatch, above: Rows) -> Flags:
    """Returns whether each step is of the job above it, whose position is -1 if there is none."""
    job = jobs.select(["job", "cluster", "started_at", "ended_at"])
    job = job.take(to_arrow(above, known=above >= 0))
    start = to_numbers(steps["started_at"])
    is_elsewhere = (
        to_flags(pc.not_equal(steps["cluster"], job["cluster"]))
        | (start < to_numbers(job["started_at"]) - _SKEW)
        | (start > to_numbers(job["ended_at"]) + _SKEW)
    )
    return to_flags(pc.equal(steps["job"], job["job"])) & ~is_elsewhere


def owners_query(jobs: str, strays: str) -> str:
    """Returns a query for steps that are not below their job, as in a file that was sorted or cut.

    Each gains its attempt's `_row` as `owner`: the nearest with its id that was running when it
    started, or null for none.
    """
    return f"""
        SELECT * FROM {strays} LEFT JOIN (
            SELECT step._row, arg_max(job._row, (
                coalesce(step.started_at >= job.started_at, TRUE)
                    AND coalesce(step.started_at <= job.ended_at, TRUE),
                job._row < step._row, -abs(job._row - step._row))) AS owner
            FROM {jobs} job JOIN {strays} step
                ON job.job = step.job AND coalesce(job.cluster = step.cluster, TRUE)
            GROUP BY step._row) USING (_row)"""


def _nodes(cells: Cells) -> Numbers:
    if cells.has("NNodes"):
        return nonzero(cells.read("NNodes", values.NODE_COUNT, checked=False))
    return to_numbers(resources.resources(cells["AllocTRES"]).field("nodes"))


def _exit(cells: Cells) -> tuple[Numbers, Numbers]:
    """Returns each step's exit code and signal. Its state alone may tell of a lack of memory."""
    code = cells.read("ExitCode", values.EXIT_CODE, checked=False)
    signal = cells.read("ExitCode", values.EXIT_SIGNAL, checked=False)
    rows = np.flatnonzero((code != 0) | (signal != 0))
    out_of_memory = cells.take(rows)["State"].flags(
        lambda text: state_named(text) == "OUT_OF_MEMORY"
    )
    signal[rows[out_of_memory]] = OUT_OF_MEMORY_SIGNAL
    return code, signal


def _size(texts: Texts) -> Numbers:
    return _plausible(values.SIZE_BYTES(texts))


def _plausible(amounts: Numbers) -> Numbers:
    return only(amounts < _IMPLAUSIBLE, amounts)
