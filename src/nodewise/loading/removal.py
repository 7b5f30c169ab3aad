"""Removes a selection of the records, or retires nodes."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

from nodewise.analyses.names import require_known
from nodewise.domain.errors import ArgumentError, NotFoundError, suggest
from nodewise.domain.progress import Progress
from nodewise.domain.result import Result
from nodewise.domain.schemas import SCHEMAS
from nodewise.domain.selection import FILTERS, Selection
from nodewise.domain.sql import is_in, literal
from nodewise.domain.units import count, display
from nodewise.loading.summary import NOUNS, rows_of, some_of
from nodewise.query.scope import Scope
from nodewise.store.erased import Erased
from nodewise.store.loads import Load, next_number, note_taken_back, record
from nodewise.store.storage import Store
from nodewise.store.transaction import Transaction

_OF_JOBS = ("partition", "user", "account", "gpu_model")


@dataclass
class _Plan:
    """A condition on each table's rows that go, and the nodes to retire with their times."""

    conditions: dict[str, str]
    retired: list[dict[str, Any]] = field(default_factory=list)


def remove(store: Store, selection: Selection, *, preview: bool, progress: Progress) -> Result:
    """Removes the selected records, or only says what would go."""
    _check(selection)
    if preview or not store.has_data:
        with store.snapshot() as snapshot:
            scope = Scope(snapshot.engine, selection, store.settings)
            return _report(store, scope, _plan(scope), preview=True)
    with store.changing(progress) as change:
        # Another load may have landed while this waited for the lock.
        for table, schema in SCHEMAS.items():
            rows = f"SELECT {', '.join(schema.types)} FROM {change.rows(table)}"
            change.engine.db.execute(f"CREATE OR REPLACE VIEW {table} AS {rows}")
        scope = Scope(change.engine, selection, store.settings)
        plan = _plan(scope)
        result = _report(store, scope, plan, preview=False)
        progress("Removing the records")
        began, change.load = datetime.now(UTC), next_number(change.marks)
        gone = {table: change.delete(table, test) for table, test in plan.conditions.items()}
        _retire(change, plan.retired)
        done = [f"retired {count(len(plan.retired), 'node')}"] if plan.retired else []
        done += [f"removed {rows_of(gone)}"] if any(gone.values()) else []
        subject = Erased(change.marks).scrub(_as_options(selection))
        record(
            change.marks, Load(change.load, "remove", began.isoformat(), subject, "; ".join(done))
        )
        note_taken_back(change.marks, change.load)
        if gone.get("jobs"):
            store.folder.discard_fitted()
    return result


def _check(selection: Selection) -> None:
    if selection == Selection():
        raise ArgumentError(
            "Say what to remove, as with --cluster, --month or --node. To start afresh, delete "
            "the workspace's folder."
        )
    if selection.node and (selection.until or any(getattr(selection, it) for it in _OF_JOBS)):
        raise ArgumentError(
            "--node retires a node and keeps its jobs, so it goes only with --cluster, and with "
            "--since for the day that it left."
        )


def _plan(scope: Scope) -> _Plan:
    if scope.selection.node:
        return _retirement(scope)
    # As a job does, an event or an interval belongs to a window that it lay wholly in.
    since, until = scope.window

    def within(first: str, last: str) -> str:
        bounds = [f"{first} >= {literal(since)}"] if since else []
        bounds += [f"{first} < {literal(until)} AND {last} <= {literal(until)}"] if until else []
        return " AND ".join([scope.in_cluster, *bounds])

    begin = "coalesce(started_at, submitted_at, ended_at)"
    chosen = scope.engine.keep(f"""
        SELECT cluster AS its_cluster, job_id AS its_id, submitted_at AS its_submit,
            started_at AS its_start, coalesce(ended_at, observed_at) AS its_end
        FROM {scope.jobs} WHERE {within(begin, "coalesce(ended_at, observed_at)")}""")
    its_job = f"""FROM {chosen} WHERE its_cluster = cluster AND its_id = job_id
        AND its_submit IS NOT DISTINCT FROM submitted_at"""
    conditions = {
        "jobs": f"EXISTS ({its_job} AND its_start IS NOT DISTINCT FROM started_at)",
        "job_usage": f"""EXISTS ({its_job}
            AND started_at BETWEEN its_start AND coalesce(its_end, started_at))""",
    }
    conditions["queue"] = f"EXISTS ({its_job})"
    if not any(getattr(scope.selection, name) for name in _OF_JOBS):
        conditions["node_events"] = within("started_at", "coalesce(ended_at, started_at)")
        conditions["node_usage"] = within("started_at", "started_at")
        if not (since or until):
            conditions = dict.fromkeys(SCHEMAS, scope.in_cluster)
    chosen_accounts = scope.selection.account
    if scope.selection == Selection(cluster=scope.selection.cluster, account=chosen_accounts):
        theirs = is_in("account", chosen_accounts) if chosen_accounts else "TRUE"
        conditions |= dict.fromkeys(("accounts", "budgets"), f"{scope.in_cluster} AND {theirs}")
    return _Plan(conditions)


def _retirement(scope: Scope) -> _Plan:
    """A node leaves when it was last seen, or at `--since`, but never before its last job ends."""
    since = scope.window[0]
    chosen = f"{scope.in_cluster} AND {is_in('node', scope.selection.node)}"
    nodes = scope.engine.rows(f"""
        SELECT cluster, node, greatest(max(worked_at), coalesce({literal(since)}, max(seen_at)),
            CASE WHEN {literal(since)} IS NULL AND count(coalesce(worked_at, seen_at)) = 0
                THEN to_timestamp(0) END) AS retired_at
        FROM (
            SELECT cluster, unnest(nodes) AS node, observed_at AS worked_at FROM jobs
            WHERE state <> 'PENDING'
            UNION ALL BY NAME SELECT cluster, node, observed_at AS seen_at FROM nodes
            UNION ALL BY NAME SELECT cluster, node, started_at AS seen_at FROM node_usage
            UNION ALL BY NAME SELECT cluster, node, coalesce(ended_at, started_at) AS seen_at
            FROM node_events)
        WHERE {chosen} GROUP BY ALL ORDER BY node, cluster""")
    found = [row["node"] for row in nodes]
    if unknown := [name for name in scope.selection.node if name not in found]:
        known = scope.engine.column(f"SELECT node FROM nodes WHERE {scope.in_cluster} ORDER BY 1")
        raise NotFoundError(
            f"There is no node {unknown[0]!r}, so nothing was removed.{_nearest(unknown[0], known)}"
        )
    twice = [name for name in found if found.count(name) > 1]
    if twice and len(scope.selection.cluster) < 2:
        raise ArgumentError(f"Several clusters have a node {twice[0]}. Name one with --cluster.")
    later = f"{chosen} AND started_at >= {literal(since)}" if since else "FALSE"
    return _Plan({"node_events": later, "node_usage": later}, nodes)


def _nearest(name: str, known: list[str]) -> str:
    hint = suggest(name, known) if known else ""
    return f" {hint}" if hint.startswith("Did") else ""


def _retire(change: Transaction, nodes: list[dict[str, Any]]) -> None:
    if not nodes:
        return
    given = change.engine.provide(pa.Table.from_pylist(nodes))
    # A sighting after that time would bring the node back.
    listed = change.engine.keep(f"""
        SELECT known.* REPLACE (it.cluster AS cluster, it.node AS node, it.retired_at AS retired_at,
            CASE WHEN observed_at IS NOT NULL THEN least(observed_at, it.retired_at) END
                AS observed_at, coalesce(_progress, 0) AS _progress)
        FROM {given} it LEFT JOIN {change.rows("nodes")} known USING (cluster, node)""")
    change.delete("nodes", f"(cluster, node) IN (SELECT (cluster, node) FROM {given})")
    change.upsert("nodes", listed)


def _report(store: Store, scope: Scope, plan: _Plan, *, preview: bool) -> Result:
    going = {
        table: scope.engine.value(
            f"SELECT count(*) FROM {table} WHERE {plan.conditions.get(table, 'FALSE')}"
        )
        for table in NOUNS
    }
    if not (plan.retired or any(going.values())):
        require_known(scope, ["cluster"])
        raise NotFoundError("No record lies wholly in that selection, so nothing was removed.")
    retires, removes = ("This retires", "This removes") if preview else ("Retired", "Removed")
    summary = []
    if plan.retired:
        dated = []
        for row in plan.retired:
            left = f" from {display(row['retired_at'], 'plain', '', scope.zone)}"
            dated.append(row["node"] + (left if row["retired_at"].timestamp() else ""))
        summary.append(f"{retires} {some_of(dated)}. Jobs that ran there stay.")
    if any(going.values()):
        summary.append(f"{removes} {rows_of(going)}.")
    if going["jobs"] and "documents/job-model.json" in store.folder.fitted():
        summary.append("The job model goes too. `nodewise train` fits it again.")
    summary.append("`nodewise undo` takes this back.")
    figures = {f"{table}_removed": rows for table, rows in going.items()}
    figures["nodes_retired"] = len(plan.retired)
    return scope.stamp(Result("To remove" if preview else "Removed", summary, figures))


def _as_options(selection: Selection) -> str:
    given = {"since": selection.since, "until": selection.until}
    given |= {name: ",".join(getattr(selection, name)) for name in FILTERS}
    return " ".join(f"--{name.replace('_', '-')} {value}" for name, value in given.items() if value)
