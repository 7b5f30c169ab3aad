"""Facts about all the data that most questions need, from one small summary."""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

from nodewise.domain.sql import literal, seconds
from nodewise.domain.times import horizon
from nodewise.domain.units import DAY_S
from nodewise.query.engine import Engine
from nodewise.query.summaries import of_every_file

Rows = list[dict[str, Any]]
# The time that an attempt covers: its run or, if it never started, its wait.
BEGIN = "coalesce(started_at, submitted_at, ended_at)"
END = f"CASE WHEN {BEGIN} IS NOT NULL THEN greatest({BEGIN}, coalesce(ended_at, observed_at)) END"


# What `any_job` can tell.
_TRAITS = {
    # Often only the jobs that never started lack a model, and they have no nodes to tell it by.
    "unnamed_on_nodes": "gpu_model IS NULL AND coalesce(gpus, 1) > 0 AND nodes IS NOT NULL",
    "untimed": "elapsed_s IS NULL",
    "undated": f"{BEGIN} IS NULL",
    "unsubmitted": "submitted_at IS NULL",
    "queued": "started_at > submitted_at OR started_at >= eligible_at",
    "submit_assumed": "array_contains(assumed, 'submitted_at')",
    "metered": "energy_j > 0",
    "with_vram": "gpu_mem_peak_bytes IS NOT NULL",
}
_FACTS = {
    **{name: f"bool_or(coalesce({test}, FALSE))" for name, test in _TRAITS.items()},
    "begin_s": seconds(f"min({BEGIN})"),
    "end_s": seconds(f"max({END})"),
    "first_submitted_at": "min(submitted_at)",
    "last_submitted_at": "max(submitted_at)",
    "first_ended_at": "min(coalesce(ended_at, observed_at))",
    "observed_at": "max(observed_at)",
}


def remembered(engine: Engine, sql: str) -> Rows:
    """Returns the rows of a small query that reads only stored tables."""
    return list(engine.once(sql, lambda: engine.table(sql)).to_pylist())


def of_site(engine: Engine, sql: str) -> pa.Table:
    """Is `remembered` for all viewers at once. Of jobs, it may read only `every_job`."""
    key = sql.replace(f"FROM {engine.every_job}", "FROM jobs")
    return engine.once_for_site(key, lambda: engine.table(sql))


def rows_of_site(engine: Engine, sql: str) -> Rows:
    """Returns the same as rows."""
    return list(of_site(engine, sql).to_pylist())


def batches(engine: Engine) -> Rows:
    """Returns `_FACTS` by `file_id`, `cluster`, `gpu_key` and about a month of submissions."""

    def query(jobs: str) -> str:
        return f"""
            SELECT file_id, cluster, coalesce(gpus_by_model, gpu_model) AS gpu_key,
                floor({seconds("submitted_at")} / {30 * DAY_S}) AS spell,
                {", ".join(f"{sql} AS {name}" for name, sql in _FACTS.items())}
            FROM {jobs} j GROUP BY 1, 2, 3, 4"""

    return engine.once_for_site(
        "batches",
        lambda: engine.rows(
            f"SELECT * FROM {of_every_file(engine, 'files', query)} f ORDER BY 2, 3, 4, 1"
        ),
    )


def any_job(engine: Engine, trait: str) -> bool:
    """Returns whether anyone's job has one of `_TRAITS`."""
    return any(batch[trait] for batch in batches(engine))


def holdings(engine: Engine) -> Rows:
    """Returns each `cluster` with each `gpu_key` in it, and the table that is the `source`."""
    held = dict.fromkeys((batch["cluster"], batch["gpu_key"]) for batch in batches(engine))
    others = """SELECT DISTINCT 'nodes' AS source, cluster, gpu_model AS gpu_key FROM nodes
        UNION ALL SELECT DISTINCT 'node_events', cluster, NULL FROM node_events"""
    return [
        *({"source": "jobs", "cluster": cluster, "gpu_key": key} for cluster, key in held),
        *rows_of_site(engine, others),
    ]


def ends(engine: Engine) -> Rows:
    """Returns moments that each `cluster`'s jobs and events reach, the last one among them."""
    # Loads reject what is dated in the future, but an older workspace may hold it.
    past, moment = f"< {literal(horizon())}", "coalesce(ended_at, started_at)"
    query = f"""SELECT cluster, max({moment}) AS moment FROM node_events
        WHERE node IS NOT NULL AND {moment} {past} GROUP BY cluster"""
    seen = [{"cluster": it["cluster"], "moment": it["observed_at"]} for it in batches(engine)]
    if any(row["moment"] and row["moment"] >= horizon() for row in seen):
        seen = []
        query += f""" UNION ALL SELECT cluster, max(observed_at) FROM {engine.every_job}
            WHERE observed_at {past} GROUP BY cluster"""
    return [*seen, *rows_of_site(engine, query)]


def span(engine: Engine) -> tuple[datetime, datetime]:
    """Returns the first and the last moment that any job covers."""
    sides = [it[side] for it in batches(engine) for side in ("begin_s", "end_s")]
    known = [side for side in sides if side is not None] or [0]
    return datetime.fromtimestamp(min(known), UTC), datetime.fromtimestamp(max(known), UTC)


def inventory(engine: Engine) -> str:
    """Returns a constant table with what each node holds, which a summary may read."""
    columns = "cluster, node, gpu_model, gpus, cpus, mem_bytes, gpu_mem_bytes"
    return engine.constant(of_site(engine, f"SELECT {columns} FROM nodes ORDER BY cluster, node"))


def described_clusters(engine: Engine) -> set[str]:
    """Returns the clusters whose inventory names a GPU model."""
    held = holdings(engine)
    return {row["cluster"] for row in held if row["source"] == "nodes" and row["gpu_key"]}


def can_infer_models(engine: Engine) -> bool:
    """Returns whether the inventory may know a GPU model that a job lacks."""
    lacking = {batch["cluster"] for batch in batches(engine) if batch["unnamed_on_nodes"]}
    return bool(lacking & described_clusters(engine))


def submitted_between(engine: Engine, since: datetime | None, until: datetime | None) -> str:
    """Returns a condition that every job in a window meets, and by which files can be skipped.

    The exact test reads four columns, so a file's statistics cannot decide it.
    """
    near = [batch for batch in batches(engine) if touches(batch, since, until)]
    if any(batch["unsubmitted"] for batch in near):
        return "TRUE"
    first = min((batch["first_submitted_at"] for batch in near), default=None)
    last = max((batch["last_submitted_at"] for batch in near), default=None)
    return f"submitted_at BETWEEN {literal(first)} AND {literal(last)}" if near else "FALSE"


def spells(engine: Engine, files: Collection[int]) -> list[set[int]]:
    """Returns some data files in order of submission, those that overlap in it together."""
    spans: dict[int, list[datetime]] = {}
    for batch in batches(engine):
        if batch["file_id"] in files and batch["first_submitted_at"]:
            sides = batch["first_submitted_at"], batch["last_submitted_at"]
            spans.setdefault(batch["file_id"], []).extend(sides)
    found: list[set[int]] = []
    reached = None
    for first, last, file in sorted((min(at), max(at), file) for file, at in spans.items()):
        if reached is None or first > reached:
            found.append(set())
        found[-1].add(file)
        reached = max(last, reached or last)
    return found


def touches(batch: dict[str, Any], since: datetime | None, until: datetime | None) -> bool:
    """Returns whether a window may hold any of a batch's jobs."""
    if batch["begin_s"] is None:
        return not (since or until)
    is_before = since and batch["end_s"] < since.timestamp()
    return not (is_before or (until and batch["begin_s"] >= until.timestamp()))


def lies_within(batch: dict[str, Any], since: datetime | None, until: datetime | None) -> bool:
    """Returns whether a window holds all of a batch's jobs, from submission to end."""
    if batch["undated"]:
        return not (since or until)
    moments = [batch["begin_s"], batch["end_s"]]
    moments += [
        at.timestamp() for side in ("first", "last") if (at := batch[f"{side}_submitted_at"])
    ]
    is_early = since and min(moments) < since.timestamp()
    return not (is_early or (until and max(moments) >= until.timestamp()))
