"""The chance that a node has a fault within 7 days.

The model is logistic, so a node's score is an exact sum of contributions. It is checked against
each week as that week ends, and refitted only when the history rejects it: faults come in
fleet-wide bursts, and a model that chased them would rank nodes by the week and not by the node.
"""

from bisect import bisect_right
from collections import deque
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from nodewise.risk.nodes.arrays import WEEK, Floats
from nodewise.risk.nodes.logistic import Prior, Regression
from nodewise.risk.nodes.signals import SIGNALS, History

_WEEKS_KEPT = 78
_MEMORY_WEEKS = 26
# The drop in deviance, per unit of the weekly totals' dispersion, that calls for a refit.
_REFIT_GAIN = 8.0
_MOST_DISPERSION = 4.0

_PRIOR = Prior(
    mean=np.array([signal.prior for signal in SIGNALS]),
    spread=np.array([signal.spread for signal in SIGNALS]),
    least=np.array([-np.inf if signal.may_lower else 0 for signal in SIGNALS]),
)


@dataclass(frozen=True)
class Forecaster:
    """Each model that was in use, and from when. The first is the prior."""

    history: History
    since_s: list[float]
    models: list[Floats]

    def contributions(self, at_s: float, *, model_at_s: float | None = None) -> Floats:
        """Returns the parts of each node's log-odds at a moment, one for each of `SIGNALS`."""
        in_use = bisect_right(self.since_s, at_s if model_at_s is None else model_at_s) - 1
        return self.history.signals(at_s) * self.models[in_use]

    def probabilities(self, at_s: float, *, model_at_s: float | None = None) -> Floats:
        """Returns each node's chance of a fault in the 7 days from a moment."""
        return np.asarray(expit(self.contributions(at_s, model_at_s=model_at_s).sum(axis=1)))


def fit_forecaster(history: History) -> Forecaster:
    """Replays a cluster's history week by week, as the model would have met it."""
    fleet = history.fleet
    since_s, models = [-np.inf], [_PRIOR.mean]
    weeks: deque[tuple[Floats, Floats]] = deque(maxlen=_WEEKS_KEPT)
    for week in range(int((fleet.now_s - fleet.origin_s) // WEEK)):
        start = fleet.origin_s + week * WEEK
        # No node is known before the first record, so the first week takes those that it shows.
        known = fleet.known(start if week else start + WEEK)
        struck = history.faults.struck(start, start + WEEK, len(fleet))
        weeks.append((history.signals(start)[known], struck[known].astype(np.float64)))
        if (refitted := _refit(list(weeks), models[-1])) is not None:
            since_s.append(start + WEEK)
            models.append(refitted)
    return Forecaster(history, since_s, models)


def _refit(weeks: list[tuple[Floats, Floats]], model: Floats) -> Floats | None:
    """Returns a better model, or None if the weeks so far do not reject this one."""
    recency = np.exp(-np.arange(len(weeks))[::-1] / _MEMORY_WEEKS)
    sizes = np.array([len(struck) for _, struck in weeks])
    inputs, outcomes = (np.concatenate(parts) for parts in zip(*weeks, strict=True))
    regression = Regression(inputs, outcomes, np.repeat(recency, sizes), _PRIOR)
    struck = np.array([struck.sum() for _, struck in weeks])
    usual = sizes * (recency @ struck) / max(recency @ sizes, 1)
    dispersion = np.average((struck - usual) ** 2 / np.maximum(usual, 1e-9), weights=recency)
    if regression.step(model)[1] < _REFIT_GAIN * np.clip(dispersion, 1, _MOST_DISPERSION):
        return None
    return regression.fit(model)
