"""Settings for reading jobs' output."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from nodewise.domain.causes import LOG_CAUSES
from nodewise.domain.errors import require_choice
from nodewise.domain.settings.section import Count, Section


def _pattern(text: str) -> str:
    import pyarrow as pa
    import pyarrow.compute as pc

    try:
        # Alone too, or `a)|(b` would pass.
        pc.match_substring_regex(pa.array([b""]), text)
        matches_all = pc.match_substring_regex(pa.array([b""]), f"(?i:{text})")[0].as_py()
    except pa.ArrowInvalid as error:
        raise ValueError(f"{error}. Write a regular expression in RE2's syntax.") from None
    if matches_all:
        raise ValueError(f"{text!r} matches an empty line. Give some words of the message.")
    return text


def _cause(name: str) -> str:
    return require_choice("cause", name, [cause for cause in LOG_CAUSES if cause != "none"])


_Patterns = list[Annotated[str, AfterValidator(_pattern)]]


class Signature(Section):
    """Lines that mean one cause."""

    cause: Annotated[str, AfterValidator(_cause)]
    patterns: Annotated[_Patterns, Field(min_length=1)]
    advice: str | None = None
    kind: Literal["fatal", "survivable", "echo"] = "fatal"
    vague: bool = False
    even_in_warnings: bool = False


class Logs(Section):
    """How jobs' output is read."""

    sync: bool = False
    """Whether `sync` reads the logs of failed jobs, and stores each one's cause and masked line."""
    tail_mib: Annotated[int, Field(ge=1, le=1024)] = 4
    """How much of the end of each log it reads."""
    most_per_sync: Count = 2000
    """How many logs one `sync` reads. The next goes on with the rest."""
    paths: list[str] = Field(default_factory=list)
    """Where else to look for a job's log, in sbatch's patterns, such as `["logs/%x-%j.out"]`."""
    signatures: list[Signature] = Field(default_factory=list)
    """The site's own messages, each with a `cause`, its `patterns` and perhaps `advice`."""
    harmless: _Patterns = Field(default_factory=list)
    """Patterns for lines that look like errors here, and are not."""
