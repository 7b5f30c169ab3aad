"""The workload has the shape of a real one."""

from collections import Counter, defaultdict
from itertools import pairwise
from statistics import mean, median

from simulator.slurm_text import seconds, tres


def test_the_cluster_is_busy_and_jobs_wait(jobs, truth):
    capacity = truth.totals.gpus * (truth.ended_at - truth.started_at).days * 24
    assert 0.6 < sum(job.gpus * job.hours for job in jobs) / capacity < 0.8
    waits = [(job.start - job.submit).total_seconds() for job in jobs if job.start]
    assert mean(wait < 60 for wait in waits) > 0.2
    assert mean(wait > 3600 for wait in waits) > 0.1


def test_submissions_follow_the_day_and_the_week(jobs):
    hours = Counter(job.submit.hour for job in jobs)
    days = Counter(job.submit.weekday() for job in jobs)
    assert hours[13] + hours[14] + hours[15] > 2 * (hours[2] + hours[3] + hours[4])
    assert days[1] + days[2] > 1.5 * (days[5] + days[6])


def test_a_tenth_of_the_users_submit_half_of_the_jobs(jobs):
    counts = sorted(Counter(job.user for job in jobs).values(), reverse=True)
    assert sum(counts[: len(counts) // 10]) > len(jobs) / 2


def test_everything_is_labelled_simulated(jobs, events):
    assert {job.row["Cluster"] for job in jobs} == {e["Cluster"] for e in events} == {"simulated"}


def test_there_are_jobs_of_every_sort(jobs, nodes):
    assert len({job.state for job in jobs}) == 9
    assert any(job.state == "CANCELLED" and not job.start for job in jobs)
    assert any(len(job.nodes) > 1 for job in jobs)
    assert any(job.start and not job.gpus for job in jobs)
    assert len({node["AvailableFeatures"] for node in nodes.values()}) == 6


def test_failures_are_common_and_mostly_early(jobs):
    assert 0.15 < mean(job.failed for job in jobs) < 0.25
    assert 0.6 < mean(job.hours <= 0.1 for job in jobs if job.state == "FAILED") < 0.92


def test_failed_jobs_hold_as_many_gpu_hours_as_in_real_traces(jobs):
    failed = sum(job.gpus * job.hours for job in jobs if job.failed)
    assert 0.12 < failed / sum(job.gpus * job.hours for job in jobs) < 0.26


def test_some_scripts_outlive_a_step_that_ran_out_of_memory(jobs):
    states = {job.state for job in jobs if any(s["State"] == "OUT_OF_MEMORY" for s in job.steps)}
    assert states == {"OUT_OF_MEMORY", "FAILED", "COMPLETED"}


def test_work_is_spread_over_tasks_and_nodes_in_several_ways(jobs):
    def kib(text):
        return int(text.removesuffix("K"))

    ways = Counter()
    for job in jobs:
        if job.steps and (step := job.steps[-1])["MaxRSS"]:
            tasks, total = int(step["NTasks"]), kib(tres(step["TRESUsageInTot"])["mem"])
            assert kib(step["MaxRSS"]) <= total <= kib(step["MaxRSS"]) * tasks
            ways["tasks on one node"] += tasks > len(job.nodes) == 1
            ways["one node reported"] += len(job.nodes) > int(step["NNodes"])
            ways["uneven"] += total < 0.8 * kib(step["MaxRSS"]) * tasks
    assert min(ways.values()) >= 20


def test_siblings_fail_together(jobs):
    pairs = [(a, b) for a, b in pairwise(jobs) if a.id.split("_")[0] == b.id.split("_")[0]]
    assert mean(b.failed for a, b in pairs if a.failed) > 0.6
    assert mean(b.failed for a, b in pairs if not a.failed) < 0.15


def test_recurring_jobs_are_alike_fail_in_streaks_and_ask_for_too_long(jobs):
    kinds = defaultdict(list)
    for job in jobs:
        if "_" not in job.id:
            kinds[job.user, job.name].append(job)
    pairs = [pair for runs in kinds.values() for pair in pairwise(runs)]
    after_failure = mean(b.failed for a, b in pairs if a.failed)
    assert after_failure > 3 * mean(b.failed for a, b in pairs if not a.failed)
    completed = [(a, b) for a, b in pairs if a.state == b.state == "COMPLETED"]
    assert mean(0.5 < a.hours / b.hours < 2 for a, b in completed) > 0.9
    assert median(a.hours * 3600 / seconds(a.row["Timelimit"]) for a, _ in completed) < 0.4
