"""What a cluster offers: its nodes, its limits, and the most that was seen to run."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from nodewise.analyses.requests.limits import (
    Partition,
    Qos,
    number,
    partition_from,
    qos_from,
    words,
)
from nodewise.domain.gpus import identify
from nodewise.domain.request import Request
from nodewise.domain.units import GIB
from nodewise.sources.scheduler import Scheduler
from nodewise.sources.schedulers import USUAL
from nodewise.sources.slurm.options import gres_counts

if TYPE_CHECKING:
    from nodewise.query.scope import Scope

Rows = Iterable[Mapping[str, Any]]
_GRES_TYPE = re.compile(r"\w[\w.+-]*")


@dataclass(frozen=True)
class Hardware:
    """Nodes that are alike. None is unknown.

    Attributes:
        gpus: Its devices, of which a MIG slice is one.
        gres: Its GRES as Slurm counts them: `("gpu:a100", 4)`, or `("gpu", 4)` without a type.
        gres_types: The types by which its GPUs are known to be asked for.
        inferred: The amounts are only the most that jobs were seen to hold.
    """

    partitions: tuple[str, ...] | None = None
    cpus: float | None = None
    mem_bytes: float | None = None
    gpus: float | None = None
    gpu_model: str | None = None
    vram_bytes: float | None = None
    features: tuple[str, ...] | None = None
    gres: tuple[tuple[str, int], ...] | None = None
    gres_types: tuple[str, ...] = ()
    inferred: bool = False


@dataclass(frozen=True)
class Seen:
    """The most that has run in a partition.

    Attributes:
        time_s: The longest time limit, or run time of a job without one.
        usual_qos: What a job that names no QOS is taken to get.
        gpu_models: Those of its jobs with GPUs, and None if any of them names no model.
    """

    jobs: int = 0
    time_s: float | None = None
    nodes: float | None = None
    usual_qos: str | None = None
    accounts: frozenset[str] = frozenset()
    gpu_models: frozenset[str | None] = frozenset()


@dataclass(frozen=True, eq=False)
class Offer:
    """One cluster. What was not loaded is empty.

    Attributes:
        nodes: The names of the nodes of each make. A node that only jobs attest has the name "".
        seen: By partition, and under None for the whole cluster.
        config: The settings of slurm.conf that decide what is refused.
    """

    cluster: str
    nodes: Mapping[Hardware, Sequence[str]] = field(default_factory=dict)
    partitions: Mapping[str, Partition] = field(default_factory=dict)
    qos: Mapping[str, Qos] = field(default_factory=dict)
    seen: Mapping[str | None, Seen] = field(default_factory=dict)
    config: Mapping[str, str] = field(default_factory=dict)
    scheduler: Scheduler = USUAL

    @cached_property
    def partition_names(self) -> list[str]:
        """The partitions that a job can name, the default one first, and then the busiest."""
        names = {*self.partitions, *(p for make in self.nodes for p in make.partitions or ())}
        names |= set() if self.partitions else set(filter(None, self.seen))
        return sorted(
            names, key=lambda n: (n != self.default_partition, -self.seen.get(n, Seen()).jobs, n)
        )

    @cached_property
    def default_partition(self) -> str | None:
        """Where a job that names no partition goes, if that is known."""
        return next((name for name, each in self.partitions.items() if each.is_default), None)

    @cached_property
    def node_names(self) -> frozenset[str]:
        """The names of all its nodes."""
        return frozenset(name for names in self.nodes.values() for name in names)

    @property
    def enforces_qos(self) -> bool:
        """Whether QOS limits hold. They are taken to unless slurm.conf is known to say no."""
        enforced = self.config.get("AccountingStorageEnforce", "limits").lower().split(",")
        return bool({"limits", "safe", "all"} & set(enforced))

    @property
    def routes_jobs(self) -> bool:
        """Whether a plug-in of the site may choose a job's partition."""
        return bool(words(self.config.get("JobSubmitPlugins")))

    @property
    def max_array_size(self) -> float:
        """One more than an array's highest index."""
        size = number(self.config.get("MaxArraySize"))
        return math.inf if size is None else size

    def qos_name(self, request: Request, partition: str | None) -> str:
        """Returns the QOS that a request names, or else is likely to get."""
        return request.qos or self.seen.get(partition, Seen()).usual_qos or "normal"

    def qos_over(self, request: Request, partition: str | None) -> list[Qos]:
        """Returns the QOS whose limits hold. Of two that set one limit, the first counts."""
        own = self.qos.get(self.qos_name(request, partition))
        shared = self.qos.get(self.partitions.get(partition or "", Partition()).qos or "")
        both = [own, shared] if own and "overpartqos" in own.flags else [shared, own]
        return [qos for qos in both if qos] if self.enforces_qos else []

    def nodes_in(self, partition: str | None) -> dict[Hardware, Sequence[str]]:
        """Returns a partition's nodes. Where they name none, its jobs' GPU models tell."""
        seen = self.seen.get(partition)

        def is_member(make: Hardware) -> bool:
            if make.partitions is not None:
                return partition in make.partitions
            if not (seen and make.gpu_model) or None in seen.gpu_models:
                return True
            own = identify(make.gpu_model).name
            return any(identify(model or "").name == own for model in seen.gpu_models)

        members = {make: names for make, names in self.nodes.items() if is_member(make)}
        unplaced = {make: names for make, names in self.nodes.items() if make.partitions is None}
        return dict(self.nodes) if partition is None else members or unplaced


def offer_of(scope: "Scope", cluster: str) -> Offer:
    """Returns what a cluster offers now. It is made once for each state of the data."""
    from nodewise.analyses.requests.stored import stored_rows
    from nodewise.analyses.schedulers import scheduler_of

    def made() -> Offer:
        offer = offer_from(cluster, *stored_rows(scope.engine, cluster))
        return replace(offer, scheduler=scheduler_of(scope.engine, cluster))

    return scope.engine.once_for_site(("offer", cluster), made)


def offer_from(cluster: str, nodes: Rows = (), limits: Rows = (), runs: Rows = ()) -> Offer:
    """Returns an offer from rows of `nodes` and of `limits`, and from those of `stored.runs`."""
    stated: dict[tuple[str | None, str | None], dict[str, str]] = defaultdict(dict)
    for row in limits:
        stated[row.get("partition_name"), row.get("qos")][row["setting"]] = row["value"]
    config = stated.pop((None, None), {})
    partitions = {name: partition_from(each, config) for (name, _), each in stated.items() if name}
    by_partition: dict[str | None, list[Mapping[str, Any]]] = defaultdict(list)
    for row in runs:
        for name in {None, row["partition_name"]}:
            by_partition[name].append(row)
    return Offer(
        cluster=cluster,
        nodes=_nodes(nodes, list(partitions or filter(None, by_partition)), by_partition),
        partitions=partitions,
        qos={name: qos_from(name, each) for (_, name), each in stated.items() if name},
        seen={name: _seen(rows) for name, rows in by_partition.items()},
        config=config,
    )


def _nodes(
    rows: Rows, partitions: Sequence[str], runs: Mapping[str | None, Sequence[Mapping[str, Any]]]
) -> dict[Hardware, list[str]]:
    """Returns the inventory, with stand-ins in the partitions that it says nothing of."""
    makes: dict[Hardware, list[str]] = defaultdict(list)
    for row in rows:
        makes[hardware_from(row)].append(row["node"])
    if any(make.partitions is None for make in makes):
        return dict(makes)
    listed = {name for make in makes for name in make.partitions or ()}
    if not (makes or partitions):
        return _stand_ins(None, runs.get(None, []))
    for name in partitions:
        makes |= {} if name in listed else _stand_ins(name, runs.get(name, []))
    return dict(makes)


def hardware_from(node: Mapping[str, Any]) -> Hardware:
    """Returns the make of a row of `nodes`, which may lack any column."""
    model, gres = node.get("gpu_model"), None
    with suppress(ValueError):
        gres = None if node.get("gres") is None else gres_counts(node["gres"])
    if gres is None:
        gpus = node.get("gpus") and round(node["gpus"] / (identify(model or "").fraction or 1))
        # Only Slurm gives a state, and unless it is assumed the model is then the GRES type.
        is_type = node.get("state") and "gpu_model" not in (node.get("assumed") or ())
        types = _types(model) if is_type else ()
    else:
        gpus = sum(n for key, n in gres.items() if key.partition(":")[0] == "gpu")
        types = tuple(key.removeprefix("gpu:") for key in gres if key.startswith("gpu:"))
    sizes = identify(model or "").sizes_gib
    return Hardware(
        partitions=None if node.get("partitions") is None else tuple(node["partitions"]),
        cpus=node.get("cpus") and node["cpus"] - (node.get("system_cpus") or 0),
        mem_bytes=node.get("mem_bytes") and node["mem_bytes"] - (node.get("system_mem_bytes") or 0),
        gpus=gpus,
        gpu_model=model,
        vram_bytes=node.get("gpu_mem_bytes") or (sizes[0] * GIB if sizes else None),
        features=None if node.get("features") is None else tuple(node["features"]),
        gres=None if gres is None else tuple(gres.items()),
        gres_types=types,
    )


def _types(model: str | None) -> tuple[str, ...]:
    return tuple(model.split("+")) if model and _GRES_TYPE.fullmatch(model) else ()


def _most(rows: Rows, column: str) -> float | None:
    return max((row[column] for row in rows if row[column] is not None), default=None)


def _stand_ins(
    partition: str | None, runs: Sequence[Mapping[str, Any]]
) -> dict[Hardware, list[str]]:
    """Returns nodes as large and as many as one job has held, for each GPU model."""
    makes = {}
    for model in dict.fromkeys(row["gpu_model"] for row in runs):
        rows = [row for row in runs if row["gpu_model"] == model]
        kind, gpus = identify(model or ""), _most(rows, "gpus")
        make = Hardware(
            partitions=(partition,) if partition else None,
            cpus=_most(rows, "cpus"),
            mem_bytes=_most(rows, "mem_bytes"),
            gpus=gpus and math.ceil(round(gpus / (kind.fraction or 1), 3)),
            gpu_model=model,
            vram_bytes=kind.sizes_gib[0] * GIB if kind.sizes_gib else None,
            gres_types=_types(model) if partition and any(row["typed"] for row in rows) else (),
            inferred=True,
        )
        makes[make] = [""] * min(int(_most(rows, "nodes") or 1), 100_000)
    return makes


def _seen(runs: Sequence[Mapping[str, Any]]) -> Seen:
    by_qos: Counter[str] = Counter()
    for row in runs:
        by_qos.update({row["qos"]: row["jobs"]} if row["qos"] else {})
    return Seen(
        jobs=sum(row["jobs"] for row in runs),
        time_s=_most(runs, "time_s"),
        nodes=_most(runs, "nodes"),
        usual_qos=min(by_qos, key=lambda qos: (qos != "normal", -by_qos[qos], qos), default=None),
        accounts=frozenset(row["account"].lower() for row in runs if row["account"]),
        gpu_models=frozenset(row["gpu_model"] for row in runs if row["gpus"]),
    )
