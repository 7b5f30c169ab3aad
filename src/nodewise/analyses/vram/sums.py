"""The GPU jobs that the VRAM analysis counts, and the figures of any group of them."""

from nodewise.analyses.rankings import RankedJobs, aggregates, sum_where, weighted_mean
from nodewise.analyses.smaller_gpus import with_smaller_gpu
from nodewise.domain.scope import Scope

MEANS = (
    "requested_vram_gib",
    "allocated_vram_gib",
    "used_vram_gib",
    "allocated_vram_efficiency",
    "requested_vram_efficiency",
    "ram_efficiency",
    "cpu_efficiency",
    "time_efficiency",
)
SCORES = ("allocated_vram_score", "requested_vram_score")
PER_JOB = (
    "gpus",
    "gpu_hours",
    "vram_gib_hours",
    *MEANS,
    *SCORES,
    "vram_band",
    "allocated_vram_inferred",
    "smaller_gpu",
)
USED_NONE = "used_vram_gib = 0"

_FITS = "CASE WHEN allocated_vram_efficiency IS NOT NULL THEN smaller_gpu IS NOT NULL END"
SUMS = aggregates(
    {
        "jobs": "count(*)",
        "measured_jobs": "count(used_vram_gib)",
        "gpu_hours": "sum(gpu_hours)",
        "vram_gib_hours": "sum(vram_gib_hours)",
        "vram_coverage": "coalesce(sum(CASE WHEN allocated_vram_efficiency IS NOT NULL "
        "THEN gpu_hours END), 0) / nullif(sum(gpu_hours), 0)",
        **{name: weighted_mean(name, "vram_gib_hours") for name in MEANS},
        **{name: f"sum({name})" for name in SCORES},
        **{f"mean_{name}": weighted_mean(name, "vram_gib_hours") for name in SCORES},
        "no_vram_jobs": sum_where(USED_NONE, "1"),
        "no_vram_gpu_hours": sum_where(USED_NONE, "gpu_hours"),
        "no_vram_gib_hours": sum_where(USED_NONE, "vram_gib_hours"),
        "no_vram_cost": sum_where(USED_NONE, "cost"),
        "fitting_jobs": sum_where(_FITS, "1"),
        "freed_gpu_hours": sum_where(_FITS, "gpu_hours"),
    }
)


def gpu_jobs(scope: Scope) -> RankedJobs:
    """Returns the selected GPU jobs that rankings count."""
    columns = (*PER_JOB, "gpu_key", "cost", "smaller_gpu_gib", "smaller_gpu_price")
    return RankedJobs(scope, "gpus > 0", columns, lambda jobs: with_smaller_gpu(scope, jobs))
