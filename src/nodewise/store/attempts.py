"""Decides which records describe the same attempt of a job.

An attempt is its cluster, raw id and submit time. A record without the raw id borrows it. `runs`
mends the times that a source blurred or clipped, and `undated` places the records that lack the
submit time.
"""

from collections.abc import Collection
from datetime import timedelta

from nodewise.domain import states
from nodewise.domain.jobs import STATED_USER
from nodewise.domain.sql import is_in
from nodewise.query.engine import Engine
from nodewise.store import runs, undated
from nodewise.store.span import within_span

IDENTITY_COLUMNS = (
    f"cluster, job_id, job_id_raw, family_id, {STATED_USER} AS user_name, state, submitted_at, "
    "started_at, ended_at, elapsed_s, observed_at, nodes, assumed"
)
# The repeated autumn hour, and dropped seconds.
_BLUR = timedelta(hours=1, minutes=1)
_HAS_ONLY_RAW_ID = "list_contains(assumed, 'job_id')"
_LACKS_RAW_ID = "(job_id_raw IS NULL AND job_id <> family_id)"
# Array tasks that have not started share one record: `117_[1-10%2]`.
_IS_RANGE = "contains(job_id, '_[')"
_TASK_TEXT = r"regexp_extract(job_id, '_\[?([0-9][0-9,:-]*)', 1)"
_FIRST_TASK = r"TRY_CAST(regexp_extract(job_id, '_\[?([0-9]+)', 1) AS BIGINT)"


def related(engine: Engine, stored: str, incoming: str) -> str:
    """Returns a query for the stored rows that the incoming ones may repeat or supersede."""
    near = within_span(engine, stored, incoming, "submitted_at", _BLUR)
    return f"""
        SELECT * FROM {near}
        WHERE job_id IN (SELECT job_id FROM {incoming})
            OR job_id_raw IN (SELECT coalesce(job_id_raw, job_id) FROM {incoming})
            OR job_id IN (SELECT job_id_raw FROM {incoming})
            OR ({_IS_RANGE} AND family_id IN (SELECT family_id FROM {incoming}))
            OR family_id IN (SELECT family_id FROM {incoming} WHERE {_IS_RANGE})
            OR ({_LACKS_RAW_ID}
                AND ended_at IN (SELECT ended_at FROM {incoming} WHERE {_HAS_ONLY_RAW_ID}))
            OR ({_HAS_ONLY_RAW_ID}
                AND ended_at IN (SELECT ended_at FROM {incoming} WHERE {_LACKS_RAW_ID}))"""


def members(engine: Engine, records: str, zones: Collection[str]) -> str | None:
    """Returns a query for the records that must be merged or mended, if there can be any.

    It gives the `_row` and `_group` of each, and the columns of `runs.MENDS`.
    """
    lacks = engine.row(f"""
        SELECT bool_or(job_id_raw IS NULL) AND bool_or(job_id_raw <> job_id) AS raw,
            bool_or({_LACKS_RAW_ID}) AND bool_or({_HAS_ONLY_RAW_ID}) AS link FROM {records}""")
    if lacks["raw"]:
        records = _with_borrowed_raw_ids(records)
    if lacks["link"]:
        records = _with_matched_raw_ids(records)
    own_id = f"CASE WHEN {_IS_RANGE} THEN job_id ELSE coalesce(job_id_raw, job_id) END"
    pool = engine.keep(f"""
        WITH ids AS MATERIALIZED (SELECT _row, hash(cluster, {own_id}) AS id FROM {records})
        SELECT *, {own_id} AS _id FROM {records} WHERE _row IN (
            SELECT _row FROM ids WHERE id IN (
                SELECT id FROM ids GROUP BY id HAVING count(*) > 1 AND max(_row) >= 0))""")
    if not engine.value(f"SELECT count(*) FROM {pool}"):
        return None
    keyed = f"(SELECT *, {undated.WHEN} AS _when FROM {runs.mended(engine, pool, zones)})"
    if engine.value(f"SELECT bool_or(submitted_at IS NULL) FROM {keyed}"):
        keyed = undated.placed(engine, keyed)
    return f"""
        SELECT _row, max(_row) OVER same AS _group, {runs.MENDS} FROM {keyed}
        WINDOW same AS (PARTITION BY cluster, _id, _when)
        QUALIFY count(*) OVER same > 1 OR _mended"""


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


def is_of_jobs(engine: Engine, jobs: str, which: str = "TRUE") -> str:
    """Returns a condition that a row, of jobs or their telemetry, is of the chosen attempts."""
    chosen = engine.keep(f"""SELECT cluster AS its_cluster, job_id AS its_id,
        submitted_at AS its_time FROM {jobs} WHERE {which}""")
    return f"""EXISTS (FROM {chosen} WHERE its_cluster = cluster AND its_id = job_id
        AND its_time IS NOT DISTINCT FROM submitted_at)"""


def _with_borrowed_raw_ids(records: str) -> str:
    """A displayed id that was reused has several raw ids: the times choose, or else the latest."""
    bare = f"(FROM {records} WHERE job_id_raw IS NULL)"
    lenders = f"""(FROM {records} SEMI JOIN {bare} USING (cluster, job_id)
        WHERE job_id_raw IS NOT NULL)"""
    latest = "arg_max(job_id_raw, (coalesce(epoch_us(submitted_at), 0), job_id_raw))"
    keys = [f"cluster, job_id{time}" for time in (", submitted_at", ", started_at", "")]
    joins = " ".join(
        f"LEFT JOIN (SELECT {key}, {latest} AS lent_{n} FROM {lenders} GROUP BY ALL) USING ({key})"
        for n, key in enumerate(keys)
    )
    return f"""(
        SELECT own.* REPLACE (coalesce(job_id_raw, lent_0, lent_1, lent_2) AS job_id_raw)
        FROM {records} own {joins})"""


def _with_matched_raw_ids(records: str) -> str:
    """Pairs tasks known only by displayed id with those known only by raw id, one to one."""
    run = "cluster, user_name, state, submitted_at, started_at, ended_at"
    same = " AND ".join(f"task.{it} IS NOT DISTINCT FROM raw.{it}" for it in run.split(", "))

    def ranked(which: str, order: str) -> str:
        return f"""(
            SELECT *, row_number() OVER (PARTITION BY {run} ORDER BY {order}, job_id) AS place
            FROM (SELECT DISTINCT {run}, job_id, family_id FROM {records}
                  WHERE {which} AND ended_at IS NOT NULL))"""

    # A raw id that a record already ties to a displayed one is taken.
    free = f"""{_HAS_ONLY_RAW_ID} AND (cluster, job_id) NOT IN (
        SELECT (cluster, job_id_raw) FROM {records}
        WHERE job_id_raw IS NOT NULL AND {_HAS_ONLY_RAW_ID} IS NOT TRUE)"""
    return f"""(
        SELECT own.* REPLACE (coalesce(job_id_raw, lent) AS job_id_raw)
        FROM {records} own LEFT JOIN (
            SELECT task.cluster, task.job_id, task.ended_at, min(raw.job_id) AS lent
            FROM {ranked(_LACKS_RAW_ID, _FIRST_TASK)} task
            JOIN {ranked(free, "TRY_CAST(job_id AS BIGINT)")} raw
                ON {same} AND task.place = raw.place
            WHERE TRY_CAST(raw.job_id AS BIGINT) >= TRY_CAST(task.family_id AS BIGINT)
            GROUP BY ALL) USING (cluster, job_id, ended_at))"""
