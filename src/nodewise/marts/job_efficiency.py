"""The measures of how much of their GPUs, cores, RAM and time limits ranked jobs used."""

from nodewise.domain.sql import literal
from nodewise.marts.efficiency_rules import RULES, rated_jobs, settings_of
from nodewise.marts.job_metrics import rounded
from nodewise.marts.ranked_jobs import RankedModel, if_known, is_exempt
from nodewise.query.relation import Relation
from nodewise.query.scope import Scope

DECILES = 10
# What a rule's column says of a job that the rule is about: one more than whether it breaks it.
UNTOLD, BREAKS = 0, 2
# For each resource: its name in prose, a job's efficiency, the job's weight, and the data it needs.
RESOURCES = {
    "gpu": ("GPUs", "CASE WHEN on_gpus THEN gpu_use END", "gpu_hours", "gpu_use"),
    "cpu": ("cores", "cpu_use", "core_hours", "cpu_use"),
    "ram": ("RAM", "ram_efficiency", "ram_gib_hours", "ram_use"),
    "time": (
        "time limits",
        "CASE WHEN ran_its_course THEN time_efficiency END",
        "CASE WHEN ran_its_course THEN hours END",
        "time_limit",
    ),
}
_DECILES = {
    f"{name}_decile": f"""CASE WHEN ({value}) IS NOT NULL THEN
        CAST(least(floor({rounded(f"({value}) * {DECILES}", 9)}), {DECILES - 1}) AS TINYINT) END"""
    for name, (_, value, _, _) in RESOURCES.items()
}
_KEPT = (
    "node_count", "mem_bytes", "gpu_idle_s", "gpu_use", "cpu_use", "ram_efficiency",
    "time_efficiency", "gpus_per_node", "cpus_per_node", "mem_bytes_per_node", "node_cpus_per_gpu",
    "running_at", "ran_its_course", "is_peak_only", "has_low_gpu_use", "has_low_cpu_use", *RULES,
    *_DECILES,
)  # fmt: skip


def _judged(scope: Scope, jobs: str) -> Relation:
    low, verdicts = literal(scope.settings.waste.low_use_share), {}
    for key, rule in RULES.items():
        check = rule.check(scope.settings.efficiency)
        verdicts[key] = f"""CASE WHEN {check.among} AND NOT {is_exempt(settings_of(scope, key))}
            THEN CAST(coalesce(CAST({check.breaks} AS INTEGER) + 1, {UNTOLD}) AS TINYINT) END"""
    return (
        rated_jobs(scope, jobs)
        .adding(
            "judged",
            ran_its_course="state IN ('COMPLETED', 'TIMEOUT')",
            is_peak_only="gpu_util IS NULL AND gpu_use IS NOT NULL",
            has_low_gpu_use=f"gpu_use < {low}",
            has_low_cpu_use=f"cpu_use < {low}",
            **verdicts,
        )
        .adding("in_deciles", **_DECILES)
    )


EFFICIENCY = RankedModel(
    "efficiency",
    ("ranked_jobs", "The `jobs` that ran for `efficiency.min_minutes`, unless exempt or refunded"),
    "is_job",
    _judged,
    _KEPT,
    ("ram_gib_hours",),
    keys=("on_gpus",),
)
_define, _sum = EFFICIENCY.define, EFFICIENCY.sum


def _cost(gpu_hours: str, core_hours: str) -> str:
    gpus, cores = (EFFICIENCY.part(f"sum({hours})") for hours in (gpu_hours, core_hours))
    return f"sum(CASE WHEN on_gpus THEN {gpus} * gpu_price ELSE {cores} * core_price END)"


_define("ranked_core_hours", _sum("core_hours"), "The core-hours of `ranked_jobs`")
for _name, (_words, _value, _weight, _) in RESOURCES.items():
    _define(
        f"{_name}_efficiency",
        EFFICIENCY.mean(_value, _weight),
        f"The share of their {_words} that `ranked_jobs` used",
    )
    _known = _sum(f"CASE WHEN ({_value}) IS NOT NULL THEN {_weight} END")
    _define(
        f"{_name}_coverage",
        f"coalesce({_known}, 0) / nullif({_sum(_weight)}, 0)",
        f"The share of their hours on which `{_name}_efficiency` rests",
    )
_define(
    "gpu_peak_only_share",
    f"{EFFICIENCY.where('is_peak_only', 'gpu_hours')} / nullif({_sum('gpu_hours')}, 0)",
    "The share of `ranked_gpu_hours` for which only a peak is known",
)
_IDLE_GPUS = if_known("has_low_gpu_use", "gpu_hours * (1 - gpu_use)")
_IDLE_CORES = if_known("has_low_cpu_use", "core_hours * (1 - cpu_use)")
_LOW = "of `ranked_jobs` under `waste.low_use_share`"
_define("low_use_gpu_hours", _sum(_IDLE_GPUS), f"The idle GPU-hours {_LOW}")
_define("low_use_core_hours", _sum(_IDLE_CORES), f"The idle core-hours {_LOW}")
_IDLE_COST = _cost(_IDLE_GPUS, _IDLE_CORES)
_define(
    "low_use_cost",
    f"""CASE WHEN {_sum("gpu_hours")} > 0 AND {_sum(_IDLE_GPUS)} IS NULL
        THEN nullif({_IDLE_COST}, 0) ELSE {_IDLE_COST} END""",
    f"The cost of the idle hours {_LOW}; unknown if there are none and no GPU is measured",
)
_define("gpu_cost_lead", _cost("gpu_hours", "-core_hours"))
for _name, (_, _, _weight, _) in RESOURCES.items():
    _tenths = (_sum(f"CASE WHEN {_name}_decile = {n} THEN {_weight} END") for n in range(DECILES))
    _define(f"{_name}_hours_by_decile", f"[{', '.join(_tenths)}]")
