"""Writes a backtest's predictions."""

import os
from pathlib import Path

from nodewise.domain.errors import InputError
from nodewise.domain.result import Table

File = str | os.PathLike[str]


def require_folder(file: File | None) -> None:
    """Refuses a file in a missing folder, before the work that would fill it."""
    if file is not None and not Path(file).parent.is_dir():
        raise InputError(f"Cannot write {file}: its folder does not exist.")


def write_predictions(table: Table, file: File) -> None:
    """Writes a table as CSV."""
    from nodewise.render.data import write_csv

    try:
        with Path(file).open("w", encoding="utf-8", newline="") as stream:
            write_csv(table, stream)
    except OSError as error:
        raise unwritable(file, error) from None


def unwritable(file: File, error: OSError) -> InputError:
    """Returns the refusal for a file that could not be written."""
    return InputError(f"Cannot write {file}: {error.strerror}. Name a file in a writable folder.")
