"""Retires nodes: their past stays, and they count as capacity no longer."""

import shlex
from datetime import UTC, datetime

from nodewise.domain.sql import literal
from nodewise.domain.units import count
from nodewise.loading.staging import Staging
from nodewise.loading.summary import some_of
from nodewise.store.transaction import Transaction


def retire_unlisted(staging: Staging, change: Transaction) -> list[str]:
    """Retires the nodes that the scheduler's own list has dropped, and returns notes."""
    _forget_dropped_limits(staging, change)
    if not (gone := _unlisted(staging, change)):
        return []
    listed = staging.engine.keep(gone)
    change.move(
        "nodes",
        f"(cluster, node) IN (SELECT (cluster, node) FROM {listed})",
        {"retired_at": f"coalesce(observed_at, {literal(datetime.now(UTC))})"},
    )
    names = staging.engine.column(f"SELECT node FROM {listed} ORDER BY node")
    return [f"Retired {count(len(names), 'node')} that the cluster has dropped: {some_of(names)}."]


def mention_unlisted(staging: Staging, change: Transaction) -> list[str]:
    """Returns a note on the nodes that a file lacks. It may be of only a part of the cluster."""
    if not (gone := _unlisted(staging, change)):
        return []
    names = staging.engine.column(f"SELECT node FROM ({gone}) ORDER BY node")
    return [
        f"This inventory lacks {some_of(names)}, still counted as capacity. Retire a node that "
        f"has gone with `nodewise remove --node {shlex.quote(names[0])}`."
    ]


def forget_earlier_queue(staging: Staging, change: Transaction, cluster: str | None) -> None:
    """Deletes the queue that a later one replaces. A sync's is the latest, and may be empty."""
    if not (listing := staging.incoming.get("queue")):
        return
    later = f"""EXISTS (FROM (SELECT cluster AS its_cluster, observed_at AS its_time FROM {listing})
        WHERE its_cluster = cluster AND its_time > observed_at)"""
    if change.load:
        change.delete("queue", later)
    else:
        change.purge("queue", f"cluster = {literal(cluster)}")


def _forget_dropped_limits(staging: Staging, change: Transaction) -> None:
    """A partition or a QOS that has been deleted takes no more jobs."""
    if listing := staging.incoming.get("limits"):
        for owner in ("partition_name", "qos"):
            named = f"FROM {listing} WHERE {owner} IS NOT NULL"
            change.delete(
                "limits",
                f"cluster IN (SELECT cluster {named}) AND {owner} NOT IN (SELECT {owner} {named})",
            )


def _unlisted(staging: Staging, change: Transaction) -> str | None:
    """Returns a query for the nodes that an inventory lacks and that were not seen after it."""
    if "nodes" not in staging.incoming:
        return None
    listing = staging.incoming["nodes"]
    # Telemetry adds undated rows that give only a node's GPU model. They are of no inventory.
    gone = f"""
        SELECT cluster, node FROM {change.rows("nodes")} known
        JOIN (SELECT cluster, max(observed_at) AS listed_at FROM {listing} GROUP BY cluster)
            USING (cluster)
        ANTI JOIN {listing} USING (cluster, node)
        WHERE retired_at IS NULL AND listed_at > coalesce(observed_at, to_timestamp(0))
            AND coalesce(gpus, cpus) IS NOT NULL"""
    return gone if staging.engine.value(f"SELECT 1 FROM ({gone}) LIMIT 1") else None
