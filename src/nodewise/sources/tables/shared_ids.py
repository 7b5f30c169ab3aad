"""Tells apart the attempts of a job, or the tasks of an array, that share an id in a table."""

from nodewise.domain import states
from nodewise.domain.sql import is_in
from nodewise.sources.tables.typed import TypedTable

_NEEDED = ("job_id", "submitted_at", "started_at", "ended_at")


def with_tasks_apart(typed: TypedTable) -> str:
    """Returns the table's query, with ids of their own for runs that share an id and a submit time.

    Stored under one id, they would be taken for records of one attempt, and all but one lost.
    """
    query = typed.query()
    if "job_id_raw" in typed.values or not all(name in typed.texts for name in _NEEDED):
        return query
    job, submit, _, end = (typed.texts[name] for name in _NEEDED)
    db = typed.intake.db
    repeats = f"SELECT 1 FROM {typed.table.relation} GROUP BY hash({job}, {submit})"
    if not db.execute(f"{repeats} HAVING min(hash({end})) <> max(hash({end})) LIMIT 1").fetchall():
        return query
    query = typed.query(numbered=True)
    key = f"{'cluster, ' if 'cluster' in typed.values else ''}job_id, submitted_at"
    finished = is_in("state", states.FINISHED) if "state" in typed.values else "TRUE"
    ran = f"coalesce(_problem IS NULL AND {finished} AND ended_at >= started_at, FALSE)"
    goes_on = "state <> 'COMPLETED'" if "state" in typed.values else "FALSE"
    # Two records with one start may be a correction. Three are tasks that started together.
    db.execute(f"""CREATE OR REPLACE TEMP TABLE table_tasks AS
        WITH runs AS (
            SELECT {key}, started_at, ended_at, list(_row ORDER BY _row) AS twins,
                bool_and({goes_on}) AS goes_on
            FROM ({query}) WHERE {ran} AND submitted_at NOT NULL GROUP BY ALL
        ), shared AS (
            -- If every run is there twice, the file was joined to itself.
            SELECT *, min(len(twins)) OVER same AS copies FROM runs
            WINDOW same AS (PARTITION BY {key})
            QUALIFY min(started_at) OVER same < max(started_at) OVER same OR count(*) OVER same > 2
        ), linked AS (
            -- Attempts follow one another, and only the last can have completed.
            SELECT *, len(twins) = copies AND (lead(started_at) OVER in_turn IS NULL
                OR goes_on AND lead(started_at) OVER in_turn >= ended_at) AS is_attempt
            FROM shared WINDOW in_turn AS (PARTITION BY {key} ORDER BY started_at, ended_at)
        ), tasks AS (
            SELECT *, unnest(twins) AS _row, unnest(range(len(twins))) // copies AS twin
            FROM (SELECT *, bool_and(is_attempt) OVER (PARTITION BY {key}) AS is_one_job
                  FROM linked)
        )
        SELECT _row, CASE WHEN NOT is_one_job THEN job_id || '_' || dense_rank() OVER (
                PARTITION BY {key} ORDER BY started_at, ended_at, twin) END AS task_id,
            concat_ws('-', job_id, epoch_ms(started_at), epoch_ms(ended_at), twin) AS job_id_raw
        FROM tasks""")
    ((tasks, example),) = db.execute(
        "SELECT count(task_id), min(task_id) FROM table_tasks"
    ).fetchall()
    if tasks:
        typed.intake.note(
            typed.file,
            f"{tasks:,} rows share an id and a submit time but ran at different times, so they "
            f"were numbered as tasks of an array, such as {example}.",
        )
    family = ", CASE WHEN task_id NOT NULL THEN job_id END AS family_id"
    return f"""SELECT * EXCLUDE (task_id, _row) REPLACE (coalesce(task_id, job_id) AS job_id)
        {"" if "family_id" in typed.values else family}
        FROM ({query}) LEFT JOIN table_tasks USING (_row)"""
