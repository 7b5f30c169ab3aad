"""Notes that several analyses share: assumed prices, and data that is missing."""

from nodewise.domain.result import Result
from nodewise.domain.scope import GROUP_COLUMNS, Scope
from nodewise.domain.selection import Selection
from nodewise.domain.units import count, money

_SACCT_COLUMNS = {
    "user": "User",
    "account": "Account",
    "partition": "Partition",
    "node": "NodeList",
}


def price_notes(scope: Scope, *, cores: bool = True, nodes: bool = False) -> list[str]:
    """Returns a note that labels the assumed prices, if any is in use. Show it with all money.

    Args:
        scope: The selection that was priced.
        cores: Whether any of the money is for core-hours.
        nodes: Whether the selected nodes were priced as well as the jobs.
    """
    prices = scope.settings.prices
    priced = f"SELECT gpu_key, gpus, cpus FROM {scope.jobs} j"
    if nodes:
        priced += f" UNION ALL SELECT gpu_model, gpus, cpus FROM {scope.nodes} n"
    held = scope.engine.rows(f"""
        SELECT DISTINCT gpu_key, coalesce(gpus > 0, FALSE) AS on_gpus FROM ({priced}) j
        WHERE gpus > 0 OR cpus > 0""")
    models = [
        model
        for row in held
        if row["on_gpus"]
        for model in scope.gpu_keys.get(row["gpu_key"]) or [None]
    ]
    assumed = []
    if any(prices.stated_for(model) is None for model in models):
        assumed.append(f"{money(prices.for_gpu(None), prices.currency)} a GPU-hour")
    if cores and prices.core_hour is None and not all(row["on_gpus"] for row in held):
        assumed.append(f"{money(prices.for_core(), prices.currency)} a core-hour without GPUs")
    if not assumed:
        return []
    return [f"Costs assume {' and '.join(assumed)}; set your own [prices] in nodewise.toml."]


def assumed_gpus_notes(jobs: int) -> list[str]:
    """Returns a note for the jobs whose GPU count a source had to assume, if there are any."""
    if not jobs:
        return []
    return [
        f"The GPU count of {count(jobs, 'job')} is assumed, as the source does not state what "
        "was allocated."
    ]


def unnamed_group_notes(scope: Scope, by: str) -> list[str]:
    """Returns a note if no selected job has the column that a breakdown needs."""
    if by not in _SACCT_COLUMNS:
        return []
    column = "nodes" if by == "node" else GROUP_COLUMNS[by]
    named = f"SELECT 1 AS found FROM {scope.jobs} j WHERE {column} IS NOT NULL LIMIT 1"
    if scope.engine.rows(named):
        return []
    return [f"These jobs name no {by}. For a breakdown, load a dump with {_SACCT_COLUMNS[by]}."]


def unrecorded_gpus_notes(scope: Scope) -> list[str]:
    """Returns a note if GPU-hours are missing because the records name no GPUs.

    Readers notice this too, but only with what was loaded before, and they say it only once.
    """
    held = scope.engine.row(f"""
        SELECT count_if(gpus > 0) AS on_gpus, count_if(gpus IS NULL AND cpus > 0) AS unknown,
            count_if(gpus IS NULL AND cpus > 0 AND instr(lower(partition_name), 'gpu') > 0) AS named
        FROM {scope.jobs} j WHERE hours > 0""")
    remedy = (
        "GPUs are in sacct's AllocTRES, while AccountingStorageTRES in slurm.conf lists gres/gpu."
    )
    gpu_nodes = f"(SELECT cluster, node FROM nodes WHERE gpus > 0 AND {scope.in_cluster})"
    has_gpu_nodes = scope.engine.value(f"SELECT count(*) FROM {gpu_nodes} n")
    if held["unknown"] and (held["on_gpus"] or held["named"] or has_gpu_nodes):
        return [
            f"The GPUs of {count(held['unknown'], 'job')} are unknown, so only their core-hours "
            f"are counted. {remedy}"
        ]
    if held["on_gpus"] or not has_gpu_nodes:
        return []
    without = scope.engine.value(f"""
        SELECT count(*) FROM {scope.jobs} j
        JOIN {gpu_nodes} n ON n.cluster = j.cluster AND n.node = j.nodes[1]
        WHERE hours > 0 AND gpus = 0
            AND j.cluster NOT IN (SELECT cluster FROM jobs WHERE gpus > 0)""")
    if not without:
        return []
    return [
        f"{count(without, 'job')} ran on GPU nodes, yet no job has a GPU: GPU accounting was "
        f"probably off, and the GPUs only seem unallocated. {remedy}"
    ]


def no_jobs(scope: Scope, title: str) -> Result:
    """Returns the answer to a question about a selection that holds no jobs."""
    visible = scope.engine.value("SELECT count(*) FROM jobs")
    if scope.selection != Selection() and visible:
        advice = "No jobs match the selection. Widen it; `nodewise status` shows what is loaded."
    elif not visible and scope.engine.value(f"SELECT count(*) FROM {scope.engine.every_job}"):
        advice = "None of the loaded jobs is yours."
    else:
        advice = "No jobs are loaded. Load an accounting dump with `nodewise ingest FILE`."
    return Result(title, summary=[advice], figures={"jobs": 0})
