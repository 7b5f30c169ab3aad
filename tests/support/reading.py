"""Reads files as an ingest does, but stops before storing, which takes most of the time."""

from dataclasses import dataclass
from pathlib import Path
from zoneinfo import ZoneInfo

from nodewise.domain.progress import silent
from nodewise.loading.load import staging_for
from nodewise.sources.base import ReadOptions
from nodewise.sources.files import open_inputs
from nodewise.sources.registry import source_for
from nodewise.store.storage import Store


@dataclass
class Read:
    format: str
    rows: list[dict]
    rejects: dict[int, str]
    notes: list[str]

    def column(self, name):
        return [row[name] for row in self.rows]


def read(folder, content, name="table.csv", timezone="UTC", **options):
    """What one file with this text or these bytes gives. Rows are in order of id or node."""
    path = Path(folder, name)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    options = ReadOptions(ZoneInfo(timezone), **options)
    with staging_for(Store(Path(folder, "unused")), options, silent) as staging:
        (file,) = open_inputs([path], staging).files
        source = source_for(file, options, None)
        staging.begin(file, source.name)
        source.read([file], staging)
        engine = staging.engine
        rows = [
            row
            for table in staging.incoming.values()
            for row in engine.rows(f"FROM {table} ORDER BY 2, 3")
        ]
        rejects = {row["_line"]: row["_problem"] for row in engine.rows(f"FROM {staging.rejects}")}
        return Read(source.name, rows, rejects, staging.files[file].notes)
