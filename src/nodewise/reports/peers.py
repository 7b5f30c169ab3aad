"""A subject against others of its kind. No name, and no figure of a named peer, leaves here."""

from dataclasses import replace
from statistics import median, quantiles

from nodewise.domain.chart import Chart
from nodewise.domain.result import Row, Table
from nodewise.domain.units import count, percent
from nodewise.marts.job_efficiency import EFFICIENCY
from nodewise.marts.ledger import JOB_HOURS
from nodewise.marts.vram_use import VRAM
from nodewise.query.scope import GROUP_COLUMNS, Scope
from nodewise.reports.document import Section
from nodewise.reports.subject import Subject

# The median of fewer would all but show one peer's figures, and so would their quartiles.
FEWEST_PEERS = 3
FEWEST_FOR_QUARTILES = 8
# A subject stands out on a measure if this share of its peers are on one side of it.
_MOST = 0.75
# Shares on which a large and a small group can fairly be compared. Lower is better in the ledger,
# whose shares leave out what the site's own faults cost.
_FROM_LEDGER = {
    "own_wasted_cost_share": "Cost wasted",
    "own_failure_rate": "Jobs that failed",
    "timeout_rate": "Jobs that timed out",
}
_COMPARED = _FROM_LEDGER | {
    "gpu_efficiency": "GPU use",
    "allocated_vram_efficiency": "GPU memory use",
    "cpu_efficiency": "Core use",
    "ram_efficiency": "RAM use",
    "time_efficiency": "Time limit use",
}
_LABELS = {
    "better": "Better if", "median_share": "Median peer", "middle_half": "Middle half of peers",
    "better_peers": "Peers ahead", "worse_peers": "Peers behind",
}  # fmt: skip


def standings(subject: Subject) -> dict[str, Row]:
    """Returns where the subject stands on each measure that it and enough peers have."""
    if subject.is_cluster and not subject.scope.selection.cluster:
        return {}
    wider, kind = subject.scope.refine(**{subject.kind: None}), subject.kind
    everyone = wider.engine.kept.get(("peers", kind, wider.selection), lambda: _groups(wider, kind))
    others = [row for name, row in everyone.items() if name not in subject.names]
    answers = (subject.efficiency, subject.vram)
    own = {key: value for answer in answers for key, value in answer.figures.items()}
    own |= JOB_HOURS.total(subject.scope, _FROM_LEDGER)
    found = {}
    for key, name in _COMPARED.items():
        values = [row[key] for row in others if row.get(key) is not None]
        if (value := own.get(key)) is None or len(values) < FEWEST_PEERS:
            continue
        middle = " to ".join(map(percent, quantiles(values, n=4, method="inclusive")[::2]))
        # Equal shares, summed in another order, may differ in their last digits.
        above = sum(peer > value + 1e-9 for peer in values)
        below = sum(peer < value - 1e-9 for peer in values)
        found[key] = {
            "measure": name,
            "better": "lower" if key in _FROM_LEDGER else "higher",
            "own_share": value,
            "median_share": median(values),
            "middle_half": middle if len(values) >= FEWEST_FOR_QUARTILES else None,
            "peers": len(values),
            "better_peers": below if key in _FROM_LEDGER else above,
            "worse_peers": above if key in _FROM_LEDGER else below,
        }
    return found


def _groups(scope: Scope, kind: str) -> dict[str, Row]:
    """Returns the measures of each user, account or cluster that has enough jobs to judge."""
    column, least = GROUP_COLUMNS[kind], scope.settings.efficiency.min_jobs
    groups = {
        row[column]: row
        for row in JOB_HOURS.summarise(scope, ("jobs", *_FROM_LEDGER), kind)
        if row[column] is not None and row["jobs"] >= least
    }
    for model in (EFFICIENCY, VRAM) if len(groups) >= FEWEST_PEERS else ():
        keys = sorted(_COMPARED.keys() & model.measures)
        for row in model.summarise(scope, (model.counted, *keys), kind):
            if kind != "user" or row[model.counted] >= least:
                groups.get(row[column], {}).update({key: row[key] for key in keys})
    return groups


def comparison(subject: Subject, standings: list[Row]) -> Section:
    """Returns the efficiency, after the comparison if there is anyone to compare with."""
    section, efficiency = Section("Comparison with peers"), subject.efficiency
    least = count(subject.scope.settings.efficiency.min_jobs, "job")
    if standings:
        own = subject.noun.capitalize()
        compared = replace(
            subject.waste,
            tables={"peers": Table.of("Standing on each measure", standings)},
            charts=[Chart(f"{own} and the median peer", "bar", "peers", "share", "measure",
                          series=("own_share", "median_share"), side_by_side=True)],
            labels=_LABELS | {"own_share": own},
        )  # fmt: skip
        section.say(*_verdict(subject, standings))
        section.charts(compared, "peers")
        section.table(compared, "peers")
        section.note(
            [
                f"Peers are the other {subject.kind}s with {least} or more in the same period and "
                "selection. Each counts once, whatever its size, and their work may differ.",
                "The comparison leaves out the waste and failures that the site's faults caused.",
            ]
        )
        section.heading("Use of what was requested")
    else:
        section = Section("Use of what was requested")
        no_peers = (
            f"No comparison is made: {subject.noun} {'have' if len(subject.names) > 1 else 'has'} "
            f"no peers in the data, or too few to stay unnamed. It takes {FEWEST_PEERS} other "
            f"{subject.kind}s with {least} or more in the same period."
        )
        section.note([no_peers])
    section.say(*efficiency.summary[:1])
    if not subject.is_one_user and any(c.table == "distribution" for c in efficiency.charts):
        section.charts(efficiency, "distribution")
        section.table(efficiency, "breakdown", without=("low_use_gpu_hours", "low_use_core_hours"))
    section.note(efficiency.notes)
    return section


def _verdict(subject: Subject, standings: list[Row]) -> list[str]:
    peers = max(row["peers"] for row in standings)
    sentences = []
    for side in ("worse", "better"):
        names = [it["measure"] for it in standings if it[f"{side}_peers"] >= _MOST * it["peers"]]
        if names:
            listed = ", ".join(n if n[:3].isupper() else n[0].lower() + n[1:] for n in names)
            sentences.append(f"At least three in four of them do {side} on: {listed}.")
    who = f"The peers are {peers:,} other {subject.kind}s, who are not named."
    return [who, *(sentences or ["No measure stands out from theirs."])]
