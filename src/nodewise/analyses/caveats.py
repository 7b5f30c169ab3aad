"""Notes that several analyses share: assumed prices, and data that is missing."""

from nodewise.domain.result import Result
from nodewise.domain.scope import Scope
from nodewise.domain.selection import Selection
from nodewise.domain.units import count, money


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


def no_jobs(scope: Scope, title: str) -> Result:
    """Returns the answer to a question about a selection that holds no jobs."""
    if scope.selection != Selection() and scope.engine.value("SELECT count(*) FROM jobs"):
        advice = "No jobs match the selection. Widen it; `nodewise status` shows what is loaded."
    else:
        advice = "No jobs are loaded. Load an accounting dump with `nodewise ingest FILE`."
    return Result(title, summary=[advice], figures={"jobs": 0})
