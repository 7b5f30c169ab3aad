import pytest

from support.records import at, job, load


def waited(job_id, hours, **columns):
    return job(job_id, start=100, submitted_at=at(100 - hours), **columns)


@pytest.fixture(scope="module")
def result(new_workspace):
    workspace = new_workspace()
    on_a100 = {"partition_name": "gpu", "gpu_model": "a100", "interactive": False}
    rows = [
        waited("1_0", 1, constraints=["ib", "vram80"], **on_a100),
        waited("1_1", 2, constraints=["ib"], **on_a100),
        waited(2, 6, gpus=4.0, **on_a100),
        waited(3, 72, eligible_at=at(96), partition_name="cpu", gpus=0.0, interactive=True),
        job(4, start=99, started_at=None, ended_at=None, state="PENDING", partition_name="gpu"),
    ]
    load(workspace, jobs=rows)
    return workspace.queue()


def column(result, table, name):
    key = result.table(table).columns[0]
    return {row[key]: row[name] for row in result.table(table).rows}


def test_waits_run_from_eligibility_and_leave_out_pending_jobs(result):
    assert result.figures["median_wait_s"] == 3 * 3600
    assert (result.figures["waits_known_jobs"], result.figures["pending_jobs"]) == (4, 1)
    assert column(result, "partition_waits", "median_wait_s") == {"gpu": 7200, "cpu": 14400}
    assert column(result, "gpu_model_waits", "max_wait_s")["a100"] == 21600
    assert column(result, "size_waits", "mean_wait_s") == {
        "1 GPU": 5400,
        "3 to 4 GPUs": 21600,
        "2 to 8 cores": 14400,
    }


def test_the_shape_of_the_workload(result):
    assert (result.figures["array_share"], result.figures["interactive_share"]) == (0.4, 0.25)
    assert column(result, "constraints", "jobs_share") == {"ib": 0.4, "vram80": 0.2}
    assert column(result, "gpu_counts", "jobs") == {0: 1, 1: 3, 4: 1}
    assert column(result, "run_times", "jobs") == {"10 min to 1 h": 4}
    assert list(column(result, "submissions", "submitted_jobs").values()) == [1, 0, 1, 3]


def test_a_source_whose_starts_equal_its_submits_has_unknown_waits(workspace):
    load(workspace, jobs=[job(n, start=n) for n in range(3)])
    assert workspace.queue().figures["median_wait_s"] is None
