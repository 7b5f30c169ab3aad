"""What a scheduler's live reader is given."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Any, Protocol

from nodewise.domain.errors import InputError
from nodewise.domain.progress import Progress
from nodewise.domain.result import Row
from nodewise.domain.settings import Settings
from nodewise.domain.settings.live import Cluster
from nodewise.query.engine import Engine
from nodewise.sources.base import InputFile, Intake
from nodewise.sources.live.job_logs import Places

Locate = Callable[[Sequence[Row]], Sequence[Places | None]]


class LiveIntake(Intake, Protocol):
    """An intake whose `engine` shows the stored tables, and those `incoming` by their names."""

    incoming: dict[str, str]

    @property
    def engine(self) -> Engine: ...  # noqa: D102

    def begin(self, file: InputFile, format_name: str) -> None:
        """Registers an answer, under the run's name, before a reader gets it."""


class LiveRun(Protocol):
    """One sync of one cluster, which reads up to `now`. A reader raises `InputError`.

    Attributes:
        name: The source's name.
        target: How to reach the cluster.
        cluster: The name to store under, if the user has given one.
        since: An earlier time that the user wants read again.
        place: Where it has got to, in JSON's types. It is stored with each load and at the end,
            and is put back if a load fails.
        health: What `status` shows. Its `error` is that of the last sync.
    """

    name: str
    now: datetime
    settings: Settings
    target: Cluster
    cluster: str | None
    since: datetime | None
    place: dict[str, Any]
    health: dict[str, Any]
    notes: list[str]
    progress: Progress

    def load(self, cluster: str | None) -> AbstractContextManager[LiveIntake]:
        """Yields an intake. If the block ends well, its rows are stored with `place`.

        Its nodes and its queue are taken to be whole, and its records prevail.
        """

    def step(self) -> AbstractContextManager[None]:
        """Records the block's `InputError`, and lets the reader go on."""

    def reach(self, moment: datetime) -> None:
        """Records that the cluster has been read up to `moment`, also as `place["next"]`."""

    def stored_as(self, intake: LiveIntake) -> str | None:
        """Returns the stored cluster that the intake's jobs are of. They were only evidence."""

    def read_logs(self, cluster: str, since: datetime, places_of: Locate) -> None:
        """Stores why jobs failed, from their logs. Once all are read, `place["logs"]` is now."""


def require_own_name(run: LiveRun, intake: LiveIntake) -> None:
    """Refuses a first sync if the intake's jobs are stored under another name."""
    if (same := run.stored_as(intake)) not in (None, run.cluster) and not intake.incoming:
        raise InputError(
            f"The jobs of {run.name} are stored as cluster {same}, and would count twice. "
            f"Rename [clusters.{run.name}] to [clusters.{same}]."
        )


def as_time(text: str | None) -> datetime | None:
    """Returns a time that a mark holds."""
    return datetime.fromisoformat(text) if text else None
