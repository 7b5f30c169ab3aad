import warnings
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.proportion import proportion_confint
from statsmodels.tsa.stattools import acf

from support.needs import trace
from support.records import job, load

# Half an hour off UTC, and its clocks go back within the period.
ZONE = "Australia/Adelaide"
STATES = ["COMPLETED", "FAILED", "OUT_OF_MEMORY", "TIMEOUT", "CANCELLED"]


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(4)
    days = rng.choice(np.delete(np.arange(84), np.s_[20:36]), 3000)
    rows = []
    for number, day in enumerate(days):
        gpus = float(rng.random() < 0.6)
        odds = [0.5, 0.25, 0.05, 0.1, 0.1] if gpus else [0.7, 0.1, 0.02, 0.08, 0.1]
        hours = int(rng.lognormal(6, 1.5) + 1) / 3600
        start = 24 * int(day) + int(rng.normal(12, 3) * 60) / 60
        state, cpus = str(rng.choice(STATES, p=odds)), float(rng.integers(1, 9))
        rows.append(job(number, start, hours, state=state, gpus=gpus, cpus=cpus))
    frame = pd.DataFrame(rows)
    return frame.assign(
        failed=frame.state.isin(["FAILED", "OUT_OF_MEMORY"]),
        elapsed=(frame.ended_at - frame.started_at).dt.total_seconds(),
        local=frame.ended_at.dt.tz_convert(ZONE),
    )


@pytest.fixture(scope="module")
def study(new_workspace, frame):
    workspace = new_workspace(f'[site]\ntimezone = "{ZONE}"')
    rows = frame.drop(columns=["failed", "elapsed", "local"]).to_dict("records")
    load(workspace, jobs=[*rows, job("open", state="RUNNING", ended_at=None)])
    return workspace.failures()


def values(result, table, column):
    return [row[column] for row in result.table(table).rows]


def test_rates_are_of_ended_jobs_with_wilson_intervals(study, frame):
    for prefix, jobs in (("", frame), ("ml_", frame[frame.gpus > 0])):
        failed = jobs[jobs.failed]
        low, high = proportion_confint(len(failed), len(jobs), method="wilson")
        expected = {
            "failure_rate": jobs.failed.mean(),
            "failure_rate_low": low,
            "failure_rate_high": high,
            "early_failure_share": (failed.elapsed <= 360).mean(),
            "failed_mean_elapsed_s": failed.elapsed.mean(),
            "failed_core_hours": (failed.elapsed * failed.cpus).sum() / 3600,
            "failed_mean_core_hours": (failed.elapsed * failed.cpus).mean() / 3600,
        }
        assert {key: study.figures[prefix + key] for key in expected} == pytest.approx(expected)


def test_the_comparison_is_computed(study, frame):
    rates = frame.groupby("gpus").failed.mean()
    assert study.figures["ml_failure_ratio"] == pytest.approx(rates[1] / rates[0])
    assert f"ML jobs fail {rates[1] / rates[0]:.1f} times as often" in " ".join(study.summary)


@pytest.mark.parametrize(("period", "rule"), [("hour", "h"), ("day", "D"), ("week", "W-SUN")])
@pytest.mark.parametrize("prefix", ["", "ml_"])
def test_autocorrelation_equals_statsmodels(study, frame, period, rule, prefix):
    counted = frame.failed & (frame.gpus > 0) if prefix else frame.failed
    series = counted.set_axis(frame.local).sort_index().resample(rule).sum()
    assert (series == 0).any()
    # The records have a gap there.
    first = frame.local.min().date()
    gap = {first + timedelta(days=day) for day in range(21, 36)}
    days = 7 if period == "week" else 1
    listed = [
        None if {end.date() - timedelta(days=back) for back in range(days)} <= gap else jobs
        for end, jobs in series.items()
    ]
    assert values(study, f"per_{period}", f"{prefix}failed_jobs") == listed
    known = np.array(listed, float)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        expected, band = acf(
            known, nlags=min(30, len(known) - 1), alpha=0.05, missing="conservative"
        )
    table = f"autocorrelation_{period}"
    assert values(study, table, f"{prefix}autocorrelation") == pytest.approx(expected[1:])
    assert values(study, table, f"{prefix}band_high") == pytest.approx((band[:, 1] - expected)[1:])


def test_hours_and_weekdays_are_the_sites(study, frame):
    ends = frame[frame.failed].local.dt
    for table, places, size in (("hour_of_day", ends.hour, 24), ("weekday", ends.day_of_week, 7)):
        assert values(study, table, "failed_jobs") == np.bincount(places, minlength=size).tolist()


def test_distributions_by_state(study, frame):
    generic = frame[frame.gpus == 0]
    timeouts = generic[generic.state == "TIMEOUT"]
    (row,) = [
        row
        for row in study.table("states").rows
        if (row["kind"], row["state"]) == ("generic", "TIMEOUT")
    ]
    assert row["jobs_share"] == pytest.approx(len(timeouts) / len(generic))
    assert row["p95_cpu_time_s"] == pytest.approx((timeouts.cpus * timeouts.elapsed).quantile(0.95))
    for row in study.table("cores").rows:
        if row["outcome"] == "timed_out":
            share = (timeouts.cpus <= row["cpus"]).mean()
            assert row["generic_cumulative_share"] == pytest.approx(share)


def test_causes_rank_by_hours_and_the_state_outranks_the_code(workspace):
    endings = {
        "time limit": {"state": "TIMEOUT", "exit_code": 0, "hours": 9},
        "out of memory": {"state": "OUT_OF_MEMORY", "exit_signal": 125, "hours": 8},
        "killed, maybe for RAM": {"state": "FAILED", "exit_code": 137, "hours": 7},
        "segmentation fault": {"state": "FAILED", "exit_code": 0, "exit_signal": 11, "hours": 6},
        "unknown": {"state": "FAILED", "hours": 5},
    }
    rows = [job(name, **ending) for name, ending in endings.items()]
    rows += [job(n, hours=0.1, state="FAILED", exit_code=1, exit_signal=0) for n in range(20)]
    load(workspace, jobs=[*rows, job("x", state="CANCELLED", exit_signal=9)])
    assert values(workspace.failures(), "causes", "cause") == [*endings, "program error"]


def test_a_job_on_a_gpu_node_is_ml_and_an_unknown_is_not_generic(workspace):
    rows = [
        job(1, gpus=0.0, nodes=["c1", "g1"]),
        job(2, gpus=None, nodes=["c1"]),
        job(3, gpus=None),
        job(4),
    ]
    load(workspace, jobs=rows, nodes=[{"node": "g1", "gpus": 4.0}, {"node": "c1", "gpus": 0.0}])
    kinds = {row["kind"]: row["ended_jobs"] for row in workspace.failures().table().rows}
    assert kinds == {"ML": 2, "generic": 1, "unknown": 1}


@pytest.mark.parametrize(
    ("name", "failed", "hours", "compared"),
    [
        ("job-tables/helios.csv", 2232, 42755.3, True),
        ("job-tables/philly.csv", None, 197940.9, False),
        ("sacct/ccr", 2724, 0, False),
    ],
)
def test_real_traces(workspace, name, failed, hours, compared):
    path = trace(name)
    workspace.ingest(*(sorted(path.iterdir()) if path.is_dir() else [path]))
    result = workspace.failures()
    failed = failed or (pd.read_csv(path).state == "FAILED").sum()
    assert result.figures["failed_jobs"] == failed
    assert result.figures["failed_gpu_hours"] == pytest.approx(hours, abs=0.1)
    assert ("generic" in " ".join(result.summary)) == compared
