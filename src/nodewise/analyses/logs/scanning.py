"""Reduces a log of any size to its last notable lines, and how much went on between them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nodewise.analyses.logs.signatures import MARKERS, Mask, Signatures, matching
from nodewise.domain.settings.logs import Signature

BLOCK_BYTES = 2**21
_COLOURS = re.compile(rb"\x1b\[[0-9;?]{0,40}[A-Za-z]")
_LONGEST_TEXT = 2000
# Of a flood of errors, the first and the last so many are kept.
_KEPT_AT_EACH_END = 1500
# No error is the cause once this many lines of work, and a plain one, have followed it.
_FORGOTTEN_AFTER_WORK = 100
_END_LINES = 1000
# A bar is drawn once more as its program dies.
_BAR_WEIGHT = 0.25


@dataclass
class Event:
    """A notable line, with counts of the lines between it and the next one.

    Attributes:
        work: Lines of progress, such as a training step.
        plain: Lines that are not the debris of a crash.
        logged: Warnings and log messages, which show at least that a program started.
    """

    line: int
    text: str
    work: float
    plain: float
    logged: float
    signature: Signature | None = None
    marks: set[str] = field(default_factory=set)


def scan(blocks: Iterable[bytes], signatures: Signatures) -> list[Event]:
    """Returns the notable lines that may bear on how a log ends."""
    # Each has its number, its bytes, and the counts up to there.
    kept: list[tuple[int, bytes, NDArray[np.float64]]] = []
    total = np.zeros(3)
    was_stopped = False
    for every_line, every_number in _lines(blocks):
        was_stopped |= bool(matching(every_line, signatures.lines["job_stop"]).any())
        start = _first_that_matters(every_line, signatures, was_stopped=was_stopped)
        kept, lines, numbers = [] if start else kept, every_line[start:], every_number[start:]
        notable = signatures.are_notable(lines)
        if not kept and not notable.any():
            continue
        counts = total + _counts(lines, ~notable, signatures).cumsum(axis=0)
        total = counts[-1].copy()
        most_work, most_plain = total[0] - _FORGOTTEN_AFTER_WORK, total[1]
        kept = [each for each in kept if each[2][0] > most_work or each[2][1] == most_plain]
        recent = (counts[:, 0] > most_work) | (counts[:, 1] == most_plain)
        places = np.flatnonzero(notable & recent).tolist()
        del places[_KEPT_AT_EACH_END:-_KEPT_AT_EACH_END]
        texts = _around_matches(lines.take(pa.array(places, pa.int64())), signatures)
        kept += zip(numbers[places].tolist(), texts, counts[places], strict=True)
        del kept[_KEPT_AT_EACH_END:-_KEPT_AT_EACH_END]
    following = np.diff([*(counts for _, _, counts in kept), total], axis=0).tolist()
    lines = pa.array([text for _, text, _ in kept], pa.binary())
    events = [
        Event(number, text.decode(errors="replace").strip(), work, plain, logged, signature)
        for (number, text, _), (work, plain, logged), signature in zip(
            kept, following, signatures.of(lines), strict=True
        )
    ]
    for mark in (*MARKERS, "exception"):
        for place in np.flatnonzero(matching(lines, signatures.lines[mark])):
            events[place].marks.add(mark)
    return events


def _first_that_matters(lines: pa.Array, signatures: Signatures, *, was_stopped: bool) -> int:
    """Most blocks end in so much work that nothing before it need be read."""
    if len(lines) < 4 * _END_LINES:
        return 0
    work, plain, _ = _counts(lines[-_END_LINES:], np.ones(_END_LINES, bool), signatures).sum(axis=0)
    is_past = work > _FORGOTTEN_AFTER_WORK and (plain or not was_stopped)
    return len(lines) - _END_LINES if is_past else 0


def _lines(blocks: Iterable[bytes]) -> Iterator[tuple[pa.Array, NDArray[np.int64]]]:
    """Yields lines and their numbers. Each redrawing of a bar is a line, under one number."""
    first = 1
    for block in _whole_lines(blocks):
        text = _without_colours(block)
        codes = np.frombuffer(text, np.uint8)
        is_newline = codes[(codes == ord("\n")) | (codes == ord("\r"))] == ord("\n")
        numbers = first + np.concatenate([[0], is_newline.cumsum()])
        first = int(numbers[-1])
        lines = pc.split_pattern(pa.array([text.replace(b"\r", b"\n")]), "\n").flatten()
        filled = pc.binary_length(lines).to_numpy() > 0
        if filled.any():
            yield lines.filter(filled), numbers[filled]


def _without_colours(text: bytes) -> bytes:
    # A log repeats a few codes, and `replace` takes those out several times as fast.
    for _ in range(4):
        if b"\x1b" not in text or not (code := _COLOURS.search(text)):
            return text
        text = text.replace(code[0], b"")
    return _COLOURS.sub(b"", text)


def _whole_lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for block in blocks:
        text = rest + block
        # Of an endless line, the end is kept whole: that is where a message would stand.
        cut = max(text.rfind(b"\n") + 1, text.rfind(b"\r") + 1, len(text) - BLOCK_BYTES // 2)
        rest = text[cut:]
        yield text[:cut]
    yield rest


def _counts(lines: pa.Array, ordinary: Mask, signatures: Signatures) -> NDArray[np.float64]:
    kinds = signatures.lines
    bar = matching(lines, kinds["progress_bar"], ordinary)
    work = matching(lines, kinds["work"], ordinary & ~bar)
    other = ordinary & ~bar & ~work
    plain = other & ~matching(lines, kinds["noise"], other)
    work |= matching(lines, kinds["finished"], plain)
    idle = matching(lines, kinds["no_work"], bar | work)
    logged = matching(lines, kinds["logged"], other)
    return np.column_stack([(work + _BAR_WEIGHT * bar) * ~idle, plain, logged])


def _around_matches(lines: pa.Array, signatures: Signatures) -> list[bytes]:
    """Returns the lines, each long one cut to the part that matched."""
    starts = np.zeros(len(lines), int)
    if (long := pc.binary_length(lines).to_numpy() > _LONGEST_TEXT).any():
        found = pc.find_substring_regex(lines.filter(long), signatures.notable).to_numpy()
        starts[long] = np.maximum(found - 100, 0)
    return [
        line[start : start + _LONGEST_TEXT]
        for line, start in zip(lines.to_pylist(), starts, strict=True)
    ]
