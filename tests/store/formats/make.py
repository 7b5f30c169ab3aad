"""Makes the fixture of the current workspace format: `python tests/store/formats/make.py`.

It holds two workspaces, which between them store every kind of thing. One was loaded from files,
and the other is anonymised and synced. Making them needs Prometheus.

Run it once for each new FORMAT_VERSION. The fixture of a released format is never made again.
"""

import hashlib
import json
import random
import sys
import tarfile
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import nodewise
from nodewise.alerts.keeper import AlertKeeper
from nodewise.alerts.state import Mailed, Undelivered
from nodewise.domain.schemas import SCHEMAS
from nodewise.store.manifest import FORMAT_VERSION
from nodewise.store.storage import Store

SETTINGS = """[site]
timezone = "Europe/Oslo"

[prices]
currency = "NOK"
gpu_hour = 20.0
core_hour = 0.0

[job_risk]
trials = 0

[storage]
keep_days = 3650
"""
JOB_HEADER = "job_id,user_name,account,state,submitted_at,started_at,elapsed_s,nodes,gpus,gpu_util"
USERS = ("ada", "bob", "cyd", "dee")
TESTS = Path(__file__).resolve().parents[2]
SYNCED_SETTINGS = '[site]\ntimezone = "UTC"\n'
# Jobs without GPUs. One is seen running and then cancelled, so its row inherits a value.
QUEUE_HEADER = ["JOBID", "JOBID", "USER", *["-"] * 28]
SACCT = "JobID|User|State|ExitCode|Submit|Start|Elapsed|NodeList|AllocTRES|QOS"


PBS_JOB = (
    "02/11/2025 02:00:00;E;7.head;user=cyd queue=workq ctime=1739232000 start=1739232000 "
    "end=1739235600 exec_host=p0/0 Resource_List.ncpus=1 Exit_status=0\n"
)


def at(hours):
    return f"{datetime(2025, 2, 10, tzinfo=UTC) + timedelta(hours=hours):%FT%TZ}"


def job(number, user, state="COMPLETED", hours=1, use=0.8):
    """A job on two GPUs that starts `number` hours in."""
    start = at(number)
    return f"{number},{user},lab,{state},{start},{start},{hours * 3600},g{number % 2},2,{use}"


def _files():
    draw = random.Random(1).random
    jobs = [
        job(n, USERS[n % 4], "FAILED" if draw() < 0.15 * (1 + n % 4) else "COMPLETED")
        for n in range(800)
    ]
    jobs += [job(800, "idle", hours=30, use=0), job(801, "gone"), job(802, "ada", "RUNNING")]
    samples = [f"{at(798 + m / 60)},g0,{gpu},80,20480" for m in range(55) for gpu in (0, 1)]
    ran = f"{at(700)}|{at(700)}|00:10:00|c0|cpu=1"
    waiting = ["960", "960", "ada", "lab", "gpu", "normal", "a100", "Priority", "", "", "7"]
    waiting += [f"{datetime.fromisoformat(at(802)).timestamp():.0f}"] * 3 + ["g0", *[""] * 16]
    return {
        "running.txt": [SACCT, f"950|gone_fishing|RUNNING|0:0|{ran}|long"],
        "ended.txt": [
            SACCT,
            f"950|gone_fishing|CANCELLED by 0|0:0|{ran}|",
            f"950.0||FAILED|3:0|{ran}|",
        ],
        "jobs.csv": [JOB_HEADER, *jobs, job(803, "bob", hours=-1)],
        "logs.csv": [
            "job_id,submitted_at,state,log_cause,log_line",
            f"951,{at(700)},FAILED,code,KeyError: 3",
        ],
        "nodes.csv": ["node,gpus,gpu_model", "g0,2,a100", "g1,2,a100"],
        "events.csv": ["node,started_at,ended_at,category", f"g1,{at(100)},{at(101)},DOWN"],
        "limits.txt": ["PartitionName=gpu AllowAccounts=lab MaxTime=2-00:00:00 TotalNodes=2"],
        "queue.txt": ["<aB3dE6gH>".join([*row, ""]) for row in (QUEUE_HEADER, waiting)],
        "budgets.csv": ["account,parent,budget", "lab,science,90000"],
        "samples.csv": ["timestamp,node,gpu,gpu_util [%],memory.used [MiB]", *samples],
    }


def digest(workspace, table, columns):
    """The number of a table's rows, and a hash of every value in these columns."""
    rows = workspace.sql(f"SELECT {', '.join(columns)} FROM {table}").rows
    lines = sorted(json.dumps(row, default=datetime.timestamp) for row in rows)
    return [len(rows), hashlib.sha256("\n".join(lines).encode()).hexdigest()]


def slurm_settings(folder, *jobs):
    """Settings for a stand-in for Slurm that knows these jobs, and logs its calls in `folder`."""
    (folder / "state.json").write_text(json.dumps({"jobs": jobs, "faults": {}}))
    prefix = [sys.executable, "-IS", str(TESTS / "live" / "fake_slurm.py"), str(folder)]
    return f"[slurm]\nprefix = {json.dumps(prefix)}\nhistory_days = 0.1\n"


def _opened(folder, settings):
    folder.mkdir(exist_ok=True)
    (folder / "nodewise.toml").write_text(settings)
    return nodewise.open(folder)


def _digests(workspace):
    tables = {name: list(schema.types) for name, schema in SCHEMAS.items()}
    return {name: [names, digest(workspace, name, names)] for name, names in tables.items()}


def _fill_from_files(folder):
    workspace = _opened(folder / "workspace", SETTINGS)
    for name, lines in _files().items():
        (folder / name).write_text("\n".join(lines) + "\n")
        workspace.ingest(folder / name, cluster="fjord")
    (folder / "pbs.log").write_text(PBS_JOB)
    workspace.ingest(folder / "pbs.log", cluster="sound")
    workspace.erase("gone")
    workspace.overview()
    model_id = workspace.train().figures["model_id"]
    (warning,) = workspace.warnings(nodewise.Selection(user="idle")).table("warnings").rows
    workspace.acknowledge(warning["id"], note="ticket 17")
    with AlertKeeper(Store(workspace.path)).editing() as state:
        state.mailed["idle"] = {"gpu_zero_use": Mailed(at=at(830), about="0a1b")}
        state.outbox["mail:bob"] = Undelivered(user_name="bob", tries=2, error="It timed out.")
    return {
        "tables": _digests(workspace),
        "model_id": model_id,
        "failure_probability": workspace.predict(user="dee").figures["failure_probability"],
        "warning_id": warning["id"],
    }


def _fill_from_syncs(folder):
    from support.prometheus import prometheus_server, series

    start = int(time.time()) - 1800
    record = dict.fromkeys(("Submit", "Eligible", "Start"), start) | {"End": start + 600}
    record |= {"JobID": "1", "JobIDRaw": "1", "User": "ada", "JobName": "fit-7"}
    record |= {"State": "COMPLETED", "NodeList": "gpu01", "AllocTRES": "cpu=1,gres/gpu=4"}
    points = [(start + 60 * minute, 50) for minute in range(10)]
    samples = [series("DEV_GPU_UTIL", "gpu01", gpu, points) for gpu in range(4)]
    with prometheus_server(folder, samples) as url:
        sources = f'{slurm_settings(folder, record)}[prometheus]\nurl = "{url}"\n'
        workspace = _opened(folder / "synced", SYNCED_SETTINGS + sources)
        workspace.ingest(folder / "events.csv", cluster="north", anonymise=True)
        workspace.ingest(folder / "limits.txt")
        synced = workspace.sync()
    assert not synced.figures["failed_sources"], synced.table().rows
    # Those settings name this machine's paths.
    workspace = _opened(folder / "synced", SYNCED_SETTINGS)
    return {
        "tables": _digests(workspace),
        "read_to": {row["source"]: row["read_to_at"].isoformat() for row in synced.table().rows},
    }


def _lasting(member):
    if member.name.endswith((".lock", "/cache")):
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    sys.path.append(str(TESTS))
    with tempfile.TemporaryDirectory() as scratch:
        made = Path(scratch)
        expected = _fill_from_files(made) | {"synced": _fill_from_syncs(made)}
        (made / "expected.json").write_text(json.dumps(expected))
        with tarfile.open(Path(__file__).with_name(f"{FORMAT_VERSION}.tar.gz"), "w:gz") as archive:
            for name in ("workspace", "synced", "expected.json"):
                archive.add(made / name, name, filter=_lasting)
