"""The systemd units. test_nginx.py starts the dashboard's."""

import json
import re
import subprocess

import pytest

import nodewise
from support.deployed import DEPLOY, moved, service
from support.needs import program
from support.slurm import slurm_cluster


@pytest.mark.integration
def test_systemd_accepts_the_units(tmp_path):
    for unit in (DEPLOY / "systemd").iterdir():
        (tmp_path / unit.name).write_text(moved(f"systemd/{unit.name}", tmp_path))
    command = [program("systemd-analyze"), "verify", *tmp_path.iterdir()]
    done = subprocess.run(command, capture_output=True, text=True)
    # An unknown setting is only a complaint, which names its file.
    assert (done.returncode, re.findall(r".*nodewise.*", done.stderr)) == (0, [])


@pytest.mark.integration
def test_the_sync_unit_reads_a_real_slurm(tmp_path):
    (tmp_path / "workspace").mkdir()
    with slurm_cluster() as cluster:
        settings = f"[slurm]\nhistory_days = 1\nprefix = {json.dumps(cluster.prefix())}\n"
        (tmp_path / "workspace" / "nodewise.toml").write_text(settings)
        job_id = cluster.submit(script="exit 3")
        cluster.wait_for(job_id, "FAILED")
        subprocess.run(**service("nodewise-sync", tmp_path), check=True)
    stored = nodewise.open(tmp_path / "workspace").sql("SELECT job_id, state FROM jobs")
    assert stored.rows == [{"job_id": job_id, "state": "FAILED"}]
