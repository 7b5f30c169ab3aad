"""Writes the files that a question is asked for: predictions, and a list of nodes."""

import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from nodewise.domain.errors import ArgumentError, InputError
from nodewise.questions.options import File

if TYPE_CHECKING:
    import pyarrow as pa


def require_folder(file: File | None) -> None:
    """Refuses a file in a missing folder, before the work that would fill it."""
    if not isinstance(file, str | os.PathLike | None):
        raise ArgumentError(f"predictions names a CSV file to write, so it cannot be {file!r}.")
    if file is not None and not Path(file).parent.is_dir():
        raise InputError(f"Cannot write {file}: its folder does not exist.")


def write_predictions(parts: Iterable["pa.Table"], file: File) -> None:
    """Writes the parts of a table as one CSV file."""
    from nodewise.domain.result import Table
    from nodewise.render.data import write_csv

    try:
        with Path(file).open("w", encoding="utf-8", newline="") as stream:
            for place, part in enumerate(parts):
                text = io.StringIO()
                write_csv(Table("Predictions", part), text)
                stream.write(text.getvalue().partition("\n")[2] if place else text.getvalue())
    except OSError as error:
        raise _unwritable(file, error) from None


def _unwritable(file: File, error: OSError) -> InputError:
    return InputError(f"Cannot write {file}: {error.strerror}. Name a file in a writable folder.")


def replace_file(path: Path, text: str) -> None:
    """Replaces a file whole, as slurmctld may read it at any moment."""
    from nodewise.reports.destination import write_whole

    target = path.resolve()
    if target.exists() and not target.is_file():
        raise ArgumentError(f"{path} is not a regular file. Name a file to write.")
    try:
        # It holds only node names, and Slurm's user must be able to read it.
        write_whole(target, text.encode(), 0o644)
    except OSError as error:
        raise _unwritable(path, error) from None
