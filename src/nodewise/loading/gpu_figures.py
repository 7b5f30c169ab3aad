"""Keeps stored telemetry and the jobs' GPU figures in step, when either of them changes."""

from collections.abc import Mapping

from nodewise.domain.jobs import JOBS, PHASE_STEP
from nodewise.domain.nodes import IS_FROM_GAUGE
from nodewise.domain.sql import literal
from nodewise.domain.tables import epoch_or_zero
from nodewise.domain.telemetry import INTERVAL_S
from nodewise.domain.units import count
from nodewise.sources.gpu.usage.jobs import FIGURES, job_figures
from nodewise.sources.gpu.usage.origins import has_origin, origins_in, superseded
from nodewise.store.merge import names_where, stored_types
from nodewise.store.transaction import Transaction, is_among

_USAGE = ("node_usage", "job_usage")

_SAME = "IS NOT DISTINCT FROM"


def withdraw_misread_samples(change: Transaction, incoming: Mapping[str, str]) -> list[str]:
    """Removes what incoming samples gave when their times were read otherwise; returns notes."""
    usage = [incoming[table] for table in _USAGE if table in incoming]
    if not usage or not (new := change.engine.rows(origins_in(*usage))):
        return []
    stored = change.engine.rows(origins_in(*map(change.rows, _USAGE)))
    notes = []
    for cluster in sorted({row["cluster"] for row in new}):
        before, now = (
            [row["origin"] for row in rows if row["cluster"] == cluster] for rows in (stored, new)
        )
        if misread := superseded(before, now):
            _withdraw(change, f"cluster = {literal(cluster)} AND {has_origin(misread)}")
            notes.append(
                f"{count(len(misread), 'file')} of samples had been loaded with other times, and "
                "that reading is now gone. Load again any other samples of the same nodes or jobs "
                "from those times."
            )
    return notes


def refigure_jobs(change: Transaction, attempts: str) -> None:
    """Sets the GPU figures of some attempts to what their stored intervals say, or to unknown.

    A figure from Jobstats stays, and so does one from Slurm that the intervals have none for.

    `attempts` is a relation with their `cluster`, `job_id` and `submitted_at`.
    """
    same = """job.cluster = other.cluster AND job.job_id = other.job_id
        AND job.submitted_at IS NOT DISTINCT FROM other.submitted_at"""
    jobs = change.engine.keep(f"""
        SELECT *, row_number() OVER () AS attempt, epoch_ms(started_at) AS origin_ms,
            epoch_ms(coalesce(ended_at, observed_at)) AS end_ms
        FROM {change.rows("jobs")} job SEMI JOIN {attempts} other ON {same}""")
    intervals = f"""(SELECT attempt, other.* FROM {jobs} job
        JOIN {change.rows("job_usage")} other ON {same} AND other.started_at >= job.started_at
            AND coalesce(other.started_at < job.ended_at, TRUE))"""
    joined = f"{jobs} job LEFT JOIN {job_figures(intervals, jobs)} new USING (attempt)"
    made = change.engine.keep(_with_figures(joined))
    if change.delete("jobs", is_among(jobs)):
        change.upsert("jobs", made)


def _withdraw(change: Transaction, condition: str) -> None:
    attempts = change.engine.keep(f"""SELECT DISTINCT cluster, job_id, submitted_at
        FROM {change.rows("job_usage")} WHERE {condition}""")
    change.delete(
        "node_events",
        f"""{IS_FROM_GAUGE} AND (cluster, node, epoch_ms(started_at) // {INTERVAL_S * 1000}) IN (
            SELECT (cluster, node, epoch_ms(started_at) // {INTERVAL_S * 1000})
            FROM {change.rows("node_usage")} WHERE {condition})""",
    )
    for table in _USAGE:
        change.delete(table, condition)
    refigure_jobs(change, attempts)


def _with_figures(joined: str) -> str:
    """Returns a query for the stored columns of each `job`, with the figures in `new`."""
    values = {name: f"job.{name}" for name in stored_types(JOBS)}
    is_measured, progress = {}, []
    for name in FIGURES:
        was_measured = f"coalesce(list_contains(job.measured, '{name}'), FALSE)"
        # Samples give their figures in a record without a state, and Jobstats in the job's own.
        is_stateless = f"coalesce(job._inherited['{name}'], job._progress) < {PHASE_STEP}"
        replaced = f"CASE WHEN {was_measured} THEN {is_stateless} ELSE new.{name} IS NOT NULL END"
        values[name] = f"CASE WHEN {replaced} THEN new.{name} ELSE job.{name} END"
        is_measured[name] = f"CASE WHEN {replaced} THEN new.{name} NOT NULL ELSE {was_measured} END"
        progress.append(f"""{{'key': '{name}', 'value': CASE
            WHEN NOT {replaced} THEN job._inherited['{name}']
            WHEN new.{name} IS NOT NULL THEN {epoch_or_zero("new.observed_at")} END}}""")
    others = f"NOT IN ({', '.join(map(literal, FIGURES))})"
    values["measured"] = names_where(
        is_measured, f"list_filter(job.measured, lambda name: name {others})"
    )
    values["_inherited"] = f"""map_from_entries(list_concat(
        list_filter(map_entries(job._inherited), lambda entry: entry.key {others}),
        list_filter([{", ".join(progress)}], lambda entry: entry.value IS NOT NULL)))"""
    columns = (f"CAST({values[n]} AS {kind}) AS {n}" for n, kind in stored_types(JOBS).items())
    return f"SELECT {', '.join(columns)} FROM {joined}"


def follow_jobs(change: Transaction, former: str) -> None:
    """Files each interval of some attempts under the one that was then running, or drops it.

    `former` is a query for the `cluster`, `job_id` and `submitted_at` that the attempts had.
    """
    engine = change.engine
    if change.is_empty("job_usage") or not engine.value(f"SELECT 1 FROM ({former}) LIMIT 1"):
        return
    usage = engine.keep(f"""
        FROM {change.rows("job_usage")} usage SEMI JOIN ({former}) was
        ON usage.cluster = was.cluster AND usage.job_id = was.job_id
            AND usage.submitted_at {_SAME} was.submitted_at""")
    # A minute's leeway, for times that have gained their seconds.
    placed = engine.keep(f"""
        SELECT usage.* REPLACE (job.job_id AS job_id, job.submitted_at AS submitted_at)
        FROM {usage} usage LEFT JOIN (
            SELECT cluster, job_id, submitted_at, started_at, ended_at,
                unnest(list_distinct([job_id, job_id_raw])) AS either_id
            FROM {change.rows("jobs")} WHERE job_id IN (SELECT job_id FROM {usage})
                OR job_id_raw IN (SELECT job_id FROM {usage})) job
        ON job.cluster = usage.cluster AND either_id = usage.job_id
            AND usage.started_at + INTERVAL 1 MINUTE > job.started_at
            AND coalesce(usage.started_at < job.ended_at, TRUE)
        QUALIFY NOT (job.job_id {_SAME} usage.job_id
                     AND job.submitted_at {_SAME} usage.submitted_at)
            AND 1 = row_number() OVER (PARTITION BY filename, file_row_number
                ORDER BY job.started_at <= usage.started_at DESC, job.started_at DESC)""")
    if change.delete("job_usage", is_among(placed)):
        change.upsert("job_usage", engine.keep(f"FROM {placed} WHERE job_id IS NOT NULL"))
