"""The JSON that a scheduler's commands print, and the nodes and queue in it."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any

import pyarrow as pa

from nodewise.domain.errors import InputError
from nodewise.domain.gpus import identify
from nodewise.domain.request import Request
from nodewise.domain.sql import literal
from nodewise.domain.units import GIB
from nodewise.sources.base import InputFile, Intake
from nodewise.sources.raw import arrow_rows, provided, require_text
from nodewise.sources.slurm.nodes.raw_node import COLUMNS
from nodewise.sources.slurm.options import options

Row = dict[str, Any]

_WORDS = re.compile(r"--[\w-]+(=[\w.:+,-]+)?", re.ASCII)
_QUEUE = {
    **dict.fromkeys(("job_id", "reason", "request"), pa.string()),
    **dict.fromkeys(("priority", "expected_s"), pa.int64()),
}


def answer(file: InputFile, command: str, listed: str, mend: Callable[[str], str] = str) -> Row:
    """Returns what a command printed, with every number as text, and its list under `listed`."""
    require_text(file, f"the JSON of {command}")
    text = file.path.read_text(encoding="utf-8", errors="replace")
    # A warning may come first.
    text = text[max(text.find("{"), 0) :]
    for spelling in (str, mend):
        try:
            whole = json.loads(spelling(text), parse_int=str, parse_float=str, strict=False)
        except (ValueError, RecursionError):
            continue
        rows = whole.get(listed, {}) if isinstance(whole, dict) else None
        rows = list(rows.values()) if isinstance(rows, dict) else rows
        if isinstance(rows, list) and all(isinstance(row, dict) for row in rows):
            return dict(whole)
    raise InputError(f"{file.name} is cut short, or is not one answer of {command}. Save it again.")


def whole_number(text: object) -> int | None:
    """Returns a count, or None for anything else, such as a dash."""
    return int(str(text)) if re.fullmatch("[0-9]{1,12}", str(text)) else None


def text_table(rows: Sequence[Mapping[str, object]], names: Sequence[str]) -> pa.Table:
    """Returns a table of these columns as text, where empty text is null."""
    texts = [{key: str(row.get(key) or "") or None for key in names} for row in rows]
    return pa.Table.from_pylist(texts, pa.schema(dict.fromkeys(names, pa.string()).items()))


def first_code(text: str, codes: Mapping[str, str]) -> str:
    """Returns the code of the first pattern in a reason, whose own words may name people."""
    found = (code for pattern, code in codes.items() if re.search(pattern, text, re.IGNORECASE))
    return next(found, "Other" if text else "None")


def node_state(cores: float | None, in_use: float | None, *flags: str) -> str:
    """Returns a node's state as it is stored: `MIXED+DRAIN`."""
    busy = "IDLE" if not in_use else "ALLOCATED" if in_use >= (cores or 0) else "MIXED"
    return "+".join(dict.fromkeys(["DOWN" if "DOWN" in flags else busy, *filter(None, flags)]))


def add_nodes(
    intake: Intake, file: InputFile, nodes: Sequence[Row], seen_at: datetime | None
) -> None:
    """Hands over an inventory, with the GRES and the VRAM that follow from a node's model."""
    for node in (node for node in nodes if node.get("gpus")):
        model = node.get("gpu_model")
        node["gres"] = f"gpu:{model}:{node['gpus']}" if model else f"gpu:{node['gpus']}"
        if not node.get("gpu_mem_bytes") and len(sizes := identify(model or "").sizes_gib) == 1:
            node["gpu_mem_bytes"] = int(sizes[0] * GIB)
            node["assumed"] = sorted([*node.get("assumed", []), "gpu_mem_bytes"])
    times = dict.fromkeys(("first_seen_at", "reason_at"), pa.timestamp("us", "UTC"))
    with provided(intake, arrow_rows(nodes, COLUMNS | times)) as rows:
        intake.add("nodes", file, f"SELECT *, {literal(seen_at)} AS observed_at FROM {rows}")


def queued(job_id: str, reason: str, request: Request, **more: int | None) -> Row:
    """Returns what the queue holds of a job, beyond what `jobs` does."""
    words = " ".join(filter(_WORDS.fullmatch, options(request)))
    return {"job_id": job_id, "reason": reason, "request": words, **more}


def add_with_queue(intake: Intake, file: InputFile, jobs: str, waiting: Sequence[Row]) -> None:
    """Hands over the rows of a query of jobs, and as the queue those of them that wait."""
    intake.add("jobs", file, jobs)
    with provided(intake, pa.Table.from_pylist(list(waiting), pa.schema(_QUEUE.items()))) as rows:
        intake.add(
            "queue",
            file,
            f"""SELECT cluster, job_id, job_id_raw, user_name, account, partition_name, request,
                reason, priority, submitted_at, eligible_at, observed_at,
                to_timestamp(expected_s) AS expected_start_at
            FROM ({jobs}) JOIN {rows} USING (job_id) WHERE _problem IS NULL""",
        )
