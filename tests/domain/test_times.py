from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from nodewise import ArgumentError, Selection
from nodewise.domain.times import is_relative, parse_time, window_text

BERLIN = ZoneInfo("Europe/Berlin")
# Already 1 January in Berlin.
NOW = datetime(2025, 12, 31, 23, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    ("typed", "local"),
    [
        ("today", "2026-01-01 00:00"),
        ("yesterday", "2025-12-31 00:00"),
        ("this-month", "2026-01-01 00:00"),
        ("last-month", "2025-12-01 00:00"),
        ("now-30days", "2025-12-02 00:30"),
        ("2w", "2025-12-18 00:30"),
    ],
)
def test_a_relative_time_counts_from_the_end_of_the_data_in_the_sites_zone(typed, local):
    assert is_relative(typed)
    assert f"{parse_time(typed, BERLIN, NOW).astimezone(BERLIN):%Y-%m-%d %H:%M}" == local


@pytest.mark.parametrize(
    ("month", "until"), [("2025-01", "2025-02"), ("2025-02", "2025-03"), ("2025-12", "2026-01")]
)
def test_a_month_is_a_window_up_to_the_next(month, until):
    assert Selection(month=month) == Selection(since=month, until=until)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"month": "2025-13"}, "not a month"),
        ({"month": "9999-12"}, "not a month"),
        ({"month": "2025-03-04"}, "not a month"),
        ({"month": "last", "since": "7d"}, "takes the place of"),
        ({"user": []}, "user is an empty list"),
    ],
)
def test_a_selection_that_would_mislead_is_refused(given, message):
    with pytest.raises(ArgumentError, match=message):
        Selection(**given)


@pytest.mark.parametrize(
    ("since", "until", "text"),
    [
        ("2025-08", "2025-09", "1 August 2025 to 31 August 2025"),
        ("2025-08-01", "2025-08-31", "1 August 2025 to 30 August 2025"),
        ("2025-03-30", "2025-03-31", "30 March 2025"),
        ("2025-08-01T16:30", None, "from 1 August 2025 16:30"),
        (None, "2025-08", "up to 31 July 2025"),
        (None, None, ""),
    ],
)
def test_a_window_is_named_by_the_days_that_it_holds(since, until, text):
    ends = (end and parse_time(end, BERLIN, None) for end in (since, until))
    assert window_text(*ends, BERLIN) == text


@pytest.mark.parametrize("end", ["2025-03-31T23:59:59+00:00", "2025-04-01T00:00:00+00:00"])
def test_data_that_ends_at_midnight_has_its_last_day_and_month(end):
    now, zone = datetime.fromisoformat(end), ZoneInfo("UTC")
    found = [parse_time(word, zone, now).date().isoformat() for word in ("today", "last-month")]
    assert found == ["2025-03-31", "2025-03-01"]
