"""Reads which GPUs each job holds from `scontrol -d show job`."""

import re
from collections import Counter
from collections.abc import Set
from dataclasses import dataclass

from nodewise.domain.hosts import expand

_RECORD = re.compile(r"(?:\A|\n *\n)JobId=(\d+)")
_START = re.compile(r"^ {3}StartTime=(\S*)", re.MULTILINE)
_NODE_LINES = re.compile(r"(?:^ +Nodes=.*\n?)+", re.MULTILINE)
_NODES = re.compile(r"^ +Nodes=(\S+) CPU_IDs=\S* .*?GRES(?:_IDX)?=(\S*)", re.MULTILINE)
_INDICES = re.compile(r"(?:^|,)(?:gpu|shard)\b[^(,]*\(IDX:([\d,-]+)\)")
# Newer releases show shards as those held of each GPU's: `shard:2(0/8,2/8)`.
_SHARDS = re.compile(r"(?:^|,)shard\b[^(,]*\(((?:\d+/\d+,?)+)\)")


@dataclass(frozen=True)
class Holding:
    """The GPUs of one job, as the column `gpu_indices` holds them."""

    job_id_raw: str
    started_s: int
    gpu_indices: str


def holdings(text: str, listed: Set[str]) -> tuple[list[Holding], set[str]]:
    """Returns the jobs that surely hold GPUs, and the ids of those that the text leaves in doubt.

    scontrol escapes nothing, so a name or a comment can add lines, though it can remove none. A
    record that a user added repeats an id or has one that is not listed, and the record before it
    may be that user's, cut short.

    `text` has times in epoch seconds, and `listed` the raw id of each job in the controller.
    """
    _, *parts = _RECORD.split(text)
    ids, records = parts[::2], parts[1::2]
    times = Counter(ids)
    is_odd = [times[job] > 1 or job not in listed for job in ids] + [False]
    doubted = {job for n, job in enumerate(ids) if is_odd[n] or is_odd[n + 1]}
    found = list(filter(None, map(_holding, ids, records)))
    sure = [holding for holding in found if holding.job_id_raw not in doubted]
    return sure, {holding.job_id_raw for holding in found} & doubted & set(listed)


def _holding(job: str, record: str) -> Holding | None:
    starts, blocks = _START.findall(record), _NODE_LINES.findall(record)
    if len(starts) != 1 or len(blocks) != 1 or not starts[0].isdecimal():
        return None
    try:
        held = [
            f"{node}:{','.join(map(str, indices))}"
            for nodes, gres in _NODES.findall(blocks[0])
            if (indices := _indices(gres))
            for node in expand(nodes)
        ]
    except ValueError:
        return None
    return Holding(job, int(starts[0]), ";".join(held)) if held else None


def _indices(gres: str) -> list[int]:
    found = {int(index) for ranges in _INDICES.findall(gres) for index in expand(f"[{ranges}]")}
    for shares in _SHARDS.findall(gres):
        found |= {n for n, share in enumerate(shares.split(",")) if int(share.partition("/")[0])}
    return sorted(found)
