"""The smallest change to a pending job's request that lets it start."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from nodewise.analyses.now.capacity import Node
from nodewise.analyses.requests.fit import Resource, fit, with_amount
from nodewise.analyses.requests.offer import Hardware, Offer, hardware_from
from nodewise.domain.request import Request
from nodewise.domain.units import GIB, MINUTE_S, count, duration, size

# A job that must give up more than this to start sooner is another job.
_LEAST_KEPT = 0.25
# Time to read the advice, and for Slurm to round its plan.
_SLACK_S = 5 * MINUTE_S

Test = Callable[[Request], bool]
# The most that any run of the job has used. No cut goes down to it.
Used = Mapping[Resource, float | None]


@dataclass(frozen=True)
class Change:
    """A request that differs in one thing.

    Attributes:
        words: It follows "with".
        kept: The share of that thing that is left; 1 for a move.
    """

    before: Request
    after: Request
    words: str
    kept: float = 1


def to_be_allowed(offer: Offer, request: Request, used: Used) -> Change | None:
    """Returns the smallest change with which a job that can never start can."""
    return _smallest(offer, request, lambda changed: fit(offer, changed).fits, 0, used)


def to_start_now(offer: Offer, request: Request, starts: Test, used: Used) -> Change | None:
    """Returns the smallest change with which a job fits in what is free, as `starts` tells."""
    return _smallest(offer, request, starts, _LEAST_KEPT, used)


def fits_now(offer: Offer, nodes: Sequence[Node], free_for_s: Mapping[str, float]) -> Test:
    """Returns a test of whether a request can start at once, and delay no other job.

    `free_for_s` has the time until each node that is spoken for is needed.
    """
    open_nodes = [
        (_what_is_left(node), node, free_for_s.get(node.row["node"], math.inf) - _SLACK_S)
        for node in nodes
        if not (node.outage or "RESERVED" in (node.row["state"] or "") or node.lacks == "cores")
    ]

    def starts(request: Request) -> bool:
        allowed = fit(offer, request)
        if not allowed.fits:
            return False
        run, makes = allowed.request, defaultdict(list)
        for make, node, for_s in open_nodes:
            is_open = not (run.exclusive and node.held["cpus"]) and (make.gpus or not run.gpus)
            if is_open and (run.time_limit_s or math.inf) <= for_s:
                makes[make].append(node.row["node"])
        names = {name for each in makes.values() for name in each}
        # What the site fills in, and all of a node's memory, are those of a node that is empty.
        asked = run if request.mem_per_node_bytes == 0 else request
        asked = replace(asked, exclude=tuple(names.intersection(request.exclude)))
        found = fit(replace(offer, nodes=makes), asked)
        return found.fits and bool(found.nodes)

    return starts


def _what_is_left(node: Node) -> Hardware:
    make, ram = hardware_from(node.row), node.left("mem_bytes")
    gpus, gres = make.gpus, make.gres
    if node.held["gpus"] and gpus:
        # Which of a node's several types are taken is not known.
        share = (node.left("gpus") or 0) / node.row["gpus"] if len(make.gres_types) < 2 else 0
        gpus = math.floor(round(gpus * share, 6))
        gres = gres and tuple((key, gpus if key.startswith("gpu") else n) for key, n in gres)
    return replace(make, cpus=node.left("cpus"), mem_bytes=ram, gpus=gpus, gres=gres)


def _smallest(
    offer: Offer, request: Request, passes: Test, least: float, used: Used
) -> Change | None:
    found = [*_cuts(offer, request, passes, least, used), *_moves(offer, request, passes)]
    # Other hardware or other terms weigh as much as a cut by half.
    return max(found, key=lambda change: change.kept, default=None)


def _moves(offer: Offer, request: Request, passes: Test) -> Iterator[Change]:
    def has_gpus(partition: str) -> bool:
        return any(make.gpus for make in offer.nodes_in(partition))

    def is_safe(moved: Request) -> bool:
        return _least_vram(offer, moved) >= _least_vram(offer, request) and passes(moved)

    may_use_gpu_nodes = request.gpus or any(map(has_gpus, request.partitions))
    for name in offer.partition_names:
        moved = replace(request, partitions=(name,))
        is_apt = name not in request.partitions and (may_use_gpu_nodes or not has_gpus(name))
        if is_apt and is_safe(moved):
            yield Change(request, moved, f"the partition {name}", 0.5)
            return
    kinds = {kind for make in offer.nodes for kind in make.gres_types} if request.gres_type else ()
    for kind in sorted(kinds):
        retyped = replace(request, gres_type=kind, gpu_model=None)
        if kind != request.gres_type and is_safe(retyped):
            yield Change(request, retyped, f"{kind} GPUs in place of {request.gres_type}", 0.5)
            return


def _least_vram(offer: Offer, request: Request) -> float:
    """Returns the GiB of the smallest GPU that a request may get, or 0 if that is unknown."""
    partitions = request.partitions or (offer.default_partition,)
    sizes = (
        round((make.vram_bytes or 0) / GIB)
        for partition in partitions
        for make in offer.nodes_in(partition)
        if request.gpus and make.gpus and request.gres_type in (None, *make.gres_types)
    )
    return min(sizes, default=0)


def _cuts(
    offer: Offer, request: Request, passes: Test, least: float, used: Used
) -> Iterator[Change]:
    run = fit(offer, request).request
    ram = (run.mem_bytes or 0) / run.node_count
    each = " on each node" if run.node_count > 1 else ""
    amounts: tuple[tuple[Resource, float | None, int, Callable[[float], str]], ...] = (
        ("time_limit_s", run.time_limit_s, MINUTE_S, lambda n: f"a limit of {duration(n)}"),
        ("mem_per_node_bytes", ram, GIB, lambda n: f"{size(n)} of RAM{each}"),
        ("cpus_per_task", request.cpus_per_task, 1, lambda n: f"{count(n, 'core')} a task"),
        ("gpus_per_node", run.gpus / run.node_count, 1, lambda n: count(n, "GPU") + each),
        ("nodes", request.nodes, 1, lambda n: count(n, "node")),
    )
    for resource, asked, step, words in amounts:
        if not asked:
            continue
        above_use = math.floor((used.get(resource) or 0) / step) + 1
        smaller = range(max(math.ceil(asked * least / step), above_use), math.ceil(asked / step))

        def cut(steps: int, resource: Resource = resource, step: int = step) -> Request:
            if resource == "gpus_per_node" and request.gpus_per_job:
                return replace(request, gpus_per_job=steps * run.node_count)
            return with_amount(request, resource, steps * step)

        if resource == "gpus_per_node" and request.gpus_per_task:
            continue
        if smaller and passes(cut(smaller[0])):
            most = smaller[bisect_left(smaller, True, key=lambda n: not passes(cut(n))) - 1]
            said = f"{words(most * step)} in place of {words(asked).removeprefix('a limit of ')}"
            yield Change(request, cut(most), said, most * step / asked)
