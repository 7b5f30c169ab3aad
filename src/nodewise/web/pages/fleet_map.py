"""The fleet as groups of tiles, and the moments at which its past can be replayed."""

import json
import math
import re
from dataclasses import dataclass
from datetime import datetime, time, timedelta

from nodewise.domain.errors import require_choice
from nodewise.domain.result import Row
from nodewise.domain.times import parse_time
from nodewise.web.pages.answer import Answer

GROUPINGS = {"rack": "Rack", "partition": "Partition", "gpu-model": "GPU model"}
_CLASSES = {"critical": "critical", "watch": "watch", "healthy": "healthy", "out of service": "out"}
_TIP_KEYS = ("node", "band", "fault_probability", "gpu_model", "reason")
_MOST_NAMED = 160
_MOST_STOPS = 52
# The last number of a name, and what joins it on: the `n03` of `r05n03`, the `-12` of `c4-12`.
_POSITION = re.compile(r"(?:(?<=\d)[a-z]{1,4}|[-_.])?\d+[a-z]?$", re.IGNORECASE)


@dataclass(frozen=True)
class Tile:
    """A node on the map. `tip` is JSON, with a value for each of the map's `tip_names`."""

    name: str
    classes: str
    label: str
    tip: str
    href: str | None


@dataclass(frozen=True)
class FleetMap:
    """Tiles by group. A small fleet's tiles have room for their names."""

    groups: dict[str, list[Tile]]
    tip_names: list[str]
    named: bool


@dataclass(frozen=True)
class Replay:
    """The stops of the time control, each a value of `until` with its label."""

    stops: list[dict[str, str | None]]
    current: int


def rack_of(node: str) -> str:
    """Returns a node's name without its last number, which is how most sites name a rack."""
    host = node.partition(".")[0] if re.search(r"\.[a-z]", node, re.IGNORECASE) else node
    is_opaque = re.fullmatch(r"[0-9a-f-]{16,}", host, re.IGNORECASE)
    rack = "" if is_opaque else _POSITION.sub("", host)
    return rack if rack not in ("", host) else "Other"


def fleet_map(nodes: Answer, grouping: str | None) -> FleetMap:
    """Returns the nodes by name within groups or, with no grouping, the worst ones first."""
    rows = nodes.rows("nodes", None if grouping else _MOST_NAMED)
    if grouping:
        require_choice("grouping", grouping, GROUPINGS)
        rows.sort(key=lambda row: _natural(row["node"]))
    several = len({row["cluster"] for row in rows}) > 1
    linked = nodes.page.caller.may_ask("node")
    groups: dict[str, list[Tile]] = {}
    for row in rows:
        tile = _tile(nodes, row, linked)
        for name in _groups_of(row, grouping):
            key = f"{row['cluster']}: {name}" if several and grouping else name
            groups.setdefault(key, []).append(tile)
    return FleetMap(
        {name: groups[name] for name in sorted(groups, key=_natural)},
        [nodes.label(key) for key in _TIP_KEYS],
        named=bool(grouping) and len(rows) <= _MOST_NAMED,
    )


def replay(nodes: Answer) -> Replay | None:
    """Returns midnights some days or weeks apart, then the end of the data; None if it is short."""
    span = nodes.page.extent.figures
    start, end, zone = span["data_start_at"], span["data_end_at"], nodes.zone
    if not start or not end or (days := (end - start).days) < 2:
        return None
    step = 1 if days <= _MOST_STOPS else 7 * math.ceil(days / 7 / _MOST_STOPS)
    last = end.astimezone(zone).date()
    dates = [last - timedelta(back) for back in reversed(range(step, days, step))]
    stops: list[dict[str, str | None]] = [{"until": f"{d}", "label": f"{d}"} for d in dates]
    until = nodes.page.value("until")
    moment = parse_time(until, zone, end) if until else end
    moments = [*(datetime.combine(day, time(), zone) for day in dates), end]
    nearest = min(range(len(moments)), key=lambda place: abs(moments[place] - moment))
    return Replay([*stops, {"until": None, "label": "End of the data"}], nearest)


def _tile(nodes: Answer, row: Row, linked: bool) -> Tile:
    texts = {key: nodes.format(key, row.get(key)) for key in _TIP_KEYS}
    if row.get("gpus") == 0:
        texts["gpu_model"] = "none"
    return Tile(
        texts["node"],
        _CLASSES.get(row["band"], "unjudged"),
        f"{texts['node']}: {texts['band']}",
        json.dumps(list(texts.values())),
        nodes.page.url_of("node", row["node"], row["cluster"]) if linked else None,
    )


def _groups_of(row: Row, grouping: str | None) -> list[str]:
    if grouping == "partition":
        return row.get("partitions") or ["No known partition"]
    if grouping == "gpu-model":
        return [row.get("gpu_model") or "No known GPU"]
    return [rack_of(row["node"]) if grouping else ""]


def _natural(name: str) -> list[str]:
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
