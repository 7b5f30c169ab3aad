"""The efficiency rules, which follow those of Princeton's Job Defense Shield."""

from collections.abc import Callable
from dataclasses import dataclass

from nodewise.domain.settings.efficiency import Efficiency
from nodewise.domain.settings.efficiency import Rule as RuleSettings
from nodewise.domain.sql import literal, lookup
from nodewise.domain.units import GIB
from nodewise.marts.job_metrics import rounded, with_metrics
from nodewise.marts.ledger import CPU_USE, GPUS
from nodewise.marts.placements import TOTALS, requests_made
from nodewise.marts.smaller_gpus import FITS_SMALLER, smallest_fit
from nodewise.query.relation import Relation
from nodewise.query.scope import Scope

_HOLDS_GPUS, _NO_GPUS = "on_gpus", "NOT on_gpus"
_TELEMETRY = "GPU use, from Prometheus or the jobs' records"
_BUSY_CORES = "cpu_use * cpus"
# From this many busy cores a job is doing something, however many it holds.
_WORKING = 0.5
# A serial program's helper threads add a little to its one core.
_SERIAL = 1.05


@dataclass(frozen=True)
class Check:
    """A rule's test of one job, as SQL over `rated_jobs`.

    Besides `among` and `breaks`, it may read only the columns that `job_efficiency` keeps.

    Attributes:
        among: The jobs that the rule is about.
        breaks: Whether such a job breaks it; null if that cannot be told.
        hours: What the job adds to its user's hours if it does.
        use: The efficiency that is shown as evidence.
        weight: The job's weight in the mean of `use`.
        mean_below: List a user only if the mean over all their jobs, good ones too, is below this.
        is_about_now: Whether it passes over running jobs that no source has seen lately.
    """

    among: str
    breaks: str
    hours: str
    use: str
    weight: str
    mean_below: float | None = None
    is_about_now: bool = False


_Checker = Callable[[Efficiency], Check]


@dataclass(frozen=True)
class Rule:
    """One way to waste an allocation.

    Attributes:
        key: Its name, and that of its settings under `[efficiency]`.
        title: What the user did.
        counts: What its hours are.
        advice: What the user can do about it.
        needs: The data without which it cannot be checked.
        check: Gives its test under some settings.
    """

    key: str
    title: str
    counts: str
    advice: str
    needs: str
    check: _Checker


RULES: dict[str, Rule] = {}


def _rule(title: str, counts: str, needs: str) -> Callable[[_Checker], None]:
    """Lists a rule. Its function's name is its key, and the docstring its advice."""

    def listed(check: _Checker) -> None:
        key = check.__name__.lstrip("_")
        RULES[key] = Rule(key, title, counts, str(check.__doc__), needs, check)

    return listed


def settings_of(scope: Scope, key: str) -> RuleSettings:
    """Returns a rule's section of the settings."""
    settings: RuleSettings = getattr(scope.settings.efficiency, key)
    return settings


def rated_jobs(scope: Scope, jobs: str) -> Relation:
    """Returns some of a scope's jobs with the columns that rules read.

    A node holds what the inventory says, or else the most that a job in the partition got of one.
    """
    per_node, partition = {}, "concat(cluster, ' ', coalesce(partition_name, ''))"
    for total in TOTALS:
        most: dict[str, float] = {}
        for row in (row for row in requests_made(scope.engine) if row[total] is not None):
            name = f"{row['cluster']} {row['partition_name']}"
            most[name] = max(most.get(name, 0.0), row[total])
        listed = f"node_{total} / nullif(node_count, 0)"
        per_node[f"{total}_per_node"] = f"coalesce({listed}, {lookup(partition, most)})"
    measured = with_metrics(scope, jobs, requests=False, among=scope.jobs)
    return Relation.of("measured", measured).adding(
        "rated",
        on_gpus="coalesce(gpus > 0, FALSE)",
        gpu_use=GPUS.most_use,
        cpu_use=CPU_USE,
        ram_gib_hours=f"mem_bytes / {GIB} * hours",
        running_at="CASE WHEN state = 'RUNNING' THEN observed_at END",
        fit=smallest_fit(scope),
        node_cpus_per_gpu="node_cpus / nullif(node_gpus, 0)",
        **per_node,
    )


def _both(first: str, second: str) -> str:
    """Returns a condition that both hold, which is unknown if either is."""
    return (
        f"CASE WHEN ({first}) IS NOT NULL AND ({second}) IS NOT NULL THEN {first} AND {second} END"
    )


def nodes_needed(gpus: float | None = None, cores: float | None = None) -> str:
    """Returns SQL for the fewest nodes that hold a job, given any stated size of a node."""
    most = f"""greatest(
        nullif(gpus, 0) / nullif(coalesce({literal(gpus)}, gpus_per_node), 0),
        {"NULL" if gpus else f"cpus / nullif(coalesce({literal(cores)}, cpus_per_node), 0)"},
        {"NULL" if gpus or cores else "mem_bytes / nullif(mem_bytes_per_node, 0)"})"""
    return f"ceil({rounded(most, 9)})"


def _time_limit(among: str, hours: str, max_share: float) -> Check:
    """Returns the test for completed jobs that ran for little of their limits."""
    limit_hours = f"{hours} / nullif(time_efficiency, 0)"
    return Check(
        among=f"{among} AND state = 'COMPLETED'",
        breaks=f"time_efficiency < {literal(max_share)}",
        hours=f"{limit_hours} - {hours}",
        use="time_efficiency",
        weight=limit_hours,
        mean_below=max_share,
    )


@_rule(
    "Running with idle GPUs",
    "idle GPU-hours",
    "the GPU use of running jobs, which `nodewise sync` takes from Prometheus",
)
def _gpu_idle_now(settings: Efficiency) -> Check:
    """Check that the job is still working, and cancel it if not."""
    limits = settings.gpu_idle_now
    idle_s = (
        "coalesce(gpu_idle_s, CASE WHEN gpu_use = 0 THEN elapsed_s WHEN gpu_use > 0 THEN 0 END)"
    )
    return Check(
        among=f"{_HOLDS_GPUS} AND state = 'RUNNING'",
        breaks=f"{idle_s} >= {literal(max(limits.min_idle_minutes * 60.0, 1.0))}",
        hours=f"least(gpu_hours, gpus * {idle_s} / 3600)",
        use="gpu_use",
        weight="gpu_hours",
        is_about_now=True,
    )


@_rule("GPUs never used", "GPU-hours", _TELEMETRY)
def _gpu_zero_use(_: Efficiency) -> Check:
    """Check that the code is built for GPUs and finds them, or ask for none."""
    return Check(_HOLDS_GPUS, "gpu_use = 0", "gpu_hours", "gpu_use", "gpu_hours")


@_rule("Low GPU use", "idle GPU-hours", _TELEMETRY)
def _gpu_low_use(settings: Efficiency) -> Check:
    """Load data with more workers, use larger batches, or ask for fewer GPUs."""
    low = settings.gpu_low_use.max_share
    idle_hours = "gpu_hours * (1 - gpu_use)"
    return Check(_HOLDS_GPUS, f"gpu_use < {literal(low)}", idle_hours, "gpu_use", "gpu_hours", low)


@_rule("A larger GPU than needed", "GPU-hours", "GPU and VRAM use, and the GPU's size")
def _gpu_too_powerful(settings: Efficiency) -> Check:
    """Ask for the smaller model that `nodewise vram` names."""
    low = settings.gpu_too_powerful.max_share
    breaks = _both(f"gpu_use < {literal(low)}", FITS_SMALLER)
    return Check("gpus = 1", breaks, "gpu_hours", "gpu_use", "gpu_hours")


@_rule(
    "Too many cores per GPU",
    "excess core-hours",
    "CPU use, and an inventory or the setting cores_per_gpu",
)
def _gpu_excess_cores(settings: Efficiency) -> Check:
    """Ask for fewer cores, so that other jobs can use the node's other GPUs."""
    limits = settings.gpu_excess_cores
    fair = f"gpus * coalesce({literal(limits.cores_per_gpu)}, node_cpus_per_gpu)"
    return Check(
        among=_HOLDS_GPUS,
        breaks=_both(f"cpus > ceil({rounded(fair, 9)})", f"cpu_use < {literal(limits.max_share)}"),
        hours=f"(cpus - {fair}) * hours",
        use="cpu_use",
        weight="core_hours",
    )


@_rule(
    "Too much RAM per GPU", "GPU-hours", "RAM use, and an inventory or the setting ram_gib_per_gpu"
)
def _gpu_excess_ram(settings: Efficiency) -> Check:
    """Ask for less RAM, so that other jobs can use the node's other GPUs."""
    limits = settings.gpu_excess_ram
    stated = literal(limits.ram_gib_per_gpu and float(limits.ram_gib_per_gpu * GIB))
    fair = f"gpus * coalesce({stated}, node_mem_bytes / nullif(node_gpus, 0))"
    return Check(
        among=_HOLDS_GPUS,
        breaks=_both(f"mem_bytes > ceil({fair})", f"ram_efficiency < {literal(limits.max_share)}"),
        hours="gpu_hours",
        use="ram_efficiency",
        weight="ram_gib_hours",
    )


@_rule("GPUs on too many nodes", "GPU-hours", "NNodes")
def _gpu_spread(settings: Efficiency) -> Check:
    """Ask for the fewest nodes that hold the GPUs."""
    needed = nodes_needed(gpus=settings.gpu_spread.gpus_per_node)
    share = f"{needed} / nullif(node_count, 0)"
    return Check(_HOLDS_GPUS, f"node_count > {needed}", "gpu_hours", share, "gpu_hours")


@_rule("GPU time limits too long", "unused GPU-hours", "time limits")
def _gpu_time_limit(settings: Efficiency) -> Check:
    """Lower the time limit: shorter jobs start sooner."""
    low = settings.gpu_time_limit.max_share
    return _time_limit(_HOLDS_GPUS, "gpu_hours", low)


@_rule("Cores never used", "core-hours", "CPU use")
def _cpu_zero_use(settings: Efficiency) -> Check:
    """Check that the program starts, and is not waiting for input."""
    low = literal(settings.cpu_zero_use.max_share)
    idle = f"cpu_use < {low} AND {_BUSY_CORES} < {_WORKING}"
    return Check(_NO_GPUS, idle, "core_hours", "cpu_use", "core_hours")


@_rule("Low CPU use", "idle core-hours", "CPU use")
def _cpu_low_use(settings: Efficiency) -> Check:
    """Time the program on fewer cores, and ask for as many as it gains from."""
    low = settings.cpu_low_use.max_share
    idle_hours = "core_hours * (1 - cpu_use)"
    return Check(_NO_GPUS, f"cpu_use < {literal(low)}", idle_hours, "cpu_use", "core_hours", low)


@_rule("Too much RAM", "unused GiB-hours", "RAM use")
def _cpu_excess_ram(settings: Efficiency) -> Check:
    """Lower the RAM to a little above the peak."""
    low = settings.cpu_excess_ram.max_share
    return Check(
        among=_NO_GPUS,
        breaks=f"ram_efficiency < {literal(low)}",
        hours="ram_gib_hours * (1 - ram_efficiency)",
        use="ram_efficiency",
        weight="ram_gib_hours",
        mean_below=low,
    )


@_rule("Serial on many cores", "excess core-hours", "CPU use")
def _cpu_serial(settings: Efficiency) -> Check:
    """Ask for one core, or start the program in parallel."""
    return Check(
        among=f"{_NO_GPUS} AND cpus >= {settings.cpu_serial.min_cores}",
        breaks=f"{_BUSY_CORES} BETWEEN {_WORKING} AND {_SERIAL}",
        hours="(cpus - 1) * hours",
        use="cpu_use",
        weight="core_hours",
    )


@_rule("Cores on too many nodes", "core-hours", "NNodes")
def _cpu_spread(settings: Efficiency) -> Check:
    """Ask for the fewest nodes that hold the tasks."""
    needed = nodes_needed(cores=settings.cpu_spread.cores_per_node)
    share = f"{needed} / nullif(node_count, 0)"
    return Check(_NO_GPUS, f"node_count > {needed}", "core_hours", share, "core_hours")


@_rule("CPU time limits too long", "unused core-hours", "time limits")
def _cpu_time_limit(settings: Efficiency) -> Check:
    """Lower the time limit: shorter jobs start sooner."""
    low = settings.cpu_time_limit.max_share
    return _time_limit(_NO_GPUS, "core_hours", low)
