"""Takes back the last load or removal."""

from typing import Any

from nodewise.domain.errors import NodewiseError
from nodewise.domain.progress import Progress
from nodewise.domain.result import Result
from nodewise.domain.schemas import SCHEMAS
from nodewise.domain.times import time_zone
from nodewise.domain.units import display
from nodewise.loading.anonymise import ANONYMISED_MARK
from nodewise.loading.gpu_figures import follow_jobs, refigure_jobs
from nodewise.loading.summary import NOUNS, rows_of
from nodewise.store.erased import Erased
from nodewise.store.loads import (
    NUMBER_MARK,
    Load,
    keep_loads,
    next_number,
    note_taken_back,
    recent_loads,
)
from nodewise.store.manifest import LIVE_MARK, LOADED_MARK
from nodewise.store.storage import Store
from nodewise.store.transaction import Transaction

# All that a sync learnt of such a job is its GPU figures, which it matched to the load's record.
_IS_ONLY_TELEMETRY = """(_load IS NULL AND list_contains(assumed, 'state')
    AND gpu_coverage IS NOT NULL AND user_name IS NULL)"""
_MODEL_NOTE = "The job model was trained since, and goes too. `nodewise train` fits it again."


def undo(store: Store, number: int | None, *, preview: bool, progress: Progress) -> Result:
    """Takes back the last load, which must be `number` if that is given, or only says what goes."""
    with store.snapshot() as snapshot:
        load = _last(snapshot.manifest.marks, number)
        if preview:
            unpublished = Transaction(store.folder, snapshot.engine, snapshot.manifest)
            return _report(store, unpublished, load, preview=True)
        with store.transaction(snapshot.engine, progress) as change:
            load = _last(change.marks, load.number)
            result = _report(store, change, load, preview=False)
            progress("Taking back the load")
            _take_back(change, load)
            # Before the commit, so that a kill cannot leave them behind. They can be made again.
            store.folder.discard_fitted(since_s=load.time.timestamp())
            others = {name for other in recent_loads(change.marks) for name in other.rejects}
            for name in set(load.rejects) - others:
                (store.root / "rejects" / name).unlink(missing_ok=True)
    return result


def _last(marks: dict[str, Any], number: int | None) -> Load:
    numbers = {load.number: load for load in recent_loads(marks)}
    if not numbers:
        raise NodewiseError(
            "There is no ingest or removal to take back. Take out what a sync or an earlier "
            "release stored with `nodewise remove`."
        )
    last = max(numbers)
    if number is not None and number != last:
        cause = "is not the last" if number in numbers else "is not among those that can be undone"
        raise NodewiseError(
            f"Load {number} {cause}, so nothing was changed. The last is {last} "
            f"({numbers[last].command} {numbers[last].subject}); `nodewise status` lists them."
        )
    return numbers[last]


def _take_back(change: Transaction, load: Load) -> None:
    engine, its_own = change.engine, f"_load = {load.number}"
    keep_loads(change.marks, recent_loads(change.marks)[:-1])
    # Its files stay until the commit, so this still reads the jobs as they were.
    former = f"SELECT cluster, job_id, submitted_at FROM {change.rows('jobs')} WHERE {its_own}"
    attempt = "cluster, job_id, submitted_at"
    sampled = engine.keep(
        f"SELECT DISTINCT {attempt} FROM {change.rows('job_usage')} WHERE {its_own}"
    )
    for table in SCHEMAS:
        change.delete(table, its_own)
        if not change.is_empty(table, load.number):
            real = f"{_IS_ONLY_TELEMETRY} IS NOT TRUE" if table == "jobs" else "TRUE"
            change.upsert(
                table, engine.keep(f"FROM {change.rows(table, load.number)} WHERE {real}")
            )
    follow_jobs(change, former)
    # A sync's figures for these jobs rest on the load's samples too.
    refigure_jobs(
        change, f"(FROM {sampled} SEMI JOIN {change.rows('job_usage')} USING ({attempt}))"
    )
    if LOADED_MARK in load.marks:
        live = change.marks.get(LIVE_MARK, {})
        synced = {name: at for name, at in change.marks[LOADED_MARK].items() if name in live}
        change.marks[LOADED_MARK] = (load.marks[LOADED_MARK] or {}) | synced
    for name, texts in load.noted.items():
        noted = set(texts)
        change.marks[name] = [text for text in change.marks[name] if text not in noted]
    anonymised_it = not load.marks.get(ANONYMISED_MARK, True)
    if anonymised_it and change.is_empty("jobs") and not Erased(change.marks):
        change.marks.pop(ANONYMISED_MARK, None)
    change.marks[NUMBER_MARK] = next_number(change.marks)
    note_taken_back(change.marks, load.number)


def _report(store: Store, change: Transaction, load: Load, *, preview: bool) -> Result:
    def rows(relation: str, condition: str = "TRUE") -> int:
        return int(change.engine.value(f"SELECT count(*) FROM {relation} WHERE {condition}"))

    going = {table: rows(change.rows(table), f"_load = {load.number}") for table in NOUNS}
    back = {table: rows(change.rows(table, load.number)) for table in NOUNS}
    back["jobs"] -= rows(change.rows("jobs", load.number), _IS_ONLY_TELEMETRY)
    zone = store.settings.site.timezone
    when = display(load.time, "plain", "", time_zone(zone))
    verbs = ("Took back", "Removed", "restored")
    if preview:
        verbs = ("This takes back", "It removes", "restores")
    summary = [f"{verbs[0]} load {load.number} of {when}: {load.command} {load.subject}."]
    if any(going.values()):
        summary.append(f"{verbs[1]} what the load stored of {rows_of(going)}.")
    if any(back.values()):
        summary.append(f"It {verbs[2]} the earlier records of {rows_of(back)}.")
    if "documents/job-model.json" in store.folder.fitted(since_s=load.time.timestamp()):
        summary.append(_MODEL_NOTE)
    figures: dict[str, Any] = {"load": load.number}
    for table in NOUNS:
        figures |= {f"{table}_removed": going[table], f"{table}_restored": back[table]}
    return Result("To undo" if preview else "Undone", summary, figures, timezone=zone)
