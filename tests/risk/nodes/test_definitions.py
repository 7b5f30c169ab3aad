"""The manual's formulas about nodes, against values worked out by hand."""

from math import exp

import pytest

from support.records import at, job, load

FAULT_DAYS = {"n0": (1, 11, 21, 31), "n1": (2, 12, 22), "n2": (3, 13, 23)}


def event(node, day, reason="ECC"):
    return {"node": node, "started_at": at(24 * day), "ended_at": at(24 * day), "reason": reason}


@pytest.fixture(scope="module")
def fleet(new_workspace):
    """Ten nodes with ten faults in fifty days."""
    workspace = new_workspace("[node_risk]\ncheckpoint_write_s = 864\n")
    faults = [event(node, day) for node, days in FAULT_DAYS.items() for day in days]
    planned = [event("n9", day, "maintenance") for day in (0, 50)]
    load(workspace, nodes=[{"node": f"n{n}"} for n in range(10)], node_events=faults + planned)
    return workspace


@pytest.fixture(scope="module")
def result(fleet):
    return fleet.nodes()


def test_q_values_are_benjamini_and_hochbergs(result):
    # Poisson's tail, at the other nine nodes' faults and one more.
    four_or_more = 1 - exp(-7 / 9) * (1 + 7 / 9 + (7 / 9) ** 2 / 2 + (7 / 9) ** 3 / 6)
    three_or_more = 1 - exp(-8 / 9) * (1 + 8 / 9 + (8 / 9) ** 2 / 2)
    q_values = {row["node"]: row["q_value"] for row in result.table().rows}
    assert [q_values[f"n{n}"] for n in range(4)] == pytest.approx(
        [four_or_more * 10 / 1, three_or_more * 10 / 3, three_or_more * 10 / 3, 1]
    )
    # The worst node's own chance is 0.8%, and among ten nodes that is no flag.
    assert not any(row["flagged"] for row in result.table().rows)


def test_mttf_has_a_poisson_interval_and_checkpoints_their_cost(result):
    one_node = result.table("mttf").rows[0]
    # In 500 node-days. The exact 95% limits of a count of 10 are 4.795 and 18.39.
    days = [one_node[f"mttf_s{end}"] / 86400 for end in ("_low", "", "_high")]
    assert days == pytest.approx([500 / 18.39, 50, 500 / 4.795], rel=1e-3)
    # A checkpoint a day takes 1% of the time, and so does redoing half a day in fifty.
    assert one_node["checkpoint_interval_s"] == pytest.approx(86400)
    assert one_node["lost_time_share"] == pytest.approx(0.02)


@pytest.mark.parametrize(("time", "weeks"), [("7-00:00:00", 1), ("3-12:00:00", 0.5)])
def test_a_job_risks_a_fault_for_as_long_as_it_runs(fleet, time, weeks):
    rows = fleet.place(time=time).table("nodes").rows
    assert len(rows) == 10
    assert [row["job_loss_probability"] for row in rows] == pytest.approx(
        [1 - (1 - row["fault_probability"]) ** weeks for row in rows]
    )


def test_a_failure_ratio_is_shrunk_and_has_a_gamma_interval(workspace):
    jobs = [job(n, n, nodes=["a"], state="FAILED" if n < 6 else "COMPLETED") for n in range(20)]
    load(workspace, jobs=jobs)
    (row,) = workspace.nodes().table().rows
    found = [row[f"failure_ratio{end}"] for end in ("_low", "", "_high")]
    # Six failures and four more. Chi-squared with 20 degrees lies between 9.591 and 34.17.
    assert [ratio * (row["expected_failures"] + 4) for ratio in found] == pytest.approx(
        [9.591 / 2, 10, 34.17 / 2], rel=1e-3
    )
