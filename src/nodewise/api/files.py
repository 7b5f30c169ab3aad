"""`Workspace` methods that load files."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from nodewise.api.base import WorkspaceBase
from nodewise.domain.errors import ArgumentError
from nodewise.domain.result import Result
from nodewise.domain.times import time_zone


class FileMethods(WorkspaceBase):
    """Loading files."""

    def ingest(
        self,
        *paths: str | os.PathLike[str],
        format: str | None = None,
        columns: Sequence[str] = (),
        mapping: Mapping[str, str] | None = None,
        timezone: str | None = None,
        cluster: str | None = None,
        strict: bool = False,
    ) -> Result:
        """Loads files, all of them or none, and creates the workspace if need be.

        Args:
            *paths: Files or folders.
            format: The files' format, if it is not to be detected.
            columns: The columns of a file without a header.
            mapping: Our column name for each of the file's.
            timezone: The zone of times without an offset, if it is not the site's.
            cluster: The cluster of files that name none.
            strict: Refuse everything if any row is bad.

        Returns:
            What was read, stored and rejected.

        Raises:
            NodewiseError: Nothing was loaded.
        """
        from nodewise.loading.ingest import ingest
        from nodewise.sources.base import ReadOptions

        if not paths:
            raise ArgumentError("Name at least one file to ingest.")
        zone = time_zone(timezone or self._store.settings.site.timezone)
        return ingest(
            self._store,
            [Path(path) for path in paths],
            ReadOptions(zone, tuple(columns), dict(mapping or {})),
            format_name=format,
            cluster=cluster,
            strict=strict,
            progress=self._progress,
        )
