"""One scan: check the rules, bring the history up to date, and log what would have been done."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from nodewise.alerts.checking import Check, check_all
from nodewise.alerts.choosing import selected_ids
from nodewise.alerts.evidence import Surroundings
from nodewise.alerts.inbox import Entry, entries, in_order
from nodewise.alerts.keeper import AlertKeeper
from nodewise.alerts.lifecycle import Change, advance, forget_unfounded
from nodewise.alerts.outcomes import follow_up
from nodewise.alerts.state import Record, State
from nodewise.query.scope import Scope

_FOR_OPERATORS = "An operator can see why."


@dataclass(frozen=True)
class Scan:
    """What a scan found. `entries` has the selected warnings, cleared ones too, worst first."""

    checks: list[Check]
    entries: list[Entry]
    changes: list[Change]
    state: State


def look(scope: Scope, around: Surroundings, stored: State, only: str | None = None) -> Scan:
    """Returns the warnings, or `only` one rule's, as a scan would leave them. It saves nothing."""
    checks = check_all(scope, around, only)
    if any(scope.window):
        # The history is of the usual windows, up to the end of the data.
        stored = State()
    return _reconciled(scope, around, checks, stored)


def scan(scope: Scope, around: Surroundings, keeper: AlertKeeper) -> Scan:
    """Returns the warnings, and records them."""
    checks = check_all(scope, around)
    # The state is read only now, so that an acknowledgement made meanwhile is kept.
    with keeper.editing() as state:
        done = _reconciled(scope, around, checks, state)
        keeper.log(_log_entries(done, around.clock, scope.now))
    return done


def for_others(site: Scan) -> Scan:
    """Returns a scan without who acted, their notes, and rules' errors, which may name anything."""
    unsaid = {"note": None, "acted_by": None}
    return replace(
        site,
        entries=[replace(it, record=it.record.model_copy(update=unsaid)) for it in site.entries],
        checks=[
            replace(it, detail=_FOR_OPERATORS) if it.status == "failed" else it
            for it in site.checks
        ],
    )


def visible_part(
    site: Scan, scope: Scope, around: Surroundings, viewer: str, *, is_lead: bool
) -> Scan:
    """Returns what a viewer may see of the site's warnings, in the site's severities and states.

    `scope` holds only the viewer's jobs. A lead gets another user's warning in the words and
    figures that those jobs give, as its own may tell of other accounts.
    """
    rules = {entry.finding.rule for entry in site.entries if entry.finding.user_name != viewer}
    checks = [check for rule in rules if is_lead for check in check_all(scope, around, rule)]
    found = {key: finding for check in checks for key, finding in check.findings.items()}
    seen = {}
    for entry in site.entries:
        whole = entry.finding
        if own := whole if whole.user_name == viewer else found.get(whole.id):
            finding = own.model_copy(update={"severity": whole.severity})
            changes = {"finding": finding, **({} if own is whole else {"outcome": None})}
            seen[whole.id] = replace(entry, record=entry.record.model_copy(update=changes))
    chosen = selected_ids(scope, (entry.finding for entry in seen.values()))
    listed = in_order(
        entry if entry.covered_by in chosen else replace(entry, covered_by=None)
        for key, entry in seen.items()
        if key in chosen
    )
    return Scan([replace(it, findings={}) for it in site.checks], listed, [], State())


def _reconciled(scope: Scope, around: Surroundings, checks: list[Check], state: State) -> Scan:
    forget_unfounded(state, checks, around.taken_back)
    known = {key: record.finding for key, record in state.records.items()}
    known |= {key: finding for check in checks for key, finding in check.findings.items()}
    chosen = selected_ids(scope, known.values())
    changes = advance(state, checks, chosen, scope.settings.warnings, around.load)
    changes += follow_up(scope, state, checks, chosen)
    now = {(check.rule.key, check.cluster): check.now for check in checks}
    dated = [
        (record, now[place])
        for key, record in state.records.items()
        if key in chosen and (place := (record.finding.rule, record.finding.cluster)) in now
    ]
    return Scan(checks, entries(dated, around.clock), changes, state)


def log_entry(event: str, record: Record, clock: datetime) -> dict[str, Any]:
    """Returns the line of the log for something that happened to a warning."""
    finding = record.finding
    return {
        "at": clock.isoformat(),
        "event": event,
        "id": finding.id,
        **finding.model_dump(include={"rule", "severity", "cluster", "subject", "user_name"}),
        "opened_at": record.opened_at.isoformat(),
    }


def _log_entries(done: Scan, clock: datetime, now: datetime | None) -> list[dict[str, Any]]:
    lines = []
    for change in done.changes:
        record, finding = change.record, change.record.finding
        line = log_entry(change.event, record, clock)
        if change.event == "settled":
            line |= {"verdict": record.verdict, "outcome": record.outcome}
        elif change.event != "cleared":
            line |= finding.model_dump(include={"evidence", "stake", "action", "command"})
            line["projection"] = finding.projection
        lines.append(line)
    summary = {
        "at": clock.isoformat(),
        "event": "scan",
        "data_end_at": now and now.isoformat(),
        "would_act_on": [entry.finding.id for entry in done.entries if entry.needs_attention],
        "failed_rules": sorted({c.rule.key for c in done.checks if c.status == "failed"}),
    }
    return [*lines, summary]
