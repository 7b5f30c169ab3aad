"""The selected nodes of each kind, and the hours that they offered."""

from dataclasses import dataclass

import pyarrow as pa

from nodewise.analyses.waste.capacity import capacity
from nodewise.analyses.waste.totals import leading_resource
from nodewise.domain.result import Row
from nodewise.marts.gpu_kinds import kinded_nodes
from nodewise.marts.ledger import CORES, GPUS, JOB_HOURS
from nodewise.marts.node_time import watched_nodes
from nodewise.marts.whole_nodes import on_whole_nodes
from nodewise.query.scope import Scope

PARTS = ("capacity", "allocated", "down", "unallocated", "wasted")
_NODES = pa.schema(
    dict.fromkeys(("cluster", "node", "home"), pa.string())
    | dict.fromkeys(("gpus", "cpus", "mem_bytes", "from_s", "to_s"), pa.float64())
    | {"pool": pa.int64()}
)


@dataclass(frozen=True)
class Unit:
    """What a site is counted in: its `column` of `nodes`, the end of its keys, and its `noun`."""

    column: str
    key: str
    noun: str
    hours: str


IN_GPUS = Unit("gpus", "gpus", "GPU", GPUS.hours)
IN_CORES = Unit("cpus", "cores", "core", CORES.hours)


@dataclass(frozen=True)
class Supply:
    """The pools, each of which is one cluster's nodes of one kind.

    Attributes:
        unit: GPUs, or cores if no job held a GPU or, without an inventory, if cores cost more.
        pools: The nodes of each pool, with the hours of each in `PARTS`.
        nodes: A relation with them, in which `pool` is the place in `pools`.
        homes: A relation with the `pool` of each `cluster` and `home`.
    """

    unit: Unit
    pools: list[list[Row]]
    nodes: str
    homes: str


def supply(scope: Scope) -> Supply:
    """Returns the pools. A cluster without an inventory has none."""
    engine = scope.engine
    listed = {(node["cluster"], node["node"]): node for node in kinded_nodes(scope)}
    watched = engine.rows(f"SELECT * FROM ({watched_nodes(scope)}) w ORDER BY cluster, node")
    nodes = [listed[at] | it for it in watched if (at := (it["cluster"], it["node"])) in listed]
    held = JOB_HOURS.total(scope, ("gpu_hours", "gpu_cost", "core_cost"))
    has_gpus = held["gpu_hours"] and any(node["gpus"] for node in nodes)
    unit = IN_GPUS if has_gpus or leading_resource(held) is GPUS else IN_CORES
    hours = _hours(scope, unit)
    pools: dict[tuple[str, str], list[Row]] = {}
    for node in nodes:
        if node[unit.column] and (own := hours.get((node["cluster"], node["node"]))):
            pools.setdefault((node["cluster"], node["kind"]), []).append(node | own)
    numbered = [node | {"pool": n} for n, pool in enumerate(pools.values()) for node in pool]
    provided = engine.provide(pa.Table.from_pylist(numbered, _NODES))
    homes = f"(SELECT DISTINCT cluster, home, pool FROM {provided} n)"
    return Supply(unit, list(pools.values()), provided, homes)


def _hours(scope: Scope, unit: Unit) -> dict[tuple[str, str], Row]:
    key = f"wasted_{unit.hours}"
    tables = capacity(scope, GPUS if unit is IN_GPUS else CORES, None).tables
    if "node_capacity" not in tables:
        return {}
    each = tables["node_capacity"].rows
    rows = JOB_HOURS.summarise(on_whole_nodes(scope), [key], "cluster", "node")
    wasted = {(row["cluster"], row["node"]): row[key] for row in rows}
    for node in each:
        is_placed = node[f"allocated_{unit.hours}"] is not None
        node[key] = (wasted.get((node["cluster"], node["node"])) or 0.0) if is_placed else None
    return {
        (node["cluster"], node["node"]): {part: node[f"{part}_{unit.hours}"] for part in PARTS}
        for node in each
    }
