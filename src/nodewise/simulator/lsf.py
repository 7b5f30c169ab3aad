"""Writes a cluster as LSF 10 does: lsb.acct, and the JSON of bjobs and bhosts."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from nodewise.simulator.hardware import CLUSTER_NAME
from nodewise.simulator.inventory import Node
from nodewise.simulator.records import Records, as_bytes

_WAITS = {
    "DependencyNeverSatisfied": "Dependency condition invalid or never satisfied;",
    "JobHeldUser": "The job was suspended by the user while pending;",
    "BeginTime": "The job has a specified start time;",
    "Priority": "New job is waiting for scheduling;",
    "Resources": "Job requirements for reserving resource (ngpus_physical) not satisfied: 8 hosts;",
}
_HOSTS = """len(nodes) || ' ' || concat(list_aggregate(
    ['"' || cores || '*' || it || '" ' FOR it IN nodes], 'string_agg', ''))"""
_LOG = f"""
    SELECT concat('"JOB_FINISH" "10.1" ', ended, ' ', job_id, ' ', uid, ' ',
        if(interactive, 503316482, 33554434), ' ', cores * node_count, ' ', first_submitted,
        ' 0 0 ', coalesce(started, 0), ' "', user_name, '" "', partition_name, '" "', needs,
        '" "" "" "{CLUSTER_NAME}" "/home/', user_name, '" "" "%J.out" "%J.err" "', first_submitted,
        '.', job_id, '" 0 ', hosts, if(state = 'COMPLETED', 64, 32), ' 12.5 "', name,
        '" "#!/bin/bash;#BSUB -R ""', needs, '"";./run.sh" ', coalesce(cpu_used_s, -1),
        ' 0.000000 30016 0 -1 0 0 15827 0 0 0 0 -1 0 0 0 136 2 -1 "" "', account, '" ',
        CASE WHEN state IN ('COMPLETED', 'FAILED') THEN exit_code * 256 + exit_signal ELSE 9 END,
        ' ', cores * node_count, ' "" "" ', coalesce(task + 1, 0), ' ', coalesce(mem_peak_kib, 0),
        ' 0 "" "" "" "" 0 "" ', CASE state WHEN 'PREEMPTED' THEN 1 WHEN 'TIMEOUT' THEN 5
            WHEN 'CANCELLED' THEN 14 WHEN 'OUT_OF_MEMORY' THEN 16 WHEN 'NODE_FAIL' THEN 19
            ELSE 0 END,
        ' "" -1 "" "" "" "" -1 "" "" 6160 "" ', coalesce(started, 0), ' "" "" 4 1110 "default"',
        ' 1086 "-1 -1 -1 -1 -1 -1 -1 -1 -1 -1 -1 -1 " 1032 "0" 1033 "0" 0 ', time_limit_s,
        ' 0 0 "select[type == local] order[r15s:pg] ', needs, ' " "" -1 "" -1 0 "" 0 0 "" ',
        coalesce(ended - started, 0), ' "" 0 "" 0.000000 0.00 0.00 0.00 0.00 ', hosts, '-1 0 0 ',
        CASE WHEN gpus > 0 AND started > 0 THEN concat('1 "', nodes[1], '" 1 "1" "GPU_MODELS=""',
            gpu_model, '-', vram_gib * 1024, '{{0[0]}}""', '" ')
            ELSE '0 ' END, '0 0', chr(10)) AS line
    FROM (SELECT *, {_HOSTS} AS hosts, concat('rusage[mem=', mem_gib * 1024,
            CASE WHEN gpus > 0 THEN ':ngpus_physical=' || gpus END, '] span[ptile=', cores, ']')
            AS needs
        FROM (FROM attempts WHERE ended IS NOT NULL ORDER BY ended, job_id, task))"""


def write(records: Records, folder: Path) -> tuple[Path, ...]:
    """Returns the log, and the files of hosts, outages and unfinished jobs."""
    with (log := folder / "lsb.acct").open("wb") as file:
        for piece in records.rows(_LOG):
            file.write(as_bytes(piece["line"]))

    def answer(command: str, noun: str, rows: list[dict[str, Any]]) -> Path:
        listed = [{key: str(value) for key, value in row.items()} for row in rows]
        whole = {"COMMAND": command, noun: len(rows), "RECORDS": listed}
        (path := folder / f"{command}.json").write_text(json.dumps(whole, indent=2))
        return path

    return (
        log,
        answer("bhosts", "HOSTS", [_host(node) for node in records.nodes]),
        records.write_outages(folder / "outages.csv"),
        answer("bjobs", "JOBS", [it for job in records.unfinished() for it in _jobs(job, records)]),
    )


def _host(node: Node) -> dict[str, Any]:
    make, outage = node.make, node.outage
    status = "closed_Full" if node.cores == make.cores else "ok"
    return {
        "HOST_NAME": node.name,
        "STATUS": ("unavail" if outage.state == "DOWN" else "closed_Adm") if outage else status,
        "MAX": make.cores,
        "NJOBS": node.cores,
        "NGPUS": make.gpus,
        "NGPUS_ALLOC": node.gpus,
        "TOTAL_MEM": f"{make.mem_gib}G",
        "RESERVED_MEM": f"{node.mem_gib}G",
        "COMMENTS": outage.reason if outage else "",
    }


def _jobs(job: dict[str, Any], records: Records) -> list[dict[str, Any]]:
    def clock(second: int | None) -> str:
        return f"{datetime.fromtimestamp(second, UTC):%b %d %H:%M:%S %Y}" if second else ""

    gpus = f":ngpus_physical={job['gpus']}" if job["gpus"] else ""
    shown = {
        "JOB_NAME": job["name"],
        "USER": job["user_name"],
        "PROJ_NAME": job["account"],
        "QUEUE": job["partition_name"],
        "STAT": {None: "RUN", "JobHeldUser": "PSUSP"}.get(job["reason"], "PEND"),
        "PEND_REASON": _WAITS.get(job["reason"], ""),
        "FROM_HOST": CLUSTER_NAME,
        "SUBMIT_TIME": clock(job["first_submitted"]),
        "START_TIME": clock(job["started"]),
        "RUN_TIME": f"{records.now - (job['started'] or records.now)} second(s)",
        "RUNTIMELIMIT": f"{job['time_limit_s'] / 60:.1f}",
        "EXEC_HOST": ":".join(f"{job['cores']}*{node}" for node in job["nodes"]),
        "NREQ_SLOT": job["cores"] * job["node_count"],
        "COMBINED_RESREQ": f"rusage[mem={job['mem_gib'] * 1024}{gpus}] span[ptile={job['cores']}]",
    }
    # LSF counts tasks from 1, and lists each one that waits.
    tasks = [0] if job["task"] is None else range(job["first_task"] + 1, job["task"] + 2)
    return [{"JOBID": job["job_id"], "JOBINDEX": task, **shown} for task in tasks]
