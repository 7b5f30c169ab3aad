"""Picks the first cause of a log's last failure."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import accumulate, takewhile

from nodewise.analyses.logs.scanning import Event, scan
from nodewise.analyses.logs.signatures import Signatures
from nodewise.domain.causes import LOG_CAUSES
from nodewise.domain.settings.logs import Signature

# A program got past an error if this many lines of work follow,
_WORK = 3
# or this many plain lines in a row: before the log's end, and before another error.
_PLAIN_TO_END, _PLAIN_TO_ERROR = 25, 100
# Less is needed after an error that a script often gets past, and after one of no known kind.
_PLAIN_AFTER_SURVIVABLE, _PLAIN_AFTER_UNKNOWN = 8, 3
_WORK_OF_OTHER_RANKS = 30
_PLAIN_OF_A_START = 8
# A message may go on for some lines after the name of its exception.
_MESSAGE_LINES = 8
_STOPPED = ("time_limit", "cancelled")
# These are reported after the errors that they cause.
_TOLD_LATE = ("host_memory", "node_fault")
_BAD_PACKAGE = {"cause": "environment"}


@dataclass(frozen=True)
class Verdict:
    """Why a log's job failed. `line` counts from 1, as `grep -n` does."""

    cause: str
    advice: str
    line: int | None = None
    text: str | None = None


@dataclass(frozen=True)
class _Error:
    event: Event
    place: int
    signature: Signature
    kind: str
    # Chained exceptions share this.
    chain: int
    is_raised: bool = False

    @property
    def cause(self) -> str:
        return self.signature.cause


def judge(blocks: Iterable[bytes], signatures: Signatures) -> Verdict:
    """Returns the verdict on a log, given in pieces."""
    events = _without_aftermath(_last_run(scan(blocks, signatures)))
    if not (first := _first_cause(_final(_errors(events), events), events)):
        return Verdict("none", LOG_CAUSES["none"].meaning)
    advice = first.signature.advice or LOG_CAUSES[first.cause].meaning
    return Verdict(first.cause, advice, first.event.line, first.event.text)


def _last_run(events: list[Event]) -> list[Event]:
    """Drops the runs to which a later one was appended."""
    worked = False
    # The plain lines from here to the next error that is no mere consequence of a stop.
    to_error: float | None = None
    for place, event in reversed(list(enumerate(events))):
        worked |= event.work > 0
        if "job_start" in event.marks and (worked or to_error is not None):
            return events[place:]
        if to_error is not None:
            to_error += event.plain
            is_requeue = "requeued" in event.marks
            if "job_stop" in event.marks and (is_requeue or to_error >= _PLAIN_OF_A_START):
                return events[place + 1 :]
        found = event.signature
        if found and found.cause != "communication" and "requeued" not in event.marks:
            is_raised = found.kind == "survivable" and "exception" in event.marks
            to_error = 0 if is_raised or found.kind == "fatal" else to_error
    return events


def _without_aftermath(events: list[Event]) -> list[Event]:
    """Discounts a site's summary, and the steps of a program that has been told to stop."""
    work = plain = 0.0
    summary = stop = len(events)
    for place, event in reversed(list(enumerate(events))):
        work, plain = work + event.work, plain + event.plain
        if "epilogue" in event.marks and work < _WORK:
            summary, plain = place, 0
        if "job_stop" in event.marks and not plain:
            stop = place
    return [
        replace(e, work=e.work * (place < stop), plain=e.plain * (place < summary))
        for place, e in enumerate(events)
    ]


def _errors(events: list[Event]) -> list[_Error]:
    """Reads tracebacks, whose exception is fatal unless Python says that it was ignored."""
    errors: list[_Error] = []
    headers: list[_Error] = []
    chain, marks = 0, set[str]()
    for place, event in enumerate(events):
        marks |= event.marks
        if not (signature := event.signature):
            continue
        error = _Error(event, place, signature, signature.kind, chain)
        if "traceback" in event.marks:
            chain += "chained" not in marks
            headers.append(error)
            continue
        if "exception" in event.marks and headers:
            headers.pop()
            told, marks = marks, set()
            # Several ranks' tracebacks may be open at once.
            chain += "traceback" not in told
            if "dismissed" in told:
                continue
            if "importing" in told and signature.vague:
                error = replace(error, signature=signature.model_copy(update=_BAD_PACKAGE))
            kind = "fatal" if error.kind == "survivable" else error.kind
            error = replace(error, kind=kind, chain=chain, is_raised=True)
        errors.append(error)
    return sorted(
        [*errors, *(() if "dismissed" in marks else headers)], key=lambda error: error.place
    )


def _final(errors: list[_Error], events: list[Event]) -> list[_Error]:
    """Returns the errors that the program did not get past."""
    start, work, most_plain = len(events), 0.0, _PLAIN_TO_END
    causes = {error.place: error.cause for error in errors}
    while start and (work := work + events[start - 1].work) < _WORK:
        if events[start - 1].plain >= most_plain:
            break
        start -= 1
        if causes.get(start, "cancelled") not in _STOPPED:
            most_plain = _PLAIN_TO_ERROR
    final = [error for error in errors if error.place >= start]
    if final and all(e.cause in ("communication", "unknown") for e in final):
        # Other ranks go on for a while after one has died. A launcher's report ends a run.
        since = list(accumulate(event.work for event in reversed(events)))[::-1]
        earlier = takewhile(
            lambda e: e.kind != "echo" and since[e.place] < _WORK_OF_OTHER_RANKS,
            reversed(errors[: -len(final)]),
        )
        return [e for e in earlier if e.kind == "fatal" and e.cause not in _STOPPED][::-1] + final
    return final


def _first_cause(errors: list[_Error], events: list[Event]) -> _Error | None:
    if fatal := [error for error in errors if error.kind == "fatal"]:
        first = _underlying(fatal[0], errors)
        # A module that did not load, before the import that failed; a NaN, before the crash.
        for error in errors[: errors.index(first)]:
            leads = error.cause == first.cause or (
                error.cause == "numerics" and first.signature.vague
            )
            if leads and error.kind == "survivable" and _stands(error, events[: first.place]):
                return error
        return first
    standing = [e for e in errors if e.kind == "echo" or _stands(e, events)]
    # Launchers also cancel the rest of a step when one task fails.
    standing[1:] = [error for error in standing[1:] if error.cause != "cancelled"]
    known = [error for error in standing if error.cause != "unknown"]
    # Of those that came first, a shell's complaint is the least likely to have ended the job.
    likely = [e for e in known if e.kind == "echo" or "exception" in e.event.marks]
    return next(iter(likely or known or standing), None)


def _underlying(first: _Error, errors: list[_Error]) -> _Error:
    """Returns the later error that says more about the same failure, or else the first."""
    later = [error for error in errors if error.place > first.place]
    chained = [e for e in later if e.chain == first.chain and e.kind != "echo"]
    raised = [e for e in chained if e.is_raised]
    near = [e for e in chained if e.event.line <= first.event.line + _MESSAGE_LINES]
    for error in (*raised, *near) if first.signature.vague else ():
        if not (error.signature.vague or error.cause in (*_STOPPED, "unknown", "communication")):
            return error
    # Of one traceback's exceptions, the outermost is in the program's own words.
    if first.is_raised:
        first = [first, *(e for e in raised if e.signature == first.signature)][-1]
    overruling = (*_TOLD_LATE, *(_STOPPED if first.cause == "unknown" else ()))
    if first.signature.vague or first.cause in ("communication", "unknown"):
        return next((e for e in later if e.kind == "fatal" and e.cause in overruling), first)
    return first


def _stands(error: _Error, events: list[Event]) -> bool:
    """Whether nothing among these events shows that a survivable error was survived."""
    after = events[error.place :]
    most = _PLAIN_AFTER_UNKNOWN if error.cause == "unknown" else _PLAIN_AFTER_SURVIVABLE
    return sum(e.plain for e in after) < most and not any(e.work or e.logged for e in after)
