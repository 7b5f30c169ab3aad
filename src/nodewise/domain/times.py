"""Times as people type them, and calendar periods in the site's time zone."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from nodewise.domain.errors import ArgumentError

Period = Literal["day", "week", "month"]

HOUR_S = 3600
DAY_S = 24 * HOUR_S
WEEK_S = 7 * DAY_S

_SPAN = re.compile(r"(\d{1,5})\s*([hdw])")
_SPAN_SECONDS = {"h": HOUR_S, "d": DAY_S, "w": WEEK_S}


def time_zone(name: str) -> ZoneInfo:
    """Returns the time zone called `name`.

    Raises:
        ArgumentError: There is none.
    """
    # The system's folder of zones has other files too, which the query engine does not know.
    if name not in ("localtime", "posixrules", "Factory"):
        with suppress(ZoneInfoNotFoundError, ValueError, OSError):
            return ZoneInfo(name.removeprefix("posix/").removeprefix("right/"))
    raise ArgumentError(f"{name!r} is not a time zone. Use a name such as Europe/Berlin or UTC.")


def parse_span(text: str) -> timedelta | None:
    """Returns a length of time such as `12h`, `30d` or `4w`, or None if `text` is not one."""
    found = _SPAN.fullmatch(text.strip())
    return timedelta(seconds=int(found[1]) * _SPAN_SECONDS[found[2]]) if found else None


def parse_time(value: datetime | date | str, zone: ZoneInfo, now: datetime | None) -> datetime:
    """Returns the instant that `value` names, in UTC.

    Args:
        value: A time, a date, a month (`2025-03`), or a span before `now` (`12h`, `30d`, `4w`).
        zone: The zone of a time that has no offset.
        now: The end of the data, or None if there is no data.

    Raises:
        ArgumentError: It is none of those.
    """
    try:
        if isinstance(value, str):
            text = value.strip()
            if (span := parse_span(text)) is not None:
                return (now or datetime.now(UTC)) - span
            value = datetime.fromisoformat(re.sub(r"^(\d{4}-\d\d)$", r"\1-01", text))
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
        return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)
    except (ValueError, OverflowError, TypeError):
        raise ArgumentError(
            f"{value!r} is not a time. Write 2025-03-04, 2025-03-04T12:00, 2025-03, "
            "or a span before the end of the data such as 30d."
        ) from None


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
