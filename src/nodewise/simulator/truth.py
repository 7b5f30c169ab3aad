"""What was planted, for tests to hold the product's findings against."""

from dataclasses import dataclass, field
from datetime import datetime

import numpy as np

from nodewise.domain.units import HOUR_S
from nodewise.simulator.arrays import Flags
from nodewise.simulator.attempts import Attempts
from nodewise.simulator.clock import END, Period
from nodewise.simulator.faults import Faults
from nodewise.simulator.hardware import CLUSTER_NAME, Cluster, node_name, per_type
from nodewise.simulator.kinds import Kinds
from nodewise.simulator.runs import Planted, TrainingRun
from nodewise.simulator.submissions import Submissions
from nodewise.simulator.users import Habit, Users
from nodewise.simulator.workload import State


@dataclass(frozen=True)
class BadNode:
    """A node that fails `extra_failure_rate` of the jobs that start on it from `since` on."""

    node: str
    since: datetime
    extra_failure_rate: float


@dataclass(frozen=True)
class RetryLoop:
    """One job, resubmitted after each of many failures."""

    user: str
    job_name: str
    job_ids: tuple[str, ...]
    first_submitted_at: datetime
    last_submitted_at: datetime


@dataclass(frozen=True)
class FailureBurst:
    """A time in which jobs fail across the cluster; the last die up to 10 minutes after it."""

    started_at: datetime
    ended_at: datetime


@dataclass(frozen=True)
class Totals:
    """Sums taken from the simulation itself, not from its text. Running jobs count to the end."""

    attempts: int
    attempts_by_state: dict[str, int]
    gpu_hours: float
    gpu_hours_by_state: dict[str, float]
    core_hours: float
    users: int
    nodes: int
    gpus: int
    node_events: int


@dataclass(frozen=True)
class Truth:
    """The planted facts. Nodes, users and jobs are named as in the files."""

    cluster: str
    started_at: datetime
    ended_at: datetime
    bad_nodes: tuple[BadNode, ...]
    innocent_node: str
    failing_user: str
    gpu_idlers: tuple[str, ...]
    ram_hoarders: tuple[str, ...]
    core_hoarders: tuple[str, ...]
    unmeasured_users: tuple[str, ...]
    retry_loops: tuple[RetryLoop, ...]
    failure_bursts: tuple[FailureBurst, ...]
    training_runs: tuple[TrainingRun, ...]
    idle_running_jobs: tuple[str, ...]
    nodes_down_at_end: tuple[str, ...]
    totals: Totals
    log_causes: dict[str, str] = field(default_factory=dict)

    @property
    def bad_node_names(self) -> tuple[str, ...]:
        """The names of the bad nodes."""
        return tuple(bad.node for bad in self.bad_nodes)


def collect_truth(
    period: Period,
    cluster: Cluster,
    faults: Faults,
    users: Users,
    kinds: Kinds,
    submissions: Submissions,
    attempts: Attempts,
    idle_running: Flags,
    planted: Planted | None,
) -> Truth:
    """Gather the planted facts from all stages of a simulation."""
    return Truth(
        cluster=CLUSTER_NAME,
        started_at=period.start,
        ended_at=END,
        bad_nodes=tuple(
            BadNode(
                node_name(node),
                period.instant(faults.bad_since[node]),
                float(faults.extra_failure_rate[node]),
            )
            for node in np.flatnonzero(faults.extra_failure_rate).tolist()
        ),
        innocent_node=node_name(faults.innocent_host),
        failing_user=users.with_habit(Habit.FAILING)[0],
        gpu_idlers=users.with_habit(Habit.GPU_IDLER),
        ram_hoarders=users.with_habit(Habit.RAM_HOARDER),
        core_hoarders=users.with_habit(Habit.CORE_HOARDER),
        unmeasured_users=users.with_habit(Habit.UNMEASURED),
        retry_loops=_retry_loops(period, users, kinds, submissions, attempts),
        failure_bursts=tuple(
            FailureBurst(period.instant(start), period.instant(end))
            for start, end in zip(faults.burst_start, faults.burst_end, strict=True)
        ),
        training_runs=planted.runs if planted else (),
        idle_running_jobs=tuple(map(attempts.label, np.flatnonzero(idle_running).tolist())),
        nodes_down_at_end=tuple(
            node_name(outage.node)
            for outage in faults.outages
            if outage.state == "DOWN" and outage.end > period.seconds
        ),
        totals=_totals(
            cluster,
            faults,
            [(kinds, attempts), *([(planted.kinds, planted.attempts)] if planted else [])],
        ),
    )


def _retry_loops(
    period: Period, users: Users, kinds: Kinds, submissions: Submissions, attempts: Attempts
) -> tuple[RetryLoop, ...]:
    failed = attempts[
        submissions.in_retry_loop[attempts.submission] & (attempts.state == State.FAILED)
    ]
    sitting = submissions.sitting[failed.submission]
    loops = []
    for each in dict.fromkeys(sitting.tolist()):
        tries = failed[sitting == each]
        loops.append(
            RetryLoop(
                user=users.name[kinds.user[tries.kind[0]]],
                job_name=kinds.name[tries.kind[0]],
                job_ids=tuple(map(tries.label, range(len(tries)))),
                first_submitted_at=period.instant(tries.submit[0]),
                last_submitted_at=period.instant(tries.submit[-1]),
            )
        )
    return tuple(loops)


def _totals(cluster: Cluster, faults: Faults, parts: list[tuple[Kinds, Attempts]]) -> Totals:
    counts, gpu_hours, core_hours, users = np.zeros(len(State)), np.zeros(len(State)), 0.0, set()
    for kinds, attempts in parts:
        node_hours = kinds.node_count[attempts.kind] * attempts.elapsed / HOUR_S
        counts += np.bincount(attempts.state, minlength=len(State))
        gpu_hours += np.bincount(attempts.state, node_hours * kinds.gpus[attempts.kind], len(State))
        core_hours += float((node_hours * kinds.cores[attempts.kind]).sum())
        users |= set(kinds.user[np.unique(attempts.kind)].tolist())
    return Totals(
        attempts=int(counts.sum()),
        attempts_by_state={state.name: int(counts[state]) for state in State},
        gpu_hours=float(gpu_hours.sum()),
        gpu_hours_by_state={state.name: float(gpu_hours[state]) for state in State},
        core_hours=core_hours,
        users=len(users),
        nodes=len(cluster.nodes),
        gpus=int(cluster.nodes_per_type @ per_type("gpus")),
        node_events=len(faults.outages),
    )
