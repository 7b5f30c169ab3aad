"""A simulated cluster as plain tables, for the writers of schedulers other than Slurm."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from nodewise.simulator.arrays import Ints
from nodewise.simulator.attempts import NOT_AN_ARRAY, Attempts
from nodewise.simulator.clock import Period
from nodewise.simulator.faults import Outage
from nodewise.simulator.hardware import (
    NODE_TYPES,
    RACK_SIZE,
    Cluster,
    node_name,
    per_type,
    positions_in,
)
from nodewise.simulator.kinds import Kinds
from nodewise.simulator.sacct import FAILURE_CODES
from nodewise.simulator.text import look_up
from nodewise.simulator.usage import Usage
from nodewise.simulator.users import Users
from nodewise.simulator.workload import State

_ROWS_PER_PIECE = 50_000
_EXITS = np.array([code.split(":") for code in FAILURE_CODES], int)


@dataclass(frozen=True)
class Records:
    """What happened, with times in seconds since 1970.

    Attributes:
        attempts: As `attempt_rows` gives them. A requeued job has several, in order.
        reasons: Slurm's reason for each pending job, by its id.
    """

    period: Period
    cluster: Cluster
    outages: Sequence[Outage]
    attempts: pa.Table
    reasons: dict[str, str]

    @property
    def now(self) -> int:
        """The moment of the dump."""
        return int(self.period.instant(self.period.seconds).timestamp())

    def rows(self, query: str) -> Iterator[pa.RecordBatch]:
        """Yields SQL's result over `attempts`, which gain `first_submitted` and `is_rerun`."""
        with duckdb.connect(config={"temp_directory": ""}) as db:
            db.register("given", self.attempts)
            db.execute("""CREATE VIEW attempts AS FROM given JOIN (
                    SELECT job_id, coalesce(task, -1) AS place, min(submitted) AS first_submitted,
                        max(submitted) AS last_submitted FROM given GROUP BY ALL) job
                ON given.job_id = job.job_id AND coalesce(task, -1) = place
                SELECT given.*, first_submitted, submitted < last_submitted AS is_rerun""")
            yield from db.sql(query).to_arrow_reader(_ROWS_PER_PIECE)

    def unfinished(self) -> Iterator[dict[str, Any]]:
        """Yields the attempts that run or wait, the latter with their `reason`."""
        by_job = {name.partition("_")[0]: reason for name, reason in self.reasons.items()}
        for piece in self.rows("FROM attempts WHERE ended IS NULL ORDER BY job_id, task"):
            for row in piece.to_pylist():
                yield row | {"reason": None if row["started"] else by_job[str(row["job_id"])]}

    def nodes(self) -> Iterator[dict[str, Any]]:
        """Yields each node's `name`, `make` and open `outage`, and what jobs hold of it."""
        running = [row for row in self.unfinished() if row["started"]]
        down = {it.node: it for it in self.outages if it.end > self.period.seconds}
        for node in self.cluster.nodes.tolist():
            here = [row for row in running if node_name(node) in row["nodes"]]
            yield {
                **{key: sum(row[key] for row in here) for key in ("cores", "mem_gib", "gpus")},
                "name": node_name(node),
                "make": self.cluster.type_of(node),
                "outage": down.get(node),
            }

    def write_outages(self, path: Path) -> Path:
        """Writes the outages as a site's own table, where the scheduler keeps no such history."""
        lines = ["node,started_at,ended_at,category,reason"]
        for it in self.outages:
            start, end = (self.period.instant(second).isoformat() for second in (it.start, it.end))
            end *= it.end <= self.period.seconds
            lines.append(f'{node_name(it.node)},{start},{end},{it.state},"{it.reason}"')
        path.write_text("\n".join(lines) + "\n")
        return path


def attempt_rows(
    period: Period,
    users: Users,
    kinds: Kinds,
    time_limit: Ints,
    attempts: Attempts,
    usage: Usage,
    sitting: Ints,
) -> pa.Table:
    """Returns a row for each attempt. `cores`, `gpus` and `mem_gib` are for each of its nodes.

    `task` is null outside an array, and `first_task` is lower for an array's pending tail.
    """
    kind, origin = attempts.kind, int(period.start.timestamp())
    places, place = np.unique(
        attempts.rack.astype(np.int64) * 2**RACK_SIZE + attempts.node_mask, return_inverse=True
    )
    hosts = [
        [node_name(rack * RACK_SIZE + position) for position in positions_in(mask)]
        for rack, mask in (divmod(key, 2**RACK_SIZE) for key in places.tolist())
    ]
    code, signal = _EXITS[sitting % len(_EXITS) * ~attempts.ran_out].T
    failed, alone = attempts.state == State.FAILED, attempts.task == NOT_AN_ARRAY
    unfinished = np.isin(attempts.state, (State.RUNNING, State.PENDING))
    nodes_at_work = 1 + (kinds.node_count[kind] - 1) * usage.others_use
    amounts = ("node_count", "cores", "gpus", "mem_gib")

    def whole(values: Any, missing: Any = None) -> pa.Array:
        return pa.array(np.asarray(values, np.int64), mask=missing)

    return pa.table(
        {
            "job_id": whole(attempts.job_id),
            "task": whole(attempts.task, alone),
            "first_task": whole(attempts.first_task, alone),
            "name": look_up(kinds.name, kind),
            "user_name": look_up(users.name, kinds.user[kind]),
            "uid": whole(np.asarray(users.uid)[kinds.user[kind]]),
            "account": look_up(users.account, kinds.user[kind]),
            "partition_name": look_up([it.partition for it in NODE_TYPES], kinds.node_type[kind]),
            "gpu_model": look_up([it.gpu_model for it in NODE_TYPES], kinds.node_type[kind]),
            "vram_gib": whole(per_type("vram_gib")[kinds.node_type[kind]]),
            "names_gpu": kinds.names_gpu[kind],
            "interactive": kinds.interactive[kind],
            "state": look_up([each.name for each in State], attempts.state),
            "exit_code": whole(code * failed),
            "exit_signal": whole(signal * failed),
            "submitted": whole(origin + attempts.submit.astype(np.int64)),
            "started": whole(origin + attempts.start.astype(np.int64), ~attempts.started),
            "ended": whole(origin + attempts.end.astype(np.int64), unfinished),
            "time_limit_s": whole(time_limit[kind]),
            "nodes": pa.array(hosts, pa.list_(pa.string())).take(place),
            **{name: whole(getattr(kinds, name)[kind]) for name in amounts},
            "cpu_used_s": whole(usage.cpu_ms * nodes_at_work / 1000, ~usage.measured),
            "mem_peak_kib": whole(usage.mem_kib * nodes_at_work, ~usage.measured),
        }
    )
