"""The ledger: each allocated hour falls in one cell and on at most one line."""

from collections.abc import Callable
from dataclasses import dataclass

from nodewise.domain.causes import CAUSE, SITE_FAULT
from nodewise.domain.sql import literal, seconds
from nodewise.domain.states import OUTCOMES
from nodewise.marts.endings import with_kind
from nodewise.marts.energy import with_own_energy
from nodewise.marts.model import Model
from nodewise.query.relation import Relation
from nodewise.query.scope import Scope

# Each with its meaning, for an amount such as "GPU-hours".
_USES = {
    "busy": "The {} in use",
    "idle": "The {} known not to be in use",
    "unmeasured": "The {} whose use is unknown",
}
_LINES = {
    "wasted": "All {} of failed jobs, and the idle ones of jobs under `waste.low_use_share`",
    "possibly_lost": "The {} of jobs that timed out, less those already wasted",
    "headroom": "The idle {} of the other jobs",
}
USES, LINES = tuple(_USES), tuple(_LINES)


@dataclass(frozen=True)
class Resource:
    """Something that jobs hold by the hour.

    Attributes:
        hours: The column with its hours, which also ends the keys of its figures.
        noun: What those hours are called.
        mean_use: SQL for the mean share in use.
        most_use: SQL for the highest that the mean can be, given what is known.
    """

    hours: str
    noun: str
    mean_use: str
    most_use: str

    @property
    def heading(self) -> str:
        """The noun at the start of a title."""
        return self.noun[0].upper() + self.noun[1:]


# Not least(), which would turn an unknown into 1.
_CPU_RATIO = "cpu_used_s / nullif(cpus * elapsed_s, 0)"
CPU_USE = f"CASE WHEN {_CPU_RATIO} > 1 THEN 1 ELSE {_CPU_RATIO} END"

GPUS = Resource("gpu_hours", "GPU-hours", "gpu_util", "coalesce(gpu_util, gpu_util_peak)")
CORES = Resource("core_hours", "core-hours", CPU_USE, CPU_USE)

# Joules over the whole attempt become kWh in its selected hours. Slurm reports 0 without a meter.
_SELECTED_KWH = "hours / nullif(elapsed_s, 0) / 1000"
_NOUNS = {GPUS.hours: GPUS.noun, CORES.hours: CORES.noun, "cost": "priced hours"}
_UNKNOWN_GPUS = "gpus IS NULL AND hours > 0 AND cpus > 0"
# Gives the SQL for a job's value: the value itself, or its sum in a group.
_Summed = Callable[[str], str]


def _with_shares(scope: Scope, jobs: object, *, metered: bool = True) -> Relation:
    """Idle hours are `low` in a job under the limit of low use, and `spare` in any other."""
    limit = literal(scope.settings.waste.low_use_share)
    shares = {
        f"{part}_{resource}_share": share
        for resource, most in (("gpu", "gpu_most"), ("core", "core_mean"))
        for part, share in {
            "busy": f"coalesce({resource}_mean, 0)",
            "unmeasured": f"CASE WHEN {resource}_mean IS NULL THEN coalesce({most}, 1) ELSE 0 END",
            "low": f"CASE WHEN {most} < {limit} THEN 1 - {most} ELSE 0 END",
            "spare": f"CASE WHEN {most} >= {limit} THEN 1 - {most} ELSE 0 END",
        }.items()
    }
    return (
        Relation.of("metered", with_own_energy(scope, str(jobs), metered=metered))
        .adding(
            "used",
            on_gpus="gpus > 0",
            gpu_mean=GPUS.mean_use,
            gpu_most=GPUS.most_use,
            core_mean=CORES.mean_use,
            energy_kwh=f"coalesce(own_energy_j, nullif(gpu_energy_j, 0)) * {_SELECTED_KWH}",
        )
        .adding("shared", **shares)
    )


def _amount(amount: str, part: str, summed: _Summed) -> str:
    """Returns an amount, or a part of it by use. Cost and energy follow what is paid for."""
    if amount == "cost":
        gpus, cores = (_amount(resource.hours, part, summed) for resource in (GPUS, CORES))
        return f"CASE WHEN on_gpus THEN {gpus} * gpu_price ELSE {cores} * core_price END"
    if not part:
        return summed(amount)
    if amount == "energy_kwh":
        share = f"CASE WHEN on_gpus THEN {part}_gpu_share ELSE {part}_core_share END"
        return summed(f"{amount} * {share}")
    return summed(f"{amount} * {part}_{amount.removesuffix('_hours')}_share")


def _line(line: str, amount: str, summed: _Summed) -> str:
    whole, low, spare = (_amount(amount, part, summed) for part in ("", "low", "spare"))
    return {
        "idle": f"({low} + {spare})",
        "wasted": f"CASE WHEN outcome = 'failed' THEN {whole} ELSE {low} END",
        "possibly_lost": f"CASE WHEN outcome = 'timed_out' THEN {whole} - {low} ELSE 0 * {low} END",
        "headroom": f"CASE WHEN outcome IN ('failed', 'timed_out') THEN 0 ELSE 1 END * {spare}",
    }[line]


def with_ledger(scope: Scope, jobs: str, *, metered: bool = True) -> str:
    """Returns `jobs` with each one's `LINE_cost` for `LINES` and, if `metered`, `own_energy_j`."""
    prices = scope.hourly_prices()
    lines = {f"{line}_cost": _line(line, "cost", lambda value: f"({value})") for line in LINES}
    shared = _with_shares(scope, jobs, metered=metered)
    return str(shared.adding("priced", **prices).adding("on_lines", **lines))


def _with_endings(scope: Scope, jobs: str) -> Relation:
    early = literal(60.0 * scope.settings.failures.early_minutes)
    return _with_shares(scope, with_kind(scope, jobs)).adding(
        "explained", cause=CAUSE, is_early=f"elapsed_s <= {early}"
    )


JOB_HOURS = Model("hours", _with_endings, ("state", "on_gpus"), fine_keys=("kind", "cause"))
_define = JOB_HOURS.define


def _summed(value: str) -> str:
    return JOB_HOURS.part(f"sum({value})")


def _define_amount(amount: str, noun: str) -> None:
    whole = _amount(amount, "", _summed)
    held = _define(amount, f"sum({whole})", f"The {noun} that jobs held")
    sums = {use: f"sum({_amount(amount, use, _summed)})" for use in ("busy", "unmeasured")}
    sums |= {line: f"sum({_line(line, amount, _summed)})" for line in ("idle", *LINES)}
    is_measured = f"{sums['busy']} + {sums['idle']} > 0 OR {held} = 0"
    sums["headroom"] = f"CASE WHEN {is_measured} THEN {sums['headroom']} END"
    for name, meaning in (_USES | _LINES).items():
        _define(f"{name}_{amount}", sums[name], meaning.format(noun))
    for outcome in OUTCOMES:
        # Zero if no job has the outcome, but unknown if some do and their amounts are unknown.
        _define(
            f"{outcome}_{amount}",
            f"""CASE WHEN bool_or(outcome = '{outcome}')
                THEN sum(CASE WHEN outcome = '{outcome}' THEN {whole} END) ELSE 0 * {held} END""",
            f"The {noun} of jobs whose outcome is `{outcome}`, wherever they ended",
        )


_define("jobs", JOB_HOURS.count(), "The attempts that ran in the selection, or only waited in it")
_define("run_hours", JOB_HOURS.sum("hours"), "Their run time")
for _name, _noun in _NOUNS.items():
    _define_amount(_name, _noun)
for _prefix, _cost in (
    ("", _amount("cost", "", _summed)),
    ("wasted_", _line("wasted", "cost", _summed)),
):
    _define(
        f"{_prefix}gpu_cost",
        f"sum(CASE WHEN on_gpus THEN {_cost} WHEN NOT on_gpus THEN 0 END)",
        f"The part of `{_prefix}cost` that is for GPUs",
    )
    _define(
        f"{_prefix}core_cost",
        f"sum(CASE WHEN on_gpus THEN 0 ELSE {_cost} END)",
        f"The part of `{_prefix}cost` that is for the cores of jobs without GPUs",
    )
for _name, _noun in _NOUNS.items():
    _refunded = _amount(_name, "", lambda it: _summed(f"{it} * CAST({SITE_FAULT} AS INTEGER)"))
    _refunded = _define(
        f"refunded_{_name}", f"sum({_refunded})", f"The {_noun} of jobs that a node's fault ended"
    )
    _define(
        f"own_wasted_{_name}",
        f"({JOB_HOURS.measures[f'wasted_{_name}'].sql}) - {_refunded}",
        f"`wasted_{_name}` less `refunded_{_name}`. People are ranked by it",
    )
_define(
    "charged_cost",
    " - ".join(f"({JOB_HOURS.measures[name].sql})" for name in ("cost", "refunded_cost")),
    "`cost` less `refunded_cost`",
)
JOB_HOURS.define_ratio("wasted_cost_share", "wasted_cost", "cost")

_define("energy_kwh", JOB_HOURS.sum("energy_kwh"), "The jobs' share of their nodes' energy")
_define(
    "gpu_energy_kwh",
    JOB_HOURS.sum(f"nullif(gpu_energy_j, 0) * {_SELECTED_KWH}"),
    "The energy that their GPUs drew",
)
for _name in LINES:
    _define(
        f"{_name}_energy_kwh",
        f"sum({_line(_name, 'energy_kwh', _summed)})",
        f"The energy of the hours in `{_name}_cost`",
    )
for _prefix, _kwh in (
    ("", _summed("energy_kwh")),
    ("wasted_", _line("wasted", "energy_kwh", _summed)),
):
    _OF_ENERGY = f"of `{_prefix}energy_kwh`, times `energy.pue`"
    _define(f"{_prefix}energy_cost", f"sum({_kwh} * kwh_price)", f"The price {_OF_ENERGY}")
    _define(f"{_prefix}carbon_kg", f"sum({_kwh} * kwh_carbon_kg)", f"The emissions {_OF_ENERGY}")

_define("ended_jobs", JOB_HOURS.count(among="ended"), "The attempts that ended in the selection")
for _name in ("completed", "failed", "timed_out", "cancelled"):
    _define(
        f"{_name}_jobs",
        JOB_HOURS.count(among=f"ended AND outcome = '{_name}'"),
        f"Those of `ended_jobs` whose outcome is `{_name}`",
    )
_define(
    "refunded_jobs",
    JOB_HOURS.count(SITE_FAULT, "ended"),
    "Those of `failed_jobs` that a node's fault ended",
)
JOB_HOURS.define_ratio("failure_rate", "failed_jobs", "ended_jobs")
JOB_HOURS.define_ratio("timeout_rate", "timed_out_jobs", "ended_jobs")
_FAILED_HERE = "ended AND outcome = 'failed'"
_define(
    "elapsed_known_failed_jobs",
    JOB_HOURS.count("elapsed_s IS NOT NULL", _FAILED_HERE),
    "Those of `failed_jobs` whose run time is known",
)
_define(
    "early_failed_jobs",
    JOB_HOURS.count("is_early", _FAILED_HERE),
    "Those of `failed_jobs` that ran for at most `failures.early_minutes`",
)
JOB_HOURS.define_ratio("early_failure_share", "early_failed_jobs", "elapsed_known_failed_jobs")


def _mean_elapsed(among: str) -> str:
    timed = JOB_HOURS.count("elapsed_s IS NOT NULL", among)
    return f"{JOB_HOURS.sum('elapsed_s', among)} / nullif({timed}, 0)"


_define("failed_mean_elapsed_s", _mean_elapsed(_FAILED_HERE), "The mean run time of `failed_jobs`")
for _hours in ("gpu_hours", "core_hours"):
    _holders = JOB_HOURS.count(f"{_hours} IS NOT NULL", "counted AND outcome = 'failed'")
    _define(
        f"failed_mean_{_hours}",
        f"({JOB_HOURS.measures[f'failed_{_hours}'].sql}) / nullif({_holders}, 0)",
        f"`failed_{_hours}` over the jobs that held them",
    )
_define(
    "failed_cpu_used_s",
    JOB_HOURS.sum("cpu_used_s", _FAILED_HERE),
    "The CPU time `failed_jobs` used",
)

_HELD_FROM = "coalesce(started_at, ended_at, submitted_at)"
_IS_MEASURED = "gpu_hours > 0 AND gpu_most IS NOT NULL"
_define("measured_gpu_hours", JOB_HOURS.sum(f"CASE WHEN {_IS_MEASURED} THEN gpu_hours END"),
        "The GPU-hours of jobs whose mean or peak GPU use is known")  # fmt: skip
# What the answers need besides, and do not show under these names.
for _name, _sql in {
    "gpu_measured_jobs": JOB_HOURS.count(_IS_MEASURED),
    "peak_only_jobs": JOB_HOURS.count(f"{_IS_MEASURED} AND gpu_util IS NULL"),
    "idle_gpu_cost": f"sum({_line('idle', GPUS.hours, _summed)} * gpu_price)",
    **{
        f"{use}_gpu_cost": f"sum({_amount(GPUS.hours, use, _summed)} * gpu_price)"
        for use in ("busy", "unmeasured")
    },
    "node_failures": JOB_HOURS.count(among="counted AND state = 'NODE_FAIL'"),
    "uncounted_jobs": JOB_HOURS.count(
        """CASE WHEN on_gpus THEN gpu_hours ELSE core_hours END IS NULL
        AND (hours IS NULL OR hours > 0)"""
    ),
    "assumed_gpus_jobs": JOB_HOURS.count("array_contains(assumed, 'gpus') AND hours > 0"),
    "with_gpus_jobs": JOB_HOURS.count("gpus > 0 AND hours > 0"),
    "unknown_gpus_jobs": JOB_HOURS.count(_UNKNOWN_GPUS),
    "unknown_in_gpu_partition_jobs": JOB_HOURS.count(
        _UNKNOWN_GPUS, "counted AND instr(lower(partition_name), 'gpu') > 0"
    ),
    **{
        f"metered_{hours}": JOB_HOURS.sum(f"CASE WHEN energy_kwh IS NOT NULL THEN {hours} END")
        for hours in (GPUS.hours, CORES.hours)
    },
    "first_gpu_key": "min(gpu_key)",
    "first_begin_s": f"min({JOB_HOURS.part('min(begin_s)')})",
    "last_end_s": f"max({JOB_HOURS.part('max(end_s)')})",
    "first_held_s": seconds(f"min({JOB_HOURS.part(f'min({_HELD_FROM})')})"),
    "last_start_s": seconds(f"max({JOB_HOURS.part('max(started_at)')})"),
    "ended_mean_elapsed_s": _mean_elapsed("ended"),
    "ended_cpu_used_s": JOB_HOURS.sum("cpu_used_s", "ended"),
    "named_users": "count(DISTINCT user_name)",
    "ended_users": "count(DISTINCT CASE WHEN ended THEN user_name END)",
    "submit_known_jobs": JOB_HOURS.count("submitted_at IS NOT NULL", "ended"),
    "cores_known_jobs": JOB_HOURS.count("cpus IS NOT NULL", "ended"),
    "undated_failed_jobs": JOB_HOURS.count("ended_at IS NULL", _FAILED_HERE),
    "coded_failed_jobs": JOB_HOURS.count(
        "coalesce(exit_code, exit_signal) IS NOT NULL", _FAILED_HERE
    ),
    "billed_jobs": JOB_HOURS.count("billing > 0"),
    "undated_jobs": JOB_HOURS.count("observed_at IS NULL"),
    "one_model_jobs": JOB_HOURS.count("gpu_model IS NOT NULL AND gpus_by_model IS NULL"),
    "mean_gpu_use": JOB_HOURS.mean("gpu_util", "gpu_hours"),
    "first_start_s": seconds(f"min({JOB_HOURS.part('min(started_at)')})"),
    "last_seen_s": seconds(f"max({JOB_HOURS.part('max(coalesce(observed_at, ended_at))')})"),
}.items():
    _define(_name, _sql)

# For comparing people, against whom the site's faults are not held.
JOB_HOURS.define_ratio("own_wasted_cost_share", "own_wasted_cost", "charged_cost")
_FAILED, _ENDED, _REFUNDED = (
    JOB_HOURS.measures[f"{it}_jobs"].sql for it in ("failed", "ended", "refunded")
)
_define("own_failure_rate", f"({_FAILED} - {_REFUNDED}) / nullif({_ENDED} - {_REFUNDED}, 0)")
_define(
    "billing_hours",
    f"""CASE WHEN {JOB_HOURS.count("billing IS NULL AND hours > 0", "TRUE")} = 0
        THEN coalesce({JOB_HOURS.sum("billing * hours")}, 0) END""",
)
