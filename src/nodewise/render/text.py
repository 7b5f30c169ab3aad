"""A result's values and sentences as people read them, the same on every surface."""

import re
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa
from markupsafe import Markup, escape

from nodewise.domain.result import Result
from nodewise.domain.text import QUOTED_COMMAND, printable
from nodewise.domain.units import display

# These only choose what the terminal prints.
_VIEW_FLAG = r"--(?:table|output|rule|all|full)(?![\w-])"
_ASIDE = re.compile(rf" \([^()]*{_VIEW_FLAG}[^()]*\)|; [^;.]*{_VIEW_FLAG}[^;.]*")


def value_text(result: Result, key: str, value: Any) -> str:
    """Returns a figure or a cell in the unit of `key`, with control characters spelt out."""
    return printable(display(value, result.unit(key), result.currency, ZoneInfo(result.timezone)))


def is_number(kind: pa.DataType) -> bool:
    """Returns whether a column holds numbers, which are aligned to the right."""
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )


def prose_html(text: str) -> Markup:
    """Returns escaped text, with what it has in backticks set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(printable(text)))))


def without_terminal_hints(text: str) -> str:
    """Returns text without the asides and sentences that point to a flag such as `--table`.

    It may then be empty. A whole command that it quotes stays as it is.
    """
    sentences = re.split(r"(?<=\.) ", _ASIDE.sub("", text))
    return " ".join(
        each for each in sentences if not re.search(_VIEW_FLAG, QUOTED_COMMAND.sub("", each))
    )
