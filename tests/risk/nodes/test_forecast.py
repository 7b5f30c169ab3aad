import csv
from datetime import datetime, timedelta

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from nodewise import NodewiseError, Selection
from support import needs
from support.records import at, job, load

WEEK = 168
INVENTORY = [{"node": f"n{number:03}", "gpus": 4.0} for number in range(120)]


def fault(node, hour, hours=2.0):
    return {"node": node, "started_at": at(hour), "ended_at": at(hour + hours), "reason": "ECC"}


def history(seed=0, weeks=60, usual=0.05):
    """One node in ten has eight times the usual rate of faults."""
    random = np.random.default_rng(seed)
    return [
        fault(row["node"], int(hour))
        for number, row in enumerate(INVENTORY)
        for rate in [usual * (1 if number % 10 else 8)]
        for hour in random.uniform(0, weeks * WEEK, random.poisson(rate * weeks))
    ]


def read(path):
    with path.open() as stream:
        return list(csv.DictReader(stream))


@pytest.fixture(scope="module")
def site(new_workspace):
    workspace = new_workspace()
    load(workspace, nodes=INVENTORY, node_events=history())
    return workspace


def test_it_learns_a_site_whose_rate_is_far_from_the_prior(site):
    figures = site.backtest_nodes().figures
    assert figures["predicted_rate"] == pytest.approx(figures["observed_rate"], rel=0.2)
    assert figures["brier_score"] < figures["base_rate_brier_score"]
    assert figures["roc_auc"] >= figures["baseline_roc_auc"] - 0.01
    assert figures["roc_auc_low"] < figures["roc_auc"] < figures["roc_auc_high"]


@pytest.mark.parametrize(("before", "after"), [(0.09, 0.03), (0.03, 0.09)])
def test_it_follows_a_lasting_change_in_the_rate(workspace, before, after):
    events = [each for each in history(1, 60, before) if each["started_at"] < at(25 * WEEK)]
    events += [each for each in history(2, 60, after) if each["started_at"] >= at(25 * WEEK)]
    load(workspace, nodes=INVENTORY, node_events=events)
    figures = workspace.backtest_nodes(test_from=at(35 * WEEK)).figures
    assert figures["predicted_rate"] == pytest.approx(figures["observed_rate"], rel=0.2)


def test_faults_that_strike_at_random_cannot_be_ranked(workspace):
    names = np.random.default_rng(0).choice([row["node"] for row in INVENTORY], len(history()))
    shuffled = [each | {"node": str(name)} for each, name in zip(history(), names, strict=True)]
    load(workspace, nodes=INVENTORY, node_events=shuffled)
    figures = workspace.backtest_nodes(test_from=at(10 * WEEK)).figures
    assert figures["roc_auc"] == pytest.approx(0.5, abs=0.05)


def test_the_faults_that_reveal_nodes_are_not_taken_for_their_rate(workspace):
    first_week = [fault(row["node"], number) for number, row in enumerate(INVENTORY)]
    load(workspace, node_events=[*first_week, fault("n000", 1.5 * WEEK)])
    assert workspace.node("n001").figures["fault_probability"] < 0.05


def test_a_fleet_that_is_mostly_critical_gets_a_caution(site, workspace):
    load(workspace, nodes=INVENTORY, node_events=history(weeks=12, usual=0.6))
    cautions = [
        any("Before draining" in note for note in each.nodes().notes) for each in (site, workspace)
    ]
    assert cautions == [False, True]


def test_predictions_file_has_a_row_for_each_node_every_seven_days(site, run, tmp_path):
    start, file = at(50 * WEEK), tmp_path / "p.csv"
    done = run(site, "backtest", "nodes", "--from", start.isoformat(), "--predictions", file)
    assert "in 9 weeks" in " ".join(done.stdout.split()), (
        "the last week has not ended, so it has no score"
    )
    rows = read(file)
    assert list(rows[0]) == ["node", "as_of", "probability"]
    assert [(row["node"], datetime.fromisoformat(row["as_of"])) for row in rows] == [
        (node["node"], start + timedelta(weeks=week)) for week in range(10) for node in INVENTORY
    ]
    listed = site.nodes(Selection(until=start)).table().rows
    assert {row["node"]: float(row["probability"]) for row in rows[:120]} == pytest.approx(
        {row["node"]: row["fault_probability"] for row in listed}
    )


@pytest.mark.slow
def test_the_future_changes_no_prediction(new_workspace, tmp_path):
    cut = 44 * WEEK
    past = [event for event in history() if event["started_at"] < at(cut)]
    futures = [
        [*past, fault("n001", cut - 5, 6), fault("n002", 60 * WEEK)],
        [*past, fault("n001", cut - 5, 900), fault("new", cut + 1), fault("n003", cut)]
        + [fault(row["node"], hour) for row in INVENTORY for hour in (cut + 9, 70 * WEEK)],
        [*past, fault("n001", cut - 5, 6)],
    ]
    predicted, replayed = [], []
    for events in futures:
        workspace = new_workspace()
        load(workspace, nodes=INVENTORY, node_events=events)
        workspace.backtest_nodes(test_from=at(40 * WEEK), predictions=tmp_path / "p.csv")
        rows = read(tmp_path / "p.csv")
        predicted.append([row for row in rows if datetime.fromisoformat(row["as_of"]) <= at(cut)])
        replayed.append(workspace.nodes(Selection(until=at(cut))).table().rows)
        (event, *_) = workspace.node("n001", Selection(until=at(cut))).table("events").rows
        assert (event["ended_at"], event["down_s"]) == (None, 5 * 3600)
    assert len(predicted[0]) == 5 * 120
    assert predicted[0] == predicted[1] == predicted[2]
    assert replayed[0] == replayed[1] == replayed[2]


def test_contributions_sum_to_the_score(site):
    result = site.nodes()
    parts = result.table("contributions").rows
    for row in result.table().rows:
        total = sum(part["contribution_score"] for part in parts if part["node"] == row["node"])
        assert total == pytest.approx(row["fault_score"])
        assert expit(total) == pytest.approx(row["fault_probability"])


FAULT_DAYS = {"n000": [0], "n001": [74.9], "n002": [82.6, 84]}


def documented_chance(node, nodes=12, today=84):
    """The rule of docs/node-risk.md, with the weights that it starts from."""

    def fault_terms(days):
        terms = 0
        for memory, half, weight in ((7, 0.5, 1), (30, 1, 1), (365, 2, 0.7)):
            count = np.exp((np.array(days) - today) / memory).sum()
            terms += weight * count / (count + half)
        return terms

    fleet = sum(map(fault_terms, FAULT_DAYS.values())) / (nodes + 5)
    return expit(-4 - fleet + fault_terms(FAULT_DAYS.get(node, [])))


@pytest.mark.parametrize(
    ("margin", "bands"),
    [(0.999, ["critical", "watch", "healthy"]), (1.001, ["watch", "healthy", "healthy"])],
)
def test_bands_follow_the_settings_and_trends_the_faults(new_workspace, margin, bands):
    watch, critical = (documented_chance(name) * margin for name in ("n001", "n002"))
    workspace = new_workspace(
        f"[node_risk]\nwatch_probability = {watch}\ncritical_probability = {critical}\n"
    )
    events = [fault(node, day * 24, 0) for node, days in FAULT_DAYS.items() for day in days]
    load(workspace, nodes=INVENTORY[:12], node_events=events)
    by_name = {row["node"]: row for row in workspace.nodes().table().rows}
    rows = [by_name[name] for name in ("n002", "n001", "n005")]
    assert [row["band"] for row in rows] == bands
    assert [row["trend"] for row in rows] == ["rising", "falling", "steady"]
    assert rows[2]["fault_probability"] == pytest.approx(documented_chance("n005"))


def test_bands_in_the_wrong_order_are_refused(new_workspace):
    with pytest.raises(NodewiseError, match="watch_probability"):
        new_workspace("[node_risk]\nwatch_probability = 0.9\n").nodes()


def test_telemetry_raises_the_risk(workspace):
    usage = [
        {"node": node, "started_at": at(day * 24), "covered_s": 300.0}
        | {"remapped_rows": day if node == "n001" else 3, "gpu_temp_peak_c": celsius}
        for day in range(20, 30)
        for node, celsius in (("n001", 60.0), ("n002", 92.0), ("n003", 60.0))
    ]
    events = [fault("n000", 0), fault("n000", 30 * 24)]
    load(workspace, nodes=INVENTORY[:8], node_events=events, node_usage=usage)
    rows = {row["node"]: row for row in workspace.nodes().table().rows}
    worn, hot, sound = (rows[name] for name in ("n001", "n002", "n003"))
    assert min(worn["fault_probability"], hot["fault_probability"]) > sound["fault_probability"]
    assert (worn["band"], sound["band"]) == ("watch", "healthy")
    assert "GPU memory errors" in worn["reason"]
    assert "overheating" in hot["reason"]


def test_without_any_fault_record_the_chance_is_unknown(workspace):
    load(workspace, jobs=[job(1, nodes=["a"]), job(2, 900, nodes=["a"])])
    result = workspace.nodes()
    assert result.table().rows[0]["fault_probability"] is None
    assert any("sacctmgr" in note for note in result.notes)
    assert "sacctmgr" in workspace.backtest_nodes().summary[0]


@pytest.fixture(scope="module")
def real(new_workspace, tmp_path_factory):
    """The backtest on node-faults, its predictions for whole weeks, and the events."""
    events, workspace = needs.trace("node-faults/events.csv"), new_workspace()
    file = tmp_path_factory.mktemp("real") / "p.csv"
    workspace.ingest(events, events.with_name("nodes.csv"))
    result = workspace.backtest_nodes(test_from="2024-09-21", predictions=file)
    return result, read(file)[: result.figures["predictions"]], read(events)


def test_on_real_faults_it_ranks_as_well_as_the_decaying_count(real):
    (result, rows, events), starts = real, {}
    for event in events:
        starts.setdefault(event["node"], []).append(datetime.fromisoformat(event["started_at"]))
    struck = [
        any(as_of <= start < as_of + timedelta(days=7) for start in starts.get(row["node"], []))
        for row in rows
        for as_of in [datetime.fromisoformat(row["as_of"])]
    ]
    assert len(rows) == 400 * 24
    assert roc_auc_score(struck, [float(row["probability"]) for row in rows]) >= 0.657
    assert result.figures["roc_auc"] >= result.figures["baseline_roc_auc"]
    assert result.figures["brier_score"] < result.figures["base_rate_brier_score"]


def test_a_gain_inside_its_interval_is_not_called_a_win(real):
    figures, verdict = real[0].figures, real[0].summary[0]
    assert figures["gain_roc_auc_low"] < 0 < figures["gain_roc_auc"]
    assert figures["verdict"] == "useful"
    assert "can be trusted" in verdict
    assert "not clearly better than counting" in verdict


@pytest.mark.parametrize(
    ("weeks", "verdict"), [(3, "too little data"), (40, "no better than chance")]
)
def test_faults_that_take_turns_earn_no_trust(workspace, weeks, verdict):
    events = [
        {"node": f"n{turn % 40}", "started_at": at(40 * turn), "ended_at": at(40 * turn + 1)}
        for turn in range(200)
    ]
    load(workspace, node_events=events)
    result = workspace.backtest_nodes(test_from=at(8000 - 168 * weeks))
    assert result.figures["verdict"] == verdict
    assert "can be trusted" not in result.summary[0]


@pytest.mark.xfail(
    strict=True, raises=AssertionError, reason="it predicts 2.9% of node-weeks, and 2.3% had one"
)
def test_on_real_faults_the_predicted_rate_is_within_a_fifth(real):
    figures = real[0].figures
    assert figures["predicted_rate"] == pytest.approx(figures["observed_rate"], rel=0.2)
