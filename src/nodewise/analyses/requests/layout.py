"""Which nodes can take a part of a job, and how few of them hold all of it."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from nodewise.analyses.requests.offer import Hardware
from nodewise.domain.gpus import identify, is_model
from nodewise.domain.request import Request
from nodewise.domain.units import GIB, count, size

Nodes = Mapping[Hardware, Sequence[str]]
# A card sold as 40 GB reports a little less.
_VRAM_TOLERANCE = 0.98
_MOST_LISTED = 8
_FEATURE = re.compile(r"[^\s&|,()\[\]*]+(?:\*[0-9]+)?")


@dataclass(frozen=True)
class Layout:
    """A job on a set of nodes.

    Attributes:
        nodes: Those that can take a part of it.
        taken: The makes of the fewest that hold it; empty if none do.
        steps: Each need, with how many nodes were left after it.
        limit: The resource that is short, if one is.
        lack: What is short, as the end of a sentence that begins "It asks for".
    """

    nodes: Nodes
    taken: Sequence[Hardware]
    steps: Sequence[tuple[str, int]]
    limit: str | None = None
    lack: str = ""


@dataclass(frozen=True)
class _Need:
    limit: str
    words: str
    passes: Callable[[Hardware], bool]
    best: Callable[[Nodes], str]


def lay_out(
    nodes: Nodes, request: Request, fewest: int, most: float, cores_allowed: float = math.inf
) -> Layout:
    """Returns how a job lies on `fewest` to `most` nodes, with `cores_allowed` of each."""
    if request.exclude:
        barred = set(request.exclude)
        nodes = {make: [n for n in names if n not in barred] for make, names in nodes.items()}
    left = {make: names for make, names in nodes.items() if names}
    steps = [("any node", _total(left))]
    for need in _needs(request, cores_allowed):
        passing = {make: names for make, names in left.items() if need.passes(make)}
        steps.append((need.words, _total(passing)))
        if left and not passing:
            return Layout({}, (), steps, need.limit, f"{need.words}, and {need.best(left)}")
        left = passing
    make_of = {n: make for make, names in left.items() for n in names} if request.nodelist else {}
    if "" not in make_of and (unfit := [n for n in request.nodelist if n not in make_of]):
        return Layout({}, (), steps, "nodes", f"the node {unfit[0]}, which cannot take it")
    if _total(left) < fewest:
        lack = f"{count(fewest, 'node')}, and only {_total(left):,} would do"
        return Layout({}, (), steps, "nodes", lack)
    if (request.gpus_per_job or fewest) < fewest:
        lack = f"{count(request.gpus, 'GPU')}, and each of its {fewest:,} nodes needs one"
        return Layout({}, (), steps, "minimum", lack)
    room = {make: _room(make, request, cores_allowed) for make in left}
    order = [make_of[name] for name in request.nodelist if name in make_of]
    named = Counter(order)
    for make in sorted(left, key=room.__getitem__, reverse=True):
        order += [make] * (len(left[make]) - named[make])
    gpus = request.gpus_per_job or 0
    tasks = request.task_count if request.tasks or (gpus and request.gpus_per_task) else 0
    gpus_held = tasks_held = 0.0
    for used, make in enumerate(order[: int(min(most, len(order)))], start=1):
        gpus_held, tasks_held = gpus_held + room[make][0], tasks_held + room[make][1]
        if used >= fewest and gpus_held >= gpus and tasks_held >= tasks:
            return Layout(left, order[:used], steps)
    where = f"{count(min(most, len(order)), 'node')} can hold only"
    if gpus_held < gpus:
        return Layout({}, (), steps, "gpus", f"{count(gpus, 'GPU')}, and {where} {gpus_held:,.0f}")
    return Layout({}, (), steps, "cpus", f"{count(tasks, 'task')}, and {where} {tasks_held:,.0f}")


def features_in(constraint: str) -> list[str]:
    """Returns the features that a constraint names."""
    return [word.partition("*")[0] for word in _FEATURE.findall(constraint)]


def has_model(make: Hardware, model: str | None, vram_bytes: float | None = None) -> bool:
    """Returns whether a node's GPUs are known to be of a model, and to have so much memory."""
    own = (make.gpu_model or "").split("+")
    if make.vram_bytes and len(own) == 1 and len(identify(own[0]).sizes_gib) > 1:
        own.append(f"{own[0]}-{make.vram_bytes / GIB:.0f}gb")
    has_size = (make.vram_bytes or 0) >= (vram_bytes or 0) * _VRAM_TOLERANCE
    wanted = model.split("+") if model else ()
    return has_size and all(any(is_model(have, want) for have in own) for want in wanted)


def _total(nodes: Nodes) -> int:
    return sum(map(len, nodes.values()))


def _needs(request: Request, cores_allowed: float) -> Iterator[_Need]:
    """Yields what a node must have to take the smallest part of the job."""
    if constraint := request.constraint:
        yield _Need(
            "constraint",
            f"the features {constraint}",
            lambda make: make.features is None or satisfies(make.features, constraint),
            lambda left: _named("feature", [f for make in left for f in make.features or ()]),
        )
    tasks = 1 if request.overcommit else request.tasks_per_node or 1
    gpus = request.gpus_per_node or tasks * (request.gpus_per_task or 0) or min(request.gpus, 1)
    if gpus:
        yield from _kind_needs(request)
        yield _at_least("gpus", gpus, lambda n: count(n, "GPU"), lambda make: _gpus(make, request))
    for key, amount in request.other_gres:
        yield _at_least(
            "gres", amount, lambda n, key=key: f"{n:,.0f} {key}", lambda m, key=key: _gres(m, key)
        )
    cores = max(
        tasks * (request.cpus_per_task or 1),
        gpus * (request.cpus_per_gpu or 0),
        request.min_cpus_per_node or 0,
    )
    if request.cpus:
        yield _at_least(
            "cpus", cores, lambda n: count(n, "core"), lambda m: _cores(m, cores_allowed)
        )
    if request.exclusive and cores_allowed < math.inf:
        yield _Need(
            "cpus",
            "whole nodes",
            lambda make: (make.cpus or 0) <= cores_allowed,
            lambda _: f"a job may have only {count(cores_allowed, 'core')} of one",
        )
    per_cpu, per_gpu = request.mem_per_cpu_bytes or 0, request.mem_per_gpu_bytes or 0
    if ram := request.mem_per_node_bytes or cores * per_cpu or gpus * per_gpu:
        yield _at_least("mem", ram, lambda n: f"{size(n)} of RAM", lambda make: make.mem_bytes)


def _kind_needs(request: Request) -> Iterator[_Need]:
    def has_type(make: Hardware) -> bool:
        if make.gres is None:
            is_unknown = make.gpu_model is None and make.gpus != 0
            return is_unknown or has_model(make, request.gres_type)
        return request.gres_type in make.gres_types or set(types) <= set(make.gres_types)

    def types_on_offer(left: Nodes) -> str:
        if any(
            make.gres and has_model(make, request.gres_type) and not make.gres_types
            for make in left
        ):
            return "the nodes' GRES has no type, so ask for --gres=gpu:N"
        named = [t for make in left for t in (make.gres_types if make.gres else [make.gpu_model])]
        return _named("GPU type", named)

    if types := request.gres_type.split("+") if request.gres_type else []:
        yield _Need("gpu_model", f"the GPU type {request.gres_type}", has_type, types_on_offer)
    if request.gpu_model and request.gpu_model != (request.gres_type or "").lower():
        yield _Need(
            "gpu_model",
            f"the GPU model {request.gpu_model}",
            lambda make: has_model(make, request.gpu_model),
            lambda left: _named("model", [make.gpu_model for make in left]),
        )
    if request.vram_bytes:
        yield _Need(
            "vram",
            f"{size(request.vram_bytes)} of VRAM per GPU",
            lambda make: has_model(make, None, request.vram_bytes),
            lambda left: _largest([make.vram_bytes for make in left], size),
        )


def _at_least(
    limit: str, need: float, words: Callable[..., str], has: Callable[..., float | None]
) -> _Need:
    """An amount that is unknown rules no node out."""
    return _Need(
        limit,
        f"{words(need)} on a node",
        lambda make: (amount := has(make)) is None or amount >= need,
        lambda left: _largest([has(make) for make in left], words),
    )


def _largest(amounts: Sequence[float | None], words: Callable[[float], str]) -> str:
    known = [amount for amount in amounts if amount is not None]
    return f"the largest offers {words(max(known))}" if known else "none states how much it has"


def _named(what: str, values: Sequence[str | None]) -> str:
    names = sorted(set(filter(None, values)))
    listed = ", ".join(names[:_MOST_LISTED]) + (", ..." if len(names) > _MOST_LISTED else "")
    return f"the nodes have {listed}" if names else f"no node has a {what}"


def _gres(make: Hardware, key: str) -> float | None:
    if make.gres is None:
        return None
    return sum(n for name, n in make.gres if key in (name, name.partition(":")[0]))


def _gpus(make: Hardware, request: Request) -> float | None:
    typed = [_gres(make, f"gpu:{kind}") for kind in (request.gres_type or "").split("+")]
    return sum(filter(None, typed)) or make.gpus


def _cores(make: Hardware, allowed: float) -> float | None:
    cores = min(math.inf if make.cpus is None else make.cpus, allowed)
    return None if cores == math.inf else cores


def _room(make: Hardware, request: Request, cores_allowed: float) -> tuple[float, float]:
    """Returns the most of the job's GPUs, and of its tasks, that a node holds."""

    def times(have: float | None, each: float | None) -> float:
        return math.inf if have in (None, math.inf) or not each else (have or 0) // each

    cores = min(
        times(_cores(make, cores_allowed), 1), times(make.mem_bytes, request.mem_per_cpu_bytes)
    )
    gpus = min(
        request.gpus_per_node or times(_gpus(make, request), 1),
        times(cores, request.cpus_per_gpu),
        times(make.mem_bytes, request.mem_per_gpu_bytes),
    )
    tasks = min(
        math.inf if request.overcommit else times(cores, request.cpus_per_task or 1),
        times(gpus, request.gpus_per_task),
        request.tasks_per_node or math.inf,
    )
    if request.gpus_per_task:
        gpus = tasks * request.gpus_per_task
    return gpus if request.gpus else 0, tasks


def satisfies(features: Sequence[str], constraint: str) -> bool:
    """Returns whether a node with these features can take a part of the job."""
    # Slurm reads `&` and `|` from left to right. With counts, each part is for other nodes.
    if "*" in constraint:
        return any(feature in features for feature in features_in(constraint))
    stack = [(True, "&")]
    for token in re.findall(r"[&|,()\[\]]|[^\s&|,()\[\]]+", constraint):
        if token in "([":
            stack.append((True, "&"))
        elif token in "&|,":
            stack[-1] = (stack[-1][0], token)
        else:
            met = stack.pop()[0] if token in ")]" and len(stack) > 1 else token in features
            so_far, sign = stack[-1]
            stack[-1] = ((so_far or met) if sign == "|" else (so_far and met), sign)
    return stack[0][0]
