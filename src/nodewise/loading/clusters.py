"""Decides which cluster some records belong to, where they name none, and what runs it."""

import shlex
from collections.abc import Mapping
from typing import NamedTuple

from nodewise.domain.errors import InputError
from nodewise.domain.schemas import SCHEMAS, SIMULATED_CLUSTER, UNNAMED_CLUSTER
from nodewise.domain.sql import literal
from nodewise.loading.staging import ORIGIN, Staging
from nodewise.loading.summary import NOUNS, some_of
from nodewise.query.engine import Engine
from nodewise.sources.schedulers import SCHEDULERS, USUAL
from nodewise.store.transaction import Transaction

_UNNAMED = f"cluster = {literal(UNNAMED_CLUSTER)}"
# Two clusters may well both have a gpu01, so shared names count only if nearly all are shared.
_NEARLY_ALL = 0.8

_MOST_IDS_COMPARED = 100_000


def assign_clusters(
    staging: Staging, change: Transaction, given: str | None, *, by_node_names: bool
) -> list[str]:
    """Gives every incoming row without a cluster the `given` or the only one, and returns notes.

    With `by_node_names`, those alone may show whose the jobs stored without a name are.
    """
    engine, notes = staging.engine, []
    incoming = _clusters(engine, list(staging.incoming.values()))
    named = {name for name in incoming if name is not None}
    stored = {name for name in _clusters(engine, [*_stored(change).values()]) if name}
    if given and None not in incoming and named - {given}:
        notes.append(f"--cluster {given} was not used: the rows name their own cluster.")
    if given:
        _fill(staging, given)
    if UNNAMED_CLUSTER in stored and (named | {given}) - {None, UNNAMED_CLUSTER}:
        real, remarks = _real_name(staging, change, stored, by_node_names=by_node_names)
        notes += remarks
        if real:
            for table in SCHEMAS:
                change.move(table, _UNNAMED, {"cluster": literal(real)})
            stored = stored - {UNNAMED_CLUSTER} | {real}
    if not given and None in incoming:
        choices = sorted(stored | named) or [UNNAMED_CLUSTER]
        unnamed = some_of([file.name for file, it in staging.files.items() if it.lacks_cluster])
        if len(choices) > 1:
            raise InputError(
                f"No cluster is named in {unnamed}, and there are several ({', '.join(choices)}). "
                "Say which it is with --cluster."
            )
        if choices[0].startswith(SIMULATED_CLUSTER) and not _is_simulated(staging, change):
            raise InputError(
                f"No cluster is named in {unnamed}, and the only one here ({choices[0]}) is "
                "simulated. Load real records into another --workspace, or name their cluster "
                "with --cluster."
            )
        _fill(staging, choices[0])
    return notes


def schedulers_shown(staging: Staging, change: Transaction, given: str | None) -> dict[str, str]:
    """Returns the scheduler of each incoming cluster whose format tells it.

    A cluster that has changed its scheduler has that of its latest jobs.
    """
    engine, shown = staging.engine, {}
    stored = f"SELECT cluster, scheduler FROM {change.rows('clusters')}"
    known = {row["cluster"]: row["scheduler"] for row in engine.rows(stored)}
    for key in sorted({tally.scheduler for tally in staging.files.values() if tally.scheduler}):
        files = {file: it for file, it in staging.files.items() if it.scheduler == key}
        own = _where(staging.incoming, f"{ORIGIN} IN {[it.number for it in files.values()]}")
        for cluster in filter(None, _clusters(engine, list(own.values()))):
            here = f"cluster = {literal(cluster)}"
            before = known.get(cluster, USUAL.key)
            is_new = cluster not in known and not _has_jobs(engine, _stored(change), here)
            if key != before and not is_new:
                unnamed = [file.name for file, it in files.items() if it.lacks_cluster]
                if unnamed and not given:
                    raise InputError(
                        f"{some_of(unnamed)} is from {SCHEDULERS[key].name}, and the cluster "
                        f"{cluster} runs {SCHEDULERS[before].name}. Name its own with --cluster."
                    )
                if _last_job(engine, own, here) < _last_job(engine, _stored(change), here):
                    continue
            shown[cluster] = known[cluster] = key
    return shown


def record_schedulers(change: Transaction, shown: Mapping[str, str]) -> None:
    """Stores them. A sync says again what only a load has said, so that it outlasts an undo."""
    for cluster, key in shown.items():
        row = f"{literal(cluster)} AS cluster, {literal(key)} AS scheduler"
        lasts = "TRUE" if change.load else "_load IS NULL"
        stored = f"(FROM {change.rows('clusters')} WHERE {lasts})"
        if not change.engine.rows(
            f"SELECT {row} INTERSECT SELECT cluster, scheduler FROM {stored}"
        ):
            change.add("clusters", f"SELECT {row}, 0 AS _progress")


def _last_job(engine: Engine, relations: Mapping[str, str], condition: str) -> float:
    latest = f"SELECT epoch(max(observed_at)) FROM {relations.get('jobs')} WHERE {condition}"
    return ("jobs" in relations and engine.value(latest)) or 0


def _clusters(engine: Engine, relations: list[str]) -> set[str | None]:
    return {
        name
        for relation in relations
        for name in engine.column(f"SELECT DISTINCT cluster FROM {relation}")
    }


def _fill(staging: Staging, cluster: str) -> None:
    for table in staging.incoming:
        staging.update(table, {"cluster": literal(cluster)}, "cluster IS NULL")


def _where(relations: Mapping[str, str], condition: str) -> dict[str, str]:
    return {table: f"(FROM {rows} WHERE {condition})" for table, rows in relations.items()}


def _stored(change: Transaction) -> dict[str, str]:
    return {table: change.rows(table) for table in NOUNS}


def _has_jobs(engine: Engine, relations: Mapping[str, str], condition: str = "TRUE") -> bool:
    return "jobs" in relations and bool(
        engine.value(f"SELECT 1 FROM {relations['jobs']} WHERE {condition} LIMIT 1")
    )


def _is_simulated(staging: Staging, change: Transaction) -> bool:
    """The simulator names its cluster in its jobs, and not in its inventory or events."""
    engine, unnamed = staging.engine, _where(staging.incoming, "cluster IS NULL")
    if _has_jobs(engine, unnamed, "state <> 'UNKNOWN'"):
        return False
    if unnamed.keys() <= {"accounts", "budgets"}:
        known = f"account IN (SELECT account FROM {change.rows('jobs')})"
        return any(engine.value(f"SELECT bool_or({known}) FROM {it}") for it in unnamed.values())
    return any(
        node_overlap(engine, unnamed, known).share >= _NEARLY_ALL
        for known in (_where(staging.incoming, "cluster IS NOT NULL"), _stored(change))
    )


def _real_name(
    staging: Staging, change: Transaction, stored: set[str], *, by_node_names: bool
) -> tuple[str | None, list[str]]:
    """Returns the one incoming cluster that is evidently the unnamed one, if any, and notes.

    The evidence is the same attempts or, where only one side has jobs, the same nodes.
    """
    engine, old = staging.engine, _where(_stored(change), _UNNAMED)
    new = _where(staging.incoming, f"NOT {_UNNAMED}")
    holds_jobs, found, notes = _has_jobs(engine, old), [], []
    if holds_jobs and _has_jobs(engine, new):
        found = with_same_jobs(engine, old["jobs"], new["jobs"])
    elif by_node_names or not holds_jobs:
        for name in sorted(filter(None, _clusters(engine, list(new.values())) - stored)):
            overlap = node_overlap(engine, old, _where(new, f"cluster = {literal(name)}"))
            may_take_jobs = overlap.names > 1 and not name.startswith(SIMULATED_CLUSTER)
            if overlap.share >= _NEARLY_ALL and (may_take_jobs or not holds_jobs):
                found.append(name)
            elif overlap.names and holds_jobs:
                notes.append(
                    f"Clusters {name} and {UNNAMED_CLUSTER} have node names in common. If they are "
                    f"one, load its jobs again with --cluster {shlex.quote(name)}."
                )
    if len(found) != 1:
        return None, notes
    return found[0], [
        f"The records stored as cluster {UNNAMED_CLUSTER} are of {found[0]}, and now say so."
    ]


def with_same_jobs(engine: Engine, ours: str, theirs: str) -> list[str]:
    """Returns the clusters in `theirs` that hold attempts of the one in `ours`, likeliest first.

    Any two clusters have ids in common, and among many a few agree by chance. So the evidence is
    one attempt with the same user and time, or agreement on most of the shared ids.
    """
    shared = engine.keep(f"""
        FROM (SELECT DISTINCT cluster, job_id FROM {theirs} SEMI JOIN {ours} USING (job_id))
        ORDER BY hash(job_id) LIMIT {_MOST_IDS_COMPARED}""")

    def traits(jobs: str) -> str:
        return f"""(
            SELECT DISTINCT cluster, job_id, user_name,
                coalesce(submitted_at, started_at, ended_at) IS NOT NULL AS dated,
                unnest(['submit', 'start', 'end', 'elapsed']) AS trait,
                unnest([epoch(submitted_at), epoch(started_at), epoch(ended_at),
                        nullif(elapsed_s, 0)]) AS amount
            FROM {jobs} SEMI JOIN {shared} USING (job_id))"""

    # A pseudonym contradicts no real name.
    return engine.column(f"""
        SELECT cluster FROM (
            SELECT b.cluster, count(DISTINCT job_id) AS agreeing,
                bool_or(a.user_name = b.user_name AND trait <> 'elapsed') AS certain
            FROM {traits(ours)} a JOIN {traits(theirs)} b USING (job_id, trait, amount)
            WHERE (trait <> 'elapsed' OR NOT (a.dated AND b.dated))
                AND coalesce(a.user_name = b.user_name OR starts_with(a.user_name, 'user-')
                             <> starts_with(b.user_name, 'user-'), TRUE)
            GROUP BY ALL)
        JOIN (SELECT cluster, count(*) AS ids FROM {shared} GROUP BY ALL) USING (cluster)
        WHERE certain OR 2 * agreeing > ids ORDER BY agreeing DESC, cluster""")


class NodeOverlap(NamedTuple):
    """How many node names two sets of records share, and what part of the smaller set that is."""

    names: int
    share: float


def node_overlap(engine: Engine, ours: Mapping[str, str], theirs: Mapping[str, str]) -> NodeOverlap:
    """Compares the nodes that two sets of relations name. Each has its relations by table."""
    one, other = _node_names(engine, ours), _node_names(engine, theirs)
    return NodeOverlap(len(one & other), len(one & other) / max(min(len(one), len(other)), 1))


def _node_names(engine: Engine, relations: Mapping[str, str]) -> set[str]:
    return {
        node
        for table, rows in relations.items()
        for column, each in (("node", "node"), ("nodes", "unnest(nodes)"))
        if column in SCHEMAS[table].types
        for node in engine.column(f"SELECT DISTINCT {each} FROM {rows}")
        if node is not None
    }
