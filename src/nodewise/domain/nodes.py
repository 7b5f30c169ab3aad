"""The `nodes` and `node_events` tables."""

import re

from nodewise.domain.tables import (
    INTEGER,
    NUMBER,
    TEXT,
    TEXTS,
    TIME,
    Column,
    TableSchema,
    epoch_or_zero,
)
from nodewise.domain.units import GIB

# Whether an inventory has named a row of `nodes`. GPU samples alone give only assumed values.
IS_LISTED = """(coalesce(len(assumed), 0) = 0
    OR coalesce(gpus, cpus, mem_bytes) IS NOT NULL OR state IS NOT NULL)"""
_TAKES_NO_JOBS = re.compile(r"DOWN|DRAIN|DRNG|FAIL|MAINT|RESPOND|INVAL|FUTURE|REBOOT|\*")
# Slurm wakes such a node for a job.
_ASLEEP = re.compile(r"POWER(ED|ING)?_DOWN")


def takes_no_jobs(state: str | None) -> bool:
    """Returns whether a node in this state is out of service."""
    return bool(_TAKES_NO_JOBS.search(_ASLEEP.sub("", (state or "").upper())))


NODES = TableSchema(
    name="nodes",
    values=(
        Column("cluster", TEXT, "The cluster's name"),
        Column("node", TEXT, "The node's name"),
        Column("gpu_model", TEXT, "Its GPU model, in the site's spelling"),
        Column("gpus", NUMBER, "Its GPUs"),
        Column("gpu_mem_bytes", INTEGER, "The memory of one GPU"),
        Column("gpu_shards", INTEGER, "The shards that its GPUs are divided into"),
        Column("gres", TEXT, "Its GRES, with types where Slurm has them: `gpu:a100:4`, `gpu:4`"),
        Column("cpus", NUMBER, "Its cores"),
        Column("mem_bytes", INTEGER, "Its RAM"),
        Column("system_cpus", NUMBER, "The cores that Slurm keeps from jobs"),
        Column("system_mem_bytes", INTEGER, "The RAM that Slurm keeps from jobs"),
        Column("partitions", TEXTS, "The partitions that it belongs to"),
        Column("features", TEXTS, "The features that constraints can name"),
        Column("state", TEXT, "Slurm's state with its flags: `MIXED+DRAIN`"),
        Column("reason", TEXT, "Why it is down or drained; empty text for no reason"),
        Column("reason_at", TIME, "When a reason was last set"),
        Column("weight", INTEGER, "Its scheduling weight"),
        Column("gpus_allocated", NUMBER, "GPUs in use when it was observed"),
        Column("cpus_allocated", NUMBER, "Cores in use when it was observed"),
        Column("mem_allocated_bytes", INTEGER, "RAM in use when it was observed"),
        Column("first_seen_at", TIME, "The earliest time a source gave for it", keeps_lowest=True),
        Column("observed_at", TIME, "When the source last saw it"),
        Column("retired_at", TIME, "When it left the cluster. A later sighting brings it back"),
    ),
    key=("cluster", "node"),
    progress=epoch_or_zero("observed_at"),
    problem="""CASE
        WHEN coalesce(node, '') = '' THEN 'it names no node'
        WHEN least(gpus, cpus, mem_bytes, gpu_mem_bytes) < 0 THEN 'it has a negative amount'
        WHEN greatest(gpus, cpus) > 1e9 THEN 'it has a count that is not plausible' END""",
    corrections={
        # Slurm gives a node 1 MiB unless its RealMemory is set.
        **{name: f"nullif({name}, {2**20})" for name in ("mem_bytes", "mem_allocated_bytes")},
        # A GH200 is named for its CPU's memory, and none has 80 GB.
        "gpu_mem_bytes": f"""CASE WHEN lower(coalesce(gpu_model, '')) NOT LIKE '%gh200%'
            THEN gpu_mem_bytes WHEN gpu_mem_bytes / {GIB} IN (120, 240, 480) THEN {96 * GIB}
            ELSE nullif(gpu_mem_bytes, {80 * GIB}) END""",
        "retired_at": "CASE WHEN observed_at > retired_at THEN NULL ELSE retired_at END",
    },
)

# Whether a row of `node_events` was read off an XID gauge. Older rows tell only by their reason.
IS_FROM_GAUGE = """(earliest_at IS NOT NULL
    OR coalesce(starts_with(reason, 'Xid ' || xid || ' on GPU '), FALSE))"""

NODE_EVENTS = TableSchema(
    name="node_events",
    values=(
        Column("cluster", TEXT, "The cluster's name"),
        Column("node", TEXT, "The node; null for an event of the whole cluster"),
        Column("started_at", TIME, "When it began"),
        Column("ended_at", TIME, "When it ended; null while open; its start for an XID"),
        Column("category", TEXT, "Its kind: Slurm's node state, `XID`, or the source's own"),
        Column("reason", TEXT, "The reason given"),
        Column("xid", INTEGER, "NVIDIA's error code, for an XID"),
        Column("earliest_at", TIME, "For an XID that a gauge showed, the sample before it did"),
    ),
    key=("cluster", "node", "started_at", "category", "xid"),
    progress=epoch_or_zero("ended_at"),
    time="started_at",
    problem="""CASE
        WHEN started_at IS NULL THEN 'it has no start time'
        WHEN ended_at < started_at THEN 'it ends before it starts' END""",
)


def short_name(host: str) -> str:
    """Returns a host's name without its domain. An address keeps its dots."""
    return host if re.fullmatch(r"[0-9.]+", host) else host.split(".", maxsplit=1)[0]
