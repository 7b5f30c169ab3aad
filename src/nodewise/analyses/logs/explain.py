"""Why did it fail? The answer for log files that the caller names."""

import gzip
import os
import zlib
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from nodewise.analyses.logs.scanning import BLOCK_BYTES
from nodewise.analyses.logs.signatures import Signatures
from nodewise.analyses.logs.verdict import Verdict, judge
from nodewise.domain.causes import LOG_CAUSES
from nodewise.domain.errors import InputError
from nodewise.domain.result import Result, Row, Table
from nodewise.domain.settings.logs import Logs
from nodewise.domain.units import count

_SHOWN_CHARACTERS = 300
_OTHER_FORMATS = (b"PK\x03\x04", b"\xfd7zXZ", b"BZh9", b"\x28\xb5\x2f\xfd", b"\x7fELF")


def explain_logs(files: Sequence[str | os.PathLike[str]], settings: Logs) -> Result:
    """Returns the cause in each file. The figures are those of the first that tells the most."""
    signatures = Signatures(settings)
    verdicts = {str(file): _of_file(Path(file), signatures) for file in files}
    name, first = most_telling(verdicts)
    rows = [_row(*each) for each in verdicts.items()]
    summary = _sentences(first, name if len(rows) > 1 else None)
    if len(rows) > 1:
        failed = sum(row["cause"] != "none" for row in rows)
        summary.append(f"A failure may show in {failed} of {count(len(rows), 'file')}.")
    return Result(
        "Why it failed" if first.cause != "none" else "No failure found",
        summary=summary,
        figures=_row(name, first),
        tables={"logs": Table.of("Logs", rows, shown=tuple(rows[0])[:3], detail=len(rows) == 1)},
    )


def most_telling(verdicts: dict[str, Verdict]) -> tuple[str, Verdict]:
    """Chooses among one job's files, in which a dead rank breaks the others' connections."""
    weakest = ["communication", "time_limit", "cancelled", "unknown", "none"]
    return min(
        verdicts.items(),
        key=lambda item: weakest.index(item[1].cause) if item[1].cause in weakest else -1,
    )


def _sentences(verdict: Verdict, file: str | None) -> list[str]:
    """Returns the cause and what to do, then the line that shows it."""
    is_named = verdict.cause not in ("none", "unknown")
    said = [f"Cause: {LOG_CAUSES[verdict.cause].name}. " * is_named + verdict.advice]
    if verdict.line:
        said.append(f"Line {verdict.line}{f' of {file}' if file else ''}: {quoted(verdict)}")
    return said


def _row(file: str, verdict: Verdict) -> Row:
    return {
        "file": file,
        "cause": verdict.cause,
        "evidence_line": verdict.line,
        "evidence": quoted(verdict),
        "advice": verdict.advice,
    }


def quoted(verdict: Verdict) -> str | None:
    """Returns the line that shows the cause, cut short if it is long."""
    text = verdict.text
    return f"{text[:_SHOWN_CHARACTERS]}..." if text and len(text) > _SHOWN_CHARACTERS else text


def _of_file(path: Path, signatures: Signatures) -> Verdict:
    try:
        blocks = _blocks(path)
        if not (head := next(blocks, b"")):
            return Verdict("unknown", "The file is empty. Look for the job's --error file.")
        if head.startswith(_OTHER_FORMATS):
            raise InputError(f"{path} is not a log. Give text, plain or packed with gzip.")
        return judge(chain([head], blocks), signatures)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path} is a damaged gzip file. Copy or pack it again.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Name a job's output.") from None


def _blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        while block := stream.read(BLOCK_BYTES):
            yield block
