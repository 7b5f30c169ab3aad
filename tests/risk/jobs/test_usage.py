import numpy as np
import pytest

from nodewise import Selection
from support.records import at, job


def telemetry(name, start, uses):
    return [
        {
            "job_id": str(name),
            "submitted_at": at(start),
            "started_at": at(start + hour),
            "interval_s": 3600.0,
            "covered_s": 3600.0,
            "gpu_util": float(use),
            "gpu_util_peak": float(use),
        }
        for hour, use in enumerate(uses)
    ]


def finished(idle_from_hour):
    """Jobs of 2.5 hours. One that fails has idle GPUs from that hour on."""
    random, jobs, usage = np.random.default_rng(0), [], []
    for number in range(600):
        fails, uses = random.random() < 0.3, random.uniform(0.5, 0.9, 3)
        if fails:
            uses[idle_from_hour:] /= 10
        jobs.append(job(number, number, 2.5, state="FAILED" if fails else "COMPLETED"))
        usage += telemetry(number, number, uses)
    return jobs, usage


@pytest.fixture(scope="module")
def live(loaded):
    jobs, usage = finished(0)
    for name, use in (("idle", 0.06), ("busy", 0.7), ("unmeasured", None)):
        jobs.append(job(name, 700, state="RUNNING", ended_at=None, observed_at=at(702)))
        # The third interval lies after the end of the data.
        usage += telemetry(name, 700, [use, use, 0.0] if use else [])
    return loaded(jobs=jobs, job_usage=usage)


def test_running_jobs_are_scored_from_telemetry_so_far(live):
    result = live.running()
    idle, busy = result.table().rows
    assert [result.figures[f"{key}_jobs"] for key in ("running", "sampled", "risky")] == [3, 2, 1]
    assert (idle["job_id"], busy["mean_util"]) == ("idle", pytest.approx(0.7))
    assert busy["failure_probability"] < 0.1 < 0.9 < idle["failure_probability"]
    assert busy["anomaly_score"] < 0.5 < 0.95 < idle["anomaly_score"]
    assert result.figures["roc_auc"] > 0.95


def test_early_on_there_is_no_probability(live):
    result = live.running(Selection(until=at(10.2)))
    assert {(row["job_id"], row["failure_probability"]) for row in result.table().rows} == {
        ("8", None),
        ("9", None),
    }


def test_the_interval_in_which_a_job_ended_is_never_seen(loaded):
    at_the_end, never = (
        loaded(jobs=jobs, job_usage=usage).backtest_jobs(protocol="running").figures
        for jobs, usage in (finished(2), finished(3))
    )
    assert at_the_end == never
    assert never["test_jobs"] == 2 * 180


def test_random_rows_flatter_a_model_that_only_recognises_siblings(loaded):
    random, jobs = np.random.default_rng(0), []
    for family in range(150):
        state = "FAILED" if random.random() < 0.4 else "COMPLETED"
        usage = {"cpus_busy": random.uniform(1, 8), "gpu_util": random.random()}
        usage |= {"mem_peak_bytes": int(random.integers(1e9)), "task_role": "worker"}
        jobs += [job(f"{family}_{task}", family, state=state, **usage) for task in range(12)]
    result = loaded(jobs=jobs).backtest_jobs(protocol="published")
    assert result.figures["hindsight_roc_auc"] > 0.9
    assert result.figures["roc_auc"] < 0.7
    assert result.figures["hindsight_test_jobs"] == 360
    assert len(result.table("random_folds")) == 5
    assert "hindsight" in result.title
    flagged = [j["cpus_busy"] > 4 or j["gpu_util"] > 0.8 for j in jobs[105 * 12 :]]
    rule = next(row for row in result.table("scores").rows if row["predictor"] == "published rule")
    assert rule["true_positives"] + rule["false_positives"] == sum(flagged)


def test_running_leads_with_idle_gpus_and_unmeasured_ones_are_not_idle(loaded):
    now = {"state": "RUNNING", "ended_at": None, "observed_at": at(5), "elapsed_s": 18000.0}
    unmeasured = job("unmeasured", **now)
    going = [
        job("stalled", gpus=4.0, gpu_util=0.4, gpu_idle_s=7200.0, **now),
        job("pausing", gpu_util=0.9, gpu_idle_s=60.0, **now),
    ]
    result = loaded(jobs=[unmeasured, *going]).running()
    assert (result.figures["idle_jobs"], result.figures["idle_gpus"]) == (1, 4)
    assert "Job stalled has left 4 GPUs idle for 2 h" in result.summary[0]
    assert [row["job_id"] for row in result.table("idle").rows] == ["stalled"]
    assert loaded(jobs=[unmeasured]).running().figures["idle_gpus"] is None
