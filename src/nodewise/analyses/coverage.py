"""What is loaded, what is missing, and how to add it."""

from datetime import datetime
from typing import Any, cast

from nodewise.analyses.schedulers import how_to_get
from nodewise.domain.result import Result, Row, Table
from nodewise.domain.units import count, display, percent
from nodewise.marts.coverage import COVERAGE, KINDS, Kind
from nodewise.query.scope import Scope
from nodewise.sources.scheduler import Need

# A kind of data that covers less than this is worth adding.
_ENOUGH = 0.5
_HANDFUL = 10
_COLUMNS = ("data", "coverage", "gives", "source")
_NO_RECORDS: Row = {
    "cluster": None, "jobs": 0, "users": None, "nodes": 0, "gpus": None, "node_events": 0,
    "first_at": None, "last_at": None,
}  # fmt: skip


def coverage(scope: Scope) -> list[Row]:
    """Returns each kind of data with the share of jobs or nodes that have it, in order of worth."""
    held = _held(scope).values()
    jobs = sum(row["jobs"] for row in held)
    rows = [
        (
            kind.name,
            sum(row[f"{kind.key}_has"] for row in held) / could,
            kind.gives,
            _source(scope, kind),
        )
        for kind in KINDS
        if (could := sum(row[f"{kind.key}_could"] for row in held))
        # A stray GPU job does not make GPU telemetry worth adding.
        and (could >= min(_HANDFUL, jobs / 100) or not kind.applies.startswith("gpus > 0"))
    ]
    for name, relation, gives, source in (
        ("Node inventory", scope.nodes, "capacity and hoarding", how_to_get(scope, "nodes")),
        (
            "Node events",
            "node_events",
            "downtime and fault forecasts",
            how_to_get(scope, "node_events"),
        ),
    ):
        with_data = scope.engine.value(
            f"SELECT count(DISTINCT cluster) FROM {relation} n WHERE {scope.in_cluster}"
        )
        rows.append((name, with_data / max(len(scope.clusters), 1), gives, source))
    return [dict(zip(_COLUMNS, row, strict=True)) for row in rows]


def _source(scope: Scope, kind: Kind) -> str:
    return ", and ".join(dict.fromkeys(how_to_get(scope, cast("Need", it)) for it in kind.needs))


def _held(scope: Scope) -> dict[str, Row]:
    """Returns each cluster's jobs, users and span, and how many jobs have each kind of data."""
    rows = COVERAGE.summarise(scope, COVERAGE.measures, "cluster")
    return {row["cluster"]: row | {"jobs": row["loaded_jobs"]} for row in rows}


def missing(rows: list[Row]) -> list[Row]:
    """Returns the kinds of data in `coverage` that are absent or sparse."""
    return [row for row in rows if row["coverage"] < _ENOUGH]


def _how_to_add(row: Row) -> str:
    """Returns a sentence on what a missing kind of data would give, and where to get it."""
    sparse = f" (known for {percent(row['coverage'])})" if row["coverage"] else ""
    return f"{row['data']}{sparse} would add {row['gives']}: from {row['source']}."


def live_troubles(live: dict[str, dict[str, Any]]) -> list[str]:
    """Returns a sentence on each live source that is failing, or that shows only a part."""
    return [
        *(f"{name} is failing: {it['error']}" for name, it in live.items() if it.get("error")),
        *(it["warning"] for it in live.values() if it.get("warning")),
    ]


def status(
    scope: Scope, loaded: dict[str, str], live: dict[str, dict[str, Any]], clock: datetime
) -> Result:
    """Returns what the workspace holds.

    Args:
        scope: The selection.
        loaded: When each format last changed the data.
        live: The health of each live source.
        clock: The time now, against which a live source's lag is measured.
    """
    clusters = _clusters(scope)
    totals = {key: sum(row[key] for row in clusters) for key in ("jobs", "nodes", "node_events")}
    sources = _sources(loaded, live, clock)
    kinds = coverage(scope) if clusters else []
    summary = ["Nothing is loaded. Load an accounting dump with `nodewise ingest FILE`."]
    if clusters:
        counts = [count(n, key[:-1].replace("_", " ")) for key, n in totals.items() if n]
        held = ", ".join(counts) or "No jobs"
        end = display(scope.data_end, "plain", "", scope.zone)
        summary = [f"{held}." + (f" The data ends at {end} {scope.zone.key}." if scope.now else "")]
    summary += live_troubles(live)
    return Result(
        "What is loaded",
        summary=summary,
        figures={**totals, "clusters": len(clusters), "data_end_at": scope.data_end},
        tables={
            "clusters": Table.of(
                "Clusters",
                clusters,
                list(_NO_RECORDS),
                shown=tuple(key for key in _NO_RECORDS if totals.get(key) != 0),
            ),
            "coverage": Table.of("Coverage", kinds, _COLUMNS, shown=_COLUMNS[:3]),
            "sources": Table.of(
                "Sources",
                sources,
                ("source", "loaded_at", "read_to_at", "lag_s", "error"),
                shown=("source", "loaded_at", *(("read_to_at", "lag_s") if live else ())),
            ),
        },
        notes=[_how_to_add(row) for row in missing(kinds)],
        brief_tables=("clusters", "sources"),
        labels={"first_at": "From", "last_at": "To", "lag_s": "Behind by"},
    )


def _clusters(scope: Scope) -> list[Row]:
    def by_cluster(columns: str, relation: str) -> dict[str, Row]:
        query = f"SELECT cluster, {columns} FROM {relation} r GROUP BY cluster"
        return {row["cluster"]: row for row in scope.engine.rows(query)}

    jobs = _held(scope)
    nodes = by_cluster(
        "count(*) AS nodes, sum(gpus) AS gpus",
        f"(SELECT * FROM {scope.nodes} n WHERE retired_at IS NULL)",
    )
    events = by_cluster(
        """count(node) AS node_events, min(started_at) AS first_at,
        max(coalesce(ended_at, started_at)) AS last_at""",
        "node_events",
    )
    rows = [
        _NO_RECORDS
        | {"cluster": name}
        | events.get(name, {})
        | nodes.get(name, {})
        | jobs.get(name, {})
        for name in scope.clusters
    ]
    return [row | {"users": row["users"] or None} for row in rows]


def _sources(loaded: dict[str, str], live: dict[str, dict[str, Any]], clock: datetime) -> list[Row]:
    def moment(text: str | None) -> datetime | None:
        return datetime.fromisoformat(text) if text else None

    rows = []
    for name in sorted(loaded.keys() | live.keys()):
        health = live.get(name, {})
        read_to = moment(health.get("read_to"))
        rows.append(
            {
                "source": name,
                "loaded_at": moment(health.get("succeeded_at") or loaded.get(name)),
                "read_to_at": read_to,
                "lag_s": max((clock - read_to).total_seconds(), 0) if read_to else None,
                "error": health.get("error"),
            }
        )
    return rows
