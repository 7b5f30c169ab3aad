"""Predictions come from a bounded history that is held in memory."""

import numpy as np
import pytest

from nodewise.risk.jobs import candidate as candidates
from nodewise.risk.jobs import earlier_jobs
from nodewise.risk.jobs.candidate import Past, new_job
from nodewise.risk.jobs.earlier_jobs import with_history
from nodewise.risk.jobs.features import inputs_of
from nodewise.risk.jobs.history import as_facts
from nodewise.risk.jobs.losses import failed_run_s
from nodewise.risk.jobs.submissions import numbered, submissions
from nodewise.sources.slurm.script import read_request
from support.records import at, job, load
from support.server import as_user
from support.server import serving as running_server
from support.site import SETTINGS

NOW = at(400)


@pytest.mark.parametrize(
    ("user", "options"), [("u1", "-J train3.sh -G 4 -a 1-3"), ("new", "-J x -G 2 -p other -t 5")]
)
def test_a_request_gets_the_features_that_training_gives_it_once_stored(
    loaded, rows, monkeypatch, user, options
):
    monkeypatch.setattr(earlier_jobs, "_BATCH_JOBS", 400)
    workspace = loaded(jobs=rows)
    with workspace._reading(None) as (scope, _):
        candidate = new_job(scope, read_request(None, options), user, int(NOW.timestamp()))
        served = Past(scope, candidate).facts
    asked = ("user_name", "job_name", "partition_name", "gpus", "cpus", "time_limit_s")
    stored = {name: candidate.values[name] for name in asked}
    job_id = "9000_0" if candidate.tasks > 1 else "9000"
    load(workspace, jobs=[stored | {"job_id": job_id, "state": "PENDING", "submitted_at": NOW}])
    with workspace._reading(None) as (scope, _):
        jobs = numbered(scope.engine, submissions(scope))
        facts = with_history(scope.engine, jobs, f"job_id = '{job_id}'")
        trained = as_facts(scope.engine.table(f"SELECT * FROM {facts}"))
    np.testing.assert_array_equal(inputs_of(served), inputs_of(trained))
    assert failed_run_s(served) == failed_run_s(trained)


def test_further_predictions_read_no_table(site, monkeypatch):
    site.predict(user="u1")
    with site._reading(None) as (scope, _):
        monkeypatch.setattr(type(scope.engine), "table", lambda _, sql: pytest.fail(sql))
    flaky, solid = (site.predict(options="-G 4 -t 9", user=name) for name in ("flaky", "solid"))
    assert flaky.figures["failure_probability"] > solid.figures["failure_probability"]


def test_a_prediction_reflects_what_was_loaded_since_the_last(loaded):
    workspace = loaded(jobs=[job(i, i, user_name="ada") for i in range(10)])
    assert workspace.predict(user="ada").figures["baseline_probability"] == 0
    load(workspace, jobs=[job(i, i, user_name="ada", state="FAILED") for i in range(10, 20)])
    assert workspace.predict(user="ada").figures["baseline_probability"] == 0.5


def test_only_the_latest_of_a_users_jobs_are_held(loaded, monkeypatch):
    for module in (earlier_jobs, candidates):
        monkeypatch.setattr(module, "MOST_OWN_JOBS", 20)
    jobs = [
        job(i, 24 * i, user_name="ada", state="FAILED" if i < 50 else "COMPLETED")
        for i in range(60)
    ]
    workspace = loaded(jobs=jobs)
    assert workspace.predict(user="ada").figures["baseline_probability"] == 0.5
    with workspace._reading(None) as (scope, _):
        assert len(earlier_jobs.latest_jobs(scope, "ada", 2**31).job_ids) == 21


def test_a_lead_is_told_a_members_record_in_their_own_accounts_only(loaded):
    seen = [job(i, i, user_name="bob", account="physics") for i in range(4)]
    hidden = [job(i, i, user_name="bob", account="zoology", state="FAILED") for i in range(4, 16)]
    queued = {"job_id": "99", "state": "PENDING", "submitted_at": at(20)}
    queued |= {"user_name": "bob", "account": "physics"}
    with running_server(loaded(SETTINGS, jobs=[*seen, *hidden, queued])) as server:
        his, leads = (
            server.stranger.get("/api/predict?job_id=99", headers=as_user(viewer)).json()
            for viewer in ("bob", "pat")
        )
    reasons = [row["reason"] for row in leads["tables"]["reasons"]]
    assert his["figures"]["baseline_probability"] == 0.75
    assert leads["figures"]["baseline_probability"] == 0
    assert "0 of the last 4 jobs by this user failed." in reasons
    assert "12 of the last 16 jobs on this cluster failed." in reasons
    assert any("that you may see" in note for note in leads["notes"])
