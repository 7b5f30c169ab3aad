"""Any table with a row for each job."""

from collections.abc import Mapping

import pyarrow as pa

from nodewise.domain.jobs import JOBS
from nodewise.domain.sql import literal
from nodewise.domain.units import count
from nodewise.sources.base import InputFile, Intake, ReadOptions, Source, each_file
from nodewise.sources.tables.job_states import (
    PBS_LETTERS,
    has_pbs_states,
    read_pbs_outcomes,
    read_state,
)
from nodewise.sources.tables.shared_ids import with_tasks_apart
from nodewise.sources.tables.typed import TypedTable, read_gres, typed_table
from nodewise.sources.tables.unstated_units import (
    assume_memory_units,
    assume_percentages,
    settle_durations,
)
from nodewise.sources.tables.vocabulary import Vocabulary

_SYNONYMS = {
    "cluster": "cluster_name",
    "job_id": "job_number job_no slurm_job_id id_job jid id job",
    "family_id": "array_job_id",
    "job_name": "name",
    "user_name": "user owner login submitter user_id uid",
    "account": "account_name project project_name project_id group",
    "partition_name": "partition queue queue_name",
    "state": "job_state status job_status final_state outcome result",
    "exit_code": "exit_status return_code",
    "exit_signal": "signal",
    "submitted_at": "submit_time submit submitted submission_time submitted_time submit_date "
    "time_submit queued_at queued_time created_at ctime",
    "eligible_at": "eligible eligible_time time_eligible eligible_date",
    "started_at": "start_time start started start_date time_start begin begin_time",
    "ended_at": "end_time end ended end_date time_end finish_time finished_at finished finish "
    "completed_at completion_time stop_time finish_date stop_date",
    "elapsed_s": "elapsed_raw:s elapsed_time run_time duration walltime_used wallclock_used "
    "used_walltime resources_used_walltime",
    "time_limit_s": "timelimit_raw:min wallclock_req:s req_walltime requested_walltime "
    "walltime_req walltime_requested walltime_limit requested_time resource_list_walltime",
    "nodes": "node_list node_names node hosts host_list host hostname exec_host exec_vnode",
    "node_count": "nnodes num_nodes node_num alloc_nodes nodes_alloc nodes_used nodes_req "
    "req_nodes nodes_requested",
    "cpus": "ncpus alloc_cpus num_cpus cpu_num cpu_count cpus_alloc cores ncores num_cores "
    "processors procs nprocs cpu",
    "mem_bytes": "memory alloc_mem mem_alloc memory_allocated ram",
    "gpus": "ngpus num_gpus num_gpu gpu_num gpu_count alloc_gpus gpus_alloc gpu gres alloc_gres",
    "gpu_model": "gpu_type gpu_name",
    "cpus_requested": "req_cpus cpus_req processors_req cores_req requested_cpus",
    "mem_requested_bytes": "req_mem:slurm mem_req:slurm requested_memory memory_requested",
    "gpus_requested": "req_gpus gpus_req requested_gpus req_gres",
    "constraints": "constraint features",
    "interactive": "is_interactive",
    "step_tasks": "ntasks",
    "cpu_used_s": "total_cpu cpu_time_used",
    "mem_peak_bytes": "max_rss peak_mem peak_memory max_mem max_memory mem_used memory_used",
    "gpu_mem_peak_bytes": "peak_gpu_mem gpu_mem_used gpu_memory_used max_gpu_mem vram_used",
    "gpu_util": "gpu_utilization gpu_utilisation avg_gpu_util mean_gpu_util gpu_util_mean",
    "gpu_util_peak": "max_gpu_util gpu_util_max peak_gpu_util",
}
VOCABULARY = Vocabulary(JOBS, _SYNONYMS)

_IDS = ("job_id", "job_id_raw")
_LIFE = {"state", "submitted_at", "started_at", "ended_at", "elapsed_s"}
_REQUESTS = {
    "cpus": "cpus_requested",
    "gpus": "gpus_requested",
    "mem_bytes": "mem_requested_bytes",
}


def _detect(file: InputFile, options: ReadOptions) -> bool:
    if (layout := VOCABULARY.layout(file, options)) is None:
        return False
    found = VOCABULARY.found_in(layout.names, options)
    meanings = [VOCABULARY.meaning(name, options) for name in layout.names if name]
    # Many tables have an `id` and a `status`, so such vague names need more beside them.
    vague = {"id", "job"} & {name.lower() for name in layout.names}
    exact = any(m and m.column in _IDS and m.rank <= 0 for m in meanings)
    if vague and not exact and (len(found) < 4 or found <= {"job_id", "nodes", *_LIFE}):
        return False
    # Without a state or a time it adds to jobs, unless another column makes it a series, as a
    # `node` or a `gpu` does beside a time and a reading.
    names_a_gpu = any(m and m.column in ("nodes", "gpus") and m.rank > 0 for m in meanings)
    sampled = "observed_at" in found and bool(found & {"gpu_util", "gpu_mem_peak_bytes"})
    adds = len(found) > 1 and all(meanings) and not (names_a_gpu and sampled)
    return bool(found & set(_IDS)) and bool(found & _LIFE or adds)


def _read(file: InputFile, intake: Intake) -> None:
    with typed_table(file, intake, VOCABULARY, *_IDS) as typed:
        is_pbs = "state" in typed.texts and has_pbs_states(typed)
        if not typed.is_export:
            _tidy_ids(typed)
            _read_slurm_spellings(typed)
        _read_state(typed, PBS_LETTERS if is_pbs else {})
        _read_nodes(typed)
        assume_memory_units(typed)
        assume_percentages(typed)
        typed.read_rest()
        settle_durations(typed)
        if is_pbs:
            read_pbs_outcomes(typed)
        _allocation_from_request(typed)
        intake.add("jobs", file, with_tasks_apart(typed))


def _tidy_ids(typed: TypedTable) -> None:
    """Leaves out job steps, and undoes a spreadsheet's formatting of ids as numbers."""
    ids = [column for column in (*_IDS, "family_id") if column in typed.texts]
    first, relation = typed.texts[ids[0]], typed.table.relation
    if typed.survey(rf"count(*) FILTER (regexp_matches({first}, '\d\.(batch|extern)$'))"):
        ((steps,),) = typed.intake.db.execute(
            rf"DELETE FROM {relation} WHERE regexp_matches({first}, '\d\.(batch|extern|\d+)$')"
        ).fetchall()
        typed.intake.note(
            typed.file,
            f"Left out {count(steps, 'job step')}. To have their use counted, load sacct's own "
            "output.",
        )
    marks = ".,'' \u00a0\u202f" if typed.decimal_mark == "," else ",'' \u00a0\u202f"
    for column in ids:
        text = typed.texts[column]
        formatted = rf"\d+[.,]00?|\d{{1,3}}([{marks}]\d{{3}})+([.,]00?)?"
        typed.texts[column] = rf"""(CASE WHEN regexp_full_match({text}, '{formatted}')
            THEN regexp_replace({text}, '[.,]00?$|\D', '', 'g') ELSE {text} END)"""
        typed.complain(
            column,
            rf"regexp_full_match({text}, '\d[.,]\d+E\+\d+')",
            "was rounded by a spreadsheet",
        )


def _read_slurm_spellings(typed: TypedTable) -> None:
    read_gres(typed, "gpus", "gpu_model")
    read_gres(typed, "gpus_requested", "gpu_model_requested")
    if text := typed.texts.get("exit_code"):
        pair = r"^(\d{1,9}):(\d{1,9})$"
        typed.texts["exit_code"] = rf"regexp_replace({text}, '{pair}', '\1')"
        if "exit_signal" not in typed.texts:
            signal = f"regexp_extract({text}, '{pair}', 2)"
            typed.values["exit_signal"] = f"TRY_CAST({signal} AS BIGINT)"


def _read_state(typed: TypedTable, letters: Mapping[str, str]) -> None:
    if "state" in typed.texts:
        mapping = {**letters, **typed.intake.options.mapping}
        typed.values["state"] = typed.read_with(
            "state",
            lambda text: read_state(text, mapping),
            pa.string(),
            "is not a known state; translate it with --map THEIRS=FAILED or the like",
        )


def _read_nodes(typed: TypedTable) -> None:
    if not (text := typed.texts.get("nodes")):
        return
    if "node_count" not in typed.texts:
        # Many tables mean a count by "nodes". One by any other name holds names.
        counts = typed.survey(rf"avg(CAST(regexp_full_match({text}, '\d{{1,5}}(\.0)?') AS INT))")
        if typed.meanings["nodes"].rank == 0 and (counts or 0) > 0.9:
            typed.reassign("nodes", "node_count")
            typed.intake.note(typed.file, "The column of nodes holds counts, not names.")
            return
    typed.values["nodes"] = typed.hosts("nodes")


def _allocation_from_request(typed: TypedTable) -> None:
    """Takes a job to have been given what it asked for, if the table says only that."""
    asked = typed.meanings.get("mem_requested_bytes")
    if asked and asked.rank > 0:
        # To Slurm, a request for no memory is one for all of the node's.
        typed.values[asked.column] = f"nullif({typed.values[asked.column]}, 0)"
    taken = {
        column: typed.values[request]
        for column, request in _REQUESTS.items()
        if request in typed.values and column not in typed.values
    }
    if taken and "assumed" not in typed.values:
        names = (f"CASE WHEN {taken[c]} NOT NULL THEN {literal(c)} END" for c in sorted(taken))
        typed.values |= taken
        typed.values["assumed"] = f"list_filter([{', '.join(names)}], lambda name: name NOT NULL)"
        typed.intake.note(
            typed.file, "It gives requests only, so each job is assumed to have held its request."
        )


SOURCE = Source("jobs", _detect, each_file(_read))
