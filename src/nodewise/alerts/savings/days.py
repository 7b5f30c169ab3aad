"""Users' hours as running sums over days, so that any span of days is one subtraction."""

from datetime import date, datetime, time, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from nodewise.marts.user_days import user_days
from nodewise.query.scope import Scope

Floats = NDArray[np.float64]
SPELL_DAYS = 7
# A user who goes on at less than this share of their earlier pace has all but left.
_LEAST_PACE = 0.1


class Sums:
    """One column of `user_days`, with a row for each user."""

    def __init__(self, daily: Floats) -> None:
        self._running = np.pad(daily.cumsum(axis=1), ((0, 0), (1, 0)))

    def over(self, users: ArrayLike, first: ArrayLike, days: int) -> Floats:
        """Returns each user's sum over some days from their `first`."""
        first, most = np.asarray(first), self._running.shape[1] - 1
        start, end = (
            self._running[np.asarray(users), np.clip(day, 0, most)] for day in (first, first + days)
        )
        return np.asarray(np.round(end - start, 6))


class Days:
    """The selection's hours from some day on. Days are numbered from that one.

    Attributes:
        whole_days: How many days the data covers to their end.
        users: The number of each user's row. The row after the last is empty.
    """

    def __init__(self, scope: Scope, first: date) -> None:
        self._zone, self._first = scope.zone, first
        self.whole_days = max(self.day_of(scope.data_end), 0) if scope.data_end else 0
        since = datetime.combine(first, time(), scope.zone)
        self._rows = scope.engine.table(user_days(scope.refine(since=since, until=None)))
        names = self._rows["user_name"].cast(pa.string())
        self.users = {name: n for n, name in enumerate(sorted(pc.unique(names).to_pylist()))}
        self._user = pc.index_in(names, pa.array(self.users, pa.string())).to_numpy()
        days = self._rows["day"].cast(pa.string()).cast(pa.date32()).to_numpy()
        self._day = (days - np.datetime64(first)).astype(int)

    def day_of(self, moment: datetime) -> int:
        """Returns the number of a moment's day."""
        return (moment.astimezone(self._zone).date() - self._first).days

    def row_of(self, user: str | None) -> int:
        """Returns a user's row."""
        return self.users.get(user, len(self.users))

    def sums(self, column: str, on_gpus: bool | None = None) -> Sums:
        """Returns a column, of the jobs with GPUs, those without, or all."""
        values = self._rows[column].cast(pa.float64()).to_numpy()
        if on_gpus is not None:
            values = values * (self._rows["on_gpus"].to_numpy() == on_gpus)
        shape = (len(self.users) + 1, max(self.whole_days, self._day.max(initial=0)) + 1)
        cells = np.bincount(self._user * shape[1] + self._day, values, shape[0] * shape[1])
        return Sums(cells.reshape(shape).astype(float))


def first_day(scope: Scope, moment: datetime, days_before: int) -> date:
    """Returns the day that lies some days before a moment."""
    return moment.astimezone(scope.zone).date() - timedelta(days=days_before)


def goes_on(spell_hours: Floats, later_hours: Floats, days: int) -> NDArray[np.bool_]:
    """Returns whether a user ran enough in the days after a spell for a change to show."""
    return (later_hours > 0) & (later_hours / days >= _LEAST_PACE * spell_hours / SPELL_DAYS)
