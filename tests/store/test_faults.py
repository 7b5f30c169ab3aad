"""Real faults against real processes: the workspace holds the old state or the new."""

import os
import random
import shutil
import signal
import subprocess
import time

import pytest

import nodewise
from nodewise import NodewiseError
from support.faults import NODEWISE, signalled_when, with_own_mounts
from support.records import at, job, load

STATE = "SELECT (SELECT count(*) FROM jobs) AS jobs, (SELECT count(*) FROM nodes) AS nodes"
OLD, NEW = (1, 0), (3001, 1)


def state(folder):
    return tuple(nodewise.open(folder).sql(STATE).rows[0].values())


def job_table(path, ids):
    rows = (f"{n},u{n},FAILED,{at(n % 3000):%FT%TZ},{random.Random(n).random()}" for n in ids)
    path.write_text("\n".join(["job_id,user_name,state,submitted_at,gpu_util", *rows]) + "\n")
    return path


@pytest.fixture
def ingest(workspace, tmp_path):
    """The command that takes the workspace from the old state to the new."""
    load(workspace, jobs=[job("old")])
    (tmp_path / "nodes.csv").write_text("node,gpus\ng1,8\n")
    files = [job_table(tmp_path / "jobs.csv", range(3000)), tmp_path / "nodes.csv"]
    return [*NODEWISE, "--workspace", workspace.path, "ingest", *files]


@pytest.mark.integration
@pytest.mark.parametrize("moment", ["tables/jobs/month=*/*", "tables/jobs/_delta_log/*.json"])
def test_a_killed_ingest_is_completed_by_a_rerun(workspace, ingest, moment):
    _, status = signalled_when(ingest, workspace.path, moment, signal.SIGKILL)
    assert status == -signal.SIGKILL
    assert state(workspace.path) in (OLD, NEW)
    workspace.ingest(*ingest[-2:])
    assert state(workspace.path) == NEW


@pytest.mark.integration
def test_ctrl_c_says_so_and_leaves_the_data_whole(workspace, ingest):
    said, status = signalled_when(ingest, workspace.path, "tables/jobs/month=*/*", signal.SIGINT)
    assert (status, said.splitlines()[-1]) == (130, "Interrupted. The stored data is whole.")
    assert state(workspace.path) == OLD


@pytest.mark.integration
def test_writers_at_once_lose_nothing_and_readers_never_fail(workspace, tmp_path):
    files = [job_table(tmp_path / f"{n}.csv", range(n * 100, n * 100 + 150)) for n in range(3)]
    writers = [
        subprocess.Popen([*NODEWISE, "--workspace", workspace.path, "ingest", file])
        for file in files
    ]
    seen = set()
    while any(writer.poll() is None for writer in writers):
        seen.add(state(workspace.path)[0])
        time.sleep(0.1)
    assert [writer.returncode for writer in writers] == [0, 0, 0]
    assert seen <= {0, 150, 250, 300, 350}
    assert state(workspace.path) == (350, 0)


@pytest.mark.integration
def test_a_full_disk_is_explained_and_given_back(workspace, ingest, tmp_path):
    shutil.copytree(workspace.path, tmp_path / "before")
    script = """
        mount -t tmpfs -o size=96k none "$1" && cp -a "$2/before/." "$1"
        "${@:3}"; status=$?; cp -a "$1" "$2/after"; exit $status"""
    refusal = with_own_mounts(script, workspace.path, tmp_path, *ingest)
    assert refusal.returncode == 1
    assert "No space left on device" in refusal.stderr
    assert "Traceback" not in refusal.stderr
    assert state(tmp_path / "after") == OLD
    assert len(list((tmp_path / "after").glob("tables/*/month=*/*"))) == 1


@pytest.mark.integration
def test_a_read_only_workspace_answers_but_refuses_a_load(workspace, ingest):
    script = """
        mount --bind "$1" "$1" && mount -o remount,ro,bind "$1"
        "${@:2:5}" overview && "${@:2}" """
    refusal = with_own_mounts(script, workspace.path, *ingest)
    assert "1 job held 1 GPU-hour, and wasted 0 (0%)." in refusal.stdout
    assert refusal.returncode == 1
    assert "Cannot write to the workspace" in refusal.stderr.splitlines()[-1]
    assert state(workspace.path) == OLD


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[40] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    "damage", [flip_a_byte, lambda p: p.write_bytes(b""), lambda p: p.unlink()]
)
def test_a_damaged_data_file_is_named(workspace, damage):
    load(workspace, jobs=[job(1)])
    (data,) = workspace.path.glob("tables/jobs/month=*/*")
    damage(data)
    with pytest.raises(NodewiseError, match=f"{data.name}.*Restore it from a backup"):
        workspace.waste()


def test_damage_that_left_the_files_time_alone_is_found_by_compact(workspace):
    load(workspace, jobs=[job(1)])
    (data,) = workspace.path.glob("tables/jobs/month=*/*")
    before = data.stat()
    flip_a_byte(data)
    os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(NodewiseError, match="is damaged"):
        workspace.compact()
