"""What the jobs show of each node: when it was in use, what it lost, and how each day went."""

import pyarrow as pa

from nodewise.domain import states
from nodewise.domain.causes import LOST_TO_A_NODE, OWN_FAULT
from nodewise.domain.sql import is_in, seconds
from nodewise.domain.units import DAY_S
from nodewise.marts.ledger import JOB_HOURS
from nodewise.marts.summary import Summary
from nodewise.query.by_ending import by_day_of_ending
from nodewise.query.engine import Engine
from nodewise.query.relation import Relation
from nodewise.query.scope import Scope

# NODE_FAIL counts among the faults.
_OWN_OUTCOMES = ("COMPLETED", "TIMEOUT", *(way for way in states.FAILED if way != "NODE_FAIL"))
_SEEN = ("first_held_s", "last_start_s", "last_seen_s", "undated_jobs", "one_model_jobs")

LOST_JOBS = Summary(
    "lost-jobs",
    lambda scope: (
        f"""SELECT file_id, cluster, nodes, ended_at FROM {scope.jobs} j
        WHERE {LOST_TO_A_NODE} AND ended_at IS NOT NULL"""
    ),
    {"cluster": "cluster"},
)


def sightings(scope: Scope) -> str:
    """Returns SQL for when jobs held each `node`, by `partition_name` and `gpu_key`."""
    held = "state <> 'PENDING' AND grp <> ''"
    return JOB_HOURS.query(scope, _SEEN, "node", "partition", "gpu_key", where=held)


def node_days(engine: Engine) -> pa.Table:
    """Returns each node's `excess` of failures on each UTC `day`, and its `variance` by chance.

    Each user's failure rate on a node is compared with theirs on other nodes that same day. The job
    model would be sharper, but this needs no refit for each week of the history.
    """

    def query(jobs: str) -> str:
        days = Relation.of("ended", jobs).then(
            "on_nodes",
            # The mean of doubles is quicker than that of integers.
            f"""SELECT cluster, user_name, unnest(nodes) AS node,
                CAST(len(nodes) AS INTEGER) AS size,
                CAST(CAST(state <> 'COMPLETED' AS INTEGER) AS DOUBLE) AS failed,
                CAST(floor({seconds("ended_at")} / {DAY_S}) AS INTEGER) AS day
            FROM ended WHERE {is_in("state", _OWN_OUTCOMES)} AND ended_at IS NOT NULL
                AND NOT {OWN_FAULT}""",
        )
        days = days.then(
            "rates",
            """SELECT cluster, day, user_name, node, avg(failed) AS rate, min(size) AS size
            FROM on_nodes WHERE node <> '' GROUP BY cluster, day, user_name, node""",
        ).then(
            "peers",
            """SELECT cluster, day, user_name, avg(rate) AS mean_rate,
                avg(rate * rate) - avg(rate) * avg(rate) AS variance
            FROM rates GROUP BY cluster, day, user_name HAVING min(rate) < max(rate)""",
        )
        compared = """SELECT r.cluster, r.day, node,
                sum((rate - mean_rate) / nullif(size, 0)) AS excess,
                sum(variance / nullif(size, 0) / nullif(size, 0)) AS variance
            FROM rates r JOIN peers p ON r.cluster = p.cluster AND r.day = p.day
                AND r.user_name IS NOT DISTINCT FROM p.user_name
            GROUP BY r.cluster, r.day, node"""
        return f"SELECT * FROM {days.then('compared', compared)} d"

    return by_day_of_ending(engine, "node-days", query)
