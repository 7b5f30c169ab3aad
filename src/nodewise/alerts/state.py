"""What is remembered between scans."""

from datetime import datetime
from typing import Literal, Self

from pydantic import BaseModel, Field, model_validator

from nodewise.alerts.finding import Finding
from nodewise.alerts.savings.told import Told
from nodewise.domain.settings.alerts import Severity

STATE_FORMAT = 1
Verdict = Literal[
    "confirmed", "not confirmed", "resolved", "no better", "continues", "too early", "unknown"
]


class Record(BaseModel):
    """One warning's history. Its times are in its data's time, except for a source's.

    Attributes:
        finding: What its rule found when it last did.
        seen_at: When that was.
        absent: The latest scan did not find it.
        basis: That of the check that last found it.
        acknowledged_as: Its severity when someone acknowledged it. A higher one opens it again.
        acted_by: Who last acknowledged, snoozed or reopened it.
        acted_at: When they did, by the clock, which the snooze then goes by too.
        announced: For each digest's destination, the highest severity that it was told of.
        told_at: When, by the clock, its user was first mailed of it.
        opened_after: The number of the latest load when it was opened.
        seen_after: The same when it was last found.
        verdict: How it turned out, with the facts in `outcome`.
        settled: The verdict is final.
    """

    finding: Finding
    opened_at: datetime
    seen_at: datetime
    absent: bool = False
    basis: str = ""
    cleared_at: datetime | None = None
    acknowledged_as: Severity | None = None
    snoozed_until: datetime | None = None
    note: str | None = None
    acted_by: str | None = None
    acted_at: datetime | None = None
    announced: dict[str, Severity] = Field(default_factory=dict)
    told_at: datetime | None = None
    opened_after: int = 0
    seen_after: int = 0
    verdict: Verdict = "too early"
    outcome: str | None = None
    settled: bool = False


class Mailed(BaseModel):
    """The last mail to a user about a rule: when by the clock, and a hash of each job."""

    at: datetime
    about: str


class Undelivered(BaseModel):
    """A message that failed. It is written afresh, from the warnings then open, for each try.

    Attributes:
        refused_at: When, by the clock, the mail server refused it for good.
        route: A hash of the address, the sender and the server of that try.
    """

    user_name: str | None = None
    tries: int
    error: str
    refused_at: datetime | None = None
    route: str = ""


class State(BaseModel):
    """The stored document: warnings by id, last mails by user and rule, and the messages owed.

    Attributes:
        told: What each user has been told, for `savings`.
        reported: For each schedule and each period that is not done with, who has its report.
    """

    format: int = STATE_FORMAT
    records: dict[str, Record] = Field(default_factory=dict)
    mailed: dict[str, dict[str, Mailed]] = Field(default_factory=dict)
    outbox: dict[str, Undelivered] = Field(default_factory=dict)
    told: dict[str, list[Told]] = Field(default_factory=dict)
    reported: dict[str, dict[str, list[str]]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _with_older_mail(self) -> Self:
        """A state from before `told` knows of the last mail on each rule."""
        for user in self.mailed.keys() - self.told.keys():
            self.told[user] = [
                Told(about=rule, at=mail.at, last_at=mail.at, seen_at=mail.at)
                for rule, mail in self.mailed[user].items()
            ]
        return self

    def forget(self, user: str) -> set[str]:
        """Removes all that is about a user, and returns the ids of their warnings."""
        ids = {key for key, record in self.records.items() if record.finding.user_name == user}
        self.records = {key: record for key, record in self.records.items() if key not in ids}
        self.mailed.pop(user, None)
        self.told.pop(user, None)
        self.outbox = {key: owed for key, owed in self.outbox.items() if owed.user_name != user}
        return ids
