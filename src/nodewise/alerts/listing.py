"""The answer of `warnings`: the inbox, how each rule fared, and earlier outcomes."""

from collections import Counter
from collections.abc import Sequence
from typing import get_args

from nodewise.alerts.checking import Check, Status
from nodewise.alerts.finding import SEVERITIES
from nodewise.alerts.inbox import COLUMNS, Entry, inbox
from nodewise.alerts.rules import RULES
from nodewise.alerts.scan import Scan
from nodewise.analyses.event_kinds import OWN_REASON
from nodewise.analyses.prices import price_notes
from nodewise.domain.chart import Chart
from nodewise.domain.result import Result, Row, Table
from nodewise.domain.units import count
from nodewise.query.scope import Scope

TITLE = "Warnings"
LABELS = {
    "title": "Warning", "worth_cost": "Worth", "at_stake_hours": "Hours concerned",
    "at_stake_cost": "Their cost", "acted_by": "By",
}  # fmt: skip
_NOTHING_TO_TELL = {"checked": "Nothing found.", "off": "The settings turn it off."}
_RULE_COLUMNS = ("rule", "title", "status", "warnings", "detail")
_OUTCOME_COLUMNS = ("id", "rule", "title", "opened_at", "verdict", "outcome", "user_name", "node")


def list_warnings(scope: Scope, done: Scan, *, everything: bool) -> Result:
    """Returns the inbox, or with `everything` all current warnings, and how each rule fared."""
    current = [entry for entry in done.entries if entry.state != "cleared"]
    listed = current if everything else inbox(current, scope.settings.warnings)
    ids = {entry.finding.id for entry in listed}
    rest = [entry for entry in current if entry.finding.id not in ids]
    rules, outcomes = _rules(done.checks, current), _outcomes(done.entries)
    waiting = [entry for entry in current if entry.needs_attention]
    states, events = Counter(e.state for e in current), Counter(c.event for c in done.changes)
    verdicts, statuses = (Counter(row[key] for row in rows)
                          for key, rows in (("verdict", outcomes), ("status", rules)))  # fmt: skip
    figures = {
        "warnings": len(listed),
        "open_warnings": len(waiting),
        **{f"{s}_severity": sum(e.finding.severity == s for e in waiting) for s in SEVERITIES},
        "later_warnings": sum(entry.state in ("open", "clearing") for entry in rest),
        "covered_warnings": states["open"] + states["clearing"] - len(waiting),
        **{f"{state}_warnings": states[state] for state in ("acknowledged", "snoozed")},
        "new_warnings": events["opened"],
        "cleared_warnings": events["cleared"],
        **{f"{v.replace(' ', '_')}_warnings": verdicts[v]
           for v in ("confirmed", "not confirmed", "resolved")},
        "failed_rules": statuses["failed"],
        "rules_lacking_data": statuses["lacks data"],
        "as_of_at": scope.now,
    }  # fmt: skip
    tables = {
        "warnings": warnings_table(
            "All current warnings" if everything else "Inbox", listed, in_full=everything
        ),
        "others": warnings_table("Other current warnings", rest, in_full=True, detail=True),
        "rules": Table.of("Rules", rules, _RULE_COLUMNS, detail=True,
                          shown=("rule", "status", "detail")),
        "outcomes": Table.of("How earlier warnings turned out", outcomes, _OUTCOME_COLUMNS,
                             shown=("id", "title", "verdict", "outcome"), detail=True),
    }  # fmt: skip
    priced = any(entry.finding.stake.cost for entry in listed)
    drains = [
        line
        for entry in listed
        if entry.state == "open" and OWN_REASON in (line := entry.finding.command or "")
    ]
    return Result(
        TITLE,
        summary=_summary(scope, figures, listed, verdicts),
        figures=figures,
        tables=tables,
        charts=[Chart("Worth", "bar", "warnings", "worth_cost", "title", "severity",
                      limit=15)] if priced else [],
        commands={"To drain the nodes": "\n".join(drains)} if drains else {},
        notes=[*_rule_notes(rules), *_notes(scope, listed, priced=priced, has_rest=bool(rest))],
        labels=LABELS,
    )  # fmt: skip


def warnings_table(
    title: str, listed: Sequence[Entry], *, in_full: bool, detail: bool = False
) -> Table:
    """Returns warnings as a table. `in_full` adds their states, and what people did."""
    rows = [entry.row() for entry in listed]
    shown: tuple[str, ...] = ("id", "severity", "title", "worth_cost")
    if in_full:
        shown += ("state", *(key for key in ("acted_by", "note") if any(it[key] for it in rows)))
    if len({entry.finding.cluster for entry in listed} - {None}) > 1:
        shown = (*shown[:2], "cluster", *shown[2:])
    return Table.of(title, rows, COLUMNS, shown=shown, detail=detail)


def _rules(checks: Sequence[Check], current: Sequence[Entry]) -> list[Row]:
    found = Counter(entry.finding.rule for entry in current)
    rows = []
    for key, rule in RULES.items():
        if not (own := [check for check in checks if check.rule.key == key]):
            continue
        status = min((check.status for check in own), key=get_args(Status).index)
        details = [
            f"{check.cluster}: {check.detail}" if len(own) > 1 else check.detail
            for check in own
            if check.detail
        ]
        warnings = found[key] or (0 if status == "checked" else None)
        plain = f"{count(warnings, 'warning')}." if warnings else _NOTHING_TO_TELL.get(status)
        values = (key, rule.title, status, warnings, " ".join(details) or plain)
        rows.append(dict(zip(_RULE_COLUMNS, values, strict=True)))
    return rows


def _outcomes(ranked: Sequence[Entry]) -> list[Row]:
    rows = [
        entry.row() | {"verdict": entry.record.verdict, "outcome": entry.record.outcome}
        for entry in ranked
        if entry.record.outcome
    ]
    return sorted(
        rows, key=lambda row: (row["verdict"] == "too early", -row["opened_at"].timestamp())
    )


def _summary(
    scope: Scope, figures: Row, listed: Sequence[Entry], verdicts: Counter[str]
) -> list[str]:
    if not scope.clusters and not listed:
        return [
            "No cluster matches the selection; `nodewise status` shows what is loaded."
            if scope.selection.cluster
            else "Nothing is loaded. Load an accounting dump with `nodewise ingest FILE`."
        ]
    opening = count(len(listed), "warning") if listed else "No warning needs attention"
    critical = sum(entry.finding.severity == "critical" for entry in listed)
    parts = [opening + f", {critical:,} critical" * bool(critical)]
    if later := figures["later_warnings"]:
        parts.append(f"{later:,} more can wait")
    if handled := figures["acknowledged_warnings"] + figures["snoozed_warnings"]:
        parts.append(f"{handled:,} acknowledged or snoozed")
    sentences = ["; ".join(parts) + "."]
    if listed and listed[0].needs_attention:
        sentences.append(f"First: {listed[0].finding.title}. {listed[0].finding.action}")
    if figures["cleared_warnings"]:
        sentences.append(f"{count(figures['cleared_warnings'], 'warning')} cleared.")
    if judged := [f"{n:,} {v}" for v, n in sorted(verdicts.items()) if v != "too early"]:
        sentences.append(f"Earlier warnings: {', '.join(judged)} (--table outcomes).")
    return sentences


def _rule_notes(rules: Sequence[Row]) -> list[str]:
    notes = [
        f"The rule {row['rule']} failed, so its warnings stand as they were: {row['detail']}"
        for row in rules
        if row["status"] == "failed"
    ]
    if lacking := sum(row["status"] == "lacks data" for row in rules):
        notes.append(f"No data for {count(lacking, 'rule')} (see --table rules).")
    return notes


def _notes(scope: Scope, listed: Sequence[Entry], *, priced: bool, has_rest: bool) -> list[str]:
    notes = []
    if listed:
        rest = " --all lists the rest." * has_rest
        notes.append(f"Next: `nodewise explain ID`, then `acknowledge` or `snooze` it.{rest}")
    if priced:
        notes.append("Worth is an estimate of the likely loss. Warnings overlap.")
        notes += price_notes(scope)
    return notes
