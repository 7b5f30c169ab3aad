"""The patterns that give a log's lines their meaning: the site's own, then those built in."""

import tomllib
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nodewise.domain.settings.logs import Logs, Signature

# The kinds of line that are no error, and change how the errors around them are read.
MARKERS = (
    "traceback",
    "dismissed",
    "importing",
    "chained",
    "job_stop",
    "requeued",
    "job_start",
    "epilogue",
)
Mask = NDArray[np.bool_]


@cache
def _built_in() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def any_of(patterns: Iterable[str]) -> str:
    """Returns one pattern that matches where any of these does."""
    return "|".join(f"(?i:{pattern})" for pattern in patterns)


def matching(lines: pa.Array, pattern: str, among: Mask | None = None) -> Mask:
    """Returns which lines match. Arrow's RE2 takes linear time, whatever a log or a site writes."""
    found = np.zeros(len(lines), bool)
    chosen = lines if among is None else lines.filter(among)
    if pattern and len(chosen):
        matches = pc.match_substring_regex(chosen, pattern).to_numpy(zero_copy_only=False)
        found[slice(None) if among is None else among] = matches
    return found


class Signatures:
    """Tells what lines are. `lines` has a pattern for each kind of line that is no error."""

    def __init__(self, settings: Logs) -> None:
        own = [each.model_copy(update={"even_in_warnings": True}) for each in settings.signatures]
        self._all = [
            *own,
            *(Signature.model_construct(**each) for each in _built_in()["signatures"]),
        ]
        self.lines = {kind: any_of(patterns) for kind, patterns in _built_in()["lines"].items()}
        markers = [self.lines[kind] for kind in MARKERS]
        self.notable = any_of([*markers, *(p for each in self._all for p in each.patterns)])
        self._always = any_of(
            [*markers, *(p for each in self._all if each.even_in_warnings for p in each.patterns)]
        )
        self._never = any_of(settings.harmless)

    def are_notable(self, lines: pa.Array) -> Mask:
        """Returns which lines are errors or markers."""
        found = matching(lines, self.notable)
        harmless = self._harmless(lines, found)
        found &= ~harmless | matching(lines, self._always, harmless)
        return found & ~matching(lines, self._never, found)

    def of(self, lines: pa.Array) -> list[Signature | None]:
        """Returns the first signature that each line matches."""
        found: list[Signature | None] = [None] * len(lines)
        left, harmless = np.ones(len(lines), bool), self._harmless(lines)
        for signature in self._all:
            among = left if signature.even_in_warnings else left & ~harmless
            for place in np.flatnonzero(matching(lines, any_of(signature.patterns), among)):
                found[place], left[place] = signature, False
        return found

    def _harmless(self, lines: pa.Array, among: Mask | None = None) -> Mask:
        found = matching(lines, self.lines["harmless"], among)
        return found & ~matching(lines, self.lines["raised"], found)
