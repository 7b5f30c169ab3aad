"""Times `nodewise now` and `job` on 2,000 simulated nodes with 50,000 queued jobs.

    python benchmarks/now.py

A script stands in for Slurm, and prints saved answers. The times are CPU time, the best of three.
"""

import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from nodewise.simulator.hardware import build_cluster, node_name
from nodewise.simulator.inventory import print_limits
from nodewise.sources.slurm.queue import FIELDS

NODES, JOBS, USERS, KINDS = 2000, 50_000, 500, 2000
REASONS = ["Priority"] * 12 + ["Dependency"] * 4 + ["QOSMaxGRESPerUser", "JobHeldUser", "Resources"]
SLURM = """shift 4; case "$*" in
    *"show config"|*"show partition"|*"show qos") cat "$0/limits.txt" ;;
    *"show node") cat "$0/nodes.txt" ;;
    squeue*-O*) cat "$0/queue.txt" ;;
    *--helpformat) echo JobID ;;
esac"""


def write_site(folder: Path) -> None:
    """Saves what Slurm would say of a cluster that is nearly full."""
    draw, cluster, now = random.Random(0), build_cluster(NODES), int(time.time())
    makes = {node_name(node): cluster.type_of(node) for node in cluster.nodes.tolist()}
    (folder / "limits.txt").write_text(print_limits(cluster))
    (folder / "nodes.txt").write_text("".join(
        f"NodeName={name} CPUAlloc={draw.randint(8, make.cores)} CPUTot={make.cores} "
        f"Gres=gpu:{make.gpu_model}:{make.gpus} "
        f"GresUsed=gpu:{max(make.gpus - draw.randrange(2), 0)} "
        f"RealMemory={make.mem_gib * 1024} AllocMem={draw.randint(64, make.mem_gib) * 1024} "
        f"State=MIXED Partitions={make.partition} LastBusyTime={now}\n"
        for name, make in makes.items()
    ))  # fmt: skip
    kinds = [
        {"UserName": f"u{kind % USERS}", "Partition": make.partition, "QOS": "normal",
         "Reason": draw.choice(REASONS) if kind else "Resources", "NumNodes": 1,
         "TimeLimit": f"{draw.randint(1, 48)}:00:00", "cpus-per-task": draw.choice([2, 4, 8]),
         "MinMemory": f"{draw.randint(4, 200)}G",
         "tres-per-node": f"gres:gpu:{draw.choice([2, 4])}" if make.gpus else "N/A"}
        for kind, make in enumerate(draw.choices(list(makes.values()), k=KINDS))
    ]  # fmt: skip
    blank, lines = dict.fromkeys(FIELDS, "N/A"), [["JOBID", "JOBID", "USER", *FIELDS[3:]]]
    for job in range(JOBS):
        own = {"JobArrayID": job + 1, "JobID": job + 1, "SubmitTime": now - JOBS + job}
        lines.append(list((blank | kinds[job % KINDS] | own).values()))
    text = "".join("".join(f"{cell}<benchmrk>" for cell in line) + "\n" for line in lines)
    (folder / "queue.txt").write_text(text)


def cost(workspace: Path, *words: str) -> float:
    """Runs a command, and returns its CPU time."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "nodewise", "--workspace", str(workspace), *words]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_site(site := Path(scratch))
        prefix = json.dumps(["sh", "-c", SLURM, scratch])
        (site / "nodewise.toml").write_text(f"[slurm]\nprefix = {prefix}\n")
        files = [str(site / f"{name}.txt") for name in ("nodes", "limits", "queue")]
        cost(site / "stored", "ingest", *files)
        for title, workspace, words in (
            ("now, from a workspace", site / "stored", ["now"]),
            ("now, from Slurm", site, ["now"]),
            ("job, from Slurm", site, ["job", "1"]),
        ):
            print(f"{title:24}{min(cost(workspace, *words) for _ in range(3)):.2f} s")
