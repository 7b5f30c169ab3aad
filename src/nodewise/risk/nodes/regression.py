"""Logistic regression that starts from a prior belief and leaves it as the data demands.

Each coefficient has a prior and a bound of its own, and a fit runs until it settles. The job model
has another, `jobs.logistic`, which stops early and does without BLAS so that its results repeat.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from nodewise.risk.nodes.arrays import Floats

_MOST_STEPS = 50
_SETTLED = 1e-9


@dataclass(frozen=True)
class Prior:
    """Each coefficient's likely value, its standard deviation, and the least that it may be."""

    mean: Floats
    spread: Floats
    least: Floats

    def step(self, coefficients: Floats, slope: Floats, curvature: Floats) -> tuple[Floats, float]:
        """Returns Newton's step given the data's `derivatives`, and the deviance that it spares."""
        precision = self.spread**-2.0
        slope = slope - precision * (coefficients - self.mean)
        curvature = curvature + np.diag(precision)
        free = (coefficients > self.least) | (slope > 0)
        step = np.zeros(len(coefficients))
        step[free] = np.linalg.solve(curvature[np.ix_(free, free)], slope[free])
        return step, float(step @ slope)


def derivatives(
    inputs: Floats, outcomes: Floats, predicted: Floats, weights: Floats | float = 1.0
) -> tuple[Floats, Floats]:
    """Returns the log-likelihood's slope and negative curvature. Both add up over examples."""
    slope = inputs.T @ (weights * (outcomes - predicted))
    return slope, (inputs.T * (weights * predicted * (1 - predicted))) @ inputs


@dataclass(frozen=True)
class Regression:
    """Weighted examples and a prior. Outcomes may be shares between 0 and 1."""

    inputs: Floats
    outcomes: Floats
    weights: Floats
    prior: Prior

    def fit(self, start: Floats) -> Floats:
        """Returns the most probable coefficients."""
        best, loss = start, self._loss(start)
        for _ in range(_MOST_STEPS):
            predicted = expit(self.inputs @ best)
            step, gain = self.prior.step(
                best, *derivatives(self.inputs, self.outcomes, predicted, self.weights)
            )
            if gain < _SETTLED:
                break
            for length in 0.5 ** np.arange(20):
                tried = np.maximum(best + length * step, self.prior.least)
                if (tried_loss := self._loss(tried)) < loss:
                    best, loss = tried, tried_loss
                    break
            else:
                break
        return best

    def _loss(self, coefficients: Floats) -> float:
        score = self.inputs @ coefficients
        misfit = self.weights @ (np.logaddexp(0, score) - self.outcomes * score)
        return float(
            misfit + (((coefficients - self.prior.mean) / self.prior.spread) ** 2).sum() / 2
        )
