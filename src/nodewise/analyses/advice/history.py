"""What was known about each recurring kind of job, after each run and at each submission."""

from collections.abc import Sequence
from datetime import UTC, datetime

from nodewise.analyses.recurring import SCRIPT
from nodewise.domain.causes import MEMORY_KILL
from nodewise.domain.jobs import OUT_OF_MEMORY
from nodewise.domain.result import Row
from nodewise.domain.sql import literal, seconds
from nodewise.domain.units import DAY_S, GIB, WEEK_S
from nodewise.marts.endings import ENDED
from nodewise.marts.job_metrics import with_metrics
from nodewise.marts.summary import Summary
from nodewise.query.facts import any_job, inventory
from nodewise.query.gpu_counters import with_gpu_counters
from nodewise.query.scope import Scope
from nodewise.query.summaries import summary_key

_NODES = "greatest(coalesce(node_count, 1), 1)"
RAN_OUT = f"({OUT_OF_MEMORY} OR (state = 'FAILED' AND log_cause = 'host_memory'))"
_ASKED_MEM = f"nullif(mem_bytes, 0) / {_NODES}"
# Where a total is not known to be spread, one node may have held as much of it as it had room for.
_FULLEST_NODE = f"""greatest(mem_peak_bytes / {_NODES},
    coalesce(node_mem_peak_bytes, CASE WHEN mem_peak_bytes > 0
        THEN least(mem_peak_bytes, {_ASKED_MEM}) END),
    CASE WHEN {RAN_OUT} THEN {_ASKED_MEM} END)"""
_BUSIEST_TASK = "CASE WHEN step_tasks > 1 AND task_cpu_used_s > 0 THEN task_cpu_used_s END"
# A job's request and use. A limit binds each part of a job, so use is that of its largest part:
# `mem` of a node, `task_cores` of a task and `vram` of a GPU, or else the most that it can be.
# A GPU that ran out of memory counts as fully used.
AMOUNTS = f"""{SCRIPT} AS script, {_NODES} AS hosts,
    '(' || CASE WHEN len(constraints) > 0 THEN array_to_string(constraints, ')&(') END || ')'
        AS features,
    nullif(time_limit_s, 0) AS asked_time, elapsed_s AS used_time,
    {_ASKED_MEM} AS asked_mem, nullif({_FULLEST_NODE}, 0) AS used_mem,
    nullif(cpus, 0) AS asked_cores, nullif(cpu_used_s, 0) / nullif(elapsed_s, 0) AS used_cores,
    nullif(coalesce({_BUSIEST_TASK}, cpu_used_s), 0) / nullif(elapsed_s, 0) AS used_task_cores,
    step_tasks AS used_tasks,
    CASE WHEN gpus > 0 THEN coalesce(device_mem_peak_bytes, gpu_mem_peak_bytes) END AS used_vram,
    CASE WHEN log_cause = 'gpu_memory' THEN 1 ELSE coalesce(gpu_util, gpu_util_peak) END
        AS used_gpu,
    mem_peak_bytes > 0 AND (node_mem_peak_bytes > 0 OR {_NODES} = 1) AS knows_mem,
    cpu_used_s > 0 AND elapsed_s > 0 AND step_tasks > 0 AS knows_cores,
    coalesce(state = 'TIMEOUT', FALSE) AS hit_time, coalesce({MEMORY_KILL}, FALSE) AS hit_mem"""
# A script can go on after a step has crashed, and its use is then no guide.
WHOLE_RUN = "state = 'COMPLETED' AND coalesce(greatest(step_exit_code, step_exit_signal), 0) = 0"
_USES = ("time", "mem", "cores", "task_cores", "tasks", "vram", "gpu")
# Only a run whose every part is accounted for speaks for a cut.
MEASURED = {
    **{use: f"used_{use} IS NOT NULL" for use in ("time", "vram", "gpu")},
    **{use: f"knows_{use}" for use in ("mem", "cores")},
}
_REQUEST = ("asked_time", "asked_mem", "asked_cores", "gpus", "hosts", "gpu_key", "partition_name")
_PLACE = ("account", "qos", "features")
_STOPS = {"timeouts": "hit_time", "memory_kills": "hit_mem"}
# What is counted over the runs that a kind remembers, and over the most recent of them.
_COUNTS = {**{f"measured_{u}": f"completed AND {test}" for u, test in MEASURED.items()}, **_STOPS}
_RECENT_COUNTS = {f"recent_{name}": hit for name, hit in _STOPS.items()}
KIND = "cluster, user_name, script"
# A count of up to `history_runs` fits in this many bits, and three such counts in one integer.
_COUNT_BITS = 20
# With `cluster` and `submitted_at`, this tells one attempt from another.
ATTEMPT = "job_id || ' ' || coalesce(job_id_raw, '')"


def _highest(template: str, uses: Sequence[str] = _USES) -> str:
    return ", ".join(f"max({template.format(use)}) AS most_{use}" for use in uses)


def _kinds_by_week(scope: Scope) -> str:
    keys = f"file_id, {KIND}, account, partition_name, gpu_key, week"
    until = scope.window[1]
    # A job that still runs has needed what it has used so far.
    is_seen = f"is_batch AND end_s <= {until.timestamp()}" if until else "is_batch"
    jobs = f"""(SELECT *, CASE WHEN is_batch THEN floor(done_s / {WEEK_S}) END AS week,
        {is_seen} AS is_seen FROM {_as_they_stood(scope.jobs, until)} j)"""
    return f"""
        SELECT {keys}, count(CASE WHEN is_batch THEN 1 END) AS jobs,
            count(CASE WHEN is_batch AND ran THEN 1 END) AS runs,
            count(CASE WHEN is_seen AND (hit_time OR hit_mem) THEN 1 END) AS stops,
            max(submitted_at) AS last_at, {_highest("CASE WHEN is_seen THEN used_{} END")}
        FROM {jobs} j GROUP BY {keys}"""


# The batch jobs, the runs and the highest use of each kind, by the week in which they ended.
_JOB_KINDS = Summary(
    "job-kinds",
    _kinds_by_week,
    {key: key for key in ("cluster", "user_name", "account", "partition_name", "gpu_key")},
)


def job_kinds(scope: Scope, *more: str) -> str:
    """Returns a relation with each selected kind, several times over, and its `file_id`s."""
    return _JOB_KINDS.rows(scope, ("file_id", "cluster", "user_name", "script", *more))


def _weeks(scope: Scope) -> str:
    most = (f"most_{use}" for use in _USES)
    return job_kinds(scope, "week", "jobs", "runs", "stops", "last_at", *most)


def most_used(site: Scope, jobs: str) -> Row:
    """Returns the `most_` that a few `jobs` or any others of their kinds used, and their `stops`.

    `jobs` has their `AMOUNTS`.
    """
    return site.engine.row(f"""
        SELECT max(stops) AS stops, {_highest("most_{}")} FROM (
            SELECT 0 AS stops, {_highest("used_{}")} FROM {jobs} j
            UNION ALL SELECT max(stops), {_highest("most_{}")} FROM {_weeks(site)} k
            JOIN (SELECT DISTINCT {KIND} FROM {jobs} j) o USING ({KIND})) p""")


def latest(scope: Scope, among: str | None = None) -> str:
    """Returns each recurring kind with its latest request and its record at the window's end.

    The record has the `most_` that any job of the kind has used, and the jobs that are
    `unfinished`. Of its latest runs, it counts those that hit a limit and the completed ones
    `measured_` for each resource. `among` is a relation of wanted kinds.
    """
    settings, memory = scope.settings.advice, _memory(scope)
    wanted = f"JOIN {among} a USING ({KIND})" if among else ""
    # Counts by week tell where the remembered runs begin, so that the older ones are never sorted.
    kinds = scope.engine.keep(f"""
        WITH weeks AS (
            SELECT {KIND}, week, sum(jobs) AS jobs, sum(runs) AS runs, max(last_at) AS last_at,
                {_highest("most_{}")}
            FROM {_weeks(scope)} k {wanted} GROUP BY {KIND}, week
        ), counted AS (
            SELECT *, sum(runs) OVER (PARTITION BY {KIND} ORDER BY week DESC NULLS LAST
                ROWS UNBOUNDED PRECEDING) AS runs_since FROM weeks
        )
        SELECT row_number() OVER (ORDER BY {KIND}) AS kind_id, {KIND}, max(last_at) AS last_at,
            CAST(sum(CASE WHEN week IS NULL THEN jobs ELSE 0 END) AS BIGINT) AS unfinished,
            min(CASE WHEN runs_since - runs < {memory} THEN week END) * {WEEK_S} AS from_s,
            {_highest("most_{}")}
        FROM counted GROUP BY {KIND} HAVING sum(jobs) >= {settings.min_runs}""")
    span = scope.engine.row(f"SELECT min(from_s) AS from_s, max(last_at) AS last_at FROM {kinds} k")
    remembered = f"""(
        SELECT j.*, kind_id FROM {scope.jobs} j
        JOIN {kinds} k ON k.cluster = j.cluster AND k.user_name = j.user_name AND script = {SCRIPT}
        WHERE end_s >= from_s AND submitted_at <= {literal(span["last_at"])}
            AND ended_at >= {literal(datetime.fromtimestamp(span["from_s"] or 0, UTC))})"""
    batch = _batch(remembered, scope.window[1])
    runs = _with_held_vram(scope, f"(SELECT * FROM {batch} j WHERE ran)")
    counts = _COUNTS | {
        name: f"{hit} AND age <= {settings.min_runs}" for name, hit in _RECENT_COUNTS.items()
    }
    record = [
        *(f"max(CASE WHEN age = 1 THEN {name} END) AS {name}" for name in (*_REQUEST, *_PLACE)),
        "max(CASE WHEN age = 1 THEN held_vram END) AS asked_vram",
        "max(nullif(job_name, '')) AS job_name",
        *(f"count(CASE WHEN {test} THEN 1 END) AS {name}" for name, test in counts.items()),
    ]
    return scope.engine.keep(f"""
        SELECT r.*, {KIND}, unfinished, TRUE AS same_request,
            {", ".join(f"most_{use}" for use in _USES)}
        FROM (
            SELECT kind_id, count(*) AS runs, {", ".join(record)}
            FROM (SELECT *, row_number() OVER (PARTITION BY kind_id
                      ORDER BY done_s DESC, submit_s DESC, attempt_id DESC) AS age FROM {runs} r) r
            WHERE age <= {memory} GROUP BY kind_id) r
        JOIN {kinds} k ON k.kind_id = r.kind_id""")


def at_submission(
    scope: Scope,
    jobs: str,
    ended_from_s: float,
    until: datetime | None,
    uses: Sequence[str] = _USES,
) -> str:
    """Returns the runs that ended from a time on, each beside its kind's record before it.

    The record is that of `latest` for these `uses`, from the runs that had ended by the submission.
    `same_request` is whether the attempt asks for no more than the latest of those did.
    """
    settings, batch = scope.settings.advice, _batch(jobs, until)
    # A job that ended before the runs that the first submission remembers leaves only its use.
    kinds = scope.engine.keep(f"""
        WITH days AS (
            SELECT {KIND}, floor(done_s / {DAY_S}) AS day, count(*) AS jobs,
                count(CASE WHEN ran THEN 1 END) AS runs,
                min(CASE WHEN ran AND done_s >= {literal(ended_from_s)} THEN submit_s END)
                    AS asked_s, {_highest("CASE WHEN ran THEN used_{} END", uses)}
            FROM {batch} j GROUP BY 1, 2, 3, 4
        ), dated AS (
            SELECT *, floor(min(asked_s) OVER (PARTITION BY {KIND}) / {DAY_S}) AS first_day
            FROM days
        ), counted AS (
            SELECT *, sum(CASE WHEN day < first_day THEN runs ELSE 0 END) OVER (
                PARTITION BY {KIND} ORDER BY day DESC NULLS LAST ROWS UNBOUNDED PRECEDING
            ) AS runs_since FROM dated WHERE first_day IS NOT NULL
        )
        SELECT row_number() OVER (ORDER BY {KIND}) AS kind_id, {KIND},
            min(CASE WHEN runs_since - runs < {_memory(scope)} THEN day END) * {DAY_S} AS from_s,
            {_highest(f"CASE WHEN runs_since - runs >= {_memory(scope)} THEN most_{{}} END", uses)}
        FROM counted GROUP BY {KIND} HAVING sum(jobs) >= {settings.min_runs}""")
    relevant = f"""(SELECT j.*, kind_id FROM {batch} j JOIN {kinds} k USING ({KIND})
        WHERE coalesce(done_s, from_s) >= from_s)"""
    # `run` numbers a kind's runs as they ended, and its other jobs after them.
    attempts = scope.engine.keep(f"""
        SELECT kind_id, row_number() OVER (PARTITION BY kind_id
                ORDER BY ran DESC, done_s, submit_s, attempt_id) AS run,
            cluster, attempt_id, submitted_at, submit_s, done_s, ran, completed, held_vram,
            hit_time, hit_mem, knows_mem, knows_cores,
            {", ".join([*_REQUEST, *(f"used_{use}" for use in uses)])}
        FROM {_with_held_vram(scope, relevant)} j""")
    # A running count stands in for an ASOF join. In a tie, the submission comes first.
    counts = f"""
        SELECT kind_id, run, phase, sum(ran) OVER so_far AS runs_before,
            sum(1 - 2 * phase) OVER so_far - 1 AS unfinished
        FROM (SELECT kind_id, run, submit_s AS moment, 0 AS phase, 0 AS ran FROM {attempts} a
              UNION ALL SELECT kind_id, run, done_s, 1, CASE WHEN ran THEN 1 ELSE 0 END
              FROM {attempts} a WHERE done_s IS NOT NULL) e
        WINDOW so_far AS (PARTITION BY kind_id ORDER BY moment, phase)"""
    no_larger = " AND ".join(f"coalesce(a.{name} <= h.{name}, TRUE)" for name in _REQUEST[:5])
    most = (f"greatest(h.most_{use}, k.most_{use}) AS most_{use}" for use in uses)
    return f"""(
        SELECT a.*, {", ".join([*most, *_COUNTS, *_RECENT_COUNTS])}, runs, asked_vram, unfinished,
            {no_larger} AND coalesce(a.gpu_key = h.gpu_key, TRUE) AS same_request
        FROM (SELECT {_key("run")} AS own, {_key("CAST(runs_before AS BIGINT)")} AS previous,
                  CAST(unfinished AS BIGINT) AS unfinished FROM ({counts}) c WHERE phase = 0) c
        JOIN {attempts} a ON {_key("a.run", "a.kind_id")} = own
        JOIN {_after_runs(scope, attempts, uses)} h ON {_key("h.run", "h.kind_id")} = previous
        JOIN {kinds} k ON k.kind_id = a.kind_id
        WHERE a.ran AND a.done_s >= {literal(ended_from_s)})"""


def record_key(scope: Scope) -> str:
    """Returns a text for all that a kind's record depends on, besides the selected jobs."""
    held = summary_key(
        "held-vram", lambda jobs: _with_held_vram(scope, with_gpu_counters(scope.engine, jobs))
    )
    return repr((AMOUNTS, scope.settings.advice, inventory(scope.engine), held))


def _key(run: str, kind: str = "kind_id") -> str:
    """One number for both, or the engine may join on the kind alone, which is quadratic."""
    return f"{kind} * {2**32} + {run}"


def _after_runs(scope: Scope, attempts: str, uses: Sequence[str]) -> str:
    """Returns each run with its request, and its kind's record once it had ended."""
    settings = scope.settings.advice
    memory = _memory(scope)
    # A sliding sum is slow, so each carries several counts.
    sums, counts = [], []
    for window, tests in (("past", _COUNTS), ("recent", _RECENT_COUNTS)):
        names = list(tests)
        for first in range(0, len(names), 3):
            units = {name: 2 ** (_COUNT_BITS * n) for n, name in enumerate(names[first:][:3])}
            terms = (f"CASE WHEN {tests[name]} THEN {u} ELSE 0 END" for name, u in units.items())
            packed = f"{window}_{first}"
            sums.append(f"CAST(sum({' + '.join(terms)}) OVER {window} AS BIGINT) AS {packed}")
            counts += [
                f"({packed} >> {_COUNT_BITS * n}) & {2**_COUNT_BITS - 1} AS {name}"
                for n, name in enumerate(units)
            ]
    most = [f"max(used_{use}) OVER ever AS most_{use}" for use in uses]
    return f"""(
        SELECT *, least(run, {memory}) AS runs, {", ".join(counts)} FROM (
            SELECT kind_id, run, {", ".join([*_REQUEST, *most, *sums])}, held_vram AS asked_vram
            FROM {attempts} a WHERE ran
            WINDOW ever AS (PARTITION BY kind_id ORDER BY run ROWS UNBOUNDED PRECEDING),
                past AS (PARTITION BY kind_id ORDER BY run ROWS {memory - 1} PRECEDING),
                recent AS (PARTITION BY kind_id ORDER BY run
                    ROWS {settings.min_runs - 1} PRECEDING)) a)"""


def _memory(scope: Scope) -> int:
    """Returns how many of its latest runs a kind's record covers."""
    return max(scope.settings.advice.history_runs, scope.settings.advice.min_runs)


def _batch(jobs: str, until: datetime | None) -> str:
    return f"(SELECT * FROM {_as_they_stood(jobs, until)} j WHERE is_batch)"


def _as_they_stood(jobs: str, until: datetime | None) -> str:
    """Returns the jobs that have a user, with their `AMOUNTS`, as they stood at `until`."""
    ended = f"{ENDED} AND ended_at < {literal(until)}" if until else ENDED
    return f"""(
        SELECT *, CASE WHEN has_ended THEN end_s END AS done_s,
            has_ended AND coalesce(started_at IS NOT NULL AND elapsed_s >= 0, FALSE) AS ran
        FROM (
            SELECT *, {AMOUNTS}, {ATTEMPT} AS attempt_id, {seconds("submitted_at")} AS submit_s,
                {ended} AS has_ended, {WHOLE_RUN} AS completed,
                submitted_at IS NOT NULL AND NOT coalesce(interactive, FALSE) AND state <> 'UNKNOWN'
                    AND (ended_at >= submitted_at OR NOT {ENDED}) AS is_batch
            FROM {jobs} j WHERE user_name IS NOT NULL) j)"""


def _with_held_vram(scope: Scope, jobs: str) -> str:
    """Returns `jobs` with the memory of each of their GPUs, where any job's use of it is known."""
    if not any_job(scope.engine, "with_vram"):
        return f"(SELECT *, CAST(NULL AS DOUBLE) AS held_vram FROM {jobs} j)"
    return f"""(
        SELECT *, CASE WHEN gpus = floor(gpus) THEN allocated_vram_gib / nullif(gpus, 0) END * {GIB}
            AS held_vram FROM {with_metrics(scope, jobs, requests=False)} j)"""
