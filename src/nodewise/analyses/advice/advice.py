"""What should each recurring kind of job request, and what would that save?"""

from nodewise.analyses.advice import effects
from nodewise.analyses.advice.changes import Change, lines_notes
from nodewise.analyses.advice.current import Current, current
from nodewise.analyses.advice.rules import LEVELS
from nodewise.analyses.advice.savings import savings, savings_by_kind
from nodewise.analyses.caveats import no_jobs
from nodewise.analyses.compose import by_name, checked_breakdown, group_noun, ratio
from nodewise.domain.chart import Chart
from nodewise.domain.result import Detail, Result, Row, Table
from nodewise.domain.units import count, duration, number, percent
from nodewise.query.scope import Scope, group_columns

TITLE = "What to request"
_SCRIPTS_PRINTED = 3
# One user has few kinds of job, and wants the lines for all of them.
_OWN_SCRIPTS_PRINTED = 50
_LIMITS = {"time": "time", "mem": "memory", "vram": "GPU model"}
# The table's columns, and the columns of a kind that they come from.
_COLUMNS = {
    "cluster": "cluster", "user_name": "user_name", "job_name": "job_name",
    "partition_name": "partition_name", "node_count": "hosts", "gpus": "gpus", "runs": "runs",
    "time_limit_s": "asked_time", "longest_elapsed_s": "most_time",
    "mem_per_node_bytes": "asked_mem", "peak_mem_per_node_bytes": "most_mem",
    "cpus": "asked_cores", "most_busy_cpus": "most_cores", "advised_cpus": "advised_cores",
    "gpu_model": "gpu_key", "peak_vram_per_gpu_bytes": "most_vram",
    "advised_gpu_model": "advised_model",
}  # fmt: skip
_ADDED = (
    "kind",
    "advised_time_limit_s",
    "advised_mem_per_node_bytes",
    "sbatch",
    "reason",
    "obstacle",
)
_SAVED = (*effects.SAVINGS, "saved_reserved_share")
_LABELS = {
    **effects.LABELS,
    "kind": "Job", "advised_time_limit_s": "Time", "advised_mem_per_node_bytes": "RAM per node",
    "advised_cpus": "Cores", "advised_gpu_model": "GPU", "advised_jobs": "Advised",
    "user_and_kind": "Job",
}  # fmt: skip
_NEEDED = {"user_name": "User", "submitted_at": "Submit", "started_at": "Start", "ended_at": "End"}


def advice(scope: Scope, by: str | None = None) -> Result:
    """Returns the lines for each kind of job in the selection, and their savings on its jobs."""
    checked_breakdown(by)
    if not scope.has_jobs:
        return no_jobs(scope, TITLE)
    found = current(scope)
    # Savings are stored for the whole site's advice, but one person's are summed afresh.
    known = found.kinds if scope.is_about_people or scope.visible_jobs else found.known_kinds
    rows = scope.engine.rows(f"SELECT * FROM {known} k ORDER BY kind_id")
    fitted = {kind["kind_id"]: kind for kind in map(_fitted, rows, found.changes(rows))}
    by_kind = savings_by_kind(scope, fitted.values())
    (figures,) = savings(scope, fitted.values())
    shown = effects.main_savings(figures)
    ranked_by = shown + ["saved_reserved_hours"] * bool(figures["saved_reserved_hours"])
    shown += ["saved_reserved_share"] * bool(figures["saved_reserved_share"])
    kinds = [
        _described(found, fitted[kind_id], by_kind)
        for kind_id in scope.engine.column(f"SELECT kind_id FROM {found.kinds} k ORDER BY kind_id")
    ]
    # No unit is common to the savings, so a kind ranks by its share of each.
    kinds.sort(key=lambda row: -sum((row.get(key) or 0) / figures[key] for key in ranked_by))
    advised = [kind for kind in kinds if kind["sbatch"]]
    figures |= {"recurring_kinds": len(kinds), "advised_kinds": len(advised)}
    for resource, level in found.levels.items():
        figures[f"{resource}_margin"] = None if level is None else LEVELS[level].margin
    printed = _OWN_SCRIPTS_PRINTED if scope.selection.user else _SCRIPTS_PRINTED
    columns = [*_COLUMNS, *_ADDED, "user_and_kind", "jobs", "replayed_jobs", *_SAVED]
    keys = group_columns(by or "user")
    group, groups = keys[0], by_name(savings(scope, fitted.values(), by or "user"), keys)
    if group != "month":
        groups.sort(key=lambda row: -sum((row[key] or 0) / figures[key] for key in ranked_by))
    tables = {
        "advice": Table.of(
            "Kinds of job, by saving", advised, columns,
            shown=("user_name", "kind", "jobs", *shown),
        ),
        "breakdown": Table.of(
            f"Savings by {group_noun(by or 'user')}", groups,
            [*keys, "jobs", "replayed_jobs", "advised_jobs", *_SAVED],
            shown=(group, "jobs", "advised_jobs", *shown), detail=by is None,
        ),
        "unchanged": Table.of(
            "Kinds of job without advice", [kind for kind in kinds if not kind["sbatch"]], columns,
            shown=("user_name", "kind", "runs", "reason"), detail=bool(advised),
        ),
    }  # fmt: skip
    return Result(
        TITLE,
        summary=_summary(scope, figures),
        figures=figures,
        tables={"breakdown": tables.pop("breakdown"), **tables} if by else tables,
        charts=[
            Chart(f"{effects.LABELS[key]}, by {'kind of job' if by is None else by}", "bar",
                  "breakdown" if by else "advice", key, group if by else "user_and_kind", limit=15)
            for key in shown
        ],
        commands={
            (str if place == 1 or scope.selection.user else Detail)(
                f"{place}. {kind['user_and_kind']}: {kind['reason']}"): kind["sbatch"]
            for place, kind in enumerate(advised[:printed], 1)
        },
        notes=[*_obstacles(scope, kinds), *_notes(scope, found, figures, advised, printed)],
        labels=_LABELS,
        next_step="`nodewise advice --user NAME` gives all of a user's lines."
        if len(advised) > 1 and not scope.selection.user else "",
    )  # fmt: skip


def _fitted(kind: Row, change: Change) -> Row:
    """Returns a kind with its `change`, and without the cuts that do not fit."""
    dropped = [key for key in ("time", "mem", "cores", "vram") if key not in change.made]
    dropped += ["model"] * ("vram" in dropped)
    return kind | {f"advised_{key}": None for key in dropped} | {"change": change}


def _described(found: Current, kind: Row, saved: dict[tuple[str, ...], Row]) -> Row:
    change: Change = kind["change"]
    name = kind["job_name"] or _request_in_words(kind)
    return {
        **{column: kind[source] for column, source in _COLUMNS.items()},
        **saved[kind["cluster"], kind["user_name"], kind["script"]],
        "kind": name,
        "user_and_kind": f"{kind['user_name']}, {name}",
        "advised_time_limit_s": change.made.get("time", {}).get("time_limit_s"),
        "advised_mem_per_node_bytes": change.made.get("mem", {}).get("mem_per_node_bytes"),
        "sbatch": "\n".join(change.lines),
        "reason": found.reason(kind, change),
        "obstacle": change.obstacle or None,
    }


def _obstacles(scope: Scope, kinds: list[Row]) -> list[str]:
    """One user is told what to do about each kind that needs more than it can get."""
    stopped = [kind for kind in kinds if kind["obstacle"] and scope.selection.user]
    return [f"{kind['kind']}: {kind['obstacle']}" for kind in stopped[:_OWN_SCRIPTS_PRINTED]]


def _request_in_words(kind: Row) -> str:
    parts = [
        kind["gpus"] and count(kind["gpus"], "GPU"),
        kind["asked_cores"] and count(kind["asked_cores"], "core"),
        kind["asked_time"] and duration(kind["asked_time"]),
    ]
    return ", ".join(filter(None, parts)) or "unnamed"


def _summary(scope: Scope, figures: Row) -> list[str]:
    if not figures["recurring_kinds"]:
        known = scope.engine.row(f"""
            SELECT {", ".join(f"count({name}) AS {name}" for name in _NEEDED)}
            FROM {scope.jobs} j""")
        lacking = ", ".join(column for name, column in _NEEDED.items() if not known[name])
        return [
            f"No kind of job has run {count(scope.settings.advice.min_runs, 'time')}, so there is "
            "too little history for advice." + f" Load a dump with {lacking}." * bool(lacking)
        ]
    kinds = f"{count(figures['recurring_kinds'], 'recurring kind')} of job"
    if not figures["advised_kinds"]:
        return [f"There is no advice for the {kinds}."]
    return [
        f"There is advice for {number(figures['advised_kinds'])} of {kinds}. "
        + effects.savings_in_words(figures)
    ]


def _notes(
    scope: Scope, found: Current, figures: Row, advised: list[Row], printed: int
) -> list[str]:
    notes = effects.coverage_notes(scope, figures)
    if share := ratio(figures["recurring_jobs"], figures["replayed_jobs"]):
        notes.append(
            Detail(
                f"Recurring kinds hold {percent(share)} of the jobs that ran. `--table unchanged` "
                "says why the other kinds have no advice."
            )
        )
    if withheld := [_LIMITS[name] for name, level in found.levels.items() if level is None]:
        notes.append(
            f"Advice on {' and '.join(withheld)} is withheld: on this site's recent jobs, no "
            f"margin kept the kills under {percent(found.rules.settings.max_kill_rate)}."
        )
    if not advised:
        return notes
    if any(kind["reason"].startswith("recent") for kind in advised):
        notes.append("A larger request after a kill is untested.")
    if any(kind["advised_gpu_model"] for kind in advised):
        notes.append("A smaller GPU is assumed to take up to twice as long over its busy time.")
    if len(advised) > printed:
        notes.append(Detail("`--output csv` gives every kind's lines."))
    return [
        *notes,
        *lines_notes(scope, (line for kind in advised for line in kind["sbatch"].splitlines())),
        effects.SAVINGS_NOTE,
        Detail("They are hindsight: `nodewise backtest advice` tests the advice."),
    ]
