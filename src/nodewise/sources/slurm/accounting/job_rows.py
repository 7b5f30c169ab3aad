"""Parses the records of jobs, as opposed to those of their steps."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodewise.domain import states
from nodewise.domain.hosts import NO_HOSTS
from nodewise.sources.slurm.accounting import resources, values
from nodewise.sources.slurm.accounting.arrays import (
    Flags,
    Numbers,
    first_known,
    nonzero,
    only,
    to_arrow,
    to_flags,
    to_numbers,
    to_times,
)
from nodewise.sources.slurm.accounting.cells import Cells
from nodewise.sources.slurm.accounting.clock import Times
from nodewise.sources.slurm.accounting.texts import Texts
from nodewise.sources.slurm.fields import is_cancelled_by_root, state_named

TIME_COLUMNS = ("Submit", "Eligible", "Start", "End")
_AS_GIVEN = {
    "cluster": "Cluster", "job_id": "JobID", "job_id_raw": "JobIDRaw", "job_name": "JobName",
    "account": "Account", "partition_name": "Partition", "qos": "QOS",
}  # fmt: skip
_ASKS_FOR_GPU = r"\s(?:--gres[= ]\S*gpu|--gpus|-G\s?[0-9a-z])"
_SESSION_NAME = "(?i)^(?:s?interactive|(?:.*/)?sys/dashboard/.*|ood[-_/].*|jupyter.*)$"
_SHELL_NAME = "^(?:ba|z|t?c|k|fi)?sh$"


def job_columns(cells: Cells, clock: Times) -> dict[str, pa.Array]:
    """Returns what job records say of themselves, with `_line` and `_problem`."""
    held, asked = (_tres(cells, name) for name in ("AllocTRES", "ReqTRES"))

    def has_state(*names: str | None) -> Flags:
        return cells["State"].flags(lambda text: state_named(text) in names)

    cells.check("State", has_state(None), "a job state")
    elapsed = elapsed_s(cells)
    never_started = has_state(*states.WAITING) | _never_ran(cells, elapsed)
    is_over = ~has_state(*states.ACTIVE, *states.WAITING)
    exit_code = cells.read("ExitCode", values.EXIT_CODE)
    times = {
        "submitted_at": clock.read(cells, "Submit"),
        "eligible_at": clock.read(cells, "Eligible"),
        # Old versions give a job that was cancelled in the queue a start equal to its end.
        "started_at": only(~never_started, clock.read(cells, "Start")),
        "ended_at": only(is_over, clock.read(cells, "End")),
    }
    limits = cells.read("TimelimitRaw", values.MINUTES_S), cells.read("Timelimit", values.LIMIT_S)
    numbers = {
        "exit_code": only(is_over, exit_code),
        "exit_signal": only(is_over, cells.read("ExitCode", values.EXIT_SIGNAL, checked=False)),
        "elapsed_s": elapsed * ~never_started,
        "time_limit_s": nonzero(first_known(*limits)),
        "own_cpu_s": cpu_s(cells),
        "own_energy_j": energy_j(cells, _energy_in_tres(cells)),
        **_amounts(cells, held, asked, elapsed),
    }
    clock.settle(times, numbers["elapsed_s"])
    nodes = cells["NodeList"]
    return {
        **{column: cells[name].arrow for column, name in _AS_GIVEN.items()},
        **{name: to_arrow(column) for name, column in numbers.items()},
        **{name: to_times(column) for name, column in times.items()},
        **_gpus(cells, held, asked, ran=~never_started),
        **_manner(cells),
        "user_name": cells.either("User", "UID").arrow,
        "is_uid": to_arrow((cells["User"].lengths == 0) & (cells["UID"].lengths > 0)),
        "state": cells["State"].mapped(state_named, pa.string()),
        "cancelled_by_root": cells["State"].mapped(is_cancelled_by_root, pa.bool_()),
        "ran": to_arrow(~never_started),
        "is_active": to_arrow(has_state(*states.ACTIVE)),
        "node_list": Texts(
            nodes.data, np.where(never_started, nodes.ends, nodes.starts), nodes.ends
        ).arrow,
        "constraints": resources.constraints(cells["Constraints"]),
        "req_mem_per": cells["ReqMem"].mapped(values.memory_scope, pa.string()),
        "_line": to_arrow(cells.lines),
        "_problem": cells.problems().arrow,
    }


def elapsed_s(cells: Cells) -> Numbers:
    """Returns each record's elapsed time."""
    raw = cells.read("ElapsedRaw", values.INTEGER)
    return first_known(raw, cells.read("Elapsed", values.SECONDS))


def cpu_s(cells: Cells) -> Numbers:
    """Returns the CPU time that each record's processes reported as they ended."""
    if cells.has("TotalCPU"):
        return cells.read("TotalCPU", values.SECONDS)
    user, system = (cells.read(name, values.SECONDS) for name in ("UserCPU", "SystemCPU"))
    return first_known(user + system, user)


def energy_j(cells: Cells, in_tres: Texts) -> Numbers:
    """Returns each record's energy. Zero and Slurm's "no value" both mean unmeasured."""
    joules = first_known(
        cells.read("ConsumedEnergyRaw", values.INTEGER, checked=False),
        values.NUMBER(in_tres),
        cells.read("ConsumedEnergy", values.SHORT_JOULES, checked=False),
    )
    return only((joules > 0) & (joules < 1e15), joules)


def _energy_in_tres(cells: Cells) -> Texts:
    if not resources.names_energy(cells["AllocTRES"]):
        return Texts.blank(len(cells))
    return values.TresLists(cells["AllocTRES"])["energy"]


def _tres(cells: Cells, name: str) -> dict[str, pa.Array]:
    found = _fields(resources.resources(cells[name]))
    cells.check(name, to_flags(found["is_unreadable"]), "a TRES list")
    return found


def _fields(structs: pa.StructArray) -> dict[str, pa.Array]:
    return dict(zip(structs.type.names, structs.flatten(), strict=True))


def _never_ran(cells: Cells, elapsed: Numbers) -> Flags:
    never: Flags = (elapsed == 0) | np.isnan(elapsed)
    rows = np.flatnonzero(never)
    has_no_start = cells["Start"][rows].matches("(?i)^(?:none|unknown)$")
    never[rows] = has_no_start | cells["NodeList"][rows].flags(NO_HOSTS.__contains__)
    return never


def _amounts(
    cells: Cells, held: dict[str, pa.Array], asked: dict[str, pa.Array], elapsed: Numbers
) -> dict[str, Numbers]:
    def count(in_tres: pa.Array, **kinds: values.Kind) -> Numbers:
        columns = (nonzero(cells.read(name, kind)) for name, kind in kinds.items())
        return first_known(to_numbers(in_tres), *columns)

    cpus = count(held["cpus"], AllocCPUS=values.COUNT, NCPUS=values.COUNT)
    if not any(map(cells.has, ("AllocTRES", "AllocCPUS", "NCPUS"))):
        allocated_s = first_known(
            cells.read("CPUTimeRAW", values.INTEGER, checked=False),
            cells.read("CPUTime", values.SECONDS, checked=False),
        )
        cpus = nonzero(np.floor(allocated_s / nonzero(elapsed) + 0.5))
    return {
        "held_cpus": cpus,
        "held_nodes": count(held["nodes"], AllocNodes=values.COUNT, NNodes=values.NODE_COUNT),
        "req_mem": nonzero(cells.read("ReqMem", values.REQUESTED_BYTES)),
        "asked_cpus": count(asked["cpus"], ReqCPUS=values.COUNT),
        "asked_nodes": count(asked["nodes"], ReqNodes=values.NODE_COUNT),
    }


def _gpus(
    cells: Cells, held: dict[str, pa.Array], asked: dict[str, pa.Array], *, ran: Flags
) -> dict[str, pa.Array]:
    gpus = held
    if "AllocGRES" in cells.names:
        gres = _fields(resources.gres_resources(cells["AllocGRES"]))
        only_there = to_arrow(
            (to_numbers(gres["devices"]) > 0) & ~(to_numbers(held["devices"]) > 0)
        )
        gpus = {name: pc.if_else(only_there, gres[name], held[name]) for name in held}
        # Beside no TRES, a GRES list without GPUs is the only sign that the job had none.
        had_none = to_arrow(ran & np.isnan(to_numbers(gpus["devices"])))
        gpus |= {name: pc.if_else(had_none, 0.0, gpus[name]) for name in ("gpus", "devices")}
    if cells.has("ReqGRES"):
        on_a_node = _fields(resources.gres_resources(cells["ReqGRES"]))
        nodes = first_known(to_numbers(asked["nodes"]), cells.read("NNodes", values.NODE_COUNT))
        gres = on_a_node | {"gpus": to_arrow(to_numbers(on_a_node["gpus"]) * nodes)}
        only_there = to_arrow(
            (to_numbers(on_a_node["gpus"]) > 0) & ~(to_numbers(asked["gpus"]) > 0)
        )
        asked = asked | {n: pc.if_else(only_there, gres[n], asked[n]) for n in ("gpus", "model")}
    return {
        "billing": held["billing"],
        "held_mem": held["mem"],
        "held_gpus": gpus["gpus"],
        "is_shared": pc.and_(gpus["devices"].is_valid(), gpus["gpus"].is_null()),
        **{name: gpus[name] for name in ("devices", "shards", "model", "mix", "is_sliced")},
        **{f"asked_{name}": asked[name] for name in ("mem", "gpus", "shards", "model")},
    }


def _manner(cells: Cells) -> dict[str, pa.Array]:
    """Returns what a job's command and name tell of how it was run."""
    command = cells["SubmitLine"]
    is_terminal = command.matches(r"^\S*(salloc|srun\s.*--pty)")
    is_known = is_terminal | command.matches(r"^\S*sbatch")
    names = pc.dictionary_encode(cells["JobName"].arrow)

    def is_named(pattern: str) -> pa.Array:
        return pc.match_substring_regex(names.dictionary, pattern).take(names.indices)

    return {
        "is_terminal": to_arrow(is_terminal, known=is_known),
        "asks_for_gpu": to_arrow(command.matches(_ASKS_FOR_GPU)),
        "has_session_name": is_named(_SESSION_NAME),
        "has_shell_name": is_named(_SHELL_NAME),
    }
