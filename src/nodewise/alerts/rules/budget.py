"""An account's budget is used up, or will be before its period ends."""

from collections.abc import Iterator
from datetime import timedelta

from nodewise.alerts.evidence import Evidence, LacksDataError
from nodewise.alerts.finding import Finding, Stake
from nodewise.alerts.rule import Rule
from nodewise.analyses.charging.budgets import budgets, in_words


def _check(evidence: Evidence) -> Iterator[Finding]:
    if not (rows := budgets(evidence.scope.refine(since=None)).table().rows):
        raise LacksDataError("It needs budgets: `nodewise ingest FILE`.")
    today = evidence.now.astimezone(evidence.scope.zone).date()
    horizon = today + timedelta(days=evidence.settings.budget.days_ahead)
    for row in rows:
        is_spent = row["status"] == "used up"
        is_near = row["status"] == "at risk" and row["runs_out_on"] <= horizon
        # An account that has stopped running jobs needs no more.
        if not (row["daily_spend"] and (is_spent or is_near)):
            continue
        days = ((row["last_day"] or horizon) - today).days
        short = max(row["daily_spend"] * days - row["remaining"], 0)
        is_hours = row["unit"].endswith("-hours")
        yield Finding(
            subject=row["account"],
            account=row["account"],
            key=f"{row['source']} {row['unit']} {row['first_day']} {row['last_day']}",
            severity="critical" if is_spent and row["source"] == "GrpTRESMins" else "warning",
            title=f"{row['account']}: its budget {'is used up' if is_spent else 'is running out'}",
            evidence=in_words(row),
            stake=Stake(hours=short, unit=row["unit"]) if is_hours else Stake(cost=short),
            action="Tell the account's lead, then raise the budget or cut what it wastes.",
            effect="its work goes on to the end of the period",
            command=evidence.command("waste", f"--account={row['account']}"),
        )


RULE = Rule("budget", "An account's budget is running out", "account", _check)
