"""The failure study's charts."""

from collections.abc import Mapping

from nodewise.analyses.failures.kinds import KINDS
from nodewise.domain.chart import Chart
from nodewise.domain.result import Table

DISTRIBUTIONS = {
    "run_times": ("elapsed_s", "Run time"),
    "cores": ("cpus", "Cores"),
    "cpu_times": ("cpu_time_s", "Allocated CPU time"),
}


def charts(tables: Mapping[str, Table], hours: str, group: str, *, split: bool) -> list[Chart]:
    """Returns the charts that have data. With `split`, ML and generic jobs are drawn apart."""

    def by_kind(column: str) -> tuple[str, ...]:
        return tuple(f"{prefix}{column}" for prefix in KINDS.values()) if split else ()

    parts = {f" of {kind} jobs": prefix for kind, prefix in KINDS.items()} if split else {"": ""}
    drawn = [
        Chart("Hours lost by cause", "bar", "causes", hours, "cause"),
        Chart("Failure rate, with its 95% interval", "interval", "kinds", "failure_rate", "kind",
              low="failure_rate_low", high="failure_rate_high"),
        Chart("End states", "bar", "states", "jobs_share", "state",
              color="kind" if len(tables["kinds"]) > 1 else None, side_by_side=True),
        Chart(f"{tables['breakdown'].title}: the rate and its 95% interval", "interval",
              "breakdown", "failure_rate", group,
              low="failure_rate_low", high="failure_rate_high", limit=15),
        Chart("Submissions per day", "column", "submissions", "day", "submitted_jobs",
              series=by_kind("submitted_jobs")),
        *(
            Chart(tables[key].title, "column", key, x, "failed_jobs", series=by_kind("failed_jobs"))
            for key, x in (("per_day", "day"), ("hour_of_day", "hour"), ("weekday", "weekday"))
        ),
        *(
            Chart(f"{title}{whose} by outcome", "step", key, x, f"{prefix}cumulative_share",
                  color="outcome", log_x=True)
            for key, (x, title) in DISTRIBUTIONS.items()
            for whose, prefix in parts.items()
        ),
        *(
            Chart(f"Failures{whose} per {period}: autocorrelation and 95% band of chance", "line",
                  f"autocorrelation_{period}", "lag", f"{prefix}autocorrelation",
                  low=f"{prefix}band_low", high=f"{prefix}band_high")
            for period in ("hour", "day", "week")
            for whose, prefix in parts.items()
        ),
    ]  # fmt: skip
    return [chart for chart in drawn if _has_data(tables[chart.table], chart)]


def _has_data(table: Table, chart: Chart) -> bool:
    return all(table.data[name].null_count < len(table) for name in (chart.x, chart.y))
