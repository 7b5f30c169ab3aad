"""Keeps users' text from acting on a terminal or a spreadsheet, and commands fit to paste."""

import re
import shlex

QUOTED_COMMAND = re.compile(r"(`nodewise [^`]*`)")
# To the end of the command, with what it quotes.
_COMMAND = re.compile(r"""(?:^|(?<=&& ))nodewise(?: +(?:'[^']*'|"[^"]*"|[^\s'"|&;>#])+)+""", re.M)
# Control characters, and the marks that reorder a line.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Returns `text` with control characters written as escapes."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def with_workspace(text: str, workspace: str | None) -> str:
    """Returns text in which each quoted command names the workspace, so that it can be pasted."""
    return with_options(text, ["--workspace", workspace]) if workspace else text


def with_options(text: str, words: list[str]) -> str:
    """Returns text with words added to each quoted command that reads a workspace."""
    return QUOTED_COMMAND.sub(lambda quoted: f"`{completed(quoted[0][1:-1], words)}`", text)


def completed(lines: str, words: list[str]) -> str:
    """Returns lines for a shell, with words added to each command that reads a workspace."""

    def one(command: re.Match[str]) -> str:
        if not words or re.search("--workspace|--help|^nodewise (demo|simulate)", command[0]):
            return command[0]
        return f"{command[0]} {shlex.join(words)}"

    return _COMMAND.sub(one, lines)


def spreadsheet_safe(text: str) -> str:
    """Returns `text` with a leading quote if a spreadsheet would run it as a formula."""
    # Text that already has such a quote gets another, so that a reader can always remove one.
    bare = text.lstrip("'")
    runs = bare.startswith(("\t", "\r")) or bare.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if runs else text
