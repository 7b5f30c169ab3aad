"""Finds a table's header from the first bytes of its file."""

import json
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from nodewise.sources.base import InputFile, ReadOptions
from nodewise.sources.tables.cells import split_cells

DELIMITERS = (",", "\t", ";", "|")
MAX_COLUMNS = 2_000

_MAX_LINES_ABOVE = 60
_MAX_HEADER_CHARS = 50_000
_JSON_START = re.compile(r'\A(?:\s*(?:```|#|//)[^\n]*\n)*\s*(\[\s*)?(?=\{\s*")')
_UNIT = re.compile(
    r"[(\[]?(|-|%|s|sec|seconds|min|minutes|h|hours|bytes|[kmgt]i?b|utc|count|units?)[)\]]?", re.I
)

Knows = Callable[[str], bool]


@dataclass(frozen=True)
class Layout:
    """How a table lies in its file.

    Attributes:
        kind: How its rows are written.
        names: Its columns as the file, or else the caller, spells them.
        delimiter: What separates the cells of delimited text.
        lines_above: The lines before the first row, the header among them.
    """

    kind: Literal["delimited", "parquet", "json_lines", "json_array"]
    names: tuple[str, ...]
    delimiter: str = ""
    lines_above: int = 0


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """Returns a name without its case and punctuation: `Job ID` and `job_id` are `jobid`."""
    plain = unicodedata.normalize("NFKC", name).casefold().replace("%", "percent")
    return re.sub(r"[\W_]+", "", plain)


def find_layout(file: InputFile, options: ReadOptions, knows: Knows) -> Layout | None:
    """Returns the layout of a CSV, TSV, Parquet or JSON table, or None if it is not one.

    Args:
        file: The file. A workbook's sheets arrive as CSV.
        options: Gives the columns of a file without a header.
        knows: Whether a column's name means anything to the caller. The header is the line with
            the most such names, so titles above it do no harm.
    """
    if not file.is_text:
        return _parquet(file)
    head = file.head.decode(errors="replace")
    if start := _JSON_START.match(head):
        return _json(file, head, start)
    lines = file.head_lines[:_MAX_LINES_ABOVE]
    if options.columns:
        return _headerless(lines, tuple(options.columns))
    return _with_header(lines, lambda name: knows(name) or _is_mapped(name, options))


def _is_mapped(name: str, options: ReadOptions) -> bool:
    return any(name_key(name) == name_key(theirs) for theirs in options.mapping)


def _parquet(file: InputFile) -> Layout | None:
    if not file.head.startswith(b"PAR1"):
        return None
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with file.path.open("rb") as stream:
            return Layout("parquet", tuple(pq.read_schema(stream).names))
    except (pa.ArrowException, OSError, ValueError):
        return None


def _json(file: InputFile, head: str, start: re.Match[str]) -> Layout | None:
    names: dict[str, None] = {}
    decoder, spans_lines = json.JSONDecoder(), None
    for opening in list(re.finditer(r'(?:^|[,\[])\s{0,80}(\{)\s*"', head, re.M))[:20]:
        try:
            row, end = decoder.raw_decode(head, opening.start(1))
        except (ValueError, RecursionError):
            continue
        if spans_lines is None:
            spans_lines = "\n" in head[opening.start(1) : end]
        names |= dict.fromkeys(row)
    # One object that wraps the rows is some other format, such as Slurm's.
    if not names or re.match(r'\{\s*"[^"]*"\s*:\s*(\{|\[\s*\{)', head[start.end() :]):
        return None
    kind: Literal["json_lines", "json_array"] = (
        "json_array" if start[1] or spans_lines else "json_lines"
    )
    return Layout(
        kind, tuple(names), lines_above=head.count("\n", 0, start.start(start.lastindex or 0))
    )


def _with_header(lines: list[str], knows: Knows) -> Layout | None:
    best, best_score = None, 0
    for number, line in enumerate(lines, 1):
        if len(line) > _MAX_HEADER_CHARS:
            continue
        for delimiter in [mark for mark in DELIMITERS if mark in line] or [","]:
            names = [cell.strip() for cell in split_cells(line, delimiter) or ()]
            score = len({name_key(name) for name in names if name and knows(name)})
            if score > best_score and len(names) <= MAX_COLUMNS:
                best, best_score = Layout("delimited", tuple(names), delimiter, number), score
    return best and _with_units(best, lines)


def _with_units(layout: Layout, lines: list[str]) -> Layout:
    """Joins a row of units under the header to the names."""
    below = "".join(lines[layout.lines_above : layout.lines_above + 1])
    units = [cell.strip() for cell in split_cells(below, layout.delimiter) or ()]
    if len(units) != len(layout.names) or not all(map(_UNIT.fullmatch, units)):
        return layout
    names = (
        f"{name} ({unit.strip('()[]')})" if name_key(unit) else name
        for name, unit in zip(layout.names, units, strict=True)
    )
    return Layout("delimited", tuple(names), layout.delimiter, layout.lines_above + 1)


def _headerless(lines: list[str], names: tuple[str, ...]) -> Layout:
    def fit(delimiter: str) -> tuple[int, int]:
        widths = [len(split_cells(line, delimiter) or ()) for line in lines]
        return widths.count(len(names)), sum(widths)

    return Layout("delimited", names, max(DELIMITERS, key=fit))
