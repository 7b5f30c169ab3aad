"""What an efficiency rule is, and the columns that it may read."""

from collections.abc import Callable
from dataclasses import dataclass

from nodewise.analyses.ledger import CPU_USE, GPUS
from nodewise.analyses.rankings import RankedJobs
from nodewise.analyses.smaller_gpus import with_smaller_gpu
from nodewise.domain.gpus import GIB
from nodewise.domain.scope import Scope
from nodewise.domain.sql import literal


@dataclass(frozen=True)
class Check:
    """A rule's test of one job, as SQL over `COLUMNS`.

    Attributes:
        among: The jobs that the rule is about.
        breaks: Whether such a job breaks it; null if that cannot be told.
        hours: What the job adds to its user's hours if it does.
        use: The efficiency that is shown as evidence.
        weight: The job's weight in the mean of `use`.
        mean_below: List a user only if the mean over all their jobs, good ones too, is below this.
    """

    among: str
    breaks: str
    hours: str
    use: str
    weight: str
    mean_below: float | None = None


@dataclass(frozen=True)
class Rule:
    """One way to waste an allocation.

    Attributes:
        key: Its name, and that of its settings under `[efficiency]`.
        title: What the user did.
        counts: What its hours are.
        advice: What the user can do about it.
        needs: The data without which it cannot be checked.
        check: Gives its test under a selection's settings.
    """

    key: str
    title: str
    counts: str
    advice: str
    needs: str
    check: Callable[[Scope], Check]


def _per_node(total: str) -> str:
    """Returns what one node holds: by the inventory, or else the most that a job got of one."""
    return f"coalesce(node_{total} / nullif(node_count, 0), most_{total}) AS {total}_per_node"


COLUMNS = (
    *("qos", "outcome", "state", "elapsed_s", "node_count", "gpus", "cpus", "mem_bytes"),
    *("hours", "gpu_hours", "core_hours", "cost", "gpu_util", "gpu_idle_s", "smaller_gpu"),
    *("ram_efficiency", "time_efficiency", "node_gpus", "node_cpus", "node_mem_bytes"),
    *(_per_node(total) for total in ("gpus", "cpus", "mem_bytes")),
    f"{GPUS.most_use} AS gpu_use",
    f"{CPU_USE} AS cpu_use",
    f"mem_bytes / {GIB} * hours AS ram_gib_hours",
    "allocated_vram_efficiency IS NOT NULL AS vram_known",
    "observed_at",
)


def rated_jobs(scope: Scope) -> RankedJobs:
    """Returns the selected jobs that rankings count, with `COLUMNS`."""
    most = ", ".join(
        f"max({total} / nullif(node_count, 0)) AS most_{total}"
        for total in ("gpus", "cpus", "mem_bytes")
    )
    shapes = f"""(
        SELECT cluster AS shape_cluster, coalesce(partition_name, '') AS shape_partition, {most}
        FROM {scope.engine.every_job} WHERE {scope.in_cluster} AND elapsed_s > 0 GROUP BY 1, 2)"""

    def extend(metrics: str) -> str:
        return f"""(
            SELECT * FROM {with_smaller_gpu(scope, metrics)} j LEFT JOIN {shapes} s
                ON cluster = shape_cluster AND coalesce(partition_name, '') = shape_partition)"""

    return RankedJobs(scope, "TRUE", COLUMNS, extend)


def both(first: str, second: str) -> str:
    """Returns a condition that both hold, which is unknown if either is."""
    return (
        f"CASE WHEN ({first}) IS NOT NULL AND ({second}) IS NOT NULL THEN {first} AND {second} END"
    )


def nodes_needed(gpus: float | None = None, cores: float | None = None) -> str:
    """Returns SQL for the fewest nodes that hold a job, given any stated size of a node."""
    return f"""ceil(round(greatest(
        nullif(gpus, 0) / nullif(coalesce({literal(gpus)}, gpus_per_node), 0),
        {"NULL" if gpus else f"cpus / nullif(coalesce({literal(cores)}, cpus_per_node), 0)"},
        {"NULL" if gpus or cores else "mem_bytes / nullif(mem_bytes_per_node, 0)"}), 9))"""


def time_limit_check(among: str, hours: str, max_share: float) -> Check:
    """Returns the test for completed jobs that ran for little of their limits."""
    limit_hours = f"{hours} / nullif(time_efficiency, 0)"
    return Check(
        among=f"{among} AND outcome = 'completed'",
        breaks=f"time_efficiency < {literal(max_share)}",
        hours=f"{limit_hours} - {hours}",
        use="time_efficiency",
        weight=limit_hours,
        mean_below=max_share,
    )
