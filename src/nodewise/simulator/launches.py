"""How each kind of job spreads its work over tasks and nodes."""

from dataclasses import dataclass

import numpy as np

from nodewise.simulator.arrays import Flags, Floats, Ints, Random, chance
from nodewise.simulator.kinds import Kinds


@dataclass(frozen=True)
class Launches:
    """One entry per kind.

    Attributes:
        over_ssh: Whether it starts its other nodes over ssh, so that Slurm sees only the first.
        tasks: The tasks on each node.
        others_use: The RAM and CPU time of each other node, as a share of the first node's.
    """

    over_ssh: Flags
    tasks: Ints
    others_use: Floats


def draw_launches(rng: Random, kinds: Kinds) -> Launches:
    """Of the kinds on several nodes, a third use them unevenly, and a third run over ssh."""
    count, spans = len(kinds.user), kinds.node_count > 1
    style = np.where(spans, np.cumsum(spans) % 3, 0)
    over_ssh = style == 2
    # One task for each GPU, or for each two cores.
    ranks = np.where(kinds.gpus > 0, np.minimum(kinds.gpus, kinds.cores), kinds.cores // 2)
    several = kinds.uses_srun & ~over_ssh & chance(rng, 0.7, count)
    return Launches(
        over_ssh=over_ssh,
        tasks=np.where(several, np.maximum(ranks, 1), 1),
        others_use=np.where(style == 1, rng.uniform(0.1, 0.5, count), 1),
    )
