import csv
from collections import defaultdict

import pytest

from nodewise import Selection
from support.needs import trace
from support.records import at, job


def node(name, **columns):
    return {"node": name, "gpu_model": "a100", "gpus": 4.0, "cpus": 32.0, **columns}


def event(name, start, end, reason="GPU fell off the bus", category="DOWN", **columns):
    return {"node": name, "started_at": at(start), "ended_at": end and at(end),
            "category": category, "reason": reason, **columns}  # fmt: skip


@pytest.fixture(scope="module")
def cluster(loaded):
    """Twenty hours. n2 is first seen at hour 10, and n3 never."""
    return loaded(
        nodes=[
            node("n1", partitions=["a"]),
            node("n2", partitions=["b"]),
            node("n3", gpu_model="v100", gpus=2.0),
        ],
        jobs=[
            job(1, 0, 6, gpus=2.0, nodes=["n1"], partition_name="a"),
            job(2, 10, 10, gpus=2.0, nodes=["n1", "n2"], partition_name="b", user_name="ub"),
            job(3, 0, 1, nodes=["elsewhere"]),
        ],
        node_events=[
            event("n1", 4, 8, category="DRAIN"),
            event("n1", 5, 6),
            event("n1", 7, 9),
            event("n2", 18, None),
            event("n2", 12, 12, category="XID", xid=79),
            event(None, 0, 20, "Cluster registered"),
        ],
    )


def per_node(result):
    parts = ("capacity", "allocated", "down", "unallocated")
    rows = result.table("node_capacity").rows
    return {row["node"]: [row[f"{part}_gpu_hours"] for part in parts] for row in rows}


def test_down_is_the_union_of_events_less_the_hours_allocated_meanwhile(cluster):
    result = cluster.waste()
    assert per_node(result) == {
        "n1": pytest.approx([80, 22, 5 * 4 - 2 * 2, 42]),
        "n2": pytest.approx([40, 10, 2 * 4 - 2, 24]),
        "n3": pytest.approx([40, 0, 0, 40]),
    }
    assert result.figures["down_cost"] == pytest.approx(22 * 2.5)
    assert result.figures["unallocated_gpu_hours"] == pytest.approx(106)
    assert result.figures["down_core_hours"] == pytest.approx(5 * 32 - 2 * 4 + 2 * 32 - 2 * 2)
    assert any("1 GPU-hours of jobs on 1 node" in note for note in result.notes)


def test_a_window_cuts_capacity_events_and_jobs_alike(cluster):
    result = cluster.waste(Selection(since=at(5), until=at(8)))
    assert per_node(result) == {
        "n1": pytest.approx([12, 2, 10, 0]),
        "n3": pytest.approx([6, 0, 0, 6]),
    }


def test_a_partition_counts_every_job_on_its_nodes(cluster):
    assert per_node(cluster.waste(Selection(partition="a"))) == {
        "n1": pytest.approx([80, 22, 16, 42])
    }


def test_nodes_that_ran_nothing_still_have_capacity(cluster):
    assert cluster.waste(Selection(gpu_model="v100")).figures[
        "unallocated_gpu_hours"
    ] == pytest.approx(40)


def test_a_user_has_no_capacity(cluster):
    result = cluster.waste(Selection(user="ub"))
    assert result.figures["unallocated_gpu_hours"] is None
    assert not {"capacity", "underused_nodes"} & set(result.tables)


def test_what_the_sources_cannot_tell_is_unknown(loaded):
    figures = loaded(nodes=[node("n1")], jobs=[job(1, hours=5)]).waste().figures
    assert figures["capacity_gpu_hours"] == pytest.approx(20)
    assert figures["down_gpu_hours"] is None
    assert figures["unallocated_gpu_hours"] is None


def test_events_long_before_the_jobs_do_not_make_capacity_unallocated(loaded):
    workspace = loaded(
        nodes=[node("n1")],
        jobs=[job(1, hours=5, nodes=["n1"])],
        node_events=[event("n1", -900, -800)],
    )
    assert per_node(workspace.waste()) == {"n1": pytest.approx([20, 5, 0, 15])}


@pytest.fixture(scope="module")
def idle_nodes(loaded):
    def five(name, use=0.1, hours=1, count=5, **columns):
        return [
            job(f"{name}-{columns.get('state')}-{use}-{n}", n, hours, nodes=[name], gpu_util=use,
                **columns)
            for n in range(count)
        ]  # fmt: skip

    return loaded(
        nodes=[node("drained", state="IDLE+DRAIN"), node("asleep", state="IDLE+POWERED_DOWN")],
        jobs=[
            *five("quiet", hours=10),
            *five("serviced", hours=9),
            *five("faulty", hours=8),
            *five("drained", hours=7),
            *five("asleep", hours=6),
            *five("failing", hours=5, state="FAILED"),
            *five("lost", hours=4, count=4),
            *five("lost", hours=4, count=1, state="NODE_FAIL"),
            *five("dark", hours=3),
            *five("dark", use=None, hours=50, count=1),
            *five("flaky", count=6),
            *five("flaky", count=4, state="FAILED"),
            *five("few", count=4),
            *five("unmeasured", use=None),
            *five("borderline", use=0.15),
            # Most of its jobs idle, but most of its hours are busy.
            *five("weighted", use=0.0),
            *five("weighted", use=0.9, hours=20, count=1),
        ],
        node_events=[
            event("serviced", 1, 2, "Scheduled maintenance"),
            event("quiet", 1, 1, "Graphics engine exception", "XID", xid=13),
            event("faulty", 1, 2),
        ],
    )


def test_underused_nodes_are_ranked_by_saving_with_a_verdict(idle_nodes):
    result = idle_nodes.waste()
    rows = result.table("underused_nodes").rows
    assert [(row["node"], row["reason"]) for row in rows] == [
        ("quiet", ""),
        ("serviced", ""),
        ("faulty", "1 unplanned event"),
        ("drained", "state IDLE+DRAIN"),
        ("asleep", ""),
        ("failing", "100% of jobs failed"),
        ("lost", "1 job lost with the node"),
        ("dark", "most hours unmeasured"),
        ("flaky", "40% of jobs failed"),
    ]
    assert all((row["verdict"] == "safe to reclaim") == (not row["reason"]) for row in rows)
    assert [row["saving_cost"] for row in rows] == pytest.approx(
        [5 * hours * 0.9 * 2.5 for hours in range(10, 1, -1)]
    )
    assert (result.figures["judged_nodes"], result.figures["reclaimable_nodes"]) == (11, 3)


def test_a_node_can_be_selected_and_repriced(idle_nodes):
    (row,) = idle_nodes.waste(Selection(node="quiet"), gpu_price=1).table("underused_nodes").rows
    assert row["saving_cost"] == pytest.approx(45)


def test_pai_instances_and_sensors_alone_give_underused_nodes(workspace):
    folder = trace("pai2020/all-tables")

    def rows(name):
        header = (folder.parent / "headers" / f"{name}.header").read_text().strip().split(",")
        return list(csv.DictReader((folder / f"{name}.csv").read_text().splitlines(), header))

    sensors = {row["worker_name"]: row for row in rows("pai_sensor_table")}
    machines = defaultdict(list)
    for row in rows("pai_instance_table"):
        sensor = sensors[row["worker_name"]]
        if sensor["gpu_name"] and sensor["gpu_wrk_util"]:
            hours = (float(row["end_time"]) - float(row["start_time"])) / 3600
            machines[row["machine"]].append((hours, min(float(sensor["gpu_wrk_util"]) / 100, 1)))
    savings = {
        name: 2.5 * sum(hours * (1 - use) for hours, use in runs)
        for name, runs in machines.items()
        if len(runs) >= 5 and sum(hours * (use - 0.15) for hours, use in runs) < 0
    }

    workspace.ingest(folder / "pai_instance_table.csv", folder / "pai_sensor_table.csv")
    result = workspace.waste()
    found = {row["node"]: row["saving_cost"] for row in result.table("underused_nodes").rows}
    assert savings
    assert found == pytest.approx(savings)
    assert any("GPU count" in note and "assumed" in note for note in result.notes)


def test_a_node_that_is_not_there_yet_is_no_capacity(loaded):
    workspace = loaded(
        nodes=[node("n1"), node("ordered", state="FUTURE"), node("late")],
        jobs=[job(1, 0, 10, nodes=["n1"])],
        node_events=[event("late", 0, 6, "future", "FUTURE")],
    )
    assert per_node(workspace.waste()) == {
        "n1": pytest.approx([40, 10, 0, 30]),
        "late": pytest.approx([16, 0, 0, 16]),
    }


def test_failures_after_the_window_do_not_make_a_node_suspect(loaded):
    idle = {"nodes": ["n1"], "gpu_util": 0.01}
    done = [job(n, n, **idle) for n in range(5)]
    siblings = [job(f"50_{n}", 6, state="FAILED", **idle) for n in range(6)]
    later = [job(60 + n, 8, 20, state="FAILED", **idle) for n in range(6)]
    result = loaded(jobs=[*done, *siblings, *later]).waste(until=at(10))
    assert result.table("underused_nodes").rows[0]["verdict"] == "safe to reclaim"
