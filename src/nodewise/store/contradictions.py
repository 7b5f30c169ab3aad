"""Finds the records that disagree about a finished attempt, and lets the last one prevail."""

from dataclasses import dataclass
from typing import Any

from nodewise.domain import states
from nodewise.domain.jobs import FINISHED_PHASE, PHASE_STEP
from nodewise.domain.sql import is_in, seconds
from nodewise.query.engine import Engine

# What every source must agree on once a job has ended, and by how much it may differ. Sources
# round and spell the other columns in their own ways.
_LEEWAY: dict[str, float | None] = {
    "user_name": None, "state": None, "gpus": 0.01, "started_at": 60, "ended_at": 60,
    "elapsed_s": 120, "cpus": 0.01, "node_count": 0, "nodes": None, "account": None,
    "partition_name": None,
}  # fmt: skip
_TIMES = ("started_at", "ended_at", "elapsed_s")
_OUTCOME = ("exit_code", "exit_signal", "step_exit_code", "step_exit_signal", "cancelled_by_root")
_FINISHED_FROM = FINISHED_PHASE * PHASE_STEP


@dataclass(frozen=True)
class Contradiction:
    """How many attempts are contradicted, and how the first is.

    `values` and `origins` are the earlier record's and the later one's. An origin is the number of
    a file, or -1 for the workspace.
    """

    jobs: int
    job_id: str
    column: str
    values: tuple[Any, Any]
    origins: tuple[int, int]


def settled(engine: Engine, records: str, *, replace: bool) -> tuple[str, Contradiction | None]:
    """Returns `records` such that a merge keeps the last word, and what that overturns.

    `records` has the stored columns, `_group`, `_row`, `_origin` and `_yields`. `replace` also
    overturns a record that was observed after its job's end, as a correction is.
    """
    stated = ", ".join(f"{_stated(name)} AS {name}" for name in _LEEWAY)
    differs = {name: _differs(name, leeway) for name, leeway in _LEEWAY.items()}
    first = " ".join(
        f"""WHEN {test} THEN [{name!r}, CAST(own.{name} AS VARCHAR),
            CAST(last.{name} AS VARCHAR)]"""
        for name, test in differs.items()
    )
    overturned = engine.keep(f"""
        WITH finished AS MATERIALIZED (
            SELECT _group, _row, _origin, _progress, job_id, {stated},
                started_at IS NOT NULL AS has_start,
                coalesce(ended_at IS NOT NULL OR elapsed_s IS NOT NULL, FALSE) AS has_end,
                coalesce(observed_at > INTERVAL 1 MINUTE
                    + greatest(submitted_at, started_at, ended_at), observed_at IS NOT NULL)
                    AS is_correction
            FROM (SELECT * REPLACE (list_sort(nodes) AS nodes) FROM {records}) records
            WHERE _progress >= {_FINISHED_FROM})
        SELECT own._row, own.job_id, [own._origin, last._origin] AS origins,
            CASE {first} END AS difference, last.has_start, last.has_end,
            {" OR ".join(differs[name] for name in _TIMES)} AS in_time,
            {differs["state"]} AS in_state,
            last.is_correction AND last._progress > own._progress AS is_corrected
        FROM finished own JOIN (
            FROM finished QUALIFY _row = max(_row) OVER (PARTITION BY _group)) last USING (_group)
        WHERE difference IS NOT NULL
            AND ({replace} OR NOT (own.is_correction AND own._progress > last._progress))""")
    found = engine.row(f"""
        SELECT count(DISTINCT job_id) FILTER (NOT is_corrected) AS jobs, count(*) AS records,
            min((job_id, difference, origins)) FILTER (NOT is_corrected) AS first
        FROM {overturned}""")
    if found["records"]:
        forgotten = {
            "started_at": "in_time AND has_start",
            "ended_at": "in_time AND has_end",
            "elapsed_s": "in_time",
            **dict.fromkeys(_OUTCOME, "in_state"),
        }
        kept = ", ".join(
            f"CASE WHEN {test} THEN NULL ELSE {name} END AS {name}"
            for name, test in forgotten.items()
        )
        records = f"""(
            SELECT own.* REPLACE ({kept}, _yields OR difference IS NOT NULL AS _yields)
            FROM {records} own LEFT JOIN {overturned} USING (_row))"""
    if not found["jobs"]:
        return _yielding(records), None
    job_id, (column, *values), origins = found["first"]
    return _yielding(records), Contradiction(
        found["jobs"], job_id, column, tuple(values), tuple(origins)
    )


def _stated(name: str) -> str:
    """A value that was inferred, or that was seen before the end, contradicts nothing."""
    # Slurm rewrites the state of an attempt that is requeued after its end.
    is_final = f"NOT {is_in('state', states.CONTINUED)}" if name == "state" else "TRUE"
    # DELETED says only that the real end is unknown.
    is_final += " AND state <> 'DELETED'" * (name in ("state", "ended_at", "elapsed_s"))
    return f"""CASE WHEN list_contains(list_concat(assumed, measured), '{name}') IS NOT TRUE
        AND coalesce(_inherited['{name}'], _progress) >= {_FINISHED_FROM} AND {is_final}
        THEN records.{name} END"""


def _differs(name: str, leeway: float | None) -> str:
    own, last = f"own.{name}", f"last.{name}"
    if leeway is None:
        return f"coalesce({own} <> {last}, FALSE)"
    if name.endswith("_at"):
        own, last = seconds(own), seconds(last)
    return f"coalesce(abs({own} - {last}) > {leeway}, FALSE)"


def _yielding(records: str) -> str:
    """A record that yields counts as the earliest of its phase, and so only fills gaps."""
    earliest = f"_progress // {PHASE_STEP} * {PHASE_STEP}"
    inherited = f"""map_from_entries(list_transform(map_entries(_inherited),
        lambda entry: (entry.key, least(entry.value, {earliest}))))"""
    return f"""(SELECT * REPLACE (CASE WHEN _yields THEN {earliest} ELSE _progress END AS _progress,
        CASE WHEN _yields THEN {inherited} ELSE _inherited END AS _inherited) FROM {records})"""
