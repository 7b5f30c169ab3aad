"""The Standard Workload Format of the Parallel Workloads Archive."""

import re

from nodewise.domain.errors import InputError
from nodewise.domain.units import count
from nodewise.sources.base import InputFile, Intake, ReadOptions, Source, each_file
from nodewise.sources.raw import held, line_blocks, require_text

_FIELDS = (
    "job", "submit", "wait", "run", "procs", "cpu_time", "used_kib", "asked_procs", "asked_time",
    "asked_kib", "status", "user_id", "group_id", "program", "queue", "part", "after_job", "think",
)  # fmt: skip
_ROW = re.compile(rf"\s*(?:-?[0-9]+(?:\.[0-9]*)?\s+){{{len(_FIELDS) - 1}}}-?[0-9.]+\s*")
_HEADER = re.compile(r"\s*;\s*(\w+)\s*:\s*(\S+)")
# A job that was swapped out may have a line for each burst: 2 goes on, 3 completed, 4 failed.
_IS_BURST = "coalesce(status BETWEEN 2 AND 4, FALSE)"
_STATE = """CASE WHEN status IN (1, 3) THEN 'COMPLETED' WHEN status IN (0, 4) THEN 'FAILED'
    WHEN status = 5 THEN 'CANCELLED' WHEN status = 2 THEN 'PREEMPTED' END"""


def _detect(file: InputFile, options: ReadOptions) -> bool:
    rows = [line for line in file.head_lines if line.strip()[:1] not in ("", ";")][:20]
    if not rows:
        return "maxjobs" in _header(file)
    return not options.columns and 2 * sum(bool(_ROW.fullmatch(row)) for row in rows) >= len(rows)


def _header(file: InputFile) -> dict[str, str]:
    found = filter(None, map(_HEADER.match, reversed(file.head_lines)))
    return {entry[1].lower(): entry[2] for entry in found}


def _read(file: InputFile, intake: Intake) -> None:
    require_text(file, "an SWF log")
    with held(intake, _parsed("(SELECT 0::BIGINT AS _line, '' AS line)", 1)) as rows:
        first = _first_line(file)
        for block in line_blocks(intake, file):
            _require_one_origin(intake, file, block)
            intake.db.execute(f"INSERT INTO {rows} {_parsed(block, first)}")
        intake.reject(file, f"SELECT _line, _problem FROM {rows}")
        good = f"(FROM {rows} WHERE _problem IS NULL)"
        intake.add("jobs", file, _jobs(_whole_jobs(good), _origin(intake, file)))
        _note_bursts(intake, file, good)


def _first_line(file: InputFile) -> int:
    """Returns where the log begins, below any title or shell prompt."""
    numbered = enumerate(file.head_lines[:10], 1)
    return next((n for n, line in numbered if re.match(r"\s*[;0-9]", line)), 1)


def _parsed(lines: str, first: int) -> str:
    values = ", ".join(
        f"CASE WHEN n[{at}] >= 0 THEN n[{at}] END AS {name}" for at, name in enumerate(_FIELDS, 1)
    )
    return f"""
        SELECT _line, {values}, CASE
            WHEN len(n) <> {len(_FIELDS)}
                THEN 'it has ' || len(n) || ' fields where {len(_FIELDS)} are expected'
            WHEN list_count(n) <> len(n) THEN 'it has a field that is not a number'
            WHEN list_max(n) > 1e12 THEN 'it has a number that is not plausible'
            WHEN n[11] NOT IN (-1, 0, 1, 2, 3, 4, 5) THEN 'its status is not from -1 to 5'
            END AS _problem
        FROM (
            SELECT _line, TRY_CAST(list_filter(string_split(replace(line, chr(9), ' '), ' '),
                lambda field: field <> '') AS DOUBLE[]) AS n
            FROM {lines} WHERE _line >= {first} AND NOT regexp_matches(line, '^\\s*(;|$)'))"""


def _whole_jobs(rows: str) -> str:
    """Returns a line for each job: its summary, or else its bursts added up."""
    firsts = [name for name in _FIELDS if name not in ("job", "run", "cpu_time", "status")]
    return f"""(
        SELECT * EXCLUDE (_problem), 0 AS paused FROM {rows} WHERE NOT {_IS_BURST}
        UNION ALL BY NAME
        SELECT job, min(_line) AS _line, sum(run) AS run, sum(cpu_time) AS cpu_time,
            arg_max(status, _line) AS status,
            coalesce(sum(wait) - arg_min(wait, _line), 0) AS paused,
            {", ".join(f"arg_min({name}, _line) AS {name}" for name in firsts)}
        FROM {rows} bursts ANTI JOIN (SELECT job FROM {rows} WHERE NOT {_IS_BURST}) USING (job)
        WHERE {_IS_BURST} GROUP BY job)"""


def _jobs(rows: str, origin: int) -> str:
    def at(seconds: str) -> str:
        return f"make_timestamptz(CAST(({origin} + {seconds}) * 1e6 AS BIGINT))"

    def name(number: str) -> str:
        return f"CAST(CAST({number} AS BIGINT) AS VARCHAR)"

    cores = "coalesce(procs, asked_procs)"
    return f"""
        SELECT _line, {name("job")} AS job_id, {name("program")} AS job_name,
            {name("user_id")} AS user_name, {name("group_id")} AS account,
            {name("coalesce(part, queue)")} AS partition_name,
            {name("CASE WHEN part IS NOT NULL THEN queue END")} AS qos,
            {_STATE} AS state, {at("submit")} AS submitted_at,
            CASE WHEN run IS NOT NULL OR status <> 5 THEN {at("submit + wait")} END AS started_at,
            {at("submit + wait + paused + coalesce(run, CASE WHEN status = 5 THEN 0 END)")}
                AS ended_at,
            run AS elapsed_s, nullif(asked_time, 0) AS time_limit_s,
            {cores} AS cpus, asked_procs AS cpus_requested, cpu_time * {cores} AS cpu_used_s,
            TRY_CAST(nullif(asked_kib, 0) * 1024 * {cores} AS BIGINT) AS mem_bytes,
            TRY_CAST(nullif(asked_kib, 0) * 1024 * coalesce(asked_procs, procs) AS BIGINT)
                AS mem_requested_bytes,
            TRY_CAST(used_kib * 1024 * {cores} AS BIGINT) AS mem_peak_bytes,
            CASE WHEN procs IS NULL AND asked_procs IS NOT NULL THEN ['cpus'] END AS assumed
        FROM {rows}"""


def _origin(intake: Intake, file: InputFile) -> int:
    header = _header(file)
    zone = header.get("timezonestring")
    if zone and zone != intake.settings.site.timezone:
        intake.note(
            file,
            f'The log is from {zone}. For true hours and weekdays, set timezone = "{zone}" '
            "under [site] in nodewise.toml.",
        )
    if re.fullmatch(r"[0-9]{1,10}", origin := header.get("unixstarttime", "")):
        return int(origin)
    intake.note(file, "The log has no UnixStartTime, so its dates count from 1970-01-01.")
    return 0


def _require_one_origin(intake: Intake, file: InputFile, lines: str) -> None:
    found = intake.db.execute(rf"""
        SELECT DISTINCT regexp_extract(line, '(?i)^\s*;\s*UnixStartTime\s*:\s*(\S+)', 1)
        FROM {lines} WHERE contains(line, ';')""").fetchall()
    if {origin for (origin,) in found} - {"", _header(file).get("unixstarttime")}:
        raise InputError(
            f"{file.name} joins SWF logs that start at different times. Load them one by one."
        )


def _note_bursts(intake: Intake, file: InputFile, rows: str) -> None:
    ((bursts,),) = intake.db.execute(f"SELECT count(*) FROM {rows} WHERE {_IS_BURST}").fetchall()
    if bursts:
        intake.note(file, f"Counted {count(bursts, 'line')} of partial runs once, within each job.")


SOURCE = Source("swf", _detect, each_file(_read))
