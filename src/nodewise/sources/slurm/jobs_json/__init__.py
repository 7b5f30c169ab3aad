"""Jobs as JSON, from `sacct --json` or slurmrestd, versions 21.08 to 25.11."""

import re

from nodewise.domain.errors import InputError
from nodewise.sources.base import InputFile, Intake, ReadOptions, Source, each_file
from nodewise.sources.files.json_items import entries
from nodewise.sources.slurm.accounting.cells import Cells
from nodewise.sources.slurm.accounting.records import Records
from nodewise.sources.slurm.jobs_json.flatten import flatten

_ROWS_AT_ONCE = 20_000
_OPENS_JSON = re.compile(r'^[\[\s]{0,100}\{\s*"', re.MULTILINE)
JOBS_LIST = re.compile(r'"jobs"\s*:\s*\[')
_ERRORS_LIST = re.compile(r'"errors"\s*:\s*\[\s*\{[^{}]{0,2000}\}')
_ERROR_TEXT = re.compile(r'"(?:description|error)"\s*:\s*"([^"\\]+)')
_SLURM_JOB = re.compile(r'"(?:derived_exit_code|allocation_nodes|tres_req_str|submission)"\s*:')
_SLURM_ANSWER = re.compile(
    r'"[Ss]lurm"\s*:|"errors"\s*:|"(?:tres|time|state)"\s*:\s*\{|"job_state"'
)


def _detect(file: InputFile, options: ReadOptions) -> bool:
    head = file.head.decode(errors="replace") if file.is_text else ""
    if not _OPENS_JSON.search(head[:4096]):
        return False
    return bool(_SLURM_JOB.search(head) or (JOBS_LIST.search(head) and _SLURM_ANSWER.search(head)))


def _read(file: InputFile, intake: Intake) -> None:
    if not (_detect(file, intake.options) or JOBS_LIST.search(file.head.decode("latin-1"))):
        raise InputError(
            f"{file.name} has no list of jobs. Give the output of `sacct --json`, or "
            "slurmrestd's answer for jobs."
        )
    with Records(intake, file) as records:
        _read_file(file, intake, records)


def _read_file(file: InputFile, intake: Intake, records: Records) -> None:
    rows: list[tuple[int, dict[str, str | None]]] = []

    def note_errors(text: str) -> None:
        for errors in _ERRORS_LIST.finditer(text):
            said = "; ".join(dict.fromkeys(_ERROR_TEXT.findall(errors[0])))[:200]
            intake.note(file, f"Slurm reported an error ({said}), so jobs may be missing.")

    opening = JOBS_LIST if JOBS_LIST.search(file.head.decode(errors="replace")) else None
    for entry in entries(file, intake, opening, note_errors):
        found = list(flatten(entry.value)) if isinstance(entry.value, dict) else []
        if not found or not found[0]["JobIDRaw"]:
            records.reject(entry.line, entry.problem or "it has no job id", "(JSON)")
            continue
        rows += [(entry.line, cells) for cells in found]
        if len(rows) >= _ROWS_AT_ONCE:
            records.add(_cells(rows))
            rows = []
    records.add(_cells(rows))


def _cells(rows: list[tuple[int, dict[str, str | None]]]) -> Cells:
    names = sorted({name for _, cells in rows for name in cells})
    return Cells.of_rows(names, ((line, [*map(cells.get, names)]) for line, cells in rows))


SOURCE = Source("slurm-json", _detect, each_file(_read))
