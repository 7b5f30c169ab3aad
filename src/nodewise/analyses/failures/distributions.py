"""End states, and how run time, cores and CPU time are distributed in each."""

from collections import Counter, defaultdict
from functools import partial

import pyarrow as pa

from nodewise.analyses.compose import ratio
from nodewise.analyses.failures.kinds import KINDS, in_kind_order
from nodewise.analyses.failures.rates import rate
from nodewise.domain.result import Row, Table
from nodewise.domain.states import OUTCOME_SQL
from nodewise.marts.endings import ENDED, SIZE_BINS, SIZES, ended_jobs
from nodewise.marts.ledger import JOB_HOURS
from nodewise.marts.percentiles import BIN_COLUMNS, BINS_PER_DOUBLING, MEAN, percentiles
from nodewise.marts.summary import stored_table
from nodewise.query.scope import Scope

_KEYS = ("kind", "state")
_STEPS_PER_DOUBLING = 2
_QUANTILES = {"p25": 0.25, "median": 0.5, "p75": 0.75, "p95": 0.95}
_COMPARED = ("completed", "failed", "timed_out", "cancelled")


def end_states(scope: Scope) -> Table:
    """Returns each kind's end states: shares of jobs and run time, and the measures' quantiles."""
    measures = ("ended_jobs", "run_hours", "gpu_hours", "core_hours", "ended_cpu_used_s")
    rows = scope.engine.rows(f"""
        SELECT kind, state, ended_jobs AS jobs, run_hours, gpu_hours, core_hours,
            ended_cpu_used_s AS cpu_used_s
        FROM ({JOB_HOURS.query(scope, measures, "kind", "state", where=ENDED)}) s
        ORDER BY jobs DESC, state, kind""")
    for row in rows:
        own = [other for other in rows if other["kind"] == row["kind"]]
        row |= rate("jobs_share", row["jobs"], sum(other["jobs"] for other in own))
        row["run_time_share"] = ratio(row["run_hours"], sum(o["run_hours"] or 0 for o in own))
    for name in SIZES:
        sizes = stored_table(
            scope, f"end-states-{name}", ended_jobs(scope), partial(_sizes, scope, name)
        )
        by_key = {(row["kind"], row["state"]): row for row in sizes.to_pylist()}
        for row in rows:
            found = by_key.get((row["kind"], row["state"]), {})
            row |= {f"{it}_{name}": found.get(it) for it in ("mean", *_QUANTILES)}
    return Table.of(
        "End states",
        in_kind_order(rows),
        shown=("kind", "state", "jobs", "jobs_share", "run_time_share", "median_elapsed_s",
               "mean_elapsed_s", "median_cpus", "median_cpu_time_s"),
    )  # fmt: skip


def _sizes(scope: Scope, name: str) -> pa.Table:
    bins = SIZE_BINS[name].rows(scope, (*_KEYS, *BIN_COLUMNS))
    return scope.engine.table(percentiles(bins, _KEYS, _QUANTILES, f"{MEAN} AS mean"))


def cumulative(scope: Scope, measure: str, title: str) -> Table:
    """Returns, for each outcome, the share of jobs at or below each step of one of `SIZES`."""
    cells = scope.engine.rows(f"""
        SELECT {OUTCOME_SQL} AS outcome, kind, CAST(sum(amount) AS BIGINT) AS jobs,
            CAST(ceil(bin / {BINS_PER_DOUBLING // _STEPS_PER_DOUBLING}) AS BIGINT) AS step
        FROM {SIZE_BINS[measure].rows(scope, (*_KEYS, "bin", "amount"))} c WHERE bin IS NOT NULL
        GROUP BY 1, 2, 4""")
    counts: dict[tuple[str, str], Counter[int]] = defaultdict(Counter)
    for cell in cells:
        counts[cell["outcome"], ""][cell["step"]] += cell["jobs"]
        if cell["kind"] in KINDS:
            counts[cell["outcome"], KINDS[cell["kind"]]][cell["step"]] += cell["jobs"]
    steps = sorted({cell["step"] for cell in cells})
    prefixes = ("", *KINDS.values())
    rows: list[Row] = [
        {
            "outcome": outcome,
            measure: 2 ** (step / _STEPS_PER_DOUBLING),
            **{f"{p}cumulative_share": _up_to(counts[outcome, p], step) for p in prefixes},
        }
        for outcome in _COMPARED
        if counts[outcome, ""]
        for step in steps
    ]
    columns = ["outcome", measure, *(f"{prefix}cumulative_share" for prefix in prefixes)]
    return Table.of(title, rows, columns, detail=True)


def _up_to(counts: Counter[int], step: int) -> float | None:
    return ratio(sum(jobs for own, jobs in counts.items() if own <= step), counts.total())
