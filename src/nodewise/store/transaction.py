"""A change to the workspace that lands whole or not at all."""

import os
import time
import uuid
from collections import Counter
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from nodewise.domain.schemas import SCHEMAS
from nodewise.domain.tables import TableSchema
from nodewise.store.data_files import NO_MONTH, write_by_month
from nodewise.store.delta import MONTH, commit_files, month_of
from nodewise.store.duck import DuckEngine, no_rows, scan
from nodewise.store.folder import MANIFEST_FILE, Folder, flush
from nodewise.store.integrity import describe, verify
from nodewise.store.manifest import Manifest, StoredTable, read_manifest
from nodewise.store.merge import stored_types
from nodewise.store.upsert import Changes, plan_upsert

# A smaller file is rewritten with whatever joins its month, so frequent loads do not pile up.
SMALL_FILE_ROWS = 50_000
# How long a replaced file stays, for readers that began before it was replaced.
READER_GRACE_S = 3600
_FLUSHES_AT_ONCE = 8


class Transaction:
    """Writes new data files beside the old, which readers keep using until `publish`.

    Attributes:
        marks: The manifest's marks. Changes to them are published with the tables.
    """

    def __init__(self, folder: Folder, engine: DuckEngine, before: Manifest) -> None:
        self._folder = folder
        self._engine = engine
        self._before = before
        self._files = {name: dict(before.files(name)) for name in SCHEMAS}
        self._prefix = f"part-{uuid.uuid4().hex[:8]}"
        self.marks: dict[str, Any] = dict(before.marks)

    def rows(self, table: str) -> str:
        """Returns a relation with the table as this transaction has it so far."""
        return self._scan(table, self._files[table])

    def upsert(self, table: str, incoming: str) -> Changes:
        """Merges the engine's table `incoming`, which has the stored columns, into `table`."""
        changes = plan_upsert(self._engine, SCHEMAS[table], self.rows(table), incoming)
        if changes.new or changes.removed:
            self._rewrite(table, changes.remove, changes.add)
        return changes

    def delete(self, table: str, condition: str) -> int:
        """Removes the rows of `table` that meet `condition`, and returns how many there were."""
        doomed = f"SELECT filename, file_row_number FROM {self.rows(table)} WHERE {condition}"
        if found := int(self._engine.value(f"SELECT count(*) FROM ({doomed})")):
            self._rewrite(table, doomed, no_rows(stored_types(SCHEMAS[table])))
        return found

    def compact(self, table: str, months: Collection[str] | None = None) -> None:
        """Merges the files of each month that has several, or only of those among `months`."""
        counts = Counter(map(month_of, self._files[table]))
        for month in (m for m, n in counts.items() if n > 1 and (months is None or m in months)):
            scattered = {file for file in self._files[table] if month_of(file) == month}
            columns = ", ".join(stored_types(SCHEMAS[table]))
            self._replace(table, scattered, f"SELECT {columns} FROM {self._scan(table, scattered)}")

    def publish(self) -> None:
        """Commits each changed table to its Delta log, then shows all changes at once."""
        tables = dict(self._before.tables)
        for name, files in self._files.items():
            if files != self._before.files(name):
                columns = self._engine.table(no_rows(stored_types(SCHEMAS[name]))).schema
                folder = self._folder.make(f"tables/{name}/_delta_log").parent
                tables[name] = StoredTable(commit_files(folder, columns, files), files)
                for replaced in self._before.files(name).keys() - files.keys():
                    # Its grace period runs from its modification time.
                    os.utime(folder / replaced)
        self._folder.protect_all()
        data_id = self._before.data_id if tables == self._before.tables else uuid.uuid4().hex
        after = Manifest(data_id, tables, self.marks)
        if after != self._before:
            self._folder.write(MANIFEST_FILE, after.encode())
        self._sweep()

    def discard_unpublished(self) -> None:
        """Deletes the files that this wrote and readers never saw, as after a full disk."""
        published = read_manifest(self._folder.root)
        for table in SCHEMAS:
            folder = self._table_folder(table)
            for path in folder.glob(f"{MONTH}=*/{self._prefix}-*"):
                if path.relative_to(folder).as_posix() not in published.files(table):
                    path.unlink()

    def _table_folder(self, table: str) -> Path:
        return self._folder.root / "tables" / table

    def _scan(self, table: str, files: Iterable[str]) -> str:
        paths = [self._table_folder(table) / file for file in files]
        return f"({scan(paths, stored_types(SCHEMAS[table]), located=True)})"

    def _rewrite(self, table: str, remove: str, add: str) -> None:
        """Replaces the files that hold rows of `remove`, and adds the rows of `add`."""
        schema, files, folder = SCHEMAS[table], self._files[table], self._table_folder(table)
        removed = self._engine.keep(remove)
        losing = set(self._engine.column(f"SELECT DISTINCT filename FROM {removed}"))
        replaced = {file for file in files if str(folder / file) in losing}
        small = {file for file in files if files[file].rows < SMALL_FILE_ROWS}
        if small - replaced:
            gaining = self._engine.column(f"SELECT DISTINCT {_month(schema)} FROM ({add})")
            replaced |= {file for file in small if month_of(file) in gaining}

        def kept(some: set[str]) -> str:
            return f"""SELECT {", ".join(stored_types(schema))} FROM {self._scan(table, some)}
                ANTI JOIN {removed} USING (filename, file_row_number)"""

        # The new rows are those that the next load may update, so they stay out of large files.
        if large := replaced - small:
            self._replace(table, large, kept(large))
        small &= replaced
        self._replace(table, small, f"{kept(small)} UNION ALL ({add})" if small else add)

    def _replace(self, table: str, replaced: set[str], rows: str) -> None:
        """Puts new files that hold the query `rows` in the place of the files `replaced`."""
        files, folder = self._files[table], self._folder.make(f"tables/{table}")
        # Damage must not pass unseen into a new file with a good checksum.
        verify({folder / file: files[file] for file in replaced}, thoroughly=True)
        threads = self._engine.value("SELECT current_setting('threads')")
        written = write_by_month(
            self._engine.db, rows, SCHEMAS[table].time, folder, self._prefix, threads=threads
        )
        for file in replaced:
            del files[file]
        # A disk takes several flushes at once.
        with ThreadPoolExecutor(_FLUSHES_AT_ONCE) as flushing:
            list(flushing.map(flush, {*written, *(path.parent for path in written)}))
        for path, row_count in written.items():
            files[path.relative_to(folder).as_posix()] = describe(path, row_count)

    def _sweep(self) -> None:
        """Deletes the files that were replaced, or left by a killed writer, long enough ago."""
        for table, files in self._files.items():
            folder = self._table_folder(table)
            for path in folder.glob(f"{MONTH}=*/*.parquet"):
                unused = path.relative_to(folder).as_posix() not in files
                if unused and path.stat().st_mtime < time.time() - READER_GRACE_S:
                    path.unlink()


def _month(schema: TableSchema) -> str:
    return f"coalesce(strftime(make_timestamp(epoch_us({schema.time})), '%Y-%m'), '{NO_MONTH}')"
