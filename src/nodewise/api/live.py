"""`Workspace` methods about live sources."""

from dataclasses import replace
from datetime import UTC, date, datetime

from nodewise.api.alerts import AlertMethods
from nodewise.domain.errors import ArgumentError, NodewiseError
from nodewise.domain.result import Result
from nodewise.domain.times import parse_time, time_zone

_EARLIEST = datetime(2000, 1, 1, tzinfo=UTC)


class LiveMethods(AlertMethods):
    """Live sources."""

    def sync(
        self,
        *,
        source: str | None = None,
        since: datetime | date | str | None = None,
        cluster: str | None = None,
        train: bool = False,
        warnings: bool = False,
        send: bool = False,
    ) -> Result:
        """Reads what is new in Slurm and Prometheus, and creates the workspace if need be.

        A source that fails does not raise, because the others still load: see the figure
        `failed_sources`, and `error` in the table `sources`.

        Args:
            source: `slurm` or `prometheus`, to read only that one.
            since: Also read from this earlier time. A span such as `90d` counts back from now.
            cluster: The name to store the records under, if not Slurm's own. It is remembered.
            train: Then train the job model, if there is none or it is due.
            warnings: Then check for warnings, whose figures and tables join the result.
            send: Check for warnings, and send the messages that are due.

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
        if send:
            from nodewise.alerts.delivery.dispatch import require_recipients

            require_recipients(self._store.settings.delivery)
        result = sync(
            self._store, source=source, since=start, cluster=cluster, progress=self._progress
        )
        if train:
            result = self._with_training(result)
        if not (warnings or send):
            return result
        found = self.warnings(send=send)
        return replace(
            found,
            title=result.title,
            summary=[*result.summary, *found.summary],
            figures={**result.figures, **found.figures},
            tables={**result.tables, **found.tables},
            notes=[*result.notes, *found.notes],
        )

    def _with_training(self, result: Result) -> Result:
        error, trained = None, None
        try:
            trained = self._refit_if_due()
        except NodewiseError as refusal:
            # The warnings must still be checked.
            error = f"The job model was not trained: {refusal}"
        is_saved = bool(trained and trained.figures.get("model_id"))
        return replace(
            result,
            summary=[*result.summary, *(trained.summary[:1] if trained else [])],
            figures={**result.figures, "trained": is_saved, "train_error": error},
        )
