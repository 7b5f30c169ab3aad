"""Times as people type them, and calendar periods in the site's time zone."""

import re
from calendar import monthrange
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from nodewise.domain.errors import ArgumentError
from nodewise.domain.units import DAY_S, HOUR_S, WEEK_S

Period = Literal["day", "week", "month"]

# The day that each word names, given the day on which the data ends.
_NAMED_DAYS: dict[str, Callable[[date], date]] = {
    "today": lambda day: day,
    "yesterday": lambda day: day - timedelta(days=1),
    "this-month": lambda day: day.replace(day=1),
    "last-month": lambda day: (day.replace(day=1) - timedelta(days=1)).replace(day=1),
}
# As `30d`, or as sacct has it: `now-30days`.
_SPAN = re.compile(r"(?:now-)?(\d{1,5})\s*(h(?:ours?)?|d(?:ays?)?|w(?:eeks?)?)")
_SPAN_SECONDS = {"h": HOUR_S, "d": DAY_S, "w": WEEK_S}


def horizon() -> datetime:
    """Returns a time that nothing can have happened after, even if read in the wrong zone."""
    return datetime.combine(datetime.now(UTC).date() + timedelta(days=3), time(), UTC)


def time_zone(name: str) -> ZoneInfo:
    """Returns the time zone called `name`."""
    # The system's folder of zones has other files too, which the query engine does not know.
    if name not in ("localtime", "posixrules", "Factory"):
        with suppress(ZoneInfoNotFoundError, ValueError, OSError):
            return ZoneInfo(name.removeprefix("posix/").removeprefix("right/"))
    raise ArgumentError(f"{name!r} is not a time zone. Use a name such as Europe/Berlin or UTC.")


def parse_span(text: str) -> timedelta | None:
    """Returns a length of time such as `12h`, `30d` or `4w`, or None if `text` is not one."""
    found = _SPAN.fullmatch(text.strip())
    return timedelta(seconds=int(found[1]) * _SPAN_SECONDS[found[2][0]]) if found else None


def is_relative(value: object) -> bool:
    """Returns whether `parse_time` needs the end of the data to place a time."""
    return isinstance(value, str) and (
        value.strip() in _NAMED_DAYS or parse_span(value) is not None
    )


def month_bounds(month: str) -> tuple[str, str]:
    """Returns the times at which a calendar month starts and ends: `2025-03`, or `last`."""
    if month == "last":
        return "last-month", "this-month"
    with suppress(ValueError, OverflowError):
        following = date.fromisoformat(f"{month}-01") + timedelta(days=31)
        return month, following.isoformat()[:7]
    raise ArgumentError(f"{month!r} is not a month. Write 2025-03, or last.")


def parse_time(value: date | str, zone: ZoneInfo, now: datetime | None) -> datetime:
    """Returns the instant that `value` names, in UTC. A time without an offset is in `zone`.

    It is a time, a date or a month (`2025-03`); or, as of `now`, the end of the data, a span back
    (`12h`, `30d`, `4w`) or the start of `today`, `yesterday`, `this-month` or `last-month`.
    """
    try:
        if isinstance(value, str):
            text = value.strip()
            if (span := parse_span(text)) is not None:
                return (now or datetime.now(UTC)) - span
            if text in _NAMED_DAYS:
                # Data that ends within a second of midnight has that day, and that month, whole.
                nudge = timedelta(seconds=1 if text.endswith("month") else -1)
                day = ((now or datetime.now(UTC)) + nudge).astimezone(zone).date()
                text = str(_NAMED_DAYS[text](day))
            value = datetime.fromisoformat(re.sub(r"^(\d{4}-\d\d)$", r"\1-01", text))
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
        # The round trip refuses a time that the site's calendar cannot hold.
        moment = moment if moment.tzinfo else moment.replace(tzinfo=zone)
        return moment.astimezone(UTC).astimezone(zone).astimezone(UTC)
    except (ValueError, OverflowError, TypeError):
        raise ArgumentError(
            f"{value!r} is not a time. Write 2025-03-04, 2025-03-04T12:00, 2025-03, "
            "today, last-month, or a span before the end of the data such as 30d."
        ) from None


def day_text(moment: datetime, zone: ZoneInfo) -> str:
    """Returns the day of a moment, as "4 March 2025"."""
    local = moment.astimezone(zone)
    return f"{local.day} {local:%B %Y}"


def window_text(since: datetime | None, until: datetime | None, zone: ZoneInfo) -> str:
    """Returns a window in words, by the first and last days in it. It is empty for all time."""

    def text(moment: datetime, at_midnight: timedelta) -> str:
        local = moment.astimezone(zone)
        if local.time() == time() and local.year > 1:
            return day_text(moment + at_midnight, zone)
        return f"{day_text(moment, zone)} {local:%H:%M}"

    # The end is excluded, so a window that ends at midnight ends on the day before.
    first, last = since and text(since, timedelta()), until and text(until, -timedelta(seconds=1))
    if first and last:
        return first if first == last else f"{first} to {last}"
    return f"from {first}" if first else f"up to {last}" if last else ""


def months_later(moment: datetime, months: int) -> datetime:
    """Returns the same day and time that many months on, or the last day of a shorter month."""
    year, month = divmod(moment.year * 12 + moment.month - 1 + months, 12)
    day = min(moment.day, monthrange(year, month + 1)[1])
    return moment.replace(year=year, month=month + 1, day=day)


def periods(
    first: datetime, last: datetime, period: Period, zone: ZoneInfo
) -> Iterator[tuple[str, datetime, datetime]]:
    """Yields the name, start and end of each calendar period from `first` to `last` inclusive."""
    day = first.astimezone(zone).date()
    if period == "month":
        day = day.replace(day=1)
    elif period == "week":
        day -= timedelta(days=day.weekday())
    while (start := datetime.combine(day, time(), zone).astimezone(UTC)) <= last:
        if period == "month":
            name, day = f"{day:%Y-%m}", (day + timedelta(days=32)).replace(day=1)
        else:
            name, day = day.isoformat(), day + timedelta(days=7 if period == "week" else 1)
        yield name, start, datetime.combine(day, time(), zone).astimezone(UTC)
