import csv
import json

import pytest
from sklearn import metrics

from nodewise import Selection
from nodewise.domain.errors import WorkspaceError
from nodewise.render.charts import chart_spec
from nodewise.risk.jobs import backtest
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
    assert list(written[0]) == ["cluster", "job_id", "submitted_at", "probability"]
    assert sorted(row["job_id"] for row in written) == sorted(failed)
    pair = [failed[row["job_id"]] for row in written], [float(r["probability"]) for r in written]
    assert figures["test_jobs"] == len(failed)
    assert figures["roc_auc"] == pytest.approx(metrics.roc_auc_score(*pair))
    assert figures["brier_score"] == pytest.approx(metrics.brier_score_loss(*pair))
    assert figures["roc_auc_low"] < figures["roc_auc"] < figures["roc_auc_high"]
    assert figures["roc_auc"] > figures["baseline_roc_auc"] - 0.01
    assert figures["brier_score"] < figures["base_rate_brier_score"]
    assert figures["calibration_error"] < 0.08


def test_a_filter_chooses_the_jobs_that_are_judged(site):
    result = site.backtest_jobs(Selection(user="solid"))
    assert (result.figures["roc_auc"], result.figures["test_failures"]) == (None, 0)
    assert "nothing to rank" in result.summary[0]


def test_the_saved_evidence_can_be_drawn(site):
    result = site.job_model()
    assert {chart.table for chart in result.charts} >= {"roc", "calibration", "folds", "importance"}
    assert "backtest_drift" in result.tables
    assert all(chart_spec(result, chart) for chart in result.charts)


@pytest.mark.parametrize(
    "command",
    [
        "train",
        "model",
        "predict",
        "predict --running",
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
    assert workspace.job_model().figures["trained"] is False


def test_a_test_period_at_either_end(site, tmp_path):
    assert "earlier --from" in site.backtest_jobs(test_from="2030-01-01").summary[0]
    early = site.backtest_jobs(Selection(until=at(20)), test_from="2020-01-01")
    assert early.figures["roc_auc"] > 0.7


def test_quick_evidence_is_cached_until_the_data_changes(loaded, rows, monkeypatch):
    workspace, calls, real = loaded(jobs=rows[:400]), [], backtest.quick_evidence
    monkeypatch.setattr(backtest, "quick_evidence", lambda *a: calls.append(1) or real(*a))

    def evidence():
        with workspace._reading(None) as (scope, snapshot):
            return workspace._job_evidence(scope, snapshot)

    def refuse(*_):
        raise WorkspaceError("read-only")

    first = evidence()
    assert first.figures["roc_auc"] > 0.7
    assert (evidence(), len(calls)) == (first, 1)
    assert first.figures.items() <= workspace.backtest_jobs().figures.items()
    load(workspace, jobs=rows[400:500])
    monkeypatch.setattr(workspace._store.documents, "write", refuse)
    assert evidence().figures["test_jobs"] > first.figures["test_jobs"]


def test_helios(workspace):
    workspace.ingest(trace("job-tables/helios.csv"))
    figures = workspace.backtest_jobs(test_from="2020-04-14T12:33:04Z").figures
    assert figures["roc_auc"] >= 0.90
    assert figures["baseline_roc_auc"] == pytest.approx(0.871, abs=0.005)
    assert figures["brier_score"] < figures["base_rate_brier_score"]
