"""Pods and nodes, as `kubectl get -o json` and the API server print them."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import pyarrow as pa

from nodewise.domain import states
from nodewise.domain.errors import InputError
from nodewise.domain.result import Row
from nodewise.domain.sql import is_in, literal
from nodewise.domain.times import horizon
from nodewise.domain.units import count
from nodewise.sources.base import InputFile, Intake, ReadOptions, Source
from nodewise.sources.files.json_items import entries
from nodewise.sources.kubernetes import nodes
from nodewise.sources.kubernetes.pods import POD_TYPES, id_of, last_sign, pod_row
from nodewise.sources.kubernetes.resources import MISSHAPEN, UnreadableError
from nodewise.sources.raw import arrow_rows, held, provided, require_text

# On a node, where no user can set it.
CLUSTER_LABEL = "nodewise/cluster"
DELETED_NOTE = "Each is DELETED, with no known outcome, and counts until it was last seen."
_ITEMS = re.compile(r'"items"\s*:\s*\[')
# A pod's volumes have items too.
_ITEMS_OR_SPEC = re.compile(rb'"(items|spec)"\s*:')
_SIGNS = re.compile(rb'"kind"\s*:\s*"(Pod|Node|PodList|NodeList|List)"|"creationTimestamp"\s*:')
_ROWS_PER_BATCH = 20_000
_OF_NODES = "/"
_SHARE_TYPES = {
    "node": pa.string(), "devices": pa.string(), "gpus": pa.float64(), "gpu_model": pa.string(),
    "is_guess": pa.bool_(),
}  # fmt: skip


@dataclass
class Snapshot:
    """What one file, or one sync, shows of a cluster. It keeps rows, and never an object.

    Attributes:
        seen_at: The latest time in it, until its reader knows better.
        parts: Its namespaces, and whether it has nodes.
        listed_at: The latest time in it, if it is a list of nodes and pods with no bad object.
    """

    file: InputFile
    user_labels: Sequence[str]
    seen_at: datetime | None = None
    listed_at: datetime | None = None
    parts: set[str] = field(default_factory=set)
    clusters: set[str] = field(default_factory=set)
    nodes: list[Row] = field(default_factory=list)
    rejects: list[Row] = field(default_factory=list)
    others: Counter[str] = field(default_factory=Counter)
    _batches: list[pa.Table] = field(default_factory=list)
    _pods: list[Row] = field(default_factory=list)

    def take(self, item: Any, line: int | None = None) -> None:
        """Reads an object, or an event of a watch."""
        name = "an object"
        try:
            is_gone = item.get("type") == "DELETED"
            item = item.get("object", item)
            kind = item.get("kind") or ("Node" if "capacity" in item.get("status", ()) else "Pod")
            if kind not in ("Pod", "Node"):
                self.others[kind if kind.isalpha() else "object"] += 1
                return
            name = id_of(item) if kind == "Pod" else name
            if (seen_at := last_sign(item)) and seen_at >= horizon():
                raise UnreadableError("it is dated in the future")
            if kind == "Pod":
                self._add(pod_row(item, self.user_labels, is_gone=is_gone) | {"_line": line})
            else:
                self.nodes.append(nodes.node_row(item) | {"_line": line})
                if label := (item["metadata"].get("labels") or {}).get(CLUSTER_LABEL):
                    self.clusters.add(str(label))
        except UnreadableError as error:
            self.reject(line, str(error), name)
        except MISSHAPEN:
            self.reject(line, "it is not a pod or a node as Kubernetes writes one", name)
        else:
            self.parts.add(name.partition("/")[0] if kind == "Pod" else _OF_NODES)
            self.seen_at = max(filter(None, (self.seen_at, seen_at)), default=None)

    def reject(self, line: int | None, problem: str, name: str = "an object") -> None:
        """Its name is saved in place of its line, which may hold an environment."""
        self.rejects.append({"_line": line, "_problem": problem, "_text": name})

    def pods(self) -> pa.Table:
        """Returns its pods."""
        return pa.concat_tables([*self._batches, arrow_rows(self._pods, POD_TYPES)])

    def _add(self, pod: Row) -> None:
        self._pods.append(pod)
        if len(self._pods) == _ROWS_PER_BATCH:
            self._batches.append(arrow_rows(self._pods, POD_TYPES))
            self._pods = []


class Handover:
    """Gives an intake the snapshots of one cluster, the oldest first."""

    def __init__(self, intake: Intake, cluster: str | None) -> None:
        self._intake, self._cluster = intake, f"CAST({literal(cluster)} AS VARCHAR) AS cluster"
        self._here = f"coalesce(cluster = {literal(cluster or intake.options.cluster)}, TRUE)"
        self._is_named = bool(cluster or intake.options.cluster)
        self._nodes = {row["node"]: row for row in self._rows("nodes", "gres IS NOT NULL")}
        outages = self._rows("node_events", "ended_at IS NULL AND category IN ('DOWN', 'DRAIN')")
        self.outages = {(row["node"], row["category"]): row for row in outages}

    def add_nodes(self, seen: Snapshot) -> None:
        """Adds a snapshot's nodes, and the outages that they begin or end."""
        if not (seen.nodes and seen.seen_at):
            self._add("nodes", seen, seen.nodes, nodes.NODE_TYPES)
            return
        rows = [row | {"observed_at": seen.seen_at} for row in seen.nodes]
        self._add("nodes", seen, rows, nodes.NODE_TYPES)
        self.add_outages(seen, nodes.outage_rows(rows, self.outages, seen.seen_at))
        self._nodes |= {row["node"]: row for row in rows if row["gres"] is not None}

    def add_outages(self, seen: Snapshot, events: Sequence[Row]) -> None:
        """Adds node events."""
        self._add("node_events", seen, events, nodes.EVENT_TYPES)

    def add_pods(self, seen: Snapshot, *, with_queue: bool) -> None:
        """Adds a snapshot's pods and its bad objects, and those that wait as the whole queue."""
        intake, file, now = self._intake, seen.file, literal(seen.seen_at)
        with provided(intake, arrow_rows(seen.rejects, {"_text": pa.string()})) as rejects:
            intake.reject(file, f"FROM {rejects}")
        for kind, objects in seen.others.items():
            intake.note(file, f"Passed over {count(objects, kind)}: only pods and nodes are read.")
        with provided(intake, seen.pods()) as pods:
            if seen.parts - {_OF_NODES}:
                self._add_jobs(seen, pods)
            if with_queue:
                intake.add(
                    "queue",
                    file,
                    f"""SELECT {self._cluster}, job_id, job_id_raw, user_name, account, qos,
                        partition_name, constraints, request, reason, submitted_at, _text,
                        FALSE AS in_reservation, {now} AS observed_at
                    FROM {pods} WHERE state = 'PENDING' AND job_id_raw NOT IN (
                        SELECT job_id_raw FROM {pods} WHERE state <> 'PENDING' AND job_id_raw <> '')
                    """,
                )

    def end_gone(self, seen: Snapshot) -> None:
        """Ends the pods that a list shows to have gone, and those whose name a later pod has."""
        intake, spaces = self._intake, sorted(seen.parts - {_OF_NODES})
        known, is_open = intake.known("jobs"), is_in("state", (*states.WAITING, *states.ACTIVE))
        # A list is of one namespace, or of all.
        is_covered = is_in("split_part(job_id, '/', 1)", spaces) if len(spaces) < 2 else "TRUE"
        with provided(intake, seen.pods()) as pods:
            # Where no cluster is named, only a pod in common shows which it is.
            here = f"""{self._here} AND (cluster IS NULL OR {self._is_named} OR cluster IN (
                SELECT cluster FROM {known} WHERE job_id_raw IN (SELECT job_id_raw FROM {pods})))"""
            gone = f"""
                WITH pod AS (
                    SELECT job_id_raw, submitted_at, max(cluster) AS cluster,
                        max(job_id) AS job_id, max(started_at) AS started_at,
                        max(observed_at) AS ended_at, bool_and({is_open}) AS is_open
                    FROM {known} WHERE {here} GROUP BY job_id_raw, submitted_at)
                SELECT cluster, job_id_raw, submitted_at, started_at, ended_at, 'DELETED' AS state
                FROM pod QUALIFY is_open AND job_id_raw <> job_id AND (
                    submitted_at < max(submitted_at) OVER (PARTITION BY job_id)
                    OR {is_covered} AND ended_at < {literal(seen.listed_at)}
                        AND job_id NOT IN (SELECT job_id FROM {pods})
                        AND job_id_raw NOT IN (SELECT coalesce(job_id_raw, '') FROM {pods}))"""
            with held(intake, gone) as rows:
                if found := len(intake.db.sql(f"FROM {rows}")):
                    intake.add("jobs", seen.file, f"FROM {rows}")
                    intake.note(seen.file, f"{count(found, 'pod')} went unseen. {DELETED_NOTE}")

    def _add_jobs(self, seen: Snapshot, pods: str) -> None:
        intake = self._intake
        asked = intake.db.sql(f"SELECT DISTINCT node, devices FROM {pods} WHERE devices <> ''")
        shares = [self._share(node, devices) for node, devices in asked.fetchall()]
        if any(row["is_guess"] for row in shares):
            intake.note(
                seen.file,
                "Some pods' nodes are unknown, so each of their GPUs is taken to be a whole one. "
                "Load both at once: `kubectl get nodes,pods -A -o json`.",
            )
        # A node's GPUs may have been cut otherwise since a pod was first read.
        settled = f"""SELECT job_id_raw, max(gpus) AS held, max(gpu_model) AS model
            FROM {intake.known("jobs")} WHERE started_at >= (SELECT min(started_at) FROM {pods})
                AND gpu_model IS NOT NULL AND list_contains(assumed, 'gpus') IS NOT TRUE
            GROUP BY ALL"""
        shown = pa.Table.from_pylist(shares, pa.schema(_SHARE_TYPES))
        with provided(intake, shown) as shared, held(intake, settled) as before:
            intake.add(
                "jobs",
                seen.file,
                f"""SELECT {self._cluster}, pod.* EXCLUDE (node, devices, reason, request,
                        steady_since, step_exit_code),
                    -- A container that has since run for a day is no longer failing.
                    CASE WHEN ended_at IS NULL
                        AND steady_since + INTERVAL 1 DAY < {literal(seen.seen_at)}
                        THEN 0 ELSE step_exit_code END AS step_exit_code,
                    CASE WHEN pod.node IS NOT NULL THEN [pod.node] END AS nodes, 1 AS node_count,
                    coalesce(held, gpus) AS gpus, coalesce(model, gpu_model) AS gpu_model,
                    cpus AS cpus_requested, mem_bytes AS mem_requested_bytes,
                    coalesce(held, gpus) AS gpus_requested,
                    CASE WHEN is_guess AND held IS NULL THEN ['gpus'] END AS assumed,
                    CASE WHEN ended_at IS NULL THEN {literal(seen.seen_at)} END AS observed_at
                FROM {pods} pod LEFT JOIN {before} USING (job_id_raw) LEFT JOIN {shared} share
                    ON share.node IS NOT DISTINCT FROM pod.node AND share.devices = pod.devices""",
            )

    def _share(self, name: str | None, devices: str) -> Row:
        units, node = json.loads(devices), self._nodes.get(name)
        node = node if node and nodes.offers(node, units) else None
        found = nodes.gpus_held(node, units)
        return found | {
            "node": name,
            "devices": devices,
            "is_guess": bool(name and units and not node),
        }

    def _rows(self, table: str, which: str) -> list[Row]:
        query = f"FROM {self._intake.known(table)} WHERE {self._here} AND {which}"
        return list(self._intake.db.sql(query).to_arrow_table().to_pylist())

    def _add(self, table: str, seen: Snapshot, rows: Sequence[Row], types: Any) -> None:
        if rows:
            with provided(self._intake, arrow_rows(rows, types)) as given:
                self._intake.add(table, seen.file, f"SELECT {self._cluster}, * FROM {given}")


def _detect(file: InputFile, options: ReadOptions) -> bool:
    head = file.head.lstrip()
    return head[:1] in b"{[" and b'"metadata"' in head and bool(_SIGNS.search(head))


def _read(files: Sequence[InputFile], intake: Intake) -> None:
    snapshots = [_snapshot(file, intake) for file in files]
    labels = sorted({label for it in snapshots for label in it.clusters})
    if len(labels) < 2:
        _add_cluster(
            intake, snapshots, None if intake.options.cluster else min(labels, default=None)
        )
        return
    if unclear := [it.file.name for it in snapshots if len(it.clusters) != 1]:
        raise InputError(
            f"The nodes' label {CLUSTER_LABEL} names several clusters, and {unclear[0]} is not "
            "of just one of them. Load each cluster's files on their own."
        )
    for label in labels:
        _add_cluster(intake, [it for it in snapshots if label in it.clusters], label)


def _add_cluster(intake: Intake, snapshots: list[Snapshot], cluster: str | None) -> None:
    snapshots.sort(key=lambda it: it.seen_at.timestamp() if it.seen_at else 0)
    # No file says when it was saved. Those that no later one repeats were saved together.
    latest = [
        it
        for place, it in enumerate(snapshots, 1)
        if not any(it.parts & later.parts for later in snapshots[place:])
    ]
    for seen in latest:
        seen.seen_at = snapshots[-1].seen_at
    handover = Handover(intake, cluster)
    for seen in snapshots:
        handover.add_nodes(seen)
    for seen in snapshots:
        is_current = any(seen is it for it in latest) and bool(seen.parts - {_OF_NODES})
        handover.add_pods(seen, with_queue=is_current)
    for seen in snapshots:
        if seen.parts - {_OF_NODES} and (seen.listed_at or any(seen is it for it in latest)):
            handover.end_gone(seen)


def _snapshot(file: InputFile, intake: Intake) -> Snapshot:
    require_text(file, "Kubernetes's JSON")
    seen, first = (
        Snapshot(file, intake.settings.kubernetes.user_labels),
        _ITEMS_OR_SPEC.search(file.head),
    )
    is_list = first and first[1] == b"items"
    for entry in entries(file, intake, _ITEMS if is_list else None):
        if entry.problem:
            seen.reject(entry.line, entry.problem)
        else:
            seen.take(entry.value, entry.line)
    # A list of pods alone may have been filtered. A filter for pods would have left no node.
    if is_list and seen.nodes and not seen.rejects:
        seen.listed_at = seen.seen_at
    return seen


SOURCE = Source("kubernetes", _detect, _read)
