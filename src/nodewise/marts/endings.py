"""How jobs ended: by kind of job and cause, by size, and by the clock."""

from functools import partial

from nodewise.domain import states
from nodewise.domain.sql import is_in, literal, seconds
from nodewise.marts.percentiles import binned
from nodewise.marts.summary import Summary
from nodewise.query import facts
from nodewise.query.engine import Engine
from nodewise.query.relation import Relation
from nodewise.query.scope import Scope
from nodewise.query.summaries import of_every_file

ENDED = is_in("state", states.FINISHED)
FAILED = is_in("state", states.FAILED)
# A source may give the run time and no start. Zero without a start is a job that never ran.
RAN = "(started_at IS NOT NULL OR elapsed_s > 0)"
# Every zone's hours begin on a quarter of a UTC hour.
CELL_S = 900
_KIND = """CASE WHEN gpus > 0 OR host_gpus > 0 THEN 'ML'
    WHEN gpus = 0 OR host_gpus = 0 THEN 'generic' ELSE 'unknown' END"""


def with_kind(scope: Scope, jobs: str) -> Relation:
    """Adds `kind`, which is ML if a job held a GPU or ran on a node that has one."""
    engine, given = scope.engine, Relation.of("given", jobs)
    if not engine.once_for_site("hosts tell kinds", lambda: _hosts_tell_kinds(engine)):
        return given.adding("hosted", host_gpus="CAST(NULL AS DOUBLE)").adding("kinds", kind=_KIND)
    hosts = f"""
        SELECT h.cluster AS host_cluster, h.nodes AS host_nodes, max(n.gpus) AS host_gpus
        FROM (SELECT cluster, nodes, unnest(nodes) AS node
              FROM (SELECT DISTINCT cluster, nodes FROM {scope.jobs} j
                    WHERE coalesce(gpus, 0) = 0) d) h
        JOIN {facts.inventory(engine)} n ON n.cluster = h.cluster AND n.node = h.node
        GROUP BY h.cluster, h.nodes"""
    return given.then("hosts", hosts).then(
        "kinds",
        f"""SELECT j.*, {_KIND} AS kind
        FROM given j LEFT JOIN hosts ON cluster = host_cluster AND nodes = host_nodes""",
    )


def _hosts_tell_kinds(engine: Engine) -> bool:
    """Returns whether the inventory tells more of any job than its own count of GPUs does."""

    def by_file(jobs: str) -> str:
        return f"""SELECT DISTINCT file_id, cluster, node, uncounted FROM (
            SELECT file_id, cluster, unnest(nodes) AS node, gpus IS NULL AS uncounted
            FROM {jobs} j WHERE coalesce(gpus, 0) = 0) j"""

    return bool(
        engine.value("SELECT count(gpus) FROM nodes")
        and engine.value(f"""
            SELECT count(*) FROM {of_every_file(engine, "hosts-without-gpus", by_file)} h
            JOIN nodes n USING (cluster, node) WHERE n.gpus > 0 OR (n.gpus = 0 AND uncounted)""")
    )


COUNTS = ("ended_jobs", "completed_jobs", "failed_jobs", "timed_out_jobs", "cancelled_jobs")
LOSSES = (
    "failed_gpu_hours", "failed_core_hours", "failed_cost", "timed_out_gpu_hours",
    "timed_out_core_hours", "refunded_jobs", "refunded_gpu_hours", "refunded_core_hours",
)  # fmt: skip
# CPU time is the time allocated, as Slurm's CPUTime is.
SIZES = {"elapsed_s": "elapsed_s", "cpus": "cpus", "cpu_time_s": "cpus * elapsed_s"}


def ended_jobs(scope: Scope) -> str:
    """Returns the jobs that ended in the selection, with their `kind`."""
    return str(with_kind(scope, scope.jobs).where("ended", f"{ENDED} AND {scope.ends_in_time}"))


def _sizes(value: str, scope: Scope) -> str:
    jobs = f"(SELECT *, {RAN} AS ran FROM {ended_jobs(scope)} j)"
    return binned(jobs, ("file_id", "cluster", "kind", "state", "ran"), value)


def _end_times(scope: Scope) -> str:
    # A job that ends just as the window does is in the window's last hour.
    until, end_s = scope.window[1], seconds("ended_at")
    end_s = f"least({end_s}, {literal(until.timestamp() - 1)})" if until else end_s
    return f"""
        SELECT file_id, cluster, kind, CAST(floor({end_s} / {CELL_S}) AS BIGINT) AS cell,
            count(*) AS ended_jobs, count(CASE WHEN {FAILED} THEN 1 END) AS failed_jobs
        FROM {ended_jobs(scope)} j WHERE ended_at IS NOT NULL GROUP BY 1, 2, 3, 4"""


# The ended jobs, `binned` by each of `SIZES`.
SIZE_BINS = {
    name: Summary(
        f"bins-of-{name.replace('_', '-')}", partial(_sizes, value), {"cluster": "cluster"}
    )
    for name, value in SIZES.items()
}
END_TIMES = Summary("end-times", _end_times, {"cluster": "cluster"})
