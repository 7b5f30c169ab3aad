"""What to buy, or what to do in place of buying."""

from collections import defaultdict
from datetime import UTC, datetime
from statistics import fmean

from nodewise.analyses.capacity import fairness
from nodewise.analyses.capacity.causes import CAUSES, NEEDS_WAITS, NO_PROBLEM, TOO_FEW
from nodewise.analyses.capacity.kinds import Kind, kinds, total
from nodewise.analyses.capacity.pools import IN_GPUS, PARTS, Supply, Unit, supply
from nodewise.analyses.caveats import no_jobs
from nodewise.analyses.compose import ratio
from nodewise.analyses.prices import price_notes
from nodewise.domain.chart import Chart
from nodewise.domain.result import Detail, Result, Row, Table
from nodewise.domain.sql import is_in
from nodewise.domain.units import count, duration, money, percent
from nodewise.marts.demand import LIKE_REQUESTS
from nodewise.marts.ledger import JOB_HOURS
from nodewise.marts.vram_use import VRAM
from nodewise.marts.whole_nodes import on_whole_nodes
from nodewise.query.scope import Scope

TITLE = "What to buy"
_MOST_EXPLAINED = 2
_TERMS = (
    "Late work waited over an hour. Demand is what would be in use if no job waited, and exceeds "
    "its peak a tenth of the time."
)
_CHART_POINTS = 40
_SHARES = {cause: f"{cause.replace(' ', '_')}_share" for cause in CAUSES}
_LABELS = {
    "long_wait_share": "Started late", "allocated_share": "Allocated",
    "moving_frees_gpus": "Moving frees", "mig_frees_gpus": "MIG frees",
    "mig_gpu_hours": "GPU-hours that fit MIG", "lacking_yearly_cost": "Cost a year",
    "like_wait_s": "Others' wait", "demand_share": "Demand, of what is owned",
    **{key: cause.capitalize() for cause, key in _SHARES.items()},
    **{f"{key}_{unit}": label for unit in ("gpus", "cores") for key, label in {
        "owned": "Owned", "mean_demand": "Mean demand", "peak_demand": "Peak demand",
        "lacking": "Lacking", "less_waste_frees": "Halving waste frees"}.items()},
}  # fmt: skip


def capacity(scope: Scope) -> Result:
    """Returns demand and supply for each kind of GPU, the cause of its waits, and the remedy."""
    if scope.is_about_people or scope.selection.node:
        whole = "Capacity is judged for everyone's jobs on whole kinds of nodes."
        return Result(TITLE, summary=[f"{whole} Drop --user, --account and --node."])
    offered = supply(scope)
    unit = offered.unit
    figures = JOB_HOURS.total(
        scope, ["jobs", *(f"{it}{unit.hours}" for it in ("", "wasted_", "unmeasured_"))]
    )
    if not figures["jobs"]:
        return no_jobs(scope, TITLE)
    requests = _requests(scope, offered)
    found = sorted(
        kinds(scope, offered, requests),
        key=lambda kind: [
            -(kind.row.get(f"{it}_{unit.key}") or 0) for it in ("to_buy", "mean_waiting")
        ],
    )
    for kind in found:
        shares = {_SHARES[cause]: share for cause, share in kind.verdict.shares.items()}
        kind.row |= {"cause": kind.verdict.cause, "remedy": kind.verdict.remedy or None, **shares}
    unfair, judged = fairness.unfair_waits(scope, requests, unit.hours)
    figures |= _figures(found, unit) | {"unfairly_waiting_users": len(unfair) if judged else None}
    figures |= VRAM.total(scope, ["fitting_gpu_hours"]) if unit is IN_GPUS else {}
    tables = _tables(scope, found, unit) | {"unfair_waits": unfair}
    return Result(
        TITLE,
        summary=[*_summary(scope, found, unit), *_smaller(figures, found), *_unfairness(unfair)],
        figures=figures,
        tables=tables,
        charts=_charts(tables, unit),
        notes=_notes(scope, found, unit, figures),
        labels=_LABELS,
    )


def _requests(scope: Scope, offered: Supply) -> str:
    """Returns the rows of `LIKE_REQUESTS` for the selected nodes, or for the selected jobs."""
    amounts = (f"{part}_{offered.unit.hours}" for part in ("timed", "late"))
    columns = (*fairness.COLUMNS, *amounts, "mig_gpu_hours", "mig_freed_gpu_hours")
    chosen = " AND ".join(
        ["r.home IS NULL", *(is_in(f"r.{c}", v) for c, v in scope.filters.items())]
    )
    return f"""(SELECT r.*, pool FROM {LIKE_REQUESTS.rows(on_whole_nodes(scope), columns)} r
        LEFT JOIN {offered.homes} h ON h.cluster = r.cluster AND h.home = r.home
        WHERE pool IS NOT NULL OR ({chosen}))"""


def _figures(found: list[Kind], unit: Unit) -> Row:
    causes = [kind.verdict.cause for kind in found]
    calm = NO_PROBLEM if causes and all(causes) else None
    figures: Row = {"cause": next((cause for cause in causes if cause in CAUSES), calm)}
    summed = [
        *(f"{name}_{unit.key}" for name in ("to_buy", "lacking", "less_waste_frees", "owned")),
        *(f"{part}_{unit.hours}" for part in PARTS if part != "wasted"),
        "lacking_yearly_cost",
        *(["mig_gpu_hours"] if unit is IN_GPUS else []),
    ]
    figures |= {key: total(kind.row.get(key) for kind in found) for key in summed}
    allocated, offered = (figures[f"{part}_{unit.hours}"] for part in ("allocated", "capacity"))
    return figures | {"allocated_share": ratio(allocated, offered)}


def _summary(scope: Scope, found: list[Kind], unit: Unit) -> list[str]:
    wanted = [kind for kind in found if kind.row.get(f"to_buy_{unit.key}")]
    troubled = [kind for kind in found if kind.verdict.cause in CAUSES]
    unknown = [kind for kind in found if kind.verdict.cause is None]
    if wanted:
        cost = sum(kind.row["lacking_yearly_cost"] for kind in wanted)
        listed = " and ".join(kind.verdict.remedy.removeprefix("buy ") for kind in wanted)
        yearly = money(cost, scope.settings.prices.currency)
        first = f"Buy {listed}, whose hours would cost {yearly} a year."
    elif troubled:
        first = f"Buy nothing yet: {troubled[0].verdict.remedy}."
    elif unknown or not found:
        why = unknown[0].verdict.why if unknown else NEEDS_WAITS
        return [f"nodewise cannot tell what to buy: {why}."]
    else:
        return [f"Buy nothing: waits for {unit.noun}s are no problem."]
    sentences = [first]
    # The first sentence has dealt with what is to be bought, so another remedy comes next.
    troubled[1:] = sorted(troubled[1:], key=lambda kind: kind in wanted)
    for place, kind in enumerate(troubled):
        verdict = kind.verdict
        share = percent(verdict.shares[str(verdict.cause)])
        said = f"On {kind.name}, {verdict.why} ({share} of the waiting)."
        if place and kind not in wanted:
            said += f" {'First' if verdict.cause == TOO_FEW else 'So'} {verdict.remedy}."
        sentences.append(said if place < _MOST_EXPLAINED else Detail(said))
    return sentences + [Detail(f"On {it.name}, {it.verdict.why}.") for it in unknown]


def _smaller(figures: Row, found: list[Kind]) -> list[str]:
    targets = {"fitting_gpu_hours": "a smaller GPU", "mig_gpu_hours": "a MIG slice"}
    fits = [
        f"{percent(figures[key] / figures['gpu_hours'])} would fit {target}"
        for key, target in targets.items()
        if figures.get(key) and figures["gpu_hours"]
    ]
    is_short = any(kind.verdict.cause in CAUSES for kind in found)
    is_stuck = is_short and not any(kind.row.get("moving_frees_gpus") for kind in found)
    but = " Moving them would not shorten waits." * bool(
        is_stuck and figures.get("fitting_gpu_hours")
    )
    return [f"Of the GPU-hours, {' and '.join(fits)}.{but}"] if fits else []


def _unfairness(unfair: Table) -> list[str]:
    if not unfair.rows:
        return []
    worst, others = unfair.rows[0], len(unfair) - 1
    return [
        f"{worst['user_name']} typically waits {duration(worst['typical_wait_s'])} where others "
        f"wait {duration(worst['like_wait_s'])} for like requests."
        + f" For {count(others, 'more user')}, see --table unfair_waits."
        * bool(others)
    ]


def _notes(scope: Scope, found: list[Kind], unit: Unit, figures: Row) -> list[str]:
    notes = [_TERMS] if found else []
    troubled = [kind.row for kind in found if kind.verdict.cause in CAUSES]
    if any(row["eligible_coverage"] < 1 / 2 for row in troubled):
        notes.append("The records do not say when jobs became eligible, so holds count as waits.")
    if figures["lacking_yearly_cost"]:
        if (ratio(figures[f"unmeasured_{unit.hours}"], figures[unit.hours]) or 0) > 1 / 2:
            notes.append(f"Most {unit.noun} use is unmeasured, so less waste may free more.")
        notes += price_notes(scope, cores=unit is not IN_GPUS, nodes=True)
    return notes


def _tables(scope: Scope, found: list[Kind], unit: Unit) -> dict[str, Table]:
    is_many = len(scope.clusters) > 1
    for kind in found if is_many else ():
        kind.row["kind"] += f" in {kind.row['cluster']}"
    rows, key = [kind.row for kind in found], unit.key
    shown = (
        "kind", "cause", "long_wait_share", f"owned_{key}", f"mean_demand_{key}",
        f"peak_demand_{key}", "allocated_share",
    )  # fmt: skip
    hidden = ("cluster", f"mean_waiting_{key}", *(f"{part}_{unit.hours}" for part in PARTS))
    gpus_only = ("moving_frees_gpus", "mig_frees_gpus") if unit is IN_GPUS else ()
    instead = (
        "kind",
        f"lacking_{key}",
        "lacking_yearly_cost",
        f"less_waste_frees_{key}",
        *gpus_only,
    )
    fitting = ("fitting_gpu_hours", "mig_gpu_hours") if unit is IN_GPUS else ()
    return {
        "kinds": Table.of("Demand and supply", rows, (*shown, *hidden, "remedy"), shown=shown),
        "alternatives": Table.of(
            f"{unit.noun[0].upper()}{unit.noun[1:]}s to buy, or to free",
            [kind.row for kind in found if kind.moments],
            (*instead, f"to_buy_{key}", *fitting),
            shown=instead,
            detail=not any(kind.verdict.cause in CAUSES for kind in found),
        ),
        "causes": Table.of(
            "Why jobs waited",
            [kind.row for kind in found if kind.verdict.shares],
            ("kind", *_SHARES.values()),
            detail=True,
        ),
        "demand": Table.of(
            "Demand over time", _over_time(found), ("kind", "from_at", "demand_share"), detail=True
        ),
    }


def _over_time(found: list[Kind]) -> list[Row]:
    times = sorted({at["at_s"] for kind in found for at in kind.moments})
    each = -(-len(times) // _CHART_POINTS)
    starts = {at_s: times[place - place % each] for place, at_s in enumerate(times)}
    shares = defaultdict(list)
    for kind in found:
        for at in kind.moments:
            shares[kind.row["kind"], starts[at["at_s"]]].append(at["wanted"] / at["owned"])
    return [
        {"kind": kind, "from_at": datetime.fromtimestamp(at_s, UTC), "demand_share": fmean(some)}
        for (kind, at_s), some in shares.items()
    ]


def _charts(tables: dict[str, Table], unit: Unit) -> list[Chart]:
    if not len(tables["demand"]):
        return []
    series = tuple(f"{name}_{unit.key}" for name in ("owned", "mean_demand", "peak_demand"))
    charts = [
        Chart(
            "Demand and supply", "bar", "kinds", unit.key, "kind", series=series, side_by_side=True
        ),
        Chart(
            "Why jobs waited", "bar", "causes", "waiting_share", "kind", series=(*_SHARES.values(),)
        ),
        Chart("Demand over time", "line", "demand", "from_at", "demand_share", "kind", reference=1),
    ]
    return [chart for chart in charts if len(tables[chart.table])]
