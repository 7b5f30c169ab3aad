"""The nodes to avoid, and as Slurm takes them: an exclude list, weights, the plug-in's file."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from math import floor
from statistics import median_low

from nodewise.domain.hosts import host_list
from nodewise.domain.settings.node_risk import Placement
from nodewise.risk.nodes.health import CRITICAL, WATCH
from nodewise.risk.nodes.inventory import Machine
from nodewise.risk.nodes.rows import Judged

# Any other character would change the meaning of a host list.
_HOST_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")
_MOST_STAND_INS = 256


def nodes_to_avoid(worst_first: Sequence[Judged]) -> dict[str, str]:
    """Returns those of one cluster's nodes that a job should keep off, worst first, with why.

    Where most nodes have a bad band, only those worse than the typical one are worth it. A name
    that Slurm could not read is left out.
    """
    typical = median_low([node.row["job_loss_probability"] for node in worst_first] or [0])
    bad = [node.row for node in worst_first if node.row["band"] in (CRITICAL, WATCH)]
    crowded = 2 * len(bad) > len(worst_first)
    proven = {node.row["node"] for node in worst_first if node.row["flagged"] or node.breaks_a_run}
    return {
        row["node"]: row["reason"]
        for row in bad
        if (row["node"] in proven or not crowded or row["job_loss_probability"] > typical)
        and _HOST_NAME.fullmatch(row["node"])
    }


def to_exclude(
    avoided: Iterable[str], fitting: int, holds_without: Callable[..., bool], settings: Placement
) -> list[str]:
    """Returns the worst of the nodes to avoid that a job can spare, within the set share."""
    excluded: list[str] = []
    for name in avoided:
        if len(excluded) < _allowance(fitting, settings) and holds_without([*excluded, name]):
            excluded.append(name)
    return excluded


def weight_lines(worst_first: Sequence[Judged], settings: Placement) -> list[str]:
    """Returns lines that make Slurm fill one cluster's bad nodes after their equals.

    They add to the weight of the sound nodes of the same model, so running them twice is harmless.
    """
    sound: dict[str | None, list[int]] = {}
    avoided = nodes_to_avoid(worst_first)
    for node in worst_first:
        if node.row["node"] not in avoided:
            sound.setdefault(node.machine.gpu_model, []).append(node.machine.weight or 1)
    added = {CRITICAL: settings.critical_weight, WATCH: settings.watch_weight}
    names: dict[int, list[str]] = {}
    for node in (node for node in worst_first if node.row["node"] in avoided):
        usual = median_low(sound.get(node.machine.gpu_model, [1]))
        weight = max(
            usual + added.get(node.row["band"], settings.watch_weight), node.machine.weight or 1
        )
        names.setdefault(weight, []).append(node.row["node"])
    fleet = worst_first[0].health.fleet
    lines = (fleet.scheduler.fill_last(host_list(it), n, fleet.named) for n, it in names.items())
    return list(filter(None, lines))


def exclude_file(
    excluded: Sequence[Judged], fitting: Sequence[Judged], as_of_s: float, settings: Placement
) -> tuple[str, list[str]]:
    """Returns the text that examples/job_submit.lua reads, and the nodes that it lists.

    Each line has a node and its stand-ins: nodes that could run anything that it can. With those
    the plug-in can tell that a job stays possible. No partition loses more than the set share.
    """
    sizes = Counter(name for node in fitting for name in node.machine.partitions or ())
    room = {name: _allowance(size, settings) for name, size in sizes.items()}
    avoided = {node.row["node"] for node in excluded}
    spare = [
        node
        for node in fitting[::-1]
        if node.row["node"] not in avoided and _HOST_NAME.fullmatch(node.row["node"])
    ]
    lines = {}
    for node in excluded:
        partitions = node.machine.partitions or ()
        others = [each.row["node"] for each in spare if _stands_in(each.machine, node.machine)]
        if others and all(room[name] > 0 for name in partitions):
            room |= {name: room[name] - 1 for name in partitions}
            lines[node.row["node"]] = host_list(others[:_MOST_STAND_INS])
    text = [
        "# Written by nodewise for job_submit.lua: a node to avoid, then its stand-ins.",
        f"as_of {int(as_of_s)}",
        *(f"avoid {name} {others}" for name, others in lines.items()),
    ]
    return "\n".join(text) + "\n", list(lines)


def _allowance(nodes: int, settings: Placement) -> int:
    return floor(nodes * settings.max_exclude_share + 1e-9)


def _stands_in(other: Machine, node: Machine) -> bool:
    same = ("gpu_model", "gpus", "gpu_mem_bytes", "gpu_shards", "cpus")
    return (
        all(getattr(other, field) == getattr(node, field) for field in same)
        and (other.mem_bytes or 0) >= (node.mem_bytes or 0)
        and {*(other.partitions or ())} >= {*(node.partitions or ())}
        and {*(other.features or ())} >= {*(node.features or ())}
    )
