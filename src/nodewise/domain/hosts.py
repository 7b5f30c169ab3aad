"""Reads and writes Slurm's host lists: `a1,b[01,03],r[1-2]n[1-2]`."""

import math
import re
from collections.abc import Iterable
from itertools import groupby

MAX_HOSTS = 200_000
NO_HOSTS = ("", "None assigned", "None", "(null)", "N/A", "n/a")

_ITEM = re.compile(r"(?:[^,\[\]\s]|\[[^\[\]]*\])+")
_GROUP = re.compile(r"\[([^\]]*)\]")
_NUMBERED = re.compile(r"(.*?[^0-9])([0-9]{1,6})")
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")

# A host pattern is fixed text and bracket groups in turn; a group is (first, last, width) ranges.
_Group = list[tuple[int, int, int]]
Pattern = tuple[list[str], list[_Group]]


def expand(host_list: str) -> list[str]:
    """Returns the hosts in a list, in its order and with its padding, or raises `ValueError`."""
    return hosts_of(parse(host_list)[0])


def parse(host_list: str) -> tuple[list[Pattern], int]:
    """Returns the patterns in a list and the number of their hosts, without naming any."""
    if host_list.strip() in NO_HOSTS:
        return [], 0
    shown = repr(host_list[:60])
    malformed = ValueError(f"the node list {shown} is malformed")
    if _ITEM.sub("", host_list).strip(", \t"):
        raise malformed
    patterns, size = [], 0
    for item in _ITEM.findall(host_list):
        pieces = _GROUP.split(item)
        groups = []
        for group in pieces[1::2]:
            ranges = []
            for part in group.split(","):
                found = _RANGE.fullmatch(part)
                if not found or int(found[1]) > int(found[2] or found[1]):
                    raise malformed
                ranges.append((int(found[1]), int(found[2] or found[1]), len(found[1])))
            groups.append(ranges)
        if len(groups) > 16 or sum(map(len, pieces[::2])) > 255:
            raise malformed
        size += math.prod(sum(last - first + 1 for first, last, _ in group) for group in groups)
        if size > MAX_HOSTS:
            raise ValueError(f"the node list {shown} names more than {MAX_HOSTS:,} hosts")
        patterns.append((pieces[::2], groups))
    return patterns, size


def hosts_of(patterns: list[Pattern]) -> list[str]:
    """Returns the hosts that patterns name."""
    hosts = []
    for texts, groups in patterns:
        names = texts[:1]
        for group, after in zip(groups, texts[1:], strict=True):
            names = [
                name + str(number).zfill(width) + after
                for name in names
                for first, last, width in group
                for number in range(first, last + 1)
            ]
        hosts += names
    return hosts


def host_list(names: Iterable[str]) -> str:
    """Returns names in Slurm's short form, with their padding: `gpu[01-03,07]`."""
    numbers: dict[tuple[str, int], list[int]] = {}
    for name in sorted(set(names)):
        found = _NUMBERED.fullmatch(name)
        prefix, digits = found.groups() if found else (name, "")
        numbers.setdefault((prefix, len(digits)), []).append(int(digits or 0))
    parts = []
    for (prefix, width), each in numbers.items():
        runs = [[n for _, n in run] for _, run in groupby(enumerate(each), lambda p: p[1] - p[0])]
        ranges = ",".join(
            "-".join(f"{n:0{width}}" for n in sorted({run[0], run[-1]})) for run in runs
        )
        parts.append(prefix + ("" if not width else ranges if len(each) == 1 else f"[{ranges}]"))
    return ",".join(parts)
