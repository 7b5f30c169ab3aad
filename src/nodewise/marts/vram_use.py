"""The measures of GPU memory asked for, held and used by ranked jobs, and the worst of them."""

from nodewise.marts.job_metrics import band, rounded, with_metrics
from nodewise.marts.ranked_jobs import BY_CLUSTER, JobList, RankedModel, if_known
from nodewise.marts.smaller_gpus import FITS_SMALLER, smallest_fit
from nodewise.marts.summary import Summary
from nodewise.query.relation import Relation
from nodewise.query.scope import Scope

STEPS = 20
AMOUNTS = ("requested_vram_gib", "allocated_vram_gib", "used_vram_gib")
SCORES = ("allocated_vram_score", "requested_vram_score")
# The columns that have a mean, each with the name of that mean.
MEANS = {
    **{name: name for name in (*AMOUNTS, "allocated_vram_efficiency", "requested_vram_efficiency")},
    **{f"{it}_efficiency": f"gpu_job_{it}_efficiency" for it in ("ram", "cpu", "time")},
}
UNUSED = "unused_vram_gib_hours"
_PER_JOB = (
    "gpus", "gpu_hours", "vram_gib_hours", UNUSED, *MEANS, *SCORES, "allocated_vram_inferred",
)  # fmt: skip
# A mean is of whole jobs' scores, wherever their hours fall.
_WHOLE_SCORES = {f"mean_{it}": f"{it} * elapsed_s / 3600 / nullif(hours, 0)" for it in SCORES}
_USED_NONE = "used_vram_gib = 0"


def _measured(scope: Scope, jobs: str) -> Relation:
    measured = with_metrics(scope, jobs, among=scope.jobs)
    unused = """vram_gib_hours
        * CASE WHEN allocated_vram_efficiency > 1 THEN 0 ELSE 1 - allocated_vram_efficiency END"""
    return Relation.of("measured", measured).adding(
        "fitted", fit=smallest_fit(scope), unused_vram_gib_hours=unused, **_WHOLE_SCORES
    )


VRAM = RankedModel(
    "vram",
    ("ranked_gpu_jobs", "The `ranked_jobs` with GPUs"),
    "has_gpus",
    _measured,
    (*MEANS, *_WHOLE_SCORES, "allocated_vram_inferred", "fit"),
    ("vram_gib_hours", UNUSED, *SCORES),
)
_define, _OWN = VRAM.define, "`ranked_gpu_jobs`"
_NONE, _FITS = f"{_OWN} that used no VRAM", f"{_OWN} that fit a smaller GPU"
_KNOWN = VRAM.sum("CASE WHEN allocated_vram_efficiency IS NOT NULL THEN gpu_hours END")
_UNUSED = VRAM.part(f"sum({if_known(_USED_NONE, 'gpu_hours')})")

_define("measured_jobs", VRAM.count("used_vram_gib IS NOT NULL"), f"The {_OWN} with a known peak")
_define("vram_gib_hours", VRAM.sum("vram_gib_hours"), f"The VRAM that {_OWN} held, by the hour")
_define(
    "measured_vram_gib_hours",
    VRAM.sum(f"CASE WHEN {UNUSED} IS NOT NULL THEN vram_gib_hours END"),
    "The part of `vram_gib_hours` held by jobs with a known peak",
)
_define(UNUSED, VRAM.sum(UNUSED), "The part of `measured_vram_gib_hours` above each job's peak")
_define(
    "vram_coverage",
    f"coalesce({_KNOWN}, 0) / nullif({VRAM.sum('gpu_hours')}, 0)",
    "The share of `ranked_gpu_hours` whose VRAM efficiency is known",
)
for _column, _name in (MEANS | {name: name for name in _WHOLE_SCORES}).items():
    _meaning = f"The mean `{_column.removeprefix('mean_')}` of {_OWN}, weighted by VRAM-hours"
    _define(_name, VRAM.mean(_column, "vram_gib_hours"), _meaning)
for _name in SCORES:
    _define(_name, VRAM.sum(_name), f"The sum of ln(efficiency) times VRAM-hours over {_OWN}")
_define("no_vram_jobs", VRAM.where(_USED_NONE, "1"), f"The {_NONE}")
_define("no_vram_gpu_hours", f"sum({_UNUSED})", f"The GPU-hours of {_NONE}")
_define("no_vram_gib_hours", VRAM.where(_USED_NONE, "vram_gib_hours"), f"The VRAM-hours of {_NONE}")
_define("no_vram_cost", f"sum({_UNUSED} * gpu_price)", f"The cost of {_NONE}")
_define("fitting_jobs", VRAM.where(FITS_SMALLER, "1"), f"The {_FITS}")
_define("fitting_gpu_hours", VRAM.where(FITS_SMALLER, "gpu_hours"), f"The GPU-hours of {_FITS}")
_define("rated_jobs", VRAM.count(f"{UNUSED} IS NOT NULL"))
_define("inferred_jobs", VRAM.where("allocated_vram_inferred", "1"))
_define("unsized_jobs", VRAM.count("allocated_vram_gib IS NULL"))
_define("unknown_request_jobs", VRAM.count("requested_vram_gib IS NULL"))


def _by_step(scope: Scope) -> str:
    # Rounded first, so that 0.35 falls on its own step and not just under it.
    steps = ", ".join(
        f"""CASE WHEN {basis}_vram_efficiency > 1 THEN {STEPS}
            ELSE floor({rounded(f"{basis}_vram_efficiency * {STEPS}", 9)}) END AS {basis}_step"""
        for basis in ("allocated", "requested")
    )
    per_gpu = ", ".join(
        f"""sum({name} / nullif(gpus, 0) * vram_gib_hours) AS {name},
            sum(CASE WHEN {name} IS NOT NULL THEN vram_gib_hours END) AS {name}_weight"""
        for name in AMOUNTS
    )
    return f"""
        SELECT file_id, cluster, {band("allocated_vram_efficiency")} AS vram_band, {steps}, gpu_key,
            fit, round(allocated_vram_gib / nullif(gpus, 0)) AS size, count(*) AS jobs,
            sum(gpu_hours) AS gpu_hours, sum(vram_gib_hours) AS vram_gib_hours, {per_gpu}
        FROM {VRAM.jobs(scope)} j GROUP BY 1, 2, 3, 4, 5, 6, 7, 8"""


# The jobs by band, step of efficiency, size of GPU and smaller GPU.
BY_STEP = Summary("vram-by-step", _by_step, BY_CLUSTER)
MOST_UNUSED = JobList(
    "most-unused-vram", VRAM.jobs, f"{UNUSED} IS NOT NULL", UNUSED, _PER_JOB, "fit"
)
WITHOUT_VRAM = JobList(
    "jobs-without-vram",
    VRAM.jobs,
    _USED_NONE,
    # Those of unknown size come last, by their GPU-hours.
    "coalesce(vram_gib_hours, -1 / nullif(gpu_hours, 0))",
    ("gpus", "gpu_hours", "allocated_vram_gib", "vram_gib_hours"),
    "gpu_key",
)
FITTING = JobList(
    "fitting-jobs",
    VRAM.jobs,
    "fit IS NOT NULL",
    "gpu_hours",
    ("gpus", "gpu_hours", "allocated_vram_gib", "used_vram_gib"),
    "fit",
)
VRAM_SUMMARIES = (
    *VRAM.summaries,
    BY_STEP,
    *(listed.summary for listed in (MOST_UNUSED, WITHOUT_VRAM, FITTING)),
)
