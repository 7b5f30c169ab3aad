"""What each budget has left, and when it will run out."""

import math
from collections import defaultdict
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from difflib import get_close_matches

from nodewise.analyses.charging.allowances import Allowance, allowances
from nodewise.analyses.charging.tree import Tree
from nodewise.analyses.compose import ratio
from nodewise.analyses.prices import price_notes
from nodewise.analyses.window import covered
from nodewise.domain.result import Result, Row, Table
from nodewise.domain.selection import Selection
from nodewise.domain.times import day_text
from nodewise.domain.units import DAY_S, count, money, number
from nodewise.marts.ledger import JOB_HOURS
from nodewise.marts.recorded import records
from nodewise.query.scope import Scope

TITLE = "Budgets"
PACE_DAYS = 30
# Worst first.
STATUSES = ("used up", "at risk", "unknown", "on track", "not begun", "ended")
_LABELS = {"spent_share": "Used", "runs_out_on": "Runs out", "last_day": "Ends", "amount": "Budget"}
_COLUMNS = (
    "account", "status", "amount", "spent", "remaining", "unit", "spent_share", "daily_spend",
    "runs_out_on", "first_day", "last_day", "coverage", "source", "cluster",
)  # fmt: skip
_SHOWN = ("account", "status", "amount", "unit", "spent_share", "runs_out_on", "last_day")
_UNITS = {"gpu_hours": "GPU-hours", "core_hours": "core-hours", "billing_hours": "billing-hours"}
_REFUNDED = {name: f"refunded_{name}" for name in ("cost", "gpu_hours", "core_hours")}
_MOST_OF_THE_PERIOD = 0.95
# A budget with no end is at risk if it runs out this soon, and no date further off is given.
_SOON_DAYS, _LATEST_DAYS = 90, 3650
_INSTANT, _DAY = timedelta(seconds=1), timedelta(days=1)

# The rows of each day in which an account, or one under it, held anything.
_Days = dict[str, dict[date, list[Row]]]


def budgets(scope: Scope) -> Result:
    """Returns the budgets of the selected accounts that were in force in the window, or are now.

    A budget counts all of its account's jobs, so no other filter plays a part.
    """
    tree, notes = Tree(scope), list[str]()
    stored = "SELECT cluster FROM budgets UNION SELECT cluster FROM accounts"
    clusters = scope.engine.column(
        f"SELECT * FROM ({stored}) c WHERE {scope.in_cluster} ORDER BY 1"
    )
    rows = [row for cluster in clusters for row in _standings(scope, tree, cluster, notes)]
    rows.sort(key=lambda it: (STATUSES.index(it["status"]), it["runs_out_on"] or date.max))
    currency = scope.settings.prices.currency
    if any(row["unit"] == currency for row in rows):
        notes += price_notes(scope)
    tally = {it: sum(row["status"] == it for row in rows) for it in STATUSES[:3]}
    return Result(
        TITLE,
        summary=_summary(scope, rows, tally),
        figures={"budgets": len(rows)}
        | {f"{it.replace(' ', '_')}_budgets": many for it, many in tally.items()},
        tables={
            "budgets": Table.of("Budgets, the most urgent first", rows, _COLUMNS, shown=_SHOWN)
        },
        notes=list(dict.fromkeys(notes)),
        labels=_LABELS,
    )


def in_words(row: Row) -> str:
    """Returns how a budget stands, in a sentence."""

    def amount(value: float) -> str:
        is_hours = row["unit"].endswith("-hours")
        return f"{number(value)} {row['unit']}" if is_hours else money(value, row["unit"])

    def day(key: str) -> str:
        return f"{row[key].day} {row[key]:%B %Y}"

    whose, ends = (
        row["account"],
        f"; the period ends on {day('last_day')}" if row["last_day"] else "",
    )
    if row["spent"] is None:
        return f"What {whose} has spent of {amount(row['amount'])} is unknown."
    at_least = "at least " * (
        (row["coverage"] or 0) < _MOST_OF_THE_PERIOD and bool(row["first_day"])
    )
    spent = f"{whose} has spent {at_least}{amount(row['spent'])} of {amount(row['amount'])}"
    spent += " under GrpTRESMins" * (row["source"] == "GrpTRESMins")
    when = f"{'by' if at_least else 'on'} {day('runs_out_on')}" if row["runs_out_on"] else ""
    if row["status"] == "used up" and when:
        return f"{spent}, which ran out {when}{ends}."
    if row["status"] == "at risk":
        return f"{spent}, and at this pace runs out {when}{ends}."
    return f"{spent}{', which lasts at this pace' * (row['status'] == 'on track')}{ends}."


def _summary(scope: Scope, rows: list[Row], tally: dict[str, int]) -> list[str]:
    if not rows and scope.visible_jobs:
        return ["No account that you lead has a budget in force."]
    if not rows:
        return [
            "No budget is in force. Load a spreadsheet with the columns account, budget, start "
            "and end: `nodewise ingest FILE`."
        ]
    counts = ", ".join(f"{many:,} {status}" for status, many in tally.items() if many)
    is_past = scope.now and scope.now != scope.data_end
    when = f" on {day_text(scope.now - _INSTANT, scope.zone)}" if scope.now and is_past else ""
    lead = f"{count(len(rows), 'budget')}{when}: {counts or 'none at risk'}."
    return [lead, in_words(rows[0])]


def _standings(scope: Scope, tree: Tree, cluster: str, notes: list[str]) -> Iterator[Row]:
    (since, until), chosen = scope.window, scope.selection.account
    # A parent's budget counts jobs that its lead may not see. Only their sum leaves here.
    site = scope.site_wide(Selection(cluster=cluster, until=until))
    if (now := site.now or scope.select(Selection()).data_end) is None:
        notes.append("Budgets are judged by jobs with dates, and none is loaded.")
        return
    listed = [
        it
        for it in allowances(scope, tree, cluster, now - _INSTANT)
        if tree.is_open(it.account)
        and (not chosen or it.account in chosen)
        and (not it.ends_at or it.ends_at > (since or now - _INSTANT))
        and not (until and it.starts_at and it.starts_at >= until)
    ]
    paced_from = _midnight(site, _date(site, now) - timedelta(days=PACE_DAYS))
    paced_s = sum(record.covered_s(paced_from, now) for record in records(site))
    starts = [paced_from, *(it.starts_at for it in listed)]
    first = min(filter(None, starts)) if all(starts) else None
    days = {
        model: _days(
            scope, tree, Selection(cluster=cluster, since=first, until=until, gpu_model=model)
        )
        for model in {it.gpu_model for it in listed}
    }
    for it in listed:
        spending = {
            day: _spent(it, rows) for day, rows in sorted(days[it.gpu_model][it.account].items())
        }
        row = {
            **vars(it),
            "unit": _unit(scope, it),
            "first_day": it.starts_at and _date(site, it.starts_at),
            "last_day": it.ends_at and _date(site, it.ends_at - _INSTANT),
        }
        if problem := _why_unknown(scope, tree, it, spending):
            notes.append(problem)
            yield dict.fromkeys(_COLUMNS) | row | {"status": "unknown"}
            continue
        recent = sum(it for day, it in spending.items() if day >= _date(site, paced_from))
        pace = recent / paced_s * DAY_S if paced_s >= DAY_S else None
        yield row | _standing(scope, it, spending, pace, now, notes)


def _days(scope: Scope, tree: Tree, selection: Selection) -> _Days:
    measures = (*_REFUNDED, *_REFUNDED.values(), "billing_hours")
    days: _Days = defaultdict(lambda: defaultdict(list))
    for row in JOB_HOURS.summarise(scope.site_wide(selection), measures, "day", "account"):
        for account in tree.lineage(selection.cluster[0], row["account"]) if row["day"] else ():
            days[account][date.fromisoformat(row["day"])].append(row)
    return days


def _spent(it: Allowance, rows: list[Row]) -> float:
    """Returns a day's spending. Billing units that some jobs lack make it not a number."""
    unknown = math.nan if it.measure == "billing_hours" else 0
    held = sum(unknown if row[it.measure] is None else row[it.measure] for row in rows)
    refunded = (row[_REFUNDED[it.measure]] or 0 for row in rows if it.source == "spreadsheet")
    return float(held - sum(refunded))


def _unit(scope: Scope, it: Allowance) -> str:
    hours = _UNITS.get(it.measure)
    return (
        f"{it.gpu_model or ''} {hours}".strip()
        if hours
        else it.currency or scope.settings.prices.currency
    )


def _why_unknown(scope: Scope, tree: Tree, it: Allowance, spending: dict[date, float]) -> str:
    if it.currency not in (None, own := scope.settings.prices.currency):
        return f"Some budgets are in {it.currency}, and prices in {own}. Set prices.currency."
    if math.isnan(sum(spending.values())):
        return "Some jobs lack Slurm's billing units. Load them again, with AllocTRES."
    may_be_misspelt = not (spending or scope.visible_jobs or it.account in tree.known)
    if may_be_misspelt and (near := get_close_matches(it.account, tree.known, n=1, cutoff=0.8)):
        return f"No job has the account {it.account!r}. Did its budget mean {near[0]!r}?"
    return ""


def _standing(
    scope: Scope,
    it: Allowance,
    spending: dict[date, float],
    pace: float | None,
    now: datetime,
    notes: list[str],
) -> Row:
    start, end = it.starts_at, min(now, it.ends_at or now)
    decay = math.log(2) * DAY_S / it.half_life_s if it.half_life_s else 0.0
    spent, passed_on = 0.0, None
    for day, amount in spending.items():
        midnight = _midnight(scope, day)
        if (not start or day >= _date(scope, start)) and midnight < end:
            middle = midnight + min(_DAY, end - midnight) / 2
            spent += amount * math.exp(-decay * ((end - middle) / _DAY))
            passed_on = passed_on or (day if spent and spent >= it.amount else None)
    if decay:
        remembered = end - timedelta(seconds=4 * it.half_life_s)
        start = max(start or remembered, remembered)
    coverage, has_begun = None, not start or start < end
    if start and has_begun:
        coverage, gaps = covered(
            scope.select(Selection(cluster=it.cluster, since=start, until=end))
        )
        if gaps and (coverage or 0) < _MOST_OF_THE_PERIOD:
            notes.append(
                f"Jobs since {day_text(start, scope.zone)} are loaded only in part, so more was "
                "spent than is shown. Load the rest."
            )
    if not it.is_period_known:
        notes.append(
            "GrpTRESMins is set against every loaded job. Load `scontrol show config` to count as "
            "Slurm does, with its decay and resets."
        )
    left = _days_left(it.amount, spent, pace, decay)
    runs_out = None if left is None else (now if has_begun else start or now) + timedelta(days=left)
    is_over = bool(it.ends_at and it.ends_at <= now)
    if spent >= it.amount:
        status = "used up"
    elif not has_begun:
        status = "not begun"
    elif not is_over and runs_out and runs_out < (it.ends_at or now + timedelta(_SOON_DAYS)):
        status = "at risk"
    elif pace is None or (coverage is not None and coverage < _MOST_OF_THE_PERIOD):
        status, runs_out = "unknown", None
    else:
        status, runs_out = ("ended", None) if is_over else ("on track", runs_out)
    if status == "used up":
        runs_out_on = _date(scope, end - _INSTANT) if decay else passed_on
    else:
        runs_out_on = runs_out and _date(scope, runs_out)
    return {
        "status": status, "spent": spent, "remaining": it.amount - spent, "daily_spend": pace,
        "spent_share": ratio(spent, it.amount), "runs_out_on": runs_out_on, "coverage": coverage,
    }  # fmt: skip


def _days_left(amount: float, spent: float, pace: float | None, decay: float) -> float | None:
    """Where use decays, a steady pace only approaches `pace / decay`."""
    if not pace or spent >= amount or (decay and pace / decay <= amount):
        return None
    days = (amount - spent) / pace
    if decay:
        days = math.log((pace / decay - spent) / (pace / decay - amount)) / decay
    return days if days <= _LATEST_DAYS else None


def _date(scope: Scope, moment: datetime) -> date:
    return moment.astimezone(scope.zone).date()


def _midnight(scope: Scope, day: date) -> datetime:
    return datetime.combine(day, time(), scope.zone)
