"""`Workspace` methods about node risk and placement."""

from nodewise.api.base import WorkspaceBase
from nodewise.domain.result import Result
from nodewise.domain.selection import Selection


class NodeRiskMethods(WorkspaceBase):
    """Node risk and placement."""

    def nodes(self, selection: Selection | None = None) -> Result:
        """Returns the nodes, worst first, with their bands, and MTTF by job size.

        Args:
            selection: `until` gives the fleet as it was known then, and `since` starts the time
                that counts toward a flag. The filters choose which nodes to list; each is judged
                against its whole cluster.
        """
        from nodewise.risk.nodes.ranking import nodes

        return self._answer(selection, lambda scope: nodes(scope, self._progress))
