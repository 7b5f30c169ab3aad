"""The ledger over time, and against the period before."""

from datetime import UTC, datetime, time, timedelta
from itertools import pairwise
from typing import Any

from nodewise.analyses.compose import ratio
from nodewise.analyses.waste.totals import AMOUNTS
from nodewise.domain.chart import Chart
from nodewise.domain.result import Result, Row, Table
from nodewise.domain.times import Period, day_text, periods
from nodewise.domain.units import DAY_S, number, percent
from nodewise.marts.ledger import JOB_HOURS, LINES, Resource
from nodewise.marts.recorded import Record, is_recorded, records
from nodewise.query.scope import Scope

COMPARED = ("gpu_hours", "core_hours", "cost", "wasted_gpu_hours", "wasted_core_hours",
            "wasted_cost")  # fmt: skip
_DAY = timedelta(days=1)
# Without a window, the longest of these that fits the data twice is compared.
_USUAL_SPANS = (30 * _DAY, 7 * _DAY)
# The share of a period that the data must cover for its days to stand for it.
_ENOUGH = 0.9
# Idle hours are wasted only if measured. The measured share may move this much by chance.
_MEASURED_ALIKE = 0.2


def trend(scope: Scope, lead: Resource) -> Result:
    """Returns the ledger for each day, week or month, whichever suits the selection's length."""
    span = JOB_HOURS.total(scope, ("first_begin_s", "last_end_s"))
    if span["first_begin_s"] is None:
        return Result("")
    first, last = (datetime.fromtimestamp(side, UTC) for side in span.values())
    first, last = max(first, scope.window[0] or first), min(last, scope.window[1] or last)
    days = (last - first).days
    period: Period = "day" if days <= 62 else "week" if days <= 200 else "month"
    measures = ("jobs", *AMOUNTS, "wasted_cost_share")
    found = {row.pop(period): row for row in JOB_HOURS.summarise(scope, measures, period)}
    # A period without jobs has no hours, but an amount that is never known stays unknown.
    empty = {"jobs": 0} | {
        name: 0.0 if any(row[name] is not None for row in found.values()) else None
        for name in AMOUNTS
    }
    recorded = records(scope)
    rows: list[Row] = []
    for name, start, end in periods(first, max(first, last), period, scope.zone):
        if name in found or start < last:
            amounts = found.get(name, empty if is_recorded(recorded, start, end) else {})
            rows.append({"period": name, "started_at": start, **dict.fromkeys(measures), **amounts})
    if None in found:
        rows.append({"period": None, "started_at": None, **found[None]})
    hours = lead.hours
    for row in rows:
        lines = sum(row[f"{line}_{hours}"] or 0 for line in LINES)
        row[f"remaining_{hours}"] = None if row[hours] is None else max(0.0, row[hours] - lines)
    shown = ("period", "jobs", hours, f"wasted_{hours}", "wasted_cost", "wasted_cost_share")
    series = tuple(f"{line}_{hours}" for line in (*LINES, "remaining"))
    along = "started_at" if period == "month" else "period"
    return Result(
        "",
        tables={"trend": Table.of(f"Waste per {period}", rows, shown=shown, detail=True)},
        charts=[
            Chart(f"{lead.heading} per {period}", "column",
                  "trend", along, hours, series=series),
            Chart(f"Wasted share of the cost per {period}", "line", "trend", along,
                  "wasted_cost_share"),
        ],
        labels={"period": period.capitalize(), "wasted_cost_share": "Wasted share of cost"},
    )  # fmt: skip


def change(scope: Scope, lead: Resource) -> Result:
    """Returns the window against the period before it, by the day that the data covers.

    Without a start, the window is the last 30 days, or 7 where the data is too short.
    """
    figures: dict[str, Any] = {
        key: None for name in COMPARED for key in (f"previous_{name}", f"{name}_change_share")
    }
    recorded = records(scope)
    bounds = recorded and _periods_to_compare(scope, recorded)
    if not bounds or bounds[0] >= bounds[1]:
        return Result("", figures=figures)
    # A cluster that only one period has would look like a rise or a fall.
    compared = [it for it in recorded if it.covered_s(bounds[0], bounds[2])]
    lacking = [
        record.cluster
        for record in compared
        if any(record.covered_s(*it) < _ENOUGH * (it[1] - it[0]).total_seconds()
               for it in pairwise(bounds))
    ]  # fmt: skip
    if lacking or not compared:
        whose = f" of {', '.join(lacking)}" * (0 < len(lacking) < len(compared))
        note = f"No change is given, as the data{whose} misses part of the period before, or of "
        advice = " Choose another with --cluster." * bool(whose)
        tables = {}
        if whole := [it for it in compared if it.cluster not in lacking]:
            sums = [_sums(scope, whole, *sides) for sides in pairwise(bounds)]
            tables = _change_table(lead, sums, f", in {', '.join(it.cluster for it in whole)}")
        return Result("", figures=figures, tables=tables, notes=[f"{note}this one.{advice}"])
    previous, current = (_sums(scope, compared, *sides) for sides in pairwise(bounds))
    if not previous["jobs"]:
        note = "No selected job ran in the period before, so no change is given."
        return Result("", figures=figures, notes=[note])
    hours = lead.hours
    unmeasured = [ratio(it[f"unmeasured_{hours}"], it[hours]) for it in (previous, current)]
    measured = [1 - share for share in unmeasured if share is not None]
    is_alike = not measured or max(measured) - min(measured) <= _MEASURED_ALIKE
    for name in COMPARED:
        growth = ratio(current[f"daily_{name}"], previous[f"daily_{name}"])
        figures[f"previous_{name}"] = previous[name]
        if growth is not None and (is_alike or not name.startswith("wasted_")):
            figures[f"{name}_change_share"] = growth - 1
    notes = []
    if not is_alike:
        notes.append(
            f"No change in waste is given, as use is measured for {percent(measured[0])} of the "
            f"{lead.noun} before and {percent(measured[1])} now."
        )
    rows, wasted = [previous, current], f"wasted_{lead.hours}"
    summary = []
    if (growth := figures[f"{wasted}_change_share"]) is not None:
        moved = f"{'rose' if growth > 0 else 'fell'} {percent(abs(growth))}"
        ends = [f"{number(row[f'daily_{wasted}'])} ({_days(scope, row)})" for row in rows]
        summary = [
            f"Wasted {lead.noun} a day {moved if abs(growth) > 1e-9 else 'did not change'}, "
            f"from {ends[0]} to {ends[1]}."
        ]
    return Result(
        "", summary=summary, figures=figures, tables=_change_table(lead, rows), notes=notes
    )


def _change_table(lead: Resource, sums: list[Row], where: str = "") -> dict[str, Table]:
    names, wasted = ("previous", "current"), f"wasted_{lead.hours}"
    rows = [{"compared": name, **row} for name, row in zip(names, sums, strict=True)]
    shown = ("compared", "started_at", "ended_at", lead.hours, wasted, f"daily_{wasted}")
    return {"change": Table.of(f"Against the period before{where}", rows, shown=shown, detail=True)}


def _days(scope: Scope, period: Row) -> str:
    last = period["ended_at"] - timedelta(seconds=1)
    sides = (day_text(moment, scope.zone) for moment in (period["started_at"], last))
    return " to ".join(dict.fromkeys(sides))


def _periods_to_compare(
    scope: Scope, recorded: list[Record]
) -> tuple[datetime, datetime, datetime] | None:
    """Returns the start of the period before, and the start and end of the current one."""
    since, until = scope.window[0], scope.window[1] or scope.now
    if until is None:
        return None
    if since is None:
        until = min(until, max(it.until for it in recorded))
        length = until - min(it.since for it in recorded)
        span = next((span for span in _USUAL_SPANS if length >= 2 * span), None)
        return None if span is None else (until - 2 * span, until - span, until)
    if since >= until:
        return None
    start, end = since.astimezone(scope.zone), until.astimezone(scope.zone)
    if all(moment.day == 1 and moment.time() == time() for moment in (start, end)):
        # Whole calendar months are compared with whole calendar months.
        year, month = divmod(
            2 * (12 * start.year + start.month) - 12 * end.year - end.month - 1, 12
        )
        return start.replace(year=max(year, 2), month=month + 1).astimezone(UTC), since, until
    return since - min(until - since, since - datetime(2, 1, 1, tzinfo=UTC)), since, until


def _sums(scope: Scope, recorded: list[Record], since: datetime, until: datetime) -> Row:
    """Returns the sums and daily means of the part of a period that these records cover."""
    start = max(since, min(it.since for it in recorded))
    end = min(until, max(it.until for it in recorded))
    days = {it.cluster: it.covered_s(start, end) / DAY_S for it in recorded}
    summed = (*COMPARED, "unmeasured_gpu_hours", "unmeasured_core_hours")
    rows = JOB_HOURS.summarise(scope.refine(since=start, until=end), ("jobs", *summed), "cluster")
    rows = [row for row in rows if row["cluster"] in days]
    totals: Row = {"started_at": start, "ended_at": end, "jobs": sum(row["jobs"] for row in rows)}
    for name in summed:
        known = [row for row in rows if row[name] is not None]
        is_known = bool(known) or not rows
        totals[name] = float(sum(row[name] for row in known)) if is_known else None
        if name in COMPARED:
            daily = sum(row[name] / days[row["cluster"]] for row in known)
            totals[f"daily_{name}"] = float(daily) if is_known else None
    return totals
