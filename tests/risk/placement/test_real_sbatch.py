"""The lines that `place` prints, given to a real Slurm with partition and QOS limits."""

import json
import re
import shlex
from datetime import UTC, datetime, timedelta

import pytest

from support.records import load
from support.slurm import cluster_with_limits

pytestmark = pytest.mark.integration

# A script's options, the arguments of `place`, and the nodes that the line must exclude.
FITTING = [
    ("--gres=gpu:a100:1", {}, "gpu01"),
    ("--gres=gpu:1 --exclude=gpu03", {}, "gpu[01,03]"),
    ("--gres=gpu:1 -x gpu[02-03]", {}, "gpu[02-03]"),
    ("--gres=gpu:a100:4 -N 2", {}, None),
    ("--gpus=6", {}, "gpu01"),
    ("--gpus=7", {}, None),
    ("-n 33 -p gpu", {}, None),
    ("-w gpu01", {}, None),
    ("-t 3-0", {}, "gpu01"),
    ("-t 3-0 -G 2", {}, "gpu01"),
    ("-p short,gpu -t 5:00:00 --gres=gpu:1", {}, "gpu01"),
    ("-p wide", {}, "gpu01"),
    ("-p ml -q long -G 2 -C a100", {}, "gpu01"),
    ("--gres=gpu:v100:1", {"gpu_model": "a100"}, "gpu01"),
    ("--gpus-per-node=2", {"gpu_model": "a100"}, "gpu[01,03]"),
    ("--gres=gpu:2 -G 2", {"gpu_model": "a100"}, "gpu01"),
    ("--gpus-per-task=1 -n 2", {"gpu_model": "a100", "cpus": 8}, "gpu01"),
    ("--gpus=v100:1", {"gpus": 2, "cpus": 4, "mem": "1.5G", "time": 90}, None),
    ("--mem-per-cpu=1G", {"options": ["--comment=it's; $(x)"], "vram": "40G"}, "gpu01"),
    ("-J any", {"gpus": 4, "nodes": 2, "partition": "gpu"}, "gpu01"),
]
UNFIT = [
    "-t 300-0 -G 1 -p gpu",
    "-p wide -G 1",
    "-p short -N 2",
    "-q long -G 3",
    "--gres=gpu:5",
    "-x gpu0[1-3] -G 1",
    "--gres=gpu:a100:2 -G 2",
    "--gres=gpu:1,gpu:a100:1",
    "--gpus-per-task=a100:1 -G 2",
]


def test_sbatch_accepts_every_line_and_keeps_off_the_bad_node(new_workspace):
    with cluster_with_limits("ANY") as slurm:
        settings = f"[slurm]\nprefix = {json.dumps(slurm.prefix())}\nhistory_days = 0.1\n"
        workspace = new_workspace(settings + "[placement]\nmax_exclude_share = 0.5\n")
        workspace.sync()
        starts = [datetime.now(UTC) - timedelta(days=day, hours=2) for day in range(30)]
        faults = [{"node": "gpu01", "started_at": at, "ended_at": at} for at in starts]
        load(workspace, cluster="testcl", node_events=faults)
        path = slurm.work / "it's a $job.sh"

        def line_for(options, /, **arguments):
            path.write_text(f"#!/bin/sh\n#SBATCH {options}\ntrue\n")
            return workspace.place(script=path, **arguments).figures["sbatch"]

        def sbatch(line, option):
            return slurm.run("sh", "-c", line.replace(" ", f" {option} ", 1), user="alice")

        found = []
        for options, arguments, _ in FITTING:
            line = line_for(options, **arguments)
            assert shlex.split(line)[-1] == str(path)
            assert "to start at" in sbatch(line, "--test-only").stderr
            job_id = sbatch(line, "--hold --parsable").stdout.strip().split(";")[0]
            shown = slurm.run("scontrol", "show", "job", job_id).stdout
            found.append(re.search(r"ExcNodeList=(\S+)", shown)[1].replace("(null)", "") or None)
        assert found == [excluded for *_, excluded in FITTING]
        for options in UNFIT:
            assert line_for(options) is None, options
            assert slurm.run("sbatch", "--test-only", path, user="alice", check=False).returncode
