"""Notes that several analyses share: assumed prices, and data that is missing."""

from nodewise.domain.result import Result
from nodewise.domain.scope import Scope
from nodewise.domain.selection import Selection
from nodewise.domain.units import money


def price_notes(scope: Scope) -> list[str]:
    """Returns a note that labels the assumed prices, if any is in use. Show it with all money."""
    prices = scope.settings.prices
    held = scope.engine.rows(f"""
        SELECT DISTINCT gpu_key, coalesce(gpus > 0, FALSE) AS on_gpus FROM {scope.jobs} j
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
    if prices.core_hour is None and not all(row["on_gpus"] for row in held):
        assumed.append(f"{money(prices.for_core(), prices.currency)} a core-hour without GPUs")
    if not assumed:
        return []
    return [f"Costs assume {' and '.join(assumed)}; set your own [prices] in nodewise.toml."]


def no_jobs(scope: Scope, title: str) -> Result:
    """Returns the answer to a question about a selection that holds no jobs."""
    if scope.selection != Selection() and scope.engine.value("SELECT count(*) FROM jobs"):
        advice = "No jobs match the selection. Widen it; `nodewise status` shows what is loaded."
    else:
        advice = "No jobs are loaded. Load an accounting dump with `nodewise ingest FILE`."
    return Result(title, summary=[advice], figures={"jobs": 0})
