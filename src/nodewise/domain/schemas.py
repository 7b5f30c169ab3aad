"""The registry of stored tables."""

from nodewise.domain.jobs import JOBS
from nodewise.domain.nodes import NODE_EVENTS, NODES
from nodewise.domain.telemetry import JOB_USAGE, NODE_USAGE

SCHEMAS = {schema.name: schema for schema in (JOBS, NODES, NODE_EVENTS, NODE_USAGE, JOB_USAGE)}

# The name of a cluster whose files give none.
UNNAMED_CLUSTER = "default"
# A cluster whose name starts with this is labelled as simulated wherever it shows.
SIMULATED_CLUSTER = "simulated"
