"""Tidies the stored tables."""

from nodewise.domain.progress import Progress
from nodewise.domain.result import Result
from nodewise.domain.schemas import SCHEMAS
from nodewise.domain.units import count, size
from nodewise.loading.anonymise import ANONYMISED_MARK, hide_mentions
from nodewise.loading.node_records import reconcile_node_records
from nodewise.store.integrity import verify
from nodewise.store.manifest import MIGRATED_MARK, read_manifest
from nodewise.store.retention import expire
from nodewise.store.storage import Store
from nodewise.store.transaction import Transaction


def finish_migration(store: Store, change: Transaction) -> None:
    """Mends what an older release stored and that no single row shows to be wrong."""
    if change.marks.pop(MIGRATED_MARK, False):
        reconcile_node_records(change.engine, change, {})
        if ANONYMISED_MARK in change.marks:
            hide_mentions(store, change, {})


def compact(store: Store, progress: Progress) -> Result:
    """Checks the data files, deletes expired records, and leaves one file for each month."""
    expired = 0
    with store.snapshot() as snapshot:
        before = snapshot.files
        if snapshot.manifest.tables:
            progress("Checking the data files")
            verify(before, thoroughly=True)
            with store.transaction(snapshot.engine, progress) as change:
                finish_migration(store, change)
                if days := store.settings.storage.keep_days:
                    expired = expire(snapshot.engine, change, days)
                for place, table in enumerate(SCHEMAS):
                    progress("Merging files", place / len(SCHEMAS))
                    change.compact(table)
    after = store.data_files(read_manifest(store.root))
    held = sum(file.size for file in after.values())
    return Result(
        "Compacted",
        summary=[
            f"Checked {count(len(before), 'file')} and deleted {count(expired, 'expired row')}.",
            f"The tables take {size(held)} in {count(len(after), 'file')}.",
        ],
        figures={
            "checked_files": len(before),
            "expired_rows": expired,
            "data_files": len(after),
            "data_bytes": held,
        },
    )
