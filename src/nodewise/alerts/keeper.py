"""Keeps the warnings' state and log among the workspace's documents."""

import json
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

from pydantic import ValidationError

from nodewise.alerts.state import STATE_FORMAT, Record, State
from nodewise.domain.errors import WorkspaceError
from nodewise.domain.progress import Progress, silent
from nodewise.store.erased import PROSE, Erased, reworded
from nodewise.store.folder import explaining_write_errors
from nodewise.store.storage import Store

_STATE, _LOG = "warnings", "documents/warnings.jsonl"
_LONGEST_LOG = 8 * 2**20


class AlertKeeper:
    """Reads the state freely, and changes it under a lock."""

    def __init__(self, store: Store, progress: Progress = silent) -> None:
        self._store = store
        self._progress = progress

    def read(self) -> State:
        """Returns the state, without waiting for anyone."""
        document = self._store.documents.read(_STATE) or {}
        path = self._store.root / "documents" / f"{_STATE}.json"
        if document.get("format", STATE_FORMAT) != STATE_FORMAT:
            raise WorkspaceError(f"{path} was written by a newer nodewise. Upgrade to read it.")
        try:
            return State.model_validate(document)
        except ValidationError:
            raise WorkspaceError(
                f"{path} is damaged. Restore it from a backup, or delete it: open warnings are "
                "then sent again."
            ) from None

    @contextmanager
    def editing(self) -> Iterator[State]:
        """Yields the state to one process at a time, and saves it if it was changed."""
        with self._locked("warnings.lock"):
            state = self.read()
            before = state.model_dump(mode="json")
            yield state
            # An idle scan leaves the file alone, and so the dashboard's cache.
            if (after := state.model_dump(mode="json")) != before:
                self._store.documents.write(_STATE, after)

    def scanning(self) -> AbstractContextManager[None]:
        """Makes scans take turns, from reading the data to sending the last message."""
        return self._locked("scan.lock")

    def log(self, entries: list[dict[str, Any]]) -> None:
        """Appends lines to the log, and drops the oldest once it is long."""
        path = self._store.root / _LOG
        with explaining_write_errors(self._store.root):
            if not path.exists():
                self._store.folder.write(_LOG, b"")
            with path.open("ab+") as stream:
                # A line that a crash cut short must not swallow the next.
                if stream.tell() and os.pread(stream.fileno(), 1, stream.tell() - 1) != b"\n":
                    stream.write(b"\n")
                stream.write(_lines(entries))
            if path.stat().st_size > _LONGEST_LOG:
                self._store.folder.write(_LOG, _halved(list(_parsed(path.read_bytes()))))

    def forget(self, user: str) -> int:
        """Removes a user from the state and the log, and returns how many warnings were theirs."""
        path = self._store.root / _LOG
        if not (path.exists() or self._store.documents.read(_STATE)):
            return 0
        with self.scanning(), self.editing() as state, explaining_write_errors(self._store.root):
            ids = state.forget(user)
            if path.exists():
                entries = list(_parsed(path.read_bytes()))
                ids |= {e["id"] for e in entries if e.get("user_name") == user and "id" in e}
                kept = [entry for entry in entries if entry.get("user_name") != user]
                for entry in kept:
                    for key in entry.keys() & {"would_act_on", "warnings"}:
                        entry[key] = [each for each in entry[key] if each not in ids]
                self._store.folder.write(_LOG, _lines(kept))
        return len(ids)

    def warned_users(self) -> list[str | None]:
        """Returns the user of each warning."""
        return [record.finding.user_name for record in self.read().records.values()]

    def knows(self, user: str) -> bool:
        """Returns whether the record of mail and advice names a user."""
        state = self.read()
        return user in state.told or any(it.user_name == user for it in state.outbox.values())

    @contextmanager
    def rewording(self, erased: Erased) -> Iterator[None]:
        """Takes names out of others' warnings and the log, and keeps scans waiting meanwhile."""
        path = self._store.root / _LOG
        with self.scanning(), self.editing() as state, explaining_write_errors(self._store.root):
            kept = State.model_validate(reworded(state.model_dump(mode="json"), erased))
            # A warning's id follows from its subject, so such a one is left for the next scan.
            state.records = {k: it for k, it in kept.records.items() if not _is_named(it, erased)}
            state.outbox = kept.outbox
            if path.exists():
                entries = reworded(list(_parsed(path.read_bytes())), erased, PROSE | {"subject"})
                self._store.folder.write(_LOG, _lines(entries))
            yield

    def _locked(self, name: str) -> AbstractContextManager[None]:
        say = partial(self._progress, "Waiting for another scan to finish")
        return self._store.folder.lock(f"documents/{name}", say, after_s=1)


def _is_named(record: Record, erased: Erased) -> bool:
    finding = record.finding
    subject = "" if finding.subject in (finding.user_name, finding.node) else finding.subject
    return erased.is_named_in(subject) or erased.is_named_in(finding.key)


def _lines(entries: list[dict[str, Any]]) -> bytes:
    return "".join(json.dumps(entry) + "\n" for entry in entries).encode()


def _halved(entries: list[dict[str, Any]]) -> bytes:
    """Returns half a full log. The lines of routine scans go first, and the oldest of each sort."""
    lines = [_lines([entry]) for entry in entries]
    excess = sum(map(len, lines)) - _LONGEST_LOG // 2
    for place in sorted(range(len(lines)), key=lambda n: "would_act_on" not in entries[n]):
        if excess <= 0:
            break
        excess -= len(lines[place])
        lines[place] = b""
    return b"".join(lines)


def _parsed(content: bytes) -> Iterator[dict[str, Any]]:
    """Yields the whole lines. One that was cut short might name anyone, and is dropped."""
    for line in content.splitlines():
        try:
            entry = json.loads(line)
        except ValueError:
            continue
        if isinstance(entry, dict):
            yield entry
