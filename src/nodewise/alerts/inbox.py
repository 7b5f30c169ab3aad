"""Puts warnings in order of worth, and picks the few to act on."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from nodewise.alerts.finding import Finding
from nodewise.alerts.lifecycle import Standing, outranks, standing
from nodewise.alerts.rules import RULES
from nodewise.alerts.state import Record
from nodewise.domain.result import Row
from nodewise.domain.settings.alerts import Warnings

_ORDER = {"open": 0, "clearing": 0, "acknowledged": 1, "snoozed": 1, "cleared": 2}
# Two rules that count the same hours in different ways differ by less than this.
_NEARLY = 0.9
COLUMNS = (
    "id", "rule", "severity", "state", "subject", "title", "evidence", "worth_cost",
    "at_stake_hours", "hours_unit", "at_stake_cost", "action", "projection", "command", "cluster",
    "user_name", "account", "node", "job_ids", "jobs_since_at", "jobs_until_at", "opened_at",
    "seen_at", "snoozed_until_at", "cleared_at", "covered_by", "acted_by", "acted_at", "note",
)  # fmt: skip


@dataclass(frozen=True)
class Entry:
    """A warning as it stands now, and the id of any other that says more of its subject."""

    record: Record
    state: Standing
    covered_by: str | None

    @property
    def finding(self) -> Finding:
        """What its rule found."""
        return self.record.finding

    @property
    def needs_attention(self) -> bool:
        """Whether it is current, nobody has dealt with it, and no other stands for it."""
        return self.state in ("open", "clearing") and not self.covered_by

    def row(self) -> Row:
        """Returns it under `COLUMNS`."""
        finding, record = self.finding, self.record
        since, until = finding.period or (None, None)
        own = {
            "state": self.state,
            "worth_cost": finding.worth,
            "at_stake_hours": finding.stake.hours,
            "hours_unit": finding.stake.unit,
            "at_stake_cost": finding.stake.cost,
            "job_ids": [job.job_id for job in finding.jobs] or None,
            "jobs_since_at": since,
            "jobs_until_at": until,
            "snoozed_until_at": record.snoozed_until if self.state == "snoozed" else None,
            "covered_by": self.covered_by,
        }
        known = vars(finding) | vars(record) | {"id": finding.id, "projection": finding.projection}
        return {key: own[key] if key in own else known[key] for key in COLUMNS}


def entries(dated: Iterable[tuple[Record, datetime]], clock: datetime) -> list[Entry]:
    """Returns the warnings, each given with its own "now", most worth attention first."""
    standings = [(record, standing(record, now, clock)) for record, now in dated]
    current = {
        (record.finding.rule, record.finding.cluster, record.finding.subject): record.finding
        for record, state in standings
        if state != "cleared"
    }

    def cover(finding: Finding) -> str | None:
        rules = RULES[finding.rule].covered_by if finding.rule in RULES else ()
        others = (current.get((rule, finding.cluster, finding.subject)) for rule in rules)
        return next((other.id for other in others if other and _stands_for(other, finding)), None)

    return in_order(Entry(record, state, cover(record.finding)) for record, state in standings)


def _stands_for(other: Finding, finding: Finding) -> bool:
    """Returns whether `other` is weighty enough to hide a finding on its subject."""
    if outranks(finding.severity, other.severity):
        return False
    return other.severity == "critical" or (other.worth or 0) >= _NEARLY * (finding.worth or 0)


def in_order(found: Iterable[Entry]) -> list[Entry]:
    """Returns the critical warnings, with nodes in the order of `nodes`, then the rest by worth."""

    def place(entry: Entry) -> tuple[float | str, ...]:
        finding, worth = entry.finding, entry.finding.worth
        if worth is None:
            # What cannot be priced, such as a stale source, is not cheap.
            worth = 0 if finding.severity == "notice" else math.inf
        is_critical, rank = finding.severity == "critical", finding.rank or 0
        first = (_ORDER[entry.state], not is_critical, rank * is_critical)
        return (*first, -worth, rank, finding.id)

    return sorted(found, key=place)


def inbox(ranked: Iterable[Entry], settings: Warnings) -> list[Entry]:
    """Returns every critical warning, then those of the rest that are worth most."""
    listed: list[Entry] = []
    per_rule: Counter[str] = Counter()
    most_of_a_rule = settings.inbox_per_rule or settings.inbox_size
    for entry in ranked:
        rule = entry.finding.rule
        has_room = len(listed) < settings.inbox_size and per_rule[rule] < most_of_a_rule
        if entry.needs_attention and (has_room or entry.finding.severity == "critical"):
            listed.append(entry)
            per_rule[rule] += 1
    return listed
