"""A user's digest: one mail in a period for all their warnings, and never the same twice."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from functools import partial

from nodewise.alerts.delivery.leads import may_escalate
from nodewise.alerts.delivery.lines import LinesToChange
from nodewise.alerts.delivery.message import Mailing, Message, Text, as_values, short_hash
from nodewise.alerts.inbox import Entry
from nodewise.alerts.rules import RULES
from nodewise.alerts.savings.told import note
from nodewise.alerts.state import Mailed, State
from nodewise.domain.errors import SettingsError, suggest
from nodewise.domain.settings.delivery import Delivery
from nodewise.domain.text import printable

_ByRule = Mapping[str, list[Entry]]


def user_mails(run: Mailing) -> Iterator[Message]:
    """Yields the digests that are due, most worth first."""
    rules = _mailed_rules(run.settings)
    warned: dict[str, dict[str, list[Entry]]] = defaultdict(lambda: defaultdict(list))
    # A warning that users are not told of cannot stand for one that they are.
    mailable = {entry.finding.id for entry in run.entries if entry.finding.rule in rules}
    for entry in run.entries:
        user, rule = entry.finding.user_name, entry.finding.rule
        if user and rule in rules and entry.state == "open" and entry.covered_by not in mailable:
            warned[user][rule].append(entry)
    due = {user: news for user, own in warned.items() if (news := _news(run, user, own))}
    lines = LinesToChange(run.scope, [e.finding for news in due.values() for e in _all(news)])
    for user, news in due.items():
        write, remember = partial(_text, run, lines, user, news), partial(_told, run, user, news)
        to = run.mailbox_of(user)
        yield Message(f"user {user}", to, ", ".join(news), _all(news), write, remember)


def _mailed_rules(settings: Delivery) -> list[str]:
    personal = [key for key, rule in RULES.items() if rule.is_personal]
    for key in settings.user_rules or ():
        if key not in personal:
            raise SettingsError(
                f"delivery.user_rules has {key!r}, which is no rule about a user's jobs. "
                + suggest(key, personal)
            )
    return personal if settings.user_rules is None else settings.user_rules


def _all(news: _ByRule) -> list[Entry]:
    return [entry for group in news.values() for entry in group]


def _marks(group: Sequence[Entry]) -> set[str]:
    jobs = ((entry.finding.cluster, job.job_id) for entry in group for job in entry.finding.jobs)
    return {short_hash(repr(job))[:8] for job in jobs}


def _news(run: Mailing, user: str, warned: _ByRule) -> _ByRule:
    """Returns the rules that name a new job, if it is time for a mail."""
    mailed, interval = run.state.mailed.get(user, {}), timedelta(run.settings.user_interval_days)
    recent = {rule for rule, mail in mailed.items() if run.clock - mail.at < interval}
    news = {
        rule: group
        for rule, group in warned.items()
        if rule not in recent
        and (rule not in mailed or _marks(group) - set(mailed[rule].about.split()))
    }
    # A job that is running or waiting now would be over by the next digest.
    cannot_wait = any(
        RULES[entry.finding.rule].about == "job" and entry.finding.severity != "notice"
        for entry in _all(news)
    )
    return news if cannot_wait or not recent else {}


def _told(run: Mailing, user: str, news: _ByRule, state: State) -> None:
    for rule, group in news.items():
        about = " ".join(sorted(_marks(group)))
        state.mailed.setdefault(user, {})[rule] = Mailed(at=run.clock, about=about)
        records = [state.records[entry.finding.id] for entry in group]
        note(state.told.setdefault(user, []), rule, run.clock, max(r.seen_at for r in records))
        for record in records:
            record.told_at = record.told_at or run.clock


def _text(run: Mailing, lines: LinesToChange, user: str, news: _ByRule) -> Text:
    clusters = dict.fromkeys(entry.finding.cluster or "" for entry in _all(news))
    leads = run.scope.settings.web.leads
    is_led = any(it.finding.account in leads and may_escalate(it.finding) for it in _all(news))
    shared = {
        "user": printable(user),
        "cluster": printable(" and ".join(clusters)),
        "signature": run.settings.signature,
        "escalate_days": run.settings.escalate_days * is_led,
    }
    topics = [
        {
            "rule": rule,
            "topic": RULES[rule].title,
            "warnings": [as_values(entry, run.scope) for entry in group],
            "changes": [change for entry in group for change in lines.of(entry.finding)],
            "text": "",
        }
        for rule, group in news.items()
    ]
    for rule, topic in zip(news, topics, strict=True):
        if run.templates.has(rule):
            text = run.templates.render(rule, **shared, **topic)
            if len(topics) == 1:
                return text
            topic["text"] = text.body
    return run.templates.render(
        "user",
        **shared,
        topics=topics,
        rule=topics[0]["rule"],
        topic="; ".join(RULES[rule].title for rule in news),
        **{key: [it for topic in topics for it in topic[key]] for key in ("warnings", "changes")},
    )
