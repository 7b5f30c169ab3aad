"""Erases a user: first from the tables, in one commit, and then from every other file."""

import math
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, Protocol

from nodewise.domain.errors import NotFoundError
from nodewise.domain.progress import Progress
from nodewise.domain.result import Result
from nodewise.domain.schemas import SCHEMAS
from nodewise.domain.settings.file import SETTINGS_FILE
from nodewise.domain.units import count
from nodewise.loading.anonymise import stored_name
from nodewise.loading.erasure.records import Records, columns_holding, users_in
from nodewise.loading.rejects import count_rejects_naming, drop_rejects_naming
from nodewise.store.erased import ERASED_MARK, PURGED_MARK, Erased, reworded
from nodewise.store.loads import keep_loads, recent_loads
from nodewise.store.manifest import LIVE_MARK
from nodewise.store.scratch import sweep_abandoned
from nodewise.store.storage import Store
from nodewise.store.transaction import Transaction


class Warnings(Protocol):
    """The warnings' state and log."""

    def warned_users(self) -> list[str | None]:
        """Returns the user of each warning."""

    def knows(self, user: str) -> bool:
        """Returns whether the record of mail and advice names a user."""

    def rewording(self, erased: Erased) -> AbstractContextManager[None]:
        """Takes the names out of other people's warnings, and keeps scans waiting."""

    def forget(self, user: str) -> int:
        """Removes the user's own warnings."""


def erase(
    store: Store, warnings: Warnings, user: str, *, preview: bool, progress: Progress
) -> Result:
    """Erases a user, or only says what would go. Every step after the commit can be repeated."""
    progress("Looking for the user's records")
    warned = warnings.warned_users()
    with store.snapshot() as snapshot:
        names = sorted({user, stored_name(store, snapshot.engine, user)})
        before = Erased(snapshot.manifest.marks)
        unpublished = Transaction(store.folder, snapshot.engine, snapshot.manifest)
        tables = {name: unpublished.every_row(name) for name in SCHEMAS}
        erased = before.plus(names).sparing([*users_in(snapshot.engine, tables["jobs"]), *warned])
        found = Records(snapshot.engine, tables, names, erased).counts()
    found["rejected_rows"] = count_rejects_naming(store.folder, erased)
    found["warnings"] = sum(name in names for name in warned)
    is_known = any(name in before or warnings.knows(name) for name in names)
    if not (found["jobs"] or found["warnings"] or is_known):
        raise NotFoundError(
            f"The workspace holds nothing of a user {user!r}, so nothing was erased. Check the "
            "spelling with `nodewise waste --by user`."
        )
    found["model_files"] = sum(name.startswith("documents/") for name in store.folder.fitted())
    if preview:
        return _report(store, names, found, preview=True)
    # A sync that is under way may hold telemetry of their jobs, which names nobody.
    with store.sync_lock(waiting=progress):
        erased = _commit(store, names, warned, progress)
        progress("Deleting the other files")
        _purge(store, erased, progress)
    for name in names:
        warnings.forget(name)
    # With the warnings' locks and the writers' held, no draft is still being written.
    with warnings.rewording(erased), store.changing(progress):
        store.folder.discard_drafts(older_than_s=0)
    with store.changing(progress) as change:
        change.marks[PURGED_MARK] = change.marks.get(PURGED_MARK, 0) + 1
    sweep_abandoned()
    return _report(store, names, found, preview=False)


def _commit(
    store: Store, names: Sequence[str], warned: Sequence[str | None], progress: Progress
) -> Erased:
    with store.changing(progress) as change:
        progress("Rewriting the tables")
        tables = {name: change.every_row(name) for name in SCHEMAS}
        users = [*users_in(change.engine, tables["jobs"]), *warned]
        erased = Erased(change.marks).plus(names).sparing(users)
        change.marks[ERASED_MARK] = erased.mark
        Records(change.engine, tables, names, erased).erase(change)
        if LIVE_MARK in change.marks:
            change.marks[LIVE_MARK] = reworded(change.marks[LIVE_MARK], erased)
        # A file's name may hold theirs in any way, and nothing depends on it.
        mention = re.compile("|".join(map(re.escape, names)), re.IGNORECASE)
        loads = [
            replace(
                load,
                subject="(erased)" if mention.search(load.subject) else load.subject,
                rejects=[name for name in load.rejects if not erased.is_named_in(name)],
            )
            for load in recent_loads(change.marks)
        ]
        keep_loads(change.marks, loads)
    return erased


def _purge(store: Store, erased: Erased, progress: Progress) -> None:
    """Replaced files get no grace here. Under the lock, no load has unpublished ones."""
    with store.changing(progress) as change:
        change.reader_grace_s = -math.inf
        drop_rejects_naming(store.folder, erased)
        store.folder.discard_fitted()


def _report(store: Store, names: Sequence[str], found: dict[str, Any], *, preview: bool) -> Result:
    delete, take = ("This will delete", "take") if preview else ("Deleted", "took")
    summary = [
        f"{delete} {count(found['jobs'], 'job')}, "
        f"{count(found['telemetry_intervals'], 'telemetry interval')}, "
        f"{count(found['rejected_rows'], 'rejected row')} and "
        f"{count(found['warnings'], 'warning')}, and {take} the name out of "
        f"{count(found['reworded_rows'], 'other row')}.",
        "The user's hours count in no total any more, and later loads leave the user out.",
    ]
    if found["model_files"]:
        summary.append("The saved models go too. `nodewise train` fits the job model again.")
    notes = [
        "Out of reach: backups and copies of the workspace, the files that you loaded, reports "
        "and messages already written, and Slurm's and Prometheus's own records."
    ]
    # An editor's copies of the settings, and rotated logs.
    for pattern in (f"*{SETTINGS_FILE}*", "documents/warnings.jsonl?*"):
        for path in sorted(store.root.glob(pattern)):
            if any(name.encode() in path.read_bytes() for name in names):
                notes.append(f"{path} holds the name, and is yours to edit.")
    if not preview:
        with store.snapshot() as snapshot:
            if columns := columns_holding(snapshot.engine, names):
                notes.append(
                    f"The same letters remain in {', '.join(columns)}: in a longer word, or in "
                    "the name of equipment or of another user."
                )
    return Result("To erase" if preview else "Erased", summary, found, notes=notes)
