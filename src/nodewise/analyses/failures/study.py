"""How do jobs fail here? The study of Chu et al. (ICPE 2023), with causes, loops and bursts."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

from nodewise.analyses.caveats import no_jobs
from nodewise.analyses.compose import by_name, checked_breakdown, group_noun, ratio
from nodewise.analyses.failures.bursts import Burst, bursts, count_bursts
from nodewise.analyses.failures.charts import DISTRIBUTIONS, charts
from nodewise.analyses.failures.distributions import cumulative, end_states
from nodewise.analyses.failures.kinds import (
    FEWEST_TO_COMPARE,
    KINDS,
    comparable,
    comparison,
    in_kind_order,
)
from nodewise.analyses.failures.rates import DENOMINATOR_NOTE, rate, with_rates
from nodewise.analyses.failures.retries import RetryLoop, retry_loops
from nodewise.analyses.failures.timing import timing_tables
from nodewise.analyses.prices import price_notes
from nodewise.analyses.schedulers import how_to_get
from nodewise.analyses.waste.totals import leading_resource
from nodewise.analyses.window import span_text
from nodewise.domain.causes import MEANINGS
from nodewise.domain.result import Detail, Result, Row, Table
from nodewise.domain.units import count, number, percent
from nodewise.marts.endings import COUNTS, LOSSES
from nodewise.marts.ledger import JOB_HOURS
from nodewise.query.scope import Scope, group_columns, is_by_people

TITLE = "How jobs fail"
TOO_FEW_FOR_BURSTS = "The selection names too few users to look for bursts."
_NOUNS = {"gpu_hours": "GPU-hour", "core_hours": "core-hour"}
_RATES = ("ended_jobs", "failed_jobs", "failure_rate", "failure_rate_low", "failure_rate_high")
_MEASURES = (
    *COUNTS, "elapsed_known_failed_jobs", "early_failed_jobs", "failed_mean_elapsed_s", *LOSSES,
    "failed_mean_gpu_hours", "failed_mean_core_hours", "failed_cpu_used_s",
)  # fmt: skip
# What the tables and the notes need.
_BESIDES = (
    "gpu_cost", "core_cost", "gpu_hours", "run_hours", "ended_cpu_used_s", "ended_users",
    "submit_known_jobs", "cores_known_jobs", "undated_failed_jobs", "coded_failed_jobs",
)  # fmt: skip
_FIGURES_BY_KIND = (
    *_RATES, "timeout_rate", "early_failure_share", "failed_mean_elapsed_s", "failed_core_hours",
    "failed_mean_core_hours",
)  # fmt: skip
_LABELS = {
    "ended_jobs": "Ended jobs", "failed_jobs": "Failed jobs", "failure_rate_low": "95% from",
    "failure_rate_high": "95% to", "jobs_share": "Share of jobs", "hours_share": "Share of hours",
    "run_time_share": "Share of run time", "early_failure_share": "Failed early",
    "elapsed_s": "Run time", "median_elapsed_s": "Median run", "mean_elapsed_s": "Mean run",
    "cpu_time_s": "Allocated CPU time", "job_name": "Name", "first_submitted_at": "From",
    "hour": "Hour of day", "cost": "Cost of those hours",
    **{f"{p}cumulative_share": "Share of jobs at or below" for p in ("", *KINDS.values())},
    **{f"{p}autocorrelation": "Autocorrelation" for p in KINDS.values()},
}  # fmt: skip


def failures(scope: Scope, by: str | None = None) -> Result:
    """Returns the failure study, with a breakdown by user or by `by`."""
    checked_breakdown(by)
    figures = JOB_HOURS.total(scope, ("jobs", *_MEASURES, *_BESIDES))
    facts = {name: figures.pop(name) for name in _BESIDES}
    figures = _with_shares(figures)
    if not figures["jobs"]:
        return no_jobs(scope, TITLE)
    if not figures["ended_jobs"]:
        advice = "No selected job is known to have ended" + (
            " in the window." if scope.window[1] else ". Load a dump with the column State."
        )
        return Result(TITLE, summary=[advice], figures=figures)
    hours = leading_resource(facts).hours
    kinds = {row["kind"]: row for row in in_kind_order(_outcomes(scope, "kind"))}
    compared, sentences = comparison(kinds)
    figures |= compared
    for kind, prefix in KINDS.items():
        figures |= {f"{prefix}{key}": kinds.get(kind, {}).get(key) for key in _FIGURES_BY_KIND}
    figures |= dict.fromkeys(("retry_loops", "bursts"))
    if facts["ended_users"] >= scope.settings.failures.burst_users:
        figures["bursts"] = count_bursts(scope)
    timeouts = ["timeout_rate"] * bool(figures["timeout_rate"])
    shown = (*_RATES[:3], f"failed_{hours}", *timeouts, "early_failure_share", *_RATES[3:])
    tables = {"breakdown": _breakdown(scope, by, hours, shown)} if by else {}
    tables |= {
        "kinds": Table.of("Outcomes by kind of job", list(kinds.values()), shown=("kind", *shown)),
        "causes": _causes(scope, hours),
    }
    main = "breakdown" if by else "causes"
    answer = Result(
        TITLE,
        summary=[
            _lead(figures),
            *map(Detail, sentences),
            *_findings(scope, figures, tables["causes"], hours),
        ],
        figures=figures,
        tables=tables,
        notes=[DENOMINATOR_NOTE, *_coverage(scope, figures, facts, kinds), *price_notes(scope)],
        labels=_LABELS,
        span=span_text(scope),
        brief_tables=[main],
        next_step="`nodewise jobs --where outcome=failed` lists them."
        * bool(figures["failed_jobs"]),
    )
    if scope.is_brief and len(tables[main]):
        return answer
    tables["states"] = end_states(scope)
    if not by:
        tables["breakdown"] = _breakdown(scope, by, hours, shown)
    tables |= _patterns(scope, hours)
    if _can_loop(facts):
        figures["retry_loops"] = len(tables["retry_loops"])
    split = comparable(kinds) and "unknown" not in kinds
    drawn = charts(tables, hours, group_columns(by or "user")[0], split=split)
    return replace(answer, figures=figures, tables=tables, charts=drawn)


def _patterns(scope: Scope, hours: str) -> dict[str, Table]:
    return {
        "retry_loops": _listed(
            "Retry loops", RetryLoop, retry_loops(scope),
            ("user_name", "job_name", "tries", "first_submitted_at", "cause", hours),
        ),
        "bursts": _listed(
            "Bursts across users", Burst, bursts(scope),
            ("started_at", "ended_at", "users", "expected_users", "failed_jobs", "nodes", hours),
        ),
        **timing_tables(scope),
        **{
            key: cumulative(scope, measure, f"{title} by outcome")
            for key, (measure, title) in DISTRIBUTIONS.items()
        },
    }  # fmt: skip


def _can_loop(facts: Row) -> bool:
    return bool(facts["submit_known_jobs"] and facts["ended_users"])


def _with_shares(row: Row) -> Row:
    return {
        **with_rates(row),
        **rate("early_failure_share", row["early_failed_jobs"], row["elapsed_known_failed_jobs"]),
        "completed_share": ratio(row["completed_jobs"], row["ended_jobs"]),
        "cancelled_share": ratio(row["cancelled_jobs"], row["ended_jobs"]),
    }


def _outcomes(scope: Scope, by: str) -> list[Row]:
    """Returns the groups in which a job ended, or one that ends later failed or timed out."""
    rows = JOB_HOURS.summarise(scope, _MEASURES, by)
    return [_with_shares(it) for it in rows if it["ended_jobs"] or any(it[n] for n in LOSSES)]


def _causes(scope: Scope, hours: str) -> Table:
    amounts = ("gpu_hours", "core_hours", "cost")
    measures = ("ended_jobs", "named_users", *amounts, "ended_mean_elapsed_s")
    by_kind = {
        (row["cause"], row["kind"]): row
        for row in JOB_HOURS.summarise(scope, ("ended_jobs", "core_hours"), "cause", "kind")
    }
    rows = scope.engine.rows(f"""
        SELECT cause, ended_jobs AS jobs,
            ended_jobs / nullif(sum(ended_jobs) OVER (), 0) AS jobs_share,
            nullif(named_users, 0) AS users, gpu_hours, core_hours,
            {hours} / nullif(sum({hours}) OVER (), 0) AS hours_share, cost,
            ended_mean_elapsed_s AS mean_elapsed_s
        FROM ({JOB_HOURS.query(scope, measures, "cause", where="cause IS NOT NULL")}) c
        ORDER BY {hours} DESC NULLS LAST, cost DESC NULLS LAST, jobs DESC, cause""")
    for row in rows:
        for kind, prefix in KINDS.items():
            own = by_kind.get((row["cause"], kind), {})
            row[f"{prefix}jobs"] = own.get("ended_jobs", 0)
            row[f"{prefix}core_hours"] = own.get("core_hours")
        row["meaning"] = MEANINGS[row["cause"]]
    shown = ("cause", "jobs", hours, "hours_share", "cost", "users", "jobs_share")
    columns = list(rows[0]) if rows else list(dict.fromkeys([*shown, *amounts]))
    return Table.of("Causes of failures and timeouts, by hours lost", rows, columns, shown=shown)


def _breakdown(scope: Scope, by: str | None, hours: str, shown: tuple[str, ...]) -> Table:
    keys = group_columns(by or "user")
    group, rows = keys[0], by_name(_outcomes(scope, by or "user"), keys)
    # What a node's fault cost is not held against people.
    is_excused = is_by_people(by or "user")

    def lost(row: Row, amount: str) -> float:
        return float((row[f"failed_{amount}"] or 0) - is_excused * (row[f"refunded_{amount}"] or 0))

    if group != "month":
        rows.sort(key=lambda row: (-lost(row, hours), -lost(row, "jobs")))
    shown += (f"refunded_{hours}",) * (is_excused and any(row["refunded_jobs"] for row in rows))
    title = f"Failures by {group_noun(by or 'user')}"
    return Table.of(title, rows, shown=(group, *shown), detail=by is None)


def _listed(title: str, kind: type, found: Sequence[Any], shown: tuple[str, ...]) -> Table:
    columns = [field.name for field in fields(kind)]
    return Table.of(title, [vars(each) for each in found], columns, shown=shown)


def _lead(figures: Row) -> str:
    return (
        f"Of {count(figures['ended_jobs'], 'job')} that ended, {number(figures['failed_jobs'])} "
        f"failed: {percent(figures['failure_rate'])} (95% interval "
        f"{percent(figures['failure_rate_low'])} to {percent(figures['failure_rate_high'])})."
        + f" Another {percent(figures['timeout_rate'])} timed out."
        * bool(figures["timeout_rate"])
    )


def _findings(scope: Scope, figures: Row, ranked: Table, hours: str) -> list[str]:
    sentences = []
    if figures["early_failure_share"] is not None:
        timed, among = figures["elapsed_known_failed_jobs"], "failures"
        if timed < figures["failed_jobs"]:
            among = f"the {count(timed, 'failure')} with a known run time"
        sentences.append(
            f"{percent(figures['early_failure_share'])} of {among} came within "
            f"{count(scope.settings.failures.early_minutes, 'minute')}."
        )
    if figures[f"failed_{hours}"]:
        sentences.append(f"Failed jobs held {count(figures[f'failed_{hours}'], _NOUNS[hours])}.")
    top = ranked.rows[0] if len(ranked) else None
    if top and top["hours_share"] and top["cause"] != "unknown":
        sentences.append(
            f'The costliest cause is "{top["cause"]}", with {percent(top["hours_share"])} of the '
            "hours of failures and timeouts."
        )
    if figures["bursts"]:
        sentences.append(f"{count(figures['bursts'], 'burst')} hit many users at once.")
    return [" ".join(sentences)] if sentences else []


def _coverage(scope: Scope, figures: Row, facts: Row, kinds: dict[str, Row]) -> list[str]:
    meaning = "An ML job held a GPU or ran on a node that the inventory lists with GPUs."
    if not comparable(kinds):
        meaning += f" Without {FEWEST_TO_COMPARE} jobs of each kind, no comparison is made."
    notes: list[str] = [Detail(meaning)]
    untimed = figures["failed_jobs"] - figures["elapsed_known_failed_jobs"]
    unfinished = figures["jobs"] - figures["ended_jobs"]
    unknown = kinds.get("unknown", {}).get("ended_jobs", 0)
    undated = facts["undated_failed_jobs"]
    in_window = " in the window. Hours count when they were held" if scope.window[1] else ""
    held = how_to_get(scope, "allocation")
    gaps = {
        f"The counts and rates leave out {count(unfinished, 'job')} not known to have ended"
        f"{in_window}.": unfinished,
        f"The kind of {count(unknown, 'job')} is unknown. Load {held}, or a node "
        "inventory.": unknown,
        f"The run time of {count(untimed, 'failed job')} is unknown, so early failures and hours "
        "leave them out.": untimed,
        f"The end time of {count(undated, 'failed job')} is unknown, so the tables about "
        "time, loops and bursts leave them out, and give rates that are too low.": undated,
        "The failed jobs have no exit codes. A dump with ExitCode would tell their causes.": (
            figures["failed_jobs"] and not facts["coded_failed_jobs"]
        ),
        f"Cores and CPU time are unknown. Load {held}.": not facts["cores_known_jobs"],
        "Retry loops need users and submit times: the columns User and Submit.": (
            not _can_loop(facts)
        ),
        TOO_FEW_FOR_BURSTS: figures["bursts"] is None,
    }
    notes += [note for note, applies in gaps.items() if applies]
    notes.append(
        Detail(
            f"Hours and days are in {scope.zone.key}. More with --table: hour_of_day, weekday, "
            "submissions, run_times, cores, cpu_times, and per_ or autocorrelation_ hour, day or "
            "week."
        )
    )
    return notes
