"""What a reader is given, and how it hands over what it read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol
from zoneinfo import ZoneInfo

from duckdb import DuckDBPyConnection

from nodewise.domain.progress import Progress
from nodewise.domain.settings import Settings

HEAD_BYTES = 256 * 1024


@dataclass(frozen=True)
class InputFile:
    """One file, unpacked and on disk.

    Messages use `name`: the path as typed, or `archive.tar/member`. Text is UTF-8 without a byte
    order mark and has LF line ends.
    """

    name: str
    path: Path
    is_text: bool = True

    @property
    def head(self) -> bytes:
        """The first bytes, by which its format is detected. Not kept, as files may be many."""
        with self.path.open("rb") as stream:
            return stream.read(HEAD_BYTES)

    @cached_property
    def head_lines(self) -> list[str]:
        """The whole lines among those bytes; none for a binary file."""
        if not self.is_text:
            return []
        lines = self.head.decode(errors="replace").split("\n")
        cut_short = len(self.head) == HEAD_BYTES and len(lines) > 1
        return lines[:-1] if cut_short or not lines[-1] else lines


@dataclass(frozen=True)
class ReadOptions:
    """What the caller said about the files, for where they do not say it themselves.

    `mapping` has our column name for each of theirs. `date_order` is `dmy` or `mdy`, and
    `decimal_mark` is `.` or `,`.
    """

    timezone: ZoneInfo
    columns: Sequence[str] = ()
    mapping: Mapping[str, str] = field(default_factory=dict)
    date_order: str | None = None
    year: int | None = None
    decimal_mark: str | None = None
    cluster: str | None = None
    node: str | None = None


class Intake(Protocol):
    """Receives rows from readers. Nothing is stored until every reader has finished.

    `db` is a scratch connection in UTC, where readers may use all of DuckDB. `scratch` is a private
    folder that is deleted afterwards. The texts that a reader lists in `new_marks`, with nobody's
    name, later loads find in `marks_at_start`, unless this load is taken back.
    """

    db: DuckDBPyConnection
    scratch: Path
    options: ReadOptions
    settings: Settings
    progress: Progress
    marks_at_start: Mapping[str, Any]
    new_marks: dict[str, list[str]]

    def add(self, table: str, file: InputFile | Sequence[InputFile], query: str) -> None:
        """Takes the rows of `query`, which runs at once, for the stored table `table`.

        The query gives any of the table's columns by name. It may also give `_line`, the line
        number; `_problem`, a reason that rejects the row; and `_text`, the row as it was read,
        where that is not simply the line. Rows that cannot be true are rejected too. With
        several files, `_file` is the place of each row's own.

        For jobs, leave out what follows from the rest: the elapsed time or an end from the other
        times, the node count from the nodes, the family from the id, and `observed_at`.
        """

    def reject(self, file: InputFile, query: str) -> None:
        """Takes bad rows: `query` gives `_line`, `_problem` and optionally `_text`."""

    def count(self, file: InputFile, rows: int) -> None:
        """Counts the rows of a file that only add to another file's records."""

    def note(self, file: InputFile, text: str) -> None:
        """Tells the user something about a file, in a full sentence."""

    def skip(self, file: InputFile, why: str) -> None:
        """Passes over a file that comes with the others, and has nothing to store."""

    def known(self, table: str) -> str:
        """Returns a relation with the stored rows of `table` and those added so far.

        A thing may be in it more than once, and `cluster` is null in rows that named none.
        """


@dataclass(frozen=True)
class Source:
    """One outside format, under its `name` for `--format`.

    `detect` is cheap and never raises. `read` gets all the files of this format in one ingest, and
    raises `InputError` for one that it cannot read at all.
    """

    name: str
    detect: Callable[[InputFile, ReadOptions], bool]
    read: Callable[[Sequence[InputFile], Intake], None]


def each_file(
    read: Callable[[InputFile, Intake], None],
) -> Callable[[Sequence[InputFile], Intake], None]:
    """Returns a `Source.read` for a format whose files are read one by one."""

    def read_all(files: Sequence[InputFile], intake: Intake) -> None:
        for file in files:
            read(file, intake)

    return read_all
