"""When jobs fail: by hour of day and weekday, over time, and whether failures follow failures."""

from dataclasses import replace
from datetime import datetime
from typing import cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nodewise.analyses.compose import ratio
from nodewise.analyses.failures.kinds import KINDS
from nodewise.analyses.failures.rates import Z_95, rate
from nodewise.analyses.timeline import Counts, Timeline, by_recorded_day, submissions, timeline
from nodewise.domain.result import Row, Table
from nodewise.domain.times import Period
from nodewise.marts.endings import END_TIMES
from nodewise.query.scope import Scope

MAX_LAG = 30
WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_TESTS = {"": "TRUE", **{prefix: f"kind = '{kind}'" for kind, prefix in KINDS.items()}}
_MOST_HOURS_LISTED = 5 * 366 * 24
_FEWEST_PERIODS = 3


def timing_tables(scope: Scope) -> dict[str, Table]:
    """Returns the tables about time. A failure counts at the moment that the job ended."""
    names = ("failed_jobs", "ended_jobs")
    cells = END_TIMES.rows(scope, ("kind", "cell", *names))
    ends = timeline(scope, cells, _by_kind({name: name for name in names}))
    local = ends.local_hours()
    by_hour = ends.summed(np.array([hour.hour for hour in local], dtype=np.int64), 24)
    by_weekday = ends.summed(np.array([hour.weekday() for hour in local], dtype=np.int64), 7)
    hours = pa.array(ends.hours, pa.timestamp("s", "UTC"))
    series = {"hour": (hours, ends.counts), "day": ends.per("day"), "week": ends.per("week")}
    tables = {
        "hour_of_day": _rates("Failures by hour of day", "hour", list(range(24)), by_hour),
        "weekday": _rates("Failures by weekday", "weekday", list(WEEKDAYS), by_weekday),
    }
    known = _recorded_hours(scope, ends, local)
    for period, (starts, counts) in series.items():
        sums = known.counts if period == "hour" else known.per(cast("Period", period))[1]
        listed = {name: pa.array(each, mask=sums["hours"] == 0) for name, each in counts.items()}
        data = pa.table({"hour_at" if period == "hour" else period: starts, **listed})
        tables[f"per_{period}"] = Table(
            f"Failures per {period}",
            data.slice(0, _MOST_HOURS_LISTED),
            detail=True,
            total_rows=data.num_rows,
        )
        tables[f"autocorrelation_{period}"] = _autocorrelations(period, counts, sums["hours"] > 0)
    return tables | {"submissions": submissions(scope, _by_kind({"submitted_jobs": "jobs"}))}


def _recorded_hours(scope: Scope, ends: Timeline, local: list[datetime]) -> Timeline:
    """Counts each hour, unless its day lies in a gap."""
    days, counts = ends.per("day")
    ended = by_recorded_day(scope, days, counts)["ended_jobs"].to_pylist()
    known = {day for day, jobs in zip(days, ended, strict=True) if jobs is not None}
    hours = np.array([hour.date().isoformat() in known for hour in local], np.int64)
    return replace(ends, counts={"hours": hours})


def _by_kind(columns: dict[str, str]) -> dict[str, str]:
    return {
        f"{prefix}{name}": f"CASE WHEN {test} THEN {column} ELSE 0 END"
        for prefix, test in _TESTS.items()
        for name, column in columns.items()
    }


def autocorrelation(
    series: NDArray[np.int64], known: NDArray[np.bool_]
) -> list[tuple[float, float]]:
    """Returns the autocorrelation at each lag from 0, with the half-width of its 95% band.

    The band is Bartlett's, around zero. Periods that are not `known` add nothing, and nor does a
    series that is constant or too short.
    """
    counts = series[known]
    if len(counts) < _FEWEST_PERIODS or counts.min() == counts.max():
        return []
    centred, size = (series - counts.mean()) * known, len(series)
    lags = range(min(MAX_LAG, size - 1) + 1)
    values = np.array([centred[lag:] @ centred[: size - lag] for lag in lags]) / (centred @ centred)
    variances = np.concatenate([[0, 1], 1 + 2 * np.cumsum(values[1:-1] ** 2)]) / len(counts)
    return list(zip(values.tolist(), (Z_95 * np.sqrt(variances)).tolist(), strict=True))


def _autocorrelations(period: str, counts: Counts, known: NDArray[np.bool_]) -> Table:
    rows: dict[int, Row] = {}
    for prefix in _TESTS:
        found = autocorrelation(counts[f"{prefix}failed_jobs"], known)
        for lag, (value, band) in enumerate(found):
            if lag:
                rows.setdefault(lag, {"lag": lag}).update(
                    {
                        f"{prefix}autocorrelation": value,
                        f"{prefix}band_low": -band,
                        f"{prefix}band_high": band,
                    }
                )
    names = [f"{p}{name}" for p in _TESTS for name in ("autocorrelation", "band_low", "band_high")]
    title = f"Autocorrelation of failures per {period}"
    return Table.of(title, list(rows.values()), ["lag", *names], detail=True)


def _rates(title: str, column: str, names: list[int] | list[str], counts: Counts) -> Table:
    rows = []
    for place, name in enumerate(names):
        row: Row = {column: name, **{key: int(values[place]) for key, values in counts.items()}}
        row |= rate("failure_rate", row["failed_jobs"], row["ended_jobs"])
        for p in KINDS.values():
            row[f"{p}failure_rate"] = ratio(row[f"{p}failed_jobs"], row[f"{p}ended_jobs"])
        rows.append(row)
    return Table.of(title, rows, detail=True)
