"""Jobs as the model sees them: what was asked for and when, then how and when it ended."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any

from nodewise.domain import states
from nodewise.domain.sql import is_in, literal, seconds
from nodewise.domain.units import DAY_S
from nodewise.query import facts
from nodewise.query.engine import Engine
from nodewise.query.scope import Scope
from nodewise.risk.cutoff import start_of_latest

# What a submission states.
REQUEST = (
    "cluster", "job_id", "family_id", "user_name", "job_name", "partition_name", "task_role",
    "gpu_model", "gpus", "cpus", "mem_bytes", "node_count", "time_limit_s", "submit_s",
)  # fmt: skip
# The parts of a request that are numbers.
AMOUNTS = ("gpus", "cpus", "node_count", "mem_bytes", "time_limit_s", "in_family")
# These columns put submissions in order.
ORDER = ("submit_s", "cluster", "id_length", "job_id", "job_id_raw", "submitted_at")
_DIGITS = "[0-9]+"
_LATELY_S = 60 * DAY_S


def submissions(scope: Scope, since_s: float | None = None, *, table: str = "jobs") -> str:
    """Returns the selected clusters' submissions, from `since_s` to the selection's end."""
    kept = "moment IS NOT NULL"
    if since_s is not None:
        kept += f" AND moment >= {literal(datetime.fromtimestamp(since_s, UTC))}"
    if until := scope.window[1]:
        kept += f" AND moment < {literal(until)}"
    return f"""(SELECT {submission_columns(scope)}
        FROM {with_moment(scope, table)} j WHERE {kept})"""


def with_moment(scope: Scope, table: str = "jobs") -> str:
    """Returns the selected clusters' jobs, each with the `moment` that counts as its submission.

    Without a submit time, all the jobs of a family count as submitted at its first start, so that
    a missing start tells nothing. The moment is null if there is no start either.
    """
    jobs = f"(SELECT * FROM {table} WHERE {scope.in_cluster})"
    undated = f"SELECT 1 AS found FROM {jobs} j WHERE submitted_at IS NULL LIMIT 1"
    if not facts.remembered(scope.engine, undated):
        return f"(SELECT *, submitted_at AS moment FROM {jobs} j)"
    return f"""(
        SELECT j.*, coalesce(submitted_at, first_start) AS moment FROM {jobs} j LEFT JOIN (
            SELECT cluster AS in_cluster, family_id AS in_family, min(started_at) AS first_start
            FROM {jobs} j WHERE submitted_at IS NULL GROUP BY cluster, family_id) f
        ON cluster = in_cluster AND family_id = in_family)"""


def submission_columns(scope: Scope) -> str:
    """Returns a select list over `with_moment`: the `REQUEST`, what it implies, and the outcome.

    The outcome is unknown if it came after the selection's end. `end_s` is null until the job
    ends, and stays so if the source omits it.
    """
    over = is_in("state", states.FINISHED)
    if until := scope.window[1]:
        over += f" AND ended_at < {literal(until)}"
    return f"""
        cluster, job_id, family_id, user_name, account, job_name, partition_name, task_role,
        gpu_model_requested AS gpu_model,
        coalesce(gpus_requested, {_stated("gpus")}, 0) AS gpus,
        nullif(coalesce(cpus_requested, {_stated("cpus")}), 0) AS cpus,
        CAST(nullif(coalesce(mem_requested_bytes, {_stated("mem_bytes")}), 0) AS DOUBLE)
            AS mem_bytes,
        CAST(greatest(coalesce({_stated("node_count")}, 1), 1) AS DOUBLE) AS node_count,
        time_limit_s, {_whole_seconds("moment")} AS submit_s,
        regexp_replace(job_name, '{_DIGITS}', '', 'g') AS name_stem,
        CASE WHEN family_id <> job_id THEN family_id END AS shared_id,
        CASE WHEN family_id <> job_id THEN 1 ELSE 0 END AS in_family,
        length(job_id) AS id_length, job_id_raw, submitted_at, started_at, ended_at,
        CASE WHEN {over} THEN state END AS state,
        CASE WHEN {over} THEN {states.LABEL_SQL} END AS label,
        CASE WHEN {over} AND ended_at IS NOT NULL
            THEN {_whole_seconds("greatest(ended_at, moment)")} END AS end_s,
        CASE WHEN {over} THEN elapsed_s END AS run_s,
        CAST(nullif(mem_peak_bytes, 0) AS DOUBLE) AS mem_peak_bytes,
        gpus AS held_gpus, cpus AS held_cpus"""


def implied(request: Mapping[str, Any]) -> dict[str, Any]:
    """Returns what `submission_columns` derives from a `REQUEST`, for one that is not stored."""
    name, family = request.get("job_name"), request["family_id"]
    in_family = family not in (None, request["job_id"])
    return {
        "name_stem": name and re.sub(_DIGITS, "", name),
        "shared_id": family if in_family else None,
        "in_family": int(in_family),
    }


def latest_submissions(scope: Scope, most: int) -> str:
    """Returns the latest `most` of `submissions` and the rest of their first second."""
    # A site with fewer in that time is small enough to read whole.
    guess_s = int(scope.now.timestamp()) - _LATELY_S if scope.now else None
    since = partial(submissions, scope)
    oldest = start_of_latest(scope.engine, since, "submit_s", most, guess_s=guess_s)
    return submissions(scope, oldest)


def numbered(engine: Engine, submitted: str) -> str:
    """Keeps a relation of `submissions` with `n`, their order."""
    order = ", ".join(ORDER)
    return engine.keep(f"SELECT *, row_number() OVER (ORDER BY {order}) AS n FROM {submitted} s")


def _whole_seconds(timestamp: str) -> str:
    return f"CAST(floor({seconds(timestamp)}) AS BIGINT)"


def _stated(column: str) -> str:
    """An allocation stands in for the request, unless it was inferred from how the job ran."""
    return f"CASE WHEN NOT coalesce(array_contains(assumed, '{column}'), FALSE) THEN {column} END"
