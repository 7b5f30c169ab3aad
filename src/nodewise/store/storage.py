"""The way in to a workspace's stored data."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import duckdb

from nodewise.domain.errors import EngineError, NodewiseError, WorkspaceError, require_choice
from nodewise.domain.progress import Progress, silent
from nodewise.domain.schemas import SCHEMAS
from nodewise.domain.selection import ENGINES
from nodewise.domain.settings.file import SETTINGS_FILE, read_settings, starter_file
from nodewise.query.engine import Engine
from nodewise.store.duck import DuckEngine
from nodewise.store.folder import (
    LOCK_FILE,
    MANIFEST_FILE,
    Documents,
    Folder,
    explaining_write_errors,
)
from nodewise.store.integrity import verify
from nodewise.store.manifest import FORMAT_VERSION, DataFile, Manifest, read_manifest
from nodewise.store.readers import Readers, TableFiles, private_engine
from nodewise.store.scratch import sweep_abandoned
from nodewise.store.summaries import SummaryFiles, forget_replaced
from nodewise.store.transaction import Transaction


@dataclass(frozen=True)
class Snapshot:
    """The workspace at one moment, whatever is written meanwhile, with a view for each table."""

    engine: Engine
    manifest: Manifest
    files: dict[Path, DataFile]


@dataclass(frozen=True)
class PrivateSnapshot(Snapshot):
    """A snapshot whose engine the caller may fill or reconfigure."""

    engine: DuckEngine


class Store:
    """A workspace folder. Nothing is created until something is written.

    `settings` are as they were when it was opened, with any `engine` that was given. Snapshots
    leave out the jobs that do not meet the condition `visible_jobs`, and their usage.
    """

    def __init__(self, root: Path, engine: str | None = None) -> None:
        self.root = _usable(root)
        # First, because a newer format may also have settings that this release does not know.
        read_manifest(self.root)
        self.settings = read_settings(self.root / SETTINGS_FILE)
        if engine is not None:
            require_choice("engine", engine, ENGINES)
            chosen = self.settings.engine.model_copy(update={"name": engine})
            self.settings = self.settings.model_copy(update={"engine": chosen})
        self.folder = Folder(self.root, self.settings.site.share_with_group)
        self.documents = Documents(self.folder)
        self.visible_jobs: str | None = None
        self._readers = Readers()

    @property
    def has_data(self) -> bool:
        """Whether anything was ever stored."""
        return bool(read_manifest(self.root).tables)

    def revision(self) -> str:
        """Returns a short text that changes whenever the data, a document or the settings do."""
        stamps = []
        watched = (MANIFEST_FILE, SETTINGS_FILE, "documents/**/*.json")
        for path in sorted(path for pattern in watched for path in self.root.glob(pattern)):
            with suppress(FileNotFoundError):
                stamps.append((path.stat().st_ino, path.stat().st_mtime_ns))
        return hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]

    @contextmanager
    def reading(self) -> Iterator[Snapshot]:
        """Yields the current state for queries alone. It takes no lock."""
        with (
            self._current() as (manifest, files, tables),
            self._readers.engine(tables, self.settings.engine, self.visible_jobs) as engine,
        ):
            # Spark sums on its executors, and an older format's files await their corrections.
            if isinstance(engine, DuckEngine) and not tables.are_outdated:
                engine.summaries = SummaryFiles(self.folder, manifest, engine)
            yield Snapshot(engine, manifest, files)

    @contextmanager
    def snapshot(self) -> Iterator[PrivateSnapshot]:
        """Yields the current state in a DuckDB of its own, as a writer needs. It takes no lock."""
        sweep_abandoned()
        with (
            self._current() as (manifest, files, tables),
            private_engine(tables, self.settings.engine, self.visible_jobs) as engine,
        ):
            yield PrivateSnapshot(engine, manifest, files)

    def data_files(self, manifest: Manifest) -> dict[Path, DataFile]:
        """Returns every data file of a manifest by its path."""
        return {
            self.root / "tables" / name / file: record
            for name in SCHEMAS
            for file, record in manifest.files(name).items()
        }

    @contextmanager
    def transaction(self, engine: DuckEngine, progress: Progress = silent) -> Iterator[Transaction]:
        """Yields a change that is published if the block ends well. Writers take turns."""
        waiting = partial(progress, "Waiting for another nodewise to finish writing")
        with explaining_write_errors(self.root), self.folder.lock(LOCK_FILE, waiting, after_s=1):
            before = read_manifest(self.root)
            self._initialise(before)
            change = Transaction(self.folder, engine, before)
            try:
                if before.format_version < FORMAT_VERSION:
                    progress("Bringing the workspace to this release's format")
                    change.migrate()
                yield change
                change.publish()
                leaves_no_trace = change.has_purged_jobs or change.reader_grace_s < 0
                forget_replaced(self.folder, at_once=leaves_no_trace)
            finally:
                change.discard_unpublished()

    @contextmanager
    def changing(self, progress: Progress) -> Iterator[Transaction]:
        """Yields a `transaction` with an engine of its own."""
        with self.snapshot() as snapshot, self.transaction(snapshot.engine, progress) as change:
            yield change

    def sync_lock(self, *, waiting: Progress | None = None) -> AbstractContextManager[None]:
        """Keeps cron from piling a second sync on a slow one. Only with `waiting` does it wait."""

        def if_busy() -> None:
            if waiting is None:
                raise NodewiseError(f"Another sync of {self.root} is running. Wait for it to end.")
            waiting("Waiting for a sync to finish")

        return self.folder.lock("documents/sync.lock", if_busy, after_s=0)

    @contextmanager
    def _current(self) -> Iterator[tuple[Manifest, dict[Path, DataFile], TableFiles]]:
        manifest = read_manifest(self.root)
        files = self.data_files(manifest)
        verify(files)
        tables = {
            name: [self.root / "tables" / name / file for file in sorted(manifest.files(name))]
            for name in SCHEMAS
        }
        try:
            yield manifest, files, TableFiles(tables, manifest.format_version < FORMAT_VERSION)
        except Exception as error:
            if isinstance(error, EngineError | duckdb.Error) or isinstance(
                error.__cause__, duckdb.Error
            ):
                # If a damaged file is the cause, say that instead.
                verify(files, thoroughly=True)
            raise

    def _initialise(self, manifest: Manifest) -> None:
        if not (self.root / MANIFEST_FILE).exists():
            if not (self.root / SETTINGS_FILE).exists():
                self.folder.write(SETTINGS_FILE, starter_file(self.settings.site.timezone).encode())
            self.folder.write(MANIFEST_FILE, manifest.encode())


def _usable(root: Path) -> Path:
    try:
        found = root.expanduser().resolve()
    except (RuntimeError, OSError, ValueError) as error:
        cause = str(error).rstrip(".")
    else:
        # DuckDB takes a backslash for a separator, and names files in UTF-8 only.
        if not re.search(r"[\\\ud800-\udfff]", str(found)):
            return found
        cause = "it holds a backslash, or bytes that are not UTF-8"
    raise WorkspaceError(f"Cannot use {root} as a workspace ({cause}). Name another folder.")
