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
_GZIP_START = b"\x1f\x8b\x08"
_BY_GPU = "MAP(VARCHAR, DOUBLE)"
_NODE = f"""STRUCT(total_time DOUBLE, used_memory DOUBLE, gpu_utilization {_BY_GPU},
    gpu_used_memory {_BY_GPU}, gpu_total_memory {_BY_GPU})"""
_SHAPE = literal(json.dumps({"gpus": "DOUBLE", "nodes": f"MAP(VARCHAR, {_NODE})"}))


def _total(value: str) -> str:
    """A sum that lacks a node is not the job's total."""
    return f"""list_transform([list_transform(nodes, lambda node: {value})], lambda parts:
        CASE WHEN list_count(parts) = len(parts) AND list_min(parts) >= 0
            AND list_max(parts) < 1e16 THEN list_sum(parts) END)[1]"""


FIGURES = {
    "gpus": "CASE WHEN gpus BETWEEN 1 AND 1e6 THEN gpus END",
    "cpu_used_s": _total("node.total_time"),
    "mem_peak_bytes": _total("node.used_memory"),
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
        """Returns `_row`, `_line` and the `summary` of each job that has one; null if damaged.

        Raises:
            InputError: Together they unpack to an implausible size.
        """
        found = np.flatnonzero(jobs["AdminComment"].matches(_SUMMARY))
        texts = jobs["AdminComment"][found].arrow.view(pa.binary())
        packed, allowed = list(map(_decoded, texts.to_pylist())), _MAX_GROWTH * texts.nbytes
        summaries = _all_at_once(packed, allowed)
        if summaries is None:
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


def _all_at_once(packed: list[bytes], allowed: int) -> pa.Array | None:
    """Unpacks them as one stream, or returns None if any is damaged or they are too large.

    Threads that call zlib for each summary spend their time handing over the interpreter's lock.
    """
    if not packed or not all(len(one) > 4 and one.startswith(_GZIP_START) for one in packed):
        return None
    # A gzip stream ends with its unpacked size, which the decompressor checks.
    sizes = np.frombuffer(b"".join([gzipped[-4:] for gzipped in packed]), "<u4").astype(np.intp)
    if sizes.max() >= MAX_SUMMARY_BYTES or (total := int(sizes.sum())) > allowed:
        return None
    try:
        text = pa.CompressedInputStream(pa.py_buffer(b"".join(packed)), "gzip").read(total + 1)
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
