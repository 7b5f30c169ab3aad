"""What each node has and whether it is up: from the inventory, else as its jobs show it."""

from dataclasses import dataclass, fields, replace

import numpy as np

from nodewise.domain.gpus import is_model
from nodewise.domain.nodes import takes_no_jobs
from nodewise.domain.result import Row
from nodewise.domain.selection import Selection
from nodewise.domain.sql import is_in, literal, seconds
from nodewise.domain.units import HOUR_S
from nodewise.risk.nodes.arrays import Flags
from nodewise.risk.nodes.faults import Outages, classified_events
from nodewise.risk.nodes.fleet import Fleet, before, moment


@dataclass(frozen=True)
class Machine:
    """One node. The fields are those of the `nodes` table, and None is unknown.

    Attributes:
        inferred: It is not in the inventory, so its model and partitions are those of its jobs.
        live: Its state and allocation were seen at about the moment in question.
        unusable: The state in which it takes no jobs, or None if nothing says so.
        out_since_s: When it left service, if its events tell.
        out_reason: The reason that was recorded for that. It is free text, and may name people.
        last_start_s: When a job last began on it.
    """

    gpu_model: str | None = None
    gpus: float | None = None
    gpu_mem_bytes: int | None = None
    gpu_shards: int | None = None
    cpus: float | None = None
    mem_bytes: int | None = None
    partitions: list[str] | None = None
    features: list[str] | None = None
    weight: int | None = None
    gpus_allocated: float | None = None
    cpus_allocated: float | None = None
    mem_allocated_bytes: int | None = None
    inferred: bool = False
    live: bool = False
    unusable: str | None = None
    out_since_s: float | None = None
    out_reason: str | None = None
    last_start_s: float | None = None


def machines(fleet: Fleet, outages: Outages) -> list[Machine]:
    """Returns the fleet's nodes in the order of their numbers."""
    scope = fleet.scope
    listed = {
        row["node"]: row
        for row in scope.engine.rows(f"""
            SELECT *, {seconds("observed_at")} AS observed_s FROM nodes WHERE {scope.in_cluster}""")
    }
    is_recent = f"(last_seen_s >= {round(fleet.window_start_s)} OR undated_jobs > 0)"
    found = scope.engine.rows(f"""
        SELECT node, max(last_start_s) AS start_s,
            max(CASE WHEN {is_recent} AND one_model_jobs > 0 THEN gpu_key END) AS gpu_model,
            array_agg(DISTINCT partition_name)
                FILTER (WHERE {is_recent} AND partition_name IS NOT NULL) AS partitions
        FROM {fleet.on_jobs} j GROUP BY node""")
    used = {row["node"]: row for row in found}
    down_since = np.full(len(fleet), -np.inf)
    going_on = outages.end_s > fleet.now_s
    np.maximum.at(down_since, outages.node[going_on], outages.start_s[going_on])
    described = [
        _machine(fleet, listed.get(name), used.get(name, {}), since)
        for name, since in zip(fleet.names, down_since.tolist(), strict=True)
    ]
    for number, reason in _open_reasons(fleet).items() if going_on.any() else ():
        machine = described[number]
        began_s = outages.began(number, machine.last_start_s or -np.inf, fleet.now_s)
        if machine.unusable and began_s is not None:
            reason = machine.out_reason or reason
            described[number] = replace(machine, out_since_s=began_s, out_reason=reason)
    return described


def _open_reasons(fleet: Fleet) -> dict[int, str | None]:
    """Returns the reason of the latest outage that goes on, by its node's number."""
    rows = fleet.scope.engine.rows(f"""
        SELECT number, coalesce(nullif(reason, ''), category) AS reason
        FROM {classified_events(fleet)} e WHERE kind IN ('outage', 'planned')
            AND coalesce({seconds("ended_at")} > {literal(fleet.now_s)}, TRUE)
        ORDER BY started_at, 2""")
    return {row["number"]: row["reason"] for row in rows}


def selected(fleet: Fleet, described: list[Machine], selection: Selection) -> Flags:
    """Returns the nodes that pass the filters. A user selects the nodes that they ran on."""
    names = set(selection.node or fleet.names)
    people = (("user_name", selection.user), ("account", selection.account))
    # One job must meet both, or naming oneself beside an account would tell where its jobs ran.
    if theirs := " AND ".join(is_in(column, wanted) for column, wanted in people if wanted):
        scope, start = fleet.scope, literal(moment(fleet.window_start_s))
        used = f"""SELECT DISTINCT node FROM (SELECT unnest(nodes) AS node FROM jobs
            WHERE {scope.in_cluster} AND {theirs} AND state <> 'PENDING'
                AND (observed_at >= {start} OR observed_at IS NULL)
                AND {before(scope, "started_at")}) j"""
        names &= set(scope.engine.column(used))
    passes = [
        name in names and in_partition(machine, selection) and has_model(machine, selection)
        for name, machine in zip(fleet.names, described, strict=True)
    ]
    return np.array(passes, dtype=bool)


def in_partition(machine: Machine, selection: Selection) -> bool:
    """Returns whether a node is in one of the selected partitions, if any are."""
    return not selection.partition or bool({*selection.partition} & {*(machine.partitions or ())})


def has_model(machine: Machine, selection: Selection) -> bool:
    """Returns whether a node has one of the selected GPU models, if any are."""
    if not selection.gpu_model:
        return True
    spellings = (machine.gpu_model or "").split("+")
    if machine.gpu_mem_bytes:
        spellings += [f"{name}-{round(machine.gpu_mem_bytes / 2**30)}g" for name in spellings]
    return any(is_model(have, want) for have in spellings for want in selection.gpu_model)


def _machine(fleet: Fleet, listed: Row | None, used: Row, down_since_s: float) -> Machine:
    stated = dict(listed or {})
    seen_s = stated.get("observed_s")
    if fleet.is_replay and (seen_s is None or seen_s >= fleet.now_s):
        stated["state"] = seen_s = None
    state, started_s = stated.get("state"), used.get("start_s") or -np.inf
    live_s = fleet.scope.settings.placement.live_hours * HOUR_S
    # The latest word wins: a job that has started since, or a later state, overrules the others.
    unusable = reason = None
    if down_since_s > max(started_s, seen_s if state and seen_s else -np.inf):
        unusable = "out of service"
    is_current = seen_s is None or seen_s + live_s >= started_s
    if state and is_current and takes_no_jobs(state):
        unusable, reason = state.lower(), stated.get("reason") or None
    # It may have left after the last job or event, which end the data.
    latest_s = fleet.now_s if fleet.is_replay else np.inf
    if stated.get("retired_at") and started_s <= stated["retired_at"].timestamp() <= latest_s:
        unusable = "retired"
    known: Row = {field.name: stated.get(field.name) for field in fields(Machine)} | {
        "gpu_model": stated.get("gpu_model") or used.get("gpu_model"),
        "partitions": stated.get("partitions")
        or sorted(filter(None, used.get("partitions") or [])),
        "inferred": listed is None,
        "live": bool(state) and (seen_s is None or seen_s + live_s >= fleet.now_s),
        "unusable": unusable,
        "out_reason": reason,
        "last_start_s": used.get("start_s"),
    }
    return Machine(**known)
