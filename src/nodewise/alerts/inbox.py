"""Puts warnings in order of worth, and picks the few to act on."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from nodewise.alerts.finding import SEVERITIES, Finding
from nodewise.alerts.lifecycle import Standing, outranks, standing
from nodewise.alerts.rules import RULES
from nodewise.alerts.state import Record
from nodewise.domain.result import Row
from nodewise.domain.settings.alerts import Warnings

_ORDER = ("open", "clearing", "acknowledged", "snoozed", "cleared")
COLUMNS = (
    "id", "rule", "severity", "state", "subject", "title", "evidence", "at_stake_hours",
    "hours_unit", "at_stake_cost", "action", "projection", "command", "cluster", "user_name",
    "account", "node", "job_ids", "opened_at", "seen_at", "snoozed_until_at", "cleared_at",
    "covered_by", "note",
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
        own = {
            "state": self.state,
            "at_stake_hours": finding.stake.hours,
            "hours_unit": finding.stake.unit,
            "at_stake_cost": finding.stake.cost,
            "job_ids": [job.job_id for job in finding.jobs] or None,
            "opened_at": record.opened_at,
            "seen_at": record.seen_at,
            "snoozed_until_at": record.snoozed_until if self.state == "snoozed" else None,
            "cleared_at": record.cleared_at,
            "covered_by": self.covered_by,
            "note": record.note,
        }
        return {key: own[key] if key in own else getattr(finding, key) for key in COLUMNS}


def entries(dated: Iterable[tuple[Record, datetime]]) -> list[Entry]:
    """Returns the warnings, each given with its own "now", most worth attention first."""
    standings = [(record, standing(record, now)) for record, now in dated]
    current = {
        (record.finding.rule, record.finding.cluster, record.finding.subject): record.finding
        for record, state in standings
        if state != "cleared"
    }

    def cover(finding: Finding) -> str | None:
        rules = RULES[finding.rule].covered_by if finding.rule in RULES else ()
        others = (current.get((rule, finding.cluster, finding.subject)) for rule in rules)
        return next((other.id for other in others if other and _stands_for(other, finding)), None)

    found = (Entry(record, state, cover(record.finding)) for record, state in standings)
    return _worst_nodes_first(sorted(found, key=_worth))


def _worst_nodes_first(ranked: list[Entry]) -> list[Entry]:
    """Lets equally severe warnings about nodes swap places, to take the order of `nodes`."""
    places = defaultdict(list)
    for place, entry in enumerate(ranked):
        if (finding := entry.finding).rank is not None:
            places[entry.state, finding.severity, finding.cluster].append(place)
    moved: dict[int, int] = {}
    for own in places.values():
        moved |= zip(own, sorted(own, key=lambda at: ranked[at].finding.rank or 0), strict=True)
    return [ranked[moved.get(place, place)] for place in range(len(ranked))]


def _stands_for(other: Finding, finding: Finding) -> bool:
    """Returns whether `other` is weighty enough to hide a finding on its subject."""
    if outranks(finding.severity, other.severity):
        return False
    # A node's warnings share one cause. A user's may be about quite different jobs.
    return bool(finding.node) or 2 * _likely_loss(other) >= _likely_loss(finding)


def _likely_loss(finding: Finding) -> float:
    return (finding.stake.cost or 0) * finding.chance


def _worth(entry: Entry) -> tuple[int, int, float, float, str]:
    finding = entry.finding
    # A stake that cannot be priced, as of a stale source, is not a small one.
    loss = _likely_loss(finding) if finding.cluster else float("inf")
    return (
        _ORDER.index(entry.state),
        SEVERITIES.index(finding.severity),
        -loss,
        -finding.chance,
        finding.id,
    )


def inbox(ranked: Iterable[Entry], settings: Warnings) -> list[Entry]:
    """Returns every critical warning, then the best of the rest, with a few of each rule."""
    listed: list[Entry] = []
    per_rule: Counter[str] = Counter()
    for entry in ranked:
        rule = entry.finding.rule
        has_room = len(listed) < settings.inbox_size and per_rule[rule] < settings.inbox_per_rule
        if entry.needs_attention and (has_room or entry.finding.severity == "critical"):
            listed.append(entry)
            per_rule[rule] += 1
    return listed
