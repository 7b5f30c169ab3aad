"""What to do: the steps, the rules that were broken, and the lines to change."""

from collections.abc import Iterator
from dataclasses import replace

from nodewise.analyses.prices import price_notes
from nodewise.domain.result import Table
from nodewise.domain.units import count, number, percent
from nodewise.marts.efficiency_rules import RULES
from nodewise.marts.ledger import CORES, GPUS
from nodewise.reports.document import Action, Script, Section
from nodewise.reports.subject import Subject

OVERLAP_NOTE = (
    "The amounts in these steps are what the hours concerned cost, not promised savings. They "
    "overlap, so do not add them up."
)
# A step that concerns less of the cost than this is not worth anyone's time.
_LEAST_SHARE = 0.005
_NODES_NAMED = 5
_SCRIPTS = 6
_OWN_SCRIPTS = 20
_IF_IDLE = {
    GPUS: ("GPUs", "Check that the code runs on the GPU and is fed fast enough, and end idle "
           "sessions."),
    CORES: ("cores", "Ask for only as many cores as the program can keep busy."),
}  # fmt: skip


def actions(subject: Subject) -> list[Action]:
    """Returns the steps that the data supports. Faulty nodes come first, as they hurt everyone."""
    least = (subject.waste.figures["cost"] or 0) * _LEAST_SHARE
    priced = [it for it in _priced(subject) if it.cost and it.cost >= least]
    priced.sort(key=lambda action: -(action.cost or 0))
    return [*_critical_nodes(subject), *priced, *_unpriced(subject)]


def _priced(subject: Subject) -> Iterator[Action]:
    waste, failures = subject.waste.figures, subject.failures.figures
    vram, hoarding, money = subject.vram.figures, subject.hoarding.figures, subject.money
    failed_cost = failures.get("failed_cost") or 0
    if failed := failures.get("failed_jobs"):
        text = f"{count(failed, 'job')} failed, at a cost of {money(failed_cost)}."
        causes = [r for r in subject.failures.tables["causes"].rows if r["cause"] != "time limit"]
        if causes and causes[0]["cause"] != "unknown":
            text += f' Their costliest cause was "{causes[0]["cause"]}". {causes[0]["meaning"]}'
        else:
            text += " Try a changed script on a short, small job before running it in full."
        yield Action("Fix the jobs that fail", text, failed_cost)
    cost = (waste["wasted_cost"] or 0) - failed_cost
    held, fix = _IF_IDLE[subject.lead]
    low = percent(subject.scope.settings.waste.low_use_share)
    yield Action(
        f"Put idle {held} to work, or give them back",
        f"Jobs that used under {low} of what they held left {money(cost)} idle. {fix}",
        cost,
    )
    if cost := waste["possibly_lost_cost"]:
        yield Action(
            "Save work before the time limit",
            f"Jobs that ran out of time held {money(cost)} of work, which is lost unless "
            "they saved it. Write checkpoints, or ask for more time.",
            cost,
        )
    if cost := vram.get("no_vram_cost"):
        yield Action(
            "Move jobs that need no GPU off the GPUs",
            f"{count(vram['no_vram_jobs'], 'job')} held GPUs worth {money(cost)} and "
            "used no GPU memory. Drop the GPU request, or fix the program's GPU set-up.",
            cost,
        )
    if cost := hoarding.get("stranded_cost"):
        yield Action(
            "Keep RAM and cores in proportion to GPUs",
            f"{count(hoarding['hoarding_jobs'], 'job')} took so much of a node's RAM or cores that "
            f"{number(hoarding['stranded_gpu_hours'])} GPU-hours, worth {money(cost)}, were "
            "hard for others to use. Ask for less RAM and fewer cores where they go unused.",
            cost,
        )
    if cost := waste["underused_saving_cost"]:
        yield Action(
            "Review the underused nodes",
            f"The GPUs of {count(waste['underused_nodes'], 'node')} were mostly idle while "
            f"allocated, at a cost of {money(cost)}; {waste['reclaimable_nodes']:,} can "
            "safely be given other work.",
            cost,
        )


def _critical_nodes(subject: Subject) -> Iterator[Action]:
    if critical := subject.nodes.figures.get("critical_nodes"):
        worst = [r["node"] for r in subject.nodes.tables["nodes"].rows if r["band"] == "critical"]
        more = f" and {critical - _NODES_NAMED:,} more" if critical > _NODES_NAMED else ""
        yield Action(
            f"Drain or inspect {count(critical, 'node')} in critical condition",
            f"The record of faults and failed jobs of {', '.join(worst[:_NODES_NAMED])}{more} is "
            "among the worst here. The section on nodes has the evidence.",
        )


def _unpriced(subject: Subject) -> Iterator[Action]:
    if kinds := subject.advice.figures.get("advised_kinds"):
        yield Action(
            "Match requests to use",
            f"{count(kinds, 'recurring kind')} of job could ask for amounts closer to what they "
            "need.",
        )
    figures = subject.vram.figures
    if jobs := figures.get("fitting_jobs"):
        yield Action(
            "Try a smaller GPU",
            f"By their memory, {count(jobs, 'job')} would have fitted one, freeing "
            f"{number(figures['fitting_gpu_hours'])} hours on larger GPUs. A job may run more "
            "slowly there.",
        )


def advice(subject: Subject, steps: list[Action]) -> Section:
    """Returns every step, the efficiency rules' findings, and `#SBATCH` lines."""
    section = Section("Advice")
    section.blocks += steps
    if any(step.cost for step in steps):
        section.note([OVERLAP_NOTE, *price_notes(subject.scope)])
    _findings(section, subject)
    if not section.blocks:
        section.say("Nothing in the data that is loaded calls for a change.")
    section.heading("Lines to change in job scripts")
    section.say(*subject.advice.summary)
    kinds = subject.advice.tables.get("advice")
    rows = kinds.rows[: _OWN_SCRIPTS if subject.is_one_user else _SCRIPTS] if kinds else []
    for row in rows:
        title = row["kind"] if subject.is_one_user else row["user_and_kind"]
        section.blocks.append(Script(title, row["reason"], row["sbatch"]))
    if kinds and len(kinds) > len(rows):
        section.note([f"`nodewise advice` has the lines for all {len(kinds):,} kinds of job."])
    section.note(subject.advice.notes)
    return section


def _findings(section: Section, subject: Subject) -> None:
    efficiency = subject.efficiency
    rules = efficiency.tables.get("rules")
    checked = rules.rows if rules else []
    if needs := dict.fromkeys(RULES[row["rule"]].needs for row in checked if not row["coverage"]):
        section.note([f"Some rules could not be checked. They need: {'; '.join(needs)}."])
    # A cell is plain text, in which the marks around a command would show.
    broken = [row | {"advice": row["advice"].replace("`", "")} for row in checked if row["users"]]
    if not broken:
        return
    columns = ["finding", "users", "jobs", "advice"]
    if subject.is_one_user:
        worst = {row["rule"]: row["job_ids"] for row in efficiency.tables["offenders"].rows}
        broken = [row | {"job_ids": worst.get(row["rule"])} for row in broken]
        columns = ["finding", "jobs", "job_ids", "advice"]
    section.heading("Habits to change")
    table = Table.of("Efficiency rules that were broken", broken, columns)
    section.table(replace(efficiency, tables={"rules": table}), "rules", most=len(broken))
