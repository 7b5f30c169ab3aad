"""Which warnings a selection is about."""

from collections.abc import Iterable

from nodewise.alerts.finding import Finding
from nodewise.domain.sql import is_in
from nodewise.query.scope import Scope


def selected_ids(scope: Scope, findings: Iterable[Finding]) -> set[str]:
    """Returns the ids of the findings whose node, user or one of whose jobs is selected.

    A warning about a whole cluster, a model or a source passes no filter but `cluster`.
    """
    chosen = scope.selection
    found = [f for f in findings if not chosen.cluster or f.cluster in (None, *chosen.cluster)]
    if chosen.user:
        found = [f for f in found if f.user_name in chosen.user]
    if not (chosen.account or chosen.partition or chosen.node or chosen.gpu_model):
        return {f.id for f in found}
    wanted = {job.job_id for f in found for job in f.jobs}
    rows = scope.engine.rows(f"""
        SELECT DISTINCT cluster, user_name, job_id FROM {scope.jobs} j
        WHERE {is_in("job_id", sorted(wanted))}""")
    jobs = {tuple(row.values()) for row in rows}
    nodes = _nodes(scope, [f for f in found if f.node])
    return {
        f.id
        for f in found
        if (f.cluster, f.node) in nodes
        or (f.account == f.subject and not f.jobs and f.account in chosen.account)
        or any((f.cluster, f.user_name, job.job_id) in jobs for job in f.jobs)
    }


def _nodes(scope: Scope, findings: list[Finding]) -> set[tuple[str | None, str | None]]:
    chosen = scope.selection
    if scope.is_about_people or not findings:
        return set()
    if not (chosen.partition or chosen.gpu_model):
        return {(f.cluster, f.node) for f in findings if f.node in chosen.node}
    rows = scope.engine.rows(f"""
        SELECT cluster, node FROM {scope.nodes} n
        UNION SELECT cluster, grp FROM {scope.slices("node")} j WHERE grp IS NOT NULL""")
    return {(row["cluster"], row["node"]) for row in rows}
