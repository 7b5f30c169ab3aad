"""Who holds more of a node's RAM or cores than of its GPUs, and what does that strand?"""

from nodewise.analyses.caveats import no_jobs, price_notes
from nodewise.analyses.compose import checked_breakdown, combined, group_noun, ratio
from nodewise.analyses.job_metrics import stranded
from nodewise.analyses.rankings import (
    RankedJobs,
    aggregates,
    chart_rows,
    in_order,
    sum_where,
    weighted_mean,
)
from nodewise.analyses.whole_nodes import on_whole_nodes
from nodewise.domain.chart import Chart
from nodewise.domain.result import Result, Row, Table
from nodewise.domain.scope import GROUP_COLUMNS, Scope
from nodewise.domain.sql import literal
from nodewise.domain.units import count, money, percent

TITLE = "RAM and core hoarding"
# Each resource's name in prose, and the efficiency that shows whether a job needed it.
_RESOURCES = {"ram": ("RAM", "ram_efficiency"), "core": ("cores", "cpu_efficiency")}
_WORST = "greatest(ram_hoarding, core_hoarding)"
_PER_JOB = ("gpus", "cpus", "mem_bytes", "gpu_hours", "ram_hoarding", "core_hoarding",
            "ram_efficiency", "cpu_efficiency", "stranded_gpu_hours")  # fmt: skip
_KEPT = (
    *_PER_JOB,
    *("hours", "vram_gib_hours", "begin_s", "end_s"),
    "CASE WHEN stranded_gpu_hours > 0 THEN nodes END AS hoarded_nodes",
    *(f"{stranded(f'{name}_hoarding')} AS {name}_stranded_gpu_hours" for name in _RESOURCES),
    "stranded_gpu_hours * node_gpu_price AS stranded_cost",
)
_ON_GPU_NODES = """gpus > 0 OR (gpus = 0 AND concat(cluster, ' ', nodes[1]) IN (
    SELECT concat(cluster, ' ', node) FROM nodes WHERE gpus > 0))"""


def _mean(value: str) -> str:
    """Weights by VRAM-hours, or by the next best thing where a group has none."""
    weights = ("vram_gib_hours", "gpu_hours", "hours")
    return f"coalesce({', '.join(weighted_mean(value, weight) for weight in weights)})"


_SUMS = aggregates(
    {
        "jobs": "count(*)",
        "judged_jobs": f"count({_WORST})",
        "hoarding_jobs": sum_where(f"{_WORST} > 0", "1"),
        "gpu_hours": "sum(gpu_hours)",
        "stranded_gpu_hours": "sum(stranded_gpu_hours)",
        "stranded_cost": "sum(stranded_cost)",
        **{
            key: sql
            for name, (_, efficiency) in _RESOURCES.items()
            for key, sql in {
                f"{name}_hoarding": _mean(f"{name}_hoarding"),
                f"{name}_hoarding_jobs": sum_where(f"{name}_hoarding > 0", "1"),
                f"{name}_stranded_gpu_hours": f"sum({name}_stranded_gpu_hours)",
                f"hoarded_{efficiency}": weighted_mean(efficiency, f"{name}_stranded_gpu_hours"),
            }.items()
        },
    }
)
_LABELS = {
    "ram_stranded_gpu_hours": "Stranded by RAM",
    "core_stranded_gpu_hours": "Stranded by cores",
    "hoarded_ram_efficiency": "Hoarded RAM used",
    "hoarded_cpu_efficiency": "Hoarded cores used",
    "unallocated_stranded_gpu_hours": "Of those, left unallocated",
}


def hoarding(scope: Scope, by: str | None = None, *, has_all_jobs: bool = True) -> Result:
    """Returns hoarding and the GPU-hours that it strands, ranked by user or by `by`.

    Without `has_all_jobs` it is unknown whether other jobs took those hours up.
    """
    by = checked_breakdown(by)
    if not scope.engine.value(f"SELECT count(*) FROM {scope.jobs} j"):
        return no_jobs(scope, TITLE)
    ranked = RankedJobs(scope, _ON_GPU_NODES, _KEPT)
    figures = scope.engine.row(f"SELECT {_SUMS} FROM {ranked.relation} j")
    if not figures["judged_jobs"]:
        why = (
            "Hoarding needs each job's nodes, cores and RAM, and an inventory of those nodes. Load "
            "`scontrol show node`, and a dump with NodeList and AllocTRES."
            if figures["jobs"]
            else ranked.missing(needs_gpus=True)
            or "No selected job ran on a GPU node for long enough to be ranked."
        )
        figures["unallocated_stranded_gpu_hours"] = None
        return Result(TITLE, summary=[why], figures=figures, notes=ranked.notes(by))
    nodes = Table(
        "GPU-hours stranded on each node", scope.engine.table(_per_node(ranked)), detail=True
    )
    empty = sum(nodes.data["unallocated_stranded_gpu_hours"].to_pylist())
    figures["unallocated_stranded_gpu_hours"] = float(empty) if has_all_jobs else None
    judged = percent(figures["judged_jobs"] / figures["jobs"])
    notes = [
        f"Hoarding is a job's share of its nodes' RAM or cores less its share of their GPUs. It is "
        f"known for {judged} of the jobs, and needs their nodes in the inventory.",
        "Stranded hours are another view of capacity: do not add them to the ledger.",
    ]
    head = Result(
        TITLE,
        summary=_summary(figures, scope.settings.prices.currency),
        figures=figures,
        notes=[*notes, *ranked.notes(by), *price_notes(scope, cores=False, nodes=True)],
        labels=_LABELS,
        units={f"{name}_hoarding": "percent" for name in _RESOURCES},
    )
    if not has_all_jobs:
        return combined(head, _rankings(ranked, by))
    on_nodes = Chart(
        nodes.title, "bar", "nodes", "gpu_hours", "node", limit=15, side_by_side=True,
        series=("stranded_gpu_hours", "unallocated_stranded_gpu_hours"),
    )  # fmt: skip
    return combined(
        head, _rankings(ranked, by), Result("", tables={"nodes": nodes}, charts=[on_nodes])
    )


def _rankings(ranked: RankedJobs, by: str) -> Result:
    engine, group, noun = ranked.scope.engine, GROUP_COLUMNS[by], group_noun(by)
    groups = engine.keep(ranked.grouped(by, _SUMS))
    by_resource = tuple(f"{name}_stranded_gpu_hours" for name in _RESOURCES)
    tables = {
        "breakdown": Table(
            f"Hoarding by {noun}",
            engine.table(
                f"SELECT * FROM {groups} g {in_order(by, 'stranded_gpu_hours DESC NULLS LAST')}"
            ),
            shown=(group, "jobs", "hoarding_jobs", "ram_hoarding", "core_hoarding", *by_resource,
                   "stranded_cost"),
        )
    }  # fmt: skip
    for name, (words, efficiency) in _RESOURCES.items():
        hours = f"{name}_stranded_gpu_hours"
        columns = (
            group,
            f"{name}_hoarding_jobs",
            f"{name}_hoarding",
            f"hoarded_{efficiency}",
            hours,
        )
        tables[f"{name}_hoarders"] = Table(
            f"Hoarding of {words}, by {noun}",
            engine.table(f"""
                SELECT {", ".join(columns)} FROM {groups} g WHERE {hours} > 0
                {in_order(by, f"{hours} DESC")}"""),
            detail=True,
        )
    tables["jobs"] = ranked.listed(
        "Jobs by GPU-hours stranded",
        (*_PER_JOB, "stranded_cost"),
        f"{_WORST} > 0",
        "stranded_gpu_hours DESC",
        ("gpus", "cpus", "mem_bytes", "ram_hoarding", "core_hoarding", "stranded_gpu_hours"),
    )
    chart = Chart(f"GPU-hours stranded, by {noun}", "bar", "breakdown", "stranded_gpu_hours", group,
                  series=by_resource, side_by_side=True, limit=chart_rows(by) and 10)  # fmt: skip
    return Result("", tables=tables, charts=[chart])


def _per_node(ranked: RankedJobs) -> str:
    """Returns each node's stranded hours, and how many of them no other job took up.

    A sweep over the node's starts and ends gives, at each moment, the GPUs that are stranded and
    the GPUs that are free. The smaller of the two was left unallocated.
    """
    scope = ranked.scope
    since, until = (literal(bound and bound.timestamp()) for bound in scope.window)
    cut = f"greatest(begin_s, {since}) AS from_s, least(end_s, {until}) AS to_s"
    chosen = [f"node = {literal(node)}" for node in scope.selection.node] or ["TRUE"]
    hoards = scope.engine.keep(f"""
        SELECT cluster, node, from_s, to_s,
            stranded_gpu_hours / count(*) OVER (PARTITION BY attempt) AS hours
        FROM (SELECT cluster, unnest(hoarded_nodes) AS node, stranded_gpu_hours, attempt, {cut}
              FROM (SELECT *, row_number() OVER () AS attempt FROM {ranked.relation} j
                    WHERE stranded_gpu_hours > 0) j) j
        WHERE {" OR ".join(chosen)}""")
    totals = f"""
        SELECT cluster, node, count(*) AS hoarding_jobs, sum(hours) AS stranded_gpu_hours
        FROM {hoards} h GROUP BY cluster, node"""
    spans = f"""
        SELECT cluster, node, from_s, to_s, 0 AS held,
            hours * 3600 / nullif(to_s - from_s, 0) AS blocked FROM {hoards} h
        UNION ALL
        SELECT j.cluster, grp, {cut}, gpus / nullif(len(nodes), 0), 0
        FROM {on_whole_nodes(scope).slices("node")} j
        JOIN ({totals}) t ON t.cluster = j.cluster AND t.node = j.grp WHERE gpu_hours > 0"""
    so_far = "OVER (PARTITION BY cluster, node ORDER BY moment)"
    sweep = f"""
        SELECT cluster, node, lead(moment) {so_far} - moment AS length_s,
            sum(held) {so_far} AS held, sum(blocked) {so_far} AS blocked
        FROM (
            SELECT cluster, node, CASE WHEN sign = 1 THEN from_s ELSE to_s END AS moment,
                sum(sign * held) AS held, sum(sign * blocked) AS blocked
            FROM ({spans}) s CROSS JOIN (SELECT 1 AS sign UNION ALL SELECT -1) signs
            WHERE to_s > from_s GROUP BY 1, 2, 3) steps"""
    return f"""
        SELECT t.node, t.cluster, gpu_model, hoarding_jobs, stranded_gpu_hours,
            coalesce(sum(length_s * greatest(0, least(blocked, n.gpus - held))), 0) / 3600
                AS unallocated_stranded_gpu_hours
        FROM ({totals}) t JOIN nodes n ON n.cluster = t.cluster AND n.node = t.node
        LEFT JOIN ({sweep}) s ON s.cluster = t.cluster AND s.node = t.node
        GROUP BY 1, 2, 3, 4, 5 ORDER BY stranded_gpu_hours DESC, 2, 1"""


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
