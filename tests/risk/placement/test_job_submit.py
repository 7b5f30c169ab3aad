"""The example plug-in and the printed lines, on a real Slurm."""

import re
import shlex
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from support.records import load
from support.slurm import slurm_cluster

pytestmark = pytest.mark.integration

EXAMPLE = Path(__file__).parents[3] / "examples" / "job_submit.lua"
A100 = "--gres=gpu:a100:1"


def excluded(slurm, *options):
    """Submits a held job, which must be accepted, and returns its exclude list."""
    job_id = slurm.submit("--hold", *options)
    shown = slurm.run("scontrol", "show", "job", job_id).stdout
    slurm.run("scancel", job_id)
    return re.search(r"ExcNodeList=(\S+)", shown)[1].replace("(null)", "")


def node_of_a_job(slurm, *options):
    job_id = slurm.submit(A100, *options)
    slurm.wait_for(job_id, "COMPLETED")
    return slurm.run("sacct", "-nXP", "-o", "NodeList", "-j", job_id).stdout.strip()


def test_jobs_avoid_the_bad_node_and_none_is_rejected(new_workspace):
    with slurm_cluster({"job_submit.lua": EXAMPLE.read_text()}) as slurm:
        assert node_of_a_job(slurm) == "gpu01", "without a list, Slurm prefers the bad node"
        listed, plugin = slurm.etc / "exclude.txt", slurm.etc / "job_submit.lua"
        plugin.write_text(EXAMPLE.read_text().replace("/etc/slurm/nodewise-", f"{slurm.etc}/"))
        slurm.run("scontrol", "reconfigure")

        workspace = new_workspace("[placement]\nmax_exclude_share = 0.5\n")
        inventory = slurm.work / "nodes.txt"
        inventory.write_text(slurm.run("scontrol", "show", "node").stdout)
        workspace.ingest(inventory)
        starts = [datetime.now(UTC) - timedelta(days=day, hours=2) for day in range(30)]
        faults = [
            {
                "node": "gpu01",
                "started_at": at,
                "ended_at": at + timedelta(hours=1),
                "reason": "ECC",
            }
            for at in starts
        ]
        load(workspace, node_events=faults)

        line = workspace.place(options=A100).figures["sbatch"]
        assert node_of_a_job(slurm, *shlex.split(line)[1:-1]) == "gpu02"
        assert excluded(slurm, A100) == ""
        workspace.place(exclude_file=listed)
        assert node_of_a_job(slurm) == "gpu02"
        assert excluded(slurm, "--exclude=gpu03") == "gpu[01,03]"
        assert excluded(slurm, "-p", "cpu") == "gpu01"
        for needs_it in (
            ["-w", "gpu01"],
            ["-N", "3"],
            ["-N", "2", A100],
            ["-n", "40"],
            ["--gpus=a100:8"],
            ["--gpus=a100:8", "-N", "1-2"],
        ):
            assert excluded(slurm, *needs_it) == "", needs_it
        assert excluded(slurm, A100, "--exclude=gpu[02-03]") == "gpu[02-03]"

        fresh = listed.read_text()
        for useless in (
            re.sub(r"as_of \d+", "as_of 1000000000", fresh),
            fresh.replace("avoid gpu01", "avoid gone"),
            fresh.replace("gpu02", "gone"),
            fresh.replace("gpu02", "gpu[02"),
            fresh.rstrip("\n"),
            "",
        ):
            listed.write_text(useless)
            assert excluded(slurm, A100) == "", useless

        for line in workspace.place(weights=True).commands.values():
            slurm.run("sh", "-c", line)
        assert node_of_a_job(slurm) == "gpu02"
        for line in workspace.nodes().commands.values():
            slurm.run("sh", "-c", line)
        shown = slurm.run("scontrol", "show", "node", "gpu01").stdout
        assert "DRAIN" in shown
        assert "Reason=nodewise: 30 faults" in shown
