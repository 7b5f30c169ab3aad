"""Makes rows of `jobs` from LSF's fields, which lsb.acct and bjobs both give."""

from typing import Any

import pyarrow as pa

from nodewise.domain.schemas import SIMULATED_CLUSTER
from nodewise.domain.settings import Settings
from nodewise.domain.sql import lookup
from nodewise.sources.batch.logs import with_each_distinct
from nodewise.sources.lsf.requirements import needs_of

# Why LSF ended a job: its number in lsb.acct, its name in bjobs, and the state.
TERMINATIONS = (
    (1, "PREEMPT", "PREEMPTED"), (2, "WINDOW", "PREEMPTED"), (3, "LOAD", "PREEMPTED"),
    (5, "RUNLIMIT", "TIMEOUT"), (6, "DEADLINE", "DEADLINE"), (8, "FORCE_OWNER", "CANCELLED"),
    (9, "FORCE_ADMIN", "CANCELLED"), (10, "REQUEUE_OWNER", "REQUEUED"),
    (11, "REQUEUE_ADMIN", "REQUEUED"), (13, "CHKPNT", "REQUEUED"), (14, "OWNER", "CANCELLED"),
    (15, "ADMIN", "CANCELLED"), (16, "MEMLIMIT", "OUT_OF_MEMORY"), (19, "ZOMBIE", "NODE_FAIL"),
    (20, "SWAP", "OUT_OF_MEMORY"), (23, "BUCKET_KILL", "CANCELLED"),
    (26, "REMOVE_HUNG_JOB", "NODE_FAIL"), (27, "ORPHAN_SYSTEM", "CANCELLED"),
    (30, "MC_RECALL", "REQUEUED"), (31, "RC_RECLAIM", "PREEMPTED"),
)  # fmt: skip
_NEEDS = {
    **dict.fromkeys(("mem", "each_gpus"), pa.float64()),
    **dict.fromkeys(("mem_per", "gpus_per"), pa.string()),
    "tile": pa.int64(),
    "is_mem_stated": pa.bool_(),
}


def with_needs(table: pa.Table, settings: Settings) -> pa.Table:
    """Adds the columns that `jobs` takes from `needs`, each job's resource requirement."""

    def read(text: str) -> dict[str, Any]:
        found = needs_of(text)
        return {
            "mem": found.mem_bytes(settings.lsf.memory_unit),
            "mem_per": found.mem_per or settings.lsf.memory_per,
            "is_mem_stated": bool(found.mem_unit and found.mem_per),
            "each_gpus": found.gpus,
            "gpus_per": found.gpus_per,
            "tile": found.slots_per_host,
        }

    return with_each_distinct(table, table["needs"], read, _NEEDS)


def jobs(rows: str, seen_at: str = "NULL") -> str:
    """Returns a query of jobs. `hosts` lists `host` once for each slot, or `4*host`.

    A `status` is DONE, EXIT or a state. Columns that begin with an underscore are kept.
    """

    def total(amount: str, per: str) -> str:
        return f"{amount} * CASE {per} WHEN 'task' THEN cpus WHEN 'host' THEN node_count ELSE 1 END"

    ending = lookup("CAST(why AS VARCHAR)", {str(it[0]): it[2] for it in TERMINATIONS})
    times = ", ".join(
        f"make_timestamptz(CASE WHEN {it} BETWEEN 1 AND 1e11 THEN {it} END * 1000000) AS {it}_at"
        for it in ("submitted", "started", "ended")
    )
    return rf"""
        SELECT COLUMNS('^_'),
            CASE WHEN from_host = '{SIMULATED_CLUSTER}' THEN from_host END AS cluster,
            id || if(task > 0, '_' || task, '') AS job_id, job_id AS job_id_raw,
            nullif(if(task > 0, regexp_replace(name, '\[[^[]*$', ''), name), '') AS job_name,
            user_name, nullif(project, '') AS account, queue AS partition_name, {times},
            CASE status WHEN 'DONE' THEN 'COMPLETED'
                WHEN 'EXIT' THEN coalesce({ending}, if(started > 0, 'FAILED', 'CANCELLED'))
                ELSE status END AS state,
            CASE WHEN started > 0 THEN code END AS exit_code,
            CASE WHEN started > 0 THEN signal END AS exit_signal,
            CASE WHEN state = 'CANCELLED' AND why > 0 THEN why IN (9, 15) END AS cancelled_by_root,
            -- The run time lags the clock a little, and leaves out the time suspended.
            CASE WHEN started > 0 THEN if(run_s < ended - started - 60 OR ended IS NULL, run_s,
                ended - started) END AS elapsed_s,
            CASE WHEN limit_s > 0 THEN limit_s END AS time_limit_s,
            CASE WHEN len(hosts) > 0 THEN list_sort(list_distinct(
                [split_part(string_split(it, '*')[-1], '@', 1) FOR it IN hosts])) END AS nodes,
            coalesce(len(nodes), ceil(slots / tile), 1) AS node_count,
            coalesce(list_sum([if(contains(it, '*'), TRY_CAST(split_part(it, '*', 1) AS INTEGER), 1)
                FOR it IN hosts]), slots) AS cpus, slots AS cpus_requested,
            {total("each_gpus", "gpus_per")} AS gpus, gpus AS gpus_requested,
            TRY_CAST({total("mem", "mem_per")} AS BIGINT) AS mem_bytes,
            mem_bytes AS mem_requested_bytes,
            CASE WHEN gpus > 0 THEN nullif(model, '') END AS gpu_model,
            TRY_CAST(nullif(gpus * vram_mib, 0) * 1048576 AS BIGINT) AS gpu_mem_total_bytes,
            interactive, CASE WHEN len(nodes) = 1 THEN 1 END AS step_tasks,
            CASE WHEN started > 0 AND cpu_s >= 0 THEN cpu_s END AS cpu_used_s,
            CASE WHEN peak_kib > 0 THEN TRY_CAST(peak_kib * 1024.0 AS BIGINT) END AS mem_peak_bytes,
            CASE WHEN mean_kib > 0 THEN TRY_CAST(mean_kib * 1024.0 AS BIGINT) END AS mem_mean_bytes,
            CASE WHEN ended IS NULL THEN {seen_at} END AS observed_at,
            CASE WHEN mem > 0 AND NOT is_mem_stated THEN ['mem_bytes'] END AS assumed
        FROM {rows}"""
