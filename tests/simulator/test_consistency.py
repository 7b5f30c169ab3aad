"""The files describe something that a real cluster could have done."""

from collections import Counter, defaultdict
from itertools import accumulate, pairwise

import pytest
from simulator.slurm_text import instant, read_jobs, read_nodes, rows, seconds, tres

from nodewise.simulator import simulate


def by_node(jobs):
    hosted = defaultdict(list)
    for job in jobs:
        for node in job.nodes:
            hosted[node].append(job)
    return hosted


def assert_within_capacity(jobs, nodes, now):
    for node, hosted in by_node(jobs).items():
        for resource in ("gpus", "cores", "mem_gib"):
            changes = []
            for job in hosted:
                held = getattr(job, resource) / len(job.nodes)
                changes += [(job.start, held), (job.end or now, -held)]
            peak = max(accumulate(change for _, change in sorted(changes)))
            assert peak <= nodes[node][resource], (node, resource)


def assert_outages_respected(jobs, events, now):
    hosted = by_node(jobs)
    for event in events:
        start, end = instant(event["TimeStart"]), instant(event["TimeEnd"]) or now
        for job in hosted[event["NodeName"]]:
            assert not start <= job.start < end
            if event["State"] == "DOWN":
                assert (job.end or now) <= start or job.start >= end


def assert_times_in_order(jobs, truth):
    for job in jobs:
        times = [truth.started_at, job.submit, job.start, job.end, truth.ended_at]
        known = [time for time in times if time]
        assert known == sorted(known)
        span = ((job.end or truth.ended_at) - job.start).total_seconds() if job.start else 0
        assert seconds(job.row["Elapsed"]) == span <= seconds(job.row["Timelimit"]) + 30


def test_no_node_is_oversubscribed(jobs, nodes, truth):
    assert_within_capacity(jobs, nodes, truth.ended_at)


def test_nothing_runs_on_a_node_that_is_down(jobs, events, truth):
    assert_outages_respected(jobs, events, truth.ended_at)


def test_times_are_in_order(jobs, truth):
    assert_times_in_order(jobs, truth)


@pytest.mark.parametrize(
    "size",
    [
        {"jobs": 1},
        {"jobs": 60, "nodes": 2, "days": 1},
        {"jobs": 1500, "nodes": 5, "days": 2, "bad_nodes": 4},
        {"jobs": 1500, "nodes": 37, "seed": 3},
        {"jobs": 300, "days": 400},
    ],
    ids=str,
)
def test_odd_sizes_hold_together(tmp_path, size):
    simulation = simulate(tmp_path, **size)
    jobs, truth = read_jobs(simulation.jobs_file), simulation.truth
    assert len(jobs) == truth.totals.attempts > 0
    assert_within_capacity(jobs, read_nodes(simulation.nodes_file), truth.ended_at)
    assert_outages_respected(jobs, rows(simulation.events_file), truth.ended_at)
    assert_times_in_order(jobs, truth)


def test_totals_match_the_text(jobs, nodes, events, truth):
    totals = truth.totals
    assert Counter(job.state for job in jobs) == totals.attempts_by_state
    assert sum(job.gpus * job.hours for job in jobs) == pytest.approx(totals.gpu_hours)
    assert sum(job.cores * job.hours for job in jobs) == pytest.approx(totals.core_hours)
    failed = sum(job.gpus * job.hours for job in jobs if job.state == "FAILED")
    assert failed == pytest.approx(totals.gpu_hours_by_state["FAILED"])
    assert len({job.user for job in jobs}) == totals.users
    assert (len(nodes), len(events)) == (totals.nodes, totals.node_events)
    assert sum(node["gpus"] for node in nodes.values()) == totals.gpus


def test_an_id_repeats_only_for_a_requeue_after_node_failure(jobs):
    attempts = defaultdict(list)
    for job in jobs:
        attempts[job.row["JobIDRaw"]].append(job)
    requeues = [pair for each in attempts.values() for pair in pairwise(each)]
    assert requeues
    for first, second in requeues:
        assert (first.state, first.id) == ("NODE_FAIL", second.id)
        assert first.submit < second.submit == first.end


def test_jobs_fit_their_nodes_and_the_inventory_shows_the_running_ones(jobs, nodes):
    for name, hosted in by_node(jobs).items():
        assert {job.row["Partition"] for job in hosted} == {nodes[name]["Partitions"]}
        assert all(len(job.nodes) == int(job.row["NNodes"]) for job in hosted)
        running = [job.cores / len(job.nodes) for job in hosted if job.state == "RUNNING"]
        assert sum(running) == int(nodes[name]["CPUAlloc"])


def test_jobstats_agrees_with_the_job_and_its_steps(jobs):
    summarised = [job for job in jobs[::10] if job.jobstats]
    assert len(summarised) > 0.6 * sum(job.gpus > 0 for job in jobs[::10])
    for job in summarised:
        assert (job.jobstats["gpus"], list(job.jobstats["nodes"])) == (job.gpus, job.nodes)
        usage = tres(job.steps[-1]["TRESUsageInTot"])
        step_gpus = job.gpus * int(job.steps[-1]["NNodes"]) / len(job.nodes)
        for node in job.jobstats["nodes"].values():
            assert node["used_memory"] <= node["total_memory"]
            assert node["gpu_used_memory"]["0"] <= node["gpu_total_memory"]["0"]
            assert node["gpu_utilization"]["0"] - 0.1 <= int(usage["gres/gpuutil"]) / step_gpus


def test_only_batch_jobs_that_started_have_a_batch_step(jobs):
    for job in jobs:
        interactive = job.name in ("bash", "interactive", "sys/dashboard/sys/jupyter")
        has_batch = any(step["JobID"].endswith(".batch") for step in job.steps)
        assert bool(job.steps) == bool(job.start)
        assert has_batch == (bool(job.start) and not interactive)
