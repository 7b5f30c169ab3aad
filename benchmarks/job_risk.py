"""Backtests the job model on public traces, with the default settings.

python benchmarks/job_risk.py TRACES [NAME...]
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import nodewise
from nodewise.risk.jobs.features import FEATURES

# Each trace's files and the start of its test period; None is the last 30% of its jobs.
TRACES = {
    "helios": ("job-tables/helios.csv", "2020-04-14T12:33:04Z"),
    "philly": ("job-tables/philly.csv", "2017-09-30T08:59:55Z"),
    "ccr": ("sacct/ccr/*.log", None),
    "pai": ("pai2020/instances/pai_instance_table.csv", None),
}
CONTROLS = {"shuffled": "helios", "pai-blind": "pai", "pai-filled": "pai"}
SHARES = {
    "baseline_used_share": "Baseline used",
    "costliest_tenth_share": "Top tenth",
    "baseline_costliest_tenth_share": "Simple order's",
    "short_request_kill_rate": "Killed if short",
    "wait_close_share": "Waits close",
    "baseline_wait_close_share": "Partition's",
}
# An earlier job without an end time looks unfinished, and only these features can tell.
BLINDED = {
    name: replace(feature, value=lambda facts: np.zeros(len(facts["n"])))
    for name, feature in FEATURES.items()
    if feature.topic == "open" or name.endswith("_previous")
}


def shuffled(workspace: nodewise.Workspace) -> pa.Table:
    """Returns the jobs with their states dealt out at random."""
    jobs = _rows(workspace, "user_name, submitted_at, started_at, ended_at, gpus, cpus, node_count")
    order = np.random.default_rng(0).permutation(len(jobs))
    return jobs.set_column(0, "state", jobs["state"].take(order))


def filled(workspace: nodewise.Workspace) -> pa.Table:
    """Returns the jobs with none of their times missing, where their family has a start.

    A missing start becomes the family's first. A missing end follows a run time drawn from the
    jobs that have one.
    """
    start = "coalesce(started_at, min(started_at) OVER (PARTITION BY family_id)) AS started_at"
    jobs = _rows(workspace, f"family_id, job_name, task_role, {start}, ended_at, elapsed_s")
    runs = np.random.default_rng(0).choice(jobs["elapsed_s"].drop_null().to_numpy(), len(jobs))
    drawn = pc.add(jobs["started_at"], pa.array(runs.astype(int), pa.duration("s")))
    over = pc.invert(pc.is_in(jobs["state"], pa.array(["RUNNING", "PENDING"])))
    ends = pc.if_else(over, pc.coalesce(jobs["ended_at"], drawn), None)
    return jobs.drop_columns(["ended_at", "elapsed_s"]).append_column("ended_at", ends)


def _rows(workspace: nodewise.Workspace, columns: str) -> pa.Table:
    return workspace.sql(f"SELECT state, job_id, {columns} FROM jobs ORDER BY job_id").data


def measure(name: str, traces: Path, scratch: Path) -> str:
    """Returns a line of the results table."""
    pattern, test_from = TRACES[CONTROLS.get(name, name)]
    workspace = nodewise.open(scratch / "trace")
    workspace.ingest(*sorted(traces.glob(pattern)))
    if change := {"shuffled": shuffled, "pai-filled": filled}.get(name):
        pq.write_table(change(workspace), scratch / "jobs.parquet")
        workspace = nodewise.open(scratch / "control")
        workspace.ingest(scratch / "jobs.parquet")
    began = time.process_time()
    with mock.patch.dict(FEATURES, BLINDED if name == "pai-blind" else {}):
        found = workspace.backtest_jobs(test_from=test_from).figures
    row = (
        "| {name} | {test_jobs:,} | {roc_auc:.3f} ({roc_auc_low:.3f} to {roc_auc_high:.3f}) "
        "| {baseline_roc_auc:.3f} ({baseline_name}) | {brier_score:.3f} "
        "| {base_rate_brier_score:.3f} | {shares} | {cpu_s:.0f} |"
    )
    found = {**found, "shares": " | ".join(_percent(found[key]) for key in SHARES)}
    return row.format(name=name, cpu_s=time.process_time() - began, **found)


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def main() -> None:
    """Prints the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path, help="the folder of the traces")
    parser.add_argument("names", nargs="*", default=[*TRACES, *CONTROLS])
    arguments = parser.parse_args()
    scores = ["Trace", "Test jobs", "ROC-AUC", "Best baseline", "Brier", "Base rate's"]
    headings = [*scores, *SHARES.values(), "CPU s"]
    print(f"| {' | '.join(headings)} |")
    print("|---" * len(headings) + "|")
    for name in arguments.names:
        with tempfile.TemporaryDirectory() as scratch:
            print(measure(name, arguments.traces, Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
