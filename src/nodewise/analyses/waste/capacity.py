"""The hours that no job held: capacity that was down, and capacity left unallocated."""

from dataclasses import replace
from typing import Any

from nodewise.analyses.compose import combined, group_noun, ratio
from nodewise.analyses.schedulers import how_to_get
from nodewise.analyses.waste.headline import OF_JOBS, headline
from nodewise.domain.chart import Chart
from nodewise.domain.result import Result, Row, Table
from nodewise.domain.units import count, number, percent
from nodewise.marts.ledger import CORES, GPUS, JOB_HOURS, Resource
from nodewise.marts.node_time import free_while, has_unseen_time, watched_nodes
from nodewise.marts.whole_nodes import on_whole_nodes, with_node_prices
from nodewise.query.scope import GROUP_COLUMNS, Scope

PARTS = ("capacity", "allocated", "down", "unallocated", "overallocated")
_UNITS = {GPUS.hours: "gpus", CORES.hours: "cpus"}
_AMOUNTS = [
    *(f"{part}_{hours}" for hours in _UNITS for part in PARTS),
    "down_cost",
    "unallocated_cost",
]
_SUMS = ", ".join(["count(*) AS nodes", *(f"sum({name}) AS {name}" for name in _AMOUNTS)])
_OF_NODES = (
    *OF_JOBS, "first_gpu_key", "gpu_measured_jobs", "peak_only_jobs", "measured_gpu_hours",
    "node_failures", "failure_rate", "failed_jobs", "completed_jobs", "first_start_s",
    "last_seen_s",
)  # fmt: skip
# With more of the hours than this on unnamed nodes, no node can be called unallocated.
_MOST_UNPLACED = 0.05
# Hardly a cluster is as empty as this; its records are more likely to be partial.
_SAMPLE_LIKE = 0.1


def capacity(scope: Scope, lead: Resource | None, by: str | None) -> Result:
    """Returns the headline, and the selected nodes' capacity: allocated, down or unallocated.

    Args:
        scope: The selection. One of users or accounts has no capacity.
        lead: The resource to show; None for GPUs if the nodes have any.
        by: A breakdown. Any but `node` or `cluster` gives one by GPU model.
    """
    unknown: dict[str, Any] = dict.fromkeys([*_AMOUNTS, "allocated_share"])
    currency = scope.settings.prices.currency

    def of_jobs_alone(*notes: str) -> Result:
        if lead is None:
            return Result("")
        stages = headline(JOB_HOURS.total(scope, OF_JOBS), lead, currency)
        return combined(Result("", figures=unknown, notes=notes), stages)

    if scope.is_about_people or scope.visible_jobs:
        return of_jobs_alone()
    if not scope.engine.value(f"SELECT count(*) FROM {scope.nodes} n WHERE gpus > 0 OR cpus > 0"):
        return of_jobs_alone(
            f"The hours owned need an inventory: load {how_to_get(scope, 'nodes')}."
        )
    placed = node_hours(scope)
    nodes = scope.engine.keep(_per_node(scope, placed))
    totals = scope.engine.row(f"SELECT {_SUMS} FROM {nodes} n")
    shown = lead or (GPUS if totals["capacity_gpu_hours"] else CORES)
    hours = shown.hours
    if not totals.pop("nodes") or not totals[f"capacity_{hours}"]:
        return combined(Result("", figures=unknown), of_jobs_alone())
    totals["allocated_share"] = ratio(totals[f"allocated_{hours}"], totals[f"capacity_{hours}"])
    grouping = by if by in ("node", "cluster") else "gpu-model" if shown is GPUS else "cluster"
    group = GROUP_COLUMNS[grouping]
    named = (
        "CASE WHEN gpus = 0 THEN 'no GPUs' ELSE gpu_model END" if group == "gpu_model" else group
    )
    parts = tuple(f"{part}_{hours}" for part in ("allocated", "down", "unallocated"))
    order = f"ORDER BY unallocated_{hours} DESC NULLS LAST, down_{hours} DESC NULLS LAST, 1, 2"
    grouped = Table(
        f"Capacity by {group_noun(grouping)}",
        scope.engine.table(f"SELECT {named} AS {group}, {_SUMS} FROM {nodes} n GROUP BY 1 {order}"),
        shown=(group, "nodes", f"capacity_{hours}", *parts, "unallocated_cost"),
        detail=by != grouping,
    )
    each = Table(
        "Capacity of each node",
        scope.engine.table(
            f"SELECT node, cluster, gpu_model, gpus, {', '.join(_AMOUNTS)} FROM {nodes} n {order}"
        ),
        shown=("node", "gpu_model", f"capacity_{hours}", *parts),
        detail=True,
    )
    amounts = _stages(scope, nodes, placed)
    if totals[f"allocated_{hours}"] is None:
        amounts |= JOB_HOURS.total(scope, OF_JOBS)
    stages = headline(amounts, shown, currency)
    if (totals["allocated_share"] or 1) < _SAMPLE_LIKE:
        stages = replace(stages, summary=[])
    return combined(
        stages,
        Result(
            "",
            figures=totals,
            tables={"capacity": grouped, "node_capacity": each},
            charts=[Chart(grouped.title, "bar", "capacity", hours, group, series=parts, limit=20)],
            notes=_notes(scope, placed, nodes, totals, shown),
        ),
    )


def _stages(scope: Scope, nodes: str, placed: str) -> Row:
    """What is owned is worth what its jobs cost, and the price of the hours that none held."""
    sums = {name: f"sum(a.{name})" for name in OF_JOBS}
    for hours in _UNITS:
        sums |= {f"{it}_{hours}": f"sum({it}_{hours})" for it in ("down", "unallocated")}
        sums[f"owned_{hours}"] = f"sum(capacity_{hours})"
    for cost, share in (("cost", "1"), ("gpu_cost", "CASE WHEN gpus > 0 THEN 1 ELSE 0 END")):
        sums |= {f"{it}_{cost}": f"sum({it}_cost * {share})" for it in ("down", "unallocated")}
        free = "coalesce(down_cost, 0) + unallocated_cost - overallocated_cost"
        sums[f"owned_{cost}"] = (
            f"sum(coalesce(({free}) * {share} + coalesce(a.{cost}, 0), capacity_cost * {share}))"
        )
    return scope.engine.row(f"""
        SELECT {", ".join(f"{sql} AS {name}" for name, sql in sums.items())}
        FROM {nodes} n LEFT JOIN {placed} a ON a.cluster = n.cluster AND a.node = n.node""")


def node_hours(scope: Scope) -> str:
    """Returns a relation with a row for each `cluster` and `node`, which is null if unnamed."""
    query = JOB_HOURS.query(on_whole_nodes(scope), _OF_NODES, "cluster", "node")
    return scope.engine.keep(query)


def _per_node(scope: Scope, placed: str) -> str:
    watched = scope.engine.keep(watched_nodes(scope))
    down = free_while(scope, watched, "down")
    unseen = free_while(scope, watched, "unseen") if has_unseen_time(scope) else None
    columns = []
    for hours, unit in _UNITS.items():
        offered, lost = f"{unit} * (to_s - from_s) / 3600", f"d.{hours}"
        if unseen:
            offered += f" - ({_at_least_0(f'x.{hours} - d.{hours}')})"
        recorded = f"has_jobs AND coalesce(named, TRUE) AND {unit} IS NOT NULL"
        held = f"CASE WHEN {recorded} THEN coalesce(a.{hours}, 0) END"
        spare = f"{offered} - {held} - {_at_least_0(lost)}"
        columns += [
            f"{offered} AS capacity_{hours}",
            f"{held} AS allocated_{hours}",
            f"CASE WHEN has_events THEN {_at_least_0(lost)} END AS down_{hours}",
            f"{_at_least_0(spare)} AS unallocated_{hours}",
            f"{_at_least_0(f'-({spare})')} AS overallocated_{hours}",
        ]
    costs = ", ".join(
        f"""CASE WHEN gpus > 0 THEN {part}_gpu_hours * gpu_price
            ELSE {part}_core_hours * core_price END AS {part}_cost"""
        for part in PARTS
    )
    named = " AND ".join(
        f"coalesce(sum(CASE WHEN node IS NULL THEN {hours} END) "
        f"<= {_MOST_UNPLACED} * sum({hours}), TRUE)"
        for hours in _UNITS
    )
    rows = f"""(
            SELECT w.node, w.cluster, gpu_model, w.gpus, cpus, from_s, to_s, partitions,
                {", ".join(columns)}
            FROM {watched} w
            LEFT JOIN {placed} a ON a.cluster = w.cluster AND a.node = w.node
            JOIN {down} d ON d.cluster = w.cluster AND d.node = w.node
            {f"JOIN {unseen} x ON x.cluster = w.cluster AND x.node = w.node" if unseen else ""}
            LEFT JOIN (SELECT cluster, {named} AS named FROM {placed} j GROUP BY cluster) u
                ON u.cluster = w.cluster)"""
    return f"SELECT *, {costs} FROM {with_node_prices(scope, rows)} n"


def _at_least_0(amount: str) -> str:
    # Not greatest(), which would turn an unknown into 0.
    return f"CASE WHEN {amount} < 1e-9 THEN 0 ELSE {amount} END"


def _notes(scope: Scope, placed: str, nodes: str, totals: Row, lead: Resource) -> list[str]:
    hours, notes = lead.hours, []
    unknown = f"""SELECT cluster FROM {nodes} n WHERE capacity_{hours} > 0
        GROUP BY 1 HAVING count(down_{hours}) = 0 ORDER BY 1"""
    if bare := scope.engine.column(unknown):
        whose = f" of {', '.join(bare)}" * (totals[f"down_{hours}"] is not None)
        notes.append(
            f"No node events{whose} are loaded, so time down counts as unallocated. "
            f"Load {how_to_get(scope, 'node_events')}."
        )
    outside = scope.engine.row(f"""
        SELECT sum({hours}) AS hours, count(DISTINCT j.node) AS nodes FROM {placed} j
        LEFT JOIN nodes n ON n.cluster = j.cluster AND n.node = j.node
        WHERE n.node IS NULL AND {hours} > 0""")
    if totals[f"unallocated_{hours}"] is None:
        source = how_to_get(scope, "job_nodes")
        notes.append(f"Capacity unallocated needs jobs with their nodes: {source}.")
    elif outside["hours"]:
        where = f"{count(outside['nodes'], 'node')} that the inventory lacks"
        notes.append(
            f"Capacity leaves out {number(outside['hours'])} {lead.noun} of jobs on "
            f"{where if outside['nodes'] else 'unnamed nodes'}."
        )
    if totals["allocated_share"] is not None and totals["allocated_share"] < _SAMPLE_LIKE:
        notes.append(
            f"Jobs held only {percent(totals['allocated_share'])} of the capacity. If they are a "
            "sample, or cover less time than the inventory, capacity unallocated is overstated."
        )
    over = ratio(totals[f"overallocated_{hours}"], totals[f"capacity_{hours}"])
    if over and over >= 0.001:
        notes.append(
            f"Some nodes have more allocated than they hold, by {percent(over)} of all capacity: "
            "they are oversubscribed, or jobs were not spread evenly over them."
        )
    return notes
