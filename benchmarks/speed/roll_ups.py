"""What nodewise and its pandas peer both compute, and nodewise's side of it without start-up."""

import json
import sys
import time

GROUPS = ("user_name", "account")
NUMBERS = [
    "elapsed_s", "time_limit_s", "gpus", "cpus", "mem_bytes", "cpu_used_s", "mem_peak_bytes",
    "gpu_mem_peak_bytes", "gpu_mem_total_bytes",
]  # fmt: skip
JOB_COLUMNS = ["cluster", "partition_name", "nodes", "constraints", *GROUPS, *NUMBERS]
SUMS = (
    "gpu_hours", "vram_gib_hours", "allocated_vram_score", "requested_vram_score",
    "stranded_gpu_hours",
)  # fmt: skip
# Weighted by VRAM-hours, over the jobs that have the value.
MEANS = (
    "requested_vram_gib", "allocated_vram_gib", "used_vram_gib", "allocated_vram_efficiency",
    "requested_vram_efficiency", "ram_efficiency", "cpu_efficiency", "time_efficiency",
    "ram_hoarding", "core_hoarding",
)  # fmt: skip


def query() -> str:
    """Returns the roll-ups as a query for `nodewise sql`."""
    sums = ", ".join(f"sum({name}) AS {name}" for name in SUMS)
    parts = ", ".join(
        f"""sum({name} * vram_gib_hours) AS {name}_weighted,
        sum(CASE WHEN {name} IS NOT NULL THEN vram_gib_hours END) AS {name}_weight"""
        for name in MEANS
    )
    means = ", ".join(f"sum({name}_weighted) / sum({name}_weight) AS {name}" for name in MEANS)
    return f"""
        SELECT CASE WHEN grouping(account) = 1 THEN 'user_name' ELSE 'account' END AS rolled_by,
            coalesce(user_name, account) AS name, sum(jobs) AS jobs, {sums}, {means}
        FROM (SELECT user_name, account, count(*) AS jobs, {sums}, {parts} FROM job_metrics
              WHERE gpu_hours > 0 GROUP BY user_name, account)
        GROUP BY GROUPING SETS (user_name, account)"""


def _timed(workspace: str) -> None:
    import nodewise
    from nodewise.cli.startup import start_lightly

    # Start-up is the imports, some of which wait for a first query.
    start_lightly()
    nodewise.open(f"{workspace}-absent").sql(query())
    began = time.perf_counter()
    rows = nodewise.open(workspace).sql(query()).rows
    print(json.dumps({"work_s": time.perf_counter() - began, "rows": rows}))


if __name__ == "__main__":
    _timed(sys.argv[1])
