"""Fails jobs on a real Slurm, and reads their logs."""

import json

import pytest

from support.slurm import slurm_cluster

pytestmark = pytest.mark.integration

PYTHON = "/usr/bin/python3 -c"
SCRIPTS = {
    "code": f"srun {PYTHON} '1 / 0'",
    "environment": "no_such_command",
    "input": f"{PYTHON} 'open(\"absent\")'",
    "storage": f'{PYTHON} \'open("/dev/full", "wb", 0).write(b"1")\'',
    "host_memory": f"ulimit -v 200000; {PYTHON} 'bytearray(10**9)'",
    "numerics": f"{PYTHON} 'raise FloatingPointError(\"overflow\")'",
    "none": "exit 3",
}
# Each job puts something else in the place of its log.
SWAPS = {
    "it is a link": "ln -s bait $log",
    "it is no plain file": "mkfifo $log",
    "another user owns it": "mv bobs $log",
}


def test_real_failures_are_explained_and_swapped_logs_are_not_read(new_workspace):
    with slurm_cluster() as cluster:
        work = cluster.work
        work.chmod(0o777)
        for name, user in (("bait", "alice"), ("bobs", "bob")):
            cluster.run("sh", "-c", f"echo 'KeyError: 3' >{name}", user=user)
        failed = {cause: cluster.submit("-p", "cpu", script=s) for cause, s in SCRIPTS.items()}
        swapped = {
            why: cluster.submit(script=f"log=slurm-$SLURM_JOB_ID.out; rm $log; {swap}; exit 1")
            for why, swap in SWAPS.items()
        }
        # Only the controller knows where a script sends its output.
        (work / "named.sh").write_text(
            f"#!/bin/sh\n#SBATCH -a 0-1 -J a.b -o %x-%A-%a.out -e %x-%A-%a.err\n{SCRIPTS['code']}\n"
        )
        array = cluster.run("sbatch", "--parsable", "named.sh", user="bob").stdout.strip()
        cancelled = cluster.submit("-o", "long-%j.txt", script="sleep 600")
        cluster.wait_for(cancelled, "RUNNING")
        cluster.run("scancel", cancelled)
        cluster.wait_for(cancelled, "CANCELLED")
        for job in (*failed.values(), *swapped.values(), array):
            cluster.wait_for(job, "FAILED")

        slurm = f"[slurm]\nprefix = {json.dumps(cluster.prefix())}\nhistory_days = 0.1\n"
        workspace = new_workspace(f"{slurm}[logs]\nsync = true")
        notes = " ".join(workspace.sync().notes)
        rows = workspace.sql("SELECT job_id, log_cause FROM jobs WHERE log_cause IS NOT NULL").rows
        expected = {job: cause for cause, job in failed.items()}
        expected |= {f"{array}_0": "code", f"{array}_1": "code"}
        assert {row["job_id"]: row["log_cause"] for row in rows} == expected
        for why, job in swapped.items():
            assert f"{why} (1)" in notes
            assert f"not read, as {why}" in workspace.job(job).notes[0]
        assert workspace.job(cancelled).figures["log_cause"] == "cancelled"
        assert "ZeroDivisionError" in workspace.job(array).figures["evidence"]
