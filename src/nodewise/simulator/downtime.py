"""Answers, for many nodes at once, when they can start a job and when they next go down."""

import numpy as np

from nodewise.simulator.arrays import Ints
from nodewise.simulator.clock import NEVER
from nodewise.simulator.faults import Outage

# Node and time share one sorted key, so that one binary search serves all nodes.
_NODE_STRIDE = 2**34
_BEYOND = 4 * NEVER


class Downtime:
    """An index of outages, which must not overlap on one node."""

    def __init__(self, outages: list[Outage], node_numbers: int) -> None:
        # A last outage beyond all time keeps each search within its own node.
        last = [Outage(node, _BEYOND, _BEYOND, "DOWN", "") for node in range(node_numbers)]
        ordered = sorted(outages + last, key=lambda outage: (outage.node, outage.start))
        node, self._start, self._end, self._planned, down = np.array(
            [(o.node, o.start, o.end, o.planned, o.state == "DOWN") for o in ordered]
        ).T.copy()
        self._end_key = node * _NODE_STRIDE + self._end
        self._down_start = self._start[down > 0]
        self._down_key = (node * _NODE_STRIDE + self._start)[down > 0]

    def postponed(self, nodes: Ints, start: Ints, runtime: Ints) -> Ints:
        """Move starts past an outage that they fall in, or planned work that they would meet."""
        outage = self._end_key.searchsorted(nodes * _NODE_STRIDE + start, side="right")
        collides = start + runtime * self._planned[outage] >= self._start[outage]
        return np.where(collides, self._end[outage], start)

    def next_down(self, nodes: Ints, start: Ints) -> Ints:
        """Return when each node next goes DOWN."""
        return np.asarray(
            self._down_start[self._down_key.searchsorted(nodes * _NODE_STRIDE + start)]
        )
