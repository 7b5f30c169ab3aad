"""What `predict` says before its probability."""

import json

import pytest

from nodewise import NodewiseError, Selection
from support.records import job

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
    (place,) = [n for n, said in enumerate(result.summary) if "chance of failing" in said]
    return list(result.summary[:place])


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
