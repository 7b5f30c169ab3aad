"""A result's sentences for a reader who is not at a terminal."""

import re

from markupsafe import Markup, escape

from nodewise.domain.text import printable

QUOTED_COMMAND = re.compile(r"(`nodewise [^`]*`)")
# These only choose what the terminal prints.
_VIEW_FLAG = r"--(?:table|output|rule|all)(?![\w-])"
_ASIDE = re.compile(rf" \([^()]*{_VIEW_FLAG}[^()]*\)|; [^;.]*{_VIEW_FLAG}[^;.]*")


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
