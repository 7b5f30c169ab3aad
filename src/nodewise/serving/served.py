"""A workspace as a server needs it: cut down to what one person may see."""

import copy
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from typing import Self

from nodewise.analyses.logs.of_job import LogAccess
from nodewise.domain.errors import WorkspaceError
from nodewise.domain.selection import Selection
from nodewise.domain.settings import Settings
from nodewise.domain.settings.file import SETTINGS_FILE
from nodewise.domain.sql import is_in, literal
from nodewise.loading.anonymise import ANONYMISED_MARK
from nodewise.query.scope import Scope
from nodewise.questions.base import Keywords
from nodewise.questions.general import LookUps
from nodewise.questions.rights import Viewer
from nodewise.store.erased import ERASED_MARK, PURGED_MARK
from nodewise.store.folder import MANIFEST_FILE
from nodewise.store.loads import TAKEN_BACK_MARK
from nodewise.store.manifest import LIVE_MARK, read_manifest
from nodewise.store.scratch import Scratch, sweep_abandoned
from nodewise.store.storage import Snapshot
from nodewise.workspace import Workspace

_MODEL_FILE = "documents/job-model.json"
_TICK_S = 600
_MANY_JOBS = 100_000
_FOR_OPERATORS = "its operator can see why."


@contextmanager
def one_scratch_folder() -> Iterator[None]:
    """Keeps all of the process's temporary files in one folder, and deletes it after the block.

    If the process is killed, the next server, load or erasure deletes it.
    """
    sweep_abandoned()
    with closing(Scratch()) as scratch:
        usual, tempfile.tempdir = tempfile.tempdir, str(scratch.path)
        try:
            yield
        finally:
            tempfile.tempdir = usual


class ServedWorkspace(Workspace, LookUps):
    """The public API, and a few things that only a server needs."""

    _viewer = Viewer("public")
    _may_ask_slurm = False
    _checked_names: tuple[str, ...] = ("cluster", "partition")

    @property
    def settings(self) -> Settings:
        """The settings, as they were when the workspace was opened."""
        return self._store.settings

    def revision(self) -> str:
        """Returns a short text that changes whenever data, models, warnings or settings do.

        A live source falls behind by the clock alone, so with one it also changes now and then.
        """
        tick = f"-{time.time() // _TICK_S:.0f}" if self._has_live_source else ""
        ended = sum(end <= time.time() for end in self._snooze_ends)
        return self._store.revision() + tick + f"-{ended}" * bool(ended)

    def data_revision(self) -> str:
        """Returns a text that changes with the data, the model or the settings alone."""
        return self._stamps(MANIFEST_FILE, SETTINGS_FILE, _MODEL_FILE)

    def lineage(self) -> str:
        """Returns a text that outlasts a load, but not new settings or taking records out."""
        marks = read_manifest(self.path).marks
        breaks = (ERASED_MARK, PURGED_MARK, ANONYMISED_MARK, TAKEN_BACK_MARK)
        return repr((self._stamps(SETTINGS_FILE), *map(marks.get, breaks)))

    def reopened(self) -> Self:
        """Returns the workspace with its present settings, and what its engine still remembers."""
        again = type(self)(self.path)
        again._store._readers = self._store._readers
        return again

    @cached_property
    def is_large(self) -> bool:
        """Whether it has so many jobs that an answer takes seconds."""
        files = read_manifest(self.path).files("jobs")
        return sum(file.rows for file in files.values()) >= _MANY_JOBS

    def _stamps(self, *names: str) -> str:
        stamps = []
        for name in names:
            with suppress(FileNotFoundError):
                found = (self.path / name).stat()
                stamps.append((name, found.st_ino, found.st_mtime_ns))
        return repr(stamps)

    @cached_property
    def _has_live_source(self) -> bool:
        return bool(read_manifest(self.path).marks.get(LIVE_MARK))

    @cached_property
    def _snooze_ends(self) -> list[float]:
        # Damage is reported to whoever asks for the warnings.
        with suppress(WorkspaceError):
            records = self._keeper().read().records.values()
            return [it.snoozed_until.timestamp() for it in records if it.snoozed_until]
        return []

    def limited_to(self, user: str, accounts: Sequence[str]) -> Self:
        """Returns this workspace with only the jobs of a user and of some accounts.

        The other jobs are missing from the engine's tables, but for `Engine.every_job`.
        """
        limited = self.asked_by(Viewer("user", user, tuple(accounts)))
        limited._store.visible_jobs = f"user_name = {literal(user)} OR {is_in('account', accounts)}"
        return limited

    def asked_by(self, viewer: Viewer) -> Self:
        """Returns this workspace, which then answers the viewer and records a change as theirs."""
        changed = self._copy()
        changed._asker = viewer
        return changed

    def quoting_logs_for(self, viewer: Viewer) -> Self:
        """Returns this workspace with the stored lines of the logs that a viewer may see."""
        changed = self._copy()
        changed._viewer = viewer
        return changed

    def _log_access(self) -> LogAccess:
        # A server opens no path: it would read with its own rights, and not the viewer's.
        role, name = self._viewer.role, self._viewer.name
        return LogAccess(lambda user: role == "operator" or (role == "user" and user == name))

    def listing(self, max_rows: int) -> Self:
        """Returns this workspace with another limit on its long lists."""
        changed = self._copy()
        lists = self.settings.lists.model_copy(update={"max_rows": max_rows})
        changed._store.settings = self.settings.model_copy(update={"lists": lists})
        return changed

    @contextmanager
    def _reading(
        self, selection: Selection | None, given: Keywords | None = None
    ) -> Iterator[tuple[Scope, Snapshot]]:
        with super()._reading(selection, given) as (scope, snapshot):
            if not self._is_for_operator:
                # An error quotes its source, and so may hold an address or anyone's job.
                for health in snapshot.manifest.marks.get(LIVE_MARK, {}).values():
                    if health.get("error"):
                        health["error"] = _FOR_OPERATORS
            yield scope, snapshot

    def naming_people(self) -> Self:
        """Returns this workspace for a viewer who may be told which users and accounts exist."""
        changed = self._copy()
        changed._checked_names = Workspace._checked_names
        return changed

    def _copy(self) -> Self:
        twin = copy.copy(self)
        twin._store = copy.copy(self._store)
        return twin
