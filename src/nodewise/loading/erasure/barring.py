"""Keeps erased users out of a load."""

from collections import Counter

from nodewise.domain.errors import WorkspaceError
from nodewise.domain.jobs import STATED_USER
from nodewise.domain.sql import is_in
from nodewise.domain.units import count
from nodewise.loading.erasure.records import (
    FREE_TEXT,
    is_erased_job,
    remember_jobs,
    rewordings,
    users_in,
)
from nodewise.loading.staging import Staging
from nodewise.store.attempts import is_of_jobs
from nodewise.store.erased import ERASED_MARK, Erased, was_anyone_erased
from nodewise.store.transaction import Transaction


def bar_erased(staging: Staging, change: Transaction, notes: list[str]) -> Counter[str]:
    """Takes erased users out of the staged rows, and returns how many each table lost.

    The change learns of their new jobs and of users with like names, and `notes` gains its own.
    """
    # Telemetry that was matched to their jobs names nobody, so it could not be told apart now.
    if was_anyone_erased(staging.marks_at_start, change.marks):
        raise WorkspaceError(
            "A user was erased while this load was reading, so nothing was loaded: run it again."
        )
    barred: Counter[str] = Counter()
    if not (erased := Erased(change.marks)):
        return barred
    if jobs := staging.incoming.get("jobs"):
        users = users_in(staging.engine, jobs)
        barred.update(_drop_jobs(staging, change, [user for user in users if user in erased]))
        erased = erased.sparing(users)
        change.marks[ERASED_MARK] = erased.mark
        if barred["jobs"]:
            notes.append(f"Left out {count(barred['jobs'], 'job record')} of erased users.")
        if staging.engine.value(
            f"SELECT bool_or({STATED_USER} IS NULL AND state <> 'UNKNOWN') FROM {jobs}"
        ):
            notes.append(
                "Some jobs name no user. An erased user's job is known among them only if a "
                "record with the name has been seen, so load one with the column User too."
            )
    if queue := staging.incoming.get("queue"):
        theirs = is_in("user_name", [it for it in users_in(staging.engine, queue) if it in erased])
        barred["queue"] = staging.engine.value(f"DELETE FROM {queue} WHERE {theirs}")
    for table in FREE_TEXT.keys() & staging.incoming.keys():
        rows = staging.incoming[table]
        if changes := rewordings(staging.engine, erased, table, rows):
            for name in FREE_TEXT[table]:
                staging.db.execute(
                    f"UPDATE {rows} SET {name} = made FROM {changes} WHERE {name} = given"
                )
    return barred


def _drop_jobs(staging: Staging, change: Transaction, users: list[str]) -> dict[str, int]:
    engine, jobs, is_theirs = staging.engine, staging.incoming["jobs"], is_in("user_name", users)
    if users:
        remember_jobs(change, f"(FROM {jobs} WHERE {is_theirs})")
    is_nameless = is_erased_job(change)
    if users:
        # An earlier file may have brought the same jobs without a name.
        with change.for_good():
            change.purge("job_usage", is_of_jobs(engine, change.every_row("jobs"), is_nameless))
            change.purge("jobs", is_nameless)
    goes = f"({is_theirs}) OR ({is_nameless})"
    conditions = {"job_usage": is_of_jobs(engine, jobs, goes), "jobs": goes}
    return {
        table: staging.db.execute(f"DELETE FROM {rows} WHERE {condition}").fetchall()[0][0]
        for table, condition in conditions.items()
        if (rows := staging.incoming.get(table))
    }
