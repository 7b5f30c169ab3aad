"""The stored rows that an offer is made from."""

from nodewise.domain.nodes import IS_LISTED
from nodewise.domain.result import Row
from nodewise.domain.sql import literal
from nodewise.query.engine import Engine
from nodewise.query.summaries import of_every_file

_GROUPS = "partition_name, gpu_model, qos, account"
_MOST = {
    "time_s": "coalesce(time_limit_s, elapsed_s)",
    "nodes": "node_count",
    **{
        name: f"{name} / coalesce(nullif(node_count, 0), 1)"
        for name in ("gpus", "cpus", "mem_bytes")
    },
}


def stored_rows(engine: Engine, cluster: str) -> tuple[list[Row], list[Row], list[Row]]:
    """Returns a cluster's nodes, its limits, and the most that its jobs have held."""
    here = f"cluster = {literal(cluster)}"
    nodes = f"SELECT * FROM nodes WHERE {here} AND retired_at IS NULL AND {IS_LISTED} ORDER BY node"
    most = f"""
        SELECT {_GROUPS}, CAST(sum(jobs) AS BIGINT) AS jobs, bool_or(typed) AS typed,
            {", ".join(f"max({name}) AS {name}" for name in _MOST)}
        FROM {runs(engine)} r WHERE {here} GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4"""
    return engine.rows(nodes), engine.rows(f"SELECT * FROM limits WHERE {here}"), engine.rows(most)


def runs(engine: Engine) -> str:
    """Returns a relation with the most that jobs which ran have held on a node, by `_GROUPS`."""

    def query(jobs: str) -> str:
        return f"""
            SELECT file_id, cluster, {_GROUPS}, count(*) AS jobs,
                bool_or(NOT coalesce(array_contains(assumed, 'gpu_model'), FALSE)
                    AND NOT coalesce(array_contains(measured, 'gpu_model'), FALSE)) AS typed,
                {", ".join(f"max({sql}) AS {name}" for name, sql in _MOST.items())}
            FROM {jobs} j WHERE elapsed_s > 0 GROUP BY 1, 2, 3, 4, 5, 6"""

    return of_every_file(engine, "most-held", query)
