import json
import math

import pytest

from nodewise import NodewiseError, Selection
from support.records import at, job, load
from support.workspaces import copy_of


@pytest.fixture
def copy(site, tmp_path):
    return copy_of(site, tmp_path)


def test_a_risky_job_is_explained_by_values_that_sum_to_its_score(site):
    result = site.predict(options="--gres=gpu:4 --time=2:00:00 --array=1-3", user="flaky")
    figures, reasons = result.figures, result.table("reasons").rows
    score = figures["usual_log_odds_score"] + sum(row["shap_score"] for row in reasons)
    assert figures["failure_probability"] == pytest.approx(1 / (1 + math.exp(-score)))
    assert figures["failure_probability"] > 0.6
    assert figures["likeliest_failure"] == "OUT_OF_MEMORY"
    assert figures["at_stake_gpu_hours"] == 4 * 2 * 3
    assert 0 < figures["expected_lost_gpu_hours"] < 24
    assert figures["partition_name"] == "big"
    assert reasons[0]["effect"] == "raises"
    assert "by this user" in reasons[0]["reason"]


def test_a_new_user_falls_between_a_safe_and_a_risky_one(site):
    safe, new = (site.predict(options="-G 1", user=user) for user in ("solid", "o'brien"))
    assert safe.figures["failure_probability"] < 0.1 < new.figures["failure_probability"] < 0.6
    assert "The user o'brien is unknown here" in new.summary[-1]
    assert (safe.figures["user_known"], new.figures["user_known"]) == (True, False)


def test_it_says_that_a_node_has_no_effect(site):
    plain, placed = (site.predict(Selection(node=node), user="u1") for node in ((), "n1"))
    assert placed.figures == plain.figures
    (added,) = set(placed.notes) - set(plain.notes)
    assert "--node and --since have no effect" in added


def test_a_script_its_options_and_the_queued_job_agree(copy, run, tmp_path):
    script = tmp_path / "train7.sh"
    script.write_text("#!/bin/sh\n#SBATCH -p big -c 16 -t 600\n#SBATCH --gres=gpu:4\nsrun x\n")

    def risk(*words):
        printed = run(copy, "predict", *words, "-o", "json").stdout
        return json.loads(printed)["figures"]["failure_probability"]

    from_script = risk("--user", "u1", "--mail-type=END", script)
    assert risk("--user", "u1", "-pbig", "-G4", "-J", "train1.sh") == from_script
    queued = {
        "job_id": "9000", "state": "PENDING", "user_name": "u1", "job_name": "train2.sh",
        "partition_name": "big", "gpus_requested": 4.0, "cpus_requested": 16.0,
        "time_limit_s": 36000.0, "submitted_at": at(100),
    }  # fmt: skip
    load(copy, jobs=[queued])
    assert risk("9000") == from_script


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["77777"], 1, "no job 77777"),
        (["missing.sh"], 1, "Cannot read the script"),
        (["1", "--gpus", "2"], 2, "not both"),
        (["--time", "soon"], 2, "cannot be read"),
        (["--cluster", "other"], 2, "not a known cluster"),
        (["--user", "a,b"], 2, "one user"),
    ],
)
def test_wrong_calls(site, run, words, code, message):
    result = run(site, "predict", *words)
    assert (result.exit_code, message in result.stderr) == (code, True)


def test_without_a_model_it_answers_from_rates_and_says_so(copy):
    (copy.path / "documents" / "job-model.json").unlink()
    result = copy.predict(user="flaky")
    assert result.figures["failure_probability"] > 0.6
    assert "No model is trained" in result.notes[0]


def test_a_damaged_model_is_refused_until_it_is_retrained(copy):
    file = copy.path / "documents" / "job-model.json"
    first = copy.model().figures["model_id"]
    file.write_text(file.read_text().replace("leaf_value=", "leaf_value=x", 1))
    with pytest.raises(NodewiseError, match=r"damaged.*nodewise train"):
        copy.predict()
    assert copy.train().figures["model_id"] == first


def test_the_model_reports_its_age_and_drift(copy, rows):
    fresh = copy.model().figures
    end = max(row["ended_at"] for row in rows)
    assert (fresh["age_s"], fresh["psi_score"], fresh["data_until_at"]) == (0, None, end)
    later = [
        job(f"x{i}", 200 + i, 0.5, user_name=user, state=state, gpus=64.0, time_limit_s=36000.0)
        for i, (user, state) in enumerate([("solid", "COMPLETED"), ("flaky", "FAILED")] * 120)
    ]
    load(copy, jobs=later)
    result = copy.model()
    drift = {row["input"]: row["psi_score"] for row in result.table("drift").rows}
    assert result.figures["age_s"] == (at(439.5) - end).total_seconds()
    assert (result.figures["new_jobs"], result.figures["recent_roc_auc"]) == (240, 1)
    assert drift["time limit"] < 0.1 < 0.25 < drift["GPUs"]


def test_a_model_just_trained_is_up_to_date(loaded, rows):
    """A job's start and a node's event can be the latest things in the data."""
    running = job("r", 0, state="RUNNING", submitted_at=at(50), started_at=at(900), ended_at=None)
    event = {"node": "n1", "started_at": at(2000), "ended_at": at(2001), "reason": "fan"}
    workspace = loaded(jobs=[*rows[:100], running], node_events=[event])
    workspace.train()
    assert workspace.model().figures["age_s"] == 0
    assert not any("has not seen" in note for note in workspace.predict(user="u1").notes)


def test_without_users_it_says_whose_record_it_quotes(loaded, rows):
    workspace = loaded(jobs=[row | {"user_name": None} for row in rows[:100]])
    assert any("name no user" in note for note in workspace.predict(user="u1").notes)


def test_without_a_limit_no_more_is_lost_than_is_at_stake(workspace):
    quick = [job(n, 20 * n, 0.01) for n in range(10)]
    slow = [job(10 + n, 20 * n + 5, 10, state="FAILED") for n in range(10)]
    load(workspace, jobs=quick + slow)
    figures = workspace.predict(options="--gres=gpu:1", user="ua").figures
    assert figures["at_stake_gpu_hours"] == pytest.approx(10)
    assert 0 < figures["expected_lost_gpu_hours"] < 10
