"""Splits one record of delimited text into cells."""

import re
from functools import cache


def split_cells(record: str, delimiter: str) -> list[str] | None:
    """Returns a record's cells, or None if a quote in it is still open.

    A quote that does not enclose a whole cell is an ordinary character.
    """
    if '"' not in record:
        return record.split(delimiter)
    quoted, unclosed = _patterns(delimiter)
    cells, place = [], 0
    while place <= len(record):
        if found := quoted.match(record, place):
            cells.append(found[1].replace('""', '"'))
            place = found.end() + 1
        elif unclosed.match(record, place):
            return None
        else:
            end = record.find(delimiter, place)
            end = len(record) if end < 0 else end
            cells.append(record[place:end])
            place = end + 1
    return cells


@cache
def _patterns(delimiter: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    inside = r'((?:[^"]++|"")*+)'
    return (
        re.compile(rf' *+"{inside}" *+(?={re.escape(delimiter)}|\Z)'),
        re.compile(rf' *+"{inside}\Z'),
    )
