import numpy as np
import pytest

from nodewise import Selection
from nodewise.risk.evidence import roc_auc
from nodewise.risk.grouping import coded, grouped, order_by
from nodewise.risk.jobs import earlier_jobs
from nodewise.risk.jobs.candidate import Past, known_job
from nodewise.risk.jobs.earlier_jobs import with_history
from nodewise.risk.jobs.expected import CODED, expected_failures
from nodewise.risk.jobs.features import BASELINES, FEATURES, inputs_of
from nodewise.risk.jobs.history import as_facts
from nodewise.risk.jobs.submissions import numbered, submission_columns, submissions, with_moment
from support.records import at, job


def trained(workspace):
    """Each job with its facts and features, as training computes them."""
    with workspace._reading(None) as (scope, _):
        jobs = numbered(scope.engine, submissions(scope))
        facts = scope.engine.table(f"SELECT * FROM {with_history(scope.engine, jobs)} ORDER BY n")
        rows = scope.engine.rows(f"SELECT * FROM {jobs} ORDER BY n")
    names = [*FEATURES, *BASELINES]
    inputs = inputs_of(as_facts(facts), names)
    return [
        row | fact | dict(zip(names, values, strict=True))
        for row, fact, values in zip(rows, facts.to_pylist(), inputs, strict=True)
    ]


@pytest.fixture(scope="module")
def known(site):
    return trained(site)


@pytest.fixture(scope="module")
def patchy(loaded, rows):
    """Two clusters' jobs in long bursts, with gaps in every column that a feature reads."""
    random = np.random.default_rng(3)
    gaps = ("user_name", "job_name", "partition_name", "time_limit_s", "cpus", "ended_at")
    jobs = []
    for row in rows[:700]:
        # A later task of an array may come after its siblings' ends.
        start = at(0.02 * row["job_id"].endswith("_2"))
        times = {
            name: start + (row[name] - at(0)) / 30
            for name in ("submitted_at", "started_at", "ended_at")
        }
        lost = {name: None for name in gaps if random.random() < 0.15}
        more = {"cluster": "ab"[random.integers(2)], "mem_bytes": 2**30}
        jobs.append(row | times | lost | more)
    return loaded(jobs=jobs)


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
        anyones = [r for r in known if r["end_s"] < now and r["label"] is not None]
        anyones.sort(key=lambda r: (r["end_s"], r["n"]))
        assert (row["cluster_failed_300"] or 0) == sum(r["label"] for r in anyones[-300:])
        if ended:
            assert row["user_run_s"] == ended[-1]["run_s"]
            assert row["user_gap_s"] == now - earlier[-1]["submit_s"]
            assert row["baseline_10"] == pytest.approx(np.mean(failed[-10:]))


@pytest.mark.parametrize("source", ["site", "patchy"])
@pytest.mark.parametrize("wanted", ["TRUE", "n > 420 AND n % 7 > 0"])
def test_history_counted_in_parts_is_that_counted_whole(source, wanted, request, monkeypatch):
    def features():
        facts = scope.engine.table(f"FROM {with_history(scope.engine, jobs, wanted)} ORDER BY n")
        return facts["n"].to_pylist(), inputs_of(as_facts(facts), [*FEATURES, *BASELINES])

    with request.getfixturevalue(source)._reading(None) as (scope, _):
        jobs = numbered(scope.engine, submissions(scope))
        whole = features()
        monkeypatch.setattr(earlier_jobs, "_BATCH_JOBS", 150)
        parts = features()
        expected = scope.engine.column(f"SELECT n FROM {jobs} WHERE {wanted} ORDER BY n")
    assert parts[0] == whole[0] == expected
    np.testing.assert_array_equal(parts[1], whole[1])


@pytest.mark.slow
@pytest.mark.parametrize("source", ["site", "patchy"])
def test_serving_computes_the_features_of_training(source, request):
    workspace = request.getfixturevalue(source)
    known = trained(workspace)
    in_array = next(row for row in known[-300:] if row["job_id"].endswith("_2"))
    nameless = [row for row in known if row["user_name"] is None][-1:]
    with workspace._reading(None) as (scope, _):
        for row in (known[0], *known[333::350], in_array, *nameless):
            served = inputs_of(Past(scope, known_job(scope, row["job_id"], 0)).facts)
            np.testing.assert_array_equal(served[0], [row[name] for name in FEATURES])


@pytest.mark.parametrize("span", [1, 5, 2**16, 10**6, 2**61])
def test_grouping_agrees_with_numpy(span):
    keys = np.random.default_rng(0).integers(-span // 2, span // 2, (2, 40)).repeat(2, axis=1)
    assert (order_by(keys[0]) == np.argsort(keys[0], kind="stable")).all()
    assert (grouped(*keys) == np.unique(keys.T, axis=0, return_inverse=True)[1]).all()


def expected(workspace, **selection):
    with workspace._reading(Selection(**selection)) as (scope, _):
        every = f"(SELECT {submission_columns(scope)} FROM {with_moment(scope)} j)"
        jobs = scope.engine.table(f"SELECT * FROM {submissions(scope) if selection else every} s")
    found = expected_failures(jobs, {name: coded(jobs[name])[0] for name in CODED})
    pairs = zip(jobs["job_id"].to_pylist(), found, strict=True)
    return {job_id: chance for job_id, chance in pairs if not np.isnan(chance)}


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
