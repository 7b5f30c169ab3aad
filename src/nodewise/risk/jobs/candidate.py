"""One job to score, and the facts about it, from the history that is held in memory."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from nodewise.analyses.now import reasons
from nodewise.analyses.now.capacity import capacity
from nodewise.analyses.now.pending import pending, wait_of
from nodewise.analyses.now.waiting import why_it_waits
from nodewise.analyses.requests.fit import Fit, fit
from nodewise.analyses.requests.obstacles import Verdict
from nodewise.analyses.requests.offer import offer_of
from nodewise.domain import states
from nodewise.domain.errors import ArgumentError, NotFoundError, require_choice
from nodewise.domain.request import Request, request_of
from nodewise.domain.result import Row
from nodewise.domain.sql import is_in, literal
from nodewise.query.scope import Scope
from nodewise.risk.evidence import Array
from nodewise.risk.grouping import order_by
from nodewise.risk.jobs import earlier_jobs
from nodewise.risk.jobs.earlier_jobs import MOST_OWN_JOBS, JobIndex
from nodewise.risk.jobs.history import (
    GROUPS,
    NUMBERS,
    OWN_GROUPS,
    RUN_REACH,
    SHARED_GROUPS,
    history_of,
)
from nodewise.risk.jobs.submissions import AMOUNTS, REQUEST, implied, submissions

_LEFT_TO_THE_SITE = ("partition_name", "time_limit_s", "cpus", "mem_bytes")
_BORROWABLE = ("cluster", "task_role", *_LEFT_TO_THE_SITE)
_LIMITS = ("time_limit_s", "mem_bytes")
_NEW_ID = "(new)"
_NAMED = 5


@dataclass(frozen=True)
class Candidate:
    """A job to score.

    Attributes:
        values: Its `REQUEST` columns, and what they imply.
        own: Holds the jobs that its user had submitted before it.
        asked: Its time limit and RAM, where it or the site's defaults state them.
        charged_by: The `qos` that it has or is likely to get, and any `billing` that it got.
        fit: What becomes of it in the queue, if that is open.
        tasks: How many jobs the request stands for.
        borrowed: The columns that it left open, and that a similar job supplied.
        doubts: Sentences on what sbatch may pass over or refuse, which cannot be told here.
        delay: Sentences on its wait, where the waits of like jobs do not tell.
        has_started: It is a known job that is no longer queued.
    """

    values: dict[str, Any]
    own: JobIndex
    asked: dict[str, float]
    charged_by: Row
    fit: Fit | None = None
    tasks: int = 1
    borrowed: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    delay: str = ""
    has_started: bool = False

    @property
    def limit_s(self) -> float | None:
        """Its time limit, even where the data records none."""
        return self.asked.get("time_limit_s", self.values["time_limit_s"])

    @cached_property
    def kind_runs(self) -> Array:
        """The places in `own` of its kind's runs that completed or failed before it, by end."""
        if self.values["job_name"] is None:
            return np.empty(0, np.int64)
        rows, numbers = self.own.matching(self.values, GROUPS["kind"].columns), self.own.numbers
        ended = numbers["end_s"][rows] < self.values["submit_s"]
        rows = rows[ended & ~np.isnan(numbers["label"][rows])]
        return np.asarray(rows[order_by(numbers["end_s"][rows])])


def new_job(scope: Scope, request: Request, user: str | None, now_s: int) -> Candidate:
    """Returns a request as it would be recorded here if it were submitted at `now_s`."""
    within = ["cluster"] if request.cluster else []
    if request.cluster:
        require_choice("cluster", request.cluster, scope.clusters)
    usual = earlier_jobs.usual_requests(scope)
    anyones = usual.matching({"cluster": request.cluster}, within)
    unrecorded = dict.fromkeys(_unrecorded(usual, anyones) if len(anyones) else ())

    def stated_by(asking: Request) -> dict[str, Any]:
        stated = {name: getattr(asking, name) for name in REQUEST if hasattr(asking, name)}
        return stated | {"user_name": user} | unrecorded

    stated = stated_by(request)
    own = earlier_jobs.latest_jobs(scope, stated["user_name"], now_s)
    earlier = [(own, own.matching(stated, ["user_name", *within])), (usual, anyones)]
    similar = _most_similar(stated, earlier)
    cluster = request.cluster or similar.get("cluster") or min(scope.clusters, default=None)
    theirs = own.matching({"cluster": cluster}, ["cluster"], earlier[0][1])
    accounts = own.values("account", theirs).drop_null().unique().to_pylist()
    # Slurm's default account is not on record, but that of a user who has only ever had one is.
    account = request.account or (accounts[0] if len(accounts) == 1 else None)
    placed = replace(request, cluster=cluster, account=account)
    found, is_habit = _fitted(scope, placed, similar.get("partition_name"))
    if (as_run := stated_by(found.request)) != stated:
        stated, similar = as_run, _most_similar(as_run, earlier)
    taken = {
        k: value for k, value in similar.items() if stated.get(k) is None and value is not None
    }
    job_id = f"{_NEW_ID}_0" if request.array_tasks else _NEW_ID
    values = stated | taken | {"job_id": job_id, "family_id": _NEW_ID, "submit_s": now_s}
    borrowed = [name for name in taken if name in _LEFT_TO_THE_SITE] + ["partition_name"] * is_habit
    asked = {name: amount for name in _LIMITS if (amount := getattr(found.request, name))}
    tasks, doubts = request.array_tasks or 1, request.notes
    if account and accounts and account.lower() not in map(str.lower, accounts):
        doubts += (f"The user has never used the account {account}. Another's is refused.",)
    if not request.cluster and len(scope.clusters) > 1:
        borrowed.append("cluster")
    delay = _outage(scope, placed, found)
    values |= implied(values)
    partition = cast("str | None", values["partition_name"])
    qos = {"qos": offer_of(scope, cluster or "").qos_name(request, partition)}
    return Candidate(values, own, asked, qos, found, tasks, tuple(borrowed), doubts, delay)


def _outage(scope: Scope, request: Request, found: Fit) -> str:
    """Returns a sentence if it fits only with nodes that are out of service."""
    cluster = request.cluster or ""
    if not (found.fits and found.nodes) or scope.selection.until:
        return ""

    def read() -> set[str]:
        return {node.row["node"] for node in capacity(scope.engine, cluster).nodes if node.outage}

    down = scope.engine.once(("nodes out of service", cluster), read)
    needed = sorted(down & set(request.nodelist) or down & set(found.nodes))
    partitions = request.partitions or found.request.partitions
    without = replace(request, partitions=partitions, exclude=(*request.exclude, *sorted(down)))
    if not needed or fit(offer_of(scope, cluster), without).fits:
        return ""
    names = ", ".join(needed[:_NAMED]) + " and others" * (len(needed) > _NAMED)
    return f"It cannot start while nodes that it needs are out of service: {names}."


def _fitted(scope: Scope, request: Request, habit: str | None) -> tuple[Fit, bool]:
    """Returns what becomes of a request, and whether its partition is only a similar job's."""
    offer = offer_of(scope, request.cluster or "")
    if habit and not request.partitions and (offer.routes_jobs or not offer.default_partition):
        found = fit(offer, replace(request, partitions=tuple(habit.split(","))))
        if found.fits:
            return found, True
    return fit(offer, request), False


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
    """Returns a job's latest attempt: as of `now_s` if it is queued, else as it was submitted.

    An array stands for its queued tasks or, with none left, for all as they were first submitted.
    """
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
    here = f"cluster = {literal(clusters[0])} AND {named}"
    is_waiting = is_in("state", states.WAITING)
    is_task = f"substr(job_id, 1, {len(job_id) + 1}) = {literal(f'{job_id}_')}"
    row = scope.engine.row(f"""
        SELECT {columns}, submitted_at,
            job_id IN (SELECT job_id FROM jobs WHERE {here} AND {is_waiting})
                AND started_at IS NULL AS queued
        FROM {jobs} s
        ORDER BY CASE WHEN job_id = {wanted} THEN 0 ELSE 1 END, queued DESC,
            CASE WHEN {is_task} THEN submit_s ELSE -submit_s END, job_id, job_id_raw
        LIMIT 1""")
    queued = row.pop("queued")
    tasks = scope.engine.value(f"""
        SELECT sum(tasks) FROM (SELECT max(coalesce(range_tasks, 1)) AS tasks FROM jobs
            WHERE {here} AND (job_id = {wanted} OR {is_task}) AND {is_waiting if queued else "TRUE"}
            GROUP BY job_id) t""")
    charged_by = scope.engine.row(f"""
        SELECT max(qos) AS qos, max(CASE WHEN started_at IS NOT NULL THEN billing END) AS billing
        FROM jobs WHERE {here}
        AND job_id = {literal(row["job_id"])} AND submitted_at = {literal(row["submitted_at"])}""")
    values = row | implied(row) | ({"submit_s": now_s} if queued else {})
    own = earlier_jobs.jobs_before(scope, values)
    asked = {name: row[name] for name in _LIMITS if row[name]}
    stuck, delay = _in_the_queue(scope, row) if queued else (None, "")
    job = Candidate(values, own, asked, charged_by, stuck, int(tasks or 1))
    return replace(job, delay=delay, has_started=not queued)


def _in_the_queue(scope: Scope, job: Mapping[str, Any]) -> tuple[Fit | None, str]:
    """Returns why a queued job may never start, and what Slurm says of its wait, as `job` does.

    sbatch took it, so no refusal can be right.
    """
    same = " AND ".join(f"{name} = {literal(job[name])}" for name in ("cluster", "job_id"))
    rights = scope.engine.row(f"""SELECT account, qos, coalesce(job_id_raw, job_id) AS raw_id
        FROM jobs WHERE {same} ORDER BY submitted_at DESC NULLS LAST, job_id_raw LIMIT 1""")
    offer = offer_of(scope, job["cluster"])
    found = fit(offer, request_of({**job, **rights}))
    for listed in scope.engine.rows(f"""
        SELECT * FROM {pending(scope.engine, job["cluster"])} q
        WHERE job_id_raw = {literal(rights["raw_id"])} AND reason IS NOT NULL
            AND user_name IS NOT DISTINCT FROM {literal(job["user_name"])}
        ORDER BY length(job_id), job_id LIMIT 1"""):
        wait = wait_of(offer, listed)
        why = why_it_waits(scope, listed, wait)
        if wait.reason.is_final:
            return replace(found, verdict=Verdict.NEVER_STARTS, reason=why, limit=None), ""
        is_in_line = wait.stated in (reasons.RESOURCES, reasons.PRIORITY)
        return None, why if listed["expected_start_at"] or not is_in_line else ""
    is_long = found.verdict is Verdict.BEYOND_SEEN and found.limit == "time"
    return found if is_long or found.verdict is Verdict.NEVER_STARTS else None, ""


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
        self.facts = {name: np.array([values.get(name)], float) for name in (*NUMBERS, *AMOUNTS)}
        # An amount that was only borrowed from a similar job cannot be too small.
        itself = self.facts | {
            name: np.array([candidate.asked.get(name)], float) for name in _LIMITS
        }
        for jobs, rows, groups in (
            (self._shared, self._anyones, SHARED_GROUPS),
            (own, self._theirs, OWN_GROUPS),
        ):
            # The candidate comes last. Its groups have the key 0.
            numbers = {n: np.append(column[rows], itself[n]) for n, column in jobs.numbers.items()}
            keys = {name: np.append(np.isin(rows, self._members[name]) - 1, 0) for name in groups}
            self.facts |= history_of(numbers, keys, np.array([len(rows)]))

    def outcomes_by_closeness(self, most: int) -> Iterator[Array]:
        """Yields the end states of anyone's jobs, the user's, then identical ones."""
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
            yield jobs.values("state", latest).to_numpy(zero_copy_only=False)

    def _find(self, name: str) -> Array:
        group = GROUPS[name]
        if group.needs and self._values.get(group.needs) is None:
            return np.empty(0, np.int64)
        if name in OWN_GROUPS:
            return self._own.matching(self._values, group.columns, self._theirs)
        rows = self._shared.matching(self._values, group.columns)
        return _latest(self._shared, rows, "end_s", RUN_REACH)


def _latest(jobs: JobIndex, rows: Array, clock: str, most: int) -> Array:
    """Returns the latest `most` of some rows, and the rest of their first second."""
    if len(rows) <= most:
        return rows
    moments = jobs.numbers[clock][rows]
    return np.asarray(rows[moments >= np.partition(moments, -most)[-most]])
