"""Joins the requeues and resubmissions of one long training run."""

from dataclasses import dataclass
from datetime import datetime
from itertools import groupby

import pyarrow as pa

from nodewise.domain import states
from nodewise.domain.causes import CAUSE, OWN_FAULT
from nodewise.domain.jobs import OUT_OF_MEMORY
from nodewise.domain.sql import is_in, literal, seconds
from nodewise.domain.units import DAY_S, HOUR_S, MINUTE_S
from nodewise.marts.summary import stored_table
from nodewise.query.relation import Relation
from nodewise.query.scope import Scope

FINISHED, HANDED_OVER, BROKE, PREEMPTED = "finished", "time limit", "broke", "preempted"
CANCELLED, RUNNING = "cancelled", "running"
LEAST_ATTEMPTS = 3
# A job takes one of these names from its launcher, whatever it runs.
NO_NAMES = ("", "bash", "sh", "python", "python3", "sbatch", "srun", "submitit", "wrap")
_LONG_S = HOUR_S
# So many long attempts in a row that did not finish are a run, however unsteady.
_SURE = 5
_SLACK_S = 10 * MINUTE_S
# A name that finished this often just before stands for a routine job, and each job starts afresh.
_ROUTINE_JOBS, _ROUTINE_S = 2, 14 * DAY_S
# Timers fire daily, or at a half or a quarter of that.
_TIMER_S, _TIMER_SLACK_S = 6 * HOUR_S, 2 * MINUTE_S
_KIND = "cluster, user_name, job_name, gpus"
_IN_ORDER = "ORDER BY begin_s, done_s, job_id"


@dataclass(frozen=True)
class Attempt:
    """One start of a run. `ended_at` is null while it runs, and `done_s` is how far it has come."""

    cluster: str
    user_name: str
    account: str | None
    job_name: str | None
    job_id: str
    gpus: float
    nodes: list[str] | None
    state: str
    ending: str
    cause: str | None
    started_at: datetime
    ended_at: datetime | None
    submit_s: float | None
    begin_s: float
    done_s: float
    elapsed_s: float
    cost: float | None
    is_own_fault: bool = False


Chain = list[Attempt]


def chains(scope: Scope) -> list[Chain]:
    """Returns the attempts of each run among the selected jobs, in order of time."""
    tries = _tries(scope)
    joined = _joined(scope, tries)

    def in_full() -> pa.Table:
        # The windows sort narrow rows. The rest is fetched for the few that belong to a run.
        found = scope.engine.keep(f"SELECT * FROM {joined} j")
        users = scope.engine.column(f"SELECT DISTINCT user_name FROM {found} f ORDER BY 1")
        return scope.engine.table(f"""
            SELECT run, {", ".join(Attempt.__dataclass_fields__)}
            FROM (SELECT * FROM {tries} t WHERE {is_in("user_name", users)}) t
            JOIN {found} f USING (cluster, user_name, job_id, begin_s, done_s)
            ORDER BY run, begin_s, done_s, job_id""")

    rows = stored_table(scope, "runs", joined, in_full).to_pylist()
    return [[Attempt(**row) for row in own] for _, own in groupby(rows, lambda row: row.pop("run"))]


def _tries(scope: Scope) -> str:
    """Returns the attempts that may belong to a run, each as it stood at the window's end."""
    is_over = f"{scope.ends_in_time} AND NOT {is_in('state', states.ACTIVE)}"
    # Scripts catch a signal shortly before the limit, save, and then exit or requeue in any way.
    at_limit = f"""state = 'TIMEOUT' OR (state NOT IN ('NODE_FAIL', 'CANCELLED')
        AND elapsed_s >= greatest(0.9 * time_limit_s, time_limit_s - {30 * MINUTE_S}))"""
    return f"""(
        SELECT cluster, user_name, account, job_name, job_id, gpus, nodes, started_at, begin_s,
            CASE WHEN is_over THEN state ELSE 'RUNNING' END AS state,
            CASE WHEN NOT is_over THEN {literal(RUNNING)}
                WHEN state = 'PREEMPTED' THEN {literal(PREEMPTED)}
                WHEN time_limit_s > 0 AND ({at_limit}) OR state IN ('TIMEOUT', 'RESIZING')
                    THEN {literal(HANDED_OVER)}
                WHEN state = 'COMPLETED' THEN {literal(FINISHED)}
                WHEN {is_in("state", (*states.FAILED, *states.CONTINUED, "SPECIAL_EXIT"))}
                    THEN {literal(BROKE)}
                ELSE {literal(CANCELLED)} END AS ending,
            CASE WHEN is_over THEN {CAUSE} END AS cause,
            coalesce({OWN_FAULT} OR {OUT_OF_MEMORY}, FALSE) AS is_own_fault,
            CASE WHEN is_over THEN ended_at END AS ended_at,
            {seconds("submitted_at")} AS submit_s, {seconds("eligible_at")} AS eligible_s,
            least(end_s, {literal(scope.window[1] and scope.window[1].timestamp())}) AS done_s,
            3600 * hours AS elapsed_s, cost
        FROM (SELECT *, {is_over} AS is_over FROM {scope.jobs} j) j
        WHERE gpus >= {literal(scope.settings.runs.min_gpus)} AND job_id = family_id
            AND interactive IS NOT TRUE AND user_name IS NOT NULL AND started_at IS NOT NULL
            AND hours IS NOT NULL AND state <> 'UNKNOWN')"""


def _joined(scope: Scope, tries: str) -> str:
    """Returns the keys of the attempts that belong to a run, with its number as `run`."""
    settings = scope.settings.runs
    by_kind, by_lane = (f"PARTITION BY {_KIND}{more} {_IN_ORDER}" for more in ("", ", lane"))
    is_long = f"elapsed_s >= {_LONG_S}"
    unnamed = f"coalesce({is_in('job_name', NO_NAMES)}, TRUE)"
    steps = Relation.of(
        "tries",
        f"""(SELECT {_KIND}, job_id, state, ending, submit_s, eligible_s, begin_s, done_s,
            elapsed_s, coalesce(eligible_s, submit_s, begin_s) AS due_s FROM {tries} t)""",
    )
    steps = steps.adding(
        "beside_others",
        overlaps_another=f"""{_SLACK_S} < greatest(
            max(done_s) OVER ({by_kind} ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) - begin_s,
            done_s - lead(begin_s) OVER ({by_kind}))""",
        last_finishes=f"""count(CASE WHEN ending = {literal(FINISHED)} AND {is_long} THEN 1 END)
            OVER (PARTITION BY {_KIND} ORDER BY begin_s
                RANGE BETWEEN {_ROUTINE_S} PRECEDING AND CURRENT ROW)""",
    ).adding(
        # A job in a lane of its own is joined with nothing but its own requeues.
        "in_lanes",
        lane=f"""CASE WHEN {unnamed} OR bool_or(overlaps_another) OVER (
            PARTITION BY cluster, user_name, job_id) THEN job_id ELSE '' END""",
    )
    before = ("job_id", "state", "ending", "done_s", "due_s")
    steps = steps.adding(
        "following", **{f"last_{name}": f"lag({name}) OVER ({by_lane})" for name in before}
    ).adding(
        "clocked",
        is_on_time=f"""due_s - last_done_s > {3 * _SLACK_S} AND due_s - last_due_s > {HOUR_S}
            AND (due_s - last_due_s + {_TIMER_SLACK_S}) % {_TIMER_S} <= {2 * _TIMER_SLACK_S}""",
    )
    steps = steps.adding(
        "linked",
        goes_on=f"""CASE
            WHEN last_ending IS NULL OR last_ending = {literal(FINISHED)} THEN FALSE
            WHEN is_on_time AND (lag(is_on_time) OVER ({by_lane})
                OR lead(is_on_time) OVER ({by_lane})) THEN FALSE
            WHEN job_id = last_job_id THEN TRUE
            -- It could have run alongside, as one of a sweep that a limit lets through singly.
            WHEN eligible_s < last_done_s - {HOUR_S} THEN FALSE
            ELSE coalesce(submit_s, begin_s) - last_done_s <= CASE
                WHEN last_state = 'COMPLETED' THEN {_SLACK_S}
                WHEN last_state = 'CANCELLED' THEN {HOUR_S}
                ELSE {literal(settings.gap_hours * HOUR_S)} END END""",
    ).adding(
        "numbered",
        chain=f"""count(CASE WHEN NOT goes_on THEN 1 END)
            OVER ({by_lane} ROWS UNBOUNDED PRECEDING)""",
    )
    chain = f"{_KIND}, lane, chain"
    stopped = is_in("ending", (HANDED_OVER, BROKE, PREEMPTED))
    stretches = f"count(CASE WHEN {is_long} AND {stopped} THEN 1 END)"
    # Among many quick crashes, or long pauses, a few stretches of work may be unrelated jobs.
    is_steady = f"""2 * count(CASE WHEN {is_long} THEN 1 END) >= count(*) AND sum(elapsed_s) >= 2
        * sum(CASE WHEN goes_on THEN greatest(submit_s - last_done_s, 0) ELSE 0 END)"""
    steps = steps.then(
        "runs",
        f"""SELECT {chain}, row_number() OVER (ORDER BY {chain}) AS run
        FROM numbered GROUP BY {chain}
        HAVING count(*) >= {LEAST_ATTEMPTS}
            AND {stretches} >= CASE WHEN {is_steady} THEN {LEAST_ATTEMPTS - 1} ELSE {_SURE} END
            AND sum(elapsed_s) >= {literal(settings.min_hours * HOUR_S)}
            AND (min(job_id) = max(job_id)
                OR min(CASE WHEN NOT goes_on THEN last_finishes END) < {_ROUTINE_JOBS})""",
    )
    return str(
        steps.then(
            "members",
            """SELECT n.cluster, n.user_name, job_id, begin_s, done_s, run
            FROM numbered n JOIN runs r ON n.cluster = r.cluster AND n.user_name = r.user_name
                AND n.job_name IS NOT DISTINCT FROM r.job_name AND n.gpus = r.gpus
                AND n.lane = r.lane AND n.chain = r.chain""",
        )
    )
