"""What was known about each recurring kind of job, after each run and at each submission."""

from dataclasses import dataclass
from datetime import datetime

from nodewise.analyses.failures.causes import MEMORY_KILL
from nodewise.analyses.failures.rates import ENDED
from nodewise.analyses.job_metrics import with_metrics
from nodewise.analyses.recurring import SCRIPT
from nodewise.domain.gpus import GIB
from nodewise.domain.scope import Scope
from nodewise.domain.sql import literal, seconds

_NODES = "greatest(coalesce(node_count, 1), 1)"
# A job's request and use. Memory is per node, as sbatch takes it, and VRAM is per GPU.
AMOUNTS = f"""{SCRIPT} AS script, {_NODES} AS hosts,
    nullif(time_limit_s, 0) AS asked_time, elapsed_s AS used_time,
    nullif(mem_bytes, 0) / {_NODES} AS asked_mem, nullif(mem_peak_bytes, 0) / {_NODES} AS used_mem,
    nullif(cpus, 0) AS asked_cores, nullif(cpu_used_s, 0) / nullif(elapsed_s, 0) AS used_cores,
    gpu_mem_peak_bytes / nullif(gpus, 0) AS used_vram,
    coalesce(gpu_util, gpu_util_peak) AS used_gpu,
    coalesce(state = 'TIMEOUT', FALSE) AS hit_time, coalesce({MEMORY_KILL}, FALSE) AS hit_mem"""
_USES = ("time", "mem", "cores", "vram", "gpu")
_REQUEST = ("asked_time", "asked_mem", "asked_cores", "gpus", "hosts", "gpu_key", "partition_name")
_KEPT = ", ".join([*_REQUEST, *(f"used_{use}" for use in _USES), "hit_time", "hit_mem"])
_KNOWN = ", ".join(
    [
        *(f"{fact}_{use}" for fact in ("most", "measured") for use in _USES),
        *("runs", "timeouts", "memory_kills", "recent_timeouts", "recent_memory_kills"),
        "asked_vram",
    ]
)
# With `cluster` and `submitted_at`, this tells one attempt from another.
ATTEMPT = "job_id || ' ' || coalesce(job_id_raw, '')"


@dataclass(frozen=True)
class History:
    """The names of three relations.

    Attributes:
        kinds: `kind_id`, `cluster`, `user_name`, `script` and `job_name` of each recurring kind.
        attempts: The jobs of those kinds, with their requests and use.
        after_runs: For each kind and each `run` that ended, its request and the record so far:
            the `most_` used and the completed runs `measured_`, for each resource.
    """

    kinds: str
    attempts: str
    after_runs: str

    def at_submission(self) -> str:
        """Returns each attempt beside its kind's record from the runs that had ended before it.

        `unfinished` counts the kind's other jobs that were waiting or running, and `same_request`
        is whether the attempt asks for no more than the latest run did.
        """
        # A running count stands in for an ASOF join. In a tie, the submission comes first.
        counts = f"""
            SELECT kind_id, attempt, phase, sum(ran) OVER so_far AS run,
                sum(1 - 2 * phase) OVER so_far - 1 AS unfinished
            FROM (SELECT kind_id, attempt, submit_s AS moment, 0 AS phase, 0 AS ran
                  FROM {self.attempts} a
                  UNION ALL SELECT kind_id, attempt, done_s, 1, CASE WHEN ran THEN 1 ELSE 0 END
                  FROM {self.attempts} a WHERE done_s IS NOT NULL) e
            WINDOW so_far AS (PARTITION BY kind_id ORDER BY moment, phase)"""
        no_larger = " AND ".join(f"coalesce(a.{name} <= h.{name}, TRUE)" for name in _REQUEST[:5])
        return f"""(
            SELECT a.*, {_KNOWN}, unfinished,
                {no_larger} AND coalesce(a.gpu_key = h.gpu_key, TRUE) AS same_request
            FROM ({counts}) c JOIN {self.attempts} a ON a.attempt = c.attempt AND phase = 0
            JOIN {self.after_runs} h ON h.kind_id = c.kind_id AND h.run = c.run WHERE a.ran)"""

    def latest(self) -> str:
        """Returns each kind's latest request and record, in the columns of `at_submission`."""
        return f"""(
            SELECT h.*, k.cluster, user_name, script, job_name, unfinished, TRUE AS same_request
            FROM (SELECT kind_id, count(CASE WHEN ran THEN 1 END) AS last_run,
                      count(*) - count(done_s) AS unfinished
                  FROM {self.attempts} a GROUP BY kind_id) c
            JOIN {self.after_runs} h ON h.kind_id = c.kind_id AND h.run = last_run
            JOIN {self.kinds} k ON k.kind_id = c.kind_id)"""


def history(scope: Scope, jobs: str, until: datetime | None = None) -> History:
    """Returns the history of the batch jobs in the relation `jobs`, as it stood at `until`."""
    settings = scope.settings.advice
    ended = f"{ENDED} AND ended_at < {literal(until)}" if until else ENDED
    batch = f"""(
        SELECT *, {AMOUNTS} FROM {jobs} j
        WHERE user_name IS NOT NULL AND submitted_at IS NOT NULL
            AND NOT coalesce(interactive, FALSE) AND state <> 'UNKNOWN'
            AND (NOT {ENDED} OR ended_at >= submitted_at))"""
    kinds = scope.engine.keep(f"""
        SELECT row_number() OVER (ORDER BY cluster, user_name, script) AS kind_id,
            cluster, user_name, script, max(nullif(job_name, '')) AS job_name
        FROM {batch} j GROUP BY cluster, user_name, script
        HAVING count(*) >= {settings.min_runs}""")
    vram = "CAST(NULL AS DOUBLE)"
    if scope.engine.value(f"SELECT count(gpu_mem_peak_bytes) FROM {jobs} j"):
        batch = with_metrics(scope, batch)
        vram = f"CASE WHEN gpus = floor(gpus) THEN allocated_vram_gib / nullif(gpus, 0) END * {GIB}"
    attempts = scope.engine.keep(f"""
        SELECT row_number() OVER () AS attempt, kind_id, j.cluster, {ATTEMPT} AS attempt_id,
            submitted_at, {seconds("submitted_at")} AS submit_s,
            CASE WHEN {ended} THEN end_s END AS done_s,
            {ended} AND coalesce(started_at IS NOT NULL AND elapsed_s >= 0, FALSE) AS ran,
            state = 'COMPLETED' AS completed, {_KEPT}, {vram} AS held_vram
        FROM {batch} j JOIN {kinds} k
            ON k.cluster = j.cluster AND k.user_name = j.user_name AND k.script = j.script""")
    record = ", ".join(
        f"""max(used_{use}) OVER past AS most_{use},
            count(CASE WHEN completed THEN used_{use} END) OVER past AS measured_{use}"""
        for use in _USES
    )
    stops = ", ".join(
        f"count(CASE WHEN {hit} THEN 1 END) OVER {window} AS {prefix}{name}"
        for window, prefix in (("past", ""), ("recent", "recent_"))
        for hit, name in (("hit_time", "timeouts"), ("hit_mem", "memory_kills"))
    )
    in_order = "PARTITION BY kind_id ORDER BY done_s, submit_s, attempt_id"
    remembered = max(settings.history_runs, settings.min_runs)
    # Not kept: it is as long as the attempts, and each caller reads it once.
    after_runs = f"""(
        SELECT kind_id, row_number() OVER ({in_order}) AS run, count(*) OVER past AS runs,
            {", ".join(_REQUEST)}, held_vram AS asked_vram, {record}, {stops}
        FROM {attempts} a WHERE ran
        WINDOW past AS ({in_order} ROWS {remembered - 1} PRECEDING),
            recent AS ({in_order} ROWS {settings.min_runs - 1} PRECEDING))"""
    return History(kinds, attempts, after_runs)
