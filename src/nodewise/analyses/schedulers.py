"""Which scheduler's words an answer is in."""

from nodewise.query import facts
from nodewise.query.engine import Engine
from nodewise.query.scope import Scope
from nodewise.sources.scheduler import Need, Scheduler
from nodewise.sources.schedulers import SCHEDULERS, USUAL


def scheduler_of(engine: Engine, cluster: str) -> Scheduler:
    """Returns what runs a cluster."""
    rows = facts.rows_of_site(engine, "SELECT cluster, scheduler FROM clusters")
    return next((SCHEDULERS[row["scheduler"]] for row in rows if row["cluster"] == cluster), USUAL)


def schedulers_in(scope: Scope) -> list[Scheduler]:
    """Returns each scheduler of the selected clusters, and always at least one."""
    clusters = scope.clusters or scope.refine(cluster=None).clusters
    return list(dict.fromkeys(scheduler_of(scope.engine, name) for name in clusters)) or [USUAL]


def scheduler_for(scope: Scope, script: str | None) -> Scheduler:
    """Returns the one that would read a script: of several, that which it is written for."""
    choices = schedulers_in(scope) if scope.clusters else list(SCHEDULERS.values())
    usual = USUAL if USUAL in choices else choices[0]
    return next((it for it in (usual, *choices) if it.is_its_script(script or "")), usual)


def how_to_get(scope: Scope, need: Need) -> str:
    """Returns where the selected clusters' data of some kind comes from."""
    return " or ".join(dict.fromkeys(it.how_to_get(need) for it in schedulers_in(scope)))


def among_several(scope: Scope, cluster: str) -> str | None:
    """Returns a cluster's name if a command must state it."""
    return cluster if len(scope.refine(cluster=None).clusters) > 1 else None


def clusters_for(scope: Scope, scheduler: Scheduler, script: str | None) -> list[str]:
    """Returns the selected clusters that can take a script. Without one, all can take the job."""
    own = [name for name in scope.clusters if scheduler_of(scope.engine, name) is scheduler]
    return own if script is not None else scope.clusters
