import json

import pytest

from nodewise.domain.errors import InputError
from support.needs import trace
from support.staged import damaged, fuzz, read, stage, with_odd_values

T0, GIB = 1_740_000_000, 2**30  # 2025-02-19 21:20:00
NEEDS = "rusage[mem=1024.00,ngpus_physical=2.00] span[ptile=2]"


def quoted(text):
    return '"' + text.replace('"', '""') + '"'


def record(job, *, name="train", why=0, status=0, task=0, start=70, ran=3600, **more):
    """A record of LSF 10.1, of LSF 7 or of OpenLava, by its `layout`."""
    hosts = more.get("hosts", '4 "g1" "g1" "g2" "g2"') if start else "0"
    needs, layout = quoted(more.get("needs", NEEDS)), more.get("layout", "10.1")
    text = (
        f'"JOB_FINISH" "{layout}" {T0 + 3670} {job} 1000 2 4 {T0 + 20} 0 0 {start and T0 + start} '
        f'"ada" "gpu" {needs} "" "" "login" "/home/a b" "" "" "" "1.1" 2 "g1" "g2" {hosts} '
        f'{32 if status or why else 64} 1.0 {quoted(name)} "export TOKEN=""hunter2"";./run" '
        f'90.5 9.5{" 0" * 17} "" "ml team" {status} 4 "" '
    )
    if layout == "1.0":
        return f'{text}{task} 2048 0 "" ""\n'
    text += f'"" {task} 2048 0 "" "" "" "" 0 "" {why} "" -1 "" ""'
    if layout == "7.06":
        return text + "\n"
    return (
        f'{text} "" "" -1 "" "" 0 "" 0 "" "" 2 1036 1 1086 "-1 -1 " '
        f'2 g1 1 0 9 1 1 "k" "v w" g2 1 0 9 1 0 7200 0 1024 {needs} "" -1 "" -1 0 "" 0 0 "" {ran} '
        f'"" 0 "" 0.0 0.0 0.0 0.0 0.0 {hosts} -1 0 0 1 "g1" 1 "1" '
        '"GPU_MODELS=""TeslaV100-16384{0[0,1]}""" 0 0\n'
    )


def test_old_and_new_layouts(tmp_path):
    text = "".join(record(n, layout=it, task=n) for n, it in enumerate(["10.1", "7.06", "1.0"]))
    found = read(tmp_path, text + '"JOB_RESIZE" "10.1" 1 2\n\n')
    assert not found.rejects
    same = ("user_name", "account", "nodes", "cpus", "gpus", "mem_bytes", "mem_peak_bytes")
    assert found.values(*same, "cpu_used_s", "elapsed_s") == 3 * [
        ("ada", "ml team", ["g1", "g2"], 4, 4, 2 * GIB, 2 * 2**20, 100, 3600)
    ]
    assert found.values("job_id", "time_limit_s", "gpu_model") == [
        ("0", 7200, "TeslaV100"), ("1_1", None, None), ("2_2", None, None),
    ]  # fmt: skip


def test_endings(tmp_path):
    cases = [
        ({"status": 127 << 8}, "FAILED", 127, 0), ({"status": 139}, "FAILED", 0, 11),
        ({"why": 5, "status": 140 << 8}, "TIMEOUT", 140, 0),
        ({"why": 16, "status": 9}, "OUT_OF_MEMORY", 0, 9), ({"why": 14}, "CANCELLED", 0, 0),
        ({"why": 1}, "PREEMPTED", 0, 0), ({"why": 10}, "REQUEUED", 0, 0),
        ({"why": 19}, "NODE_FAIL", 0, 0), ({"status": 2, "start": 0}, "CANCELLED", None, None),
    ]  # fmt: skip
    found = read(tmp_path, "".join(record(n, **case[0]) for n, case in enumerate(cases)))
    assert found.values("job_id", "state", "exit_code", "exit_signal") == [
        (str(n), *case[1:]) for n, case in enumerate(cases)
    ]


def test_amounts_for_a_task_a_site_and_time_suspended(new_workspace, tmp_path):
    text = record(1, needs="rusage[mem=2G/job:ngpus_physical=1/task]", hosts='2 "3*g1" "5*g2@far"')
    (path := tmp_path / "lsb.acct").write_text(text + record(2, needs="rusage[mem=3]", ran=600))
    workspace = new_workspace('[lsf]\nmemory_unit = "GB"\nmemory_per = "task"')
    assert stage(workspace, path).values("nodes", "cpus", "gpus", "mem_bytes", "elapsed_s") == [
        (["g1", "g2"], 4, 0, 12 * GIB, 600),
        (["g1", "g2"], 8, 8, 2 * GIB, 3600),
    ]


def test_a_name_is_read_whole_and_a_bad_line_spoils_no_other(workspace, tmp_path):
    name = 'é" 64 "x\n' + record(99)
    text = record(1, name=name) + record(2)[:118] + "\n" + record(3) + "junk\n" + record(4)
    (path := tmp_path / "lsb.acct").write_text(text + record(5)[:-9])
    assert workspace.ingest(path).figures["rejected_rows"] == 3
    jobs = workspace.sql("FROM jobs ORDER BY job_id").rows
    assert [(it["job_id"], it["job_name"]) for it in jobs] == [
        ("1", name), ("3", "train"), ("4", "train"),
    ]  # fmt: skip
    (rejects,) = workspace.path.glob("rejects/*")
    assert "hunter2" not in rejects.read_text() + repr(jobs[1:])
    workspace.erase("ada")
    assert not any("ada" in path.read_text() for path in workspace.path.glob("rejects/*"))


def answer(command, *records):
    return json.dumps({"COMMAND": command, "JOBS": len(records), "RECORDS": records}, indent=2)


def shown(job, stat, **more):
    return {
        "JOBID": str(job), "JOBINDEX": "0", "JOB_NAME": "train", "USER": "ada", "QUEUE": "gpu",
        "PROJ_NAME": "ml team", "STAT": stat, "SUBMIT_TIME": "Feb 19 21:20", "NREQ_SLOT": "4",
        "START_TIME": "Feb 19 21:21", "FINISH_TIME": "Feb 19 22:21 L", "EXEC_HOST": "2*g1:2*g2",
        "RUN_TIME": "3600 second(s)", "RUNTIMELIMIT": "120.0/g1", "COMBINED_RESREQ": NEEDS, **more,
    }  # fmt: skip


BJOBS = answer(
    "bjobs",
    shown(1, "DONE", MAX_MEM="1.5 Gbytes"),
    shown(2, "RUN", JOB_NAME="K=hunter2 ./run", COMMAND="K=hunter2 ./run", RUN_TIME="00:30:00"),
    shown(
        3,
        "PEND",
        JOBINDEX="7",
        JOB_NAME="sweep[7]",
        PEND_REASON="Job dependency condition not satisfied;",
    ),
    shown(4, "EXIT", EXIT_CODE="130", EXIT_REASON="TERM_MEMLIMIT: job killed"),
    {"JOBID": "5", "ERROR": "Job <5> is not found"},
)
BHOSTS = answer(
    "bhosts",
    {
        "HOST_NAME": "g1",
        "STATUS": "closed_Adm",
        "MAX": "8",
        "NJOBS": "2",
        "NGPUS": "2",
        "COMMENTS": "fan",
    },
    {"HOST_NAME": "g9", "STATUS": "unavail", "MAX": "-", "NJOBS": "0", "NGPUS": "-"},
)


def test_bjobs_in_minutes_and_the_log_in_seconds_are_the_same_jobs(workspace, tmp_path):
    for name, text in {"bjobs": BJOBS, "log": record(1) + record(2), "bhosts": BHOSTS}.items():
        (tmp_path / name).write_text(text)
    query = "SELECT job_id, job_name, state, elapsed_s, gpus FROM jobs ORDER BY job_id"
    workspace.ingest(tmp_path / "bjobs", year=2025, strict=True)
    assert [tuple(row.values()) for row in workspace.sql(query).rows] == [
        ("1", "train", "COMPLETED", 3600, 4), ("2", None, "RUNNING", 1800, 4),
        ("3_7", "sweep", "PENDING", None, 4), ("4", "train", "OUT_OF_MEMORY", 3600, 4),
    ]  # fmt: skip
    assert workspace.sql("SELECT job_id, reason FROM queue").rows == [
        {"job_id": "3_7", "reason": "Dependency"}
    ]
    assert workspace.ingest(tmp_path / "log", tmp_path / "bhosts").figures["jobs_new"] == 0
    assert [row["state"] for row in workspace.sql(query).rows[:2]] == 2 * ["COMPLETED"]
    nodes = (
        "SELECT state, reason, gpus, gpu_model, gpu_mem_bytes, partitions FROM nodes ORDER BY node"
    )
    assert [tuple(row.values()) for row in workspace.sql(nodes).rows] == [
        ("MIXED+DRAIN", "fan", 2, "TeslaV100", 16 * GIB, ["gpu"]),
        ("DOWN", "", None, None, None, None),
    ]
    with pytest.raises(InputError, match="twice"):
        workspace.ingest(tmp_path / "bjobs", year=2025, timezone="Asia/Tokyo")


def test_bjobs_without_a_field_names_it(tmp_path):
    with pytest.raises(InputError, match="lacks submit_time"):
        read(tmp_path, answer("bjobs", {"JOBID": "1", "STAT": "RUN"}))


@pytest.mark.parametrize(
    "text", [record(1) + record(2), BJOBS, BHOSTS], ids=["log", "jobs", "hosts"]
)
def test_damage_gives_rows_or_a_refusal(workspace, tmp_path, text):
    damage = with_odd_values if text.startswith("{") else damaged
    assert fuzz(workspace, tmp_path / "file", text.encode(), range(6), damage)


def test_real_files(workspace):
    def totals(name, amount):
        rows = stage(workspace, trace(f"schedulers/lsf/{name}.acct")).rows
        hours = sum(row[amount] * (row["elapsed_s"] or 0) for row in rows) / 3600
        return len(rows), sum(row["state"] != "COMPLETED" for row in rows), round(hours, 4)

    assert totals("aws", "cpus") == (82, 41, 7.1164)
    assert totals("xdmod", "gpus") == (1, 0, 0)
    assert totals("xdmod-gpu", "gpus") == (2, 1, 0.4575)
