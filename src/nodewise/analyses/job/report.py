"""What happened to this job? `seff`, with its attempts, its cost and what to do next."""

from nodewise.analyses.advice.history import AMOUNTS
from nodewise.analyses.advice.sbatch import LINES_NOTE
from nodewise.analyses.caveats import price_notes
from nodewise.analyses.failures.causes import CAUSE, MEANINGS, with_commonest_cause
from nodewise.analyses.job.diagnosis import explanation, next_request
from nodewise.analyses.job.lookup import Found, find
from nodewise.analyses.job_metrics import with_metrics
from nodewise.analyses.jobs import WAIT
from nodewise.analyses.ledger import with_ledger
from nodewise.domain.chart import Chart
from nodewise.domain.result import Result, Row, Table
from nodewise.domain.scope import Scope
from nodewise.domain.units import count, display, duration, money

_MOST_ROWS = 10_000
_EFFICIENCIES = {
    "gpu_util": "GPU use", "gpu_util_peak": "Peak GPU use",
    "allocated_vram_efficiency": "VRAM efficiency", "cpu_efficiency": "CPU efficiency",
    "ram_efficiency": "RAM efficiency", "time_efficiency": "Time limit used",
}  # fmt: skip
_TOTALS = ("gpu_hours", "core_hours", "cost", "wasted_cost")
_COLUMNS = f"""cluster, job_id, job_id_raw, family_id, job_name, user_name, account, partition_name,
    qos, state, exit_code, exit_signal, {CAUSE} AS cause, submitted_at, started_at, ended_at,
    {WAIT} AS wait_s, elapsed_s, time_limit_s, nodes, node_count, cpus, mem_bytes, gpus,
    coalesce(gpu_model, gpu_key) AS gpu_model, interactive, cpu_used_s, mem_peak_bytes,
    gpu_mem_peak_bytes, allocated_vram_gib, allocated_vram_inferred, requested_vram_efficiency,
    {", ".join(_EFFICIENCIES)}, ram_hoarding, core_hoarding, energy_j, {", ".join(_TOTALS)}"""
_LATEST_FIRST = (
    "coalesce(submitted_at, started_at, ended_at) DESC NULLS LAST, started_at DESC NULLS FIRST, "
    "CASE WHEN outcome = 'other' THEN 1 ELSE 0 END, job_id DESC"
)
_HEADLINE = (
    "cluster", "account", "partition_name", "submitted_at", "wait_s", "time_limit_s", "gpus",
    "gpu_model", "cpus", "mem_bytes", "mem_peak_bytes", "gpu_mem_peak_bytes", *_EFFICIENCIES,
    "wasted_cost",
)  # fmt: skip
_LABELS = {
    **_EFFICIENCIES, "job_id": "Job", "mem_peak_bytes": "Peak RAM", "exit_code": "Exit",
    "gpu_mem_peak_bytes": "Peak VRAM", "efficiency": "Share of the allocation used",
}  # fmt: skip


def job(scope: Scope, job_id: str) -> Result:
    """Returns the story of one job, or the summary of an array.

    A single job's figures describe its latest attempt, while hours and cost cover all of them.

    Raises:
        NotFoundError: The selection holds no job with that id.
    """
    found = find(scope, job_id)
    rows = scope.engine.keep(f"""
        SELECT {_COLUMNS}, outcome, hours, row_number() OVER (ORDER BY {_LATEST_FIRST}) AS place,
            row_number() OVER (PARTITION BY job_id ORDER BY {_LATEST_FIRST}) AS recency
        FROM {with_ledger(scope, with_metrics(scope, found.attempts))} j""")
    columns = scope.engine.table(f"SELECT * FROM {rows} j LIMIT 0").column_names
    names = [name for name in columns if name not in ("outcome", "hours", "place", "recency")]
    listed = f"SELECT {', '.join(names)} FROM {rows} j"
    latest = scope.engine.row(f"{listed} WHERE place = 1")
    totals = scope.engine.row(f"""
        SELECT count(*) AS attempts, count(DISTINCT job_id) AS tasks,
            {", ".join(f"sum({name}) AS {name}" for name in _TOTALS)} FROM {rows} j""")
    is_array = totals["tasks"] > 1
    figures = latest | totals | (_array_figures(scope, rows, latest) if is_array else {})
    order = "length(job_id), job_id, place DESC"
    most = scope.settings.lists.max_rows or _MOST_ROWS
    tables = {
        "attempts": Table(
            "Tasks and attempts" if is_array else "Attempts",
            scope.engine.table(f"{listed} ORDER BY {order} LIMIT {most}"),
            shown=("job_id", "state", "exit_code", "started_at", "elapsed_s", "cost", "nodes"),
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
    if is_array:
        tables["states"] = _states(scope, rows)
        summary = _array_summary(figures, tables["states"])
    else:
        summary = [_opening(latest, totals["attempts"])]
        summary += [" ".join(explanation(scope, latest))] if latest["cause"] else []
    summary.insert(1, _held(figures, scope.settings.prices.currency))
    lines, basis = next_request(scope, f"(SELECT *, {AMOUNTS} FROM {found.attempts} j)", latest)
    return Result(
        f"Job {figures['job_id']}" + (f" ({latest['job_name']})" if latest["job_name"] else ""),
        summary=[" ".join(summary[:2]), *summary[2:]],
        figures=figures,
        tables=tables,
        charts=[Chart("Use of the allocation", "bar", "efficiency", "efficiency", "measure",
                      reference=1.0)] if len(tables["efficiency"]) else [],
        commands={"Request next time": "\n".join(lines)} if lines else {},
        notes=[*_notes(scope, found, figures), basis, *([LINES_NOTE] if lines else []),
               *(price_notes(scope) if figures["cost"] else [])],
        headline=[key for key in _HEADLINE if figures[key] is not None],
        labels=_LABELS,
    )  # fmt: skip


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
    found = scope.engine.row(f"SELECT {columns} FROM {with_commonest_cause(rows)} j")
    return dict(zip(merged, found.values(), strict=True))


def _states(scope: Scope, rows: str) -> Table:
    tasks = with_commonest_cause(f"(SELECT * FROM {rows} j WHERE recency = 1)", "state")
    data = scope.engine.table(f"""
        SELECT state, count(*) AS tasks, max(commonest_cause) AS cause,
            min(elapsed_s) AS shortest_s,
            percentile_cont(0.5) WITHIN GROUP (ORDER BY elapsed_s) AS median_s,
            max(elapsed_s) AS longest_s, sum(cost) AS cost
        FROM {tasks} j GROUP BY state ORDER BY tasks DESC, state""")
    shown = ("state", "tasks", "shortest_s", "median_s", "longest_s", "cost")
    return Table("Tasks by their latest state", data, shown=shown)


def _opening(latest: Row, attempts: int) -> str:
    ran = latest["started_at"] and latest["elapsed_s"] is not None
    return "".join(
        [
            f"{latest['user_name']}'s job" if latest["user_name"] else "The job",
            f" is {latest['state']}",
            f" after {duration(latest['elapsed_s'])}" if ran else "",
            f", on attempt {attempts}." if attempts > 1 else ".",
        ]
    )


def _array_summary(figures: Row, states: Table) -> list[str]:
    whose = f"{figures['user_name']}'s job" if figures["user_name"] else "The job"
    each = ", ".join(f"{row['tasks']:,} {row['state']}" for row in states.rows)
    sentences = [f"{whose} has {count(figures['tasks'], 'task')}: {each}."]
    if figures["cause"] not in (None, "unknown"):
        sentences.append(f"Commonest cause: {figures['cause']}. {MEANINGS[figures['cause']]}")
    return sentences


def _held(figures: Row, currency: str) -> str:
    key, noun = (
        ("gpu_hours", "GPU-hour")
        if figures["gpus"] or figures["gpu_hours"]
        else ("core_hours", "core-hour")
    )
    if figures[key] is None or figures["cost"] is None:
        return "Its hours are unknown."
    return f"It held {count(figures[key], noun)}, costing {money(figures['cost'], currency)}."


def _notes(scope: Scope, found: Found, figures: Row) -> list[str]:
    notes = []
    if found.others:
        others = "; ".join(
            f"{cluster}, {display(moment, 'plain', '', scope.zone)}"
            for cluster, moment in found.others[:5]
        )
        notes.append(
            "This is the latest job with that id. It also names "
            f"{count(len(found.others), 'other')} ({others}): choose with --cluster, --since or "
            "--until."
        )
    if figures["tasks"] > 1:
        notes.append(
            "Efficiencies are the tasks' means, weighted by run time, and peaks their highest. "
            "A range of pending tasks counts as one."
        )
    if any(scope.window) or scope.selection.node or scope.selection.gpu_model:
        notes.append("Attempts, hours and cost cover only the part of the job in the selection.")
    sources = {
        "cpu_efficiency": "CPU use (TotalCPU)",
        "ram_efficiency": "RAM use (MaxRSS, with job steps)",
        **({"gpu_util": "mean GPU use (Jobstats or Prometheus)"} if figures["gpus"] else {}),
    }
    if figures["started_at"] and (
        gaps := [s for key, s in sources.items() if figures[key] is None]
    ):
        notes.append(f"Unmeasured: {', '.join(gaps)}.")
    if figures["allocated_vram_inferred"]:
        notes.append("Its GPU comes in several sizes; the smallest that fits is assumed.")
    return notes
