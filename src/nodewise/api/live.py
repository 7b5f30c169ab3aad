"""`Workspace` methods about live sources."""

from datetime import UTC, date, datetime

from nodewise.api.base import WorkspaceBase
from nodewise.domain.errors import ArgumentError
from nodewise.domain.result import Result
from nodewise.domain.times import parse_time, time_zone

_EARLIEST = datetime(2000, 1, 1, tzinfo=UTC)


class LiveMethods(WorkspaceBase):
    """Live sources."""

    def sync(
        self,
        *,
        source: str | None = None,
        since: datetime | date | str | None = None,
        cluster: str | None = None,
    ) -> Result:
        """Reads what is new in Slurm and Prometheus, and creates the workspace if need be.

        A source that fails does not raise, because the others still load: see the figure
        `failed_sources`, and `error` in the table `sources`.

        Args:
            source: `slurm` or `prometheus`, to read only that one.
            since: Also read from this earlier time. A span such as `90d` counts back from now.
            cluster: The name to store the records under, if not Slurm's own. It is remembered.

        Returns:
            What each source gave, and how far it has been read.

        Raises:
            NodewiseError: No source is set up, another sync is running, or writing failed.
        """
        from nodewise.loading.sync import sync

        now, start = datetime.now(UTC), None
        if since is not None:
            start = parse_time(since, time_zone(self._store.settings.site.timezone), now)
            if not _EARLIEST <= start < now:
                raise ArgumentError(f"--since {since} must be in the past, and in 2000 or later.")
        return sync(
            self._store, source=source, since=start, cluster=cluster, progress=self._progress
        )
