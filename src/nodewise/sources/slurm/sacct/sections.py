"""Reads a file in pieces that each have one layout and end between two records."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from nodewise.sources.base import InputFile, Intake, ReadOptions
from nodewise.sources.slurm.sacct.layout import Layout, Opening, header_layout

# Small enough to stay in the processor's cache while each column is picked out.
CHUNK_BYTES = 4 * 2**20
_MOST_LINES_CARRIED = 2_000
_MOST_BYTES_CARRIED = 4 * 2**20
_TITLE = re.compile(rb"[^\n|;\t]*[A-Za-z] [^\n|;\t]*|")


@dataclass(frozen=True)
class Section:
    """Whole lines of a file, each with its line end, and without headers."""

    layout: Layout
    data: bytes
    first_line: int


def read_sections(file: InputFile, opening: Opening, intake: Intake) -> Iterator[Section]:
    """Yields the file's records in order, and reports progress."""
    layout, line, carried = opening.layout, opening.skipped_lines + 1, b""
    size = max(file.path.stat().st_size, 1)
    with file.path.open("rb") as stream:
        for _ in range(opening.skipped_lines):
            stream.readline()
        while True:
            intake.progress(f"Reading {file.name}", stream.tell() / size)
            more = stream.read(CHUNK_BYTES)
            data = carried + more
            if len(more) == CHUNK_BYTES:
                cut = _last_record_start(data, layout)
                data, carried = data[:cut], data[cut:]
            elif not data.endswith(b"\n"):
                data += b"\n"
            for section in _split_at_headers(Section(layout, data, line), intake.options):
                layout = section.layout
                yield section
            if len(more) < CHUNK_BYTES:
                return
            line += data.count(b"\n")


def _last_record_start(data: bytes, layout: Layout) -> int:
    """Returns where the last of two whole records in a row starts, so as to cut no record."""
    last = end = data.rfind(b"\n")
    later_start = None
    for _ in range(_MOST_LINES_CARRIED):
        if end < max(0, last - _MOST_BYTES_CARRIED):
            break
        start = data.rfind(b"\n", 0, end) + 1
        line = data[start:end]
        is_whole = layout.is_whole(line) and bool(re.search(rb"[0-9]", line))
        if is_whole and later_start:
            return later_start
        later_start, end = start if is_whole else None, start - 1
    return last + 1


def _split_at_headers(whole: Section, options: ReadOptions) -> Iterator[Section]:
    """Blanks each header and the title above it, and starts a section where the layout changes."""
    data, layout, line = whole.data, whole.layout, whole.first_line
    parts: list[bytes] = []
    done = 0
    for start, end, found in _headers(data, options):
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
    yield Section(layout, b"".join([*parts, data[done:]]) if done else data, line)


def _headers(data: bytes, options: ReadOptions) -> Iterator[tuple[int, int, Layout]]:
    """Yields where each header starts and ends, with its layout."""
    lowered = data.lower()
    labels = {b"jobid", b"job id", *(label.lower().encode() for label in options.mapping)}
    starts = set()
    for label in filter(None, labels):
        position = 0
        while (position := lowered.find(label, position)) >= 0:
            starts.add(data.rfind(b"\n", 0, position) + 1)
            position = data.index(b"\n", position) + 1
    seen: dict[tuple[str, str], Layout | None] = {}
    for start in sorted(starts):
        end = data.index(b"\n", start) + 1
        if re.search(rb"[0-9]{2}|=", data[start:end]):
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
