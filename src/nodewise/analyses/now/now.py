"""Where the GPUs are now, which nodes are out of service, and why jobs wait."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import timedelta

import pyarrow as pa

from nodewise.analyses.now.capacity import USES, Node, capacity, running_jobs
from nodewise.analyses.now.pending import ALIKE, jobs_seen_at, pending, waits_of
from nodewise.analyses.now.reasons import UNKNOWN
from nodewise.analyses.requests.offer import offer_of
from nodewise.analyses.schedulers import how_to_get
from nodewise.domain.errors import require_choice
from nodewise.domain.result import Result, Row, Table
from nodewise.domain.selection import Selection
from nodewise.domain.sql import is_in, literal
from nodewise.domain.units import count, display, number
from nodewise.query.scope import Scope

_WORDS = {
    "busy": "busy", "idle": "allocated but idle", "unmeasured": "allocated and unmeasured",
    "free": "free", "stranded": "stranded", "out_of_service": "out of service",
}  # fmt: skip
_GONE_QUIET = timedelta(days=1)
_JOB = ("job_id", "user_name", "submitted_at", "why", "cluster")
_NAMED = 3


def now(scope: Scope, users: Sequence[str] = (), *, with_reasons: bool = True) -> Result:
    """Returns the latest picture of the selected clusters and partitions.

    It counts everyone's jobs, and lists only those of `users`, if any are named.
    """
    engine, wanted = scope.engine, set(scope.selection.partition)
    clusters = sorted({*scope.clusters, *engine.column(_queued_clusters(scope))})
    for name in set(scope.selection.cluster).difference(clusters):
        require_choice("cluster", name, scope.select(Selection()).clusters)
    every = {cluster: capacity(engine, cluster) for cluster in clusters}
    queues = {cluster: pending(engine, cluster) for cluster in clusters}
    seen = {
        name: every[name].seen_at or engine.value(f"SELECT max(observed_at) FROM {queue} q")
        for name, queue in queues.items()
    }
    latest = max(filter(None, seen.values()), default=None)
    quiet = [name for name, at in seen.items() if latest and at and at < latest - _GONE_QUIET]
    clusters = [name for name in clusters if name not in quiet]
    seen_at = min(filter(None, (seen[name] for name in clusters)), default=None)
    known = {name for cluster in clusters for name in offer_of(scope, cluster).partition_names}
    for name in wanted if known else ():
        require_choice("partition", name, sorted(known))
    nodes = [
        node
        for cluster in clusters
        for node in every[cluster].nodes
        if not wanted or wanted.intersection(node.row["partitions"] or ())
    ]
    amount = "gpus" if any(node.row["gpus"] for node in nodes) or not nodes else "cpus"
    unit, noun = ("gpus", "GPU") if amount == "gpus" else ("cores", "core")
    pools = _pools(nodes, amount, unit)
    keys = [unit, *(f"{use}_{unit}" for use in USES)]
    figures: Row = {key: round(sum(p[key] for p in pools), 6) if pools else None for key in keys}
    listed = is_in("user_name", users) if users else "TRUE"
    by_reason, stuck = _queue(scope, {name: queues[name] for name in clusters}, listed)
    out = [_place(node) | node.outage for node in nodes if node.outage]
    figures |= {
        "out_of_service_nodes": len(out) if nodes else None,
        "pending_jobs": sum(row["jobs"] for row in by_reason),
        "never_starting_jobs": sum(row["jobs"] for row in by_reason if row["never_starts"]),
        "seen_at": seen_at,
    }
    stranded = [
        _place(node) | {f"stranded_{unit}": left, "lacks": node.lacks}
        for node in nodes
        if (left := node.uses(amount)["stranded"])
    ]
    of_outage = ["node", "state", "since_at", *["reason"] * with_reasons]
    several = ("cluster",) * (len(clusters) > 1)
    tables = {
        "capacity": Table.of(
            f"{noun[0].upper()}{noun[1:]}s",
            pools,
            ["cluster", "gpu_model", *keys],
            shown=(*several, "gpu_model", *(k for k in keys if figures[k] or "free" in k)),
            detail=len(pools) < 2,
        ),
        "queue": Table.of(
            "The queue",
            by_reason,
            ["why", "jobs", "oldest_at", "never_starts", "codes"],
            shown=("jobs", "why", "never_starts", "oldest_at"),
        ),
        "out_of_service": Table.of(
            "Nodes out of service", out, [*of_outage, "cluster"], shown=(*of_outage, *several)
        ),
        "never_starting": Table.of(
            "Jobs that can never start", stuck, _JOB, shown=(*_JOB[:-1], *several), detail=True
        ),
        "stranded": Table.of(
            "Stranded", stranded, ["node", f"stranded_{unit}", "lacks", "cluster"], detail=True
        ),
        "idle": _idle_jobs(scope, clusters, listed, nodes),
    }
    when = display(seen_at, "plain", "", scope.zone) if seen_at else "an unknown time"
    summary = [
        _capacity_sentence(scope, figures, unit, noun, when),
        *_queue_sentences(figures, stuck),
    ]
    if stranded:
        named = ", ".join(f"{row['node']} ({row['lacks']})" for row in stranded[:_NAMED])
        more = f" and {len(stranded) - _NAMED:,} more" * (len(stranded) > _NAMED)
        summary.append(f"Stranded {noun}s are free, but their node has run out: {named}{more}.")
    notes = [f"{name} is left out: its records end over a day earlier." for name in quiet]
    if figures.get("unmeasured_gpus"):
        notes.append("Unmeasured GPUs may be busy or idle. `nodewise sync` with Prometheus tells.")
    if nodes and any(every[name].is_from_jobs for name in clusters):
        notes.append("The list of nodes is older, so running jobs and node events stand in for it.")
    if any(row["why"] == _capital(UNKNOWN.words) for row in by_reason):
        notes.append("`nodewise sync` reads why each job waits.")
    labels = {f"{use}_{unit}": _capital(use.replace("_", " ")) for use in USES}
    labels |= {unit: "Owned", "oldest_at": "Oldest since", "lacks": "Has run out of"}
    return Result(
        "Now",
        summary=summary,
        figures=figures,
        tables=tables,
        notes=notes,
        labels=labels | {"idle_s": "For"},
    )


def _queued_clusters(scope: Scope) -> str:
    return f"SELECT DISTINCT cluster FROM {scope.engine.every_pending} q WHERE {scope.in_cluster}"


def _place(node: Node) -> Row:
    return {"node": node.row["node"], "cluster": node.row["cluster"]}


def _capital(words: str) -> str:
    return words[:1].upper() + words[1:]


def _pools(nodes: Sequence[Node], amount: str, unit: str) -> list[Row]:
    pools: dict[tuple[str, str | None], Counter[str]] = defaultdict(Counter)
    for node in nodes:
        if node.row[amount]:
            uses = node.uses(amount)
            pool = pools[node.row["cluster"], node.row["gpu_model"]]
            pool.update({f"{use}_{unit}": n for use, n in uses.items()})
            pool.update({unit: sum(uses.values())})
    rows = [
        {"cluster": cluster, "gpu_model": model, **{k: float(round(n, 6)) for k, n in pool.items()}}
        for (cluster, model), pool in pools.items()
    ]
    return sorted(rows, key=lambda row: -row[unit])


def _queue(scope: Scope, queues: dict[str, str], listed: str) -> tuple[list[Row], list[Row]]:
    """Returns the queue by reason, and those of the `listed` jobs that can never start."""
    groups: dict[str, list[Row]] = defaultdict(list)
    stuck: list[Row] = []
    for cluster, queue in queues.items():
        offer = offer_of(scope, cluster)
        parts = [
            f"array_contains(string_split(partition_name, ','), {literal(name)})"
            for name in scope.selection.partition
        ]
        chosen = scope.engine.keep(f"""SELECT *, dense_rank() OVER (ORDER BY {ALIKE}) AS kind
            FROM {queue} q WHERE {" OR ".join(parts) or "TRUE"}""")
        final: dict[int, str] = {}
        kinds = scope.engine.rows(f"""
            SELECT kind, {ALIKE}, CAST(sum(coalesce(range_tasks, 1)) AS BIGINT) AS jobs,
                min(submitted_at) AS oldest_at FROM {chosen} q GROUP BY kind, {ALIKE}""")
        for alike, wait in zip(kinds, waits_of(offer, kinds), strict=True):
            reason = wait.reason
            groups[reason.words].append(alike | {"never_starts": reason.is_final})
            final |= {alike["kind"]: _capital(reason.words)} if reason.is_final else {}
        if final:
            whys = scope.engine.provide(pa.table({"kind": [*final], "why": [*final.values()]}))
            stuck += scope.engine.rows(f"""
                SELECT {", ".join(_JOB)} FROM {chosen} q JOIN {whys} w USING (kind)
                WHERE {listed} ORDER BY submitted_at, job_id""")
    by_reason = [
        {
            "why": _capital(words),
            "jobs": sum(row["jobs"] for row in rows),
            "oldest_at": min(filter(None, (row["oldest_at"] for row in rows)), default=None),
            "never_starts": rows[0]["never_starts"],
            "codes": sorted({row["reason"] for row in rows if row["reason"]}),
        }
        for words, rows in groups.items()
    ]
    return sorted(by_reason, key=lambda row: (-row["jobs"], row["why"])), stuck


def _idle_jobs(scope: Scope, clusters: list[str], listed: str, nodes: Sequence[Node]) -> Table:
    engine, rows = scope.engine, []
    shown = {(node.row["cluster"], node.row["node"]) for node in nodes}
    for cluster in clusters:
        if end := jobs_seen_at(engine, cluster):
            jobs = running_jobs(engine, "jobs", f"cluster = {literal(cluster)}", end)
            found = engine.rows(f"""SELECT *, gpus AS idle_gpus FROM {jobs} j
                WHERE is_idle AND gpus > 0 AND {listed} ORDER BY gpus DESC, job_id""")
            rows += [j for j in found if any((cluster, n) in shown for n in j["nodes"] or ())]
    columns = ("job_id", "user_name", "idle_gpus", "idle_s", "nodes", "cluster")
    return Table.of("Jobs with idle GPUs", rows, columns, shown=columns[:-1], detail=True)


def _capacity_sentence(scope: Scope, figures: Row, unit: str, noun: str, when: str) -> str:
    if figures[unit] is None:
        return (
            f"At {when}, what is free is unknown, as no nodes are loaded: run `nodewise sync`, or "
            f"ingest the output of {how_to_get(scope, 'nodes')}."
        )
    words = _WORDS | ({} if unit == "gpus" else {"unmeasured": "allocated"})
    parts = [
        f"{number(amount)} {words[use]}"
        for use in USES
        if (amount := figures[f"{use}_{unit}"]) or use == "free"
    ]
    return f"At {when}, of {count(figures[unit], noun)}: {', '.join(parts)}."


def _queue_sentences(figures: Row, stuck: list[Row]) -> list[str]:
    waiting, never = figures["pending_jobs"], figures["never_starting_jobs"]
    if not waiting:
        is_seen = figures["out_of_service_nodes"] is not None
        return ["No job is waiting." if is_seen else "No waiting job is on record."]
    said = f"{count(waiting, 'job')} {'is' if waiting == 1 else 'are'} waiting."
    if never:
        named = ", ".join(job["job_id"] for job in stuck[:_NAMED])
        more = ", and more in the table never_starting" * (len(stuck) > _NAMED)
        said += f" {never:,} can never start{f': {named}{more}' if named else ''}."
    return [f"{said} `nodewise job ID` says what would let one start."]
