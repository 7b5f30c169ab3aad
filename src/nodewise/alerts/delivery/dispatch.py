"""Previews or sends the messages that are due, and remembers each one that went."""

from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from nodewise.alerts.delivery.digest import digests, operators
from nodewise.alerts.delivery.leads import lead_mails
from nodewise.alerts.delivery.mail import Mailer, RefusedError, compose
from nodewise.alerts.delivery.message import Mailing, Message, Text, short_hash
from nodewise.alerts.delivery.notify import notify
from nodewise.alerts.delivery.schedule import open_periods, report_mails
from nodewise.alerts.delivery.users import user_mails
from nodewise.alerts.keeper import AlertKeeper
from nodewise.alerts.state import State, Undelivered
from nodewise.domain.errors import NodewiseError, SettingsError
from nodewise.domain.result import Result, Row, Table
from nodewise.domain.settings.delivery import Delivery
from nodewise.domain.units import count

_COLUMNS = (
    "recipient", "channel", "about", "warnings", "status", "error", "failed_tries", "subject",
    "body", "attachment", "file",
)  # fmt: skip
# A mailbox may come to exist, so a refusal is believed only for this long.
_REFUSAL_DAYS = 7


def _mails_users(settings: Delivery) -> bool:
    return bool(settings.user_domain or settings.user_addresses)


def is_set_up(settings: Delivery) -> bool:
    """Returns whether anyone is named to get messages."""
    return bool(operators(settings) or settings.reports) or _mails_users(settings)


def require_recipients(settings: Delivery) -> None:
    """Raises `SettingsError` unless anyone is named to get messages."""
    if not is_set_up(settings):
        raise SettingsError(
            "There is nobody to send to. Set operator_addresses, apprise_urls, user_domain or "
            "reports under [delivery] in nodewise.toml."
        )


def _due(run: Mailing) -> list[Message]:
    """Returns the messages that have not gone out. With nobody named, all that could."""
    messages: list[Message] = []
    if operators(run.settings) or not is_set_up(run.settings):
        messages += digests(run)
    if _mails_users(run.settings) or not is_set_up(run.settings):
        messages += [*user_mails(run), *lead_mails(run)]
    return messages + report_mails(run)


def preview(
    run: Mailing, *, with_text: bool, save: Callable[[str, str, bytes], object] | None = None
) -> list[Row]:
    """Returns a row for each message, and changes nothing. `save` takes a kind, name and mail."""
    rows, mailed = [], 0
    for place, message in enumerate(_due(run), 1):
        row = _row(run, message, _held_as(run, message, mailed) or "preview")
        try:
            text = message.write() if with_text else None
            row |= _said(text)
            is_mail = message.to.channel == "email" and row["status"] == "preview"
            mail = save and text and is_mail and compose(run.settings, message.to.shown, text)
        except Exception as error:
            row |= {"status": "failed", "error": _why(error)}
        else:
            if save and mail:
                row["file"] = str(save("mail", f"{place:04}", mail.as_bytes()))
        mailed += bool(message.to.user_name and row["status"] == "preview")
        rows.append(row)
    return rows


def send(run: Mailing, keeper: AlertKeeper) -> list[Row]:
    """Sends the messages, and returns a row for each. One that fails stays due."""
    messages, rows, mailed = _due(run), [], 0
    with keeper.editing() as state:
        open_periods(state, messages)
    with closing(Mailer(run.settings)) as mailer:
        for message in messages:
            if status := _held_as(run, message, mailed):
                rows.append(_row(run, message, status))
                continue
            row, error = _attempt(run, message, mailer)
            # Saved after each, so that a run that is killed repeats at most one.
            with keeper.editing() as state:
                _remember(run, state, message, error)
                keeper.log([_log_entry(run, message, row)])
            mailed += bool(message.to.user_name and not error)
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
        if files := [row["file"] for row in rows if row["file"]]:
            said += f" Wrote {count(len(files), 'mail')} to {Path(files[0]).parent}."
    elif rows:
        said = "Nothing would go out."
    for status, words in (
        ("failed", "failed, and will be tried again by a later --send"),
        ("refused", f"refused by the mail server, and held back for up to {_REFUSAL_DAYS} days"),
        ("waiting", "wait for the next run (delivery.max_user_mails)"),
        ("no address", "with no address: see [delivery] in nodewise.toml"),
    ):
        said += f" {statuses[status]:,} {words}." if statuses[status] else ""
    texts = {
        f"{place}. To {row['recipient']}: {row['subject']}": row["body"].rstrip()
        + (f"\n\nAttached: {row['attachment']}" if row["attachment"] else "")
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


def _held_as(run: Mailing, message: Message, mailed: int) -> str | None:
    """Returns why a message is not tried now, after so many mails to users."""
    if not message.to.target:
        return "no address"
    # A message to an address from the settings must stay an error until it arrives.
    if not message.to.user_name:
        return None
    owed = run.state.outbox.get(message.key)
    refused_at = owed.refused_at if owed and owed.route == _route(message, run.settings) else None
    if refused_at and run.clock - refused_at < timedelta(days=_REFUSAL_DAYS):
        return "refused"
    return "waiting" if mailed >= run.settings.max_user_mails else None


def _row(run: Mailing, message: Message, status: str) -> Row:
    """Returns a message's row, with how its earlier tries went."""
    owed = run.state.outbox.get(message.key)
    return dict.fromkeys(_COLUMNS) | {
        "recipient": message.to.shown,
        "channel": message.to.channel,
        "about": message.about,
        "warnings": len(message.entries),
        "status": status,
        "error": owed and owed.error,
        "failed_tries": owed.tries if owed else 0,
    }


def _said(text: Text | None) -> Row:
    if text is None:
        return {}
    file = text.attachment
    return {"subject": text.subject, "body": text.body, "attachment": file and file.name}


def _attempt(run: Mailing, message: Message, mailer: Mailer) -> tuple[Row, Exception | None]:
    row: Row = _row(run, message, "sent") | {"error": None}
    try:
        row |= _said(text := message.write())
        (mailer.send if message.to.channel == "email" else notify)(message.to.target or "", text)
    except Exception as error:
        # It would fail again on every run, and keep back all the messages after it.
        failed = {"status": "failed", "error": _why(error), "failed_tries": row["failed_tries"] + 1}
        return row | failed, error
    return row, None


def _route(message: Message, settings: Delivery) -> str:
    return short_hash(repr((message.to.target, settings.sender, settings.smtp.model_dump_json())))


def _why(error: Exception) -> str:
    """Returns the error of a message. One that nodewise did not word might quote a secret."""
    if isinstance(error, NodewiseError):
        return str(error)
    return f"The message met an unexpected {type(error).__name__}. Please report this as a bug."


def _remember(run: Mailing, state: State, message: Message, error: Exception | None) -> None:
    owed = state.outbox.pop(message.key, None)
    if error is None:
        message.remember(state)
        return
    state.outbox[message.key] = Undelivered(
        user_name=message.to.user_name,
        tries=owed.tries + 1 if owed else 1,
        error=_why(error),
        refused_at=run.clock if isinstance(error, RefusedError) else None,
        route=_route(message, run.settings),
    )


def _log_entry(run: Mailing, message: Message, row: Row) -> Row:
    return {
        "at": run.clock.isoformat(),
        "event": "undelivered" if row["error"] else "sent",
        "user_name": message.to.user_name,
        "warnings": [entry.finding.id for entry in message.entries],
        **{key: row[key] for key in ("recipient", "about", "error")},
    }
