"""Splits delimited text into cells. Only the lines that need repair are seen one by one."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nodewise.sources.slurm.accounting.cells import USED_COLUMNS, cells_of
from nodewise.sources.slurm.accounting.records import Records
from nodewise.sources.slurm.sacct.columns import CUT, Shape
from nodewise.sources.slurm.sacct.doubts import Doubts
from nodewise.sources.slurm.sacct.layout import TABLE_DELIMITERS, Layout
from nodewise.sources.slurm.sacct.repair import Repairer
from nodewise.sources.slurm.sacct.sections import Section

_Positions = NDArray[np.intp]
_CUT = CUT.encode()
_QUOTED = re.compile(rb'(?<![^\0\n]) ?"((?:[^"]|""){0,100000}+)"(?=[\0\n])')


class _Grid:
    """Where the delimiters and line ends of a section are."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        codes = np.frombuffer(data, np.uint8)
        marks = np.flatnonzero(codes <= ord("\n"))
        found = codes[marks]
        is_line_end = found == ord("\n")
        is_end = is_line_end | (found == 0)
        # A first end just before the data lets every cell start after an end.
        self._ends = np.concatenate([[-1], marks[is_end]], dtype=np.int32)
        self.last = np.flatnonzero(is_line_end[is_end]) + 1
        self.first = np.concatenate([[1], self.last[:-1] + 1])

    def text(self, first: _Positions, last: _Positions) -> pa.Array:
        """Returns the text from each `first` cell to its `last`, or null where that is empty."""
        offsets = np.zeros(2 * len(first) + 1, np.int32)
        offsets[1::2], offsets[2::2] = self._ends[first - 1] + 1, self._ends[last]
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self._data)]
        gaps_and_cells = pa.Array.from_buffers(pa.string(), 2 * len(first), buffers)
        wanted = np.arange(1, 2 * len(first), 2)
        return gaps_and_cells.take(pa.array(wanted, mask=offsets[1::2] == offsets[2::2]))

    def line(self, number: int) -> str:
        """Returns one line."""
        start, end = self._ends[self.first[number] - 1] + 1, self._ends[self.last[number]]
        return self._data[start:end].decode()


def read_delimited(section: Section, records: Records, doubts: Doubts) -> None:
    """Gives the records of a section to `records`."""
    layout = section.layout
    if not section.data:
        return
    grid = _Grid(_with_cuts(section.data, layout))
    spare = grid.last - grid.first + 1 - len(layout.names)
    wide = _wide_columns(grid, spare, layout)
    is_plain = (spare == 0) | (wide >= 0)
    exact = np.flatnonzero(spare == 0)
    ids = grid.first[exact] + layout.id_index
    is_plain[exact] = _matches(grid.text(ids, ids), layout.shapes[layout.id_index].pattern)

    repairs = Repairer(layout, grid.line, len(spare)).repair(np.flatnonzero(~is_plain).tolist())
    is_plain[list(repairs.replaced)] = False
    plain = np.flatnonzero(is_plain)
    table = _plain_cells(grid, grid.first[plain], spare[plain], wide[plain], layout)
    table = table.append_column("_line", pa.array(plain + section.first_line, pa.int64()))
    if repairs.records:
        rows = ((section.first_line + n, found.cells) for n, found in repairs.records.items())
        table = pa.concat_tables([table, cells_of(layout.names, rows)]).sort_by("_line")
    records.add(_trimmed(table, layout))
    for number, reason in repairs.rejects.items():
        records.reject(section.first_line + number, reason)
    doubts.ambiguous += [
        section.first_line + number
        for number, found in repairs.records.items()
        if found.is_ambiguous
    ]
    # Scripts in SubmitLine often have several lines, and none of them is stored.
    if layout.names[-1] != "SubmitLine":
        doubts.joined += [section.first_line + number for number in repairs.joined]


def _plain_cells(
    grid: _Grid, first: _Positions, spare: _Positions, wide: _Positions, layout: Layout
) -> pa.Table:
    """Returns the used cells of lines whose `spare` delimiters are all in their `wide` column."""
    columns = {}
    position, wide_columns = first, set(np.unique(wide[spare > 0]))
    for index, name in enumerate(layout.names):
        last = position + spare * (wide == index) if index in wide_columns else position
        if name in USED_COLUMNS:
            columns[name] = grid.text(position, last)
            if index in wide_columns:
                columns[name] = pc.replace_substring(columns[name], CUT, layout.delimiter)
        position = last + 1
    return pa.table(columns)


def _with_cuts(data: bytes, layout: Layout) -> bytes:
    """Returns valid UTF-8 in which `CUT` stands for the delimiter, and quotes are undone."""
    delimiter = layout.delimiter.encode()
    if not data.isascii():
        data = data.decode(errors="replace").encode()
    data = data.replace(_CUT, "\ufffd".encode()).replace(delimiter, _CUT)
    if not (layout.is_quoted or layout.delimiter in TABLE_DELIMITERS) or b'"' not in data:
        return data

    def unquoted(found: re.Match[bytes]) -> bytes:
        inner = found[1]
        # Two stray quotes must not make one cell of the records between them.
        if b"\n" in inner and inner.count(_CUT) >= len(layout.names) - 1:
            return found[0]
        if layout.is_quoted or layout.delimiter == "," or re.search(rb'[\0\n",;]', inner):
            return inner.replace(_CUT, delimiter).replace(b'""', b'"')
        return found[0]

    return _QUOTED.sub(unquoted, data)


def _wide_columns(grid: _Grid, spare: _Positions, layout: Layout) -> _Positions:
    """Returns the column that holds all the spare delimiters of each line, if just one can."""
    wide = np.full(len(spare), -1)
    overfull = np.flatnonzero(spare > 0)
    if not len(overfull) or layout.delimiter == ",":
        return wide
    lines = grid.text(grid.first[overfull], grid.last[overfull])
    usual = [shape.usual if shape.holds is None else shape.pattern for shape in layout.shapes]
    choices = np.zeros(len(overfull), int)
    for index, shape in enumerate(layout.shapes):
        if shape.can_hold(layout.delimiter) and not shape.rarely_split:
            cells = [*usual[:index], _split_pattern(shape), *usual[index + 1 :]]
            fits = _matches(lines, r"\x00".join(f"(?:{cell})" for cell in cells))
            wide[overfull[fits]] = index
            choices += fits
    wide[overfull[choices != 1]] = -1
    return wide


def _split_pattern(shape: Shape) -> str:
    part = r"[^\x00]+" if shape.holds is None else r"[^\x00=]+"
    return rf"{part}(?:\x00{part})+"


def _matches(texts: pa.Array, pattern: str) -> NDArray[np.bool_]:
    found = pc.match_substring_regex(texts, f"^(?:{pattern})$").fill_null(False)
    return np.asarray(found.to_numpy(zero_copy_only=False))


def _trimmed(table: pa.Table, layout: Layout) -> pa.Table:
    """Drops spaces around typed values, and around free text too if the header had them."""
    for name, shape in zip(layout.names, layout.shapes, strict=True):
        if name in USED_COLUMNS and (layout.is_padded or shape.holds is not None):
            cells = pc.ascii_trim_whitespace(table[name])
            if not cells.equals(table[name]):
                cells = pc.if_else(pc.equal(cells, ""), None, cells)
                table = table.set_column(table.column_names.index(name), name, cells)
    return table
