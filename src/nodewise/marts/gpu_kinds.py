"""The kind of GPU that each node has, and the nodes that each job ran on or waited for."""

from collections import defaultdict

import pyarrow as pa

from nodewise.domain.gpus import identify, mig_slices
from nodewise.domain.result import Row
from nodewise.domain.selection import Selection
from nodewise.marts.gpu_memory import sized_nodes
from nodewise.query import facts
from nodewise.query.scope import Scope

NO_GPUS, UNNAMED = "no GPUs", "unnamed"
_TEXT, _NUMBER = pa.string(), pa.float64()


def kinded_nodes(scope: Scope) -> list[Row]:
    """Returns all the site's nodes, each with its `kind`, its `gpu_gib` and its `home`.

    A kind is a GPU model, with its size if the cluster has it in two. Nodes of one kind in the same
    partitions share a home, which is the name of the first.
    """
    nodes = facts.rows_of_site(
        scope.engine,
        f"""SELECT cluster, node, gpu_model, gpu_gib, gpus, cpus, mem_bytes, partitions
        FROM {sized_nodes(scope.select(Selection()))} n WHERE gpus > 0 OR cpus > 0 ORDER BY 1, 2""",
    )
    sizes = defaultdict(set)
    for node in nodes:
        if gib := node["gpu_gib"]:
            # Telemetry gives a few percent less than the size that a GPU is sold in.
            sold = identify(node["gpu_model"] or "").sizes_gib or (round(gib),)
            node["gpu_gib"] = float(min((abs(size - gib), size) for size in sold)[1])
            sizes[node["cluster"], node["gpu_model"]].add(node["gpu_gib"])
    homes: dict[tuple[str, ...], str] = {}
    for node in nodes:
        kind = (node["gpu_model"] or UNNAMED) if node["gpus"] else NO_GPUS
        if node["gpu_gib"] and len(sizes[node["cluster"], node["gpu_model"]]) > 1:
            kind += f" ({node['gpu_gib']:.0f} GiB)"
        alike = (node["cluster"], kind, *sorted(node["partitions"] or ()))
        node |= {"kind": kind, "home": homes.setdefault(alike, node["node"])}
    return nodes


def with_home(scope: Scope, jobs: object) -> str:
    """Adds to `with_waits` each job's `home`, and the `mig_slices` and `gpu_gib` of its GPU.

    That is the home of its first node. A job without nodes has one if its partition and model leave
    only one kind. A summary may use this.
    """
    placed, asked = scope.engine.kept.get("homes", lambda: _homes(scope))
    model = f"""CASE WHEN held_gpus > 0 THEN coalesce(gpu_key, gpu_model_requested, '')
        ELSE '{NO_GPUS}' END"""
    return f"""(
        SELECT j.*, coalesce(n.home, p.home, m.home) AS home, mig_slices, gpu_gib
        FROM (SELECT *, CASE WHEN len(nodes) > 0 THEN nodes[1] END AS first_node,
                  CASE WHEN coalesce(len(nodes), 0) = 0 THEN {model} END AS asked_model
              FROM {jobs} j) j
        LEFT JOIN {placed} n ON n.cluster = j.cluster AND n.node = first_node
        LEFT JOIN {asked} p ON p.cluster = j.cluster AND p.model = asked_model
            AND p.partition_name = j.partition_name
        LEFT JOIN {asked} m ON m.cluster = j.cluster AND m.model = asked_model
            AND m.partition_name = '')"""


def _homes(scope: Scope) -> tuple[str, str]:
    nodes = kinded_nodes(scope)
    choices: dict[tuple[str, str, str], dict[str, str]] = defaultdict(dict)
    for node in nodes:
        node["mig_slices"] = mig_slices(node["gpu_model"] or "")
        for partition in ("", *(node["partitions"] or ())):
            for model in ("", node["gpu_model"] or "") if node["gpus"] else (NO_GPUS,):
                choices[node["cluster"], partition, model].setdefault(node["kind"], node["home"])
    names = ("cluster", "partition_name", "model", "home")
    asked = [
        dict(zip(names, (*request, *homes.values()), strict=True))
        for request, homes in choices.items()
        if len(homes) == 1
    ]
    placed = dict.fromkeys(("cluster", "node", "home"), _TEXT)
    placed |= dict.fromkeys(("mig_slices", "gpu_gib"), _NUMBER)
    return (
        scope.engine.constant(pa.Table.from_pylist(nodes, pa.schema(placed))),
        scope.engine.constant(pa.Table.from_pylist(asked, pa.schema(dict.fromkeys(names, _TEXT)))),
    )
