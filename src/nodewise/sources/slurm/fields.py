"""Slurm's names for job states, for readers in Python and in SQL."""

import re
from functools import lru_cache

from nodewise.domain import states
from nodewise.domain.sql import is_in, lookup

# Slurm's short codes, and the names that it or sacct's column width cut short.
STATE_ALIASES = {
    **states.CODES,
    "OUT_OF_ME": "OUT_OF_MEMORY", "CANCELED": "CANCELLED", "REQUEUE": "REQUEUED",
    "LAUNCH_FAILED": "FAILED", "EXPEDITING": "REQUEUED",
}  # fmt: skip
_STATE_WORD = "(?s)^ *([A-Z_]+)(?:[ +,].*)?$"


@lru_cache(maxsize=2**14)
def state_named(text: str) -> str | None:
    """Returns a job state under its full name: `CANCELLED by 1000` is CANCELLED."""
    word = found[1] if (found := re.fullmatch(_STATE_WORD, text.upper())) else ""
    return word if word in states.STATES else STATE_ALIASES.get(word)


@lru_cache(maxsize=2**14)
def is_cancelled_by_root(text: str) -> bool | None:
    """Returns whether a state such as `CANCELLED by 0` names root, or None if it names nobody."""
    found = re.fullmatch(r"(?i) *CANCELLED by (\w[\w.@-]*) *", text)
    return found[1] in ("0", "root") if found else None


def state(text: str) -> str:
    """Returns SQL for `state_named`. It repeats `text`, so pass a column."""
    word = f"regexp_extract(upper({text}), '{_STATE_WORD}', 1)"
    return f"""(CASE WHEN {is_in(text, states.STATES)} THEN {text}
        WHEN {is_in(word, states.STATES)} THEN {word} ELSE {lookup(word, STATE_ALIASES)} END)"""
