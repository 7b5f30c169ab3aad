"""Puts a report together from its sections."""

from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta

from nodewise.analyses.prices import price_notes
from nodewise.domain.errors import ArgumentError
from nodewise.domain.schemas import UNNAMED_CLUSTER
from nodewise.domain.selection import FILTERS
from nodewise.domain.times import day_text
from nodewise.marts.ledger import JOB_HOURS
from nodewise.query.scope import Scope
from nodewise.reports import director, peers
from nodewise.reports.advice import actions, advice
from nodewise.reports.document import Report, Section, Tile
from nodewise.reports.sections import cost, failures, memory, nodes, trends
from nodewise.reports.subject import Subject
from nodewise.reports.summary import summary, tiles

_NAMES_IN_A_TITLE = 4


@dataclass(frozen=True)
class Form:
    """How long a report is. Unless `short` or `full`, a cluster's has two pages.

    Attributes:
        savings: Answers what acting saved, which takes the history of warnings.
        short: It stops after the summary, the cost and a cluster's nodes.
        full: It has every section.
    """

    savings: director.Question
    short: bool
    full: bool

    def __post_init__(self) -> None:
        if self.short and self.full:
            raise ArgumentError("A report is --short or --full. Drop one.")


def compose(subject: Subject, form: Form) -> Report:
    """Returns the report on a subject. One without jobs is a page that says so."""
    figures: list[Tile] = []
    opening, sections, short = Section("Summary"), [], form.short
    is_brief = subject.is_cluster and not (short or form.full) and subject.ledger.figures["jobs"]
    if is_brief:
        figures, opening = director.headline(subject)
        sections = director.sections(subject, form.savings)
    elif subject.ledger.figures["jobs"]:
        standings, steps = peers.standings(subject), actions(subject)
        figures, opening = tiles(subject), summary(subject, standings, steps)
        fleet = [nodes(subject, short=short)] if subject.is_cluster else []
        sections = [cost(subject, short=short), *fleet]
        if not short:
            compared = peers.comparison(subject, list(standings.values()))
            sections[1:1] = [compared, trends(subject), memory(subject), failures(subject)]
            sections.append(advice(subject, steps))
    else:
        opening.say(*subject.waste.summary)
        sections = [nodes(subject, short=short)] if subject.nodes.tables.get("nodes") else []
    return Report(
        genre=f"{subject.kind.capitalize()} report",
        name=_name(subject),
        period=_period(subject.scope),
        facts=facts_of(subject.scope, subject.kind),
        tiles=figures,
        summary=opening,
        sections=sections,
        simulated=subject.ledger.simulated,
        assumes_prices=bool(price_notes(subject.scope)),
        warnings=director.warnings(subject.scope) if is_brief else (),
        look="brief" if is_brief else "",
    )


def _name(subject: Subject) -> str:
    if subject.is_cluster and subject.names in ((), (UNNAMED_CLUSTER,)):
        return "The cluster"
    names, more = subject.names[:_NAMES_IN_A_TITLE], len(subject.names) - _NAMES_IN_A_TITLE
    return ", ".join(names) + (f" and {more:,} more" if more > 0 else "")


def _period(scope: Scope) -> str:
    since, until = scope.window
    if since is None:
        everyone = scope.refine(user=None, account=None)
        first_s = JOB_HOURS.total(everyone, ["first_begin_s"])["first_begin_s"]
        since = None if first_s is None else datetime.fromtimestamp(first_s, UTC)
    until = until or scope.data_end
    if since is None or until is None or until < since:
        bounds = (("From", since), ("Before", scope.window[1]))
        return next((f"{w} {day_text(at, scope.zone)}" for w, at in bounds if at), "Undated")
    # The end is excluded, so a period that ends at midnight ends on the day before.
    if until.astimezone(scope.zone).time() == time() and until > since:
        until -= timedelta(seconds=1)
    return " to ".join(dict.fromkeys([day_text(since, scope.zone), day_text(until, scope.zone)]))


def facts_of(scope: Scope, kind: str) -> list[str]:
    """Returns the filters in force, but for the one that names the subject, and the data's end."""
    facts = []
    for field in FILTERS:
        names = getattr(scope.selection, field)
        if field == "cluster" and not names:
            names = [] if scope.clusters == [UNNAMED_CLUSTER] else scope.clusters
        if names and field != kind:
            facts.append(f"{field.capitalize().replace('Gpu_', 'GPU ')}: {', '.join(names)}")
    if end := scope.data_end:
        clock = f"{end.astimezone(scope.zone):%H:%M}"
        facts.append(f"Data up to {day_text(end, scope.zone)}, {clock} ({scope.zone.key})")
    return facts
