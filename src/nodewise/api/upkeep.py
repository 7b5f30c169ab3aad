"""`Workspace` methods that look after the stored data."""

from nodewise.api.base import WorkspaceBase
from nodewise.domain.result import Result


class UpkeepMethods(WorkspaceBase):
    """Compaction."""

    def compact(self) -> Result:
        """Checks every data file, applies the retention period, and merges each month's files.

        Loads keep the workspace tidy as they go, so this is rarely needed. Readers are not
        disturbed: the files that it replaces are deleted an hour later, by any write.
        """
        from nodewise.loading.upkeep import compact

        return compact(self._store, self._progress)
