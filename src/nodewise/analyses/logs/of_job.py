"""What its log adds to the story of one job."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from nodewise.analyses.job.request import Advice
from nodewise.analyses.logs.explain import quoted
from nodewise.analyses.logs.verdict import Verdict
from nodewise.analyses.requests.lines import lines, spelled
from nodewise.analyses.requests.offer import offer_of
from nodewise.analyses.schedulers import scheduler_of
from nodewise.domain import states
from nodewise.domain.causes import LOG_CAUSES
from nodewise.domain.errors import InputError
from nodewise.domain.gpus import identify
from nodewise.domain.request import request_of
from nodewise.domain.result import Row
from nodewise.domain.sql import is_in, literal
from nodewise.domain.units import GIB, size
from nodewise.query.scope import Scope
from nodewise.sources.scheduler import Scheduler

# PyTorch's words, in its spellings over the years.
_AMOUNT = r"([0-9]{1,6}(?:\.[0-9]+)?) ([KMG])iB"
_TRIED = f"Tried to allocate {_AMOUNT}"
_CAPACITY = f"{_AMOUNT} total capacity|total capaci?ty of {_AMOUNT}"
_FREE = f"{_AMOUNT} (?:is )?free"
# A card offers a little less than it is sold with, and must not pass for a larger one.
_LARGER = 1.12
_STATES_THAT_TELL = {"host_memory": "OUT_OF_MEMORY", "node_fault": "NODE_FAIL"}


@dataclass(frozen=True)
class LogAccess:
    """What the person who asks may see of logs.

    Attributes:
        may_quote: Whether they may see the stored line of this user's job.
        read: Returns the path and the verdict of a job's file, if it is found. It may raise
            `InputError`.
    """

    may_quote: Callable[[str | None], bool] = lambda _: False
    read: Callable[[Row, Scheduler], tuple[str, Verdict] | None] = lambda job, scheduler: None


@dataclass(frozen=True)
class LogStory:
    """The parts of a `Result`, and the job's `attempts` with the cause that was just read."""

    attempts: str
    figures: Row
    sentences: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # After a GPU ran out of memory: advice from its other runs might be for a smaller one.
    request: Advice | None = None


def log_story(scope: Scope, attempts: str, access: LogAccess | None) -> LogStory:
    """Tells of the latest attempt's log, or in an array of one failed task's."""
    access = access or LogAccess()
    job = scope.engine.row(f"""
        SELECT *, count(*) OVER () > 1 AS has_siblings FROM (
            SELECT *, row_number() OVER (PARTITION BY job_id
                ORDER BY submitted_at DESC NULLS LAST, started_at DESC NULLS FIRST) AS recency
            FROM {attempts} j) j
        WHERE recency = 1 ORDER BY {is_in("state", states.FAILED)} DESC, state = 'TIMEOUT' DESC,
            log_cause IS NULL, length(job_id), job_id LIMIT 1""")
    path, verdict, notes = _verdict(scope, job, access)
    figures = {
        "log_cause": verdict and verdict.cause,
        "log_file": path,
        "evidence_line": verdict and verdict.line,
        "evidence": verdict and quoted(verdict),
    }
    if not verdict:
        return LogStory(attempts, figures, notes=notes)
    sentences, request = _sentences(job, path, verdict), None
    if verdict.cause == "gpu_memory":
        advice, larger = _larger_gpu(scope, job, verdict.text or "")
        sentences += filter(None, [advice])
        request = Advice("Its full need of GPU memory is unknown." if larger else "", larger)
    attempts = _with_cause(scope, attempts, job, verdict.cause) if path else attempts
    return LogStory(attempts, figures, sentences, notes, request)


def _verdict(
    scope: Scope, job: Row, access: LogAccess
) -> tuple[str | None, Verdict | None, list[str]]:
    notes, scheduler = [], scheduler_of(scope.engine, job["cluster"])
    try:
        if job["started_at"] and job["ended_at"] and (found := access.read(job, scheduler)):
            return *found, []
    except InputError as error:
        notes = [f"{error} `nodewise explain log FILE` reads any file."] * (job["label"] == 1)
    if not (cause := LOG_CAUSES.get(job["log_cause"])):
        return None, None, notes
    text = job["log_line"] if access.may_quote(job["user_name"]) else None
    return None, Verdict(job["log_cause"], cause.meaning, text=text), []


def _sentences(job: Row, path: str | None, verdict: Verdict) -> list[str]:
    cause, state = LOG_CAUSES[verdict.cause], job["state"]
    whose = f"The log of {job['job_id']}" if job["has_siblings"] else "Its log"
    if verdict.cause == "none":
        return [f"{whose} shows no error."] * (state == "FAILED")
    if state != "FAILED" and verdict.cause in ("unknown", "time_limit", "cancelled"):
        return []
    advice = [verdict.advice] * (verdict.advice != cause.meaning)
    is_told = state in ("FAILED", _STATES_THAT_TELL.get(verdict.cause))
    if verdict.cause != "unknown" and (job["has_siblings"] or not is_told):
        advice = [f"{whose} shows a failure: {cause.name}. {verdict.advice}"]
    where = f"Line {verdict.line} of {path}" if verdict.line else f"In {path or 'its log'}"
    return [*advice, *[f"{where}: {quoted(verdict)}"] * bool(verdict.text)]


def _with_cause(scope: Scope, attempts: str, job: Row, cause: str) -> str:
    same = " AND ".join(f"{key} = {literal(job[key])}" for key in ("job_id", "started_at"))
    read = f"CASE WHEN {same} THEN {literal(cause)} ELSE log_cause END AS log_cause"
    names = scope.engine.table(f"SELECT * FROM {attempts} j LIMIT 0").column_names
    return f"(SELECT {', '.join(read if n == 'log_cause' else n for n in names)} FROM {attempts} j)"


def _larger_gpu(scope: Scope, job: Row, message: str) -> tuple[str, list[str]]:
    """Returns the smallest GPU that the job can get with more memory than it is known to need."""
    offer, before = offer_of(scope, job["cluster"]), request_of(job)
    # A constraint that stays in its script may bar it from the larger GPU.
    before = replace(
        before, constraint="&".join(f"({c})" for c in job["constraints"] or ()) or None
    )
    ran_on = [
        make.vram_bytes
        for make, names in offer.nodes.items()
        if make.vram_bytes and set(names) & set(job["nodes"] or ())
    ]
    sold_with = identify(job["gpu_model"] or "").sizes_gib
    had = _bytes(_CAPACITY, message) or min(ran_on or [n * GIB for n in sold_with], default=0)
    makes = [make for make in offer.nodes if make.vram_bytes]
    if not (had and makes):
        return "", []
    need = had + max(_bytes(_TRIED, message) - _bytes(_FREE, message), 0)
    said = f"It needs more than {size(need)} on a GPU."
    for make in sorted(makes, key=lambda make: (make.vram_bytes, make.gpu_model or "")):
        if (vram := make.vram_bytes or 0) > max(need, had * _LARGER):
            own = set(before.partitions) & set(make.partitions or before.partitions)
            after = replace(before, gpu_model=make.gpu_model, vram_bytes=vram)
            after = after if own else replace(after, partitions=make.partitions or ())
            # Another partition may have the model with more memory, which comes in its turn.
            way = spelled(offer, after)
            is_there = way and make in offer.nodes_in(way.partition_name)
            # A script may leave these to its partition, and another's defaults may be lower.
            stated = before if own else replace(before, mem_per_node_bytes=None, time_limit_s=None)
            if is_there and (found := lines(offer, stated, after)):
                model = make.gpu_model or "one"
                # Only the nodes' features tell whether its constraint would bar it from them.
                found = [] if before.constraint and make.features is None else found
                return f"{said} The smallest here with more is {model}, with {size(vram)}.", found
    return f"{said} No GPU that it can get here has more: cut the batch, or split the model.", []


def _bytes(pattern: str, message: str) -> float:
    if not (found := re.search(pattern, message)):
        return 0.0
    amount, unit = filter(None, found.groups())
    return float(amount) * 1024.0 ** (1 + "KMG".index(unit))
