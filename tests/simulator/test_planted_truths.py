"""Each planted truth can be found in the text."""

from collections import Counter, defaultdict
from datetime import timedelta
from itertools import pairwise
from statistics import mean

import pytest
from simulator.slurm_text import instant, tres


def top(scores, count):
    return tuple(sorted(user for user, _ in scores.most_common(count)))


def excess_failure_rate(jobs, selected):
    """How much more often the selected jobs fail than the same users' jobs of the same name."""
    outcomes = defaultdict(list)
    for job in jobs:
        if job.start:
            outcomes[job.user, job.name].append(job.failed)
    usual = {kind: sum(failed) / len(failed) for kind, failed in outcomes.items()}
    return mean(job.failed - usual[job.user, job.name] for job in selected)


def test_bad_nodes_fail_anybodys_jobs_once_they_turn_bad(jobs, truth):
    assert len({bad.since for bad in truth.bad_nodes}) > 1
    for bad in truth.bad_nodes:
        hosted = [job for job in jobs if bad.node in job.nodes]
        assert excess_failure_rate(jobs, [job for job in hosted if job.start >= bad.since]) > 0.06
        if before := [job for job in hosted if job.start < bad.since]:
            assert excess_failure_rate(jobs, before) < 0.05


def test_the_innocent_node_only_looks_bad(jobs, truth):
    hosted = [job for job in jobs if truth.innocent_node in job.nodes]
    others = [job for job in hosted if job.user != truth.failing_user]
    assert truth.innocent_node not in truth.bad_node_names
    assert mean(job.failed for job in hosted) > 2 * mean(job.failed for job in jobs)
    assert excess_failure_rate(jobs, others) < 0.05


def test_idlers_hold_the_most_hours_under_fifteen_percent(jobs, truth):
    idle_hours = Counter()
    for job in jobs:
        if job.hours > 0.5 and job.jobstats:
            use = job.jobstats["nodes"][job.nodes[0]]["gpu_utilization"]["0"]
            idle_hours[job.user] += job.gpus * job.hours * (use < 15)
    assert top(idle_hours, len(truth.gpu_idlers)) == truth.gpu_idlers
    assert sum(hours > 0 for hours in idle_hours.values()) > 20


@pytest.mark.parametrize(
    ("resource", "planted"), [("mem_gib", "ram_hoarders"), ("cores", "core_hoarders")]
)
def test_hoarders_strand_the_most_gpus(jobs, nodes, truth, resource, planted):
    stranded = Counter()
    for job in jobs:
        if job.gpus:
            node = nodes[job.nodes[0]]
            excess = getattr(job, resource) / node[resource] - job.gpus / node["gpus"]
            stranded[job.user] += max(0, excess) * node["gpus"] * job.hours
    assert top(stranded, 2) == getattr(truth, planted)


def test_unmeasured_users_have_gpu_jobs_and_no_telemetry(jobs, truth):
    for user in truth.unmeasured_users:
        own = [job for job in jobs if job.user == user and job.gpus]
        assert len(own) > 20
        assert not any(job.row["AdminComment"] for job in own)
        assert {step["TRESUsageInTot"] for job in own for step in job.steps} == {"energy=0"}


def test_retry_loops_repeat_one_failure(jobs, truth):
    by_id = {job.id: job for job in jobs}
    assert truth.retry_loops
    for loop in truth.retry_loops:
        tries = [by_id[job_id] for job_id in loop.job_ids]
        assert len(tries) >= 10
        assert {(job.user, job.name, job.state) for job in tries} == {
            (loop.user, loop.job_name, "FAILED")
        }
        assert len({job.row["ExitCode"] for job in tries}) == 1
        assert all(first.end < second.submit for first, second in pairwise(tries))


def test_bursts_hit_more_users_than_any_other_hour(jobs, truth):
    failed = [job for job in jobs if job.state == "FAILED"]
    ordinary, in_burst = defaultdict(set), defaultdict(set)
    for job in failed:
        for burst in truth.failure_bursts:
            if burst.started_at <= job.end <= burst.ended_at + timedelta(minutes=10):
                in_burst[burst].add(job.user)
                break
        else:
            ordinary[job.end.date(), job.end.hour].add(job.user)
    assert set(in_burst) == set(truth.failure_bursts)
    assert min(map(len, in_burst.values())) > max(map(len, ordinary.values()))


def test_idle_running_jobs_are_exactly_those_at_zero(jobs, truth):
    at_zero = {
        job.id
        for job in jobs
        if job.state == "RUNNING"
        and tres(job.steps[-1]["TRESUsageInTot"]).get("gres/gpuutil") == "0"
    }
    assert at_zero == set(truth.idle_running_jobs)
    assert len(at_zero) >= 2


def test_events_hold_maintenance_faults_and_nodes_still_down(events, nodes, truth):
    faults = Counter(e["NodeName"] for e in events if "maintenance" not in e["Reason"])
    on_bad = sum(faults[node] for node in truth.bad_node_names)
    on_healthy = faults.total() - on_bad
    assert len(events) > faults.total()
    assert on_bad / len(truth.bad_nodes) > 3 * on_healthy / len(nodes) > 0
    still_down = {
        e["NodeName"] for e in events if e["State"] == "DOWN" and not instant(e["TimeEnd"])
    }
    assert still_down == {name for name, node in nodes.items() if node["State"] == "DOWN"}
    assert still_down == set(truth.nodes_down_at_end) != set()
