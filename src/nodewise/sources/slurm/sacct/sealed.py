"""Splits a sealed dump, whose random delimiter follows every cell and is in no user's text.

Counting delimiters then finds each record, whatever line breaks its cells hold.
"""

import re
import secrets
import string
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from nodewise.sources.slurm.accounting.arrays import Rows
from nodewise.sources.slurm.accounting.cells import USED_COLUMNS, Cells
from nodewise.sources.slurm.accounting.records import Records
from nodewise.sources.slurm.accounting.texts import Texts
from nodewise.sources.slurm.sacct.grid import BLOCK_BYTES, find_blanks, runs
from nodewise.sources.slurm.sacct.repair import is_chatter
from nodewise.sources.slurm.sacct.sections import Section

# The length of a delimiter, whose eight random characters are compared as one number.
_WIDTH = 10


def fresh_delimiter() -> str:
    """Returns a delimiter such as the manual's dump gets from `mktemp`."""
    return f"<{''.join(secrets.choice(string.ascii_letters + string.digits) for _ in range(8))}>"


def split_records(text: str, delimiter: str, fields: int) -> list[str]:
    """Returns the header and each record of sacct's answer, with their line ends."""
    return re.findall(rf"(?s)(?>.*?{delimiter}){{{fields}}}\n", text)


def sealed_cells(section: Section, records: Records) -> Cells:
    """Returns the records of a section, and gives `records` its bad lines."""
    layout, data, blanks = section.layout, section.data, section.blanks
    if not data.isascii():
        data, blanks = data.decode(errors="replace").encode(), None
    line_ends, _ = blanks or find_blanks(data)
    codes = np.frombuffer(data, np.uint8)
    marks = _delimiters(codes, layout.delimiter)
    line_starts = np.concatenate([[0], line_ends[:-1] + 1])
    # The number of delimiters before each line, and in all.
    before = np.concatenate([[0], marks.searchsorted(line_ends.astype(np.int32))])
    counts, fields = np.diff(before), len(layout.names) - 1

    starts_record = counts == fields
    for line, is_record in _odd_lines(counts, fields):
        starts_record[line] = is_record
        text = data[line_starts[line] : line_ends[line]].decode()
        if not is_record and text.strip() and not is_chatter(text):
            reason = f"it is not part of a record with all {fields} fields"
            records.reject(section.first_line + line, reason)
    lines = np.flatnonzero(starts_record)
    ids = Texts(codes, line_starts[lines], marks[before[lines]].astype(np.intp))
    is_id = ids.matches(f"^(?:{layout.shapes[0].pattern})$")
    for line in lines[~is_id].tolist():
        records.reject(section.first_line + line, "it does not start with a job id")
    lines = lines[is_id]
    cell_ends, record_starts = runs(marks, before[lines], fields), line_starts[lines]

    def find(name: str, rows: Rows) -> Texts:
        index = layout.names.index(name)
        starts = cell_ends[index - 1].take(rows) + _WIDTH if index else record_starts[rows]
        return Texts(codes, starts.astype(np.intp), cell_ends[index].take(rows).astype(np.intp))

    names = [name for name in layout.names if name in USED_COLUMNS]
    return Cells(names, lines + section.first_line, find)


def _delimiters(codes: NDArray[np.uint8], delimiter: str) -> NDArray[np.int32]:
    """Returns where each delimiter starts."""
    last = max(len(codes) - _WIDTH, 0)
    following = np.ndarray(last, "<u8", codes[1:], strides=(1,))
    wanted = int.from_bytes(delimiter[1:-1].encode(), "little")
    found = [np.zeros(0, np.int32)]
    for start in range(0, last, BLOCK_BYTES):
        block = slice(start, min(start + BLOCK_BYTES, last))
        places = np.flatnonzero(codes[block] == ord("<"))
        is_delimiter = following[block][places] == wanted
        places = places if is_delimiter.all() else places[is_delimiter]
        found.append(np.add(places, start, dtype=np.int32))
    return np.concatenate(found)


def _odd_lines(counts: Rows, fields: int) -> Iterator[tuple[int, bool]]:
    """Yields the first line of each record that has several, and each line that is in none."""
    done = -1
    for first in np.flatnonzero(counts != fields).tolist():
        if first <= done:
            continue
        last, seen = first, counts[first]
        while 0 < seen < fields and last + 1 < len(counts):
            last += 1
            seen += counts[last]
        done = last if seen == fields else first
        yield first, seen == fields
