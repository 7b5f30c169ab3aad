"""How much of what they held did jobs use, and who breaks the rules?"""

from dataclasses import replace
from typing import cast

from nodewise.analyses.caveats import no_jobs
from nodewise.analyses.compose import checked_breakdown, combined, group_noun, ratio
from nodewise.analyses.prices import price_notes
from nodewise.analyses.rankings import Ranking
from nodewise.analyses.rule_findings import rule_tables
from nodewise.analyses.schedulers import how_to_get
from nodewise.analyses.window import span_text
from nodewise.domain.chart import Chart
from nodewise.domain.errors import require_choice
from nodewise.domain.result import Detail, Result, Row, Table
from nodewise.domain.units import count, percent
from nodewise.marts.efficiency_rules import RULES
from nodewise.marts.job_efficiency import DECILES, EFFICIENCY, RESOURCES
from nodewise.marts.offenders import EFFICIENCY_SUMMARIES, check_rules
from nodewise.marts.summary import update_together
from nodewise.query.scope import Scope
from nodewise.sources.scheduler import Need

TITLE = "Efficiency"


def efficiency(scope: Scope, by: str | None = None, rule: str | None = None) -> Result:
    """Returns GPU, CPU, RAM and time-limit efficiency by user or by `by`, and who breaks the rules.

    With `rule`, only that one is checked, and the users who break it lead the answer.
    """
    by = checked_breakdown(by)
    keys = None if rule is None else [require_choice("rule", rule, RULES)]
    if not scope.has_jobs:
        return no_jobs(scope, TITLE)
    update_together(scope, EFFICIENCY_SUMMARIES)
    ranking = Ranking(scope, by, EFFICIENCY, ("jobs", "gpu_hours", "core_hours"))
    figures, jobs = ranking.figures, ranking.figures["ranked_jobs"]
    head = Result(
        TITLE,
        summary=[_summary(figures)] if rule is None or not jobs else [],
        figures=figures,
        notes=[
            *(_coverage_notes(scope, figures) if rule is None and jobs else []),
            *ranking.notes(),
        ],
        span=span_text(scope),
        brief_tables=["breakdown"],
    )
    if not jobs:
        missing = ranking.missing(needs_gpus=False)
        return replace(head, summary=[missing]) if missing else head
    findings = check_rules(scope, keys, with_jobs=bool(rule) or not scope.is_brief)
    found = rule_tables(findings, in_full=rule is not None)
    groups = _breakdown(ranking, detail=rule is not None)
    shows_money = figures["low_use_cost"] is not None or rule
    return combined(
        replace(head, next_step=found.next_step),
        *((groups, found) if rule is None else (found, groups)),
        _distribution(ranking.besides),
        Result("", notes=[note if shows_money else Detail(note) for note in price_notes(scope)]),
    )


def _breakdown(ranking: Ranking, *, detail: bool) -> Result:
    group, noun, figures = ranking.group, group_noun(ranking.by), ranking.figures
    hours = "gpu_hours" if (ranking.besides["gpu_cost_lead"] or 0) > 0 else "core_hours"
    known = [key for name in RESOURCES if figures[key := f"{name}_efficiency"] is not None]
    idle = [key for key in (f"low_use_{hours}", "low_use_cost") if figures[key] is not None]
    table = replace(
        ranking.table(
            f"Efficiency by {noun}", f"low_use_cost DESC NULLS LAST, ranked_{hours} DESC NULLS LAST"
        ),
        shown=(group, *idle[::-1], *known, "ranked_jobs", f"ranked_{hours}"),
        detail=detail,
    )
    low = percent(ranking.scope.settings.waste.low_use_share)
    charts = [
        Chart(f"Efficiency by {noun}", "bar", "breakdown", "efficiency", group,
              series=tuple(known), side_by_side=True, limit=ranking.chart_rows(8)),
        Chart(f"Cost of idle hours in jobs under {low} use, by {noun}", "bar", "breakdown",
              "low_use_cost", group, limit=ranking.chart_rows()),
    ]  # fmt: skip
    return Result(
        "",
        tables={"breakdown": table},
        charts=[chart for chart, data in zip(charts, (known, figures["low_use_cost"]), strict=True)
                if data],
        labels={
            "low_use_gpu_hours": f"Idle GPU-hours under {low}",
            "low_use_core_hours": f"Idle core-hours under {low}",
            "low_use_cost": "Cost of idle hours",
            **{f"{name}_efficiency": f"{name.upper()} used" for name in ("gpu", "cpu", "ram")},
            "time_efficiency": "Time limit used",
        },
    )  # fmt: skip


def _distribution(measures: Row) -> Result:
    """Returns the share of each resource's measured hours in each tenth of efficiency."""
    step = 100 // DECILES
    rows: list[Row] = [
        {"efficiency_range": f"{place * step}-{(place + 1) * step}%"} for place in range(DECILES)
    ]
    series = []
    for name in RESOURCES:
        amounts = [hours or 0 for hours in measures[f"{name}_hours_by_decile"]]
        for amount, row in zip(amounts, rows, strict=True):
            row[f"{name}_hours_share"] = ratio(amount, sum(amounts))
        series += [f"{name}_hours_share"] * any(amounts)
    title = "Share of measured hours at each efficiency"
    chart = Chart(title, "column", "distribution", "efficiency_range", "hours_share",
                  series=tuple(series), side_by_side=True)  # fmt: skip
    return Result(
        "",
        tables={"distribution": Table.of(title, rows, detail=True)},
        charts=[chart] if series else [],
        labels={"efficiency_range": "Efficiency", "hours_share": "Share of hours"},
    )


def _summary(figures: Row) -> str:
    if not figures["ranked_jobs"]:
        return "No selected job ran for long enough to be ranked."
    jobs = count(figures["ranked_jobs"], "job")
    whose = "its" if figures["ranked_jobs"] == 1 else "their"
    used = [
        f"{'at most ' if name == 'gpu' and figures['gpu_peak_only_share'] else ''}"
        f"{percent(figures[f'{name}_efficiency'])} of {whose} {words}"
        for name, (words, *_) in RESOURCES.items()
        if figures[f"{name}_efficiency"] is not None
    ]
    if not used:
        return f"How much of {whose} allocations {jobs} used is unknown."
    *first, last = used
    return f"{jobs} used {', '.join(first)}{' and ' if first else ''}{last}."


def _coverage_notes(scope: Scope, figures: Row) -> list[str]:
    covered, missing = [], []
    for name, (words, _, _, need) in RESOURCES.items():
        if coverage := figures[f"{name}_coverage"]:
            covered.append(f"{words} {percent(coverage)}")
        elif name != "gpu" or figures["ranked_gpu_hours"]:
            missing.append(f"{words}, which needs {how_to_get(scope, cast('Need', need))}")
    notes = [f"Share of the hours with measured use: {', '.join(covered)}."] if covered else []
    if missing:
        notes.append(f"Use is unknown for {'; '.join(missing)}.")
    if peak_only := figures["gpu_peak_only_share"]:
        notes.append(
            f"For {percent(peak_only)} of the GPU-hours only a peak is known. It stands for their "
            "use, which may be lower."
        )
    return notes
