"""One pod as an attempt. Only the fields named here are read: never a command or an environment."""

import json
import re
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any

import pyarrow as pa

from nodewise.domain.jobs import OUT_OF_MEMORY_SIGNAL
from nodewise.sources.kubernetes.resources import (
    QUEUE_LABEL,
    Json,
    UnreadableError,
    amounts,
    gpus_in,
    is_sidecar,
    request_of,
    reserved,
)
from nodewise.sources.slurm.options import options

_TIME = pa.timestamp("us", "UTC")
# Beside columns of `jobs` and `queue`: `devices` is `gpus_in` as JSON, or null if it is unknown.
# `steady_since` is the latest restart, if every container that restarted runs now.
POD_TYPES = {
    **dict.fromkeys((
        "job_id", "job_id_raw", "family_id", "job_name", "user_name", "account", "partition_name",
        "qos", "state", "node", "devices", "reason", "request", "_text",
    ), pa.string()),
    **dict.fromkeys(("submitted_at", "started_at", "ended_at", "steady_since"), _TIME),
    **dict.fromkeys((
        "time_limit_s", "cpus", "mem_bytes", "node_mem_peak_bytes", "exit_code", "step_exit_code",
        "step_exit_signal", "restarts",
    ), pa.float64()),
    "constraints": pa.list_(pa.string()),
}  # fmt: skip

_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")
_NODE_WENT = ("NodeLost", "NodeShutdown", "Shutdown", "Terminated")
_BY_REASON = {
    **dict.fromkeys((*_NODE_WENT, "DeletionByPodGC", "DeletionByTaintManager"), "NODE_FAIL"),
    **dict.fromkeys(("Preempting", "PreemptionByScheduler", "EvictionByEvictionAPI"), "PREEMPTED"),
    "DeadlineExceeded": "TIMEOUT",
    "UnexpectedAdmissionError": "BOOT_FAIL",
}
_OVER_ITS_RAM = re.compile("larger consumption of memory|resource: memory.*exceeds its request")
_OVER_ITS_DISK = re.compile("ephemeral (local )?storage|EmptyDir", re.IGNORECASE)
_STOPPED = (137, 143)
_UNKNOWN = "ContainerStatusUnknown"
_OVER = ("Succeeded", "Failed")
# The first that its message holds is why a pod waits. A node is only tried for room if it matches.
_WAITS = {
    "Insufficient|Too many pods": "Insufficient",
    "[Vv]olume": "Volume",
    r"were unschedulable|node\.kubernetes\.io/": "ReqNodeNotAvail",
}


def time_of(text: str | None) -> datetime | None:
    """Returns a time. A runtime gives 1970, or the year 1, for one that it does not know."""
    try:
        moment = datetime.fromisoformat(text) if text else None
    except ValueError:
        raise UnreadableError("one of its times is not like 2025-01-31T12:00:00Z") from None
    if moment and not moment.tzinfo:
        raise UnreadableError("one of its times has no zone")
    return moment if moment and moment.year > 1970 else None


def id_of(pod: Json) -> str:
    """Returns `namespace/name`."""
    parts = [pod["metadata"].get(key) for key in ("namespace", "name")]
    if not all(isinstance(part, str) and _NAME.fullmatch(part) for part in parts):
        raise UnreadableError("it has no valid name and namespace")
    return "/".join(parts)


def last_sign(item: Json) -> datetime | None:
    """Returns the latest time that a pod or a node shows to have passed."""
    status = item.get("status") or {}
    parts = [*(status.get("conditions") or ()), *_container_states(status, "state", "lastState")]
    keys = ("lastTransitionTime", "lastProbeTime", "lastHeartbeatTime", "startedAt", "finishedAt")
    times = [item["metadata"].get("creationTimestamp"), *(p.get(k) for p in parts for k in keys)]
    return max(filter(None, [*map(time_of, times), _deleted_at(item)]), default=None)


def pod_row(pod: Json, user_labels: Sequence[str], *, is_gone: bool) -> dict[str, Any]:
    """Returns a row of `POD_TYPES`. A pod that `is_gone` is over, whatever its phase."""
    meta, spec, status = pod["metadata"], pod.get("spec") or {}, pod.get("status") or {}
    job_id, namespace, labels = id_of(pod), meta["namespace"], meta.get("labels") or {}
    owners = sorted(meta.get("ownerReferences") or (), key=lambda it: not it.get("controller"))
    family = owners[0]["name"] if owners else meta["name"]
    bound = _condition(status, "PodScheduled")
    bound_at = bound.get("lastTransitionTime") if bound.get("status") == "True" else None
    # Its node's resources are its own from the moment that it is bound.
    began = min(filter(None, map(time_of, (bound_at, status.get("startTime")))), default=None)
    created = time_of(meta.get("creationTimestamp"))
    if not created:
        raise UnreadableError("it has no creationTimestamp")
    began = max(began or created, created) if began or spec.get("nodeName") else None
    row = {
        "job_id": job_id,
        "job_id_raw": meta.get("uid"),
        "family_id": f"{namespace}/{family}",
        "job_name": family.removesuffix(f"-{labels.get('pod-template-hash')}"),
        "user_name": next((labels[key] for key in user_labels if labels.get(key)), namespace),
        "account": namespace,
        "partition_name": labels.get(QUEUE_LABEL),
        "qos": spec.get("priorityClassName"),
        "submitted_at": created,
        "started_at": began,
        "node": spec.get("nodeName"),
        "_text": job_id,
        **(_demands(spec) if spec else {}),
        **_restarts(spec, status),
    }
    pod = _as_it_ended(pod)
    if is_gone or status.get("phase") in _OVER or _lost_at(pod):
        row |= _ending(pod)
        row["ended_at"] = max(row["ended_at"], began or created)
    elif began:
        row["state"] = "CONFIGURING" if status.get("phase") == "Pending" else "RUNNING"
    else:
        row |= {"state": "PENDING", "reason": _why_it_waits(bound)}
    for name, value in row.items():
        if POD_TYPES[name] == pa.string() and value is not None:
            # A value of another type, or half of a surrogate pair, would spoil its whole batch.
            value.encode()
    return row


def _demands(spec: Json) -> dict[str, Any]:
    held, request = reserved(spec), request_of(spec)
    gpus = gpus_in(held)
    return {
        "cpus": round(held["cpu"], 6),
        "mem_bytes": request.mem_per_node_bytes,
        # Only the claim's own object says what devices a claim is for.
        "devices": json.dumps(gpus) if gpus or not spec.get("resourceClaims") else None,
        "time_limit_s": request.time_limit_s,
        "constraints": request.constraint and [request.constraint],
        "request": " ".join(it for it in options(request) if "'" not in it),
    }


def _restarts(spec: Json, status: Json) -> dict[str, Any]:
    """A pod keeps its GPUs while a container starts again, so that is no new attempt."""
    ends = list(_container_states(status, "state", "lastState"))
    row: dict[str, Any] = {"restarts": sum(int(it.get("restartCount", 0)) for it in _all(status))}
    earlier = [it for it in _container_states(status, "lastState") if it.get("exitCode")]
    if earlier:
        row |= {"step_exit_code": max(int(it["exitCode"]) for it in earlier), "step_exit_signal": 0}
        running = {
            it["name"]: it for it in _container_states(status, "state") if "exitCode" not in it
        }
        starts = [time_of(running.get(it["name"], {}).get("startedAt")) for it in earlier]
        row["steady_since"] = max(filter(None, starts)) if all(starts) else None
    if killed := {it["name"] for it in ends if it.get("reason") == "OOMKilled"}:
        containers = (*spec.get("containers", ()), *(spec.get("initContainers") or ()))
        limits = [
            amounts((it.get("resources") or {}).get("limits"))["memory"]
            for it in containers
            if it["name"] in killed
        ]
        # It reached its limit, which may be far above its request.
        row["node_mem_peak_bytes"] = max(limits, default=0) or None
        row["step_exit_signal"] = OUT_OF_MEMORY_SIGNAL
    return row


def _as_it_ended(pod: Json) -> Json:
    """Forgets how a failed pod was tidied away, maybe weeks on. That is not when it ended."""
    status = pod.get("status") or {}
    target, deleted_at = _condition(status, "DisruptionTarget"), _deleted_at(pod)
    unready_at = time_of(_condition(status, "Ready").get("lastTransitionTime"))
    # One that was ready, and then had no container left, says when that was.
    was_lost = (
        not target
        and any(it.get("reason") == _UNKNOWN for it in _container_states(status, "state"))
        and (started_at := time_of(status.get("startTime")))
        and unready_at
        and deleted_at
        and started_at + timedelta(minutes=1) < unready_at < deleted_at
    )
    if status.get("phase") != "Failed" or not (status.get("reason") or was_lost):
        return pod
    later = None if target.get("reason") == "TerminationByKubelet" else target
    conditions = [it for it in status.get("conditions") or () if it is not later]
    meta = {**pod["metadata"], "deletionTimestamp": None}
    return {**pod, "metadata": meta, "status": {**status, "conditions": conditions}}


def _lost_at(pod: Json) -> datetime | None:
    """A pod of a dead node is listed as running until that node is back, which may be never."""
    target = _condition(pod.get("status") or {}, "DisruptionTarget")
    is_lost = (
        target.get("status") == "True" and _BY_REASON.get(target.get("reason", "")) == "NODE_FAIL"
    )
    return _deleted_at(pod) if is_lost else None


def _ending(pod: Json) -> dict[str, Any]:
    spec, status = pod.get("spec") or {}, pod.get("status") or {}
    sidecars = {it["name"] for it in spec.get("initContainers") or () if is_sidecar(it)}
    ends = [it for it in _container_states(status, "state") if "exitCode" in it]
    # A sidecar is killed when the work is done, and the kubelet makes up a code for a lost one.
    own = [it for it in ends if it["name"] not in sidecars and time_of(it.get("finishedAt"))]
    own.sort(key=lambda it: (not it["exitCode"], it["finishedAt"]))
    code = int(own[0]["exitCode"]) if own else None
    mains = {it["name"] for it in status.get("containerStatuses") or ()}
    is_whole = code or (own and mains <= {it["name"] for it in own})
    finishes = filter(None, (time_of(it.get("finishedAt")) for it in ends))
    is_over = status.get("phase") in _OVER
    ended = max(finishes) if is_whole and is_over else last_sign(pod)

    def cut_it_short(moment: datetime | None) -> bool:
        """What comes after a pod's own end, such as its tidying away, is not why it ended."""
        if not (moment and ended and is_whole and is_over):
            return bool(moment)
        return moment < ended or (moment == ended and code in _STOPPED)

    target = _condition(status, "DisruptionTarget")
    is_hit = target.get("status") == "True" and cut_it_short(
        time_of(target.get("lastTransitionTime")) or ended
    )
    if state := _imposed(status, target.get("reason") if is_hit else None):
        return {"state": state, "ended_at": min(filter(None, (ended, _lost_at(pod))))}
    if code and own[0].get("reason") == "OOMKilled":
        return {"state": "OUT_OF_MEMORY", "ended_at": ended}
    if cut_it_short(_deleted_at(pod)) or not is_over:
        return {"state": "CANCELLED", "ended_at": ended}
    state = "COMPLETED" if status["phase"] == "Succeeded" else "FAILED"
    return {"state": state, "ended_at": ended, "exit_code": code}


def _imposed(status: Json, disruption: str | None) -> str | None:
    """Returns the state of a pod that Kubernetes itself ended."""
    reason, message = status.get("reason"), status.get("message") or ""
    if reason == "Evicted" and _OVER_ITS_RAM.search(message):
        return "OUT_OF_MEMORY"
    if reason == "Evicted" and _OVER_ITS_DISK.search(message):
        return "FAILED"
    causes = [cause for cause in (reason, disruption) if cause]
    return next(filter(None, map(_BY_REASON.get, causes)), "INTERRUPTED" if causes else None)


def _why_it_waits(bound: Json) -> str:
    """The message is not kept, as it can name anything."""
    if bound.get("reason") != "Unschedulable":
        return "SchedulingGated" if bound.get("reason") == "SchedulingGated" else "None"
    message = (bound.get("message") or "").partition("preemption:")[0]
    return next(
        (code for sign, code in _WAITS.items() if re.search(sign, message)), "NoNodeMatches"
    )


def _deleted_at(item: Json) -> datetime | None:
    """The stamp is when its grace runs out."""
    meta = item["metadata"]
    due = time_of(meta.get("deletionTimestamp"))
    return due and due - timedelta(seconds=meta.get("deletionGracePeriodSeconds") or 0)


def _condition(status: Json, kind: str) -> Json:
    return next((it for it in status.get("conditions") or () if it["type"] == kind), {})


def _all(status: Json) -> list[Json]:
    return [*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ())]


def _container_states(status: Json, *which: str) -> Iterator[Json]:
    for container in _all(status):
        for key in which:
            for state in (container.get(key) or {}).values():
                yield {**state, "name": container["name"]}
