"""Reports and saves the rows that could not be loaded."""

import csv
import hashlib
import io
import re
from collections.abc import Iterator
from pathlib import Path

from nodewise.domain.text import spreadsheet_safe
from nodewise.domain.units import count
from nodewise.loading.staging import Staging
from nodewise.sources.base import InputFile
from nodewise.store.folder import Folder


def describe_rejects(staging: Staging, file: InputFile) -> str:
    """Returns how many of a file's rows are bad, and what is wrong with the first."""
    tally = staging.files[file]
    first = staging.engine.row(f"{_of_file(staging, file)} LIMIT 1")
    place = f"line {first['_line']}" if first["_line"] is not None else "the first"
    return f"{file.name} has {count(tally.rejected, 'bad row')} ({place}: {first['_problem']})"


def save_rejects(staging: Staging, file: InputFile, folder: Folder, *, with_text: bool) -> Path:
    """Saves a file's bad rows as CSV under a name that follows from them, and returns its path.

    Args:
        staging: The load.
        file: The file that had bad rows.
        folder: The workspace's folder.
        with_text: Also save each row as it was read, names included.
    """
    content = io.StringIO()
    writer = csv.writer(content)
    writer.writerow(["line", "reason", "text"])
    for line, reason, text in _with_lines(staging, file):
        if not with_text:
            reason, text = re.sub(r"""(['"]).*\1""", "(withheld)", reason, flags=re.DOTALL), ""
        writer.writerow([line, spreadsheet_safe(reason), spreadsheet_safe(text)])
    encoded = content.getvalue().encode()
    stem = re.sub(r"[^\w.-]+", "_", Path(file.name).name)[:60]
    name = f"rejects/{stem}-{hashlib.sha256(encoded).hexdigest()[:8]}.csv"
    return folder.root / name if (folder.root / name).exists() else folder.write(name, encoded)


def _of_file(staging: Staging, file: InputFile) -> str:
    return f"""SELECT _line, _problem, _text FROM {staging.rejects}
        WHERE file = {staging.files[file].number} ORDER BY _line, _problem"""


def _with_lines(staging: Staging, file: InputFile) -> Iterator[tuple[int | None, str, str]]:
    """Yields each bad row, with its line from the file where the reader gave no text."""
    rows = staging.db.execute(_of_file(staging, file)).fetchall()
    wanted = {line for line, _, text in rows if text is None and line is not None}
    lines = {}
    if wanted and file.is_text:
        with file.path.open("rb") as stream:
            lines = {number: raw for number, raw in enumerate(stream, 1) if number in wanted}
    for line, reason, text in rows:
        yield line, reason, text or lines.get(line, b"").decode(errors="replace").rstrip("\n")
