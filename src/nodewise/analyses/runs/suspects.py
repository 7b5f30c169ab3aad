"""Finds the node that keeps breaking a run, where the run's own attempts single one out."""

from dataclasses import dataclass
from datetime import timedelta

import numpy as np
from scipy.special import bdtrc

from nodewise.analyses.runs.chains import BROKE, Attempt, Chain, chains
from nodewise.domain.selection import Selection
from nodewise.domain.units import DAY_S, count
from nodewise.query.scope import Scope

LEAST_BREAKS = 4
_LEAST_SHARE = 0.75
# That this node is in so many breaks, given the time that the run spent on it.
_MOST_CHANCE = 0.01
# That any node follows the breaks so closely, given how the run's nodes turned over.
_MOST_BY_HABIT = 0.15
# Another node that follows the breaks must be contradicted by this many attempts more.
_LEAD, _RIVALS_CHANCE = 2, 0.05
_POINTS_PER_BREAK = 8
# Nodes get mended, so only so much of a run's end is evidence, and a suspicion expires.
_EVIDENCE_DAYS, SUSPECT_DAYS = 30, 14
_HISTORY_DAYS = 60


@dataclass(frozen=True)
class Presence:
    """How a run went with one of its nodes.

    Attributes:
        breaks: The broken attempts that it was in, less those that died of their own code.
        others: How many of the other attempts it was in.
        time_share: The share of the run's running time that it was there for.
        chance: How often it would be in so many breaks if they fell at random in that time.
    """

    node: str
    breaks: list[Attempt]
    others: int
    time_share: float
    chance: float


@dataclass(frozen=True)
class Blame:
    """The evidence on a run's nodes, likeliest first, and the one that it convicts, if any."""

    breaks: int
    others: int
    nodes: list[Presence]
    suspect: Presence | None
    why_none: str = ""

    def evidence(self, run: str) -> str:
        """Returns the case against the suspect, in words that name no user and no job."""
        first = self.nodes[0]
        some = "all" if len(first.breaks) == self.breaks else f"{len(first.breaks)} of the"
        return (
            f"in {some} {self.breaks} attempts of {run} that broke, and in "
            f"{first.others or 'none'} of the other {self.others}"
        )


def blame(chain: Chain) -> Blame:
    """Returns what a run's latest attempts show of its nodes."""
    since_s = chain[-1].done_s - _EVIDENCE_DAYS * DAY_S
    tries = [it for it in chain if it.nodes and it.done_s >= since_s]
    broke = np.array([it.ending == BROKE and not it.is_own_fault for it in tries], bool)
    breaks, others = int(broke.sum()), int((~broke).sum())
    if not tries:
        return Blame(0, 0, [], None, "the records do not name its nodes")
    names = sorted({node for it in tries for node in it.nodes or ()})
    number = {name: place for place, name in enumerate(names)}
    held = np.zeros((len(tries), len(names)), bool)
    for row, it in zip(held, tries, strict=True):
        row[[number[node] for node in it.nodes or ()]] = True
    time = np.array([max(it.elapsed_s, 1) for it in tries], float)
    time /= time.sum()
    nodes = [
        Presence(
            name,
            [tries[place] for place in np.flatnonzero(here & broke)],
            int((here & ~broke).sum()),
            share := min(float(time @ here), 1.0),
            _at_least(int((here & broke).sum()), breaks, share),
        )
        for name, here in zip(names, held.T, strict=True)
    ]
    nodes.sort(key=lambda it: it.chance)
    first = nodes[0]
    why_none = ""
    if breaks < LEAST_BREAKS:
        why_none = f"that takes {LEAST_BREAKS} breaks that a node could have caused"
    elif held.all():
        why_none = "it always ran on the same nodes"
    elif (
        len(first.breaks) < max(LEAST_BREAKS, _LEAST_SHARE * breaks) or first.chance > _MOST_CHANCE
    ):
        why_none = "none is in more of the breaks than chance explains"
    elif alike := [it.node for it in nodes[1:] if _rivals(it, first)]:
        more = f" and {count(len(alike) - 1, 'other')}" if alike[1:] else ""
        why_none = f"{first.node} cannot be told from {alike[0]}{more}"
    elif sum(it.state != "REQUEUED" for it in first.breaks) < LEAST_BREAKS / 2:
        why_none = f"it was requeued from {first.node}, but that may have been preemption"
    elif _by_habit(held, broke - breaks * time, number[first.node]) > _MOST_BY_HABIT:
        why_none = f"the breaks on {first.node} may only reflect how nodes were handed out"
    return Blame(breaks, others, nodes, None if why_none else first, why_none)


def _rivals(other: Presence, first: Presence) -> bool:
    lead = len(first.breaks) - len(other.breaks) + other.others - first.others
    return other.chance <= _RIVALS_CHANCE and lead < _LEAD


def _at_least(some: int, of: int, share: float) -> float:
    return float(bdtrc(some - 1, of, share)) if some else 1.0


def _by_habit(held: np.ndarray, excess: np.ndarray, node: int) -> float:
    """Returns how many nodes would gather as many excess breaks as this one, by luck alone.

    It follows an innocent node that stays, leaves and joins from one attempt to the next as often
    as the run's nodes did. Breaks in a row on much the same nodes thus count for little.
    """
    points = np.rint(_POINTS_PER_BREAK * excess).astype(int)
    zero = -points[points < 0].sum()
    # The chance of each total so far, for a node that is in the latest attempt and one that is not.
    inside, outside = np.zeros((2, np.abs(points).sum() + 1))
    outside[zero], before = 1, np.zeros_like(held[0])
    for now, gain in zip(held, points, strict=True):
        stays, joins = ((now & was).sum() / max(was.sum(), 1) for was in (before, ~before))
        inside, outside = (
            np.roll(stays * inside + joins * outside, gain),
            (1 - stays) * inside + (1 - joins) * outside,
        )
        before = now
    return float(held.shape[1] * (inside + outside)[zero + points @ held[:, node] :].sum())


def is_current(scope: Scope, suspect: Presence) -> bool:
    """Returns whether a suspect broke its run lately enough to be avoided."""
    now_s = scope.now.timestamp() if scope.now else 0
    return suspect.breaks[-1].done_s >= now_s - SUSPECT_DAYS * DAY_S


def current_suspects(scope: Scope) -> list[tuple[Presence, Blame, Chain]]:
    """Returns the nodes to avoid in the selected clusters, each with its evidence and its run."""
    if not (now := scope.now) or now.year < 2:
        return []
    since, chosen = now - timedelta(days=_HISTORY_DAYS), scope.selection
    lately = scope.select(Selection(cluster=chosen.cluster, since=since, until=scope.window[1]))

    def find() -> list[tuple[Presence, Blame, Chain]]:
        blamed = ((blame(chain), chain) for chain in chains(lately))
        return [(it.suspect, it, chain) for it, chain in blamed if it.suspect]

    found = scope.engine.once(("run suspects", lately.selection, scope.settings_key), find)
    return [each for each in found if is_current(scope, each[0])]
