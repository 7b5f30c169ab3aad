"""How long do jobs wait, and what does the workload look like?"""

from dataclasses import replace

from nodewise.analyses.caveats import no_jobs
from nodewise.analyses.compose import checked_breakdown
from nodewise.analyses.queue.shape import SPREADS, shape_figures, spread_tables
from nodewise.analyses.queue.waits import waits, waits_by_request
from nodewise.analyses.timeline import daily_mean, submissions
from nodewise.domain.chart import Chart
from nodewise.domain.result import Detail, Result, Row, Table
from nodewise.domain.units import count, duration, percent
from nodewise.query.scope import Scope

TITLE = "The queue and the workload"
_HEADLINE = (
    "median_elapsed_s", "p90_elapsed_s", "median_time_limit_s", "submissions_per_day",
    "gpu_jobs_share", "array_share", "interactive_share", "multi_node_share",
)  # fmt: skip
_LABELS = {
    "p90_wait_s": "90th percentile", "max_wait_s": "Longest", "pending_jobs": "Pending",
    "median_elapsed_s": "Median run time", "p90_elapsed_s": "90th percentile run time",
    "gpu_jobs_share": "Jobs with GPUs", "array_share": "Array tasks", "jobs_share": "Share of jobs",
    "interactive_share": "Interactive jobs", "multi_node_share": "Jobs on several nodes",
    "feature": "Constraint",
}  # fmt: skip


def queue(scope: Scope, by: str | None = None) -> Result:
    """Returns waits by partition, GPU model, size and `by`, and the workload's shape."""
    checked_breakdown(by)
    figures, tables = waits(scope, by)
    if not figures["jobs"]:
        return no_jobs(scope, TITLE)
    main = "breakdown" if by else "partition_waits"
    if not (scope.is_brief and figures["waits_known_jobs"] and not tables[main].detail):
        tables |= waits_by_request(scope, detail=bool(by)) | spread_tables(scope, figures["tasks"])
    if not figures["waits_known_jobs"]:
        tables |= {key: replace(tables[key], detail=False) for key in ("run_times", "states")}
    daily = submissions(scope, {"submitted_jobs": "jobs", "submitted_tasks": "tasks"})
    tables["submissions"] = daily
    figures |= shape_figures(scope)
    figures["submissions_per_day"] = daily_mean(scope, daily, "submitted_tasks")
    return Result(
        TITLE,
        summary=_summary(figures, tables["partition_waits"]),
        figures=figures,
        tables=tables,
        charts=_charts(tables),
        notes=_notes(figures),
        # A source that does not record arrays, for one, would show none.
        headline=[key for key in _HEADLINE if figures[key]],
        brief_tables=[main],
        next_step="`nodewise now` says why jobs wait today." * bool(figures["pending_jobs"]),
        labels=_LABELS,
    )


def _summary(figures: Row, partitions: Table) -> list[str]:
    if not figures["waits_known_jobs"]:
        return [
            f"The waits of these {count(figures['tasks'], 'job')} are unknown: the data lacks "
            "submit or start times, or they never differ. Load a dump with Submit and Start."
        ]
    sentence = (
        f"Of {count(figures['waits_known_jobs'], 'job')} that started, half waited "
        f"{duration(figures['median_wait_s'])} or less, and nine in ten "
        f"{duration(figures['p90_wait_s'])} or less."
    )
    # A partition of a handful of jobs would lead by chance.
    least = max(10, figures["waits_known_jobs"] / 100)
    named = [r for r in partitions.rows if r["partition_name"] and r["waits_known_jobs"] >= least]
    if (
        len(named) > 1
        and (slowest := max(named, key=lambda r: r["median_wait_s"]))["median_wait_s"]
    ):
        sentence += (
            f" Of the busy partitions, {slowest['partition_name']} is the slowest, with a median "
            f"of {duration(slowest['median_wait_s'])}."
        )
    return [sentence]


def _charts(tables: dict[str, Table]) -> list[Chart]:
    charts = []
    for key, table in tables.items():
        name = table.columns[0]
        if table.data[name].null_count == len(table):
            continue
        if key == "submissions":
            charts.append(Chart(table.title, "column", key, "day", "submitted_jobs"))
        elif key in SPREADS:
            charts.append(Chart(table.title, "bar", key, "jobs", name, limit=15))
        elif table.data["median_wait_s"].null_count < len(table):
            series = ("median_wait_s", "p90_wait_s")
            chart = Chart(table.title, "bar", key, "wait_s", name, series=series, limit=15)
            charts.append(replace(chart, side_by_side=True))
    return charts


def _notes(figures: Row) -> list[str]:
    notes: list[str] = []
    if known := figures["waits_known_jobs"]:
        notes += [
            f"The wait is known for {percent(known / figures['jobs'])} of the jobs; those still "
            "pending, or cancelled in the queue, have none.",
            Detail("A wait starts when the job became eligible, or else at its submission."),
        ]
    if 0 < figures["interactive_coverage"] < 1:
        notes.append(
            f"The interactive share is of the {percent(figures['interactive_coverage'])} of jobs "
            "whose records tell."
        )
    if figures["tasks"] > figures["jobs"]:
        notes.append(
            Detail("Pending jobs, `tasks` and the shares count each pending task of an array.")
        )
    lacking = {
        "Timelimit": "median_time_limit_s",
        "AllocTRES": "gpu_jobs_share",
        "Constraints": "constrained_share",
        "SubmitLine": "interactive_share",
    }
    if columns := [column for column, key in lacking.items() if figures[key] is None]:
        notes.append(Detail(f"A dump with {', '.join(columns)} would add to the workload's shape."))
    return [*notes, Detail(f"More with --table: {', '.join(SPREADS)}, submissions.")]
