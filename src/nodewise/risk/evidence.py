"""How good a set of predictions was: scores, curves, and intervals that respect groups.

Labels are 0 or 1. A score that the labels leave undefined is None.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Interval = tuple[float | None, float | None]

# Fewer groups than this give an interval that says nothing.
_FEWEST_GROUPS = 5


class Ranking:
    """Predictions sorted once, to be scored under many weightings."""

    def __init__(self, labels: Array, scores: Array) -> None:
        levels, self._level = np.unique(-np.asarray(scores, float), return_inverse=True)
        self._levels = len(levels)
        self._labels = np.asarray(labels, float)

    def counts(self, weights: Array | None = None) -> tuple[Array, Array]:
        """Returns the positives and the negatives at each distinct score, highest first."""
        weight = np.ones(len(self._labels)) if weights is None else weights
        positives = np.bincount(self._level, weight * self._labels, self._levels)
        return positives, np.bincount(self._level, weight, self._levels) - positives

    def roc_auc(self, weights: Array | None = None) -> float | None:
        """Returns the chance that a positive outranks a negative; a tie counts half."""
        positives, negatives = self.counts(weights)
        if not positives.sum() or not negatives.sum():
            return None
        above = np.cumsum(positives) - positives / 2
        return float((above * negatives).sum() / positives.sum() / negatives.sum())

    def gain_over(self, rival: "Ranking", weights: Array | None = None) -> float | None:
        """Returns how much higher its ROC-AUC is than that of other scores for the same rows."""
        ours, theirs = self.roc_auc(weights), rival.roc_auc(weights)
        return None if ours is None or theirs is None else ours - theirs

    def pr_auc(self, weights: Array | None = None) -> float | None:
        """Returns the average precision."""
        positives, negatives = self.counts(weights)
        if not positives.sum() or not negatives.sum():
            return None
        flagged = np.maximum(np.cumsum(positives + negatives), 1e-12)
        return float((np.cumsum(positives) / flagged * positives).sum() / positives.sum())

    def roc_curve(self, points: int = 100) -> list[tuple[float, float]]:
        """Returns up to `points` + 1 pairs of false and true positive rates, from (0, 0)."""
        positives, negatives = self.counts()
        if not positives.sum() or not negatives.sum():
            return []
        false, true = (np.cumsum(side) / side.sum() for side in (negatives, positives))
        along = np.searchsorted(false + true, np.linspace(0, 2, points))
        kept = np.unique(np.minimum(along, len(true) - 1))
        return [(0.0, 0.0), *((float(false[at]), float(true[at])) for at in kept)]


def roc_auc(labels: Array, scores: Array) -> float | None:
    """Returns the area under the ROC curve."""
    return Ranking(labels, scores).roc_auc()


def rarer(labels: Array) -> int:
    """Returns how many rows have the less common label."""
    return int(min(labels.sum(), len(labels) - labels.sum()))


def brier(labels: Array, probabilities: Array) -> float | None:
    """Returns the mean squared error of probabilities."""
    return float(np.mean((probabilities - labels) ** 2)) if len(labels) else None


def bootstrap(
    statistics: Mapping[str, Callable[[Array], float | None]],
    groups: Array,
    *,
    draws: int = 200,
    seed: int = 0,
) -> dict[str, Interval]:
    """Returns a 95% interval for each function of the rows' weights, by resampling whole groups."""
    names, group = np.unique(groups, return_inverse=True)
    values: dict[str, list[float]] = {name: [] for name in statistics}
    random = np.random.default_rng(seed)
    for _ in range(draws if len(names) >= _FEWEST_GROUPS else 0):
        times = np.bincount(random.integers(len(names), size=len(names)), minlength=len(names))
        weights = times[group].astype(float)
        for name, statistic in statistics.items():
            if (value := statistic(weights)) is not None:
                values[name].append(value)
    return {
        name: (float(np.quantile(drawn, 0.025)), float(np.quantile(drawn, 0.975)))
        if len(drawn) > draws / 2
        else (None, None)
        for name, drawn in values.items()
    }


def classification(labels: Array, flagged: Array) -> dict[str, Any]:
    """Returns the confusion matrix's four counts, accuracy, precision, recall and F1."""
    actual = labels == 1
    hits, alarms = int((flagged & actual).sum()), int((flagged & ~actual).sum())
    misses, quiet = int((~flagged & actual).sum()), int((~flagged & ~actual).sum())
    return {
        "accuracy": _ratio(hits + quiet, len(labels)),
        "precision": _ratio(hits, hits + alarms),
        "recall": _ratio(hits, hits + misses),
        "f1": _ratio(2 * hits, 2 * hits + alarms + misses),
        "true_positives": hits,
        "false_positives": alarms,
        "false_negatives": misses,
        "true_negatives": quiet,
    }


def calibration(labels: Array, probabilities: Array, bins: int = 10) -> list[dict[str, Any]]:
    """Returns `predicted_rate`, `observed_rate` and `count` for each band that has rows."""
    band = np.minimum((probabilities * bins).astype(int), bins - 1)
    return [
        {
            "predicted_rate": float(probabilities[inside].mean()),
            "observed_rate": float(labels[inside].mean()),
            "count": int(inside.sum()),
        }
        for inside in (band == each for each in np.unique(band))
    ]


def calibration_error(labels: Array, probabilities: Array) -> float | None:
    """Returns the mean gap between predicted and observed rates over those bands."""
    bands = calibration(labels, probabilities)
    gaps = sum(abs(b["predicted_rate"] - b["observed_rate"]) * b["count"] for b in bands)
    return _ratio(gaps, len(labels))


def captured_share(scores: Array, amounts: Array, top: float = 0.1) -> float | None:
    """Returns the share of `amounts` in the `top` share of rows by score. Ties share evenly."""
    _, level, rows = np.unique(-scores, return_inverse=True, return_counts=True)
    taken = np.clip((top * len(scores) - (np.cumsum(rows) - rows)) / rows, 0, 1)
    return _ratio(float((taken[level] * amounts).sum()), float(amounts.sum()))


def stability_index(before: Array, after: Array) -> float:
    """Returns the population stability index (PSI) between two sets of counts in the same bins."""
    old, new = ((counts + 0.5) / (counts + 0.5).sum() for counts in (before, after))
    return float(((new - old) * np.log(new / old)).sum())


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None
