"""Reads `scontrol show node`, as paragraphs or with `--oneliner`."""

import re
from collections.abc import Iterator

from nodewise.sources.base import InputFile
from nodewise.sources.raw import numbered_lines
from nodewise.sources.slurm.nodes.raw_node import RawNode

_START = re.compile(r"\s*NodeName=", re.IGNORECASE)
_MARKER = re.compile(rb"\s(?:CPUTot|CPUAlloc|CfgTRES|CoresPerSocket|Gres)=", re.IGNORECASE)
# These come last and hold anything, even what looks like another field.
_FREE_TEXT = re.compile(r"\s(?:Reason|Comment|Extra)=", re.IGNORECASE)
_FIELD = re.compile(r"(?<!\S)(\w+)=(\S*)")
_REASON = re.compile(
    r"\sReason=(.*?)(?: ?\[[^\[\]@]*@([^\[\]]*)\](?!\S)| (?:Comment|Extra|InstanceId)=|$)",
    re.IGNORECASE | re.MULTILINE,
)
_TIMES = ("boottime", "slurmdstarttime", "lastbusytime")
_NOTHING = ("", "(null)", "N/A", "n/a")


def is_scontrol(file: InputFile) -> bool:
    """Returns whether a node's description starts near the top of the file."""
    return any(map(_START.match, file.head_lines[:20])) and bool(_MARKER.search(file.head))


def scontrol_reports(file: InputFile) -> Iterator[RawNode]:
    """Yields each node in the file."""
    first = 0
    lines: list[str] = []
    for number, line in numbered_lines(file):
        if _START.match(line):
            if lines:
                yield _report(first, "\n".join(lines))
            first, lines = number, [line]
        elif lines:
            lines.append(line)
    if lines:
        yield _report(first, "\n".join(lines))


def _report(line: int, text: str) -> RawNode:
    free = _FREE_TEXT.search(text)
    typed, rest = (text[: free.start()], text[free.start() :]) if free else (text, "")
    fields = {name.lower(): value for name, value in reversed(_FIELD.findall(typed))}
    reason = _REASON.match(rest)

    def value(name: str) -> str | None:
        return None if fields.get(name, "") in _NOTHING else fields[name]

    def items(*names: str) -> list[str] | None:
        given = next((fields[name] for name in names if name in fields), None)
        return None if given is None else [i for i in given.split(",") if i not in _NOTHING]

    name = fields.get("nodename", "")
    is_one_node = name != "DEFAULT" and not re.search(r"[\[,]", name)
    return RawNode(
        name=name,
        line=line,
        problem=None if is_one_node else "it is a line of slurm.conf, not scontrol's output",
        cpus=value("cputot") or value("cpus"),
        cpus_allocated=value("cpualloc"),
        cpus_for_jobs=value("cpuefctv"),
        memory_mib=value("realmemory"),
        system_memory_mib=value("memspeclimit") or "0",
        memory_allocated_mib=value("allocmem"),
        weight=value("weight"),
        gres=fields.get("gres"),
        gres_used=value("gresused"),
        tres=value("cfgtres"),
        tres_used=fields.get("alloctres"),
        state=value("state"),
        reason=reason[1].strip() if reason else None,
        reason_time=reason[2] if reason else None,
        features=items("availablefeatures", "features", "activefeatures"),
        partitions=items("partitions"),
        times=list(filter(None, [*map(value, _TIMES), reason[2] if reason else None])),
    )
