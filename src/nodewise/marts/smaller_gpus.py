"""Which jobs would have fitted a smaller GPU that their cluster owns."""

from collections.abc import Callable

from nodewise.domain.gpus import identify
from nodewise.domain.selection import Selection
from nodewise.domain.sql import SqlValue, is_in, literal, lookup
from nodewise.domain.states import ACTIVE, FAILED
from nodewise.marts.gpu_memory import OwnedGpu, owned_gpus
from nodewise.marts.whole_nodes import priced_inventory
from nodewise.query.scope import Scope

# Telemetry and the catalogue give one GPU sizes that differ by a few percent.
_CLEARLY_SMALLER = 0.9
FITS_SMALLER = "CASE WHEN allocated_vram_efficiency IS NOT NULL THEN fit IS NOT NULL END"


def smallest_fit(scope: Scope) -> str:
    """Returns SQL over `with_metrics` for a job's `fit`: the number of the smallest GPU it fits.

    It is null for a job that has no smaller GPU, holds part of one, or used no VRAM, and for one
    that failed or is running, as it may not have reached its peak.
    """
    site = scope.select(Selection())
    margin = literal(1 + scope.settings.efficiency.vram_margin_share)
    slices = [
        key for key, mix in site.gpu_keys.items() if any(identify(m).fraction != 1 for m in mix)
    ]
    judged = f"""used_vram_gib > 0 AND gpus >= 1 AND gpus = floor(gpus)
        AND CASE WHEN state = 'COMPLETED' THEN TRUE
            ELSE NOT coalesce({is_in("state", (*FAILED, *ACTIVE))}, FALSE) END
        AND NOT coalesce({is_in("gpu_key", slices)}, FALSE)"""
    fits = " ".join(
        f"""WHEN cluster = {literal(gpu.cluster)}
            AND used_vram_gib * {margin} <= gpus * {literal(gpu.gpu_gib)}
            AND gpus * {literal(gpu.largest_gib / _CLEARLY_SMALLER)} < allocated_vram_gib
            THEN {place}"""
        for place, gpu in enumerate(owned_gpus(site))
    )
    return f"CASE WHEN {judged} THEN CASE {fits} END END" if fits else "CAST(NULL AS INTEGER)"


def smaller_gpu(scope: Scope) -> str:
    """Returns SQL for the model and size of a job's `fit`, as `a100 (40 GiB)`."""
    return _of_fit(scope, lambda gpu: f"{gpu.gpu_model} ({gpu.gpu_gib:.0f} GiB)", "VARCHAR")


def saved_by_smaller_gpu(scope: Scope) -> str:
    """Returns SQL for how much less an hour costs on the nodes of a job's `fit` than on its own."""
    prices = {
        f"{row['cluster']} {row['gpu_model']}": row["price"]
        for row in scope.engine.rows(f"""
            SELECT cluster, gpu_model, round(avg(gpu_price), 9) AS price
            FROM {priced_inventory(scope)} n WHERE gpus > 0 GROUP BY 1, 2 ORDER BY 1, 2""")
    }
    held = lookup("concat(cluster, ' ', gpu_key)", prices, scope.gpu_price("gpu_key"))
    smaller = _of_fit(scope, lambda gpu: prices.get(f"{gpu.cluster} {gpu.gpu_model}"), "DOUBLE")
    return f"{held} - {smaller}"


def _of_fit(scope: Scope, value: Callable[[OwnedGpu], SqlValue], kind: str) -> str:
    owned = enumerate(owned_gpus(scope.select(Selection())))
    each = " ".join(f"WHEN fit = {place} THEN {literal(value(gpu))}" for place, gpu in owned)
    return f"CAST(CASE WHEN fit IS NULL THEN NULL {each} END AS {kind})"
