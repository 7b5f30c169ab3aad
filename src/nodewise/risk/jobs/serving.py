"""The features of one job, from the same queries as in training, over the history that it needs."""

from dataclasses import asdict, dataclass
from typing import Any

import pyarrow as pa

from nodewise.domain import states
from nodewise.domain.errors import ArgumentError, NotFoundError, require_choice
from nodewise.domain.scope import Scope
from nodewise.domain.sql import is_in, literal
from nodewise.risk.jobs.features import input_columns, with_history
from nodewise.risk.jobs.history import GROUPS, numbered
from nodewise.risk.jobs.sbatch import Request
from nodewise.risk.jobs.submissions import OUTCOME, REQUEST, submissions

# Only a user's lifetime rate reaches further back than this.
_MOST_OWN_JOBS = 50_000
_LEFT_TO_THE_SITE = ("partition_name", "time_limit_s", "cpus", "mem_bytes")
_MAY_BE_UNRECORDED = (*_LEFT_TO_THE_SITE, "user_name", "job_name", "gpu_model")
_NEW_ID = "(new)"


@dataclass(frozen=True)
class Candidate:
    """A job to score.

    Attributes:
        values: Its `REQUEST` columns; for a known job also `job_id_raw` and `submitted_at`.
        tasks: How many jobs the request stands for.
        borrowed: The columns that it left open, and that a similar job supplied.
        limit_s: Its time limit, even where the data records none.
        has_started: It is a known job that is no longer queued.
    """

    values: dict[str, Any]
    tasks: int = 1
    borrowed: tuple[str, ...] = ()
    limit_s: float | None = None
    has_started: bool = False


def new_job(scope: Scope, request: Request, user: str | None, now_s: int) -> Candidate:
    """Returns a request as it would be recorded here if it were submitted at `now_s`."""
    stated: dict[str, Any] = {
        name: value for name, value in asdict(request).items() if name in REQUEST
    }
    stated["user_name"] = user
    jobs = submissions(scope)
    if request.cluster:
        require_choice("cluster", request.cluster, scope.clusters)
        jobs = f"(SELECT * FROM {jobs} s WHERE cluster = {literal(request.cluster)})"
    counts = ", ".join(f"count({name}) AS {name}" for name in _MAY_BE_UNRECORDED)
    recorded = scope.engine.row(f"SELECT {counts} FROM {jobs} s")
    stated |= {name: None for name, found in recorded.items() if not found}
    first = ("partition_name", "gpus", "user_name")
    # Only the user's own job counts by its name, or a name would look up someone else's request.
    also = {"job_name": f" AND user_name IS NOT DISTINCT FROM {literal(stated['user_name'])}"}
    likeness = ", ".join(
        f"CASE WHEN {name} = {literal(stated[name])}{also.get(name, '')} THEN 0 ELSE 1 END"
        for name in dict.fromkeys([*first, "job_name", *stated])
        if stated[name] is not None
    )
    similar = scope.engine.rows(f"""
        SELECT * FROM {jobs} s ORDER BY {likeness}, submit_s DESC, cluster, job_id LIMIT 1""")
    taken = {
        name: row[name]
        for row in similar
        for name in ("cluster", "task_role", *_LEFT_TO_THE_SITE)
        if stated.get(name) is None and row[name] is not None
    }
    job_id = f"{_NEW_ID}_0" if request.array_tasks else _NEW_ID
    values: dict[str, Any] = (
        stated | taken | {"job_id": job_id, "family_id": _NEW_ID, "submit_s": now_s}
    )
    borrowed = tuple(name for name in taken if name in _LEFT_TO_THE_SITE)
    return Candidate(
        values, request.array_tasks or 1, borrowed, request.time_limit_s or values["time_limit_s"]
    )


def known_job(scope: Scope, job_id: str, now_s: int) -> Candidate:
    """Returns a job's latest attempt: as of `now_s` if it is queued, or else as it was submitted.

    Raises:
        NotFoundError: There is no such job.
        ArgumentError: Several clusters have one.
    """
    wanted = literal(job_id)
    named = f"(job_id = {wanted} OR job_id_raw = {wanted} OR family_id = {wanted})"
    jobs = f"(SELECT * FROM {submissions(scope)} s WHERE {named})"
    clusters = scope.engine.column(f"SELECT DISTINCT cluster FROM {jobs} s ORDER BY cluster")
    if not clusters:
        raise NotFoundError(
            f"There is no job {job_id} with a submit time in the data. `nodewise sync` loads "
            "queued jobs; or give its script or options."
        )
    if len(clusters) > 1:
        raise ArgumentError(f"Job {job_id} is on {' and '.join(clusters)}. Choose with --cluster.")
    row = scope.engine.row(f"""
        SELECT {", ".join(REQUEST)}, job_id_raw, submitted_at,
            job_id IN (SELECT job_id FROM jobs WHERE cluster = {literal(clusters[0])} AND {named}
                AND {is_in("state", states.WAITING)}) AND started_at IS NULL AS queued
        FROM {jobs} s
        ORDER BY CASE WHEN job_id = {wanted} THEN 0 ELSE 1 END, queued DESC, submit_s DESC, job_id
        LIMIT 1""")
    queued = row.pop("queued")
    return Candidate(
        row | {"submit_s": now_s} if queued else row,
        limit_s=row["time_limit_s"],
        has_started=not queued,
    )


def known_at_submission(scope: Scope, candidate: Candidate) -> tuple[pa.Table, str]:
    """Returns the job's one row of history and features, and the relation of jobs behind it."""
    engine, values = scope.engine, candidate.values

    def same(*columns: str) -> str:
        return " AND ".join(f"{c} IS NOT DISTINCT FROM {literal(values.get(c))}" for c in columns)

    moment = values["submit_s"]
    others = f"""(SELECT * FROM {submissions(scope)} s
        WHERE submit_s <= {moment} AND NOT ({same("cluster", "job_id", "submitted_at")}))"""
    needs = [(same("user_name"), "submit_s", _MOST_OWN_JOBS)] + [
        (
            f"{same(*g.shared_by)} AND label IS NOT NULL AND end_s < {moment}",
            "end_s",
            max(g.horizons),
        )
        for g in GROUPS.values()
        if g.shared_by
    ]
    needed = []
    for condition, clock, latest in needs:
        oldest = engine.value(f"""SELECT min({clock}) FROM (SELECT {clock} FROM {others} s
            WHERE {condition} ORDER BY {clock} DESC LIMIT {latest}) latest""")
        needed.append(f"({condition} AND {clock} >= {literal(oldest)})")
    types = REQUEST | OUTCOME
    itself = ", ".join(f"CAST({literal(values.get(c))} AS {kind})" for c, kind in types.items())
    jobs = numbered(
        engine,
        f"""(SELECT {", ".join(types)}, FALSE AS asked FROM {others} s WHERE {" OR ".join(needed)}
             UNION ALL SELECT {itself}, TRUE)""",
    )
    known = engine.keep(f"SELECT * FROM {with_history(engine, jobs, 'asked')} j")
    facts = engine.table(f"SELECT * FROM {known}")
    inputs = engine.table(f"SELECT {input_columns()} FROM {known}")
    columns = {name: facts[name] for name in facts.column_names}
    return pa.table(columns | {name: inputs[name] for name in inputs.column_names}), jobs
