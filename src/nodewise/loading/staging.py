"""Holds and checks what readers hand over, until it is stored."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nodewise.domain.jobs import JOBS
from nodewise.domain.progress import Progress
from nodewise.domain.schemas import SCHEMAS
from nodewise.domain.settings import Settings
from nodewise.domain.sql import literal
from nodewise.domain.tables import TableSchema
from nodewise.domain.times import horizon
from nodewise.sources.base import InputFile, ReadOptions
from nodewise.store.derived import AWAITS_LAST_SEEN, completed_record
from nodewise.store.duck import DuckEngine, no_rows
from nodewise.store.merge import stored_types

_REJECT_TYPES = {"_line": "BIGINT", "_problem": "VARCHAR", "_text": "VARCHAR"}
# The column of a staged row that holds its file's number.
ORIGIN = "_file"


@dataclass
class FileTally:
    """What one file gave: good `rows` by table, or rows `joined` to another file's records."""

    number: int
    format: str
    rows: Counter[str] = field(default_factory=Counter)
    scheduler: str | None = None
    joined: int = 0
    rejected: int = 0
    lacks_cluster: bool = False
    is_skipped: bool = False
    notes: list[str] = field(default_factory=list)


class Staging:
    """The `Intake` of one load.

    The engine holds the good rows in the tables `incoming` and the bad in `rejects`. Its views of
    the stored tables were made when the manifest had `marks_at_start`.
    """

    def __init__(
        self,
        engine: DuckEngine,
        marks: Mapping[str, Any],
        settings: Settings,
        options: ReadOptions,
        progress: Progress,
    ) -> None:
        self.engine = engine
        self.marks_at_start = marks
        self.new_marks: dict[str, list[str]] = {}
        self.db = engine.db
        self.scratch = engine.scratch
        self.settings = settings
        self.options = options
        self.progress = progress
        self.files: dict[InputFile, FileTally] = {}
        self.incoming: dict[str, str] = {}
        self.rejects = engine.keep(no_rows({"file": "BIGINT", **_REJECT_TYPES}))

    def begin(self, file: InputFile, format_name: str) -> None:
        """Registers a file before its reader starts."""
        self.files.setdefault(file, FileTally(len(self.files), format_name))

    def add(self, table: str, file: InputFile | Sequence[InputFile], query: str) -> None:
        """Takes the rows of `query` for the stored table `table`."""
        schema = SCHEMAS[table]
        typed = self._typed(query, schema.types, file)
        rows = f"(SELECT * REPLACE (coalesce(_problem, {schema.problem}) AS _problem) FROM {typed})"
        extra = [*_REJECT_TYPES, "_phase", "_seen"] if schema is JOBS else [*_REJECT_TYPES]
        if schema is JOBS:
            rows = f"({completed_record(_without_bad_times(rows), None)})"
        # The rows are copied once, and the few that need more are mended where they lie.
        held = self.engine.keep(_as_stored(schema, _in_the_past(schema, rows), [*extra, ORIGIN]))
        if self._take_rejects(held):
            self.db.execute(f"DELETE FROM {held} WHERE _problem IS NOT NULL")
        if schema is JOBS:
            self._complete_unfinished(held)
        self.db.execute("; ".join(f"ALTER TABLE {held} DROP COLUMN {name}" for name in extra))
        for tally, good, named in self._by_file("count(*), count(cluster)", held):
            tally.rows[table] += good
            tally.lacks_cluster |= named < good
        if (first := self.incoming.setdefault(table, held)) != held:
            self.db.execute(f"INSERT INTO {first} FROM {held}; DROP TABLE {held}")

    def reject(self, file: InputFile, query: str) -> None:
        """Takes bad rows."""
        self._take_rejects(self._typed(query, {}, file))

    def count(self, file: InputFile, rows: int) -> None:
        """Counts rows that added to another file's records."""
        self.files[file].joined += rows

    def note(self, file: InputFile, text: str) -> None:
        """Tells the user something about a file."""
        if text not in self.files[file].notes:
            self.files[file].notes.append(text)

    def skip(self, file: InputFile, why: str) -> None:
        """Passes over a file that has nothing to store."""
        self.files[file].is_skipped = True
        self.note(file, f"Skipped: {why}")

    def known(self, table: str) -> str:
        """Returns a relation with the stored rows of `table` and those added so far."""
        if table not in self.incoming:
            return table
        columns = ", ".join(SCHEMAS[table].types)
        return f"(FROM {table} UNION ALL SELECT {columns} FROM {self.incoming[table]})"

    def update(self, table: str, values: Mapping[str, str], condition: str = "TRUE") -> None:
        """Gives other values to the incoming rows of `table` that meet `condition`, if any do."""
        if rows := self.incoming.get(table):
            changes = ", ".join(f"{name} = {value}" for name, value in values.items())
            self.db.execute(f"UPDATE {rows} SET {changes} WHERE {condition}")

    def name_of(self, origin: int) -> str:
        """Returns what a message calls the file with this number, where -1 is the workspace."""
        names = {tally.number: file.name for file, tally in self.files.items()}
        return names.get(origin, "the workspace")

    def _typed(
        self, query: str, types: dict[str, str], file: InputFile | Sequence[InputFile]
    ) -> str:
        """Returns a relation with those columns and a reject's, null where `query` lacks them."""
        types = {**types, **_REJECT_TYPES}
        if isinstance(file, InputFile):
            origin = str(self.files[file].number)
        else:
            origin = f"{[self.files[each].number for each in file]}[{ORIGIN} + 1]"
        given = self.db.sql(f"FROM ({query})").columns
        if unknown := set(given) - {*types, ORIGIN}:
            raise TypeError(f"A reader gave columns that the table lacks: {sorted(unknown)}")
        columns = (
            f"CAST({name if name in given else 'NULL'} AS {kind}) AS {name}"
            for name, kind in types.items()
        )
        return f"(SELECT {', '.join(columns)}, {origin} AS {ORIGIN} FROM ({query}))"

    def _complete_unfinished(self, jobs: str) -> None:
        found = self.engine.row(
            f"SELECT max(_seen) AS last, bool_or({AWAITS_LAST_SEEN}) AS awaited FROM {jobs}"
        )
        if found["awaited"]:
            rows = (
                f"(SELECT {', '.join(JOBS.types)}, {ORIGIN} FROM {jobs} WHERE {AWAITS_LAST_SEEN})"
            )
            completed = completed_record(rows, f"CAST({literal(found['last'])} AS TIMESTAMPTZ)")
            # Without `_phase`, the new rows do not go with the old.
            self.db.execute(f"""
                INSERT INTO {jobs} BY NAME {_as_stored(JOBS, f"({completed})", [ORIGIN])};
                DELETE FROM {jobs} WHERE {AWAITS_LAST_SEEN}""")

    def _take_rejects(self, rows: str) -> int:
        bad: int = self.engine.value(f"""INSERT INTO {self.rejects} SELECT {ORIGIN},
            _line, _problem, _text FROM {rows} WHERE _problem IS NOT NULL""")
        if bad:
            so_far = f"(SELECT file AS {ORIGIN} FROM {self.rejects})"
            for tally, rejected in self._by_file("count(*)", so_far):
                tally.rejected = rejected
        return bad

    def _by_file(self, counts: str, rows: str) -> list[tuple[Any, ...]]:
        tallies = list(self.files.values())
        found = self.db.execute(f"SELECT {ORIGIN}, {counts} FROM {rows} GROUP BY ALL").fetchall()
        return [(tallies[number], *rest) for number, *rest in found]


def _without_bad_times(jobs: str) -> str:
    """Sums of the times in a rejected row could overflow."""
    names = ("started_at", "ended_at", "elapsed_s", "observed_at")
    kept = (f"CASE WHEN _problem IS NULL THEN {name} END AS {name}" for name in names)
    return f"(SELECT * REPLACE ({', '.join(kept)}) FROM {jobs})"


def _in_the_past(schema: TableSchema, rows: str) -> str:
    """One row from the future would move the end of the data, and every window with it."""
    latest, made = literal(horizon()), []
    seen: list[str] = [name for name in ("started_at", "observed_at") if name in schema.types]
    if not seen:
        return rows
    if schema is JOBS:
        seen = ["_seen", "observed_at"]
    elif "ended_at" in schema.types:
        # An event that is planned to end, or whose end is a placeholder, is still open.
        made.append(f"CASE WHEN ended_at < {latest} THEN ended_at END AS ended_at")
    problem = f"CASE WHEN greatest({', '.join(seen)}) >= {latest} THEN 'it is dated in the future'"
    made.append(f"coalesce(_problem, {problem} END) AS _problem")
    return f"(SELECT * REPLACE ({', '.join(made)}) FROM {rows})"


def _as_stored(schema: TableSchema, rows: str, extra: list[str]) -> str:
    values = {"_progress": schema.progress, "_inherited": "NULL", "_load": "NULL"}
    columns = [
        f"CAST({values.get(name, name)} AS {kind}) AS {name}"
        for name, kind in stored_types(schema).items()
    ]
    return f"SELECT {', '.join([*columns, *extra])} FROM {schema.corrected(rows)}"
