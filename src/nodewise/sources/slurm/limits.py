"""Limits, from `scontrol show partition`, `sacctmgr -P show qos` and `scontrol show config`."""

from collections.abc import Sequence

import pyarrow as pa

from nodewise.domain.errors import InputError
from nodewise.sources.base import InputFile, Intake, ReadOptions, Source
from nodewise.sources.raw import arrow_rows, provided, require_text
from nodewise.sources.slurm.limit_rows import limit_rows, starts_limits

_COLUMNS = dict.fromkeys(("partition_name", "qos", "setting", "value"), pa.string())


def _detect(file: InputFile, options: ReadOptions) -> bool:
    return starts_limits(file.head_lines)


def _read(files: Sequence[InputFile], intake: Intake) -> None:
    for file in files:
        require_text(file, "a list of Slurm's limits")
        try:
            rows = limit_rows(file.path.read_text(encoding="utf-8", errors="replace"))
        except InputError as error:
            raise InputError(f"{file.name}: {error}") from None
        if not rows:
            raise InputError(
                f"{file.name} states no limit: save the output of `scontrol -a show partition`, "
                "`sacctmgr -P show qos` or `scontrol show config` instead."
            )
        with provided(intake, arrow_rows(rows, _COLUMNS)) as limits:
            intake.add("limits", file, f"FROM {limits}")


SOURCE = Source("slurm-limits", _detect, _read)
