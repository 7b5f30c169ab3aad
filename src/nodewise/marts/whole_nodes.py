"""For questions about nodes, on which every job counts, whoever ran it."""

from nodewise.domain.selection import Selection
from nodewise.domain.sql import literal
from nodewise.query import facts
from nodewise.query.relation import Relation
from nodewise.query.scope import Scope


def on_whole_nodes(scope: Scope) -> Scope:
    """Returns the selection's clusters and window, with all their jobs."""
    chosen = scope.selection
    if not (scope.is_about_people or chosen.partition or chosen.gpu_model or chosen.node):
        return scope
    return scope.refine(user=None, account=None, partition=None, gpu_model=None, node=None)


def with_node_prices(scope: Scope, nodes: str) -> Relation:
    """Adds to nodes the mean price from `from_s` to `to_s`: `gpu_price`, or else `core_price`.

    A node gets a partition's rate only if it is in no other.
    """
    site = scope.select(Selection())
    placed = f"""(SELECT *, CASE WHEN len(partitions) = 1 THEN partitions[1] END AS partition_name,
        CAST(NULL AS VARCHAR) AS qos, CAST(NULL AS DOUBLE) AS billing FROM {nodes} n)"""
    rated = Relation.of("rated_nodes", site.priced(placed, "gpu_model"))
    return rated.adding("priced_nodes", **site.hourly_prices("gpu_model"))


def priced_inventory(scope: Scope) -> Relation:
    """Returns all the nodes, with their prices over the selection's time."""
    (first, last), (since, until) = facts.span(scope.engine), scope.window
    from_s = literal(max(first, since or first).timestamp())
    to_s = literal(min(last, until or last).timestamp())
    return with_node_prices(scope, f"(SELECT *, {from_s} AS from_s, {to_s} AS to_s FROM nodes)")
