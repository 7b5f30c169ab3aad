"""What the hours cost, and who held the wasted ones."""

from dataclasses import replace

from nodewise.analyses.compose import ratio
from nodewise.analyses.ledger import LINES, USES
from nodewise.analyses.waste import waste_ledger
from nodewise.domain.result import Result, Table
from nodewise.domain.units import number, percent
from nodewise.reports.document import Section
from nodewise.reports.subject import Subject


def cost(subject: Subject) -> Section:
    """Returns the ledger, its largest holders, and for a cluster its capacity."""
    section, waste = Section("Cost"), subject.waste
    section.say(*(line for line in waste.summary if line not in subject.change.summary))
    if (energy := waste.figures["energy_kwh"]) is not None:
        wasted = number(waste.figures["wasted_energy_kwh"] or 0)
        section.say(f"Metered energy came to {number(energy)} kWh, of which {wasted} were wasted.")
    if waste.figures["cost"] is not None:
        section.table(_lines(subject), "lines")
    section.charts(waste, "ledger")
    if subject.use_is_measured:
        section.table(waste, "ledger")
    else:
        uses = [f"{use}_{subject.lead.hours}" for use in USES]
        section.table(waste, "ledger", without=uses, title=f"{subject.lead.heading} by outcome")
    if waste.figures["gpu_cost"] and waste.figures["core_cost"]:
        section.note(["A cost covers all jobs: GPU-hours, and core-hours in jobs without GPUs."])
    if not subject.is_one_user and _has_names(waste, "user_name"):
        section.heading("Who holds the waste")
        section.charts(waste, "breakdown")
        section.table(waste, "breakdown")
    if subject.kind != "account" or len(subject.names) > 1:
        accounts = subject.answer(lambda scope: waste_ledger(scope, "account"))
        if len(accounts.tables["breakdown"]) > 1:
            section.table(accounts, "breakdown")
    if subject.is_cluster and (waste.tables.get("capacity") or waste.tables.get("underused_nodes")):
        section.heading("Capacity")
        section.charts(waste, "capacity")
        section.table(waste, "capacity")
        section.table(waste, "underused_nodes")
    section.note(waste.notes)
    return section


def _has_names(result: Result, column: str) -> bool:
    return any(result.tables["breakdown"].data[column].to_pylist())


def _lines(subject: Subject) -> Result:
    """Returns the ledger's three lines and the rest, which add up to the cost."""
    figures, hours = subject.waste.figures, subject.lead.hours
    low = percent(subject.scope.settings.waste.low_use_share)
    meanings = {
        "wasted": f"Failed jobs, and idle time in jobs that used under {low}",
        "possibly_lost": "Jobs that ran out of time; some will have saved their work",
        "headroom": "Idle time in other jobs; none runs at 100%",
    }
    rows = [
        {"line": line.replace("_", " ").capitalize(), "meaning": meanings[line],
         hours: figures[f"{line}_{hours}"], "cost": figures[f"{line}_cost"]}
        for line in LINES
    ]  # fmt: skip
    rest = {
        key: figures[key] and max(0.0, figures[key] - sum(row[key] or 0 for row in rows))
        for key in (hours, "cost")
    }
    if not subject.use_is_measured and not figures["headroom_cost"]:
        rows[LINES.index("headroom")] |= {hours: None, "cost": None}
    rows.append({"line": "Remaining", "meaning": "In use, or not measured", **rest})
    rows.append({"line": "Total", "meaning": "", hours: figures[hours], "cost": figures["cost"]})
    for row in rows:
        row["cost_share"] = ratio(row["cost"], figures["cost"])
    return replace(
        subject.waste,
        tables={"lines": Table.of("Where the money went", rows)},
        labels={"cost_share": "Share of cost"},
    )
