"""Compaction, undo, removal and erasure."""

import re
from typing import TYPE_CHECKING, Annotated, Unpack

from nodewise.domain.errors import ArgumentError, NodewiseError
from nodewise.domain.selection import Selection
from nodewise.questions.base import WorkspaceBase, selected
from nodewise.questions.declaration import Option, question
from nodewise.questions.options import Filters

if TYPE_CHECKING:
    from nodewise.domain.result import Result


_Preview = Annotated[bool, Option("Only count what would change.", command=False)]
_Load = Annotated[int | None, Option("A number from `status`.", command=False)]
_User = Annotated[str, Option("The name, or in an anonymised workspace also the pseudonym.")]


class UpkeepMethods(WorkspaceBase):
    """Compaction, undo, removal and erasure."""

    @question("Upkeep")
    def undo(self, *, load: _Load = None, preview: _Preview = False) -> "Result":
        """Take back the last ingest or removal.

        The command shows what will go, and asks; Python does not ask. What syncs have read stays.
        Given a load's number from `nodewise status`, it acts only if that is the last, so it is
        safe to repeat.

        nodewise undo
        """
        from nodewise.loading.undo import undo

        self._require_operator("take back a load")
        result = undo(self._store, load, preview=preview, progress=self._progress)
        return result if preview else self._summarised(result)

    @question("Upkeep")
    def remove(
        self,
        selection: Selection | None = None,
        *,
        preview: _Preview = False,
        **filters: Unpack[Filters],
    ) -> "Result":
        """Remove a cluster or a period, or retire a node.

        The command shows what will go, and asks; Python does not ask. A window takes only what lies
        wholly in it. A retired node's jobs stay, and --since says when it left; by default that is
        when it was last seen. `nodewise undo` takes a removal back.

        nodewise remove --cluster nroth
        nodewise remove --month 2025-03
        nodewise remove --node gpu02 --since 2025-02-01
        """
        from nodewise.loading.removal import remove

        self._require_operator("remove records")
        chosen = selected(selection, filters)
        result = remove(self._store, chosen, preview=preview, progress=self._progress)
        return result if preview else self._summarised(result)

    @question("Upkeep")
    def erase(self, user: _User, *, preview: _Preview = False) -> "Result":
        """Erase one user for good, and keep them out of later loads.

        The command shows what will go, and asks; Python does not ask. Their jobs, telemetry,
        rejected rows and warnings go, and so do the saved models. Their hours leave the totals. If
        it is interrupted, run it again.

        nodewise erase alice --yes
        """
        from nodewise.alerts.keeper import AlertKeeper
        from nodewise.loading.erasure.erase import erase

        if not isinstance(user, str) or not user.strip():
            raise ArgumentError("Name the user to erase.")
        self._require_operator("erase a user")
        # As the readers store bytes that are not text.
        name = re.sub("[\0\ud800-\udfff]", "\ufffd", user)
        keeper = AlertKeeper(self._store, self._progress)
        result = erase(self._store, keeper, name, preview=preview, progress=self._progress)
        return result if preview else self._summarised(result)

    @question("Upkeep")
    def compact(self) -> "Result":
        """Check the data files, drop expired records, and merge files.

        It also makes every summary that a large workspace lacks. Readers are not disturbed: the
        files that it replaces are deleted an hour later, by any write.

        nodewise compact
        """
        from nodewise.loading.upkeep import compact

        return self._summarised(compact(self._store, self._progress), always=True)

    def _require_operator(self, action: str) -> None:
        if self._store.visible_jobs:
            raise NodewiseError(f"Only an operator can {action}.")
