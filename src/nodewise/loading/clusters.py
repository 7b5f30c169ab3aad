"""Decides which cluster the rows of a file that names none belong to."""

from nodewise.domain.engine import Engine
from nodewise.domain.errors import InputError
from nodewise.domain.schemas import SCHEMAS, UNNAMED_CLUSTER
from nodewise.domain.sql import literal
from nodewise.loading.staging import Staging
from nodewise.store.merge import stored_types
from nodewise.store.transaction import Transaction

_UNNAMED = f"cluster = {literal(UNNAMED_CLUSTER)}"


def assign_clusters(staging: Staging, change: Transaction, given: str | None) -> list[str]:
    """Gives every incoming row a cluster, and returns notes for the user.

    Args:
        staging: The incoming rows.
        change: The transaction that will store them.
        given: The cluster that the caller named, for rows that name none.

    Raises:
        InputError: Rows name no cluster, and several are possible.
    """
    engine, notes = staging.engine, []
    incoming = _clusters(engine, list(staging.incoming.values()))
    named = {name for name in incoming if name is not None}
    stored = {name for name in _clusters(engine, [change.rows(t) for t in SCHEMAS]) if name}
    if given and None not in incoming and named - {given}:
        notes.append(f"--cluster {given} was not used: the rows name their own cluster.")
    if given:
        _fill(staging, given)
    if UNNAMED_CLUSTER in stored and (real := _real_name(staging, change, stored)):
        _rename_unnamed(staging, change, real)
        stored = stored - {UNNAMED_CLUSTER} | {real}
        notes.append(
            f"The records stored as cluster {UNNAMED_CLUSTER} are of {real}, and now say so."
        )
    if not given and None in incoming:
        choices = sorted(stored | named) or [UNNAMED_CLUSTER]
        if len(choices) > 1:
            raise InputError(
                f"The input names no cluster, and there are several ({', '.join(choices)}). "
                "Say which it belongs to with --cluster."
            )
        _fill(staging, choices[0])
    return notes


def _clusters(engine: Engine, relations: list[str]) -> set[str | None]:
    return {
        name
        for relation in relations
        for name in engine.column(f"SELECT DISTINCT cluster FROM {relation}")
    }


def _fill(staging: Staging, cluster: str) -> None:
    for table in staging.incoming.values():
        staging.db.execute(f"UPDATE {table} SET cluster = {literal(cluster)} WHERE cluster IS NULL")


def _real_name(staging: Staging, change: Transaction, stored: set[str]) -> str | None:
    """Returns the one new cluster that is evidently the unnamed one, if there is such a cluster.

    The evidence is the same attempt by the same user, or the same node where only one side has
    jobs: two clusters may well both have a `gpu01`.
    """
    engine = staging.engine
    old = {name: f"(FROM {change.rows(name)} WHERE {_UNNAMED})" for name in SCHEMAS}
    if "jobs" in staging.incoming and engine.value(f"SELECT count(*) FROM {old['jobs']}"):
        shared = f"""
            SELECT DISTINCT new.cluster FROM {staging.incoming["jobs"]} new
            JOIN {old["jobs"]} old USING (job_id)
            WHERE coalesce(new.submitted_at = old.submitted_at, new.started_at = old.started_at,
                           new.ended_at = old.ended_at, new.elapsed_s = nullif(old.elapsed_s, 0))
                AND coalesce(new.user_name = old.user_name, TRUE)"""
    elif named_nodes := _nodes(staging.incoming):
        shared = f"""SELECT DISTINCT cluster FROM ({named_nodes})
            WHERE node IN (SELECT node FROM ({_nodes(old)}))"""
    else:
        return None
    found = [name for name in engine.column(shared) if name and name not in stored]
    return found[0] if len(found) == 1 else None


def _nodes(relations: dict[str, str]) -> str:
    return " UNION ALL ".join(
        f"SELECT cluster, {'unnest(nodes)' if name == 'jobs' else 'node'} AS node FROM {relation}"
        for name, relation in relations.items()
        if name in ("jobs", "nodes", "node_events")
    )


def _rename_unnamed(staging: Staging, change: Transaction, cluster: str) -> None:
    for name, schema in SCHEMAS.items():
        moved = staging.engine.keep(f"""
            SELECT * REPLACE ({literal(cluster)} AS cluster)
            FROM (SELECT {", ".join(stored_types(schema))} FROM {change.rows(name)})
            WHERE {_UNNAMED}""")
        if staging.engine.value(f"SELECT count(*) FROM {moved}"):
            change.delete(name, _UNNAMED)
            change.upsert(name, moved)
