"""The `jobs` table: one row per attempt."""

from nodewise.domain import states
from nodewise.domain.job_corrections import CORRECTIONS
from nodewise.domain.sql import is_in
from nodewise.domain.tables import (
    FLAG,
    INTEGER,
    NUMBER,
    TEXT,
    TEXTS,
    TIME,
    Column,
    TableSchema,
    epoch_or_zero,
)

_COLUMNS = (
    Column("cluster", TEXT, "The cluster's name"),
    Column("job_id", TEXT, "The id as Slurm shows it: `119_3`, `120+1`"),
    Column("job_id_raw", TEXT, "The id that Slurm gives each array task or part"),
    Column("family_id", TEXT, "Shared by array tasks, heterogeneous parts and a PAI job's rows"),
    Column("range_tasks", INTEGER, "The tasks in an id such as `119_[4-9]`; the fewest, if cut"),
    Column("job_name", TEXT, "The job's name"),
    Column("user_name", TEXT, "Who submitted it"),
    Column("account", TEXT, "The account that it was charged to"),
    Column("partition_name", TEXT, "Its partition"),
    Column("qos", TEXT, "Its quality of service"),
    Column("state", TEXT, "Slurm's name for the state; also `INTERRUPTED`, `DELETED`, `UNKNOWN`"),
    Column("exit_code", INTEGER, "The exit status"),
    Column("exit_signal", INTEGER, "The signal that ended it; 0 for none"),
    Column("step_exit_code", INTEGER, "The highest exit status among its srun steps"),
    Column(
        "step_exit_signal", INTEGER, "Their highest signal, or 0; 125 if any step ran out of RAM"
    ),
    Column("restarts", INTEGER, "How often a pod's containers started again"),
    Column("cancelled_by_root", FLAG, "Whether root, and not another user, cancelled it"),
    Column("log_cause", TEXT, "The cause that its output shows, as `explain log` names it"),
    Column("log_line", TEXT, "The line that shows it, with secrets, paths and names masked"),
    Column("submitted_at", TIME, "When it was submitted or requeued"),
    Column("eligible_at", TIME, "When holds and dependencies first allowed it to start"),
    Column("started_at", TIME, "When it started"),
    Column("ended_at", TIME, "When it ended"),
    Column("elapsed_s", NUMBER, "Run time, less time suspended"),
    Column("time_limit_s", NUMBER, "The time limit"),
    Column("nodes", TEXTS, "The nodes that it ran on"),
    Column("node_count", INTEGER, "Nodes allocated"),
    Column("cpus", NUMBER, "Cores allocated, in total"),
    Column("mem_bytes", INTEGER, "RAM allocated, in total"),
    Column("gpus", NUMBER, "GPUs allocated, in total; a fraction for a slice or a shard"),
    Column("billing", NUMBER, "Slurm's billing units, in total"),
    Column("gpu_model", TEXT, "The model in the site's spelling; `a100+v100` for a mix"),
    Column("gpus_by_model", TEXT, "For a mix of models only: `a100=1,v100=2`"),
    Column("gpu_indices", TEXT, "The GPUs that it held: `gpu01:0,1;gpu02:3`"),
    Column("gpu_mem_total_bytes", INTEGER, "The memory of all its GPUs, from telemetry"),
    Column("cpus_requested", NUMBER, "Cores asked for, in total"),
    Column("mem_requested_bytes", INTEGER, "RAM asked for, in total"),
    Column("gpus_requested", NUMBER, "GPUs asked for, in total"),
    Column("gpu_model_requested", TEXT, "The model asked for"),
    Column("constraints", TEXTS, "The node features asked for; `a|b` is one item"),
    Column("interactive", FLAG, "Whether it was an interactive session"),
    Column("task_role", TEXT, "Its role in a distributed job: `worker`, `ps`"),
    Column("step_tasks", INTEGER, "The most tasks that its steps ran at once; 1 without srun"),
    Column("reporting_nodes", INTEGER, "The nodes on which Slurm saw it work; totals need all"),
    Column("cpu_used_s", NUMBER, "CPU time used, in total"),
    Column("task_cpu_used_s", NUMBER, "The most CPU time that one task can have used"),
    Column("mem_peak_bytes", INTEGER, "Peak RAM used, in total; Slurm may count the file cache"),
    Column("node_mem_peak_bytes", INTEGER, "The most RAM that one reporting node can have used"),
    Column("mem_mean_bytes", INTEGER, "Mean RAM used, in total"),
    Column("gpu_mem_peak_bytes", INTEGER, "Peak VRAM used, in total"),
    Column("device_mem_peak_bytes", INTEGER, "Peak VRAM used on its fullest GPU"),
    Column("gpu_mem_mean_bytes", INTEGER, "Mean VRAM used, in total"),
    Column("gpu_util", NUMBER, "Mean use of its GPUs over time, 0 to 1"),
    Column("gpu_util_peak", NUMBER, "The highest sample of that use, 0 to 1"),
    Column("slurm_gpu_util", NUMBER, "Slurm's counter for `gpu_util_peak`, believed or not"),
    Column("slurm_gpu_mem_bytes", INTEGER, "Its counter for `gpu_mem_peak_bytes`, likewise"),
    Column("slurm_gpu_scope", TEXT, "The GPUs that they cover: `all`, a proven `sum`, `unclear`"),
    Column("cpus_busy", NUMBER, "Mean cores in use, from a source that gives no CPU time"),
    Column("gpus_busy", NUMBER, "Mean GPUs in use, from a source that may lack the allocation"),
    Column("gpu_coverage", NUMBER, "The share of its run that GPU samples cover, 0 to 1"),
    Column("gpu_idle_s", NUMBER, "How long its GPUs had been idle at the last sample"),
    Column("io_read_bytes", NUMBER, "Bytes read"),
    Column("io_write_bytes", NUMBER, "Bytes written"),
    Column("io_read_ops", NUMBER, "Read operations"),
    Column("io_write_ops", NUMBER, "Write operations"),
    Column("energy_j", NUMBER, "Energy that Slurm measured on its nodes, shared or not"),
    Column("gpu_energy_j", NUMBER, "Energy that its GPUs drew"),
    Column("observed_at", TIME, "When the source last saw it; an unfinished job counts up to here"),
)

# A record is later if it is in a later phase, or else was observed later.
PHASE_STEP = 2**40
WAITING_PHASE, ACTIVE_PHASE, FINISHED_PHASE = 1, 2, 3
PHASE = f"""CASE
    WHEN {is_in("state", states.FINISHED)} THEN {FINISHED_PHASE}
    WHEN {is_in("state", states.ACTIVE)} THEN {ACTIVE_PHASE}
    WHEN {is_in("state", states.WAITING)} THEN {WAITING_PHASE}
    ELSE 0 END"""

_AMOUNTS = [c.name for c in _COLUMNS if c.type in (NUMBER, INTEGER) and "exit" not in c.name]
# The columns that lie from 0 to 1.
SHARE_COLUMNS = ("gpu_util", "gpu_util_peak", "gpu_coverage")
_TIMES = [column.name for column in _COLUMNS if column.type == TIME]
_CHECKS = [
    ("coalesce(job_id, job_id_raw, '') = ''", "it has no job id"),
    ("ended_at < started_at", "it ends before it starts"),
    *((f"{name} < 0", f"{name} is negative") for name in _AMOUNTS),
    # NaN sorts above every number, so this also catches it.
    *((f"{name} > 1e18", f"{name} is not a plausible number") for name in _AMOUNTS),
    ("elapsed_s > 3e9", "elapsed_s is nearly a century or more"),
    *(
        (f"{name} > 1", f"{name} is above 1; it is a share, not a percentage")
        for name in SHARE_COLUMNS
    ),
    *(
        (
            f"{name} NOT BETWEEN '1969-12-30 00:00:00+00' AND '2100-01-01 00:00:00+00'",
            f"{name} is not between 1970 and 2100",
        )
        for name in _TIMES
    ),
]

# Slurm gives this in place of a signal.
OUT_OF_MEMORY_SIGNAL = 125
# A script may outlive the step that ran out, and then ends in any state.
OUT_OF_MEMORY = f"(state = 'OUT_OF_MEMORY' OR step_exit_signal = {OUT_OF_MEMORY_SIGNAL})"

# A uid stands in for a name that a dump lacks, and cannot be compared with one.
STATED_USER = "CASE WHEN list_contains(assumed, 'user_name') IS NOT TRUE THEN user_name END"

JOBS = TableSchema(
    name="jobs",
    values=_COLUMNS,
    key=("cluster", "job_id_raw", "submitted_at"),
    progress=f"({PHASE}) * {PHASE_STEP} + {epoch_or_zero('observed_at')}",
    time="coalesce(submitted_at, started_at, ended_at)",
    problem=f"CASE {' '.join(f'WHEN {test} THEN {why!r}' for test, why in _CHECKS)} END",
    corrections=CORRECTIONS,
)


def format_gpu_mix(counts: dict[str, float]) -> str:
    """Returns GPU counts by model as the `gpus_by_model` column holds them."""
    return ",".join(f"{model}={count:g}" for model, count in sorted(counts.items()))


def parse_gpu_mix(text: str) -> dict[str, float]:
    """Returns GPU counts by model from `gpus_by_model`. A bare model name counts as one."""
    try:
        pairs = (part.rsplit("=", 1) for part in text.split(","))
        counts = {model: float(count) for model, count in pairs}
    except ValueError:
        return {text: 1.0}
    return counts if all(0 < count < 1e9 for count in counts.values()) else {text: 1.0}
