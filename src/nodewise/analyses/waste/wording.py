"""The ledger in sentences, and the notes on what it could not see."""

from nodewise.analyses.caveats import assumed_gpus_notes, unrecorded_gpus_notes
from nodewise.analyses.compose import ratio
from nodewise.analyses.schedulers import how_to_get
from nodewise.domain.result import Detail, Row
from nodewise.domain.units import count, money, number, percent
from nodewise.marts.ledger import CORES, GPUS, Resource
from nodewise.query.scope import Scope
from nodewise.sources.scheduler import Need

_SUPPLIES: dict[Resource, tuple[str, Need]] = {
    GPUS: ("Mean GPU use", "gpu_use"),
    CORES: ("CPU use", "cpu_use"),
}
_A_CENT = 0.005


def summary(scope: Scope, figures: Row, lead: Resource) -> list[str]:
    """Returns the hours held and wasted, and what all the waste cost."""
    hours, wasted = figures[lead.hours], figures[f"wasted_{lead.hours}"]
    jobs = count(figures["jobs"], "job")
    currency = scope.settings.prices.currency
    if hours is None:
        source = how_to_get(scope, "allocation")
        if not figures["run_hours"]:
            return [f"The hours of these {jobs} are unknown. They are in {source}."]
        return [
            f"{jobs} ran for {count(figures['run_hours'], 'hour')}, but what they held is unknown, "
            f"and so is the cost. It is in {source}."
        ]
    sentences = [
        f"{jobs} held {count(hours, lead.noun[:-1])}, and wasted {number(wasted)} "
        f"({percent(ratio(wasted, hours) or 0)}). "
        f"All waste cost {money(figures['wasted_cost'] or 0, currency)}."
    ]
    on_gpus, on_cores = (figures[f"wasted_{kind}_cost"] or 0 for kind in ("gpu", "core"))
    if (on_cores if lead is GPUS else on_gpus) >= _A_CENT:
        sentences.append(
            Detail(
                f"Of that, {money(on_gpus, currency)} is for GPU-hours, and "
                f"{money(on_cores, currency)} for the core-hours of jobs with no recorded GPU."
            )
        )
    if (refunded := figures["refunded_cost"] or 0) >= _A_CENT:
        sentences.append(
            f"Node faults caused {money(refunded, currency)} of it, held against nobody."
        )
    return sentences


def coverage_notes(scope: Scope, figures: Row, gaps: Row, lead: Resource) -> list[str]:
    """Returns notes on the hours that are unmeasured, uncounted or assumed."""
    notes: list[str] = []
    if unmeasured := ratio(figures[f"unmeasured_{lead.hours}"], figures[lead.hours]):
        what, need = _SUPPLIES[lead]
        notes += [
            f"Use is unmeasured for {percent(unmeasured)} of the {lead.noun}. Those count as "
            "wasted only where the job failed, so the true waste may be higher.",
            Detail(f"{what} comes from {how_to_get(scope, need)}."),
        ]
    if gaps["uncounted_jobs"] and figures[lead.hours] is not None:
        notes.append(
            f"The run time or allocation of {count(gaps['uncounted_jobs'], 'job')} is unknown, "
            "so their hours are not counted."
        )
    return [
        *notes,
        *unrecorded_gpus_notes(scope, gaps),
        *assumed_gpus_notes(gaps["assumed_gpus_jobs"]),
    ]
