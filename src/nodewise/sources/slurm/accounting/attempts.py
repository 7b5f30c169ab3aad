"""Puts each attempt together from its own record, its steps and its Jobstats summary."""

from dataclasses import dataclass

from nodewise.domain.job_corrections import SLURM_GPU_COUNTERS
from nodewise.sources.slurm.accounting.jobstats import FIGURES

# The default of JobAcctGatherFrequency. A shorter job may never have been sampled at work.
SAMPLING_INTERVAL_S = 30
# A percent that is more than one GPU's, and one that is so even if several processes share it.
_OVER_ONE_GPU, _FAR_OVER_ONE_GPU = 110, 150
_WAS_KILLED = """(NOT is_active AND state NOT IN ('COMPLETED', 'FAILED', 'UNKNOWN')
    OR exit_signal > 0 OR step_exit_signal > 0)"""
_OF_EVERY_NODE = (
    "cpu_used_s", "mem_peak_bytes", "gpu_mem_peak_bytes", "gpu_mem_total_bytes",
    "device_mem_peak_bytes",
)  # fmt: skip
_AS_PARSED = """cluster, job_id, job_id_raw, job_name, user_name, account, partition_name, qos,
    state, exit_code, exit_signal, submitted_at, eligible_at, started_at, ended_at, elapsed_s,
    time_limit_s, constraints, cancelled_by_root, billing, _line"""


@dataclass(frozen=True)
class Parts:
    """The relations that attempts are made from, and what holds for the file as a whole.

    Attributes:
        jobs: The parsed job records, with the use that their steps add up to.
        hosts: Their expanded node lists.
        jobstats: The figures in their Jobstats summaries, if they have any.
        untracked: The rows from a time without GPU accounting, if there was one.
        shard_sizes: The part of a GPU that a shard is, for the jobs that hold shards, if any.
    """

    jobs: str
    hosts: str
    jobstats: str | None
    untracked: str | None
    shard_sizes: str | None


def attempts_query(parts: Parts) -> str:
    """Returns a query with the columns of the `jobs` table."""
    counters = _counters()
    # Each column's reported value, and what stands in for it.
    amounts = {
        "node_count": (
            "CASE WHEN ran THEN held_nodes END",
            "CASE WHEN hosts IS NULL THEN nodes END",
        ),
        "cpus": ("CASE WHEN ran THEN held_cpus END", "cpus_requested"),
        "mem_bytes": (
            "held_mem",
            f"""CASE WHEN ran
                THEN coalesce({_req_mem("coalesce(held_cpus, asked_cpus)")}, asked_mem)
                ELSE mem_requested_bytes END""",
        ),
        "gpus": (
            "CASE WHEN is_untracked THEN NULL ELSE coalesce(held_gpus, shards * shard_size) END",
            """CASE WHEN is_untracked THEN nullif(asked_gpus, 0)
                WHEN is_shared IS NOT TRUE THEN asked_gpus END""",
        ),
        "gpu_model": ("model", "CASE WHEN coalesce(held_gpus > 0, TRUE) THEN asked_model END"),
        "interactive": (
            "CASE WHEN has_terminal OR is_terminal THEN TRUE END",
            """CASE WHEN has_session_name THEN TRUE WHEN has_batch OR NOT is_terminal THEN FALSE
                WHEN has_shell_name THEN TRUE END""",
        ),
    }
    values = {name: f"coalesce({known}, {guess})" for name, (known, guess) in amounts.items()}
    values |= counters
    is_whole = "(js_node_count < nodes) IS NOT TRUE"
    measured = {
        "gpus": "CASE WHEN is_untracked OR devices IS NULL THEN js_gpus END",
        **{name: f"CASE WHEN {is_whole} THEN js_{name} END" for name in _OF_EVERY_NODE},
        "gpu_util": "CASE WHEN js_gpu_util > 0 OR is_sliced IS NOT TRUE THEN js_gpu_util END",
    }
    for name, value in measured.items():
        values[name] = f"coalesce({value}, {values.get(name, 'NULL')})"
    values["node_mem_peak_bytes"] = f"""CASE WHEN {is_whole} AND js_node_mem_peak_bytes > 0
        THEN greatest(js_node_mem_peak_bytes, task_mem)
        ELSE {counters["node_mem_peak_bytes"]} END"""
    assumed = {
        name: f"coalesce({measured.get(name, 'NULL')}, {known}) IS NULL AND {name} IS NOT NULL"
        for name, (known, _) in amounts.items()
    }
    from_jobstats = {name: f"({value}) IS NOT NULL" for name, value in measured.items()}
    assumed["user_name"] = "is_uid"
    assumed["interactive"] += " AND interactive"
    assumed["mem_peak_bytes"] = "mem_is_bound AND mem > 0 AND js_mem_peak_bytes IS NULL"
    return f"""
        SELECT {_AS_PARSED}, hosts AS nodes, mix AS gpus_by_model, cpus_requested,
            {_whole("mem_requested_bytes")} AS mem_requested_bytes,
            asked_model AS gpu_model_requested, step_exit_code, step_exit_signal,
            CASE WHEN step_tasks < 1e9 THEN step_tasks END AS step_tasks,
            CASE WHEN reporting_nodes > nodes THEN nodes WHEN reporting_nodes < 1e9
                THEN reporting_nodes END AS reporting_nodes,
            CASE WHEN asked_gpus = 0 AND (is_untracked OR held_gpus > 0) THEN NULL
                ELSE coalesce(asked_gpus, asked_shards * shard_size) END AS gpus_requested,
            {", ".join(f"{_whole(n) if _is_whole(n) else n} AS {n}" for n in values)},
            {_gpu_scope()} AS slurm_gpu_scope, {_names(assumed)} AS assumed,
            {_names(from_jobstats)} AS measured,
            coalesce(_problem, hosts_problem) AS _problem
        FROM (SELECT *, {", ".join(f"{sql} AS {name}" for name, sql in values.items())}
            FROM ({_joined(parts)}))"""


def _joined(parts: Parts) -> str:
    def figures(table: str | None, names: dict[str, str]) -> tuple[str, str]:
        """Returns the columns that a table adds, which are null without it, and the join."""
        values = {
            ours: f"{table}.{its}" if table else "NULL::DOUBLE" for ours, its in names.items()
        }
        columns = ", ".join(f"{value} AS {name}" for name, value in values.items())
        return columns, f"LEFT JOIN {table} ON {table}._row = job._row" if table else ""

    stats, join_stats = figures(parts.jobstats, {f"js_{name}": name for name in FIGURES})
    shard, join_shard = figures(parts.shard_sizes, {"shard_size": "shard_size"})
    is_untracked = f"job._row IN ({parts.untracked})" if parts.untracked else "FALSE"
    return f"""
        SELECT job.*, hosts, hosts_problem, {stats}, {shard}, {is_untracked} AS is_untracked,
            coalesce(held_nodes, len(hosts), asked_nodes) AS nodes,
            coalesce(asked_cpus, CASE WHEN NOT ran THEN held_cpus END) AS cpus_requested,
            coalesce(asked_mem, {_req_mem("coalesce(asked_cpus, held_cpus)")})
                AS mem_requested_bytes
        FROM {parts.jobs} job LEFT JOIN {parts.hosts} ON host_list = node_list
        {join_stats} {join_shard}"""


def _counters() -> dict[str, str]:
    """Returns SQL for the columns that come from Slurm's own counters, as yet uncorrected."""
    # Most steps report only as they end, so a running job's counters may miss its main work.
    is_final = "ran AND NOT (is_active AND has_steps)"
    run_s = "coalesce(elapsed_s, epoch(ended_at) - epoch(started_at))"
    was_sampled = f"is_sliced IS NOT TRUE AND coalesce({run_s} >= {SAMPLING_INTERVAL_S}, TRUE)"
    use = "gpu_percent / 100 / nullif(devices, 0)"
    values = {
        "cpu_used_s": _cpu_used_s(run_s),
        "task_cpu_used_s": "nullif(task_cpu_s, 0)",
        # MaxRSS without the number of tasks leaves only the allocation as a bound.
        "node_mem_peak_bytes": """CASE WHEN node_mem < 1e18 THEN node_mem
            WHEN mem > 0 THEN greatest(mem, mem_bytes / nodes) END""",
        # No process runs in no memory: zero means that it ended between two samples.
        "mem_peak_bytes": "nullif(mem, 0)",
        "gpu_mem_peak_bytes": f"""CASE WHEN gpu_mem > 0
            OR (devices > 0 AND {was_sampled}) THEN gpu_mem END""",
        # The peaks of several processes may add up to a little more than their GPUs can do. A
        # peak below the mean is only a last sample.
        "gpu_util_peak": f"""CASE WHEN (gpu_percent > 0 OR {was_sampled})
            AND {use} BETWEEN coalesce(js_gpu_util, 0) AND 2 THEN least({use}, 1) END""",
        "io_read_bytes": "read_bytes",
        "io_write_bytes": "write_bytes",
        "energy_j": "coalesce(own_energy_j, steps_energy_j)",
    }
    peak_so_far = f"({is_final}) OR (ran AND reports_live)"
    known = {
        name: f"CASE WHEN {peak_so_far if 'peak' in name else is_final} THEN {value} END"
        for name, value in values.items()
    }
    return known | {counter: known[name] for name, counter in SLURM_GPU_COUNTERS.items()}


def _cpu_used_s(run_s: str) -> str:
    """TotalCPU may leave out the children of a killed process, while Slurm's samples do not."""
    # With -X, or where nothing gathers use, sacct prints a TotalCPU of zero.
    total = """coalesce(nullif(own_cpu_s, 0), nullif(cpu_s, 0),
        CASE WHEN NOT is_active AND mem > 0 THEN coalesce(own_cpu_s, cpu_s) END)"""
    return f"""CASE
        WHEN {_WAS_KILLED} IS NOT TRUE THEN {total}
        WHEN has_steps AND NOT lacks_cpu_sample THEN greatest({total}, nullif(cpu_s, 0))
        WHEN {total} >= held_cpus * {run_s} / 2 THEN {total} END"""


def _gpu_scope() -> str:
    """Before 24.05.1 a step's counters are of one GPU a node, so more than that proves a sum."""
    nodes = "coalesce(nodes, 1)"
    return f"""CASE WHEN coalesce(slurm_gpu_util, slurm_gpu_mem_bytes) IS NULL THEN NULL
        WHEN (devices > {nodes}) IS NOT TRUE THEN 'all'
        WHEN slurm_gpu_util IS NULL THEN 'unclear'
        WHEN task_gpu_percent > {_FAR_OVER_ONE_GPU} * {nodes} THEN 'sum'
        WHEN gpu_percent > {_OVER_ONE_GPU} * {nodes} THEN 'all' ELSE 'unclear' END"""


def _req_mem(cpus: str) -> str:
    return f"req_mem * CASE req_mem_per WHEN 'c' THEN {cpus} WHEN 'n' THEN nodes ELSE 1 END"


def _is_whole(name: str) -> bool:
    return name == "node_count" or ("mem" in name and name.endswith("_bytes"))


def _whole(number: str) -> str:
    """An absurd amount must reject its row, not overflow the cast."""
    return f"CASE WHEN {number} > 2e18 THEN 2e18 ELSE {number} END"


def _names(conditions: dict[str, str]) -> str:
    words = ", ".join(f"CASE WHEN {test} THEN '{name}' END" for name, test in conditions.items())
    return f"string_split(nullif(concat_ws(',', {words}), ''), ',')"
