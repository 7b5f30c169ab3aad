"""Once a month, a sync merges the files that syncs have left, and may delete old telemetry."""

from datetime import datetime

from nodewise.domain.errors import NodewiseError
from nodewise.domain.progress import Progress
from nodewise.domain.schemas import SCHEMAS
from nodewise.domain.settings.live import Prometheus
from nodewise.domain.units import count
from nodewise.store.manifest import read_manifest
from nodewise.store.retention import TELEMETRY, expire
from nodewise.store.storage import Store

# The last month in which this was done, or else that of the first sync.
TIDIED_MARK = "tidied"


def tidy_if_due(store: Store, now: datetime, progress: Progress) -> list[str]:
    """Tidies in the first sync of a new month, and returns notes for the user."""
    month, last = f"{now:%Y-%m}", read_manifest(store.root).marks.get(TIDIED_MARK)
    if last is None or last >= month:
        return []
    try:
        return _tidy(store, month, progress)
    except NodewiseError as error:
        return [f"The monthly tidying failed, and the next sync will try again. {error}"]


def _tidy(store: Store, month: str, progress: Progress) -> list[str]:
    notes, days = [], store.settings.storage.telemetry_days
    progress("Tidying last month's files")
    with store.changing(progress) as change:
        # Only Prometheus adds telemetry without end. What was loaded from files alone stays.
        is_fed = any(isinstance(it, Prometheus) for it in store.settings.live_sources.values())
        if days and is_fed and (expired := expire(change.engine, change, days, TELEMETRY)):
            notes.append(
                f"Deleted {count(expired, 'telemetry interval')} older than "
                f"storage.telemetry_days ({days}). Jobs keep their GPU figures."
            )
        for table in SCHEMAS:
            change.compact(table)
        change.marks[TIDIED_MARK] = month
    return notes
