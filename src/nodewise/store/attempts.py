"""Decides which records describe the same attempt of a job.

An attempt is its cluster, raw id and submit time. A record without the raw id borrows it from
one with the same displayed id. A record without the submit time joins the attempt with the same
start or end, else an unfinished one submitted before it, else (with no times) the latest.
"""

from nodewise.domain import states
from nodewise.domain.engine import Engine
from nodewise.domain.sql import is_in, literal

IDENTITY_COLUMNS = (
    "cluster, job_id, job_id_raw, family_id, state, submitted_at, started_at, ended_at, elapsed_s"
)
# Array tasks that have not started share one record: `117_[1-10%2]`.
_IS_RANGE = "contains(job_id, '_[')"
_TASK_TEXT = r"regexp_extract(job_id, '_\[?([0-9][0-9,:-]*)', 1)"
_FIRST_TASK = r"TRY_CAST(regexp_extract(job_id, '_\[?([0-9]+)', 1) AS BIGINT)"


def related(engine: Engine, stored: str, incoming: str) -> str:
    """Returns a query for the stored rows that the incoming ones may repeat or supersede."""
    span = engine.row(f"""
        SELECT min(submitted_at) AS first, max(submitted_at) AS last,
            bool_or(submitted_at IS NULL) AS undated FROM {incoming}""")
    if not span["undated"]:
        stored = f"""(SELECT * FROM {stored} WHERE submitted_at IS NULL
            OR submitted_at BETWEEN {literal(span["first"])} AND {literal(span["last"])})"""
    return f"""
        SELECT * FROM {stored}
        WHERE job_id IN (SELECT job_id FROM {incoming})
            OR job_id_raw IN (SELECT coalesce(job_id_raw, job_id) FROM {incoming})
            OR job_id IN (SELECT job_id_raw FROM {incoming})
            OR ({_IS_RANGE} AND family_id IN (SELECT family_id FROM {incoming}))
            OR family_id IN (SELECT family_id FROM {incoming} WHERE {_IS_RANGE})"""


def keyed(engine: Engine, records: str) -> tuple[str, str]:
    """Returns a relation that adds an attempt's key to `records`, and the key's columns."""
    lacks = engine.row(f"""
        SELECT bool_or(job_id_raw IS NULL) AND bool_or(job_id_raw <> job_id) AS raw,
            bool_or(submitted_at IS NULL) AS submit FROM {records}""")
    borrowed = "NULL"
    if lacks["raw"]:
        borrowed = "borrowed"
        records = f"{records} LEFT JOIN ({_borrowed_raw_ids(records)}) USING (_row)"
    # Without any time, an attempt that was requeued must still differ from the one after it.
    records = f"""(
        SELECT *, CASE WHEN {_IS_RANGE} THEN job_id
                       ELSE coalesce(job_id_raw, {borrowed}, job_id) END AS _id,
            CASE WHEN submitted_at IS NOT NULL THEN 3 WHEN started_at IS NOT NULL THEN 2
                 WHEN ended_at IS NOT NULL THEN 1 ELSE 0 END AS _clock,
            coalesce(epoch_us(coalesce(submitted_at, started_at, ended_at)),
                CASE WHEN {is_in("state", states.CONTINUED)}
                     THEN -1 - CAST(coalesce(elapsed_s, 0) AS BIGINT) ELSE 0 END) AS _time
        FROM {records})"""
    if lacks["submit"]:
        records = f"""(
            SELECT * EXCLUDE (anchor) REPLACE (coalesce(anchor._clock, _clock) AS _clock,
                                               coalesce(anchor._time, _time) AS _time)
            FROM {records} LEFT JOIN ({_anchors(records)}) USING (_row))"""
    return records, "cluster, _id, _clock, _time"


def superseded(records: str) -> str:
    """Returns a query for the `_row` of each pending range that later records have overtaken."""
    holds_task = """list_bool_or(list_transform(string_split(waiting.tasks, ','), lambda part:
        other.first BETWEEN TRY_CAST(regexp_extract(part, '^[0-9]+') AS BIGINT)
            AND TRY_CAST(regexp_extract(part, '^(?:[0-9]+-)?([0-9]+)', 1) AS BIGINT)))"""
    return f"""
        WITH waiting AS (
            SELECT *, {_TASK_TEXT} AS tasks, {_FIRST_TASK} AS first FROM {records}
            WHERE {_IS_RANGE} AND {is_in("state", states.WAITING)}
        ), other AS (
            SELECT *, {_FIRST_TASK} AS first, {_IS_RANGE} AS is_range FROM {records}
            WHERE family_id IN (SELECT family_id FROM waiting)
        )
        SELECT DISTINCT waiting._row FROM waiting JOIN other USING (cluster, family_id)
        WHERE other.job_id <> waiting.job_id
            AND coalesce(other.submitted_at = waiting.submitted_at, TRUE)
            AND {holds_task}
            AND (NOT other.is_range OR (other.first, other._progress, other.job_id)
                                     > (waiting.first, waiting._progress, waiting.job_id))"""


def _borrowed_raw_ids(records: str) -> str:
    return f"""
        SELECT bare._row, arg_max(whole.job_id_raw,
            (coalesce(whole.started_at = bare.started_at, FALSE),
             coalesce(epoch_us(whole.submitted_at), 0), whole.job_id_raw)) AS borrowed
        FROM {records} bare JOIN {records} whole USING (cluster, job_id)
        WHERE bare.job_id_raw IS NULL AND whole.job_id_raw IS NOT NULL
            AND coalesce(whole.submitted_at = bare.submitted_at, TRUE)
        GROUP BY bare._row"""


def _anchors(records: str) -> str:
    """Returns, for each record without a submit time, the best-dated record of its attempt."""
    return f"""
        SELECT loose._row, arg_max({{'_clock': firm._clock, '_time': firm._time}},
            (coalesce(firm.started_at = loose.started_at, firm.ended_at = loose.ended_at, FALSE),
             firm._clock, firm._time)) AS anchor
        FROM (SELECT * FROM {records} WHERE _clock < 3) loose
        JOIN {records} firm USING (cluster, _id)
        WHERE firm._clock > loose._clock
            AND coalesce(firm.started_at = loose.started_at, firm.ended_at = loose.ended_at,
                         firm._time <= loose._time OR loose._clock = 0)
            AND (loose._time >= 0 OR loose._clock > 0 OR firm.state = loose.state)
        GROUP BY loose._row"""
