"""Keeps users' text from acting on a terminal or a spreadsheet."""

import re

# Control characters, and the marks that reorder a line.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Returns `text` with control characters written as escapes."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def spreadsheet_safe(text: str) -> str:
    """Returns `text` with a leading quote if a spreadsheet would run it as a formula."""
    # Text that already has such a quote gets another, so that a reader can always remove one.
    bare = text.lstrip("'")
    runs = bare.startswith(("\t", "\r")) or bare.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if runs else text
