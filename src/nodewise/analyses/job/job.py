"""What happened to this job? `seff`, with its attempts, its cost and what to do next."""

import re
from dataclasses import replace

from nodewise.analyses.advice.changes import lines_notes
from nodewise.analyses.job import story
from nodewise.analyses.job.diagnosis import explanation
from nodewise.analyses.job.lookup import find
from nodewise.analyses.job.request import Advice, NextRun
from nodewise.analyses.logs.of_job import LogAccess, log_story
from nodewise.analyses.now.waiting import with_wait
from nodewise.analyses.prices import price_notes
from nodewise.analyses.runs.runs import chain_with
from nodewise.analyses.schedulers import scheduler_of
from nodewise.domain.causes import CAUSE, with_commonest_cause
from nodewise.domain.chart import Chart
from nodewise.domain.job_corrections import IS_RUNAWAY
from nodewise.domain.result import Result, Row, Table
from nodewise.marts.job_metrics import MAY_BE_CACHE, with_metrics
from nodewise.marts.ledger import with_ledger
from nodewise.marts.queueing import TASKS, WAIT
from nodewise.query.scope import Scope

_MOST_ROWS = 10_000
_ASK_FOR_MORE = re.compile(r" Ask for more [^.]*\.")
_EFFICIENCIES = {
    "gpu_util": "GPU use", "gpu_util_peak": "Peak GPU use",
    "allocated_vram_efficiency": "VRAM efficiency", "cpu_efficiency": "CPU efficiency",
    "ram_efficiency": "RAM efficiency", "time_efficiency": "Time limit used",
}  # fmt: skip
_TOTALS = ("gpu_hours", "core_hours", "cost", "wasted_cost", "possibly_lost_cost")
_COLUMNS = f"""cluster, job_id, job_id_raw, family_id, job_name, user_name, account, partition_name,
    qos, state, exit_code, exit_signal, step_exit_code, step_exit_signal, cancelled_by_root,
    {CAUSE} AS cause, submitted_at, started_at, ended_at,
    {WAIT} AS wait_s, elapsed_s, time_limit_s, nodes, node_count, cpus, mem_bytes, gpus,
    coalesce(gpu_model, gpu_key) AS gpu_model, interactive, cpu_used_s, mem_peak_bytes,
    gpu_mem_peak_bytes, slurm_gpu_scope, reporting_nodes, gpu_idle_s,
    allocated_vram_gib, allocated_vram_inferred, requested_vram_efficiency,
    {", ".join(_EFFICIENCIES)}, ram_hoarding, core_hoarding, own_energy_j AS energy_j,
    {", ".join(_TOTALS)}, {MAY_BE_CACHE} IS TRUE AS ram_may_be_cache,
    {IS_RUNAWAY} IS TRUE AS is_runaway, restarts"""
_LATEST_FIRST = (
    "coalesce(submitted_at, started_at, ended_at) DESC NULLS LAST, started_at DESC NULLS FIRST, "
    "CASE WHEN outcome = 'other' THEN 1 ELSE 0 END, job_id DESC"
)
_WORKING = ("outcome", "hours", "place", "recency", "has_failed", "own_tasks")
_BY_ID = "length(job_id), job_id, place DESC"
_HEADLINE = (
    "cluster", "account", "partition_name", "submitted_at", "wait_s", "time_limit_s", "gpus",
    "gpu_model", "cpus", "mem_bytes", "mem_peak_bytes", "gpu_mem_peak_bytes", *_EFFICIENCIES,
    "wasted_cost", "possibly_lost_cost",
)  # fmt: skip
_LABELS = {
    **_EFFICIENCIES, "job_id": "Job", "mem_peak_bytes": "Peak RAM", "exit_code": "Exit",
    "exit_signal": "Signal",
    "gpu_mem_peak_bytes": "Peak VRAM", "efficiency": "Share of the allocation used",
}  # fmt: skip


def job(scope: Scope, job_id: str, logs: LogAccess | None = None) -> Result:
    """Returns the story of one job, or the summary of an array.

    A single job's figures describe its latest attempt, while hours and cost cover all of them.

    Raises:
        NotFoundError: The selection holds no job with that id.
    """
    found = find(scope, job_id)
    log = log_story(scope, found.attempts, logs)
    found = replace(found, attempts=log.attempts)
    rows = scope.engine.keep(f"""
        SELECT *, bool_or(recency = 1 AND cause IS NOT NULL) OVER (PARTITION BY job_id)
            AS has_failed
        FROM (
            SELECT {_COLUMNS}, outcome, hours, {TASKS} AS own_tasks,
                row_number() OVER (ORDER BY {_LATEST_FIRST}) AS place,
                row_number() OVER (PARTITION BY job_id ORDER BY {_LATEST_FIRST}) AS recency
            FROM {with_ledger(scope, with_metrics(scope, found.attempts))} j) j""")
    columns = scope.engine.table(f"SELECT * FROM {rows} j LIMIT 0").column_names
    names = [name for name in columns if name not in _WORKING]
    listed = f"SELECT {', '.join(names)} FROM {rows} j"
    latest = scope.engine.row(f"{listed} WHERE place = 1")
    totals = scope.engine.row(f"""
        SELECT count(*) AS attempts,
            CAST(sum(CASE WHEN recency = 1 THEN own_tasks END) AS BIGINT) AS tasks,
            {", ".join(f"sum({name}) AS {name}" for name in _TOTALS)} FROM {rows} j""")
    is_array = totals["tasks"] > 1
    figures = latest | totals | (_array_figures(scope, rows, latest) if is_array else {})
    most = scope.settings.lists.max_rows or _MOST_ROWS
    attempts = scope.engine.table(f"{listed} ORDER BY has_failed DESC, {_BY_ID} LIMIT {most}")
    ending = ("exit_code", "exit_signal")[: 1 + any(attempts["exit_signal"].to_pylist())]
    tables = {
        "attempts": Table(
            "Tasks and attempts" if is_array else "Attempts",
            attempts,
            shown=("job_id", "state", *ending, "started_at", "elapsed_s", "cost", "nodes"),
            total_rows=totals["attempts"],
        ),
        "efficiency": Table.of(
            "Use of the allocation",
            [{"measure": label, "efficiency": figures[key]}
             for key, label in _EFFICIENCIES.items() if figures[key] is not None],
            ["measure", "efficiency"],
            detail=True,
        ),
    }  # fmt: skip
    request = log.request or NextRun(scope, found.attempts).advice()
    chain = None
    if (latest["gpus"] or 0) >= scope.settings.runs.min_gpus and not is_array:
        chain = chain_with(scope, found.attempts)
    if chain and latest["state"] == "TIMEOUT":
        request = Advice("No advice on its request: a run hands over at its time limit.")
    # At the cluster's own limit, to ask for more or to run it again would not help.
    is_stuck = bool(request.obstacle and not request.lines)
    scheduler = scheduler_of(scope.engine, latest["cluster"])
    commands = {"Request next time": "\n".join(request.lines)}
    if is_array:
        tables["states"] = _states(scope, rows)
        failed_ids = scope.engine.column(f"""
            SELECT job_id FROM {rows} j WHERE has_failed AND recency = 1
            ORDER BY {_BY_ID} LIMIT {_MOST_ROWS}""")
        noun = "array" if "_" in latest["job_id"] else "job"
        first, *rest = story.array_summary(figures, noun, tables["states"], failed_ids)
        if not is_stuck and len(failed_ids) < min(totals["tasks"], _MOST_ROWS):
            commands["Run only those tasks again"] = story.rerun_line(scheduler, failed_ids) or ""
    else:
        first = story.opening(latest, totals["attempts"])
        why = explanation(scope, latest) if latest["cause"] else []
        rest = [" ".join([*why, *story.circumstances(scheduler, latest | log.figures)])]
    if (is_stuck or chain) and not request.lines:
        rest = [_ASK_FOR_MORE.sub("", text) for text in rest]
    if chain:
        rest.append(story.of_its_run(chain))
    held = story.held(figures, scope.settings.prices.currency)
    rest.insert(0, story.idle_gpus(scope, rows, is_array=is_array))
    result = Result(
        f"Job {figures['job_id']}" + (f" ({latest['job_name']})" if latest["job_name"] else ""),
        summary=[f"{first} {held}", *filter(None, [*rest, *log.sentences, request.obstacle])],
        figures=figures | log.figures | {"run_id": chain and chain[0].job_id},
        tables=tables,
        charts=[Chart("Use of the allocation", "bar", "efficiency", "efficiency", "measure",
                      reference=1.0)] if len(tables["efficiency"]) else [],
        commands={title: text for title, text in commands.items() if text},
        notes=[*log.notes, *story.notes(scope, found, figures), *filter(None, [request.basis]),
               *lines_notes(scope, request.lines),
               *(price_notes(scope, jobs=found.attempts) if figures["cost"] else [])],
        headline=[key for key in _HEADLINE if figures[key] is not None
                  and (figures[key] or key in _EFFICIENCIES)],
        brief_tables=["states", "attempts"] if is_array else (),
        labels=_LABELS,
    )  # fmt: skip
    return with_wait(scope, found.attempts, result)


def _array_figures(scope: Scope, rows: str, latest: Row) -> Row:
    """Returns each figure across the tasks: a mean, a peak, or the value that all of them share."""
    merged = {
        name: f"CASE WHEN count(DISTINCT {name}) = 1 THEN max({name}) END"
        for name in latest
        if name not in _TOTALS
    }
    merged |= {
        key: f"""sum({key} * hours) / nullif(sum(CASE WHEN {key} IS NOT NULL THEN hours END), 0)"""
        for key in _EFFICIENCIES
    }
    merged |= {name: f"min({name})" for name in ("submitted_at", "started_at")}
    merged |= {name: f"avg({name})" for name in ("wait_s", "elapsed_s")}
    peaks = ("ended_at", "mem_peak_bytes", "gpu_mem_peak_bytes", "gpu_util_peak")
    merged |= {name: f"max({name})" for name in peaks}
    merged |= {name: f"sum({name})" for name in ("cpu_used_s", "energy_j")}
    merged |= {"job_id": "max(family_id)", "cause": "max(commonest_cause)"}
    merged |= {
        f"{outcome}_tasks": f"count(CASE WHEN recency = 1 AND outcome = '{outcome}' THEN 1 END)"
        for outcome in ("completed", "failed", "timed_out")
    }
    columns = ", ".join(f'{value} AS "all {name}"' for name, value in merged.items())
    # A task that was requeued ends as its last attempt does.
    last_cause = "CASE WHEN recency = 1 THEN cause END AS cause"
    others = [name for name in (*latest, "outcome", "hours", "recency") if name != "cause"]
    attempts = f"(SELECT {', '.join(others)}, {last_cause} FROM {rows} j)"
    found = scope.engine.row(f"SELECT {columns} FROM {with_commonest_cause(attempts)} j")
    return dict(zip(merged, found.values(), strict=True))


def _states(scope: Scope, rows: str) -> Table:
    tasks = with_commonest_cause(f"(SELECT * FROM {rows} j WHERE recency = 1)", "state")
    data = scope.engine.table(f"""
        SELECT state, CAST(sum(own_tasks) AS BIGINT) AS tasks, max(commonest_cause) AS cause,
            min(elapsed_s) AS shortest_s,
            percentile_cont(0.5) WITHIN GROUP (ORDER BY elapsed_s) AS median_s,
            max(elapsed_s) AS longest_s, sum(cost) AS cost
        FROM {tasks} j GROUP BY state ORDER BY tasks DESC, state""")
    shown = ("state", "tasks", "shortest_s", "median_s", "longest_s", "cost")
    return Table("Tasks by their latest state", data, shown=shown)
