"""The sections that set out the answers of `waste`, `vram`, `hoarding`, `failures` and `nodes`."""

from dataclasses import replace
from functools import partial

import pyarrow.compute as pc

from nodewise.analyses.compose import ratio
from nodewise.analyses.failures.study import TOO_FEW_FOR_BURSTS
from nodewise.analyses.jobs import jobs
from nodewise.analyses.prices import price_notes
from nodewise.domain.result import Result, Table
from nodewise.domain.times import day_text
from nodewise.domain.units import label_of, number, percent
from nodewise.marts.ledger import LINES, USES
from nodewise.reports.document import ROWS, Script, Section
from nodewise.reports.subject import Subject

_FEW_ROWS = 5
_EVERY_ROW = 50
_INTERVAL = ("failure_rate_low", "failure_rate_high")


def cost(subject: Subject, *, short: bool) -> Section:
    """Returns the ledger, its largest holders, and for a cluster its capacity."""
    section, waste = Section("Cost"), subject.waste
    section.say(*(line for line in waste.summary if line not in subject.change.summary))
    if (energy := waste.figures["energy_kwh"]) is not None:
        wasted = number(waste.figures["wasted_energy_kwh"] or 0)
        section.say(f"Metered energy came to {number(energy)} kWh, of which {wasted} were wasted.")
    if waste.figures["cost"] is not None:
        section.table(_lines(subject), "lines")
    if not short:
        _ledger(section, subject)
    if waste.figures["gpu_cost"] and waste.figures["core_cost"]:
        section.note(["A cost covers all jobs: GPU-hours, and core-hours in jobs without GPUs."])
    _holders(section, subject, short=short)
    has_capacity = waste.tables.get("capacity") or waste.tables.get("underused_nodes")
    if subject.is_cluster and has_capacity and not short:
        section.heading("Capacity")
        section.charts(waste, "capacity")
        section.table(waste, "capacity")
        section.table(waste, "underused_nodes")
    if waste.tables.get("prices"):
        section.heading("Prices")
        section.table(waste, "prices", most=_EVERY_ROW)
    section.note(waste.notes)
    return section


def _ledger(section: Section, subject: Subject) -> None:
    section.charts(subject.waste, "ledger")
    if subject.use_is_measured:
        section.table(subject.waste, "ledger")
    else:
        uses = [f"{use}_{subject.lead.hours}" for use in USES]
        title = f"{subject.lead.heading} by outcome"
        section.table(subject.waste, "ledger", without=uses, title=title)


def _holders(section: Section, subject: Subject, *, short: bool) -> None:
    users = subject.waste.tables["breakdown"].data["user_name"].to_pylist()
    by_user = not subject.is_one_user and any(users)
    is_one_account = subject.kind == "account" and len(subject.names) == 1
    by_account = not is_one_account and len(subject.waste_by_account.tables["breakdown"]) > 1
    if by_user or by_account:
        section.heading("Who holds the waste")
    if by_account:
        section.table(subject.waste_by_account, "breakdown")
    if by_user:
        if not short:
            section.charts(subject.waste, "breakdown")
        section.table(subject.waste, "breakdown", most=_FEW_ROWS if short else ROWS)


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
        {"line": label_of(line), "meaning": meanings[line],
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


def memory(subject: Subject) -> Section:
    """Returns VRAM and hoarding: by user for a group, and by job for one user."""
    section, vram, hoarding = Section("GPU memory and hoarding"), subject.vram, subject.hoarding
    section.heading("GPU memory (VRAM)")
    section.say(*vram.summary)
    if vram.figures.get("vram_coverage"):
        section.charts(vram, "bands", "sizes", across=2)
        if subject.is_one_user:
            title = "GPU memory by job, worst first"
            section.table(vram, "jobs", without=("user_name",), title=title, most=_FEW_ROWS)
        else:
            title = "GPU memory by user, worst first"
            section.table(vram, "breakdown", title=title)
    if subject.is_one_user:
        section.table(vram, "no_vram_jobs", without=("user_name",), most=_FEW_ROWS)
    else:
        section.table(vram, "no_vram", most=_FEW_ROWS)
    section.table(vram, "smaller_gpus", most=_FEW_ROWS)
    section.heading("Hoarding of RAM and cores")
    section.say(*hoarding.summary)
    if hoarding.figures.get("hoarding_jobs"):
        if subject.is_one_user:
            section.table(hoarding, "jobs", without=("user_name",), most=_FEW_ROWS)
        else:
            users = hoarding.table("breakdown")
            hoarders = replace(users, data=users.data.filter(pc.field("hoarding_jobs") > 0))
            hoarding = replace(hoarding, tables={"breakdown": hoarders})
            section.charts(hoarding, "breakdown", most=_FEW_ROWS)
            section.table(hoarding, "breakdown", most=_FEW_ROWS)
    section.note(vram.notes)
    section.note(hoarding.notes)
    return section


def failures(subject: Subject) -> Section:
    """Returns the rates and causes of failures, and for a cluster the study behind them."""
    study = subject.failures
    section = Section("Failure study" if subject.is_cluster else "Failures")
    section.say(*study.summary)
    if subject.is_cluster and (kinds := study.tables.get("kinds")):
        # The interval is that of the failure rate, and must follow it.
        first = ("kind", "ended_jobs", "failed_jobs", "failure_rate", *_INTERVAL)
        section.table(study, "kinds", columns=list(dict.fromkeys([*first, *kinds.shown])))
    section.charts(study, "causes")
    if subject.is_one_user:
        section.table(study, "causes", columns=("cause", "jobs", "cost", "meaning"))
        latest = subject.answer(
            partial(jobs, where=["outcome=failed"], sort="ended_at", limit=ROWS)
        )
        columns = ("job_id", "job_name", "cause", "ended_at", "cost")
        section.table(latest, "jobs", columns=columns, title="The latest jobs that failed")
    else:
        section.table(study, "causes")
        if study.figures.get("failed_jobs"):
            section.table(study, "breakdown", without=_INTERVAL)
    needless = ("user_name",) if subject.is_one_user else ()
    section.table(study, "retry_loops", without=needless, most=_FEW_ROWS)
    if subject.is_cluster and study.tables:
        section.table(study, "bursts", most=_FEW_ROWS)
        _study(section, study)
    section.note(note for note in study.notes if subject.is_cluster or note != TOO_FEW_FOR_BURSTS)
    return section


def _study(section: Section, study: Result) -> None:
    section.heading("How jobs end")
    section.table(study, "states", most=_EVERY_ROW)
    parts = {
        "When jobs fail": (("submissions", "per_day"), ("hour_of_day", "weekday")),
        "The size of jobs, by outcome": (("run_times",), ("cores",), ("cpu_times",)),
        "Whether failures follow failures": tuple(
            (f"autocorrelation_{period}",) for period in ("hour", "day", "week")
        ),
    }
    for heading, lines in parts.items():
        part = Section(heading)
        for keys in lines:
            part.charts(study, *keys, across=2)
        if part.blocks:
            section.heading(heading)
            section.blocks += part.blocks


def nodes(subject: Subject, *, short: bool) -> Section:
    """Returns the worst nodes, and how long a job of each size can expect to run."""
    section, fleet, scope = Section("Nodes"), subject.nodes, subject.scope
    if any(scope.window) and scope.data_end and fleet.tables.get("nodes"):
        today = day_text(scope.data_end, scope.zone)
        section.say(f"Whatever the report's period, this is how the nodes stood on {today}.")
    section.say(*fleet.summary)
    section.table(fleet, "nodes", without=("trend",), most=_FEW_ROWS if short else ROWS)
    section.table(fleet, "out_of_service", most=_FEW_ROWS if short else ROWS)
    if not short:
        section.blocks += [Script(purpose, "", lines) for purpose, lines in fleet.commands.items()]
        section.table(fleet, "mttf")
        section.note(fleet.notes)
    return section
