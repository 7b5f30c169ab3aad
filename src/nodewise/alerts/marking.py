"""Acknowledging, snoozing, and taking either back."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Literal
from zoneinfo import ZoneInfo

from nodewise.alerts.inbox import entries
from nodewise.alerts.keeper import AlertKeeper
from nodewise.alerts.listing import LABELS, TITLE, warnings_table
from nodewise.alerts.scan import log_entry
from nodewise.domain.errors import ArgumentError, NotFoundError
from nodewise.domain.result import Result
from nodewise.domain.times import parse_span, parse_time
from nodewise.domain.units import count, display
from nodewise.query.scope import Scope

_LONGEST_SNOOZE = timedelta(days=3650)


@dataclass(frozen=True)
class Decision:
    """What someone does about warnings, and when by the clock. A snooze lasts `until` then."""

    event: Literal["acknowledged", "snoozed", "restored"]
    by: str
    at: datetime
    note: str | None
    until: datetime | None = None


def snooze_end(
    length: str | timedelta, until: date | str | None, zone: ZoneInfo, clock: datetime
) -> datetime:
    """Returns when a snooze ends: at `until`, or else after `length`. It is always yet to come."""
    if until is None:
        span = parse_span(length) if isinstance(length, str) else length
        if not isinstance(span, timedelta) or not timedelta(0) < span <= _LONGEST_SNOOZE:
            raise ArgumentError(f"{length!r} is not a time to snooze for. Write 12h, 3d or 2w.")
        return clock + span
    if (end := parse_time(until, zone, clock)) <= clock:
        raise ArgumentError(
            f"A snooze until {until!r} would end in the past: it is now "
            f"{display(clock, 'plain', '', zone)}. Give a later date, or a duration."
        )
    return end


def no_such_warning(key: str) -> NotFoundError:
    """Returns the refusal for an unknown id."""
    return NotFoundError(f"There is no warning {key!r}. `nodewise warnings --all` lists the ids.")


def mark_all(scope: Scope, keeper: AlertKeeper, ids: Sequence[str], done: Decision) -> Result:
    """Marks the warnings, or none of them if an id is unknown, and returns them."""
    is_undo = done.event == "restored"
    with keeper.editing() as state:
        if unknown := [key for key in ids if key not in state.records]:
            raise no_such_warning(unknown[0])
        records = [state.records[key] for key in ids]
        changed = [it for it in records if not is_undo or it.acknowledged_as or it.snoozed_until]
        for record in changed:
            is_seen = done.event == "acknowledged"
            record.acknowledged_as = record.finding.severity if is_seen else None
            record.snoozed_until, record.acted_by, record.acted_at = done.until, done.by, done.at
            record.note = done.note or (None if is_undo else record.note)
        said = {"acted_by": done.by, "note": done.note}
        keeper.log([log_entry(done.event, record, done.at) | said for record in changed])
    until = f" until {display(done.until, 'plain', '', scope.zone)}" if done.until else ""
    summary = [f"{done.event.capitalize()} {count(len(changed), 'warning')}{until}."]
    if not is_undo:
        summary.append(f"To undo it: `nodewise acknowledge --undo {' '.join(ids)}`.")
    listed = entries(((record, done.at) for record in records), done.at)
    return Result(
        TITLE,
        summary=summary,
        figures={"warnings": len(changed)},
        tables={"warnings": warnings_table(done.event.capitalize(), listed, in_full=True)},
        labels=LABELS,
    )
