"""What several analyses say about data that is missing."""

from collections.abc import Mapping
from datetime import UTC, datetime

from nodewise.analyses.schedulers import how_to_get
from nodewise.domain.result import Result
from nodewise.domain.selection import Selection
from nodewise.domain.times import day_text
from nodewise.domain.units import count
from nodewise.marts.ledger import JOB_HOURS
from nodewise.query.scope import GROUP_COLUMNS, Scope

_DUMP_COLUMNS = {
    "user": "User",
    "account": "Account",
    "partition": "Partition",
    "qos": "QOS",
    "node": "NodeList",
}


def assumed_gpus_notes(jobs: int) -> list[str]:
    """Returns a note for the jobs whose GPU count a source had to assume, if there are any."""
    if not jobs:
        return []
    return [
        f"The GPU count of {count(jobs, 'job')} is assumed, as the source does not state what "
        "was allocated."
    ]


def unnamed_group_notes(scope: Scope, by: str) -> list[str]:
    """Returns a note if no selected job has the column that a breakdown needs."""
    columns = GROUP_COLUMNS | {"node": "nodes"}
    return [
        f"These jobs name no {key}. For a breakdown, load a dump with {_DUMP_COLUMNS[key]}."
        for key in by.split(",")
        if key in _DUMP_COLUMNS and not has_any(scope, scope.jobs, f"{columns[key]} IS NOT NULL")
    ]


def unrecorded_gpus_notes(scope: Scope, held: Mapping[str, int]) -> list[str]:
    """Returns a note if GPU-hours are missing because the records name no GPUs.

    Readers notice this too, but only with what was loaded before, and they say it only once.
    """
    remedy = f"GPUs are in {how_to_get(scope, 'gpus')}."
    gpu_nodes = f"(SELECT cluster, node FROM nodes WHERE gpus > 0 AND {scope.in_cluster})"
    has_gpu_nodes = scope.engine.value(f"SELECT count(*) FROM {gpu_nodes} n")
    uses_gpus = held["with_gpus_jobs"] or held["unknown_in_gpu_partition_jobs"] or has_gpu_nodes
    if (unknown := held["unknown_gpus_jobs"]) and uses_gpus:
        return [
            f"The GPUs of {count(unknown, 'job')} are unknown, so only their core-hours "
            f"are counted. {remedy}"
        ]
    if held["with_gpus_jobs"] or not has_gpu_nodes:
        return []
    without = scope.engine.value(f"""
        SELECT count(*) FROM {scope.jobs} j
        JOIN {gpu_nodes} n ON n.cluster = j.cluster AND n.node = j.nodes[1]
        WHERE hours > 0 AND gpus = 0
            AND j.cluster NOT IN (SELECT cluster FROM jobs WHERE gpus > 0)""")
    if not without:
        return []
    return [
        f"{count(without, 'job')} ran on GPU nodes, yet no job has a GPU: GPU accounting was "
        f"probably off, and the GPUs only seem unallocated. {remedy}"
    ]


def no_jobs(scope: Scope, title: str) -> Result:
    """Returns the answer to a question about a selection that holds no jobs."""
    visible = scope.engine.value("SELECT count(*) FROM jobs")
    if scope.selection != Selection() and visible:
        advice = f"No jobs match the selection. {_why_none(scope)}"
    elif not visible and scope.engine.value(f"SELECT count(*) FROM {scope.engine.every_job}"):
        advice = "None of the loaded jobs is yours."
    else:
        advice = (
            "No jobs are loaded. Load an accounting dump with `nodewise ingest FILE`, or run "
            "`nodewise sync` on a login node."
        )
    return Result(title, summary=[advice], figures={"jobs": 0})


def has_any(scope: Scope, rows: str, condition: str) -> bool:
    """Returns whether any row of a relation meets a condition."""
    return bool(scope.engine.rows(f"SELECT 1 AS found FROM {rows} j WHERE {condition} LIMIT 1"))


def _why_none(scope: Scope) -> str:
    if any(scope.window) and not scope.select(_window_alone(scope)).has_jobs:
        span = JOB_HOURS.total(scope.select(Selection()), ("first_begin_s", "last_end_s"))
        if span["first_begin_s"] is not None:
            first, last = (
                day_text(datetime.fromtimestamp(side, UTC), scope.zone) for side in span.values()
            )
            return f"The jobs run from {first} to {last}."
    return "Widen it; `nodewise status` shows what is loaded."


def _window_alone(scope: Scope) -> Selection:
    since, until = scope.window
    return Selection(since=since, until=until)
