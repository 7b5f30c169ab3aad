"""Splits delimited text into cells. Only the lines that need repair are seen one by one."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodewise.domain.errors import InputError
from nodewise.sources.slurm.accounting.arrays import Flags, Rows
from nodewise.sources.slurm.accounting.cells import USED_COLUMNS, Cells
from nodewise.sources.slurm.accounting.records import Records
from nodewise.sources.slurm.accounting.texts import Texts
from nodewise.sources.slurm.sacct.columns import CUT, Shape
from nodewise.sources.slurm.sacct.grid import Grid
from nodewise.sources.slurm.sacct.layout import TABLE_DELIMITERS, Layout
from nodewise.sources.slurm.sacct.parse_warnings import ParseWarnings
from nodewise.sources.slurm.sacct.repair import Repairs
from nodewise.sources.slurm.sacct.sections import Section

_CUT = CUT.encode()
_QUOTED = re.compile(rb'(?<![^\0\n]) ?"((?:[^"]|""){0,100000}+)"(?=[\0\n])')


def delimited_cells(
    section: Section, file_name: str, records: Records, warnings: ParseWarnings
) -> Cells:
    """Returns the records of a section, and gives `records` its bad lines."""
    layout = section.layout
    grid = _grid(section)
    spare = grid.last - grid.first + 1 - len(layout.names)
    wide = _wide_columns(grid, spare, layout)
    is_plain = (spare == 0) | (wide >= 0)
    exact = np.flatnonzero(spare == 0)
    ids = grid.first[exact] + layout.id_index
    is_plain[exact] = _matches(grid.texts(ids, ids), layout.shapes[layout.id_index].pattern)

    repairs = Repairs(layout, grid, np.flatnonzero(~is_plain).tolist())
    if repairs.doubtful:
        opened, inside = (section.first_line + number for number in repairs.doubtful)
        raise InputError(
            f"Line {opened} of {file_name} stops inside a job's name or other free text, so line "
            f"{inside} may be more of that text rather than a job. Delete the lines of that "
            "record, or dump the jobs again with the command in nodewise's README."
        )
    is_plain[list(repairs.starts)] = False
    plain = np.flatnonzero(is_plain)
    cells = _plain_cells(grid, plain, spare[plain], wide[plain], section)
    if repairs.records:
        rows = (
            (section.first_line + number, [_unquoted(cell, layout) for cell in found.cells])
            for number, found in repairs.records.items()
        )
        both = [cells.table(), Cells.of_rows(layout.names, rows).table()]
        cells = Cells.of_table(pa.concat_tables(both).sort_by("_line"))
    for number, reason in repairs.rejects.items():
        records.reject(section.first_line + number, reason)
    warnings.ambiguous += [
        section.first_line + number
        for number, found in repairs.records.items()
        if found.is_ambiguous
    ]
    # Scripts in SubmitLine often have several lines, and none of them is stored.
    if layout.names[-1] != "SubmitLine":
        warnings.joined += [section.first_line + number for number in repairs.joined]
    return _trimmed(cells, layout) if repairs.records or grid.has_padding else cells


def _is_csv(layout: Layout) -> bool:
    return layout.is_quoted or layout.delimiter in TABLE_DELIMITERS


def _unquoted(cell: str | None, layout: Layout) -> str | None:
    """A CSV writer quotes a line break, whatever the delimiter."""
    if cell and "\n" in cell and not _is_csv(layout) and re.fullmatch(r'"(?:[^"]|"")*+"', cell):
        return cell[1:-1].replace('""', '"')
    return cell


def _plain_cells(grid: Grid, lines: Rows, spare: Rows, wide: Rows, section: Section) -> Cells:
    """Returns the used cells of lines whose `spare` delimiters are all in their `wide` column."""
    layout, line_starts = section.layout, grid.first[lines]
    bounds = None if spare.any() else grid.bounds(lines, len(layout.names))

    def find(name: str, rows: Rows) -> Texts:
        index = layout.names.index(name)
        if bounds is not None:
            return grid.between(bounds[index].take(rows), bounds[index + 1].take(rows))
        place, more, column = line_starts[rows] + index, spare[rows], wide[rows]
        texts = grid.texts(place + more * (column < index), place + more * (column <= index))
        if grid.mark == layout.delimiter or index not in column:
            return texts
        return Texts.of(pc.replace_substring(texts.arrow, grid.mark, layout.delimiter))

    return Cells(
        [name for name in layout.names if name in USED_COLUMNS], lines + section.first_line, find
    )


def _grid(section: Section) -> Grid:
    """Returns valid UTF-8 in which one byte stands for the delimiter, and quotes are undone."""
    data, layout = section.data, section.layout
    delimiter = layout.delimiter.encode()
    if not data.isascii():
        data = data.decode(errors="replace").encode()
    if _CUT in data:
        data = data.replace(_CUT, "\ufffd".encode())
    has_quotes = _is_csv(layout) and b'"' in data
    if len(delimiter) == 1 and not has_quotes:
        return Grid(data, layout.delimiter, section.blanks if data is section.data else None)
    data = data.replace(delimiter, _CUT)

    def unquoted(found: re.Match[bytes]) -> bytes:
        inner = found[1]
        # Two stray quotes must not make one cell of the records between them.
        if b"\n" in inner and inner.count(_CUT) >= len(layout.names) - 1:
            return found[0]
        if layout.is_quoted or layout.delimiter == "," or re.search(rb'[\0\n",;]', inner):
            return inner.replace(_CUT, delimiter).replace(b'""', b'"')
        return found[0]

    return Grid(_QUOTED.sub(unquoted, data) if has_quotes else data, CUT)


def _wide_columns(grid: Grid, spare: Rows, layout: Layout) -> Rows:
    """Returns the column that holds all the spare delimiters of each line, if just one can."""
    wide = np.full(len(spare), -1)
    overfull = np.flatnonzero(spare > 0)
    if not len(overfull) or layout.delimiter == ",":
        return wide
    whole = grid.texts(grid.first[overfull], grid.last[overfull]).arrow
    lines = Texts.of(pc.replace_substring(whole, grid.mark, CUT))
    usual = [shape.usual if shape.is_free else shape.pattern for shape in layout.shapes]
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
    part = r"[^\x00]+" if shape.is_free else r"[^\x00=]+"
    return rf"{part}(?:\x00{part})+"


def _matches(texts: Texts, pattern: str) -> Flags:
    return texts.matches(f"^(?:{pattern})$")


def _trimmed(cells: Cells, layout: Layout) -> Cells:
    """Drops spaces around typed values, and around free text too if the header had them."""

    def find(name: str, rows: Rows) -> Texts:
        texts = cells[name][rows]
        if layout.is_padded or not layout.shapes[layout.names.index(name)].is_free:
            return Texts.of(pc.ascii_trim_whitespace(texts.arrow))
        return texts

    return Cells(cells.names, cells.lines, find)
