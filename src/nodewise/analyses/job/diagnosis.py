"""Why an attempt probably failed, and what to request next time."""

import math
from datetime import timedelta

from nodewise.analyses.advice import sbatch
from nodewise.analyses.advice.current import current
from nodewise.analyses.advice.history import AMOUNTS
from nodewise.analyses.advice.rules import TIME_STEP_S
from nodewise.analyses.failures.bursts import bursts
from nodewise.analyses.failures.causes import MEANINGS
from nodewise.domain.gpus import GIB
from nodewise.domain.result import Row
from nodewise.domain.scope import Scope
from nodewise.domain.selection import Selection
from nodewise.domain.sql import is_in, literal
from nodewise.domain.units import count, duration, percent

_NEARLY_FULL = 0.95
_SINGLE_RUN_MARGIN = 2
# Slurm takes some minutes to notice a dead node.
_EVENT_SLACK = timedelta(minutes=15)
_BURST_CONTEXT = timedelta(days=14)


def explanation(scope: Scope, attempt: Row) -> list[str]:
    """Returns sentences on why an attempt failed or timed out: its cause, then other evidence."""
    cause = attempt["cause"]
    named = "" if cause == "unknown" else f"Probable cause: {cause}. "
    sentences = [named + MEANINGS[cause]]
    if attempt["state"] == "TIMEOUT":
        if attempt["gpu_util"] is not None and attempt["gpu_util"] < 0.01:
            sentences.append("Its GPUs were idle, so it may have hung.")
        return sentences
    for key, what in (("ram_efficiency", "RAM"), ("allocated_vram_efficiency", "VRAM")):
        if (attempt[key] or 0) >= _NEARLY_FULL:
            sentences.append(f"Its {what} peaked at {percent(attempt[key])} of what it had.")
    elapsed, early = attempt["elapsed_s"], 60 * scope.settings.failures.early_minutes
    if elapsed is not None and elapsed <= early and cause in ("program error", "unknown"):
        sentences.append(f"It lasted only {duration(elapsed)}, which points at its set-up.")
    if attempt["ended_at"]:
        sentences += _surroundings(scope, attempt)
    return sentences


def _surroundings(scope: Scope, attempt: Row) -> list[str]:
    """Looks beyond the selection, and so tells only of nodes and of counts of users."""
    end = attempt["ended_at"]
    events = scope.engine.rows(f"""
        SELECT node, coalesce(nullif(reason, ''), category, 'no reason given') AS reason
        FROM node_events WHERE cluster = {literal(attempt["cluster"])}
            AND {is_in("node", attempt["nodes"] or [])}
            AND started_at BETWEEN {literal(end - _EVENT_SLACK)} AND {literal(end + _EVENT_SLACK)}
        ORDER BY started_at, node LIMIT 3""")
    sentences = [f"As it ended, {e['node']} had an event: {e['reason']}." for e in events]
    around = Selection(
        cluster=attempt["cluster"], since=end - _BURST_CONTEXT, until=end + _BURST_CONTEXT
    )
    return sentences + [
        f"The jobs of {count(burst.users, 'user')} failed at that time, which points at the system."
        for burst in bursts(scope.site_wide(around))
        if burst.started_at <= end <= burst.ended_at
    ]


def next_request(scope: Scope, attempts: str, latest: Row) -> tuple[list[str], str]:
    """Returns the `#SBATCH` lines for the job's next run, and a sentence on their basis."""
    stopped = scope.engine.row(f"""
        SELECT max(CASE WHEN state = 'TIMEOUT' THEN coalesce(time_limit_s, elapsed_s) END) AS time,
            max(CASE WHEN hit_mem THEN greatest(asked_mem, used_mem) END) AS mem,
            count(CASE WHEN hit_time OR hit_mem THEN 1 END) AS stops FROM {attempts} j""")
    if stopped["stops"]:
        lines = [
            line(stopped[key] * sbatch.RAISE_BY)
            for key, line in (("mem", sbatch.memory_line), ("time", sbatch.time_line))
            if stopped[key]
        ]
        if not lines:
            return [], "No advice on its request: that needs its time limit or memory."
        return lines, (
            "It ran into a limit, so its need is unknown. Try half as much again, if the partition "
            "allows it."
        )
    if latest["interactive"]:
        return [], "An interactive session gets no advice."
    if not any(latest[key] for key in ("time_limit_s", "mem_bytes", "cpu_used_s")):
        return [], "No advice on its request: that needs its time limit, memory or CPU use."
    found = current(scope, attempts)
    kinds = scope.engine.rows(f"SELECT * FROM {found.kinds} k ORDER BY runs DESC, kind_id LIMIT 1")
    if not kinds:
        return from_its_own_use(scope, attempts)
    if lines := found.lines(kinds[0]):
        runs = count(kinds[0]["runs"], "run")
        return lines, f"The lines rest on the latest {runs} of this kind of job, not on this one."
    return [], f"No advice on its request: {found.reason(kinds[0])}."


def from_its_own_use(scope: Scope, attempts: str) -> tuple[list[str], str]:
    """For a job that has seldom run, suggests twice what its completed runs needed."""
    site = scope.select(Selection(cluster=scope.selection.cluster, until=scope.window[1]))
    amounts = ", ".join(
        f"max(CASE WHEN state = 'COMPLETED' THEN {side}_{key} END) AS {side}_{key}"
        for side in ("asked", "used")
        for key in ("mem", "cores", "time")
    )
    own = scope.engine.row(f"SELECT {amounts}, max(hosts) AS hosts FROM {attempts} j")
    kind = scope.engine.row(f"""
        SELECT count(CASE WHEN hit_time OR hit_mem THEN 1 END) AS stops, {amounts}
        FROM (SELECT *, {AMOUNTS} FROM {site.jobs} j) j
        JOIN (SELECT DISTINCT cluster, user_name, script FROM {attempts} a) a
            USING (cluster, user_name, script)""")
    if kind["stops"]:
        return [], "No advice on its request: another run of this job ran into a limit."
    lines = []
    for key, step, line in (
        ("mem", GIB, sbatch.memory_line),
        ("cores", 1, sbatch.cores_line),
        ("time", TIME_STEP_S, sbatch.time_line),
    ):
        if own[f"used_{key}"] is None or (key == "cores" and own["hosts"] > 1):
            continue
        most = max(own[f"used_{key}"], kind[f"used_{key}"] or 0)
        wanted = step * (math.floor(_SINGLE_RUN_MARGIN * most / step) + 1)
        if wanted < (own[f"asked_{key}"] or 0):
            lines.append(line(wanted))
    if not lines:
        return [], "No advice on its request: this kind of job has completed too few runs."
    return lines, (
        "This job has run too seldom for tested advice. The lines are a first guess, at twice "
        "what it has used, and hold only for the same input."
    )
