"""Fills in the columns of a job that follow from its others."""

from nodewise.domain import states
from nodewise.domain.jobs import FINISHED_PHASE, PHASE_STEP
from nodewise.domain.sql import is_in, seconds
from nodewise.store.merge import names_where

_FINISHED = is_in("state", states.FINISHED)
_ACTIVE = is_in("state", states.ACTIVE)
_TIMES = ("started_at", "ended_at", "elapsed_s")


def _shifted(timestamp: str, sign: str) -> str:
    return f"make_timestamptz(epoch_us({timestamp}) {sign} CAST(elapsed_s * 1e6 AS BIGINT))"


def completed_record(rows: str, last_seen: str) -> str:
    """Returns a query that completes jobs as one source gave them.

    Args:
        rows: A relation with the table's columns.
        last_seen: SQL for the latest time in the source, when it last saw its unfinished jobs.
    """
    inferred = {
        "job_id": "job_id IS NULL",
        "state": "state IS NULL",
        "family_id": "family_id IS NULL AND job_id IS NULL",
        "node_count": "node_count IS NULL AND len(nodes) > 0",
    }
    return with_times(f"""(
        SELECT * REPLACE (
            coalesce(job_id, job_id_raw) AS job_id,
            coalesce(state, 'UNKNOWN') AS state,
            coalesce(family_id, CASE WHEN contains(job_id, '_') OR contains(job_id, '+')
                THEN nullif(regexp_extract(job_id, '^([0-9]+)[_+][0-9[]', 1), '') END,
                job_id, job_id_raw) AS family_id,
            coalesce(node_count, nullif(len(nodes), 0)) AS node_count,
            CASE WHEN len(measured) > 0 THEN list_sort(measured) END AS measured,
            coalesce(observed_at, CASE
                WHEN {_ACTIVE} THEN coalesce({_shifted("started_at", "+")}, {last_seen})
                WHEN {is_in("state", states.WAITING)} THEN {last_seen}
                ELSE coalesce(ended_at, {_shifted("started_at", "+")}, started_at, submitted_at)
                END) AS observed_at,
            {names_where(inferred, "assumed")} AS assumed)
        FROM {rows})""")


def with_times(rows: str) -> str:
    """Returns a query that derives a missing start, end or elapsed time from the other two."""
    until = f"coalesce(ended_at, CASE WHEN {_ACTIVE} THEN observed_at END)"
    derived = {
        "started_at": f"CASE WHEN elapsed_s > 0 THEN {_shifted('ended_at', '-')} END",
        "ended_at": f"CASE WHEN {_FINISHED} THEN {_shifted('started_at', '+')} END",
        "elapsed_s": f"""CASE WHEN {until} >= started_at
            THEN {seconds(until)} - {seconds("started_at")} END""",
    }
    gaps = {name: f"{name} IS NULL AND ({value}) IS NOT NULL" for name, value in derived.items()}
    filled = ", ".join(f"coalesce({name}, {value}) AS {name}" for name, value in derived.items())
    return f"SELECT * REPLACE ({filled}, {names_where(gaps, 'assumed')} AS assumed) FROM {rows}"


def without_derived_times(records: str) -> str:
    """Returns a query that forgets derived times before a merge, which derives them afresh.

    Once any record says that the attempt has finished, the elapsed time that an earlier one saw
    while it was waiting or running is out of date, and is forgotten too.
    """
    finished = FINISHED_PHASE * PHASE_STEP
    outdated = f"""max(_progress) OVER (PARTITION BY _group) >= {finished}
        AND coalesce(_inherited['elapsed_s'], _progress) BETWEEN {PHASE_STEP} AND {finished - 1}"""
    forget = {name: f"list_contains(assumed, '{name}')" for name in _TIMES}
    forget["elapsed_s"] += f" OR ({outdated})"
    kept = ", ".join(
        f"CASE WHEN {test} THEN NULL ELSE {name} END AS {name}" for name, test in forget.items()
    )
    return f"SELECT * REPLACE ({kept}) FROM {records}"
