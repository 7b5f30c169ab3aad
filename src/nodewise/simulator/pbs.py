"""Writes a cluster as OpenPBS does: a log for each day, and the JSON of qstat and pbsnodes."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from nodewise.domain.units import DAY_S
from nodewise.simulator.hardware import CLUSTER_NAME
from nodewise.simulator.inventory import Node
from nodewise.simulator.records import Records, as_bytes

_WAITS = {
    "DependencyNeverSatisfied": {"job_state": "H", "Hold_Types": "s", "depend": "afterok:1"},
    "JobHeldUser": {"job_state": "H", "Hold_Types": "u"},
    "BeginTime": {"job_state": "W"},
    "Priority": {"comment": "Not Running: Job would conflict with reservation or top job"},
    "Resources": {"comment": "Not Running: Insufficient amount of resource: ngpus"},
}
_CHUNK = "':ncpus=' || cores || ':mem=' || mem_gib || 'gb' || if(gpus > 0, ':ngpus=' || gpus, '')"
_ID = f"""job_id || CASE WHEN first_task < task THEN '[]' WHEN task >= 0 THEN '[' || task || ']'
    ELSE '' END || '.{CLUSTER_NAME}'"""


def _clock(seconds: str) -> str:
    return f"printf('%02d:%02d:%02d', {seconds} // 3600, {seconds} // 60 % 60, {seconds} % 60)"


# A job that is run again keeps its first submit time, and has an R record for each earlier run.
_LOG = f"""
    WITH events AS (
        SELECT *, first_submitted AS ctime, unnest(['Q', 'S', 'D', if(is_rerun, 'R', 'E')]) AS kind,
            unnest([1, 2, 3, 4]) AS turn, unnest([
                CASE WHEN submitted = ctime THEN ctime END, started,
                CASE WHEN state IN ('CANCELLED', 'PREEMPTED') THEN ended END,
                CASE WHEN started > 0 THEN ended END]) AS moment
        FROM attempts)
    SELECT moment // {DAY_S} AS day, strftime(make_timestamp(moment * 1000000), '%m/%d/%Y %H:%M:%S')
        || ';' || kind || ';' || {_ID} || ';' || CASE WHEN kind = 'D'
            THEN 'requestor=' || if(state = 'PREEMPTED', 'Scheduler', user_name) || '@login'
        ELSE concat('user=', user_name, ' group=users account="', account,
            '" project=_pbs_project_default jobname=', name, ' queue=', partition_name,
            ' ctime=', ctime, ' qtime=', ctime, ' etime=', ctime,
            CASE WHEN first_task < task THEN concat(' array_indices=', first_task, '-', task) END,
            CASE WHEN turn > 1 THEN concat(' start=', started,
                ' exec_host=', array_to_string([it || '/0*' || cores FOR it IN nodes], '+'),
                ' exec_vnode=', array_to_string(['(' || it || {_CHUNK} || ')' FOR it IN nodes], '+')
            ) END,
            ' Resource_List.mem=', mem_gib * node_count, 'gb Resource_List.ncpus=',
            cores * node_count, ' Resource_List.ngpus=', gpus * node_count,
            ' Resource_List.nodect=', node_count, ' Resource_List.place=scatter',
            ' Resource_List.select=', node_count, {_CHUNK},
            CASE WHEN names_gpu AND gpus > 0 THEN ':gpu_type=' || gpu_model END,
            ' Resource_List.walltime=', {_clock("time_limit_s")},
            CASE WHEN turn = 4 THEN concat(' session=4242 end=', ended, ' Exit_status=',
                CASE state WHEN 'OUT_OF_MEMORY' THEN -27 WHEN 'TIMEOUT' THEN -29
                    WHEN 'NODE_FAIL' THEN -20 WHEN 'CANCELLED' THEN 271 WHEN 'PREEMPTED' THEN 271
                    ELSE if(exit_signal > 0, 256 + exit_signal, exit_code) END,
                ' resources_used.cput=' || {_clock("cpu_used_s")},
                ' resources_used.mem=' || mem_peak_kib || 'kb',
                ' resources_used.walltime=', {_clock("(ended - started)")}) END)
        END || chr(10) AS line
    FROM (FROM events WHERE moment IS NOT NULL ORDER BY moment, job_id, task, submitted, turn)"""


def write(records: Records, folder: Path) -> tuple[Path, ...]:
    """Returns the folder of logs, and the files of nodes, outages and unfinished jobs."""
    (logs := folder / "accounting").mkdir(exist_ok=True)
    begun = set()
    for piece in records.rows(_LOG):
        for day, first, lines in zip(
            *np.unique(piece["day"], return_index=True, return_counts=True), strict=True
        ):
            path = logs / f"{datetime.fromtimestamp(day * DAY_S, UTC):%Y%m%d}"
            with path.open("ab" if day in begun else "wb") as log:
                log.write(as_bytes(piece["line"].slice(first, lines)))
            begun.add(day)

    def answer(name: str, **listed: object) -> Path:
        head = {"timestamp": records.now, "pbs_version": "23.06.06", "pbs_server": CLUSTER_NAME}
        (folder / name).write_text(json.dumps(head | listed, indent=4, separators=(",", ":")))
        return folder / name

    return (
        logs,
        answer("pbsnodes.json", nodes={it.name: _node(it, records) for it in records.nodes}),
        records.write_outages(folder / "outages.csv"),
        answer("qstat.json", Jobs=_unfinished(records)),
    )


def _node(node: Node, records: Records) -> dict[str, Any]:
    make, outage = node.make, node.outage
    state = "job-busy" if node.cores == make.cores else "free"
    changed = records.period.instant(outage.start if outage else 0)
    return {
        "state": ("down" if outage.state == "DOWN" else "offline") if outage else state,
        "resources_available": {
            "host": node.name,
            "mem": f"{make.mem_gib}gb",
            "ncpus": make.cores,
            "ngpus": make.gpus,
            "Qlist": make.partition,
        }
        | ({"gpu_type": make.gpu_model, "gpu_mem": f"{make.vram_gib}gb"} if make.gpus else {}),
        "resources_assigned": {
            "mem": f"{node.mem_gib}gb",
            "ncpus": node.cores,
            "ngpus": node.gpus,
        },
        "last_state_change_time": int(changed.timestamp()),
    } | ({"comment": outage.reason} if outage else {})


def _unfinished(records: Records) -> dict[str, Any]:
    def clock(second: int) -> str:
        return datetime.fromtimestamp(second, UTC).ctime()

    jobs = {}
    for job in records.unfinished():
        count, limit = job["node_count"], job["time_limit_s"]
        chunk = f"ncpus={job['cores']}:mem={job['mem_gib']}gb:ngpus={job['gpus']}"
        shown = {
            "Job_Name": job["name"],
            "Job_Owner": f"{job['user_name']}@login",
            "Account_Name": job["account"],
            "job_state": "R" if job["started"] else "Q",
            "queue": job["partition_name"],
            "ctime": clock(job["first_submitted"]),
            "Resource_List": {
                "nodect": count,
                "select": f"{count}:{chunk}",
                "walltime": f"{limit // 3600:02}:{limit // 60 % 60:02}:{limit % 60:02}",
            },
            **_WAITS.get(job["reason"], {}),
        }
        if job["started"]:
            shown["stime"] = clock(job["started"])
            shown["exec_host"] = "+".join(f"{node}/0*{job['cores']}" for node in job["nodes"])
        index = "" if job["task"] is None else f"[{job['task']}]"
        if job["first_task"] != job["task"]:
            index, shown["array_indices_remaining"] = "[]", f"{job['first_task']}-{job['task']}"
        jobs[f"{job['job_id']}{index}.{CLUSTER_NAME}"] = shown
    return jobs
