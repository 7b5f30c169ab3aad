"""`Workspace` methods about where the hours went."""

from nodewise.api.base import WorkspaceBase
from nodewise.domain.result import Result
from nodewise.domain.selection import Selection


class UsageMethods(WorkspaceBase):
    """Waste and efficiency."""

    def waste(self, selection: Selection | None = None, *, by: str | None = None) -> Result:
        """Returns the ledger: hours by outcome and use, what was wasted, and its cost.

        Args:
            selection: The jobs to count; all by default.
            by: Break it down by `user`, `account`, `partition`, `node`, `gpu-model`, `month` or
                `cluster`.
        """
        from nodewise.analyses.waste import waste

        return self._answer(selection, lambda scope: waste(scope, by))
