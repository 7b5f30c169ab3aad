"""Turns advised amounts into lines. Each line that advice prints is written here, if it fits."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

from nodewise.analyses.requests.fit import Resource, by_partition, fit, largest, with_amount
from nodewise.analyses.requests.lines import lines
from nodewise.analyses.requests.obstacles import Verdict
from nodewise.analyses.requests.offer import Offer
from nodewise.analyses.schedulers import schedulers_in
from nodewise.domain.request import Request, request_of
from nodewise.domain.result import Row
from nodewise.domain.units import GIB, MINUTE_S, duration, size
from nodewise.query.scope import Scope

# How much more to ask for after a job ran into a limit.
RAISE_BY = 1.5
# A raise also leaves this margin over the most that any run has used.
_RAISE_MARGIN = 1.25
_PARTITIONS_NAMED = 3
_RAISED: dict[str, tuple[Resource, int]] = {
    "mem": ("mem_per_node_bytes", GIB),
    "time": ("time_limit_s", MINUTE_S),
}
# A script may leave these amounts to follow from its cores, nodes or partition, so a change of
# those states them.
_RESTATED = {
    "cores": ("mem_per_node_bytes",),
    "nodes": ("mem_per_node_bytes",),
    "vram": ("mem_per_node_bytes", "time_limit_s"),
}

# For each resource, the fields of a `Request` that change with it.
Wanted = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Change:
    """A change of request that the cluster accepts.

    Attributes:
        lines: The lines for its script.
        made: The part of what was wanted that they bring about.
        obstacle: Sentences on what the cluster does not allow, and on what to do instead.
    """

    lines: Sequence[str]
    made: Wanted
    obstacle: str = ""


def request_in(run: Row) -> Request:
    """Returns what a run, or a kind's latest run, asked for. The row has its `AMOUNTS`."""
    held = {
        **{key: run[key] for key in ("cluster", "partition_name", "account", "qos", "gpus")},
        "node_count": run["hosts"],
        "cpus": run["asked_cores"],
        "gpu_model": run["gpu_key"],
        "mem_bytes": (run["asked_mem"] or 0) * run["hosts"],
        "time_limit_s": run["asked_time"],
    }
    return replace(request_of(held), constraint=run["features"])


def changed(
    offer: Offer, before: Request, wanted: Wanted, most: Row, only: Collection[str] | None = None
) -> Change:
    """Returns as many of the wanted changes as fit together, among the resources `only`.

    No line states an amount that the `most_` used by a run would have reached.
    """
    keys = [key for key in wanted if only is None or key in only]
    for chosen in (each for n in range(len(keys), 0, -1) for each in combinations(keys, n)):
        after = replace(before, **{name: v for key in chosen for name, v in wanted[key].items()})
        restated: dict[str, Any] = {name: None for key in chosen for name in _RESTATED.get(key, ())}
        unstated = replace(before, **restated)
        if not _starves(unstated, after, most) and (written := lines(offer, unstated, after)):
            return Change(written, {key: wanted[key] for key in chosen})
    return Change((), {}, fit(offer, before).reason if keys else "")


def _starves(before: Request, after: Request, most: Row) -> bool:
    def stated(field: str) -> float:
        amount = getattr(after, field)
        return math.inf if amount in (None, getattr(before, field)) else float(amount)

    return bool(
        stated("mem_per_node_bytes") <= (most["most_mem"] or 0)
        or stated("time_limit_s") <= (most["most_time"] or 0)
        or stated("cpus_per_task") < (most["most_task_cores"] or 0)
    )


def raised(offer: Offer, before: Request, limits: Mapping[str, float], most: Row) -> Change:
    """Returns a request for more `mem` or `time` than the limits that stopped a job.

    It stops at the most that fits, and is never below the `most_` that any run has used.
    """
    after, obstacles = before, []
    wanted: dict[str, dict[str, float]] = {}
    for key, limit in limits.items():
        resource, step = _RAISED[key]
        used, asked = most[f"most_{key}"] or 0, getattr(before, resource) or 0
        amount = step * math.ceil(max(limit * RAISE_BY, used * _RAISE_MARGIN, asked) / step)
        room = _room(offer, after, resource, limit, limit + step, amount)
        if room and room > max(limit, used) and room >= asked:
            after = with_amount(after, resource, min(amount, room))
            wanted[key] = {resource: min(amount, room)}
        else:
            obstacles.append(_no_room(offer, with_amount(after, resource, amount), key, room))
    return replace(
        changed(offer, before, wanted, most), obstacle=" ".join(dict.fromkeys(obstacles))
    )


def _room(
    offer: Offer, request: Request, resource: Resource, had: float, least: float, wanted: float
) -> float | None:
    """Returns how much of `wanted` fits. The usual answers are tried before the search."""

    def fits(amount: float) -> bool:
        return fit(offer, with_amount(request, resource, amount)).fits

    if fits(wanted):
        return wanted
    return had if fits(had) and not fits(least) else largest(offer, request, resource)


def _no_room(offer: Offer, wanted: Request, key: str, room: float | None) -> str:
    found = fit(offer, wanted)
    if room is None:
        return found.reason
    in_words, noun, instead = {
        "mem": (size, "RAM on a node", "Make it use less, or spread it over more nodes."),
        "time": (duration, "time", "Write checkpoints, or split the work."),
    }[key]
    where = found.partition or "this cluster"
    said = f"The most {noun} that it can get in {where} is {in_words(room)}."
    if found.verdict is Verdict.BEYOND_SEEN:
        said = f"No job like it has had more {noun} in {where} than {in_words(room)}."
    fitting = [each.partition or "" for each in by_partition(offer, wanted) if each.fits]
    plain = [name for name in fitting if not all(make.gpus for make in offer.nodes_in(name))]
    if others := fitting if wanted.gpus else plain or fitting:
        amount = in_words(getattr(wanted, _RAISED[key][0]))
        on = "" if wanted.gpus or plain else " on the GPU nodes"
        instead = f"There is room for {amount}{on} in {', '.join(others[:_PARTITIONS_NAMED])}."
    return f"{said} {instead}"


def lines_notes(scope: Scope, written: Iterable[str]) -> list[str]:
    """Returns a note on how to apply those of the lines that need one."""
    given = list(written)
    said = " ".join(hint for it in schedulers_in(scope) for hint in it.lines_notes(given))
    return [said] if said else []
