"""Tells a lead, once, of a warning that someone in their accounts has ignored."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import partial

from nodewise.alerts.delivery.message import (
    Mailing,
    Message,
    Text,
    announcing,
    job_values,
    short_hash,
)
from nodewise.alerts.finding import Finding, JobLine
from nodewise.alerts.inbox import Entry
from nodewise.alerts.rules import RULES
from nodewise.domain.result import Row
from nodewise.domain.sql import is_in
from nodewise.domain.text import printable
from nodewise.domain.times import day_text

_Cases = Sequence[tuple[Entry, list[JobLine]]]


def lead_mails(run: Mailing) -> Iterator[Message]:
    """Yields one mail for each lead with news."""
    wait, leads = timedelta(run.settings.escalate_days), run.scope.settings.web.leads
    # By the data and not the clock: while no data comes, nothing shows that it goes on.
    ignored = [
        entry
        for entry in run.pressing
        if wait and (told_at := entry.record.told_at) and entry.record.seen_at - told_at >= wait
        if may_escalate(entry.finding)
    ]
    if not (ignored and leads):
        return
    ids = is_in("job_id", sorted({job.job_id for e in ignored for job in e.finding.jobs}))
    columns = "cluster, job_id, submitted_at, user_name, account"
    jobs = run.scope.engine.rows(
        f"""SELECT {columns}, ended_at FROM jobs WHERE {ids}
        UNION SELECT {columns}, CAST(NULL AS TIMESTAMPTZ) FROM queue WHERE {ids}"""
    )
    for lead in sorted({name for names in leads.values() for name in names}):
        key = f"lead {short_hash(lead)}"
        theirs = [job for job in jobs if lead in leads.get(job["account"], ())]
        cases = [
            (entry, shown)
            for entry in ignored
            if key not in entry.record.announced and entry.finding.user_name != lead
            if (shown := _since_told(entry, theirs, wait))
        ]
        if entries := [entry for entry, _ in cases]:
            to, write = run.mailbox_of(lead), partial(_text, run, lead, cases)
            yield Message(key, to, "escalation", entries, write, announcing(key, entries))


def may_escalate(finding: Finding) -> bool:
    """Returns whether a lead may hear of it. What a node does to someone's jobs is not theirs."""
    return finding.node is None


def _since_told(entry: Entry, jobs: Sequence[Row], wait: timedelta) -> list[JobLine]:
    """Returns the warning's jobs among `jobs` that came after the mail, or long outlasted it."""
    finding, told_at = entry.finding, entry.record.told_at
    assert told_at
    own = {
        (job["job_id"], submitted_at)
        for job in jobs
        if (job["cluster"], job["user_name"]) == (finding.cluster, finding.user_name)
        if (job["submitted_at"] or told_at) > told_at
        or (job["ended_at"] or entry.record.seen_at) - told_at >= wait
        # Some rules name a job by its id alone.
        for submitted_at in (job["submitted_at"], None)
    }
    return [job for job in finding.jobs if (job.job_id, job.submitted_at) in own]


def _text(run: Mailing, lead: str, cases: _Cases) -> Text:
    # A warning's own words and totals may draw on jobs in accounts that are not this lead's.
    warnings = [
        {
            "user_name": printable(entry.finding.user_name or ""),
            "cluster": printable(entry.finding.cluster or ""),
            "topic": RULES[entry.finding.rule].title,
            "told": day_text(entry.record.told_at or run.clock, run.scope.zone),
            "jobs": job_values(jobs),
        }
        for entry, jobs in cases
    ]
    return run.templates.render(
        "lead", lead=printable(lead), warnings=warnings, signature=run.settings.signature
    )
