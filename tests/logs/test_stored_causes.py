"""Logs that `job` and `sync` find through a stand-in for Slurm, and what becomes of the causes."""

import getpass
import json
import os
import time
from types import SimpleNamespace

import pytest

import nodewise
from nodewise.analyses.logs.masking import masked
from support.alerts import json_server
from support.records import GIB, at, job, load
from support.searching import files_holding
from support.server import USER_HEADER, get_as, serving
from support.slurm import fake_slurm_settings

HEAD = "Traceback (most recent call last):\n"
BUG = f"{HEAD}KeyError: 'zebra'\n"
OOM = (
    f"{HEAD}torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 9.00 GiB. GPU 0 has a "
    "total capacity of 39.39 GiB of which 100.00 MiB is free.\n"
)
FIELDS = ["Submit", "UID", "WorkDir", "SubmitLine", "StdOut", "StdErr", "ExitCode"]
SYNCED = "[logs]\nsync = true\n"


@pytest.fixture
def slurm(tmp_path, new_workspace):
    work, jobs, start = tmp_path.resolve() / "work", [], int(time.time()) - 600
    work.mkdir()

    def fail(text=None, name=None, **fields):
        number = str(len(jobs) + 1)
        jobs.append({
            **dict.fromkeys(("Submit", "Eligible", "Start"), start), "End": start + 590,
            **dict.fromkeys(("SubmitLine", "StdOut", "StdErr"), ""),
            "JobID": number, "JobIDRaw": number, "User": "ada", "UID": os.geteuid(),
            "JobName": "fit", "State": "FAILED", "ExitCode": "1:0", "NodeList": "gpu01",
            "AllocTRES": "cpu=1,gres/gpu=1", "WorkDir": str(work), **fields,
        })  # fmt: skip
        path = work / (name or f"slurm-{number}.out")
        if text is not None:
            path.write_text(text)
        state = {"jobs": jobs, "faults": {}, "more_fields": FIELDS[1:]}
        (tmp_path / "state.json").write_text(json.dumps(state))
        return path

    def synced(more=""):
        workspace = new_workspace(fake_slurm_settings(tmp_path, days=0.1) + more)
        done = workspace.sync()
        assert not done.figures["failed_sources"], done.table().rows
        workspace.sync_notes = " ".join(done.notes)
        return workspace

    return SimpleNamespace(work=work, fail=fail, synced=synced)


def stored(workspace, column="log_cause"):
    return [row[column] for row in workspace.sql("FROM jobs ORDER BY job_id_raw").rows]


def test_sync_reads_no_log_unless_asked_and_job_reads_it_at_once(slurm):
    path = slurm.fail(BUG)
    workspace = slurm.synced()
    found = workspace.job(1)
    assert stored(workspace) == [None]
    assert (found.figures["cause"], found.figures["evidence_line"]) == ("code", 2)
    assert f"Line 2 of {path}: KeyError: 'zebra'" in found.summary


def test_a_log_is_found_wherever_slurm_or_the_site_puts_it(slurm):
    slurm.fail(BUG, "fit-0001.gpu01", StdOut="%x-%4j.%N")
    slurm.fail(BUG, "2.err", SubmitLine="sbatch -N1 -o %j.out --error=%j.err run.sh")
    slurm.fail(BUG, "ada.3")
    slurm.fail(BUG, "slurm-9_2.out", JobID="9_2")
    slurm.fail(BUG, "result", SubmitLine="sbatch run.sh -o result")
    workspace = slurm.synced(SYNCED + 'paths = ["%u.%j"]')
    assert stored(workspace) == ["code", "code", "code", "code", None]
    assert workspace.failures().table("causes").rows[0]["cause"] == "code"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("sbatch train -o result", None),
        ("sbatch -N1 --mem=1G -p gpu run.bash -e result", None),
        ("srun python -m fit --output result", None),
        ("sbatch --job-name=fit.py -p gpu -o result train", "code"),
    ],
)
def test_a_programs_own_options_name_no_log(slurm, line, cause):
    slurm.fail(BUG, "result", SubmitLine=line)
    assert slurm.synced().job(1).figures["log_cause"] == cause


def test_a_shared_name_that_was_written_after_the_job_may_be_the_next_jobs(slurm):
    later = (time.time() + 300,) * 2
    os.utime(slurm.fail(BUG), later)
    ids = dict.fromkeys(("JobID", "JobIDRaw"), "470011")
    os.utime(slurm.fail(BUG, "train.log", StdOut="train.log", **ids), later)
    assert stored(slurm.synced(SYNCED)) == ["code", None]


def test_another_users_file_is_not_even_opened(slurm, monkeypatch):
    path = slurm.fail(BUG, UID=os.geteuid() + 1)
    workspace, opened, real = slurm.synced(), [], os.open
    monkeypatch.setattr(os, "open", lambda it, *a, **k: opened.append(it) or real(it, *a, **k))
    assert "as another user owns it" in workspace.job(1).notes[0]
    assert path.parent.name in opened
    assert path.name not in opened


def test_a_sites_pattern_finds_the_log_of_a_job_from_a_dump(new_workspace, tmp_path):
    workspace = new_workspace(f'[slurm]\nenabled = false\n[logs]\npaths = ["{tmp_path}/%j.log"]')
    load(workspace, jobs=[job(7, state="FAILED", user_name=getpass.getuser())])
    (tmp_path / "7.log").write_text(BUG)
    os.utime(tmp_path / "7.log", (at(1).timestamp(),) * 2)
    assert workspace.job(7).figures["cause"] == "code"


def test_sync_reads_only_a_plain_file_that_the_job_wrote(slurm):
    (real := slurm.work / "real").mkdir()
    (real / "log").write_text(BUG)
    (slurm.work / "linked").symlink_to(real)
    slurm.fail().symlink_to(real / "log")
    slurm.fail(StdOut="linked/log")
    os.mkfifo(slurm.fail())
    slurm.fail(BUG, UID=os.geteuid() + 1)
    os.utime(slurm.fail(BUG), (0, 0))
    slurm.fail(StdOut="/dev/zero")
    slurm.fail(StdOut="a\0b")
    # Root's link is followed, unless others could have put it there.
    slurm.work.chmod(0o777)
    workspace = slurm.synced(SYNCED)
    assert stored(workspace) == [None] * 7
    for why in ("is a link", "holds a link", "no plain file (2)", "another user", "another time"):
        assert why in workspace.sync_notes
    assert workspace.job(2).figures["log_cause"] == "code"
    assert "as another user owns it" in workspace.job(4).notes[0]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make such a link")
def test_a_link_that_only_root_can_change_is_followed(slurm):
    (slurm.work / "home").symlink_to(slurm.work)
    slurm.fail(BUG, "log", StdOut="home/log", WorkDir=f"{slurm.work}/home")
    assert stored(slurm.synced(SYNCED)) == ["code"]


def test_sync_reads_only_the_ends_of_so_many_logs_and_goes_on_next_time(slurm):
    slurm.fail(OOM + "\n" * 2**20 + "KeyError: 3\n")
    slurm.fail("fine\n")
    workspace = slurm.synced(f"{SYNCED}tail_mib = 1\nmost_per_sync = 1")
    assert stored(workspace) == ["code", None]
    assert "1 more job" in workspace.sync_notes
    workspace.sync()
    assert stored(workspace) == ["code", "none"]
    assert stored(workspace, "state") == ["FAILED"] * 2


@pytest.mark.parametrize(
    "line",
    [
        "OSError: cannot read /home/zebra/a.txt: it is gone",
        "OSError: cannot read zebra.csv",
        r"OSError: C:\zebra",
        "ValueError: no patient 'Zebra Smith'",
        "HTTPError: 401 for https://u:zebra@example.org/?sig=zebra",
        "Error: mail zebra@example.org",
        "Error: bad password: zebra crossing",
        'Error: {"dbPassword": "zebra"}',
        "Error: HF_TOKEN=zebra",
        "Error: Authorization: Bearer zebra",
        "Error: Incorrect API key provided: zebra",
        "Error: hf_AbCdEfGhIjKlMnOpzebraQrStUvWxYz is wrong",
        "Error: sk-4zebra9fj20dkq was refused",
        "Error: PIN=zebra",
        "Error: Okapi_2 may not",
    ],
)
def test_a_stored_line_keeps_its_kind_and_loses_what_is_private(line):
    kept = masked(line, {"okapi"})
    assert kept.startswith(line.partition(" ")[0])
    assert "zebra" not in kept.lower()
    assert "okapi" not in kept.lower()


def test_erasing_takes_a_users_lines_and_their_name_in_the_lines_of_others(slurm):
    slurm.fail(BUG)
    slurm.fail(f"{HEAD}ValueError: ask okapi\n", User="bob")
    workspace = slurm.synced(SYNCED)
    load(workspace, "north", jobs=[job(3, user_name="okapi")])
    assert files_holding(workspace.path, "zebra")
    workspace.erase("ada")
    workspace.erase("okapi")
    assert not files_holding(workspace.path, "zebra") | files_holding(workspace.path, "okapi")


def test_an_anonymised_workspace_keeps_the_cause_and_no_line(slurm, tmp_path):
    workspace = nodewise.open(tmp_path / "anonymised")
    (tmp_path / "nodes.csv").write_text("node,gpus\ngpu01,4\n")
    workspace.ingest(tmp_path / "nodes.csv", cluster="north", anonymise=True)
    slurm.fail(BUG)
    (workspace.path / "nodewise.toml").write_text(fake_slurm_settings(tmp_path, 0.1) + SYNCED)
    nodewise.open(workspace.path).sync()
    assert stored(workspace) == ["code"]
    assert not files_holding(workspace.path, "zebra")


@pytest.mark.slow
def test_a_server_opens_no_log_and_quotes_one_only_to_its_user_and_operators(slurm):
    path = slurm.fail(BUG)
    web = f'[web]\nuser_header = "{USER_HEADER}"\n[web.leads]\nlab = ["lead"]\n'
    workspace = slurm.synced(SYNCED + web)
    key = workspace.sql("SELECT job_id, job_id_raw, submitted_at FROM jobs").rows[0]
    load(workspace, "north", jobs=[key | {"account": "lab"}])
    path.write_text(f"{HEAD}KeyError: 'okapi'\n")
    pages = ("/api/job?job_id=1", "/jobs/1", "/api/jobs", "/api/explain?kind=job&name=1")

    def seen(get):
        answers = [get(page) for page in pages]
        assert [answer.status_code for answer in answers] == [200] * len(pages)
        text = " ".join(answer.text for answer in answers)
        return [word for word in ("Probable cause: code", "zebra", "okapi") if word in text]

    with serving(workspace, public=True) as running:
        assert seen(running.operator.get) == ["Probable cause: code", "zebra"]
        assert seen(lambda page: get_as(running, "ada", page)) == ["Probable cause: code", "zebra"]
        assert seen(lambda page: get_as(running, "lead", page)) == ["Probable cause: code"]
        assert seen(running.stranger.get) == ["Probable cause: code"]


@pytest.mark.slow
def test_a_language_model_gets_the_cause_and_no_text_of_the_log(slurm):
    slurm.fail(BUG)
    with json_server(lambda _: (500, {})) as (port, requests):
        model = f'[language_model]\nurl = "http://127.0.0.1:{port}/v1"\nmodel = "small"\n'
        slurm.synced(SYNCED + model).explain("1", kind="job")
    sent = json.dumps([request["body"] for request in requests])
    assert "Probable cause: code" in sent
    assert "zebra" not in sent
    assert "KeyError" not in sent


@pytest.mark.parametrize(
    ("tried", "said", "lines"),
    [("2.00", "l40s, with 48 GiB", "gpu:l40s:1"), ("9.00", "h100, with 80 GiB", "gpu:h100:1"),
     ("99.00", "No GPU that it can get here has more", None)],
)  # fmt: skip
def test_after_a_gpu_ran_out_the_smallest_that_has_enough_is_named(workspace, tried, said, lines):
    nodes = [
        {"node": model, "gpu_model": model, "gpus": 4.0, "cpus": 32.0, "gres": f"gpu:{model}:4",
         "gpu_mem_bytes": gib * GIB, "partitions": ["gpu"]}
        for model, gib in (("v100", 32), ("a100", 40), ("l40s", 48), ("h100", 80))
    ]  # fmt: skip
    nodes.append(nodes[2] | {"node": "big", "gpu_mem_bytes": 96 * GIB, "partitions": ["big"]})
    failed = job(1, state="FAILED", nodes=["a100"], gpu_model="a100", partition_name="gpu")
    failed |= {"log_cause": "gpu_memory", "log_line": masked(OOM.replace("9.00", tried), set())}
    load(workspace, jobs=[failed], nodes=nodes)
    found = workspace.job(1)
    assert said in " ".join(found.summary)
    assert (lines in found.commands["Request next time"]) if lines else not found.commands


@pytest.mark.parametrize(
    ("cause", "is_flagged", "faults"),
    [(None, True, None), ("input", True, None), ("code", False, None), ("node_fault", True, 30)],
)
def test_a_node_is_blamed_for_all_but_a_jobs_own_faults(workspace, cause, is_flagged, faults):
    jobs = [job(n, n, 0.5, user_name=f"u{n % 7}", nodes=[f"n{n % 10}"]) for n in range(600)]
    for failed in jobs[::20]:
        failed |= {"state": "FAILED", "log_cause": cause}
    load(workspace, jobs=jobs)
    row = next(row for row in workspace.nodes().table().rows if row["node"] == "n0")
    assert (row["flagged"], row["faults"]) == (is_flagged, faults)


@pytest.mark.parametrize(("cause", "bursts"), [("storage", ["storage"]), ("code", [])])
def test_a_burst_is_named_by_its_logs_and_bugs_make_none(workspace, cause, bursts):
    jobs = [job(n, n // 10, 0.5, user_name=f"u{n % 10}") for n in range(1000)]
    for failed in (each for each in jobs if each["started_at"] == at(90)):
        failed |= {"state": "FAILED", "log_cause": cause}
    load(workspace, jobs=jobs)
    assert [row["cause"] for row in workspace.failures().table("bursts").rows] == bursts
    warned = [row["evidence"] for row in workspace.warnings(record=False).table().rows]
    assert sum("Commonest cause: storage" in text for text in warned) == len(bursts)


@pytest.mark.parametrize(
    ("constraints", "lines"),
    [(None, "--partition=big --gres=gpu:h100:1 --mem=64G --time=05:00:00"), (["a100"], "")],
)
def test_a_larger_gpus_lines_leave_nothing_to_chance(workspace, constraints, lines):
    nodes = [
        {"node": model, "gpu_model": model, "gpus": 4.0, "gres": f"gpu:{model}:4",
         "gpu_mem_bytes": gib * GIB, "partitions": [partition]}
        for model, gib, partition in (("a100", 40, "gpu"), ("h100", 80, "big"))
    ]  # fmt: skip
    failed = job(1, state="FAILED", nodes=["a100"], gpu_model="a100", partition_name="gpu")
    failed |= {"log_cause": "gpu_memory", "constraints": constraints}
    load(workspace, jobs=[failed | {"mem_bytes": 64 * GIB, "time_limit_s": 18000}], nodes=nodes)
    found = workspace.job(1)
    assert "h100, with 80 GiB" in " ".join(found.summary)
    written = found.commands.get("Request next time", "")
    assert written.replace("#SBATCH ", "").split() == lines.split()
