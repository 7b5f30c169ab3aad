"""What jobs held, waited for and wanted at regular moments, and the waits of like requests.

A moment is a `tick`: that many steps after 1970. Sums at a tick add up across data files, where the
time that a node or a queue spent in some state would not.
"""

from nodewise.domain.sql import literal, seconds
from nodewise.domain.units import GIB, HOUR_S, MINUTE_S, WEEK_S
from nodewise.marts.gpu_kinds import with_home
from nodewise.marts.ledger import GPUS
from nodewise.marts.queueing import IN_FAMILY, length_band, with_waits
from nodewise.marts.summary import Summary
from nodewise.query.relation import Relation
from nodewise.query.scope import Scope

# A shorter wait is the scheduler's own delay.
PROMPT_S = 10 * MINUTE_S
LONG_WAIT_S = HOUR_S
_BY_CLUSTER = {"cluster": "cluster"}


def at_ticks(rows: object, from_s: str, to_s: str, step_s: int) -> Relation:
    """Repeats each row for each `tick` from one time up to another."""
    first, after = (f"CAST(ceil(({side}) / {step_s}) AS BIGINT)" for side in (from_s, to_s))
    return (
        Relation.of("spans", rows)
        .where("sampled", f"{first} < {after}")
        .adding("ticked", tick=f"unnest(generate_series({first}, {after} - 1))")
    )


def held_at_ticks(step_s: int) -> Summary:
    """Returns the `gpus`, `cpus` and `mem_bytes` that jobs held of each `node` at each tick."""

    def query(scope: Scope) -> str:
        ran = f"(SELECT * FROM {scope.slices('node')} j WHERE started_at IS NOT NULL)"
        sums = ", ".join(
            f"sum({it} / nullif(parts, 0)) AS {it}" for it in ("gpus", "cpus", "mem_bytes")
        )
        return f"""SELECT file_id, cluster, grp AS node, tick, {sums}
            FROM {at_ticks(ran, "begin_s", "end_s", step_s)} j GROUP BY 1, 2, 3, 4"""

    return Summary(f"held-every-{step_s}", query, _BY_CLUSTER)


def demand_at_ticks(step_s: int) -> Summary:
    """Returns each user's demand at each tick, in `gpus` and in `cpus`.

    `held_` amounts were in use, and `wanted_` ones would have been if no job had waited. `waiting`
    counts the jobs that were ready for the `ask_` amounts, and `is_eligible` says that they are
    known not to have been held.
    """

    def query(scope: Scope) -> str:
        timed = Relation.of("homed", with_home(scope, with_waits(scope, scope.jobs))).adding(
            "readied",
            # One that never ran, and was never eligible, may have been held all along.
            ready_s=f"""CASE WHEN started_at IS NOT NULL AND end_s > begin_s
                THEN begin_s - coalesce(wait_s, 0) ELSE {seconds("eligible_at")} END""",
            start_s="CASE WHEN started_at IS NULL THEN end_s ELSE begin_s END",
            held_cpus="coalesce(nullif(cpus, 0), cpus_requested)",
        )
        now = f"tick * {step_s}"
        asked = {
            "ask_gpus": "held_gpus",
            "ask_cpus": "held_cpus",
            "ask_mem_bytes": "coalesce(nullif(mem_bytes, 0), mem_requested_bytes)",
            "ask_nodes": "node_count",
            "is_eligible": "eligible_at IS NOT NULL",
        }
        shape = ", ".join(f"CASE WHEN waits THEN {sql} END AS {n}" for n, sql in asked.items())
        phases = {"held": f"{now} >= start_s", "wanted": f"{now} < ready_s + end_s - start_s"}
        sums = ", ".join(
            f"sum(CASE WHEN {test} THEN held_{unit} END) AS {phase}_{unit}"
            for phase, test in phases.items()
            for unit in ("gpus", "cpus")
        )
        ticked = at_ticks(timed, "ready_s", "end_s", step_s).adding(
            "phased", waits=f"{now} >= ready_s + {PROMPT_S} AND {now} < start_s"
        )
        return f"""
            SELECT file_id, cluster, home, tick, partition_name, qos, user_name, account, {shape},
                CAST(sum(CASE WHEN waits THEN tasks END) AS BIGINT) AS waiting, {sums}
            FROM {ticked} j WHERE home IS NOT NULL GROUP BY {", ".join(map(str, range(1, 14)))}"""

    return Summary(f"demand-every-{step_s}", query, _BY_CLUSTER)


def _per_gpu(scope: Scope) -> str:
    """Returns SQL for how many jobs like this one would share a GPU under MIG; 1 if none would."""
    margin = literal(1 + scope.settings.efficiency.vram_margin_share)
    # A GPU of seven compute slices has eight of memory, and three of the one go with four.
    memory = "gpu_gib * {} / CASE WHEN mig_slices = 7 THEN 8 ELSE mig_slices END"
    fits = " ".join(
        f"""WHEN {GPUS.most_use} * mig_slices <= {slices} AND mig_slices >= {2 * slices}
            AND gpu_mem_peak_bytes / {GIB} * {margin} <= {memory.format(2 ** (slices - 1))}
            THEN floor(mig_slices / {slices})"""
        for slices in (1, 2, 3)
    )
    return f"""CASE WHEN mig_slices IS NULL THEN 1
        WHEN gpu_mem_peak_bytes IS NULL OR {GPUS.most_use} IS NULL THEN NULL
        WHEN gpus = 1 AND state = 'COMPLETED' AND gpu_mem_peak_bytes > 0
            THEN CASE {fits} ELSE 1 END
        ELSE 1 END"""


def _like_requests(scope: Scope) -> str:
    jobs = Relation.of("homed", with_home(scope, with_waits(scope, scope.jobs))).adding(
        "compared",
        per_gpu=_per_gpu(scope),
        # An array's tasks wait for each other.
        alone_s=f"CASE WHEN NOT coalesce({IN_FAMILY}, FALSE) THEN wait_s END",
    )
    hours = ", ".join(
        f"sum(CASE WHEN wait_s {test} THEN {amount} END) AS {name}_{amount}"
        for name, test in (("timed", "IS NOT NULL"), ("late", f"> {LONG_WAIT_S}"))
        for amount in ("gpu_hours", "core_hours")
    )
    return f"""
        SELECT file_id, cluster, home, gpu_key, partition_name, qos, size,
            {length_band("time_limit_s")} AS time_limit, user_name,
            CAST(floor((begin_s - coalesce(wait_s, 0)) / {WEEK_S}) AS BIGINT) AS week, {hours},
            count(alone_s) AS jobs, sum(ln(alone_s + {PROMPT_S})) AS log_wait,
            sum(CASE WHEN per_gpu > 1 THEN gpu_hours WHEN per_gpu = 1 THEN 0 END) AS mig_gpu_hours,
            sum(gpu_hours * (1 - 1 / nullif(per_gpu, 0))) AS mig_freed_gpu_hours
        FROM {jobs} j WHERE hours > 0 GROUP BY {", ".join(map(str, range(1, 11)))}"""


# Each user's jobs of one sort in one week: their waits, and their hours that fit a MIG slice.
LIKE_REQUESTS = Summary("like-requests", _like_requests, _BY_CLUSTER)
