"""Sets each user who was told against others who had as bad a week and were not told.

People are told after a bad week, and most bad weeks pass by themselves. So what a user wasted
before says little of what they would have wasted after. What those others wasted next does.
"""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from nodewise.alerts.savings.days import SPELL_DAYS, Days, Floats, Sums, first_day, goes_on
from nodewise.alerts.savings.told import REMEMBERED, WASTES, Told, Waste, joined
from nodewise.domain.result import Row
from nodewise.marts.summary import stored_table
from nodewise.query.scope import Scope
from nodewise.query.summaries import code_digest

if TYPE_CHECKING:
    from scipy.spatial import KDTree

FOLLOWED_DAYS, LEAST_DAYS = 28, 14
LEAST_PEERS, _MOST_PEERS, _MOST_WEEKS = 5, 12, 2000
_EARLIER_DAYS, _LAST_DAYS, _HISTORY_DAYS = 28, 2, 365
# Fewer lost hours in a week are no bad spell: of GPUs, and of cores.
_LEAST_LOST = {True: 5.0, False: 50.0}
# How far a peer may differ: in the share lost in the week, before it and at its end, and in the log
# of the hours lost. People are told while a spell is at its worst, which the end shows.
_CALIPERS = np.array([0.15, 0.25, 0.2, np.log(4)])
_COLUMNS = (
    "user_name", "waste", "on_gpus", "about", "told_at", "outcome", "days", "before_share",
    "after_share", "expected_share", "after_hours", "hour_price", "peers", "peer_shares",
)  # fmt: skip


def compare(scope: Scope, told: Mapping[str, Sequence[Told]]) -> list[Row]:
    """Returns a row for each bad spell that a selected user was told of in the window.

    `peers` numbers the users that it is compared with, and `peer_shares` says what they wasted.
    """
    since, until = scope.window
    runs = {
        waste: {user: joined(t for t in own if waste.is_subject_of(t.about))
                for user, own in sorted(told.items())}
        for waste in WASTES
    }  # fmt: skip
    chosen = [
        (waste, user, run)
        for waste, by_user in runs.items()
        for user, own in by_user.items()
        for run in own
        if (not since or run.at >= since) and (not until or run.at < until)
    ]
    if not (chosen and scope.data_end):
        return []
    first = first_day(scope, min(scope.data_end, *(r.seen_at for *_, r in chosen)), _HISTORY_DAYS)
    selected = scope.refine(since=None, until=None)

    def compute() -> pa.Table:
        everyone = Days(selected.refine(user=None, account=None), first)
        own = Days(selected, first) if scope.is_about_people else everyone
        studies = {waste: _Study(waste, everyone, own, runs[waste]) for waste in WASTES}
        rows = [row for waste, user, run in chosen for row in studies[waste].of(user, run)]
        return pa.table({name: [row.get(name) for row in rows] for name in _COLUMNS})

    code = code_digest("alerts/savings/*.py", "marts/*.py")
    key = repr((code, scope.selection, scope.settings_key, scope.data_end, runs))
    return list(stored_table(selected, "savings", key, compute).to_pylist())


class _Shares:
    """One kind of waste in some users' days."""

    def __init__(self, waste: Waste, days: Days) -> None:
        self.lost, self.whole = (
            days.sums(name, waste.on_gpus) for name in (waste.lost, waste.whole)
        )

    def over(self, users: ArrayLike, first: ArrayLike, days: int) -> Floats:
        whole = self.whole.over(users, first, days)
        return np.asarray(self.lost.over(users, first, days) / np.where(whole > 0, whole, np.nan))

    def traits(self, users: ArrayLike, first: ArrayLike) -> Floats:
        """Returns what `_CALIPERS` compares, for the spells that begin on those days."""
        week = self.over(users, first, SPELL_DAYS)
        earlier = self.over(users, np.asarray(first) - _EARLIER_DAYS, _EARLIER_DAYS)
        last = self.over(users, np.asarray(first) + SPELL_DAYS - _LAST_DAYS, _LAST_DAYS)
        others = (np.where(np.isnan(share), week, share) for share in (earlier, last))
        size = np.log(self.lost.over(users, first, SPELL_DAYS))
        return np.stack([week, *others, size], axis=-1)


class _Study:
    """The comparisons for one kind of waste."""

    def __init__(
        self, waste: Waste, everyone: Days, own: Days, runs: Mapping[str, Sequence[Told]]
    ) -> None:
        self._waste, self._everyone, self._own, self._runs = waste, everyone, own, runs

    def of(self, user: str, run: Told) -> Iterator[Row]:
        """Yields the row of a message, if it followed a bad spell."""
        days, waste, (shares, held, cost, any_held) = self._own, self._waste, self._of_the_told
        who, spell = days.row_of(user), days.day_of(run.seen_at) + 1 - SPELL_DAYS
        if shares.lost.over(who, spell, SPELL_DAYS) < _LEAST_LOST[waste.on_gpus]:
            return
        after = days.day_of(run.at) + 1
        length = int(np.clip(days.whole_days - after, 0, FOLLOWED_DAYS))
        traits = shares.traits(who, spell)
        row = {"user_name": user, "waste": waste.name, "on_gpus": waste.on_gpus, "days": length}
        row |= {"about": run.about, "told_at": run.at, "before_share": float(traits[0])}
        before, hours = (
            shares.whole.over(who, spell, SPELL_DAYS),
            shares.whole.over(who, after, length),
        )
        if length < LEAST_DAYS:
            yield row | {"outcome": "too early"}
        elif not any_held.over(who, after, length):
            yield row | {"outcome": "left"}
        elif not goes_on(before, hours, length):
            ran = goes_on(before, held.over(who, after, length), length)
            yield row | {"outcome": "not measured" if ran else "ran too little"}
        else:
            share = float(shares.over(who, after, length))
            price = cost.over(who, after, length) / held.over(who, after, length)
            row |= {"after_share": share, "after_hours": float(hours), "hour_price": float(price)}
            peers, theirs = self._peers(user, traits, after, after - spell, length)
            if len(peers) < LEAST_PEERS:
                yield row | {"outcome": "nobody comparable"}
                return
            is_better = share < np.quantile(theirs, 0.2) - 0.05
            row |= {"peers": peers.tolist(), "peer_shares": theirs.tolist()}
            row["expected_share"] = float(theirs.mean())
            yield row | {"outcome": "improved" if is_better else "no better"}

    def _peers(
        self, user: str, traits: Floats, after: int, lag: int, length: int
    ) -> tuple[NDArray[np.intp], Floats]:
        """Returns the other users with the most alike spells, and the share that each lost next."""
        users, first, alike, free_until = self._spells
        shares = self._shares
        apart, found = alike.query(traits / _CALIPERS, _MOST_WEEKS, distance_upper_bound=2)
        found = found[np.lexsort((found, apart.round(6)))][: np.isfinite(apart).sum()]
        is_near = (np.abs(alike.data[found] - traits / _CALIPERS) <= 1).all(axis=1)
        is_free = first[found] + lag + length <= free_until[found]
        found = found[is_near & is_free & (users[found] != self._everyone.row_of(user))]
        # One user's weeks are much alike, so each counts once.
        found = found[np.sort(np.unique(users[found], return_index=True)[1])]
        before = shares.whole.over(users[found], first[found], SPELL_DAYS)
        later = shares.whole.over(users[found], first[found] + lag, length)
        found = found[goes_on(before, later, length)][:_MOST_PEERS]
        if not len(found):
            return found, np.empty(0)
        starts = first[found] + lag
        level = np.cumsum(np.append(0, self._level))
        fall = (
            np.mean(level[starts + length] - level[starts]) - level[after + length] + level[after]
        )
        theirs = shares.over(users[found], starts, length) - max(fall / length, 0)
        return users[found], np.maximum(theirs, 0)

    @cached_property
    def _shares(self) -> _Shares:
        return _Shares(self._waste, self._everyone)

    @cached_property
    def _of_the_told(self) -> tuple[_Shares, Sums, Sums, Sums]:
        own, on_gpus = self._own, self._waste.on_gpus
        shares = self._shares if own is self._everyone else _Shares(self._waste, own)
        return shares, own.sums("held", on_gpus), own.sums("cost", on_gpus), own.sums("held")

    @cached_property
    def _spells(self) -> tuple[NDArray[np.intp], NDArray[np.intp], "KDTree", NDArray[np.intp]]:
        """Each untold bad week's user, first day and traits, and the day until which that lasts."""
        from scipy.spatial import KDTree

        days = self._everyone
        free_until = np.full((len(days.users) + 1, days.whole_days), days.whole_days)
        for user, runs in self._runs.items():
            own = free_until[days.row_of(user)]
            for run in runs:
                known = slice(max(days.day_of(run.last_at + REMEMBERED), 0))
                own[known] = np.minimum(own[known], days.day_of(run.at))
        users, first = np.nonzero(free_until > np.arange(days.whole_days) + SPELL_DAYS)
        is_bad = (
            self._shares.lost.over(users, first, SPELL_DAYS) >= _LEAST_LOST[self._waste.on_gpus]
        )
        users, first = users[is_bad], first[is_bad]
        alike = KDTree(self._shares.traits(users, first) / _CALIPERS, balanced_tree=False)
        return users, first, alike, free_until[users, first]

    @cached_property
    def _level(self) -> Floats:
        """For each day, how far the typical user who was never told is above their usual share.

        Peers come from any time. A fall that everyone shares must not be credited to a message.
        """
        days = self._everyone
        never = [row for user, row in days.users.items() if not self._runs.get(user)]
        weeks = np.arange(0, days.whole_days, SPELL_DAYS)
        shares = self._shares.over(np.array(never, dtype=int)[:, None], weeks, SPELL_DAYS)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            level = np.nanmedian(shares - np.nanmedian(shares, axis=1, keepdims=True), axis=0)
        is_known = np.isfinite(shares).sum(axis=0) >= LEAST_PEERS
        return np.repeat(np.where(is_known, level, 0), SPELL_DAYS)


def estimate(rows: Sequence[Row], *, priced: bool) -> tuple[float, float, float]:
    """Returns what compared rows saved in hours or money, and the ends of its 95% interval.

    Untold, each user would have varied as their peers did. The peers' mean is uncertain too, and
    a peer who serves several users errs for all of them at once.
    """
    from scipy.special import stdtrit

    weights = np.array([row["after_hours"] * (row["hour_price"] if priced else 1) for row in rows])
    saved = float(weights @ [row["expected_share"] - row["after_share"] for row in rows])
    spreads = np.array([np.var(row["peer_shares"], ddof=1) for row in rows])
    # A few peers may agree by chance.
    own = weights**2 * np.maximum(spreads, spreads.mean())
    errors: dict[int, float] = defaultdict(float)
    for weight, row in zip(weights, rows, strict=True):
        for peer, share in zip(row["peers"], row["peer_shares"], strict=True):
            errors[peer] += weight * (share - row["expected_share"]) / (len(row["peers"]) - 1)
    variance = own.sum() + sum(error**2 for error in errors.values())
    margin = float(stdtrit(len(errors) - 1, 0.975) * np.sqrt(variance))
    return saved, saved - margin, saved + margin
