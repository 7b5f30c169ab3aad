"""How one value shows: as text, as links, or as a badge."""

from dataclasses import dataclass
from typing import Literal

from nodewise.domain.result import Result, Row
from nodewise.domain.text import printable
from nodewise.render.text import value_text
from nodewise.web.pages.location import Location

_SUBJECTS = {
    "node": "node", "nodes": "node", "best_node": "node", "user_name": "user",
    "account": "account", "job_id": "job", "job_ids": "job", "family_id": "job",
    "first_job_id": "job", "last_job_id": "job", "run_id": "run", "suspect_node": "node",
}  # fmt: skip
_STATUSES = ("band", "state", "verdict", "severity", "status")
# Our own sentences, which may quote a command.
_SENTENCES = ("source", "detail")
_MOST_LINKS = 4
_LONGEST_LINE = 36


@dataclass(frozen=True)
class Cell:
    """A value. `text` follows any links or leads to its `jobs`. `share` is drawn as a bar."""

    text: str
    kind: Literal["plain", "prose", "sentence", "status", "unknown"] = "plain"
    links: tuple[tuple[str, str], ...] = ()
    share: float | None = None
    jobs: str | None = None


@dataclass(frozen=True)
class Look:
    """A badge's colour, and the icon that says the same without colour."""

    tone: str = ""
    icon: str = ""


_BAD, _WARN, _GOOD = Look("bad", "cross"), Look("warn", "triangle"), Look("good", "check")
_LOOKS = {
    **dict.fromkeys(("critical", "failed", "out_of_memory", "node_fail", "boot_fail"), _BAD),
    **dict.fromkeys(("watch", "warning", "timeout", "deadline", "investigate first"), _WARN),
    **dict.fromkeys(("out of service", "at risk"), _WARN),
    "used up": _BAD,
    **dict.fromkeys(("healthy", "completed", "safe to reclaim", "on track"), _GOOD),
    "running": Look("accent"),
}


def look_of(word: str) -> Look:
    """Returns how a band, a state or a severity looks."""
    return _LOOKS.get(word.lower(), Look())


def cell_of(page: Location, result: Result, key: str, row: Row) -> Cell:
    """Returns the value of `key` in a row or in the figures."""
    value = row[key]
    text = value_text(result, key, value)
    if value is None:
        return Cell("none" if key == "gpu_model" and row.get("gpus") == 0 else text, "unknown")
    if key in _STATUSES:
        return Cell(text, "status")
    if key in _SENTENCES:
        return Cell(text, "sentence")
    kind = "node" if key == "suspect" and row.get("suspect_node") else _SUBJECTS.get(key)
    if kind and isinstance(value, str | list) and value:
        names = [value] if isinstance(value, str) else value
        rest = f" and {len(names) - _MOST_LINKS:,} more" if len(names) > _MOST_LINKS else ""
        if kind == "node" and not page.caller.may_ask("node"):
            return Cell(value_text(result, key, names[:_MOST_LINKS]) + rest)
        links = (
            (printable(name), page.url_of(kind, name, row.get("cluster")))
            for name in names[:_MOST_LINKS]
        )
        return Cell(rest, links=tuple(links))
    if key.endswith(("efficiency", "_util")) and isinstance(value, float):
        return Cell(text, share=value)
    return Cell(text, "prose" if len(text) > _LONGEST_LINE else "plain")
