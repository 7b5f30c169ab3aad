"""The jobs in `qstat -f -t -x -F json`. Their environment and arguments are never read."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from statistics import median
from typing import Any

import pyarrow as pa

from nodewise.domain.errors import InputError
from nodewise.domain.request import Request
from nodewise.domain.sql import literal
from nodewise.sources.base import InputFile, Intake, Source, each_file
from nodewise.sources.batch import answers
from nodewise.sources.batch.answers import Row, whole_number
from nodewise.sources.pbs import jobs, resources
from nodewise.sources.raw import provided

# F is finished, however it went, and so is X for a task. B is an array that has begun.
_KINDS = {
    **dict.fromkeys("QHWTB", "PENDING"),
    **dict.fromkeys("FX", "E"),
    **dict.fromkeys("SU", "SUSPENDED"),
    "R": "RUNNING",
    "E": "COMPLETING",
}
_MOVED, _DELETED_SUBSTATE = "M", "91"
_REASONS = {
    "Can Never Run": "BadConstraints",
    "top job|strict ordering|starving": "Priority",
    "dedicated time": "ReservedForMaintenance",
    "user.*limit": "QOSMaxJobsPerUserLimit",
    "(group|project).*limit": "AssocGrpJobsLimit",
    "limit": "QOSGrpJobsLimit",
    "Queue not started": "PartitionDown",
    "Insufficient amount|No available resources|Not enough free": "Resources",
}
_COLUMNS = ("id", "kind", "_problem", "_text", "ended_by", *jobs.NAMES, *jobs.ATTRIBUTES)


def is_answer(file: InputFile, listed: str) -> bool:
    """Returns whether a file is one of PBS's answers in JSON, with this list."""
    start = rf'\s*\{{[^{{]*"pbs_version"\s*:[^{{]*"{listed}"\s*:\s*\{{'
    return file.is_text and bool(re.match(start.encode(), file.head[:2000]))


def mended(text: str) -> str:
    """Makes JSON of what PBS before 2021 prints: odd backslashes, and names taken for numbers."""
    text = re.sub(r'(?ms)^( {12}"Variable_List":\{)$.*?^( {12}\},?)$', r"\1\2", text)
    text = re.sub(r'(?m)^( +"(?:Submit_arguments|argument_list)":)".*"(,?)$', r'\1""\2', text)
    text = re.sub(r'(?m)^( +"[^"\n]+":)([-+.\w]+)(,?)$', r'\1"\2"\3', text)
    return re.sub(r'(\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})|\\', lambda it: it[1] or r"\\", text)


def add_jobs(file: InputFile, intake: Intake, now: datetime | None = None) -> None:
    """Hands over the jobs and the queue. An answer of `now` is in UTC."""
    whole = answers.answer(file, "qstat", "Jobs", mended)
    zone = UTC if now else intake.options.timezone
    listed = {
        key: _flat(job) for key, job in dict(whole.get("Jobs", {})).items()
        if job.get("job_state") != _MOVED
    }  # fmt: skip
    _require_zone(file, list(listed.values()), zone)
    rows = [_row(key, job, zone) for key, job in listed.items()]
    waiting = [
        _queued(row, job, zone)
        for row, job in zip(rows, listed.values(), strict=True)
        if row["kind"] == "PENDING"
    ]
    seen_at = (
        literal(now) if now else f"to_timestamp({literal(whole_number(whole.get('timestamp')))})"
    )
    # An array's record has the tasks that wait, which -t also lists one by one.
    arrays = tuple(row["id"].partition("[")[0] + "[" for row in rows if row["array_indices"])
    rows = [
        row
        for row in rows
        if row["array_indices"] or row["kind"] != "PENDING" or not row["id"].startswith(arrays)
    ]
    table = jobs.with_requests(answers.text_table(rows, _COLUMNS))
    by = pa.array([row["ended_by"] for row in rows], pa.string())
    with provided(intake, table.append_column("_terminated", by)) as name:
        read = f"""(SELECT * EXCLUDE (_terminated), _terminated AS ended_by
            FROM ({jobs.parsed(name)}))"""
        answers.add_with_queue(intake, file, jobs.jobs(read, seen_at), waiting)


def _flat(job: Row) -> dict[str, str]:
    """Returns attributes under the names that the log gives them."""
    inner = {
        f"{key}.{name}": value
        for key in ("Resource_List", "resources_used", "estimated")
        if isinstance(job.get(key), dict)
        for name, value in job[key].items()
    }
    return {key: value for key, value in (job | inner).items() if isinstance(value, str)}


def _moment(text: str | None, zone: tzinfo) -> int | None:
    with suppress(ValueError):
        clock = datetime.strptime(text or "", "%a %b %d %H:%M:%S %Y").replace(tzinfo=zone)
        return int(clock.timestamp())
    return whole_number(text)


def _require_zone(file: InputFile, listed: Sequence[Row], zone: tzinfo) -> None:
    """Times are on the caller's clock, but a finished job's end is also given in seconds."""
    pairs = (
        (_moment(it.get("mtime"), zone), whole_number(it.get("history_timestamp"))) for it in listed
    )
    gaps = [clock - exact for clock, exact in pairs if clock and exact]
    if gaps and abs(gap := median(gaps)) > 600:
        raise InputError(
            f"The times in {file.name} are {abs(gap) / 3600:.1f} hours away from {zone}. Name the "
            "zone in which qstat ran with --timezone."
        )


def _row(key: str, job: dict[str, str], zone: tzinfo) -> Row:
    kind = _KINDS.get(job.get("job_state", ""))
    start = None if kind == "PENDING" else _moment(job.get("stime"), zone)
    user = job.get("euser") or job.get("Job_Owner", "").partition("@")[0]
    row: dict[str, Any] = job | {
        "id": key,
        "kind": kind,
        "_problem": None if kind else "its job_state is not one of PBS's",
        "_text": f"{key} {user}",
        "user": user,
        "group": job.get("egroup"),
        "account": job.get("Account_Name"),
        "jobname": job.get("Job_Name"),
        "ctime": _moment(job.get("ctime"), zone),
        "etime": _moment(job.get("etime"), zone),
        "start": start,
        "array_indices": None,
        "ended_by": "" if kind == "E" and job.get("substate") == _DELETED_SUBSTATE else None,
    }
    if kind == "E":
        ends = ("history_timestamp", "obittime", "mtime")
        row["end"] = next(filter(None, (_moment(job.get(name), zone) for name in ends)), None)
    else:
        row["Exit_status"] = None
    if kind == "PENDING":
        # What a job that will be rerun shows of these is of its last run.
        row |= dict.fromkeys(
            ("exec_host", "exec_vnode", "resources_used.cput", "resources_used.mem")
        )
        if re.fullmatch("[0-9][-0-9,:]*", left := job.get("array_indices_remaining", "")):
            row["array_indices"] = left
    return row


def _queued(row: Row, job: dict[str, str], zone: tzinfo) -> Row:
    holds, comment = job.get("Hold_Types", ""), job.get("comment", "")
    reason = answers.first_code(comment if "Run" in comment else "", _REASONS)
    if job["job_state"] == "W":
        reason = "BeginTime"
    elif job["job_state"] == "H":
        by_system = "Dependency" if "depend" in job else "JobHeldAdmin"
        reason = "JobHeldUser" if "u" in holds else by_system
        reason = "JobHoldMaxRequeue" if "too many failed" in comment else reason
    request, prefix = Request(), "Resource_List."
    with suppress(ValueError):
        listed = {key.removeprefix(prefix): it for key, it in job.items() if key.startswith(prefix)}
        request = resources.request_of(listed)
    name = re.split("[.@]", row["id"])[0].replace("[", "_").rstrip("]")
    return answers.queued(
        name + (f"[{row['array_indices']}]" if row["array_indices"] else ""),
        reason,
        request,
        priority=whole_number(job.get("Priority")),
        expected_s=_moment(job.get("estimated.start_time") or job.get("Execution_Time"), zone),
    )


SOURCE = Source("pbs-qstat", lambda file, _: is_answer(file, "Jobs"), each_file(add_jobs))
