"""A seeded GPU cluster with planted faults, written out as Slurm prints it."""

from nodewise.simulator.simulation import Simulation, simulate
from nodewise.simulator.truth import BadNode, FailureBurst, RetryLoop, Totals, Truth

__all__ = ["BadNode", "FailureBurst", "RetryLoop", "Simulation", "Totals", "Truth", "simulate"]
