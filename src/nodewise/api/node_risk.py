"""`Workspace` methods about node risk and placement."""

from nodewise.api.base import WorkspaceBase


class NodeRiskMethods(WorkspaceBase):
    """Node risk and placement."""
