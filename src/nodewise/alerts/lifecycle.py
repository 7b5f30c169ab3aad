"""How a warning opens, stays, clears and returns, without flapping."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from nodewise.alerts.checking import Check
from nodewise.alerts.finding import SEVERITIES, Finding
from nodewise.alerts.state import Record, State
from nodewise.domain.settings.alerts import Severity, Warnings

Event = Literal["opened", "reopened", "escalated", "cleared", "settled"]
Standing = Literal["open", "clearing", "acknowledged", "snoozed", "cleared"]
_SNOOZE = {"snoozed_until", "note", "acted_by", "acted_at"}


@dataclass(frozen=True)
class Change:
    """Something that a scan did to a warning."""

    event: Event
    record: Record


def outranks(severity: Severity, other: Severity | None) -> bool:
    """Returns whether a severity is above another, or there is no other."""
    return other is None or SEVERITIES.index(severity) < SEVERITIES.index(other)


def standing(record: Record, now: datetime, clock: datetime) -> Standing:
    """Returns a warning's state. A snooze that was stored without `acted_at` ends by the data."""
    if record.cleared_at:
        return "cleared"
    if record.snoozed_until and (clock if record.acted_at else now) < record.snoozed_until:
        return "snoozed"
    if not outranks(record.finding.severity, record.acknowledged_as):
        return "acknowledged"
    return "clearing" if record.absent else "open"


def advance(
    state: State,
    checks: Iterable[Check],
    chosen: Collection[str],
    settings: Warnings,
    load: int = 0,
) -> list[Change]:
    """Brings the warnings with the `chosen` ids up to date, and returns what changed."""
    changes = []
    for check in checks:
        for key, record in list(state.records.items()):
            here = (record.finding.rule, record.finding.cluster) == (check.rule.key, check.cluster)
            if not here or key not in chosen:
                continue
            if record.cleared_at:
                if check.now - record.cleared_at > timedelta(days=settings.keep_days):
                    del state.records[key]
            elif key not in check.findings and _is_over(record, check, settings):
                changes.append(clear(record, check.now))
        for key, finding in check.findings.items():
            if key in chosen:
                event = _found(state, finding, check.now, settings)
                state.records[key].basis, state.records[key].seen_after = check.basis, load
                if event == "opened":
                    state.records[key].opened_after = load
                changes += [Change(event, state.records[key])] if event else []
    return changes


def forget_unfounded(
    state: State, checks: Iterable[Check], taken_back: Iterable[Sequence[int]]
) -> None:
    """Forgets the warnings that went with an undone load or a removal. Nothing resolved them."""
    done = {(check.rule.key, check.cluster): check for check in checks if check.status != "failed"}
    for first, last in taken_back:
        for key, record in list(state.records.items()):
            check = done.get((record.finding.rule, record.finding.cluster))
            came_with_it = first <= record.opened_after and record.seen_after < last
            was_open = not record.cleared_at and record.seen_after < last
            if check and key not in check.findings and (came_with_it or was_open):
                del state.records[key]


def clear(record: Record, now: datetime) -> Change:
    """Clears a warning."""
    record.cleared_at = now
    return Change("cleared", record)


def _found(state: State, finding: Finding, now: datetime, settings: Warnings) -> Event | None:
    record = state.records.get(finding.id)
    gone = record and record.cleared_at
    if record is None or (gone and now - gone > timedelta(days=settings.reopen_days)):
        # A snooze is for a time, and outlasts the warning.
        snooze = record.model_dump(include=_SNOOZE) if record and record.snoozed_until else {}
        state.records[finding.id] = Record(finding=finding, opened_at=now, seen_at=now, **snooze)
        return "opened"
    worse = outranks(finding.severity, record.finding.severity)
    record.finding, record.seen_at, record.absent, record.cleared_at = finding, now, False, None
    if record.verdict == "resolved":
        record.verdict, record.outcome, record.settled = "too early", None, False
    return "reopened" if gone else "escalated" if worse else None


def _is_over(record: Record, check: Check, settings: Warnings) -> bool:
    """Returns whether a warning that was not found may clear, and marks it absent if it is."""
    if check.status == "failed":
        return False
    unseen = check.now - record.seen_at
    if check.status == "off" or record.basis != check.basis:
        return True
    if check.status == "lacks data":
        # Not being able to tell is no sign of health, but a warning must not stay for ever.
        return unseen > timedelta(days=settings.reopen_days)
    record.absent = True
    return not check.rule.lingers or unseen >= timedelta(hours=settings.clear_hours)
