"""A prediction may depend only on what had happened before its submission."""

import csv
from datetime import datetime, timedelta

import numpy as np
import pytest

from nodewise import Selection
from support.job_history import FAST, history
from support.records import at

TEST_FROM, MOMENT = at(60), at(85)


@pytest.fixture(scope="module")
def predicted(tmp_path_factory):
    def backtest(workspace, test_from=TEST_FROM, moment=MOMENT, selection=None):
        file = tmp_path_factory.mktemp("predictions") / "jobs.csv"
        workspace.backtest_jobs(selection, test_from=test_from, predictions=file)
        rows = list(csv.DictReader(file.read_text().splitlines()))
        return [
            {
                row["job_id"]: (row["probability"], row["expected_lost_cost"])
                for row in rows
                if (datetime.fromisoformat(row["submitted_at"]) <= moment) == early
            }
            for early in (True, False)
        ]

    return backtest


@pytest.fixture(scope="module")
def original(predicted, site):
    return predicted(site)


def flipped(row):
    return row | {"state": "FAILED" if row["state"] == "COMPLETED" else "COMPLETED"}


CHANGES = {
    "flipped": flipped,
    "cancelled": lambda row: row | {"state": "CANCELLED"},
    "still running": lambda row: row | {"state": "RUNNING", "ended_at": None},
    "times lost": lambda row: flipped(row) | {"started_at": None, "ended_at": None},
    "ran longer elsewhere": lambda row: (
        row
        | {
            "ended_at": row["ended_at"] + timedelta(days=3),
            "nodes": ["a", "b"],
            "gpu_model": "h100",
        }
    ),
    "never submitted": lambda row: row if row["submitted_at"] <= MOMENT else None,
}


@pytest.mark.slow
@pytest.mark.parametrize("change", CHANGES)
def test_later_outcomes_leave_a_prediction_unchanged(change, loaded, rows, predicted, original):
    changed = [CHANGES[change](row) if row["ended_at"] >= MOMENT else row for row in rows]
    before, later = predicted(loaded(jobs=[row for row in changed if row]))
    both = before.keys() & original[0].keys()
    assert len(both) > 250
    assert {job: before[job] for job in both} == {job: original[0][job] for job in both}
    assert later != original[1]


@pytest.mark.slow
@pytest.mark.parametrize("lacking", ["user_name", "submitted_at"])
def test_nor_do_they_in_a_sparse_source_with_the_default_test_period(
    lacking, loaded, rows, tmp_path
):
    jobs, moment = rows[:700], rows[600]["submitted_at"]
    # Without submit times a job counts from its start.
    early = {row["job_id"] for row in jobs if row["started_at"] <= moment}

    def probabilities(change):
        sparse = [
            (change(row) if row["ended_at"] >= moment and row["state"] != "CANCELLED" else row)
            | {lacking: None}
            for row in jobs
        ]
        loaded(jobs=sparse).backtest_jobs(predictions=tmp_path / "jobs.csv")
        written = list(csv.DictReader((tmp_path / "jobs.csv").read_text().splitlines()))
        return [
            {r["job_id"]: r["probability"] for r in written if (r["job_id"] in early) == wanted}
            for wanted in (True, False)
        ]

    before, later = probabilities(dict)
    changed = probabilities(lambda row: flipped(row) | {"ended_at": None})
    assert len(before) > 80
    assert before == changed[0]
    assert later != changed[1]


def test_an_earlier_outcome_does_change_predictions(loaded, rows, predicted, original):
    changed = [flipped(row) if at(80) < row["ended_at"] < at(81) else row for row in rows]
    assert predicted(loaded(jobs=changed))[0] != original[0]


def test_until_hides_what_came_later(site, predicted, original):
    before, later = predicted(site, selection=Selection(until=MOMENT))
    assert len(before) > 250
    assert before.items() <= original[0].items()
    assert not later


@pytest.mark.slow
def test_the_search_sees_no_later_outcome_and_threads_do_not_matter(loaded, predicted):
    rows, moment = history(1900), at(120)
    settings = FAST.replace("trials = 0", "trials = 2") + "[engine]\nthreads = "
    changed = [flipped(row) if row["ended_at"] >= moment else row for row in rows]
    one = predicted(loaded(settings + "1", jobs=rows), at(110), moment)[0]
    other = predicted(loaded(settings + "3", jobs=changed[::-1]), at(110), moment)[0]
    both = one.keys() & other.keys()
    assert len(both) > 80
    assert all(one[job] == other[job] for job in both)


def test_shuffled_labels_score_about_a_half(loaded, rows):
    states = np.random.default_rng(1).permutation([row["state"] for row in rows]).tolist()
    shuffled = [row | {"state": state} for row, state in zip(rows, states, strict=True)]
    figures = loaded(jobs=shuffled).backtest_jobs(test_from=at(40)).figures
    assert figures["roc_auc"] == pytest.approx(0.5, abs=0.06)


def test_missing_times_give_nothing_away(loaded, rows):
    """As in PAI: no submit times or users, and most failures lack their end and their node."""
    random = np.random.default_rng(2)
    sparse = []
    for row in rows:
        fails = random.random() < 0.3
        bare = fails and random.random() < 0.7
        sparse.append(
            {
                "job_id": row["job_id"],
                "state": "FAILED" if fails else "COMPLETED",
                "started_at": None if bare and row["job_id"].endswith("_1") else row["started_at"],
                "ended_at": None if bare else row["ended_at"],
                "nodes": None if bare else ["n1", "n2"],
            }
        )
    result = loaded(jobs=sparse).backtest_jobs(test_from=at(40))
    assert result.figures["failure_rate"] == pytest.approx(0.3, abs=0.04)
    assert result.figures["roc_auc"] == pytest.approx(0.5, abs=0.06)
    assert any("lack of an end time" in note for note in result.notes)
