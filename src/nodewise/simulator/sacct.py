"""Prints attempts as `sacct -P -D` does."""

import duckdb
import numpy as np
import pyarrow as pa

from nodewise.domain.sacct_fields import Use, fields
from nodewise.simulator.hardware import CLUSTER_NAME
from nodewise.simulator.jobstats import admin_comments
from nodewise.simulator.records import Batch, as_bytes

_NOT_SIMULATED = ("Eligible", "TRESUsageOutTot")
COLUMNS = tuple(name for name in fields(Use.DUMPED) if name not in _NOT_SIMULATED)
HEADER = "|".join(COLUMNS) + "\n"


def _stamp(seconds: str) -> str:
    return f"strftime(make_timestamp({seconds} * 1000000), '%Y-%m-%dT%H:%M:%S+0000')"


def _duration(seconds: str) -> str:
    clock = f"make_time({seconds} // 3600 % 24, {seconds} // 60 % 60, {seconds} % 60)"
    return f"concat(nullif({seconds} // 86400, 0) || '-', {clock})"


def _tres(nodes: str, typed: str = "TRUE") -> str:
    gpus = f"nullif(gpus * {nodes}, 0)"
    return f"""concat('cpu=', cores * {nodes},
        CASE WHEN {typed} THEN ',gres/gpu:' || gpu_model || '=' || {gpus} END,
        ',gres/gpu=' || {gpus}, ',mem=', mem_gib * {nodes}, 'G,node=', {nodes})"""


# What several lines of a job share. A step that Slurm kills is CANCELLED, whatever its job is.
_SHARED = f"""
    concat(job_id, '_' || CASE WHEN first_task < task THEN concat('[', first_task, '-', task, ']')
        ELSE CAST(task AS VARCHAR) END) AS id,
    {_stamp("started")} AS start_text, coalesce({_stamp("ended")}, 'Unknown') AS end_text,
    {_duration("elapsed_s")} AS elapsed_text, {_duration("(seen_cpu_ms // 1000)")} AS cpu_text,
    CASE WHEN seen_cpu_ms BETWEEN 1 AND 3599999
        THEN printf('%s.%03d', cpu_text[4:], seen_cpu_ms % 1000) ELSE cpu_text END AS total_cpu,
    {_tres("node_count")} AS tres, 'billing=' || (cores + 10 * gpus) * node_count || ',' AS billing,
    if(state = 'OUT_OF_MEMORY', '0:125', exit_code || ':' || exit_signal) AS code,
    state IN ('TIMEOUT', 'CANCELLED', 'PREEMPTED', 'NODE_FAIL') AS is_killed,
    if(is_killed, 'CANCELLED', state) AS step_state,
    CASE WHEN state = 'NODE_FAIL' THEN '' WHEN is_killed THEN '0:15' ELSE code END AS step_code,
    CASE WHEN measured THEN task_kib || 'K' END AS task_mem,
    CASE WHEN measured THEN concat('cpu=', cpu_text, ',energy=', joules, CASE WHEN gpus > 0
        THEN concat(',gres/gpumem=', seen_vram_mib, 'M,gres/gpuutil=', seen_gpu_percent) END,
        ',mem=', seen_kib, 'K') ELSE 'energy=0' END AS usage,
    if(name = 'interactive', '.interactive', '.0') AS suffix"""
# SQL for the cells of each kind of line.
_ANY = {
    "Cluster": f"'{CLUSTER_NAME}'",
    "Account": "account",
    "Start": "coalesce(start_text, if(state = 'PENDING', 'Unknown', 'None'))",
    "End": "end_text",
    "Elapsed": "elapsed_text",
    "NNodes": "node_count",
    "NCPUS": "cores * node_count",
    "NodeList": "host_list",
    "TotalCPU": "total_cpu",
    "ConsumedEnergyRaw": "joules",
}
_JOB = _ANY | {
    "JobID": "id",
    "JobIDRaw": "raw_id",
    "JobName": "name",
    "User": "user_name",
    "Partition": "partition_name",
    "QOS": "if(preemptible, 'preempt', 'normal')",
    "State": "if(state = 'CANCELLED', 'CANCELLED by ' || uid, state)",
    "ExitCode": "code",
    "Submit": _stamp("submitted"),
    "Timelimit": _duration("time_limit_s"),
    "ReqMem": "mem_gib * node_count || 'G'",
    "ReqTRES": f"billing || if(names_gpu, tres, {_tres('node_count', typed='FALSE')})",
    "AllocTRES": "CASE WHEN started IS NOT NULL THEN billing || tres END",
    "Constraints": "CASE WHEN constrained THEN 'vram' || vram_gib END",
    "AdminComment": "comment",
}
# The step that does the job's work.
_STEP = _ANY | {
    "JobID": "id || suffix",
    "JobIDRaw": "raw_id || suffix",
    "JobName": "if(interactive, split_part(name, '/', -1), if(gpus > 0, 'python', name))",
    "State": "if(ran_out, 'OUT_OF_MEMORY', step_state)",
    "ExitCode": "if(ran_out, '0:125', step_code)",
    "Submit": "start_text",
    "NTasks": "seen_tasks",
    "AllocTRES": "tres",
    "MaxRSS": "task_mem",
    "TRESUsageInTot": "usage",
    "TRESUsageInMax": f"""CASE WHEN seen_tasks > 1
        THEN 'cpu=' || {_duration("task_cpu_s")} || ',mem=' || task_mem END""",
}
# Under srun the batch step is only a shell; otherwise it does the work itself.
_SHELL = {
    "State": "step_state",
    "ExitCode": "step_code",
    "TotalCPU": "'00:00:00'",
    "MaxRSS": "if(measured, '11512K', '')",
    "TRESUsageInTot": "if(measured, 'cpu=00:00:00,energy=0,mem=11512K', 'energy=0')",
    "TRESUsageInMax": "''",
    "ConsumedEnergyRaw": "0",
}
_BATCH = _STEP | {
    **{column: f"if(srun, {cell}, {_STEP[column]})" for column, cell in _SHELL.items()},
    "JobID": "id || '.batch'",
    "JobIDRaw": "raw_id || '.batch'",
    "JobName": "'batch'",
    "NNodes": "1",
    "NTasks": "1",
    "NCPUS": "cores",
    "NodeList": "nodes[1]",
    "AllocTRES": _tres("1"),
}


def print_jobs(batch: Batch, rows: pa.Table, *, steps: bool) -> bytes:
    """Returns the line of each of a batch's `rows`, followed by the lines of its steps."""
    kinds, usage, launches, kind = batch.kinds, batch.usage, batch.launches, batch.attempts.kind
    # Slurm sees only the first node of a job that starts the others over ssh.
    nodes, tasks = np.where(launches.over_ssh, 1, kinds.node_count)[kind], launches.tasks[kind]
    gpus, others = kinds.gpus[kind] * nodes, (nodes - 1) * usage.others_use
    more = {
        "comment": admin_comments(batch),
        "srun": (kinds.uses_srun & ~launches.over_ssh)[kind],
        "ran_out": batch.attempts.ran_out,
        "measured": usage.measured,
        "joules": usage.joules,
        "task_kib": -(-usage.mem_kib // tasks),
        "task_cpu_s": usage.cpu_ms // tasks // 1000,
        "seen_tasks": tasks * nodes,
        "seen_cpu_ms": usage.cpu_ms + (usage.cpu_ms * others).astype(np.int64),
        "seen_kib": usage.mem_kib + (usage.mem_kib * others).astype(np.int64),
        "seen_vram_mib": usage.vram_mib * gpus,
        "seen_gpu_percent": np.ceil(usage.gpu_peak * gpus * 100).astype(np.int64),
    }
    lines = [_line(_JOB)]
    if steps:
        lines.append(f"CASE WHEN started > 0 AND NOT interactive THEN {_line(_BATCH)} END")
        lines.append(f"CASE WHEN started > 0 AND (srun OR interactive) THEN {_line(_STEP)} END")
    for name, column in more.items():
        rows = rows.append_column(name, pa.array(column))
    with duckdb.connect(config={"temp_directory": ""}) as db:
        db.register("attempts", rows)
        text = db.sql(f"SELECT concat({', '.join(lines)}) FROM (SELECT *, {_SHARED} FROM attempts)")
        return b"".join(as_bytes(piece[0]) for piece in text.to_arrow_reader())


def _line(cells: dict[str, str]) -> str:
    listed = ", '|', ".join(cells.get(column, "''") for column in COLUMNS)
    return f"concat({listed}, chr(10))"
