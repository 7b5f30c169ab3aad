"""Stores what has been staged, in one transaction, and reports on it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from nodewise.domain.errors import InputError
from nodewise.domain.progress import Progress
from nodewise.domain.result import Result
from nodewise.domain.schemas import SCHEMAS
from nodewise.domain.units import count
from nodewise.loading.accounts import refuse_circles, replace_revised_budgets
from nodewise.loading.anonymise import ANONYMISED_MARK, anonymise_staged
from nodewise.loading.clusters import assign_clusters, record_schedulers, schedulers_shown
from nodewise.loading.conflicts import OnConflict, settle_contradiction, settle_lookalikes
from nodewise.loading.erasure.barring import bar_erased
from nodewise.loading.gpu_figures import follow_jobs
from nodewise.loading.node_records import reconcile_node_records
from nodewise.loading.rejects import describe_rejects, save_rejects
from nodewise.loading.retiring import forget_earlier_queue, mention_unlisted, retire_unlisted
from nodewise.loading.staging import ORIGIN, Staging
from nodewise.loading.summary import NOUNS, in_brief, summarise
from nodewise.loading.upkeep import finish_migration
from nodewise.sources.base import ReadOptions
from nodewise.store.erased import Erased
from nodewise.store.limits import memory_limit
from nodewise.store.loads import Load, next_number, recent_loads, record
from nodewise.store.manifest import LOADED_MARK
from nodewise.store.retention import expire
from nodewise.store.storage import Store
from nodewise.store.transaction import Transaction
from nodewise.store.upsert import Changes, Terms

# What the readers and the Parquet writer hold in a large load.
_BYTES_OUTSIDE_ENGINE = 2**29


@contextmanager
def staging_for(store: Store, options: ReadOptions, progress: Progress) -> Iterator[Staging]:
    """Yields an intake for readers to fill and `store_staged` to store."""
    with store.snapshot() as snapshot:
        if (limit := memory_limit(store.settings.engine)) >= 4 * _BYTES_OUTSIDE_ENGINE:
            snapshot.engine.db.execute(f"SET memory_limit = '{limit - _BYTES_OUTSIDE_ENGINE}B'")
        yield Staging(snapshot.engine, snapshot.manifest.marks, store.settings, options, progress)


def store_staged(
    store: Store,
    staging: Staging,
    *,
    cluster: str | None = None,
    strict: bool = False,
    anonymise: bool = False,
    on_conflict: OnConflict = "refuse",
    subject: str = "",
    sync_marks: Mapping[str, Any] | None = None,
) -> Result:
    """Upserts the staged rows, and returns what changed.

    `anonymise` holds for every later load too. `subject` is what `status` calls the load. A sync
    gives `sync_marks`, stores them with its rows, and is never taken back.
    """
    spoiled = [file for file, tally in staging.files.items() if tally.rejected]
    if strict and spoiled:
        raise InputError(
            f"{describe_rejects(staging, spoiled[0])}, so nothing was loaded. "
            "Correct it, or leave out --strict to load the other rows."
        )
    with store.transaction(staging.engine, staging.progress) as change:
        finish_migration(store, change)
        began, before, rewrites = datetime.now(UTC), dict(change.marks), change.rewrites
        change.load = next_number(before) if sync_marks is None else None
        # Decided under the lock, as another load may have anonymised the workspace meanwhile.
        if anonymise := anonymise or ANONYMISED_MARK in change.marks:
            anonymise_staged(store, staging, change)
        # A sync has asked Slurm for the jobs stored without a name, which settles whose they are.
        notes = assign_clusters(staging, change, cluster, by_node_names=sync_marks is None)
        schedulers = schedulers_shown(staging, change, cluster)
        barred = bar_erased(staging, change, notes)
        notes += reconcile_node_records(staging.engine, change, staging.incoming)
        forget_earlier_queue(staging, change, cluster)
        notes += replace_revised_budgets(staging, change)
        changes = _merge(staging, change, on_conflict, notes)
        refuse_circles(staging, change)
        notes += (mention_unlisted if change.load else retire_unlisted)(staging, change)
        days = store.settings.storage.keep_days
        if days and (expired := expire(staging.engine, change, days)):
            notes.append(f"Deleted {count(expired, 'row')} older than storage.keep_days ({days}).")
        erased, rejects = Erased(change.marks), []
        for file in spoiled:
            saved = save_rejects(staging, file, store.folder, erased, with_text=not anonymise)
            rejects.append(saved.name)
            notes.append(f"{describe_rejects(staging, file)}, saved with the reasons in {saved}.")
        if change.rewrites > rewrites:
            record_schedulers(change, schedulers)
            now = began.isoformat(timespec="seconds")
            formats = {tally.format: now for tally in staging.files.values()}
            change.marks[LOADED_MARK] = before.get(LOADED_MARK, {}) | formats
            if change.load:
                # A file's name may be its owner's.
                subject = count(len(staging.files), "file") if anonymise else erased.scrub(subject)
                load = Load(
                    change.load,
                    "ingest",
                    began.isoformat(),
                    subject,
                    in_brief(changes),
                    zone=staging.options.timezone.key,
                    rejects=rejects,
                    marks={name: before.get(name) for name in (LOADED_MARK, ANONYMISED_MARK)},
                    noted={
                        name: sorted(set(texts).difference(before.get(name, ())))
                        for name, texts in staging.new_marks.items()
                    },
                )
                record(change.marks, load)
        change.marks.update(sync_marks or {}, **staging.new_marks)
    return summarise(staging, changes, barred, notes)


def _merge(
    staging: Staging, change: Transaction, policy: OnConflict, notes: list[str]
) -> dict[str, Changes]:
    def check(planned: Changes) -> None:
        if planned.contradiction:
            notes.append(settle_contradiction(staging, planned.contradiction, policy))

    zones = {staging.options.timezone.key, staging.settings.site.timezone}
    zones.update(load.zone for load in recent_loads(change.marks) if load.zone)
    terms = Terms(ORIGIN, sorted(zones), replace=policy == "replace")
    if "jobs" in staging.incoming:
        notes += settle_lookalikes(staging, change, policy)
    changes = {}
    for table in (name for name in SCHEMAS if name in staging.incoming):
        staging.progress(f"Storing {NOUNS[table]}s")
        changes[table] = change.upsert(table, staging.incoming[table], terms, check)
    if "jobs" in changes and (renamed := changes["jobs"].renamed):
        follow_jobs(change, renamed)
    return changes
