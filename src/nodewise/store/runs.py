"""Mends the times of records that share a job's id, so that each run is one attempt.

- A spreadsheet drops the seconds, and a wall clock repeats an hour each autumn. Such a record
  takes the times of its exact twin, and yields to it.
- `sacct -T` clips a run to the dump's window. Each piece takes the times of the whole.
- Some sources keep the first submit time for a requeued job. The later runs lose it, as it is not
  theirs, and go by their start.

A recurring job keeps its id for thousands of runs, so no step pairs all the records of an id.
"""

from collections.abc import Collection

from nodewise.domain import states
from nodewise.domain.sql import is_in, literal, seconds
from nodewise.query.engine import Engine

TIMES = ("submitted_at", "started_at", "ended_at")
MENDS = ", ".join(["_mended", "_yields", *(f"{it} AS _{it}" for it in (*TIMES, "elapsed_s"))])
_JOB = "cluster, _id"
_IS_FINISHED = is_in("state", states.FINISHED)
_DAYS_EDGES = "('00:00:00', '23:59:59')"
# The minutes by which twins may differ.
_MINUTES_APART = [-61, -60, -59, -1, 0, 1, 59, 60, 61]


def mended(engine: Engine, pool: str, zones: Collection[str]) -> str:
    """Returns the table `pool` with mended times, and with `_mended` and `_yields`.

    Its records have `_row`, `_id` and the columns that identify an attempt, and may have been
    written in any of the time `zones`.
    """
    rows = f"(SELECT *, FALSE AS _mended, FALSE AS _yields FROM {pool})"
    # Most ids have records that are plainly one run, or requeues that are plainly several.
    spread = " OR ".join(f"min({name}) < max({name})" for name in TIMES)
    near = " OR ".join(
        f"""abs(abs({seconds(name)} - lag({seconds(name)}) OVER (
            PARTITION BY {_JOB} ORDER BY {name})) - 1800) BETWEEN 1740 AND 1860"""
        for name in TIMES[:2]
    )
    doubtful = engine.keep(f"""SELECT DISTINCT {_JOB} FROM (
        FROM {pool} SEMI JOIN (SELECT {_JOB} FROM {pool} GROUP BY ALL HAVING {spread})
            USING ({_JOB}) QUALIFY {near})""")
    if not engine.value(f"SELECT count(*) FROM {doubtful}"):
        return rows
    for step in (_twins, _runs):
        mends = engine.keep(step(f"(FROM {rows} SEMI JOIN {doubtful} USING ({_JOB}))", zones))
        if engine.value(f"SELECT count(*) FROM {mends}"):
            changed = ", ".join(
                f"CASE WHEN mend._row IS NULL THEN own.{it} ELSE mend.{it} END AS {it}"
                for it in (*TIMES, "elapsed_s")
            )
            rows = engine.keep(f"""
                SELECT own.* REPLACE ({changed}, _mended OR mend._row IS NOT NULL AS _mended,
                    own._yields OR mend._yields IS TRUE AS _yields)
                FROM {rows} own LEFT JOIN {mends} mend USING (_row)""")
    return rows


def _twins(records: str, zones: Collection[str]) -> str:
    """Gives a record the times of a more exact one that is surely of the same run."""

    def agree(name: str) -> str:
        apart = f"abs({seconds(f'exact.{name}')} - {seconds(f'own.{name}')})"
        same_clock = " OR ".join(
            f"""abs(epoch(timezone({zone}, exact.{name}) - timezone({zone}, own.{name})))
                < own.blur"""
            for zone in map(literal, zones)
        )
        return f"""CASE WHEN coalesce({apart} < own.blur, TRUE) THEN TRUE
            WHEN abs({apart} - 3600) < own.blur THEN {same_clock or "FALSE"} ELSE FALSE END"""

    has_no_seconds = " AND ".join(
        f"(coalesce(epoch_us({it}) % 60000000, 0) = 0 OR list_contains(assumed, '{it}') IS TRUE)"
        for it in TIMES
    )
    ranked = f"""
        SELECT *, CASE WHEN {has_no_seconds} THEN 60 ELSE 1 END AS blur,
            unnest([epoch_us(started_at), epoch_us(submitted_at)]) // 60000000 AS minute,
            unnest(['start', 'submit']) AS anchor
        FROM (SELECT *, list(DISTINCT _origin) OVER (PARTITION BY {_JOB}, submitted_at, started_at)
                  AS origins FROM {records})"""
    taken = ", ".join(
        f"CASE WHEN own.{it} IS NOT NULL THEN coalesce(exact.{it}, own.{it}) END AS {it}"
        for it in TIMES
    )
    gaps = ", ".join(f"coalesce(epoch_us(exact.{it}) - epoch_us(own.{it}), 0)" for it in TIMES)
    # Readers take the repeated hour for its first pass, so a later time is the stated one. Of two
    # submit times for one start and end, the later is the requeue's.
    return f"""
        WITH ranked AS ({ranked})
        SELECT own._row, {taken}, own.elapsed_s, TRUE AS _yields
        FROM (SELECT * REPLACE (minute + unnest({_MINUTES_APART}) AS minute) FROM ranked) own
        JOIN ranked exact USING ({_JOB}, anchor, minute)
        WHERE coalesce(own.user_name = exact.user_name, TRUE)
            AND {agree("started_at")} AND {agree("ended_at")}
            AND CASE WHEN {agree("submitted_at")}
                THEN exact.blur < own.blur AND [{gaps}] <> [0, 0, 0]
                    -- A source that has both tells them apart.
                    OR exact.blur = own.blur AND [{gaps}] > [0, 0, 0]
                        AND NOT list_has_any(own.origins, exact.origins)
                ELSE exact.submitted_at > own.submitted_at AND exact.ended_at > exact.started_at
                    AND own.started_at IS NOT NULL AND own.ended_at IS NOT NULL END
            -- A job that waits may have been requeued within the minute.
            AND (own.started_at IS NOT NULL OR own.ended_at IS NOT NULL
                 OR exact.submitted_at > own.submitted_at
                 OR exact.submitted_at < own.submitted_at - INTERVAL 1 MINUTE)
        QUALIFY 1 = row_number() OVER (PARTITION BY own._row
            ORDER BY own.state = exact.state DESC, exact.blur, [{gaps}] DESC, exact._row)"""


def _runs(records: str, zones: Collection[str]) -> str:
    """Joins the pieces of a clipped run, and parts the runs that share a submit time."""

    def is_midnight(time: str) -> str:
        clocks = (f"strftime(timezone({literal(zone)}, {time}), '%H:%M:%S')" for zone in zones)
        return f"({' OR '.join(['FALSE', *(f'{it} IN {_DAYS_EDGES}' for it in clocks)])})"

    # By the minute, as a twin that has no submit time cannot give a record its seconds back.
    submission = f"{_JOB}, epoch_us(submitted_at) // 60000000"
    in_turn = f"PARTITION BY {submission} ORDER BY started_at, until, _row"
    return f"""
        WITH ran AS (
            SELECT *, {_IS_FINISHED} AS finished, coalesce(ended_at, observed_at) AS until,
                greatest({seconds("until")} - {seconds("started_at")} - elapsed_s, 0) AS paused_s
            FROM {records} WHERE submitted_at IS NOT NULL AND started_at IS NOT NULL
                AND list_contains(assumed, 'started_at') IS NOT TRUE AND state <> 'UNKNOWN'
        ), following AS (
            -- `before` is the latest and fullest of the earlier records.
            SELECT *, arg_max(struct_pack(state, finished, nodes, submitted_at, started_at,
                                          ended_at, until), (started_at, finished, until))
                OVER ({in_turn} ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
            FROM ran
        ), shortened AS (
            -- Several runs that are cut short at one moment show where a window ended.
            SELECT *, count(DISTINCT _id) FILTER (
                started_at = before.started_at AND until > before.until)
                OVER (PARTITION BY cluster, before.until) AS cut_alike
            FROM following
        ), judged AS (
            SELECT *, coalesce(before.nodes = nodes, TRUE) AND CASE
                    WHEN submitted_at <> before.submitted_at THEN FALSE
                    WHEN started_at = before.started_at THEN finished AND before.finished
                        AND state = before.state AND until > before.until
                        AND ({is_midnight("before.until")} OR cut_alike > 1
                             OR until - before.until <= INTERVAL 1 MINUTE)
                    WHEN before.finished AND state <> before.state THEN FALSE
                    WHEN started_at = before.ended_at THEN TRUE
                    WHEN before.finished AND started_at < before.until AND until <= before.until
                        THEN TRUE
                    ELSE {is_midnight("started_at")} AND (NOT before.finished
                        OR started_at < before.until OR {is_midnight("before.until")}) END
                    AS goes_on,
                goes_on IS NOT TRUE AND before.finished
                    -- A completed run of the very same length is that run, with other times.
                    AND (before.state <> 'COMPLETED'
                         OR until - started_at <> before.until - before.started_at)
                    AND started_at >= before.until AND started_at > before.started_at AS is_next
            FROM shortened
        ), numbered AS (
            SELECT *, count_if(is_next IS TRUE) OVER ({in_turn}) AS run FROM judged
        ), whole AS (
            SELECT *, bool_or(goes_on) OVER own AS is_clipped,
                min(started_at) OVER own AS first, max(until) OVER own AS last,
                max(paused_s) OVER own AS all_paused_s,
                run > 0 AND submitted_at <= min(started_at) OVER (PARTITION BY {submission})
                    AS is_borrowed
            FROM numbered WINDOW own AS (PARTITION BY {submission}, run))
        SELECT _row, CASE WHEN NOT is_borrowed THEN submitted_at END AS submitted_at,
            CASE WHEN is_clipped THEN first ELSE started_at END AS started_at,
            CASE WHEN is_clipped AND finished THEN last ELSE ended_at END AS ended_at,
            CASE WHEN is_clipped THEN {seconds("CASE WHEN finished THEN last ELSE until END")}
                - {seconds("first")} - all_paused_s ELSE elapsed_s END AS elapsed_s,
            FALSE AS _yields
        FROM whole WHERE is_clipped OR is_borrowed"""
