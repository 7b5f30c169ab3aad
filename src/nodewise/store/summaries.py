"""The folder `cache/`: what is derived from the jobs. To lose or damage it costs only time."""

import hashlib
import json
import threading
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nodewise.domain.errors import NodewiseError
from nodewise.domain.jobs import JOBS
from nodewise.query.engine import Engine
from nodewise.query.summaries import code_digest
from nodewise.store.duck import table_view
from nodewise.store.folder import LOCK_FILE, Folder
from nodewise.store.manifest import Manifest, read_manifest

_KEPT_OF_A_NAME = 16
_COMPUTING = [f"{name}/**/*.py" for name in ("domain", "query", "marts", "analyses", "risk")]
# A data file's name ends in a random UUID, whose last digits stand for the file.
_ID_DIGITS, _SUFFIX = 12, len(".parquet")
_FILE_ID = f"CAST('0x' || substr(filename, -{_ID_DIGITS + _SUFFIX}, {_ID_DIGITS}) AS BIGINT)"
_UNREADABLE = (OSError, ValueError, TypeError, KeyError, pa.ArrowException)
_making: defaultdict[Path, threading.RLock] = defaultdict(threading.RLock)


class SummaryFiles:
    """Stores each summary in one Parquet file, which lists the data files that it covers."""

    def __init__(self, folder: Folder, manifest: Manifest, engine: Engine) -> None:
        self._folder, self._engine, self._met_a_load = folder, engine, False
        self._paths = {_id(name): name for name in sorted(manifest.files("jobs"))}
        self.files = {_id(name): file.rows for name, file in manifest.files("jobs").items()}

    @property
    def is_writable(self) -> bool:
        """Whether a summary can be saved. One answer waits for a load only once."""
        return self._folder.is_writable and not self._met_a_load

    def jobs_in(self, files: Iterable[int]) -> str:
        """Returns a relation with everyone's jobs in those data files, and their `file_id`."""
        paths = sorted(self._folder.root / "tables" / "jobs" / self._paths[file] for file in files)
        view = self._engine.once_for_site(
            tuple(paths), lambda: table_view(self._engine, paths, JOBS.types, named=True)
        )
        return f"(SELECT {', '.join(JOBS.types)}, {_FILE_ID} AS file_id FROM ({view}) j)"

    def making(self, name: str) -> AbstractContextManager[object]:
        """Lets one thread make a summary while the others wait for it."""
        return _making[_path(self._folder, name)]

    def covered(self, name: str, key: str) -> dict[int, str]:
        """Returns the files that a summary has rows for, each with the text that it was given."""
        with suppress(*_UNREADABLE), _opened(_path(self._folder, name)) as (_, own_key, files):
            return files if own_key == key else {}
        return {}

    def read(
        self, name: str, key: str, files: Mapping[int, str], columns: Collection[str] | None = None
    ) -> tuple[pa.Table | None, set[int]]:
        """Returns a summary's rows for those of `files` that it covers, and which they are."""
        path = _path(self._folder, name)
        try:
            with _opened(path) as (stored, own_key, held):
                usable = {file for file, salt in files.items() if held.get(file) == salt}
                if own_key == key and usable:
                    wanted = columns and [n for n in stored.schema_arrow.names if n in columns]
                    return _rows_of(stored, usable, wanted), usable
        except _UNREADABLE:
            with suppress(OSError):
                path.unlink()
        return None, set()

    def add(self, name: str, key: str, files: Mapping[int, str], rows: pa.Table) -> None:
        """Saves more files' rows, each file's together, unless a load runs or has replaced any."""
        held = self.covered(name, key)
        others = {it: held[it] for it in (held.keys() & self.files) - files.keys()}
        earlier, kept = self.read(name, key, others)
        whole = rows if earlier is None else pa.concat_tables([earlier.cast(rows.schema), rows])
        covered = {**{file: held[file] for file in kept}, **files}
        self._save(_path(self._folder, name), key, covered, whole)

    def whole(
        self, name: str, key: str, files: Collection[int], compute: Callable[[], pa.Table]
    ) -> pa.Table:
        """Returns a table that draws on several data files at once, and saves it if it is new."""
        key = hashlib.sha256(
            f"{code_digest(*_COMPUTING)} {sorted(files)} {key}".encode()
        ).hexdigest()
        path = _path(self._folder, f"{name}.{key[:16]}")
        with suppress(*_UNREADABLE), _opened(path) as (stored, own_key, _):
            if own_key == key:
                return stored.read().replace_schema_metadata()
        rows = compute()
        if self.is_writable:
            with suppress(OSError):
                others = list(path.parent.glob(f"summary-{name}.{'?' * 16}.parquet"))
                others.sort(key=lambda other: -other.stat().st_mtime)
                for old in others[_KEPT_OF_A_NAME - 1 :]:
                    old.unlink()
            self._save(path, key, dict.fromkeys(files, ""), rows)
        return rows

    def _save(self, path: Path, key: str, files: Mapping[int, str], rows: pa.Table) -> None:
        from filelock import FileLock, Timeout

        if self._met_a_load:
            return

        # Or else an erased user's rows could be written after the folder was cleared.
        lock = FileLock(self._folder.root / LOCK_FILE, mode=0o600, timeout=2)
        with suppress(OSError, NodewiseError):
            try:
                with lock:
                    if files.keys() <= _ids(read_manifest(self._folder.root)):
                        _write(self._folder, path, key, files, rows)
            except Timeout:
                self._met_a_load = True


def forget_replaced(folder: Folder, *, at_once: bool) -> None:
    """Drops what was derived from data files that have gone.

    Rewriting every summary would slow each sync. So unless the rows must go `at_once`, as those of
    deleted jobs must, they stay unread until their summary is next added to.
    """
    present = _ids(read_manifest(folder.root))
    for path in folder.summaries():
        try:
            with _opened(path) as (stored, key, held):
                if (kept := held.keys() & present) == held.keys():
                    continue
                if "file_id" not in stored.schema_arrow.names:
                    path.unlink()
                elif at_once:
                    rows = _rows_of(stored, kept, None)
                    _write(folder, path, key, {file: held[file] for file in kept}, rows)
        except _UNREADABLE:
            path.unlink(missing_ok=True)


def _id(name: str) -> int:
    return int(name[-_ID_DIGITS - _SUFFIX : -_SUFFIX], 16)


def _ids(manifest: Manifest) -> set[int]:
    return set(map(_id, manifest.files("jobs")))


def _path(folder: Folder, name: str) -> Path:
    return folder.root / "cache" / f"summary-{name}.parquet"


@contextmanager
def _opened(path: Path) -> Iterator[tuple[pq.ParquetFile, str, dict[int, str]]]:
    with pa.OSFile(str(path)) as file:
        stored = pq.ParquetFile(file, page_checksum_verification=True)
        key, files, _ = _label(stored)
        yield stored, key, {int(file): salt for file, salt in files.items()}


def _label(stored: pq.ParquetFile) -> Any:
    """Returns the key, the covered files, and the file of each row group."""
    metadata = stored.schema_arrow.metadata
    # Parquet's own checksums leave the footer out.
    if zlib.crc32(metadata[b"nodewise"]) != int(metadata[b"crc"]):
        raise ValueError("The summary's footer is damaged.")
    return json.loads(metadata[b"nodewise"])


def _rows_of(stored: pq.ParquetFile, files: set[int], columns: Any) -> pa.Table:
    """Reads only those files' row groups. The engine then scans them on several threads."""
    *_, owners = _label(stored)
    wanted = columns and list(dict.fromkeys([*columns, "file_id"]))
    pieces = [stored.read_row_group(n, wanted) for n, file in enumerate(owners) if file in files]
    return pa.concat_tables(
        pieces or [stored.read_row_groups([], wanted)]
    ).replace_schema_metadata()


def _write(folder: Folder, path: Path, key: str, files: Mapping[int, str], rows: pa.Table) -> None:
    """Each run of one data file's rows becomes a row group."""
    ids = rows["file_id"].to_numpy() if "file_id" in rows.column_names else np.zeros(len(rows))
    starts = np.flatnonzero(np.diff(ids, prepend=-1))
    label = json.dumps([key, files, ids[starts].tolist()]).encode()
    content = pa.BufferOutputStream()
    with pq.ParquetWriter(
        content,
        rows.schema.with_metadata({"nodewise": label, "crc": str(zlib.crc32(label))}),
        compression="lz4",
        use_dictionary=[field.name for field in rows.schema if pa.types.is_string(field.type)],
        write_statistics=False,
        write_page_checksum=True,
    ) as writer:
        for first, after in pairwise([*starts, len(rows)]):
            writer.write_table(rows[first:after], after - first)
    folder.write(str(path.relative_to(folder.root)), content.getvalue())
