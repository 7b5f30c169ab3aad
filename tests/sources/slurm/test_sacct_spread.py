"""How a job's use is spread over its tasks and nodes, and when its totals are unknown."""

import pytest

from support.sacct import GIB, jobstats, parsable

WHEN = {"Start": "2025-03-01T08:00:00", "End": "2025-03-01T09:00:00"}


def step(name, nodes, tasks, largest_gib, total_gib):
    return {
        **WHEN, "JobID": f"1.{name}", "NNodes": nodes, "NTasks": tasks, "TotalCPU": "01:00:00",
        "MaxRSS": f"{largest_gib}G",
        "TRESUsageInTot": "" if total_gib is None else f"mem={total_gib}G",
    }  # fmt: skip


def summary(*gib):
    return jobstats({"nodes": {f"c{n}": {"used_memory": g * GIB} for n, g in enumerate(gib)}})


SCRIPT = step("batch", 1, 1, 80, 80)


@pytest.mark.parametrize(
    ("steps", "comment", "tasks", "nodes", "total_gib", "node_gib"),
    [
        ([SCRIPT], "", 1, 1, None, 80),
        ([SCRIPT, step("extern", 3, 3, 0, 0), step(0, 3, 3, 0, 0)], "", 3, 1, None, 80),
        ([SCRIPT, step(0, 2, 2, 70, 120)], "", 2, 3, 120, 150),
        ([step("extern", 3, 3, 50, 90)], "", None, 3, 90, 50),
        ([step(0, 3, 3, 80, 90)], "", 3, 3, 90, 80),
        ([step(0, 3, 6, 10, 60)], "", 6, 3, 60, 40),
        ([step(0, 3, "", 10, 60)], "", None, 3, 60, 60),
        ([step(0, 3, "", 10, None)], "", None, 3, 10, 200),
        ([step(n, 1, 2, 5, 10) for n in range(3)], "", 6, 3, 30, 30),
        ([SCRIPT], summary(80, 95, 5), 1, 1, 180, 95),
        ([SCRIPT], summary(80, 5), 1, 1, None, 80),
    ],
)
def test_a_job_on_three_nodes(
    workspace, tmp_path, steps, comment, tasks, nodes, total_gib, node_gib
):
    job = {"JobID": 1, "State": "COMPLETED", **WHEN, "AllocTRES": "cpu=6,mem=600G,node=3"}
    (tmp_path / "j").write_text(parsable([job | {"AdminComment": comment}, *steps]))
    workspace.ingest(tmp_path / "j", strict=True)
    (row,) = workspace.sql("SELECT * FROM jobs").rows
    assert (row["step_tasks"], row["reporting_nodes"]) == (tasks, nodes)
    assert row["mem_peak_bytes"] == (total_gib and total_gib * GIB)
    assert row["node_mem_peak_bytes"] == node_gib * GIB
    assert (row["cpu_used_s"] is None) == (nodes < 3)
    if nodes < 3:
        assert workspace.job(1).figures["wasted_cost"] == 0
