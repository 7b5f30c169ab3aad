"""The people: a few submit most of the jobs, and some have a planted habit."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from nodewise.simulator.arrays import Floats, Ints, Random

_FIELDS = (
    "vision", "nlp", "genomics", "physics", "chemistry", "robotics",
    "climate", "neuro", "astro", "materials", "speech", "economics",
)  # fmt: skip
_FIRST_UID = 20_000


class Habit(IntEnum):
    """What is planted in a user."""

    ORDINARY = 0
    GPU_IDLER = 1
    RAM_HOARDER = 2
    CORE_HOARDER = 3
    UNMEASURED = 4
    FAILING = 5


_PLANTED = (
    *[Habit.GPU_IDLER] * 3,
    *[Habit.RAM_HOARDER] * 2,
    *[Habit.CORE_HOARDER] * 2,
    *[Habit.UNMEASURED] * 2,
    Habit.FAILING,
)


@dataclass(frozen=True)
class Users:
    """One entry per user; `share` is their share of the submissions."""

    name: list[str]
    account: list[str]
    uid: Ints
    habit: Ints
    share: Floats
    fragility: Floats

    def with_habit(self, habit: Habit) -> tuple[str, ...]:
        """Return the sorted names of the users with a habit."""
        return tuple(sorted(self.name[user] for user in np.flatnonzero(self.habit == habit)))


def draw_users(rng: Random, jobs: int, nodes: int) -> Users:
    """Draw users whose activity follows Zipf's law, and add the planted ones."""
    ordinary = max(20, round(110 * (jobs / 40_000) ** 0.5))
    habit = np.array([Habit.ORDINARY] * ordinary + list(_PLANTED))
    count = len(habit)
    # Planted users stay small, but in a small simulation they need enough jobs to be ranked.
    share = np.full(count, np.clip(30 / jobs, 0.004, 0.03))
    share[habit == Habit.FAILING] = min(0.05, 0.45 / nodes)
    zipf = 1 / (np.arange(ordinary) + 2.0) ** 1.15
    share[:ordinary] = zipf / zipf.sum() * (1 - share[ordinary:].sum())
    # Shuffled, so that a name gives away neither rank nor habit.
    number = rng.permutation(count) + 1
    groups = (max(4, count // 9) * rng.random(count) ** 1.5).astype(int)
    return Users(
        name=[f"u{each:03d}" for each in number],
        account=[_account_name(group) for group in groups.tolist()],
        uid=_FIRST_UID + number,
        habit=habit,
        share=share,
        fragility=rng.normal(0, 2.2, count),
    )


def _account_name(group: int) -> str:
    series, field = divmod(group, len(_FIELDS))
    return f"{_FIELDS[field]}{series + 1 if series else ''}"
