"""Reads what a job held or asked for: TRES lists and constraints."""

import re
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nodewise.domain.gpus import identify, whole_gpus
from nodewise.domain.jobs import format_gpu_mix
from nodewise.domain.units import MIB
from nodewise.sources.slurm.accounting.texts import Texts

RESOURCES = pa.struct(
    [
        *((name, pa.float64()) for name in ("cpus", "mem", "nodes", "gpus", "devices", "shards")),
        ("billing", pa.float64()),
        *((name, pa.string()) for name in ("model", "mix")),
        *((name, pa.bool_()) for name in ("is_sliced", "is_unreadable")),
    ]
)
_AMOUNT = re.compile(r"([0-9]{1,20}(?:\.[0-9]+)?)([KMGTPE]?)", re.IGNORECASE)
_GPU = re.compile(r"(?:gres/)?(gpu|shard)(?::(.+))?", re.IGNORECASE)
# Slurm may give its number for the name `gpu` instead.
_GRES = re.compile(r"(?:^|,)(?:gres[:/])?(?:gpu|7696487)(:[^,:(]+)?:([0-9]+)(?=[,(]|$)")
_PLAIN = {"cpu": ("cpus", 1), "node": ("nodes", 1), "mem": ("mem", MIB), "billing": ("billing", 1)}


def resources(lists: Texts) -> pa.Array:
    """Returns the amounts in each TRES list, as `RESOURCES`.

    `devices` counts a MIG slice as one, and `gpus` as its part of a GPU. `gpus` is null for a
    share of a GPU whose size the list does not tell.
    """
    # Energy differs from job to job, and would make every list distinct.
    if names_energy(lists):
        lists = Texts.of(pc.replace_substring_regex(lists.arrow, "energy=[^,]*", "energy=0"))
    return lists.mapped(_read_list, RESOURCES)


def names_energy(lists: Texts) -> bool:
    """Returns whether any of the TRES lists holds an amount of energy."""
    return any("energy=" in text for text in lists.distinct[0])


def gres_resources(lists: Texts) -> pa.Array:
    """Returns the same for the `gpu:v100:2` that versions before 20.11 gave as AllocGRES."""

    def read(text: str) -> dict[str, Any]:
        return _read_list(",".join(f"gpu{model}={count}" for model, count in _GRES.findall(text)))

    return lists.mapped(read, RESOURCES)


def constraints(texts: Texts) -> pa.Array:
    """Returns the features that each expression requires together: `x&(a|b)` gives x and `a|b`."""
    return texts.mapped(_split_constraints, pa.list_(pa.string()))


@lru_cache(maxsize=2**16)
def _read_list(text: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    counts: dict[str, dict[str, float]] = {"gpu": {}, "shard": {}}
    for item in filter(None, text.split(",")):
        name, equals, value = item.strip().partition("=")
        gpu = _GPU.fullmatch(name)
        if equals and not gpu and name.lower() not in _PLAIN:
            continue
        if not (amount := _AMOUNT.fullmatch(value)):
            return {"is_unreadable": text.lower() not in ("none", "unknown", "n/a", "(null)")}
        key, bare = _PLAIN.get(name.lower(), ("", 1))
        unit = 1024 ** ("KMGTPE".index(amount[2].upper()) + 1) if amount[2] else bare
        if gpu:
            counts[gpu[1].lower()][gpu[2] or ""] = float(amount[1]) * unit
        else:
            found[key] = float(round(float(amount[1]) * unit)) or None
    # Slurm leaves out an amount of zero, as in a partition that is free of charge.
    found["billing"] = found.get("billing") or (0 if found.get("cpus") else None)
    found |= _gpus(counts["gpu"])
    if not found["devices"]:
        shards = _gpus(counts["shard"])
        if shards["devices"] or "gres/mps" in text:
            found |= {"gpus": None, "shards": shards["devices"] or None, "model": shards["model"]}
    return found


def _gpus(counts: dict[str, float]) -> dict[str, Any]:
    """The untyped count is the total, of which the typed ones are parts."""
    typed = {model: count for model, count in counts.items() if model and count}
    whole = {model: count * (identify(model).fraction or 0) for model, count in typed.items()}
    total = whole_gpus(typed)
    untyped = max(0.0, counts.get("", 0) - sum(typed.values()))
    return {
        "gpus": None if total is None else total + untyped,
        "devices": sum(typed.values()) + untyped,
        "model": "+".join(sorted(typed)) or None,
        "mix": format_gpu_mix(whole) if total and len(whole) > 1 else None,
        "is_sliced": whole != typed,
    }


def _split_constraints(text: str) -> list[str] | None:
    items, depth = [""], 0
    for char in text:
        depth += (char in "([") - (char in ")]")
        if char in "&," and depth == 0:
            items.append("")
        else:
            items[-1] += char
    features = [re.sub(r"^[(\[]([^()\[\]&]*)[)\]]$", r"\1", item.strip(" '\"")) for item in items]
    return [item for item in features if item not in ("", "(null)", "null")] or None
