"""The jobs that wait now, and which of them can never start."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import lru_cache

from nodewise.analyses.now import reasons
from nodewise.analyses.now.reasons import Reason, reason_of
from nodewise.analyses.requests.fit import fit
from nodewise.analyses.requests.obstacles import Verdict
from nodewise.analyses.requests.offer import Offer
from nodewise.domain import states
from nodewise.domain.errors import ArgumentError
from nodewise.domain.queue import QUEUE
from nodewise.domain.request import Request
from nodewise.domain.result import Row
from nodewise.domain.sql import is_in, literal
from nodewise.domain.units import size_bytes, time_s
from nodewise.query import facts
from nodewise.query.engine import Engine
from nodewise.sources.slurm.script import read_request

# Records that were seen within this of each other describe one moment.
AT_ONCE = timedelta(hours=1)
# Jobs that agree in these wait for the same reason.
ALIKE = "reason, partition_name, qos, constraints, request"
_OF_BOTH = (
    "cluster", "job_id", "job_id_raw", "range_tasks", "user_name", "account", "partition_name",
    "qos", "submitted_at", "observed_at",
)  # fmt: skip
_AMOUNTS = ("time", "mem", "cpus", "gpus", "nodes", "gpu_model", "gres", "minimum")
_SIZES = re.compile(r"(--(?:time|mem|mem-per-cpu|mem-per-gpu)=)(?!0M)(\S+)")
_ANY_NUMBER = 10**6


@dataclass(frozen=True)
class Wait:
    """Why a job waits.

    Attributes:
        stated: What Slurm says.
        excess: Sentences on what it asks for beyond a limit, if it is known to.
    """

    stated: Reason
    excess: str = ""

    @property
    def reason(self) -> Reason:
        """What matters most: a held job may also ask for more than it can ever get."""
        return reasons.OVER_A_LIMIT if self.excess and not self.stated.is_final else self.stated


def jobs_seen_at(engine: Engine, cluster: str) -> datetime | None:
    """Returns the latest moment in a cluster's jobs."""
    seen = (it["observed_at"] for it in facts.batches(engine) if it["cluster"] == cluster)
    return max(filter(None, seen), default=None)


def pending(engine: Engine, cluster: str) -> str:
    """Returns a relation like `queue` with everyone's pending jobs, as `Engine.every_job` has.

    It is the queue as last read, less the jobs that have since left it, and with those that came.
    """
    here = f"cluster = {literal(cluster)}"
    read = engine.row(f"""SELECT max(observed_at) AS seen_at, min(submitted_at) AS oldest_at
        FROM {engine.every_pending} q WHERE {here}""")
    columns = ", ".join(QUEUE.types)
    queued = f"""SELECT {columns} FROM {engine.every_pending} q
        WHERE {here} AND observed_at = {literal(read["seen_at"])}"""
    if not (end := jobs_seen_at(engine, cluster)):
        return f"({queued})"
    is_waiting = is_in("state", states.WAITING)
    later = f"submitted_at > {literal(read['seen_at'])}" if read["seen_at"] else "TRUE"
    accounted = ", ".join(name if name in _OF_BOTH else f"NULL AS {name}" for name in QUEUE.types)
    return engine.keep(f"""
        {queued} AND NOT EXISTS (SELECT 1 FROM {engine.every_job} j
            WHERE j.cluster = q.cluster AND coalesce(j.job_id_raw, j.job_id) = q.job_id_raw
                AND j.submitted_at = q.submitted_at AND NOT {is_waiting}
                AND j.submitted_at >= {literal(read["oldest_at"])})
        UNION ALL SELECT {accounted} FROM {engine.every_job} j
        WHERE {here} AND {is_waiting} AND {later} AND observed_at >= {literal(end - AT_ONCE)}""")


def wait_of(offer: Offer, job: Row) -> Wait:
    """Returns why a row of `queue` waits. It needs only the columns in `ALIKE`."""
    stated = reason_of(job["reason"])
    # A job that only lacks free resources has passed all of Slurm's own checks.
    if stated is reasons.RESOURCES or not (request := request_of(job)):
        return Wait(stated)
    found = fit(offer, spreading(request))
    is_over = found.verdict in (Verdict.NEVER_STARTS, Verdict.REFUSED) and found.limit in _AMOUNTS
    # squeue does not show --time-min, with which a job in line may ask for any time.
    is_excused = stated is reasons.PRIORITY and found.limit == "time"
    return Wait(stated, found.reason if is_over and not is_excused else "")


def waits_of(offer: Offer, jobs: Sequence[Row]) -> list[Wait]:
    """Is `wait_of` for many. Where the most time and RAM of like jobs are allowed, all are."""
    shapes: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for place, job in enumerate(jobs):
        where = (job["partition_name"], job["qos"], str(job["constraints"]))
        shapes[_SIZES.sub(r"\1", job["request"] or ""), *where].append(place)
    waits = [Wait(reason_of(job["reason"])) for job in jobs]
    for places in shapes.values():
        largest = _largest([jobs[place]["request"] or "" for place in places])
        if wait_of(offer, jobs[places[0]] | {"reason": None, "request": largest}).excess:
            known: dict[tuple[str, str], Wait] = {}
            for place in places:
                key = jobs[place]["reason"], jobs[place]["request"]
                waits[place] = known[key] = known.get(key) or wait_of(offer, jobs[place])
    return waits


def _largest(requests: Sequence[str]) -> str:
    sizes = {found for request in requests for found in _SIZES.findall(request)}
    in_order = sorted(
        sizes, key=lambda it: (time_s if it[0] == "--time=" else size_bytes)(it[1]) or 0
    )
    most = dict(in_order)
    return _SIZES.sub(lambda found: found[1] + most[found[1]], requests[0])


def request_of(job: Row) -> Request | None:
    """Returns what a row of `queue` asks for, if that is known."""
    if not (request := _read(job["request"])):
        return None
    return replace(
        request,
        partitions=tuple(filter(None, (job["partition_name"] or "").split(","))),
        qos=job["qos"],
        constraint="&".join(job["constraints"] or ()) or None,
    )


def spreading(request: Request) -> Request:
    """Squeue shows a number of nodes even for a job that leaves it to Slurm."""
    may_spread = request.tasks or request.gpus_per_job
    return replace(request, most_nodes=_ANY_NUMBER) if may_spread else request


@lru_cache(4096)
def _read(options: str | None) -> Request | None:
    try:
        request = read_request(None, options.split()) if options else None
    except ArgumentError:
        return None
    return None if request is None or request.refusals else request
