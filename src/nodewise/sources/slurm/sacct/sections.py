"""Reads a file in pieces that each have one layout and end between two records."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import BinaryIO

import numpy as np

from nodewise.domain.errors import InputError
from nodewise.domain.sacct_fields import KINDS
from nodewise.sources.base import InputFile, Intake, ReadOptions
from nodewise.sources.slurm.accounting.arrays import Rows
from nodewise.sources.slurm.accounting.cells import USED_COLUMNS
from nodewise.sources.slurm.accounting.records import Records
from nodewise.sources.slurm.sacct.grid import find_blanks
from nodewise.sources.slurm.sacct.layout import Layout, Opening, header_layout

# Large enough to hide the fixed cost of parsing a piece. Each thread holds a few times this.
CHUNK_BYTES = 16 * 2**20
_MOST_LINES_SEARCHED = 2_000
_MOST_BYTES_SEARCHED = 4 * 2**20
_BYTES_BEFORE_A_NUMBER, _FEW_LINES = 200, 100
# More than a user's text in one record is likely to take.
_TEXT_BYTES = 2**17
_NUMBER = re.compile(rb"[0-9]{2}")
_SEALED_HEADER = b"JobID"
_TITLE = re.compile(rb"[^\n|;\t]*[A-Za-z] [^\n|;\t]*|")

_CUT_SHORT = "the file ends inside it: copy the file again, or end the line if it is whole"
# The values that are not the start of a longer one. A part of a state is rejected anyway.
_WHOLE_VALUE = {
    "state": ".+",
    "exit code": "[0-9]+:0+|0:(?:[7-9]|[0-9]{2,})",
    "time": "Unknown|None|[0-9]{10}|.*:[0-9]{2}:[0-9]{2}(?:[+-][0-9]{4})?",
    "duration": r"UNLIMITED|Partition_Limit|.*:[0-9]{2}[:.][0-9]{2,}",
}


@dataclass(frozen=True)
class Section:
    """Whole lines of a file, each with its line end, and without headers.

    `blanks` is what `find_blanks` gives for them, if that is at hand. `is_unended` says that they
    end the file, which lacked the last line end.
    """

    layout: Layout
    data: bytes
    first_line: int
    blanks: tuple[Rows, Rows] | None = None
    is_unended: bool = False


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
            is_unended = not data.endswith(b"\n")
            data = data + b"\n" if is_unended else data
            line_ends, spaces = find_blanks(data)
            whole = Section(layout, data, line, (line_ends, spaces))
            *earlier, last = _split_at_headers(whole, line_ends, file, intake.options)
            yield from earlier
            layout, line = last.layout, line + len(line_ends)
            if layout.is_sealed and (rest := _rest_of_record(last, stream)):
                is_unended = not rest.endswith(b"\n")
                last = Section(layout, last.data + rest + b"\n" * is_unended, last.first_line)
                line += rest.count(b"\n")
            yield replace(last, is_unended=is_unended)


def _rest_of_record(section: Section, stream: BinaryIO) -> bytes:
    """Reads on to the end of a sealed record that the section ends inside."""
    data, layout = section.data, section.layout
    delimiter, end = layout.delimiter.encode(), len(data)
    while end and not layout.is_whole(data[(start := data.rfind(b"\n", 0, end - 1) + 1) : end]):
        end = start
    missing = -data.count(delimiter, end) % (len(layout.names) - 1)
    rest = bytearray()
    while missing > 0 and len(rest) < _MOST_BYTES_SEARCHED and (line := stream.readline()):
        rest += line
        missing -= line.count(delimiter)
    return bytes(rest)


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
            if b"." not in layout.id_in(line):
                return start
            at_a_step = at_a_step or start
        start, follows_whole = start + len(line), is_whole
        if start > first + _MOST_BYTES_SEARCHED:
            break
    return at_a_step or first


def _split_at_headers(
    whole: Section, line_ends: Rows, file: InputFile, options: ReadOptions
) -> Iterator[Section]:
    """Blanks each header and the title above it, and starts a section where the layout changes."""
    data, layout, line = whole.data, whole.layout, whole.first_line
    parts: list[bytes] = []
    done = 0
    for start, end, found in _headers(whole, line_ends, options):
        if found != layout and _goes_on(layout, data[end : end + _TEXT_BYTES], options):
            number = whole.first_line + int(line_ends.searchsorted(start))
            raise InputError(
                f"Line {number} of {file.name} is a header, but rows below it fit the header "
                "before, so it may be part of a job's name. If it is, delete it; otherwise split "
                "the file there."
            )
        while start > done and not layout.shapes[-1].is_free:
            above = data.rfind(b"\n", 0, start - 1) + 1
            text = data[above : start - 1]
            is_record = layout.is_whole(text) or (layout.is_sealed and text.endswith(b">"))
            if len(text) > 200 or is_record or not _TITLE.fullmatch(text):
                break
            start = above
        parts += [data[done:start], b"\n" * data.count(b"\n", start, end)]
        done = end
        if found != layout:
            section = Section(layout, b"".join(parts), line)
            yield section
            layout, line, parts = found, line + section.data.count(b"\n"), []
    yield Section(layout, b"".join([*parts, data[done:]]), line) if done else whole


def _goes_on(layout: Layout, below: bytes, options: ReadOptions) -> bool:
    """Returns whether records of a layout with free text follow another layout's header."""
    if layout.spans or layout.is_sealed or not any(s.is_free for s in layout.shapes):
        return False
    for line in below.decode(errors="replace").split("\n")[:-1]:
        cells = line.split(layout.delimiter)
        if layout.fits(cells):
            return True
        if len(cells) == len(layout.names) and header_layout(line, "", options) == layout:
            break
    return False


def _headers(
    whole: Section, line_ends: Rows, options: ReadOptions
) -> Iterator[tuple[int, int, Layout]]:
    """Yields where each header starts and ends, with its layout."""
    data, current = whole.data, whole.layout
    labels = {b"jobid", b"job id", *(label.lower().encode() for label in options.mapping if label)}
    seen: dict[tuple[str, str], Layout | None] = {}
    counted_to = delimiters = 0
    for start, end in _possible_headers(data, line_ends):
        line = data[start:end].lower()
        if b"=" in line or not any(label in line for label in labels):
            continue
        if current.is_sealed:
            delimiters += data.count(current.delimiter.encode(), counted_to, start)
            counted_to = start
            if delimiters % (len(current.names) - 1):
                # It is inside a record, so a user wrote it.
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
            current, counted_to, delimiters = layout, end, 0


def _possible_headers(data: bytes, line_ends: Rows) -> Iterator[tuple[int, int]]:
    """Yields where such lines start and end. Only a random delimiter puts a number in a header."""
    codes = np.frombuffer(data, np.uint8)
    starts = np.concatenate([[0], line_ends[:-1] + 1])
    ends, after_digit = line_ends + 1, np.zeros(len(starts), bool)
    maybe_sealed = np.flatnonzero(codes[starts] == _SEALED_HEADER[0])
    # A record shows a number early, so the search soon has few lines left.
    for offset in range(_BYTES_BEFORE_A_NUMBER):
        if len(starts) < _FEW_LINES:
            break
        is_digit = codes[np.minimum(starts + offset, ends - 1)] - np.uint8(ord("0")) < 10
        left = ~(is_digit & after_digit)
        starts, ends, after_digit = starts[left], ends[left], is_digit[left]
    for line in np.union1d(line_ends.searchsorted(starts), maybe_sealed).tolist():
        start, end = int(line_ends[line - 1]) + 1 if line else 0, int(line_ends[line]) + 1
        if data.startswith(_SEALED_HEADER, start) or not _NUMBER.search(data, start, end):
            yield start, end


def without_cut_record(section: Section, records: Records) -> Section:
    """Returns the section that ends a file in mid-line, less a record that may lack its end.

    sacct always prints the last line end, so such a file may be cut.
    """
    layout, data = section.layout, section.data
    start = data.rfind(b"\n", 0, -1) + 1
    line = data[start:-1]
    if layout.is_sealed and (line.endswith(layout.delimiter.encode()) or not line[:1].isdigit()):
        return section
    if not _starts_record(line, layout) or _ends_record(line, layout):
        return section
    number = section.first_line + data.count(b"\n") - 1
    if layout.is_whole(line) and layout.shapes[-1].is_free:
        records.note(
            f"The last line ({number}) has no line end. If the file was cut short there, copy it "
            "again: that job's name is not whole, and later jobs are missing."
        )
        return section
    records.reject(number, _CUT_SHORT)
    return replace(section, data=data[:start], blanks=None)


def _starts_record(line: bytes, layout: Layout) -> bool:
    if not layout.spans and (layout.is_whole(line) or layout.delimiter.encode() not in line):
        return layout.is_whole(line)
    return layout.is_id(layout.id_in(line).decode(errors="replace"))


def _ends_record(line: bytes, layout: Layout) -> bool:
    """Returns whether nothing that is read can be missing from the line's end."""
    if layout.spans or not layout.is_whole(line):
        return layout.is_whole(line)
    name = layout.names[-1]
    if name not in USED_COLUMNS or (line.endswith(b'"') and line.count(b'"') % 2 == 0):
        return True
    cell = line.decode(errors="replace").rpartition(layout.delimiter)[2]
    return KINDS[name] in _WHOLE_VALUE and bool(
        re.fullmatch(_WHOLE_VALUE[KINDS[name]], cell.strip())
    )
