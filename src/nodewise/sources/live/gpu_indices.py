"""Reads which GPUs each job holds from `scontrol -d show job`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from nodewise.sources.slurm.hostlist import expand

# A job's name may hold line ends, so a record starts only after a blank line.
_RECORD = re.compile(r"(?:\A|\n\s*\n)(?=JobId=\d)")
_START = re.compile(r"^ {3}StartTime=(\d+)\s", re.MULTILINE)
_NODES = re.compile(r"^ +Nodes=(\S+) CPU_IDs=\S* .*?GRES(?:_IDX)?=(\S*)", re.MULTILINE)
_INDICES = re.compile(r"(?:^|,)(?:gpu|shard)\b[^(,]*\(IDX:([\d,-]+)\)")
# Newer releases show shards as those held of each GPU's: `shard:2(0/8,2/8)`.
_SHARDS = re.compile(r"(?:^|,)shard\b[^(,]*\(((?:\d+/\d+,?)+)\)")


@dataclass(frozen=True)
class Holding:
    """The GPUs of one job.

    Attributes:
        job_id_raw: Its raw id.
        started_s: When it started, in epoch seconds.
        gpu_indices: Its GPUs, as the column of that name holds them.
    """

    job_id_raw: str
    started_s: int
    gpu_indices: str


def holdings(text: str) -> Iterator[Holding]:
    """Yields the jobs that hold GPUs. Times in `text` are epoch seconds."""
    for record in _RECORD.split(text):
        job, start = re.match(r"JobId=(\d+)", record), _START.search(record)
        try:
            held = [
                f"{node}:{','.join(map(str, indices))}"
                for nodes, gres in _NODES.findall(record)
                if (indices := _indices(gres))
                for node in expand(nodes)
            ]
        except ValueError:
            continue
        if job and start and held:
            yield Holding(job[1], int(start[1]), ";".join(held))


def _indices(gres: str) -> list[int]:
    found = {int(index) for ranges in _INDICES.findall(gres) for index in expand(f"[{ranges}]")}
    for shares in _SHARDS.findall(gres):
        found |= {n for n, share in enumerate(shares.split(",")) if int(share.partition("/")[0])}
    return sorted(found)
