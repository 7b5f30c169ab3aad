"""The values of a job that its own row shows to be untrue, and what is stored in their place."""

from nodewise.domain.units import MIB

# The columns that Slurm's GPU counters fill where they can be believed, and those counters.
SLURM_GPU_COUNTERS = {
    "gpu_util_peak": "slurm_gpu_util",
    "gpu_mem_peak_bytes": "slurm_gpu_mem_bytes",
}
SLURM_GPU_MOVED = "(slurm_gpu_util > 0 OR slurm_gpu_mem_bytes > 0)"

# Slurm ends a job at its limit, or after OverTimeLimit. One that it still lists as running long
# afterwards has lost its record of the end.
_RUNAWAY_AFTER_S = "(time_limit_s + 2 * 3600)"
IS_RUNAWAY = f"""(ended_at IS NULL AND state IN ('RUNNING', 'SUSPENDED') AND time_limit_s > 0
    AND coalesce(elapsed_s, (epoch_us(observed_at) - epoch_us(started_at)) / 1e6)
        >= floor({_RUNAWAY_AFTER_S}))"""

# Counters go on while a job is being ended.
_COUNTED_S = "(elapsed_s + 60)"
# The most that a counter can show. A core may run four threads that Slurm counts as one CPU.
_CEILINGS = {
    "cpu_used_s": f"4 * ceil(nullif(cpus, 0)) * {_COUNTED_S}",
    "mem_peak_bytes": "64e12 * nullif(node_count, 0)",
    "node_mem_peak_bytes": "64e12",
    "gpu_mem_peak_bytes": "1e12 * ceil(nullif(gpus, 0))",
    "slurm_gpu_mem_bytes": "1e12 * ceil(nullif(gpus, 0))",
    "io_read_bytes": f"1e12 * nullif(node_count, 0) * {_COUNTED_S}",
    "io_write_bytes": f"1e12 * nullif(node_count, 0) * {_COUNTED_S}",
    "energy_j": f"50e3 * nullif(node_count, 0) * {_COUNTED_S}",
}
_SLURM_TOTALS = (
    "cpu_used_s", "mem_peak_bytes", "io_read_bytes", "io_write_bytes", *SLURM_GPU_COUNTERS,
    *SLURM_GPU_COUNTERS.values(),
)  # fmt: skip
_UNTRUE_IF = [
    *((name, f"{name} > {most}") for name, most in _CEILINGS.items()),
    # Slurm does not see what a job starts over ssh, so a node that reports nothing may be busy.
    *(
        (name, f"reporting_nodes < node_count AND array_contains(measured, '{name}') IS NOT TRUE")
        for name in _SLURM_TOTALS
    ),
    # A node whose RealMemory is not set has 1 MiB, and its jobs are given all of that.
    *(
        (name, f"{name} / {MIB} BETWEEN 1 AND coalesce(node_count, 1) AND {name} % {MIB} = 0")
        for name in ("mem_bytes", "mem_requested_bytes")
    ),
    # `gpu_counters` fills these in again, if other jobs bear them out.
    *(
        (
            name,
            f"""{name} = {counter} AND array_contains(measured, '{name}') IS NOT TRUE
            AND (slurm_gpu_scope = 'unclear' OR {SLURM_GPU_MOVED} IS NOT TRUE)""",
        )
        for name, counter in SLURM_GPU_COUNTERS.items()
    ),
    ("elapsed_s", IS_RUNAWAY),
]

# Each part is a task, `4-9`, `1-9:2`, or the dots with which sacct cuts a long list short.
_RANGE_TASKS = r"""CASE WHEN contains(job_id, '_[') THEN list_sum(list_transform(
    list_transform(string_split(regexp_extract(job_id, '_\[([^]%]*)', 1), ','), lambda part:
        regexp_extract(part, '^([0-9]{1,9})-([0-9]{1,9}):?([0-9]{0,9})$', ['low', 'high', 'step'])),
    lambda part: 1 + greatest(0, (TRY_CAST(part.high AS BIGINT) - TRY_CAST(part.low AS BIGINT))
        // greatest(1, TRY_CAST(part.step AS BIGINT))))) END"""


def _unless_untrue(column: str) -> str:
    tests = " OR ".join(test for name, test in _UNTRUE_IF if name == column)
    return f"CASE WHEN {tests} THEN NULL ELSE {column} END"


CORRECTIONS = {
    **{name: _unless_untrue(name) for name, _ in _UNTRUE_IF},
    "observed_at": f"""CASE WHEN {IS_RUNAWAY} AND started_at IS NOT NULL
        THEN make_timestamptz(epoch_us(started_at) + TRY_CAST({_RUNAWAY_AFTER_S} * 1e6 AS BIGINT))
        ELSE observed_at END""",
    "range_tasks": _RANGE_TASKS,
}
