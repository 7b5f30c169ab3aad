"""Why one job waits, and what would let it start."""

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime

from nodewise.analyses.advice.current import site_of
from nodewise.analyses.advice.history import AMOUNTS, most_used
from nodewise.analyses.now import reasons
from nodewise.analyses.now.capacity import capacity
from nodewise.analyses.now.changes import Change, Used, fits_now, to_be_allowed, to_start_now
from nodewise.analyses.now.pending import Wait, pending, request_of, spreading, wait_of
from nodewise.analyses.requests.offer import Offer, offer_of
from nodewise.analyses.schedulers import among_several, scheduler_of
from nodewise.domain import states
from nodewise.domain.hosts import expand
from nodewise.domain.result import Result, Row
from nodewise.domain.selection import Selection
from nodewise.domain.sql import is_in, literal
from nodewise.domain.units import display, duration
from nodewise.query.scope import Scope

_HOLDS = (reasons.HELD, reasons.HELD_BY_OPERATOR, reasons.HELD_BY_SLURM)
_FOR_NODES = (
    reasons.RESOURCES,
    reasons.NO_ROOM,
    reasons.PRIORITY,
    reasons.UNAVAILABLE,
    reasons.MAINTENANCE,
)
_OF_A_RUN = ("time_efficiency", "wasted_cost")
_FIGURES = ("wait_reason", "never_starts", "expected_start_at", "dependency")


@dataclass(frozen=True)
class Remedy:
    """What to do about a pending job.

    Attributes:
        words: Sentences.
        commands: Lines to run.
        script: Its lines, for a change that needs the job to be submitted again.
    """

    words: str
    commands: list[str] = field(default_factory=list)
    script: list[str] = field(default_factory=list)


def with_wait(scope: Scope, attempts: str, story: Result) -> Result:
    """Returns a job's story, led by why it waits if it does. Of an array, its first task tells."""
    engine, cluster = scope.engine, story.figures["cluster"]
    own = engine.rows(f"""SELECT DISTINCT coalesce(job_id_raw, job_id) AS id, user_name
        FROM {attempts} j WHERE {is_in("state", states.WAITING)} ORDER BY 1""")
    story = replace(story, figures={**story.figures, **dict.fromkeys(_FIGURES)})
    if not own:
        return story
    queue = pending(engine, cluster)
    found = engine.rows(f"""
        SELECT * FROM {queue} q WHERE {is_in("job_id_raw", [job["id"] for job in own])}
            AND user_name IS NOT DISTINCT FROM {literal(own[0]["user_name"])}
            AND reason IS NOT NULL ORDER BY length(job_id), job_id LIMIT 1""")
    if not found:
        shown = scheduler_of(engine, cluster).why_waits(own[0]["id"])
        hint = f"{shown} says why it waits, and `nodewise sync` loads that."
        return replace(story, summary=[*story.summary, hint])
    job, offer = found[0], offer_of(scope, cluster)
    wait = wait_of(offer, job)
    remedy = remedy_for(scope, offer, job, wait, queue)
    why = why_it_waits(scope, job, wait)
    if is_new := story.figures["state"] in states.WAITING and story.figures["attempts"] == 1:
        seen_at = max(job["observed_at"], scope.now or job["observed_at"])
        waited = duration(max((seen_at - job["submitted_at"]).total_seconds(), 0))
        whose = f"{job['user_name']}'s job" if job["user_name"] else "The job"
        summary = [f"{whose} has waited {waited}. {why}", remedy.words]
        # It has used nothing yet.
        story = replace(
            story,
            headline=[key for key in story.headline if key not in _OF_A_RUN],
            tables={key: replace(table, detail=True) for key, table in story.tables.items()},
            notes=[note for note in story.notes if "--cluster" in note],
        )
    else:
        which = f"{job['job_id']} is pending. " if story.figures["tasks"] > 1 else ""
        summary = [*story.summary, f"{which}{why} {remedy.words}"]
    lines = {"To let it start": remedy.commands, "Submit it again with": remedy.script}
    commands = {title: "\n".join(each) for title, each in lines.items() if each}
    values = (job["reason"], wait.reason.is_final, _expected(job, wait), job["dependency"])
    seen = f"The queue was read at {_clock(scope, job['observed_at'])}."
    return replace(
        story,
        summary=summary,
        figures={**story.figures, **dict(zip(_FIGURES, values, strict=True))},
        commands=commands if is_new else {**commands, **story.commands},
        notes=[seen, *story.notes],
    )


def why_it_waits(scope: Scope, job: Row, wait: Wait) -> str:
    """Returns sentences on why a row of `queue` waits."""
    stated, said = wait.stated, []
    if not (wait.excess and stated in (*_FOR_NODES, reasons.TOO_MUCH, reasons.OVER_QOS)):
        opening = "It can never start" if stated.is_final else "It waits because"
        colon = ":" if stated.is_final else ""
        detail = job["dependency"] if "Dependency" in job["reason"] else None
        if stated is reasons.BEGIN_TIME and job["eligible_at"]:
            detail = _clock(scope, job["eligible_at"])
        said.append(f"{opening}{colon} {stated.words} ({detail or job['reason']}).")
    if wait.excess:
        said.append(f"{'Nor can it ever start' if said else 'It can never start'} as it is.")
        said.append(wait.excess)
    if (start := _expected(job, wait)) and stated is not reasons.BEGIN_TIME:
        name = scheduler_of(scope.engine, job["cluster"]).name
        said.append(f"{name} expects it to start by {_clock(scope, start)}.")
    return " ".join(said)


def remedy_for(scope: Scope, offer: Offer, job: Row, wait: Wait, queue: str) -> Remedy:
    """Returns the least that lets a row of the relation `queue` start."""
    stated, request = wait.stated, request_of(job)
    lifts = []
    if stated in _HOLDS or stated.setting:
        named = among_several(scope, job["cluster"])
        lifts = list(filter(None, [offer.scheduler.release(job["job_id"], stated.setting, named)]))
    if request and wait.excess:
        if not (change := to_be_allowed(offer, spreading(request), _used(scope, job))):
            return Remedy(reasons.OVER_A_LIMIT.remedy)
        return _made(scope, job, change, f"It is allowed with {change.words}.", lifts)
    # The parts of a heterogeneous job start together, and a reservation has its own nodes.
    if not request or stated not in _FOR_NODES or job["in_reservation"] or "+" in job["job_id"]:
        return Remedy(stated.remedy, lifts)
    nodes = capacity(scope.engine, job["cluster"]).nodes
    needed_in_s = _needed_in_s(scope, job, queue)
    if job["maintenance_at"]:
        until_s = (job["maintenance_at"] - job["observed_at"]).total_seconds()
        names = (node.row["node"] for node in nodes)
        needed_in_s = {name: min(until_s, needed_in_s.get(name, math.inf)) for name in names}
    starts = fits_now(offer, nodes, needed_in_s)
    if not nodes:
        return Remedy("What is free is unknown, as no nodes are loaded.")
    if starts(request):
        return Remedy(
            "What it asks for seems free, so it may start at any moment. If it does not, those "
            "nodes are kept for other jobs, and only waiting helps."
        )
    if not (change := to_start_now(offer, request, starts, _used(scope, job))):
        return Remedy(f"No small change would let it start now. {stated.remedy}")
    return _made(scope, job, change, f"It fits in what is free with {change.words}.", [])


def _used(scope: Scope, job: Row) -> Used:
    theirs = scope.select(Selection(cluster=job["cluster"], user=job["user_name"])).where(
        f"coalesce(job_id_raw, job_id) = {literal(job['job_id_raw'])}"
    )
    most = most_used(site_of(scope), f"(SELECT *, {AMOUNTS} FROM {theirs.jobs} j)")
    return {
        "time_limit_s": most["most_time"],
        "mem_per_node_bytes": most["most_mem"],
        "cpus_per_task": most["most_task_cores"],
    }


def _made(scope: Scope, job: Row, change: Change, words: str, then: list[str]) -> Remedy:
    scheduler = scheduler_of(scope.engine, job["cluster"])
    named = among_several(scope, job["cluster"])
    if line := scheduler.alter(job["job_id"], change.before, change.after, named):
        return Remedy(words, [line, *then])
    script = scheduler.request_lines(change.before, change.after)
    return Remedy(
        f"{words} For that, cancel it and submit it again, which loses its place.", script=script
    )


def _needed_in_s(scope: Scope, job: Row, queue: str) -> dict[str, float]:
    """Returns how soon a job that goes first needs each node. A later job must end before that."""
    needed: dict[str, float] = {}
    for ahead in scope.engine.rows(f"""
        SELECT planned_nodes, min(expected_start_at) AS start_at FROM {queue} q
        WHERE planned_nodes IS NOT NULL AND expected_start_at IS NOT NULL
            AND job_id <> {literal(job["job_id"])} AND priority >= {literal(job["priority"] or 0)}
        GROUP BY planned_nodes ORDER BY start_at DESC"""):
        with suppress(ValueError):
            in_s = (ahead["start_at"] - job["observed_at"]).total_seconds()
            needed |= dict.fromkeys(expand(ahead["planned_nodes"]), in_s)
    return needed


def _expected(job: Row, wait: Wait) -> datetime | None:
    start: datetime | None = job["expected_start_at"]
    return start if start and start > job["observed_at"] and not wait.reason.is_final else None


def _clock(scope: Scope, moment: datetime) -> str:
    return display(moment, "plain", "", scope.zone)
