"""A change to the workspace that lands whole or not at all."""

import os
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from nodewise.domain.schemas import ERASED_JOBS, SCHEMAS, STORED
from nodewise.domain.sql import is_in
from nodewise.domain.tables import TableSchema
from nodewise.store.data_files import NO_MONTH, write_by_month
from nodewise.store.delta import MONTH, commit_files, month_of
from nodewise.store.duck import DuckEngine, no_rows, scan
from nodewise.store.folder import DATA_FILE, MANIFEST_FILE, Folder, flush
from nodewise.store.integrity import describe, verify
from nodewise.store.loads import next_number, recent_loads
from nodewise.store.manifest import MIGRATED_MARK, DataFile, Manifest, StoredTable, read_manifest
from nodewise.store.merge import stored_types
from nodewise.store.upsert import Changes, Terms, plan_upsert

# A smaller file is rewritten with whatever joins its month, so frequent loads do not pile up.
SMALL_FILE_ROWS = 50_000
# How long a replaced file stays, for readers that began before it was replaced.
READER_GRACE_S = 3600
_FLUSHES_AT_ONCE = 8
_PLAINLY = Terms()


class Transaction:
    """Writes new data files beside the old, which readers keep using until `publish`.

    A place is a folder of data files: a table, or what a load's undo would put back in one.

    Attributes:
        marks: The manifest's marks. Changes to them are published with the tables.
        load: The number of the load that this is, if it is to be possible to take it back.
        rewrites: How often it has changed the rows of a table.
        reader_grace_s: How long replaced files stay once this is published.
        has_purged_jobs: Whether it deletes jobs for good.
    """

    has_purged_jobs = False

    def __init__(self, folder: Folder, engine: DuckEngine, before: Manifest) -> None:
        self._folder = folder
        self._before = before
        self._files = {place: dict(files) for place, files in _places(before).items()}
        self._prefix = f"part-{uuid.uuid4().hex[:8]}"
        self.engine = engine
        self.marks: dict[str, Any] = dict(before.marks)
        self.load: int | None = None
        self.rewrites = 0
        self.reader_grace_s: float = READER_GRACE_S

    def rows(self, table: str, load: int | None = None) -> str:
        """Returns a relation with the table so far, or with what undoing `load` would put in it."""
        place = _place(table, load)
        return self._scan(place, self._files.get(place, ()))

    def every_row(self, table: str) -> str:
        """Returns a relation with the table's rows and all that an undo could put in it."""
        each = (f"FROM {self.rows(table, load)}" for load in self._versions(table))
        return f"({' UNION ALL '.join(each)})"

    def is_empty(self, table: str, load: int | None = None) -> bool:
        """Returns whether `rows` has none."""
        return not self._files.get(_place(table, load))

    def upsert(
        self,
        table: str,
        incoming: str,
        terms: Terms = _PLAINLY,
        check: Callable[[Changes], None] = lambda _: None,
        *,
        load: int | None = None,
    ) -> Changes:
        """Merges the engine's table `incoming`, which has the stored columns, into those `rows`.

        `check` sees the changes before anything is written.
        """
        changes = plan_upsert(self.engine, STORED[table], self.rows(table, load), incoming, terms)
        check(changes)
        add = changes.add
        if self.load and table in SCHEMAS:
            add = f"SELECT * REPLACE (CAST({self.load} AS BIGINT) AS _load) FROM ({add})"
            if changes.removed:
                self._set_aside(table, changes.remove)
        elif changes.met and table in SCHEMAS and (loads := self._loads()):
            self._tell_loads(table, changes.met, loads, terms)
        if changes.new or changes.removed:
            self._rewrite(_place(table, load), changes.remove, add)
        return changes

    def add(self, table: str, query: str) -> None:
        """Upserts the rows of a query, with null for the stored columns that it lacks."""
        blank = no_rows(stored_types(STORED[table]))
        self.upsert(table, self.engine.keep(f"{blank} UNION ALL BY NAME FROM ({query})"))

    def delete(self, table: str, condition: str, load: int | None = None) -> int:
        """Removes those `rows` that meet `condition`, and returns how many there were."""
        doomed = f"FROM {self.rows(table, load)} WHERE {condition}"
        if found := int(self.engine.value(f"SELECT count(*) FROM ({doomed})")):
            if self.load and load is None:
                self._set_aside(table, doomed)
            self._rewrite(_place(table, load), doomed, no_rows(stored_types(STORED[table])))
        return found

    def purge(self, table: str, condition: str) -> int:
        """Is `delete`, but no undo of an earlier load brings such rows back."""
        for load in self._versions(table):
            if load not in (None, self.load):
                self.delete(table, condition, load)
        found = self.delete(table, condition)
        self.has_purged_jobs |= table == "jobs" and found > 0
        return found

    def move(self, table: str, condition: str, values: Mapping[str, str]) -> int:
        """Gives the rows that meet `condition` other values, and merges them anew.

        What is not taken back, as a sync, also reaches the rows that an undo would put back.
        """
        columns = ", ".join(
            f"CAST({values.get(name, name)} AS {kind}) AS {name}"
            for name, kind in stored_types(STORED[table]).items()
        )
        for load in [None] if self.load else self._versions(table):
            chosen = f"(FROM {self.rows(table, load)} WHERE {condition})"
            if found := self.delete(table, condition, load):
                self.upsert(table, self.engine.keep(f"SELECT {columns} FROM {chosen}"), load=load)
        return found

    @contextmanager
    def for_good(self) -> Iterator[None]:
        """Makes changes that stay if this load is taken back."""
        own, self.load = self.load, None
        yield
        self.load = own

    def compact(self, table: str) -> None:
        """Merges the files of each month that has several."""
        for month, files in Counter(map(month_of, self._files[_place(table)])).items():
            if files > 1:
                self._rewrite_month(table, month)

    def migrate(self) -> None:
        """Rewrites every table in today's format, with its corrections made."""
        for table in SCHEMAS:
            for month in sorted(set(map(month_of, self._files[_place(table)]))):
                self._rewrite_month(table, month)
        self.marks[MIGRATED_MARK] = True

    def publish(self) -> None:
        """Commits each changed table to its Delta log, then shows all changes at once."""
        tables = dict(self._before.tables)
        for name, schema in SCHEMAS.items():
            if (files := self._files[_place(name)]) != self._before.files(name):
                columns = self.engine.table(no_rows(stored_types(schema))).schema
                folder = self._folder.make(f"tables/{name}/_delta_log").parent
                tables[name] = StoredTable(commit_files(folder, columns, files), files)
                for replaced in self._before.files(name).keys() - files.keys():
                    # Its grace period runs from its modification time.
                    os.utime(folder / replaced)
        self._folder.protect_all()
        wanted = {_place(table, load) for table in SCHEMAS for load in self._loads()}
        wanted.add(_place(ERASED_JOBS.name))
        aside = {place: files for place, files in self._files.items() if files and place in wanted}
        data_id = self._before.data_id if tables == self._before.tables else uuid.uuid4().hex
        after = Manifest(data_id, tables, self.marks, aside)
        if after != self._before:
            self._folder.write(MANIFEST_FILE, after.encode())
        _sweep(self._folder.root, after, self.reader_grace_s)

    def discard_unpublished(self) -> None:
        """Deletes the files that this wrote and readers never saw, as after a full disk."""
        for path in _unused(self._folder.root, read_manifest(self._folder.root)):
            if path.name.startswith(self._prefix):
                path.unlink()

    def _loads(self) -> list[int]:
        return [load.number for load in recent_loads(self.marks)]

    def _versions(self, table: str) -> list[int | None]:
        """Returns the loads that hold rows of `table`, the oldest first, and None for itself."""
        # The load under way is not on record yet.
        loads = [*self._loads(), next_number(self._before.marks)]
        return [*(load for load in loads if not self.is_empty(table, load)), None]

    def _set_aside(self, table: str, going: str) -> None:
        """Keeps the rows that this load replaces, but not those that it made itself."""
        columns = ", ".join(stored_types(SCHEMAS[table]))
        rows = f"SELECT {columns} FROM ({going}) WHERE _load IS DISTINCT FROM {self.load}"
        self._replace(_place(table, self.load), set(), rows)

    def _tell_loads(self, table: str, met: str, loads: list[int], terms: Terms) -> None:
        """A record that joins a load's row must outlast the undoing of that load."""
        columns = ", ".join(stored_types(SCHEMAS[table]))
        joining = self.engine.keep(f"""
            SELECT {columns}, max(_load) OVER (PARTITION BY _group) AS _owner FROM {met}
            QUALIFY _load IS DISTINCT FROM _owner AND {is_in("_owner", loads)} ORDER BY _row""")
        for owner in self.engine.column(f"SELECT DISTINCT _owner FROM {joining}"):
            records = self.engine.keep(f"SELECT {columns} FROM {joining} WHERE _owner = {owner}")
            self.upsert(table, records, Terms(zones=terms.zones), load=owner)

    def _scan(self, place: str, files: Iterable[str]) -> str:
        paths = [self._folder.root / place / file for file in files]
        return f"({scan(paths, stored_types(_schema(place)), located=True)})"

    def _rewrite_month(self, table: str, month: str) -> None:
        place = _place(table)
        files = {file for file in self._files[place] if month_of(file) == month}
        rows = SCHEMAS[table].corrected(self._scan(place, files))
        self._replace(place, files, f"SELECT {', '.join(stored_types(SCHEMAS[table]))} FROM {rows}")

    def _rewrite(self, place: str, remove: str, add: str) -> None:
        """Replaces the files that hold rows of `remove`, and adds the rows of `add`."""
        schema, files = _schema(place), self._files.setdefault(place, {})
        self.rewrites += place.startswith("tables/")
        removed = self.engine.keep(f"SELECT filename, file_row_number FROM ({remove})")
        losing = set(self.engine.column(f"SELECT DISTINCT filename FROM {removed}"))
        replaced = {file for file in files if str(self._folder.root / place / file) in losing}
        small = {file for file in files if files[file].rows < SMALL_FILE_ROWS}
        if small - replaced:
            gaining = self.engine.column(f"SELECT DISTINCT {_month(schema)} FROM ({add})")
            replaced |= {file for file in small if month_of(file) in gaining}

        def kept(some: set[str]) -> str:
            return f"""SELECT {", ".join(stored_types(schema))} FROM {self._scan(place, some)}
                ANTI JOIN {removed} USING (filename, file_row_number)"""

        # The new rows are those that the next load may update, so they stay out of large files.
        if large := replaced - small:
            self._replace(place, large, kept(large))
        small &= replaced
        self._replace(place, small, f"{kept(small)} UNION ALL ({add})" if small else add)

    def _replace(self, place: str, replaced: set[str], rows: str) -> None:
        """Puts new files that hold the query `rows` in the place of the files `replaced`."""
        files, folder = self._files.setdefault(place, {}), self._folder.make(place)
        # Damage must not pass unseen into a new file with a good checksum.
        verify({folder / file: files[file] for file in replaced}, thoroughly=True)
        threads = self.engine.value("SELECT current_setting('threads')")
        written = write_by_month(
            self.engine.db, rows, _schema(place).time, folder, self._prefix, threads=threads
        )
        for file in replaced:
            del files[file]
        # A disk takes several flushes at once.
        with ThreadPoolExecutor(_FLUSHES_AT_ONCE) as flushing:
            list(flushing.map(flush, {*written, *(path.parent for path in written)}))
        for path, row_count in written.items():
            files[path.relative_to(folder).as_posix()] = describe(path, row_count)


def is_among(chosen: str) -> str:
    """Returns a condition that one of a transaction's `rows` is in a selection of them."""
    return f"(filename, file_row_number) IN (SELECT (filename, file_row_number) FROM {chosen})"


def _sweep(root: Path, manifest: Manifest, grace_s: float) -> None:
    """Deletes the data files that were replaced, or left by a killed writer.

    Only a table's files have readers, and so the grace period.
    """
    for path in _unused(root, manifest):
        if path.parents[2] != root / "tables" or path.stat().st_mtime < time.time() - grace_s:
            path.unlink()
    for depth in ("undo/*/*/month=*", "undo/*/*", "undo/*"):
        for folder in root.glob(depth):
            if folder.relative_to(root).parts[1].isdigit():
                with suppress(OSError):
                    folder.rmdir()


def _unused(root: Path, manifest: Manifest) -> Iterator[Path]:
    used = {root / place / file for place, files in _places(manifest).items() for file in files}
    for place in ("tables/*", "undo/*/*", "erased/*"):
        for path in root.glob(f"{place}/{MONTH}=*/*"):
            if DATA_FILE.fullmatch(path.name) and path not in used:
                yield path


def _places(manifest: Manifest) -> dict[str, dict[str, DataFile]]:
    return {_place(name): manifest.files(name) for name in SCHEMAS} | manifest.aside


def _place(table: str, load: int | None = None) -> str:
    if table == ERASED_JOBS.name:
        return f"erased/{table}"
    return f"tables/{table}" if load is None else f"undo/{load}/{table}"


def _schema(place: str) -> TableSchema:
    return STORED[place.rpartition("/")[2]]


def _month(schema: TableSchema) -> str:
    return f"coalesce(strftime(make_timestamp(epoch_us({schema.time})), '%Y-%m'), '{NO_MONTH}')"
