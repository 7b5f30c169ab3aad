"""Warns of a time limit that a partition may not allow."""

from nodewise.analyses.partitions import longest_limit_s
from nodewise.domain.scope import Scope
from nodewise.domain.units import duration


def unseen_limit(
    scope: Scope, cluster: str, partition: str | None, limit_s: float | None
) -> list[str]:
    """Returns a sentence if no job has started in the partition with so long a limit."""
    if partition is None or limit_s is None:
        return []
    longest_s = longest_limit_s(scope, cluster, partition)
    if longest_s is None or limit_s <= longest_s:
        return []
    return [
        f"No job has started in {partition} with a time limit over {duration(longest_s)}. If its "
        f"MaxTime is under {duration(limit_s)}, this one never will."
    ]
