"""Submits jobs to a real Slurm, loads a dump, syncs twice, and compares."""

import json
import sys
import time
from datetime import timedelta
from types import SimpleNamespace

import pytest

import nodewise
from support.prometheus import prometheus_server, series
from support.slurm import slurm_cluster, wait_until

pytestmark = pytest.mark.integration

AWKWARD = "a|b\n\nJobId=9 \u6a21\u578b;'$x"
WORK = (
    "import time; held = b'1' * (200 << 20); end = time.process_time() + 3\n"
    "while time.process_time() < end: pass\ntime.sleep(2)"
)
PYTHON = "/usr/bin/python3"
USE = ("cpu_used_s", "mem_peak_bytes")
GUARDED = {"extra-dbd.conf": "PrivateData=jobs,events\nMaxQueryTimeRange=1-00:00:00\n"}


def settings(prefix, more=""):
    site = '[site]\ntimezone = "UTC"'
    return f"{site}\n[slurm]\nprefix = {json.dumps(prefix)}\nhistory_days = 1.5\n{more}"


def jobs_of(workspace):
    rows = workspace.sql("FROM jobs ORDER BY submitted_at").rows
    by_name = {}
    for row in rows:
        by_name.setdefault(row["job_name"], []).append(row)
    return by_name


@pytest.fixture(scope="module")
def cluster():
    with slurm_cluster(GUARDED) as started:
        yield started


@pytest.fixture(scope="module")
def story(cluster, new_workspace):
    (cluster.work / "work.py").write_text(WORK)
    ids = {}

    def submit(name, *options, **more):
        ids[name] = cluster.submit("-J", name, *options, **more)

    submit("measured", "-p", "cpu", "-c2", "--mem=1G", script=f"srun {PYTHON} work.py; sleep 3")
    submit(AWKWARD, "--gres=gpu:v100:1", user="bob", script="exit 3")
    submit("array", "-p", "cpu", "--array=0-2")
    submit("first", "-w", "gpu01", "--gres=gpu:a100:1", script="sleep 600")
    cluster.wait_for(ids["first"], "RUNNING")
    submit("late", "-w", "gpu01", "--gres=gpu:a100:2", "-t", "30", script="sleep 600")
    submit("requeued", "-w", "gpu02", "--gres=gpu:a100:4", "--requeue", script="sleep 600")
    submit("held", "-H", "--gres=gpu:a100:3", user="bob")
    submit("held array", "-H", "-p", "cpu", "--array=0-1")
    submit("dropped", "-H")
    cluster.run("scancel", ids["dropped"])
    cluster.run("scontrol", "update", "nodename=gpu03", "state=drain", "reason=Xid 79 | gpu 1")
    ends = {"measured": "COMPLETED", "array": "COMPLETED", "dropped": "CANCELLED"}
    for name, state in (ends | {"late": "RUNNING", "requeued": "RUNNING"}).items():
        cluster.wait_for(ids[name], state)

    # The dump names no cluster and has no raw ids.
    workspace = new_workspace(settings(cluster.prefix()))
    columns = "JobID,User,State,Submit,Start,End,Elapsed,AllocTRES"
    dump = cluster.run("env", "TZ=UTC", "sacct", "-aP", "-S", "now-1hours", "-o", columns)
    (cluster.work / "dump.txt").write_text(dump.stdout)
    workspace.ingest(cluster.work / "dump.txt")
    first = workspace.sync()
    before = jobs_of(workspace)

    cluster.run("scancel", ids["late"], ids["held"])
    cluster.run("scontrol", "requeuehold", ids["requeued"])
    cluster.run("scontrol", "release", ids["held array"])
    cluster.run("scontrol", "update", "nodename=gpu03", "state=resume")
    for name, state in {
        "late": "CANCELLED",
        "held array": "COMPLETED",
        "requeued": "PENDING",
    }.items():
        cluster.wait_for(ids[name], state)
    shown = ("sacctmgr", "-nP", "show", "event", "Event=Node", "format=End")
    wait_until(lambda: "Unknown" not in cluster.run(*shown).stdout, "the drain to end")
    placed = ("parent=ml", "GrpTRESMins=gres/gpu=600000")
    cluster.run("sacctmgr", "-i", "modify", "account", "physics", "set", *placed)
    second = workspace.sync()
    return SimpleNamespace(
        workspace=workspace,
        ids=ids,
        results=(first, second),
        before=before,
        after=jobs_of(workspace),
    )


def states_of(jobs):
    return {name: [row["state"] for row in rows] for name, rows in jobs.items()}


def test_each_attempt_is_stored_once_as_it_stood(story):
    assert [result.table().rows[0]["error"] for result in story.results] == [None, None]
    before = {
        "measured": ["COMPLETED"],
        AWKWARD: ["FAILED"],
        "array": ["COMPLETED"] * 3,
        "first": ["RUNNING"],
        "late": ["RUNNING"],
        "requeued": ["RUNNING"],
        "held": ["PENDING"],
        "held array": ["PENDING"],
        "dropped": ["CANCELLED"],
    }
    assert states_of(story.before) == before
    assert states_of(story.after) == before | {
        "late": ["CANCELLED"],
        "requeued": ["REQUEUED", "PENDING"],
        "held": ["CANCELLED"],
        "held array": ["COMPLETED"] * 2,
    }
    assert {row["cluster"] for rows in story.after.values() for row in rows} == {"testcl"}


def test_jobs_are_as_they_were_submitted(story):
    def fields(name, *columns):
        return [story.after[name][0][column] for column in columns]

    assert fields(AWKWARD, "user_name", "account", "exit_code") == ["bob", "physics", 3]
    assert fields("measured", "cpus", "mem_bytes", "partition_name") == [2, 2**30, "cpu"]
    assert fields("late", "gpus", "gpu_model", "time_limit_s") == [2, "a100", 1800]
    assert fields("first", "gpu_indices") + fields("late", "gpu_indices") == [
        "gpu01:0",
        "gpu01:1,2",
    ]
    assert fields("held", "gpus_requested") == [3]
    assert [note for note in story.results[1].notes if note.startswith("sacct")] == []


def test_an_account_that_is_moved_and_limited_is_stored_so(story):
    query = "SELECT parent, grp_tres_mins FROM accounts WHERE account = 'physics'"
    assert story.workspace.sql(query).rows == [{"parent": "ml", "grp_tres_mins": "gres/gpu=600000"}]


def test_nodes_and_events(story):
    nodes = story.workspace.sql("SELECT node, gpus, gpus_allocated FROM nodes ORDER BY 1").rows
    assert [tuple(row.values()) for row in nodes[1:]] == [
        ("gpu01", 4, 1),
        ("gpu02", 4, 0),
        ("gpu03", 2, 0),
    ]
    (event,) = story.workspace.sql("FROM node_events").rows
    assert (event["node"], event["reason"]) == ("gpu03", "Xid 79 | gpu 1")
    assert event["ended_at"] >= event["started_at"]


def test_efficiency_agrees_with_reportseff(story, cluster):
    program = "from reportseff.console import main; main()"
    options = ["--parsable", "--no-color", "--format", "JobID,CPUEff,MemEff"]
    shown = cluster.run(sys.executable, "-c", program, *options, story.ids["measured"]).stdout
    theirs = [float(cell.strip("% ")) for cell in shown.splitlines()[-1].split("|")[1:3]]
    (job,) = story.after["measured"]
    # reportseff drops the fraction of a second from the CPU time.
    cpu = int(job["cpu_used_s"]) / (job["cpus"] * job["elapsed_s"])
    memory = job["mem_peak_bytes"] / job["mem_bytes"]
    assert job["cpu_used_s"] >= 3
    assert memory >= 200 / 1024
    assert [100 * cpu, 100 * memory] == pytest.approx(theirs, abs=0.06)


def test_an_ordinary_user_syncs_within_slurmdbds_limits(story, cluster, new_workspace):
    assert "PrivateData" not in " ".join(story.results[1].notes)
    # Like ssh, this prefix hands one line to a shell.
    workspace = new_workspace(
        settings([*cluster.prefix("bob"), "sh", "-c"], "prefix_uses_shell = true")
    )
    assert "Too wide" in cluster.run("sacct", "-S", "now-2days", user="bob", check=False).stderr
    result = workspace.sync(since="3d")
    assert result.figures["failed_sources"] == 0
    assert "hides other users' jobs" in result.notes[0]
    assert "hides node events" in " ".join(result.notes)
    assert set(jobs_of(workspace)) == {AWKWARD, "held"}


def test_a_job_keeps_the_steps_that_lie_before_the_period_read(story, cluster, new_workspace):
    (job,) = story.after["measured"]
    workspace = new_workspace(settings(cluster.prefix()))
    workspace.sync(since=job["ended_at"] - timedelta(seconds=1))
    (again,) = jobs_of(workspace)["measured"]
    assert [again[name] for name in USE] == [job[name] for name in USE]


def test_samples_join_the_indices_that_sync_saw(story, cluster, new_workspace, tmp_path):
    seconds = range(int(story.after["first"][0]["started_at"].timestamp()), int(time.time()))
    gpus = [
        series("DEV_GPU_UTIL", "gpu01.cluster.example", gpu, ((at, use) for at in seconds))
        for gpu, use in enumerate([10, 60, 80, 0])
    ]
    with prometheus_server(tmp_path, gpus) as url:
        more = f'[prometheus]\nurl = "{url}"\nhistory_days = 0.1'
        (story.workspace.path / "nodewise.toml").write_text(settings(cluster.prefix(), more))
        assert nodewise.open(story.workspace.path).sync().figures["failed_sources"] == 0
    jobs = jobs_of(story.workspace)
    assert states_of(jobs) == states_of(story.after)
    assert [jobs[name][0]["gpu_util"] for name in ("first", "late")] == pytest.approx([0.1, 0.7])
