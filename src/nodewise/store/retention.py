"""Deletes the records that are older than the retention period."""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta

from nodewise.domain.sql import literal
from nodewise.query.engine import Engine
from nodewise.store.transaction import Transaction

# When each row ended. An open event has no end, and the inventory is kept whatever its age.
_ENDS = {
    "jobs": "coalesce(ended_at, observed_at)",
    "queue": "observed_at",
    "node_events": "ended_at",
    "node_usage": "started_at",
    "job_usage": "started_at",
}
TELEMETRY = ("node_usage", "job_usage")


def expire(
    engine: Engine, change: Transaction, keep_days: int, tables: Collection[str] = tuple(_ENDS)
) -> int:
    """Deletes what ended more than `keep_days` before the tables' end, and counts the rows."""
    ends = " UNION ALL ".join(
        f"SELECT max({_ENDS[table]}) AS ended FROM {change.rows(table)}" for table in tables
    )
    if (end := engine.value(f"SELECT max(ended) FROM ({ends})")) is None:
        return 0
    # One record with a date in the future must not age all the others.
    day = min(end, datetime.now(UTC)).replace(hour=0, minute=0, second=0, microsecond=0)
    # Whole days, so that the oldest month is rewritten once a day and not at every sync.
    before = literal(day - timedelta(days=keep_days))
    return sum(change.purge(table, f"{_ENDS[table]} < {before}") for table in tables)
