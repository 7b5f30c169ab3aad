"""Says what a load read and changed."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from nodewise.domain.result import Result, Table
from nodewise.domain.schemas import SIMULATED_CLUSTER
from nodewise.domain.sql import literal
from nodewise.domain.units import count, number
from nodewise.loading.staging import Staging
from nodewise.store.upsert import Changes

_MOST_NAMES = 8
# What a row of each table of records is called. Only these are counted.
NOUNS = {
    "jobs": "job",
    "nodes": "node",
    "node_events": "node event",
    "node_usage": "node telemetry interval",
    "job_usage": "job telemetry interval",
    "limits": "limit",
    "queue": "queue row",
    "accounts": "account",
    "budgets": "budget",
}


def summarise(
    staging: Staging, changes: dict[str, Changes], barred: Counter[str], notes: list[str]
) -> Result:
    """Returns the result of a load. `barred` counts the rows of erased users, by table."""
    tallies = staging.files.values()
    figures = {"rejected_rows": sum(tally.rejected for tally in tallies)}
    summary = []
    for table in NOUNS:
        read = sum(tally.rows[table] for tally in tallies)
        new, updated = (changes[table].new, changes[table].updated) if read else (0, 0)
        figures |= {f"{table}_read": read, f"{table}_new": new, f"{table}_updated": updated}
        if read:
            left_out = f", {number(barred[table])} left out" if barred[table] else ""
            summary.append(
                f"Read {count(read, NOUNS[table])}: {number(new)} new, {number(updated)} updated, "
                f"{number(max(read - new - updated - barred[table], 0))} already known{left_out}."
            )
    if figures["rejected_rows"]:
        summary.append(f"Rejected {count(figures['rejected_rows'], 'bad row')}.")
    files = [
        {
            "file": file.name,
            "format": t.format,
            "rows": t.joined or t.rows.total(),
            "rejected_rows": t.rejected,
        }
        for file, t in staging.files.items()
    ]
    simulated = any(
        staging.engine.value(
            f"SELECT bool_or(starts_with(cluster, {literal(SIMULATED_CLUSTER)})) FROM {rows}"
        )
        for rows in staging.incoming.values()
    )
    return Result(
        title="Loaded",
        summary=summary or ["There was nothing to load."],
        figures=figures,
        tables={"files": Table.of("Files", files, ["file", "format", "rows", "rejected_rows"])},
        notes=[*_remarks(staging), *notes],
        simulated=simulated,
    )


def in_brief(changes: dict[str, Changes]) -> str:
    """Returns what a load changed, in a few words."""
    new = {table: made.new for table, made in changes.items()}
    updated = {table: made.updated for table, made in changes.items()}
    parts = [
        f"{verb} {rows_of(it)}"
        for verb, it in (("added", new), ("updated", updated))
        if any(it.values())
    ]
    return "; ".join(parts) or "moved records"


def rows_of(counts: Mapping[str, int]) -> str:
    """Returns the rows of each table that has any, in words."""
    return ", ".join(count(rows, NOUNS[t]) for t, rows in counts.items() if rows and t in NOUNS)


def some_of(names: list[str]) -> str:
    """Returns the first few names, and how many more there are."""
    more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {number(more)} more" if more > 0 else "")


def _remarks(staging: Staging) -> list[str]:
    """Returns each of the readers' notes once, however many daily dumps gave it."""
    files_by_note = defaultdict(list)
    for file, tally in staging.files.items():
        for note in tally.notes:
            files_by_note[note].append(file.name)
    return [
        f"{first}{f' and {number(len(others))} more' if others else ''}: {note}"
        for note, (first, *others) in files_by_note.items()
    ]
