"""The last week's hours, cost and failures by account and by partition, in few enough rows."""

from nodewise.domain.result import Result, Row, Table
from nodewise.marts.ledger import JOB_HOURS
from nodewise.query.scope import GROUP_COLUMNS, Scope

WINDOW = "7d"
MOST_GROUPS = 100
_MEASURES = (
    "gpu_hours", "wasted_gpu_hours", "unmeasured_gpu_hours", "core_hours", "wasted_core_hours",
    "cost", "wasted_cost", "own_wasted_gpu_hours", "own_wasted_cost", "ended_jobs", "failed_jobs",
)  # fmt: skip


def recent_usage(scope: Scope) -> Result:
    """Returns a table for each breakdown. All but the costliest groups are summed as `(other)`."""
    week, tables = scope.refine(since=WINDOW), {}
    for by in ("account", "partition"):
        column = GROUP_COLUMNS[by]
        found = JOB_HOURS.summarise(week, _MEASURES, "cluster", by) if scope.now else []
        found.sort(key=lambda row: (-(row["cost"] or 0), row["cluster"], row[column] or ""))
        groups: dict[tuple[str, str], Row] = {}
        for place, row in enumerate(found):
            name = (row[column] or "(none)") if place < MOST_GROUPS else "(other)"
            labels = {"cluster": row["cluster"], by: name, "window": WINDOW}
            group = groups.setdefault((row["cluster"], name), labels)
            group |= {
                key: group.get(key, 0) + row[key] for key in _MEASURES if row[key] is not None
            }
        columns = ("cluster", by, "window", *_MEASURES)
        tables[by] = Table.of(f"By {by}", list(groups.values()), columns)
    return Result("Recent usage", tables=tables)
