"""What attempts used of their allocations, and whether anything recorded it."""

from dataclasses import dataclass

import numpy as np

from nodewise.domain.units import HOUR_S
from nodewise.simulator.arrays import Flags, Floats, Ints, Random, around, chance
from nodewise.simulator.attempts import Attempts
from nodewise.simulator.hardware import per_type
from nodewise.simulator.kinds import Kinds
from nodewise.simulator.users import Habit
from nodewise.simulator.workload import State

SAMPLING_INTERVAL = 30
_START_UP_SECONDS = 45
_WATTS_PER_CORE = 5
_STALLED_AT_THE_END = 2


@dataclass(frozen=True)
class Launches:
    """How each kind of job spreads its work over tasks and nodes.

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


@dataclass(frozen=True)
class Usage:
    """One entry per attempt. GPU figures are per GPU, and `joules` is the job's total.

    `mem_kib` and `cpu_ms` are the first node's. Each other node has `others_use` times as much.
    """

    measured: Flags
    gpu_mean: Floats
    gpu_peak: Floats
    vram_mib: Ints
    mem_kib: Ints
    cpu_ms: Ints
    others_use: Floats
    joules: Ints


def choose_idle_running(attempts: Attempts, kinds: Kinds) -> Flags:
    """Flag the running jobs whose GPUs are idle: the idlers', and two of ordinary users."""
    running = np.flatnonzero(attempts.state == State.RUNNING)
    kind, elapsed = attempts.kind[running], attempts[running].elapsed
    ordinary_batch = (kinds.habit == Habit.ORDINARY) & (kinds.gpus > 0) & ~kinds.interactive
    idle = np.zeros(len(attempts), dtype=bool)
    idle[running[ordinary_batch[kind] & (elapsed > 2 * HOUR_S)][-_STALLED_AT_THE_END:]] = True
    idle[running[(kinds.habit[kind] == Habit.GPU_IDLER) & (elapsed >= SAMPLING_INTERVAL)]] = True
    return idle


def draw_usage(
    rng: Random, attempts: Attempts, kinds: Kinds, launches: Launches, idle_running: Flags
) -> Usage:
    """Draw each attempt's use around what is typical of its kind."""
    count, kind, elapsed = len(attempts), attempts.kind, attempts.elapsed
    nodes, node_type = kinds.node_count[kind], kinds.node_type[kind]
    running = attempts.state == State.RUNNING
    lost = (chance(rng, 0.03, count) & ~running) | (attempts.state == State.NODE_FAIL)
    measured = (elapsed >= SAMPLING_INTERVAL) & ~lost & (kinds.habit[kind] != Habit.UNMEASURED)

    # A job that dies while it starts up has used little of anything.
    warmed_up = elapsed / (elapsed + _START_UP_SECONDS)

    def vary(typical: Floats, spread: float) -> Floats:
        return np.minimum(around(rng, typical[kind], spread, count) * warmed_up, 0.99)

    # Anybody's job now and then fails to find its GPU.
    uses_gpu = ~idle_running & (running | ~chance(rng, 0.01, count))
    gpu_mean = vary(kinds.gpu_use, 0.15) * uses_gpu
    vram_share = vary(kinds.vram_use, 0.06) * uses_gpu
    mem_share = np.where(attempts.ran_out, 0.998, vary(kinds.mem_use, 0.08))
    busy_cores = vary(kinds.core_use, 0.1) * kinds.cores[kind]
    others_use = launches.others_use[kind]
    gpu_watts = kinds.gpus[kind] * nodes * per_type("gpu_watts")[node_type]
    watts = gpu_watts * (0.15 + 0.85 * gpu_mean)
    watts += _WATTS_PER_CORE * busy_cores * (1 + (nodes - 1) * others_use)
    # Slurm meters whole nodes. The rest of a job's node is taken to draw as the job does.
    node_gpus, node_cores = (per_type(name)[node_type] for name in ("gpus", "cores"))
    watts *= np.where(
        node_gpus > 0, node_gpus / np.maximum(kinds.gpus[kind], 1), node_cores / kinds.cores[kind]
    )

    def recorded(values: Floats | Ints) -> Ints:
        return np.where(measured, values, 0).astype(np.int64)

    return Usage(
        measured=measured,
        gpu_mean=gpu_mean,
        gpu_peak=np.minimum(1, gpu_mean * rng.uniform(1.15, 1.9, count)),
        vram_mib=recorded(vram_share * per_type("vram_gib")[node_type] * 2**10),
        mem_kib=recorded(mem_share * kinds.mem_gib[kind] * 2**20),
        cpu_ms=recorded(busy_cores * elapsed * 1000),
        others_use=others_use,
        joules=recorded(watts * elapsed),
    )
