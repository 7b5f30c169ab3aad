"""The files and names that the manual's examples take for granted."""

import gzip
import json
import shutil
import tarfile
from pathlib import Path

import duckdb
import openpyxl

from nodewise.simulator import simulate
from support.kubernetes import new_node

DATA = Path(__file__).resolve().parents[1] / "data"

_TEXTS = {
    "train.sh": "#!/bin/bash\n#SBATCH --gres=gpu:1\n#SBATCH --time=2:00:00\npython train.py\n",
    "slurm-4711.out": "ModuleNotFoundError: No module named 'torch'\n",
    "old.txt": "7|ada|FAILED|2025-03-01T10:00:00|2025-03-01T11:00:00|cpu=4,gres/gpu=1\n",
    "runs.csv": "Ticket,Took,state\n1,30,kaputt\n",
    "budgets.csv": "cluster,account,budget,period\nsimulated,outreach,900,yearly\n",
    "nodes.csv": "cluster,node,gpu_model,gpus\nsimulated,gpu07,a100,4\n",
    "kernel.log": "2025-03-01T10:00:00+0000 gpu07 kernel: NVRM: Xid (PCI:0000:3b:00): 79, pid=1, "
    "GPU has fallen off the bus.\n",
    "gpu07.csv": "timestamp, index, utilization.gpu [%]\n2025/03/01 10:00:00.000, 0, 50 %\n",
    "pai-2020/pai_instance_table.csv": "j,worker,i,w,id,Terminated,1000.0,2000.0,m\n",
    "pai-2020/pai_sensor_table.csv": "j,worker,w,id,m,/dev/nvidia0,90,50,1,2,1,2,1,1,1,1\n",
}
_SWF = (
    "; Version: 2.2\n; UnixStartTime: 1272639895\n1 0 5 60 4 -1 -1 4 600 -1 1 1 1 -1 1 -1 -1 -1\n"
)


def write_files(folder):
    """Adds the other files to a folder that holds a simulation's."""
    for name, text in _TEXTS.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    (folder / "cluster.json").write_text(json.dumps(new_node("gpu01")))
    for scheduler in ("pbs", "lsf"):
        simulate(folder, jobs=100, scheduler=scheduler)
    (folder / "old-dumps").mkdir()
    shutil.copy(folder / "jobs.txt", folder / "old-dumps")
    (folder / "RICC-2010-2.swf.gz").write_bytes(gzip.compress(_SWF.encode()))
    for table in list((folder / "pai-2020").iterdir()):
        with tarfile.open(folder / f"{table.stem}.tar.gz", "w:gz") as archive:
            archive.add(table, table.name)
    book = openpyxl.Workbook()
    book.active.append(["Ticket", "Took"])
    book.active.append([1, 30])
    book.save(folder / "runs.xlsx")
    with duckdb.connect(folder / "slurm_data.db") as unity:
        unity.read_csv(str(DATA / "unity" / "jobs.csv")).create("Jobs")


def stand_ins(workspace):
    """For each name or value in the examples, one that fits a small simulated workspace."""

    def commonest(value, where="true"):
        query = f"SELECT {value} AS v FROM jobs WHERE {where} GROUP BY v ORDER BY count(*) DESC, v"
        return workspace.sql(query).rows[0]["v"]

    def day(share):
        query = f"SELECT quantile_disc(submitted_at, {share}) AS v FROM jobs"
        return f"{workspace.sql(query).rows[0]['v']:%Y-%m-%d}"

    task = commonest("job_id", "regexp_full_match(job_id, '[0-9]+_[0-9]+')")
    nodes = [row["node"] for row in workspace.sql("SELECT node FROM nodes ORDER BY node").rows]
    return {
        **dict.fromkeys(("alice", "ada", "bob"), commonest("user_name")),
        **dict.fromkeys(("2025-01-06", "2025-02-01", "2025-03", "2025-03-01", "2025-06"), day(0.7)),
        **dict(zip(("gpu07", "gpu08", "gpu09", "gpu02"), nodes, strict=False)),
        "2025-04": day(1),
        "gpu": commonest("partition_name", "gpus > 0"),
        "nroth": commonest("cluster"),
        "physics": commonest("account"),
        "4711": task.partition("_")[0],
        "4711_3": task,
        "5120": workspace.runs().table("runs").rows[0]["run_id"],
        "w1f3a9c20": workspace.warnings().table().rows[0]["id"],
        "gpu*.csv": "gpu07.csv",
        "1000000": "1000",
        "/data/jobs.txt": "jobs.txt",
        "/etc/slurm/nodewise-exclude.txt": "exclude.txt",
    }
