"""The ledger's totals, its cells and one breakdown: all that an overview needs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from nodewise.analyses.caveats import (
    no_jobs,
    unnamed_group_notes,
)
from nodewise.analyses.compose import checked_breakdown, group_noun, ratio
from nodewise.analyses.prices import price_notes, unmatched_prices
from nodewise.analyses.waste import wording
from nodewise.analyses.window import covered, span_text
from nodewise.domain.chart import Chart
from nodewise.domain.result import Result, Row, Table
from nodewise.domain.states import OUTCOMES
from nodewise.marts.ledger import CORES, GPUS, JOB_HOURS, LINES, USES, Resource
from nodewise.query.scope import Scope, group_columns, is_by_people

TITLE = "Where the hours went"
AMOUNTS = [
    *(
        f"{part}{measure}"
        for measure in ("gpu_hours", "core_hours", "cost")
        for part in ("", *(f"{name}_" for name in (*USES, *LINES, "refunded", "own_wasted")))
    ),
    "charged_cost",
    "gpu_cost",
    "core_cost",
    "wasted_gpu_cost",
    "wasted_core_cost",
    "energy_kwh",
    "gpu_energy_kwh",
    *(f"{line}_energy_kwh" for line in LINES),
    *(f"{part}{amount}" for part in ("", "wasted_") for amount in ("energy_cost", "carbon_kg")),
]
_BY_OUTCOME = [f"{outcome}_{it.hours}" for it in (GPUS, CORES) for outcome in OUTCOMES]
_FIGURES = ("jobs", "run_hours", *AMOUNTS, *_BY_OUTCOME, "wasted_cost_share")
# What the notes and the trend need.
_BESIDES = (
    "uncounted_jobs", "assumed_gpus_jobs", "with_gpus_jobs", "unknown_gpus_jobs",
    "unknown_in_gpu_partition_jobs", "metered_gpu_hours", "metered_core_hours", "first_begin_s",
    "last_end_s",
)  # fmt: skip


def waste_ledger(scope: Scope, by: str | None = None, *, prices_nodes: bool = False) -> Result:
    """Returns the ledger, with a breakdown by user or by `by`.

    Set `prices_nodes` if the answer will also price capacity, whose assumed prices need a label.
    """
    grouping = checked_breakdown(by)
    figures = JOB_HOURS.total(scope, (*_FIGURES, *_BESIDES))
    gaps = {name: figures.pop(name) for name in _BESIDES}
    if not figures["jobs"]:
        return _of_no_jobs(scope, grouping)
    cells = JOB_HOURS.summarise(scope, ("jobs", *AMOUNTS, "run_hours"), "outcome")
    cells.sort(key=lambda row: OUTCOMES.index(row["outcome"]))
    if gaps["uncounted_jobs"] and not (figures["gpu_hours"] or figures["core_hours"]):
        # The zero hours of jobs that never ran would otherwise stand for those that did.
        figures |= dict.fromkeys((*AMOUNTS, *_BY_OUTCOME))
        cells = [row | dict.fromkeys(AMOUNTS) for row in cells]
    lead = leading_resource(figures)
    hours, group = lead.hours, group_columns(grouping)[0]
    figures["energy_coverage"] = ratio(gaps[f"metered_{hours}"] or 0, figures[hours])
    for row in cells:
        row["hours_share"] = ratio(row[hours], figures[hours])
    figures["window_covered_share"], partial = covered(scope)
    # Where cores lead, a few GPU jobs can explain a cost that the core-hours do not.
    held = ("jobs", hours, *(["gpu_hours"] if lead is CORES and figures["gpu_hours"] else []))
    uses = tuple(f"{use}_{hours}" for use in USES)
    shown = (*held, "hours_share", *(uses if _is_measured(figures, hours) else ()), "cost")
    title = f"{lead.heading} by outcome" + " and use" * _is_measured(figures, hours)
    if figures[hours] is None:
        title, shown = "Run time by outcome", ("jobs", "run_hours")
    ledger = Table.of(title, cells, shown=("outcome", *shown))
    groups = scope.engine.table(_breakdown(scope, grouping))
    own = "own_" if is_by_people(grouping) and figures["refunded_cost"] else ""
    share = "own_waste_share" if own else "all_waste_share"
    breakdown = Table(
        f"Waste by {group_noun(grouping)}",
        groups,
        shown=(group, *held, f"{own}wasted_{hours}", f"{own}wasted_cost", share),
        detail=by is None and groups[group].null_count == len(groups),
    )
    tables = {"breakdown": breakdown, "ledger": ledger}
    lines = [line for line in LINES if figures[f"{line}_{hours}"] or figures[f"{line}_cost"]]
    return Result(
        TITLE,
        summary=[*wording.summary(scope, figures, lead), *partial,
                 *unmatched_prices(scope)],
        figures=figures,
        tables=tables if by else dict(reversed(tables.items())),
        charts=[
            Chart(ledger.title, "bar", "ledger", hours, "outcome", series=uses),
            Chart(breakdown.title, "bar", "breakdown", f"{own}wasted_cost", group,
                  limit=None if by == "month" else 15),
        ] if figures[hours] is not None else [
            Chart(ledger.title, "bar", "ledger", "run_hours", "outcome")
        ] * bool(figures["run_hours"]),
        notes=[*wording.coverage_notes(scope, figures, gaps, lead),
               *(unnamed_group_notes(scope, by) if by else []),
               *price_notes(scope, nodes=prices_nodes)],
        headline=[f"{line}_{amount}" for amount in (hours, "cost") for line in lines],
        span=span_text(scope),
        labels={"hours_share": "Share", "all_waste_share": "Share of waste",
                "own_waste_share": "Share"},
    )  # fmt: skip


def leading_resource(figures: Mapping[str, Any]) -> Resource:
    """Returns the resource that costs more, with which an answer leads."""
    costs = {GPUS: figures["gpu_cost"] or 0, CORES: figures["core_cost"] or 0}
    if costs[GPUS] == costs[CORES]:
        return GPUS if figures["gpu_hours"] else CORES
    return max(costs, key=costs.__getitem__)


def _is_measured(figures: Row, amount: str) -> bool:
    """Returns whether any use is known of an amount, or there is none of it to measure."""
    return bool(figures[f"busy_{amount}"] or figures[f"idle_{amount}"] or figures[amount] == 0)


def _of_no_jobs(scope: Scope, by: str) -> Result:
    """Keeps the usual keys and columns, for a script that loops over users or weeks."""
    figures = dict.fromkeys((*_FIGURES, "energy_coverage", "window_covered_share")) | {"jobs": 0}
    columns = [*group_columns(by), "jobs", *AMOUNTS, "all_waste_share", "own_waste_share"]
    breakdown = Table.of(f"Waste by {group_noun(by)}", [], columns, detail=True)
    return replace(no_jobs(scope, TITLE), figures=figures, tables={"breakdown": breakdown})


def _breakdown(scope: Scope, by: str) -> str:
    keys = group_columns(by)
    wasted = "own_wasted_cost" if is_by_people(by) else "wasted_cost"
    worst = [] if keys[0] == "month" else [f"{wasted} DESC", "cost DESC"]
    return f"""
        SELECT *, wasted_cost / nullif(sum(wasted_cost) OVER (), 0) AS all_waste_share,
            own_wasted_cost / nullif(sum(own_wasted_cost) OVER (), 0) AS own_waste_share
        FROM ({JOB_HOURS.query(scope, ("jobs", *AMOUNTS), by)}) g
        ORDER BY {", ".join(f"{key} NULLS LAST" for key in (*worst, *keys))}"""
