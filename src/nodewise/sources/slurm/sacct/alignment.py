"""Finds the cells of a record whose free text holds the delimiter. sacct escapes nothing."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from nodewise.sources.slurm.accounting.cells import USED_COLUMNS
from nodewise.sources.slurm.sacct.columns import CUT, Shape
from nodewise.sources.slurm.sacct.layout import Layout

_MOST_EXTRA_PARTS = 5_000
# What speaks against a reading. The one with the lowest sum is taken.
_SPLIT, _RARE_SPLIT, _EMPTY_EDGE, _UNUSUAL = 2, 3, 4, 8
_TRES_ITEM = re.compile(r"([a-z][^=\s]*)=")

# A reading so far: its cost, and where its columns end in the earliest and latest such reading.
_Reading = tuple[int, tuple[int, ...], tuple[int, ...]]


@dataclass(frozen=True)
class Aligned:
    """A record's cells. Those that two equally good readings disagree on are None."""

    cells: list[str | None]
    is_ambiguous: bool


def align(text: str, layout: Layout) -> Aligned | None:
    """Shares out the parts between each `CUT` so that every typed column has its shape."""
    parts = text.split(CUT)
    spare = len(parts) - len(layout.names)
    if not 0 <= spare <= _MOST_EXTRA_PARTS:
        return None
    readings: dict[int, _Reading] = {0: (0, (), ())}
    for column in range(len(layout.names)):
        readings = _extend(readings, parts, layout, column, column + spare + 1)
        if not readings:
            return None
    if len(parts) not in readings:
        return None
    _, earliest, latest = readings[len(parts)]
    first, last = (
        [layout.delimiter.join(parts[a:b]) for a, b in zip((0, *ends), ends, strict=False)]
        for ends in (earliest, latest)
    )
    cells = [one if one == other else None for one, other in zip(first, last, strict=True)]
    doubtful = {name for name, cell in zip(layout.names, cells, strict=True) if cell is None}
    return Aligned(cells, bool(doubtful & USED_COLUMNS - {"AdminComment", "SubmitLine"}))


def _extend(
    readings: dict[int, _Reading], parts: Sequence[str], layout: Layout, column: int, limit: int
) -> dict[int, _Reading]:
    """Returns the best readings with one more column, by the number of parts that they use."""
    shape, matches = layout.shapes[column], layout.patterns[column].fullmatch
    if not shape.can_hold(layout.delimiter):
        return {
            start + 1: (cost, (*early, start + 1), (*late, start + 1))
            for start, (cost, early, late) in readings.items()
            if start < limit and matches(parts[start])
        }
    extended: dict[int, _Reading] = {}
    still_open: _Reading | None = None
    is_id = layout.names[column] == "JobID"
    for index in range(min(readings), limit):
        part, best = parts[index], None
        # Only an array's list of tasks puts a comma in an id.
        fits = matches(part) or (is_id and still_open and re.fullmatch(r"[0-9:%.-]+\]?", part))
        if fits and still_open and (part or shape.is_free):
            best = _dearer(still_open, 0 if part else _EMPTY_EDGE)
        else:
            still_open = None
        if index in readings and matches(part):
            alone = _dearer(readings[index], _starting_cost(parts, index, shape))
            best = _better(best, alone)
            if _may_continue(part, shape, is_id=is_id):
                split = _RARE_SPLIT if shape.rarely_split else _SPLIT
                still_open = _better(still_open, _dearer(alone, split + _EMPTY_EDGE * (not part)))
        if is_id and part.endswith("]"):
            still_open = None
        elif is_id and still_open and best:
            best = _dearer(best, _UNUSUAL)
        if best:
            extended[index + 1] = (best[0], (*best[1], index + 1), (*best[2], index + 1))
    return extended


def _may_continue(part: str, shape: Shape, *, is_id: bool) -> bool:
    if is_id:
        return "[" in part
    return not part.startswith("JS1:") and (bool(part) or shape.is_free)


def _starting_cost(parts: Sequence[str], index: int, shape: Shape) -> int:
    if shape.is_free:
        return 0 if re.fullmatch(shape.usual, parts[index]) else _UNUSUAL
    # A TRES list is in alphabetical order, so the next one starts where that order breaks.
    before, item = (_TRES_ITEM.match(parts[at]) for at in (index - 1, index))
    return _UNUSUAL if before and item and before[0] < item[0] else 0


def _dearer(reading: _Reading, cost: int) -> _Reading:
    return (reading[0] + cost, reading[1], reading[2])


def _better(one: _Reading | None, other: _Reading) -> _Reading:
    if one is None or other[0] < one[0]:
        return other
    if one[0] < other[0]:
        return one
    return (one[0], min(one[1], other[1]), max(one[2], other[2]))
