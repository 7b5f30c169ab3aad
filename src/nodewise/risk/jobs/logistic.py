"""A small logistic regression with non-negative weights, pulled towards a prior.

It avoids BLAS, so results depend neither on the thread count nor on the rows scored alongside.
"""

import numpy as np

from nodewise.risk.evidence import Array

_MOST_STEPS = 25


def sigmoid(log_odds: Array) -> Array:
    """Returns probabilities."""
    return np.asarray(1 / (1 + np.exp(-np.clip(log_odds, -30, 30))))


def log_loss(labels: Array, log_odds: Array, weights: Array) -> float:
    """Returns the weighted sum of negative log-likelihoods."""
    return float((weights * (np.logaddexp(0, log_odds) - labels * log_odds)).sum())


def linear(columns: Array, coefficients: Array) -> Array:
    """Returns each row's weighted sum. The first coefficient is the intercept."""
    total = np.full(len(columns), float(coefficients[0]))
    for column, coefficient in zip(columns.T, coefficients[1:], strict=True):
        total += column.astype(float) * coefficient
    return total


def fit_logistic(columns: Array, labels: Array, weights: Array, prior: Array, pull: float) -> Array:
    """Returns an intercept, then a non-negative coefficient for each column.

    Args:
        columns: The inputs, one row for each example.
        labels: 0 or 1.
        weights: Each example's weight.
        prior: The answer when there are no examples.
        pull: The precision of the Gaussian around that prior.
    """
    design = np.ascontiguousarray(np.vstack([np.ones(len(columns)), columns.T]))
    floor = np.array([-np.inf] + [0.0] * columns.shape[1])

    def cost(at: Array) -> float:
        penalty = pull / 2 * float(((at - prior) ** 2).sum())
        return log_loss(labels, np.einsum("i,in->n", at, design), weights) + penalty

    best, lowest = prior.astype(float), cost(prior)
    for _ in range(_MOST_STEPS):
        fitted = sigmoid(np.einsum("i,in->n", best, design))
        slope = np.einsum("in,n->i", design, weights * (fitted - labels)) + pull * (best - prior)
        free = (best > floor) | (slope < 0)
        moving = design[free]
        curve = np.einsum("in,jn->ij", moving * (weights * fitted * (1 - fitted)), moving)
        step = np.zeros(len(best))
        step[free] = np.linalg.solve(curve + pull * np.eye(len(moving)), slope[free])
        trials = (np.maximum(best - step / 2**halving, floor) for halving in range(12))
        better = next(((at, c) for at in trials if (c := cost(at)) < lowest), None)
        if better is None:
            break
        gain, (best, lowest) = lowest - better[1], better
        if gain < 1e-5 * lowest:
            break
    return best
