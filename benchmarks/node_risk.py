"""Measures the node flags, the fault forecast and placement. docs/node-risk.md has the method.

Usage: python benchmarks/node_risk.py TRACES [--seeds 20]
"""

import argparse
import csv
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import nodewise
from nodewise.simulator import simulate

TEST_FROM = "2024-09-21T00:00:00Z"
PLACEMENT = (
    "avoided_failure_ratio",
    "correlation",
    "past_rate_correlation",
    "lift_over_random_share",
    "lift_over_past_rate_share",
    "adjusted_lift_over_random_share",
    "adjusted_lift_over_past_rate_share",
)


def loaded(folder: Path, *files: Path) -> nodewise.Workspace:
    """Returns a new workspace with those files."""
    workspace = nodewise.open(folder)
    workspace.ingest(*files, timezone="UTC")
    return workspace


def rows_of(path: Path) -> list[dict[str, str]]:
    """Returns the rows of a CSV file."""
    with path.open() as stream:
        return list(csv.DictReader(stream))


def forecast(traces: Path, scratch: Path) -> None:
    """Scores the forecast on node-faults, and again apart from the product on raw events."""
    events, written = traces / "node-faults" / "events.csv", scratch / "predictions.csv"
    workspace = loaded(scratch / "faults", events, events.with_name("nodes.csv"))
    result = workspace.backtest_nodes(test_from=TEST_FROM, predictions=written)
    print("node-faults (real):", *result.summary)
    for key in ("gain_roc_auc", "gain_roc_auc_low", "gain_roc_auc_high"):
        print(f"  {key} {result.figures[key]:+.4f}")
    for key in ("brier_score", "base_rate_brier_score"):
        print(f"  {key} {result.figures[key]:.5f}")
    for band in result.table("calibration").rows:
        print("  predicted {predicted_rate:.3f}, observed {observed_rate:.3f}".format(**band))
    starts: dict[str, list[datetime]] = {}
    for event in rows_of(events):
        starts.setdefault(event["node"], []).append(datetime.fromisoformat(event["started_at"]))
    labels, chances, counts = [], [], []
    for row in rows_of(written)[: result.figures["predictions"]]:
        as_of = datetime.fromisoformat(row["as_of"])
        ages = np.array([(as_of - at) / timedelta(days=1) for at in starts.get(row["node"], [])])
        labels.append(((ages <= 0) & (ages > -7)).any())
        chances.append(float(row["probability"]))
        counts.append(np.exp(-ages[ages > 0] / 30).sum())
    ours, theirs = roc_auc_score(labels, chances), roc_auc_score(labels, counts)
    print(f"  for any raw event: forecast {ours:.4f}, decaying count {theirs:.4f}")


def real_placement(traces: Path, scratch: Path) -> None:
    """Backtests placement on the real traces whose jobs name their nodes."""
    for name in ("pai2020/instances", "sacct/ccr"):
        figures = (
            loaded(scratch / name.replace("/", "-"), traces / name).backtest_placement().figures
        )
        print(f"{name} (real), placement on {figures['nodes']} nodes:")
        for key in PLACEMENT:
            value, low, high = (figures[key + end] for end in ("", "_low", "_high"))
            print(f"  {key} {value:.2f} ({low:.2f} to {high:.2f})" if high else f"  no {key}")


def simulated(seeds: int) -> None:
    """Holds the flags against the planted truth, with bad nodes and without."""
    found = flags = planted = hosts = false_alarms = 0
    placements = []
    for seed in range(seeds):
        for bad_nodes in (None, 0):
            with tempfile.TemporaryDirectory() as folder:
                run = simulate(Path(folder, "files"), seed=seed, bad_nodes=bad_nodes, steps=False)
                workspace = loaded(Path(folder, "workspace"), *run.files)
                flagged = {row["node"] for row in workspace.nodes().table().rows if row["flagged"]}
                hosts += run.truth.innocent_node in flagged
                if bad_nodes == 0:
                    false_alarms += bool(flagged)
                    continue
                found += len(flagged & set(run.truth.bad_node_names))
                flags, planted = flags + len(flagged), planted + len(run.truth.bad_nodes)
                figures = workspace.backtest_placement().figures
                placements.append([figures[key] for key in PLACEMENT])
    print(f"simulated, seeds 0 to {seeds - 1}:")
    print(f"  precision {found / max(flags, 1):.1%} ({found} of {flags} flags)")
    print(f"  recall {found / planted:.1%} ({found} of {planted} bad nodes)")
    print(f"  the failing user's host is flagged in {hosts} of {2 * seeds} clusters")
    print(f"  {false_alarms} of {seeds} clusters without a bad node have a flag")
    for key, mean in zip(PLACEMENT, np.mean(placements, axis=0), strict=True):
        print(f"  mean {key} {mean:.2f}")


def main() -> None:
    """Runs the parts that the arguments allow."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path, nargs="?", help="the folder of real traces")
    parser.add_argument("--seeds", type=int, default=20, help="simulated clusters of each kind")
    arguments = parser.parse_args()
    if arguments.traces:
        with tempfile.TemporaryDirectory() as scratch:
            forecast(arguments.traces, Path(scratch))
            real_placement(arguments.traces, Path(scratch))
    if arguments.seeds:
        simulated(arguments.seeds)


if __name__ == "__main__":
    main()
