"""The figures of each job: VRAM, efficiencies, scores and hoarding."""

from nodewise.analyses.gpu_memory import (
    constraint_sizes,
    model_parts,
    partition_sizes,
    sized_nodes,
)
from nodewise.analyses.whole_nodes import node_price
from nodewise.domain.gpus import GIB
from nodewise.domain.scope import Scope
from nodewise.domain.sql import literal, lookup

# Each band's name, and the efficiency at which it ends.
BANDS = {"very low": 0.1, "low": 0.3, "good": 0.7, "excellent": None}
UNUSED_BAND = "none used"

METRICS = (
    "requested_vram_gib",
    "allocated_vram_gib",
    "used_vram_gib",
    "gpu_hours",
    "vram_gib_hours",
    "allocated_vram_efficiency",
    "requested_vram_efficiency",
    "ram_efficiency",
    "ram_hoarding",
    "core_hoarding",
    "stranded_gpu_hours",
    "allocated_vram_inferred",
    "allocated_vram_score",
    "requested_vram_score",
    "vram_band",
    "cpu_efficiency",
    "time_efficiency",
)
_NODE_LIST = "coalesce(array_to_string(nodes, ','), '')"


def with_metrics(scope: Scope, jobs: str | None = None) -> str:
    """Returns a relation of jobs with the columns in `METRICS` added, each null if unknown.

    It also has the totals of the job's nodes, `node_gpus`, `node_cpus` and `node_mem_bytes`, and
    `node_gpu_price`, the mean price of an hour on one of their GPUs.
    Efficiencies describe the whole attempt, while hours and scores follow the relation's `hours`.

    Args:
        scope: Gives the inventory and the settings.
        jobs: `scope.jobs`, which is the default, `scope.slices(...)`, or some of their rows.
    """
    jobs = jobs or scope.jobs
    stated = lookup("partition_name", scope.settings.efficiency.partition_vram_gib)
    fits = "used_vram_gib IS NULL OR used_vram_gib <= gpus * {}"
    smallest = " ".join(
        f"WHEN {fits.format(size)} THEN {size}" for size in ("low_gib", "next_gib", "third_gib")
    )
    joined = f"""
        SELECT j.*, node_gpus, node_cpus, node_mem_bytes, node_gpu_price,
            low_gib, next_gib, third_gib, high_gib, constraint_gib,
            coalesce({stated}, inventory_partition_gib) AS partition_gib,
            CASE WHEN gpus > 0 THEN nullif(gpu_mem_total_bytes, 0) / {GIB} END AS telemetry_gib,
            CASE WHEN gpus > 0 OR gpus IS NULL THEN gpu_mem_peak_bytes / {GIB} END AS used_vram_gib,
            CASE WHEN gpu_key IS NULL THEN {stated} END AS unnamed_gib
        FROM {jobs} j
        LEFT JOIN {_placements(scope, jobs)} p ON cluster = placed_cluster
            AND {_NODE_LIST} = placed_nodes AND coalesce(gpu_key, '') = placed_key
        LEFT JOIN {partition_sizes(scope)} s ON cluster = sized_cluster
            AND partition_name = sized_partition
        LEFT JOIN {constraint_sizes(scope)} c
            ON array_to_string(constraints, ',') = constraint_text"""
    told = "coalesce(partition_gib IN (low_gib, high_gib), FALSE)"
    sized = f"""
        SELECT *, nullif(gpus, 0) * coalesce(partition_gib, constraint_gib) AS requested_vram_gib,
            coalesce(telemetry_gib, nullif(gpus, 0) * CASE WHEN low_gib IS NULL THEN unnamed_gib
                WHEN {told} THEN partition_gib {smallest} ELSE high_gib END) AS allocated_vram_gib,
            {_excess("mem_bytes")} AS ram_hoarding, {_excess("cpus")} AS core_hoarding
        FROM ({joined}) j"""
    rated = f"""
        SELECT *, allocated_vram_gib * hours AS vram_gib_hours,
            CASE WHEN allocated_vram_gib IS NOT NULL THEN telemetry_gib IS NULL
                AND ((coalesce(low_gib < high_gib, FALSE) AND NOT {told})
                     OR coalesce(array_contains(assumed, 'gpus_by_model'), FALSE))
                END AS allocated_vram_inferred,
            used_vram_gib / nullif(allocated_vram_gib, 0) AS allocated_vram_efficiency,
            used_vram_gib / nullif(requested_vram_gib, 0) AS requested_vram_efficiency,
            mem_peak_bytes / nullif(mem_bytes, 0) AS ram_efficiency,
            cpu_used_s / nullif(cpus * elapsed_s, 0) AS cpu_efficiency,
            elapsed_s / nullif(time_limit_s, 0) AS time_efficiency,
            {stranded("greatest(ram_hoarding, core_hoarding)")} AS stranded_gpu_hours
        FROM ({sized}) j"""
    return f"""(
        SELECT *, {_score("allocated")}, {_score("requested")},
            {band("allocated_vram_efficiency")} AS vram_band
        FROM ({rated}) j)"""


def job_metrics_view(scope: Scope) -> str:
    """Returns the query of the view `job_metrics`."""
    return (
        f"SELECT job_id, {', '.join(METRICS)}, cluster, submitted_at, job_id_raw "
        f"FROM {with_metrics(scope)} j"
    )


def band(efficiency: str) -> str:
    """Returns SQL for the name of the band that a VRAM efficiency falls in."""
    limits = " ".join(
        f"WHEN {efficiency} {'>= 0' if end is None else f'< {literal(end)}'} THEN {literal(name)}"
        for name, end in BANDS.items()
    )
    return f"CASE WHEN {efficiency} = 0 THEN {literal(UNUSED_BAND)} {limits} END"


def stranded(hoarding: str) -> str:
    """Returns SQL for the GPU-hours that go with the RAM or cores that a job holds in excess."""
    return f"""CASE WHEN {hoarding} <= 0 THEN 0 * hours WHEN {hoarding} > 0
        THEN hours * greatest(0, least(node_gpus - gpus, node_gpus * {hoarding})) END"""


def _score(basis: str) -> str:
    return f"ln(nullif({basis}_vram_efficiency, 0)) * vram_gib_hours AS {basis}_vram_score"


def _excess(resource: str) -> str:
    # Rounded, so that an exactly fair share is 0 and not a hair above it.
    return f"round({resource} / nullif(node_{resource}, 0) - gpus / nullif(node_gpus, 0), 12) + 0"


def _placements(scope: Scope, jobs: str) -> str:
    """Returns node totals and GPU sizes for each distinct set of nodes and models.

    There are far fewer of those than jobs. Where a model has two sizes and the inventory does not
    say which, `low_gib` to `high_gib` are the possible means per GPU, smallest first.
    """
    keys = "placed_cluster, placed_nodes, placed_key"
    totals = ("gpus", "cpus", "mem_bytes")
    whole = "CASE WHEN count(n.{0}) = count(*) THEN {1}(n.{0}) END"
    each_node = f"""
        SELECT cluster AS placed_cluster, {_NODE_LIST} AS placed_nodes, placed_key,
            unnest(CASE WHEN len(nodes) > 0 THEN nodes ELSE [''] END) AS placed_node
        FROM (SELECT DISTINCT cluster, nodes, coalesce(gpu_key, '') AS placed_key FROM {jobs} j
              WHERE gpus > 0 OR cluster IN (SELECT cluster FROM nodes WHERE gpus > 0)) j"""
    each_model = f"""
        SELECT {keys}, part, low_gib, high_gib,
            {", ".join(f"{whole.format(name, 'sum')} AS node_{name}" for name in totals)},
            sum(n.gpus * {node_price(scope)}) / nullif(sum(n.gpus), 0) AS node_gpu_price,
            coalesce(
                avg(CASE WHEN NOT is_slice AND (model_name = part_name
                    OR (model_name IS NULL AND part = 1 AND part_name IS NOT NULL))
                    THEN gpu_gib END),
                CASE WHEN low_gib IS NULL AND part = 1
                    AND count(gpu_gib) = count_if(coalesce(n.gpus, 1) > 0) THEN avg(gpu_gib) END
            ) AS inventory_gib
        FROM ({each_node}) j
        LEFT JOIN {model_parts(scope)} m ON placed_key = part_of
        LEFT JOIN {sized_nodes(scope)} n ON placed_cluster = n.cluster AND placed_node = n.node
        GROUP BY {keys}, part_model, part, low_gib, high_gib"""
    low = "part * coalesce(inventory_gib, m.low_gib)"
    doubt = "CASE WHEN inventory_gib IS NULL THEN part * (m.high_gib - m.low_gib) ELSE 0 END"
    lowest = f"CASE WHEN count({low}) = count(*) THEN sum({low}) END"
    return f"""(
        SELECT {keys}, {", ".join(f"max(node_{name}) AS node_{name}" for name in totals)},
            max(node_gpu_price) AS node_gpu_price,
            {lowest} AS low_gib, {lowest} + coalesce(min(nullif({doubt}, 0)), 0) AS next_gib,
            {lowest} + max({doubt}) AS third_gib, {lowest} + sum({doubt}) AS high_gib
        FROM ({each_model}) m GROUP BY {keys})"""
