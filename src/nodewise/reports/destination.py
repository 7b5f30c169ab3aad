"""Where reports are written. They hold personal data, so only their owner can read them."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from nodewise.domain.errors import ArgumentError, NodewiseError

_ENDINGS = {".html": "html", ".htm": "html", ".pdf": "pdf"}
_LONGEST_NAME = 60


@dataclass(frozen=True)
class Destination:
    """A file, or a folder in which each report gets a file, that has been checked."""

    path: Path
    format: str
    is_folder: bool

    @classmethod
    def of(cls, to: str | os.PathLike[str], format: str | None, *, several: bool) -> "Destination":
        """Returns the place that a caller named, unless it cannot take these reports."""
        if not os.fspath(to) or "\0" in os.fspath(to):
            raise ArgumentError("--to needs the name of a file, such as report.html.")
        path = Path(os.path.expanduser(to))  # noqa: PTH111 (Path's raises on an unknown user)
        implied = _ENDINGS.get(path.suffix.lower())
        with _explaining_errors(path):
            exists, is_folder, is_file = path.exists(), path.is_dir(), path.is_file()
            has_parent = path.parent.is_dir()
        if several and not is_folder and (exists or implied):
            raise ArgumentError(
                f"Several reports need a folder, and {path} names a file. Write --to FOLDER, "
                "with --format pdf for PDF."
            )
        is_folder = is_folder or several or (not exists and os.fspath(to).endswith(os.sep))
        if not is_folder:
            _check_file(path, format, implied, is_special=exists and not is_file)
        if not has_parent:
            raise NodewiseError(f"The folder {path.parent} does not exist. Create it first.")
        return cls(path, format or (None if is_folder else implied) or "html", is_folder)

    def write(self, kind: str, name: str, content: bytes) -> Path:
        """Writes the report on one subject, whole or not at all, and returns its file."""
        path = self.path / file_name(kind, name, self.format) if self.is_folder else self.path
        with _explaining_errors(path):
            if self.is_folder:
                self.path.mkdir(mode=0o700, exist_ok=True)
            # A link is followed only if the caller named it.
            write_whole(path if self.is_folder else Path(os.path.realpath(path)), content)
        return path


def write_whole(target: Path, content: bytes, mode: int = 0o600) -> None:
    """Replaces a file in one step, so that a reader never finds a part of it."""
    handle, draft = tempfile.mkstemp(dir=target.parent, prefix=".writing-")
    try:
        with os.fdopen(handle, "wb") as stream:
            stream.write(content)
            stream.flush()
            os.fchmod(handle, mode)
            os.fsync(handle)
        Path(draft).replace(target)
    finally:
        Path(draft).unlink(missing_ok=True)


def file_name(kind: str, name: str, format: str) -> str:
    """Returns a name that is safe in any folder, and is no other subject's even ignoring case."""
    safe = re.sub(r"[^a-z0-9._-]", "_", name.lower())[:_LONGEST_NAME]
    if safe != name:
        safe += "+" + hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:12]
    return f"{kind}-{safe}.{format}" if name else f"{kind}.{format}"


def _check_file(path: Path, format: str | None, implied: str | None, *, is_special: bool) -> None:
    if is_special:
        raise ArgumentError(f"{path} is not a regular file. Name a file such as report.html.")
    if not format and not implied:
        raise ArgumentError(f"{path} names no format. End it in .html or .pdf, or give --format.")
    if format and implied and format != implied:
        raise ArgumentError(f"{path} is not a name for {format}. Change it, or drop --format.")


@contextmanager
def _explaining_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise NodewiseError(
            f"{path} cannot be written: {error.strerror}. Name a writable place with --to."
        ) from None
