"""`Workspace` methods about jobs, their failures and advice."""

from nodewise.api.base import WorkspaceBase


class WorkloadMethods(WorkspaceBase):
    """Jobs, their failures and advice."""
