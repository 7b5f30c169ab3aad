"""Writes rows as Parquet files, a file for each month."""

import itertools
import uuid
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from duckdb import DuckDBPyConnection

from nodewise.store.delta import MONTH

NO_MONTH = "none"
_ROW_GROUP = 2**17
_BATCH_ROWS = 2**15
_MOST_OPEN_FILES = 100
# Each holds a row group in memory, and the engine cannot feed more than a few.
_MOST_ENCODERS = 3
_NO_DAY = np.iinfo(np.int64).min
_ENGINE_ERRORS = {
    "Out of Memory Error": duckdb.OutOfMemoryException,
    "INTERRUPT Error": duckdb.InterruptException,
    "IO Error": duckdb.IOException,
}


def write_by_month(
    db: DuckDBPyConnection, rows: str, time: str, folder: Path, prefix: str, *, threads: int = 1
) -> dict[Path, int]:
    """Writes the query `rows` in its order, and returns how many each new file holds.

    Arrow's writer takes well under half the time of DuckDB's partitioned COPY, and less memory.

    A row is filed under the month of the SQL `time`. Up to `threads` months are encoded at once,
    while the engine makes the next rows.
    """
    day = f"coalesce(CAST(floor(epoch_us({time}) / 864e8) AS BIGINT), CAST({_NO_DAY} AS BIGINT))"
    batches = _batches(db, f"SELECT *, {day} FROM ({rows})")
    count = min(threads, _MOST_ENCODERS)
    with ExitStack() as running:
        encoders = [
            running.enter_context(_Encoder(folder, prefix, _MOST_OPEN_FILES // count))
            for _ in range(count)
        ]
        # A month stays with one encoder, which keeps its rows in order.
        encoder_of = defaultdict[str, _Encoder](itertools.cycle(encoders).__next__)
        writing: deque[Future[None]] = deque()
        for month, group in _row_groups(batches):
            writing.append(encoder_of[month].submit(month, group))
            if len(writing) > count:
                writing.popleft().result()
        for last in writing:
            last.result()
        for encoder in encoders:
            encoder.close()
    return {path: held for encoder in encoders for path, held in encoder.rows.items()}


class _Encoder:
    """A thread that writes row groups to the files of their months."""

    def __init__(self, folder: Path, prefix: str, most_open: int) -> None:
        self._folder, self._prefix, self._most_open = folder, prefix, most_open
        self._thread = ThreadPoolExecutor(1)
        self._open: dict[str, tuple[Path, pa.NativeFile, pq.ParquetWriter]] = {}
        self.rows: dict[Path, int] = {}

    def __enter__(self) -> Self:
        # Ctrl-C while the thread starts would leave it unjoined, so it starts idle.
        self._thread.submit(int).result()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._thread.shutdown(cancel_futures=True)
        finally:
            # Files are still open only after a failure, which another must not hide.
            while self._open:
                with suppress(OSError):
                    self.close()

    def submit(self, month: str, group: pa.Table) -> Future[None]:
        return self._thread.submit(self._write, month, group)

    def close(self, but: int = 0) -> None:
        while len(self._open) > but:
            _, file, writer = self._open.pop(next(iter(self._open)))
            with file:
                writer.close()

    def _write(self, month: str, group: pa.Table) -> None:
        if month not in self._open:
            self._begin(month, group.schema)
        path, _, writer = self._open[month]
        writer.write_table(group, len(group))
        self.rows[path] = self.rows.get(path, 0) + len(group)

    def _begin(self, month: str, schema: pa.Schema) -> None:
        self.close(but=self._most_open - 1)
        path = self._folder / f"{MONTH}={month}" / f"{self._prefix}-{uuid.uuid4()}.parquet"
        path.parent.mkdir(exist_ok=True)
        file = pa.OSFile(str(path), "wb")
        self._open[month] = path, file, _writer(file, schema)


def _writer(file: pa.NativeFile, schema: pa.Schema) -> pq.ParquetWriter:
    """LZ4 takes a third more room than Zstandard, and is quicker both to write and to read."""
    times = [it.name for it in schema if pa.types.is_timestamp(it.type) or it.name == "_progress"]
    leaves = ("", ".list.element", ".key_value.key")
    return pq.ParquetWriter(
        file,
        schema,
        compression="lz4",
        column_encoding=dict.fromkeys(times, "DELTA_BINARY_PACKED"),
        use_dictionary=[name + it for name in schema.names if name not in times for it in leaves],
        # A column with more values than this holds gains little from a dictionary.
        dictionary_pagesize_limit=2**16,
        write_batch_size=2**13,
        store_schema=False,
    )


def _batches(db: DuckDBPyConnection, query: str) -> Iterator[pa.RecordBatch]:
    try:
        yield from db.sql(query).to_arrow_reader(_BATCH_ROWS)
    except OSError as error:
        # Arrow keeps only the words of the engine's errors.
        kind = _ENGINE_ERRORS.get(str(error).partition(":")[0], duckdb.Error)
        raise kind(str(error)) from None


def _row_groups(batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[str, pa.Table]]:
    """Yields rows of one month, in groups that are as large as a bounded memory allows."""
    # The month that has gone longest without new rows comes first.
    waiting: dict[str, pa.Table] = {}
    for batch in batches:
        for month, rows in _by_month(pa.table(batch)):
            group = pa.concat_tables([waiting.pop(month), rows]) if month in waiting else rows
            if len(group) >= _ROW_GROUP:
                yield month, group
            else:
                waiting[month] = group
        while sum(map(len, waiting.values())) > _ROW_GROUP + _BATCH_ROWS:
            month = next(iter(waiting))
            yield month, waiting.pop(month)
    yield from waiting.items()


def _by_month(dated: pa.Table) -> Iterator[tuple[str, pa.Table]]:
    last = dated.num_columns - 1
    days, rows = dated.column(last).to_numpy(), dated.remove_column(last)
    months = days.view("datetime64[D]").astype("datetime64[M]")
    numbers = months.view(np.int64)
    if (numbers[1:] < numbers[:-1]).any():
        order = np.argsort(numbers, kind="stable")
        rows, months, numbers = rows.take(order), months[order], numbers[order]
    _, starts, counts = np.unique(numbers, return_index=True, return_counts=True)
    for start, count in zip(starts, counts, strict=True):
        yield NO_MONTH if np.isnat(months[start]) else str(months[start]), rows.slice(start, count)
