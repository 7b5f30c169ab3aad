"""Simulated clusters whose jobs wait for one known cause, under a scheduler with backfill.

Each has a pool of h100 that is in trouble, and one of l40s with room. In all of them some jobs are
held for days, and some nodes are briefly down.
"""

import heapq
import math
import random
from collections import Counter
from dataclasses import dataclass, field, replace

from support.records import GIB, at, load

DAYS = 30
NODE_GPUS, NODE_CORES, NODE_GIB = 8, 64, 512
USERS = [f"user{n:02d}" for n in range(20)]
_END = 24.0 * DAYS
_MEAN_HOURS = 6
_BACKFILL_DEPTH = 40


@dataclass(frozen=True)
class Plan:
    """A pool and its work.

    Attributes:
        load: The share of its GPUs that the work would fill on average.
        sizes: The weight of each number of GPUs among the jobs.
        most_gpus: What one user may hold.
        down_share: The share of its nodes that are down for the middle 70% of the time.
        spreads: Jobs go to the emptiest node, and large ones get no reservation.
        greedy_share: The share of one-GPU jobs that take most of a node's RAM.
        slighted: A user whose jobs go last.
    """

    load: float = 0.4
    nodes: int = 12
    sizes: dict = field(default_factory=lambda: {1: 55, 2: 20, 4: 15, 8: 8, 16: 2})
    most_gpus: float = math.inf
    down_share: float = 0
    spreads: bool = False
    greedy_share: float = 0
    slighted: str | None = None


# Each with the cause that it is built to have.
PLANS = {
    "room": (Plan(), "none"),
    "too few": (Plan(load=1.05), "too few"),
    "limits": (Plan(load=0.55, most_gpus=8, sizes={1: 40, 2: 25, 4: 25, 8: 10}), "limits"),
    "scattered": (Plan(load=0.6, spreads=True, sizes={1: 90, 8: 10}), "fragmentation"),
    "stranded": (Plan(load=0.5, greedy_share=0.55), "fragmentation"),
    "out of service": (Plan(load=0.65, down_share=0.42), "out of service"),
}


def build(workspace, plan, seed, *, limits=True, events=True, without=()):
    """Loads a cluster, with or without its limits, its events and some columns of its jobs."""
    chance, tables = random.Random(seed), {"jobs": [], "nodes": [], "node_events": []}
    for model, own in (
        ("h100", plan),
        ("l40s", replace(Plan(), load=0.25, nodes=6, sizes={1: 1, 4: 1})),
    ):
        names = [f"{model}-{n:02d}" for n in range(own.nodes)]
        outages = [
            (name, 0.15 * _END, 0.85 * _END) for name in names[: round(own.down_share * own.nodes)]
        ]
        outages += [(names[-1], (start := chance.uniform(0, _END - 9)), start + 8)]
        jobs = _draw(chance, own)
        _Scheduler(own, jobs, names, outages).run()
        first = len(tables["jobs"])
        tables["jobs"] += [_record(first + n, job, model, without) for n, job in enumerate(jobs)]
        tables["nodes"] += [
            {"node": name, "gpu_model": model, "gpus": float(NODE_GPUS), "cpus": float(NODE_CORES),
             "mem_bytes": NODE_GIB * GIB, "partitions": [model], "first_seen_at": at(0)}
            for name in names
        ]  # fmt: skip
        tables["node_events"] += [
            {"node": name, "started_at": at(start), "ended_at": at(end), "category": "DOWN"}
            for name, start, end in outages
        ]
    if limits and plan.most_gpus < math.inf:
        value = f"gres/gpu={plan.most_gpus}"
        tables["limits"] = [{"qos": "h100", "setting": "MaxTRESPU", "value": value}]
    if not events:
        del tables["node_events"]
    load(workspace, "simulated", **tables)
    return workspace


def _draw(chance, plan):
    sizes, weights = zip(*plan.sizes.items(), strict=True)
    mean_gpus = sum(size * weight for size, weight in plan.sizes.items()) / sum(weights)
    jobs = []
    while len(jobs) < plan.load * plan.nodes * NODE_GPUS * _END / mean_gpus / _MEAN_HOURS:
        submit = chance.uniform(0, _END)
        if chance.random() > (1 + 0.6 * math.sin(submit / 24 * math.tau)) / 1.6:
            continue
        gpus = chance.choices(sizes, weights)[0]
        width = -(-gpus // NODE_GPUS)
        is_greedy = gpus == 1 and chance.random() < plan.greedy_share
        jobs.append({
            "user": chance.choices(USERS, [1 / rank for rank in range(1, len(USERS) + 1)])[0],
            "submit": submit,
            "ready": submit + (chance.uniform(12, 96) if chance.random() < 0.15 else 0),
            "hours": min(chance.lognormvariate(math.log(_MEAN_HOURS) - 0.5, 1), 48),
            "gpus": gpus, "width": width, "gib": 440 if is_greedy else 48 * gpus // width,
        })  # fmt: skip
    return sorted(jobs, key=lambda job: job["ready"])


class _Scheduler:
    """Gives each job that starts its `start` and `nodes`. Nodes drain in time for an outage."""

    def __init__(self, plan, jobs, names, outages):
        self.plan, self.jobs, self.outages = plan, jobs, outages
        self.free = dict.fromkeys(names, (NODE_GPUS, NODE_GIB))
        self.queue, self.ends, self.held = [], {}, Counter()
        self.events = [(job["ready"], n, "ready") for n, job in enumerate(jobs)]
        self.events = sorted([*self.events, *((end, 0, "back") for _, _, end in outages)])

    def run(self):
        while self.events and self.events[0][0] < _END:
            now, n, what = heapq.heappop(self.events)
            if what == "ready":
                self.queue.append(n)
            elif what == "end":
                del self.ends[n]
                _release(self.free, self.jobs[n])
                self.held[self.jobs[n]["user"]] -= self.jobs[n]["gpus"]
            self._start_what_fits(now)

    def _start_what_fits(self, now):
        reserved, tried = None, 0
        for n in sorted(self.queue, key=lambda n: self.jobs[n]["user"] == self.plan.slighted):
            job = self.jobs[n]
            if self.held[job["user"]] + job["gpus"] > self.plan.most_gpus:
                continue
            barred = reserved[1] if reserved and now + job["hours"] > reserved[0] else ()
            if nodes := self._place(self.free, job, now, barred):
                job |= {"start": now, "nodes": nodes}
                _release(self.free, job, -1)
                self.held[job["user"]] += job["gpus"]
                self.ends[n] = now + job["hours"]
                self.queue.remove(n)
                heapq.heappush(self.events, (self.ends[n], n, "end"))
            elif not self.plan.spreads:
                reserved, tried = reserved or self._reserve(job), tried + 1
                if tried > _BACKFILL_DEPTH:
                    break

    def _place(self, room, job, now, barred=()):
        out = {name for name, start, end in self.outages if start - job["hours"] < now < end}
        fitting = [
            name for name, (gpus, gib) in room.items()
            if gpus * job["width"] >= job["gpus"] and gib >= job["gib"]
            and name not in out and name not in barred
        ]  # fmt: skip
        fitting.sort(key=room.get, reverse=self.plan.spreads)
        return fitting[: job["width"]] if len(fitting) >= job["width"] else None

    def _reserve(self, job):
        room = dict(self.free)
        for end, n in sorted((end, n) for n, end in self.ends.items()):
            _release(room, self.jobs[n])
            if nodes := self._place(room, job, end):
                return end, nodes
        return math.inf, ()


def _release(room, job, sign=1):
    for name in job["nodes"]:
        gpus, gib = room[name]
        room[name] = gpus + sign * job["gpus"] // job["width"], gib + sign * job["gib"]


def _record(number, job, model, without):
    start = job.get("start")
    end = None if start is None or start + job["hours"] > _END else start + job["hours"]
    asked = {"gpus": float(job["gpus"]), "cpus": 4.0 * job["gpus"]}
    record = {
        "job_id": str(number), "user_name": job["user"], "partition_name": model, "qos": model,
        "state": "PENDING" if start is None else "COMPLETED" if end else "RUNNING",
        "submitted_at": at(job["submit"]), "observed_at": at(end or _END),
        "eligible_at": at(job["ready"]) if job["ready"] < _END else None,
        "node_count": job["width"], "time_limit_s": 48 * 3600.0,
        "mem_requested_bytes": job["gib"] * job["width"] * GIB,
        **{f"{name}_requested": amount for name, amount in asked.items()},
    }  # fmt: skip
    if start is not None:
        record |= asked | {"started_at": at(start), "ended_at": end and at(end)}
        record |= {"nodes": job["nodes"], "gpu_model": model}
        record["mem_bytes"] = record["mem_requested_bytes"]
    return {name: value for name, value in record.items() if name not in without}
