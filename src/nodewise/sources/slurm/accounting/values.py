"""Reads the values that Slurm prints. A text that cannot be read gives no value."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pyarrow.compute as pc

from nodewise.domain.units import DAY_S, HOUR_S, MIB
from nodewise.sources.slurm.accounting.arrays import Numbers, Rows, to_flags, unknown
from nodewise.sources.slurm.accounting.texts import Bytes, Texts

_WIDTH = 16
_ZERO = ord("0")

DURATION_PATTERN = r"(?:[0-9]{1,9}-)?[0-9]{1,9}:[0-9]{1,2}(?::[0-9]{1,2})?(?:\.[0-9]+)?"
_SIZE = re.compile(r"([0-9]+(?:\.[0-9]+)?)(?:([KMGTPEkmgtp])(?:i?[Bb])?)?")
_GROUP_MARK = "[,. \u00a0\u202f]"
# Old versions printed ReqMem's flag for "per core", bit 31, as part of the number.
_PER_CORE_FLAG = 2**51


class DigitPattern:
    """A spelling such as `9-99:59:59`, with the unit that each run of digits counts.

    The first run stands for any digits, each other for a number up to itself, and every other
    character for itself. `per` divides the sum, so that whole units give an exact result.
    """

    def __init__(self, spelling: str, *units: int, per: int = 1) -> None:
        self.spelling, self.per = spelling, per
        codes = np.frombuffer(spelling.rjust(_WIDTH, "0").encode(), np.uint8) ^ _ZERO
        self.marks = (codes * (codes > 9)).view(np.uint64)
        # For each run: the value of its last digit's place, its highest number, and its unit.
        self.runs = [
            (10 ** (len(spelling) - run.end()), int(run[0]) if run.start() else 10**_WIDTH, unit)
            for run, unit in zip(re.finditer("[0-9]+", spelling), units, strict=True)
        ]

    def read(self, digits: Rows) -> Numbers:
        """Returns the values of texts with its marks, from their digits with 0 for each mark."""
        values = np.zeros(len(digits))
        for place, most, unit in self.runs:
            run = digits // place
            digits = digits - run * place
            values += run * float(unit)
            values[run > most] = np.nan
        return values / self.per


def read_patterns(texts: Texts, patterns: Sequence[DigitPattern]) -> Numbers:
    """Returns the value of each text that fits a pattern. The others are unknown."""
    values = unknown(len(texts))
    rows = np.flatnonzero((texts.lengths > 0) & (texts.lengths < _WIDTH))
    if not (remaining := len(rows)):
        return values
    short = texts if remaining == len(texts) else texts[rows]
    codes = short.aligned(_WIDTH, _ZERO)
    marks = codes * (codes > 9).view(np.uint8)
    digits = _as_number(codes - marks)
    left, right = marks.view(np.uint64).T
    for pattern in patterns:
        fits = (right == pattern.marks[1]) & (left == pattern.marks[0])
        chosen = np.flatnonzero(fits & (short.lengths >= len(pattern.spelling)))
        values[rows[chosen]] = pattern.read(digits[chosen])
        if not (remaining := remaining - len(chosen)):
            break
    return values


def _as_number(digits: Bytes) -> Rows:
    """Joins each row of 16 digits: neighbours to pairs, those to fours, and those to eights."""
    for size in (1, 2, 4):
        digits = digits.view(f"<u{2 * size}")
        digits *= 10**size * 256**size + 1
        digits >>= 8 * size
    eights = digits.view(np.int64)
    return eights[:, 0] * 10**8 + eights[:, 1]


@dataclass(frozen=True)
class Kind:
    """A kind of number, which a reject's reason calls `what`.

    `read` takes one text in any spelling. The `usual` spellings are too many to read one by one,
    and give what `read` does.
    """

    what: str
    read: Callable[[str], float | None]
    usual: tuple[DigitPattern, ...] = ()

    def __call__(self, texts: Texts) -> Numbers:
        """Returns the value of each text."""
        if not self.usual:
            return texts.numbers(self.read)
        values = read_patterns(texts, self.usual)
        if len(others := np.flatnonzero(np.isnan(values) & (texts.lengths > 0))):
            values[others] = texts[others].numbers(self.read)
        return values


class TresLists:
    """A column of lists such as `cpu=8,mem=64G`."""

    def __init__(self, lists: Texts) -> None:
        self._count = len(lists)
        split = pc.split_pattern(lists.arrow, ",")
        self._items = split.values
        bounds = np.frombuffer(split.buffers()[1], np.int32, len(lists) + 1)
        self._texts = Texts.of(self._items)
        self._rows = np.repeat(np.arange(len(lists)), np.diff(bounds))

    def __getitem__(self, name: str) -> Texts:
        """Returns the text that each list first gives `name`."""
        # Of two values for one row the last assigned stays, so the items go in reverse.
        items = np.flatnonzero(to_flags(pc.starts_with(self._items, f"{name}=")))[::-1]
        starts, ends = np.zeros((2, self._count), np.intp)
        starts[self._rows[items]] = self._texts.starts[items] + len(name) + 1
        ends[self._rows[items]] = self._texts.ends[items]
        return Texts(self._texts.data, starts, ends)


def _number(text: str) -> float | None:
    try:
        return float(text) if text.isascii() else None
    except ValueError:
        return None


def _integer(text: str) -> float | None:
    """A spreadsheet may have grouped its digits."""
    is_grouped = re.fullmatch(f"[0-9]{{1,3}}(?:{_GROUP_MARK}[0-9]{{3}})+", text)
    return _number(re.sub(_GROUP_MARK, "", text) if is_grouped else text)


def _clock_s(text: str) -> float | None:
    """Two parts are minutes and seconds, except after days, where they are hours and minutes."""
    if not re.fullmatch(DURATION_PATTERN, text):
        return None
    days, _, clock = text.rpartition("-")
    parts = [Decimal(part) for part in clock.split(":")]
    if len(parts) == 2 and not days:
        return float(60 * parts[0] + parts[1])
    hours, minutes, seconds = [*parts, Decimal()][:3]
    if max(minutes, seconds) >= 60:
        return None
    return float(DAY_S * int(days or 0) + HOUR_S * hours + 60 * minutes + seconds)


def _seconds(text: str) -> float | None:
    return _clock_s(text) if ":" in text else _number(text)


def _minutes_s(text: str) -> float | None:
    minutes = _integer(text)
    return minutes and 60 * minutes


def _limit_s(text: str) -> float | None:
    return _clock_s(text) if ":" in text else _minutes_s(text)


def _size_bytes(text: str, bare: int = 1) -> float | None:
    """Units are binary, and `bare` is that of a number without one."""
    if not (size := _SIZE.fullmatch(text)):
        return None
    return float(size[1]) * (1 << 10 * " KMGTPE".index(size[2].upper()) if size[2] else bare)


def _count(text: str) -> float | None:
    """Sacct may shorten it: `2K` is 2,048."""
    size = _size_bytes(text)
    return size and float(np.floor(size + 0.5))


def _node_count(text: str) -> float | None:
    """A request may be a range, `2-4`."""
    return _count(text.removeprefix("+").partition("-")[0])


def _requested_bytes(text: str) -> float | None:
    size = _size_bytes(text.rstrip("cn?"), bare=MIB)
    return size - _PER_CORE_FLAG if size and size >= _PER_CORE_FLAG else size


def memory_scope(text: str) -> str | None:
    """Returns `c` for a ReqMem per core and `n` for one per node."""
    if text.endswith("c") or re.fullmatch("214.{7}Mn", text):
        return "c"
    return "n" if text.endswith("n") else None


def _short_joules(text: str) -> float | None:
    """Unlike sizes, energy is shortened by thousands."""
    number = _number(text.rstrip("KMGTP"))
    return number and float(Decimal(repr(number)).scaleb(3 * ("KMGTP".find(text[-1]) + 1)))


def _exit_code(text: str) -> float | None:
    return float(found[1]) if (found := re.fullmatch("([0-9]{1,18})(?::[0-9]+)?", text)) else None


def _exit_signal(text: str) -> float | None:
    return float(found[1]) if (found := re.fullmatch("[0-9]+:([0-9]{1,18})", text)) else None


_DIGITS = DigitPattern("9", 1)
_CLOCKS = (
    DigitPattern("9:59:59", HOUR_S, 60, 1),
    DigitPattern("9-99:59:59", DAY_S, HOUR_S, 60, 1),
    DigitPattern("9:99.999", 60_000, 1000, 1, per=1000),
)


def _shortened(base: int) -> tuple[DigitPattern, ...]:
    units = [(letter, base**power) for power, letter in enumerate("KMG", 1)]
    return (
        _DIGITS,
        *(DigitPattern(f"9{letter}", unit) for letter, unit in units),
        *(DigitPattern(f"9.99{letter}", 100 * unit, unit, per=100) for letter, unit in units),
    )


DIGITS = Kind("a number", lambda text: _number(text) if text.isdigit() else None, (_DIGITS,))
NUMBER = Kind("a number", _number, (_DIGITS,))
INTEGER = Kind("a number", _integer, (_DIGITS,))
COUNT = Kind("a number", _count)
NODE_COUNT = Kind("a number", _node_count)
CLOCK_S = Kind("a duration", _clock_s, _CLOCKS)
SECONDS = Kind("a duration", _seconds, (*_CLOCKS, _DIGITS))
MINUTES_S = Kind("a number", _minutes_s)
LIMIT_S = Kind("a duration", _limit_s)
SIZE_BYTES = Kind("a size", _size_bytes, _shortened(1024))
REQUESTED_BYTES = Kind("an amount of memory", _requested_bytes)
SHORT_JOULES = Kind("a number", _short_joules, _shortened(1000))
EXIT_CODE = Kind("an exit code", _exit_code)
EXIT_SIGNAL = Kind("an exit code", _exit_signal)
