"""Parses the records of jobs, as opposed to those of their steps."""

import pyarrow as pa

from nodewise.domain import states
from nodewise.domain.sql import is_in
from nodewise.sources.slurm import fields
from nodewise.sources.slurm.accounting import resources
from nodewise.sources.slurm.accounting.cells import NO_NUMBER, NO_TEXT, CellSql
from nodewise.sources.slurm.accounting.clock import Clock
from nodewise.sources.slurm.hostlist import NO_HOSTS

TIME_COLUMNS = ["Submit", "Eligible", "Start", "End"]
_GROUP_MARK = "[,. \u00a0\u202f]"
_ASKS_FOR_GPU = r"\s(?:--gres[= ]\S*gpu|--gpus|-G\s?[0-9a-z])"


def with_resources(cells: pa.Table) -> pa.Table:
    """Adds what is cheaper to read once per distinct value: `held`, `asked`, `gres`, `features`."""

    def column(name: str) -> pa.Array:
        if name not in cells.column_names:
            return pa.nulls(len(cells), pa.string())
        return cells[name].combine_chunks()

    return (
        cells.append_column("held", resources.resources(column("AllocTRES")))
        .append_column("asked", resources.resources(column("ReqTRES")))
        .append_column("gres", resources.gres_resources(column("AllocGRES")))
        .append_column("features", resources.constraints(column("Constraints")))
    )


def job_rows_query(cells: pa.Table, relation: str, clock: Clock) -> str:
    """Returns a query that parses job records, which `with_resources` has prepared."""
    sql = CellSql(cells)
    sql.read("AllocTRES", lambda _: "nullif(held.is_unreadable IS TRUE, TRUE)", "a TRES list")
    sql.read("ReqTRES", lambda _: "nullif(asked.is_unreadable IS TRUE, TRUE)", "a TRES list")
    state = sql.read("State", fields.state, "a job state", NO_TEXT)
    elapsed = elapsed_s(sql)
    node_list, never_started = sql.text("NodeList"), "_never_started"
    sql.values[never_started] = f"""coalesce({is_in(state, states.WAITING)}, FALSE)
        OR (coalesce({elapsed}, 0) = 0 AND coalesce({is_in(node_list, NO_HOSTS)}
            OR lower({sql.text("Start")}) IN ('none', 'unknown'), FALSE))"""
    unfinished = is_in(state, (*states.ACTIVE, *states.WAITING))
    submit_line = sql.text("SubmitLine")
    columns = {
        "_row": "_row",
        "cluster": sql.text("Cluster"),
        "job_id": sql.text("JobID"),
        "job_id_raw": sql.text("JobIDRaw"),
        "job_name": sql.text("JobName"),
        "user_name": sql.text("User", "UID"),
        "account": sql.text("Account"),
        "partition_name": sql.text("Partition"),
        "qos": sql.text("QOS"),
        "state": state,
        "exit_code": f"""CASE WHEN {unfinished} THEN NULL
            ELSE {sql.read("ExitCode", fields.exit_code, "an exit code")} END""",
        "exit_signal": f"""CASE WHEN {unfinished} THEN NULL
            ELSE {fields.exit_signal(sql.text("ExitCode"))} END""",
        "submitted_at": clock.read(sql, "Submit"),
        "eligible_at": clock.read(sql, "Eligible"),
        # Old versions give a job that was cancelled in the queue a start equal to its end.
        "started_at": f"CASE WHEN NOT ({never_started}) THEN {clock.read(sql, 'Start')} END",
        "ended_at": f"CASE WHEN {unfinished} THEN NULL ELSE {clock.read(sql, 'End')} END",
        "is_local": clock.is_local,
        "never_started": never_started,
        "elapsed_s": f"{elapsed} * (NOT ({never_started}))::INTEGER",
        "time_limit_s": f"""nullif(coalesce({sql.read("TimelimitRaw", _minutes, "a number")},
            {sql.read("Timelimit", _limit, "a duration")}), 0)""",
        "node_list": f"CASE WHEN NOT ({never_started}) THEN {node_list} END",
        "constraints": "features",
        "cpu_s": cpu_s(sql),
        "energy_j": energy_j(sql),
        "is_terminal": rf"""CASE WHEN regexp_matches({submit_line}, '^\S*(salloc|srun\s.*--pty)')
            THEN TRUE WHEN regexp_matches({submit_line}, '^\S*sbatch') THEN FALSE END""",
        "asks_for_gpu": f"regexp_matches({submit_line}, '{_ASKS_FOR_GPU}')",
        **_amounts(sql, elapsed),
    }
    return sql.query(relation, columns)


def elapsed_s(sql: CellSql) -> str:
    """Returns SQL for a record's elapsed time."""
    return f"""coalesce({sql.read("ElapsedRaw", _integer, "a number")},
        {sql.read("Elapsed", _seconds, "a duration")})"""


def cpu_s(sql: CellSql) -> str:
    """Returns SQL for the CPU time that a record's processes reported as they ended."""
    if sql.has("TotalCPU"):
        return sql.read("TotalCPU", _seconds, "a duration")
    user, system = (sql.read(name, _seconds, "a duration") for name in ("UserCPU", "SystemCPU"))
    return f"({user} + coalesce({system}, 0))"


def energy_j(sql: CellSql) -> str:
    """Returns SQL for a record's energy. Zero and Slurm's "no value" both mean unmeasured."""
    text = sql.text("ConsumedEnergy")
    # Unlike sizes, energy is shortened by thousands.
    short = f"""TRY_CAST(rtrim({text}, 'KMGTP') AS DOUBLE)
        * pow(1000, strpos('KMGTP', right({text}, 1)))"""
    joules = f"""coalesce({_integer(sql.text("ConsumedEnergyRaw"))},
        {_number(fields.tres(sql.text("AllocTRES"), "energy"))}, {short})"""
    return f"nullif(least(greatest({joules}, 0), 1e15) % 1e15, 0)"


def _amounts(sql: CellSql, elapsed: str) -> dict[str, str]:
    def count(*names: str) -> str:
        counts = (f"nullif({sql.read(name, fields.amount, 'a number')}, 0)" for name in names)
        return f"coalesce({', '.join(counts)})"

    cpus = f"coalesce(held.cpus, {count('AllocCPUS', 'NCPUS')})"
    if not any(map(sql.has, ("AllocTRES", "AllocCPUS", "NCPUS"))):
        allocated = f"coalesce({_integer(sql.text('CPUTimeRAW'))}, {_seconds(sql.text('CPUTime'))})"
        cpus = f"nullif(round({allocated} / nullif({elapsed}, 0)), 0)"
    nodes = f"coalesce(held.nodes, {count('AllocNodes')}, {_node_count(sql, 'NNodes')})"
    gpus = "held"
    if sql.has("AllocGRES"):
        gpus = "(CASE WHEN gres.gpus > 0 AND coalesce(held.gpus, 0) = 0 THEN gres ELSE held END)"
    one_unit = sql.read("ReqMem", _memory_unit, "an amount of memory")
    return {
        "held_cpus": cpus,
        "held_nodes": nodes,
        "held_mem": "held.mem",
        "held_gpus": f"{gpus}.gpus",
        "is_shared": f"{gpus}.devices IS NOT NULL AND {gpus}.gpus IS NULL",
        **{name: f"{gpus}.{name}" for name in ("devices", "shards", "model", "mix", "is_sliced")},
        "asked_cpus": f"coalesce(asked.cpus, {count('ReqCPUS')})",
        "asked_nodes": f"coalesce(asked.nodes, {_node_count(sql, 'ReqNodes')})",
        "asked_mem": "asked.mem",
        **{f"asked_{name}": f"asked.{name}" for name in ("gpus", "shards", "model")},
        "req_mem": f"nullif({one_unit}, 0)",
        "req_mem_per": _memory_scope(sql.text("ReqMem")),
    }


def _node_count(sql: CellSql, name: str) -> str:
    """A request may be a range, `2-4`."""
    if not sql.has(name):
        return NO_NUMBER

    def lowest(text: str) -> str:
        first = fields.amount(f"split_part({text}, '-', 1)")
        return f"coalesce(TRY_CAST({text} AS UINTEGER), {first})"

    return f"nullif({sql.read(name, lowest, 'a number')}, 0)"


def _memory_unit(text: str) -> str:
    return f"""coalesce({fields.requested_memory_bytes(text, "1", "1")},
        CASE WHEN regexp_full_match({text}, '0+[KMGT]?[cn?]?') THEN 0 END)"""


def _memory_scope(text: str) -> str:
    """The largest numbers are per core, whatever their suffix: see `requested_memory_bytes`."""
    return f"""CASE WHEN suffix({text}, 'c') OR {text} LIKE '214_______Mn' THEN 'c'
        WHEN suffix({text}, 'n') THEN 'n' END"""


def _number(text: str) -> str:
    return f"TRY_CAST({text} AS DOUBLE)"


def _integer(text: str) -> str:
    """A spreadsheet may have grouped its digits."""
    return f"""CASE WHEN regexp_full_match({text}, '[0-9]{{1,3}}(?:{_GROUP_MARK}[0-9]{{3}})+')
        THEN {_number(f"regexp_replace({text}, '{_GROUP_MARK}', '', 'g')")}
        ELSE {_number(text)} END"""


def _minutes(text: str) -> str:
    return f"60 * {_integer(text)}"


def _seconds(text: str) -> str:
    return f"coalesce({fields.duration_s(text)}, {_number(text)})"


def _limit(text: str) -> str:
    return f"coalesce({fields.duration_s(text)}, {_minutes(text)})"
