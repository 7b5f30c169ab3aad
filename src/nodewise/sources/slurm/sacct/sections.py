"""Reads a file in pieces that each have one layout and end between two records."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from nodewise.sources.base import InputFile, Intake, ReadOptions
from nodewise.sources.slurm.accounting.arrays import Rows
from nodewise.sources.slurm.sacct.grid import find_blanks
from nodewise.sources.slurm.sacct.layout import Layout, Opening, header_layout

# Large enough to hide the fixed cost of parsing a piece. Each thread holds a few times this.
CHUNK_BYTES = 16 * 2**20
_MOST_LINES_SEARCHED = 2_000
_MOST_BYTES_SEARCHED = 4 * 2**20
_BYTES_BEFORE_A_NUMBER, _FEW_LINES = 200, 100
_NUMBER = re.compile(rb"[0-9]{2}")
_TITLE = re.compile(rb"[^\n|;\t]*[A-Za-z] [^\n|;\t]*|")


@dataclass(frozen=True)
class Section:
    """Whole lines of a file, each with its line end, and without headers.

    Attributes:
        layout: How they are divided.
        data: The lines.
        first_line: The number of the first in the file.
        blanks: What `find_blanks` gives for them, if that is at hand.
    """

    layout: Layout
    data: bytes
    first_line: int
    blanks: tuple[Rows, Rows] | None = None


def read_sections(file: InputFile, opening: Opening, intake: Intake) -> Iterator[Section]:
    """Yields the file's records in order, and reports progress."""
    layout, line = opening.layout, opening.skipped_lines + 1
    size = file.path.stat().st_size
    with file.path.open("rb") as stream:
        for _ in range(opening.skipped_lines):
            stream.readline()
        while (start := stream.tell()) < size:
            intake.progress(f"Reading {file.name}", start / size)
            end = (
                size
                if start + CHUNK_BYTES >= size
                else _cut_after(start + CHUNK_BYTES, stream, layout)
            )
            stream.seek(start)
            if not (data := stream.read(end - start)):
                return
            data = data if data.endswith(b"\n") else data + b"\n"
            line_ends, spaces = find_blanks(data)
            whole = Section(layout, data, line, (line_ends, spaces))
            for section in _split_at_headers(whole, line_ends, intake.options):
                layout = section.layout
                yield section
            line += len(line_ends)


def _cut_after(position: int, stream: BinaryIO, layout: Layout) -> int:
    """Returns where the second of two whole records in a row starts, so as to cut no record.

    It prefers a job to a step, which would be parted from its job.
    """
    stream.seek(position)
    first = start = position + len(stream.readline())
    at_a_step, follows_whole = None, False
    for _ in range(_MOST_LINES_SEARCHED):
        if not (line := stream.readline()):
            return start
        is_whole = layout.is_whole(line.rstrip(b"\n")) and bool(re.search(rb"[0-9]", line))
        if is_whole and follows_whole:
            if not _is_step(line, layout):
                return start
            at_a_step = at_a_step or start
        start, follows_whole = start + len(line), is_whole
        if start > first + _MOST_BYTES_SEARCHED:
            break
    return at_a_step or first


def _is_step(record: bytes, layout: Layout) -> bool:
    if layout.spans:
        return b"." in record[slice(*layout.spans[layout.id_index])]
    return b"." in record.split(layout.delimiter.encode())[layout.id_index]


def _split_at_headers(whole: Section, line_ends: Rows, options: ReadOptions) -> Iterator[Section]:
    """Blanks each header and the title above it, and starts a section where the layout changes."""
    data, layout, line = whole.data, whole.layout, whole.first_line
    parts: list[bytes] = []
    done = 0
    for start, end, found in _headers(data, line_ends, options):
        while start > done and layout.shapes[-1].holds is not None:
            above = data.rfind(b"\n", 0, start - 1) + 1
            text = data[above : start - 1]
            if len(text) > 200 or layout.is_whole(text) or not _TITLE.fullmatch(text):
                break
            start = above
        parts += [data[done:start], b"\n" * data.count(b"\n", start, end)]
        done = end
        if found != layout:
            section = Section(layout, b"".join(parts), line)
            yield section
            layout, line, parts = found, line + section.data.count(b"\n"), []
    yield Section(layout, b"".join([*parts, data[done:]]), line) if done else whole


def _headers(
    data: bytes, line_ends: Rows, options: ReadOptions
) -> Iterator[tuple[int, int, Layout]]:
    """Yields where each header starts and ends, with its layout."""
    labels = {b"jobid", b"job id", *(label.lower().encode() for label in options.mapping if label)}
    seen: dict[tuple[str, str], Layout | None] = {}
    for start, end in _without_numbers(data, line_ends):
        line = data[start:end].lower()
        if b"=" in line or not any(label in line for label in labels):
            continue
        after = data.find(b"\n", end) + 1 or end
        header = data[start : end - 1].decode(errors="replace")
        ruler = (
            data[end : after - 1].decode(errors="replace") if data[end : end + 1] == b"-" else ""
        )
        if (header, ruler) not in seen:
            seen[header, ruler] = header_layout(header, ruler, options)
        if (layout := seen[header, ruler]) and len(layout.names) > 1:
            yield start, after if layout.spans else end, layout


def _without_numbers(data: bytes, line_ends: Rows) -> Iterator[tuple[int, int]]:
    """Yields where each line without two digits in a row starts and ends. A header has none."""
    codes = np.frombuffer(data, np.uint8)
    starts = np.concatenate([[0], line_ends[:-1] + 1])
    ends, after_digit = line_ends + 1, np.zeros(len(starts), bool)
    # A record shows a number early, so the search soon has few lines left.
    for offset in range(_BYTES_BEFORE_A_NUMBER):
        if len(starts) < _FEW_LINES:
            break
        is_digit = codes[np.minimum(starts + offset, ends - 1)] - np.uint8(ord("0")) < 10
        left = ~(is_digit & after_digit)
        starts, ends, after_digit = starts[left], ends[left], is_digit[left]
    for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
        if not _NUMBER.search(data, start, end):
            yield start, end
