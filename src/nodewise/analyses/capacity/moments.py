"""Looks at each pool at regular moments, and finds what stood in the way of each waiting job."""

import math
from collections import defaultdict

import pyarrow as pa

from nodewise.analyses.capacity.pools import Supply
from nodewise.analyses.requests.offer import offer_of
from nodewise.domain.result import Row
from nodewise.domain.selection import Selection
from nodewise.domain.sql import literal
from nodewise.marts.demand import at_ticks, demand_at_ticks, held_at_ticks
from nodewise.marts.node_time import outages
from nodewise.marts.recorded import gaps
from nodewise.query import facts
from nodewise.query.scope import Scope

# A prime, so that the moments of any step fall at all times of the day and week.
_SHORTEST_STEP_S = 613
_MOST_MOMENTS = 500
# No scheduler fills a pool to the last GPU.
_FULL = 0.9
_AMOUNTS = ("gpus", "cpus", "mem_bytes")
_ASK = ("ask_gpus", "ask_cpus", "ask_mem_bytes", "ask_nodes")
# Whether a request fits on `width` nodes that each have these amounts.
_FITS = " AND ".join(f"coalesce({it} * width >= ask_{it} * 0.999, TRUE)" for it in _AMOUNTS)
_HOLDERS = {"MaxTRESPU": "user_name", "MaxTRESPA": "account", "GrpTRES": ""}
_LIMITS = pa.schema(
    dict.fromkeys(("name", "of_qos", "of_partition", "per", "resource"), pa.string())
    | {"pool": pa.int64(), "most": pa.float64()}
)


def moments(scope: Scope, supply: Supply) -> tuple[list[Row], list[Row]]:
    """Returns each `pool` at each moment, and the `weight` of each `obstacle` to its waiting jobs.

    A moment has `at_s`, and the amounts `owned`, `down`, `free`, `wanted` and `waiting`. An
    obstacle is `short`, `scattered`, `stranded`, `limit` with its `name`, or `none`.
    """
    engine, unit = scope.engine, supply.unit.column
    step_s, ticks = _ticks(scope, supply)
    room = engine.keep(_room(scope, supply, step_s, ticks))
    demand = _demand(scope, supply, step_s)
    pools = engine.keep(f"""
        SELECT r.pool, r.tick, r.tick * {step_s} AS at_s, owned, down, free, stranded,
            coalesce(wanted, 0) AS wanted, coalesce(waiting, 0) AS waiting
        FROM (SELECT pool, tick, sum(nodes * node_size) AS owned,
                  sum(CASE WHEN is_stranded AND NOT is_down THEN nodes * {unit} END) AS stranded,
                  sum(CASE WHEN is_down THEN nodes * {unit} ELSE 0 END) AS down,
                  sum(CASE WHEN is_down THEN 0 ELSE nodes * {unit} END) AS free
              FROM {room} r GROUP BY 1, 2) r
        LEFT JOIN (SELECT pool, tick, sum(wanted_{unit}) AS wanted,
                       sum(waiting * ask_{unit}) AS waiting FROM {demand} d GROUP BY 1, 2) d
            ON d.pool = r.pool AND d.tick = r.tick""")
    largest = ", ".join(f"max({it}) AS {it}" for it in _AMOUNTS)
    # A request that no empty nodes would hold is a mistake, and not demand.
    asks = engine.keep(f"""
        SELECT * FROM (
            SELECT d.*, ask_{unit} AS ask, owned, down, free, stranded, {", ".join(_AMOUNTS)},
                greatest(ask_nodes, ceil(ask_{unit} / nullif({unit}, 0))) AS width
            FROM {_with_limits(scope, supply, demand)} d
            JOIN {pools} p ON p.pool = d.pool AND p.tick = d.tick
            JOIN (SELECT pool, {largest} FROM {supply.nodes} n GROUP BY 1) n ON n.pool = d.pool) a
        WHERE ask > 0 AND ask <= owned AND {_FITS}""")
    return (
        engine.rows(f"SELECT * FROM {pools} p ORDER BY pool, tick"),
        engine.rows(_obstacles(asks, room)),
    )


def _ticks(scope: Scope, supply: Supply) -> tuple[int, str]:
    """Returns the step, and a relation with each `cluster`'s ticks that its records cover."""
    nodes = [node for pool in supply.pools for node in pool]
    from_s, to_s = min(node["from_s"] for node in nodes), max(node["to_s"] for node in nodes)
    # The step only ever doubles, so that what is stored for it stays of use as the data grows.
    doublings = math.ceil(math.log2((to_s - from_s) / _MOST_MOMENTS / _SHORTEST_STEP_S))
    step_s, missing = _SHORTEST_STEP_S << max(doublings, 0), gaps(scope)
    rows = [
        {"cluster": cluster, "tick": tick}
        for cluster in scope.clusters
        for tick in range(math.ceil(from_s / step_s), math.ceil(to_s / step_s))
        if not any(
            gap.cluster == cluster and gap.since.timestamp() < tick * step_s < gap.until.timestamp()
            for gap in missing
        )
    ]
    columns = pa.schema({"cluster": pa.string(), "tick": pa.int64()})
    return step_s, scope.engine.provide(pa.Table.from_pylist(rows, columns))


def _room(scope: Scope, supply: Supply, step_s: int, ticks: str) -> str:
    """Returns a query that counts the `nodes` by what was free on them, at each tick."""
    since, until = scope.window
    whole = scope.select(Selection(cluster=scope.selection.cluster, since=since, until=until))
    held = held_at_ticks(step_s).rows(whole, ("cluster", "node", "tick", *_AMOUNTS))
    last_s = literal(facts.span(scope.engine)[1].timestamp())
    down = at_ticks(outages(scope), "from_s", f"least(to_s, {last_s})", step_s)
    free = ", ".join(
        f"CASE WHEN h.{it} > n.{it} THEN 0 ELSE n.{it} - coalesce(h.{it}, 0) END AS {it}"
        for it in _AMOUNTS
    )
    left = {it: f"(1 - coalesce(h.{it}, 0) / nullif(n.{it}, 0))" for it in _AMOUNTS}
    # What is free is stranded if under half of its share of the cores or RAM is left beside it.
    stranded = f"least({left['cpus']}, {left['mem_bytes']}) < {left[supply.unit.column]} / 2"
    return f"""
        SELECT pool, t.tick, d.node IS NOT NULL AS is_down, n.{supply.unit.column} AS node_size,
            {free}, {stranded} AS is_stranded, count(*) AS nodes
        FROM {supply.nodes} n JOIN {ticks} t ON t.cluster = n.cluster
            AND t.tick * {step_s} >= n.from_s AND t.tick * {step_s} < n.to_s
        LEFT JOIN (SELECT cluster, node, tick, {", ".join(f"sum({n}) AS {n}" for n in _AMOUNTS)}
                   FROM {held} h GROUP BY 1, 2, 3) h
            ON h.cluster = n.cluster AND h.node = n.node AND h.tick = t.tick
        LEFT JOIN {down} d ON d.cluster = n.cluster AND d.node = n.node AND d.tick = t.tick
        GROUP BY 1, 2, 3, 4, 5, 6, 7, 8"""


def _demand(scope: Scope, supply: Supply, step_s: int) -> str:
    since, until = scope.window
    if until:
        # A job that waited in the window may have started after it.
        ends = [
            batch["end_s"] + 1
            for batch in facts.batches(scope.engine)
            if batch["first_submitted_at"] and batch["first_submitted_at"] < until
        ]
        until = until.fromtimestamp(max([until.timestamp(), *ends]), until.tzinfo)
    reach = scope.select(Selection(cluster=scope.selection.cluster, since=since, until=until))
    columns = (
        "cluster", "home", "tick", "partition_name", "qos", "user_name", "account", *_ASK,
        "is_eligible", "waiting", "held_gpus", "held_cpus", f"wanted_{supply.unit.column}",
    )  # fmt: skip
    return f"""(SELECT d.*, pool FROM {demand_at_ticks(step_s).rows(reach, columns)} d
        JOIN {supply.homes} h ON h.cluster = d.cluster AND h.home = d.home)"""


def _with_limits(scope: Scope, supply: Supply, demand: str) -> str:
    """Returns the waiting requests, each with the `name` of a limit that it would have broken."""
    keys = ("pool", "tick", "partition_name", "qos", "user_name", "account", "is_eligible", *_ASK)
    listed = ", ".join(keys)
    waiting = f"""(SELECT cluster, {listed}, sum(waiting) AS waiting FROM {demand} d
        WHERE waiting > 0 GROUP BY cluster, {listed})"""
    if not (limits := _limits(scope, supply)):
        return f"(SELECT {listed}, waiting, CAST(NULL AS VARCHAR) AS name FROM {waiting} w)"
    provided = scope.engine.provide(pa.Table.from_pylist(limits, _LIMITS))
    holder = " ".join(f"WHEN per = '{it}' THEN {it}" for it in filter(None, _HOLDERS.values()))

    def under_limits(rows: str, amount: str) -> str:
        return f"""(
            SELECT d.*, name, most, CASE {holder} ELSE '' END AS holder,
                CASE WHEN resource = 'gpus' THEN {amount}_gpus ELSE {amount}_cpus END AS amount
            FROM {rows} d LEFT JOIN {provided} l ON l.pool = d.pool
                AND (lower(qos) = of_qos OR partition_name = of_partition))"""

    # Where more was held than a limit allows, that limit was not yet in force.
    return f"""(
        SELECT {", ".join(f"w.{key}" for key in keys)}, max(waiting) AS waiting,
            min(CASE WHEN coalesce(held, 0) <= most AND coalesce(held, 0) + amount > most
                THEN w.name END) AS name
        FROM {under_limits(waiting, "ask")} w LEFT JOIN (
            SELECT cluster, tick, name, holder, sum(amount) AS held
            FROM {under_limits(demand, "held")} d GROUP BY 1, 2, 3, 4) h
        ON h.cluster = w.cluster AND h.tick = w.tick AND h.name = w.name AND h.holder = w.holder
        GROUP BY {", ".join(f"w.{key}" for key in keys)})"""


def _limits(scope: Scope, supply: Supply) -> list[Row]:
    """Returns each limit on what running jobs may hold together, for each pool that it covers."""
    rows = []
    for pool, (node, *_) in enumerate(supply.pools):
        offer = offer_of(scope, node["cluster"])
        partitions = defaultdict(list)
        for name, partition in offer.partitions.items():
            partitions[partition.qos].append({"of_partition": name})
        typed = f"gres/gpu:{node['gpu_model']}".lower()
        resources = {"cpu": "cpus", "gres/gpu": "gpus", typed: "gpus"}
        rows += [
            {"pool": pool, "name": f"{setting} {tres}={most:g} of QOS {name}", "most": most}
            | {"per": per, "resource": resources[tres], **covers}
            for name, qos in offer.qos.items()
            for setting, per in _HOLDERS.items()
            for tres, most in qos.tres.get(setting, {}).items()
            for covers in ({"of_qos": name.lower()}, *partitions[name.lower()])
            if tres in resources and offer.enforces_qos
        ]
    return rows


def _obstacles(asks: str, room: str) -> str:
    """A job that fits waits for those that do not, if the free nodes may be kept for them."""
    shape = ("pool", "tick", "width", *(f"ask_{it}" for it in _AMOUNTS))
    same = " AND ".join(f"f.{key} IS NOT DISTINCT FROM a.{key}" for key in shape)
    shapes = ", ".join(f"s.{key}" for key in shape)
    is_full = f"(free < ask OR free < {literal(1 - _FULL)} * (owned - down))"
    at_once = "OVER (PARTITION BY pool, tick)"
    return f"""
        WITH fitting AS (
            SELECT {shapes}, sum(nodes) >= width AS fits
            FROM (SELECT DISTINCT {", ".join(shape)} FROM {asks} a WHERE NOT {is_full}) s
            JOIN {room} r ON r.pool = s.pool AND r.tick = s.tick
            WHERE NOT is_down AND {_FITS} GROUP BY {shapes}
        ), judged AS (
            SELECT a.*, CASE WHEN {is_full} THEN 'short'
                WHEN name IS NOT NULL THEN 'limit' WHEN fits THEN 'none'
                WHEN stranded > free / 2 THEN 'stranded' ELSE 'scattered' END AS own
            FROM {asks} a LEFT JOIN fitting f ON {same}
        ), blocked AS (
            SELECT *, sum(CASE WHEN own NOT IN ('limit', 'none') THEN ask * waiting END) {at_once}
                    AS reserved,
                min(CASE WHEN own NOT IN ('limit', 'none') THEN own END) {at_once} AS ahead
            FROM judged
        )
        SELECT pool, obstacle, CASE WHEN obstacle = 'limit' THEN name END AS name, is_eligible,
            sum(least(ask * waiting, owned)) AS weight
        FROM (SELECT *, CASE WHEN own = 'none' AND free - reserved < ask THEN ahead ELSE own END
                  AS obstacle FROM blocked) b
        GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4"""
