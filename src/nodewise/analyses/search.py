"""Which nodes, users, accounts and jobs go by a name? And what can a filter choose from?"""

from datetime import UTC, datetime

from nodewise.domain.result import Result, Row, Table
from nodewise.domain.sql import literal
from nodewise.domain.units import count
from nodewise.marts.per_job import divisible
from nodewise.query.facts import batches
from nodewise.query.scope import Scope

_MATCH_COLUMNS = ("kind", "name", "cluster", "detail")
_MOST_CHOICES = 1000


def search(scope: Scope, text: str, each: int) -> Result:
    """Returns up to `each` matches of each kind: whole names first, then those that start so."""
    wanted = literal(text.strip().lower())

    def found(column: str) -> str:
        return f"instr(lower({column}), {wanted}) > 0"

    def closeness(column: str) -> str:
        return f"""CASE WHEN lower({column}) = {wanted} THEN 0
            WHEN instr(lower({column}), {wanted}) = 1 THEN 1 ELSE 2 END"""

    on_jobs = found("array_to_string(nodes, ' ')")
    queries = {
        "node": f"""
            SELECT node AS name, cluster, max(gpu_model) AS detail FROM (
                SELECT cluster, node, gpu_model FROM nodes
                UNION SELECT cluster, node, NULL AS gpu_model FROM node_events
                UNION SELECT cluster, unnest(nodes) AS node, NULL AS gpu_model
                    FROM jobs WHERE {on_jobs}) n
            WHERE {found("node")} GROUP BY node, cluster
            ORDER BY {closeness("node")}, node, cluster""",
        **{
            kind: f"""
                SELECT {column} AS name, count(*) AS jobs FROM jobs WHERE {found(column)}
                GROUP BY {column} ORDER BY {closeness(column)}, jobs DESC, {column}"""
            for kind, column in (("user", "user_name"), ("account", "account"))
        },
        "job": f"""
            SELECT job_id AS name, cluster, concat_ws(', ', job_name, user_name, state) AS detail
            FROM jobs WHERE instr(lower(job_id), {wanted}) = 1 OR job_id_raw = {wanted}
                OR {found("job_name")}
            ORDER BY {closeness("job_id")}, coalesce(submitted_at, started_at) DESC NULLS LAST,
                job_id, cluster""",
    }
    matches: dict[tuple[str, str, str | None], Row] = {}
    for kind, query in queries.items() if text.strip() else ():
        for row in scope.engine.rows(f"{query} LIMIT {each}"):
            described = {"detail": count(row["jobs"], "job")} if "jobs" in row else {}
            # A requeued job has several rows, of which the latest comes first.
            key = (kind, row["name"], row.get("cluster"))
            matches.setdefault(key, {"kind": kind, **row, **described})
    return Result(
        "Search",
        summary=[] if matches else ["Nothing goes by that name."],
        figures={"matches": len(matches)},
        tables={"matches": Table.of("Matches", list(matches.values()), _MATCH_COLUMNS)},
    )


def choices(scope: Scope) -> Result:
    """Returns the span of the data and each filter's values, those with the most jobs first."""
    columns = {
        "partition": "partition_name",
        "account": "account",
        "user": "user_name",
    }
    values = {
        "cluster": scope.clusters,
        "gpu_model": sorted({model for mix in scope.gpu_keys.values() for model in mix}),
        **{
            name: scope.engine.column(f"""
                SELECT {column} FROM jobs WHERE {column} IS NOT NULL
                GROUP BY {column} ORDER BY count(*) DESC, {column} LIMIT {_MOST_CHOICES}""")
            for name, column in columns.items()
        },
        "behind": sorted(divisible()),
    }
    starts = [
        scope.engine.value("SELECT min(started_at) FROM node_events WHERE node IS NOT NULL"),
        *(batch["first_submitted_at"] for batch in batches(scope.engine)),
        *(
            datetime.fromtimestamp(batch["begin_s"], UTC)
            for batch in batches(scope.engine)
            if batch["unsubmitted"] and batch["begin_s"] is not None
        ),
    ]
    start = min(filter(None, starts), default=None)
    rows = [{"filter": name, "value": value} for name, held in values.items() for value in held]
    return Result(
        "What a filter can choose",
        figures={"data_start_at": start, "data_end_at": scope.data_end},
        tables={"choices": Table.of("Choices", rows, ("filter", "value"))},
    )
