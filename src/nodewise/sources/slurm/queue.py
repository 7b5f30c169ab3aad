"""The controller's queue, from `squeue`. No name or comment of a job is asked for."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from nodewise.domain.errors import InputError
from nodewise.domain.sql import literal
from nodewise.domain.units import MIB, size_bytes
from nodewise.sources.base import InputFile, Intake, ReadOptions, Source, each_file
from nodewise.sources.raw import provided, require_text

_OF_JOB = {
    "JobArrayID": "job_id", "JobID": "job_id_raw", "UserName": "user_name", "Account": "account",
    "Partition": "partition_name", "QOS": "qos", "Feature": "features", "Reason": "reason",
    "Reservation": "reservation", "Dependency": "dependency", "PriorityLong": "priority",
    "SubmitTime": "submitted", "EligibleTime": "eligible", "StartTime": "expected",
    "SchedNodes": "planned_nodes",
}  # fmt: skip
_OF_REQUEST = (
    "TimeLimit", "NumNodes", "MaxNodes", "NumTasks", "NTPerNode", "cpus-per-task", "MinCpus",
    "MinMemory", "tres-alloc", "tres-per-node", "tres-per-job", "tres-per-task", "cpus-per-tres",
    "mem-per-tres", "OverSubscribe", "ReqNodes",
)  # fmt: skip
FIELDS = (*_OF_JOB, *_OF_REQUEST)
_HEADER = re.compile(r"JOBID(<\w{8}>)JOBID\1USER\1")
_NOTHING = ("", "(null)", "N/A", "n/a")
_WORD = re.compile(r"[\w.:+,\[\]-]+", re.ASCII)
_GRES = re.compile(r"(?:^|,)gres[:/]([\w.+-]+(?::[^,:=]+?)??)(?:[:=]([0-9]+[KMG]?))?(?=,|$)")
# In place of a code Slurm may print a sentence, which can name people.
_CODES = {
    "Reserved for maintenance": "ReservedForMaintenance",
    "ReqNodeNotAvail": "ReqNodeNotAvail",
    "Nodes required for job are": "ReqNodeNotAvail",
    "account not permitted": "AccountNotAllowed",
    "QOS not permitted": "QOSNotAllowed",
    "requeued held": "JobHeldAfterFailure",
    "requeued in ": "JobHeldUser",
}
_CODE = """(Assoc|Burst|Dep|Invalid|Job|Max|Partition|Power|QOS|Res)[A-Z]?[A-Za-z]*|None|Priority
    |BeginTime|BadConstraints|Constraints|Licenses|NodeDown|Cleaning|Prolog|SchedDefer|DeadLine
    |Account(NotAllowed|ingPolicy)|FedJobLock|FrontEndDown|SystemFailure"""


def squeue_words(delimiter: str) -> list[str]:
    """Returns the command whose output is read here."""
    form = ",".join(f"{name}:0{delimiter}" for name in FIELDS)
    return ["squeue", "-a", "-t", "PD", "--noconvert", "-O", form]


def add_queue(
    intake: Intake,
    file: InputFile,
    text: str,
    *,
    seen_at: datetime | None = None,
    excluded: Mapping[str, str] | None = None,
    maintenance_s: int | None = None,
) -> None:
    """Hands over the queue. `excluded` has the nodes that a job must keep off, by its raw id."""
    cells = _columns(text, file.name)
    columns = {name: cells[field] for field, name in _OF_JOB.items()}
    barred = [(excluded or {}).get(job, "") for job in cells["JobID"].to_pylist()]
    asked = (pa.array(barred, pa.string()), *(cells[field] for field in _OF_REQUEST))
    # Many jobs ask for the same.
    kinds = pc.binary_join_element_wise(*asked, "\0").dictionary_encode()
    requests = [_request(kind.split("\0")) for kind in kinds.dictionary.to_pylist()]
    columns["request"] = pa.array(requests, pa.string()).take(kinds.indices)
    table = pa.table(columns)
    known = ", ".join(
        f"CASE WHEN {name} NOT IN {_NOTHING} THEN {name} END AS {name}" for name in columns
    )
    spelled = " ".join(f"WHEN contains(reason, '{k}') THEN '{v}'" for k, v in _CODES.items())
    times = {"submitted": "submitted_at", "eligible": "eligible_at"}
    times |= {"expected": "expected_start_at"}
    read = ", ".join(f"to_timestamp(TRY_CAST({k} AS UINTEGER)) AS {v}" for k, v in times.items())
    with provided(intake, table) as rows:
        # The output does not say when it was taken, so its latest submission stands for that.
        intake.add(
            "queue",
            file,
            f"""SELECT * EXCLUDE (code, features, reservation, {", ".join(times)}) REPLACE (
                    trim(job_id, chr(10) || ' ') AS job_id, code AS reason,
                    TRY_CAST(priority AS BIGINT) AS priority),
                CASE WHEN regexp_matches(features, '[|(\\[]') THEN [features]
                    ELSE regexp_split_to_array(features, '[&,]') END AS constraints,
                reservation IS NOT NULL AS in_reservation,
                CASE WHEN code = 'ReservedForMaintenance'
                    THEN to_timestamp({literal(maintenance_s)}) END AS maintenance_at,
                coalesce({literal(seen_at)}, max(submitted_at) OVER ()) AS observed_at
            FROM (SELECT *, {read}, CASE {spelled}
                      WHEN regexp_full_match(reason, '{"".join(_CODE.split())}') THEN reason
                      WHEN reason IS NOT NULL THEN 'Other' END AS code
                  FROM (SELECT {known} FROM {rows}))""",
        )


def _columns(text: str, name: str) -> dict[str, pa.Array]:
    """Users' text cannot hold the delimiter, so counting it finds each cell."""
    header = _HEADER.search(text, 0, 2000)
    whole = pa.array([text[header.start() if header else 0 :].replace("\0", "")])
    cells = pc.split_pattern(whole, header[1]).flatten() if header else whole
    if cells[-1].as_py().strip() or len(cells) % len(FIELDS) != 1:
        raise InputError(
            f"{name} is cut short, or lacks some of squeue's columns. The manual's page on `now` "
            "has the command that saves the queue."
        )
    rows = pa.FixedSizeListArray.from_arrays(cells[:-1], len(FIELDS))[1:]
    return {field: pc.list_element(rows, place) for place, field in enumerate(FIELDS)}


def _request(cells: Sequence[str]) -> str:
    stated = dict(zip(("exclude", *_OF_REQUEST), cells, strict=True))
    given = {name: value for name, value in stated.items() if value not in _NOTHING}
    return " ".join(
        f"--{name}" if value is True else f"--{name}={value}"
        for name, value in _options(given)
        if value is True or _WORD.fullmatch(str(value or ""))
    )


def _options(given: Mapping[str, str]) -> Iterator[tuple[str, object]]:
    def count(name: str) -> int:
        return int(given[name]) if re.fullmatch("[0-9]{1,9}", given.get(name, "")) else 0

    def gres(name: str) -> list[str]:
        return [f"{key}:{amount or 1}" for key, amount in _GRES.findall(given.get(name, ""))]

    def of_gpus(name: str) -> str | None:
        return next((each[4:] for each in gres(name) if each.startswith("gpu:")), None)

    nodes, most, tasks = count("NumNodes") or 1, count("MaxNodes"), count("NumTasks")
    yield "nodes", f"{nodes}-{most}" if most > nodes else nodes
    yield "ntasks", (tasks > nodes or of_gpus("tres-per-task")) and tasks
    yield "ntasks-per-node", count("NTPerNode")
    if per_gpu := of_gpus("cpus-per-tres"):
        yield "cpus-per-gpu", per_gpu
    else:
        yield "cpus-per-task", count("cpus-per-task") or 1
    if count("MinCpus") > (count("cpus-per-task") or 1) * (count("NTPerNode") or 1):
        yield "mincpus", count("MinCpus")
    yield "gres", ",".join(gres("tres-per-node"))
    yield "gpus", of_gpus("tres-per-job")
    yield "gpus-per-task", of_gpus("tres-per-task")
    if per_gpu := of_gpus("mem-per-tres"):
        yield "mem-per-gpu", per_gpu
    elif (each := size_bytes(given.get("MinMemory", ""))) is not None:
        # squeue does not say what the amount is for, but the total tells.
        total = re.search(r"\bmem=([^,]*)", given.get("tres-alloc", ""))
        is_per_core = each and total and (size_bytes(total[1]) or 0) > 1.01 * each * nodes
        yield "mem-per-cpu" if is_per_core else "mem", f"{each / MIB:.0f}M"
    # A job that names no limit may show UNLIMITED, and gets that of its partition.
    yield "time", given.get("TimeLimit", "")[:1].isdecimal() and given["TimeLimit"]
    yield "exclusive", given.get("OverSubscribe") == "NO"
    yield "nodelist", given.get("ReqNodes")
    yield "exclude", given.get("exclude")


def _detect(file: InputFile, options: ReadOptions) -> bool:
    return any(map(_HEADER.match, file.head_lines[:5]))


def _read(file: InputFile, intake: Intake) -> None:
    require_text(file, "Slurm's queue")
    add_queue(intake, file, file.path.read_text(encoding="utf-8", errors="replace"))


SOURCE = Source("slurm-queue", _detect, each_file(_read))
