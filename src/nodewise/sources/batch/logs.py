"""Reads the files of one accounting log as a whole, in blocks of lines."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nodewise.sources.base import InputFile, Intake
from nodewise.sources.raw import provided, require_text

Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
_Parsed = TypeVar("_Parsed")
# A file's place in the list, a line number in it, and the text from there.
_Piece = tuple[int, int, bytes]

BLOCK_BYTES = 16 * 2**20
_AHEAD = 2
CUT_SHORT = "it is the last line, and has no line end, so it may be cut short"


@dataclass(frozen=True)
class Block:
    """Whole lines, each with its line end.

    Attributes:
        starts: Where each line starts, and where the last one ends.
        files: Each line's file, as its place in the list.
        lines: Its number in that file.
        is_cut: Whether it is a last line that had no end.
    """

    data: NDArray[np.uint8]
    starts: Ints
    files: Ints
    lines: Ints
    is_cut: Flags

    def find(self, text: str, anchor: int = 0) -> Ints:
        """Returns where a text starts, and then the block's end. `anchor` is its rarest byte."""
        found = np.flatnonzero(self.data[anchor:] == ord(text[anchor]))
        for at, letter in enumerate(text):
            found = found[self.data.take(found + at, mode="clip") == ord(letter)]
        return np.append(found, len(self.data))

    def between(self, offsets: Ints) -> pa.Array:
        """Returns the text from each offset to the next, without a copy."""
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)

    def slices(self, starts: Ints, ends: Ints) -> pa.Array:
        """Returns some pieces of the text, which are in order."""
        edges = np.append(np.column_stack([starts, ends]), len(self.data))
        return self.between(edges).take(np.arange(len(starts)) * 2)


def parsed_blocks(
    intake: Intake, files: Sequence[InputFile], what: str, parse: Callable[[Block], _Parsed]
) -> Iterator[_Parsed]:
    """Yields what `parse` makes of each block, in order. Other threads work a little ahead."""
    with ThreadPoolExecutor(_AHEAD) as pool:
        waiting: deque[Future[_Parsed]] = deque()
        for pieces in _pieces(intake, files, what):
            waiting.append(pool.submit(lambda it: parse(_block(it)), pieces))
            if len(waiting) > _AHEAD:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


def _pieces(intake: Intake, files: Sequence[InputFile], what: str) -> Iterator[list[_Piece]]:
    """Many small files share a block, and so cost no more than one large one."""
    total, done = sum(file.path.stat().st_size for file in files), 0
    pieces: list[_Piece] = []
    for place, file in enumerate(files):
        require_text(file, what)
        with file.path.open("rb") as stream:
            line = 1
            while piece := stream.read(BLOCK_BYTES // 4) + stream.readline():
                pieces.append((place, line, piece))
                line += int(np.count_nonzero(np.frombuffer(piece, np.uint8) == ord("\n")))
                if (held := sum(len(it[2]) for it in pieces)) >= BLOCK_BYTES:
                    yield pieces
                    pieces, done = [], done + held
                    intake.progress(f"Reading {file.name}", done / total)
    if pieces:
        yield pieces


def _block(pieces: Sequence[_Piece]) -> Block:
    places, firsts, texts = zip(*pieces, strict=True)
    cut = np.array([not text.endswith(b"\n") for text in texts])
    whole = [text + b"\n" if is_cut else text for text, is_cut in zip(texts, cut, strict=True)]
    data = np.frombuffer(b"".join(whole), np.uint8)
    starts = np.append(0, np.flatnonzero(data == ord("\n")) + 1)
    ends = starts.searchsorted(np.cumsum([len(text) for text in whole]))
    counts = np.diff(ends, prepend=0)
    is_cut = np.zeros(ends[-1], bool)
    is_cut[ends[cut] - 1] = True
    lines = np.arange(ends[-1]) + np.repeat(np.array(firsts) - ends + counts, counts)
    return Block(data, starts, np.repeat(places, counts), lines, is_cut)


def with_each_distinct(
    table: pa.Table,
    texts: pa.ChunkedArray,
    read: Callable[[str], Mapping[str, Any]],
    types: Mapping[str, pa.DataType],
) -> pa.Table:
    """Adds the columns that `read` makes of each row's text. Many jobs ask for the same."""
    kinds = texts.combine_chunks().fill_null("").dictionary_encode()
    rows = pa.array(list(map(read, kinds.dictionary.to_pylist())), pa.struct(types.items()))
    for name in types:
        table = table.append_column(name, rows.field(name).take(kinds.indices))
    return table


def first_problem(problems: Mapping[str, Flags]) -> pa.Array:
    """Returns the first problem that each row has, or null."""
    first = np.select(list(problems.values()), range(len(problems)), -1)
    return pa.array(list(problems)).take(pa.array(first, mask=first < 0))


def append(
    intake: Intake, table: str, rows: pa.Table, query: Callable[[str], str] = "FROM {}".format
) -> None:
    """Adds the result of a query over `rows` to a temporary table, which it makes if need be."""
    with provided(intake, rows) as name:
        try:
            intake.db.execute(f"INSERT INTO {table} {query(name)}")
        except duckdb.CatalogException:
            intake.db.execute(f"CREATE TEMP TABLE {table} AS {query(name)}")


def add_jobs(
    intake: Intake, files: Sequence[InputFile], query: str, kept_from: Sequence[int] = ()
) -> None:
    """Hands over the jobs of all the files. A day on which none ended is no fault.

    `kept_from` has the file of each record that is kept for a later load.
    """
    used = intake.db.execute(f"SELECT DISTINCT _file FROM ({query})").fetchall()
    intake.add("jobs", files, query)
    for place in sorted(set(range(len(files))) - {place for (place,) in used}):
        if place in kept_from:
            intake.count(files[place], kept_from.count(place))
        else:
            intake.skip(files[place], "no job ended in it.")
