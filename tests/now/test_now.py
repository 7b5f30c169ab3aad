"""`now`, and `job` for a pending job, on records whose answer is known."""

import json

import pytest

import nodewise
from nodewise.analyses.now.reasons import reason_of
from nodewise.questions import QUESTIONS
from nodewise.questions.rights import Viewer
from nodewise.serving.gate import Gate
from nodewise.simulator import simulate
from nodewise.sources.slurm.queue import FIELDS
from support.records import GIB, at, job, load
from support.slurm import fake_slurm_settings

MARK = "<aB3dE6gH>"


def node(name, gpus=0, cores=0, gib=0, state="MIXED", **columns):
    """A node of 4 GPUs, 32 cores and 256 GiB, of which this much is taken."""
    row = {"node": name, "gpu_model": "a100", "gres": "gpu:a100:4", "gpus": 4.0, "cpus": 32.0}
    row |= {"mem_bytes": 256 * GIB, "partitions": ["gpu"], "state": state, "observed_at": at(10)}
    taken = {"gpus_allocated": gpus, "cpus_allocated": cores, "mem_allocated_bytes": gib * GIB}
    return row | taken | columns


def running(job_id, on, gpus, **columns):
    row = job(job_id, 5, state="RUNNING", ended_at=None, elapsed_s=18000.0, nodes=[on])
    return row | {"gpus": float(gpus), "observed_at": at(10), **columns}


def queued(job_id, reason, user="ua", hour=9, **cells):
    row = dict.fromkeys(FIELDS, "N/A") | {"JobArrayID": job_id, "JobID": job_id.split("_")[0]}
    row |= {"UserName": user, "Account": f"{user}lab", "Partition": "gpu", "Reason": reason}
    return row | {"SubmitTime": int(at(hour).timestamp()), "NumNodes": 1, **cells}


def squeue(folder, *rows):
    lines = [["JOBID", "JOBID", "USER", *FIELDS[3:]], *(row.values() for row in rows)]
    path = folder / "queue.txt"
    path.write_text("".join("".join(f"{cell}{MARK}" for cell in line) + "\n" for line in lines))
    return path


@pytest.fixture(scope="module")
def site(new_workspace, tmp_path_factory):
    made = new_workspace()
    nodes = [
        node("mixed", 4, 16, 64),
        node("no-cores", 1, 32, 8),
        node("no-ram", 1, 4, 255),
        node("draining", 1, 4, 8, "MIXED+DRAIN", reason="ub broke it", reason_at=at(7)),
        node("asleep", state="IDLE+CLOUD+POWERED_DOWN"),
    ]
    jobs = [
        running(1, "mixed", 2, gpu_util=0.8, gpu_idle_s=0.0),
        running(2, "mixed", 1, gpu_util=0.4, gpu_idle_s=3600.0, user_name="ub"),
        running(3, "mixed", 1),
        running(4, "no-cores", 1, gpu_util=0.0),
        job(20, 9, state="PENDING", started_at=None, ended_at=None, observed_at=at(10)),
    ]
    load(made, "north", nodes=nodes, jobs=jobs)
    rows = [
        queued("20", "JobHeldAdmin", **{"tres-per-node": "gres/gpu:a100:8"}),
        queued("21_[1-9%2]", "Priority"),
        queued("22", "DependencyNeverSatisfied", "ub", Dependency="afterok:7(failed)"),
        queued("23", "held for ub by the site", "ub"),
        queued("3", "Resources", hour=5),
    ]
    made.ingest(squeue(tmp_path_factory.mktemp("queue"), *rows))
    return made


def test_every_gpu_is_counted_once(site):
    assert site.now().figures == {
        "gpus": 20, "busy_gpus": 2, "idle_gpus": 2, "unmeasured_gpus": 3, "free_gpus": 4,
        "stranded_gpus": 6, "out_of_service_gpus": 3, "out_of_service_nodes": 1,
        "pending_jobs": 12, "never_starting_jobs": 2, "seen_at": at(10),
    }  # fmt: skip
    lacks = {row["node"]: row["lacks"] for row in site.now().table("stranded").rows}
    assert lacks == {"no-cores": "cores", "no-ram": "RAM"}


def test_a_held_job_that_no_node_can_take_gets_both_lines(site):
    answer = site.job("20")
    assert "the largest offers 4 GPUs" in answer.summary[0]
    lines = ["scontrol update JobId=20 Gres=gpu:a100:4", "scontrol release 20"]
    assert answer.commands == {"To let it start": "\n".join(lines)}


def test_of_like_jobs_only_the_one_that_asks_too_much_never_starts(workspace, tmp_path):
    load(workspace, nodes=[node("a")])
    sizes = ("9G", "300G", "256G", "1000M")
    rows = (queued(str(n + 1), "Priority", MinMemory=each) for n, each in enumerate(sizes))
    workspace.ingest(squeue(tmp_path, *rows))
    assert [row["job_id"] for row in workspace.now().table("never_starting").rows] == ["2"]


def test_jobs_that_can_never_start_raise_warnings(site):
    found = site.warnings(record=False).table().rows
    stuck = {row["subject"]: row for row in found if row["rule"] == "never_starts"}
    assert stuck.keys() == {"20", "22"}
    assert (stuck["20"]["at_stake_hours"], stuck["20"]["worth_cost"]) == (8 * 168, 8 * 168 * 2.5)


def test_by_billing_units_a_job_that_never_starts_has_no_cost(new_workspace, tmp_path):
    workspace = new_workspace("[prices]\nbilling_hour = 0.5")
    load(workspace, nodes=[node("a")])
    workspace.ingest(squeue(tmp_path, queued("1", "Priority", MinMemory="300G")))
    (stuck,) = workspace.warnings(record=False).table().rows
    assert stuck["at_stake_hours"] > 0
    assert (stuck["rule"], stuck["at_stake_cost"]) == ("never_starts", None)


def test_an_ordinary_viewer_sees_the_totals_and_no_one_else(site):
    gate, viewer = Gate(site.path), Viewer("user", "ua")
    own = gate.ask(viewer, QUESTIONS["now"], QUESTIONS["now"].model(user=["ub"]))
    assert own.figures == site.now().figures
    assert [row["job_id"] for row in own.table("never_starting").rows] == ["20"]
    assert [row["job_id"] for row in own.table("idle").rows] == ["4"]
    assert "ub" not in json.dumps(own.to_dict()).replace("submitted", "")
    story = gate.ask(viewer, QUESTIONS["job"], QUESTIONS["job"].model(job_id="20"))
    assert story.commands == site.job("20").commands


def test_the_command_tells_the_pictures_age(site, run):
    assert " d ago" in run(site, "now").output.splitlines()[0]


def test_a_site_without_gpus_gets_cores(workspace):
    plain = {"gpus": 0.0, "gres": "(null)", "gpu_model": None}
    rows = [node("a", 0, 8, 256), node("b", 0, 2, 1), node("c", state="DOWN")]
    load(workspace, nodes=[row | plain for row in rows])
    figures = workspace.now().figures
    uses = ("", "unmeasured_", "stranded_", "free_", "out_of_service_")
    assert [figures[f"{use}cores"] for use in uses] == [96, 10, 24, 30, 32]


def test_without_nodes_what_is_free_is_unknown(workspace):
    load(workspace, jobs=[job(1, state="PENDING", started_at=None, ended_at=None)])
    answer = workspace.now()
    assert (answer.figures["free_gpus"], answer.figures["pending_jobs"]) == (None, 1)
    assert answer.table("queue").rows[0]["why"] == "The reason is not loaded"


def test_jobs_and_events_stand_in_for_an_old_inventory(workspace):
    old = [node("a", 4, 32, state="DOWN"), node("b")]
    events = [
        {"node": "a", "started_at": at(0), "ended_at": at(3), "category": "DOWN"},
        {"node": "b", "started_at": at(8), "category": "DRAIN", "reason": "fan"},
    ]
    nodes = [row | {"observed_at": at(1)} for row in old]
    load(workspace, nodes=nodes, node_events=events, jobs=[running(1, "a", 1)])
    answer = workspace.now()
    assert [answer.figures[f"{use}_gpus"] for use in ("free", "out_of_service")] == [3, 4]
    (out,) = answer.table("out_of_service").rows
    assert (out["node"], out["reason"], out["since_at"]) == ("b", "fan", at(8))


def test_a_later_queue_replaces_the_last_until_it_is_undone(workspace, tmp_path):
    workspace.ingest(squeue(tmp_path, queued("1", "Priority"), queued("2", "Priority")))
    workspace.ingest(squeue(tmp_path, queued("3", "Priority", hour=10)))
    assert workspace.sql("SELECT job_id FROM queue").rows == [{"job_id": "3"}]
    workspace.undo()
    assert workspace.now().figures["pending_jobs"] == 2


def test_text_in_a_cell_makes_no_row_and_no_option(workspace, tmp_path):
    odd = queued("1", "ask ub\n2|2|ub|Priority", ReqNodes="a --exclusive", Feature="x\n3")
    workspace.ingest(squeue(tmp_path, odd), strict=True)
    assert workspace.sql("SELECT job_id, reason, request FROM queue").rows == [
        {"job_id": "1", "reason": "Other", "request": "--nodes=1 --cpus-per-task=1"}
    ]
    path = squeue(tmp_path, odd)
    path.write_text(path.read_text()[:-30])
    with pytest.raises(nodewise.NodewiseError, match="cut short"):
        workspace.ingest(path)


def test_erasing_and_anonymising_cover_the_queue(new_workspace, tmp_path):
    rows = [queued("1", "Priority", "carol"), queued("2", "Priority", Account="carol", QOS="carol")]
    path, erased, hidden = squeue(tmp_path, *rows), new_workspace(), new_workspace()
    erased.ingest(path)
    erased.erase("carol")
    assert erased.now().figures["pending_jobs"] == 1
    erased.ingest(path)
    hidden.ingest(path, anonymise=True)
    for workspace, jobs in ((erased, 1), (hidden, 2)):
        stored = workspace.sql("SELECT * FROM queue").rows
        assert (len(stored), "carol" in str(stored)) == (jobs, False)


@pytest.mark.parametrize(
    ("code", "words", "is_final"),
    [
        ("QOSMaxGRESPerJob", "more than its QOS", True),
        ("QOSMaxGRESPerUser", "user's running jobs", False),
        ("QOSMaxJobsPerUserLimit", "user's running jobs", False),
        ("AssocMaxJobsLimit", "user's running jobs", False),
        ("AssocMaxWallDurationPerJobLimit", "allows one job", True),
        ("AssocGrpGRES", "account's running jobs", False),
        ("AssocGrpGRESRunMinutes", "account's running jobs", False),
        ("AssocGrpBillingMinutes", "used up", False),
        ("MaxGRESPerAccount", "account's running jobs", False),
        ("QOSGrpCpuLimit", "QOS's running jobs", False),
        ("QOSMinGRES", "less than", True),
        ("QOSNotAllowed", "may not run", True),
        ("PartitionNodeLimit", "down, drained", False),
        ("PartitionDown", "stopped", False),
    ],
)
def test_slurms_codes_in_words(code, words, is_final):
    assert words in reason_of(code).words
    assert reason_of(code).is_final is is_final


@pytest.mark.parametrize("words", [["now"], ["job", "4711"]])
def test_with_no_workspace_and_no_slurm_the_error_says_so(words, workspace, run, monkeypatch):
    monkeypatch.setenv("PATH", "")
    done = run(workspace, *words)
    assert done.exit_code
    assert "Run this on a login node" in " ".join(done.output.split())
    assert not workspace.path.exists()


def test_a_user_is_told_when_slurm_hides_the_others(new_workspace, tmp_path):
    answers = {"scontrol show config": "ClusterName = north\nPrivateData = jobs", "id -un": "ua"}
    (tmp_path / "state.json").write_text(json.dumps({"jobs": [], "faults": {}, "answers": answers}))
    answer = new_workspace(fake_slurm_settings(tmp_path)).now()
    assert answer.figures["gpus"] == 4
    assert "PrivateData hides" in answer.notes[-1]


def test_a_misspelt_name_is_refused(site):
    for wrong in ({"cluster": "nrth"}, {"partition": "gpus"}):
        with pytest.raises(nodewise.NodewiseError, match=r"north|'gpu'|gpu\b"):
            site.now(**wrong)


def test_a_server_never_asks_slurm(new_workspace, tmp_path):
    (tmp_path / "state.json").write_text(json.dumps({"jobs": [], "faults": {}}))
    empty = new_workspace(fake_slurm_settings(tmp_path))
    answer = Gate(empty.path).ask(Viewer("public"), QUESTIONS["now"], QUESTIONS["now"].model())
    assert (answer.figures["gpus"], (tmp_path / "calls.jsonl").exists()) == (None, False)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 20))]
)
def test_what_the_simulator_planted_is_found(seed, workspace, tmp_path):
    made = simulate(tmp_path, jobs=3000, nodes=32, seed=seed)
    workspace.ingest(*made.files, strict=True)
    answer = workspace.now()
    never = [job for job, why in made.queue.reasons.items() if why == "DependencyNeverSatisfied"]
    assert [row["job_id"] for row in answer.table("never_starting").rows] == never != []
    stranded = {row["node"]: row["stranded_gpus"] for row in answer.table("stranded").rows}
    assert stranded == made.queue.stranded_gpus
    assert answer.figures["gpus"] == made.truth.totals.gpus
    out = {row["node"] for row in answer.table("out_of_service").rows}
    assert out >= set(made.truth.nodes_down_at_end)
    idle = {row["job_id"] for row in answer.table("idle").rows}
    assert idle >= set(made.truth.idle_running_jobs)


@pytest.mark.parametrize(("peak_gib", "is_cut"), [(100, True), (300, False)])
def test_no_cut_goes_below_what_the_job_has_used(workspace, tmp_path, peak_gib, is_cut):
    same = {"job_name": "train", "mem_bytes": 512 * GIB, "node_count": 1}
    waiting = job(20, 9, state="PENDING", started_at=None, ended_at=None, observed_at=at(10))
    jobs = [job(1, mem_peak_bytes=peak_gib * GIB, **same), waiting | same]
    load(workspace, nodes=[node("n1")], jobs=jobs)
    workspace.ingest(squeue(tmp_path, queued("20", "BadConstraints", MinMemory="512G")))
    assert any("MinMemoryNode" in line for line in workspace.job("20").commands.values()) == is_cut


@pytest.mark.parametrize(("free", "is_moved"), [("h100", True), ("t4", False)])
def test_no_move_is_to_a_gpu_with_less_memory(workspace, tmp_path, free, is_moved):
    other = node("other", gpu_model=free, gres=f"gpu:{free}:4")
    waiting = job(20, 9, state="PENDING", started_at=None, ended_at=None, observed_at=at(10))
    load(workspace, nodes=[node("full", 4, 8, 8), other], jobs=[running(1, "full", 4), waiting])
    asked = queued("20", "Resources", **{"tres-per-node": "gres/gpu:a100:1"})
    workspace.ingest(squeue(tmp_path, asked))
    assert (f"#SBATCH --gres=gpu:{free}:1" in workspace.job("20").commands.values()) == is_moved
