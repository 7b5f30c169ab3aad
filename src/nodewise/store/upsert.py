"""Works out what incoming records change in a table."""

from dataclasses import dataclass

from nodewise.domain.engine import Engine
from nodewise.domain.jobs import JOBS
from nodewise.domain.tables import TableSchema
from nodewise.store import attempts
from nodewise.store.derived import with_times, without_outdated
from nodewise.store.merge import merged, stored_types


@dataclass(frozen=True)
class Changes:
    """What an upsert must write.

    Attributes:
        remove: A query for the `filename` and `file_row_number` of the rows to remove.
        add: A query for the rows to add.
        new: How many rows describe something that was not stored.
        updated: How many stored rows change.
        removed: How many stored rows go, those replaced by an update included.
    """

    remove: str
    add: str
    new: int
    updated: int
    removed: int


def plan_upsert(engine: Engine, schema: TableSchema, stored: str, incoming: str) -> Changes:
    """Returns the changes that bring `incoming` into `stored`.

    Only the records that meet another are merged. The rest pass straight through.

    Args:
        engine: The engine that holds both.
        schema: The table.
        stored: A relation with the stored rows and where each lies.
        incoming: A table with the stored columns.
    """
    columns = ", ".join(stored_types(schema))
    is_jobs = schema is JOBS
    old = engine.keep(
        attempts.related(engine, stored, incoming)
        if is_jobs
        else _same_key(schema, stored, incoming)
    )
    identity = attempts.IDENTITY_COLUMNS if is_jobs else ", ".join(schema.key)
    # Stored rows are numbered below zero, so that one number names any record.
    records = f"""(
        SELECT rowid AS _row, {identity}, _progress FROM {incoming}
        UNION ALL SELECT -1 - rowid, {identity}, _progress FROM {old})"""
    dropped = engine.keep(attempts.superseded(records) if is_jobs else "SELECT 0 AS _row LIMIT 0")
    keyed, key = attempts.keyed(engine, records) if is_jobs else (records, identity)
    members = engine.keep(_meetings(f"(FROM {keyed} ANTI JOIN {dropped} USING (_row))", key))
    meeting = f"""
        SELECT _group, _row, FALSE AS _stored, {columns}
        FROM {incoming} JOIN {members} ON {incoming}.rowid = _row
        UNION ALL SELECT _group, _row, TRUE, {columns}
        FROM {old} JOIN {members} ON -1 - {old}.rowid = _row"""
    fingerprint = f"hash({columns})"
    prints = engine.keep(f"SELECT _group, _row, _stored, {fingerprint} AS _print FROM ({meeting})")
    # A repeat of a stored row needs no merge, which makes loading a file again cheap.
    differing = f"""(FROM ({meeting}) WHERE _group IN (SELECT _group FROM {prints}
        GROUP BY _group HAVING min(_print) <> max(_print) OR count_if(_stored) <> 1))"""
    changed = engine.keep(f"""
        FROM ({_merge(schema, differing)})
        ANTI JOIN (SELECT _group AS _held, min(_print) AS _print FROM {prints} WHERE _stored
                   GROUP BY _group HAVING count(*) = 1)
            ON _group = _held AND {fingerprint} = _print""")
    replaced = f"FROM {prints} WHERE _stored AND _group IN (SELECT _group FROM {changed})"
    alone = f"""FROM {incoming} WHERE rowid NOT IN (
        SELECT _row FROM {members} UNION ALL SELECT _row FROM {dropped})"""
    remove = f"""SELECT filename, file_row_number FROM {old}
        WHERE -1 - rowid IN (SELECT _row {replaced} UNION ALL SELECT _row FROM {dropped})"""
    counts = engine.row(f"""
        SELECT (SELECT count(*) {alone}) + (SELECT count(*) FROM {changed}) AS added,
            (SELECT count(DISTINCT _group) {replaced}) AS updated,
            (SELECT count(*) FROM ({remove})) AS removed""")
    return Changes(
        remove=remove,
        add=f"SELECT {columns} {alone} UNION ALL SELECT {columns} FROM {changed}",
        new=counts["added"] - counts["updated"],
        updated=counts["updated"],
        removed=counts["removed"],
    )


def _same_key(schema: TableSchema, stored: str, incoming: str) -> str:
    same = " AND ".join(f"old.{name} IS NOT DISTINCT FROM new.{name}" for name in schema.key)
    return f"SELECT old.* FROM {stored} old SEMI JOIN {incoming} new ON {same}"


def _meetings(records: str, key: str) -> str:
    """Returns a query that gives a `_group` to the records whose key another shares."""
    return f"""
        WITH records AS NOT MATERIALIZED (SELECT _row, {key} FROM {records}),
        suspects AS (
            SELECT hash({key}) FROM records GROUP BY ALL HAVING count(*) > 1 AND max(_row) >= 0)
        SELECT _row, max(_row) OVER same AS _group
        FROM records WHERE hash({key}) IN (FROM suspects)
        WINDOW same AS (PARTITION BY {key}) QUALIFY count(*) OVER same > 1"""


def _merge(schema: TableSchema, records: str) -> str:
    if schema is not JOBS:
        return merged(schema, records)
    return with_times(f"({merged(schema, f'({without_outdated(records)})')})")
