"""The answer of `savings`."""

from collections import Counter
from collections.abc import Mapping, Sequence

from nodewise.alerts.savings.comparing import FOLLOWED_DAYS, LEAST_DAYS, compare, estimate
from nodewise.alerts.savings.told import Told
from nodewise.analyses.prices import price_notes
from nodewise.domain.chart import Chart
from nodewise.domain.result import Result, Row, Table
from nodewise.domain.units import count, money, number
from nodewise.query.scope import Scope

_LEAST_USERS = 5
_UNITS = {True: "GPU-hours", False: "core-hours"}
_LEFT_OUT = {
    "too early": f"told under {LEAST_DAYS} days before the end of the data",
    "left": "ran nothing afterwards",
    "ran too little": "ran too little afterwards",
    "not measured": "whose use is no longer measured",
    "nobody comparable": "with too few comparable others",
}
_COLUMNS = (
    "user_name", "waste", "about", "told_at", "outcome", "days", "before_share", "after_share",
    "expected_share", "comparable_users", "after_hours", "saved_hours", "hours_unit", "saved_cost",
)  # fmt: skip
_SHOWN = ("user_name", "waste", "before_share", "after_share", "expected_share", "outcome")
_KIND_COLUMNS = ("waste", "compared_users", "saved_cost", "saved_cost_low", "saved_cost_high")


def savings(scope: Scope, told: Mapping[str, Sequence[Told]]) -> Result:
    """Returns what the selected users saved after they were told, with its interval."""
    rows = compare(scope, told)
    compared = [row for row in rows if row["peers"]]
    figures: Row = {
        "verdict": "cannot tell yet",
        "told_users": _users(rows),
        "compared_users": _users(compared),
        "improved_users": _users([row for row in rows if row["outcome"] == "improved"]),
        **_saved("cost", compared),
        **_saved("gpu_hours", [row for row in compared if row["on_gpus"]]),
        **_saved("core_hours", [row for row in compared if not row["on_gpus"]]),
    }
    if figures["saved_cost"] is not None:
        figures["verdict"] = "saved" if figures["saved_cost_low"] > 0 else "no saving shown"
    kinds = [
        {"waste": waste, "compared_users": _users(own), **_saved("cost", own)}
        for waste in dict.fromkeys(row["waste"] for row in compared)
        for own in [[row for row in compared if row["waste"] == waste]]
    ]
    listed = sorted(map(_listed, rows), key=lambda row: -(row.get("saved_cost") or 0))
    listed.sort(key=lambda row: "saved_cost" not in row)
    chart = Chart("Saved, with its 95% interval", "interval", "kinds", "saved_cost", "waste",
                  low="saved_cost_low", high="saved_cost_high", reference=0)  # fmt: skip
    return Result(
        "What telling users saved",
        summary=_summary(scope, figures, rows, has_record=bool(told)),
        figures=figures,
        tables={
            "users": Table.of("Share of hours lost", listed, _COLUMNS, shown=_SHOWN),
            "kinds": Table.of("By kind of waste", kinds, _KIND_COLUMNS, detail=True),
        },
        charts=[chart] if any(kind["saved_cost"] is not None for kind in kinds) else [],
        notes=price_notes(scope) if compared else [],
        labels={"before_share": "Before", "after_share": "After", "expected_share": "If not told"},
    )


def _users(rows: Sequence[Row]) -> int:
    return len({row["user_name"] for row in rows})


def _saved(amount: str, rows: Sequence[Row]) -> Row:
    keys = (f"saved_{amount}{end}" for end in ("", "_low", "_high"))
    if _users(rows) < _LEAST_USERS:
        return dict.fromkeys(keys)
    return dict(zip(keys, estimate(rows, priced=amount == "cost"), strict=True))


def _listed(row: Row) -> Row:
    row = row | {"hours_unit": _UNITS[row["on_gpus"]]}
    if not row["peers"]:
        return row
    hours = (row["expected_share"] - row["after_share"]) * row["after_hours"]
    saved = {"saved_hours": hours, "saved_cost": hours * row["hour_price"]}
    return row | saved | {"comparable_users": len(row["peers"])}


def _summary(scope: Scope, figures: Row, rows: Sequence[Row], *, has_record: bool) -> list[str]:
    if not has_record:
        return [
            "Cannot tell yet: no user has been told anything.",
            "`nodewise warnings --send` mails users; `nodewise advised USER` records advice that "
            "you gave yourself.",
        ]
    if not rows:
        return ["Cannot tell yet: no selected user was told after a week of idle or failed jobs."]
    users = count(figures["compared_users"], "user")
    sentences = [f"Cannot tell yet: {users} can be compared, and it takes {_LEAST_USERS}."]
    if figures["saved_cost"] is not None:
        saved, low, high = (
            money(figures[f"saved_cost{end}"], scope.settings.prices.currency)
            for end in ("", "_low", "_high")
        )
        sentences = [f"No saving is shown: telling {users} saved between {low} and {high}."]
        if figures["verdict"] == "saved":
            sentences = [f"Telling {users} saved about {saved} (95% interval: {low} to {high})."]
            sentences += _in_hours(figures)
        sentences.append(
            f"This compares their next {FOLLOWED_DAYS} days with those of users who had as bad a "
            "week and were not told."
        )
    counted = {row["user_name"] for row in rows if row["peers"]}
    why = Counter(
        {r["user_name"]: r["outcome"] for r in rows if r["user_name"] not in counted}.values()
    )
    if reasons := [f"{why[key]:,} {words}" for key, words in _LEFT_OUT.items() if why[key]]:
        sentences.append(f"Not counted: {'; '.join(reasons)}.")
    return sentences


def _in_hours(figures: Row) -> list[str]:
    amounts = [
        f"{number(figures[key])} {unit} ({number(low)} to {number(figures[f'{key}_high'])})"
        for key, unit in zip(("saved_gpu_hours", "saved_core_hours"), _UNITS.values(), strict=True)
        if (low := figures[f"{key}_low"] or 0) > 0
    ]
    return [f"That is about {' and '.join(amounts)}."] if amounts else []
