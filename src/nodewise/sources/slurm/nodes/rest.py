"""Reads nodes as JSON: slurmrestd, `scontrol --json`, and both shapes of `sinfo --json`."""

import json
import re
from collections.abc import Iterator
from typing import Any

from nodewise.domain.errors import InputError
from nodewise.sources.base import InputFile
from nodewise.sources.slurm.nodes.raw_node import RawNode

_NODE_LIST = re.compile(rb'"nodes"\s*:\s*\[\s*[{\]]|"sinfo"\s*:\s*\[\s*[{\]]')
_FROM_SLURM = re.compile(rb'"(?:real_memory|gres_used|sinfo|plugins?)"\s*:')
_JOB_LIST = re.compile(rb'"jobs"\s*:\s*\[')
_DOCUMENT = re.compile(r"^[ \t]*(?=\{)|(?<=\})(?=\{)", re.MULTILINE)
_TIMES = ("boot_time", "slurmd_start_time", "last_busy", "reason_changed_at")


def is_node_json(file: InputFile) -> bool:
    """Returns whether the file begins like Slurm's list of nodes."""
    head = file.head
    return bool(_NODE_LIST.search(head) and _FROM_SLURM.search(head) and not _JOB_LIST.search(head))


def json_reports(file: InputFile) -> Iterator[RawNode]:
    """Yields each node in the file, which may hold several documents."""
    for document in _documents(file):
        nodes, groups = document.get("nodes"), document.get("sinfo")
        if not (nodes or groups) and (errors := _texts(document.get("errors"), of="error")):
            raise InputError(
                f"{file.name} holds Slurm's error {errors[0][:200]!r} and no nodes. Ask again."
            )
        if isinstance(groups, list):
            reports = _grouped(groups)
        elif isinstance(nodes, list):
            reports = [_node(entry) for entry in nodes]
        else:
            raise InputError(f"{file.name} has no list of nodes: save `sinfo --json` instead.")
        cluster = _text(document, "meta", "slurm", "cluster") or _text(
            document, "meta", "Slurm", "cluster"
        )
        for report in reports:
            report.cluster = report.cluster or cluster or None
            report.times += _times(document, "last_update")
            yield report


def _documents(file: InputFile) -> Iterator[dict[str, Any]]:
    text, end = file.path.read_bytes().decode(errors="replace"), 0
    while start := _DOCUMENT.search(text, end):
        try:
            document, end = json.JSONDecoder(strict=False).raw_decode(text, start.end())
        except (ValueError, RecursionError) as error:
            place = f" at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
            raise InputError(
                f"{file.name} is not valid JSON{place}; it may have been cut short. Save it again."
            ) from None
        yield document


def _node(entry: Any) -> RawNode:
    flags = _texts(_at(entry, "state_flags")) or []
    return RawNode(
        name=_text(entry, "name") or "",
        cluster=_text(entry, "cluster_name"),
        cpus=_text(entry, "cpus"),
        cpus_allocated=_text(entry, "alloc_cpus"),
        cpus_for_jobs=_text(entry, "effective_cpus"),
        memory_mib=_text(entry, "real_memory"),
        system_memory_mib=_text(entry, "specialized_memory"),
        memory_allocated_mib=_text(entry, "alloc_memory"),
        weight=_text(entry, "weight"),
        gres=_text(entry, "gres"),
        gres_used=_text(entry, "gres_used"),
        tres=_text(entry, "tres"),
        tres_used=_text(entry, "tres_used"),
        state="+".join([*(_texts(_at(entry, "state")) or []), *flags]),
        reason=_text(entry, "reason"),
        reason_time=_text(entry, "reason_changed_at"),
        features=_texts(_at(entry, "features")),
        partitions=_texts(_at(entry, "partitions")),
        times=_times(entry, *_TIMES),
    )


def _grouped(groups: list[Any]) -> list[RawNode]:
    """Since 23.02, sinfo gives one entry for the nodes of a partition that are alike."""
    reports: dict[str, RawNode] = {}
    nameless = []
    for group in groups:
        names = _texts(_at(group, "nodes", "nodes"))
        if not names and _text(group, "nodes", "total") != "0":
            nameless.append(RawNode(""))
        partition = _text(group, "partition", "name")
        for name in names or []:
            if name not in reports:
                reports[name] = _member(group, name, alone=len(names or []) == 1)
            known = reports[name].partitions or []
            if partition and partition not in known:
                reports[name].partitions = [*known, partition]
    return [*reports.values(), *nameless]


def _member(group: Any, name: str, *, alone: bool) -> RawNode:
    def common(key: str) -> str | None:
        bounds = {_text(group, key, side) for side in ("minimum", "maximum")} - {None}
        return bounds.pop() if len(bounds) == 1 else None

    def share(key: str) -> str | None:
        """The group's sum is a member's own only if it is alone or the sum is nothing."""
        total = _text(group, key, "allocated")
        return total if alone or total == "0" else None

    return RawNode(
        name=name,
        cluster=_text(group, "cluster"),
        cpus=common("cpus") or (_text(group, "cpus", "total") if alone else None),
        cpus_allocated=share("cpus"),
        memory_mib=common("memory"),
        memory_allocated_mib=share("memory"),
        weight=common("weight"),
        gres=_text(group, "gres", "total"),
        gres_used=_text(group, "gres", "used"),
        state="+".join(_texts(_at(group, "node", "state")) or []),
        reason=_text(group, "reason", "description"),
        features=_texts(_at(group, "features", "total")),
    )


def _at(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    if isinstance(value, dict) and "number" in value:
        return value["number"] if value.get("set", True) and not value.get("infinite") else None
    return value


def _text(value: Any, *path: str) -> str | None:
    found = _at(value, *path)
    if isinstance(found, float) and found.is_integer():
        found = int(found)
    # JSON can spell a lone surrogate, which cannot be stored.
    return str(found).encode(errors="replace").decode() if isinstance(found, str | int) else None


def _texts(value: Any, *, of: str | None = None) -> list[str] | None:
    """Returns a list that is written as one, or with commas."""
    if isinstance(value, str):
        value = value.split(",")
    if not isinstance(value, list):
        return None
    texts = (_text(item, of) if of else _text(item) for item in value)
    return [text for text in texts if text and text != "(null)"]


def _times(entry: Any, *keys: str) -> list[str]:
    return [text for key in keys if (text := _text(entry, key)) and text != "0"]
