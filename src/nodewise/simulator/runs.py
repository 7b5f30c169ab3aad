"""Training runs and their look-alikes, fitted into the room that the schedule has left."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from itertools import count

import numpy as np

from nodewise.domain.units import DAY_S, HOUR_S, MINUTE_S
from nodewise.simulator.arrays import Flags, Ints, Random
from nodewise.simulator.attempts import NOT_AN_ARRAY, Attempts
from nodewise.simulator.clock import Period
from nodewise.simulator.faults import Faults
from nodewise.simulator.hardware import RACK_SIZE, Cluster, node_name, per_type
from nodewise.simulator.kinds import Kinds
from nodewise.simulator.records import Batch
from nodewise.simulator.usage import draw_launches, draw_usage
from nodewise.simulator.users import Habit
from nodewise.simulator.workload import State

_NAMES = ("llm_pretrain", "vit_pretrain", "lr_search", "nightly_eval")
_BROKEN, _CLEAN, _SWEEP, _NIGHTLY = range(len(_NAMES))
_NODES = np.array([3, 2, 2, 2])
_LIMITS = np.array([6, 6, 5, 4]) * HOUR_S
# The GPUs, cores and GiB that each takes of a node.
_NEED = np.array([1, 4, 32])
_DAYS, _MOST_ATTEMPTS = 14, 32
_LEAST_RACK, _MOST_RACKS = 6, 8
_BREAKS_ANYWHERE, _BREAKS_ON_THE_NODE = 0.08, 0.9


@dataclass(frozen=True)
class TrainingRun:
    """A chain of attempts, with an id for each, and the node that breaks it, if one does."""

    job_name: str
    job_ids: tuple[str, ...]
    breaker: str | None


@dataclass(frozen=True)
class Planted:
    """The attempts of the runs and their look-alikes, with kinds of their own."""

    kinds: Kinds
    attempts: Attempts
    runs: tuple[TrainingRun, ...]

    def batch(self, rng: Random) -> Batch:
        """Returns all that is written of them."""
        kinds, attempts = self.kinds, self.attempts
        launches = draw_launches(rng, kinds)
        usage = draw_usage(rng, attempts, kinds, launches, np.zeros(len(attempts), bool))
        # The first sitting's exit code is the plain 1.
        return Batch(kinds, launches, _LIMITS, attempts, usage, 0 * attempts.kind, attempts.started)


class _Rack:
    """What a rack's nodes hold from `since` on, as rows of start, end, node mask and amounts."""

    def __init__(self, number: int, cluster: Cluster, held: Ints, since: int, until: int) -> None:
        self.number, self._held, self._since, self._until = number, held, since, until
        self.type = int(cluster.rack_type[number])
        self._size = int(cluster.rack_size[number])
        self._has = np.array([per_type(it)[self.type] for it in ("gpus", "cores", "mem_gib")])

    def room(self) -> tuple[Ints, Ints]:
        """Returns the moments of change, and from each until when each node has room."""
        times, place = np.unique(
            np.append(self._held[:, :2], [self._since, self._until]), return_inverse=True
        )
        on = self._held[:, 2, None] >> np.arange(self._size) & 1
        amounts = on[:, :, None] * self._held[:, None, 3:]
        change = np.zeros((len(times), self._size, len(_NEED)), np.int64)
        np.add.at(change, place[:-2:2], amounts)
        np.subtract.at(change, place[1:-2:2], amounts)
        is_full = (change.cumsum(axis=0) + _NEED > self._has).any(axis=2)
        full_at = np.where(is_full, np.minimum(times, self._until)[:, None], self._until)
        return times, np.minimum.accumulate(full_at[::-1])[::-1]

    def spare_s(self) -> Ints:
        """Returns for how long each node could have started an attempt."""
        times, until = self.room()
        return np.asarray(np.diff(times) @ (until - times[:, None] > _LIMITS.max())[:-1])

    def find(self, rng: Random, kind: int, submit: int) -> tuple[int, int] | None:
        """Returns the first start with room for a whole time limit, and the mask of its nodes."""
        times, until = self.room()
        first = times.searchsorted(submit, side="right") - 1
        starts = np.maximum(times[first:], submit)
        free: Flags = until[first:] - starts[:, None] > _LIMITS[kind]
        for at in np.flatnonzero(free.sum(axis=1) >= _NODES[kind])[:1]:
            nodes = rng.choice(np.flatnonzero(free[at]), _NODES[kind], replace=False)
            return int(starts[at]), int((1 << nodes).sum())
        return None

    def hold(self, start: int, end: int, mask: int) -> None:
        """Takes room for an attempt."""
        self._held = np.vstack([self._held, [start, end, mask, *_NEED]])


def plant_runs(
    rng: Random, period: Period, cluster: Cluster, faults: Faults, kinds: Kinds, attempts: Attempts
) -> Planted | None:
    """Adds a run that one otherwise sound node breaks, a clean run, a sweep and a nightly job.

    Their ids follow all others. A cluster that is too small, or a period too short, gets none.
    """
    since = period.seconds - _DAYS * DAY_S
    racks = list(_racks(cluster, faults, kinds, attempts, since, period.seconds))
    models = np.flatnonzero((kinds.habit == Habit.ORDINARY) & (kinds.gpus > 0) & ~kinds.interactive)
    models = models[np.isin(models, attempts.kind)]
    if since < 0 or not racks or len(models) < len(_NAMES):
        return None
    # The roomiest rack takes the broken run, and the next ones take the others.
    racks.sort(key=lambda rack: -np.sort(rack.spare_s())[:-2].sum())
    homes = [racks[min(kind, 1, len(racks) - 1)] for kind in range(len(_NAMES))]
    spare_s = homes[_BROKEN].spare_s()
    nodes = homes[_BROKEN].number * RACK_SIZE + np.arange(len(spare_s))
    spare_s[(faults.extra_failure_rate[nodes] > 0) | (nodes == faults.innocent_host)] = -1
    breaker = int(spare_s.argmax()) if faults.extra_failure_rate.any() else None
    name = None if breaker is None else node_name(int(nodes[breaker]))
    rows = _submit_all(
        rng, homes, 0 if breaker is None else 1 << breaker, since, int(attempts.raw_id.max()) + 1
    )
    if not rows:
        return None
    runs = tuple(
        TrainingRun(_NAMES[kind], tuple(str(row[0]) for row in rows if row[1] == kind), node)
        for kind, node in ((_BROKEN, name), (_CLEAN, None))
    )
    own = _kinds(kinds, rng.choice(models, len(_NAMES), replace=False), homes)
    return Planted(own, _attempts(rows), runs)


def _submit_all(
    rng: Random, homes: list[_Rack], breaker_mask: int, since: int, first_id: int
) -> list[tuple[int, ...]]:
    """Returns a row for each attempt. Its nodes are chosen before its fate, and blind to it."""
    rows: list[tuple[int, ...]] = []
    ids = count(first_id)

    def submit(kind: int, at: int, job_id: int, usually: State) -> tuple[int, State] | None:
        if not (found := homes[kind].find(rng, kind, at + int(rng.integers(1, 30)))):
            return None
        start, mask = found
        is_struck = kind == _BROKEN and mask & breaker_mask and rng.random() < _BREAKS_ON_THE_NODE
        state, end = usually, start + int(_LIMITS[kind])
        if is_struck or rng.random() < _BREAKS_ANYWHERE:
            state = State.NODE_FAIL if is_struck and rng.random() < 0.2 else State.FAILED
        if state != State.TIMEOUT:
            end = start + int(_LIMITS[kind] * rng.uniform(0.05, 0.8))
        homes[kind].hold(start, end, mask)
        rows.append((job_id, kind, homes[kind].number, mask, at, start, end, state))
        return end, state

    for kind, most in ((_BROKEN, _MOST_ATTEMPTS), (_CLEAN, _MOST_ATTEMPTS // 3)):
        at, job_id = since + int(rng.integers(DAY_S, 2 * DAY_S)), next(ids)
        for left in range(most, 0, -1):
            usually = State.COMPLETED if kind == _CLEAN and left == 1 else State.TIMEOUT
            if not (ended := submit(kind, at, job_id, usually)):
                break
            at, state = ended
            if state != State.NODE_FAIL:
                at += int(rng.integers(5, 90)) * MINUTE_S if state == State.FAILED else 1
                job_id = next(ids)
    for _ in range(8):
        submit(_SWEEP, since + 9 * DAY_S, next(ids), State.TIMEOUT)
    for night in range(_DAYS - 7, _DAYS):
        submit(_NIGHTLY, since + night * DAY_S - 14 * HOUR_S, next(ids), State.TIMEOUT)
    return rows


def _racks(
    cluster: Cluster, faults: Faults, kinds: Kinds, attempts: Attempts, since: int, until: int
) -> Iterator[_Rack]:
    has_gpus = per_type("gpus")[cluster.rack_type] > 0
    late = attempts[attempts.started & (attempts.end > since)]
    amounts = np.stack([kinds.gpus, kinds.cores, kinds.mem_gib], axis=1)
    for number in np.flatnonzero(has_gpus & (cluster.rack_size >= _LEAST_RACK))[:_MOST_RACKS]:
        here = late[late.rack == number]
        jobs = np.column_stack([here.start, here.end, here.node_mask, amounts[here.kind]])
        # An outage takes more GPUs than any node has.
        outages = [
            [it.start, it.end, 1 << it.node % RACK_SIZE, 100, 0, 0]
            for it in faults.outages
            if it.node // RACK_SIZE == number and it.end > since
        ]
        held = np.vstack([jobs, *outages]).astype(np.int64)
        held[:, :2] = held[:, :2].clip(since, until)
        yield _Rack(int(number), cluster, held, since, until)


def _kinds(kinds: Kinds, models: Ints, homes: list[_Rack]) -> Kinds:
    """Each takes its user and its use from an ordinary kind of job."""
    copied = {it.name: np.asarray(getattr(kinds, it.name))[models] for it in fields(kinds)}
    gpus, cores, mem_gib = np.repeat(_NEED[:, None], len(models), axis=1)
    return replace(
        Kinds(**copied | {"name": list(_NAMES)}),  # type: ignore[arg-type]
        node_type=np.array([home.type for home in homes]),
        node_count=_NODES,
        gpus=gpus,
        cores=cores,
        mem_gib=mem_gib,
        uses_srun=np.ones(len(models), bool),
        preemptible=np.zeros(len(models), bool),
    )


def _attempts(rows: list[tuple[int, ...]]) -> Attempts:
    job_id, kind, rack, mask, submit, start, end, state = np.array(rows).T
    alone = np.full(len(rows), NOT_AN_ARRAY)
    return Attempts(
        job_id=job_id, raw_id=job_id, first_task=alone, task=alone, submission=job_id, kind=kind,
        rack=rack, node_mask=mask, submit=submit, start=start, end=end, state=state,
        ran_out=np.zeros(len(rows), bool),
    )  # fmt: skip
