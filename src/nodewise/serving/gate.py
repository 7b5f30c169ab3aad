"""The one way from a request to the data. Only here is it decided what a person may see."""

import os
import pwd
import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from nodewise.domain.errors import NodewiseError
from nodewise.domain.result import Result, Table
from nodewise.domain.settings import Settings
from nodewise.questions import Question
from nodewise.questions.rights import ForbiddenError, Given, Viewer
from nodewise.serving.answers import Answers
from nodewise.serving.served import ServedWorkspace
from nodewise.workspace import default_folder

# Such a list is held in memory whole. The list of jobs is fetched in parts, and has no limit.
MOST_EXPORTED_ROWS = 2_000_000
# Fewer than the answers that are computed at once, so that a stuck renderer holds up no page.
_RENDERING_AT_ONCE = 2
# So that anonymous visitors cannot tie the server up.
_GUESTS_AT_ONCE, _MOST_GUESTS = 2, 32


class BusyError(NodewiseError):
    """Too many questions are waiting."""


class _Opened(NamedTuple):
    revision: str
    data_revision: str
    lineage: str
    workspace: ServedWorkspace


class _Asked(NamedTuple):
    key: Hashable
    version: str
    workspace: ServedWorkspace
    given: Given


class Gate:
    """Answers questions for a viewer, from the workspace as it is now."""

    def __init__(self, path: Path) -> None:
        # No revision yet, as the settings could change between reading them and stamping them.
        self._current = _Opened("", "", "", ServedWorkspace(path))
        self._answers = Answers()
        self._guests = threading.Semaphore(_MOST_GUESTS)
        self._guest_turns = threading.Semaphore(_GUESTS_AT_ONCE)
        self._rendering = threading.Semaphore(_RENDERING_AT_ONCE)
        self._changes = 0

    @property
    def settings(self) -> Settings:
        """The workspace's settings now."""
        return self._fresh().workspace.settings

    @property
    def named_path(self) -> Path | None:
        """The workspace's folder, unless a command would find it without being told."""
        path = self._current.workspace.path
        return None if path == default_folder().resolve() else path

    def revision(self) -> str:
        """Returns a short text that changes whenever an answer may have."""
        return self._fresh().revision

    def data_revision(self) -> str:
        """Returns a text that changes whenever an answer that is not volatile may have."""
        return self._fresh().data_revision

    @property
    def is_busy(self) -> bool:
        """Whether an answer is being computed."""
        return self._answers.is_busy

    @property
    def is_run_by_owner(self) -> bool:
        """Whether this process belongs to the workspace's owner, or there is no workspace yet."""
        path = self._current.workspace.path
        return not path.exists() or path.stat().st_uid == os.geteuid()

    def unix_viewer(self) -> Viewer:
        """Returns who runs this process, by its UID alone. The owner is an operator."""
        try:
            name = pwd.getpwuid(os.geteuid()).pw_name
        except KeyError:
            name = str(os.geteuid())
        if self.is_run_by_owner:
            return Viewer("operator", name)
        return Viewer.named(name, self.settings.web)

    def sql(self, query: str) -> Result:
        """Returns the rows of a query. It can read every table, so only the owner may ask."""
        if not self.is_run_by_owner:
            raise ForbiddenError("`sql` is for the workspace's owner. Use `jobs` with `where`.")
        return self._fresh().workspace._query(query)

    def may_ask(self, viewer: Viewer, question: Question) -> bool:
        """Returns whether `viewer` gets any answer to `question`."""
        if (rights := question.rights) is None:
            return False
        if rights.changes:
            return viewer.role == "operator"
        return viewer.sees_all or rights.users_get != "nothing"

    def ask(
        self,
        viewer: Viewer,
        question: Question,
        request: BaseModel,
        *,
        export: bool = False,
    ) -> Result:
        """Returns the answer that `viewer` may see, to a request in the question's `model`.

        For an `export`, long lists are not cut short, and the answer is not kept.
        """
        key, version, workspace, given = self._narrowed(viewer, question, request)
        if question.rights and question.rights.changes:
            done = _answer(workspace.asked_by(viewer), question, given)
            self._changes += 1
            return done
        if export:
            workspace = workspace.listing(MOST_EXPORTED_ROWS)
        elif (result := self._answers.current(key, version)) is not None:
            return result
        with (
            self._guests_turn() if viewer.role == "public" else nullcontext(),
            self._rendering if question.renders else nullcontext(),
        ):
            return self._answers.get(
                key, lambda: _answer(workspace, question, given), version=version, keep=not export
            )

    def at_hand(
        self, viewer: Viewer, question: Question, request: BaseModel
    ) -> tuple[Result, bool] | None:
        """Returns an answer that needs no work, and whether it is current.

        On a large site it may date from just before the latest load, as a new one takes a while.
        """
        key, version, workspace, _ = self._narrowed(viewer, question, request)
        if (result := self._answers.current(key, version)) is not None:
            return result, True
        result = self._answers.recent(key) if workspace.is_large else None
        return None if result is None else (result, False)

    def _narrowed(self, viewer: Viewer, question: Question, request: BaseModel) -> _Asked:
        rights, given = question.rights, question.arguments(request)
        if rights is None:
            raise ForbiddenError("This is not offered through a server.")
        if not self.may_ask(viewer, question):
            raise ForbiddenError(
                "Only an operator can change this."
                if rights.changes
                else "This shows everyone's jobs, so it is for operators only."
            )
        if viewer.role == "public" and given.get("reword"):
            raise ForbiddenError("The language model is not open to the public. Drop `reword`.")
        revision, data_revision, lineage, workspace = self._fresh()
        audience = None
        if viewer.sees_all:
            workspace = workspace.naming_people()
        else:
            own = workspace.limited_to(viewer.name, viewer.accounts)
            given = rights.narrow(given, viewer, own.job)
            if rights.users_get == "own" or rights.is_about_others(given, viewer):
                workspace, audience = own, viewer
        if rights.quotes_logs:
            workspace, audience = workspace.quoting_logs_for(viewer), viewer
        if rights.tells_of_server and viewer.role == "public":
            workspace, audience = workspace.asked_by(viewer), viewer
        # An operator's change must show at once, so no earlier answer may stand in.
        changes = self._changes if question.volatile else 0
        key = (lineage, changes, audience, question.name, repr(sorted(given.items())))
        return _Asked(key, revision if question.volatile else data_revision, workspace, given)

    @contextmanager
    def _guests_turn(self) -> Iterator[None]:
        if not self._guests.acquire(blocking=False):
            raise BusyError("Too many visitors are asking new questions. Try again in a minute.")
        try:
            with self._guest_turns:
                yield
        finally:
            self._guests.release()

    def _fresh(self) -> _Opened:
        opened = self._current
        if (revision := opened.workspace.revision()) != opened.revision:
            stamps = (opened.workspace.data_revision(), opened.workspace.lineage())
            opened = _Opened(revision, *stamps, opened.workspace.reopened())
            self._current = opened
        return opened


def _answer(workspace: ServedWorkspace, question: Question, given: Given) -> Result:
    """Returns the result. A file comes as the one row of a table, with whom it is about."""
    found = getattr(workspace, question.name)(**given)
    if isinstance(found, Result):
        return found
    subject = given.get("user") or given.get("account") or given.get("cluster") or ["cluster"]
    file = Table.of("File", [{"subject": ",".join(subject), "content": found}])
    return Result("", tables={"file": file})
