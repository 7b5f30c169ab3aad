"""A user gets the figures that the commands give for them, and nothing of the rest of the site."""

import json

import pytest

from nodewise import Selection
from support.records import at, job, load
from support.server import get_as, serving
from support.site import GIB, SETTINGS

DAY = 24
CROWD = [f"zelda{n}" for n in range(6)]


def runs(first, user, count, **columns):
    """One an hour from the 100th day on, each using a tenth of its time limit."""
    return [
        job(first + n, start=100 * DAY + n, hours=0.9, user_name=user, job_name="fit",
            time_limit_s=9 * 3600.0, **columns)
        for n in range(count)
    ]  # fmt: skip


@pytest.fixture(scope="module")
def site(new_workspace):
    """No inventory. Ann stopped long ago, alice ran lately, and six others work every day."""
    workspace = new_workspace(SETTINGS)
    mine = {"account": "physics", "nodes": ["n1"], "node_count": 1}
    theirs = {"account": "zoology", "nodes": ["n2"], "node_count": 1}
    jobs = [job(1, user_name="ann", **mine), *runs(100, "alice", 12, **mine)]
    for place, user in enumerate(CROWD):
        jobs += runs(1000 * (place + 1), user, 240, **theirs)
    jobs += [
        job(10 + place, start=105 * DAY, user_name=user, job_name="crash", state="FAILED",
            exit_code=1, **(mine if user == "alice" else theirs))
        for place, user in enumerate(["alice", *CROWD])
    ]  # fmt: skip
    jobs += [
        job(2, start=99 * DAY, user_name="zelda0", job_name="secret", mem_bytes=77 * GIB, **theirs),
        job(3, start=120 * DAY, user_name="zelda1", job_name="last", mem_bytes=GIB, **theirs),
        job(4, user_name="zelda0", **{**theirs, "nodes": ["n1"]}),
        job(5, start=110 * DAY, user_name="zelda0", **{**theirs, "nodes": ["n1"]}),
    ]
    load(workspace, jobs=jobs)
    with serving(workspace) as running:
        yield workspace, running


def figures(running, viewer, path):
    return get_as(running, viewer, f"/api/{path}").json()["figures"]


def test_a_span_counts_back_from_the_end_of_everyones_data(site):
    _, running = site
    assert figures(running, "ann", "jobs")["jobs"] == 1
    assert figures(running, "ann", "jobs?since=30d")["jobs"] == 0
    assert figures(running, "alice", "jobs?since=16d")["jobs"] == 1
    end = figures(running, "ann", "status")["data_end_at"]
    assert end[:16] == at(120 * DAY + 1).isoformat()[:16]


def test_advice_has_the_margins_that_the_whole_cluster_earned(site):
    workspace, running = site
    given = get_as(running, "alice", "/api/advice")
    assert given.json()["figures"]["time_margin"] == 1.25
    assert "zelda" not in given.text
    for path, method in (("advice", "advice"), ("backtest/advice", "backtest_advice")):
        wanted = getattr(workspace, method)(Selection(user="alice")).figures
        numbers = {key: value for key, value in wanted.items() if isinstance(value, int | float)}
        given = figures(running, "alice", path)
        assert {key: given[key] for key in numbers} == pytest.approx(numbers)
    assert figures(running, "alice", "backtest/advice?user=zelda0")["jobs"] == 0


def test_a_job_that_failed_with_many_others_says_so_without_names(site):
    told = get_as(site[1], "alice", "/api/job?job_id=10").text
    assert "The jobs of 7 users failed at that time" in told
    assert "zelda" not in told


def test_someone_without_jobs_can_place_their_first(site):
    _, running = site
    page = get_as(running, "newcomer", "/placement").text
    assert "Find nodes" in page
    assert "Nothing is loaded" not in page
    notes = get_as(running, "newcomer", "/api/waste").json()["notes"]
    assert notes == ["None of the loaded jobs is yours."]


@pytest.mark.parametrize(
    ("viewer", "query", "nodes"),
    [
        ("alice", "user=alice", ["n1"]),
        ("alice", "user=alice&account=zoology", []),
        ("pat", "account=physics&user=alice", ["n1"]),
        ("pat", "account=physics&user=zelda0", []),
    ],
)
def test_a_second_filter_does_not_tell_where_someone_else_ran(site, viewer, query, nodes):
    tables = get_as(site[1], viewer, f"/api/nodes?{query}").json()["tables"]
    assert [row["node"] for row in tables.get("nodes", [])] == nodes


def test_a_name_does_not_look_up_someone_elses_request(site):
    _, running = site
    assert figures(running, "zelda0", "predict?options=-J+secret")["mem_bytes"] == 77 * GIB
    assert figures(running, "newcomer", "predict?options=-J+secret")["mem_bytes"] != 77 * GIB


def test_only_an_operator_is_told_of_paths_and_a_sources_error(new_workspace):
    workspace = new_workspace(SETTINGS)
    load(workspace, jobs=[job(1, user_name="alice")])
    manifest = workspace.path / "manifest.json"
    stored = json.loads(manifest.read_text())
    stored["marks"]["live"] = {"slurm": {"error": "sacct choked on zelda's job."}}
    manifest.write_text(json.dumps(stored))
    with serving(workspace, public=True) as running:
        for path in ("/api/overview", "/api/status"):
            assert "zelda" in get_as(running, "root", path).text
            told = running.stranger.get(path).text
            assert ("slurm is failing" in told, "zelda" in told) == (True, False)
        for path in ("/api/status", "/data"):
            for private in ("zelda", str(workspace.path)):
                assert private in get_as(running, "root", path).text
                assert private not in get_as(running, "alice", path).text
                assert private not in running.stranger.get(path).text
        assert "slurm is failing" in get_as(running, "alice", "/api/status").text
        for file in (workspace.path / "tables" / "jobs").rglob("*.parquet"):
            file.unlink()
        hers, his = (get_as(running, viewer, "/api/jobs") for viewer in ("alice", "root"))
        assert hers.status_code == his.status_code == 503
        assert str(workspace.path) in his.text
        assert str(workspace.path) not in hers.text
