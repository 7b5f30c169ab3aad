"""A scheduler that reads options from a script's directives, which end at its first command."""

import re
import shlex
from abc import abstractmethod
from collections.abc import Collection
from dataclasses import replace
from itertools import takewhile
from typing import Any, ClassVar

from nodewise.domain.request import Request
from nodewise.sources.scheduler import Scheduler

# Each option's name and value.
Options = list[tuple[str, str]]


class BatchScheduler(Scheduler):
    """PBS or LSF. `switches` are the options that take no value."""

    switches: ClassVar[Collection[str]]

    @abstractmethod
    def request_of(self, given: Options) -> Request:
        """Returns what some options ask for, or raises `ValueError`."""

    @abstractmethod
    def options_of(self, request: Request) -> list[str]:
        """Returns the options that ask for it."""

    def given_in(self, script: str) -> Options:
        """Returns a script's options, or raises `ValueError`."""
        found: Options = []
        for line in (line for line in _head(script) if line.startswith(self.directive)):
            try:
                words = shlex.split(line.removeprefix(self.directive), comments=True)[::-1]
            except ValueError:
                raise ValueError(f"A quote is not closed in {line.strip()!r}. Close it.") from None
            while words:
                if (word := words.pop()).startswith("-"):
                    has_value = word[1:] not in self.switches and words and words[-1][:1] != "-"
                    found.append((word[1:], words.pop() if has_value else ""))
        return found

    def read_script(self, script: str) -> Request:
        """Returns what a script asks for, with a note on the directives that count for nothing."""
        try:
            request = self.request_of(self.given_in(script))
        except ValueError as error:
            request = Request(refusals=(str(error),))
        submit, own, notes = self.submit, self.directive, list(request.notes)
        rest = script.split("\n")[len(_head(script)) :]
        if late := "; ".join(line.strip() for line in rest if line.startswith(own)):
            notes.append(f"{submit} stops reading at the first command, so it ignores: {late}.")
        if others := sorted(set(re.findall(r"(?m)^(#SBATCH|#PBS|#BSUB)\b", script)) - {own}):
            notes.append(f"{submit} ignores {' and '.join(others)} lines. Write {own} lines.")
        return replace(request, notes=tuple(notes))

    def request_options(self, before: Request, after: Request) -> list[str]:
        """Returns the options that are new."""
        return [it for it in self.options_of(after) if it not in self.options_of(before)]


def own_id(job: str) -> str:
    """Returns a stored id as the scheduler writes it: `12[3]`."""
    return re.sub(r"_\[?([^]]*)\]?$", r"[\1]", job)


def array_of(indices: str) -> dict[str, Any]:
    """Returns a request's fields for `1-9:2,20%4`, or raises `ValueError`."""
    spans = []
    for item in indices.partition("%")[0].split(","):
        found = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([1-9][0-9]{0,8}))?)?", item.strip())
        if not found or int(found[2] or found[1]) < int(found[1]):
            raise ValueError(f"The array {indices!r} cannot be read. Write it like 1-100.")
        spans.append(range(int(found[1]), int(found[2] or found[1]) + 1, int(found[3] or 1)))
    return {"array_tasks": sum(map(len, spans)), "array_last": max(span[-1] for span in spans)}


def _head(script: str) -> list[str]:
    lines = script.removeprefix("\ufeff").split("\n")
    return list(takewhile(lambda line: line.strip()[:1] in ("", "#"), lines))
