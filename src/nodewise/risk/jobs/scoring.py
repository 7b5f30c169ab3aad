"""Judges predictions beside their baselines, and gives the evidence as plain JSON values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from nodewise.domain.result import Row
from nodewise.risk import evidence
from nodewise.risk.evidence import Array, Ranking

MODEL = "model"
_FOLDS = 5
_DRAWS = (40, 200)
# Draws times jobs, which keeps the intervals to seconds on millions of jobs.
_BOOTSTRAP_WORK = 20_000_000


@dataclass(frozen=True)
class Evidence:
    """Figures and rows that can be saved as JSON. Times are seconds since 1970."""

    figures: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, list[Row]] = field(default_factory=dict)

    def adding(self, figures: Row, **tables: list[Row]) -> "Evidence":
        """Returns it with more figures and tables."""
        return Evidence(self.figures | figures, self.tables | tables)


@dataclass(frozen=True)
class Tested:
    """The jobs of a test period, in order. An interval resamples each of `groups` as a whole."""

    labels: Array
    groups: Array
    submit_s: Array
    lost_gpu_hours: Array


def judge(
    tested: Tested,
    probabilities: Mapping[str, Array],
    *,
    threshold: float,
    seed: int,
    every_interval: bool = True,
) -> Evidence:
    """Returns the evidence for `probabilities[MODEL]`. The other entries are its baselines."""
    labels = tested.labels
    rankings = {name: Ranking(labels, values) for name, values in probabilities.items()}
    scores = {
        name: {
            "predictor": name,
            "roc_auc": rankings[name].roc_auc(),
            "pr_auc": rankings[name].pr_auc(),
            "brier_score": evidence.brier(labels, values),
            "calibration_error": evidence.calibration_error(labels, values),
            **evidence.classification(labels, values >= threshold),
            "riskiest_tenth_share": evidence.captured_share(values, tested.lost_gpu_hours),
        }
        for name, values in probabilities.items()
    }
    best = max((name for name in scores if name != MODEL), key=lambda n: scores[n]["roc_auc"] or 0)
    model, baseline = scores[MODEL], scores[best]
    gain = None if model["roc_auc"] is None else model["roc_auc"] - baseline["roc_auc"]
    bounds = _intervals(rankings, best, tested.groups, seed, every_interval)
    for name, row in scores.items():
        for metric in ("roc_auc", "pr_auc"):
            row[f"{metric}_low"], row[f"{metric}_high"] = bounds.get(name + metric, (None, None))
    pair = {name: probabilities[name] for name in (MODEL, best)}
    folds = _folds(tested, pair)
    spread = [row["roc_auc"] for row in folds if row["roc_auc"] is not None]
    low, high = bounds.get("gain", (None, None))
    rate = float(labels.mean())
    figures = {
        **{key: value for key, value in model.items() if key != "predictor"},
        "baseline_name": best if gain is not None else None,
        **{
            f"baseline_{key}": baseline[key]
            for key in ("roc_auc", "pr_auc", "brier_score", "riskiest_tenth_share")
        },
        "gain_roc_auc": gain,
        "gain_roc_auc_low": low,
        "gain_roc_auc_high": high,
        "base_rate_brier_score": rate * (1 - rate),
        "fold_roc_auc_low": min(spread, default=None),
        "fold_roc_auc_high": max(spread, default=None),
        "test_jobs": len(labels),
        "test_failures": int(labels.sum()),
        "failure_rate": rate,
        "threshold_probability": threshold,
    }
    tables = {
        "scores": list(scores.values()),
        "folds": folds,
        "confusion": _confusion(model),
        "calibration": [
            {"predictor": name, "jobs": band.pop("count"), **band}
            for name, values in pair.items()
            for band in evidence.calibration(labels, values)
        ],
        "roc": [
            {"predictor": name, "false_positive_rate": false, "true_positive_rate": true}
            for name in pair
            for false, true in rankings[name].roc_curve()
        ],
    }
    return Evidence(figures, tables)


def by_effect(column: str, effects: Mapping[str, float]) -> list[Row]:
    """Returns a row for each input that moves the risk, by its mean SHAP value."""
    order = sorted(effects, key=lambda name: -effects[name])
    return [{column: name, "shap_score": effects[name]} for name in order if effects[name] > 0]


def _intervals(
    rankings: Mapping[str, Ranking], best: str, groups: Array, seed: int, every: bool
) -> dict[str, evidence.Interval]:
    gain = partial(rankings[MODEL].gain_over, rankings[best])
    statistics = {
        name + metric: getattr(ranking, metric)
        for name, ranking in rankings.items()
        for metric in ("roc_auc", "pr_auc")
        if every or (name, metric) == (MODEL, "roc_auc")
    }
    draws = int(np.clip(_BOOTSTRAP_WORK // len(groups), *_DRAWS))
    return evidence.bootstrap({**statistics, "gain": gain}, groups, draws=draws, seed=seed)


def _folds(tested: Tested, pair: Mapping[str, Array]) -> list[Row]:
    ours, theirs = pair.values()
    return [
        {
            "fold": number,
            "from_at": int(tested.submit_s[rows[0]]),
            "jobs": len(rows),
            "failure_rate": float(tested.labels[rows].mean()),
            "roc_auc": evidence.roc_auc(tested.labels[rows], ours[rows]),
            "baseline_roc_auc": evidence.roc_auc(tested.labels[rows], theirs[rows]),
        }
        for number, rows in enumerate(np.array_split(np.arange(len(ours)), _FOLDS), 1)
        if len(rows)
    ]


def _confusion(counts: Row) -> list[Row]:
    cells = {
        "true_positives": ("failed", "to fail"),
        "false_negatives": ("failed", "to complete"),
        "false_positives": ("completed", "to fail"),
        "true_negatives": ("completed", "to complete"),
    }
    return [
        {"outcome": outcome, "predicted": predicted, "jobs": counts[key]}
        for key, (outcome, predicted) in cells.items()
    ]
