"""The edges and weights of the manual's definitions, against values worked out by hand."""

import pytest

from nodewise import Selection
from support.records import GIB, at, job, load


def test_a_window_holds_its_start_and_not_its_end(workspace):
    jobs = [
        job("ends at the start", 9, 1),
        job("an instant at the start", 10, 0),
        job("ends at the end", 19, 1),
        job("starts at the end", 20, 1),
    ]
    load(workspace, jobs=jobs)
    listed = workspace.jobs(Selection(since=at(10), until=at(20))).table().rows
    assert {row["job_id"] for row in listed} == {"an instant at the start", "ends at the end"}


def test_each_state_has_its_outcome_and_only_ended_jobs_are_in_a_rate(workspace):
    failed = ["FAILED", "OUT_OF_MEMORY", "NODE_FAIL", "BOOT_FAIL", "DEADLINE", "INTERRUPTED"]
    states = [*failed, "COMPLETED", "COMPLETED", "TIMEOUT", "CANCELLED", "PREEMPTED", "REQUEUED"]
    running = job("r", state="RUNNING", ended_at=None, observed_at=at(1))
    load(workspace, jobs=[running, *(job(n, state=state) for n, state in enumerate(states))])
    ledger = {row["outcome"]: row["gpu_hours"] for row in workspace.waste().table("ledger").rows}
    assert ledger == {
        "failed": 6, "completed": 2, "timed_out": 1, "cancelled": 1, "other": 2, "running": 1,
    }  # fmt: skip
    study = workspace.failures().figures
    assert workspace.overview().figures["failure_rate"] == study["failure_rate"] == 6 / 12
    assert study["timeout_rate"] == pytest.approx(1 / 12)
    assert study["failed_or_timed_out_rate"] == pytest.approx(7 / 9)


def test_cores_used_beyond_an_allocation_do_not_offset_idle_ones(workspace):
    on_cores = {"gpus": 0.0, "cpus": 4.0}
    jobs = [job(1, cpu_used_s=8 * 3600.0, **on_cores), job(2, cpu_used_s=3600.0, **on_cores)]
    load(workspace, jobs=jobs)
    figures = workspace.waste().figures
    assert (figures["busy_core_hours"], figures["idle_core_hours"]) == pytest.approx((4 + 1, 3))


def test_a_large_gpu_weighs_more_in_vram_efficiency(workspace):
    large = job(1, gpu_model="h100", gpu_mem_peak_bytes=60 * GIB)
    load(workspace, jobs=[large, job(2, hours=2, gpu_model="t4", gpu_mem_peak_bytes=4 * GIB)])
    efficiency = workspace.vram().figures["allocated_vram_efficiency"]
    assert efficiency == pytest.approx((80 * 0.75 + 32 * 0.25) / (80 + 32))


def test_where_each_vram_band_ends(workspace):
    bands = {9: "very low", 10: "low", 29: "low", 30: "good", 69: "good", 70: "excellent"}
    size = {"gpu_mem_total_bytes": 100 * GIB}
    load(workspace, jobs=[job(used, gpu_mem_peak_bytes=used * GIB, **size) for used in bands])
    rows = workspace.sql("SELECT job_id, vram_band FROM job_metrics").rows
    assert {int(row["job_id"]): row["vram_band"] for row in rows} == bands


def test_the_quantiles_and_the_sum_of_waits(workspace):
    load(workspace, jobs=[job(hours, hours, submitted_at=at(0)) for hours in (1, 2, 3, 4, 14)])
    figures = workspace.queue().figures
    # The 90th percentile lies six tenths of the way from the fourth wait to the fifth.
    hours = [figures[f"{name}_wait_s"] / 3600 for name in ("median", "p90", "mean", "max")]
    assert hours == pytest.approx([3, 10, 4.8, 14])
    assert figures["wait_hours"] == pytest.approx(24)


def test_a_ratio_of_failure_rates_has_katzs_interval(workspace):
    jobs = [
        job(f"{gpus}-{n}", gpus=gpus, state="FAILED" if n < failed else "COMPLETED")
        for gpus, failed, ended in ((1.0, 10, 20), (0.0, 5, 25))
        for n in range(ended)
    ]
    load(workspace, jobs=jobs)
    figures = workspace.failures().figures
    # exp(1.96 * sqrt(1/10 - 1/20 + 1/5 - 1/25)) is 2.4551.
    found = [figures[f"ml_failure_ratio{end}"] for end in ("_low", "", "_high")]
    assert found == pytest.approx([2.5 / 2.4551, 2.5, 2.5 * 2.4551], rel=1e-4)


def test_a_retry_loop_is_eight_tries_at_most_two_hours_apart(workspace):
    users = {"just enough": (8, 2), "too few": (7, 2), "too slow": (8, 2.01)}
    jobs = [
        job(f"{user}{n}", n * (1 + pause), user_name=user, job_name="train", state="FAILED")
        for user, (tries, pause) in users.items()
        for n in range(tries)
    ]
    load(workspace, jobs=jobs)
    loops = workspace.failures().table("retry_loops").rows
    assert [(loop["user_name"], loop["tries"]) for loop in loops] == [("just enough", 8)]


def test_advice_rounds_each_amount_up(workspace):
    request = {"job_name": "fit", "time_limit_s": 36000.0, "mem_bytes": 64 * GIB, "cpus": 16.0}
    use = {"hours": 1.05, "mem_peak_bytes": int(5.1 * GIB), "cpu_used_s": 2.1 * 1.05 * 3600}
    shape = {"node_count": 1, "step_tasks": 1}
    load(workspace, jobs=[job(n, 12 * n, **shape, **request, **use) for n in range(12)])
    (advised,) = workspace.advice().table("advice").rows
    # Twice the use is 10.2 GiB, 4.2 cores, and 2:06 hours, to which 15 minutes are added.
    options = ("--ntasks=1", "--cpus-per-task=5", "--mem=11G", "--time=02:30:00")
    assert advised["sbatch"].split("\n") == [f"#SBATCH {option}" for option in options]
