"""The peer: VRAM and hoarding metrics, rolled up by user and by account, in vectorised pandas.

It reads only the columns that it needs, and has no loop over jobs. It leaves out what the simulated
cluster does not need: the GPU catalogue, mixes of models, and all constraints but `vramN`.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.speed.roll_ups import GROUPS, JOB_COLUMNS, MEANS, NUMBERS, SUMS

_GIB = 2**30
_NODE_TOTALS = ["gpus", "cpus", "mem_bytes"]


def roll_ups(workspace: Path) -> list[dict[str, Any]]:
    """Returns a row for each user and each account."""
    jobs = _read(
        workspace,
        "jobs",
        JOB_COLUMNS,
        [("gpus", ">", 0), ("elapsed_s", ">", 0)],
    ).astype(dict.fromkeys(NUMBERS, "float64"))
    sizes = [*_NODE_TOTALS, "gpu_mem_bytes"]
    nodes = _read(workspace, "nodes", ["cluster", "node", "partitions", *sizes])
    metrics = _metrics(jobs, nodes.astype(dict.fromkeys(sizes, "float64")))
    weight = metrics["vram_gib_hours"]
    parts = pd.DataFrame(
        {"jobs": 1}
        | {name: metrics[name] for name in SUMS}
        | {f"{name}_weighted": metrics[name] * weight for name in MEANS}
        | {f"{name}_weight": weight.where(metrics[name].notna()) for name in MEANS}
    )
    # One pass over the jobs serves both roll-ups.
    pairs = parts.groupby([jobs[group] for group in GROUPS], dropna=False).sum(min_count=1)
    rows = []
    for group in GROUPS:
        sums = pairs.groupby(level=group, dropna=False).sum(min_count=1)
        means = {name: sums[f"{name}_weighted"] / sums[f"{name}_weight"] for name in MEANS}
        table = sums[["jobs", *SUMS]].assign(**means, rolled_by=group).reset_index(names="name")
        rows += table.astype(object).where(table.notna(), None).to_dict("records")
    return rows


def _read(workspace: Path, table: str, columns: list[str], filters: Any = None) -> pd.DataFrame:
    files = json.loads((workspace / "manifest.json").read_text())["tables"][table]["files"]
    paths = [str(workspace / "tables" / table / file) for file in files]
    return pd.read_parquet(
        paths, columns=columns, filters=filters, partitioning=None, dtype_backend="pyarrow"
    )


def _metrics(jobs: pd.DataFrame, nodes: pd.DataFrame) -> dict[str, pd.Series]:
    hours, gpus, held = jobs["elapsed_s"] / 3600, jobs["gpus"], _node_totals(jobs, nodes)
    measured = jobs["gpu_mem_total_bytes"].where(jobs["gpu_mem_total_bytes"] > 0)
    found = {
        "gpu_hours": gpus * hours,
        "allocated_vram_gib": measured.fillna(gpus * held["gpu_mem_bytes"]) / _GIB,
        "requested_vram_gib": gpus * _requested_size(jobs, nodes),
        "used_vram_gib": jobs["gpu_mem_peak_bytes"] / _GIB,
        "ram_efficiency": _ratio(jobs["mem_peak_bytes"], jobs["mem_bytes"]),
        "cpu_efficiency": _ratio(jobs["cpu_used_s"], jobs["cpus"] * jobs["elapsed_s"]),
        "time_efficiency": _ratio(jobs["elapsed_s"], jobs["time_limit_s"]),
    }
    found["vram_gib_hours"] = found["allocated_vram_gib"] * hours
    for basis in ("allocated", "requested"):
        efficiency = _ratio(found["used_vram_gib"], found[f"{basis}_vram_gib"])
        found[f"{basis}_vram_efficiency"] = efficiency
        found[f"{basis}_vram_score"] = (
            np.log(efficiency.where(efficiency > 0)) * found["vram_gib_hours"]
        )
    gpu_share = _ratio(gpus, held["gpus"])
    found["ram_hoarding"] = _ratio(jobs["mem_bytes"], held["mem_bytes"]) - gpu_share
    found["core_hoarding"] = _ratio(jobs["cpus"], held["cpus"]) - gpu_share
    worst = np.fmax(found["ram_hoarding"], found["core_hoarding"])
    stranded = np.minimum(held["gpus"] - gpus, held["gpus"] * worst).clip(lower=0)
    return found | {"stranded_gpu_hours": stranded * hours}


def _node_totals(jobs: pd.DataFrame, nodes: pd.DataFrame) -> pd.DataFrame:
    """Returns what each job's nodes hold, which is unknown if the inventory lacks one of them."""
    each = jobs["nodes"].explode().rename("node").to_frame().join(jobs["cluster"])
    placed = each.reset_index(names="job").merge(
        nodes.drop(columns="partitions"), on=["cluster", "node"], how="left"
    )
    by_job = placed.groupby("job", sort=False)
    totals = by_job[_NODE_TOTALS].sum(skipna=False)
    return totals.assign(gpu_mem_bytes=by_job["gpu_mem_bytes"].mean())


def _requested_size(jobs: pd.DataFrame, nodes: pd.DataFrame) -> pd.Series:
    """Returns the one size of each job's partition, or else the largest that it names."""
    keys = ["cluster", "partition_name"]
    members = nodes[nodes["gpus"] > 0].explode("partitions")
    sizes = members.rename(columns={"partitions": keys[1]}).groupby(keys)["gpu_mem_bytes"]
    only = sizes.min().where(sizes.min() == sizes.max(skipna=False)).rename("size") / _GIB
    size = jobs[keys].join(only, on=keys)["size"]
    asked = jobs.loc[size.isna(), "constraints"].explode()
    named = asked.str.extract(r"^vram(?P<gib>\d+)$")["gib"].astype("float64")
    return size.fillna(named.groupby(level=0).max())


def _ratio(part: pd.Series, whole: pd.Series) -> pd.Series:
    return part / whole.where(whole != 0)


if __name__ == "__main__":
    began = time.perf_counter()
    answer = roll_ups(Path(sys.argv[1]))
    print(json.dumps({"work_s": time.perf_counter() - began, "rows": answer}))
