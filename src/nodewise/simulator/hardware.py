"""The cluster: racks of identical nodes."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nodewise.simulator.arrays import Ints

CLUSTER_NAME = "simulated"
RACK_SIZE = 8
# A node is let out in eighths of its GPUs, cores and RAM together. A job holds enough slots to
# cover its largest share, so counting slots is enough to rule out oversubscription.
SLOTS = 8


@dataclass(frozen=True)
class NodeType:
    """A make of node. Each has a partition of its own."""

    partition: str
    gpu_model: str
    gpus: int
    vram_gib: int
    cores: int
    mem_gib: int
    gpu_watts: int

    @property
    def features(self) -> str:
        """The node's Slurm features."""
        return f"{self.gpu_model},vram{self.vram_gib}" if self.gpus else "epyc"


NODE_TYPES = (
    NodeType("a100-80", "a100", 4, 80, 64, 512, 400),
    NodeType("v100", "v100", 4, 32, 32, 384, 300),
    NodeType("cpu", "", 0, 0, 32, 256, 0),
    NodeType("h100", "h100", 8, 80, 96, 1024, 700),
    NodeType("l40s", "l40s", 4, 48, 64, 512, 350),
    NodeType("a100-40", "a100", 4, 40, 48, 384, 250),
)
_ORDER_OF_PURCHASE = (0, 1, 2, 3, 4, 5, 0, 2)


def per_type(attribute: str) -> NDArray[Any]:
    """Return an attribute of every node type, to be indexed by type."""
    return np.array([getattr(node_type, attribute) for node_type in NODE_TYPES])


@dataclass(frozen=True)
class Cluster:
    """The racks. A node's number is its rack times RACK_SIZE plus its position in the rack."""

    rack_type: Ints
    rack_size: Ints

    @property
    def nodes(self) -> Ints:
        """The numbers of all nodes; a rack that is not full leaves a gap."""
        return np.flatnonzero(np.arange(RACK_SIZE) < self.rack_size[:, None])

    @property
    def nodes_per_type(self) -> Ints:
        """How many nodes there are of each type."""
        return np.bincount(self.rack_type[self.nodes // RACK_SIZE], minlength=len(NODE_TYPES))

    def type_of(self, node: int) -> NodeType:
        """Return a node's type."""
        return NODE_TYPES[int(self.rack_type[node // RACK_SIZE])]


def build_cluster(nodes: int) -> Cluster:
    """Share nodes out among racks; a small cluster gets small racks, to keep a mix of types."""
    racks = max(-(-nodes // RACK_SIZE), min(len(NODE_TYPES), nodes // 4))
    sizes = nodes // racks + (np.arange(racks) < nodes % racks)
    return Cluster(rack_type=np.resize(_ORDER_OF_PURCHASE, racks), rack_size=sizes)


def node_name(node: int) -> str:
    """Return a node's host name, such as r03n07."""
    return host_list(node // RACK_SIZE, 1 << node % RACK_SIZE)


def positions_in(mask: int) -> list[int]:
    """Return the rack positions whose bits are set."""
    return [position for position in range(RACK_SIZE) if mask >> position & 1]


def host_list(rack: int, mask: int) -> str:
    """Return Slurm's compressed name for some nodes of a rack, such as r03n[01-02,07]."""
    numbers = [position + 1 for position in positions_in(mask)]
    if not numbers:
        return "None assigned"
    ranges = []
    for _, run in groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in run)
        ranges.append(f"{first:02d}-{rest[-1]:02d}" if rest else f"{first:02d}")
    suffix = f"[{','.join(ranges)}]" if len(numbers) > 1 else ranges[0]
    return f"r{rack + 1:02d}n{suffix}"
