"""The one way from a request to the data. Only here is it decided what a person may see."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Literal, NamedTuple, TypeVar

from pydantic import BaseModel

from nodewise.domain.errors import NodewiseError
from nodewise.domain.result import Result
from nodewise.domain.settings import Settings
from nodewise.served import ServedWorkspace
from nodewise.web.access import Viewer
from nodewise.web.cache import Answers

Parameters = TypeVar("Parameters", bound=BaseModel)

# Such a list is held in memory whole. The list of jobs is fetched in parts, and has no limit.
MOST_EXPORTED_ROWS = 2_000_000


class ForbiddenError(NodewiseError):
    """The viewer may not ask or do this."""


@dataclass(frozen=True)
class Question(Generic[Parameters]):
    """Something that pages, the API and exports can ask.

    Attributes:
        name: Its name in URLs.
        summary: What it answers.
        parameters: The model of its parameters.
        answer: Computes it.
        for_users: What someone who may not see all jobs gets. `own`: the answer from their own
            jobs alone. `all`: the answer from all jobs, which must then name no user and no job
            but theirs. `nothing`: a refusal.
        narrow: Adapts the parameters for such a person, as by filling in their name. It is given
            their own part of the workspace, and may raise `ForbiddenError`.
        volatile: The answer also depends on the clock or on which warnings are acknowledged.
    """

    name: str
    summary: str
    parameters: type[Parameters]
    answer: Callable[[ServedWorkspace, Parameters], Result]
    for_users: Literal["own", "all", "nothing"] = "nothing"
    narrow: Callable[[Parameters, Viewer, ServedWorkspace], Parameters] | None = None
    volatile: bool = False


class _Opened(NamedTuple):
    revision: str
    data_revision: str
    workspace: ServedWorkspace


class Gate:
    """Answers questions for a viewer, from the workspace as it is now."""

    def __init__(self, path: Path) -> None:
        # No revision yet, as the settings could change between reading them and stamping them.
        self._current = _Opened("", "", ServedWorkspace(path))
        self._answers = Answers()

    @property
    def settings(self) -> Settings:
        """The workspace's settings now."""
        return self._fresh().workspace.settings

    def revision(self) -> str:
        """Returns a short text that changes whenever an answer may have."""
        return self._fresh().revision

    def data_revision(self) -> str:
        """Returns a text that changes whenever an answer that is not volatile may have."""
        return self._fresh().data_revision

    def may_ask(self, viewer: Viewer, question: Question[Parameters]) -> bool:
        """Returns whether `viewer` gets any answer to `question`."""
        return viewer.sees_all or question.for_users != "nothing"

    def ask(
        self,
        viewer: Viewer,
        question: Question[Parameters],
        given: Parameters,
        *,
        export: bool = False,
    ) -> Result:
        """Returns the answer that `viewer` may see.

        For an `export`, long lists are not cut short, and the answer is not kept.

        Raises:
            ForbiddenError: There is none.
            NodewiseError: The workspace refused the question.
        """
        if not self.may_ask(viewer, question):
            raise ForbiddenError("This shows everyone's jobs, so it is for operators only.")
        revision, data_revision, workspace = self._fresh()
        audience = None
        if not viewer.sees_all:
            own = workspace.limited_to(viewer.name, viewer.accounts)
            given = question.narrow(given, viewer, own) if question.narrow else given
            if question.for_users == "own":
                workspace, audience = own, viewer
        if export:
            workspace = workspace.with_settings("lists", most_rows=MOST_EXPORTED_ROWS)
        state = revision if question.volatile else data_revision
        key = (state, audience, question.name, given.model_dump_json())
        return self._answers.get(key, lambda: question.answer(workspace, given), keep=not export)

    def change(self, viewer: Viewer, action: Callable[[ServedWorkspace], Result]) -> Result:
        """Runs an action that writes to the workspace.

        Raises:
            ForbiddenError: The viewer is not an operator.
        """
        if viewer.role != "operator":
            raise ForbiddenError("Only an operator can change this.")
        return action(self._fresh().workspace)

    def _fresh(self) -> _Opened:
        opened = self._current
        if (revision := opened.workspace.revision()) != opened.revision:
            data_revision = opened.workspace.data_revision()
            opened = _Opened(revision, data_revision, ServedWorkspace(opened.workspace.path))
            self._current = opened
        return opened
