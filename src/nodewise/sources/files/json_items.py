"""Finds the jobs in a scheduler's JSON one at a time, so that a file may outgrow the memory."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TextIO

from nodewise.domain.errors import InputError
from nodewise.sources.base import InputFile, Intake

MAX_JOB_CHARACTERS = 256 * 2**20
CHUNK_CHARACTERS = 4 * 2**20
_BARE_JOB = re.compile(r"^[\[ ]*(?=\{)", re.MULTILINE)
_SEPARATOR = re.compile(r"[\s,]*")
# More than any text that is searched for, so that none is missed where two chunks meet.
_OVERLAP = 4096


@dataclass(frozen=True)
class Entry:
    """One item of the list of jobs: its `value`, or the `problem` with its JSON."""

    line: int
    value: Any = None
    problem: str | None = None


def entries(
    file: InputFile,
    intake: Intake,
    opening: re.Pattern[str] | None,
    between: Callable[[str], None] = lambda _: None,
) -> Iterator[Entry]:
    """Yields the items of each list that has this `opening`, or else of a bare list or JSON Lines.

    `between` is given the text outside the lists.
    """
    with file.path.open(encoding="utf-8", errors="replace", newline="\n") as stream:
        text = _Text(stream, file, intake, between)
        while text.skip_past(opening or _BARE_JOB):
            while (char := text.next_character()) not in ("]", ""):
                yield text.entry()
            if opening and not char and not text.was_damaged:
                yield Entry(text.line(), problem="the file ends before its list of jobs does")


class _Text:
    """A window on the file, and a position in it."""

    def __init__(
        self, stream: TextIO, file: InputFile, intake: Intake, between: Callable[[str], None]
    ) -> None:
        self._between = between
        self._stream, self._file, self._intake = stream, file, intake
        self._decoder = json.JSONDecoder(strict=False)
        self._text, self._at = "", 0
        self._line, self._counted_to = 1, 0
        self._read = 0
        self.was_damaged = False

    def line(self) -> int:
        self._line += self._text.count("\n", self._counted_to, self._at)
        self._counted_to = self._at
        return self._line

    def skip_past(self, pattern: re.Pattern[str]) -> bool:
        while True:
            found = pattern.search(self._text, self._at)
            self._between(self._text[self._at : found.start() if found else None])
            if found:
                self._at = found.end()
                return True
            self._at = max(self._at, len(self._text) - _OVERLAP)
            if not self._read_more():
                self._at = len(self._text)
                return False

    def next_character(self) -> str:
        while True:
            if gap := _SEPARATOR.match(self._text, self._at):
                self._at = gap.end()
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def entry(self) -> Entry:
        line = self.line()
        while True:
            try:
                value, self._at = self._decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                ran_out = len(self._text) - error.pos < 16 or error.msg.startswith("Unterminated")
                if not (ran_out and self._read_more()):
                    return self._damaged(line, "is cut short" if ran_out else "is not valid JSON")
            except (ValueError, RecursionError):
                return self._damaged(line, "is not valid JSON")
            else:
                return Entry(line, value)

    def _damaged(self, line: int, fault: str) -> Entry:
        """Goes on at the next line that opens an object at the same depth."""
        self.was_damaged = True
        indent = self._text[self._text.rfind("\n", 0, self._at) + 1 : self._at]
        indent = "" if indent.strip() or len(indent) > 100 else indent
        self._at += 1
        resumed = self.skip_past(re.compile(rf"\n{indent}(?=\{{)"))
        rest = "" if resumed or "short" in fault else ", and no job after it could be read"
        return Entry(line, problem=f"this job {fault}{rest}")

    def _read_more(self) -> bool:
        self.line()
        waiting = len(self._text) - self._at
        if waiting > MAX_JOB_CHARACTERS:
            raise InputError(
                f"The job at line {self._line} of {self._file.name} is larger than the limit of "
                f"{MAX_JOB_CHARACTERS >> 20} MiB. Leave it out."
            )
        if not (more := self._stream.read(max(CHUNK_CHARACTERS, waiting))):
            return False
        kept = min(self._at, 100)
        self._text = self._text[self._at - kept :] + more
        self._at = self._counted_to = kept
        self._read += len(more)
        size = self._file.path.stat().st_size
        self._intake.progress(f"Reading {self._file.name}", min(1.0, self._read / size))
        return True
