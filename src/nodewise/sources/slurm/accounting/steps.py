"""Parses the records of steps, and adds up each attempt's use from them."""

import pyarrow as pa

from nodewise.sources.slurm import fields
from nodewise.sources.slurm.accounting.cells import NO_NUMBER, CellSql
from nodewise.sources.slurm.accounting.clock import Clock
from nodewise.sources.slurm.accounting.job_rows import cpu_s, elapsed_s, energy_j

TIME_COLUMNS = ["Start", "End"]
COUNTER_COLUMNS = ("MaxRSS", "TRESUsageInTot", "TRESUsageInMax", "MaxDiskRead", "MaxDiskWrite")
JOB_ONLY_COLUMNS = frozenset({
    "Account", "AdminComment", "AllocTRES", "Constraints", "Eligible", "ExitCode", "JobName",
    "NCPUS", "NNodes", "NodeList", "Partition", "QOS", "ReqTRES", "State", "Submit", "SubmitLine",
    "User",
})  # fmt: skip
_PEAKS = ("mem", "gpu_mem", "gpu_percent")
# Slurm's "no value" is nearly 2^64, which it prints as 16E.
_IMPLAUSIBLE = 1e17
# The clocks of a step's node and of the controller may differ by this much.
_SKEW = "INTERVAL 5 MINUTE"


def step_rows_query(cells: pa.Table, relation: str, clock: Clock) -> str:
    """Returns a query that parses step records."""
    sql = CellSql(cells)

    def counter(column: str, name: str) -> str:
        if not sql.has(column):
            return NO_NUMBER
        text = f'"_{column} {name}"'
        sql.values[text] = fields.tres(f'"{column}"', name)
        return fields.duration_s(text) if name == "cpu" else _plausible(fields.size_bytes(text))

    def size(name: str) -> str:
        return _plausible(sql.read(name, fields.size_bytes, "a size"))

    def either(name: str) -> str:
        return f"greatest({counter('TRESUsageInTot', name)}, {counter('TRESUsageInMax', name)})"

    tasks = sql.read("NTasks", fields.amount, "a number")

    def all_tasks(total: str, measure: str, largest: str = NO_NUMBER) -> str:
        return f"""coalesce({total}, {size(f"Ave{measure}")} * {tasks},
            coalesce({size(f"Max{measure}")}, {largest}) * greatest({tasks}, 1))"""

    mem_total = counter("TRESUsageInTot", "mem")
    whole_id = sql.text("JobIDRaw", "JobID")
    columns = {
        "_row": "_row",
        "_above": "_above",
        "cluster": sql.text("Cluster"),
        "job": f"split_part({whole_id}, '.', 1)",
        "step": f"CASE WHEN _row <> coalesce(_above, -1) THEN split_part({whole_id}, '.', 2) END",
        "started_at": clock.read(sql, "Start"),
        "ended_at": clock.read(sql, "End"),
        "is_local": clock.is_local,
        "elapsed_s": elapsed_s(sql),
        "cpu_s": f"coalesce(nullif({cpu_s(sql)}, 0), {counter('TRESUsageInTot', 'cpu')})",
        "mem": all_tasks(mem_total, "RSS", counter("TRESUsageInMax", "mem")),
        "mem_is_bound": f"""{tasks} > 1 AND {sql.text("AveRSS")} IS NULL
            AND NOT coalesce(contains({sql.text("TRESUsageInTot")}, 'mem='), FALSE)""",
        "gpu_mem": either("gres/gpumem"),
        "gpu_percent": either("gres/gpuutil"),
        "read_bytes": all_tasks(counter("TRESUsageInTot", "fs/disk"), "DiskRead"),
        "write_bytes": all_tasks(counter("TRESUsageOutTot", "fs/disk"), "DiskWrite"),
        "energy_j": energy_j(sql),
    }
    return sql.query(relation, columns)


def owned_steps_query(jobs: str, steps: str) -> str:
    """Returns a query for the steps, each with its attempt's row as `owner`; null for none.

    That is the job above it. In a file that was sorted or cut, it is the nearest attempt with
    its id that was running when it started.
    """
    same_job = """coalesce(job.job_id_raw, job.job_id) = step.job
        AND coalesce(job.cluster = step.cluster, TRUE)"""

    def in_time(skew: str) -> str:
        return f"""coalesce(step.started_at >= job.started_at - {skew}, TRUE)
            AND coalesce(step.started_at <= job.ended_at + {skew}, TRUE)"""

    return f"""
        WITH placed AS MATERIALIZED (
            SELECT step.*, CASE WHEN {same_job} AND {in_time(_SKEW)} THEN job._row END AS owner
            FROM {steps} step LEFT JOIN {jobs} job ON job._row = step._above
            WHERE step._problem IS NULL
        ), found AS (
            SELECT step._row, arg_max(job._row, ({in_time("INTERVAL 0 SECOND")},
                job._row < step._row, -abs(job._row - step._row))) AS owner
            FROM (FROM placed WHERE owner IS NULL) step JOIN {jobs} job ON {same_job}
            GROUP BY step._row
        )
        SELECT placed.* REPLACE (coalesce(placed.owner, found.owner) AS owner)
        FROM placed LEFT JOIN found USING (_row)"""


def usage_query(owned: str) -> str:
    """Returns a query for the use of each attempt that has steps, by its `_row`.

    Numbered steps that overlap in time add up. The batch and extern steps span the whole job and
    see the same devices, so they count alone.
    """
    amounts = ("cpu_s", "read_bytes", "write_bytes", "energy_j", *_PEAKS)
    signed = ", ".join(f"sign * {name} AS {name}" for name in _PEAKS)
    running = ", ".join(f"sum({name}) OVER so_far AS {name}" for name in _PEAKS)
    return f"""
        WITH once AS MATERIALIZED (
            SELECT owner, step, started_at, max(ended_at) AS ended_at,
                bool_or(mem_is_bound) AS mem_is_bound,
                {", ".join(f"max({name}) AS {name}" for name in amounts)}
            FROM {owned} WHERE owner IS NOT NULL GROUP BY owner, step, started_at
        ), numbered AS (
            FROM once WHERE step < 'A' AND ended_at > started_at
        ), changes AS (
            SELECT owner, sign, CASE sign WHEN 1 THEN started_at ELSE ended_at END AS moment,
                {signed}
            FROM numbered, (VALUES (1), (-1)) signs(sign)
            WHERE owner IN (SELECT owner FROM numbered GROUP BY owner HAVING count(*) > 1)
        ), together AS (
            SELECT owner, {", ".join(f"max({name}) AS {name}" for name in _PEAKS)}
            FROM (SELECT owner, {running} FROM changes WINDOW so_far AS (
                PARTITION BY owner ORDER BY moment, sign ROWS UNBOUNDED PRECEDING))
            GROUP BY owner
        ), alone AS (
            SELECT owner, count(step) > 0 AS has_steps, bool_or(step = 'batch') AS has_batch,
                bool_or(step = 'interactive') AS has_terminal,
                bool_or(ended_at IS NULL AND (mem > 0 OR gpu_percent >= 0)) AS reports_live,
                bool_or(mem_is_bound) AS mem_is_bound,
                sum(cpu_s) AS cpu_s, sum(read_bytes) AS read_bytes, sum(write_bytes) AS write_bytes,
                max(energy_j) AS energy_j, {", ".join(f"max({n}) AS {n}" for n in _PEAKS)}
            FROM once GROUP BY owner
        )
        SELECT owner AS _row, alone.* EXCLUDE (owner) REPLACE (
            {", ".join(f"greatest(alone.{n}, together.{n}) AS {n}" for n in _PEAKS)})
        FROM alone LEFT JOIN together USING (owner)"""


def _plausible(amount: str) -> str:
    if amount == NO_NUMBER:
        return amount
    return f"list_filter([{amount}], lambda x: x < {_IMPLAUSIBLE})[1]"
