"""Finds the attempts that an id names, and tells them from other jobs that had the same id."""

import re
from dataclasses import dataclass
from datetime import datetime

from nodewise.domain import states
from nodewise.domain.errors import NotFoundError
from nodewise.domain.selection import Selection
from nodewise.domain.sql import is_in, literal, seconds
from nodewise.domain.units import DAY_S, display
from nodewise.query.scope import Scope

# A requeue follows its attempt closely, and Slurm's ids take far longer than this to wrap around.
_REUSE_GAP_S = 7 * DAY_S
# A job that Slurm requeued may be held, and come back much later.
_REQUEUE_GAP_S = 180 * DAY_S
_IDS = ("job_id", "family_id", "job_id_raw")
_PASTED = re.compile(r"(?:(?:.*/)?slurm-)?(?P<job>\d+(?:[_+]\d+)?)\.\w+", re.ASCII)
# PBS and LSF write a task as `12[3]`, and PBS an array as `12[]`.
_BRACKETED = re.compile(r"(\d+)\[(\d*)\](?:[.@].*)?", re.ASCII)
_TASK = re.compile(r"(?P<array>\d+)_.+", re.ASCII)


@dataclass(frozen=True)
class Found:
    """One job, or one array with all its tasks.

    Attributes:
        attempts: A relation with its rows of `Scope.jobs`.
        others: The cluster and first time of each other job with that id, the latest first.
    """

    attempts: str
    others: list[tuple[str, datetime | None]]


def find(scope: Scope, job_id: str) -> Found:
    """Returns the latest job in the selection with this displayed id, array id or raw id.

    The id of a step, or the name of a default output file, stands for its job.

    Raises:
        NotFoundError: There is none.
    """
    job_id = job_id.strip()
    if task := _BRACKETED.fullmatch(job_id):
        job_id = "_".join(filter(None, task.groups()))
    pasted = _PASTED.fullmatch(job_id)
    if found := _find(scope, job_id) or (pasted and _find(scope, pasted["job"])):
        return found
    where = "in the data" if scope.selection == Selection() else "in the selection"
    raise NotFoundError(f"There is no job {job_id!r} {where}. {_way_on(scope, job_id)}")


def _way_on(scope: Scope, job_id: str) -> str:
    if (task := _TASK.fullmatch(job_id)) and _find(scope, task["array"]):
        return f"`nodewise job {task['array']}` shows its array."
    longer = (
        f"SELECT min(job_id) FROM {scope.jobs} j WHERE ends_with(job_id, {literal('/' + job_id)})"
    )
    if pod := scope.engine.value(longer):
        return f"Did you mean {pod!r}?"
    if not scope.clusters or not scope.data_end:
        return "Nothing is loaded: run `nodewise sync` on a login node, or `nodewise ingest FILE`."
    end = display(scope.data_end, "plain", "", scope.zone)
    return (
        f"The data ends at {end}: `nodewise sync` reads newer jobs, and "
        "`nodewise jobs --search WORD` finds one by name."
    )


def _find(scope: Scope, job_id: str) -> Found | None:
    wanted = literal(job_id)
    named = " OR ".join(f"{column} = {wanted}" for column in _IDS)
    moment = seconds("coalesce(submitted_at, started_at, ended_at)")
    allowed = f"""CASE WHEN max(CASE WHEN {is_in("state", states.CONTINUED)} THEN 1 ELSE 0 END)
        OVER just_before = 1 THEN {_REQUEUE_GAP_S} ELSE {_REUSE_GAP_S} END"""
    in_order = "PARTITION BY cluster, family_id, user_name ORDER BY moment, end_s, job_id"
    matches = scope.engine.keep(f"""
        SELECT *, count(CASE WHEN is_reuse THEN 1 END) OVER (
            {in_order} ROWS UNBOUNDED PRECEDING) AS reuse
        FROM (
            SELECT *, moment - max(end_s) OVER earlier > {allowed} AS is_reuse
            FROM (SELECT *, {moment} AS moment FROM {scope.jobs} j
                  WHERE ({named}) AND {_submitted_then(scope, wanted)}) j
            WINDOW earlier AS ({in_order} ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING),
                just_before AS ({in_order} ROWS BETWEEN 1 PRECEDING AND 1 PRECEDING)) j""")
    keys = ("cluster", "family_id", "user_name", "reuse")
    jobs = scope.engine.rows(f"""
        SELECT {", ".join(keys)}, min(coalesce(submitted_at, started_at, ended_at)) AS first_at
        FROM {matches} j GROUP BY {", ".join(keys)}
        ORDER BY first_at DESC NULLS LAST, cluster, family_id, user_name""")
    if not jobs:
        return None
    latest = " AND ".join(f"{key} IS NOT DISTINCT FROM {literal(jobs[0][key])}" for key in keys)
    others = [(job["cluster"], job["first_at"]) for job in jobs[1:]]
    return Found(f"(SELECT * FROM {matches} j WHERE {latest})", others)


def _submitted_then(scope: Scope, wanted: str) -> str:
    """Returns a condition that the id's jobs pass, and by which the engine can skip most files."""
    each = " UNION ALL ".join(
        f"SELECT submitted_at FROM jobs WHERE {column} = {wanted}" for column in _IDS
    )
    span = scope.engine.row(f"""
        SELECT min(submitted_at) AS first_at, max(submitted_at) AS last_at,
            count(*) - count(submitted_at) AS undated FROM ({each}) j""")
    if span["undated"]:
        return "TRUE"
    return f"submitted_at BETWEEN {literal(span['first_at'])} AND {literal(span['last_at'])}"
