"""Endings that leave the schedule as it is: long jobs that crash, and steps that run out of RAM."""

from dataclasses import replace

import numpy as np

from nodewise.domain.units import DAY_S
from nodewise.simulator.arrays import Flags, Floats, Random, around
from nodewise.simulator.attempts import Attempts
from nodewise.simulator.kinds import Kinds
from nodewise.simulator.users import Habit
from nodewise.simulator.workload import State

# Of all GPU-hours. Public traces lose 12 to 26% to failed jobs.
_CRASHED_SHARE = 0.13
_SPELL_S = 10 * DAY_S
_SAMPLE = 200_000


def revise_endings(rng: Random, attempts: Attempts, kinds: Kinds) -> Attempts:
    """Let some completed jobs crash instead, and some scripts outlive a step's memory kill."""
    state = attempts.state.copy()
    state[_crashes(rng, attempts, kinds)] = State.FAILED
    # A script passes on its step's failure, or goes on to a last command that succeeds.
    endings = [State.OUT_OF_MEMORY, State.FAILED, State.COMPLETED]
    ending = rng.choice(endings, len(kinds.user), p=[0.5, 0.35, 0.15])
    outlived = attempts.ran_out & kinds.uses_srun[attempts.kind]
    state[outlived] = ending[attempts.kind[outlived]]
    return replace(attempts, state=state)


def _crashes(rng: Random, attempts: Attempts, kinds: Kinds) -> Flags:
    """The risk grows with a job's size and length, for a fragile kind, and in a bad spell."""
    kind, spell = attempts.kind, attempts.submit // _SPELL_S
    exposed = (kinds.habit == Habit.ORDINARY) & ~kinds.interactive
    frailty = np.exp(0.3 * kinds.fragility) * (kinds.slots * kinds.node_count) ** 2 * exposed
    spells = int(spell.max(initial=0)) + 1
    by_spell = around(rng, np.repeat(frailty, spells), 1.2, len(frailty) * spells)
    hazard = by_spell.astype(np.float32)[kind * spells + spell]
    hazard *= np.square(attempts.elapsed, dtype=np.float32)
    hazard[attempts.state != State.COMPLETED] = 0
    # An array's tasks share their luck.
    luck = rng.standard_exponential(int(attempts.submission.max(initial=0)) + 1)
    proneness: Floats = hazard / luck[attempts.submission]

    sample = np.arange(0, len(attempts), 1 + len(attempts) // _SAMPLE)
    sample = sample[np.argsort(-proneness[sample], kind="stable")]
    gpu_seconds = (kinds.gpus * kinds.node_count)[kind[sample]] * attempts[sample].elapsed
    spared = sample[np.cumsum(gpu_seconds) > _CRASHED_SHARE * gpu_seconds.sum()]
    return proneness > (proneness[spared[0]] if len(spared) else np.inf)
