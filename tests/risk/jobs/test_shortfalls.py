"""A job that asks for less than its kind's completed runs took will probably fail."""

import csv

import numpy as np
import pytest

from nodewise.risk.jobs.history import KIND_RUNS, shortfalls
from support.alerts import found
from support.records import GIB, at, job

USUAL = {"job_name": "a", "time_limit_s": 14400.0, "mem_bytes": 16 * GIB}


def runs(count, **columns):
    usual = USUAL | {"mem_peak_bytes": 10 * GIB} | columns
    return [job(n, 3 * n, 2, **usual) for n in range(count)]


def test_it_matches_a_plain_count_of_what_had_ended():
    random, size = np.random.default_rng(0), 600
    submit_s, run_s = np.arange(size) * 10.0, random.integers(40, 200, size) + 0.0
    jobs = {"submit_s": submit_s, "end_s": submit_s + run_s, "run_s": run_s}
    jobs |= {"label": random.choice([0, 0, 1, np.nan], size)}
    jobs |= {"time_limit_s": random.choice([45.0, 300, 300, 300, np.nan], size)}
    jobs["time_limit_s"][jobs["label"] == 0] = 300
    jobs |= dict.fromkeys(("gpus", "cpus", "node_count"), np.ones(size))
    jobs |= dict.fromkeys(("mem_bytes", "mem_peak_bytes"), np.full(size, np.nan))
    kind, expected = random.integers(-1, 3, size), []
    for n in range(size):
        known = (kind == kind[n]) & (jobs["label"] == 0) & (jobs["end_s"] < submit_s[n])
        latest = run_s[known][np.argsort(jobs["end_s"][known], kind="stable")][-KIND_RUNS:]
        expected.append(kind[n] >= 0 and len(latest) >= 5 and jobs["time_limit_s"][n] < min(latest))
    said = shortfalls(jobs, kind, np.arange(size))
    assert sum(expected) > 5
    assert said["short_of_time"].tolist() == expected
    assert not said["short_of_memory"].any()


@pytest.mark.parametrize(
    ("options", "way"),
    [
        ("-J a -G 1 -t 119", "TIMEOUT"),
        ("-J a -G 2 -t 10", "TIMEOUT"),
        ("-J a -G 1 --mem 9G", "OUT_OF_MEMORY"),
        ("-J a -G 1 -t 120 --mem 10G", None),
        ("-J a -G 4 -t 60", None),
        ("-J a -G 2 -N 2 --mem 6G", None),
        ("-J b -G 1 -t 1 --mem 1G", None),
    ],
)
def test_the_probability_follows(loaded, options, way):
    result = loaded(jobs=runs(8)).predict(options=options, user="ua")
    figures = result.figures
    assert (figures["failure_probability"] >= 0.9, figures["likeliest_failure"]) == (bool(way), way)
    why = sum(row["shap_score"] for row in result.table("reasons").rows)
    assert figures["usual_log_odds_score"] + why == pytest.approx(figures["log_odds_score"])


@pytest.mark.parametrize(
    "jobs",
    [runs(4), runs(8, user_name="ub"), runs(8, mem_peak_bytes=None), runs(8, mem_bytes=GIB)],
    ids=["few runs", "another user's", "unmeasured", "RAM is not enforced"],
)
def test_it_needs_evidence(loaded, jobs):
    figures = loaded(jobs=jobs).predict(options="-J a -G 1 --mem 1G", user="ua").figures
    assert figures["failure_probability"] < 0.5


def test_the_backtest_applies_it_and_learns_how_often_it_holds(loaded, tmp_path):
    jobs = runs(100)
    jobs[90] = job(90, 270, 0.5, state="TIMEOUT", **USUAL | {"time_limit_s": 1800.0})
    jobs[95] = job(95, 285, 0.1, **USUAL | {"time_limit_s": 1800.0})
    workspace, file = loaded(jobs=jobs), tmp_path / "said.csv"
    figures = workspace.backtest_jobs(predictions=file).figures
    said = {row["job_id"]: row for row in csv.DictReader(file.read_text().splitlines())}
    risky = {n: p for n, row in said.items() if (p := float(row["probability"])) > 0.5}
    assert risky == pytest.approx({"90": 0.9, "95": 0.9})
    assert float(said["90"]["expected_lost_cost"]) == pytest.approx(0.9 * 2.5 * 0.5)
    assert (figures["short_request_jobs"], figures["short_request_failure_rate"]) == (2, 0.5)
    assert figures["short_request_kill_rate"] == pytest.approx(56 / 57)
    workspace.train()
    later = workspace.predict(options="-J a -G 1 -t 1", user="ua").figures
    assert later["failure_probability"] == pytest.approx(10 / 12)


def test_running_applies_it_and_lists_the_largest_loss_first(loaded):
    now = USUAL | {"state": "RUNNING", "ended_at": None, "observed_at": at(100.25)}
    going = [
        job("small", 100, **now | {"mem_bytes": GIB}),
        job("large", 100, **now | {"time_limit_s": 1200.0, "gpus": 4.0}),
        job("sound", 100, **now),
    ]
    large, small = loaded(jobs=runs(8) + going).running().table().rows
    assert (large["job_id"], large["reason"]) == ("large", "too short a time limit")
    assert (small["job_id"], small["failure_probability"]) == ("small", 0.9)
    assert large["expected_lost_cost"] == pytest.approx(0.9 * 4 * 2.5 / 3)


def test_warnings_put_the_larger_expected_loss_first(loaded):
    """The older job has cost more so far, but the younger will run far longer before it fails."""
    now = USUAL | {"state": "RUNNING", "ended_at": None, "observed_at": at(100.5), "gpus": 8.0}
    going = [
        job("older", 100, **now | {"time_limit_s": 2400.0, "elapsed_s": 1800.0}),
        job("younger", 100.25, **now | {"time_limit_s": 6000.0, "elapsed_s": 900.0}),
    ]
    result = loaded(jobs=runs(8, gpus=8.0) + going).warnings()
    assert list(found(result, "job_at_risk")) == ["younger", "older"]
