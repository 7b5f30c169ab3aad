"""Recognises the names of erased users without holding them."""

import hashlib
import json
import re
import secrets
from collections.abc import Iterable, Mapping
from typing import Any

ERASED_MARK = "erased"
# Changes when an erasure has also reached the warnings, which follow the tables.
PURGED_MARK = "purged"
_STAND_IN = re.compile("erased-[0-9]+")
_LETTER = r"[^\W_]"
# Only these hold people's words. The rest must stay valid even if a user is called `warning`.
PROSE = frozenset((
    "title", "evidence", "action", "effect", "projection", "command", "account", "job_name",
    "detail", "note", "outcome", "error", "warning", "about", "recipient", "acted_by",
))  # fmt: skip


class Erased:
    """The erased users of a workspace, each as the length and salted hash of its spellings.

    Other users whose names hold one of theirs, as `li_wei` holds `li`, are kept in the same way.
    """

    def __init__(self, marks: Mapping[str, Any]) -> None:
        mark = marks.get(ERASED_MARK) or {"salt": secrets.token_hex(16), "names": []}
        self._salt: str = mark["salt"]
        self._names: list[dict[str, Any]] = mark["names"]
        self._numbers = {name["hash"]: name["number"] for name in self._names}
        self._stretches = _stretches(name["length"] for name in self._names)
        self._spared: dict[str, int] = mark.get("spared", {})
        self._spared_stretches = _stretches(self._spared.values())

    def __bool__(self) -> bool:
        return bool(self._names)

    def __contains__(self, name: str) -> bool:
        return self._hash(name) in self._numbers

    @property
    def mark(self) -> dict[str, Any]:
        """What the manifest keeps."""
        return {"salt": self._salt, "names": self._names, "spared": self._spared}

    def plus(self, names: Iterable[str]) -> "Erased":
        """Returns these users and one more, who goes by all of `names`."""
        spellings = {spelling for name in names for spelling in _spellings(name)}
        known = [self._numbers[self._hash(it)] for it in spellings if it in self]
        number = min(known, default=max(self._numbers.values(), default=0) + 1)
        added = [
            {"number": number, "length": len(spelling), "hash": self._hash(spelling)}
            for spelling in sorted(spellings)
            if spelling not in self
        ]
        theirs = set(map(self._hash, spellings))
        spared = {key: length for key, length in self._spared.items() if key not in theirs}
        return self._with(names=[*self._names, *added], spared=spared)

    def sparing(self, users: Iterable[str | None]) -> "Erased":
        """Returns the same erased users, but `scrub` leaves the names of other `users` whole."""
        alike = (user for user in users if user and user not in self and self.is_named_in(user))
        added = {self._hash(it): len(it) for user in alike for it in sorted(_spellings(user))}
        return self._with(spared=self._spared | added)

    def scrub(self, text: str) -> str:
        """Returns text with `erased-N` for each name outside a longer word or a spared name."""
        for stretch in self._stretches:
            pieces, done, made = [], 0, [it.span() for it in _STAND_IN.finditer(text)]
            for found in stretch.finditer(text):
                # A user may be called `erased`, or `1`.
                is_new = found.start() >= done and not any(a <= found.start() < b for a, b in made)
                number = self._numbers.get(self._hash(found[1])) if is_new else None
                if number and not self._is_spared(text, *found.span(1)):
                    pieces += [text[done : found.start()], f"erased-{number}"]
                    done = found.end(1)
            text = "".join([*pieces, text[done:]])
        return text

    def is_named_in(self, text: str) -> bool:
        """Returns whether `scrub` would change the text."""
        return self.scrub(text) != text

    def names_in(self, text: str) -> set[str]:
        """Returns their names that stand in a text, spared or not. It suits a very long one."""
        stretches = {found for stretch in self._stretches for found in stretch.findall(text)}
        return {found for found in stretches if found in self}

    def _is_spared(self, text: str, start: int, end: int) -> bool:
        return any(
            found.start() <= start and end <= found.end(1) and self._hash(found[1]) in self._spared
            for stretch in self._spared_stretches
            for found in stretch.finditer(text)
        )

    def _with(self, **changes: Any) -> "Erased":
        return Erased({ERASED_MARK: self.mark | changes})

    def _hash(self, name: str) -> str:
        return hashlib.sha256(f"{self._salt}:{name}".encode(errors="replace")).hexdigest()[:32]


def reworded(value: Any, erased: Erased, fields: frozenset[str] = PROSE) -> Any:
    """Returns a JSON value without the names in those of its fields, at any depth."""
    if isinstance(value, list):
        return [reworded(item, erased, fields) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: erased.scrub(item)
        if key in fields and isinstance(item, str)
        else reworded(item, erased, fields)
        for key, item in value.items()
    }


def was_anyone_erased(before: Mapping[str, Any], after: Mapping[str, Any]) -> bool:
    """Returns whether a user was erased between two states of a manifest's marks."""
    return bool(Erased(before).mark["names"] != Erased(after).mark["names"])


def _stretches(lengths: Iterable[int]) -> list[re.Pattern[str]]:
    """Each finds the texts of one length that are not part of a longer word. Longest first."""
    return [
        re.compile(rf"(?<!{_LETTER})(?=(.{{{length}}})(?!{_LETTER}))", re.DOTALL)
        for length in sorted(set(lengths), reverse=True)
    ]


def _spellings(name: str) -> set[str]:
    """A rejected line holds a name as CSV or JSON writes it."""
    in_json = (json.dumps(name, ensure_ascii=plain)[1:-1] for plain in (True, False))
    return {name, name.replace('"', '""'), *in_json}
