"""Keeps telemetry with its attempt when the attempt gains a submit time or a displayed id."""

from nodewise.domain.engine import Engine
from nodewise.store.span import within_span
from nodewise.store.transaction import Transaction


def follow_jobs(engine: Engine, change: Transaction, incoming: str) -> None:
    """Files intervals of `job_usage` anew, once the jobs in `incoming` have been merged."""
    _follow_submit_times(engine, change)
    _follow_displayed_ids(engine, change, incoming)


def _follow_submit_times(engine: Engine, change: Transaction) -> None:
    """An interval that has no submit time is of the attempt that was then running."""
    undated = f"(FROM {change.rows('job_usage')} WHERE submitted_at IS NULL)"
    if not engine.value(f"SELECT 1 FROM {undated} LIMIT 1"):
        return
    dated = f"""
        SELECT usage.* REPLACE (job.job_id AS job_id, job.submitted_at AS submitted_at)
        FROM {undated} usage JOIN (
            SELECT cluster, job_id, submitted_at, started_at, ended_at,
                unnest(list_distinct([job_id, job_id_raw])) AS either_id
            FROM {change.rows("jobs")}) job
        ON job.cluster = usage.cluster AND either_id = usage.job_id
            AND usage.started_at >= job.started_at
            AND coalesce(usage.started_at < job.ended_at, TRUE)
        QUALIFY (job.submitted_at IS NOT NULL OR job.job_id <> usage.job_id)
            AND 1 = row_number() OVER (
                PARTITION BY filename, file_row_number
                ORDER BY job.started_at DESC, job.submitted_at)"""
    _refile(engine, change, dated)


def _follow_displayed_ids(engine: Engine, change: Transaction, incoming: str) -> None:
    """An array's task that was known only by its raw id has its intervals under that."""
    tasks = f"(FROM {incoming} WHERE job_id <> job_id_raw AND state <> 'PENDING')"
    if not engine.value(f"SELECT 1 FROM {tasks} LIMIT 1"):
        return
    usage, jobs = (
        within_span(engine, change.rows(table), tasks, "submitted_at")
        for table in ("job_usage", "jobs")
    )
    renamed = f"""
        SELECT usage.* REPLACE (job.job_id AS job_id) FROM {usage} usage JOIN {jobs} job
            ON job.cluster = usage.cluster AND job.job_id_raw = usage.job_id
                AND job.submitted_at = usage.submitted_at
        WHERE job.job_id <> job.job_id_raw"""
    _refile(engine, change, renamed)


def _refile(engine: Engine, change: Transaction, intervals: str) -> None:
    """Stores a query's intervals in the place of the rows that they were made from."""
    moved = engine.keep(intervals)
    if engine.value(f"SELECT count(*) FROM {moved}"):
        places = f"SELECT (filename, file_row_number) FROM {moved}"
        change.delete("job_usage", f"(filename, file_row_number) IN ({places})")
        change.upsert("job_usage", moved)
