"""When each node counts as capacity, when it was down, and what jobs held of it meanwhile."""

import hashlib
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from nodewise.domain.selection import Selection
from nodewise.domain.sql import literal, seconds
from nodewise.domain.units import DAY_S
from nodewise.marts.ledger import JOB_HOURS
from nodewise.marts.overlaps import by_cell, overlap
from nodewise.marts.recorded import gaps
from nodewise.marts.summary import Summary
from nodewise.query import facts
from nodewise.query.scope import Scope

# `unseen` is the time that is down, or in a gap of the job records.
Kind = Literal["down", "unseen"]

# Further than this outside a cluster's job records, an empty node is unrecorded and not unused.
_GRACE_S = DAY_S
# Slurm lists a node that is not there yet in this state.
_FUTURE = "regexp_matches(upper(coalesce({}, '')), '^FUT(R|URE)')"
_NEVER_S = 2.0**40


def watched_nodes(scope: Scope) -> str:
    """Returns each selected node with the part of the window, in seconds, that it is counted for.

    That starts at its first job, event or inventory record, or with the cluster's records if it
    has none. It ends when the node is retired, or with its last job if it is now in state FUTURE.
    """
    since, until = scope.window
    start, end = seconds("started_at"), seconds("coalesce(ended_at, started_at)")
    events = f"node_events WHERE {scope.in_cluster} AND node IS NOT NULL"
    # A node may have booted long before any job was recorded.
    listed = seconds("first_seen_at")
    listed = f"CASE WHEN {listed} < jobs_from_s THEN jobs_from_s ELSE {listed} END"
    seen = f"coalesce(least({listed}, s.seen_s), jobs_from_s, events_from_s)"
    from_s = f"CASE WHEN {seen} < jobs_from_s - {_GRACE_S} THEN jobs_from_s ELSE {seen} END"
    to_s = f"""CASE WHEN events_to_s > jobs_to_s + {_GRACE_S} THEN jobs_to_s
        ELSE greatest(jobs_to_s, events_to_s) END"""
    left = f"""CASE WHEN {_FUTURE.format("n.state")} THEN coalesce(s.last_s, 0)
        WHEN retired_at IS NOT NULL THEN greatest({seconds("retired_at")}, s.last_s) END"""
    ever = scope.select(Selection(cluster=scope.selection.cluster))
    recorded = JOB_HOURS.query(ever, ("first_start_s", "last_seen_s"), "cluster", "node")
    return f"""
        WITH recorded AS ({recorded}), by_node AS (
            SELECT cluster, node, min(first_start_s) AS seen_s, max(last_seen_s) AS last_s FROM (
                SELECT cluster, node, first_start_s, last_seen_s FROM recorded
                UNION ALL SELECT cluster, node, {start}, NULL FROM {events}) s
            GROUP BY cluster, node
        ), of_jobs AS (
            SELECT cluster, min(first_start_s) AS jobs_from_s, max(last_seen_s) AS jobs_to_s
            FROM recorded GROUP BY cluster
        ), of_events AS (
            SELECT cluster, min({start}) AS events_from_s, max({end}) AS events_to_s
            FROM {events} GROUP BY cluster
        ), watched AS (
            SELECT n.cluster, n.node, gpu_model, gpus, cpus, partitions,
                jobs_from_s IS NOT NULL AS has_jobs, e.cluster IS NOT NULL AS has_events,
                greatest({from_s}, {literal(since and since.timestamp())}) AS from_s,
                least({to_s}, {left}, {literal(until and until.timestamp())}) AS to_s
            FROM {scope.nodes} n
            LEFT JOIN by_node s ON s.cluster = n.cluster AND s.node = n.node
            LEFT JOIN of_jobs j ON j.cluster = n.cluster
            LEFT JOIN of_events e ON e.cluster = n.cluster
            WHERE coalesce(jobs_from_s, events_from_s) IS NOT NULL
        )
        SELECT * FROM watched WHERE to_s > from_s"""


def free_while(scope: Scope, watched: str, kind: Kind) -> str:
    """Returns each watched node's `gpu_hours` and `core_hours` of a kind that no job held."""
    whole = scope.select(Selection(cluster=scope.selection.cluster, **_window(scope)))
    held = held_while(scope, kind).rows(whole, ("cluster", "node", "gpu_hours", "core_hours"))
    return f"""(
        WITH lasted AS (
            SELECT w.cluster, w.node,
                sum(least(s.to_s, w.to_s) - greatest(s.from_s, w.from_s)) / 3600 AS hours
            FROM {watched} w JOIN {scope.engine.provide(_stretches(scope, kind))} s
                ON s.cluster = w.cluster AND s.node = w.node
                AND s.from_s < w.to_s AND s.to_s > w.from_s
            GROUP BY w.cluster, w.node
        ), held AS (
            SELECT cluster, node, sum(gpu_hours) AS gpu_hours, sum(core_hours) AS core_hours
            FROM {held} h GROUP BY cluster, node
        )
        SELECT w.cluster, w.node, gpus * coalesce(hours, 0) - coalesce(gpu_hours, 0) AS gpu_hours,
            cpus * coalesce(hours, 0) - coalesce(core_hours, 0) AS core_hours
        FROM {watched} w LEFT JOIN lasted l ON l.cluster = w.cluster AND l.node = w.node
        LEFT JOIN held h ON h.cluster = w.cluster AND h.node = w.node)"""


def held_while(scope: Scope, kind: Kind) -> Summary:
    """Returns the hours that jobs held on each node in its stretches of a kind."""
    stretches = _stretches(scope, kind)
    # The salts stand for these, so that a new event renews only the files that it touches.
    named = scope.engine.provide(stretches, f"_{kind}_stretches")
    last_s = literal(facts.span(scope.engine)[1].timestamp())
    first_s = literal(facts.span(scope.engine)[0].timestamp())
    cut = f"""SELECT cluster, node, greatest(from_s, {first_s}) AS from_s,
        least(to_s, {last_s}) AS to_s FROM {named} s"""
    cells = scope.engine.kept.get(
        (kind, "cells"),
        lambda: scope.engine.provide(
            scope.engine.table(f"SELECT * FROM {by_cell(f'({cut})', f'({cut})')} c"),
            f"_{kind}_cells",
        ),
    )

    def query(of: Scope) -> str:
        since, until = (literal(bound and bound.timestamp()) for bound in of.window)
        rates = ", ".join(
            f"{unit} * elapsed_s / nullif(end_s - begin_s, 0) / parts AS {unit}"
            for unit in ("gpus", "cpus")
        )
        shared = "(least(j.to_s, d.to_s) - greatest(j.from_s, d.from_s)) / 3600"
        return f"""
            SELECT file_id, j.cluster, j.node, sum(gpus * {shared}) AS gpu_hours,
                sum(cpus * {shared}) AS core_hours
            FROM (SELECT file_id, cluster, grp AS node, greatest(begin_s, {since}) AS from_s,
                      least(end_s, {until}) AS to_s, {rates}
                  FROM {of.slices("node")} j WHERE hours > 0) j
            JOIN {cells} d ON {overlap("j", "d")} GROUP BY file_id, j.cluster, j.node"""

    return Summary(
        f"held-while-{kind}", query, {"cluster": "cluster"}, lambda _: _salts(scope, stretches)
    )


def outages(scope: Scope) -> str:
    """Returns a relation with the times, `from_s` to `to_s`, in which each node was down."""
    return scope.engine.provide(_stretches(scope, "down"))


def _window(scope: Scope) -> dict[str, Any]:
    return dict(zip(("since", "until"), scope.window, strict=True))


def _stretches(scope: Scope, kind: Kind) -> pa.Table:
    """Returns the union of each node's stretches of a kind, as ones that do not overlap."""
    spans = f"""SELECT cluster, node, {seconds("started_at")} AS from_s,
            coalesce({seconds("ended_at")}, {literal(_NEVER_S)}) AS to_s
        FROM node_events WHERE node IS NOT NULL AND (xid IS NULL OR ended_at IS NOT NULL)"""
    if kind == "down":
        spans += f" AND NOT {_FUTURE.format('category')}"
    else:
        for gap in gaps(scope.select(Selection())):
            spans += f""" UNION ALL SELECT cluster, node, {literal(gap.since.timestamp())},
                {literal(gap.until.timestamp())}
                FROM nodes WHERE cluster = {literal(gap.cluster)}"""
    return facts.of_site(
        scope.engine,
        f"""SELECT * FROM (
            SELECT cluster, node, to_s, greatest(from_s, max(to_s) OVER (
                PARTITION BY cluster, node ORDER BY from_s, to_s
                ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)) AS from_s
            FROM ({spans}) e WHERE to_s > from_s) e
        WHERE to_s > from_s ORDER BY cluster, node, from_s""",
    )


def has_unseen_time(scope: Scope) -> bool:
    """Returns whether any time that is not down is left out of the capacity."""
    future = f"SELECT 1 AS found FROM node_events WHERE {_FUTURE.format('category')} LIMIT 1"
    return bool(gaps(scope) or facts.rows_of_site(scope.engine, future))


def _salts(scope: Scope, stretches: pa.Table) -> dict[int, str]:
    """Returns, for each data file, a digest of the stretches that its jobs may overlap."""
    spans: dict[int, list[float]] = {}
    for batch in facts.batches(scope.engine):
        if batch["begin_s"] is not None:
            spans.setdefault(batch["file_id"], []).extend((batch["begin_s"], batch["end_s"]))
    from_s, to_s = (stretches[side].to_numpy() for side in ("from_s", "to_s"))
    names = stretches.select(["cluster", "node"]).to_pylist()
    salts = {}
    for file, sides in spans.items():
        lo, hi = min(sides), max(sides)
        near = np.flatnonzero((from_s < hi) & (to_s > lo)).tolist()
        cut = [(names[it], max(from_s[it], lo), min(to_s[it], hi)) for it in near]
        salts[file] = hashlib.sha256(repr(cut).encode()).hexdigest()[:16]
    return salts
