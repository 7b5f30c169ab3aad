"""Turns the text of Unity's `Jobs` table into rows of `jobs`."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from nodewise.domain.jobs import format_gpu_mix
from nodewise.domain.settings.formats import Unity
from nodewise.domain.sql import is_in
from nodewise.domain.units import MIB
from nodewise.sources.base import InputFile, Intake
from nodewise.sources.raw import held, provided
from nodewise.sources.slurm import fields
from nodewise.sources.slurm.hostlist import expand_distinct
from nodewise.sources.times import time_problem, time_reader
from nodewise.sources.unity.columns import NUMBERS, TIMES

_NO_NUMBER = ("nan", "-nan", "null", "none", "<na>", "na", "n/a", "inf", "-inf")
# Slurm writes "unlimited" and "not set" as the largest 32-bit numbers.
_NO_LIMIT = 2**31 - 2
_MOST_BYTES = 2**55
_HOST_LIST = r"""CASE WHEN coalesce(NodeList, Nodes) NOT ILIKE '%none%assigned%'
    THEN trim(regexp_replace(regexp_replace(coalesce(nullif(NodeList, '[]'), Nodes),
        '^\[(.*)\]$', '\1', 's'), '[''"\\,\s]+', ',', 'g'), ',') END"""
_GPU_TYPES = {
    "gpu_text": pa.string(), "gpu_count": pa.float64(), "gpu_model": pa.string(),
    "gpus_by_model": pa.string(), "gpus_listed": pa.float64(), "mix_is_guessed": pa.bool_(),
}  # fmt: skip
_CONSTRAINT_TYPES = {"constraint_text": pa.string(), "features": pa.list_(pa.string())}

_NOTHING = ("", "null", "none", "nan", "<na>", "(null)")
_COUNTED = re.compile(r"([^\s,{}()\[\]=:][^,{}()\[\]=:]*?)\s*[=:,]\s*(\d{1,6}(?:\.\d+)?)(?![\w.])")


@contextmanager
def typed_jobs(intake: Intake, file: InputFile, texts: str) -> Iterator[str]:
    """Yields a table that has each number as `n_NAME`, each time as `t_NAME`, and the lists."""
    db, times = intake.db, time_reader(intake, file, texts, TIMES)
    hosts = expand_distinct(db, f"SELECT {_HOST_LIST} FROM {texts}")
    gpus = [
        {"gpu_text": text, "gpu_count": count, **_gpu_models(text, count)}
        for text, count in db.execute(
            f"SELECT DISTINCT GPUType, {_number('GPUs')} FROM {texts} WHERE GPUType IS NOT NULL"
        ).fetchall()
    ]
    features = [
        {"constraint_text": text, "features": _constraints(text)}
        for (text,) in db.execute(
            f'SELECT DISTINCT "Constraints" FROM {texts} WHERE "Constraints" IS NOT NULL'
        ).fetchall()
    ]
    values = [
        *(f"{_number(name)} AS n_{name}" for name in NUMBERS),
        *(f"{times.parse(name, earlier=True)} AS t_{name}" for name in TIMES),
        f"{times.parse('EndTime')} AS late_end",
        f"{fields.state('Status')} AS state",
        f"{_HOST_LIST} AS host_list",
    ]
    problems = [
        *(time_problem(name, name, f"t_{name}") for name in TIMES),
        *map(_number_problem, NUMBERS),
        """CASE WHEN state IS NULL AND Status IS NOT NULL
            THEN 'Status ''' || left(Status, 60) || ''' is not a job state' END""",
        "hosts_problem",
    ]
    with (
        provided(intake, pa.Table.from_pylist(gpus, pa.schema(_GPU_TYPES.items()))) as models,
        provided(intake, pa.Table.from_pylist(features, pa.schema(_CONSTRAINT_TYPES.items()))) as c,
        held(
            intake,
            f"""SELECT * EXCLUDE ({", ".join((*NUMBERS, *TIMES))}, NodeList, Nodes, host_list,
                    GPUType, gpu_text, "Constraints", constraint_text),
                CASE WHEN n_TimeLimit > 0 AND n_TimeLimit < {_NO_LIMIT} THEN n_TimeLimit END
                    AS limit_given,
                coalesce({", ".join(problems)}) AS _problem
            FROM (SELECT *, {", ".join(values)} FROM {texts})
            LEFT JOIN {hosts} USING (host_list)
            LEFT JOIN {models} ON gpu_text = GPUType AND gpu_count IS NOT DISTINCT FROM n_GPUs
            LEFT JOIN {c} ON constraint_text = "Constraints" """,
        ) as typed,
    ):
        yield typed
    db.execute(f"DROP TABLE {hosts}")


def is_skipped(chosen: Unity) -> str:
    """Returns a condition that the settings leave a job out."""
    tests = (
        is_in("Account", chosen.skip_accounts),
        is_in('"Partition"', chosen.skip_partitions),
        is_in("QOS", chosen.skip_qos),
    )
    return f"coalesce({' OR '.join(tests)}, FALSE)"


def job_rows(intake: Intake, typed: str) -> str:
    """Returns a query for rows of `jobs`."""
    chosen = intake.settings.unity
    memory = "nullif(n_Memory, 0)" + (f" * {MIB}" if chosen.memory_unit == "mib" else "")
    if chosen.memory_per == "node":
        memory += " * coalesce(len(hosts), 1)"
    cores = "n_CPUs" if chosen.cpu_usage_of == "allocation" else "1"
    gpu_use = "gpu_util_peak" if chosen.gpu_usage == "peak" else "gpu_util"
    has_gpu_column = f"(SELECT count(n_GPUs) + count(gpus_listed) > 0 FROM {typed})"
    gpus = f"coalesce(n_GPUs, gpus_listed, CASE WHEN {has_gpu_column} THEN 0 END)"
    return f"""
        SELECT _line, _problem, job_id, family_id,
            -- Records that share an id and a submit time would otherwise be one attempt.
            CASE WHEN repeat = 1 THEN raw_id ELSE raw_id || '#' || repeat END AS job_id_raw,
            JobName AS job_name, "User" AS user_name, Account AS account,
            "Partition" AS partition_name, QOS AS qos, state,
            CASE WHEN upper(ExitCode) = 'SUCCESS' THEN 0 END AS exit_code,
            {_real("t_SubmitTime")} AS submitted_at, {_real("t_StartTime")} AS started_at,
            {_real("CASE WHEN t_EndTime < t_StartTime THEN late_end ELSE t_EndTime END")}
                AS ended_at,
            n_Elapsed AS elapsed_s,
            limit_given * {60 if chosen.time_limit_unit == "minutes" else 1} AS time_limit_s,
            hosts AS nodes, n_CPUs AS cpus, {_bytes(memory)} AS mem_bytes, {gpus} AS gpus,
            gpu_model, gpus_by_model, features AS constraints,
            {_flag("Interactive")} AS interactive,
            {_bytes("n_CPUMemUsage")} AS mem_peak_bytes,
            CASE WHEN n_CPUComputeUsage BETWEEN 0 AND 1e6
                THEN n_CPUComputeUsage / 100 * {cores} * n_Elapsed END AS cpu_used_s,
            CASE WHEN {gpus} > 0 THEN {_bytes("n_GPUMemUsage")} END AS gpu_mem_peak_bytes,
            CASE WHEN {gpus} > 0 AND n_GPUComputeUsage BETWEEN 0 AND 100
                THEN n_GPUComputeUsage / 100 END AS {gpu_use},
            CASE WHEN mix_is_guessed THEN ['gpus_by_model'] END AS assumed
        FROM (
            SELECT *, dense_rank() OVER (PARTITION BY raw_id, t_SubmitTime
                ORDER BY _problem IS NOT NULL, t_StartTime, "UUID") AS repeat
            FROM {_with_ids(intake, typed)})
        WHERE NOT {is_skipped(chosen)}"""


def _with_ids(intake: Intake, typed: str) -> str:
    """Adds the ids. Exports differ in whether JobID is a task's own or its array's."""
    is_task = f"coalesce(n_ArrayID BETWEEN 0 AND 4e9 AND {_flag('IsArray')} IS NOT FALSE, FALSE)"
    own, other = _whole("JobID"), f"nullif(nullif({_whole('ArrayJobID')}, '0'), '-1')"
    ((names_array,),) = intake.db.execute(f"""SELECT count(*) > 0 FROM (
        SELECT 1 FROM {typed} WHERE {is_task} GROUP BY JobID, t_SubmitTime
        HAVING min(n_ArrayID) < max(n_ArrayID))""").fetchall()
    array = f"CASE WHEN {is_task} THEN {own if names_array else other} END"
    shown = f"coalesce({array} || '_' || TRY_CAST(n_ArrayID AS BIGINT), {own})"
    raw = own
    if names_array:
        raw = f"coalesce(CASE WHEN {is_task} THEN nullif({other}, {own}) END, {shown})"
    return f"(SELECT *, {shown} AS job_id, {raw} AS raw_id, {array} AS family_id FROM {typed})"


def _whole(text: str) -> str:
    """A column with gaps passes through pandas as floating point."""
    return rf"regexp_replace({text}, '\.0+$', '')"


def _number(text: str) -> str:
    value = f"TRY_CAST({text} AS DOUBLE)"
    return f"CASE WHEN isfinite({value}) THEN {value} END"


def _number_problem(name: str) -> str:
    return f"""CASE WHEN n_{name} IS NULL AND NOT {is_in(f"lower({name})", _NO_NUMBER)}
        THEN '{name} ''' || left({name}, 60) || ''' is not a number' END"""


def _bytes(amount: str) -> str:
    return f"CASE WHEN {amount} BETWEEN 0 AND {_MOST_BYTES} THEN TRY_CAST({amount} AS BIGINT) END"


def _real(time: str) -> str:
    """Slurm's database holds zero for a time that never came."""
    return f"CASE WHEN {time} >= '1970-01-03 00:00:00+00' THEN {time} END"


def _flag(text: str) -> str:
    """`Interactive` holds the name of the application, such as `jupyter`, in some files."""
    no = ("false", "f", "no", "n", "0", "0.0", "non-interactive", "none", "nan")
    return f"(NOT {is_in(f'lower({text})', no)})"


def _items(text: str) -> list[str]:
    """Returns the items of `[a, 'b']` or `['a' 'b']`, as DuckDB, pandas or JSON spell it."""
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1]
    words = re.split(r"[,\s]+", _unquoted(text))
    return [word for word in words if word.lower() not in _NOTHING]


def _constraints(text: str) -> list[str]:
    """Returns a job's constraints, with `a&b` as two and `a|b` as one."""
    parts = ([item] if re.search(r"[(\[|]", item) else item.split("&") for item in _items(text))
    return [name for part in parts for name in part if name]


def _gpu_models(text: str, gpus: float | None) -> dict[str, Any]:
    """Returns a job's GPU columns from `GPUType`: a list of models, or a map to their counts."""
    counts: dict[str, float] = {}
    guessed = False
    if text.startswith(("{", "[(")):
        for model, count in _COUNTED.findall(_unquoted(text)):
            counts[model] = counts.get(model, 0) + float(count)
    elif listed := [model for model in _items(text) if model.lower() != "cpu"]:
        # The old form has no counts, unless it happens to name each GPU.
        total = gpus or len(listed)
        counts = {model: total * n / len(listed) for model, n in Counter(listed).items()}
        guessed = total != len(listed)
    counts = {model: count for model, count in counts.items() if count}
    is_mix = len(counts) > 1
    return {
        "gpu_model": "+".join(sorted(counts)) or None,
        "gpus_by_model": format_gpu_mix(counts) if is_mix else None,
        "gpus_listed": sum(counts.values()),
        "mix_is_guessed": is_mix and guessed,
    }


def _unquoted(text: str) -> str:
    return re.sub(r"""['"\\]""", "", text)
