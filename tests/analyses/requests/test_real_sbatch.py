"""Submits requests to a real Slurm with limits, and compares what becomes of them with `fit`."""

import json
import random
import shlex

import pytest

from nodewise.analyses.requests.fit import fit
from nodewise.analyses.requests.obstacles import Verdict
from nodewise.analyses.requests.offer import offer_of
from nodewise.domain.selection import Selection
from nodewise.query.scope import Scope
from nodewise.sources.slurm.options import options
from nodewise.sources.slurm.script import read_request
from nodewise.store.storage import Store
from support.slurm import cluster_with_limits, wait_until

pytestmark = pytest.mark.integration

ACCOUNTS = {"alice": "ml", "bob": "physics"}
# Each is a script's lines after its first, with | for a line break.
CHOSEN = """
-t 3-0; -t UNLIMITED; -t 0; -t 1-; -t 1:2:3:4; --time-min=10 -t 5; -N 4; -N 0; -N 2-9; -N 3-2;
-N 2 -n 1; -n 48; -n 49; -c 17; -c 16 -n 3; -c 9 -n 4; -c 0; -N 1 -n 17; -N 2 -n 33; -N 2 -n 31;
-N 2 -n 5 --ntasks-per-node=2; -N 3 -n 4 --ntasks-per-node=2; -n 17 -N1 -O; --mincpus 17;
--mem 128000; --mem 128001; --mem 0; --exclusive --mem 0 -N2; --mem 1.5G; --mem 10GB; --mem 10GiB;
--mem 1G|--mem-per-cpu 1G; --mem-per-cpu 100G -n 3; --mem-per-cpu 100G -n 4; --mem-per-gpu 40G;
--mem-per-gpu 40G -G 4; --mem-per-gpu 40G --gres gpu:4; --cpus-per-gpu 5 --gres gpu:4;
--cpus-per-gpu 5 -G 4; --cpus-per-gpu 4 -G 1 -c 2; -G 10; -G 11; -G 5 -N 1; -G 1 -N 2; -G 8 -n 1;
-G a100:9; --gres gpu:0; --gres gpu:A100:1; --gres gpu:h100:1; --gres gpu:a100; --gres scratch:5G;
--gres gpu:a100:1,gpu:v100:1; --gres gpu:9|--gres none; -G 8 --gres gpu:4; -G 2 --gres gpu:4;
-G 8 --gpus-per-node 4 -N 3; --gpus-per-task 1; --gpus-per-task 3 -n 3; --gpus-per-task 2 -G 4;
--gpus-per-task 1 -n 2 -G 4; --gpus-per-socket 1; --ntasks-per-gpu 2; --ntasks-per-gpu 2 -G 2;
-C v100; -C h100; -C a100&v100; -C v100 --gres gpu:3; -C a100 -p cpu; -w cpu01; -w gpu0[1-2];
-w gpu09; -x gpu0[1-3]; -x nosuch; -p nosuch,gpu; -p cpu -G 1; -p cpu,gpu -G 1; -p closed;
-p paused; -p short,gpu -t 5:00:00; -p short -t 5:00:00 --time-min 60; -p short --mem 0; -p wide;
-p wide -N 2 --mem 100000; -p wide -N 2 --mem-per-cpu 10000; -p shared --exclusive; -q nosuch;
-q long -t 2-0; -q long --mem 0; -q soft; -a 0-1001; -a 1000; --tme=4; --gpu=2; --no-req;
--part=cpu --cpus-per-t=4; --exclusive=x; --hold=1; -t 5 minutes; -J 'open; --mail-type=bad;
-p short -N 1-3; -p wide -N 1-3; -p wide -N 1-3 -x gpu0[1-2]; -p wide -G 1; --gres gpu:a100:2 -G 2
"""
CHOICES = [
    ["", "", "-p short", "-p wide", "-p ml", "-p shared", "-p cpu", "-p short,gpu"],
    ["", "", "", "-q long", "-q soft"],
    ["", "-t 30", "-t 30", "-t 300", "-t 600", "-t 1-12", "-t 300-0"],
    ["", "", "-N 1", "-N 2", "-N 3", "-N 4", "-n 4", "-n 20", "-N 2 --ntasks-per-node 2"],
    ["", "", "-c 2", "-c 6", "-c 9", "-c 17"],
    ["", "", "--mem 8G", "--mem 60G", "--mem 70G", "--mem 130G", "--mem-per-cpu 9G"],
    ["", "--gres gpu:1", "--gres gpu:a100:2", "--gres gpu:v100:3", "--gres gpu:4", "-G 3", "-G 6"],
]


def cases(seed, number):
    """Users with their scripts: the chosen ones, and that many drawn at random."""
    draw = random.Random(seed)
    made = [("alice", each.strip()) for each in CHOSEN.split(";")]
    made += [
        (draw.choice(list(ACCOUNTS)), " ".join(filter(None, map(draw.choice, CHOICES))))
        for _ in range(number)
    ]
    scripts = [
        (user, "#!/bin/sh\n" + "".join(f"#SBATCH {line}\n" for line in text.split("|")))
        for user, text in made
    ]
    return [*scripts, ("alice", "#!/bin/sh\r\n"), ("alice", "#SBATCH -t 5\n")]


def submit(cluster, scripts):
    """Returns each script's job id, or empty text where sbatch refused it."""
    commands = []
    for number, (user, script) in enumerate(scripts):
        (cluster.work / f"{number}.sh").write_bytes(script.encode())
        who = shlex.join(cluster.prefix(user)[4:])
        commands.append(f'echo "$({who} sbatch --parsable -o /dev/null {number}.sh)"')
    (cluster.work / "submit").write_text("\n".join(commands))
    return cluster.run("bash", "submit").stdout.splitlines()


def waiting(cluster):
    return set(cluster.run("squeue", "-ah", "-t", "PD", "-o", "%F").stdout.split())


def synced_offer(cluster, workspace):
    workspace.sync()
    store = Store(workspace.path)
    with store.snapshot() as snapshot:
        return offer_of(Scope(snapshot.engine, Selection(), store.settings), "testcl")


@pytest.mark.parametrize("enforce", ["NO", "ANY", "ALL"])
def test_fit_agrees_with_sbatch(enforce, new_workspace):
    with cluster_with_limits(enforce) as cluster:
        settings = f"[slurm]\nprefix = {json.dumps(cluster.prefix())}\nhistory_days = 0.1\n"
        offer = synced_offer(cluster, new_workspace(settings))
        scripts = cases(seed=enforce, number=200)
        requests = [read_request(script, ["-A", ACCOUNTS[user]]) for user, script in scripts]
        verdicts = [fit(offer, request).verdict for request in requests]
        ids = submit(cluster, scripts)
        outcomes = list(zip(scripts, requests, verdicts, ids, strict=True))
        # Whether Slurm refuses or holds a job that none of several partitions can start depends
        # on the order of its checks. Of such a job, only that it never starts is compared.
        assert [
            (script, verdict)
            for script, request, verdict, job in outcomes
            if (verdict is Verdict.REFUSED) == bool(job)
            and (len(request.partitions) < 2 or verdict is Verdict.FITS)
        ] == []
        stuck = {job for _, _, verdict, job in outcomes if job and verdict is not Verdict.FITS}
        wait_until(lambda: waiting(cluster) <= stuck, "the jobs that fit to start", seconds=300)
        assert waiting(cluster) == stuck
        assert min(len(stuck), verdicts.count(Verdict.FITS), ids.count("")) >= 5

        written = [
            (user, f"#!/bin/sh\n#SBATCH --hold {' '.join(options(request))}\n")
            for (user, _), request, verdict, _ in outcomes
            if verdict is Verdict.FITS
        ]
        assert all(submit(cluster, written))
