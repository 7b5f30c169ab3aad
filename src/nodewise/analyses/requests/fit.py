"""Whether a cluster accepts a request and can start it. Nothing else decides that."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from nodewise.analyses.requests.layout import Layout, lay_out
from nodewise.analyses.requests.limits import Partition, Qos, has_flag
from nodewise.analyses.requests.obstacles import (
    Obstacle,
    Verdict,
    barred_from,
    beyond_seen,
    over_qos,
    over_qos_time,
    refusal,
)
from nodewise.analyses.requests.offer import Offer
from nodewise.domain.request import Request
from nodewise.domain.units import GIB, MINUTE_S


@dataclass(frozen=True)
class Fit:
    """What becomes of a request. Nodes that are down or busy count, as they do for sbatch.

    Attributes:
        reason: Sentences on why it does not fit; empty if it does.
        limit: What it runs into: `time`, `mem`, `cpus`, `gpus`, `nodes`, `gpu_model`, `vram`,
            `gres`, `constraint`, `minimum`, `partition`, `account`, `qos`, `array` or `options`.
        request: As it would run: in one partition, with the site's defaults, with the nodes
            counted, and with `--exclusive` and `--mem=0` as amounts.
        nodes: Those that can take a part of it, where an inventory names them.
        steps: Each need of a node, with how many nodes were left after it.
    """

    verdict: Verdict
    reason: str
    limit: str | None
    request: Request
    nodes: Sequence[str] = ()
    steps: Sequence[tuple[str, int]] = ()

    @property
    def fits(self) -> bool:
        """Whether nothing stands in its way."""
        return self.verdict is Verdict.FITS

    @property
    def partition(self) -> str | None:
        """The partition that it was judged in."""
        return self.request.partition_name


Resource = Literal["time_limit_s", "mem_per_node_bytes", "cpus_per_task", "gpus_per_node", "nodes"]
_RANK = {verdict: rank for rank, verdict in enumerate(Verdict)}
_STEPS = {"time_limit_s": MINUTE_S, "mem_per_node_bytes": GIB}
_MOST_STEPS = 2**22


def fit(offer: Offer, request: Request) -> Fit:
    """Returns what becomes of a request, in the best of the partitions that it may go to.

    One that names none goes to the default partition. Where that is unknown, or a plug-in may
    choose, it goes to the busiest that can take it.
    """
    if refused := refusal(offer, request):
        return _judged([refused], request)
    if request.partitions:
        return _fit_in_named(offer, request)
    if offer.default_partition is None or offer.routes_jobs:
        return by_partition(offer, request)[0]
    usual = _fit_in(offer, request, offer.default_partition)
    if usual.fits or not (best := by_partition(offer, request)[0]).fits:
        return usual
    return replace(usual, reason=f"{usual.reason} Add --partition={best.partition}.")


def by_partition(offer: Offer, request: Request) -> list[Fit]:
    """Returns what would become of a request in each partition, the best first."""
    request = replace(request, partitions=())
    if refused := refusal(offer, request):
        return [_judged([refused], request)]
    names: Sequence[str | None] = offer.partition_names or [None]
    if request.gpus:
        names = sorted(names, key=lambda name: all(it.gpus == 0 for it in offer.nodes_in(name)))
    return sorted((_fit_in(offer, request, name) for name in names), key=_rank)


def largest(offer: Offer, request: Request, resource: Resource) -> float | None:
    """Returns the most of one resource with which a request fits, in whole minutes or GiB.

    It is `inf` if nothing is known to bound it, and None if no amount fits.
    """
    step = _STEPS.get(resource, 1)

    def with_steps(steps: int) -> Fit:
        return fit(offer, with_amount(request, resource, steps * step))

    def is_too_much(steps: int) -> bool:
        found = with_steps(steps)
        return not found.fits and found.limit != "minimum"

    most = bisect_left(range(1, _MOST_STEPS + 1), True, key=is_too_much)
    if not most or not with_steps(most).fits:
        return None
    return math.inf if most == _MOST_STEPS else most * step


def with_amount(request: Request, resource: Resource, amount: float) -> Request:
    """Returns a request for that much of a resource, without its other ways to ask for it."""
    whole = math.ceil(amount)
    match resource:
        case "time_limit_s":
            return replace(request, time_limit_s=amount, time_min_s=None, unlimited=False)
        case "mem_per_node_bytes":
            request = replace(request, mem_per_cpu_bytes=None, mem_per_gpu_bytes=None)
            return replace(request, mem_per_node_bytes=amount)
        case "cpus_per_task":
            return replace(request, cpus_per_task=whole, cpus_per_gpu=None, min_cpus_per_node=None)
        case "gpus_per_node":
            return replace(request, gpus_per_node=whole, gpus_per_job=None, gpus_per_task=None)
    return replace(request, nodes=whole, most_nodes=None)


def _fit_in_named(offer: Offer, request: Request) -> Fit:
    barred = [each for name in request.partitions for each in barred_from(offer, request, name)]
    is_barred = any(obstacle.verdict is Verdict.REFUSED for obstacle in barred)
    if is_barred and len(request.partitions) > 1 and offer.config.get("EnforcePartLimits") == "ALL":
        return _judged(barred, request)
    found = sorted((_fit_in(offer, request, name) for name in request.partitions), key=_rank)
    # Where the best partition holds it back, another's refusal decides.
    return found[-1] if barred_from(offer, request, found[0].partition) else found[0]


def _rank(found: Fit) -> tuple[int, int]:
    """Of those that cannot take it, the partition that meets most of its needs tells most."""
    return _RANK[found.verdict], 0 if found.fits else -sum(left > 0 for _, left in found.steps)


def _fit_in(offer: Offer, request: Request, name: str | None) -> Fit:
    partition = offer.partitions.get(name or "", Partition())
    qos = offer.qos_over(request, name)
    asked = _with_defaults(replace(request, partitions=(name,) if name else ()), partition, qos)
    nodes, where = offer.nodes_in(name), f" in {name}" if name else ""
    fewest, most = _node_range(asked, partition, qos)
    layout = lay_out(nodes, asked, fewest, most, partition.max_cpus_per_node)
    run = _as_run(asked, layout)
    obstacles = barred_from(offer, request, name)
    # Slurm looks at no node for a job that its partition or its QOS's time limit holds back.
    is_held = bool(obstacles or over_qos_time(qos, asked))
    obstacles += over_qos(qos, replace(asked, nodes=fewest), run)
    if layout.limit and any(make.inferred for make in nodes):
        reason = f"It asks for {layout.lack}, going by the jobs that have run{where}."
        obstacles.append(Obstacle(Verdict.BEYOND_SEEN, layout.limit, reason))
    elif layout.limit and nodes:
        reason = f"It does not fit{where}: it asks for {layout.lack}."
        # It counts the GPUs against the nodes before that.
        is_held &= (asked.gpus_per_job or fewest) >= fewest
        verdict = Verdict.NEVER_STARTS if is_held else Verdict.REFUSED
        obstacles.append(Obstacle(verdict, layout.limit, reason))
    names = [node for each in layout.nodes.values() for node in each if node]
    return _judged([*obstacles, *beyond_seen(offer, run, name)], run, names, layout.steps)


def _judged(
    obstacles: Sequence[Obstacle],
    request: Request,
    nodes: Sequence[str] = (),
    steps: Sequence[tuple[str, int]] = (),
) -> Fit:
    """The worst obstacle decides. Others are told too, or mending it would only show the next."""
    if not obstacles:
        return Fit(Verdict.FITS, "", None, request, nodes, steps)
    worst, *others = sorted(obstacles, key=lambda each: -_RANK[each.verdict])
    reasons = {worst.limit: worst.reason}
    for each in others:
        if each.verdict is not Verdict.BEYOND_SEEN:
            reasons.setdefault(each.limit, each.reason)
    return Fit(worst.verdict, " ".join(reasons.values()), worst.limit, request, nodes, steps)


def _with_defaults(request: Request, partition: Partition, qos: Sequence[Qos]) -> Request:
    """Returns a request with what the site fills in, and the cores that its memory costs."""
    if request.gpus and partition.default_cpus_per_gpu and not request.cpus_per_task:
        cores = request.cpus_per_gpu or int(partition.default_cpus_per_gpu)
        request = replace(request, cpus_per_gpu=cores)
    if request.mem_per_node_bytes is None and not request.mem_bytes:
        if request.gpus and partition.default_mem_per_gpu_bytes:
            request = replace(request, mem_per_gpu_bytes=partition.default_mem_per_gpu_bytes)
        else:
            request = replace(request, mem_per_node_bytes=partition.default_mem_per_node_bytes)
            request = replace(request, mem_per_cpu_bytes=partition.default_mem_per_cpu_bytes)
    per_cpu, per_node = request.mem_per_cpu_bytes or 0, request.mem_per_node_bytes or 0
    if (times := math.ceil(per_cpu / partition.max_mem_per_cpu_bytes)) > 1:
        cores = (request.cpus_per_task or 1) * times
        request = replace(request, cpus_per_task=cores, mem_per_cpu_bytes=per_cpu / times)
    if (cores := math.ceil(per_node / partition.max_mem_per_cpu_bytes)) > 1:
        request = replace(request, min_cpus_per_node=max(cores, request.min_cpus_per_node or 0))
    longest_s = next((each.max_time_s for each in qos if each.max_time_s), math.inf)
    default_s = min(partition.default_time_s or partition.max_time_s, longest_s)
    if not (request.time_limit_s or request.unlimited) and default_s < math.inf:
        request = replace(request, time_limit_s=default_s)
    return replace(request, exclusive=True) if partition.exclusive else request


def _node_range(request: Request, partition: Partition, qos: Sequence[Qos]) -> tuple[int, float]:
    fewest = request.node_count
    if request.node_ceiling >= partition.min_nodes and not has_flag(qos, "partitionminnodes"):
        fewest = max(fewest, int(partition.min_nodes))
    most = min(
        request.node_ceiling,
        request.tasks or math.inf,
        (request.gpus_per_job or math.inf) / (request.gpus_per_node or 1),
        math.inf if has_flag(qos, "partitionmaxnodes") else partition.max_nodes,
    )
    return fewest, max(fewest, most)


def _as_run(request: Request, layout: Layout) -> Request:
    """Where the nodes differ, a whole one is the smallest that it may get."""
    if not layout.taken:
        return request

    def whole(amount: str) -> int | None:
        return math.ceil(min(getattr(make, amount) or 0 for make in layout.nodes)) or None

    if len(layout.taken) > request.node_count:
        request = replace(request, nodes=len(layout.taken))
    if request.mem_per_node_bytes == 0:
        request = replace(request, mem_per_node_bytes=whole("mem_bytes") or 0)
    if request.exclusive:
        request = replace(request, min_cpus_per_node=whole("cpus"))
        if (gpus := whole("gpus")) and gpus * request.node_count > request.gpus:
            request = with_amount(request, "gpus_per_node", gpus)
    return request
