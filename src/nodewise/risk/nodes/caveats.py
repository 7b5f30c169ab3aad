"""What the node results rest on, and what more data would add."""

from collections.abc import Sequence

from nodewise.analyses.schedulers import how_to_get
from nodewise.domain.units import DAY_S, WEEK_S, count, display
from nodewise.query.scope import Scope
from nodewise.risk.nodes.health import Health


def why_no_nodes(scope: Scope) -> str:
    """Returns why nothing can be said of any node, and what would help."""
    sources = f"{how_to_get(scope, 'job_nodes')}, or {how_to_get(scope, 'node_events')}"
    if scope.engine.value(f"SELECT count(*) FROM jobs WHERE {scope.in_cluster} AND len(nodes) > 0"):
        return "No node had been recorded by then. Choose a later --until."
    if scope.engine.value(f"SELECT count(*) FROM jobs WHERE {scope.in_cluster}"):
        return (
            "These jobs carry no node names, so nodes cannot be judged. Add a `nodes` column to "
            f"the table, or load {sources}."
        )
    if scope.selection.cluster and not scope.clusters:
        return "No cluster has that name. `nodewise status` shows what is loaded."
    return f"No nodes are known. Load {sources}."


def as_of(scope: Scope, healths: Sequence[Health]) -> list[str]:
    """Returns a sentence that says so if the nodes are judged as of an earlier moment."""
    if not any(health.fleet.is_replay for health in healths):
        return []
    then = display(scope.now, "plain", "", scope.zone)
    return [f"This is as of {then}, so act on today's `nodewise nodes` instead."]


def coverage_notes(healths: Sequence[Health]) -> list[str]:
    """Returns the notes on missing data. One that is not true of all names its clusters."""
    clusters: dict[str, list[str]] = {}
    for health in healths:
        for note in _gaps(health):
            clusters.setdefault(note, []).append(health.fleet.cluster)
    return [
        note if len(names) == len(healths) else f"{', '.join(names)}: {note}"
        for note, names in clusters.items()
    ]


def _gaps(health: Health) -> list[str]:
    fleet, notes = health.fleet, []
    source = fleet.scheduler.how_to_get
    if not health.can_forecast:
        notes.append(
            "No node event or NODE_FAIL is recorded, so the chance of a fault is unknown. "
            f"Load {source('node_events')} or XID logs."
        )
    elif not health.has_events:
        notes.append(
            f"Faults are known only from NODE_FAIL jobs. Load {source('node_events')} too."
        )
    if health.can_forecast and fleet.now_s - fleet.origin_s < 4 * WEEK_S:
        notes.append(
            "With under 4 weeks of history, the chance of a fault is mostly an assumption."
        )
    if not health.excess.jobs.any():
        notes.append(
            "No finished job in the window names its nodes, so failures are not compared. "
            f"Load {source('job_nodes')}."
        )
        if not fleet.listed.any():
            notes.append(
                "Only nodes with an event are known, so fault rates are too high. "
                f"Load {source('nodes')}."
            )
    elif not health.extent.user_names:
        notes.append(
            "Jobs name no users, so a job is compared only with its siblings and its time."
        )
    if health.extent.from_s > health.from_s and health.excess.jobs.any():
        days = count(round((fleet.now_s - health.extent.from_s) / DAY_S, 1), "day")
        notes.append(f"Jobs are compared over the last {days} only: see node_risk.max_jobs.")
    if health.extent.cut == "trials":
        notes.append(
            "Too many jobs have no time, or one and the same, so some are left out: see "
            "node_risk.max_jobs."
        )
    elif health.extent.cut == "history":
        notes.append(
            "Too many other jobs lie in and just before the window, so the expected failures rest "
            "on a shorter record of each user: see node_risk.max_jobs."
        )
    return notes
