"""What would the advice have saved on later jobs, and how many would it have killed?"""

from datetime import UTC, datetime

import pyarrow as pa

from nodewise.analyses.advice import effects
from nodewise.analyses.advice.calibration import Calibration
from nodewise.analyses.advice.history import AMOUNTS, ATTEMPT, at_submission
from nodewise.analyses.advice.rules import CALIBRATED, LEVELS, Rules
from nodewise.analyses.caveats import no_jobs
from nodewise.analyses.compose import checked_breakdown, group_noun, ratio
from nodewise.analyses.failures.rates import rate
from nodewise.domain.chart import Chart
from nodewise.domain.result import Detail, Result, Row, Table
from nodewise.domain.selection import Selection
from nodewise.domain.sql import literal, seconds
from nodewise.domain.units import DAY_S, count, display, percent
from nodewise.marts.endings import ENDED
from nodewise.query.scope import GROUP_COLUMNS, Scope

TITLE = "Backtest of the advice"
_RAN = f"{ENDED} AND started_at IS NOT NULL AND ended_at >= submitted_at"
_TRAINING_SHARE = 0.7
_LIMITS = {"time": "time limit", "mem": "memory", "vram": "GPU model"}
# The obvious rule, with nothing withheld or calibrated: the longest run and a quarter.
_BASELINE = f"most_time * {LEVELS[0].margin}"
_LABELS = {
    **effects.LABELS,
    "replayed_jobs": "Replayed",
    "advised_jobs": "Advised", "killed_jobs": "Killed", "kill_rate_low": "95% from",
    "kill_rate_high": "95% to",
    "baseline_kill_rate": "Baseline's kill rate",
    "baseline_saved_reserved_share": "Baseline's cut",
}  # fmt: skip


def backtest(
    scope: Scope, test_from: datetime | str | None = None, by: str | None = None
) -> Result:
    """Replays the advice on each selected job that was submitted from `test_from` on."""
    checked_breakdown(by)
    start = scope.time(test_from) if test_from else _default_start(scope)
    if not scope.has_jobs:
        return no_jobs(scope, TITLE)
    tested = f"{_RAN} AND submitted_at >= {literal(start)}"
    if not start or not scope.engine.value(f"SELECT count(*) FROM {scope.jobs} j WHERE {tested}"):
        advice = (
            "No job in the test period has ended. Choose an earlier --from, or load a dump with "
            "User, Submit, Start and End."
        )
        return Result(TITLE, summary=[advice], figures={"replayed_jobs": 0, "kill_rate": None})
    replay = replayed(scope, start)

    def tally(jobs: str, group: str | None = None) -> list[Row]:
        return _tally(scope, f"(SELECT * FROM {jobs} j WHERE {tested})", replay, group)

    (figures,) = tally(scope.jobs)
    limit = scope.settings.advice.max_kill_rate
    figures |= {"test_from_at": start, "max_kill_rate": limit}
    figures["within_limit"] = (
        None if figures["kill_rate"] is None else figures["kill_rate"] <= limit
    )
    savings = effects.main_savings(figures)
    savings += ["saved_reserved_share"] * bool(figures["saved_reserved_share"])
    shown = ("advised_jobs", "killed_jobs", "kill_rate")
    tables = {
        "limits": Table.of("Jobs advised and killed, by limit", _by_limit(figures)),
        "breakdown": _breakdown(tally(scope.slices(by or "user"), GROUP_COLUMNS[by or "user"]), by,
                                (*shown, *savings)),
    }  # fmt: skip
    return Result(
        TITLE,
        summary=_summary(scope, figures),
        figures=figures,
        tables=dict(reversed(tables.items())) if by else tables,
        charts=[
            Chart("Share of advised jobs killed, against the setting", "interval", "limits",
                  "kill_rate", "limit", low="kill_rate_low", high="kill_rate_high",
                  reference=limit),
            *(Chart("Where the advice would have cut most", "bar", "breakdown", key,
                    GROUP_COLUMNS[by or "user"], limit=15) for key in savings[:1]),
        ] if figures["advised_jobs"] else [],
        notes=[
            "Each job gets fresh advice, from the jobs that had ended before its submission. Lines "
            "that stay in a script while its work changes will kill more.",
            Detail("A job counts as killed if it needed more than advised, even if it later failed "
                   "or was cancelled, and saves nothing."),
            "Kills come in runs, so the intervals are too narrow.",
            effects.SAVINGS_NOTE,
            *effects.coverage_notes(scope, figures),
        ],
        labels=_LABELS,
    )  # fmt: skip


def replayed(scope: Scope, start: datetime) -> str:
    """Returns the advice that each job from `start` on would have had at its submission."""
    site = scope.site_wide(Selection(cluster=scope.selection.cluster))
    rules = Rules(site)
    first_day = int(start.timestamp() // DAY_S)
    # Older submissions neither are tested nor calibrate those that are.
    oldest = (first_day - scope.settings.advice.calibration_days) * DAY_S
    submissions = scope.engine.keep(f"""
        SELECT * FROM {at_submission(site, site.jobs, oldest, None)} s
        WHERE runs >= {scope.settings.advice.min_runs}""")
    calibration = Calibration(scope, rules, submissions)
    day = f"CAST(floor(submit_s / {DAY_S}) AS BIGINT)"
    tested = f"{submissions} s WHERE submitted_at >= {literal(start)}"
    days = scope.engine.column(f"SELECT DISTINCT {day} FROM {tested}")
    chosen = [{"on_day": each, **calibration.levels(each)} for each in days]
    schema = pa.schema([(name, pa.int64()) for name in ("on_day", *CALIBRATED)])
    levels = scope.engine.provide(pa.Table.from_pylist(chosen, schema))
    named = ", ".join(f"l.{resource} AS {resource}_level" for resource in CALIBRATED)
    known = (
        f"(SELECT s.*, {named} FROM (SELECT * FROM {tested}) s JOIN {levels} l ON on_day = {day})"
    )
    applied = rules.applied(known, {resource: f"{resource}_level" for resource in CALIBRATED})
    return scope.engine.keep(f"""
        SELECT cluster AS advised_cluster, attempt_id, submitted_at AS advised_at,
            {", ".join(effects.ADVISED)},
            CASE WHEN {_BASELINE} < asked_time THEN {_BASELINE} END AS baseline_time
        FROM {applied} a""")


def _default_start(scope: Scope) -> datetime | None:
    moment = scope.engine.value(f"""
        SELECT percentile_cont({_TRAINING_SHARE}) WITHIN GROUP (ORDER BY {seconds("submitted_at")})
        FROM {scope.jobs} j WHERE {_RAN}""")
    return None if moment is None else datetime.fromtimestamp(int(moment), UTC)


def _tally(scope: Scope, jobs: str, replay: str, group: str | None) -> list[Row]:
    joined = f"""(
        SELECT *, {AMOUNTS} FROM {jobs} j LEFT JOIN {replay} r ON cluster = advised_cluster
            AND {ATTEMPT} = attempt_id AND submitted_at = advised_at)"""
    counted = {
        "advised_jobs": "advised",
        "killed_jobs": "killed",
        "killed_completed_jobs": "killed AND state = 'COMPLETED'",
        **{f"{r}_advised_jobs": f"cut_{r}" for r in (*CALIBRATED, "cores")},
        **{f"{r}_killed_jobs": f"killed_{r}" for r in CALIBRATED},
        "baseline_advised_jobs": "baseline_time IS NOT NULL",
        "baseline_killed_jobs": "used_time > baseline_time",
    }
    counts = ", ".join(f"count(CASE WHEN {test} THEN 1 END) AS {n}" for n, test in counted.items())
    # Shares are of reserved core-hours, or of GPU-hours where cores are unknown.
    size = f"coalesce(cpus, gpus, 1) * {effects.PART} / 3600"
    rows = scope.engine.rows(f"""
        SELECT {f"grp AS {group}," if group else ""} count(*) AS replayed_jobs, {counts},
            {effects.SUMS},
            sum(saved_reserved_hours * coalesce(cpus, gpus, 1))
                / nullif(sum(asked_time * {size}), 0) AS saved_reserved_share,
            sum(CASE WHEN used_time <= baseline_time THEN (asked_time - baseline_time) * {size}
                ELSE 0 END) / nullif(sum(asked_time * {size}), 0) AS baseline_saved_reserved_share
        FROM {effects.with_effects(joined)} j {"GROUP BY grp" if group else ""}""")
    for row in rows:
        row |= rate("kill_rate", row["killed_jobs"], row["advised_jobs"])
        row["killed_of_all_share"] = ratio(row["killed_jobs"], row["replayed_jobs"])
        row["baseline_kill_rate"] = ratio(row["baseline_killed_jobs"], row["baseline_advised_jobs"])
    return rows


def _by_limit(figures: Row) -> list[Row]:
    rows = []
    for name, prefix in [("any", ""), *((name, f"{r}_") for r, name in _LIMITS.items())]:
        advised, killed = figures[f"{prefix}advised_jobs"], figures[f"{prefix}killed_jobs"]
        if prefix == "time_":
            # Fewer cores or a smaller GPU can also run a job into its limit.
            advised = max(advised, killed)
        if advised or not prefix:
            counts = {"advised_jobs": advised, "killed_jobs": killed}
            rows.append({"limit": name, **counts, **rate("kill_rate", killed, advised)})
    return rows


def _breakdown(rows: list[Row], by: str | None, shown: tuple[str, ...]) -> Table:
    group = GROUP_COLUMNS[by or "user"]
    rows.sort(key=lambda row: (row[group] is None, row[group] or ""))
    if by != "month":
        rows.sort(key=lambda row: -(row[shown[3] if len(shown) > 3 else "advised_jobs"] or 0))
    title = f"The replay by {group_noun(by or 'user')}"
    return Table.of(title, rows, shown=(group, "replayed_jobs", *shown), detail=by is None)


def _summary(scope: Scope, figures: Row) -> list[str]:
    since = display(figures["test_from_at"], "plain", "", scope.zone)
    jobs = f"{count(figures['replayed_jobs'], 'job')} submitted from {since}"
    if not figures["advised_jobs"]:
        return [f"None of the {jobs} would have had advice, so there is nothing to judge."]
    sentences = [
        f"Of {jobs}, {figures['advised_jobs']:,} would have had advice. It would have killed "
        f"{figures['killed_jobs']:,} of them: "
        f"{percent(figures['kill_rate'])}, {'within' if figures['within_limit'] else 'OVER'} the "
        f"{percent(figures['max_kill_rate'])} allowed. {effects.savings_in_words(figures)}"
    ]
    if figures["baseline_kill_rate"] is not None:
        sentences.append(
            Detail(
                "A limit of the longest run and a quarter would have cut time limits by "
                f"{percent(figures['baseline_saved_reserved_share'] or 0)}, and killed "
                f"{percent(figures['baseline_kill_rate'])} of the jobs that it cut."
            )
        )
    return sentences
