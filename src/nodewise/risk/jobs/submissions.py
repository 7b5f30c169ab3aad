"""Jobs as the model sees them: what was asked for and when, then how and when it ended."""

from nodewise.domain import states
from nodewise.domain.scope import Scope
from nodewise.domain.sql import is_in, literal

# What a submission states, with its SQL type.
REQUEST = {
    "cluster": "VARCHAR",
    "job_id": "VARCHAR",
    "family_id": "VARCHAR",
    "user_name": "VARCHAR",
    "job_name": "VARCHAR",
    "partition_name": "VARCHAR",
    "task_role": "VARCHAR",
    "gpu_model": "VARCHAR",
    "gpus": "DOUBLE",
    "cpus": "DOUBLE",
    "mem_bytes": "DOUBLE",
    "node_count": "DOUBLE",
    "time_limit_s": "DOUBLE",
    "submit_s": "BIGINT",
}
# What is learnt later. `end_s` is null until the job ends, and stays so if the source omits it.
OUTCOME = {
    "job_id_raw": "VARCHAR",
    "submitted_at": "TIMESTAMPTZ",
    "started_at": "TIMESTAMPTZ",
    "state": "VARCHAR",
    "label": "INTEGER",
    "end_s": "BIGINT",
    "run_s": "DOUBLE",
    "held_gpus": "DOUBLE",
}


def whole_seconds(timestamp: str) -> str:
    """Returns an expression for a timestamp as whole seconds since 1970."""
    return f"CAST(floor(epoch_us({timestamp}) / 1e6) AS BIGINT)"


def submissions(scope: Scope, *, with_undated: bool = False) -> str:
    """Returns a relation with the `REQUEST` and `OUTCOME` of the selected clusters' jobs.

    It holds nothing that happened after the selection's end. Without a submit time, all the jobs
    of a family count as submitted at its first start, so that a missing start tells nothing.

    Args:
        scope: Its clusters and the end of its window apply.
        with_undated: Keep the jobs that even so have no time, with a null `submit_s`.
    """
    until = scope.window[1]
    jobs = f"(SELECT * FROM jobs WHERE {scope.in_cluster})"
    moment, source = "submitted_at", f"{jobs} j"
    if scope.engine.rows(f"SELECT 1 AS found FROM {jobs} j WHERE submitted_at IS NULL LIMIT 1"):
        moment = "coalesce(submitted_at, first_start)"
        source += f""" LEFT JOIN (
            SELECT cluster AS in_cluster, family_id AS in_family, min(started_at) AS first_start
            FROM {jobs} j WHERE submitted_at IS NULL GROUP BY cluster, family_id) f
            ON cluster = in_cluster AND family_id = in_family"""
    over = is_in("state", states.FINISHED)
    kept = "TRUE" if with_undated else f"{moment} IS NOT NULL"
    if until:
        over += f" AND ended_at < {literal(until)}"
        kept = f"{moment} < {literal(until)}"
    return f"""(
        SELECT cluster, job_id, family_id, user_name, job_name, partition_name, task_role,
            gpu_model_requested AS gpu_model,
            coalesce(gpus_requested, {_stated("gpus")}, 0) AS gpus,
            nullif(coalesce(cpus_requested, {_stated("cpus")}), 0) AS cpus,
            CAST(nullif(coalesce(mem_requested_bytes, {_stated("mem_bytes")}), 0) AS DOUBLE)
                AS mem_bytes,
            CAST(greatest(coalesce({_stated("node_count")}, 1), 1) AS DOUBLE) AS node_count,
            time_limit_s, {whole_seconds(moment)} AS submit_s,
            job_id_raw, submitted_at, started_at,
            CASE WHEN {over} THEN state END AS state,
            CASE WHEN {over} THEN {states.LABEL_SQL} END AS label,
            CASE WHEN {over} AND ended_at IS NOT NULL
                THEN {whole_seconds(f"greatest(ended_at, {moment})")} END AS end_s,
            CASE WHEN {over} THEN elapsed_s END AS run_s, gpus AS held_gpus
        FROM {source} WHERE {kept})"""


def latest_submissions(scope: Scope, most: int) -> str:
    """Returns about the latest `most` of `submissions`, for work that must stay quick."""
    jobs = submissions(scope)
    oldest = scope.engine.value(f"""
        SELECT min(submit_s) FROM (SELECT submit_s FROM {jobs} s
                                   ORDER BY submit_s DESC LIMIT {most}) latest""")
    return f"(SELECT * FROM {jobs} s WHERE submit_s >= {oldest or 0})"


def _stated(column: str) -> str:
    """An allocation stands in for the request, unless it was inferred from how the job ran."""
    return f"CASE WHEN NOT coalesce(array_contains(assumed, '{column}'), FALSE) THEN {column} END"
