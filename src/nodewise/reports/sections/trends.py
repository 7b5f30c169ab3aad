"""The ledger over time."""

from nodewise.analyses.prices import price_notes
from nodewise.reports.document import Section
from nodewise.reports.subject import Subject


def trends(subject: Subject) -> Section:
    """Returns the hours and waste in each period, and the change from the period before."""
    section, waste = Section("Trends"), subject.waste
    trend = waste.tables.get("trend")
    if trend is None:
        section.say("The jobs have no dates. A dump with Submit, Start and End would give a trend.")
        return section
    section.say(*subject.change.summary)
    if "change" not in waste.tables:
        section.say("The data holds no earlier period of these jobs to compare with.")
    if len(trend) > 1:
        section.charts(waste, "trend")
        section.note(["The first and last periods of a chart may be incomplete."])
    else:
        section.table(waste, "trend")
    # Without its sentence, the two periods are not comparable, and a note says why.
    if subject.change.summary:
        section.table(waste, "change")
    section.note([*subject.change.notes, *price_notes(subject.scope)])
    return section
