"""Gives each pending job its reason, and prints the queue as `squeue` does."""

from dataclasses import dataclass

import numpy as np

from nodewise.domain.units import DAY_S, MINUTE_S
from nodewise.simulator.arrays import Ints, Random
from nodewise.simulator.attempts import NOT_AN_ARRAY, Attempts
from nodewise.simulator.clock import NEVER, Period
from nodewise.simulator.hardware import NODE_TYPES
from nodewise.simulator.inventory import Node
from nodewise.simulator.kinds import Kinds
from nodewise.simulator.users import Users
from nodewise.simulator.workload import State

_DELIMITER = "<simulate>"
_HEADER = """JOBID JOBID USER ACCOUNT PARTITION QOS FEATURES REASON RESERVATION DEPENDENCY PRIORITY
    SUBMIT_TIME ELIGIBLE_TIME START_TIME SCHEDNODES TIME_LIMIT NODES MAX_NODES TASKS NTASKS_PER_NODE
    CPUS_PER_TASK MIN_CPUS MIN_MEMORY TRES_ALLOC TRES_PER_NODE TRES_PER_JOB TRES_PER_TASK
    CPUS_PER_TRES MEM_PER_TRES OVER_SUBSCRIBE REQ_NODES"""
# The reasons of the last submissions, which are always kept back, the latest first.
_KEPT_BACK = ("DependencyNeverSatisfied", "JobHeldUser", "BeginTime")
_TOP_PRIORITY = 10**6


@dataclass(frozen=True)
class Queue:
    """The queue at the end of the period, and the GPUs that nothing in it can use.

    Attributes:
        reasons: Slurm's reason for each pending job, by its id.
        stranded_gpus: The free GPUs of each working node whose cores or RAM are all taken.
    """

    text: str
    reasons: dict[str, str]
    stranded_gpus: dict[str, int]


def plant_queue(
    rng: Random,
    period: Period,
    nodes_now: list[Node],
    users: Users,
    kinds: Kinds,
    attempts: Attempts,
    time_limit: Ints,
) -> Queue:
    """Return the queue, in which the latest job depends on one that failed."""
    waiting = attempts[attempts.state == State.PENDING]
    failed = attempts.raw_id[attempts.state == State.FAILED]
    kept_back = dict(zip(np.unique(waiting.job_id)[::-1].tolist(), _KEPT_BACK, strict=False))
    lines: list[list[object]] = [[*_HEADER.split()]]
    reasons, led = {}, set()

    def stamp(second: int) -> int:
        return int(period.instant(second).timestamp())

    for row in range(len(waiting)):
        kind, job_id, rack = waiting.kind[row], int(waiting.job_id[row]), waiting.rack[row]
        make, nodes = NODE_TYPES[kinds.node_type[kind]], kinds.node_count[kind]
        reason = kept_back.get(job_id) or ("Priority" if rack in led else "Resources")
        start, dependency = waiting.start[row], "(null)"
        if job_id not in kept_back:
            led.add(rack)
        elif reason == "BeginTime":
            start = period.seconds + int(rng.integers(1, 24)) * 60 * MINUTE_S
        else:
            start = NEVER
        if reason == _KEPT_BACK[0]:
            dependency = f"afterok:{failed[failed < job_id].max(initial=job_id - 1)}(failed)"
        name = waiting.label(row)
        if waiting.task[row] != NOT_AN_ARRAY and waiting.first_task[row] < waiting.task[row]:
            name = f"{job_id}_[{waiting.first_task[row]}-{waiting.task[row]}]"
        reasons[name] = reason
        expected = stamp(start) if start < NEVER else "N/A"
        eligible = expected if job_id in kept_back else stamp(waiting.submit[row])
        days, rest = divmod(int(time_limit[kind]), DAY_S)
        gpu = f"gres:gpu:{f'{make.gpu_model}:' * bool(kinds.names_gpu[kind])}{kinds.gpus[kind]}"
        lines.append([
            name, waiting.raw_id[row], users.name[kinds.user[kind]],
            users.account[kinds.user[kind]], make.partition,
            "preempt" if kinds.preemptible[kind] else "normal",
            f"vram{make.vram_gib}" if kinds.constrained[kind] else "(null)", reason, "(null)",
            dependency, max(_TOP_PRIORITY - row, 1), stamp(waiting.submit[row]), eligible, expected,
            "(null)", f"{days}-{rest // 3600:02}:{rest // 60 % 60:02}:00", nodes, nodes, nodes, 0,
            kinds.cores[kind], kinds.cores[kind], f"{kinds.mem_gib[kind] * 1024}M",
            f"mem={kinds.mem_gib[kind] * nodes * 1024}M", gpu if kinds.gpus[kind] else "N/A",
            "N/A", "N/A", "N/A", "N/A", "OK", "",
        ])  # fmt: skip
    text = "".join("".join(f"{cell}{_DELIMITER}" for cell in line) + "\n" for line in lines)
    stranded = {
        node.name: node.make.gpus - node.gpus
        for node in nodes_now
        if not node.outage
        and node.gpus < node.make.gpus
        and (node.cores == node.make.cores or node.mem_gib == node.make.mem_gib)
    }
    return Queue(text, reasons, stranded)
