from datetime import UTC, datetime, timedelta

import pytest

from nodewise.domain.errors import InputError
from support.needs import trace
from support.staged import fuzz, stage

ORIGIN = datetime(2010, 1, 1, tzinfo=UTC)
HEADER = f"; UnixStartTime: {ORIGIN.timestamp():.0f}\n; TimeZoneString: Asia/Tokyo\n"
JOBS = """\
 1  10  5 100  4 50.5 1024  8 600 2048  1  7  3  9  2 -1 -1 -1
 2  20  0  30 -1   -1   -1  2  -1   -1  0  7  3 -1  2  1 -1 -1
 3  30 40  -1 -1   -1   -1  2  60   -1  5 -1 -1 -1 -1 -1 -1 -1
 4  40 -1  10  1   -1   -1  1  60   -1 -1  7  3 -1 -1 -1 -1 -1
"""


@pytest.fixture
def read(workspace, tmp_path):
    def read_text(text):
        (path := tmp_path / "log.txt").write_text(text)
        return stage(workspace, path)

    return read_text


def after(seconds):
    return ORIGIN + timedelta(seconds=seconds)


def test_fields_become_totals_and_minus_one_is_unknown(read):
    staged = read(HEADER + JOBS)
    assert staged.values("job_id", "state", "submitted_at", "started_at", "ended_at") == [
        ("1", "COMPLETED", after(10), after(15), after(115)),
        ("2", "FAILED", after(20), after(20), after(50)),
        ("3", "CANCELLED", after(30), None, after(70)),
        ("4", "UNKNOWN", after(40), None, None),
    ]
    amounts = ("cpus", "cpu_used_s", "mem_peak_bytes", "mem_requested_bytes", "time_limit_s")
    assert staged.values("job_id", *amounts)[:2] == [
        ("1", 4, 202, 4 * 2**20, 16 * 2**20, 600),
        ("2", 2, None, None, None, None),
    ]
    assert staged.values("job_id", "user_name", "account", "partition_name", "qos")[:3] == [
        ("1", "7", "3", "2", None),
        ("2", "7", "3", "1", "2"),
        ("3", None, None, None, None),
    ]
    assert 'timezone = "Asia/Tokyo"' in staged.notes[0]


def test_bursts_count_once_with_or_without_their_summary(read):
    def line(job, submit, wait, run, status):
        return f"{job} {submit} {wait} {run} 1 -1 -1 1 -1 -1 {status} 1 1 -1 -1 -1 -1 -1\n"

    summarised = line(1, 0, 5, 30, 1) + line(1, 0, 5, 10, 2) + line(1, -1, 7, 20, 3)
    staged = read(HEADER + summarised + line(2, 0, 5, 10, 2) + line(2, -1, 7, 20, 4))
    assert staged.values("job_id", "state", "elapsed_s", "ended_at") == [
        ("1", "COMPLETED", 30, after(35)),
        ("2", "FAILED", 30, after(42)),
    ]


def test_bad_lines_are_rejected(read):
    good = JOBS.splitlines()[0]
    staged = read(f"{JOBS}\n5 1 2\n{good.replace('100', 'x')}\n")
    assert len(staged.rows) == 4
    assert staged.rejects == {
        6: "it has 3 fields where 18 are expected",
        7: "it has a field that is not a number",
    }
    assert "1970" in staged.notes[0]


def test_joined_logs_with_different_origins_are_refused(read):
    with pytest.raises(InputError, match="one by one"):
        read(f"{HEADER}{JOBS}; UnixStartTime: 5\n{JOBS}")


def test_damage_ends_in_rows_or_a_refusal(workspace, tmp_path):
    assert fuzz(workspace, tmp_path / "log", (HEADER + JOBS).encode(), range(8), format="swf")


def test_ricc(workspace):
    workspace.ingest(trace("swf/RICC-2010-2.swf.gz"), strict=True)
    counts = workspace.sql("SELECT state, count(*) AS n FROM jobs GROUP BY 1 ORDER BY 1").data
    assert counts.to_pydict() == {"state": ["CANCELLED", "COMPLETED"], "n": [16_245, 431_549]}
