"""How likely each job was to fail wherever it ran: the yardstick for nodes."""

import numpy as np

from nodewise.domain.progress import Progress, silent
from nodewise.domain.scope import Scope
from nodewise.domain.sql import literal
from nodewise.risk.jobs.features import input_columns, with_history
from nodewise.risk.jobs.history import numbered
from nodewise.risk.jobs.logistic import fit_logistic
from nodewise.risk.jobs.submissions import submissions

# The rates of a partition or a family are left out: they would absorb a bad node's failures.
_RATES = (
    "user_rate_1", "user_rate_3", "user_rate_10", "user_rate_50", "user_rate_300",
    "same_rate_1", "same_rate_10", "same_rate_50", "name_rate_1", "name_rate_10", "name_rate_50",
)  # fmt: skip
_GROUPS = ("cluster", "user", "same", "name")
_SAMPLE_JOBS = 40_000
_PULL = 5.0


def expected_failures(scope: Scope, progress: Progress = silent) -> str:
    """Returns the name of a relation with each labelled job's probability of failing.

    Its columns are `cluster`, `job_id`, `submitted_at`, `started_at` and `expected`. It covers
    the jobs of the selected clusters that ended in the window, whatever else is selected, and reads
    nothing of nodes or of other jobs.

    The probability is a logistic model of the rates known at submission, which is the first stage
    of the job model. Each half of the families is scored by a fit on the other half. With few jobs
    it stays near the mean of those shrunk rates. A job with no time at all gets the mean rate.
    """
    engine = scope.engine
    everything = submissions(scope, with_undated=True)
    if since := scope.window[0]:
        everything = f"""(SELECT * FROM {everything} s
            WHERE coalesce(end_s >= {int(since.timestamp())}, TRUE))"""
    jobs = numbered(engine, f"(SELECT * FROM {everything} s WHERE submit_s IS NOT NULL)")
    known = with_history(engine, jobs, "label IS NOT NULL", progress, _GROUPS)
    rates = engine.keep(f"""
        SELECT cluster, job_id, submitted_at, started_at, n, label, {input_columns(_RATES)},
            min(n) OVER (PARTITION BY cluster, family_id) % 2 AS half FROM {known} j""")
    stride = engine.value(f"SELECT count(*) FROM {rates}") // _SAMPLE_JOBS | 1
    sample = engine.table(f"SELECT * FROM {rates} WHERE n % {stride} = 0 ORDER BY n")
    columns = np.column_stack([sample[name].to_numpy() for name in _RATES])
    labels, half = (sample[name].to_numpy() for name in ("label", "half"))
    prior = np.array([0.0] + [1 / len(_RATES)] * len(_RATES))
    scores = []
    for other in (half == 1, half == 0):
        fit = fit_logistic(columns[other], labels[other], np.ones(other.sum()), prior, _PULL)
        terms = zip(fit.tolist(), ("1", *_RATES), strict=True)
        scores.append(" + ".join(f"{literal(weight)} * {name}" for weight, name in terms))
    return engine.keep(f"""
        SELECT cluster, job_id, submitted_at, started_at,
            1 / (1 + exp(-CASE WHEN half = 0 THEN {scores[0]} ELSE {scores[1]} END)) AS expected
        FROM {rates}
        UNION ALL SELECT cluster, job_id, submitted_at, started_at,
            (SELECT (sum(label) + 0.5) / (count(label) + 1) FROM {everything} s)
        FROM {everything} s WHERE submit_s IS NULL AND label IS NOT NULL""")
