"""The opening page, for a reader who will read no other."""

from nodewise.analyses.compose import ratio
from nodewise.analyses.prices import price_notes, unmatched_prices
from nodewise.domain.result import Row
from nodewise.domain.units import UNKNOWN, count, number, percent
from nodewise.reports.advice import OVERLAP_NOTE
from nodewise.reports.document import Action, Section, Tile
from nodewise.reports.subject import Subject

_FIRST_STEPS = 3
_LARGEST_HOLDERS = 5
_LARGEST_ACCOUNTS = 3
_MOST_OF_THE_PERIOD = 0.95


def tiles(subject: Subject) -> list[Tile]:
    """Returns the four headline figures."""
    waste, failures, lead = subject.waste.figures, subject.failures.figures, subject.lead
    cost, wasted, hours = waste["cost"], waste["wasted_cost"], waste[lead.hours]
    share, rate = waste["wasted_cost_share"], failures["failure_rate"]
    return [
        Tile(lead.heading, UNKNOWN if hours is None else number(hours),
             f"among {count(waste['jobs'], 'job')}"),
        Tile("Cost", UNKNOWN if cost is None else subject.money(cost),
             "at assumed prices" if price_notes(subject.scope) else "at the stated prices"),
        Tile("Wasted", UNKNOWN if wasted is None else subject.money(wasted),
             "" if share is None else f"{percent(share)} of the cost"),
        Tile("Jobs that failed", UNKNOWN if rate is None else percent(rate),
             f"{failures['failed_jobs']:,} of {failures['ended_jobs']:,} that ended"),
    ]  # fmt: skip


def summary(subject: Subject, standings: dict[str, Row], steps: list[Action]) -> Section:
    """Returns the findings in plain words, and the first things to do."""
    section = Section("Summary")
    covered = subject.waste.figures.get("window_covered_share")
    if covered is not None and covered < _MOST_OF_THE_PERIOD:
        section.say(
            f"The data covers only {percent(covered)} of this period, and so do these figures."
        )
    section.say(*unmatched_prices(subject.scope))
    section.say(*_spending(subject))
    section.say(*_context(subject, standings))
    if steps:
        section.heading("What to do first")
        section.blocks += steps[:_FIRST_STEPS]
    section.note(price_notes(subject.scope))
    if any(step.cost for step in steps[:_FIRST_STEPS]):
        section.note([OVERLAP_NOTE])
    return section


def _spending(subject: Subject) -> list[str]:
    figures, hours = subject.waste.figures, subject.lead.hours
    if figures["cost"] is None:
        return list(subject.waste.summary)
    owner = subject.noun.capitalize()
    sentences = [
        f"{owner} ran {count(figures['jobs'], 'job')}, for computing time worth "
        f"{subject.money(figures['cost'])}."
    ]
    if figures["wasted_cost"]:
        sentences.append(
            f"Of that, {subject.money(figures['wasted_cost'])} "
            f"({percent(figures['wasted_cost_share'])}) was wasted: it went to jobs that failed, "
            "or to hardware that jobs held and barely used."
        )
    else:
        sentences.append("None of it is known to have been wasted.")
    if refunded := figures["refunded_cost"]:
        sentences.append(f"The site's faults caused {subject.money(refunded)} of it, now refunded.")
    if lost := figures["possibly_lost_cost"]:
        sentences.append(
            f"Another {subject.money(lost)} went to jobs that ran out of time, and may be lost."
        )
    if not subject.use_is_measured:
        sentences.append(
            f"The use of the {subject.lead.noun} was not measured, so the true waste may be "
            "much higher."
        )
    elif unmeasured := ratio(figures[f"unmeasured_{hours}"], figures[hours]):
        sentences.append(
            f"Use was not measured for {percent(unmeasured)} of the {subject.lead.noun}, so the "
            "true waste may be higher."
        )
    return sentences


def _context(subject: Subject, standings: dict[str, Row]) -> list[str]:
    sentences = list(subject.change.summary)
    if wasted := standings.get("own_wasted_cost_share"):
        sentences.append(
            f"Among {wasted['peers']:,} other {subject.kind}s, the typical one wasted "
            f"{percent(wasted['median_share'])} of their cost."
        )
    users = subject.waste.tables["breakdown"].rows
    holders = [row for row in users if row["user_name"] is not None and row["own_wasted_cost"]]
    if len(holders) > 2 * _LARGEST_HOLDERS:
        share = sum(row["own_waste_share"] for row in holders[:_LARGEST_HOLDERS])
        named = sum(row["user_name"] is not None for row in users)
        sentences.append(
            f"Of {named:,} users, {_LARGEST_HOLDERS} account for {percent(share)} of the waste."
        )
    if subject.is_cluster:
        sentences += _costliest_accounts(subject)
    if (allocated := subject.waste.figures["allocated_share"]) is not None:
        sentences.append(f"Jobs held {percent(allocated)} of the capacity.")
    return sentences


def _costliest_accounts(subject: Subject) -> list[str]:
    rows = subject.waste_by_account.tables["breakdown"].rows
    named = [
        f"{row['account']} ({subject.money(row['own_wasted_cost'])})"
        for row in rows
        if row["account"] is not None and row["own_wasted_cost"]
    ]
    listed = ", ".join(named[:_LARGEST_ACCOUNTS])
    return [f"The accounts that wasted most: {listed}."] if len(named) > 1 else []
