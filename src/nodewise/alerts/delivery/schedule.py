"""Reports that are mailed for each week or month, once the data covers it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from nodewise.alerts.delivery.message import (
    Attachment,
    Mailing,
    Message,
    Recipient,
    Text,
    short_hash,
)
from nodewise.alerts.savings.told import REPORT, note
from nodewise.alerts.state import State
from nodewise.domain.selection import Selection
from nodewise.domain.settings.delivery import MailedReport
from nodewise.domain.text import printable
from nodewise.domain.times import periods, window_text
from nodewise.marts.ledger import JOB_HOURS
from nodewise.query.scope import GROUP_COLUMNS

_MOST_OWED = 12
# A dump of one month may hold nothing from its last minutes.
_GRACE = timedelta(hours=1)


def report_mails(run: Mailing) -> list[Message]:
    """Returns a mail for each report that someone has not had, unless only some warnings matter."""
    if run.scope.selection != Selection(cluster=run.scope.selection.cluster):
        return []
    messages = {}
    for plan in run.settings.reports:
        # Another format or list of addresses is the same report, and is not sent again.
        stated = plan.model_dump_json(exclude={"to", "format"}, exclude_defaults=True)
        schedule = short_hash(stated)
        sent = run.state.reported.get(schedule, {})
        whole = Selection(cluster=plan.cluster, account=plan.account, user=plan.user)
        for period, since, until in _periods(run, plan, whole, sorted(sent)):
            for name, about in _readers(run, plan, replace(whole, since=since, until=until)):
                mark = short_hash(repr((name, about.account, about.user)))
                if mark not in sent.get(period, ()):
                    place = schedule, period, mark
                    to = run.mailbox_of(name) if plan.each else Recipient(name, name)
                    write = partial(_text, run, plan, about, period)
                    remember = partial(_sent, run, plan, about, place)
                    key = " ".join(("report", *place))
                    messages[key] = Message(
                        key, to, f"report {period}", [], write, remember, (schedule, period)
                    )
    return list(messages.values())


def open_periods(state: State, messages: Sequence[Message]) -> None:
    """Records the periods that are owed, so that none is lost, and forgets those done with."""
    owed = {message.period for message in messages if message.period and message.to.target}
    for schedule, period in owed:
        state.reported.setdefault(schedule, {}).setdefault(period, [])
    for schedule in {schedule for schedule, _ in owed}:
        sent = state.reported[schedule]
        state.reported[schedule] = {
            period: marks
            for period, marks in sent.items()
            if period == max(sent) or (schedule, period) in owed
        }


def _periods(
    run: Mailing, plan: MailedReport, whole: Selection, opened: Sequence[str]
) -> list[tuple[str, datetime, datetime]]:
    """Returns the periods that are open or new. A new schedule begins with the latest."""
    if not (data_end := run.scope.select(whole).data_end):
        return []
    end = min(data_end + _GRACE, run.clock)
    every = periods(end - timedelta(days=400), end, plan.every, run.scope.zone)
    ended = [period for period in every if period[2] <= end][-_MOST_OWED:]
    return [it for it in ended if it[0] in opened or it[0] > opened[-1]] if opened else ended[-1:]


def _readers(run: Mailing, plan: MailedReport, whole: Selection) -> Iterator[tuple[str, Selection]]:
    """Yields each address, user or lead, with what their report is about."""
    if plan.each is None:
        yield from ((address, whole) for address in plan.to)
        return
    rows = JOB_HOURS.summarise(run.scope.select(whole), [], plan.each)
    for name in sorted(filter(None, (row[GROUP_COLUMNS[plan.each]] for row in rows))):
        readers = [name] if plan.each == "user" else run.scope.settings.web.leads.get(name, ())
        yield from ((reader, replace(whole, **{plan.each: name})) for reader in readers)


def _text(run: Mailing, plan: MailedReport, about: Selection, period: str) -> Text:
    scope = run.scope.select(about)
    text = run.templates.render(
        "report",
        name=printable(", ".join(about.user or about.account or scope.clusters)),
        period=window_text(*scope.window, scope.zone),
        signature=run.settings.signature,
    )
    file = Attachment(f"report-{period}.{plan.format}", partial(run.report, plan, about))
    return replace(text, attachment=file)


def _sent(
    run: Mailing, plan: MailedReport, about: Selection, place: tuple[str, str, str], state: State
) -> None:
    schedule, period, mark = place
    state.reported[schedule][period].append(mark)
    if plan.each == "user":
        history = state.told.setdefault(about.user[0], [])
        note(history, REPORT, run.clock, run.scope.select(about).now)
