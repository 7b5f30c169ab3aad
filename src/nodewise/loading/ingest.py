"""Loads files."""

from collections.abc import Sequence
from pathlib import Path

from nodewise.domain.progress import Progress
from nodewise.domain.result import Result
from nodewise.loading.load import staging_for, store_staged
from nodewise.sources.base import InputFile, ReadOptions
from nodewise.sources.files import open_inputs
from nodewise.sources.registry import SOURCES, source_for
from nodewise.store.storage import Store


def ingest(
    store: Store,
    paths: Sequence[Path],
    options: ReadOptions,
    *,
    format_name: str | None,
    cluster: str | None,
    strict: bool,
    progress: Progress,
) -> Result:
    """Reads every file, then stores all of them in one transaction."""
    with staging_for(store, options, progress) as staging:
        by_format: dict[str, list[InputFile]] = {}
        for file in open_inputs(paths, staging):
            name = source_for(file, options, format_name).name
            by_format.setdefault(name, []).append(file)
            staging.begin(file, name)
        for source in SOURCES:
            if source.name in by_format:
                source.read(by_format[source.name], staging)
        return store_staged(store, staging, cluster=cluster, strict=strict)
