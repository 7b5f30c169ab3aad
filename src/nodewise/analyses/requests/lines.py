"""Writes a request in words that this cluster accepts."""

import math
import re
from collections.abc import Collection, Iterator
from dataclasses import replace

from nodewise.analyses.requests.fit import fit
from nodewise.analyses.requests.layout import features_in, has_model, lay_out, satisfies
from nodewise.analyses.requests.offer import Hardware, Offer
from nodewise.domain.gpus import is_model
from nodewise.domain.request import Request
from nodewise.domain.units import GIB

# One feature, or several in parentheses.
_DEMAND = r"\([^()\[\]*]+\)|[^&,|()\[\]*]+"


def lines(offer: Offer, before: Request, after: Request) -> list[str] | None:
    """Returns the lines that make one request into another, or None if that does not fit.

    Where the GPU model or the VRAM changes, the lines ask for it as `spelled` does.
    """
    is_moved = (before.gpu_model, before.vram_bytes) != (after.gpu_model, after.vram_bytes)
    written = spelled(offer, after) if is_moved else after
    if written is None or not fit(offer, written).fits:
        return None
    # The script may name a type that the records lack, so a move always states its GPUs.
    if is_moved:
        before = replace(
            before, gpus_per_job=None, gpus_per_node=None, gpus_per_task=None, other_gres=()
        )
    return offer.scheduler.request_lines(before, written)


def spelled(offer: Offer, request: Request) -> Request | None:
    """Returns a request that fits, and that gets only nodes of its `gpu_model` and `vram_bytes`.

    It names the GRES type where the nodes have one, a feature where that is needed, and another
    partition where its own will not do. It is None if no options get such nodes and no others.
    """
    own = request.partitions if len(request.partitions) == 1 else ()
    for name in dict.fromkeys([*own, *request.partitions, *offer.partition_names] or [None]):
        nodes = offer.nodes_in(name)
        wanted = [m for m in nodes if has_model(m, request.gpu_model, request.vram_bytes)]
        for way in _ways(offer, replace(request, partitions=(name,) if name else ()), wanted):
            plain = replace(way, gpu_model=None, vram_bytes=None)
            reached = lay_out(nodes, plain, 1, math.inf).nodes
            if reached and set(reached) <= set(wanted) and fit(offer, way).fits:
                return way
    return None


def _ways(offer: Offer, request: Request, wanted: list[Hardware]) -> Iterator[Request]:
    if not (request.gpu_model or request.vram_bytes):
        yield request
        return
    types = {kind for make in wanted for kind in make.gres_types}
    named = sorted(kind for kind in types if _is_named(kind, request.gpu_model or kind))
    by_model, by_size = _gpu_features(wanted)
    both = [f"{model}&{size}" for model in by_model for size in by_size if model != size]
    telling = [*by_model, *by_size, *both] if request.gpu_model else [*by_size, *by_model]
    same = request.constraint
    if (kept := _demands_kept(offer, same, wanted)) is None:
        telling = []
    else:
        telling = ["&".join(dict.fromkeys([*kept, *each.split("&")])) for each in telling]
    plain = [same, "&".join(kept)] if kept else [same]
    for kind in [*named, None] if request.gpu_model else [None, *named]:
        # Without a type, a feature keeps the line right when the partition gains other nodes.
        is_told = kind or not request.gpu_model
        for constraint in [*plain, *telling] if is_told else [*telling, *plain]:
            yield replace(request, gres_type=kind, constraint=constraint)


def _gpu_features(makes: Collection[Hardware]) -> tuple[list[str], list[str]]:
    """Returns those of some nodes' features that name their GPUs' model, and their size."""
    models = {make.gpu_model for make in makes if make.gpu_model}
    sizes = {f"{make.vram_bytes / GIB:.0f}" for make in makes if make.vram_bytes}
    features = sorted({feature for make in makes for feature in make.features or ()})
    by_model = [f for f in features if any(is_model(f, model) for model in models)]
    return by_model, [f for f in features if sizes & set(re.findall("[0-9]+", f))]


def _demands_kept(offer: Offer, constraint: str | None, wanted: list[Hardware]) -> list[str] | None:
    """Returns a constraint's parts, less those that name another GPU. None if it has no parts."""
    if not constraint:
        return []
    is_list = re.fullmatch(f"(?:{_DEMAND})(?:[&,](?:{_DEMAND}))*", constraint)
    if not (is_list or re.fullmatch(_DEMAND, constraint := f"({constraint})")):
        return None
    of_gpus = {feature for each in _gpu_features(offer.nodes) for feature in each}
    return [
        part if "|" in part else part.strip("()")
        for part in re.findall(_DEMAND, constraint)
        if not set(features_in(part)) <= of_gpus
        or any(satisfies(make.features or (), part) for make in wanted)
    ]


def _is_named(kind: str, model: str) -> bool:
    return is_model(kind, model) or is_model(model, kind)
