"""One node as Slurm reports it in any form, and its row in the inventory."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from nodewise.domain.gpus import identify
from nodewise.domain.units import GIB, MIB
from nodewise.sources.slurm.nodes.gres import (
    Gres,
    gres_in_tres,
    model_in_features,
    parse_gres,
    parse_tres,
    stated_memory,
)

COLUMNS = {
    **dict.fromkeys(("cluster", "node", "gpu_model", "gres", "state", "reason"), pa.string()),
    **dict.fromkeys(("partitions", "features", "assumed"), pa.list_(pa.string())),
    "system_cpus": pa.float64(),
    "system_mem_bytes": pa.int64(),
    **dict.fromkeys(("gpus", "cpus", "gpus_allocated", "cpus_allocated"), pa.float64()),
    **dict.fromkeys(
        ("gpu_mem_bytes", "gpu_shards", "mem_bytes", "mem_allocated_bytes", "weight"), pa.int64()
    ),
}
_SIZE = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,9})?)([KMGTP]?)")
_MAX_AMOUNT = 10**10
# What older versions append to a state, in the words of newer ones.
_STATE_MARKS = {
    "*": "NOT_RESPONDING", "~": "POWERED_DOWN", "#": "POWERING_UP", "%": "POWERING_DOWN",
    "!": "POWER_DOWN", "$": "MAINTENANCE", "@": "REBOOT_REQUESTED", "^": "REBOOT_ISSUED",
}  # fmt: skip


@dataclass
class RawNode:
    """Slurm's own values for a node. None means that the output leaves one out."""

    name: str
    line: int | None = None
    problem: str | None = None
    cluster: str | None = None
    cpus: str | None = None
    cpus_allocated: str | None = None
    cpus_for_jobs: str | None = None
    memory_mib: str | None = None
    system_memory_mib: str | None = None
    memory_allocated_mib: str | None = None
    weight: str | None = None
    gres: str | None = None
    gres_used: str | None = None
    tres: str | None = None
    tres_used: str | None = None
    state: str | None = None
    reason: str | None = None
    reason_time: str | None = None
    features: list[str] | None = None
    partitions: list[str] | None = None
    times: list[str] = field(default_factory=list)


def inventory_rows(nodes: Iterable[RawNode]) -> list[dict[str, Any]]:
    """Returns a row for each node, with `_problem` for one that cannot be read."""
    listed = list(nodes)
    # TRES leave GPUs out unless the site accounts for them.
    tracks_gpus = any("gres/gpu" in (raw.tres or "") for raw in listed)
    rows = []
    for raw in listed:
        row: dict[str, Any] = {"node": raw.name, "_line": raw.line}
        try:
            row |= {"_problem": raw.problem} if raw.problem else _row(raw, tracks_gpus)
        except ValueError as error:
            row["_problem"] = str(error)
        rows.append(row)
    return rows


def _row(raw: RawNode, tracks_gpus: bool) -> dict[str, Any]:
    tres = parse_tres(raw.tres or "")
    used = parse_tres(raw.tres_used or "")
    nothing = None if raw.tres_used is None else "0"
    row = {
        "cluster": raw.cluster,
        "cpus": _amount("the core count", raw.cpus or tres.get("cpu")),
        "cpus_allocated": _amount(
            "the cores in use", raw.cpus_allocated or used.get("cpu", nothing)
        ),
        "mem_bytes": _bytes(raw.memory_mib or tres.get("mem")),
        "mem_allocated_bytes": _bytes(raw.memory_allocated_mib or used.get("mem", nothing)),
        "system_mem_bytes": _bytes(raw.system_memory_mib),
        "weight": _amount("the weight", raw.weight),
        "state": _state(raw.state) if raw.state else None,
        # Null never erases, so a node that has recovered needs an empty reason.
        "reason": raw.reason or ("" if raw.state else None),
        "gres": raw.gres and re.sub(r"\([^()]*\)|:no_consume", "", raw.gres),
        "features": raw.features,
        "partitions": raw.partitions,
        "times": raw.times,
        "reason_time": raw.reason_time,
    }
    if raw.cpus and (usable := _amount("the core count", raw.cpus_for_jobs)):
        row["system_cpus"] = max(int(raw.cpus) - usable, 0)
    if raw.gres is None and not (tracks_gpus and tres):
        return row
    gres = gres_in_tres(tres) if raw.gres is None else parse_gres(raw.gres)
    in_use = _gpus_in_use(raw, gres)
    if max(gres.units.total(), gres.shards, in_use or 0) > _MAX_AMOUNT:
        raise ValueError("its GPU count is not plausible")
    idle = 0 if row["cpus_allocated"] == 0 or gres.gpus == 0 else None
    return {
        **row,
        "gpus": gres.gpus,
        "gpu_shards": gres.shards or None,
        "gpus_allocated": idle if in_use is None else in_use,
        **(_model_and_memory(raw, gres) if gres.units.total() else {}),
    }


def _gpus_in_use(raw: RawNode, gres: Gres) -> float | None:
    if raw.gres_used and "gpu" in raw.gres_used:
        used = parse_gres(raw.gres_used)
    elif raw.tres_used is not None and "gres/gpu" in (raw.tres or ""):
        used = gres_in_tres(parse_tres(raw.tres_used))
    else:
        return None
    if (whole := used.gpus) is None or gres.gpus is None:
        return None
    if not used.models and gres.units.total():
        # Units of no stated type are the node's own, which may be slices.
        whole *= gres.gpus / gres.units.total()
    shared = gres.gpus * used.shards / gres.shards if gres.shards else 0
    return min(round(whole + shared, 9), gres.gpus)


def _model_and_memory(raw: RawNode, gres: Gres) -> dict[str, Any]:
    features, assumed = raw.features or [], []
    model = "+".join(gres.models) or None
    if model is None and (model := model_in_features(features)):
        assumed.append("gpu_model")
    memory = None
    # One size cannot describe a mix of models, or slices.
    if len(gres.models) <= 1 and identify(model or "").fraction == 1:
        memory = stated_memory(model, features, raw.gres or "")
        if memory is None and len(sizes := identify(model or "").sizes_gib) == 1:
            memory = int(sizes[0] * GIB)
            assumed.append("gpu_mem_bytes")
    return {"gpu_model": model, "gpu_mem_bytes": memory, "assumed": sorted(assumed) or None}


def _state(text: str) -> str:
    words = re.findall(r"[A-Z_]+", text.upper())
    flags = [flag for mark, flag in _STATE_MARKS.items() if mark in text]
    return "+".join(dict.fromkeys([*words, *flags]))


def _amount(what: str, text: str | None) -> int | None:
    if text is None:
        return None
    if not re.fullmatch(r"[0-9]{1,10}", text):
        raise ValueError(f"{what} {text[:60]!r} is not a whole number")
    return int(text)


def _bytes(text: str | None) -> int | None:
    if text is None:
        return None
    found = _SIZE.fullmatch(text)
    mib = found and float(found[1]) * 1024.0 ** ("KMGTP".index(found[2] or "M") - 1)
    if mib is None or mib > _MAX_AMOUNT:
        raise ValueError(f"the memory {text[:60]!r} is not a size")
    return round(mib * MIB)
