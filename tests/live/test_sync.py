"""What sync does when things go wrong, against a stand-in for Slurm."""

import errno
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

import pytest

import nodewise
from nodewise.domain.errors import InputError, NodewiseError
from nodewise.domain.settings.live import Slurm
from nodewise.sources.live.commands import Commands
from nodewise.sources.live.gpu_indices import holdings
from nodewise.store import transaction
from nodewise.store.manifest import read_manifest
from support.prometheus import free_port
from support.records import at, job, load
from support.searching import files_holding
from support.slurm import FAKE_SLURM, fake_slurm_settings, wait_until

HOUR = 3600


def record(job_id, hours_ago, *, running=False):
    start = int(time.time() - hours_ago * HOUR)
    ending = {"State": "RUNNING"} if running else {"State": "COMPLETED", "End": start + 600}
    return {
        **dict.fromkeys(("JobID", "JobIDRaw"), str(job_id)),
        **dict.fromkeys(("Submit", "Eligible", "Start"), start),
        **{"User": "alice", "JobName": "caf\udce9", "Elapsed": "00:10:00", "NodeList": "gpu01"},
        **{"AllocTRES": "cpu=1,gres/gpu=1", **ending},
    }


class FakeSlurm:
    def __init__(self, folder, new_workspace):
        self.folder, self._new_workspace = folder, new_workspace
        self.set()

    def set(self, *jobs, faults=None, **more):
        state = {"jobs": jobs, "faults": faults or {}, **more}
        (self.folder / "state.json").write_text(json.dumps(state))

    def workspace(self, days=0.5, more="retries = 0"):
        return self._new_workspace(fake_slurm_settings(self.folder, days) + more)

    def periods(self):
        """The periods asked for since the last look."""
        log = self.folder / "calls.jsonl"
        calls = [json.loads(line) for line in log.read_text().splitlines()]
        log.unlink()
        return [
            [datetime.fromisoformat(f"{words[words.index(flag) + 1]}Z") for flag in ("-S", "-E")]
            for words in calls
            if "-E" in words and "-s" not in words
        ]


@pytest.fixture
def slurm(tmp_path, new_workspace):
    return FakeSlurm(tmp_path, new_workspace)


def stored(workspace, columns="job_id, state"):
    return [
        tuple(row.values()) for row in workspace.sql(f"SELECT {columns} FROM jobs ORDER BY 1").rows
    ]


def health(workspace):
    return json.loads((workspace.path / "manifest.json").read_text())["marks"]["live"]


def start_sync(workspace, *options):
    command = [sys.executable, "-m", "nodewise", "--workspace", workspace.path, "sync", *options]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def hanging(slurm):
    mark = slurm.folder / "hanging"
    wait_until(lambda: mark.exists() and mark.read_text(), "the command to hang")
    return int(mark.read_text())


@pytest.mark.integration
def test_it_reads_a_day_at_a_time_and_resumes_after_a_kill(slurm):
    jobs = [record(1, 60), record(2, 2)]
    slurm.set(*jobs, faults={"^squeue .*%i": "hang"})
    workspace = slurm.workspace(days=3)
    with start_sync(workspace) as process:
        command = hanging(slurm)
        with pytest.raises(NodewiseError, match="Another sync"):
            workspace.sync()
        process.kill()
        os.kill(command, signal.SIGKILL)
    first = slurm.periods()
    assert [end - start for start, end in first] == [timedelta(days=1)] * 2
    assert stored(workspace) == [("1", "COMPLETED")]

    slurm.set(*jobs)
    workspace.sync()
    second = slurm.periods()
    assert second[0][0] == first[0][1] - timedelta(hours=1)
    assert all(one[1] == other[0] for one, other in pairwise(second))
    assert stored(workspace, "job_id, job_name") == [("1", "caf\ufffd"), ("2", "caf\ufffd")]


@pytest.mark.slow
def test_it_misses_no_job_that_is_recorded_late(slurm):
    workspace = slurm.workspace()
    old = record(1, 100)
    began = datetime.fromtimestamp(old["Submit"], UTC)
    dumped = {"job_id": "1", "state": "RUNNING", "submitted_at": began, "started_at": began}
    load(workspace, cluster="ours", jobs=[dumped])
    slurm.set(old)
    notes = " ".join(workspace.sync().notes)
    assert "north is stored as ours" in notes
    assert "leaves a gap" in notes
    slurm.set(old, record(2, 0.5))
    workspace.sync()
    expected = [("1", "COMPLETED", "ours"), ("2", "COMPLETED", "ours")]
    assert stored(workspace, "job_id, state, cluster") == expected


@pytest.mark.slow
def test_an_old_dump_is_not_doubled_and_stays_anonymous(slurm, tmp_path):
    workspace, old = slurm.workspace(), record(1, 100)
    dump = f"JobID|User|State|Start|End\n1|alice|COMPLETED|{old['Start']}|{old['End']}\n"
    (tmp_path / "dump.txt").write_text(dump)
    workspace.ingest(tmp_path / "dump.txt", anonymise=True)
    slurm.set(old, record(2, 1))
    workspace.sync()
    assert stored(workspace, "job_id, cluster") == [("1", "north"), ("2", "north")]
    ((user,),) = set(stored(workspace, "user_name"))
    assert user.startswith("user-")


@pytest.mark.slow
def test_a_source_that_is_down_fails_alone(slurm, run):
    url = f"http://127.0.0.1:{free_port()}"
    workspace = slurm.workspace(more=f'retries = 0\n[prometheus]\nurl = "{url}"\nretries = 0')
    slurm.set(record(1, 1))
    done = run(workspace, "sync")
    assert (done.exit_code, stored(workspace)) == (1, [("1", "COMPLETED")])
    assert f"Error: Cannot reach Prometheus at {url}" in done.stderr
    assert "Slurm gave 1 new job, 1 new node." in done.stdout
    assert [bool(health(workspace)[name]["read_to"]) for name in ("slurm", "prometheus")] == [1, 0]
    assert "Cannot reach Prometheus" in run(workspace, "status", "-o", "json").stdout

    # With the controller down, the accounting database still answers.
    slurm.set(record(2, 0.5), faults={"^scontrol": "down"})
    done = run(workspace, "sync", "--source", "slurm")
    assert (done.exit_code, len(stored(workspace))) == (1, 2)
    assert "scontrol failed (error: Connection refused)" in health(workspace)["slurm"]["error"]
    slurm.set()
    assert run(workspace, "sync", "--source", "slurm").exit_code == 0
    assert health(workspace)["slurm"]["error"] is None


@pytest.mark.integration
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_every_outlasts_failures_and_stops_cleanly(slurm, stop):
    slurm.set(faults={"": "down"})
    with start_sync(slurm.workspace(), "--every", "1s") as process:
        for _ in range(2):
            assert "Slurm failed." in process.stdout.readline()
        slurm.set(faults={"": "hang"})
        command = hanging(slurm)
        process.send_signal(stop)
        errors = process.communicate()[1]
    assert (process.returncode, Path(f"/proc/{command}").exists()) == (0, False)
    assert errors.endswith("Stopped. The next sync goes on from here.\n")


def commands(slurm, **settings):
    return Commands(Slurm(prefix=[sys.executable, str(FAKE_SLURM), str(slurm.folder)], **settings))


@pytest.mark.slow
def test_the_title_says_whether_it_failed(slurm):
    workspace = slurm.workspace()
    titles = []
    for faults in ({".": "always"}, {"sacct ": "always"}, {}):
        slurm.set(faults=faults)
        titles.append(workspace.sync().title)
    assert titles == ["Sync failed", "Synced in part", "Synced"]


def test_a_command_is_tried_again_and_timed_out(slurm):
    slurm.set(faults={"config": "once", "squeue": "hang"})
    assert "north" in commands(slurm, retries=1).text("scontrol", "show", "config")
    with pytest.raises(InputError, match=r"squeue did not answer within 0.2 s.*slurm.timeout_s"):
        commands(slurm, retries=0, timeout_s=0.2).text("squeue")


def test_words_and_the_time_format_survive_ssh(tmp_path):
    ssh = tmp_path / "ssh"
    ssh.write_text('#!/bin/sh\nshift\nexec env -i PATH="$PATH" sh -c "$*"\n')
    ssh.chmod(0o755)
    through = Commands(Slurm(prefix=[str(ssh), "login1"]))
    words = ["a b", "\x1f;\x1f", "$HOME", "it's", "1_[2-3]"]
    assert through.text("printf", "%s\n", *words).split("\n")[:-1] == words
    assert shlex.split(through.text("printenv", "SLURM_TIME_FORMAT")) == ["%s"]


@pytest.mark.parametrize("faults", [{}, {"scontrol": "down"}])
def test_without_a_workspace_a_job_is_asked_for_directly(slurm, faults):
    slurm.set(record(7, 2), faults=faults)
    workspace = slurm.workspace()
    assert workspace.job("7").figures["state"] == "COMPLETED"
    with pytest.raises(NodewiseError, match="scontrol" if faults else "shows you no job '8'"):
        workspace.job("8")


def test_with_nothing_set_up_it_says_how(workspace, run, monkeypatch):
    monkeypatch.setenv("PATH", "")
    done = run(workspace, "sync")
    assert (done.exit_code, workspace.path.exists()) == (1, False)
    assert "under [slurm]" in done.stderr
    assert "under [prometheus]" in done.stderr


@pytest.mark.parametrize("wrong", [("--every", "5"), ("--since", "soon"), ("--since", "2999-01")])
def test_wrong_calls(slurm, run, wrong):
    assert run(slurm.workspace(), "sync", *wrong).exit_code == 2


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Nodes=g[08-09] CPU_IDs=0 Mem=1 GRES=gpu:a100:3(IDX:0-1,3)", ["g08:0,1,3;g09:0,1,3"]),
        ("Nodes=g1 CPU_IDs=0-3 Mem=1 GRES=gpu:a100:1(IDX:2),gpu:v100:1(IDX:0)", ["g1:0,2"]),
        ("Nodes=g1 CPU_IDs=0 Mem=1 GRES_IDX=gpu(IDX:1)", ["g1:1"]),
        ("Nodes=g1 CPU_IDs=0 Mem=1 GRES=shard:2(0/8,2/8)", ["g1:1"]),
        ("Nodes=g1 CPU_IDs=0 Mem=1 GRES=nic:1(IDX:0),gpu:0(IDX:N/A)", []),
    ],
)
def test_gpu_indices(line, expected):
    text = f"JobId=7 JobName=x\nJobId=9\n   StartTime=100 EndTime=200\n     {line}\n   \n\n"
    found, _ = holdings(text, {"7"})
    assert [job.gpu_indices for job in found] == expected
    assert all((job.job_id_raw, job.started_s) == ("7", 100) for job in found)


def shown_job(job_id, index, name="x", comment=""):
    held = f"     Nodes=g1 CPU_IDs=0 Mem=1 GRES=gpu:1(IDX:{index})"
    return f"JobId={job_id} JobName={name}\n   StartTime=100 E\n{held}\n   Comment={comment}\n\n"


@pytest.mark.parametrize("field", ["name", "comment"])
@pytest.mark.parametrize(
    ("forged", "sure", "doubted"),
    [
        ("\n\n" + shown_job(1, 7), {"3"}, {"1"}),
        ("\n\n" + shown_job(9, 7), {"1", "3"}, set()),
        (shown_job(2, 7) + "JobId=9 JobName=", {"1", "3"}, set()),
        ("\n     Nodes=g1 CPU_IDs=0 Mem=1 GRES=gpu:1(IDX:7)", {"1", "3"}, set()),
    ],
)
def test_no_users_text_gives_a_job_gpus(field, forged, sure, doubted):
    text = shown_job(1, 1) + shown_job(2, 2, **{field: forged}) + shown_job(3, 3)
    found, to_ask = holdings(text, {"1", "2", "3"})
    assert {job.job_id_raw: job.gpu_indices for job in found} == {n: f"g1:{n}" for n in sure}
    assert to_ask - {"2"} == doubted


@pytest.mark.parametrize(("local", "database"), [("none", "events,jobs"), ("jobs", "none")])
def test_private_data_is_noticed_wherever_it_is_set(slurm, local, database):
    config = f"PrivateData   = {local}\n\nSlurmDBD configuration:\nPrivateData   = {database}"
    slurm.set(answers={"sacctmgr show config": config, "id -un": "monitor"})
    assert "hides other users' jobs" in slurm.workspace().sync().notes[0]


@pytest.mark.slow
def test_periods_shrink_to_what_slurmdbd_allows(slurm):
    slurm.set(record(1, 11), record(2, 6), record(3, 1), longest_query_s=4 * HOUR)
    workspace = slurm.workspace()
    assert workspace.sync().figures["failed_sources"] == 0
    assert stored(workspace, "job_id") == [("1",), ("2",), ("3",)]
    slurm.set(longest_query_s=1)
    assert "MaxQueryTimeRange" in workspace.sync().table().rows[0]["error"]


@pytest.mark.slow
def test_another_cluster_with_the_same_node_names_keeps_its_jobs(slurm):
    workspace = slurm.workspace()
    load(workspace, jobs=[{"job_id": "7", "state": "COMPLETED", "nodes": ["gpu01"]}])
    slurm.set(record(1, 1))
    workspace.sync()
    assert stored(workspace, "job_id, cluster") == [("1", "north"), ("7", "default")]


@pytest.mark.slow
def test_an_erased_user_does_not_come_back(slurm):
    workspace, other = slurm.workspace(), record(3, 0.2) | {"User": "bob"}
    slurm.set(record(1, 0.5, running=True))
    workspace.sync()
    workspace.erase("alice")
    slurm.set(record(1, 0.5), record(2, 0.3), other)
    assert "Left out 2 job records of erased users." in workspace.sync().notes
    assert stored(workspace, "job_id, user_name") == [("3", "bob")]
    assert files_holding(workspace.path, "alice") == set()


def make_tidying_due(workspace):
    manifest = workspace.path / "manifest.json"
    manifest.write_text(re.sub(r'("tidied": ?")\d{4}', r"\g<1>2001", manifest.read_text()))


@pytest.mark.slow
def test_tidying_that_fails_is_a_note(slurm, monkeypatch):
    def fill_the_disk(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    workspace = slurm.workspace()
    workspace.sync()
    make_tidying_due(workspace)
    monkeypatch.setattr(transaction.Transaction, "compact", fill_the_disk)
    slurm.set(record(1, 0.5))
    synced = workspace.sync()
    assert (synced.figures["failed_sources"], synced.figures["jobs_new"]) == (0, 1)
    assert re.search("monthly tidying failed.*Free some space", " ".join(synced.notes))
    assert read_manifest(workspace.path).marks["tidied"] < "2002"


@pytest.mark.slow
def test_the_first_sync_of_a_month_merges_files_and_drops_old_telemetry(slurm, monkeypatch):
    workspace = slurm.workspace(more=f'[prometheus]\nurl = "http://127.0.0.1:{free_port()}"')
    monkeypatch.setattr(transaction, "SMALL_FILE_ROWS", 0)
    for number, day in enumerate((0, 200)):
        when = {"started_at": at(24 * day)}
        usage = [{"job_id": str(number), "submitted_at": at(0), **when}]
        jobs = [job(number, gpu_util=0.5)]
        load(workspace, "north", jobs=jobs, job_usage=usage, node_usage=[{"node": "g1", **when}])
    assert "Deleted" not in " ".join(workspace.sync(source="slurm").notes)
    assert len(read_manifest(workspace.path).files("jobs")) == 2

    make_tidying_due(workspace)
    assert "Deleted" not in " ".join(workspace.sync(source="slurm").notes)
    assert len(workspace.sql("SELECT job_id FROM job_usage")) == 2

    with (workspace.path / "nodewise.toml").open("a") as settings:
        settings.write("\n[storage]\ntelemetry_days = 180\n")
    workspace = nodewise.open(workspace.path)
    make_tidying_due(workspace)
    assert "Deleted 2 telemetry intervals" in " ".join(workspace.sync(source="slurm").notes)
    assert workspace.sql("SELECT job_id FROM job_usage").rows == [{"job_id": "1"}]
    assert stored(workspace, "job_id, gpu_util") == [("0", 0.5), ("1", 0.5)]
    after = read_manifest(workspace.path)
    assert len(after.files("jobs")) == 1
    assert after.marks["tidied"] > "2002"


@pytest.mark.slow
def test_gpu_counters_that_never_move_are_unmeasured_however_few_each_sync_reads(slurm):
    def with_step(number, hours_ago, percent):
        own = record(number, hours_ago) | {"TRESUsageInTot": ""}
        used = f"mem=1G,gres/gpumem={percent}M,gres/gpuutil={percent}"
        ids = dict.fromkeys(("JobID", "JobIDRaw"), f"{number}.batch")
        return [own, own | ids | {"TRESUsageInTot": used}]

    def peaks_after(*jobs):
        slurm.set(*(row for rows in jobs for row in rows), more_fields=["TRESUsageInTot"])
        workspace.sync(since=datetime.now(UTC) - timedelta(hours=3))
        return [peak for _, peak in stored(workspace, "job_id::INT, gpu_util_peak")]

    workspace = slurm.workspace()
    assert peaks_after(*(with_step(n, 2, 0) for n in range(1, 4))) == [None] * 3
    assert peaks_after(*(with_step(n, 1.5, 0) for n in range(4, 7))) == [None] * 6
    assert workspace.waste().figures["unmeasured_gpu_hours"] == pytest.approx(1)
    assert peaks_after(with_step(7, 1, 80)) == [0] * 6 + [0.8]


def test_several_clusters_sync_apart_and_one_that_fails_stops_no_other(tmp_path, new_workspace):
    settings = ""
    for name, section in {"a": "slurm", "b": "clusters.down", "c": "clusters.south"}.items():
        (folder := tmp_path / name).mkdir()
        FakeSlurm(folder, new_workspace).set(record(ord(name), 2))
        settings += fake_slurm_settings(folder).replace("[slurm]", f"[{section}]") + "retries = 0\n"
        settings += 'scheduler = "slurm"\n' * (section != "slurm")
    (tmp_path / "b" / "state.json").unlink()
    workspace = new_workspace(settings + '[clusters.typo]\nscheduler = "kubernets"\n')
    errors = {row["source"]: row["error"] for row in workspace.sync().table().rows}
    assert (errors["slurm"], errors["south"]) == (None, None)
    assert "clusters.down.prefix" in errors["down"]
    assert "kubernetes" in errors["typo"]
    assert stored(workspace, "job_id, cluster = 'south'") == [("97", False), ("99", True)]
    assert [row["source"] for row in workspace.sync(source="south").table().rows] == ["south"]
