"""Makes text UTF-8 with LF line ends. A last line that has no end is given none."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, AnyStr

import chardet

from nodewise.domain.errors import InputError
from nodewise.domain.units import size
from nodewise.sources.files.limits import MAX_LINE_BYTES, Workbench

# Small enough to stay in the processor's cache.
CHUNK_BYTES = 2**17

_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "ascii")


def clean_text(
    name: str, path: Path, head: bytes, bench: Workbench, notes: list[str]
) -> Path | None:
    """Returns the clean text, or None if the file is binary. A clean file is not copied."""
    found = chardet.detect(head, include_encodings=_ENCODINGS)["encoding"]
    encoding = "utf-8" if found in (None, "ascii") else str(found)
    start = head.decode(encoding, "replace")
    if start.count("\0") + start.count("\ufffd") > len(start) / 4:
        return None
    # A whole JSON document is often one line.
    limited = not re.match(r'\s*(\{|\[\s*\{)\s*"', start)
    # Colours in the first line come from the terminal. Later ones may be part of a job's name.
    coloured = _COLOUR.search(start.partition("\n")[0])
    # Where lines end in LF, a lone CR is part of a value.
    newline = None if start.count("\r") - start.count("\r\n") > start.count("\n") else "\n"
    with path.open("rb") as raw:
        if newline and not coloured and all(map(_is_clean, _blocks(name, raw, b"\n", limited))):
            return path
    note = f"{name}: Some bytes are not UTF-8. It was read as {encoding}, so check its accents."

    def cleaned(text: str) -> bytes:
        bench.progress(f"Converting {name}", min(raw.tell() / path.stat().st_size, 1))
        is_doubtful = "\ufffd" in text or not (text.isascii() or encoding.lower().startswith("utf"))
        notes.extend([note] if is_doubtful and note not in notes else [])
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n")
        # Joined files bring their marks along. NUL is padding, or what a crash leaves in a log.
        text = text.lstrip("\ufeff").replace("\n\ufeff", "\n").replace("\0", "")
        text = text[:-1] + "\n" if text.endswith("\r") else text
        return (_COLOUR.sub("", text) if coloured else text).encode()

    with path.open("rb") as raw, io.TextIOWrapper(raw, encoding, "replace", newline) as stream:
        return bench.write(map(cleaned, _blocks(name, stream, "\n", limited)), unpacked=False)


def _is_clean(block: bytes) -> bool:
    if b"\r" in block or b"\0" in block:
        return False
    try:
        return block.isascii() or "\ufeff" not in block.decode()
    except UnicodeDecodeError:
        return False


def _blocks(name: str, stream: IO[AnyStr], end: AnyStr, limited: bool) -> Iterator[AnyStr]:
    """Yields the text in pieces that end with a line, unless it is JSON on one line."""
    while block := stream.read(CHUNK_BYTES):
        rest = stream.readline(MAX_LINE_BYTES)
        if limited and len(block) - block.rfind(end) - 1 + len(rest) > MAX_LINE_BYTES:
            raise InputError(
                f"{name} has a line longer than the limit of {size(MAX_LINE_BYTES)}: check that "
                "it is the right file, and that its line ends were kept."
            )
        yield block + rest
