"""One node, its outages, and what a GPU resource on it amounts to."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

import pyarrow as pa

from nodewise.domain.gpus import identify
from nodewise.domain.result import Row
from nodewise.domain.units import MIB
from nodewise.sources.kubernetes.pods import time_of
from nodewise.sources.kubernetes.resources import (
    PRODUCT_LABEL,
    REASON_ANNOTATION,
    Json,
    UnreadableError,
    amounts,
    gpus_in,
)
from nodewise.sources.slurm.options import gres_counts

_TIME = pa.timestamp("us", "UTC")
NODE_TYPES = {
    **dict.fromkeys(("node", "gpu_model", "gres", "state", "reason", "_text"), pa.string()),
    **dict.fromkeys((
        "gpus", "gpu_shards", "gpu_mem_bytes", "cpus", "mem_bytes", "system_cpus",
        "system_mem_bytes",
    ), pa.float64()),
    **dict.fromkeys(("reason_at", "first_seen_at", "observed_at"), _TIME),
    "features": pa.list_(pa.string()),
}  # fmt: skip
EVENT_TYPES = {
    **dict.fromkeys(("node", "category", "reason"), pa.string()),
    **dict.fromkeys(("started_at", "ended_at"), _TIME),
}

_OTHER_PRODUCTS = ("cloud.google.com/gke-accelerator", "amd.com/gpu.product-name")
_GKE_PROFILE = "cloud.google.com/gke-gpu-partition-size"
_GKE_REPLICAS = "cloud.google.com/gke-max-shared-clients-per-gpu"
# A node is not ready while it first starts.
_JOINING = timedelta(minutes=1)


def node_row(node: Json) -> Row:
    """Returns a row of `NODE_TYPES`, with its `outages` and when it was last `ready_at`.

    Its features are its GPU product and the labels that say into how many time slices a GPU is cut.
    """
    meta, spec, status = node["metadata"], node.get("spec") or {}, node["status"]
    labels = {key: str(value) for key, value in (meta.get("labels") or {}).items()}
    if not (isinstance(name := meta.get("name"), str) and name.isascii()):
        raise UnreadableError("it has no valid name")
    whole = amounts(status.get("capacity"))
    kept = whole - amounts(status.get("allocatable") or status.get("capacity"))
    devices = gpus_in(whole)
    product = next((labels[key] for key in (PRODUCT_LABEL, *_OTHER_PRODUCTS) if key in labels), "")
    profile = f"-MIG-{labels[_GKE_PROFILE]}" if labels.get(_GKE_PROFILE) else ""
    sliced = [
        f"{key}={value}"
        for key, value in sorted(labels.items())
        if (key == _GKE_REPLICAS or (key.startswith("nvidia.com/") and key.endswith(".replicas")))
        and int(value) > 1
    ]
    row: Row = {
        "node": name,
        "gpu_model": product.removesuffix("-SHARED") + profile or None,
        "gres": ",".join(f"gpu:{kind}:{n}".replace("::", ":") for kind, n in devices.items()),
        "features": [*([labels[PRODUCT_LABEL]] if PRODUCT_LABEL in labels else []), *sliced],
        "gpu_mem_bytes": int(labels.get("nvidia.com/gpu.memory", 0)) * MIB or None,
        "gpu_shards": sum(devices.values()) if sliced else None,
        "cpus": whole["cpu"] or None,
        "mem_bytes": whole["memory"] or None,
        "system_cpus": round(kept["cpu"], 6),
        "system_mem_bytes": kept["memory"],
        "first_seen_at": time_of(meta.get("creationTimestamp")),
        "_text": name,
    }
    row["gpus"] = gpus_held(row, devices)["gpus"]
    # While the device plug-in restarts, the node offers none of the GPUs that it has.
    if not devices and product:
        row |= dict.fromkeys(("gpus", "gres"))
    ready: Json = next((it for it in status.get("conditions", ()) if it["type"] == "Ready"), {})
    changed_at, outages = time_of(ready.get("lastTransitionTime")), {}
    if spec.get("unschedulable"):
        taints = (it for it in spec.get("taints") or () if it["key"].endswith("/unschedulable"))
        added = next((time_of(it.get("timeAdded")) for it in taints), None)
        said = (meta.get("annotations") or {}).get(REASON_ANNOTATION)
        outages["DRAIN"] = added, str(said or "cordoned")
    if ready.get("status", "True") != "True":
        is_new = changed_at and changed_at < (row["first_seen_at"] or changed_at) + _JOINING
        outages["DOWN"] = changed_at, "cold-start" if is_new else str(ready.get("reason", ""))
    since, reason = outages.get("DOWN") or outages.get("DRAIN") or (None, "")
    state = "+".join(sorted(outages)) or "READY"
    row |= {"state": state, "reason": reason, "reason_at": since}
    return row | {"outages": outages, "ready_at": changed_at}


def gpus_held(node: Row | None, devices: Mapping[str, int]) -> Row:
    """Returns some devices as whole `gpus` of a `gpu_model`, on a row of `nodes` if it is known."""
    product, total, models = (node or {}).get("gpu_model") or "", 0.0, set()
    cuts = dict(it.split("=", 1) for it in (node or {}).get("features") or () if "=" in it)
    for kind, units in devices.items():
        profile = kind.removesuffix(".shared").removeprefix("gpu")
        model = f"{product}-MIG-{profile}".removeprefix("-MIG-") if profile else product
        label = f"nvidia.com/{f'mig-{profile}' if profile else 'gpu'}.replicas"
        replicas = cuts.get(label) or cuts.get(_GKE_REPLICAS) or "1"
        if (share := identify(model).fraction) is None or not replicas.isdecimal():
            return {"gpus": None, "gpu_model": model}
        total += units * share / (int(replicas) or 1)
        models.add(model)
    return {"gpus": round(total, 9), "gpu_model": "+".join(sorted(models - {""})) or None}


def offers(node: Row, devices: Mapping[str, int]) -> bool:
    """Returns whether a row of `nodes` tells what these devices are."""
    try:
        return all(f"gpu:{kind}".rstrip(":") in gres_counts(node["gres"] or "") for kind in devices)
    except ValueError:
        return False


def outage_rows(
    nodes: Sequence[Row], going_on: dict[tuple[str, str], Row], seen_at: datetime
) -> list[Row]:
    """Returns the events that these nodes begin or end, and brings `going_on` up to date.

    Kubernetes keeps no history of outages, so one is known only if it is seen.
    """
    rows: list[dict[str, Any]] = []
    for node in nodes:
        for category in ("DOWN", "DRAIN"):
            key, outage = (node["node"], category), node["outages"].get(category)
            if outage and key not in going_on:
                began = {"started_at": outage[0] or seen_at, "reason": outage[1]}
                going_on[key] = {"node": node["node"], "category": category, **began}
                rows.append(going_on[key])
            elif not outage and key in going_on:
                ended_at = (category == "DOWN" and node["ready_at"]) or seen_at
                # An older file says nothing of a later outage.
                if ended_at >= going_on[key]["started_at"]:
                    rows.append(going_on.pop(key) | {"ended_at": ended_at})
    return rows
