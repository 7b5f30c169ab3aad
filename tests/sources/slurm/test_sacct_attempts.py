"""Which records are one attempt, across rows, dumps and formats."""

import pytest

from support.records import load
from support.sacct import CAPTURED, GIB, parsable

HEADER = "JobID|JobIDRaw|State|Submit|Start|End|Elapsed|AllocTRES|MaxRSS\n"
MONDAY = """\
117_[1-10%2]|117|PENDING|2025-03-03T09:00:00|Unknown|Unknown|00:00:00||
118_[0-2,5,8-9]|118|PENDING|2025-03-03T09:00:00|Unknown|Unknown|00:00:00||
119_3|125|RUNNING|2025-03-03T09:00:00|2025-03-03T10:00:00|Unknown|01:00:00|gres/gpu=1|
120+0|120|COMPLETED|2025-03-03T09:00:00|2025-03-03T10:00:00|2025-03-03T11:00:00|01:00:00|cpu=1|
120+1|121|COMPLETED|2025-03-03T09:00:00|2025-03-03T10:00:00|2025-03-03T11:00:00|01:00:00|cpu=1|
131|131|FAILED|2019-03-03T09:00:00|2019-03-03T10:00:00|2019-03-03T11:00:00|01:00:00|cpu=1|
"""
TUESDAY = """\
117_1|140|RUNNING|2025-03-03T09:00:00|2025-03-04T10:00:00|Unknown|01:00:00|cpu=1|
117_[2-10%2]|117|PENDING|2025-03-03T09:00:00|Unknown|Unknown|00:00:00||
119_3|125|COMPLETED|2025-03-03T09:00:00|2025-03-03T10:00:00|2025-03-04T10:00:00|1-00:00:00|gres/gpu=1|
122|122|REQUEUED|2025-03-04T01:00:00|2025-03-04T01:00:00|2025-03-04T03:00:00|02:00:00|gres/gpu=1|
122|122|COMPLETED|2025-03-04T03:00:00|2025-03-04T04:00:00|2025-03-04T05:00:00|01:00:00|gres/gpu=1|
122.0|122.0|CANCELLED|2025-03-04T01:00:00|2025-03-04T01:00:00|2025-03-04T03:00:00|02:00:00||2G
122.0|122.0|COMPLETED|2025-03-04T04:00:00|2025-03-04T04:00:00|2025-03-04T05:00:00|01:00:00||1G
123|123|RESIZING|2025-03-04T01:00:00|2025-03-04T01:00:00|2025-03-04T02:00:00|01:00:00|cpu=2|
123|123|COMPLETED|2025-03-04T02:00:00|2025-03-04T02:00:00|2025-03-04T03:00:00|01:00:00|cpu=1|
131|131|COMPLETED|2025-03-04T09:00:00|2025-03-04T10:00:00|2025-03-04T11:00:00|01:00:00|cpu=1|
"""
WHOLE_CAPTURES = [
    "sacct.json",
    "sacct_P_ALL.txt",
    "sacct_P_wide.txt",
    "sacct_P_wide_unitsep_epoch.txt",
]


def rows(workspace, query):
    return [tuple(row.values()) for row in workspace.sql(query).rows]


@pytest.mark.parametrize(
    "dumps", [(MONDAY, TUESDAY), (TUESDAY, MONDAY)], ids=["in turn", "reversed"]
)
def test_two_dumps_give_each_attempt_once(workspace, tmp_path, dumps):
    for dump in dumps:
        (tmp_path / "jobs.txt").write_text(HEADER + dump)
        workspace.ingest(tmp_path / "jobs.txt", strict=True)
    assert rows(
        workspace,
        """SELECT job_id, job_id_raw, family_id, state, gpus * elapsed_s / 3600, mem_peak_bytes
        FROM jobs ORDER BY job_id, submitted_at""",
    ) == [
        ("117_1", "140", "117", "RUNNING", 0, None),
        ("117_[2-10%2]", "117", "117", "PENDING", None, None),
        ("118_[0-2,5,8-9]", "118", "118", "PENDING", None, None),
        ("119_3", "125", "119", "COMPLETED", 24, None),
        ("120+0", "120", "120", "COMPLETED", 0, None),
        ("120+1", "121", "120", "COMPLETED", 0, None),
        ("122", "122", "122", "REQUEUED", 2, 2 * GIB),
        ("122", "122", "122", "COMPLETED", 1, GIB),
        ("123", "123", "123", "RESIZING", 0, None),
        ("123", "123", "123", "COMPLETED", 0, None),
        ("131", "131", "131", "FAILED", 0, None),
        ("131", "131", "131", "COMPLETED", 0, None),
    ]


def test_every_capture_of_one_cluster_gives_the_same_attempts(read):
    columns = (
        *("cluster", "job_id", "job_id_raw", "submitted_at", "job_name", "user_name", "account"),
        *("partition_name", "qos", "state", "eligible_at", "started_at", "ended_at", "nodes"),
        *("time_limit_s", "cpus", "mem_bytes", "gpus", "gpu_model", "gpus_requested"),
        *("mem_peak_bytes", "io_read_bytes"),
    )
    first, *others = (read((CAPTURED / name).read_bytes()) for name in WHOLE_CAPTURES)
    assert len(first.rows) == 29
    names = {"pipe|in|name", "new\nline", "обучение-模型-🚀", "comma,back\\slash", "tab\there"}
    assert names < {row["job_name"] for row in first.rows}
    for other in others:
        assert (other.rejects, other.notes) == ({}, [])
        assert other.values(*columns) == first.values(*columns)
        assert other.by("job_id")["2"]["cpu_used_s"] == pytest.approx(
            first.by("job_id")["2"]["cpu_used_s"], abs=0.002
        )


def test_all_captures_together_are_those_attempts(workspace):
    figures = workspace.ingest(CAPTURED, strict=True).figures
    assert (figures["jobs_read"], figures["jobs_new"]) == (4 * 29 + 2 * 28, 29)
    assert rows(workspace, "SELECT exit_code FROM jobs WHERE job_name = 'failed'") == [(3,)]


def test_the_simulated_cluster_adds_up(simulated, simulation):
    totals = simulation.truth.totals
    query = "SELECT count(*), sum(gpus * elapsed_s) / 3600, sum(cpus * elapsed_s) / 3600 FROM jobs"
    expected = (totals.attempts, totals.gpu_hours, totals.core_hours)
    assert rows(simulated, query) == [pytest.approx(expected)]


def daily(days, tres, node="g1", partition="main"):
    return [
        {
            "JobID": f"{day}{len(tres)}{len(node)}",
            "State": "COMPLETED",
            "Partition": partition,
            "Start": f"2025-03-{day:02}T10:00:00",
            "End": f"2025-03-{day:02}T11:00:00",
            "NodeList": node,
            "AllocTRES": tres,
        }
        for day in days
    ]


def test_gpu_accounting_that_was_never_on(read, workspace):
    load(workspace, nodes=[{"node": "g1", "gpus": 4}, {"node": "cpu1", "gpus": 0}])
    staged = read(parsable(daily([1, 2], "cpu=1") + daily([1], "cpu=1", "cpu1")), into=workspace)
    assert staged.values("nodes", "gpus") == [(["cpu1"], 0), (["g1"], None), (["g1"], None)]
    assert "GPU accounting was off: the TRES of 2 jobs" in staged.notes[0]
    assert "AccountingStorageTRES" in staged.notes[0]


def test_a_partition_shows_it_without_an_inventory(read):
    staged = read(parsable(daily([1, 2, 3], "cpu=1", partition="gpu")))
    assert "AccountingStorageTRES" in staged.notes[0]


def test_gpu_accounting_that_was_turned_on(read):
    staged = read(
        parsable(daily([1, 2, 3, 4, 9], "cpu=1") + daily([5, 6, 7, 8], "cpu=1,gres/gpu=1"))
    )
    by_day = sorted((job["started_at"].day, job["gpus"]) for job in staged.rows)
    assert [gpus for _, gpus in by_day] == [None, None, None, None, 1, 1, 1, 1, 0]
    assert "off before 2025-03-05" in staged.notes[0]


def test_cpu_jobs_among_gpu_jobs_are_only_cpu_jobs(read):
    staged = read(parsable(daily(range(1, 20), "cpu=1") + daily([4, 9], "cpu=1,gres/gpu=1")))
    assert staged.notes == []
    assert set(staged.values("gpus")) == {(0,), (1,)}
