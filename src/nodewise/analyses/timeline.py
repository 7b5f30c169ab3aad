"""Counts of jobs over time, by the site's own hours, days and weeks, with no period left out."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nodewise.analyses.compose import ratio
from nodewise.domain.result import Table
from nodewise.domain.times import Period, periods
from nodewise.domain.units import DAY_S
from nodewise.marts.endings import CELL_S
from nodewise.marts.queueing import SUBMIT_TIMES
from nodewise.marts.recorded import is_recorded, records
from nodewise.query.scope import Scope

Counts = dict[str, NDArray[np.int64]]
_WHOLE_DAY_S = 0.9 * DAY_S


@dataclass(frozen=True)
class Timeline:
    """Named counts in consecutive hours, each given by its start in seconds since 1970."""

    hours: NDArray[np.int64]
    counts: Counts
    zone: ZoneInfo

    def local_hours(self) -> list[datetime]:
        """Returns when each hour starts on the site's clocks."""
        return [datetime.fromtimestamp(hour, self.zone) for hour in self.hours.tolist()]

    def per(self, period: Period) -> tuple[list[str], Counts]:
        """Returns the names of the calendar periods, and the counts in each."""
        if not len(self.hours):
            return [], self.counts
        first, last = (datetime.fromtimestamp(int(self.hours[end]), UTC) for end in (0, -1))
        calendar = list(periods(first, last, period, self.zone))
        starts = np.array([start.timestamp() for _, start, _ in calendar])
        places = np.searchsorted(starts, self.hours, side="right") - 1
        return [name for name, _, _ in calendar], self.summed(places, len(calendar))

    def summed(self, places: NDArray[np.int64], size: int) -> Counts:
        """Returns the counts in `size` groups, given the group of each hour."""
        return {
            name: np.bincount(places, values, size).astype(np.int64)
            for name, values in self.counts.items()
        }


def timeline(scope: Scope, cells: str, counts: Mapping[str, str]) -> Timeline:
    """Returns sums in each hour from the first to the last of a relation that has `cell`."""
    sums = ", ".join(f"CAST(sum({sql}) AS BIGINT) AS {name}" for name, sql in counts.items())
    found = scope.engine.table(f"SELECT cell, {sums} FROM {cells} c GROUP BY cell")
    if not found.num_rows:
        nothing = np.zeros(0, dtype=np.int64)
        return Timeline(nothing, dict.fromkeys(counts, nothing), scope.zone)
    times = found["cell"].to_numpy() * CELL_S
    first = int(times.min())
    origin = first - 60 * datetime.fromtimestamp(first, scope.zone).minute
    places = (times - origin) // 3600
    summed = {name: np.bincount(places, found[name].to_numpy()).astype(np.int64) for name in counts}
    return Timeline(origin + 3600 * np.arange(places.max() + 1), summed, scope.zone)


def submissions(scope: Scope, counts: Mapping[str, str]) -> Table:
    """Returns sums for each day over the `kind`, `jobs` and `tasks` that were submitted."""
    cells = SUBMIT_TIMES.rows(scope, ("kind", "cell", "jobs", "tasks"))
    days, sums = timeline(scope, cells, counts).per("day")
    data = pa.table({"day": pa.array(days, pa.string()), **by_recorded_day(scope, days, sums)})
    return Table("Submissions per day", data, detail=True)


def daily_mean(scope: Scope, daily: Table, column: str) -> float | None:
    """Returns a column's mean over the days that the records cover, or else over all known."""
    found, known = records(scope), [row for row in daily.rows if row[column] is not None]
    whole = [
        row
        for row in known
        if any(it.covered_s(*_sides(scope, row["day"])) > _WHOLE_DAY_S for it in found)
    ]
    return ratio(sum(row[column] for row in whole or known), len(whole or known))


def by_recorded_day(scope: Scope, days: list[str], counts: Counts) -> dict[str, pa.Array]:
    """Returns daily counts, which are unknown on an empty day that the records do not cover."""
    found = records(scope)
    lacking = np.array([not is_recorded(found, *_sides(scope, day)) for day in days], np.bool_)
    unknown = lacking & ~np.any(list(counts.values()), axis=0)
    return {name: pa.array(values, mask=unknown) for name, values in counts.items()}


def _sides(scope: Scope, day: str) -> tuple[datetime, datetime]:
    start = datetime.fromisoformat(day).replace(tzinfo=scope.zone)
    return start.astimezone(UTC), (start + timedelta(days=1)).astimezone(UTC)
