"""One user cannot see another's jobs, whichever route they take."""

import re

import pytest

from support.records import job, load
from support.server import as_user, every_route, serving
from support.site import SECRETS, SETTINGS, load_site

HER_JOB = f"{SECRETS['job_id']}00"
# A route's parameters aim at her, by the first of these words in its path.
IN_PATH = {"job": HER_JOB, "user": SECRETS["user"], "account": SECRETS["account"], "": "gpu01"}
NEEDED = {
    "job": {"job_id": HER_JOB},
    "node": {"name": "gpu01"},
    "search": {"q": "z"},
    # Its usual month would hold no job.
    **{route: {"month": "2025-03"} for route in ("statement", "/statement")},
    "explain": {"kind": "job", "name": HER_JOB},
}


def leaks(response):
    """Her secrets in a response, but for those that it may have echoed from the request."""
    asked, told = f"{response.url}{response.request.read()}", f"{response.text}{response.headers}"
    # A decimal's digits may spell her job's id by chance.
    told = re.sub(r"\.\d+", "", told)
    return {secret for secret in SECRETS.values() if secret in told and secret not in asked}


def ask(server, viewer, method, route, query):
    aim = next(value for word, value in IN_PATH.items() if word in route)
    query = NEEDED.get(route.removeprefix("/api/").removesuffix(".csv"), {}) | query
    if not route.startswith("/api/"):
        # A page otherwise leaves its slow panels for the browser to fetch.
        query |= {"part": "all"}
    given = {"params": query} if method == "GET" else {"json": query}
    path = re.sub("{.*?}", aim, route)
    return server.stranger.request(
        method, path, headers=as_user(viewer), follow_redirects=True, **given
    )


@pytest.mark.slow
def test_an_operator_sees_her_and_the_cache_keeps_that_from_a_user(server):
    for route in ("/", "/api/waste", "/api/jobs", "/api/jobs.csv", "/api/job", "/api/search",
                  "/api/choices", "/api/warnings", "/api/explain", "/statement"):  # fmt: skip
        assert leaks(ask(server, "root", "GET", route, {})), route
        assert not leaks(ask(server, "alice", "GET", route, {})), route


@pytest.mark.slow
@pytest.mark.parametrize(
    ("viewer", "query"),
    [("alice", {}), ("pat", {"user": SECRETS["user"]}), ("alice", {"account": SECRETS["account"]})],
    ids=["a user", "a lead who names her", "a user who names her account"],
)
def test_no_route_shows_her_jobs(server, viewer, query):
    routes = [route for route in every_route(server.app) if not route[1].startswith("/static/")]
    answered = 0
    for method, route in routes:
        response = ask(server, viewer, method, route, query)
        assert response.status_code < 500, route
        assert not leaks(response), route
        answered += response.status_code == 200
    assert answered > len(routes) / 3


def get(server, viewer, path):
    return server.stranger.get(f"/api/{path}", headers=as_user(viewer))


@pytest.mark.parametrize(
    ("viewer", "sees"),
    [
        ("alice", {"alice"}),
        ("pat", {"alice", "bob", "pat"}),
        ("root", {"alice", "bob", "pat", "zelda"}),
        ("newcomer", set()),
        ("x' OR ''='", set()),
    ],
)
def test_a_viewer_sees_their_own_jobs_and_their_accounts(server, viewer, sees):
    rows = get(server, viewer, "jobs").json()["tables"]["jobs"]
    assert {row["user_name"] for row in rows} == sees


@pytest.mark.parametrize("question", ["job", "predict"])
def test_her_job_looks_like_an_unknown_one(server, question):
    hers = get(server, "alice", f"{question}?job_id={HER_JOB}")
    unknown = get(server, "alice", f"{question}?job_id=99")
    assert hers.status_code == unknown.status_code == 404
    assert hers.text.replace(HER_JOB, "99") == unknown.text
    assert get(server, "alice", f"{question}?job_id=1000").json()["figures"]["user_name"] == "alice"


def test_a_reused_id_does_not_lead_to_her_job(new_workspace):
    workspace = new_workspace(SETTINGS)
    load(workspace, jobs=[job(5, user_name="alice"), job(5, start=9000, user_name="zelda")])
    with serving(workspace) as running:
        assert get(running, "alice", "job?job_id=5").json()["figures"]["user_name"] == "alice"
        assert not leaks(get(running, "alice", "predict?job_id=5"))
        assert leaks(get(running, "root", "predict?job_id=5"))


def test_a_prediction_is_always_about_the_viewer(server):
    response = server.stranger.post("/api/predict", json={"user": "bob"}, headers=as_user("alice"))
    assert response.json()["figures"]["user_name"] == "alice"


@pytest.mark.parametrize(
    "path",
    ["nodes?user=zelda", "nodes?user=alice&user=zelda", "nodes.csv?account=zoology",
     "report?user=bob", "report?account=physics", "node?name=gpu01", "backtest/jobs", "model",
     "explain?kind=node&name=gpu01", "capacity"],
)  # fmt: skip
def test_what_would_tell_of_others_is_refused(server, path):
    assert get(server, "alice", path).status_code == 403


def test_totals_hold_only_their_own_jobs(server):
    assert get(server, "alice", "waste").json()["figures"]["gpu_hours"] == 80
    assert get(server, "pat", "waste").json()["figures"]["gpu_hours"] == 160
    assert get(server, "alice", "jobs?behind=gpu_hours").json()["figures"]["gpu_hours"] == 80
    assert get(server, "alice", "jobs?user=zelda").json()["figures"]["jobs"] == 0
    assert server.stranger.get("/metrics", headers=as_user("alice")).status_code == 403


@pytest.mark.parametrize(
    ("question", "figure"),
    [("waste", "unallocated_gpu_hours"), ("hoarding", "unallocated_stranded_gpu_hours")],
)
def test_a_figure_that_needs_all_jobs_is_unknown_to_a_user(server, question, figure):
    assert get(server, "root", question).json()["figures"][figure] > 0
    assert get(server, "alice", question).json()["figures"][figure] is None


def test_nodes_are_judged_on_all_jobs_or_not_at_all(server):
    assert get(server, "alice", "nodes").json() == get(server, "root", "nodes").json()
    for viewer in ("alice", "newcomer"):
        overview = get(server, viewer, "overview").json()
        assert "nodes" not in overview["tables"]
        assert not re.search(r"\d nodes", " ".join(overview["notes"]))


def test_reading_writes_nothing(new_workspace):
    workspace = load_site(new_workspace(SETTINGS))
    with serving(workspace) as running:
        before = running.operator.get("/api/revision").json()
        for viewer in ("alice", "root"):
            assert get(running, viewer, "overview").status_code == 200
        assert running.operator.get("/api/revision").json() == before
