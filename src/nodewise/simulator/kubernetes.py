"""Writes a cluster as `kubectl get nodes,pods -A -o json` would, had no pod been tidied away.

A job is a pod on each of its nodes, so its hours are the same and its attempts are more.
"""

import json
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any

from nodewise.simulator.hardware import CLUSTER_NAME
from nodewise.simulator.inventory import Node
from nodewise.simulator.records import Records

Json = dict[str, Any]

_GRACE_S = 30
_DISRUPTIONS = {"PREEMPTED": "PreemptionByScheduler", "NODE_FAIL": "DeletionByTaintManager"}
_EXITS = {"COMPLETED": 0, "OUT_OF_MEMORY": 137}


def write(records: Records, folder: Path) -> tuple[Path, ...]:
    """Returns the list, for both the jobs and the nodes, and the file of outages."""
    pods = (
        pod
        for piece in records.rows("FROM attempts ORDER BY job_id, task, submitted")
        for job in piece.to_pylist()
        for pod in _pods(job, records)
    )
    with (path := folder / "cluster.json").open("w") as file:
        file.write('{"apiVersion": "v1", "kind": "List", "items": [')
        for place, item in enumerate(chain((_node(it, records) for it in records.nodes), pods)):
            file.write(f"{',' * bool(place)}\n{json.dumps(item)}")
        file.write("\n]}\n")
    return path, path, records.write_outages(folder / "outages.csv")


def _time(second: float) -> str:
    return f"{datetime.fromtimestamp(second, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _condition(kind: str, status: object, second: float, **more: str) -> Json:
    return {"type": kind, "status": str(status), "lastTransitionTime": _time(second), **more}


def _product(model: str) -> Json:
    return {"nvidia.com/gpu.product": f"NVIDIA-{model.upper()}"}


def _amounts(cores: int, mem_gib: int, gpus: int) -> Json:
    return {"cpu": str(cores), "memory": f"{mem_gib}Gi"} | (
        {"nvidia.com/gpu": str(gpus)} if gpus else {}
    )


def _node(node: Node, records: Records) -> Json:
    make, outage, born = node.make, node.outage, records.period.start.timestamp()
    since = born + outage.start if outage else born
    is_down = bool(outage and outage.state == "DOWN")
    labels = {"nodewise/cluster": CLUSTER_NAME} | (_product(make.gpu_model) if make.gpus else {})
    meta = {"name": node.name, "creationTimestamp": _time(born), "labels": labels}
    spec: Json = {}
    if outage and not is_down:
        meta["annotations"] = {"nodewise/reason": outage.reason}
        taint = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
        spec = {"unschedulable": True, "taints": [taint | {"timeAdded": _time(since)}]}
    ready = _condition("Ready", True, born, lastHeartbeatTime=_time(records.now))
    if is_down:
        ready = _condition("Ready", "Unknown", since, reason="NodeStatusUnknown")
    whole = _amounts(make.cores, make.mem_gib, make.gpus)
    status = {"capacity": whole, "allocatable": whole, "conditions": [ready]}
    return {"apiVersion": "v1", "kind": "Node", "metadata": meta, "spec": spec, "status": status}


def _pods(job: Json, records: Records) -> Iterator[Json]:
    stem = "".join(c if c.isalnum() else "-" for c in job["name"].lower()).strip("-")
    owner, asked = f"{stem}-{job['job_id']}", _amounts(job["cores"], job["mem_gib"], job["gpus"])
    tasks = [0] if job["task"] is None else range(job["first_task"], job["task"] + 1)
    for task in tasks:
        for rank in range(job["node_count"]):
            uid = uuid.uuid5(uuid.NAMESPACE_OID, f"{owner} {task} {rank} {job['submitted']}")
            meta = {
                "name": f"{owner}-{task + rank}-{uid.hex[:5]}",
                "namespace": job["account"].lower().replace("_", "-"),
                "uid": str(uid),
                "creationTimestamp": _time(job["submitted"]),
                "labels": {
                    "user": job["user_name"],
                    "kueue.x-k8s.io/queue-name": job["partition_name"],
                },
                "ownerReferences": [{"kind": "Job", "name": owner, "controller": True}],
            }
            if job["state"] == "CANCELLED" or job["state"] in _DISRUPTIONS:
                meta["deletionTimestamp"] = _time(job["ended"] + _GRACE_S)
                meta["deletionGracePeriodSeconds"] = _GRACE_S
            spec = {
                "containers": [{"name": "main", "resources": {"requests": asked, "limits": asked}}],
                "restartPolicy": "Never",
                "activeDeadlineSeconds": job["time_limit_s"],
                **({"nodeSelector": _product(job["gpu_model"])} if job["gpus"] else {}),
                **({"nodeName": job["nodes"][rank]} if job["started"] else {}),
            }
            status = _status(job, records)
            yield {
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": meta,
                "spec": spec,
                "status": status,
            }


def _status(job: Json, records: Records) -> Json:
    state, started, ended = job["state"], job["started"], job["ended"]
    if not started:
        why = {"reason": "Unschedulable", "message": "0/8 nodes are available: 8 Insufficient cpu."}
        if records.reasons.get(str(job["job_id"])) not in (None, "Resources", "Priority"):
            why = {"reason": "SchedulingGated"}
        waits = _condition("PodScheduled", False, job["submitted"], **why)
        return {"phase": "Failed" if ended else "Pending", "conditions": [waits]}
    conditions = [_condition("PodScheduled", True, started)]
    if state in _DISRUPTIONS:
        conditions.append(_condition("DisruptionTarget", True, ended, reason=_DISRUPTIONS[state]))
    main: Json = {"running": {"startedAt": _time(started)}}
    if ended:
        code = 128 + job["exit_signal"] if job["exit_signal"] else job["exit_code"]
        code = code if state == "FAILED" else _EXITS.get(state, 143)
        reason = {"COMPLETED": "Completed", "OUT_OF_MEMORY": "OOMKilled"}.get(state, "Error")
        how = {"exitCode": code, "reason": reason, "finishedAt": _time(ended)}
        main = {"terminated": main["running"] | how}
    return {
        "phase": {"RUNNING": "Running", "COMPLETED": "Succeeded"}.get(state, "Failed"),
        **({"reason": "DeadlineExceeded"} if state == "TIMEOUT" else {}),
        "startTime": _time(started),
        "conditions": conditions,
        "containerStatuses": [{"name": "main", "restartCount": 0, "state": main}],
    }
