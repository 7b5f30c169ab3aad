"""Makes records of the lines that are not one each: broken by a line break, or plain bad."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from nodewise.sources.slurm.sacct.alignment import Aligned, align
from nodewise.sources.slurm.sacct.columns import CUT
from nodewise.sources.slurm.sacct.grid import Grid
from nodewise.sources.slurm.sacct.layout import Layout

_MOST_LINES = 1_000
_MOST_TRIES = 8
_MOST_WORDS = 3
_ALWAYS_FILLED = ("State", "Elapsed", "Start")
_LONGEST_CHATTER = 2_000
_CHATTER = re.compile(
    r"(?:\(\S+\) )?(?:\[[^\]]*\]|\S*[@~:]\S*)? ?[$#%>](?: *| (?:.* )?(?:sacct|cat|exit)\b.*)"
    r"|(?:sacct|slurm\w*): .*|```\w*"
)
# A state, a duration or a time.
_TYPED = re.compile(r" *(?:[A-Z_]{6,}(?: by [0-9]+)?|[0-9T-]+:[0-9]{2}:[0-9+-]+|[0-9]{10}) *")
_BLANK = " \t\r" + CUT


def is_chatter(text: str) -> bool:
    """Returns whether a line came along as output was copied: a prompt, a message or a fence."""
    return len(text) < _LONGEST_CHATTER and bool(_CHATTER.fullmatch(text))


class Repairs:
    """What the `odd` lines of a grid amount to. Lines are numbered from 0.

    Attributes:
        records: Each record that was put together, by its first line.
        starts: The first line of the record that each of their lines belongs to.
        rejects: The reason for each line that is part of no record.
        joined: Lines taken as more of a neighbour's free text, which nothing can confirm.
        doubtful: A line that stops inside free text, and a record that may be more of that text.
    """

    def __init__(self, layout: Layout, grid: Grid, odd: Iterable[int]) -> None:
        self._layout, self._line_at, self._line_count = layout, grid.line, len(grid.first)
        self._width, self._odd = len(layout.names), set(odd)
        self.records: dict[int, Aligned] = {}
        self.starts: dict[int, int] = {}
        self.rejects: dict[int, str] = {}
        self.joined: list[int] = []
        self.doubtful: tuple[int, int] | None = None
        for number in sorted(self._odd):
            text = self._line_at(number)
            if number in self.starts or not (text.strip(_BLANK) or self._may_be_name(text)):
                continue
            if self._take_from(number) or is_chatter(text.replace(CUT, "|")):
                continue
            if self._join_above(number, text) or self._join_below(number, text):
                continue
            if (inside := self._record_inside(number, text)) is not None:
                self.doubtful = (number, inside)
                break
            self._reject(number, text)

    def _take_from(self, first: int, shortest: int = 1) -> bool:
        """Joins lines from `first` on until they make a record, but never takes a good one."""
        best: tuple[int, Aligned] | None = None
        for last, text in islice(self._joins(first, shortest), _MOST_TRIES):
            if record := align(text, self._layout):
                is_complete = self._is_complete(record)
                best = (last, record) if is_complete or not best else best
                if is_complete:
                    break
        if best:
            self._keep(first, *best)
        return best is not None

    def _joins(self, first: int, shortest: int) -> Iterator[tuple[int, str]]:
        """Yields the last line and the text of each run of lines that has enough delimiters."""
        lines: list[str] = []
        cuts = 0
        for last in range(first, min(first + _MOST_LINES, self._line_count)):
            line = self._line_at(last)
            if lines and (not self._can_break(lines[0]) or self._is_record(last, line)):
                return
            lines.append(line)
            cuts += line.count(CUT)
            if len(lines) >= shortest and CUT in line and cuts >= self._width - 1:
                yield last, "\n".join(lines)

    def _record_inside(self, first: int, text: str) -> int | None:
        """Returns the next record, if a line that is not one may go on there as free text."""
        free = next((n for n, s in enumerate(self._layout.shapes) if s.is_free), self._width)
        # Typed cells after the free text show a damaged record, whose text had ended.
        if not self._can_break(text) or any(map(_TYPED.fullmatch, text.split(CUT)[free + 1 : -1])):
            return None
        for last in range(first + 1, min(first + _MOST_LINES, self._line_count)):
            text += "\n" + (line := self._line_at(last))
            if self._is_record(last, line):
                return last if align(text, self._layout) else None
        return None

    def _is_complete(self, record: Aligned) -> bool:
        """Part of a name can pass for a record, but leaves empty what sacct always fills."""
        named = zip(self._layout.names, record.cells, strict=True)
        return all(cell != "" for name, cell in named if name in _ALWAYS_FILLED)

    def _can_break(self, text: str) -> bool:
        """Returns whether a line can be the start of a record that free text continues."""
        parts = text.split(CUT)
        for part, shape, pattern in zip(
            parts, self._layout.shapes, self._layout.patterns, strict=False
        ):
            if shape.can_hold(self._layout.delimiter):
                return len(parts) > 1
            if not pattern.fullmatch(part):
                return False
        return False

    def _is_record(self, number: int, text: str) -> bool:
        if record := align(text, self._layout):
            return self._is_complete(record)
        return number not in self._odd

    def _may_be_name(self, text: str) -> bool:
        """Returns whether a line has a few delimiters, and a neighbour's name may reach it."""
        is_at_edge = "JobName" in (self._layout.names[0], self._layout.names[-1])
        return is_at_edge and 0 < text.count(CUT) < self._width - 1

    def _record_above(self, number: int) -> tuple[int, int] | None:
        """Returns the first and last line of a record just above, blank lines aside."""
        above = number - 1
        while above >= 0 and number - above < _MOST_LINES and not self._line_at(above).strip():
            above -= 1
        if above < 0 or (above in self._odd and above not in self.starts):
            return None
        return self.starts.get(above, above), above

    def _join_above(self, number: int, text: str) -> bool:
        if not (lines := self._record_above(number)):
            return False
        first, above = lines
        record = self.records.get(first) or self._aligned(first)
        # That line may have had the right number of delimiters by chance.
        is_suspect = not record or (not self._is_complete(record) and first not in self.starts)
        if is_suspect and text.count(CUT) < self._width - 1 and self._take_from(first, shortest=2):
            return True
        if record is None or not self._layout.shapes[-1].is_free or not self._is_loose_text(text):
            return False
        job_id, last_cell = record.cells[self._layout.id_index] or "", record.cells[-1]
        if not last_cell or job_id.endswith((".batch", ".extern")) or number - first > _MOST_LINES:
            return False
        more = "\n" * (number - above) + text.replace(CUT, self._layout.delimiter)
        self._keep(
            first, number, Aligned([*record.cells[:-1], last_cell + more], record.is_ambiguous)
        )
        self.joined.append(number)
        return True

    def _join_below(self, number: int, text: str) -> bool:
        if not self._layout.shapes[0].is_free:
            return False
        for below in range(number + 1, min(number + _MOST_TRIES, self._line_count)):
            if not self._is_loose_text(self._line_at(below - 1)):
                break
            if (record := self._aligned(below)) and record.cells[0] is not None:
                cells = [text.replace(CUT, self._layout.delimiter) + "\n" + record.cells[0]]
                self._keep(number, below, Aligned([*cells, *record.cells[1:]], record.is_ambiguous))
                self.joined.append(number)
                return True
            text += "\n" + self._line_at(below)
        return False

    def _is_loose_text(self, text: str) -> bool:
        """Returns whether a line looks more like free text than like a damaged record."""
        parts, index = text.split(CUT), self._layout.id_index
        if len(parts) > index and self._layout.is_id(parts[index]):
            return False
        if self._layout.names[-1] in ("SubmitLine", "Comment"):
            return len(parts) <= max(1, self._width // 2)
        # A name may have a line break, but hardly one followed by delimiters or a sentence.
        return len(parts) == 1 and len(text.split()) <= _MOST_WORDS

    def _aligned(self, number: int) -> Aligned | None:
        return align(self._line_at(number), self._layout)

    def _keep(self, first: int, last: int, record: Aligned) -> None:
        self.records[first] = record
        self.starts |= dict.fromkeys(range(first, last + 1), first)

    def _reject(self, number: int, text: str) -> None:
        is_decoration = text.startswith("#") or not text.strip(_BLANK + "-=+")
        if is_decoration and not self._may_be_name(text):
            return
        parts = text.split(CUT)
        if len(parts) == self._width:
            reason = f"{parts[self._layout.id_index][:60]!r} is not a job id"
        else:
            fields = "1 field" if len(parts) == 1 else f"{len(parts)} fields"
            reason = f"it has {fields} where {self._width} are expected"
        self.rejects[number] = reason
        self._forget_name_above(number, text)

    def _forget_name_above(self, number: int, text: str) -> None:
        """A rejected line may be the rest of the name that ends the record above."""
        if self._layout.names[-1] != "JobName" or not (lines := self._record_above(number)):
            return
        if record := self.records.get(lines[0]) or self._aligned(lines[0]):
            *cells, name = record.cells
            if self._may_be_name(text) or self._layout.delimiter in (name or ""):
                self._keep(*lines, Aligned([*cells, None], record.is_ambiguous))
