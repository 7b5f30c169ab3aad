"""Loading records, from files and from live sources."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from nodewise.domain.errors import ArgumentError, NodewiseError, require_choice
from nodewise.domain.times import parse_time, time_zone
from nodewise.domain.units import count, size
from nodewise.questions.alerts import AlertMethods
from nodewise.questions.declaration import Option, question
from nodewise.questions.options import File

if TYPE_CHECKING:
    from nodewise.domain.result import Result


_EARLIEST = datetime(2000, 1, 1, tzinfo=UTC)
_Text = str | None
_Columns = Annotated[
    Sequence[str], Option("The columns of a file without a header.", "A,B,C", as_text=True)
]
_Mapping = Annotated[
    Mapping[str, str] | None,
    Option("Our name for each column or state. An empty one leaves a column out.", command=False),
]
_DateOrder = Annotated[
    _Text, Option("Whether 03/04/2025 has the day or the month first.", choices=("dmy", "mdy"))
]
_DecimalMark = Annotated[
    _Text, Option("What comes before a number's fraction.", choices=(".", ","))
]
_Anonymise = Annotated[
    bool,
    Option(
        "Store pseudonyms for users, accounts and job names, in this and every later load.",
        flags="--anonymise --anonymize",
    ),
]
_Replace = Annotated[bool, Option("Where stored jobs disagree, these files are right.")]
_OtherJobs = Annotated[bool, Option("These only look like stored jobs. Keep both.")]
_Tables = Annotated[Sequence[str], Option("Only this table, such as instance or sensor.", "TABLE")]
_Source = Annotated[
    _Text, Option("Read only this one: slurm, prometheus, or a name under [clusters].", "NAME")
]
_ReadFrom = Annotated[
    date | _Text, Option("Also read from this earlier time: 2025-03, or 90d ago.", "TIME")
]
_StoredAs = Annotated[
    _Text, Option("The name to store under, from now on. Default: Slurm's own.", "NAME")
]


class LoadingMethods(AlertMethods):
    """Ingest, fetch and sync."""

    @question("Load data")
    def ingest(
        self,
        *paths: Annotated[File, Option("Files, archives or folders.", "PATH...")],
        format: Annotated[_Text, Option("The files' format. Default: detect it.", "NAME")] = None,
        columns: _Columns = (),
        mapping: _Mapping = None,
        timezone: Annotated[_Text, Option("The zone of times without an offset.", "ZONE")] = None,
        date_order: _DateOrder = None,
        decimal_mark: _DecimalMark = None,
        year: Annotated[int | None, Option("The year of log lines that give none.", "YEAR")] = None,
        cluster: Annotated[_Text, Option("The cluster of files that name none.", "NAME")] = None,
        node: Annotated[_Text, Option("The node of log lines that name none.", "NAME")] = None,
        strict: Annotated[bool, Option("Load nothing if any row is bad.")] = False,
        anonymise: _Anonymise = False,
        replace: _Replace = False,
        other_jobs: _OtherJobs = False,
    ) -> "Result":
        """Load accounting dumps, job tables and other records.

        A path is a file, an archive, a folder, or - for standard input. Each file's format is
        detected, and all of them load or none does. Loading a file twice changes nothing, and
        `nodewise undo` takes a load back.

        nodewise ingest jobs.txt
        nodewise ingest old.txt --columns JobID,User,State,Start,End,AllocTRES
        nodewise ingest runs.xlsx --map Ticket=job_id --map Took=elapsed_minutes
        """
        from nodewise.loading.ingest import ingest
        from nodewise.sources.base import ReadOptions
        from nodewise.sources.tables.decimal_mark import DECIMAL_MARKS
        from nodewise.sources.times import DATE_ORDERS

        for path in paths:
            if not isinstance(path, str | os.PathLike):
                raise ArgumentError(
                    f"ingest takes paths, not a {type(path).__name__}. Give several as "
                    "ingest(*paths), and save a data frame first, as with to_parquet."
                )
        if not paths or not all(os.fspath(path) and "\0" not in os.fspath(path) for path in paths):
            raise ArgumentError("Name at least one file to ingest, and no empty path.")
        if year is not None and not 1970 <= year < 2100:
            raise ArgumentError(f"{year} is not a year from 1970 to 2099. Write it in full.")
        if replace and other_jobs:
            raise ArgumentError("Give --replace or --other-jobs, not both.")
        if isinstance(columns, str):
            columns = [name.strip() for name in columns.split(",")] if columns else ()
        options = ReadOptions(
            timezone=time_zone(timezone or self._store.settings.site.timezone),
            columns=tuple(columns),
            mapping=dict(mapping or {}),
            date_order=date_order and require_choice("date order", date_order, DATE_ORDERS),
            decimal_mark=decimal_mark
            and require_choice("decimal mark", decimal_mark, DECIMAL_MARKS),
            year=year,
            cluster=cluster,
            node=node,
        )
        result = ingest(
            self._store,
            [Path(path) for path in paths],
            options,
            format_name=format,
            strict=strict,
            anonymise=anonymise,
            on_conflict="replace" if replace else "other jobs" if other_jobs else "refuse",
            progress=self._progress,
        )
        return self._summarised(result)

    @question("Load data")
    def fetch(
        self,
        name: Annotated[str, Option("The trace.")],
        *,
        to: Annotated[File | None, Option("Save it here. Default: ./NAME.", "DIR")] = None,
        only: _Tables = (),
        mirror: Annotated[_Text, Option("Another address with the same files.", "URL")] = None,
    ) -> "Result":
        """Download a public trace: pai-2020.

        Each file is checked against its checksum. Run it again to resume.

        nodewise fetch pai-2020 --only instance,sensor
        nodewise ingest pai-2020
        """
        from nodewise.domain.result import Result, Table
        from nodewise.sources.pai.fetch import fetch_pai

        require_choice("trace", name, ["pai-2020"])
        folder = Path(name if to is None else to)
        files = fetch_pai(folder, tables=only, mirror=mirror, progress=self._progress)
        total = sum(file.size_bytes for file in files)
        downloaded = sum(file.downloaded_bytes for file in files)
        rows = [
            {
                "table": file.table,
                "file": str(file.path),
                "size_bytes": file.size_bytes,
                "downloaded_bytes": file.downloaded_bytes,
            }
            for file in files
        ]
        return Result(
            title="Fetched",
            summary=[
                f"{folder} holds {count(len(files), 'checked file')} of {name}: {size(total)}, "
                f"of which {size(downloaded)} was downloaded now."
            ],
            figures={"files": len(files), "size_bytes": total, "downloaded_bytes": downloaded},
            tables={"files": Table.of("Files", rows)},
            commands={"Load it": shlex.join(["nodewise", "ingest", str(folder)])},
        )

    @question("Load data")
    def sync(
        self,
        *,
        source: _Source = None,
        since: _ReadFrom = None,
        cluster: _StoredAs = None,
        train: Annotated[bool, Option("Then train the job model, if it is due.")] = False,
        warnings: Annotated[bool, Option("Then check for warnings.")] = False,
        send: Annotated[bool, Option("Check for warnings, and send those that are due.")] = False,
    ) -> "Result":
        """Read what is new in the schedulers and Prometheus.

        It goes on from where it stopped. Set slurm.prefix to reach Slurm through ssh, and
        prometheus.url for GPU telemetry. If a source fails, the others still load and the exit
        status is 1; in Python, see the figure `failed_sources`, and `error` in the table `sources`.

        nodewise sync
        nodewise sync --since 365d
        nodewise sync --every 5m
        nodewise sync --train --warnings --send
        """
        from nodewise.loading.sync import sync

        now, start = datetime.now(UTC), None
        if since is not None:
            start = parse_time(since, time_zone(self._store.settings.site.timezone), now)
            if not _EARLIEST <= start < now:
                raise ArgumentError(f"--since {since} must be in the past, and in 2000 or later.")
        if send:
            from nodewise.alerts.delivery.dispatch import require_recipients

            require_recipients(self._store.settings.delivery)
        result = sync(
            self._store, source=source, since=start, cluster=cluster, progress=self._progress
        )
        result = self._summarised(result)
        if train:
            result = self._with_training(result)
        if not (warnings or send):
            return result
        found = self.warnings(send=send)
        return replace(
            found,
            title=result.title,
            summary=[*result.summary, *found.summary],
            figures={**result.figures, **found.figures},
            tables={**result.tables, **found.tables},
            notes=[*result.notes, *found.notes],
        )

    def _with_training(self, result: "Result") -> "Result":
        error, trained = None, None
        try:
            trained = self._refit_if_due()
        except NodewiseError as refusal:
            # The warnings must still be checked.
            error = f"The job model was not trained: {refusal}"
        is_saved = bool(trained and trained.figures.get("model_id"))
        return replace(
            result,
            summary=[*result.summary, *(trained.summary[:1] if trained else [])],
            figures={**result.figures, "trained": is_saved, "train_error": error},
        )
