"""Reading a column at once, or a file in pieces, gives what reading it plainly does."""

import random
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from nodewise.domain import states
from nodewise.sources.slurm import fields
from nodewise.sources.slurm.accounting import spool, values
from nodewise.sources.slurm.accounting.cells import Cells
from nodewise.sources.slurm.accounting.clock import slurm_times
from nodewise.sources.slurm.accounting.texts import Texts
from nodewise.sources.slurm.accounting.values import read_patterns
from nodewise.sources.slurm.sacct import grid, sections
from nodewise.sources.times import in_zone
from support.sacct import jobstats, parsable

KINDS = {n: k for n, k in vars(values).items() if isinstance(k, values.Kind) and k.usual}


def near(spelling, chance):
    """A text that fits a pattern, or misses it by a character."""
    lead = "9" * chance.randrange(9)
    text = "".join(chance.choice("0123456789") if c.isdigit() else c for c in lead + spelling)
    place = chance.randrange(len(text) + 1)
    damaged = text[:place] + chance.choice(["", *"0-:. K/e٣"]) + text[place + chance.randrange(2) :]
    return chance.choice([text, damaged, text[place:]])


@pytest.mark.parametrize("name", KINDS)
def test_pictures_agree_with_the_reader_of_one_text(name):
    kind, chance = KINDS[name], random.Random(name)
    spellings = {pattern.spelling for any_kind in KINDS.values() for pattern in any_kind.usual}
    texts = [near(spelling, chance) for spelling in sorted(spellings) for _ in range(1000)]
    column = Texts.of(pa.array(texts))
    one_by_one = np.array([kind.read(text) if text else None for text in texts], float)
    assert np.isfinite(read_patterns(column, kind.usual)).sum() > 300
    np.testing.assert_allclose(kind(column), one_by_one, rtol=1e-15)


def test_texts_may_overlap_and_lie_in_any_order():
    data = np.frombuffer("abcdé".encode(), np.uint8)
    texts = Texts(data, np.array([3, 0, 0, 1]), np.array([6, 0, 3, 2]))
    assert texts.arrow.to_pylist() == ["dé", None, "abc", "b"]


@pytest.mark.parametrize("repeats", [1, 9])
@pytest.mark.parametrize(
    "given", [["é", "", "\0a", "a", "é"], ["12345678", "2345678", ""], ["ab", "é"], ["a" * 9, "a"]]
)
def test_texts_of_any_length_are_told_apart(given, repeats):
    column = Texts.listed(given := given * repeats)
    texts, codes = column.distinct
    assert sorted(texts) == sorted(set(given) - {""})
    assert [[*texts, ""][code] for code in codes] == given
    assert column.arrow.to_pylist() == [text or None for text in given]


def test_states_are_read_alike_in_python_and_sql():
    words = [*states.STATES, *fields.STATE_ALIASES, "DONE", ""]
    forms = ("{}", " {} by 1000", "{}+", "{},X", "{}1", "{}\n")
    texts = [form.format(case) for word in words for case in (word, word.lower()) for form in forms]
    found = duckdb.execute(f"SELECT {fields.state('t')} FROM unnest(?) given(t)", [texts])
    assert [state for (state,) in found.fetchall()] == list(map(fields.state_named, texts))


@pytest.mark.parametrize("name", ["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe"])
def test_wall_clock_times_are_the_instants_that_the_engine_makes_of_them(name):
    walls = [datetime(2025, 1, 1) + timedelta(minutes=20 * n) for n in range(365 * 72)]  # noqa: DTZ001
    cells = Cells.of_rows(["Start"], enumerate([wall.isoformat()] for wall in walls))
    db, zone = duckdb.connect(), ZoneInfo(name)
    db.register("given", pa.table({"wall": walls}))
    expected = db.execute(f"SELECT epoch_us({in_zone('wall', zone)}) FROM given").fetchall()
    assert slurm_times(cells, ["Start"], zone).columns["Start"].tolist() == [t for (t,) in expected]


def busy_job(number):
    times = {"Start": "2025-03-03T10:00:00", "End": "2025-03-03T11:00:00", "State": "COMPLETED"}
    summary = jobstats({"nodes": {"g1": {"total_time": number}}}) * (number % 2)
    own = {"JobID": number, "AllocTRES": "gres/gpu=4", "AdminComment": summary, **times}
    use = f"gres/gpuutil={number},mem={number}G"
    return [own, *({"JobID": f"{number}.{n}", "TRESUsageInTot": use, **times} for n in range(3))]


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_file_in_many_pieces_on_disk_gives_the_same_jobs(read, monkeypatch, is_shuffled):
    records = [record for number in range(1, 31) for record in busy_job(number)]
    whole = read(parsable(records))
    assert whole.by("job_id")["7"]["mem_peak_bytes"] == 21 * 2**30
    names = list(dict.fromkeys(name for record in records for name in record))
    if is_shuffled:
        random.Random(0).shuffle(records)
    monkeypatch.setattr(sections, "CHUNK_BYTES", 1000)
    monkeypatch.setattr(grid, "BLOCK_BYTES", 7)
    monkeypatch.setattr(grid, "_BLOCK_LINES", 2)
    monkeypatch.setattr(spool, "MOST_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(spool, "LEAST_BYTES_IN_A_FILE", 0)
    pieces = read(parsable(records, names))
    assert (pieces.by("job_id"), pieces.notes) == (whole.by("job_id"), [])
