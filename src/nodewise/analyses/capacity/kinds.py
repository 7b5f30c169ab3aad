"""Sets demand against supply for each kind of GPU, and buying against what else would do."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from statistics import fmean, median

from nodewise.analyses.capacity.causes import (
    CAUSES,
    NO_PROBLEM,
    TOO_FEW,
    Verdict,
    enough,
    judge,
    peak_demand,
    without_supply,
)
from nodewise.analyses.capacity.moments import moments
from nodewise.analyses.capacity.pools import IN_GPUS, PARTS, Supply, Unit
from nodewise.analyses.compose import ratio
from nodewise.analyses.schedulers import how_to_get
from nodewise.domain.result import Row
from nodewise.domain.selection import Selection
from nodewise.domain.units import number
from nodewise.marts.gpu_kinds import NO_GPUS, UNNAMED
from nodewise.marts.gpu_memory import owned_gpus
from nodewise.marts.vram_use import BY_STEP
from nodewise.query.scope import Scope

_YEAR_HOURS = 8760
_LEAST_MOMENTS = 100
# The part of its waste that a site can hope to end.
_CURABLE = 0.5


@dataclass
class Kind:
    """One kind of GPU in one cluster.

    Attributes:
        name: What a sentence calls it.
        row: Its figures.
        verdict: Why its jobs wait.
        nodes: Its nodes, if the inventory has them.
        moments: Its part of `moments`.
    """

    name: str
    row: Row
    verdict: Verdict
    nodes: list[Row]
    moments: list[Row]


def kinds(scope: Scope, supply: Supply, requests: str) -> list[Kind]:
    """Returns the kinds, from the selected rows of `LIKE_REQUESTS` with their `pool`."""
    unit = supply.unit
    model = f"coalesce(gpu_key, '{UNNAMED}')" if unit is IN_GPUS else f"'{NO_GPUS}'"
    waits = scope.engine.rows(f"""
        SELECT pool, cluster, CASE WHEN pool IS NULL THEN {model} END AS kind,
            coalesce(sum(late_{unit.hours}), 0) / nullif(sum(timed_{unit.hours}), 0)
                AS long_wait_share,
            sum(mig_gpu_hours) AS mig_gpu_hours, sum(mig_freed_gpu_hours) AS mig_freed_gpu_hours
        FROM {requests} r WHERE pool IS NOT NULL OR timed_{unit.hours} > 0
        GROUP BY 1, 2, 3 ORDER BY 2, 3, 1""")
    timed = {row["cluster"] for row in waits if row["long_wait_share"] is not None}
    seen, obstacles = moments(scope, supply) if supply.pools else ([], [])
    found = []
    for pool, nodes in enumerate(supply.pools):
        row = {"cluster": nodes[0]["cluster"], "long_wait_share": None}
        row |= next((it for it in waits if it["pool"] == pool), {}) | {"kind": nodes[0]["kind"]}
        if row["cluster"] in timed and all(node["allocated"] == 0 for node in nodes):
            row["long_wait_share"] = 0.0
        own = ([it for it in rows if it["pool"] == pool] for rows in (seen, obstacles))
        found.append(_of_pool(scope, supply, row, nodes, *own))
    listed = {(n["cluster"], n["gpu_model"] or n["kind"]) for n, *_ in supply.pools}
    for row in waits:
        if row["pool"] is None and (row["cluster"], row["kind"]) not in listed:
            lacking = f"the nodes are unknown; load {how_to_get(scope, 'nodes')}"
            verdict = without_supply(row["long_wait_share"], lacking)
            row |= {"mig_gpu_hours": None, "mig_freed_gpu_hours": None}
            found.append(Kind(_name(scope, supply, row), row, verdict, [], []))
    measured = [kind for kind in found if kind.moments]
    if measured and unit is IN_GPUS:
        _move_to_smaller(scope, measured)
    for kind in measured:
        _decide(scope, supply, kind)
    return found


def total(amounts: Iterable[float | None]) -> float | None:
    """Returns the sum of those that are known, if any is."""
    known = [amount for amount in amounts if amount is not None]
    return sum(known) if known else None


def _name(scope: Scope, supply: Supply, row: Row) -> str:
    things = f"{supply.unit.noun}s"
    is_named = supply.unit is IN_GPUS and row["kind"] != UNNAMED
    name = f"{row['kind']} {things}" if is_named else f"the {things}"
    if supply.unit is not IN_GPUS and row["kind"] != NO_GPUS:
        name += f" beside {row['kind']} GPUs"
    return f"{name} in {row['cluster']}" if len(scope.clusters) > 1 else name


def _of_pool(
    scope: Scope, supply: Supply, row: Row, nodes: list[Row], seen: list[Row], obstacles: list[Row]
) -> Kind:
    unit, name = supply.unit, _name(scope, supply, row)
    last_s = max(node["to_s"] for pool in supply.pools for node in pool
                 if node["cluster"] == row["cluster"])  # fmt: skip
    row[f"owned_{unit.key}"] = sum(node[unit.column] for node in nodes if node["to_s"] == last_s)
    row |= {f"{part}_{unit.hours}": total(node[part] for node in nodes) for part in PARTS}
    row["allocated_share"] = ratio(row[f"allocated_{unit.hours}"], row[f"capacity_{unit.hours}"])
    is_long = len(seen) >= _LEAST_MOMENTS
    if row["allocated_share"] is None or not is_long:
        lacking = f"the jobs name no nodes; load {how_to_get(scope, 'job_nodes')}"
        lacking = lacking if is_long else "it takes a day or more of records"
        return Kind(name, row, without_supply(row["long_wait_share"], lacking), nodes, [])
    eligible = sum(it["weight"] for it in obstacles if it["is_eligible"])
    row["eligible_coverage"] = ratio(eligible, sum(it["weight"] for it in obstacles))
    is_owned = row[f"owned_{unit.key}"]
    verdict = judge(scope, name, unit, row, seen, obstacles) if is_owned else Verdict("retired")
    if not is_owned or (row["long_wait_share"] is None and not verdict.cause):
        return Kind(name, row, verdict, nodes, [])
    row |= {
        f"mean_demand_{unit.key}": fmean(at["wanted"] for at in seen),
        f"peak_demand_{unit.key}": peak_demand(seen),
        f"mean_waiting_{unit.key}": fmean(at["waiting"] for at in seen),
    }
    return Kind(name, row, verdict, nodes, seen)


def _held_by(kind: Kind, unit_hours: str, hours: float | None) -> float | None:
    """Returns the GPUs or cores that so many hours kept in use, on average."""
    share = ratio(hours, kind.row[f"capacity_{unit_hours}"])
    return share and share * fmean(at["owned"] for at in kind.moments)


def _move_to_smaller(scope: Scope, found: list[Kind]) -> None:
    """Adds the hours that fit a smaller GPU, and the GPUs freed as far as that one has room."""

    def kind_of(cluster: str, model: str | None, gib: float) -> Kind | None:
        alike = [
            kind
            for kind in found
            if (kind.row["cluster"], kind.nodes[0]["gpu_model"]) == (cluster, model)
        ]
        return min(alike, key=lambda it: abs((it.nodes[0]["gpu_gib"] or 0) - gib), default=None)

    smaller = owned_gpus(scope.select(Selection()))
    spare = {it.name: max(it.row["owned_gpus"] - enough(it.moments), 0) for it in found}
    steps = BY_STEP.rows(scope, ("cluster", "gpu_key", "size", "fit", "vram_band", "gpu_hours"))
    for row in scope.engine.rows(f"""
        SELECT cluster, gpu_key, size, fit, sum(gpu_hours) AS hours FROM {steps} s
        WHERE vram_band IS NOT NULL GROUP BY 1, 2, 3, 4 ORDER BY hours DESC, 1, 2, 3, 4"""):
        if not (held := kind_of(row["cluster"], row["gpu_key"], row["size"])):
            continue
        hours, moved = 0.0, 0.0
        if row["fit"] is not None:
            hours, gpu = row["hours"], smaller[row["fit"]]
            other = kind_of(gpu.cluster, gpu.gpu_model, gpu.gpu_gib)
            if other and held.verdict.cause in CAUSES and other.verdict.cause == NO_PROBLEM:
                moved = min(_held_by(held, "gpu_hours", hours) or 0, spare[other.name])
                spare[other.name] -= moved
        for key, more in (("fitting_gpu_hours", hours), ("moving_frees_gpus", moved)):
            held.row[key] = held.row.get(key, 0.0) + more


def _price(scope: Scope, unit: Unit, node: Row) -> float:
    sole = node["partitions"][0] if len(node["partitions"] or ()) == 1 else None
    on_gpu, on_core = scope.prices_now(node["gpu_model"], cluster=node["cluster"], partition=sole)
    return on_gpu if unit is IN_GPUS else on_core


def _decide(scope: Scope, supply: Supply, kind: Kind) -> None:
    """Adds what is lacking and what would free as much, and advises buying only if nothing does."""
    unit, row = supply.unit, kind.row
    waste_frees = _held_by(kind, unit.hours, row[f"wasted_{unit.hours}"] * _CURABLE)
    row[f"less_waste_frees_{unit.key}"] = waste_frees
    row["mig_frees_gpus"] = _held_by(kind, unit.hours, row.get("mig_freed_gpu_hours"))
    if kind.verdict.cause is None:
        return
    is_short = kind.verdict.cause == TOO_FEW
    lacking = max(enough(kind.moments) - row[f"owned_{unit.key}"], 0) if is_short else 0
    # The same jobs may count under each of these, so they do not add up.
    frees, remedy = max(
        (waste_frees or 0, f"halve the waste on {kind.name}"),
        (row.get("moving_frees_gpus") or 0, f"move the jobs on {kind.name} that fit smaller GPUs"),
        (row["mig_frees_gpus"] or 0, f"give the small jobs on {kind.name} MIG slices"),
    )
    size = median(node[unit.column] for node in kind.nodes)
    in_nodes = math.ceil(lacking / size - 1e-9) * size
    price = fmean(_price(scope, unit, node) for node in kind.nodes)
    if lacking and frees < lacking and not kind.verdict.cheaper:
        row[f"to_buy_{unit.key}"] = in_nodes
        remedy = f"buy {number(in_nodes)} more {kind.name.removeprefix('the ')}"
    elif not lacking or frees < lacking:
        remedy = kind.verdict.cheaper or kind.verdict.remedy
    row.setdefault(f"to_buy_{unit.key}", 0)
    row |= {f"lacking_{unit.key}": lacking, "lacking_yearly_cost": in_nodes * price * _YEAR_HOURS}
    kind.verdict = replace(kind.verdict, remedy=remedy)
