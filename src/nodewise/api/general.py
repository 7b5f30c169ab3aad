"""`Workspace` methods about the workspace as a whole."""

from nodewise.api.base import WorkspaceBase
from nodewise.domain.result import Table


class GeneralMethods(WorkspaceBase):
    """Overview, status and SQL."""

    def sql(self, query: str) -> Table:
        """Returns the rows of one SELECT, in DuckDB's dialect, over the workspace's tables.

        Raises:
            NodewiseError: The query is wrong, would write, or would read anything else.
        """
        from nodewise.analyses.views import VIEWS
        from nodewise.store.read_only import run_read_only

        with self._reading(None) as (scope, snapshot):
            for name, view in VIEWS.items():
                snapshot.engine.db.execute(f"CREATE VIEW {name} AS {view(scope)}")
            return Table("Query", run_read_only(snapshot.engine, query, snapshot.files))
