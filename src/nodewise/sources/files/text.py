"""Makes text UTF-8 with LF line ends, however it was saved."""

import codecs
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from nodewise.domain.errors import InputError
from nodewise.domain.units import size
from nodewise.sources.files.limits import CHUNK_BYTES, MAX_LINE_BYTES, Workbench

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NOT_CONTROL = bytes([*range(9, 14), *range(27, 256)])
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_STRAY = re.compile("[\udc80-\udcff]")
_WINDOWS_1252 = {0xDC00 + n: bytes([n]).decode("cp1252", "replace") for n in range(128, 256)}


def encoding_of(head: bytes) -> str | None:
    """Returns the encoding of a file that starts with `head`, or None if it is not text."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            text = head.decode(encoding, errors="replace")
            return encoding if _is_text(text.encode()) and text.count("\ufffd") < 10 else None
    for ascii_half, zero_half, encoding in ((0, 1, "utf-16-le"), (1, 0, "utf-16-be")):
        if head[zero_half::2].count(0) > 0.45 * len(head) and _is_text(head[ascii_half::2]):
            return encoding
    return "utf-8" if _is_text(head) else None


def clean_text(
    name: str, path: Path, head: bytes, encoding: str, bench: Workbench
) -> tuple[Path, bool]:
    """Returns the clean text, and whether any bytes were not UTF-8. A clean file is not copied.

    Raises:
        InputError: A line is too long.
    """
    start = head.decode(encoding, errors="replace").lstrip("\ufeff")
    # A whole JSON document is often one line.
    limited = not re.match(r'\s*(\{|\[\s*\{)\s*"', start)
    # Colours in the first line come from the terminal. Later ones may be part of a job's name.
    coloured = bool(_COLOUR.search(start.partition("\n")[0]))
    if encoding == "utf-8" and not coloured and _is_clean(name, path, limited):
        return path, False
    # Where lines end in LF, a lone CR is part of a value.
    cr_ends_line = start.count("\r") - start.count("\r\n") > start.count("\n")
    had_strays = False

    def chunks() -> Iterator[bytes]:
        nonlocal had_strays
        for text in _whole_lines(name, path, encoding, limited, bench):
            if not text.isascii() and _STRAY.search(text):
                had_strays, text = True, text.translate(_WINDOWS_1252)
            text = text.replace("\r\r\n", "\n").replace("\r\n", "\n")
            text = text.replace("\r", "\n") if cr_ends_line else text
            text = text.lstrip("\ufeff").replace("\n\ufeff", "\n")
            text = _COLOUR.sub("", text) if coloured else text
            # NUL is padding, or what a crash leaves in a log.
            yield text.replace("\0", "").encode()

    return bench.write(chunks(), unpacked=False), had_strays


def _is_text(head: bytes) -> bool:
    controls = Counter(head.translate(None, _NOT_CONTROL))
    # One control character may be the delimiter.
    delimiter = max((n for byte, n in controls.items() if byte), default=0)
    return controls.total() - delimiter <= 0.02 * len(head)


def _is_clean(name: str, path: Path, limited: bool) -> bool:
    decoder, line_bytes = codecs.getincrementaldecoder("utf-8")(), 0
    with path.open("rb") as stream:
        try:
            while chunk := stream.read(CHUNK_BYTES):
                needs_decoding = not chunk.isascii() or decoder.getstate()[0]
                if needs_decoding and "\ufeff" in decoder.decode(chunk):
                    return False
                if b"\r" in chunk or b"\0" in chunk:
                    return False
                end = chunk.rfind(b"\n")
                _check_line(name, line_bytes + max(chunk.find(b"\n"), 0), limited)
                line_bytes = line_bytes + len(chunk) if end < 0 else len(chunk) - end - 1
            decoder.decode(b"", final=True)
        except UnicodeDecodeError:
            return False
    _check_line(name, line_bytes, limited)
    return True


def _whole_lines(
    name: str, path: Path, encoding: str, limited: bool, bench: Workbench
) -> Iterator[str]:
    """Yields the text in pieces that end with a line."""
    errors = "surrogateescape" if encoding == "utf-8" else "replace"
    decoder = codecs.getincrementaldecoder(encoding)(errors)
    held: list[str] = []
    total = path.stat().st_size
    with path.open("rb") as stream:
        while chunk := stream.read(CHUNK_BYTES):
            bench.progress(f"Converting {name}", min(stream.tell() / total, 1))
            text = decoder.decode(chunk)
            # A CR at the very end may be half of a CRLF.
            if end := (text.rfind("\n") + 1 or text.rstrip("\r").rfind("\r") + 1):
                yield "".join([*held, text[:end]])
                held = []
            held.append(text[end:])
            _check_line(name, sum(map(len, held)), limited)
    last = "".join([*held, decoder.decode(b"", final=True)])
    yield last + "\n" if last.endswith("\r") else last


def _check_line(name: str, length: int, limited: bool) -> None:
    if limited and length > MAX_LINE_BYTES:
        raise InputError(
            f"{name} has a line longer than the limit of {size(MAX_LINE_BYTES)}: check that it is "
            "the right file, and that its line ends were kept."
        )
