import json
import shlex
from datetime import timedelta

import pytest

from nodewise import NodewiseError, Selection
from nodewise.domain.hosts import expand, host_list
from support.records import at, job, load
from support.server import serving

GIB, END = 2**30, 30 * 24


def machine(name, model, gib, gpus=4.0, state="IDLE", allocated=0.0):
    return {
        "node": name,
        "gpu_model": model,
        "gpus": gpus,
        "gpu_mem_bytes": gib and int(gib * GIB),
        "cpus": 32.0,
        "mem_bytes": 256 * GIB,
        "partitions": ["gpu" if gpus else "cpu"],
        "state": state,
        "weight": 10,
        "gpus_allocated": allocated,
        "observed_at": at(END),
    }


INVENTORY = [
    machine("big1", "a100", 80),
    machine("big2", "a100", 80, state="IDLE+POWERED_DOWN"),
    machine("small", "a100", 39.6),
    machine("busy", "a100", 40, state="MIXED", allocated=1.0),
    machine("drained", "a100", 40, state="IDLE+DRAIN"),
    machine("half", "a100", 40, gpus=2.0),
    *(machine(f"bad0{number}", "a100", 40) for number in (1, 2, 3)),
    machine("old", "v100", 32),
    machine("dead", "h100", 80, state="DOWN*"),
    machine("plain", None, None, gpus=0.0),
]
FAULTS = [
    {"node": f"bad0{number}", "started_at": at(hour), "ended_at": at(hour + 1), "reason": "ECC"}
    for number, every in ((1, 20), (2, 100), (3, 120))
    for hour in range(END - 2, 0, -every)
]


@pytest.fixture(scope="module")
def cluster(new_workspace):
    workspace = new_workspace()
    load(workspace, nodes=INVENTORY, node_events=FAULTS)
    return workspace


@pytest.fixture(scope="module")
def placed(cluster):
    return cluster.place(Selection(gpu_model="a100"), gpus=4, vram="40G", time="12:00:00", top=2)


def names(result, table="nodes"):
    return [row["node"] for row in result.table(table).rows]


def test_free_nodes_come_first_then_the_smallest_gpu_and_bad_ones_last(placed):
    assert names(placed)[:4] == ["small", "big1", "big2", "busy"]
    assert set(names(placed)[4:]) == {"bad01", "bad02", "bad03"}
    assert names(placed, "best") == ["small", "big1"]
    assert names(placed, "worst") == ["bad01", "bad02"]


def test_the_list_takes_no_more_than_its_share(placed):
    assert placed.summary[0] == "Avoid bad01, bad02 and bad03. Use the partition gpu."
    assert list(placed.commands.values()) == [
        "sbatch --nodes=1 --time=12:00:00 --partition=gpu --gres=gpu:a100:4 --exclude=bad01 job.sh"
    ]
    assert "25%" in placed.summary[-1]
    assert all("faults in" in row["reason"] for row in placed.table("avoid").rows)


def test_the_list_leaves_as_many_nodes_as_the_job_needs(cluster):
    assert cluster.place(gpus=32, nodes=8).figures["exclude"] == ""
    # The nine that are up have 34 GPUs, and the job takes as many nodes as it needs.
    excluded = {n: cluster.place(options=f"--gpus={n}").figures["exclude"] for n in (26, 30, 31)}
    assert excluded == {26: "bad[01-02]", 30: "bad01", 31: ""}
    assert cluster.place(options="--gpus=35").figures["failed_requirement"] == "up"
    assert cluster.place(options="-w bad01").figures["exclude"] == "bad[02-03]"


def test_a_job_without_gpus_prefers_a_node_without(cluster):
    assert cluster.place(gpus=0).figures["best_node"] == "plain"


@pytest.mark.parametrize(
    ("selection", "needs", "failed", "offer"),
    [
        ({"gpu_model": "h200"}, {}, "the GPU model h200", "a100, h100, v100"),
        ({"partition": "debug"}, {}, "partition", "No partition 'debug'"),
        ({}, {"gpus": 8}, "8 GPUs on a node", "largest offers 4 GPUs"),
        ({"gpu_model": "v100"}, {"vram": "40G"}, "40 GiB of VRAM per GPU", "32 GiB"),
        ({}, {"mem": "1T"}, "1 TiB of RAM on a node", "256 GiB"),
        ({"gpu_model": "h100"}, {}, "up", "1 is out of service"),
        ({}, {"vram": "80G", "nodes": 3}, "up", "3 nodes in gpu would do, but 1"),
    ],
)
def test_it_says_which_requirement_failed(cluster, selection, needs, failed, offer):
    result = cluster.place(Selection(**selection), **needs)
    assert (result.figures["failed_requirement"], result.commands) == (failed, {})
    assert offer in result.summary[0]
    assert not any(len(result.table(key)) for key in ("nodes", "avoid", "best", "worst"))
    assert "%" not in " ".join([*result.summary, *result.notes])


def test_weights_add_to_those_of_sound_nodes(cluster):
    (lines,) = cluster.place(weights=True).commands.values()
    assert [shlex.split(line) for line in lines.split("\n")] == [
        ["scontrol", "update", "NodeName=bad[01-03]", "Weight=1010"]
    ]


def test_the_file_names_only_true_stand_ins(cluster, tmp_path):
    cluster.place(exclude_file=tmp_path / "list")
    lines = (tmp_path / "list").read_text().splitlines()[1:]
    assert lines[:2] == [f"as_of {at(END - 1).timestamp():.0f}", "avoid bad01 bad03,busy"]
    assert [path.name for path in tmp_path.iterdir()] == ["list"]
    with pytest.raises(NodewiseError, match="Cannot write"):
        cluster.place(exclude_file=tmp_path / "missing" / "list")


def test_without_an_inventory_nodes_are_as_jobs_showed_them(workspace, tmp_path):
    kinds = {"a": ("a100", "gpu", 4.0), "v": ("v100", "gpu", 2.0), "c": (None, "cpu", 0.0)}
    jobs = [
        job(ord(node), nodes=[node], gpu_model=model, partition_name=partition, gpus=gpus)
        for node, (model, partition, gpus) in kinds.items()
    ]
    load(workspace, jobs=jobs)
    result = workspace.place(gpus=2, vram="40G")
    assert names(result) == ["a"]
    assert result.figures["sbatch"] == "sbatch --nodes=1 --partition=gpu --gres=gpu:a100:2 job.sh"
    assert any("inferred from the jobs" in note for note in result.notes)
    assert names(workspace.place(gpus=4)) == ["a"]
    assert workspace.place(gpus=5).summary[0].startswith("Nothing is known to fit.")
    with pytest.raises(NodewiseError, match="inventory"):
        workspace.place(exclude_file=tmp_path / "list")


def test_an_open_event_takes_a_node_out(workspace):
    down = {"node": "a", "started_at": at(0), "reason": "maintenance"}
    load(workspace, nodes=[{"node": "a"}, {"node": "b"}], node_events=[down])
    assert names(workspace.place()) == ["b"]


@pytest.mark.parametrize(
    "words", ["--vram lots", "--time noon", "--gpus nan", "--nodes 0", "-N 2-1", "-G a100:"]
)
def test_a_bad_value_is_a_wrong_call(cluster, run, words):
    assert run(cluster, "place", *words.split()).exit_code == 2


@pytest.mark.parametrize(
    ("words", "asked", "fitting"),
    [
        ("-G v100:2", {"--gpus=v100:2"}, 1),
        ("-N 1-2", {"--nodes=1-2"}, 10),
        ("-G a100:6 -N 2", {"--gpus=a100:6", "--nodes=2"}, 8),
        ("-G 6 -N 1-2", {"--gpus=6", "--nodes=1-2"}, 9),
    ],
)
def test_gpus_and_nodes_take_the_forms_of_sbatch(cluster, run, words, asked, fitting):
    figures = json.loads(run(cluster, "place", *words.split(), "-o", "json").stdout)["figures"]
    options = set(figures["sbatch"].split())
    assert {it for it in options if it.startswith(("--gpus", "--gres", "--nodes"))} == asked
    assert figures["fitting_nodes"] == fitting


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 5400), ("5:30", 360), ("12:00:00", 43200), ("2-3", 183600), ("1-0:30", 88200)],
)
def test_times_are_read_as_slurm_reads_them(cluster, text, seconds):
    figures = cluster.place(time=text, mem="1536.5").figures
    assert figures["time_s"] == seconds
    assert "--mem=1537M" in figures["sbatch"]


def test_a_host_list_expands_to_the_same_names():
    hosts = ["g08", "g09", "g10", "g9", "g100", "r1n1", "r1n3", "login", "7", "a.b-01"]
    assert "g[08-10]" in host_list(hosts)
    assert sorted(expand(host_list(hosts))) == sorted(hosts)


def test_a_job_is_not_spread_over_clusters(workspace):
    for name, size in (("east", 2), ("west", 3)):
        load(workspace, cluster=name, nodes=[machine(f"n{n}", "a100", 40) for n in range(size)])
    assert workspace.place(nodes=4).figures["failed_requirement"] == "nodes"
    result = workspace.place(nodes=3)
    assert {row["cluster"] for row in result.table("nodes").rows} == {"west"}
    assert result.figures["sbatch"] == "sbatch --nodes=3 --partition=gpu --clusters=west job.sh"


def test_a_number_means_what_its_text_does(cluster):
    numbers, texts = (cluster.place(vram=kind(80), time=kind(60)) for kind in (int, str))
    assert numbers.figures == texts.figures
    assert (numbers.figures["time_s"], numbers.figures["fitting_nodes"]) == (3600, 2)
    assert cluster.place(time=timedelta(hours=2)).figures["time_s"] == 7200


def test_nodes_that_the_data_cannot_tell_apart_are_not_ranked(workspace):
    jobs = [
        job(n, n, nodes=["abcd"[n % 4]], state="FAILED" if n % 7 == 0 else "COMPLETED")
        for n in range(80)
    ]
    load(workspace, jobs=jobs)
    result = workspace.place(gpus=1)
    assert result.summary[0].startswith("The data cannot tell the 4 nodes apart")
    assert {row["rank"] for row in result.table("nodes").rows} == {1}
    assert (result.figures["best_node"], result.figures["exclude"]) == (None, "")
    assert not any(len(result.table(key)) for key in ("avoid", "best", "worst"))


def test_a_job_of_300_days_does_not_fit(workspace):
    jobs = [job(1, nodes=["big1"], partition_name="gpu", time_limit_s=7200.0)]
    load(workspace, nodes=INVENTORY[:1], jobs=jobs)
    result = workspace.place(gpus=1, time="300-00:00:00")
    assert (result.figures["fitting_nodes"], result.figures["failed_requirement"]) == (0, "time")
    assert result.commands == {}


def script(*lines):
    return "".join(["#!/bin/bash\n", *(f"#SBATCH {line}\n" for line in lines), "./train\n"])


def test_a_scripts_line_keeps_its_own_list_and_is_safe_to_paste(cluster, run, tmp_path):
    path = tmp_path / "it's a $(job).sh"
    path.write_text(script("-p gpu --gres=gpu:a100:4", "--exclude=big[1-2]"))
    done = run(cluster, "place", "--comment=a;b", "-Jtrain", path, "--mem", "1G", "-o", "json")
    assert shlex.split(json.loads(done.stdout)["figures"]["sbatch"]) == [
        "sbatch", "--comment=a;b", "--job-name=train", "--mem=1G", "--exclude=bad01,big[1-2]",
        str(path),
    ]  # fmt: skip


def test_a_list_in_a_file_is_not_replaced(cluster):
    result = cluster.place(script_text=script("--gres=gpu:1 --exclude=./hosts"))
    assert "--exclude" not in result.figures["sbatch"]
    assert "from a file" in result.notes[0]


def test_the_line_reaches_only_the_gpus_that_were_asked_for(cluster):
    line = cluster.place(script_text=script("--gres=gpu:v100:1"), gpu_model="a100", vram="80G")
    words = shlex.split(line.figures["sbatch"])[1:-1]
    assert names(line) == ["big1", "big2"]
    again = cluster.place(script_text=script("--gres=gpu:v100:1"), options=words)
    assert names(again) == ["big1", "big2"]


def test_a_script_in_the_wrong_partition_is_told_the_right_one(cluster):
    result = cluster.place(script_text=script("-p cpu --gres=gpu:1"))
    assert result.summary[0].endswith("Try --partition gpu.")
    assert result.figures["sbatch"] is None


def test_a_server_takes_a_scripts_text_and_never_a_path(cluster, tmp_path):
    (tmp_path / "job.sh").write_text(text := script("--gres=gpu:v100:1"))
    with serving(cluster) as running:
        get = running.operator.get
        assert get("/api/place", params={"script": str(tmp_path / "job.sh")}).status_code == 422
        line = get("/api/place", params={"script_text": text}).json()["figures"]["sbatch"]
        pasted = {"script_text": text.replace("\n", "\r\n"), "submitter": "ua"}
        fitting, too_big = (get("/placement", params=pasted | {"mem": m}) for m in ("1G", "9T"))
    assert line == "sbatch --partition=gpu job.sh"
    assert "--partition=gpu job.sh" in fitting.text
    assert ("Risk of failure" in fitting.text, "Risk of failure" in too_big.text) == (True, False)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("-w bad01", "Its --nodelist keeps it to bad01. Take bad01 out of it."),
        ("-w dead", "Nothing fits. It asks by name for what is out of service: dead."),
        ("--mem=1.5G", "Mend the job first. sbatch refuses --mem=1.5G."),
    ],
)
def test_it_names_what_to_change_in_a_script(cluster, line, words):
    said = " ".join(cluster.place(script_text=f"#!/bin/sh\n#SBATCH {line}\n").summary)
    assert words in said
    assert "It fits on" not in said
