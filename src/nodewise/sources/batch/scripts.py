"""Finds the options in a script's directives, which end at its first command."""

import re
import shlex
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import takewhile

from nodewise.domain.request import Request

Options = list[tuple[str, str]]


def options_in(script: str, directive: str, switches: Collection[str]) -> Options:
    """Returns each option's name and value, or raises `ValueError`. `switches` have no value."""
    found: Options = []
    for line in (line for line in _head(script) if line.startswith(directive)):
        try:
            words = shlex.split(line.removeprefix(directive), comments=True)[::-1]
        except ValueError:
            raise ValueError(f"A quote is not closed in {line.strip()!r}. Close it.") from None
        while words:
            if not (word := words.pop()).startswith("-"):
                continue
            has_value = word[1:] not in switches and words and not words[-1].startswith("-")
            found.append((word[1:], words.pop() if has_value else ""))
    return found


def read_with(script: str, directive: str, submit: str, read: Callable[[str], Request]) -> Request:
    """Returns what `read` makes of a script, with a `ValueError` as a refusal."""
    try:
        request = read(script)
    except ValueError as error:
        request = Request(refusals=(str(error),))
    rest = script.split("\n")[len(_head(script)) :]
    notes = list(request.notes)
    if late := [line.strip() for line in rest if line.startswith(directive)]:
        notes.append(
            f"{submit} stops reading at the first command, so it ignores: {'; '.join(late)}."
        )
    if others := {it[1] for it in re.finditer(r"(?m)^(#SBATCH|#PBS|#BSUB)\b", script)} - {
        directive
    }:
        notes.append(
            f"{submit} ignores {' and '.join(sorted(others))} lines. Write {directive} lines."
        )
    return replace(request, notes=tuple(notes))


def array_of(indices: str) -> dict[str, int]:
    """Returns a request's fields for `1-9:2,20%4`, or raises `ValueError`."""
    spans = []
    for item in indices.partition("%")[0].split(","):
        found = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([1-9][0-9]{0,8}))?)?", item.strip())
        if not found or int(found[2] or found[1]) < int(found[1]):
            raise ValueError(f"The array {indices!r} cannot be read. Write it like 1-100.")
        spans.append(range(int(found[1]), int(found[2] or found[1]) + 1, int(found[3] or 1)))
    return {"array_tasks": sum(map(len, spans)), "array_last": max(span[-1] for span in spans)}


def changed(before: Sequence[str], after: Sequence[str]) -> list[str]:
    """Returns the options that are new."""
    return [option for option in after if option not in before]


def _head(script: str) -> list[str]:
    lines = script.removeprefix("\ufeff").split("\n")
    return list(takewhile(lambda line: line.strip()[:1] in ("", "#"), lines))
