import csv

import pytest

from support.needs import trace


@pytest.mark.parametrize(
    ("name", "jobs", "gpu_hours", "failed"),
    [("helios", 15_000, 358_607.8, 42_755.3), ("philly", 10_765, 765_763.8, 197_940.9)],
)
def test_gpu_traces(workspace, name, jobs, gpu_hours, failed):
    workspace.ingest(trace(f"job-tables/{name}.csv"), strict=True)
    (row,) = workspace.sql("""SELECT count(*), sum(gpus * elapsed_s) / 3600,
        sum(gpus * elapsed_s) FILTER (state = 'FAILED') / 3600 FROM jobs""").rows
    assert list(row.values()) == pytest.approx([jobs, gpu_hours, failed], abs=0.05)


def test_eagle_loads_under_its_own_names(workspace):
    path = trace("job-tables/nrel-eagle.csv")
    workspace.ingest(path, strict=True)
    given = list(csv.DictReader(path.read_text().splitlines()))
    (row,) = workspace.sql("""SELECT count(*), sum(cpus * elapsed_s), sum(time_limit_s),
        sum(mem_bytes) FROM jobs""").rows
    assert list(row.values()) == [
        1000,
        sum(int(job["processors_req"]) * float(job["run_time"]) for job in given),
        sum(float(job["wallclock_req"]) for job in given),
        sum(float(job["mem_req"]) for job in given) * 2**20,
    ]


def test_node_faults(workspace):
    workspace.ingest(trace("node-faults"), strict=True)
    (row,) = workspace.sql("SELECT count(*), count(DISTINCT node) FROM node_events").rows
    assert list(row.values()) == [584, 231]
