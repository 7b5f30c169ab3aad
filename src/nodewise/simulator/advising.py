"""Users who are told of their idle GPUs, and what that changes."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import numpy as np

from nodewise.domain.units import DAY_S, HOUR_S
from nodewise.simulator.arrays import Floats, Random, chance
from nodewise.simulator.attempts import Attempts
from nodewise.simulator.clock import Period
from nodewise.simulator.kinds import Kinds
from nodewise.simulator.usage import Usage
from nodewise.simulator.users import Habit, Users
from nodewise.simulator.workload import State

_WEEK, _FOLLOWED_DAYS = 7, 28
_SPELL_DAYS, _USE_IN_A_SPELL = 10, 0.15
_FAILED = (State.FAILED, State.OUT_OF_MEMORY, State.NODE_FAIL)


@dataclass(frozen=True)
class Advising:
    """What to plant. An ordinary user is told once, on the first day after a bad week.

    Attributes:
        gain: The share of their idle time that those who heed it then use. 0 plants nothing.
        heeding: The share of users who heed it.
        days: Nobody is told before the period's last so many days.
        reach: The share of users who can be told.
        idle_share: A week is bad from this share of idle GPU time, and `idle_hours`.
        spells: The share of the time that users spend in bad spells, which pass by themselves.
    """

    gain: float = 0.8
    heeding: float = 0.8
    days: int = 42
    reach: float = 1.0
    idle_share: float = 0.5
    idle_hours: float = 25.0
    spells: float = 0.0


@dataclass(frozen=True)
class Advised:
    """A user who was told, and the GPU-hours that this saved in the next 28 days."""

    user: str
    at: datetime
    saved_gpu_hours: float


def advise(
    rng: Random,
    plan: Advising,
    period: Period,
    users: Users,
    kinds: Kinds,
    attempts: Attempts,
    usage: Usage,
) -> tuple[Usage, tuple[Advised, ...]]:
    """Return the use with the spells and the improvement in it, and who was told."""
    user, count = kinds.user[attempts.kind], len(users.name)
    ordinary = users.habit == Habit.ORDINARY
    # Spells begin on a different day for each user, and some follow each other.
    in_spell = rng.random((count, period.days // _SPELL_DAYS + 2)) < plan.spells
    spell = (attempts.start // DAY_S + rng.integers(_SPELL_DAYS, size=count)[user]) // _SPELL_DAYS
    is_low = in_spell[user, spell * attempts.started] & ordinary[user]
    untold = usage.gpu_mean * np.where(is_low, _USE_IN_A_SPELL, 1)

    gpus = (kinds.gpus * kinds.node_count)[attempts.kind]
    gpus = gpus * (usage.measured & ~np.isin(attempts.state, _FAILED))
    midnights = np.arange(1, period.days + 1) * DAY_S - period.start.hour * HOUR_S

    def by_midnight(share: Floats) -> Floats:
        ran = (np.clip(end - attempts.start, 0, attempts.elapsed) for end in midnights)
        return np.array([np.bincount(user, gpus * share * s / HOUR_S, count) for s in ran])

    sums = (by_midnight(share) for share in (1 - untold, np.ones(len(user))))
    idle, held = (each[_WEEK:] - each[:-_WEEK] for each in sums)
    is_bad = (idle >= plan.idle_hours) & (idle >= plan.idle_share * held)
    is_bad[midnights[_WEEK:] < period.seconds - plan.days * DAY_S] = False
    is_told = is_bad.any(axis=0) & ordinary & chance(rng, plan.reach, count)
    if not is_told.any():
        return _with_use(usage, untold), ()
    day = is_bad.argmax(axis=0) + _WEEK

    heeds = (is_told & chance(rng, plan.heeding, count))[user]
    gain = plan.gain * (1 - untold) * (heeds & (attempts.submit >= midnights[day[user]]))
    saved = by_midnight(gain)[np.minimum(day + _FOLLOWED_DAYS, period.days - 1), np.arange(count)]
    evening = timedelta(minutes=1)
    return _with_use(usage, untold + gain), tuple(
        Advised(users.name[n], period.instant(midnights[day[n]]) - evening, float(saved[n]))
        for n in np.flatnonzero(is_told)
    )


def _with_use(usage: Usage, mean: Floats) -> Usage:
    peak = np.where(mean == usage.gpu_mean, usage.gpu_peak, np.minimum(1, 1.5 * mean))
    return replace(usage, gpu_mean=mean, gpu_peak=peak)
