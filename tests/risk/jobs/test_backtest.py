import csv
import json
import sys

import numpy as np
import pytest
from sklearn import metrics

import nodewise
from nodewise import NodewiseError, Selection
from nodewise.domain.progress import silent
from nodewise.render.charts import chart_spec
from nodewise.risk.jobs import backtest, overview_evidence, replay
from nodewise.risk.jobs.predictor import better_lately
from nodewise.risk.jobs.presenting import trust
from support.needs import trace
from support.records import at, job, load


def test_the_figures_are_those_of_the_predictions_file(site, rows, run, tmp_path):
    file = tmp_path / "predictions.csv"
    words = ["--from", at(70).isoformat(), "--predictions", file, "-o", "json"]
    figures = json.loads(run(site, "backtest", "jobs", *words).stdout)["figures"]
    written = list(csv.DictReader(file.read_text().splitlines()))
    failed = {
        row["job_id"]: row["state"] != "COMPLETED"
        for row in rows
        if row["submitted_at"] >= at(70) and row["state"] != "CANCELLED"
    }
    assert " ".join(written[0]) == "cluster job_id submitted_at probability expected_lost_cost"
    assert sorted(row["job_id"] for row in written) == sorted(failed)
    pair = [failed[row["job_id"]] for row in written], [float(r["probability"]) for r in written]
    assert figures["test_jobs"] == len(failed)
    assert figures["roc_auc"] == pytest.approx(metrics.roc_auc_score(*pair))
    assert figures["brier_score"] == pytest.approx(metrics.brier_score_loss(*pair))
    assert figures["roc_auc_low"] < figures["roc_auc"] < figures["roc_auc_high"]
    assert figures["roc_auc"] > figures["baseline_roc_auc"] - 0.01
    assert figures["brier_score"] < figures["base_rate_brier_score"]
    assert figures["calibration_error"] < 0.08
    hours = {r["job_id"]: r["gpus"] * (r["ended_at"] - r["started_at"]).seconds for r in rows}
    ranked = sorted(written, key=lambda row: -float(row["expected_lost_cost"]))
    lost = [hours[row["job_id"]] * failed[row["job_id"]] for row in ranked]
    whole, part = divmod(len(lost), 10)
    top = sum(lost[:whole]) + lost[whole] * part / 10
    assert figures["costliest_tenth_share"] == pytest.approx(top / sum(lost))


def test_a_long_test_period_is_sampled_and_still_written_whole(site, monkeypatch, tmp_path):
    def tested():
        result = site.backtest_jobs(test_from=at(70), predictions=tmp_path / "jobs.csv")
        written = csv.DictReader((tmp_path / "jobs.csv").read_text().splitlines())
        return result, {row["job_id"]: float(row["probability"]) for row in written}

    whole, every = tested()
    monkeypatch.setattr(backtest, "_MOST_JUDGED", 200)
    monkeypatch.setattr(replay, "_ROWS_AT_ONCE", 150)
    sampled, written = tested()
    assert list(written) == list(every)
    assert written == pytest.approx(every, abs=0.05)
    assert sampled.figures["test_jobs"] == pytest.approx(200, abs=10)
    assert sampled.figures["roc_auc"] == pytest.approx(whole.figures["roc_auc"], abs=0.05)
    assert f"even sample of the {len(every)} test jobs" in sampled.notes[-1]
    assert f"sample of {len(every)})" in sampled.summary[0]


def test_a_filter_chooses_the_jobs_that_are_judged(site):
    result = site.backtest_jobs(Selection(user="solid"))
    assert (result.figures["roc_auc"], result.figures["test_failures"]) == (None, 0)
    assert "nothing to rank" in result.summary[0]


def test_the_saved_evidence_can_be_drawn(site):
    result = site.model()
    assert {chart.table for chart in result.charts} >= {"roc", "calibration", "folds", "importance"}
    assert "backtest_drift" in result.tables
    assert all(chart_spec(result, chart)["data"]["values"] for chart in result.charts)


@pytest.mark.parametrize(
    "command",
    [
        "train",
        "model",
        "predict",
        "running",
        *(f"backtest jobs --protocol {name}" for name in ("submission", "running", "published")),
    ],
)
def test_no_data_is_an_answer(workspace, run, command):
    result = run(workspace, *command.split(), "-o", "json")
    assert result.exit_code == 0
    assert json.loads(result.stdout)["notes"]
    assert not workspace.path.exists()


def test_too_little_data_saves_no_model(loaded):
    workspace = loaded(jobs=[job(i, i) for i in range(10)])
    assert "there are 10" in workspace.train().summary[0]
    assert workspace.model().figures["trained"] is False


def test_a_test_period_at_either_end(site, tmp_path):
    assert "earlier --from" in site.backtest_jobs(test_from="2030-01-01").summary[0]
    early = site.backtest_jobs(Selection(until=at(20)), test_from="2020-01-01")
    assert early.figures["roc_auc"] > 0.7


@pytest.mark.slow
def test_quick_evidence_is_stored_until_the_data_changes(loaded, rows, monkeypatch):
    workspace, calls, real = loaded(jobs=rows[:400]), [], overview_evidence.gist
    monkeypatch.setattr(overview_evidence, "gist", lambda *a: calls.append(1) or real(*a))

    def evidence():
        figures = nodewise.open(workspace.path).overview().figures
        return {key: figures[key] for key in backtest.NO_EVIDENCE}

    first = evidence()
    assert first["roc_auc"] > 0.7
    assert (evidence(), len(calls)) == (first, 1)
    assert first.items() <= workspace.backtest_jobs().figures.items()
    load(workspace, jobs=rows[400:500])
    assert not list(workspace.path.glob("cache/*job-evidence*"))
    monkeypatch.setattr("os.access", lambda *_: False)
    assert evidence()["test_jobs"] > first["test_jobs"]


@pytest.mark.slow
def test_a_window_that_holds_the_whole_sample_shares_its_evidence(loaded, rows, monkeypatch):
    monkeypatch.setattr(overview_evidence, "_QUICK_JOBS", 200)
    workspace = loaded(jobs=rows[:400])
    times = sorted(row["submitted_at"] for row in rows[:400])
    for since in (times[100], times[250]):
        with workspace._reading(Selection(since=since)) as (scope, _):
            expected = overview_evidence.gist(scope, silent)["figures"]
        workspace.overview()
        assert expected.items() <= workspace.overview(since=since).figures.items()
    assert len(list(workspace.path.glob("cache/*job-evidence*"))) == 2


def test_the_overview_says_when_its_backtest_is_a_cheaper_one(loaded, rows, monkeypatch):
    monkeypatch.setattr(overview_evidence, "_SMALL_JOBS", 100)
    monkeypatch.setattr(overview_evidence, "_QUICK_JOBS", 200)
    result = loaded(jobs=rows[:400]).overview()
    assert "in a cheaper form on a sample of" in result.summary[1]
    assert 45 < result.figures["test_jobs"] <= 61


def test_without_libgomp_train_says_what_to_install_and_the_overview_goes_on(
    loaded, rows, monkeypatch
):
    class Unloadable:
        def find_spec(self, name, *_):
            if name == "lightgbm":
                raise OSError("libgomp.so.1: cannot open shared object file")

    workspace = loaded(jobs=rows[:400])
    monkeypatch.delitem(sys.modules, "lightgbm", raising=False)
    monkeypatch.setattr(sys, "meta_path", [Unloadable(), *sys.meta_path])
    with pytest.raises(NodewiseError, match="apt install libgomp1"):
        workspace.train()
    overview = workspace.overview()
    assert "libgomp" in overview.summary[1]
    assert overview.figures["roc_auc"] is None


def test_helios(workspace):
    workspace.ingest(trace("job-tables/helios.csv"))
    figures = workspace.backtest_jobs(test_from="2020-04-14T12:33:04Z").figures
    assert figures["roc_auc"] >= 0.90
    assert figures["baseline_roc_auc"] == pytest.approx(0.871, abs=0.005)
    assert figures["brier_score"] < figures["base_rate_brier_score"]
    assert figures["costliest_tenth_share"] >= 0.90


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, "can be trusted here: of the jobs called risky, 8 in 10 failed, against 2 in 10"),
        ({}, "model beats a simple rule"),
        ({"gain_roc_auc_low": -0.001}, "is not clearly better than"),
        ({"gain_roc_auc_low": None, "gain_roc_auc_high": None}, "is not clearly better than"),
        ({"gain_roc_auc_low": -0.2, "gain_roc_auc_high": -0.1}, "is worse than"),
        ({"precision": 0.1}, "only a rough guide"),
        ({"roc_auc_low": 0.45}, "cannot be trusted"),
        ({"roc_auc_low": None}, "cannot be trusted"),
    ],
)
def test_the_verdict_claims_only_what_the_intervals_show(changes, words):
    figures = {"roc_auc_low": 0.9, "gain_roc_auc_low": 0.01, "gain_roc_auc_high": 0.1}
    figures |= {"precision": 0.8, "failure_rate": 0.2, "test_jobs": 500}
    assert words in trust(figures | changes)


def test_a_simple_rule_answers_once_it_has_lately_done_better():
    labels = np.arange(2000) % 4 == 0
    sound, blind = labels + 0.0, np.zeros(2000)
    assert better_lately(labels, sound, np.column_stack([blind, sound, blind])) is None
    assert better_lately(labels, blind, np.column_stack([blind, sound, blind])) == "baseline_50"
    assert better_lately(labels[:99], blind[:99], np.column_stack([sound[:99]] * 3)) is None


def test_with_too_few_failures_to_vouch_for_the_model_the_users_rate_answers(loaded):
    jobs = [job(n, n, 0.5, state="COMPLETED" if n % 100 else "FAILED") for n in range(2500)]
    workspace = loaded(jobs=jobs)
    trained, said = workspace.train(), workspace.predict(user="ua")
    assert 0 < trained.figures["baseline_used_share"] < 1
    assert "a simple rule answers" in trained.summary[-1]
    assert said.figures["failure_probability"] == pytest.approx(0.01 + 0.98 * 3 / 300)
    (why,) = said.table("reasons").rows
    assert why["reason"].startswith("3 of the last 300 jobs by this user failed.")
    score = said.figures["usual_log_odds_score"] + why["shap_score"]
    assert score == pytest.approx(said.figures["log_odds_score"])


def test_a_model_that_has_seen_no_failure_says_so(loaded):
    trained = loaded(jobs=[job(i, i) for i in range(60)]).train()
    assert "None of them failed" in trained.summary[0]
    assert "job_risk.training_jobs" in trained.notes[-1]


def test_predictions_must_name_a_file(site):
    with pytest.raises(NodewiseError, match="names a CSV file"):
        site.backtest_jobs(predictions=True)
