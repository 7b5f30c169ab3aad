from datetime import UTC, datetime
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import duckdb
import pytest

from nodewise.domain.errors import InputError
from nodewise.sources.base import ReadOptions
from nodewise.sources.times import time_problem, time_reader

NOON = datetime(2025, 3, 14, 12, tzinfo=UTC)


def parsed(texts, *, earlier=False, **options):
    """Each text as an instant, or the reason why it is none, for a site in Berlin."""
    with duckdb.connect() as db:
        db.execute("SET TimeZone = 'UTC'")
        db.execute("CREATE TABLE given AS SELECT unnest(?::VARCHAR[]) AS t", [texts])
        intake = SimpleNamespace(db=db, options=ReadOptions(ZoneInfo("Europe/Berlin"), **options))
        reader = time_reader(intake, SimpleNamespace(name="f.csv"), "given", ["t"])
        rows = db.execute(f"""SELECT epoch(p), {time_problem("Start", "t", "p")}
            FROM (SELECT t, {reader.parse("t", earlier=earlier)} AS p FROM given)""").fetchall()
    return [problem if at is None else datetime.fromtimestamp(at, UTC) for at, problem in rows]


def test_every_spelling_gives_the_same_instant():
    spellings = [
        "2025-03-14T13:00:00", "2025-03-14 13:00", "2025-03-14T12:00:00Z", "2025/03/14 13:00:00",
        "2025-03-14T17:30:00+0530", "2025-03-14 07:00:00.000-05:00", "2025-03-14 12:00:00 UTC",
        "1741953600", "1741953600000", "1741953600000000000", "1741953600.0", "20250314130000",
        "20250314T120000Z", "14/03/2025 13:00", "14.03.25 13:00", "14-Mar-2025 1:00 PM",
        "March 14th, 2025 1:00 p.m.", "Fri Mar 14 13:00:00 CET 2025",
        "Fri, 14 Mar 2025 07:00:00 -0500",
    ]  # fmt: skip
    assert dict(zip(spellings, parsed(spellings), strict=True)) == dict.fromkeys(spellings, NOON)


def test_spreadsheet_day_numbers_are_local_times():
    assert parsed(["45730.5416666667", "45730,5416666667"]) == [NOON, NOON]


def test_absent_times_are_null_and_wrong_ones_are_named():
    assert parsed(["None", "Unknown", "", None, "0"]) == [None] * 5
    wrong = ["soon", "2025-13-01T00:00:00", "2025-03-14 25:00", "infinity", "1e400", "30/02/2025"]
    assert parsed(wrong) == [f"Start '{text}' is not a time" for text in wrong]


@pytest.mark.parametrize("text", ["2025-10-26T02:50:00", "26.10.2025 02:50"])
def test_an_hour_that_occurs_twice(text):
    assert parsed([text], earlier=True) == [datetime(2025, 10, 26, 0, 50, tzinfo=UTC)]
    assert parsed([text]) == [datetime(2025, 10, 26, 1, 50, tzinfo=UTC)]


def test_other_rows_or_the_option_settle_the_date_order():
    assert parsed(["03/04/2025 12:00", "13/04/2025"])[0].month == 4
    assert parsed(["03/04/2025 12:00", "04/13/2025"])[0].month == 3
    assert parsed(["03/04/2025 12:00"], date_order="mdy")[0].month == 3
    assert parsed(["03.04.2025 12:00"])[0].month == 4
    with pytest.raises(InputError, match=r"f.csv.*'03/04/2025 12:00'.*--date-order dmy"):
        parsed(["03/04/2025 12:00"])
    with pytest.raises(InputError, match="some dates have the day first"):
        parsed(["13/04/2025", "04/13/2025"])
