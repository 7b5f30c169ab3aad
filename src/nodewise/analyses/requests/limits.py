"""The limits of partitions and of QOS, read from Slurm's own words for them."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from nodewise.domain.units import size_bytes, time_s

# Slurm's settings of one partition, QOS or cluster, by their names.
Stated = Mapping[str, str]
# Amounts by TRES: `cpu`, `mem` in bytes, `node`, `gres/gpu`, `gres/gpu:a100`.
Tres = Mapping[str, float]


@dataclass(frozen=True)
class Partition:
    """A partition's limits and defaults. An empty list of what it allows allows all."""

    is_default: bool = False
    state: str = "UP"
    qos: str | None = None
    max_time_s: float = math.inf
    default_time_s: float | None = None
    min_nodes: float = 0
    max_nodes: float = math.inf
    max_cpus_per_node: float = math.inf
    max_mem_per_node_bytes: float = math.inf
    max_mem_per_cpu_bytes: float = math.inf
    default_mem_per_node_bytes: float | None = None
    default_mem_per_cpu_bytes: float | None = None
    default_mem_per_gpu_bytes: float | None = None
    default_cpus_per_gpu: float | None = None
    exclusive: bool = False
    allow_accounts: tuple[str, ...] = ()
    deny_accounts: tuple[str, ...] = ()
    allow_qos: tuple[str, ...] = ()
    deny_qos: tuple[str, ...] = ()


@dataclass(frozen=True)
class Qos:
    """What a QOS allows.

    Attributes:
        tres: By Slurm's name for the limit, such as `MaxTRESPU`.
        most_submitted: How many jobs one user can have in the queue.
    """

    name: str
    flags: tuple[str, ...] = ()
    max_time_s: float | None = None
    most_submitted: float | None = None
    tres: Mapping[str, Tres] = field(default_factory=dict)


def has_flag(qos: Iterable[Qos], flag: str) -> bool:
    """Returns whether any of the QOS over a job has a flag."""
    return any(flag in each.flags for each in qos)


def partition_from(stated: Stated, of_cluster: Stated) -> Partition:
    """Returns a partition, with the cluster's memory settings where it has none of its own."""

    def memory(kind: str, per: str) -> float | None:
        has_own = any(_size(stated.get(f"{kind}MemPer{unit}")) for unit in ("Node", "CPU"))
        return _size((stated if has_own else of_cluster).get(f"{kind}MemPer{per}"))

    per_gpu = {**of_cluster, **_pairs(of_cluster.get("JobDefaults"))}
    per_gpu |= _pairs(stated.get("JobDefaults"))
    return Partition(
        is_default=stated.get("Default") == "YES",
        state=stated.get("State") or "UP",
        qos=next(iter(words(stated.get("QoS"))), None),
        max_time_s=time_s(stated.get("MaxTime", "")) or math.inf,
        default_time_s=time_s(stated.get("DefaultTime", "")),
        min_nodes=number(stated.get("MinNodes")) or 0,
        max_nodes=number(stated.get("MaxNodes")) or math.inf,
        max_cpus_per_node=number(stated.get("MaxCPUsPerNode")) or math.inf,
        max_mem_per_node_bytes=memory("Max", "Node") or math.inf,
        max_mem_per_cpu_bytes=memory("Max", "CPU") or math.inf,
        default_mem_per_node_bytes=memory("Def", "Node"),
        default_mem_per_cpu_bytes=memory("Def", "CPU"),
        default_mem_per_gpu_bytes=_size(per_gpu.get("DefMemPerGPU")),
        default_cpus_per_gpu=number(per_gpu.get("DefCpuPerGPU")),
        exclusive=stated.get("OverSubscribe") == "EXCLUSIVE",
        allow_accounts=words(stated.get("AllowAccounts")),
        deny_accounts=words(stated.get("DenyAccounts")),
        allow_qos=words(stated.get("AllowQos")),
        deny_qos=words(stated.get("DenyQos")),
    )


def qos_from(name: str, stated: Stated) -> Qos:
    """Returns a QOS."""
    submitted = [number(text) for key, text in stated.items() if "Submit" in key]
    # With this flag the amounts are percentages of the cluster, which are not judged.
    amounts = {} if "relative" in words(stated.get("Flags")) else stated
    return Qos(
        name=name,
        flags=words(stated.get("Flags")),
        max_time_s=time_s(stated.get("MaxWall", "")),
        most_submitted=min((most for most in submitted if most is not None), default=None),
        tres={key: _tres(text) for key, text in amounts.items() if "TRES" in key and text},
    )


def words(text: str | None) -> tuple[str, ...]:
    """Returns a list's items in lower case, and none for Slurm's words for all or nothing."""
    items = (text or "").lower().split(",")
    return () if items[0] in ("all", "n/a", "(null)", "none") else tuple(filter(None, items))


def number(text: str | None) -> float | None:
    """Returns a count such as `4` or `2K`, or None for any other word."""
    found = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?)([KMGTP]?)", text or "")
    return float(found[1]) * 1024 ** " KMGTP".index(found[2] or " ") if found else None


def _size(text: str | None) -> float | None:
    return size_bytes(text or "") or None


def _pairs(text: str | None) -> dict[str, str]:
    return dict(item.rsplit("=", 1) for item in (text or "").split(",") if "=" in item)


def _tres(text: str) -> Tres:
    amounts = {k: size_bytes(v) if k == "mem" else number(v) for k, v in _pairs(text).items()}
    return {key.lower(): amount for key, amount in amounts.items() if amount is not None}
