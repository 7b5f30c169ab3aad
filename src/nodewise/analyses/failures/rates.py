"""Failure rates and their intervals.

Every rate here is a share of the jobs that have ended, whatever their state.
"""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nodewise.analyses.compose import ratio
from nodewise.domain.result import Detail, Row
from nodewise.marts.endings import COUNTS
from nodewise.marts.ledger import JOB_HOURS
from nodewise.query.scope import Scope

Z_95 = 1.959963984540054
DENOMINATOR_NOTE = Detail(
    "A failure rate is failed jobs over all jobs that ended, cancelled ones included. Timeouts "
    "are counted apart. Intervals are 95% and take jobs as independent, which arrays and retries "
    "are not."
)


def failure_rate(scope: Scope) -> Row:
    """Returns the headline rates, and the counts behind them."""
    return with_rates(JOB_HOURS.total(scope, ("jobs", *COUNTS)))


def with_rates(counts: Row) -> Row:
    """Adds the rates of failures and timeouts to the ledger's counts, with their intervals.

    `failed_or_timed_out_rate` leaves cancelled, preempted and requeued jobs out, as the job model
    does.
    """
    unsuccessful = counts["failed_jobs"] + counts["timed_out_jobs"]
    return {
        **counts,
        **rate("failure_rate", counts["failed_jobs"], counts["ended_jobs"]),
        **rate("timeout_rate", counts["timed_out_jobs"], counts["ended_jobs"]),
        "failed_or_timed_out_rate": ratio(unsuccessful, unsuccessful + counts["completed_jobs"]),
    }


def rate(key: str, hits: int, trials: int) -> dict[str, float | None]:
    """Returns a rate under `key`, and its 95% Wilson interval under `key_low` and `key_high`."""
    if not trials:
        return dict.fromkeys((key, f"{key}_low", f"{key}_high"))
    centre = (hits + Z_95**2 / 2) / (trials + Z_95**2)
    half = Z_95 * math.sqrt(hits * (trials - hits) / trials + Z_95**2 / 4) / (trials + Z_95**2)
    return {
        key: hits / trials,
        f"{key}_low": centre - half if hits else 0.0,
        f"{key}_high": centre + half if hits < trials else 1.0,
    }


def rate_ratio(
    hits: int, trials: int, other_hits: int, other_trials: int
) -> tuple[float, float, float] | None:
    """Returns one rate over another with its 95% interval (Katz), or None if either is zero."""
    if not hits or not other_hits:
        return None
    times = hits / trials / (other_hits / other_trials)
    spread = math.exp(Z_95 * math.sqrt(1 / hits - 1 / trials + 1 / other_hits - 1 / other_trials))
    return times, times / spread, times * spread


def binomial_tail(hits: ArrayLike, trials: ArrayLike, chance: ArrayLike) -> NDArray[np.float64]:
    """Returns the probability of `hits` or more. Importing SciPy's would slow `job` by a fifth."""
    least, size = np.asarray(hits, np.int64), np.asarray(trials, np.int64)
    each = np.clip(np.asarray(chance, float), 1e-300, 1 - 1e-16)
    log_hit, log_miss = np.log(each), np.log1p(-each)
    log_factorials = np.concatenate([[0], np.log(np.arange(1, size.max(initial=0) + 1)).cumsum()])
    tail = np.zeros(size.shape)
    for more in range(int((size - least).max(initial=0)) + 1):
        some = np.minimum(least + more, size)
        ways = log_factorials[size] - log_factorials[some] - log_factorials[size - some]
        tail += np.exp(ways + some * log_hit + (size - some) * log_miss) * (least + more <= size)
    return tail
