"""The answer of `warnings`: the inbox, how each rule fared, and earlier outcomes."""

from collections import Counter
from collections.abc import Sequence

from nodewise.alerts.checking import Check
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
LABELS = {"title": "Warning", "at_stake_hours": "Hours at stake", "at_stake_cost": "Cost"}
_SHOWN = ("id", "severity", "title", "at_stake_cost", "evidence")
_SHOWN_IN_FULL = ("id", "severity", "state", "title", "at_stake_cost", "covered_by")
_RULE_COLUMNS = ("rule", "title", "status", "warnings", "detail")
_OUTCOME_COLUMNS = ("id", "rule", "title", "opened_at", "verdict", "outcome", "user_name", "node")
_STATUSES = ("failed", "checked", "lacks data", "off")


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
                          shown=("rule", "status", "warnings", "detail")),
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
        summary=_summary(scope, figures, waiting, verdicts),
        figures=figures,
        tables=tables,
        charts=[Chart("Cost at stake", "bar", "warnings", "at_stake_cost", "title", "severity",
                      limit=15)] if priced else [],
        commands={"To drain the nodes": "\n".join(drains)} if drains else {},
        notes=[*_rule_notes(rules), *_notes(scope, figures, len(rest), priced=priced)],
        labels=LABELS,
    )  # fmt: skip


def warnings_table(
    title: str, listed: Sequence[Entry], *, in_full: bool, detail: bool = False
) -> Table:
    """Returns warnings as a table; `in_full` shows their states in place of their evidence."""
    shown: tuple[str, ...] = _SHOWN_IN_FULL if in_full else _SHOWN
    if len({entry.finding.cluster for entry in listed} - {None}) > 1:
        shown = (*shown[:2], "cluster", *shown[2:])
    return Table.of(title, [entry.row() for entry in listed], COLUMNS, shown=shown, detail=detail)


def _rules(checks: Sequence[Check], current: Sequence[Entry]) -> list[Row]:
    found = Counter(entry.finding.rule for entry in current)
    rows = []
    for key, rule in RULES.items():
        if not (own := [check for check in checks if check.rule.key == key]):
            continue
        status = min((check.status for check in own), key=_STATUSES.index)
        details = [
            f"{check.cluster}: {check.detail}" if len(own) > 1 else check.detail
            for check in own
            if check.detail
        ]
        warnings = found[key] or (0 if status == "checked" else None)
        values = (key, rule.title, status, warnings, " ".join(details) or None)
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
    scope: Scope, figures: Row, waiting: Sequence[Entry], verdicts: Counter[str]
) -> list[str]:
    if not scope.clusters and not waiting:
        return [
            "No cluster matches the selection; `nodewise status` shows what is loaded."
            if scope.selection.cluster
            else "Nothing is loaded. Load an accounting dump with `nodewise ingest FILE`."
        ]
    sentences = ["No warning needs attention."]
    if waiting:
        critical, notices = figures["critical_severity"], figures["notice_severity"]
        urgent = len(waiting) - notices
        opening = f"{count(urgent, 'warning')} to act on" if urgent else "Nothing is urgent"
        opening += f", {critical:,} critical" if critical else ""
        opening += f"; {count(notices, 'notice')} can wait" if notices else ""
        aside = sum(figures[f"{why}_warnings"] for why in ("covered", "acknowledged", "snoozed"))
        opening += f"; {aside:,} more put away or covered by another." if aside else "."
        sentences = [
            opening,
            f"First: {waiting[0].finding.title}. {waiting[0].finding.action}",
        ]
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
    if lacking := [row["rule"] for row in rules if row["status"] == "lacks data"]:
        notes.append(f"These rules lack data (see --table rules): {', '.join(lacking)}.")
    return notes


def _notes(scope: Scope, figures: Row, unlisted: int, *, priced: bool) -> list[str]:
    notes = []
    if unlisted:
        notes.append(
            f"--all adds {count(unlisted, 'warning')}: lesser, acknowledged, snoozed, or covered "
            "by another on the same subject."
        )
    if figures["warnings"]:
        notes.append(
            "`nodewise explain ID` says what to do; `acknowledge` or `snooze` puts it away."
        )
    if priced:
        notes.append("Stakes overlap each other and the ledger: do not add them.")
        notes += price_notes(scope)
    return notes
