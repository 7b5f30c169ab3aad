"""`Workspace` methods about live sources."""

from nodewise.api.base import WorkspaceBase


class LiveMethods(WorkspaceBase):
    """Live sources."""
