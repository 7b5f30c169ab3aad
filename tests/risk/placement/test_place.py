import shlex
from datetime import timedelta

import pytest

from nodewise import NodewiseError, Selection
from nodewise.domain.hosts import expand
from nodewise.risk.placement.avoid import host_list
from nodewise.risk.placement.request import parse_request
from support.records import at, job, load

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
    assert list(placed.commands.values()) == ["--exclude=bad01"]
    assert any("25%" in note for note in placed.notes)


def test_the_list_leaves_as_many_nodes_as_the_job_needs(cluster):
    assert cluster.place(gpus=32, nodes=8).figures["exclude"] == ""


def test_a_job_without_gpus_prefers_a_node_without(cluster):
    assert cluster.place(gpus=0).figures["best_node"] == "plain"


@pytest.mark.parametrize(
    ("selection", "needs", "failed", "offer"),
    [
        ({"gpu_model": "h200"}, {}, "GPU model h200", "a100, h100, v100"),
        ({"partition": "debug"}, {}, "partition debug", "cpu, gpu"),
        ({}, {"gpus": 8}, "8 GPUs", "largest has 4 GPUs"),
        ({"gpu_model": "v100"}, {"vram": "40G"}, "40 GiB of VRAM per GPU", "32 GiB"),
        ({}, {"mem": "1T"}, "1 TiB of RAM", "256 GiB"),
        ({"gpu_model": "h100"}, {}, "up", "down or drained"),
        ({}, {"vram": "80G", "nodes": 3}, "up", "only 2"),
    ],
)
def test_it_says_which_requirement_failed(cluster, selection, needs, failed, offer):
    result = cluster.place(Selection(**selection), **needs)
    assert (result.figures["failed_requirement"], result.commands) == (failed, {})
    assert offer in result.summary[0]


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
    together = [job(number, 0, nodes=["wide"], gpu_model="a100") for number in range(4)]
    in_turn = [job(9 + number, number, nodes=["narrow"], gpu_model="a100") for number in range(4)]
    together[0]["gpu_mem_peak_bytes"] = 70 * GIB
    load(workspace, jobs=together + in_turn)
    result = workspace.place(gpus=4)
    assert names(result) == ["wide"]
    assert any("inferred from the jobs" in note for note in result.notes)
    assert names(workspace.place(vram="40G")) == ["narrow", "wide"]
    with pytest.raises(NodewiseError, match="inventory"):
        workspace.place(exclude_file=tmp_path / "list")


def test_an_open_event_takes_a_node_out(workspace):
    down = {"node": "a", "started_at": at(0), "reason": "maintenance"}
    load(workspace, nodes=[{"node": "a"}, {"node": "b"}], node_events=[down])
    assert names(workspace.place()) == ["b"]


@pytest.mark.parametrize(
    "words", [["--vram", "lots"], ["--time", "noon"], ["--gpus", "nan"], ["--nodes", "0"]]
)
def test_a_bad_value_is_a_wrong_call(cluster, run, words):
    assert run(cluster, "place", *words).exit_code == 2


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 5400), ("5:30", 330), ("12:00:00", 43200), ("2-3", 183600), ("1-0:30", 88200)],
)
def test_times_are_read_as_slurm_reads_them(text, seconds):
    request = parse_request(
        nodes=1, gpus=None, vram=None, cpus=None, mem="2048", time=text, names_a_model=False
    )
    assert (request.time_s, request.mem_bytes) == (seconds, 2 * GIB)


def test_a_host_list_expands_to_the_same_names():
    hosts = ["g08", "g09", "g10", "g9", "g100", "r1n1", "r1n3", "login", "7", "a.b-01"]
    assert "g[08-10]" in host_list(hosts)
    assert sorted(expand(host_list(hosts))) == sorted(hosts)


def test_a_job_is_not_spread_over_clusters(workspace):
    for name, size in (("east", 2), ("west", 3)):
        load(workspace, cluster=name, nodes=[machine(f"n{n}", "a100", 40) for n in range(size)])
    assert "only 3 in any one cluster" in workspace.place(nodes=4).summary[0]
    assert {row["cluster"] for row in workspace.place(nodes=3).table("nodes").rows} == {"west"}


def test_a_number_means_what_its_text_does(cluster):
    numbers, texts = (cluster.place(vram=kind(80), time=kind(60)) for kind in (int, str))
    assert numbers.figures == texts.figures
    assert (numbers.figures["time_s"], numbers.figures["fitting_nodes"]) == (3600, 2)
    assert cluster.place(time=timedelta(hours=2)).figures["time_s"] == 7200


def test_an_assumed_vram_and_an_unproven_best_node_are_labelled(workspace):
    load(workspace, jobs=[job(1, nodes=["a"], gpu_model="a100")])
    assert "is assumed" in workspace.place(vram="80G").summary[0]
    assert "The best is a, though it has too little data" in workspace.place().summary[0]
