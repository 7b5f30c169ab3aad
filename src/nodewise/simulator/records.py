"""A simulated cluster as plain rows, from which each scheduler's files are written."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from nodewise.simulator.arrays import Flags, Ints
from nodewise.simulator.attempts import NOT_AN_ARRAY, Attempts
from nodewise.simulator.clock import Period
from nodewise.simulator.faults import Outage
from nodewise.simulator.hardware import (
    RACK_SIZE,
    host_list,
    node_name,
    per_type,
    positions_in,
)
from nodewise.simulator.inventory import Node
from nodewise.simulator.kinds import Kinds
from nodewise.simulator.usage import Launches, Usage
from nodewise.simulator.users import Users
from nodewise.simulator.workload import State

# Repeated by how common they are: an exception, bad usage, no such command, then signals.
FAILURE_CODES = ("1:0",) * 16 + ("2:0", "2:0", "127:0", "134:0", "137:0", "139:0", "0:11")
_EXITS = np.array([code.split(":") for code in FAILURE_CODES], int)
_ROWS_PER_PIECE = 50_000


@dataclass(frozen=True)
class Batch:
    """Some attempts, with all that is written of them. `summarised` is by Jobstats."""

    kinds: Kinds
    launches: Launches
    time_limit: Ints
    attempts: Attempts
    usage: Usage
    sitting: Ints
    summarised: Flags

    def rows(self, period: Period, users: Users) -> pa.Table:
        """Returns a row for each attempt. `cores`, `gpus` and `mem_gib` are for each of its nodes.

        Times are seconds since 1970. `task` is null outside an array, and `first_task` is lower
        for an array's pending tail.
        """
        kinds, attempts, usage = self.kinds, self.attempts, self.usage
        kind, origin = attempts.kind, int(period.start.timestamp())
        user, node_type = kinds.user[kind], kinds.node_type[kind]
        keys, place = np.unique(
            attempts.rack.astype(np.int64) * 2**RACK_SIZE + attempts.node_mask, return_inverse=True
        )
        places = [divmod(key, 2**RACK_SIZE) for key in keys.tolist()]
        hosts = [[node_name(r * RACK_SIZE + it) for it in positions_in(mask)] for r, mask in places]
        # The retries of one sitting hit the same bug, so they share an exit code.
        code, signal = _EXITS[self.sitting % len(_EXITS) * ~attempts.ran_out].T
        failed, alone = attempts.state == State.FAILED, attempts.task == NOT_AN_ARRAY
        unfinished = np.isin(attempts.state, (State.RUNNING, State.PENDING))
        nodes_at_work = 1 + (kinds.node_count[kind] - 1) * usage.others_use
        amounts = ("node_count", "cores", "gpus", "mem_gib")
        flags = ("names_gpu", "interactive", "preemptible", "constrained")

        def whole(values: Any, missing: Any = None) -> pa.Array:
            return pa.array(np.asarray(values, np.int64), mask=missing)

        return pa.table(
            {
                "job_id": whole(attempts.job_id),
                "raw_id": whole(attempts.raw_id),
                "task": whole(attempts.task, alone),
                "first_task": whole(attempts.first_task, alone),
                "name": pa.array(kinds.name).take(kind),
                "user_name": pa.array(users.name).take(user),
                "uid": whole(users.uid[user]),
                "account": pa.array(users.account).take(user),
                "partition_name": pa.array(per_type("partition")).take(node_type),
                "gpu_model": pa.array(per_type("gpu_model")).take(node_type),
                "vram_gib": whole(per_type("vram_gib")[node_type]),
                "state": pa.array([each.name for each in State]).take(attempts.state),
                "exit_code": whole(code * failed),
                "exit_signal": whole(signal * failed),
                "submitted": whole(origin + attempts.submit.astype(np.int64)),
                "started": whole(origin + attempts.start.astype(np.int64), ~attempts.started),
                "ended": whole(origin + attempts.end.astype(np.int64), unfinished),
                "elapsed_s": whole(attempts.elapsed),
                "time_limit_s": whole(self.time_limit[kind]),
                "nodes": pa.array(hosts, pa.list_(pa.string())).take(place),
                "host_list": pa.array([host_list(*it) for it in places]).take(place),
                **{name: whole(getattr(kinds, name)[kind]) for name in amounts},
                **{name: getattr(kinds, name)[kind] for name in flags},
                "cpu_used_s": whole(usage.cpu_ms * nodes_at_work / 1000, ~usage.measured),
                "mem_peak_kib": whole(usage.mem_kib * nodes_at_work, ~usage.measured),
            }
        )


@dataclass(frozen=True)
class Records:
    """All that happened, for the schedulers whose files are not in order of submission.

    Attributes:
        attempts: As `Batch.rows` gives them. A requeued job has several, in order.
        reasons: Slurm's reason for each pending job, by its id.
    """

    period: Period
    nodes: Sequence[Node]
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

    def write_outages(self, path: Path) -> Path:
        """Writes the outages as a site's own table, where the scheduler keeps no such history."""
        lines = ["node,started_at,ended_at,category,reason"]
        for it in self.outages:
            start, end = (self.period.instant(second).isoformat() for second in (it.start, it.end))
            end *= it.end <= self.period.seconds
            lines.append(f'{node_name(it.node)},{start},{end},{it.state},"{it.reason}"')
        path.write_text("\n".join(lines) + "\n")
        return path


def as_bytes(column: pa.Array) -> memoryview:
    """Return a column's strings end to end, without making a Python object of each."""
    _, offsets, data = column.buffers()
    bounds = np.frombuffer(offsets, dtype=np.int32)[[column.offset, column.offset + len(column)]]
    return memoryview(data)[bounds[0] : bounds[1]]
