"""The cluster's report in two pages. Each part has a bounded length, so that it stays two."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from nodewise.analyses.capacity.capacity import capacity
from nodewise.analyses.charging.budgets import budgets
from nodewise.analyses.charging.statement import COSTS, charges
from nodewise.analyses.prices import price_notes, unmatched_prices
from nodewise.analyses.waste.capacity import capacity as owned_to_busy
from nodewise.analyses.window import covered
from nodewise.domain.chart import Chart
from nodewise.domain.result import Detail, Result, Row, Table
from nodewise.domain.units import UNKNOWN, count, number, percent
from nodewise.query.scope import Scope
from nodewise.reports.document import Bill, Section, Tile
from nodewise.reports.subject import Subject

Question = Callable[[Scope], Result]

_STAGES = ("owned", "available", "allocated", "busy")
_PARTS = ("busy", "idle", "unmeasured", "unallocated", "down")
_ROWS, _LONGEST_NAME, _LONGEST_TEXT = 6, 20, 400


def headline(subject: Subject) -> tuple[list[Tile], Section]:
    """Returns the hours and money from owned to busy, and where the rest went."""
    scope, lead, section = subject.scope, subject.lead, Section("")
    found = subject.answer(lambda scope: owned_to_busy(scope, lead, None))
    table = found.table("headline")
    stages, cost = {row["stage"]: row for row in table.rows}, table.columns[2]
    tiles = [
        Tile(
            f"{stage.capitalize()} {lead.noun}",
            UNKNOWN if row[lead.hours] is None else number(row[lead.hours]),
            "" if row[cost] is None else f"worth {subject.money(row[cost])}",
        )
        for stage in _STAGES
        for row in [stages[stage]]
    ]
    figures = subject.ledger.figures
    wasted = [
        f"Of the {subject.money(figures['cost'])} that all jobs cost, {subject.money(amount)} "
        f"({percent(figures['wasted_cost_share'])}) went to jobs that failed or barely used what "
        "they held."
        for amount in filter(None, [figures["wasted_cost"]])
    ]
    if not subject.use_is_measured:
        wasted.append(f"The use of the {lead.noun} was not measured, so more may be wasted.")
    section.say(*_brief(found.summary or found.notes), *wasted)
    parts = {
        f"{it}_{lead.hours}": stages[it][lead.hours] for it in _PARTS if stages[it][lead.hours]
    }
    if len(parts) > 1:
        bar = Table.of(
            "", [{"stage": "owned" if stages["owned"][lead.hours] else "allocated", **parts}]
        )
        title = f"Where the {lead.noun} went"
        chart = Chart(title, "bar", "parts", lead.hours, "stage", series=tuple(parts))
        section.charts(replace(found, tables={"parts": bar}, charts=[chart]), "parts")
    section.note(_brief([*price_notes(scope, nodes=True), *unmatched_prices(scope)]))
    return tiles, section


def warnings(scope: Scope) -> list[str]:
    """Returns what to know before reading any figure."""
    return _brief(covered(scope)[1])


def sections(subject: Subject, savings: Question) -> list[Section]:
    """Returns the rest of the report."""
    return [
        _charged(subject),
        _answer("Budgets at risk", _at_risk(subject), "budgets"),
        _answer("What acting saved", subject.answer(savings)),
        _answer("What to buy", subject.answer(capacity), "kinds"),
        _energy(subject),
    ]


def _charged(subject: Subject) -> Section:
    section, found = Section("Who is charged"), subject.answer(charges)
    section.say(*found.summary)
    wasted = {
        row["account"]: row["own_wasted_cost"]
        for row in subject.waste_by_account.table("breakdown").rows
    }
    rows = [
        row | {"account": _cut(row["account"] or "no account"), "wasted": wasted[row["account"]]}
        for row in found.table().rows
        if row["cost"]
    ]
    amounts = ("jobs", *COSTS[:2], "wasted")

    def summed(name: str, some: list[Row]) -> Row:
        return {"account": name} | {key: sum(row[key] or 0 for row in some) for key in amounts}

    if len(rows) > 1:
        rest = rows[_ROWS:]
        lines = [*rows[:_ROWS], *[summed(count(len(rest), "other"), rest)] * bool(rest)]
        labelled = replace(
            found, labels={**found.labels, "wasted": "Own waste"}, units={"wasted": "money"}
        )
        lines.append(summed("Total", rows))
        section.blocks.append(Bill(labelled, "The largest accounts", lines, ("account", *amounts)))
    return section


def _at_risk(subject: Subject) -> Result:
    found = subject.answer(budgets)
    rows = [row for row in found.table().rows if row["status"] in ("used up", "at risk")]
    table = Table.of("The most urgent", rows, found.table().columns, shown=found.table().shown)
    doubts = [note for note in found.notes if note not in price_notes(subject.scope)]
    return replace(found, summary=[found.summary[0], *doubts], tables={"budgets": table})


def _answer(title: str, found: Result, key: str = "") -> Section:
    """Returns a question's own words, and the first rows of one table."""
    section = Section(title)
    section.say(*_brief(found.summary))
    if table := found.tables.get(key):
        name = table.shown[0]
        rows = [row | {name: _cut(row[name])} for row in table.rows[:_ROWS]]
        first = replace(Table.of(table.title, rows, shown=table.shown), total_rows=len(table))
        section.table(replace(found, tables={key: first}), key)
    return section


def _energy(subject: Subject) -> Section:
    section, figures = Section("Energy"), subject.ledger.figures
    if figures["energy_kwh"] is None:
        section.say("No job has a record of the energy that it drew.")
        return section

    pue = subject.scope.settings.energy.pue

    def amounts(part: str) -> str:
        cost, carbon = figures[f"{part}energy_cost"], figures[f"{part}carbon_kg"]
        known = [] if cost is None else [subject.money(cost)]
        known += [] if carbon is None else [f"{number(carbon)} kg of CO2e"]
        kwh = f"{number(figures[f'{part}energy_kwh'] or 0)} kWh"
        return f"{kwh} ({' and '.join(known)})" if known else kwh

    section.say(
        f"Jobs drew {amounts('')}, of which {amounts('wasted_')} were wasted.",
        f"Money and carbon include the building's share, at a PUE of {pue:g}." * (pue != 1),
        f"The meters cover {percent(figures['energy_coverage'] or 0)} of the {subject.lead.noun}.",
        "Set [energy] in nodewise.toml for its cost and carbon."
        * (figures["energy_cost"] is None and figures["carbon_kg"] is None),
    )
    return section


def _brief(sentences: Sequence[str]) -> list[str]:
    """Returns the first sentences, as many as make a short paragraph."""
    kept: list[str] = []
    for sentence in (it for it in sentences if not isinstance(it, Detail)):
        if kept and len(" ".join([*kept, sentence])) > _LONGEST_TEXT:
            break
        kept.append(_cut(sentence, _LONGEST_TEXT))
    return kept


def _cut(text: str, most: int = _LONGEST_NAME) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"
