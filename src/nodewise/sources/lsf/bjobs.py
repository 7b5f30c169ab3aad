"""The jobs in `bjobs -json -o`. A job's command is never stored."""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta, tzinfo

import pyarrow as pa

from nodewise.domain.errors import InputError
from nodewise.domain.sql import literal
from nodewise.domain.units import size_bytes
from nodewise.sources.base import InputFile, Intake, Source, each_file
from nodewise.sources.batch import answers
from nodewise.sources.batch.answers import Row, whole_number
from nodewise.sources.lsf import jobs
from nodewise.sources.lsf.requirements import needs_of, request_of
from nodewise.sources.raw import arrow_rows, provided

FIELDS = (
    "jobid jobindex job_name command user proj_name queue stat pend_reason exit_code exit_reason "
    "from_host exec_host submit_time start_time finish_time run_time runtimelimit cpu_used "
    "max_mem avg_mem nreq_slot combined_resreq effective_resreq"
)
_STATES = {
    **dict.fromkeys(("PEND", "PSUSP", "WAIT"), "PENDING"),
    **dict.fromkeys(("RUN", "UNKWN", "ZOMBI"), "RUNNING"),
    **dict.fromkeys(("USUSP", "SSUSP"), "SUSPENDED"),
    "PROV": "CONFIGURING",
    "DONE": "DONE",
    "EXIT": "EXIT",
}
_WHY = {f"TERM_{name}": number for number, name, _ in jobs.TERMINATIONS}
_REASONS = {
    "never satisfied": "DependencyNeverSatisfied",
    "dependency": "Dependency",
    "suspended by the user": "JobHeldUser",
    "suspended by .*(admin|root)": "JobHeldAdmin",
    "specified start time": "BeginTime",
    "array has reached": "JobArrayTaskLimit",
    "user.*limit|limit.*user": "QOSMaxJobsPerUserLimit",
    "limit.*project|project.*limit": "AssocGrpJobsLimit",
    "queue has reached|limit.*queue": "QOSGrpJobsLimit",
    "queue is inactivated": "PartitionDown",
    "waiting for scheduling": "None",
    "requirement|not enough|slot limit": "Resources",
}
_TYPES = {
    **dict.fromkeys(("id", "task", "slots", "submitted", "started", "ended"), pa.int64()),
    **dict.fromkeys(("why", "code", "signal", "vram_mib"), pa.int64()),
    **dict.fromkeys(("run_s", "limit_s", "cpu_s", "peak_kib", "mean_kib"), pa.float64()),
    **dict.fromkeys(("name", "user_name", "project", "queue", "from_host"), pa.string()),
    **dict.fromkeys(("status", "model", "needs", "_text"), pa.string()),
    "hosts": pa.list_(pa.string()),
    "interactive": pa.bool_(),
}
_TIME = re.compile(r"(\w{3} +\d\d? \d\d:\d\d)(:\d\d)?(?: (\d{4}))?(?: [A-Z])?")


def is_answer(file: InputFile, command: str) -> bool:
    """Returns whether a file is this command's answer in JSON."""
    start = rf'[^{{]*\{{\s*"COMMAND"\s*:\s*"{command}"'
    return file.is_text and bool(re.match(start.encode(), file.head[:2000]))


def records(file: InputFile, command: str, *needed: str) -> list[dict[str, str]]:
    """Returns an answer's records, without the values that are a dash or empty."""
    listed = [
        it
        for it in answers.answer(file, command, "RECORDS").get("RECORDS", [])
        if "ERROR" not in it
    ]
    if lacking := [name.lower() for name in needed if any(name not in it for it in listed)]:
        raise InputError(f"{file.name} lacks {', '.join(lacking)}. Add that to {command} -o.")
    return [{key: str(it) for key, it in row.items() if it not in ("", "-")} for row in listed]


def kib(text: str) -> float | None:
    """Returns `5.2 Gbytes` or `64G` in KiB."""
    found = re.fullmatch(r"([0-9.]+) ?([KMGT])(?:B|bytes)?", text)
    return (size_bytes(found[1] + found[2]) or 0) / 1024 if found else None


def add_jobs(file: InputFile, intake: Intake, now: datetime | None = None) -> None:
    """Hands over the jobs and the queue. An answer of `now` is in UTC."""
    zone, year = (UTC, None) if now else (intake.options.timezone, intake.options.year)
    latest = now or datetime.fromtimestamp(file.path.stat().st_mtime, UTC)
    latest = datetime(year, 12, 31, tzinfo=zone) if year else latest
    listed = records(file, "bjobs", "JOBID", "STAT", "SUBMIT_TIME")
    rows = [_row(job, latest, zone) for job in listed]
    site, waiting = intake.settings.lsf, []
    for job, row in zip(listed, rows, strict=True):
        if row["status"] == "PENDING":
            request = request_of(
                needs_of(row["needs"]), row["slots"] or 1, site.memory_unit, site.memory_per
            )
            waiting.append(
                answers.queued(
                    f"{row['id']}_{row['task']}" if row["task"] else str(row["id"]),
                    answers.first_code(job.get("PEND_REASON", ""), _REASONS),
                    replace(request, time_limit_s=row["limit_s"]),
                )
            )
    # The answer does not say when it was taken, so the latest time in it stands for that.
    shown = (
        it["ended"] or (it["started"] or it["submitted"] or 0) + (it["run_s"] or 0) for it in rows
    )
    seen_at = now or datetime.fromtimestamp(min(max(shown, default=0), 2**32), UTC)
    with provided(intake, jobs.with_needs(arrow_rows(rows, _TYPES), intake.settings)) as given:
        query = f"""SELECT *, CAST(NULL AS TIMESTAMPTZ) AS eligible_at
            FROM ({jobs.jobs(given, literal(seen_at))})"""
        if listed and not any(
            job.keys() & {"EFFECTIVE_RESREQ", "COMBINED_RESREQ"} for job in listed
        ):
            query = f"SELECT * EXCLUDE (gpus, gpus_requested) FROM ({query})"
        answers.add_with_queue(intake, file, query, waiting)


def _moment(text: str, latest: datetime, zone: tzinfo) -> int | None:
    """A time without a year is the last such time before `latest`."""
    if found := _TIME.fullmatch(text):
        for year in [found[3]] if found[3] else range(latest.year + 1, latest.year - 5, -1):
            with suppress(ValueError):
                whole = f"{year} {found[1]}{found[2] or ':00'}"
                moment = datetime.strptime(whole, "%Y %b %d %H:%M:%S").replace(tzinfo=zone)
                if found[3] or moment < latest + timedelta(days=1):
                    return int(moment.timestamp())
    return None


def _seconds(text: str, unit_s: int = 1) -> float | None:
    """Reads `90 second(s)`, `720.0/host` or, with LSB_HMS_TIME_FORMAT, `12:00:00`."""
    if found := re.match(r"([0-9]{1,7}):([0-9]{2}):([0-9]{2})", text):
        return int(found[1]) * 3600 + int(found[2]) * 60 + int(found[3])
    found = re.match(r"[0-9]{1,12}(\.[0-9]+)?", text)
    return float(found[0]) * unit_s if found else None


def _row(job: dict[str, str], latest: datetime, zone: tzinfo) -> Row:
    status, name = _STATES.get(job.get("STAT", "")), job.get("JOB_NAME", "")
    submitted, started, ended = (
        _moment(job.get(f"{event}_TIME", ""), latest, zone)
        for event in ("SUBMIT", "START", "FINISH")
    )
    # What a job has not reached yet is an estimate.
    has_started, has_ended = status != "PENDING" and started, status in ("DONE", "EXIT")
    index = re.search(r"\[([0-9]{1,9})\]$", name)
    problem = None if submitted else "its submit_time is not a time"
    return {
        "_problem": problem if status else "its stat is not one of LSF's",
        "_text": f"{job.get('JOBID')} {job.get('USER', '')}",
        "id": whole_number(job.get("JOBID")),
        "task": whole_number(job.get("JOBINDEX", index and index[1])) or 0,
        # A job without a name shows its command.
        "name": None if name == job.get("COMMAND") else name,
        "user_name": job.get("USER"),
        "project": job.get("PROJ_NAME"),
        "queue": job.get("QUEUE"),
        "from_host": job.get("FROM_HOST"),
        "status": status,
        "why": _WHY.get(job.get("EXIT_REASON", "").partition(":")[0]),
        "code": 0 if status == "DONE" else whole_number(job.get("EXIT_CODE")),
        "submitted": submitted,
        "started": started if has_started else None,
        "ended": ended if has_ended else None,
        "run_s": _seconds(job.get("RUN_TIME", "")) if has_started else None,
        "limit_s": _seconds(job.get("RUNTIMELIMIT", ""), 60),
        "cpu_s": _seconds(job.get("CPU_USED", "")),
        "peak_kib": kib(job.get("MAX_MEM", "")),
        "mean_kib": kib(job.get("AVG_MEM", "")),
        "hosts": job["EXEC_HOST"].split(":") if has_started and "EXEC_HOST" in job else None,
        "slots": whole_number(job.get("NREQ_SLOT", job.get("SLOTS"))),
        "needs": job.get("EFFECTIVE_RESREQ") or job.get("COMBINED_RESREQ", ""),
    }


SOURCE = Source("lsf-bjobs", lambda file, _: is_answer(file, "bjobs"), each_file(add_jobs))
