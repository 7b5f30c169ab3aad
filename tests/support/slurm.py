"""A real Slurm for integration tests, in namespaces whose only network is loopback.

Nodes: gpu01 and gpu02 (4 a100 each) and gpu03 (2 v100) in partition `gpu`, cpu01 in `cpu`.
Users: alice (account ml) and bob (account physics). The cluster's name is `testcl`.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from support import needs

SCRIPT = Path(__file__).with_name("slurm") / "cluster.sh"
FAKE_SLURM = Path(__file__).parents[1] / "live" / "fake_slurm.py"
_PROGRAMS = ("slurmctld", "slurmd", "slurmdbd", "sacct", "munged", "mariadbd", "ip", "nsenter")


@dataclass(frozen=True)
class Cluster:
    folder: Path

    @property
    def etc(self):
        """The folder of slurm.conf. Slurm reads job_submit.lua again when it changes."""
        return self.folder / "etc"

    @property
    def work(self):
        """The folder that commands start in, which every user may write to."""
        return self.folder / "work"

    def prefix(self, user=None):
        """The words that run the command after them in the cluster, as root by default."""
        as_user = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
        return ["bash", str(SCRIPT), "exec", str(self.folder), *(as_user if user else [])]

    def run(self, *words, user=None, check=True):
        """Runs a command, and returns it finished, with its output as text."""
        command = [*self.prefix(user), *map(str, words)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
        assert not (check and done.returncode), f"{words} failed: {done.stderr}"
        return done

    def submit(self, *options, user="alice", script="true"):
        """Submits a batch job, and returns its id."""
        done = self.run("sbatch", "--parsable", *options, "--wrap", script, user=user)
        return done.stdout.strip().split(";")[0]

    def wait_for(self, job_id, state):
        """Waits until the accounting shows every part of a job in that state."""

        def reached():
            fields = ("-o", "State,Eligible")
            shown = self.run("sacct", "-nXP", *fields, "-j", job_id).stdout.splitlines()
            # A quick job's end can reach the accounting seconds before the record of its start.
            whole = state in ("PENDING", "CANCELLED") or "Unknown" not in "".join(shown)
            return shown and whole and all(line.startswith(state) for line in shown)

        wait_until(reached, f"job {job_id} to be {state}")


def fake_slurm_settings(folder, days=0.5):
    """Settings that sync from a stand-in for Slurm, which answers from `folder`."""
    prefix = json.dumps([sys.executable, "-IS", str(FAKE_SLURM), str(folder)])
    return f"[slurm]\nprefix = {prefix}\nhistory_days = {days}\n"


def wait_until(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"Gave up waiting for {what}"
        time.sleep(0.25)


@contextmanager
def slurm_cluster(files=None):
    """Starts a cluster, and ends it afterwards.

    Args:
        files: Text by file name, to put beside slurm.conf. `job_submit.lua` and `cli_filter.lua`
            turn their plug-ins on. `extra.conf` and `extra-dbd.conf` hold further settings.
    """
    for name in _PROGRAMS:
        needs.program(name)
    if os.geteuid() != 0:
        needs.unavailable("a test cluster needs root")
    probe = [needs.program("unshare"), "--net", "--pid", "--mount", "--uts", "--fork", "true"]
    if subprocess.run(probe, capture_output=True, check=False).returncode:
        needs.unavailable("a test cluster needs namespaces, which this machine does not allow")
    # Not under pytest's folder: other users must get in, and a socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="slurm-") as folder:
        (Path(folder) / "given").mkdir()
        for name, text in (files or {}).items():
            (Path(folder) / "given" / name).write_text(text)
        path = f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin"
        subprocess.run(
            ["bash", SCRIPT, "start", folder], check=True, env={**os.environ, "PATH": path}
        )
        try:
            yield Cluster(Path(folder))
        finally:
            subprocess.run(["bash", SCRIPT, "stop", folder], check=True)


# These are added to `gpu` and `cpu`.
_LIMITED = """AccountingStorageEnforce=associations,limits,qos
PartitionName=short Nodes=gpu[01-03] MaxTime=240 DefaultTime=30 MaxNodes=1 MaxMemPerNode=64000
PartitionName=wide Nodes=gpu[01-03] MinNodes=2 DenyAccounts=physics MaxMemPerCPU=4000
PartitionName=ml Nodes=gpu[01-02] AllowAccounts=ml AllowQos=normal,long DefMemPerGPU=20000
PartitionName=shared Nodes=gpu[01-03],cpu01 MaxCPUsPerNode=8
PartitionName=closed Nodes=cpu01 State=DRAIN
PartitionName=paused Nodes=cpu01 State=DOWN
"""
_QOS = {
    "long": "MaxWall=1-0 MaxTRESPerJob=gres/gpu=2,mem=100G MaxTRESPerNode=cpu=8 Flags=DenyOnLimit",
    "soft": "MaxWall=60 MaxTRESPerUser=gres/gpu=3 MinTRESPerJob=gres/gpu=1",
    "share": "MaxWall=480 MaxTRESPerJob=cpu=12,node=2 Flags=DenyOnLimit",
}


@contextmanager
def cluster_with_limits(enforce="NO"):
    """Starts a cluster with the partitions and QOS above, and that value of EnforcePartLimits.

    Both users may use the QOS `normal`, `long` and `soft`. `share` is that of `shared`.
    """
    with slurm_cluster({"extra.conf": f"{_LIMITED}EnforcePartLimits={enforce}\n"}) as cluster:
        for name, limits in _QOS.items():
            cluster.run("sacctmgr", "-i", "add", "qos", name, *limits.split())
        cluster.run("sacctmgr", "-i", "modify", "user", "alice,bob", "set", "qos=normal,long,soft")
        update = ("scontrol", "update", "PartitionName=shared", "QOS=share")
        wait_until(lambda: not cluster.run(*update, check=False).returncode, "the partition's QOS")
        probe = ("sbatch", "--test-only", "--qos=long", "--wrap=true")
        wait_until(lambda: not cluster.run(*probe, user="bob", check=False).returncode, "the QOS")
        yield cluster
