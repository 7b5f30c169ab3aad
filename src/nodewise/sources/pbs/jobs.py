"""Makes rows of `jobs` from PBS's attributes, which the log and qstat both give."""

from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nodewise.domain.schemas import SIMULATED_CLUSTER
from nodewise.domain.sql import lookup
from nodewise.sources.batch.logs import with_each_distinct
from nodewise.sources.pbs import endings, resources

_NUMBERS = ("ctime", "etime", "start", "end", "Exit_status")
# As the log names them, with times in seconds since 1970.
ATTRIBUTES = (
    *_NUMBERS, "queue", "exec_host", "exec_vnode", "exec_gpus", "array_indices",
    "resources_used.cput", "resources_used.mem", "resources_used.walltime",
    "Resource_List.walltime",
    *(f"Resource_List.{key}" for key in resources.KEYS),
)  # fmt: skip
NAMES = ("user", "group", "account", "project", "jobname")
_ASKED = {
    **dict.fromkeys(("asked_chunks", "asked_cores", "asked_gpus", "asked_tasks"), pa.int64()),
    "asked_mem": pa.float64(),
    **dict.fromkeys(("asked_model", "unread"), pa.string()),
}
# `12[3].server` is task 3 of array 12, as is `12-3.server` in an old Torque.
_ID = r"^([0-9]+)(?:\[([0-9]*)\]|-([0-9]+))?(?:[.@](.*))?$"
# The time used lags the clock, by a poll of the node or by staging. Beyond this, it was suspended.
_LAG_S = 600
_UNITS = {f"{it}{b}": 1024**n for n, it in enumerate(["", *"kmgtp"]) for b in ("", "b")}


def with_requests(table: pa.Table) -> pa.Table:
    """Adds the totals that each row's resource list asks for."""
    cells = (table[f"Resource_List.{key}"].cast(pa.string()) for key in resources.KEYS)
    lists = pc.binary_join_element_wise(*cells, "\n", null_handling="replace")
    return with_each_distinct(table, lists, _totals, _ASKED)


@lru_cache(maxsize=2**14)
def _totals(cells: str) -> dict[str, Any]:
    listed = {key: it for key, it in zip(resources.KEYS, cells.split("\n"), strict=False) if it}
    try:
        chunks = resources.chunks(listed)
    except ValueError as error:
        return {"unread": "it has a bad request: t" + str(error).rpartition(". ")[0][1:]}

    def total(field: str, summed: str = "") -> int | None:
        # The server's own sums include what it gives a chunk by default.
        if "select" in listed and listed.get(summed, "").isdecimal():
            return int(listed[summed][:9])
        return sum(it.count * (getattr(it, field) or 0) for it in chunks) or None

    return {
        "asked_chunks": sum(chunk.count for chunk in chunks),
        "asked_cores": total("cores", "ncpus"),
        "asked_gpus": total("gpus", "ngpus"),
        "asked_tasks": total("tasks"),
        "asked_mem": float(total("mem_bytes") or 0) or None,
        "asked_model": "+".join(sorted({it.model for it in chunks if it.gpus and it.model}))
        or None,
    }


def job_id(pbs_id: str) -> str:
    """Returns SQL for the stored form of an id: `12_3`, and `12_` for a whole array."""
    return f"rtrim(translate(regexp_extract({pbs_id}, '^[^.@]*'), '[-', '__'), ']')"


def _seconds(text: str) -> str:
    parts = f"TRY_CAST(string_split({text}, ':') AS DOUBLE[])"
    return f"""list_transform([{parts}], lambda it: it[-1] + 60 * coalesce(it[-2], 0)
        + 3600 * coalesce(it[-3], 0) + 86400 * coalesce(it[-4], 0))[1]"""


def _bytes(text: str) -> str:
    unit = lookup(f"ltrim(lower({text}), '0123456789.')", _UNITS)
    # Nearly every log has kb, which needs none of the dearer steps.
    return f"""TRY_CAST(CASE WHEN ends_with({text}, 'kb')
        THEN TRY_CAST(replace({text}, 'kb', '') AS DOUBLE) * 1024
        ELSE TRY_CAST(rtrim(lower({text}), 'kmgtpb') AS DOUBLE) * {unit} END AS BIGINT)"""


def parsed(rows: str) -> str:
    """Returns a query that reads the values of `rows`, which came from `with_requests`.

    They also have `id`, `kind`, `_problem` and `NAMES`. A `kind` is a state, or the letter of the
    record of an end: E, or R before a rerun. Columns that begin with an underscore are kept.
    """
    # `node/3`, `node/0*8` in PBS, or `node/0-3,6` in Torque.
    slots = r"""list_sum([
        CASE WHEN contains(it, '*') THEN TRY_CAST(split_part(it, '*', 2) AS INTEGER)
        ELSE list_sum([1 + coalesce(TRY_CAST(split_part(span, '-', 2) AS INTEGER)
            - TRY_CAST(split_part(span, '-', 1) AS INTEGER), 0)
            FOR span IN string_split(split_part(it, '/', 2), ',')]) END
        FOR it IN string_split(exec_host, '+')])"""
    # pbsnodes is read by short names too.
    hosts = r"""if(is_torque OR NOT contains(exec_host, '.'), exec_host,
        regexp_replace(exec_host, '([A-Za-z][^./+]*)[.][^/+]*', '\1', 'g'))"""
    numbers = ", ".join(f'TRY_CAST("{it}" AS BIGINT) AS n_{it}' for it in _NUMBERS)
    unread = " ".join(
        f"""WHEN "{it}" IS NOT NULL AND (n_{it} IS NULL OR n_{it} NOT BETWEEN -1e9 AND 1e11)
            THEN 'its {it} is not a plausible number'"""
        for it in _NUMBERS
    )
    return f"""
        SELECT COLUMNS('^_[ftl]'), id, kind, {job_id("id")} AS own_id, array_indices,
            nullif(jobname, '') AS job_name, nullif("user", '') AS user_name,
            queue AS partition_name,
            coalesce(nullif(account, ''), nullif(nullif(project, ''), '_pbs_project_default'),
                nullif("group", '')) AS account,
            n_ctime AS submitted, nullif(n_etime, 0) AS eligible, nullif(n_start, 0) AS started,
            n_end AS ended, n_Exit_status AS status,
            coalesce(exec_vnode, "Resource_List.select") IS NULL AS is_torque,
            nullif({_seconds('"Resource_List.walltime"')}, 0) AS time_limit_s,
            CASE WHEN contains(exec_host, '+') THEN list_sort(list_distinct(
                    [split_part(it, '/', 1) FOR it IN string_split({hosts}, '+')]))
                WHEN exec_host IS NOT NULL THEN [split_part({hosts}, '/', 1)] END AS nodes,
            CASE WHEN "Resource_List.select" IS NOT NULL THEN asked_cores
                WHEN exec_vnode IS NOT NULL THEN list_sum(CAST(
                    regexp_extract_all(exec_vnode, ':ncpus=([0-9]{{1,7}})', 1) AS INTEGER[]))
                ELSE greatest({slots}, CASE WHEN exec_host IS NOT NULL
                    THEN TRY_CAST("Resource_List.ncpus" AS INTEGER) END) END AS held_cores,
            len(string_split(exec_gpus, '+')) AS held_gpus, COLUMNS('^asked_'),
            {_seconds('"resources_used.cput"')} AS cpu_used_s,
            CASE WHEN NOT is_torque THEN {_seconds('"resources_used.walltime"')} END AS used_s,
            nullif({_bytes('"resources_used.mem"')}, 0) AS mem_peak_bytes,
            coalesce(_problem, unread, CASE {unread}
                WHEN NOT regexp_matches(id, '{_ID}') THEN 'it has no job id'
                WHEN n_ctime IS NULL THEN 'it has no ctime'
                WHEN kind IN ('E', 'R') AND n_end IS NULL THEN 'it has no end' END) AS _problem
        FROM (SELECT *, {numbers} FROM {rows})"""


def cluster(pbs_id: str) -> str:
    """Returns SQL for a job's cluster. A server's name is none, but the simulator's must show."""
    return f"CASE WHEN ends_with({pbs_id}, '.{SIMULATED_CLUSTER}') THEN '{SIMULATED_CLUSTER}' END"


def jobs(rows: str, seen_at: str) -> str:
    """Returns a query of jobs from `parsed` rows, with `ended_by`: who deleted each.

    Of a whole array it keeps only the tasks that wait.
    """
    state = endings.ended_state(
        "status", "started", "ran_s >= time_limit_s", "is_torque", "ended_by"
    )
    until = f"coalesce(ended, epoch(CAST({seen_at} AS TIMESTAMPTZ)))"
    ran = f"if(used_s BETWEEN 1 AND {until} - started - {_LAG_S}, used_s, ended - started)"
    times = ", ".join(
        f"make_timestamptz(CASE WHEN _problem IS NULL THEN {it} END * 1000000) AS {it}_at"
        for it in ("submitted", "eligible", "started", "ended")
    )
    return f"""
        SELECT COLUMNS('^_'), {cluster("id")} AS cluster,
            own_id || if(is_array, '[' || array_indices || ']', '') AS job_id, job_id AS job_id_raw,
            job_name, user_name, account, partition_name, {times},
            CASE WHEN kind = 'E' OR ending = 'NODE_FAIL' AND kind = 'R' THEN ending
                WHEN kind = 'R' THEN 'REQUEUED' ELSE kind END AS state,
            {endings.exit_code("status")} AS exit_code,
            coalesce({endings.exit_signal("status")}, 0 * status) AS exit_signal,
            CASE WHEN state = 'CANCELLED' THEN nullif(ended_by, '') = 'root' END
                AS cancelled_by_root,
            ran_s AS elapsed_s, time_limit_s, nodes,
            coalesce(len(nodes), asked_chunks) AS node_count,
            coalesce(held_cores, asked_cores) AS cpus, asked_cores AS cpus_requested,
            coalesce(held_gpus, asked_gpus, 0) AS gpus, coalesce(asked_gpus, 0) AS gpus_requested,
            asked_model AS gpu_model, asked_model AS gpu_model_requested,
            TRY_CAST(asked_mem AS BIGINT) AS mem_bytes, mem_bytes AS mem_requested_bytes,
            coalesce(asked_tasks, CASE WHEN len(nodes) = 1 THEN 1 END) AS step_tasks,
            cpu_used_s, mem_peak_bytes,
            CASE WHEN ended IS NULL THEN {seen_at} END AS observed_at,
            CASE WHEN asked_model IS NOT NULL THEN ['gpu_model'] END AS assumed
        FROM (SELECT *, {ran} AS ran_s, {state} AS ending, ends_with(own_id, '_') AS is_array
              FROM {rows})
        WHERE _problem IS NOT NULL OR NOT is_array OR started IS NULL AND array_indices NOT NULL"""
