"""The data that the rules about failures need."""

from nodewise.alerts.evidence import Evidence
from nodewise.alerts.finding import LacksDataError


def require_histories(evidence: Evidence, column: str, field: str) -> None:
    """Raises `LacksDataError` unless some job has a user, an end and `column`, sacct's `field`."""
    if not evidence.scope.engine.value(f"""
        SELECT 1 AS found FROM jobs WHERE {evidence.scope.in_cluster} AND user_name IS NOT NULL
            AND ended_at IS NOT NULL AND {column} IS NOT NULL LIMIT 1"""):
        raise LacksDataError(f"It needs jobs with sacct's User, {field} and End.")
