"""Joins jobs to what their nodes hold, and to the sizes that their GPUs and requests can have."""

import pyarrow as pa

from nodewise.domain.gpus import identify
from nodewise.domain.result import Row
from nodewise.domain.selection import Selection
from nodewise.domain.sql import literal
from nodewise.marts.gpu_memory import constraint_gib, partition_gib, sized_nodes
from nodewise.marts.whole_nodes import priced_inventory
from nodewise.query.engine import Engine
from nodewise.query.facts import of_site
from nodewise.query.relation import Relation
from nodewise.query.scope import Scope
from nodewise.query.summaries import code_digest, of_every_file, shared

# No node's name holds it.
BETWEEN_NODES = "\x1f"
TOTALS = ("gpus", "cpus", "mem_bytes")
_SIZES = ("low_gib", "next_gib", "third_gib", "high_gib")
_KEYS = "placed_cluster, placed_nodes, placed_key"
_PART_COLUMNS = pa.schema(
    dict.fromkeys(("part_of", "part_model", "part_name"), pa.string())
    | dict.fromkeys(("part", "low_gib", "high_gib"), pa.float64())
    | {"is_slice": pa.bool_()}
)
# A table that grows with the data, but says the same of each job, is named for the code that fills
# it. A new row in it then leaves the summaries' keys as they are.
_EDITION = code_digest("domain/gpus.py", "marts/gpu_memory.py", "marts/placements.py")


def _joined(names: str, separator: str) -> str:
    """Most lists have one item, which is quicker to take than to join."""
    return f"""CASE WHEN len({names}) = 1 THEN {names}[1]
        WHEN len({names}) > 1 THEN array_to_string({names}, {literal(separator)}) END"""


_NODE_LIST = f"coalesce({_joined('nodes', BETWEEN_NODES)}, '')"
_ASKED = f"CASE WHEN gpus > 0 THEN {_joined('constraints', ',')} END"


def with_placement(scope: Scope, jobs: str, *, requests: bool, among: str = "") -> Relation:
    """Returns the relation `jobs` with these columns added, each null if unknown.

    `node_gpus`, `node_cpus` and `node_mem_bytes` are the totals of the job's nodes. Where a model
    has two sizes and the inventory does not say which, `low_gib`, `next_gib`, `third_gib` and
    `high_gib` are the possible means per GPU. `partition_gib` is the one size of its partition, and
    with `requests`, `constraint_gib` is the size that its constraints name. `node_list` is its
    nodes as one text, and `nodes_like_these` such a text for nodes with the same mean GPU price.

    `jobs` is read twice, unless `among` names a cheaper relation that holds them all.
    """
    added = ", ".join([*(f"node_{name}" for name in TOTALS), "nodes_like_these", *_SIZES])
    # Once its size is known, the engine does not take it for the larger side of the join.
    kinds = shared(scope.engine, f"SELECT * FROM {_placements(scope, among or jobs)} p")
    placed = (
        Relation.of("unplaced", jobs)
        .adding("listed", node_list=_NODE_LIST, partition_gib=partition_gib(scope))
        .then(
            "placed",
            f"""SELECT j.*, {added} FROM listed j LEFT JOIN {kinds} p
                ON node_list = placed_nodes AND cluster = placed_cluster
                AND coalesce(gpu_key, '') = placed_key""",
        )
    )
    if not requests:
        return placed.adding("constrained", constraint_gib="CAST(NULL AS DOUBLE)")
    sizes = scope.engine.kept.get("constraint sizes", lambda: _constraint_sizes(scope.engine))
    return placed.then(
        "constrained",
        f"SELECT j.*, constraint_gib FROM placed j LEFT JOIN {sizes} c ON {_ASKED} = asked",
    )


def requests_made(engine: Engine) -> list[Row]:
    """Returns the constraints `asked` in each partition, with the most that jobs got of a node."""

    def by_file(jobs: str) -> str:
        most = ", ".join(
            f"max(CASE WHEN elapsed_s > 0 THEN {name} / nullif(node_count, 0) END) AS {name}"
            for name in TOTALS
        )
        return f"""SELECT file_id, cluster, coalesce(partition_name, '') AS partition_name,
            {_ASKED} AS asked, {most} FROM {jobs} j GROUP BY 1, 2, 3, 4"""

    return engine.once_for_site(
        "requests made",
        lambda: engine.rows(f"""
            SELECT cluster, partition_name, asked, {", ".join(f"max({n}) AS {n}" for n in TOTALS)}
            FROM {of_every_file(engine, "requests", by_file)} r
            GROUP BY 1, 2, 3 ORDER BY 1, 2, 3"""),
    )


def each_node(node_list: str) -> str:
    """Returns SQL for the list of names that a `node_list` stands for."""
    return f"string_split({node_list}, {literal(BETWEEN_NODES)})"


def _constraint_sizes(engine: Engine) -> str:
    texts = sorted({row["asked"] for row in requests_made(engine) if row["asked"]})
    sizes = pa.array(map(constraint_gib, texts), pa.float64())
    table = pa.table({"asked": pa.array(texts, pa.string()), "constraint_gib": sizes})
    return engine.provide(table, f"_constraint_sizes_{_EDITION}")


def _model_parts(site: Scope) -> str:
    """Returns a table with the share and the possible sizes of each model in each `gpu_key`.

    Sizes are per whole GPU, so that they can be multiplied by `gpus` for a MIG slice too. Empty
    text stands for a job that names no model.
    """
    rows: list[Row] = [{"part_of": "", "part": 1.0, "is_slice": False}]
    for key, mix in site.gpu_keys.items():
        for spelling, part in mix.items():
            model = identify(spelling)
            sizes = [size / model.fraction for size in model.sizes_gib if model.fraction]
            rows.append(
                {
                    "part_of": key,
                    "part_model": spelling,
                    "part_name": model.name,
                    "part": part,
                    "low_gib": min(sizes, default=None),
                    "high_gib": max(sizes, default=None),
                    "is_slice": model.fraction != 1,
                }
            )
    table = pa.Table.from_pylist(rows, _PART_COLUMNS)
    return site.engine.provide(table, f"_model_parts_{_EDITION}")


def _inventory(site: Scope) -> str:
    query = f"""
        SELECT cluster, node, gpus, cpus, mem_bytes, model_name, gpu_gib, CASE WHEN gpus > 0 THEN
            min(node) OVER (PARTITION BY cluster, gpu_model, gpus > 0) END AS first_of_model
        FROM {sized_nodes(site)} n ORDER BY cluster, node"""
    return site.engine.constant(of_site(site.engine, query))


def _placements(scope: Scope, jobs: str) -> Relation:
    """Returns node totals and GPU sizes for each set of nodes and models: far fewer than jobs."""
    site = scope.select(Selection())
    parts, nodes = scope.engine.kept.get("sizes", lambda: (_model_parts(site), _inventory(site)))
    whole = ", ".join(
        f"CASE WHEN count(n.{name}) = count(*) THEN sum(n.{name}) END AS node_{name}"
        for name in TOTALS
    )
    low = "part * coalesce(inventory_gib, m.low_gib)"
    doubt = "CASE WHEN inventory_gib IS NULL THEN part * (m.high_gib - m.low_gib) ELSE 0 END"
    lowest = f"CASE WHEN count({low}) = count(*) THEN sum({low}) END"
    # A sum of integers is a wide integer, which is slow to divide by.
    totals = ", ".join(f"CAST(max(node_{name}) AS DOUBLE) AS node_{name}" for name in TOTALS)
    kinds = f"""(SELECT DISTINCT cluster AS placed_cluster, {_NODE_LIST} AS placed_nodes,
        coalesce(gpu_key, '') AS placed_key FROM {jobs} j)"""
    return (
        Relation.of("kinds", kinds)
        .adding("on_each_node", placed_node=f"unnest({each_node('placed_nodes')})")
        .then(
            "by_model",
            f"""SELECT {_KEYS}, part, low_gib, high_gib, {whole},
                CASE WHEN min(first_of_model) = max(first_of_model) THEN min(first_of_model)
                    WHEN count(first_of_model) > 0 THEN placed_nodes END AS priced_nodes,
                coalesce(
                    avg(CASE WHEN NOT is_slice AND (model_name = part_name
                        OR (model_name IS NULL AND part = 1 AND part_name IS NOT NULL))
                        THEN gpu_gib END),
                    CASE WHEN low_gib IS NULL AND part = 1
                        AND count(gpu_gib) = count_if(coalesce(n.gpus, 1) > 0) THEN avg(gpu_gib) END
                ) AS inventory_gib
            FROM on_each_node LEFT JOIN {parts} m ON placed_key = part_of
            LEFT JOIN {nodes} n ON placed_cluster = n.cluster AND placed_node = n.node
            GROUP BY {_KEYS}, part_model, part, low_gib, high_gib""",
        )
        .then(
            "by_kind",
            f"""SELECT {_KEYS}, {totals}, min(priced_nodes) AS nodes_like_these,
                {lowest} AS low_gib, {lowest} + coalesce(min(nullif({doubt}, 0)), 0) AS next_gib,
                {lowest} + max({doubt}) AS third_gib, {lowest} + sum({doubt}) AS high_gib
            FROM by_model m GROUP BY {_KEYS}""",
        )
    )


def with_node_price(scope: Scope, rows: str, among: str = "") -> str:
    """Returns rows with `node_gpu_price`, the mean price of a GPU-hour on their `priced_nodes`.

    `rows` is read twice, unless `among` names a cheaper relation with the same such nodes.
    """
    return f"""(
        SELECT j.*, node_gpu_price FROM {rows} j LEFT JOIN (
            SELECT k.cluster, priced_nodes,
                sum(gpus * gpu_price) / nullif(sum(gpus), 0) AS node_gpu_price
            FROM (SELECT *, unnest({each_node("priced_nodes")}) AS node
                  FROM (SELECT DISTINCT cluster, priced_nodes FROM {among or rows} j) k) k
            JOIN {priced_inventory(scope)} n ON n.cluster = k.cluster AND n.node = k.node
            GROUP BY 1, 2
        ) p ON p.cluster = j.cluster AND p.priced_nodes = j.priced_nodes)"""
