"""How far the model's inputs have moved, as the population stability index (PSI)."""

from typing import Any

import numpy as np

from nodewise.risk.evidence import Array, stability_index
from nodewise.risk.jobs.predictor import NAMES

# Counts and ages are left out: they grow with the history alone.
_WATCHED = {
    "gpus": "GPUs",
    "cpus": "cores",
    "node_count": "nodes",
    "mem_bytes": "RAM",
    "time_limit_s": "time limit",
    "user_rate_50": "user's failure rate",
    "same_rate_10": "same request's failure rate",
    "user_gap_s": "gap between submissions",
}
_BINS = 10
FEWEST_JOBS = 200

Profile = dict[str, dict[str, list[float]]]


def profile(inputs: Array, weights: Array) -> Profile:
    """Returns each watched input's bins, and the weight of the jobs in each."""
    found = {}
    for name in _WATCHED:
        values = inputs[:, NAMES.index(name)]
        if len(known := values[~np.isnan(values)]):
            edges = np.unique(np.quantile(known, np.arange(1, _BINS) / _BINS, method="lower"))
            found[name] = {"edges": edges.tolist(), "counts": _counts(values, edges, weights)}
    return found


def drift(before: Profile, inputs: Array, weights: Array) -> list[dict[str, Any]]:
    """Returns each input's PSI, largest first; none if there are too few jobs to tell."""
    rows = [
        {
            "input": _WATCHED[name],
            "psi_score": stability_index(
                np.array(bins["counts"]),
                np.array(_counts(inputs[:, NAMES.index(name)], np.array(bins["edges"]), weights)),
            ),
        }
        for name, bins in before.items()
        if len(inputs) >= FEWEST_JOBS
    ]
    return sorted(rows, key=lambda row: row["psi_score"], reverse=True)


def _counts(values: Array, edges: Array, weights: Array) -> list[float]:
    place = np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values))
    return list(np.bincount(place, weights, len(edges) + 2).tolist())
