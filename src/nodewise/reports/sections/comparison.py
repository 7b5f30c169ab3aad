"""How well the subject used what it held, beside its unnamed peers."""

from dataclasses import replace

from nodewise.domain.chart import Chart
from nodewise.domain.result import Result, Table
from nodewise.domain.units import count, percent
from nodewise.reports.document import Section
from nodewise.reports.peers import FEWEST_PEERS, Standing
from nodewise.reports.subject import Subject

# A subject stands out on a measure if this share of its peers are on one side of it.
_MOST = 0.75


def comparison(subject: Subject, standings: list[Standing]) -> Section:
    """Returns the efficiency, after the comparison if there is anyone to compare with."""
    section, efficiency = Section("Comparison with peers"), subject.efficiency
    least = count(subject.scope.settings.efficiency.min_jobs, "job")
    if standings:
        compared = _as_result(subject, standings)
        section.say(*_verdict(subject, standings))
        section.charts(compared, "peers")
        section.table(compared, "peers")
        section.note(
            [
                f"Peers are the other {subject.kind}s with {least} or more in the same period and "
                "selection. Each counts once, whatever its size, and their work may differ."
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


def _verdict(subject: Subject, standings: list[Standing]) -> list[str]:
    ahead = [s.measure.name for s in standings if s.worse >= _MOST * s.peers]
    behind = [s.measure.name for s in standings if s.better >= _MOST * s.peers]
    peers = max(standing.peers for standing in standings)
    sentences = [f"The peers are {peers:,} other {subject.kind}s, who are not named."]
    for side, names in (("worse", ahead), ("better", behind)):
        if names:
            listed = ", ".join(n if n[:3].isupper() else n[0].lower() + n[1:] for n in names)
            sentences.append(f"At least three in four of them do {side} on: {listed}.")
    if not ahead and not behind:
        sentences.append("No measure stands out from theirs.")
    return sentences


def _as_result(subject: Subject, standings: list[Standing]) -> Result:
    rows = [
        {
            "measure": standing.measure.name,
            "better": "higher" if standing.measure.higher_is_better else "lower",
            "own_share": standing.own,
            "median_share": standing.median,
            "middle_half": standing.quartiles and " to ".join(map(percent, standing.quartiles)),
            "peers": standing.peers,
            "better_peers": standing.better,
            "worse_peers": standing.worse,
        }
        for standing in standings
    ]
    title = f"{subject.noun.capitalize()} and the median peer"
    return replace(
        subject.waste,
        tables={"peers": Table.of("Standing on each measure", rows)},
        charts=[
            Chart(title, "bar", "peers", "share", "measure",
                  series=("own_share", "median_share"), side_by_side=True)
        ],
        labels={
            "better": "Better if", "own_share": subject.noun.capitalize(),
            "median_share": "Median peer", "middle_half": "Middle half of peers",
            "better_peers": "Peers ahead", "worse_peers": "Peers behind",
        },
    )  # fmt: skip
