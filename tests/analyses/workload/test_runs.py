"""Which attempts make a run, what its goodput is, and when a node is to blame."""

import json

import numpy as np
import pytest

from nodewise import Selection
from nodewise.analyses.runs.chains import BROKE, HANDED_OVER, Attempt
from nodewise.analyses.runs.suspects import blame
from nodewise.domain.errors import NotFoundError
from nodewise.serving.served import ServedWorkspace
from nodewise.simulator import simulate
from support.records import at, job, load
from support.server import get_as, serving
from support.site import SETTINGS

HOUR = 3600


def chain(name, tries, first=1, start=0.0, pause=0.1, **columns):
    """Attempts one after another, each given as its state, its hours and any other columns."""
    jobs, columns = [], {"job_name": name, "gpus": 8.0, "time_limit_s": 24.0 * HOUR, **columns}
    for place, (state, hours, *more) in enumerate(tries):
        jobs.append(job(first + place, start, hours, state=state) | columns | dict(*more))
        start += hours + pause
    return jobs


def on(*nodes, **more):
    return {"nodes": list(nodes), **more}


TIMEOUTS = [("TIMEOUT", 24)] * 3
# The node `bad` is in each attempt that breaks, with other company each time.
BROKEN = [
    ("FAILED", 3, on("bad", "a")), ("TIMEOUT", 24, on("b", "c")), ("NODE_FAIL", 2, on("bad", "d")),
    ("FAILED", 4, on("bad", "b")), ("TIMEOUT", 24, on("a", "d")), ("FAILED", 0.2, on("bad", "c")),
    ("TIMEOUT", 24, on("c", "e")), ("FAILED", 5, on("bad", "e")), ("COMPLETED", 9, on("a", "b")),
]  # fmt: skip


def with_each(tries, change):
    return [(state, hours, more | change(state, more)) for state, hours, more in tries]


def swapped(more):
    return ["twin" if node != "bad" else node for node in more["nodes"]]


NIGHTS = [
    job(700 + night, 24 * night + night / 200, 20, state="TIMEOUT", job_name="nightly", gpus=8.0)
    for night in range(6)
]
# By job name: its jobs, and the attempts of each run among them.
SHAPES = {
    "timeouts": (chain("timeouts", TIMEOUTS, 100), [3]),
    "hand-overs": (chain("hand-overs", [("COMPLETED", 23.8)] * 3 + [("COMPLETED", 2)], 110), [4]),
    "queued ahead": (chain("queued ahead", TIMEOUTS, 120, submitted_at=at(0)), [3]),
    "twice": (chain("twice", [*TIMEOUTS, ("COMPLETED", 3), *TIMEOUTS], 130), [3, 4]),
    "wrap": (
        chain("wrap", [("REQUEUED", 9)] * 3, job_id="140") + chain("wrap", TIMEOUTS, 141, 28),
        [3],
    ),
    "finished": (chain("finished", [("COMPLETED", 10)] * 6, 200), []),
    "far apart": (chain("far apart", TIMEOUTS * 2, 210, pause=30), []),
    "debugging": (chain("debugging", [("FAILED", 0.1)] * 30 + [("COMPLETED", 20)], 300), []),
    "experiments": (chain("experiments", [("CANCELLED", 10)] * 6, 400), []),
    "array": (chain("array", [("TIMEOUT", 24, {"job_id": f"500_{n}"}) for n in range(4)]), []),
    "sweep": (chain("sweep", TIMEOUTS * 3, 600, pause=-13), []),
    "throttled": (chain("throttled", TIMEOUTS, 620, submitted_at=at(0), eligible_at=at(0)), []),
    "routine": (
        chain("routine", [("COMPLETED", 9)] * 3 + [("FAILED", 8)] * 2 + [("COMPLETED", 9)], 630),
        [],
    ),
    "nightly": (NIGHTS, []),
    "shell": (chain("shell", TIMEOUTS, 800, interactive=True), []),
}  # fmt: skip


@pytest.fixture(scope="module")
def shapes(new_workspace):
    workspace = new_workspace()
    load(workspace, jobs=[each for jobs, _ in SHAPES.values() for each in jobs])
    return workspace.runs().table("runs").rows


@pytest.mark.parametrize("name", SHAPES)
def test_what_makes_a_run(shapes, name):
    assert sorted(row["attempts"] for row in shapes if row["job_name"] == name) == SHAPES[name][1]


@pytest.fixture(scope="module")
def broken(new_workspace):
    workspace = new_workspace(SETTINGS)
    waiting = job(50, 97, state="PENDING", started_at=None, ended_at=None, job_name="other")
    others = chain("other", TIMEOUTS, 20, 20, user_name="ub", nodes=["x"])
    load(workspace, jobs=[*chain("llm", BROKEN), *others, waiting | {"user_name": "ub"}, job(60)])
    return workspace


def test_goodput_divides_the_whole_span(workspace):
    tries = [("FAILED", 10), ("TIMEOUT", 24), ("FAILED", 0.5), ("PREEMPTED", 2), ("COMPLETED", 3.5)]
    jobs = chain("llm", tries, pause=2.5)
    jobs[1]["submitted_at"] = at(11)
    load(workspace, jobs=jobs)
    figures = workspace.run(3).figures
    hours = {key: figures[f"{key}_s"] / HOUR for key in ("kept", "lost", "queued", "unsubmitted")}
    assert hours == pytest.approx({"kept": 38.5, "lost": 1.5, "queued": 1.5, "unsubmitted": 8.5})
    assert figures["goodput_share"] == pytest.approx(38.5 / 50)
    assert figures["goodput_share_low"] == pytest.approx(27.5 / 50)
    assert (figures["breaks"], figures["lost_gpu_hours"]) == (2, 12)


def test_any_attempt_finds_its_run(broken):
    row = broken.runs().table("runs").rows[0]
    assert (row["attempts"], row["breaks"], row["suspect_node"]) == (9, 5, "bad")
    assert all(broken.run(job_id).figures.items() < row.items() for job_id in (1, 5, "slurm-9.out"))
    assert broken.run(50).figures["run_id"] == "20"
    with pytest.raises(NotFoundError, match="is in no run"):
        broken.run(60)


def test_a_filter_picks_whole_runs_and_until_hides_the_future(broken):
    whole = broken.runs().table("runs").rows
    assert broken.runs(since=at(94)).table("runs").rows == whole[:1]
    assert broken.runs(node="x").table("runs").rows == whole[1:]
    (then,) = broken.runs(user="ua", until=at(31)).table("runs").rows
    assert (then["attempts"], then["breaks"], then["state"]) == (4, 2, "RUNNING")
    assert (then["span_s"], then["suspect_node"]) == (31 * HOUR, None)


def test_a_suspect_is_warned_of_watched_and_excluded(broken):
    (warning,) = [w for w in broken.warnings(record=False).table().rows if w["node"] == "bad"]
    assert (warning["rule"], warning["user_name"]) == ("run_breaker", "ua")
    node = broken.node("bad").figures
    assert node["band"] == "watch"
    assert node["reason"].startswith("in all 5 attempts of one training run that broke")
    assert broken.place().figures["exclude"] == "bad"
    assert list(broken.run(1).commands.values()) == ["#SBATCH --exclude=bad"]
    assert broken.node("bad", until=at(31)).figures["band"] != "watch"


def test_a_suspicion_expires(workspace):
    load(workspace, jobs=[*chain("llm", BROKEN), job(99, 20 * 24, nodes=["bad"])])
    assert workspace.run(1).figures["suspect_node"] == "bad"
    assert not workspace.run(1).commands
    assert workspace.node("bad").figures["band"] != "watch"


def test_a_viewer_sees_only_their_own_runs(broken):
    theirs = ServedWorkspace(broken.path).limited_to("ub", [])
    assert [row["job_name"] for row in theirs.runs().table("runs").rows] == ["other"]
    assert "bad" not in str(theirs.warnings(record=False).to_dict())
    with pytest.raises(NotFoundError, match="There is no job"):
        theirs.run(1)


def test_pages_lead_to_a_run_and_show_it_to_its_owner_alone(broken):
    with serving(broken) as server:
        assert 'href="/runs"' in server.operator.get("/failures").text
        for path in ("/runs", "/jobs/4"):
            assert 'href="/runs/1"' in get_as(server, "ua", path).text
        assert "bad is the suspect" in get_as(server, "ua", "/runs/4").text
        assert get_as(server, "ua", "/api/run?job_id=4").json()["figures"]["attempts"] == 9
        for path in ("/runs/4", "/api/run?job_id=4"):
            assert get_as(server, "ub", path).status_code == 404
        for path in ("/runs", "/api/runs?user=ua", "/api/nodes", "/api/place"):
            assert "llm" not in get_as(server, "ub", path).text


def _if_broken(change):
    return with_each(BROKEN, lambda state, more: change(more) if "bad" in more["nodes"] else {})


@pytest.mark.parametrize(
    ("tries", "why"),
    [
        (with_each(BROKEN, lambda *_: on("bad", "a")), "always ran on the same nodes"),
        (_if_broken(lambda more: on(*swapped(more))), "bad cannot be told from twin"),
        (_if_broken(lambda _: {"state": "OUT_OF_MEMORY"}), "that a node could have caused"),
        (_if_broken(lambda _: {"log_cause": "code"}), "that a node could have caused"),
        (_if_broken(lambda _: {"state": "PREEMPTED"}), None),
        (_if_broken(lambda _: {"state": "REQUEUED"}), "may have been preemption"),
        (
            [("FAILED", 2, on("bad", "a"))] * 6 + [("TIMEOUT", 24, on("b", "a"))] * 3,
            "how nodes were handed out",
        ),
        (with_each(BROKEN, lambda *_: {"nodes": None}), "do not name its nodes"),
    ],
)
def test_no_node_is_blamed_without_evidence(workspace, tries, why):
    load(workspace, jobs=chain("llm", tries))
    found = workspace.run(1)
    assert found.figures["suspect_node"] is None
    assert why in found.summary[1] if why else found.figures["breaks"] == 0


def _drawn(rng, mean_hours, pool, width, stay):
    """Twenty attempts, on nodes that each stay for the next one with the chance `stay`."""
    nodes, tries, begin = np.array([], int), [], 0.0
    for place in range(20):
        kept = nodes[rng.random(len(nodes)) < stay]
        fresh = rng.choice(np.setdiff1d(np.arange(pool), kept), width - len(kept), replace=False)
        nodes = np.append(kept, fresh)
        ran = min(rng.exponential(mean_hours(place, nodes)), 24) * HOUR
        ending = ("FAILED", BROKE) if ran < 24 * HOUR else ("TIMEOUT", HANDED_OVER)
        who = ("c", "ua", None, "llm", str(place), 8, [f"n{node}" for node in nodes])
        tries.append(Attempt(*who, *ending, None, at(0), None, begin, begin, begin + ran, ran, 0))
        begin += ran
    suspect = blame(tries).suspect
    return suspect and suspect.node


def test_chance_and_habit_seldom_make_a_suspect_and_a_bad_node_does():
    rng = np.random.default_rng(0)
    sites = [(*size, stay) for size in ((24, 16), (8, 3), (4, 1)) for stay in (0, 0.7, 0.95)] * 25
    steady = [_drawn(rng, lambda *_: 15, *site) for site in sites]
    buggy = [_drawn(rng, lambda place, _: 2 if 5 <= place < 12 else 100, *site) for site in sites]
    assert np.mean([node is not None for node in steady + buggy]) < 0.04
    bad = [_drawn(rng, lambda _, nodes: 4 if 0 in nodes else 100, 8, 3, 0) for _ in range(100)]
    assert set(bad) <= {"n0", None}
    assert bad.count("n0") > 100 / 3


def _assert_finds_what_was_planted(workspace, truth):
    rows = workspace.runs().table("runs").rows
    found = {row["job_name"]: (row["attempts"], row["suspect_node"]) for row in rows}
    assert len(truth.training_runs) == 2
    for planted in truth.training_runs:
        assert found.pop(planted.job_name) == (len(planted.job_ids), planted.breaker)
    assert not {"lr_search", "nightly_eval"} & set(found)
    assert sum(row["suspect_node"] is not None for row in rows) == 1


def test_the_simulated_runs_are_found(simulated, simulation):
    _assert_finds_what_was_planted(simulated, simulation.truth)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 20))
def test_they_are_found_with_any_seed(workspace, tmp_path, seed):
    simulation = simulate(tmp_path, seed=seed, steps=False)
    workspace.ingest(simulation.jobs_file)
    _assert_finds_what_was_planted(workspace, simulation.truth)


def test_a_job_names_its_run_and_is_not_told_to_outlast_a_hand_over(workspace):
    load(workspace, jobs=chain("train", BROKEN))
    found = workspace.job("2")
    said = " ".join(found.summary)
    assert "training run of 9 attempts, which bad may be breaking" in said
    assert "`nodewise run 1`" in said
    assert "Ask for more" not in said
    assert not found.commands


def test_keywords_select_a_run_as_a_selection_and_the_command_do(broken, run):
    answer = broken.run("2", user="ua").to_dict()
    assert answer == broken.run("2", Selection(user="ua")).to_dict()
    assert answer == json.loads(run(broken, "run", "2", "--user=ua", "-o", "json").stdout)
    with pytest.raises(NotFoundError):
        broken.run("2", user="ub")
