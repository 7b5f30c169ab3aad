"""Who holds more of a node's RAM or cores than of its GPUs, and what does that strand?"""

from dataclasses import replace

from nodewise.analyses.caveats import no_jobs
from nodewise.analyses.compose import checked_breakdown, combined, group_noun, ratio
from nodewise.analyses.prices import price_notes
from nodewise.analyses.rankings import Ranking
from nodewise.analyses.schedulers import how_to_get
from nodewise.analyses.window import span_text
from nodewise.domain.chart import Chart
from nodewise.domain.result import Result, Row, Table
from nodewise.domain.units import count, money, percent
from nodewise.marts.hoards import HOARDED, HOARDING, HOARDING_SUMMARIES, WORST_HOARDS
from nodewise.marts.placements import with_node_price
from nodewise.marts.stranded_nodes import stranded_per_node
from nodewise.marts.summary import update_together
from nodewise.query.scope import Scope

TITLE = "RAM and core hoarding"
_LABELS = {
    "ranked_gpu_node_jobs": "Ranked jobs",
    "ram_stranded_gpu_hours": "GPU-hours stranded by RAM",
    "core_stranded_gpu_hours": "GPU-hours stranded by cores",
    "stranded_cost": "Cost of stranded GPUs",
    "hoarded_ram_efficiency": "Hoarded RAM used",
    "hoarded_cpu_efficiency": "Hoarded cores used",
    "unallocated_stranded_gpu_hours": "Of those, left unallocated",
}


def hoarding(scope: Scope, by: str | None = None, *, has_all_jobs: bool = True) -> Result:
    """Returns hoarding and the GPU-hours that it strands, ranked by user or by `by`.

    Without `has_all_jobs` it is unknown whether other jobs took those hours up.
    """
    by = checked_breakdown(by)
    if not scope.has_jobs:
        return no_jobs(scope, TITLE)
    update_together(scope, HOARDING_SUMMARIES)
    ranking = Ranking(scope, by, HOARDING)
    figures = ranking.figures | {"unallocated_stranded_gpu_hours": None}
    if not figures["judged_jobs"]:
        why = (
            "Hoarding needs each job's nodes, cores and RAM, and an inventory of those nodes. Load "
            f"{how_to_get(scope, 'nodes')}, and {how_to_get(scope, 'job_nodes')}."
            if figures["ranked_gpu_node_jobs"]
            else ranking.missing(needs_gpus=True)
            or "No selected job ran on a GPU node for long enough to be ranked."
        )
        return Result(TITLE, summary=[why], figures=figures, notes=ranking.notes())
    on_nodes = _on_nodes(scope) if has_all_jobs else Result("")
    figures |= on_nodes.figures
    judged = percent(figures["judged_jobs"] / figures["ranked_gpu_node_jobs"])
    notes = [
        "Hoarding is a job's share of its nodes' RAM or cores less its share of their GPUs.",
        *[f"It is known for {judged} of the jobs, and needs their nodes in the inventory."]
        * (judged != "100%"),
        "Stranded hours overlap wasted and unallocated ones: do not add them.",
    ]
    head = Result(
        TITLE,
        summary=_summary(figures, scope.settings.prices.currency),
        figures=figures,
        notes=[*notes, *ranking.notes(), *price_notes(scope, cores=False, nodes=True)],
        labels=_LABELS,
        span=span_text(scope),
        next_step="`nodewise advice` says what to request." * bool(figures["hoarding_jobs"]),
        units={f"{name}_hoarding": "percent" for name in HOARDED},
    )
    return combined(head, _rankings(ranking), on_nodes)


def _on_nodes(scope: Scope) -> Result:
    title, empty = "GPU-hours stranded on each node", "unallocated_stranded_gpu_hours"
    nodes = Table(title, scope.engine.table(stranded_per_node(scope)), detail=True)
    chart = Chart(title, "bar", "nodes", "gpu_hours", "node", limit=15, side_by_side=True,
                  series=("stranded_gpu_hours", empty))  # fmt: skip
    figures = {empty: float(sum(nodes.data[empty].to_pylist()))}
    return Result("", figures=figures, tables={"nodes": nodes}, charts=[chart])


def _rankings(ranking: Ranking) -> Result:
    group, noun = ranking.group, group_noun(ranking.by)
    by_resource = tuple(f"{name}_stranded_gpu_hours" for name in HOARDED)
    tables = {
        "breakdown": replace(
            ranking.table(f"Hoarding by {noun}", "stranded_gpu_hours DESC NULLS LAST"),
            shown=(group, "hoarding_jobs", *by_resource, "stranded_cost", "ranked_gpu_node_jobs",
                   "ram_hoarding", "core_hoarding"),
        )
    }  # fmt: skip
    for name, (words, efficiency) in HOARDED.items():
        hours, title = f"{name}_stranded_gpu_hours", f"Hoarding of {words}, by {noun}"
        columns = (f"{name}_hoarding_jobs", f"{name}_hoarding", f"hoarded_{efficiency}", hours)
        hoarders = ranking.table(title, f"{hours} DESC", *columns, where=f"{hours} > 0")
        tables[f"{name}_hoarders"] = replace(hoarders, detail=True)
    tables["jobs"] = ranking.jobs(
        "Jobs by GPU-hours stranded",
        WORST_HOARDS,
        "hoarding_jobs",
        ("gpus", "cpus", "mem_bytes", "ram_hoarding", "core_hoarding", "stranded_gpu_hours"),
        with_node_price,
        stranded_cost="stranded_gpu_hours * coalesce(node_gpu_price, 0)",
    )
    chart = Chart(f"GPU-hours stranded, by {noun}", "bar", "breakdown", "stranded_gpu_hours", group,
                  series=by_resource, side_by_side=True, limit=ranking.chart_rows(10))  # fmt: skip
    return Result("", tables=tables, charts=[chart])


def _summary(figures: Row, currency: str) -> list[str]:
    jobs = count(figures["judged_jobs"], "job")
    if not figures["hoarding_jobs"]:
        return [f"None of {jobs} held a larger share of RAM or cores than of GPUs."]
    hours, empty = figures["stranded_gpu_hours"], figures["unallocated_stranded_gpu_hours"]
    ending = "."
    if empty is not None:
        share = percent(min(1.0, round(ratio(empty, hours) or 0, 6)))
        ending = f"; {share} of them stayed unallocated."
    return [
        f"{figures['hoarding_jobs']:,} of {jobs} held a larger share of RAM or cores than of GPUs.",
        f"That stranded {count(hours, 'GPU-hour')}, worth "
        f"{money(figures['stranded_cost'], currency)}{ending}",
    ]
