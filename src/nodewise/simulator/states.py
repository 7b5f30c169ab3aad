"""How a simulated attempt ends."""

from enum import IntEnum


class State(IntEnum):
    """Slurm's job states, as small integers that fit an array."""

    COMPLETED = 0
    FAILED = 1
    OUT_OF_MEMORY = 2
    TIMEOUT = 3
    CANCELLED = 4
    PREEMPTED = 5
    NODE_FAIL = 6
    RUNNING = 7
    PENDING = 8
