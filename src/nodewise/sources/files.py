"""Turns the paths that a user names into plain files."""

from collections.abc import Sequence
from pathlib import Path

from nodewise.domain.errors import InputError
from nodewise.sources.base import InputFile, Intake


def open_inputs(paths: Sequence[Path], intake: Intake) -> list[InputFile]:
    """Returns the files at `paths`, with folders opened."""
    files = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")
        for found in sorted(path.rglob("*")) if path.is_dir() else [path]:
            if found.is_file():
                files.append(InputFile(str(found), found))
    return files
