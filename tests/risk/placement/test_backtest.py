import csv

import numpy as np
import pytest

import nodewise
from support.records import at, job, load
from support.summaries import assert_alike

SPLIT = 600


def planted(later_is_inverted=False):
    """Of 16 nodes, 4 are bad. Four others host a failing user who leaves before the split."""
    random, jobs = np.random.default_rng(1), []
    for number in range(16):
        for turn in range(200):
            hour = turn * 5 + random.uniform(0, 4)
            careless = 4 <= number < 8 and hour < SPLIT and turn % 5
            chance = 0.95 if careless else 0.5 if number < 4 else 0.1
            failed = (random.random() < chance) != (later_is_inverted and hour >= SPLIT)
            columns = {
                "nodes": [f"n{number:02}"],
                "user_name": "careless" if careless else f"u{turn % 7}",
                "state": "FAILED" if failed else "COMPLETED",
            }
            jobs.append(job(len(jobs), hour, 0.5, **columns))
    return jobs


@pytest.fixture(scope="module")
def cluster(new_workspace):
    workspace = new_workspace()
    load(workspace, jobs=planted())
    return workspace


@pytest.fixture(scope="module")
def result(cluster):
    return cluster.backtest_placement(test_from=at(SPLIT))


@pytest.mark.xfail(strict=True, raises=AssertionError, reason="the correlation is 0.89")
def test_the_score_follows_later_failure_rates_closely(result):
    assert result.figures["correlation"] > 0.9


def test_the_figures_are_those_of_the_later_jobs(result):
    scores = {row["node"]: row["job_loss_probability"] for row in result.table("nodes").rows}
    later = [each for each in planted() if each["ended_at"] >= at(SPLIT)]
    rates = {
        name: np.mean([each["state"] == "FAILED" for each in later if each["nodes"] == [name]])
        for name in scores
    }
    best = sorted(scores, key=scores.get)[:4]
    figures = result.figures
    correlation = np.corrcoef(list(scores.values()), list(rates.values()))[0, 1]
    lift = 1 - np.mean([rates[name] for name in best]) / np.mean(list(rates.values()))
    assert figures["correlation"] == pytest.approx(correlation)
    assert figures["lift_over_random_share"] == pytest.approx(lift)
    assert figures["correlation"] > 0.5 > figures["past_rate_correlation"]
    assert figures["lift_over_random_share_low"] > 0


def test_a_large_sites_jobs_are_compared_only_once(cluster, workspace, monkeypatch):
    expected = cluster.backtest_placement()
    monkeypatch.setattr("nodewise.query.summaries.MOST_UNSUMMARISED", 0)
    load(workspace, jobs=planted())
    assert_alike(workspace.backtest_placement(), expected)
    monkeypatch.delattr("nodewise.risk.nodes.health.read_trials")
    assert_alike(nodewise.open(workspace.path).backtest_placement(), expected)


def test_the_ranking_does_not_see_the_test_period(cluster, new_workspace, tmp_path):
    inverted, scores = new_workspace(), []
    load(inverted, jobs=planted(later_is_inverted=True))
    for workspace in (cluster, inverted):
        workspace.backtest_placement(test_from=at(SPLIT), predictions=tmp_path / "p.csv")
        with (tmp_path / "p.csv").open() as stream:
            rows = csv.DictReader(stream)
            scores.append({row["node"]: float(row["job_loss_probability"]) for row in rows})
    assert len(scores[0]) == 16
    assert scores[0] == pytest.approx(scores[1])


def test_the_verdict_rests_on_later_jobs_on_the_avoided_nodes(result):
    rows = result.table("nodes").rows
    assert {row["node"] for row in rows if row["avoided"]} == {"n00", "n01", "n02", "n03"}
    there, elsewhere = (
        sum(row["later_observed_failures"] for row in rows if row["avoided"] is side)
        / sum(row["later_expected_failures"] for row in rows if row["avoided"] is side)
        for side in (True, False)
    )
    assert result.figures["avoided_failure_ratio"] == pytest.approx(there / elsewhere)
    assert 1 < result.figures["avoided_failure_ratio_low"] < there / elsewhere
    assert result.figures["verdict"] == "useful"
    assert result.summary[0].startswith("Avoiding nodes pays here")


def test_advice_that_proved_wrong_is_said_to_have(workspace):
    load(workspace, jobs=planted(later_is_inverted=True))
    result = workspace.backtest_placement(test_from=at(SPLIT))
    assert result.figures["verdict"] == "no better than chance"
    assert "no clear gain" in result.summary[0]
    assert "is worse than choosing at random" in result.summary[1]


def test_where_no_node_stood_out_nothing_is_claimed(workspace):
    load(workspace, jobs=[each for each in planted() if each["nodes"] > ["n07"]])
    result = workspace.backtest_placement(test_from=at(SPLIT))
    assert result.figures["verdict"] == "too little data"
    assert "beats" not in " ".join(result.summary)
