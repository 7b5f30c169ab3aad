"""A job's share of the energy that Slurm measured, which is that of its whole nodes."""

from nodewise.domain.sql import is_in, seconds
from nodewise.query.facts import any_job, batches, holdings, inventory, of_site
from nodewise.query.scope import Scope

# On a node with GPUs they draw most of it. A job with no nodes has nothing to share.
_SHARE = """CASE WHEN nodes[1] IS NULL THEN 1
    WHEN meter_gpus > 0 THEN gpus / nullif(meter_gpus * node_count, 0)
    ELSE cpus / nullif(meter_cpus * node_count, 0) END"""


def with_own_energy(scope: Scope, jobs: str, *, metered: bool = True) -> str:
    """Returns the relation `jobs` with `own_energy_j`, null if unknown or not `metered`.

    A job has the share of its nodes that it held, so the jobs on a node never add up to more than
    the node drew. Its first node stands for all of them.
    """
    if not (metered and any_job(scope.engine, "metered")):
        return f"(SELECT *, CAST(NULL AS DOUBLE) AS own_energy_j FROM {jobs} j)"
    return f"""(
        SELECT j.*, nullif(energy_j * CASE WHEN {_SHARE} > 1 THEN 1 ELSE {_SHARE} END, 0)
            AS own_energy_j
        FROM {jobs} j LEFT JOIN {_node_sizes(scope)} m
            ON cluster = meter_cluster AND nodes[1] = meter_node)"""


def _node_sizes(scope: Scope) -> str:
    """Without an inventory, a node is as large as the most that jobs ever held of it at once."""
    sizes = f"""SELECT cluster AS meter_cluster, node AS meter_node, gpus AS meter_gpus,
        cpus AS meter_cpus FROM {inventory(scope.engine)} n"""
    listed = {row["cluster"] for row in holdings(scope.engine) if row["source"] == "nodes"}
    metered = {batch["cluster"] for batch in batches(scope.engine) if batch["metered"]}
    if unlisted := sorted(metered - listed):
        most = scope.engine.constant(of_site(scope.engine, _most_held(scope, unlisted)))
        sizes += f" UNION ALL SELECT * FROM {most} m"
    return f"({sizes})"


def _most_held(scope: Scope, clusters: list[str]) -> str:
    changes = " UNION ALL ".join(
        f"""SELECT cluster, unnest(nodes) AS node, {seconds(moment)} AS at_s,
            {sign}gpus / nullif(node_count, 0) AS gpus, {sign}cpus / nullif(node_count, 0) AS cpus
        FROM {scope.engine.every_job}
        WHERE {is_in("cluster", clusters)} AND energy_j > 0 AND ended_at > started_at"""
        for moment, sign in (("started_at", ""), ("ended_at", "-"))
    )
    return f"""
        SELECT cluster, node, max(gpus) AS gpus, max(cpus) AS cpus
        FROM (SELECT cluster, node, sum(gpus) OVER so_far AS gpus, sum(cpus) OVER so_far AS cpus
              FROM ({changes}) c WINDOW so_far AS (PARTITION BY cluster, node ORDER BY at_s)) c
        GROUP BY cluster, node ORDER BY cluster, node"""
