"""`Workspace` methods about job risk."""

from nodewise.api.base import WorkspaceBase


class JobRiskMethods(WorkspaceBase):
    """Job risk."""
