"""A message that is due, what it is made from, and the text that a template gives it."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal, NamedTuple

from jinja2 import StrictUndefined, TemplateSyntaxError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from nodewise.alerts.finding import JobLine
from nodewise.alerts.inbox import Entry
from nodewise.alerts.lifecycle import outranks
from nodewise.alerts.state import State
from nodewise.domain.errors import InputError
from nodewise.domain.result import Result
from nodewise.domain.selection import Selection
from nodewise.domain.settings.delivery import Delivery, MailedReport, is_address
from nodewise.domain.text import printable
from nodewise.domain.units import display
from nodewise.query.scope import Scope

_LONGEST_SUBJECT = 200
_SIMULATED = "[simulated data] "


class Attachment(NamedTuple):
    """A file's name, and what makes its content."""

    name: str
    content: Callable[[], bytes]


@dataclass(frozen=True)
class Text:
    """A subject of one line, and a body."""

    subject: str
    body: str
    attachment: Attachment | None = None


class Recipient(NamedTuple):
    """Where a message goes.

    Attributes:
        target: The address or the Apprise URL; None if there is none.
        shown: What may be shown of it.
        user_name: The user or lead that it is; None for an address from the settings.
    """

    target: str | None
    shown: str
    user_name: str | None = None
    channel: Literal["email", "apprise"] = "email"


@dataclass(frozen=True)
class Message:
    """Something to tell one recipient.

    Attributes:
        key: Tells it from the other messages of a run. It holds no secret.
        about: What it is, in a word or two.
        entries: The warnings that it tells of.
        write: Gives its text.
        remember: Records that it was delivered.
        period: For a report, its schedule and period.
    """

    key: str
    to: Recipient
    about: str
    entries: list[Entry]
    write: Callable[[], Text]
    remember: Callable[[State], None]
    period: tuple[str, str] | None = None


class Templates:
    """The site's templates, and behind them the built-in ones. They get only plain values."""

    def __init__(self, scope: Scope, workspace: Path) -> None:
        self._folder = workspace / Path(scope.settings.delivery.templates).expanduser()
        self._prefix = _SIMULATED * scope.stamp(Result("")).simulated
        self._sandbox = ImmutableSandboxedEnvironment(
            undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )

    def has(self, name: str) -> bool:
        """Returns whether the site has a template of that name."""
        return (self._folder / f"{name}.txt").is_file()

    def render(self, name: str, /, **values: Any) -> Text:
        """Returns the text from a template."""
        folder = self._folder if self.has(name) else files(__package__) / "templates"
        template = folder / f"{name}.txt"
        try:
            text = self._sandbox.from_string(template.read_text("utf-8-sig")).render(values)
        except Exception as error:
            line = f" on line {error.lineno}" if isinstance(error, TemplateSyntaxError) else ""
            raise InputError(f"The template {template} fails{line}: {error}. Correct it.") from None
        first, _, body = text.lstrip().partition("\n")
        if not first.startswith("Subject:"):
            raise InputError(f"The template {template} must start with `Subject: ...`. Add that.")
        subject = printable(self._prefix + first.removeprefix("Subject:").strip())
        # A mail library decodes =?...?= in a header, which could bring a line break back.
        return Text(subject.replace("=?", "= ?")[:_LONGEST_SUBJECT], body.strip("\n") + "\n")


@dataclass(frozen=True)
class Mailing:
    """What one run's messages are made from. `report` gives a schedule's file on a selection."""

    scope: Scope
    entries: Sequence[Entry]
    state: State
    templates: Templates
    clock: datetime
    anonymised: bool
    report: Callable[[MailedReport, Selection], bytes]

    @property
    def settings(self) -> Delivery:
        """Who is told."""
        return self.scope.settings.delivery

    @property
    def pressing(self) -> list[Entry]:
        """The open warnings that are severe enough for operators and leads."""
        return [
            entry
            for entry in self.entries
            if entry.needs_attention
            and entry.state == "open"
            and not outranks(self.settings.min_severity, entry.finding.severity)
        ]

    def mailbox_of(self, user: str) -> Recipient:
        """Returns where mail to a user of the cluster goes."""
        guess, domain = f"{user}@{self.settings.user_domain}", self.settings.user_domain
        is_safe = domain and not self.anonymised and is_address(guess)
        address = self.settings.user_addresses.get(user, guess if is_safe else None)
        return Recipient(address, address or user, user)


def announcing(key: str, entries: Sequence[Entry]) -> Callable[[State], None]:
    """Returns what records that the destination with a key has heard of some warnings."""

    def remember(state: State) -> None:
        for entry in entries:
            state.records[entry.finding.id].announced[key] = entry.finding.severity

    return remember


def short_hash(text: str) -> str:
    """Returns a mark that stands for a text, which may be a name or a secret."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def job_values(jobs: Iterable[JobLine]) -> list[dict[str, str]]:
    """Returns what a template may say of jobs."""
    return [{"job_id": printable(job.job_id), "detail": printable(job.detail)} for job in jobs]


def as_values(entry: Entry, scope: Scope) -> dict[str, Any]:
    """Returns what a template may say of a warning. No value holds a line break."""
    finding, currency = entry.finding, scope.settings.prices.currency
    keys = ("id", "rule", "severity", "title", "evidence", "action", "projection", "command",
            "cluster", "subject", "user_name", "account", "node")  # fmt: skip
    return {
        **{key: printable(getattr(finding, key) or "") for key in keys},
        "stake": "" if finding.stake.hours is None else finding.stake.in_words(currency),
        "opened": display(entry.record.opened_at, "plain", currency, scope.zone),
        "jobs": job_values(finding.jobs),
    }
