"""The verdict of `predict`, and what it says before its probability."""

import json
from itertools import takewhile

import pytest

from nodewise import NodewiseError, Selection
from support.records import at, job, load

GIB = 2**30


@pytest.fixture(scope="module")
def cluster(loaded):
    usual = {"partition_name": "gpu", "time_limit_s": 7200.0, "mem_bytes": 8 * GIB}
    ends = [
        ("slow.sh", "TIMEOUT"), ("big.sh", "OUT_OF_MEMORY"), ("mended.sh", "TIMEOUT"),
        ("mended.sh", "COMPLETED"), ("slow.sh", "CANCELLED"),
    ]  # fmt: skip
    jobs = [job(n, 2 * n, job_name=name, state=end, **usual) for n, (name, end) in enumerate(ends)]
    node = {"node": "a", "gpu_model": "a100", "gpus": 4.0, "partitions": ["gpu", "new"]}
    return loaded(jobs=jobs, nodes=[node])


def problems(result):
    return list(takewhile(lambda said: "chance of failing" not in said, result.summary[1:]))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("-p gpuu", "No partition 'gpuu' is known here. Did you mean 'gpu'?"),
        ("--gres gpu:h100:1", "the GPU type h100, and the nodes have a100"),
        ("--gres gpu:5 -N 2", "5 GPUs on a node, and the largest offers 4"),
        ("--gpus 5 -N 1", "5 GPUs, and 1 node can hold only 4"),
        ("-p new -t 9-0", "time limit over 2 h"),
        ("-J slow.sh -t 121", "time limit over 2 h"),
        ("-p gpu -t 121", "time limit over 2 h"),
        ("-J slow.sh -t 120", "timed out at 2 h, and this one asks for no more. `nodewise job 0`"),
        ("-J big.sh --mem 8G", "ran out of memory with 8 GiB"),
    ],
)
def test_each_doubt_comes_first(cluster, options, words):
    (said,) = problems(cluster.predict(options=options, user="ua"))
    assert words in said


@pytest.mark.parametrize(
    "options",
    ["-p gpu -t 120 --gres gpu:a100:4", "-p new -t 120", "--gpus 4",
     "-J big.sh --mem 9G", "-J mended.sh -t 120"],
)  # fmt: skip
def test_a_sound_request_raises_none(cluster, options):
    assert problems(cluster.predict(options=options, user="ua")) == []


def test_another_users_run_of_that_name_is_not_quoted(cluster):
    assert problems(cluster.predict(options="-J slow.sh -t 120", user="ub")) == []


@pytest.mark.parametrize(
    ("text", "words"),
    [("#!/bin/sh\n#SBATCH --tme=4\n", "Did you mean '--time'?"), ("login1", "not a batch script")],
)
def test_a_faulty_script(cluster, text, words):
    (said,) = problems(cluster.predict(script_text=text, user="ua"))
    assert words in said


@pytest.fixture(scope="module")
def calm(loaded):
    usual = {"partition_name": "gpu", "time_limit_s": 86400.0, "job_name": "a", "account": "ml"}
    usual |= {"mem_bytes": 16 * GIB, "mem_peak_bytes": 10 * GIB}
    nodes = [
        {"node": name + str(n), "gpu_model": model, "partitions": [name], "state": "IDLE"}
        | {"gpus": 4.0, "cpus": 32.0, "mem_bytes": 256 * GIB}
        for name, model in (("gpu", "a100"), ("viz", "l40s"))
        for n in range(2)
    ]
    prices = "[prices]\ngpu_models = { a100 = 2, l40s = 1 }\n"
    return loaded(prices, jobs=[job(n, 3 * n, 2, **usual) for n in range(12)], nodes=nodes)


@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        ("-t 180 --mem 16G", "fine"),
        ("-t 180 --mem 300G", "will be refused"),
        ("--mem 1G --mem-per-cpu 1G", "will be refused"),
        ("-t 60", "will probably fail"),
        ("-t 180 --mem 4G", "will probably fail"),
        ("-t 9:00:00", "asks too much"),
        ("-t 180 --mem 64G", "asks too much"),
        ("-t 300-0 -J other", "asks too much"),
    ],
)
def test_the_verdict_leads_and_needs_no_model(calm, run, options, verdict):
    words = ["predict", "-u", "ua", "-J", "a", "-G", "1", "-c", "4", *options.split()]
    plain, strict = run(calm, *words, "-o", "json"), run(calm, *words, "--strict")
    answer = json.loads(plain.stdout)
    assert answer["figures"]["verdict"] == verdict
    assert answer["notes"][0].endswith(f"{verdict}.")
    assert (plain.exit_code, strict.exit_code) == (0, 0 if verdict == "fine" else 3)


def test_an_account_that_the_user_has_never_had_is_doubted(calm):
    own, other = (calm.predict(options="-J b", user="ua", account=name) for name in ("ml", "x"))
    assert problems(own) == []
    assert "never used the account x" in problems(other)[0]


def test_a_queued_job_with_an_unheard_of_limit_is_not_fine(loaded):
    usual = {"partition_name": "gpu", "time_limit_s": 7200.0}
    queued = {"job_id": "99", "state": "PENDING", "submitted_at": at(9), "user_name": "ua"}
    queued |= usual | {"time_limit_s": 1e7}
    result = loaded(jobs=[*(job(n, n, **usual) for n in range(8)), queued]).predict(job_id="99")
    assert result.figures["verdict"] == "asks too much"
    assert "time limit over 2 h" in result.summary[1]


def test_a_job_that_fits_nowhere_has_no_risk(calm):
    result = calm.predict(options="--gres gpu:9", user="ua")
    assert (result.figures["failure_probability"], result.tables) == (None, {})


def test_the_cost_has_the_rate_of_its_qos(loaded):
    usual = {"partition_name": "gpu", "time_limit_s": 3600.0, "qos": "low"}
    rate = "[prices]\ngpu_hour = 4\n[[prices.rates]]\nqos = 'low'\nfactor = 0.25"
    site = loaded(rate, jobs=[job(n, n, **usual) for n in range(8)])
    asked = [{"options": f"-G 1 -t 60 {it}", "user": "ua"} for it in ("-q high", "-q low", "")]
    costs = [site.predict(**it).figures["at_stake_cost"] for it in (*asked, {"job_id": "7"})]
    assert costs == pytest.approx([4, 1, 1, 1])


def test_by_billing_units_the_cost_is_unknown_until_a_job_starts(loaded):
    usual = {"partition_name": "gpu", "time_limit_s": 3600.0, "qos": "low", "billing": 30.0}
    rate = "[prices]\ngpu_hour = 4\n[[prices.rates]]\nqos = 'low'\nbilling_hour = 0.5"
    site = loaded(rate, jobs=[job(n, n, **usual) for n in range(8)])
    billed, listed = (
        site.predict(options=f"-G 1 -t 60 -q {qos}", user="ua") for qos in ("low", "high")
    )
    costs = ("expected_cost", "expected_lost_cost", "at_stake_cost")
    assert [billed.figures[key] for key in costs] == [None] * 3
    assert billed.figures["at_stake_gpu_hours"] == 1
    assert any("billing units" in note for note in billed.notes)
    assert listed.figures["at_stake_cost"] == pytest.approx(4)
    assert not any("billing units" in note for note in listed.notes)
    assert site.predict(job_id="7").figures["at_stake_cost"] == pytest.approx(15)


def test_the_cost_is_that_of_its_kinds_run_on_its_partitions_gpus(calm):
    figures = calm.predict(options="-J a -G 2 -p gpu -t 5:00:00 -a 1-3", user="ua").figures
    assert figures["at_stake_cost"] == pytest.approx(3 * 2 * 5 * 2)
    assert figures["expected_cost"] == pytest.approx(3 * 2 * 2 * 2)
    assert figures["expected_lost_cost"] == pytest.approx(24 * figures["failure_probability"])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--part=viz --cpus-per-t=3", {"partition_name": "viz", "cpus": 3}),
        ("--gres=gpu:l40s:1", {"partition_name": "viz"}),
        ("-N 2 --exclusive --mem=0", {"cpus": 64, "gpus": 8, "mem_bytes": 512 * GIB}),
    ],
)
def test_it_judges_the_job_as_it_would_run(calm, options, expected):
    result = calm.predict(script_text=f"#!/bin/sh\n#SBATCH {options}\n", user="ua")
    assert expected.items() <= result.figures.items()


def test_nodes_alone_give_a_verdict_and_nothing_gives_none(loaded, workspace):
    bare = loaded(nodes=[{"node": "a", "gpus": 4.0, "partitions": ["gpu"]}])
    verdicts = [bare.predict(options=f"--gres gpu:{n}").figures["verdict"] for n in (4, 5)]
    assert verdicts == ["fine", "will be refused"]
    assert workspace.predict(options="--gres gpu:5").figures["verdict"] is None


def test_a_script_is_a_file_whatever_its_type(cluster, tmp_path):
    file = tmp_path / "train.sh"
    file.write_text("#!/bin/sh\n#SBATCH --gpus=3\n")
    for script in (file, str(file)):
        figures = cluster.predict(script=script).figures
        assert (figures["gpus"], figures["job_name"]) == (3, "train.sh")
    for wrong, words in (("/no/such.sh", "Cannot read"), (file.read_text(), "script_text")):
        with pytest.raises(NodewiseError, match=words):
            cluster.predict(script=wrong)


def test_place_keeps_to_the_same_time_limit(cluster):
    gpu = Selection(partition="gpu")
    assert "time limit over 2 h" in cluster.place(gpu, time="3:00:00").summary[0]
    assert cluster.place(gpu, time="2:00:00").figures["fitting_nodes"] == 1


def test_hidden_jobs_are_noted_but_not_a_sources_error(loaded):
    workspace = loaded(jobs=[job(1, nodes=["a"])])
    manifest = json.loads((workspace.path / "manifest.json").read_text())
    manifest["marks"]["live"] = {"slurm": {"warning": "Jobs are hidden.", "error": "zelda's job"}}
    (workspace.path / "manifest.json").write_text(json.dumps(manifest))
    for result in (workspace.predict(), workspace.place(), workspace.nodes()):
        assert result.notes[0] == "Jobs are hidden."
        assert "zelda" not in " ".join(result.notes)


@pytest.fixture(scope="module")
def busy(loaded):
    usual = {"partition_name": "gpu", "time_limit_s": 7200.0}
    waiting = usual | {"state": "PENDING", "started_at": None, "ended_at": None}
    array = [job(f"50_{n}", 1, family_id="50", **usual) for n in range(3)]
    array += [job("60_0", 2, family_id="60", **usual)]
    array += [job("60_[1-4]", 2, family_id="60", job_id_raw="60", **waiting)]
    reasons = {"71": "DependencyNeverSatisfied", "72": "JobHeldUser", "73": "Priority"}
    queue = [
        {"job_id": name, "job_id_raw": name, "user_name": "ua", "partition_name": "gpu"}
        | {"reason": reason, "submitted_at": at(9), "observed_at": at(9)}
        for name, reason in reasons.items()
    ]
    jobs = [job(n, n, submitted_at=at(n - 0.5), **usual) for n in range(8)]
    jobs += [job(n, 9, **waiting) for n in reasons]
    nodes = [
        {"node": name, "gpus": 4.0, "partitions": ["gpu"], "state": state, "observed_at": at(9)}
        for name, state in (("up", "IDLE"), ("dead", "DOWN"))
    ]
    return loaded(jobs=[*jobs, *array], nodes=nodes, queue=queue)


@pytest.mark.parametrize("options", ["-N 2", "-w dead", "--gpus 5"])
def test_a_job_that_needs_a_node_that_is_down_is_promised_no_wait(busy, options):
    result = busy.predict(options=options, user="ua")
    assert result.summary[0] == "This job looks fine, but read this first."
    assert result.summary[1].endswith("out of service: dead.")
    assert result.figures["expected_wait_s"] is None
    assert busy.place(options=options).figures["failed_requirement"] == "up"


def test_only_a_job_of_a_usual_size_has_a_usual_wait(busy):
    waits = [
        busy.predict(options=f"-t {t}", user="ua").figures["expected_wait_s"] for t in (9, 999)
    ]
    assert waits == [1800, None]


def test_a_queued_job_is_judged_by_slurms_reason_too(busy):
    stuck, held, in_line = (busy.predict(job_id=name) for name in ("71", "72", "73"))
    assert stuck.figures["verdict"] == "will never start"
    assert "ended the wrong way" in stuck.summary[1]
    assert "holds it" in held.summary[1]
    assert [it.figures["expected_wait_s"] for it in (stuck, held, in_line)] == [None, None, 1800]


def test_an_arrays_id_stands_for_its_tasks(busy):
    ended, one, queued = (busy.predict(job_id=name) for name in ("50", "50_1", "60"))
    assert [it.figures["tasks"] for it in (ended, one, queued)] == [3, 1, 4]
    assert [it.figures["at_stake_gpu_hours"] for it in (ended, one, queued)] == [6, 2, 8]
    assert ended.summary[0].startswith("When array 50 was submitted")


def test_lines_that_sbatch_ignores_are_not_passed_as_plainly_fine(busy):
    text = "#!/bin/sh\nmodule load cuda\n#SBATCH --gpus=4\n"
    predicted, placed = busy.predict(script_text=text, user="ua"), busy.place(script_text=text)
    assert predicted.summary[0] == "This job looks fine, but read this first."
    assert "ignores: #SBATCH --gpus=4" in predicted.summary[1]
    assert placed.summary[1] == predicted.summary[1]


def test_a_guessed_cluster_is_named(workspace):
    for name, start in (("east", 0), ("west", 5)):
        load(workspace, cluster=name, jobs=[job(start, start)])
    assert "earlier job: cluster west" in " ".join(workspace.predict(user="ua").notes)


def test_a_scripts_own_arguments_are_named_as_the_mistake(calm, run, tmp_path):
    (script := tmp_path / "train.sh").write_text("#!/bin/bash\ntrue\n")
    done = run(calm, "predict", str(script), "data", "--lr", "3")
    assert done.exit_code == 2
    assert "Leave out the script's own arguments, from 'data' on." in done.output
