"""Previews or sends the messages that are due, and remembers each one that went."""

from collections import Counter
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from nodewise.alerts.delivery.digest import destinations, digests
from nodewise.alerts.delivery.mail import Mailer
from nodewise.alerts.delivery.message import Message, Templates, Text
from nodewise.alerts.delivery.notify import notify
from nodewise.alerts.delivery.users import user_mails
from nodewise.alerts.scan import Scan
from nodewise.alerts.state import Keeper, Mailed, State, Undelivered
from nodewise.domain.errors import NodewiseError, SettingsError
from nodewise.domain.result import Result, Row, Table
from nodewise.domain.scope import Scope
from nodewise.domain.settings.delivery import Delivery
from nodewise.domain.units import count

_COLUMNS = (
    "recipient", "channel", "about", "warnings", "status", "error", "failed_tries", "subject",
    "body",
)  # fmt: skip


def _mails_users(settings: Delivery) -> bool:
    return bool(settings.user_domain or settings.user_addresses)


def is_set_up(settings: Delivery) -> bool:
    """Returns whether anyone is named to get messages."""
    return bool(destinations(settings)) or _mails_users(settings)


def require_recipients(settings: Delivery) -> None:
    """Raises `SettingsError` unless anyone is named to get messages."""
    if not is_set_up(settings):
        raise SettingsError(
            "There is nobody to send to. Set operator_addresses, apprise_urls or user_domain "
            "under [delivery] in nodewise.toml."
        )


def due(
    scope: Scope, done: Scan, workspace: Path, *, clock: datetime, anonymised: bool
) -> list[Message]:
    """Returns the messages that have not gone out. With nobody named, all that could."""
    settings = scope.settings.delivery
    folder = workspace / Path(settings.templates).expanduser()
    templates = Templates(folder, simulated=scope.stamp(Result("")).simulated)
    messages: list[Message] = []
    if destinations(settings) or not is_set_up(settings):
        messages += digests(scope, done.entries, templates)
    if _mails_users(settings) or not is_set_up(settings):
        messages += user_mails(
            scope, done.entries, done.state, templates, clock=clock, anonymised=anonymised
        )
    return messages


def preview(messages: list[Message], state: State, *, with_text: bool) -> list[Row]:
    """Returns a row for each message, and sends nothing."""
    rows = []
    for message in messages:
        owed = state.outbox.get(message.key)
        row = _row(message, "preview" if message.target else "no address")
        row |= {"error": owed.error, "failed_tries": owed.tries} if owed else {}
        try:
            row |= vars(message.write()) if with_text else {}
        except Exception as error:
            row |= {"status": "failed", "error": _why(error)}
        rows.append(row)
    return rows


def send(messages: list[Message], settings: Delivery, keeper: Keeper, clock: datetime) -> list[Row]:
    """Sends the messages, and returns a row for each. One that fails is due again next time."""
    rows, mailed = [], 0
    with closing(Mailer(settings)) as mailer:
        for message in messages:
            if not message.target:
                rows.append(_row(message, "no address"))
            elif message.user_name and mailed >= settings.max_user_mails:
                rows.append(_row(message, "waiting"))
            else:
                row = _attempt(message, message.target, mailer)
                # Saved after each, so that a run that is killed repeats at most one.
                with keeper.editing() as state:
                    row["failed_tries"] = _remember(state, message, row["error"], clock)
                    keeper.log([_log_entry(message, row, clock)])
                mailed += bool(message.user_name and not row["error"])
                rows.append(row)
    return rows


def with_messages(result: Result, rows: list[Row], *, sent: bool, with_text: bool) -> Result:
    """Returns the `warnings` result with the messages, and their texts if asked."""
    statuses = Counter(row["status"] for row in rows)
    said = "No message is due."
    if sent and rows:
        said = f"Sent {count(statuses['sent'], 'message')}."
    elif statuses["preview"]:
        said = f"{count(statuses['preview'], 'message')} would go out with --send."
        said += "" if with_text else " --preview shows the text."
    elif rows:
        said = "Nothing would go out."
    for status, words in (
        ("failed", "failed, and will be tried again by the next --send"),
        ("waiting", "wait for the next run (delivery.max_user_mails)"),
        ("no address", "with no address: see [delivery] in nodewise.toml"),
    ):
        said += f" {statuses[status]:,} {words}." if statuses[status] else ""
    texts = {
        f"{place}. To {row['recipient']}: {row['subject']}": row["body"].rstrip()
        for place, row in enumerate(rows, 1)
        if with_text and row["body"]
    }
    shown = ("recipient", "about", "warnings", "status", "error")
    return replace(
        result,
        summary=[*result.summary, said],
        figures={
            **result.figures,
            "due_messages": len(rows),
            "sent_messages": statuses["sent"],
            "failed_messages": statuses["failed"],
        },
        tables={**result.tables, "messages": Table.of("Messages", rows, _COLUMNS, shown=shown)},
        commands={**result.commands, **texts},
    )


def _row(message: Message, status: str) -> Row:
    return dict.fromkeys(_COLUMNS) | {
        "recipient": message.recipient,
        "channel": message.channel,
        "about": message.entries[0].finding.rule if message.user_name else "digest",
        "warnings": len(message.entries),
        "status": status,
        "failed_tries": 0,
    }


def _attempt(message: Message, target: str, mailer: Mailer) -> Row:
    text: Text | None = None
    try:
        text = message.write()
        (mailer.send if message.channel == "email" else notify)(target, text)
    except Exception as error:
        # It would fail again on every run, and keep back all the messages after it.
        return _row(message, "failed") | (vars(text) if text else {}) | {"error": _why(error)}
    return _row(message, "sent") | vars(text)


def _why(error: Exception) -> str:
    """Returns the error of a message. One that nodewise did not word might quote a secret."""
    if isinstance(error, NodewiseError):
        return str(error)
    return f"The message met an unexpected {type(error).__name__}. Please report this as a bug."


def _remember(state: State, message: Message, error: str | None, clock: datetime) -> int:
    """Records how a try went, and returns how many have failed."""
    owed = state.outbox.pop(message.key, None)
    failed = owed.tries if owed else 0
    if error:
        state.outbox[message.key] = Undelivered(
            user_name=message.user_name, tries=failed + 1, error=error
        )
        return failed + 1
    if message.user_name:
        mailed = Mailed(at=clock, about=message.fingerprint)
        state.mailed.setdefault(message.user_name, {})[message.entries[0].finding.rule] = mailed
    else:
        for entry in message.entries:
            state.records[entry.finding.id].announced[message.key] = entry.finding.severity
    return failed


def _log_entry(message: Message, row: Row, clock: datetime) -> Row:
    return {
        "at": clock.isoformat(),
        "event": "undelivered" if row["error"] else "sent",
        "user_name": message.user_name,
        "warnings": [entry.finding.id for entry in message.entries],
        **{key: row[key] for key in ("recipient", "about", "error")},
    }
