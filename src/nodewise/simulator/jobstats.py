"""Jobstats summaries, as that tool stores them in a job's AdminComment."""

import zlib
from base64 import b64encode
from functools import cache

import numpy as np
import pyarrow as pa

from nodewise.domain.units import GIB, KIB, MIB
from nodewise.simulator.arrays import Flags
from nodewise.simulator.attempts import Attempts
from nodewise.simulator.hardware import RACK_SIZE, node_name, per_type, positions_in
from nodewise.simulator.kinds import Kinds
from nodewise.simulator.records import Batch
from nodewise.simulator.usage import SAMPLING_INTERVAL
from nodewise.simulator.users import Habit
from nodewise.simulator.workload import State

# Each summary is compressed by itself, which is too slow for millions of jobs. A large simulation
# is therefore a site that installed Jobstats lately.
MOST_SUMMARIES = 100_000
# gzip framing around the smallest window, which is the quickest to set up.
_SMALL_GZIP = 16 + 9


def choose_summarised(attempts: Attempts, kinds: Kinds) -> Flags:
    """Flag the finished GPU jobs that ran since Jobstats was installed."""
    watched = (kinds.gpus > 0) & (kinds.habit != Habit.UNMEASURED)
    finished = attempts.started & (attempts.state != State.RUNNING)
    summarised: Flags = watched[attempts.kind] & finished
    summarised[np.flatnonzero(summarised)[:-MOST_SUMMARIES]] = False
    return summarised


def admin_comments(batch: Batch) -> pa.Array:
    """Return the AdminComment column."""
    attempts, kinds, usage, summarised = batch.attempts, batch.kinds, batch.usage, batch.summarised
    elapsed = attempts.elapsed
    short = elapsed < 2 * SAMPLING_INTERVAL
    comments = np.full(len(attempts), "", dtype=object)
    comments[summarised] = "JS1:None"
    comments[summarised & short] = "JS1:Short"
    rows = np.flatnonzero(summarised & usage.measured & ~short)
    kind = attempts.kind[rows]
    columns = (
        attempts.rack[rows],
        attempts.node_mask[rows],
        kinds.gpus[kind],
        elapsed[rows],
        kinds.cores[kind],
        usage.cpu_ms[rows] / 1000,
        kinds.mem_gib[kind].astype(np.int64) * GIB,
        usage.mem_kib[rows] * KIB,
        usage.gpu_mean[rows] * 100,
        usage.vram_mib[rows] * MIB,
        per_type("vram_gib")[kinds.node_type[kind]] * GIB,
        usage.cpu_ms[rows] * usage.others_use[rows] / 1000,
        (usage.mem_kib[rows] * usage.others_use[rows]).astype(np.int64) * KIB,
    )
    comments[rows] = [
        _encode(_template(rack, mask, gpus).format(*figures))
        for rack, mask, gpus, *figures in zip(*(each.tolist() for each in columns), strict=True)
    ]
    return pa.array(comments, pa.string())


@cache
def _template(rack: int, mask: int, gpus: int) -> str:
    """Return the JSON for these nodes as a format string, with a numbered field per figure."""

    def per_gpu(field: str) -> str:
        return _object({str(index): field for index in range(gpus)})

    node = _object(
        {
            "cpus": "{1}",
            "total_time": "{2:.1f}",
            "total_memory": "{3}",
            "used_memory": "{4}",
            "gpu_utilization": per_gpu("{5:.1f}"),
            "gpu_used_memory": per_gpu("{6}"),
            "gpu_total_memory": per_gpu("{7}"),
        }
    )
    first, *others = (node_name(rack * RACK_SIZE + position) for position in positions_in(mask))
    nodes = {first: node} | dict.fromkeys(others, node.replace("{2:", "{8:").replace("{4}", "{9}"))
    return _object({"gpus": str(gpus * len(nodes)), "nodes": _object(nodes), "total_time": "{0}"})


def _object(members: dict[str, str]) -> str:
    return "{{" + ",".join(f'"{key}":{value}' for key, value in members.items()) + " }}"


def _encode(summary: str) -> str:
    compressor = zlib.compressobj(level=1, wbits=_SMALL_GZIP, memLevel=2)
    return "JS1:" + b64encode(compressor.compress(summary.encode()) + compressor.flush()).decode()
