import numpy as np
import pytest

from nodewise import Selection
from nodewise.risk.evidence import roc_auc
from nodewise.risk.jobs.expected import expected_failures
from nodewise.risk.jobs.features import FEATURES, input_columns, with_history
from nodewise.risk.jobs.history import numbered
from nodewise.risk.jobs.serving import known_at_submission, known_job
from nodewise.risk.jobs.submissions import submissions
from support.records import at, job


@pytest.fixture(scope="module")
def known(site):
    with site._reading(None) as (scope, _):
        relation = with_history(scope.engine, numbered(scope.engine, submissions(scope)))
        facts = scope.engine.rows(f"SELECT * FROM {relation} j ORDER BY n")
        inputs = scope.engine.rows(f"SELECT {input_columns()} FROM {relation} j ORDER BY n")
    return [fact | values for fact, values in zip(facts, inputs, strict=True)]


def test_history_matches_a_plain_loop(known):
    for row in known[::23]:
        now = row["submit_s"]
        earlier = [r for r in known if r["user_name"] == row["user_name"] and r["n"] < row["n"]]
        ended = [r for r in earlier if r["end_s"] < now and r["state"] != "CANCELLED"]
        ended.sort(key=lambda r: (r["end_s"], r["n"]))
        failed = [r["state"] != "COMPLETED" for r in ended]
        same = [bad for r, bad in zip(ended, failed, strict=True) if r["gpus"] == row["gpus"]]
        assert (row["user_seen"] or 0) == len(ended)
        assert (row["user_failed_50"] or 0) == sum(failed[-50:])
        assert (row["same_failed_3"] or 0) == sum(same[-3:])
        assert row["open_jobs"] == sum(r["end_s"] >= now for r in earlier)
        assert row["burst"] == 1 + sum(r["submit_s"] >= now - 600 for r in earlier)
        assert row["user_recent_failed"] == sum(
            r["label"] == 1 and r["end_s"] < now for r in earlier[-8:]
        )
        if ended:
            assert row["baseline_10"] == pytest.approx(np.mean(failed[-10:]))


def test_serving_computes_the_features_of_training(site, known):
    in_array = next(row for row in known[1200:] if row["job_id"].endswith("_2"))
    with site._reading(None) as (scope, _):
        for row in (known[0], known[700], in_array):
            served, _ = known_at_submission(scope, known_job(scope, row["job_id"], 0))
            assert served.select(list(FEATURES)).to_pylist() == [{f: row[f] for f in FEATURES}]


def expected(workspace, **selection):
    with workspace._reading(Selection(**selection)) as (scope, _):
        found = scope.engine.rows(f"SELECT * FROM {expected_failures(scope)}")
    return {row["job_id"]: row["expected"] for row in found}


def test_expected_failures_add_up_and_rank(site, rows):
    found = expected(site)
    labels = {r["job_id"]: r["state"] != "COMPLETED" for r in rows if r["state"] != "CANCELLED"}
    assert found.keys() == labels.keys()
    assert sum(found.values()) == pytest.approx(sum(labels.values()), rel=0.05)
    assert roc_auc(np.array([labels[j] for j in found]), np.array(list(found.values()))) > 0.8


def test_expected_failures_know_nothing_of_nodes_or_of_later(site, loaded, rows):
    changed = [
        row | {"nodes": [row["state"]], "state": "FAILED" if late else row["state"]}
        for row in rows
        for late in [row["ended_at"] >= at(50)]
    ]
    assert expected(loaded(jobs=changed), until=at(50)) == expected(site, until=at(50))


def test_expected_failures_of_a_handful_are_shrunk(loaded):
    few = [job(1, state="FAILED"), job(2, 2), {"job_id": "3", "state": "FAILED"}]
    found = expected(loaded(jobs=few))
    assert found.keys() == {"1", "2", "3"}
    assert all(0.1 < value < 0.8 for value in found.values())
