"""What the records show of a partition's limits, which no source states."""

from nodewise.domain.facts import rows_of_site
from nodewise.domain.scope import Scope


def longest_limit_s(scope: Scope, cluster: str, partition: str | None) -> float | None:
    """Returns the longest time limit with which any job has started in a partition."""
    rows = rows_of_site(
        scope.engine,
        f"""SELECT cluster, partition_name, max(time_limit_s) AS limit_s
        FROM {scope.engine.every_job} WHERE elapsed_s > 0 GROUP BY cluster, partition_name""",
    )
    limits = {(row["cluster"], row["partition_name"]): row["limit_s"] for row in rows}
    return limits.get((cluster, partition))
