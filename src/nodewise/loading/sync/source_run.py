"""One source's part in a sync: its loads, its marks, and what went wrong."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from nodewise.domain.errors import InputError, suggest
from nodewise.domain.progress import Progress
from nodewise.domain.schemas import UNNAMED_CLUSTER
from nodewise.domain.settings.live import Cluster
from nodewise.loading.clusters import with_same_jobs
from nodewise.loading.job_logs import stage_causes
from nodewise.loading.load import staging_for, store_staged
from nodewise.loading.staging import Staging
from nodewise.loading.sync.tidying import TIDIED_MARK
from nodewise.sources.base import ReadOptions
from nodewise.sources.live.run import LiveIntake, Locate, as_time
from nodewise.sources.schedulers import SCHEDULERS
from nodewise.store.manifest import LIVE_MARK, read_manifest
from nodewise.store.storage import Store

# Where each source goes on from.
PLACES_MARK = "live_places"
_NEVER_READ = {"read_to": None, "succeeded_at": None, "failed_at": None, "error": None}


class SourceRun:
    """What a source's reading needs, and what came of it. It reads up to `now`.

    `health` is its entry in the `live` mark. `place`, where it has got to, is stored with every
    load, so a kill loses one load at most.
    """

    def __init__(
        self,
        store: Store,
        name: str,
        now: datetime,
        progress: Progress,
        since: datetime | None = None,
        cluster: str | None = None,
    ) -> None:
        self.store = store
        self.settings = store.settings
        self.since = since
        self.cluster = cluster
        self.name = name
        self.now = now
        self.progress = progress
        self.marks = read_manifest(store.root).marks
        self.health: dict[str, Any] = _NEVER_READ | self.marks.get(LIVE_MARK, {}).get(name, {})
        self.place: dict[str, Any] = dict(self.marks.get(PLACES_MARK, {}).get(name, {}))
        self.counts: Counter[str] = Counter()
        self.errors: list[str] = []
        self.notes: list[str] = []

    @property
    def read_to(self) -> datetime | None:
        """The latest time that the source has been read to."""
        return as_time(self.health["read_to"])

    def reach(self, moment: datetime) -> None:
        """Records that the source has been read up to `moment`, and goes on from there."""
        self.place["next"] = moment.isoformat()
        self.health["read_to"] = min(max(moment, self.read_to or moment), self.now).isoformat()

    @contextmanager
    def step(self) -> Iterator[None]:
        """Records a source's failure instead of raising it."""
        try:
            yield
        except InputError as error:
            self.errors.append(str(error))

    @contextmanager
    def load(self, cluster: str | None) -> Iterator[Staging]:
        """Yields an intake. If the block ends well, its rows are stored with the marks."""
        before = dict(self.health), dict(self.place)
        options = ReadOptions(ZoneInfo("UTC"), cluster=cluster)
        try:
            with staging_for(self.store, options, self.progress) as staging:
                yield staging
                self._store(staging, cluster)
        except InputError:
            self.health, self.place = before
            raise

    def finish(self) -> None:
        """Stores how the run went."""
        outcome = "failed_at" if self.errors else "succeeded_at"
        self.health |= {outcome: self.now.isoformat(), "error": " ".join(self.errors) or None}
        with self.store.changing(self.progress) as change:
            change.marks.update(self._marks())
            change.marks.setdefault(TIDIED_MARK, f"{self.now:%Y-%m}")

    def _store(self, staging: Staging, cluster: str | None) -> None:
        if not staging.incoming and not any(tally.rejected for tally in staging.files.values()):
            self.notes += [note for tally in staging.files.values() for note in tally.notes]
            return
        result = store_staged(
            self.store, staging, cluster=cluster, on_conflict="prevail", sync_marks=self._marks()
        )
        self.counts.update(result.figures)
        self.notes += result.notes

    def _marks(self) -> dict[str, Any]:
        wanted = self.settings.live_sources
        live = {name: it for name, it in self.marks.get(LIVE_MARK, {}).items() if name in wanted}
        return {
            LIVE_MARK: live | {self.name: dict(self.health)},
            PLACES_MARK: self.marks.get(PLACES_MARK, {}) | {self.name: dict(self.place)},
        }


class ClusterRun(SourceRun):
    """The `LiveRun` of a scheduler."""

    target: Cluster

    def read(self, target: Cluster) -> None:
        """Has the cluster's scheduler read it."""
        self.target = target
        if target.scheduler not in SCHEDULERS:
            raise InputError(
                f"clusters.{self.name}.scheduler is {target.scheduler!r}. "
                f"{suggest(target.scheduler, SCHEDULERS)}"
            )
        SCHEDULERS[target.scheduler].sync(self)

    def stored_as(self, intake: LiveIntake) -> str | None:
        """Returns the stored cluster that the intake's jobs are of."""
        asked = intake.incoming.get("jobs")
        same = next(iter(with_same_jobs(intake.engine, asked, "jobs")), None) if asked else None
        if same != UNNAMED_CLUSTER:
            # They may be another cluster's ids. Those of the unnamed one give it its name.
            intake.incoming.clear()
        for name, place in self.marks.get(PLACES_MARK, {}).items():
            is_other = name != self.name and isinstance(
                self.settings.live_sources.get(name), Cluster
            )
            if is_other and same and place.get("cluster") == same:
                raise InputError(
                    f"{self.name} and {name} are one cluster, whose jobs would count twice. Set "
                    "enabled = false for one of them."
                )
        return same

    def read_logs(self, cluster: str, since: datetime, places_of: Locate) -> None:
        """Stores why jobs failed, from their logs."""
        most = self.settings.logs.most_per_sync
        with self.load(cluster) as staging:
            is_done, notes = stage_causes(staging, cluster, since, places_of, most)
            self.place |= {"logs": self.now.isoformat()} if is_done else {}
        self.notes += notes

    def _store(self, staging: Staging, cluster: str | None) -> None:
        for tally in staging.files.values():
            tally.scheduler = self.target.scheduler
        super()._store(staging, cluster)
