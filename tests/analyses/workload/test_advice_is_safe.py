"""No advised line falls below what a job used, or asks for what the cluster does not give."""

import json
import shlex
from collections import Counter

import pytest

from support.records import GIB, job, load
from support.slurm import cluster_with_limits
from support.workloads import NODES, advised, amounts, draw_kinds, write_runs

# A short memory, so that some kinds had their peak before the runs that it covers.
SETTINGS = '[site]\ntimezone = "UTC"\n[advice]\nhistory_runs = 12\n'
INVENTORY = [
    {"node": name, "gpus": float(gpus), "gpu_model": model, "cpus": 16.0, "mem_bytes": 125 * GIB,
     "partitions": [name[:3]], "features": [model] if model else []}
    for name, (gpus, model) in NODES.items()
]  # fmt: skip


def assert_covers_the_need(kind, options):
    stated = amounts(options)
    assert stated.get("mem", float("inf")) > kind.need["mem"], (kind, options)
    assert stated.get("time", float("inf")) > kind.need["time"], (kind, options)
    if "cpus-per-task" in stated:
        assert kind.need["cores"] <= stated["cpus-per-task"] < kind.cores, (kind, options)
        assert int(options["ntasks"]) == kind.options["ntasks"], (kind, options)
        # Memory may have been asked for by the core.
        assert "mem" in stated
    if "gres" in options:
        assert (options["constraint"], kind.need["vram"] < 16 * GIB) == ("v100", True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "inventory", "leave_out"),
    [
        (0, INVENTORY, ()),
        (1, INVENTORY, ("NTasks",)),
        (2, INVENTORY, ("NTasks", "TRESUsageInTot", "TRESUsageInMax")),
        (3, None, ("TRESUsageInMax",)),
    ],
)
def test_advice_lies_between_the_use_and_the_cluster(
    new_workspace, tmp_path, seed, inventory, leave_out
):
    workspace, kinds = new_workspace(SETTINGS), draw_kinds(seed, 40)
    if inventory:
        load(workspace, "testcl", nodes=inventory)
    workspace.ingest(write_runs(tmp_path / "jobs.txt", kinds, seed, leave_out), strict=True)
    seen = Counter()
    for kind, options in advised(workspace, kinds):
        assert_covers_the_need(kind, options)
        stated, asked = amounts(options), amounts(kind.options)
        longest = max(other.hours for other in kinds if other.partition == kind.partition)
        assert stated.get("mem", 0) <= 125 * GIB
        assert stated.get("time", 0) <= longest * 3600
        seen.update((name, amount > asked[name]) for name, amount in stated.items())
    assert {(name, is_raise) for name in ("mem", "time") for is_raise in (True, False)} <= set(seen)
    assert seen["cpus-per-task", False]


@pytest.mark.integration
def test_sbatch_accepts_every_advised_line(new_workspace, tmp_path):
    with cluster_with_limits("ALL") as cluster:

        def accepted(requests):
            commands = []
            for number, (kind, changes) in enumerate(requests):
                # The advised lines are pasted below the script's own.
                options = [*kind.options.items(), *changes.items()]
                script = "".join(f"#SBATCH --{name}={value}\n" for name, value in options)
                (cluster.work / f"{number}.sh").write_text(f"#!/bin/sh\n{script}")
                who = shlex.join(cluster.prefix(kind.user)[4:])
                commands.append(f"{who} sbatch --test-only {number}.sh >/dev/null 2>&1; echo $?")
            (cluster.work / "try").write_text("\n".join(commands))
            return [status == "0" for status in cluster.run("bash", "try").stdout.split()]

        limited = draw_kinds(4, 100, ("short", "wide", "ml", "shared"), ("normal", "long"))
        drawn = draw_kinds(3, 40) + limited
        verdicts = accepted([(kind, {}) for kind in drawn])
        kinds = [kind for kind, is_accepted in zip(drawn, verdicts, strict=True) if is_accepted]
        workspace = new_workspace(f"{SETTINGS}[slurm]\nprefix = {json.dumps(cluster.prefix())}\n")
        workspace.sync()
        workspace.ingest(write_runs(tmp_path / "jobs.txt", kinds, 3), strict=True)
        advice = list(advised(workspace, kinds))
        refused = [each for each, ok in zip(advice, accepted(advice), strict=True) if not ok]
        assert refused == []
        for kind, options in advice:
            assert_covers_the_need(kind, options)
        assert {"gres", "cpus-per-task", "mem", "time"} <= {n for _, each in advice for n in each}
        # The limits bind: half as much again, without asking what fits, would be refused.
        late = [kind for kind in kinds if kind.need["time"] == kind.hours * 3600]
        assert not all(accepted([(kind, {"time": 90 * kind.hours}) for kind in late]))


def test_tasks_that_met_the_clusters_own_limit_are_not_sent_to_meet_it_again(workspace):
    day = {"time_limit_s": 86_400.0, "partition_name": "gpu", "nodes": ["n1"]}
    limit = {"partition_name": "gpu", "setting": "MaxTime", "value": "1-00:00:00"}
    tasks = [job("7_0", 0, 20, **day), job("7_1", 0, 24, state="TIMEOUT", **day)]
    load(workspace, jobs=tasks, limits=[limit])
    found = workspace.job("7")
    said = " ".join(found.summary)
    assert "Write checkpoints, or split the work." in said
    assert "Ask for more" not in said
    assert not found.commands
