"""Reads the summaries that Jobstats leaves in AdminComment: `JS1:` and base64 of gzipped JSON."""

import json
import threading
import zlib
from binascii import a2b_base64

import numpy as np
import pyarrow as pa

from nodewise.domain.errors import InputError
from nodewise.domain.sql import literal
from nodewise.sources.slurm.accounting.arrays import Rows, to_arrow
from nodewise.sources.slurm.accounting.cells import Cells
from nodewise.sources.slurm.accounting.texts import Texts

MAX_SUMMARY_BYTES = 4 * 2**20
# Summaries unpack to about twice their size, so many near the limit are no accident.
_MAX_GROWTH = 20
_SUMMARY = "JS1:[A-Za-z0-9+/]{8}"
# The mark, and how gzip starts in base64.
_USUAL_START = b"JS1:H4sI"
_BY_GPU = "MAP(VARCHAR, DOUBLE)"
_NODE = f"""STRUCT(total_time DOUBLE, used_memory DOUBLE, gpu_utilization {_BY_GPU},
    gpu_used_memory {_BY_GPU}, gpu_total_memory {_BY_GPU})"""
_SHAPE = literal(json.dumps({"gpus": "DOUBLE", "nodes": f"MAP(VARCHAR, {_NODE})"}))


def _total(value: str, combined: str = "list_sum") -> str:
    """A figure that lacks a node is not the job's."""
    return f"""list_transform([list_transform(nodes, lambda node: {value})], lambda parts:
        CASE WHEN list_count(parts) = len(parts) AND list_min(parts) >= 0
            AND list_max(parts) < 1e16 THEN {combined}(parts) END)[1]"""


FIGURES = {
    "gpus": "CASE WHEN gpus BETWEEN 1 AND 1e6 THEN gpus END",
    "node_count": "len(nodes)",
    "cpu_used_s": _total("node.total_time"),
    "mem_peak_bytes": _total("node.used_memory"),
    "node_mem_peak_bytes": _total("node.used_memory", "list_max"),
    "device_mem_peak_bytes": _total("list_max(map_values(node.gpu_used_memory))", "list_max"),
    "gpu_mem_peak_bytes": _total("list_sum(map_values(node.gpu_used_memory))"),
    "gpu_mem_total_bytes": f"nullif({_total('list_sum(map_values(node.gpu_total_memory))')}, 0)",
    "gpu_util": """list_avg(list_filter(
        flatten(list_transform(nodes, lambda node: map_values(node.gpu_utilization))),
        lambda percent: percent BETWEEN 0 AND 100)) / 100""",
}


class Unpacker:
    """Unpacks the summaries in one file, on any number of threads."""

    def __init__(self, file_name: str) -> None:
        self._file_name = file_name
        self._lock = threading.Lock()
        self._spare_bytes = 16 * MAX_SUMMARY_BYTES

    def unpack(self, jobs: Cells, rows: Rows) -> pa.RecordBatch:
        """Returns `_row`, `_line` and the `summary` of each job that has one; null if damaged."""
        found = np.flatnonzero(jobs["AdminComment"].matches(_SUMMARY))
        texts = jobs["AdminComment"][found]
        allowed = _MAX_GROWTH * int(texts.lengths.sum())
        summaries = _all_at_once(texts, allowed)
        if summaries is None:
            packed = list(map(_decoded, texts.arrow.view(pa.binary()).to_pylist()))
            summaries = self._one_by_one(packed, allowed)
        places = {"_row": to_arrow(rows[found]), "_line": to_arrow(jobs.lines[found])}
        return pa.record_batch({**places, "summary": summaries})

    def _one_by_one(self, packed: list[bytes], allowed: int) -> pa.Array:
        summaries: list[bytes | None] = []
        for gzipped in packed:
            stream = zlib.decompressobj(wbits=zlib.MAX_WBITS | 32)
            try:
                summary = stream.decompress(gzipped, MAX_SUMMARY_BYTES)
            except zlib.error:
                summary = b""
            if (allowed := allowed - len(summary)) < 0:
                self._overdraw(-allowed)
                allowed = 0
            summaries.append(summary if stream.eof and summary.isascii() else None)
        return pa.array(summaries, pa.string())

    def _overdraw(self, size: int) -> None:
        with self._lock:
            self._spare_bytes -= size
        if self._spare_bytes < 0:
            raise InputError(
                f"The Jobstats summaries in {self._file_name} unpack to over {_MAX_GROWTH} times "
                "their size, which real ones never do. Dump the jobs again without AdminComment."
            )


def _decoded(text: bytes) -> bytes:
    try:
        return a2b_base64(text.partition(b"JS1:")[2] + b"==")
    except ValueError:
        return b""


def _all_decoded(texts: Texts) -> Texts | None:
    """Decodes them in one call, or returns None unless each is just the mark and whole base64."""
    starts = texts.data[texts.starts[:, None] + np.arange(len(_USUAL_START))]
    if starts.tobytes() != _USUAL_START * len(texts) or (texts.lengths % 4).any():
        return None
    encoded = Texts.of(Texts(texts.data, texts.starts + len("JS1:"), texts.ends).arrow)
    codes, padding = encoded.data[: encoded.ends[-1]].copy(), np.zeros(len(texts), np.intp)
    for places in (encoded.ends - 1, encoded.ends - 2):
        is_padding = codes[places] == ord("=")
        codes[places[is_padding]] = ord("A")
        padding += is_padding
    try:
        data = np.frombuffer(a2b_base64(codes.data, strict_mode=True), np.uint8)
    except ValueError:
        return None
    return Texts(data, encoded.starts // 4 * 3, encoded.ends // 4 * 3 - padding)


def _all_at_once(texts: Texts, allowed: int) -> pa.Array | None:
    """Unpacks them as one stream, or returns None if any is damaged or they are too large.

    Threads that call zlib for each summary spend their time handing over the interpreter's lock.
    """
    if not len(texts) or (packed := _all_decoded(texts)) is None:
        return None
    # A gzip stream ends with its unpacked size, which the decompressor checks.
    sizes = (
        packed.data[packed.ends[:, None] - np.arange(4, 0, -1)].view("<u4")[:, 0].astype(np.intp)
    )
    if sizes.max() >= MAX_SUMMARY_BYTES or (total := int(sizes.sum())) > allowed:
        return None
    try:
        stream = packed.arrow.buffers()[2][: int(packed.lengths.sum())]
        text = pa.CompressedInputStream(stream, "gzip").read(total + 1)
    except OSError:
        return None
    if len(text) != total or not sizes.all() or not text.isascii():
        return None
    ends = np.cumsum(sizes)
    return Texts(np.frombuffer(text, np.uint8), ends - sizes, ends).arrow


def figures_query(unpacked: str) -> str:
    """Returns a query for `_row`, `_line`, `is_damaged` and the `FIGURES` of unpacked summaries."""
    return f"""
        SELECT _row, _line, is_damaged,
            {", ".join(f"{sql} AS {name}" for name, sql in FIGURES.items())}
        FROM (SELECT _row, _line, job IS NULL AS is_damaged, job.gpus,
                map_values(job.nodes) AS nodes
            FROM (SELECT _row, _line, TRY(json_transform(summary, {_SHAPE})) AS job
                FROM {unpacked}))"""
