"""A cluster's worst nodes."""

from nodewise.domain.times import day_text
from nodewise.reports.document import ROWS, Script, Section
from nodewise.reports.subject import Subject

_IN_SHORT = 5


def nodes(subject: Subject, *, short: bool) -> Section:
    """Returns the worst nodes, and how long a job of each size can expect to run."""
    section, fleet, scope = Section("Nodes"), subject.nodes, subject.scope
    if any(scope.window) and scope.data_end and fleet.tables.get("nodes"):
        today = day_text(scope.data_end, scope.zone)
        section.say(f"Whatever the report's period, this is how the nodes stood on {today}.")
    section.say(*fleet.summary)
    section.table(fleet, "nodes", without=("trend",), most=_IN_SHORT if short else ROWS)
    if not short:
        section.blocks += [Script(purpose, "", lines) for purpose, lines in fleet.commands.items()]
        section.table(fleet, "mttf")
        section.note(fleet.notes)
    return section
