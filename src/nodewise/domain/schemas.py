"""The registry of stored tables."""

from nodewise.domain.accounts import ACCOUNTS, BUDGETS
from nodewise.domain.clusters import CLUSTERS
from nodewise.domain.jobs import JOBS
from nodewise.domain.limits import LIMITS
from nodewise.domain.nodes import NODE_EVENTS, NODES
from nodewise.domain.queue import QUEUE
from nodewise.domain.tables import TEXT, TIME, Column, TableSchema
from nodewise.domain.telemetry import JOB_USAGE, NODE_USAGE

SCHEMAS = {
    schema.name: schema
    for schema in (JOBS, NODES, NODE_EVENTS, NODE_USAGE, JOB_USAGE, LIMITS, QUEUE, CLUSTERS,
                   ACCOUNTS, BUDGETS)
}  # fmt: skip

# No query sees it. By it a load knows an erased user's jobs in a file that names no users.
ERASED_JOBS = TableSchema(
    name="erased_jobs",
    values=(
        Column("cluster", TEXT, "The cluster's name"),
        Column("id_hash", TEXT, "A salted hash of its displayed id or its raw id"),
        Column("week", TIME, "The start of a week in which it was submitted, started or ended"),
    ),
    key=("cluster", "id_hash", "week"),
)
STORED = SCHEMAS | {ERASED_JOBS.name: ERASED_JOBS}

# The name of a cluster whose files give none.
UNNAMED_CLUSTER = "default"
# A cluster whose name starts with this is labelled as simulated wherever it shows.
SIMULATED_CLUSTER = "simulated"
