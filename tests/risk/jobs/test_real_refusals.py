"""The verdicts of `predict`, beside what a real Slurm with partition and QOS limits does."""

import itertools
import json

import pytest

from support.slurm import cluster_with_limits

pytestmark = pytest.mark.integration

USERS = ("alice", "bob")
BARRED = {"will be refused", "will never start"}
PLACES = ["", "-p short", "-p wide", "-p ml -q long", "-p shared", "-p gpu -q soft"]
SIZES = [
    "", "--gres=gpu:1", "--gres=gpu:a100:3", "--gres=gpu:5", "--gres=gpu:h100:1", "-G 2 -N 2",
    "-G 1 -t 5:00:00", "-G 1 -t 300-0", "-G 1 -c 12", "-G 1 --mem=70G", "-G 1 --mem=9T",
]  # fmt: skip
OTHERS = [
    "-p nowhere", "-p closed", "-p paused", "-p short,gpu -t 5:00:00", "-q nothing", "-C a100",
    "-C nothing", "-p ml -A physics", "--part=cpu --cpus-per-t=2", "--mem=1.5G", "--tme=4",
    "--mem=1G --mem-per-cpu=1G", "-p gpu -N 2 --exclusive --mem=0", "-a 1-99999",
]  # fmt: skip
SCRIPTS = [
    *(f"#!/bin/sh\n#SBATCH {a} {b}\ntrue\n" for a, b in itertools.product(PLACES, SIZES)),
    *(f"#!/bin/sh\n#SBATCH {options}\ntrue\n" for options in OTHERS),
    "#SBATCH -G 1\ntrue\n",
    "#!/bin/sh\r\n#SBATCH -G 1\r\ntrue\r\n",
    "#!/bin/sh\ntrue\n#SBATCH -p nowhere\n",
]


@pytest.mark.parametrize("enforce", ["NO", "ALL"])
def test_it_says_refused_exactly_when_sbatch_refuses(new_workspace, enforce):
    with cluster_with_limits(enforce) as slurm:
        settings = f"[slurm]\nprefix = {json.dumps(slurm.prefix())}\nhistory_days = 0.1\n"
        workspace = new_workspace(settings)
        for user in USERS:
            slurm.wait_for(slurm.submit(user=user), "COMPLETED")
        workspace.sync()
        path, verdicts, wrong = slurm.work / "job.sh", set(), []
        for script, user in zip(SCRIPTS, itertools.cycle(USERS)):
            path.write_bytes(script.encode())
            verdicts.add(verdict := workspace.predict(script=path, user=user).figures["verdict"])
            # Only a real submission tells a refusal from a job that will wait for ever.
            taken, started = (
                slurm.run("sbatch", option, path, user=user, check=False)
                for option in ("--begin=now+1hour", "--test-only")
            )
            refused, is_stuck = bool(taken.returncode), bool(started.returncode)
            if (verdict == "will be refused") != refused or (is_stuck and verdict not in BARRED):
                wrong.append((user, script, verdict, taken.stderr, started.stderr))
    assert not wrong, "\n".join(map(repr, wrong))
    assert verdicts == {"fine", *BARRED}
