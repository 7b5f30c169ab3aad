"""When jobs were submitted, how long they waited, and the classes that they fall in."""

from collections.abc import Iterable

from nodewise.domain import states
from nodewise.domain.sql import is_in, literal, seconds
from nodewise.domain.units import HOUR_S
from nodewise.marts.endings import CELL_S, ENDED, RAN, with_kind
from nodewise.marts.percentiles import binned
from nodewise.marts.summary import Summary
from nodewise.query import facts
from nodewise.query.relation import Relation
from nodewise.query.scope import Scope

# A job waits for the scheduler only once its holds and dependencies allow it to start.
_READY = """CASE WHEN eligible_at BETWEEN submitted_at AND started_at THEN eligible_at
    ELSE submitted_at END"""
WAIT = f"CASE WHEN started_at >= submitted_at THEN {seconds('started_at')} - {seconds(_READY)} END"
_PENDING = is_in("state", states.WAITING)
# One record stands for all the waiting tasks of an array.
TASKS = f"CASE WHEN {_PENDING} THEN coalesce(range_tasks, 1) ELSE 1 END"
_COUNTS = f"count(*) AS jobs, CAST(sum({TASKS}) AS BIGINT) AS tasks"
# A job that has not started has only its request.
_HELD_GPUS = "coalesce(nullif(gpus, 0), gpus_requested, gpus)"
IN_FAMILY = "instr(job_id, '+') = 0 AND family_id <> job_id"
IS_TASK = "starts_with(job_id, family_id)"

_LENGTHS = {
    "up to 1 min": 60.0, "1 to 10 min": 600, "10 min to 1 h": HOUR_S, "1 to 4 h": 4 * HOUR_S,
    "4 to 12 h": 12 * HOUR_S, "12 to 24 h": 24 * HOUR_S, "1 to 3 d": 72 * HOUR_S,
    "3 to 7 d": 168 * HOUR_S,
}  # fmt: skip
_GPUS = {"under 1 GPU": 0.999, "1 GPU": 1, "2 GPUs": 2, "3 to 4 GPUs": 4, "5 to 8 GPUs": 8,
         "9 to 32 GPUs": 32}  # fmt: skip
_CORES = {"1 core": 1.0, "2 to 8 cores": 8, "9 to 32 cores": 32, "33 to 128 cores": 128}
LENGTH_NAMES = (*_LENGTHS, "over 7 d")
SIZE_NAMES = (*_GPUS, "over 32 GPUs", *_CORES, "over 128 cores")
_FILTERS = {name: name for name in ("cluster", "partition_name", "gpu_key")}


def _band(value: str, ends: Iterable[float], first: int = 0) -> str:
    """Returns SQL for the number of the first band whose upper end `value` does not exceed."""
    limits = [f"WHEN {value} <= {literal(end)} THEN {n}" for n, end in enumerate(ends, first)]
    return f"CASE {' '.join(limits)} WHEN {value} IS NOT NULL THEN {first + len(limits)} END"


def length_band(value: str) -> str:
    """Returns SQL for a duration's place in `LENGTH_NAMES`."""
    return _band(value, _LENGTHS.values())


_SIZE = f"""CASE WHEN {_HELD_GPUS} > 0 THEN {_band(_HELD_GPUS, _GPUS.values())} ELSE
    {_band("coalesce(nullif(cpus, 0), cpus_requested)", _CORES.values(), len(_GPUS) + 1)} END"""


def with_waits(scope: Scope, jobs: str) -> Relation:
    """Adds `wait_s`, `tasks`, `pending`, `held_gpus`, `has_gpus`, `size`, and `ran`."""
    # A source that only ever has start equal to submit did not record the queue.
    recorded = sorted({it["cluster"] for it in facts.batches(scope.engine) if it["queued"]})
    is_known = is_in("cluster", recorded)
    if facts.any_job(scope.engine, "submit_assumed"):
        is_known += " AND NOT coalesce(array_contains(assumed, 'submitted_at'), FALSE)"
    return Relation.of("queued", jobs).adding(
        "waited",
        wait_s=f"CASE WHEN {is_known} THEN {WAIT} END",
        ran=f"{ENDED} AND {scope.ends_in_time} AND {RAN}",
        tasks=TASKS,
        pending=f"CASE WHEN {_PENDING} THEN {TASKS} ELSE 0 END",
        held_gpus=_HELD_GPUS,
        has_gpus=f"{_HELD_GPUS} > 0",
        size=_SIZE,
    )


def counted_classes(scope: Scope, jobs: str, model: str = "gpu_key") -> str:
    """Returns SQL that sums jobs by every class of the workload's shape at once."""
    return f"""
        SELECT file_id, cluster, partition_name, {model} AS gpu_key, state, qos, time_limit_s,
            {length_band("wait_s")} AS wait, {length_band("elapsed_s")} AS run_time, ran, held_gpus,
            constraints, interactive, node_count > 1 AS multi_node, {IN_FAMILY} AS in_family,
            {IS_TASK} AS is_task, {_COUNTS}, sum(gpu_hours) AS gpu_hours,
            sum(core_hours) AS core_hours
        FROM {with_waits(scope, jobs)} j GROUP BY {", ".join(map(str, range(1, 17)))}"""


def _waits(scope: Scope) -> str:
    keys = ("file_id", *_FILTERS, "size", "gpu_model_requested", "has_gpus")
    pending = "CAST(sum(pending) AS BIGINT) AS pending"
    return binned(with_waits(scope, scope.jobs), keys, "wait_s", _COUNTS, pending)


def _submit_times(scope: Scope) -> str:
    return f"""
        SELECT file_id, cluster, kind,
            CAST(floor({seconds("submitted_at")} / {CELL_S}) AS BIGINT) AS cell, {_COUNTS}
        FROM {with_kind(scope, scope.jobs)} j WHERE {scope.holds("submitted_at")}
        GROUP BY 1, 2, 3, 4"""


CLASSES = Summary("classes", lambda scope: counted_classes(scope, scope.jobs), _FILTERS)
# The waits, `binned`, with the `jobs`, `tasks` and `pending` tasks.
WAITS = Summary("waits", _waits, _FILTERS)
SUBMIT_TIMES = Summary("submit-times", _submit_times, {"cluster": "cluster"})
