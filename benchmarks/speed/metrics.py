"""VRAM and hoarding metrics with user and account roll-ups, beside the same in pandas.

Like for like, both sides read the same Parquet files and give the figures in `roll_ups`; nodewise
does so through `nodewise sql` on the view `job_metrics`. The commands `vram` and `hoarding` give
much more (lists of jobs, distributions, smaller GPUs, each node's sweep), and are shown apart.
"""

import json
import math
from collections.abc import Iterator
from statistics import median
from typing import Any

from benchmarks.speed.data import MILLION, Data
from benchmarks.speed.measuring import Line, Run, about, median_of, nodewise, python
from benchmarks.speed.roll_ups import JOB_COLUMNS, MEANS, SUMS, query

_REPEATS = 3
_TIMES_AS_FAST = 5


def measure(data: Data) -> Iterator[Line]:
    """Yields the times of both sides, with and without start-up, and of the whole commands."""
    workspace = data.workspace(MILLION)
    work = f"VRAM and hoarding roll-ups, {data.size(MILLION):,} jobs"
    ours = median_of(_REPEATS, lambda: nodewise(workspace, "sql", query(), "--output", "json"))
    peers = [python("pandas_metrics", workspace) for _ in range(_REPEATS)]
    peer = sorted(peers, key=lambda run: run.wall_s)[_REPEATS // 2]
    _require_equal(json.loads(ours.output), json.loads(peer.output)["rows"])
    ratio = peer.wall_s / ours.wall_s
    yield Line(
        f"{work}, whole process",
        f"{ours}; pandas {peer}; {ratio:.1f} times as fast, equal results",
        f"{_TIMES_AS_FAST} times; about 1 s",
        ratio >= _TIMES_AS_FAST and about(ours.wall_s, 1),
    )
    ours_s = _work_s([python("roll_ups", workspace) for _ in range(_REPEATS)])
    peer_s = _work_s(peers)
    yield Line(
        f"{work}, after imports",
        f"{ours_s:.2f} s; pandas {peer_s:.2f} s; {peer_s / ours_s:.1f} times as fast",
    )
    floor = median_of(_REPEATS, lambda: python("bare_scan", workspace, *JOB_COLUMNS))
    yield Line(
        "DuckDB alone, only decoding the columns that pandas reads",
        f"{floor}; {peer.wall_s / floor.wall_s:.1f} times as fast as pandas",
    )
    for command in ("vram", "hoarding"):
        whole = nodewise(workspace, command, "--output", "json")
        yield Line(f"`{command}` with all its tables, {data.size(MILLION):,} jobs", str(whole))


def _work_s(runs: list[Run]) -> float:
    return float(median(json.loads(run.output)["work_s"] for run in runs))


def _require_equal(ours: list[dict[str, Any]], theirs: list[dict[str, Any]]) -> None:
    mine, other = (
        {(row["rolled_by"], row["name"]): row for row in rows} for rows in (ours, theirs)
    )
    if not mine or mine.keys() != other.keys():
        raise RuntimeError(f"The groups differ from pandas': {mine.keys() ^ other.keys()}")
    for group, row in mine.items():
        for name in ("jobs", *SUMS, *MEANS):
            pair = row[name], other[group][name]
            if pair[0] != pair[1] and (None in pair or not math.isclose(*pair, abs_tol=1e-9)):
                raise RuntimeError(f"{name} of {group} differs from pandas': {pair}")
