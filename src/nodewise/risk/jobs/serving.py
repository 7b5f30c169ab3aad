"""One job to score, and the facts about it, from the history that is held in memory."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nodewise.analyses.requests.request import Request
from nodewise.domain import states
from nodewise.domain.errors import ArgumentError, NotFoundError, require_choice
from nodewise.domain.sql import is_in, literal
from nodewise.query.scope import Scope
from nodewise.risk.evidence import Array
from nodewise.risk.grouping import order_by
from nodewise.risk.jobs import earlier_jobs
from nodewise.risk.jobs.earlier_jobs import MOST_OWN_JOBS, JobIndex
from nodewise.risk.jobs.history import (
    GROUPS,
    OWN_GROUPS,
    SHARED_GROUPS,
    TIMES,
    outcome_counts,
    user_history,
)
from nodewise.risk.jobs.submissions import AMOUNTS, REQUEST, implied, submissions

_LEFT_TO_THE_SITE = ("partition_name", "time_limit_s", "cpus", "mem_bytes")
_BORROWABLE = ("cluster", "task_role", *_LEFT_TO_THE_SITE)
_NEW_ID = "(new)"


@dataclass(frozen=True)
class Candidate:
    """A job to score.

    Attributes:
        values: Its `REQUEST` columns, and what they imply.
        own: Holds the jobs that its user had submitted before it.
        tasks: How many jobs the request stands for.
        borrowed: The columns that it left open, and that a similar job supplied.
        limit_s: Its time limit, even where the data records none.
        has_started: It is a known job that is no longer queued.
    """

    values: dict[str, Any]
    own: JobIndex
    tasks: int = 1
    borrowed: tuple[str, ...] = ()
    limit_s: float | None = None
    has_started: bool = False


def new_job(scope: Scope, request: Request, user: str | None, now_s: int) -> Candidate:
    """Returns a request as it would be recorded here if it were submitted at `now_s`."""
    stated: dict[str, Any] = {
        name: getattr(request, name) for name in REQUEST if hasattr(request, name)
    }
    stated["user_name"] = user
    within = ["cluster"] if request.cluster else []
    if request.cluster:
        require_choice("cluster", request.cluster, scope.clusters)
    usual = earlier_jobs.usual_requests(scope)
    anyones = usual.matching(stated, within)
    stated |= dict.fromkeys(_unrecorded(usual, anyones))
    own = earlier_jobs.latest_jobs(scope, stated["user_name"], now_s)
    theirs = own.matching(stated, ["user_name", *within])
    similar = _most_similar(stated, [(own, theirs), (usual, anyones)])
    taken = {
        name: value
        for name, value in similar.items()
        if stated.get(name) is None and value is not None
    }
    job_id = f"{_NEW_ID}_0" if request.array_tasks else _NEW_ID
    values: dict[str, Any] = (
        stated | taken | {"job_id": job_id, "family_id": _NEW_ID, "submit_s": now_s}
    )
    borrowed = tuple(name for name in taken if name in _LEFT_TO_THE_SITE)
    limit_s = request.time_limit_s or values["time_limit_s"]
    return Candidate(values | implied(values), own, request.array_tasks or 1, borrowed, limit_s)


def _unrecorded(usual: JobIndex, rows: Array) -> Iterator[str]:
    """Yields the parts of a request that this site's records never have."""
    for name in (*_LEFT_TO_THE_SITE, "gpu_model"):
        if len(usual.matching({}, [name], rows)) == len(rows):
            yield name
    for name, counted in (("user_name", "with_user"), ("job_name", "with_name")):
        if not usual.numbers[counted][rows].any():
            yield name


def _most_similar(stated: Mapping[str, Any], left: list[tuple[JobIndex, Array]]) -> dict[str, Any]:
    """Returns what can be borrowed from the latest of the jobs that are most like a request.

    Only the user's own jobs are held with names, or a name would look up someone else's request.
    """
    for name in dict.fromkeys(["partition_name", "gpus", "user_name", "job_name", *stated]):
        if stated[name] is not None:
            alike = [(j, j.matching(stated, [name], rows)) for j, rows in left if j.has(name)]
            left = alike if any(len(rows) for _, rows in alike) else left
    found = []
    for jobs, rows in left:
        if len(rows):
            submit_s = jobs.numbers["submit_s"][rows]
            last = rows[submit_s == submit_s.max()]
            names = jobs.values("cluster", last).to_pylist(), jobs.job_ids.take(last).to_pylist()
            *first, row = min(zip(*names, last.tolist(), strict=True))
            values = {name: jobs.values(name, np.array([row]))[0].as_py() for name in _BORROWABLE}
            found.append(((-submit_s.max(), *first), values))
    return min(found, key=lambda each: each[0])[1] if found else {}


def known_job(scope: Scope, job_id: str, now_s: int) -> Candidate:
    """Returns a job's latest attempt: as of `now_s` if it is queued, else as it was submitted."""
    wanted = literal(job_id)
    named = f"(job_id = {wanted} OR job_id_raw = {wanted} OR family_id = {wanted})"
    columns = ", ".join(REQUEST)
    jobs = scope.engine.keep(f"""SELECT {columns}, job_id_raw, submitted_at, started_at
        FROM {submissions(scope)} s WHERE {named}""")
    clusters = scope.engine.column(f"SELECT DISTINCT cluster FROM {jobs} s ORDER BY cluster")
    if not clusters:
        raise NotFoundError(
            f"There is no job {job_id} with a submit time in the data. `nodewise sync` loads "
            "queued jobs; or give its script or options."
        )
    if len(clusters) > 1:
        raise ArgumentError(f"Job {job_id} is on {' and '.join(clusters)}. Choose with --cluster.")
    row = scope.engine.row(f"""
        SELECT {columns}, submitted_at,
            job_id IN (SELECT job_id FROM jobs WHERE cluster = {literal(clusters[0])} AND {named}
                AND {is_in("state", states.WAITING)}) AND started_at IS NULL AS queued
        FROM {jobs} s
        ORDER BY CASE WHEN job_id = {wanted} THEN 0 ELSE 1 END, queued DESC, submit_s DESC, job_id,
            job_id_raw
        LIMIT 1""")
    queued = row.pop("queued")
    values = row | implied(row) | ({"submit_s": now_s} if queued else {})
    own = earlier_jobs.jobs_before(scope, values)
    return Candidate(values, own, limit_s=row["time_limit_s"], has_started=not queued)


class Past:
    """The jobs that a candidate's features are made of, and its one row of `facts`."""

    def __init__(self, scope: Scope, candidate: Candidate) -> None:
        values, own = candidate.values, candidate.own
        self._values, self._own = values, own
        if candidate.has_started:
            self._shared = earlier_jobs.outcomes_before(scope, values)
        else:
            self._shared = earlier_jobs.shared_outcomes(scope, values["submit_s"])
        self._theirs = _latest(own, own.matching(values, ["user_name"]), "submit_s", MOST_OWN_JOBS)
        self._members = {name: self._find(name) for name in GROUPS}
        self._anyones = np.unique(np.concatenate([self._members[name] for name in SHARED_GROUPS]))
        self.facts = {name: np.array([values.get(name)], float) for name in (*TIMES, *AMOUNTS)}
        for count, jobs, rows, groups in (
            (outcome_counts, self._shared, self._anyones, SHARED_GROUPS),
            (user_history, own, self._theirs, OWN_GROUPS),
        ):
            # The candidate comes last. Its groups have the key 0.
            times = {name: np.append(jobs.numbers[name][rows], self.facts[name]) for name in TIMES}
            keys = {name: np.append(np.isin(rows, self._members[name]) - 1, 0) for name in groups}
            self.facts |= count(times, keys, np.array([len(rows)]))

    def outcomes_by_closeness(self, most: int) -> Iterator[tuple[Array, Array]]:
        """Yields the states and run times of anyone's jobs, the user's, then identical ones."""
        same = self._members["same"]
        users = self._shared.matching(self._values, ["user_name"], self._anyones)
        for jobs, rows in (
            (self._shared, np.setdiff1d(self._anyones, users, assume_unique=True)),
            (self._own, np.setdiff1d(self._theirs, same, assume_unique=True)),
            (self._own, same),
        ):
            end_s = jobs.numbers["end_s"][rows]
            known = (end_s < self._values["submit_s"]) & ~np.isnan(jobs.numbers["label"][rows])
            latest = rows[known][order_by(-end_s[known])[:most]]
            ends = jobs.values("state", latest).to_numpy(zero_copy_only=False)
            yield ends, jobs.numbers["run_s"][latest]

    def _find(self, name: str) -> Array:
        group = GROUPS[name]
        if group.needs and self._values.get(group.needs) is None:
            return np.empty(0, np.int64)
        if name in OWN_GROUPS:
            return self._own.matching(self._values, group.columns, self._theirs)
        rows = self._shared.matching(self._values, group.columns)
        return _latest(self._shared, rows, "end_s", max(group.horizons))


def _latest(jobs: JobIndex, rows: Array, clock: str, most: int) -> Array:
    """Returns the latest `most` of some rows, and the rest of their first second."""
    if len(rows) <= most:
        return rows
    moments = jobs.numbers[clock][rows]
    return np.asarray(rows[moments >= np.partition(moments, -most)[-most]])
