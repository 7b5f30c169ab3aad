"""The model at submission: rates, trees that correct them, and a blend that calibrates both."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nodewise.risk.evidence import Array, rarer, roc_auc
from nodewise.risk.jobs.features import FEATURES, inputs_of
from nodewise.risk.jobs.history import Facts
from nodewise.risk.jobs.trees import DEFAULT_PARAMETERS, Parameters, Trees, candidates
from nodewise.risk.logistic import fit_rising, linear, log_loss, sigmoid

NAMES = list(FEATURES)
_RISING = [feature.is_rate for feature in FEATURES.values()]
_RATES = [place for place, is_rate in enumerate(_RISING) if is_rate]
_EVEN_RATES = np.array([0.0] + [1 / len(_RATES)] * len(_RATES))
_RATES_PULL = 300.0

_BLENDED_RATES = {f"user's rate, last {n}": NAMES.index(f"user_rate_{n}") for n in (1, 10, 50, 300)}
BLEND_PARTS = ("rates corrected by trees", "all rates", *_BLENDED_RATES)
_USUAL_BLEND = np.array([0.0, 0.8, 0.0, 0.0, 0.03, 0.07, 0.1])
# The blend moves slowly: a quick one chases the last burst, and misjudges the next.
_BLEND_PULL = 200.0
# A simple rule takes the model's place once it has ranked the latest outcomes this much better.
STAND_INS = ("baseline_10", "baseline_50", "baseline_300")
_CLEAR_LEAD, _FEWEST_TO_COMPARE, _FEWEST_OF_EACH_TO_COMPARE = 0.02, 1000, 30
# A record without a failure, or without a success, still leaves this much doubt.
_DOUBT = 0.01
# Until a site's own jobs say otherwise, this share of those that ask for too little fail.
_SHORT_RATE, _SHORT_RATE_JOBS = 0.9, 10

# A burst of submissions repeats one experiment, so its jobs count for less.
_BURST_DISCOUNT = 0.75
_BLEND_BURST_DISCOUNT = 1.0
# Of a longer burst, fits take only every so many jobs, weighted up to match.
WHOLE_BURST = 32

# What an earlier release did not save.
_PLAIN = ("stand_in", "short_probability")

_FEWEST_FOR_TREES = 200
_FEWEST_OF_EACH = 10
_FEWEST_TO_SEARCH = 1000
_MOST_TO_SEARCH = 15_000
# Other hyperparameters must cut the loss by this share in each fold, or the gain may be luck.
_CLEAR_GAIN = 0.005


def burst_weights(burst: Array, discount: float = _BURST_DISCOUNT) -> Array:
    """Returns the weights of jobs that the thinning of bursts has kept."""
    return np.asarray(np.ceil(burst / WHOLE_BURST) / burst.astype(float) ** discount)


@dataclass(frozen=True)
class Examples:
    """Jobs with known outcomes, in the order of their submission."""

    inputs: Array
    labels: Array
    submit_s: Array
    end_s: Array

    @classmethod
    def of(cls, facts: Facts) -> "Examples":
        """Returns labelled jobs as examples."""
        return cls(inputs_of(facts), facts["label"], facts["submit_s"], facts["end_s"])

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Any) -> "Examples":
        return Examples(self.inputs[rows], self.labels[rows], self.submit_s[rows], self.end_s[rows])

    @property
    def weights(self) -> Array:
        """What each counts for in a fit."""
        return burst_weights(self.inputs[:, NAMES.index("burst")])


@dataclass(frozen=True)
class Predictor:
    """Turns features into the log-odds of failure. Unfitted, it averages the rates.

    Attributes:
        rates: An intercept, then the weight of each rate among the features.
        trees: Their correction, if there were enough jobs to fit one.
        blend: An intercept, then the weight of each of `BLEND_PARTS`.
        means: The mean of each feature that is a rate: explanations start from there.
        stand_in: One of `STAND_INS`, if that answers in the model's place.
        short_probability: The least risk of a job that asks for less than its kind needs.
    """

    rates: Array = field(default_factory=lambda: _EVEN_RATES)
    trees: Trees | None = None
    blend: Array = field(default_factory=lambda: _USUAL_BLEND)
    means: Array = field(default_factory=lambda: np.full(len(_RATES), np.log(1 / 4)))
    stand_in: str | None = None
    short_probability: float = _SHORT_RATE

    @classmethod
    def fit(cls, examples: Examples, parameters: Parameters, seed: int) -> "Predictor":
        """Fits the rates, then the trees. The blend needs other jobs: see `fit_blend`."""
        if not len(examples):
            return cls()
        labels, weights, columns = examples.labels, examples.weights, examples.inputs[:, _RATES]
        rates = fit_rising(columns, labels, weights, _EVEN_RATES, _RATES_PULL)
        trees = None
        if len(labels) >= _FEWEST_FOR_TREES and rarer(labels) >= _FEWEST_OF_EACH:
            trees = Trees.fit(
                examples.inputs, labels, parameters, weights=weights,
                start=linear(columns, rates), rising=_RISING, seed=seed,
            )  # fmt: skip
        return cls(rates, trees, means=np.average(columns, axis=0, weights=weights))

    def parts(self, inputs: Array, threads: int = 1) -> Array:
        """Returns the log-odds that each of `BLEND_PARTS` gives."""
        rates = linear(inputs[:, _RATES], self.rates)
        corrected = rates + self.trees.score(inputs, threads) if self.trees else rates
        return np.column_stack([corrected, rates, inputs[:, list(_BLENDED_RATES.values())]])

    def score(self, inputs: Array) -> Array:
        """Returns the log-odds of failure."""
        return linear(self.parts(inputs), self.blend)

    def ordinary_probability(self, score: Array, facts: Facts) -> Array:
        """Returns the probability of a score, or else that of the stand-in."""
        if self.stand_in is None:
            return sigmoid(score)
        rate = inputs_of(facts, [self.stand_in])[:, 0].astype(float)
        return np.asarray(_DOUBT + (1 - 2 * _DOUBT) * rate)

    def probability(self, score: Array, facts: Facts) -> Array:
        """Returns that probability, raised where the request is too small."""
        least = self.short_probability * is_short(facts)
        return np.maximum(self.ordinary_probability(score, facts), least)

    def contributions(self, inputs: Array) -> Array:
        """Returns SHAP values that sum to `score`: one for each feature, then the usual score."""
        intercept, corrected, plain, *blended = self.blend
        slopes, means = np.zeros(len(NAMES)), np.zeros(len(NAMES))
        slopes[_RATES], means[_RATES] = (corrected + plain) * self.rates[1:], self.means
        slopes[list(_BLENDED_RATES.values())] += blended
        values = np.zeros((len(inputs), len(NAMES) + 1))
        values[:, _RATES] = ((inputs - means) * slopes)[:, _RATES]
        values[:, -1] = intercept + (corrected + plain) * self.rates[0] + (slopes * means).sum()
        return values + corrected * self.trees.contributions(inputs) if self.trees else values

    def as_json(self) -> dict[str, Any]:
        """Returns it as plain values."""
        arrays = {name: getattr(self, name).tolist() for name in ("rates", "blend", "means")}
        plain = {name: getattr(self, name) for name in _PLAIN}
        return {**arrays, **plain, "trees": self.trees and self.trees.text}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Predictor":
        """Returns the predictor that `as_json` described."""
        trees = Trees(saved["trees"]) if saved["trees"] else None
        rates, blend, means = (np.array(saved[name]) for name in ("rates", "blend", "means"))
        return cls(rates, trees, blend, means, **{n: saved[n] for n in _PLAIN if n in saved})


def is_short(facts: Facts) -> Array:
    """Returns which jobs ask for less time or RAM than their kind has needed."""
    return np.asarray(facts["short_of_time"] + facts["short_of_memory"] > 0)


def short_probability(labels: Array, weights: Array) -> float:
    """Returns how often such jobs fail, given the outcomes of earlier ones."""
    failed = float((labels * weights).sum()) + _SHORT_RATE * _SHORT_RATE_JOBS
    return failed / (float(weights.sum()) + _SHORT_RATE_JOBS)


def better_lately(labels: Array, scores: Array, rates: Array) -> str | None:
    """Returns which of `STAND_INS` has done better than the model's `scores`, if one has.

    Where many jobs have nearly all ended one way, nothing vouches for the model, and the rule with
    the longest memory answers.
    """
    if len(labels) < _FEWEST_TO_COMPARE:
        return None
    if rarer(labels) < _FEWEST_OF_EACH_TO_COMPARE:
        return STAND_INS[-1]
    ours, *theirs = (roc_auc(labels, column) or 0 for column in (scores, *rates.T))
    return STAND_INS[int(np.argmax(theirs))] if max(theirs) > ours + _CLEAR_LEAD else None


def fit_blend(parts: Array, labels: Array, burst: Array) -> Array:
    """Returns the blend that best fits what the parts said of jobs that were new to them."""
    weights = burst_weights(burst, _BLEND_BURST_DISCOUNT)
    return fit_rising(parts, labels, weights, _USUAL_BLEND, _BLEND_PULL)


def search(examples: Examples, trials: int, seed: int) -> Parameters:
    """Returns the hyperparameters that did best on the last two fifths, each fitted on its past."""
    if not trials or len(examples) < _FEWEST_TO_SEARCH:
        return DEFAULT_PARAMETERS
    recent = examples[-_MOST_TO_SEARCH:]
    fifth = len(recent) // 5
    folds = [recent[start : start + fifth] for start in (3 * fifth, 4 * fifth)]

    def loss(parameters: Parameters, fold: Examples) -> float:
        fitted = Predictor.fit(recent[recent.end_s < fold.submit_s[0]], parameters, seed)
        return log_loss(fold.labels, fitted.parts(fold.inputs)[:, 0], fold.weights)

    best, *others = candidates(trials, seed)
    to_beat = [loss(best, fold) for fold in folds]
    for parameters in others:
        losses = []
        for fold, bar in zip(folds, to_beat, strict=True):
            if (found := loss(parameters, fold)) > bar * (1 - _CLEAR_GAIN):
                break
            losses.append(found)
        else:
            best, to_beat = parameters, losses
    return best
