"""What a job's resource list asks for: `select` chunks, or the older `nodes:ppn`."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from nodewise.domain.request import Request

# PBS has no resource for a GPU's model. These are the names that sites give theirs.
MODEL_KEYS = ("gpu_type", "gpu_model", "gputype", "gpu_name")
_GPU_KEYS = ("ngpus", "gpus", "gpu")
_OF_CHUNK = ("ncpus", "mem", "mpiprocs", *_GPU_KEYS, *MODEL_KEYS)
KEYS = ("select", "nodes", "nodect", "place", "procs", "pmem", *_OF_CHUNK)
_SIZE = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,9})?)([kmgtp]?)([bw]?)")


@dataclass(frozen=True)
class Chunk:
    """So many equal pieces of a job, each on one node. `others` are its other `key=value`s."""

    count: int
    cores: int
    gpus: int
    mem_bytes: int | None
    tasks: int | None
    model: str | None
    host: str | None
    others: tuple[str, ...]


def size(text: str) -> int:
    """Returns `16gb` in bytes, or raises `ValueError`. Without a unit it is bytes."""
    if (
        not (found := _SIZE.fullmatch(text.lower()))
        or (amount := float(found[1]) * 1024 ** " kmgtp".index(found[2] or " ")) > 1e17
    ):
        raise ValueError(f"The size {text[:60]!r} cannot be read. Write it like 16gb.")
    return int(amount * (8 if found[3] == "w" else 1))


def seconds(text: str) -> float:
    """Returns `[[hours:]minutes:]seconds`, or Torque's with days, or raises `ValueError`."""
    if not re.fullmatch(r"([0-9]{1,9}:){0,3}[0-9]{1,9}(\.[0-9]{1,9})?", text):
        raise ValueError(f"The time {text[:60]!r} cannot be read. Write it like 12:00:00.")
    parts = map(float, reversed(text.split(":")))
    return sum(part * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))


def chunks(listed: Mapping[str, str]) -> list[Chunk]:
    """Returns the chunks of a resource list, or raises `ValueError`."""
    # One accounting filter moves the whole of `nodes` into `nodect`.
    spec = listed.get("select") or listed.get("nodes") or listed.get("nodect") or "1"
    pieces = [_chunk(text, is_old="select" not in listed) for text in spec.split("+")]
    count = sum(piece.count for piece in pieces)
    # What is stated for the whole job is spread over the chunks, if none of them states it.
    whole, spread = _chunk(":".join(f"{k}={listed[k]}" for k in _OF_CHUNK if k in listed)), {}
    if not re.search("ppn=|ncpus=", spec):
        spread["cores"] = math.ceil(max(whole.cores, _count(listed.get("procs", "0"))) / count)
    if not any(piece.gpus for piece in pieces):
        spread["gpus"] = math.ceil(whole.gpus / count)
    if whole.mem_bytes and not any(piece.mem_bytes for piece in pieces):
        spread["mem_bytes"] = whole.mem_bytes // count
    pieces = [replace(it, model=it.model or whole.model, **spread) for it in pieces]  # type: ignore[arg-type]
    each = size(listed.get("pmem", "0"))
    return [replace(it, mem_bytes=it.mem_bytes or each * it.cores or None) for it in pieces]


def _chunk(text: str, *, is_old: bool = False) -> Chunk:
    first, *rest = words = text.split(":")
    pairs = dict(word.split("=", 1) for word in words if "=" in word)
    named = first if is_old and not first.isdecimal() and "=" not in first else None
    own = (*_OF_CHUNK, "ppn", "host", "vnode")
    tasks = pairs.get("mpiprocs")
    return Chunk(
        count=max(_count(first), 1) if first.isdecimal() else 1,
        cores=_count(pairs.get("ncpus", "1")) * _count(pairs.get("ppn", "1")),
        gpus=_count(next((pairs[key] for key in _GPU_KEYS if key in pairs), "0")),
        mem_bytes=size(pairs["mem"]) if "mem" in pairs else None,
        tasks=_count(tasks) if tasks else None,
        model=next((pairs[key] for key in MODEL_KEYS if key in pairs), None),
        host=pairs.get("host") or pairs.get("vnode") or named,
        others=tuple(word for word in rest if word.partition("=")[0] not in own),
    )


def _count(text: str) -> int:
    if not re.fullmatch("[0-9]{1,7}", text):
        raise ValueError(f"The count {text[:60]!r} cannot be read. Write a whole number.")
    return int(text)


def request_of(listed: Mapping[str, str]) -> Request:
    """Returns a resource list as a request, or raises `ValueError`."""
    pieces, place = chunks(listed), listed.get("place", "").split(":")
    count, notes = sum(piece.count for piece in pieces), []
    chunk = max(pieces, key=lambda piece: (piece.gpus, piece.cores, piece.mem_bytes or 0))
    if len({(piece.cores, piece.gpus, piece.mem_bytes) for piece in pieces}) > 1:
        notes.append("Its chunks differ, so each is judged and priced as the largest.")
    if others := dict.fromkeys(
        word for piece in pieces for word in piece.others if not word.startswith("ompthreads=")
    ):
        notes.append(f"nodewise does not check {', '.join(others)}.")
    # Unless told to scatter them, PBS may put several chunks on one node.
    tasks = chunk.tasks if chunk.tasks and chunk.cores % chunk.tasks == 0 else 1
    is_apart = count == 1 or "select" not in listed or bool({"scatter", "excl"} & {*place})
    # A request can keep a chunk's GPUs on one node only as those of one task.
    is_apart = is_apart or bool(chunk.gpus and tasks > 1)
    nodes = 1 if "pack" in place else count if is_apart else None
    together = count // (nodes or count)
    mem = chunk.mem_bytes and chunk.mem_bytes * together
    return Request(
        nodes=nodes,
        tasks=None if nodes else count * tasks,
        tasks_per_node=tasks * together if nodes and tasks * together > 1 else None,
        cpus_per_task=chunk.cores // tasks or None,
        gpus_per_node=(chunk.gpus * together or None) if nodes else None,
        gpus_per_task=None if nodes else chunk.gpus or None,
        gres_type=chunk.model if chunk.gpus else None,
        gpu_model=chunk.model.lower() if chunk.gpus and chunk.model else None,
        mem_per_node_bytes=mem if nodes else None,
        mem_per_cpu_bytes=mem / max(chunk.cores, 1) if mem and not nodes else None,
        time_limit_s=seconds(listed.get("walltime", "0")) or None,
        exclusive=bool({"excl", "exclhost"} & {*place}),
        nodelist=tuple(dict.fromkeys(piece.host for piece in pieces if piece.host)),
        notes=tuple(notes),
    )
