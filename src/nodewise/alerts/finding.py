"""What a rule reports."""

import hashlib
import json
from datetime import datetime

from pydantic import BaseModel, ConfigDict

from nodewise.domain.settings.alerts import Severity
from nodewise.domain.units import money, number

SEVERITIES: tuple[Severity, ...] = ("critical", "warning", "notice")


class Stake(BaseModel):
    """The hours and money that a warning is about; None if unknown."""

    model_config = ConfigDict(frozen=True)

    hours: float | None = None
    unit: str | None = None
    cost: float | None = None

    @classmethod
    def held(cls, gpu_hours: float | None, core_hours: float | None, cost: float | None) -> "Stake":
        """Returns GPU-hours if there are any, or else core-hours."""
        if gpu_hours or (core_hours is None and gpu_hours is not None):
            return cls(hours=gpu_hours, unit="GPU-hours", cost=cost)
        return cls() if core_hours is None else cls(hours=core_hours, unit="core-hours", cost=cost)

    def in_words(self, currency: str) -> str:
        """Returns it as "120 GPU-hours ($300)"."""
        if self.hours is None:
            return "an unknown number of hours"
        cost = "" if self.cost is None else f" ({money(self.cost, currency)})"
        return f"{number(self.hours)} {self.unit}{cost}"


class JobLine(BaseModel):
    """A job behind a warning, with what it shows in a few words."""

    model_config = ConfigDict(frozen=True)

    job_id: str
    submitted_at: datetime | None = None
    detail: str = ""


class Finding(BaseModel):
    """One thing that a rule found.

    Attributes:
        subject: The node, job, user or source, as people know it.
        key: What else tells it from the rule's other findings on that subject.
        title: What is wrong, in a line.
        evidence: The figures behind it.
        chance: The share of the stake that is likely to be lost.
        rank: Its node's place among the worst of its cluster.
        action: What to do.
        effect: What that is projected to bring, as the end of a sentence.
        command: A line that does it. nodewise never runs it.
        period: When its jobs ran, if it is about more of them than `jobs` lists.
        rule: Set by the scan, as is `cluster`.
    """

    model_config = ConfigDict(frozen=True)

    subject: str
    key: str = ""
    severity: Severity
    title: str
    evidence: str
    stake: Stake = Stake()
    chance: float = 1.0
    rank: int | None = None
    action: str
    effect: str
    command: str | None = None
    user_name: str | None = None
    account: str | None = None
    node: str | None = None
    job_name: str | None = None
    jobs: tuple[JobLine, ...] = ()
    period: tuple[datetime, datetime] | None = None
    rule: str = ""
    cluster: str | None = None

    @property
    def id(self) -> str:
        """The same for as long as the rule finds the same thing, whatever its figures."""
        identity = json.dumps([self.rule, self.cluster, self.subject, self.key])
        return "w" + hashlib.sha256(identity.encode()).hexdigest()[:8]

    @property
    def worth(self) -> float | None:
        """The money that is likely to be lost, by which warnings are ordered."""
        return None if self.stake.cost is None else self.stake.cost * self.chance

    @property
    def projection(self) -> str:
        """The effect, labelled for what it is."""
        return f"Projection: {self.effect}."
