import itertools
import json
import time

import pytest

from nodewise.domain.errors import InputError
from nodewise.sources.batch import logs
from support.needs import trace
from support.staged import damaged, fuzz, read, stage, with_odd_values

T0, GIB = 1_740_000_000, 2**30
PRO = (
    "exec_host=g1/0*4+g2/1*4 exec_vnode=(g1:ncpus=4:ngpus=1)+(g2:ncpus=4:ngpus=1) "
    "Resource_List.select=2:ncpus=4:ngpus=1:mem=8gb Resource_List.walltime=02:00:00"
)
TORQUE = "owner=ada@login exec_host=n1/0-3,6+n2/0 Resource_List.walltime=02:00:00"


def line(kind, job, at, text, east_h=0):
    stamp = time.strftime("%m/%d/%Y %H:%M:%S", time.gmtime(T0 + at + east_h * 3600))
    return f"{stamp};{kind};{job}.srv;{text}\n"


def record(kind, job, start=10, end=3610, status=0, *, name="train", user="ada", held=PRO, **more):
    text = f'user={user} group=lab account="ml team" jobname={name} queue=gpu ctime={T0}'
    text += f" start={T0 + start} {held}" if kind != "Q" else " " + held.split(" ", 2)[2]
    if kind in "ER":
        text += f" end={T0 + end} Exit_status={status} resources_used.cput=100:00:01"
    return line(kind, job, {"Q": 0, "S": start}.get(kind, end), text, **more)


def ledger(workspace):
    query = "SELECT job_id, state, elapsed_s FROM jobs ORDER BY job_id, started_at"
    return [tuple(row.values()) for row in workspace.sql(query).rows]


def saved(folder, name, text):
    (folder / name).write_text(text)
    return folder / name


def test_each_status_means_what_its_own_pbs_meant(tmp_path):
    cases = {
        (0, PRO): ("COMPLETED", 0, 0), (2, PRO): ("FAILED", 2, 0), (267, PRO): ("FAILED", 0, 11),
        (271, PRO): ("CANCELLED", 0, 15), (-1, PRO): ("FAILED", -1, 0),
        (-27, PRO): ("OUT_OF_MEMORY", -27, 0), (-29, PRO): ("TIMEOUT", -29, 0),
        (-20, PRO): ("NODE_FAIL", -20, 0), (-10, PRO): ("FAILED", -10, 0),
        (-10, TORQUE): ("OUT_OF_MEMORY", -10, 0), (-11, TORQUE): ("TIMEOUT", -11, 0),
    }  # fmt: skip
    text = "".join(record("E", n, status=s, held=held) for n, (s, held) in enumerate(cases))
    text += record("E", 50, end=7300, status=271)
    text += line("D", 51, 99, "requestor=root@srv") + record("E", 51, status=143)
    text += line("D", 52, 99, "requestor=Scheduler@srv") + record("E", 52, status=271)
    jobs = read(tmp_path, text).by("job_id")
    for n, expected in enumerate(cases.values()):
        job = jobs[str(n)]
        assert (job["state"], job["exit_code"], job["exit_signal"]) == expected
    assert [jobs[n]["state"] for n in ("50", "51", "52")] == ["TIMEOUT", "CANCELLED", "PREEMPTED"]
    assert jobs["51"]["cancelled_by_root"]


def test_what_a_job_held(tmp_path):
    helds = [
        PRO,
        f"{TORQUE} Resource_List.nodes=1:ppn=5:gpus=2+n2:ppn=1 Resource_List.pmem=1gb",
        f"{TORQUE} exec_gpus=n1-gpu/0+n1-gpu/1+n2-gpu/3 Resource_List.mem=128mw",
        "exec_host=g1/0*2+g1/1*6 Resource_List.select=1:ncpus=2+3:ncpus=2:ngpus=1:gpu_type=a100",
    ]
    found = read(tmp_path, "".join(record("E", n, held=it) for n, it in enumerate(helds)))
    assert found.values("job_id", "nodes", "cpus", "gpus", "mem_bytes", "gpu_model") == [
        ("0", ["g1", "g2"], 8, 2, 16 * GIB, None),
        ("1", ["n1", "n2"], 6, 2, 6 * GIB, None),
        ("2", ["n1", "n2"], 6, 3, GIB, None),
        ("3", ["g1"], 8, 3, None, "a100"),
    ]
    assert (found.rows[0]["account"], found.rows[0]["time_limit_s"]) == ("ml team", 7200)


def test_an_array_is_its_tasks(tmp_path):
    indices = "x y array_indices=1-9:2 Resource_List.select=1"
    text = record("Q", "7[]", held=indices) + record("Q", "8[]", held=indices)
    text += "".join(record(k, job) for k in "SE" for job in ("7[]", "7[1]", "7[3]"))
    assert read(tmp_path, text).values("job_id", "family_id", "state", "range_tasks") == [
        ("7_1", "7", "COMPLETED", None),
        ("7_3", "7", "COMPLETED", None),
        ("8_[1-9:2]", "8", "PENDING", 5),
    ]


DAYS = [
    record("Q", 1, east_h=-7) + record("Q", 2, east_h=-7) + record("S", 1, east_h=-7),
    record("R", 1, 10, 910, -20, east_h=-7) + record("S", 1, 1000, east_h=-7)
    + line("D", 2, 1500, "requestor=ada@login", -7),
    record("E", 1, 1000, 5000, east_h=-7) + record("S", 3, 4000, east_h=-7),
]  # fmt: skip
WHOLE = [
    ("1", "NODE_FAIL", 900), ("1", "COMPLETED", 4000), ("2", "CANCELLED", None),
    ("3", "RUNNING", 1000),
]  # fmt: skip


def test_days_give_one_ledger_together_or_in_turn(new_workspace, tmp_path, monkeypatch):
    days = [saved(tmp_path, f"2025022{9 - n}", text) for n, text in enumerate(DAYS)]
    together, in_turn = new_workspace(), new_workspace()
    for day in days:
        in_turn.ingest(day, strict=True)
    monkeypatch.setattr(logs, "BLOCK_BYTES", 400)
    together.ingest(tmp_path, strict=True)
    deleted = "SELECT epoch(ended_at) AS at FROM jobs WHERE job_id = '2'"
    for workspace in (together, in_turn):
        assert ledger(workspace) == WHOLE
        assert workspace.sql(deleted).rows == [{"at": T0 + 1500}]
    assert in_turn.ingest(*days).figures["jobs_new"] == 0
    assert ledger(in_turn) == WHOLE


@pytest.mark.parametrize("order", list(itertools.permutations(range(3)))[1:], ids=str)
def test_days_give_that_ledger_in_any_order(workspace, tmp_path, order):
    for n in order:
        workspace.ingest(saved(tmp_path, f"2025022{n}", DAYS[n]), strict=True)
    assert ledger(workspace) == WHOLE
    deleted = "SELECT epoch(ended_at) AS at FROM jobs WHERE job_id = '2'"
    assert workspace.sql(deleted).rows == [{"at": T0 + 1500}]


@pytest.mark.parametrize("step", [1, -1], ids=["oldest first", "newest first"])
def test_a_deletion_finds_its_job_in_another_day(workspace, tmp_path, step):
    waits = record("Q", 1) + record("Q", "2[]", held="x y array_indices=1-9 Resource_List.select=1")
    deletions = {1: "root", "2[]": "bob", 3: "bob", 4: "Scheduler", 9: "bob"}
    days = [
        waits + record("S", 3) + record("S", 4),
        "".join(line("D", job, 3600, f"requestor={by}@srv") for job, by in deletions.items()),
        record("E", 3, status=143) + record("E", 4, status=271),
    ]
    for n, text in list(enumerate(days))[::step] * 2:
        workspace.ingest(saved(tmp_path, f"2025022{n}", text), strict=True)
    query = "SELECT job_id, state, cancelled_by_root, exit_code FROM jobs ORDER BY job_id"
    assert [tuple(row.values()) for row in workspace.sql(query).rows] == [
        ("1", "CANCELLED", True, None), ("2_[1-9]", "CANCELLED", False, None),
        ("3", "CANCELLED", False, 143), ("4", "PREEMPTED", None, 0),
    ]  # fmt: skip
    assert "bob" not in (workspace.path / "manifest.json").read_text()


def test_undo_forgets_the_deletions_that_its_load_kept(workspace, tmp_path):
    for job in (1, 2):
        text = line("D", job, 3600, "requestor=bob@srv") + record("E", 10 + job)
        workspace.ingest(saved(tmp_path, "later", text))
    workspace.undo()
    workspace.ingest(saved(tmp_path, "earlier", record("Q", 1) + record("Q", 2)))
    states = {job: state for job, state, _ in ledger(workspace)}
    assert states == {"1": "CANCELLED", "2": "PENDING", "11": "COMPLETED"}


def test_a_kept_deletion_is_of_its_own_cluster(workspace, tmp_path):
    text = line("D", 1, 3600, "requestor=bob@srv") + record("E", 9)
    workspace.ingest(saved(tmp_path, "later", text), cluster="east")
    for cluster, user in (("west", "eve"), ("east", "ada")):
        text = record("Q", 1, user=user).replace(f"ctime={T0}", f"ctime={T0 - ord(user[0])}")
        workspace.ingest(saved(tmp_path, "earlier", text), cluster=cluster)
    rows = workspace.sql("SELECT cluster, state FROM jobs WHERE job_id = '1' ORDER BY 1").rows
    assert [tuple(row.values()) for row in rows] == [("east", "CANCELLED"), ("west", "PENDING")]


@pytest.mark.parametrize("loads", [[(0, 1)], [(0,), (1,), (0, 1)], [(1,), (0,), (0, 1)]])
def test_a_completed_job_may_run_again(workspace, tmp_path, loads):
    runs = [record("E", 1, held=TORQUE), record("E", 1, 9000, 9500, 2, held=TORQUE)]
    for load in loads:
        workspace.ingest(saved(tmp_path, "log", "".join(runs[n] for n in load)), strict=True)
    assert ledger(workspace) == [("1", "COMPLETED", 3600), ("1", "FAILED", 500)]


def test_a_completed_run_with_shifted_times_is_no_second_run(workspace, tmp_path):
    workspace.ingest(saved(tmp_path, "a", record("E", 1)))
    with pytest.raises(InputError, match="contradicts"):
        workspace.ingest(saved(tmp_path, "b", record("E", 1, 9010, 12610)))


def test_a_contradiction_is_not_blamed_on_sacct(workspace, tmp_path):
    with pytest.raises(InputError, match=r"itself.*another\. Delete the wrong row"):
        workspace.ingest(saved(tmp_path, "a", record("E", 1) + record("E", 1, status=2)))
    workspace.ingest(saved(tmp_path, "b", record("E", 1)))
    with pytest.raises(InputError, match=r"has ended_at(?!.*sacct)"):
        workspace.ingest(saved(tmp_path, "c", record("E", 1, end=5000)))


def test_torques_empty_rerun_record_ends_the_run_before_it(new_workspace, tmp_path, monkeypatch):
    def run(kind, job, start=10, end=9000):
        return record(kind, job, start, end, held=TORQUE, east_h=2)

    def rerun(job, at):
        return line("R", job, at, "", 2)

    texts = [
        run("S", 1) + run("S", 2) + run("S", 3) + rerun(3, 110),
        rerun(1, 910) + run("E", 2, end=1000) + run("S", 1, 2000) + rerun(1, 2500) + rerun(1, 2600),
        run("S", 1, 4000) + run("E", 1, 4000),
    ]
    days = [saved(tmp_path, f"2025022{n}", text) for n, text in enumerate(texts)]
    together, in_turn, backwards = new_workspace(), new_workspace(), new_workspace()
    for day, mirrored in zip(days, reversed(days), strict=True):
        in_turn.ingest(day, strict=True)
        backwards.ingest(mirrored, strict=True)
    monkeypatch.setattr(logs, "BLOCK_BYTES", 800)
    together.ingest(*days, strict=True)
    assert together.ingest(days[1]).figures["jobs_new"] == 0
    assert ledger(together) == ledger(in_turn) == ledger(backwards) == [
        ("1", "REQUEUED", 900), ("1", "REQUEUED", 500), ("1", "COMPLETED", 5000),
        ("2", "COMPLETED", 990), ("3", "REQUEUED", 100),
    ]  # fmt: skip


def test_time_suspended_is_not_run_time(tmp_path):
    def ran(job, walltime, **more):
        return record("E", job, held=f"{PRO} resources_used.walltime={walltime}", **more)

    text = ran(1, "00:10:00", end=9000, status=271) + ran(2, "00:58:00") + ran(3, "00:00:00")
    assert read(tmp_path, text).values("state", "elapsed_s") == [
        ("CANCELLED", 600), ("COMPLETED", 3600), ("COMPLETED", 3600),
    ]  # fmt: skip
    paused = answer(Jobs={"1.srv": shown("S", resources_used={"walltime": "00:05:00"}, **RAN)})
    assert read(tmp_path, paused).values("state", "elapsed_s") == [("SUSPENDED", 300)]


def test_jobs_name_their_nodes_as_the_inventory_does(tmp_path):
    held = "exec_host=c1.lab.example/0*2+10.0.0.7/0+c2/1 Resource_List.select=3"
    assert read(tmp_path, record("E", 1, held=held)).column("nodes") == [["10.0.0.7", "c1", "c2"]]


def test_an_account_is_read_wherever_it_stands(tmp_path):
    note = 'Resource_List.note="a account=other b"'
    ends = ["account=x", 'account="x y"', "account=x y z=1", "project=p", note, f"{note} account=x"]
    text = "".join(f"{record('E', n)[:-1]} {end}\n" for n, end in enumerate(ends))
    text = text.replace(' account="ml team"', "") + record("E", 9, held=f"{PRO} account=x")
    assert read(tmp_path, text).column("account") == ["x", "x y", "x y", "p", "lab", "x", "ml team"]


def test_a_name_forges_nothing(tmp_path):
    forged = record("E", 99, user="bob")
    text = record("E", 1, name="a queue=free Resource_List.ngpus=0 user=bob;x")
    text += record("E", 2, name=f"a queue=free ctime={T0} start={T0}")
    text += record("E", 3, held=f'{PRO} Resource_List.note="a end=1 b"')
    text += record("E", 4, held=f"""{PRO} Resource_List.note='a" b' start={T0} c=''""")
    text += record("E", 5, name="a\n" + forged.partition(" queue=")[0])
    text += record("E", 6)[:60] + record("E", 7) + record("E", 8)
    found = read(tmp_path, text)
    assert found.values("job_id", "user_name", "partition_name", "gpus", "elapsed_s") == [
        (job, "ada", "gpu", 2, 3600) for job in "138"
    ]
    assert found.rows[0]["job_name"] == "a queue=free Resource_List.ngpus=0 user=bob;x"
    assert sorted(found.rejects) == [2, 4, 5, 6, 7]


def test_bad_lines_are_told_by_file_and_leak_nothing(workspace, tmp_path):
    (folder := tmp_path / "logs").mkdir()
    saved(folder, "1", record("E", 1) + "junk\n" + record("E", 2).replace("end=", "end=x"))
    saved(folder, "2", record("E", 3) + record("E", 4, status=271)[:-32])
    saved(
        folder, "3", line("L", "license", 0, "x") + line("a", 5, 0, "Variable_List=K=hunter2")[:-1]
    )
    files = workspace.ingest(folder).table().rows
    assert [(it["rows"], it["rejected_rows"]) for it in files] == [(1, 2), (1, 1), (0, 1)]
    assert not any("hunter2" in it.read_text() for it in workspace.path.glob("rejects/*"))


def test_doubles_anonymising_erasure_and_undo(workspace, tmp_path):
    text = "".join(record("E", n, user=("ada", "bob")[n % 2], name="ada-thesis") for n in range(4))
    log = saved(tmp_path, "log", text + record("E", 9)[:90])
    workspace.ingest(log, cluster="a", anonymise=True)
    stored = repr(workspace.sql("FROM jobs").rows) + "".join(
        path.read_text() for path in workspace.path.glob("rejects/*")
    )
    assert not any(word in stored for word in ("ada-", "'ada'", "=ada", "bob", "ml team"))
    with pytest.raises(InputError, match="twice"):
        workspace.ingest(log, cluster="b")
    workspace.erase("bob")
    workspace.ingest(log, saved(tmp_path, "more", record("E", 20)), cluster="a")
    assert [row[0] for row in ledger(workspace)] == ["0", "2", "20"]
    workspace.undo()
    assert [row[0] for row in ledger(workspace)] == ["0", "2"]


def answer(**listed):
    whole = {"timestamp": T0 + 4000, "pbs_version": "20.0.1", "pbs_server": "srv", **listed}
    return json.dumps(whole, indent=4, separators=(",", ":"))


def shown(state, **more):
    return {
        "Job_Name": "train", "Job_Owner": "ada@login", "job_state": state, "queue": "gpu",
        "ctime": time.asctime(time.gmtime(T0)), "Variable_List": {"TOKEN": "hunter2"},
        "Resource_List": {"select": "2:ncpus=4:ngpus=1:mem=8gb", "walltime": "02:00:00"}, **more,
    }  # fmt: skip


RAN = {"stime": time.asctime(time.gmtime(T0 + 10)), "exec_host": "g1/0*4+g2/1*4"}
ENDED = RAN | {"mtime": time.asctime(time.gmtime(T0 + 3610)), "history_timestamp": T0 + 3610}
QSTAT = answer(
    Jobs={
        "1.srv": shown("F", Exit_status=0, **ENDED),
        "2.srv": shown("F", Exit_status=143, substate=91, **ENDED),
        "3.srv": shown("Q", comment="Not Running: User ada has reached the running job limit"),
        "4[].srv": shown("B", array_indices_remaining="2-3", **RAN),
        "4[1].srv": shown("R", **RAN),
        "4[2].srv": shown("Q"),
        "5.srv": shown("H", Hold_Types="s", depend="afterok:3.srv"),
        "6[].srv": shown("F", Exit_status=0, **ENDED),
    }
)


def test_qstat_agrees_with_the_log_and_gives_the_queue(workspace, tmp_path):
    # As PBS 19 prints them, these are not JSON.
    text = QSTAT.replace('"hunter2"', r'"hunter2 \d "x"').replace('"train"', "007", 1)
    workspace.ingest(saved(tmp_path, "q.json", text), strict=True)
    assert workspace.sql("SELECT job_name FROM jobs WHERE job_id = '1'").rows == [
        {"job_name": "007"}
    ]
    assert workspace.ingest(saved(tmp_path, "log", record("E", 1))).figures["jobs_new"] == 0
    assert ledger(workspace) == [
        ("1", "COMPLETED", 3600), ("2", "CANCELLED", 3600), ("3", "PENDING", None),
        ("4_1", "RUNNING", 3990), ("4_[2-3]", "PENDING", None), ("5", "PENDING", None),
    ]  # fmt: skip
    queue = workspace.sql("FROM queue ORDER BY job_id").rows
    assert [(it["job_id"], it["reason"]) for it in queue] == [
        ("3", "QOSMaxJobsPerUserLimit"), ("4_[2-3]", "None"), ("5", "Dependency"),
    ]  # fmt: skip
    assert (
        queue[0]["request"]
        == "--ntasks=2 --cpus-per-task=4 --gpus-per-task=1 --mem-per-cpu=2G --time=02:00:00"
    )
    assert "hunter2" not in repr(queue) + repr(workspace.sql("FROM jobs").rows)


def test_qstat_in_another_zone_or_cut_short_is_refused(tmp_path):
    with pytest.raises(InputError, match="--timezone"):
        read(tmp_path, QSTAT, timezone="Asia/Tokyo")
    with pytest.raises(InputError, match="cut short"):
        read(tmp_path, QSTAT[:-40])


def vnode(host, state="free", **has):
    return {"state": state, "comment": "fan", "resources_available": {"host": host, **has}}


NODES = answer(
    nodes={
        "g1": vnode("g1", "offline", ncpus=0),
        "g1[0]": vnode("g1", ncpus=8, ngpus=2, mem="8gb", gpu_type="t4", Qlist="a,b"),
        "g1[1]": vnode("g1", ncpus=8, ngpus=2, mem="8gb") | {"resources_assigned": {"ncpus": 3}},
        "c1": vnode("c1.lab.example", "state-unknown,down", ncpus=4),
        "c2": vnode("c2", ncpus=4),
    }
)


def test_vnodes_add_up_to_their_node(tmp_path):
    columns = ("node", "state", "reason", "cpus", "gres", "mem_bytes", "partitions")
    assert read(tmp_path, NODES).values(*columns) == [
        ("c1", "DOWN", "fan", 4, None, None, None),
        ("c2", "IDLE", "", 4, None, None, None),
        ("g1", "MIXED+DRAIN", "fan", 16, "gpu:t4:4", 16 * GIB, ["a", "b"]),
    ]


@pytest.mark.parametrize("text", ["".join(DAYS), QSTAT, NODES], ids=["log", "qstat", "nodes"])
def test_damage_gives_rows_or_a_refusal(workspace, tmp_path, text):
    damage = with_odd_values if text.startswith("{") else damaged
    assert fuzz(workspace, tmp_path / "file", text.encode(), range(6), damage)


def hours(rows, amount):
    return sum(row[amount] * row["elapsed_s"] for row in rows) / 3600


def test_real_files(workspace):
    casper = stage(workspace, trace("schedulers/pbs/casper.acct")).rows
    ended = [row for row in casper if row["state"] != "REQUEUED"]
    assert (len(casper), sorted(row["exit_code"] for row in ended)) == (5, [-1, 0, 0, 0])
    assert hours(ended, "cpus") == pytest.approx(0.6536, abs=1e-4)
    mixed = stage(workspace, path := trace("schedulers/pbs/xdmod.acct")).rows
    assert sum(row["state"] != "COMPLETED" for row in mixed) == 3
    assert (hours(mixed, "cpus"), hours(mixed, "gpus")) == pytest.approx(
        (2154.69, 209.08), abs=0.01
    )
    assert (len(mixed), workspace.ingest(path).figures["jobs_new"]) == (9, 8)
    listed = stage(workspace, trace("schedulers/pbs/qstat-fx.json"))
    assert listed.column("state") == ["COMPLETED", "COMPLETED", "RUNNING"]
    assert stage(workspace, trace("schedulers/pbs/pbsnodes.json")).column("node") == ["pbs"]
