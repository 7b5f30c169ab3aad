"""Reports that are mailed for each week or month, once the data covers it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from nodewise.alerts.delivery.message import Attachment, Message, Round, Text, short_hash
from nodewise.alerts.savings.told import REPORT, note
from nodewise.alerts.state import State
from nodewise.domain.selection import Selection
from nodewise.domain.settings.delivery import MailedReport
from nodewise.domain.text import printable
from nodewise.domain.times import periods, window_text
from nodewise.marts.ledger import JOB_HOURS
from nodewise.query.scope import GROUP_COLUMNS

# Gives the file of a schedule's report on a selection.
Reporter = Callable[[MailedReport, Selection], bytes]
_MOST_OWED = 12
# A dump of one month may hold nothing from its last minutes.
_GRACE = timedelta(hours=1)


def report_mails(now: Round, reporter: Reporter) -> list[Message]:
    """Returns a mail for each report that someone has not had, unless only some warnings matter."""
    if now.scope.selection != Selection(cluster=now.scope.selection.cluster):
        return []
    messages = {}
    for plan in now.settings.reports:
        # Another format or list of addresses is the same report, and is not sent again.
        stated = plan.model_dump_json(exclude={"to", "format"}, exclude_defaults=True)
        schedule = short_hash(stated)
        sent = now.state.reported.get(schedule, {})
        whole = Selection(cluster=plan.cluster, account=plan.account, user=plan.user)
        for period, since, until in _periods(now, plan, whole, sorted(sent)):
            for name, about in _readers(now, plan, replace(whole, since=since, until=until)):
                mark = short_hash(repr((name, about.account, about.user)))
                if mark not in sent.get(period, ()):
                    file = Attachment(
                        f"report-{period}.{plan.format}", partial(reporter, plan, about)
                    )
                    message = _message(now, plan, name, about, file, (schedule, period, mark))
                    messages[message.key] = message
    return list(messages.values())


def open_periods(state: State, messages: Sequence[Message]) -> None:
    """Records the periods that are owed, so that none is lost, and forgets those done with."""
    owed = {message.period for message in messages if message.period and message.target}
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
    now: Round, plan: MailedReport, whole: Selection, opened: Sequence[str]
) -> list[tuple[str, datetime, datetime]]:
    """Returns the periods that are open or new. A new schedule begins with the latest."""
    if not (data_end := now.scope.select(whole).data_end):
        return []
    end = min(data_end + _GRACE, now.clock)
    every = periods(end - timedelta(days=400), end, plan.every, now.scope.zone)
    ended = [period for period in every if period[2] <= end][-_MOST_OWED:]
    return [it for it in ended if it[0] in opened or it[0] > opened[-1]] if opened else ended[-1:]


def _readers(now: Round, plan: MailedReport, whole: Selection) -> Iterator[tuple[str, Selection]]:
    """Yields each address, user or lead, with what their report is about."""
    if plan.each is None:
        yield from ((address, whole) for address in plan.to)
        return
    rows = JOB_HOURS.summarise(now.scope.select(whole), [], plan.each)
    for name in sorted(filter(None, (row[GROUP_COLUMNS[plan.each]] for row in rows))):
        readers = [name] if plan.each == "user" else now.scope.settings.web.leads.get(name, ())
        yield from ((reader, replace(whole, **{plan.each: name})) for reader in readers)


def _message(
    now: Round,
    plan: MailedReport,
    name: str,
    about: Selection,
    file: Attachment,
    place: tuple[str, str, str],
) -> Message:
    schedule, period, mark = place
    scope = now.scope.select(about)

    def write() -> Text:
        text = now.templates.render(
            "report",
            name=printable(", ".join(about.user or about.account or scope.clusters)),
            period=window_text(*scope.window, scope.zone),
            signature=now.settings.signature,
        )
        return replace(text, attachment=file)

    def remember(state: State) -> None:
        state.reported[schedule][period].append(mark)
        if plan.each == "user":
            note(state.told.setdefault(name, []), REPORT, now.clock, scope.now)

    message = now.mail_to(
        name, " ".join(("report", *place)), f"report {period}", [], write, remember
    )
    if plan.each is None:
        message = replace(message, target=name, recipient=name, user_name=None)
    return replace(message, period=(schedule, period))
