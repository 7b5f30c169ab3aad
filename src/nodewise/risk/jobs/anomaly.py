"""How unusual a job's usage is beside that of jobs that completed. It needs no failures."""

import numpy as np

from nodewise.risk.evidence import Array


class Usual:
    """The usage of completed jobs, as one empirical distribution for each input."""

    def __init__(self, completed: Array) -> None:
        self._sorted = [np.sort(column[~np.isnan(column)]) for column in completed.T]
        self._totals = np.sort(self._total(completed))

    def surprise(self, inputs: Array) -> Array:
        """Returns -ln of the share of completed jobs that are as far out, for each input."""
        found = np.zeros(inputs.shape)
        for place, (usual, values) in enumerate(zip(self._sorted, inputs.T, strict=True)):
            below = np.searchsorted(usual, values, "right")
            above = len(usual) - np.searchsorted(usual, values, "left")
            tails = np.minimum(2 * (np.minimum(below, above) + 1) / (len(usual) + 1), 1)
            found[:, place] = np.where(np.isnan(values), 0, -np.log(tails))
        return found

    def score(self, inputs: Array) -> Array:
        """Returns the share of completed jobs whose usage was less unusual, from 0 to 1."""
        return np.searchsorted(self._totals, self._total(inputs)) / max(len(self._totals), 1)

    def _total(self, inputs: Array) -> Array:
        measured = np.maximum((~np.isnan(inputs)).sum(axis=1), 1)
        return np.asarray(self.surprise(inputs).sum(axis=1) / measured)
