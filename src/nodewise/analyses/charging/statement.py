"""What each account is charged for a period, and what is refunded."""

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

from nodewise.analyses.caveats import no_jobs, unnamed_group_notes
from nodewise.analyses.charging.budgets import budgets
from nodewise.analyses.charging.tree import Tree
from nodewise.analyses.compose import combined, ratio
from nodewise.analyses.prices import price_notes, unmatched_prices
from nodewise.analyses.window import covered
from nodewise.domain.accounts import ROOT
from nodewise.domain.causes import CAUSE, SITE_FAULT
from nodewise.domain.chart import Chart
from nodewise.domain.result import Detail, Result, Row, Table
from nodewise.domain.selection import Selection
from nodewise.domain.units import count, display, money
from nodewise.marts.ledger import JOB_HOURS
from nodewise.query.scope import Scope

TITLE = "Statement"
COSTS = ("charged_cost", "refunded_cost", "cost")
_AMOUNTS = ("jobs", "gpu_hours", "core_hours", *COSTS)
_LABELS = {
    "charged_cost": "Charged", "refunded_cost": "Refunded", "hour_price": "Price of an hour",
    "rolled_up_cost": "With sub-accounts",
}  # fmt: skip


def last_month_unless_dated(scope: Scope) -> Scope:
    """Returns the scope, for the last whole month if it names no time."""
    if any(scope.window):
        return scope
    month = Selection(month="last")
    return scope.refine(since=month.since, until=month.until)


def charges(scope: Scope) -> Result:
    """Returns the charges of each account. No amount is rounded."""
    figures = JOB_HOURS.total(scope, (*_AMOUNTS, "uncounted_jobs"))
    uncounted, (rows, under) = figures.pop("uncounted_jobs"), _accounts(scope, Tree(scope))
    figures["accounts"] = sum(bool(row["account"] and row["jobs"]) for row in rows)
    hours = [key for key in ("gpu_hours", "core_hours") if figures[key]]
    shown = ("account", "jobs", *hours, *COSTS[:2], *["rolled_up_cost"] * bool(under))
    columns = ("account", "parent", *_AMOUNTS, "rolled_up_cost")
    tables = {
        "statement": Table.of("Charges by account", rows, columns, shown=shown),
        "sub_accounts": Table.of(
            "Accounts under others",
            under,
            ("account", "sub_account", "charged_cost"),
            detail=bool(figures["jobs"]) or not under,
        ),
    }
    if not rows:
        return replace(no_jobs(scope, TITLE), figures=figures, tables=tables)
    unknown = [f"{count(uncounted, 'job')} with unknown hours could not be charged."]
    unnamed = unnamed_group_notes(scope, "account") if figures["jobs"] else []
    return Result(
        TITLE,
        summary=[*_summary(scope, figures, rows), *unknown * bool(uncounted)],
        figures=figures,
        tables=tables,
        charts=[Chart("Charges by account", "bar", "statement", "cost", "account",
                      series=COSTS[:2], limit=15)],
        notes=[*price_notes(scope), *unnamed],
        labels=_LABELS,
    )  # fmt: skip


def statement(scope: Scope) -> Result:
    """Returns the charges with the lines behind them, after a sentence if jobs are missing."""
    share, partial = covered(scope)
    if not partial and (until := scope.window[1]) and scope.data_end and scope.data_end < until:
        end = display(scope.data_end, "plain", "", scope.zone)
        partial = [f"The data ends at {end}, before this period does."]
    users = JOB_HOURS.summarise(scope, _AMOUNTS, "account", "user")
    users.sort(key=lambda row: (*_costliest(row), row["user_name"] or ""))
    columns = ("account", "user_name", *_AMOUNTS)
    standing = budgets(scope)
    lines = Result(
        "",
        summary=unmatched_prices(scope),
        tables={
            "users": Table.of("Charges by user", users, columns, detail=True),
            "refunds": _refunds(scope),
            "prices": _prices(scope),
            "budgets": replace(standing.table(), detail=True),
        },
        notes=[Detail(note) for note in standing.notes],
        labels=standing.labels,
    )
    step = "Add --to FOLDER for the CSV, and a PDF for each account."
    opening = Result(TITLE, partial, {"window_covered_share": share}, next_step=step)
    return combined(opening, charges(scope), lines)


def _costliest(row: Row) -> tuple[float, str]:
    return -round(row["charged_cost"] or 0, 6), row["account"] or ""


def _accounts(scope: Scope, tree: Tree) -> tuple[list[Row], list[Row]]:
    """Returns each account's own charges, and those of the accounts under it."""
    chosen = scope.selection
    rows = {row["account"]: row for row in JOB_HOURS.summarise(scope, _AMOUNTS, "account")}
    # A lead gets the sum of the accounts under theirs, but not what any one user had in them.
    wider = (scope.select if chosen.user else scope.site_wide)(replace(chosen, account=()))
    parents: dict[str | None, str] = {}
    under: dict[tuple[str, str | None], float] = defaultdict(float)
    for row in (
        JOB_HOURS.summarise(wider, ["charged_cost"], "cluster", "account") if tree.rows else ()
    ):
        line = tree.lineage(row["cluster"], row["account"])
        parents |= dict(pairwise(line))
        for above in line[1:]:
            if above != ROOT and tree.is_open(above) and above in (chosen.account or [above]):
                rows.setdefault(above, dict.fromkeys(_AMOUNTS, 0) | {"account": above})
                name = row["account"] if tree.is_open(row["account"]) else None
                under[above, name] += row["charged_cost"] or 0
    for account, row in rows.items():
        row["parent"] = parents.get(account) if tree.is_open(parents.get(account)) else None
        row["rolled_up_cost"] = row["charged_cost"]
    for (above, _), cost in under.items():
        if rows[above]["rolled_up_cost"] is not None:
            rows[above]["rolled_up_cost"] += cost
    lines = [
        {"account": above, "sub_account": name, "charged_cost": cost}
        for (above, name), cost in under.items()
    ]
    lines.sort(key=lambda row: (*_costliest(row), row["sub_account"] or ""))
    return sorted(rows.values(), key=_costliest), lines


def _refunds(scope: Scope) -> Table:
    rows = scope.engine.table(f"""
        SELECT account, job_id, user_name, ended_at, {CAUSE} AS cause, nodes, cost AS refunded_cost,
            cluster, submitted_at
        FROM {scope.jobs} j WHERE {SITE_FAULT} AND cost > 0
        ORDER BY round(cost, 6) DESC, cluster, job_id, ended_at""")
    shown = ("account", "job_id", "user_name", "ended_at", "cause", "refunded_cost")
    return Table("Jobs refunded for the site's faults", rows, shown, detail=True)


def _prices(scope: Scope) -> Table:
    places = ("partition_name", "qos") * scope.settings.prices.vary
    resource = (
        "CASE WHEN on_gpus THEN coalesce(gpu_key || ' GPU', 'GPU') ELSE 'core' END AS resource"
    )
    rows = JOB_HOURS.summarise(
        scope, ("gpu_hours", "core_hours", "cost"), "account", resource, *places
    )
    for row in rows:
        row["hours"] = row["core_hours" if row["resource"] == "core" else "gpu_hours"]
        row["hour_price"] = ratio(row["cost"], row["hours"])
    keys = ("account", "resource", *places)
    rows.sort(key=lambda row: [row[key] or "" for key in keys])
    held = [row for row in rows if row["hours"]]
    return Table.of("Prices applied", held, (*keys, "hours", "hour_price", "cost"), detail=True)


def _summary(scope: Scope, figures: Row, rows: list[Row]) -> list[str]:
    if figures["cost"] is None and figures["jobs"]:
        return ["The hours of these jobs are unknown. Load a dump with Elapsed and AllocTRES."]
    charged, refunded = (
        money(figures[key] or 0, scope.settings.prices.currency) for key in COSTS[:2]
    )
    sentences = [f"{charged} is charged to {count(figures['accounts'], 'account')}."]
    if unnamed := next((row["charged_cost"] for row in rows if row["account"] is None), None):
        cost = money(unnamed, scope.settings.prices.currency)
        sentences = [f"{charged} is charged, of which {cost} is for jobs that name no account."]
        sentences = sentences if figures["accounts"] else [f"{charged} is charged, to no account."]
    sentences = sentences if figures["jobs"] else []
    for row in rows if scope.selection.account else ():
        if (whole := row["rolled_up_cost"]) != row["charged_cost"]:
            cost = money(whole, scope.settings.prices.currency)
            sentences.append(f"{row['account']} and the accounts under it are charged {cost}.")
    if figures["refunded_cost"]:
        sentences.append(f"Another {refunded} was lost to the site's faults, and is refunded.")
    return sentences
