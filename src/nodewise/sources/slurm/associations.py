"""The tree of accounts and their GrpTRESMins, from `sacctmgr show assoc`."""

import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from nodewise.domain.errors import InputError
from nodewise.sources.base import InputFile, Intake, ReadOptions, Source, each_file
from nodewise.sources.raw import arrow_rows, numbered_lines, provided, require_text

ASSOCIATIONS = ("-P", "show", "assoc", "format=Account,User,ParentName,GrpTRESMins")

_NAMES = {"Cluster": "cluster", "Account": "account", "User": "user", "ParentName": "parent",
          "Par Name": "parent", "GrpTRESMins": "grp_tres_mins"}  # fmt: skip
_HEADER = re.compile(r"(?=.*\bAccount\b)(?=.*\b(?:ParentName|Par Name|GrpTRESMins)\b)[\w| ]+")
_RULE = re.compile(r"-{2,}(?: -{2,})+ *")
_COLUMNS = dict.fromkeys(("cluster", "account", "parent", "grp_tres_mins"), pa.string())
_FIX = f"Save the output of `sacctmgr {' '.join(ASSOCIATIONS)}`."


def _detect(file: InputFile, options: ReadOptions) -> bool:
    said = (line for line in file.head_lines if line.strip() and "sacctmgr " not in line)
    first = next(said, "")
    return len(first) < 2000 and bool(_HEADER.fullmatch(first))


def _records(file: InputFile) -> Iterator[tuple[int, dict[str, str] | None]]:
    """Yields each line's cells under our names, or None if some are missing."""
    names: list[str] = []
    header, spans = "", list[slice]()
    for number, line in numbered_lines(file):
        if len(line) < 2000 and _HEADER.fullmatch(line):
            header, names, spans = line, line.split("|"), []
        elif _RULE.fullmatch(line):
            spans = [slice(*dashes.span()) for dashes in re.finditer("-+", line)]
            names = [header[span].strip() for span in spans]
        elif names and line.strip() and "sacctmgr " not in line:
            cells = [line[span] for span in spans] or line.split("|")
            named = {_NAMES[n]: cell for n, cell in zip(names, cells, strict=False) if n in _NAMES}
            if spans and any(cell.endswith("+") for n, cell in named.items() if n != "user"):
                raise InputError(f"In {file.name}, sacctmgr cut line {number} short. {_FIX}")
            yield number, named if len(cells) == len(names) and "account" in named else None


def _rows(file: InputFile) -> Iterator[dict[str, Any]]:
    above: dict[int, str] = {}
    for number, cells in _records(file):
        if cells is None:
            yield {"_line": number, "_problem": "it lacks some of the header's columns"}
            continue
        row = {name: cell.strip() for name, cell in cells.items()}
        if "user" not in row and "grp_tres_mins" in row:
            raise InputError(f"{file.name} does not tell users from accounts. {_FIX}")
        if row.get("user"):
            continue
        # `show assoc tree` indents an account by its depth, and the root not at all.
        depth = len(cells["account"]) - len(cells["account"].lstrip())
        above = {at: name for at, name in above.items() if at < depth}
        parent = row.get("parent", above.get(depth - 1) if len(above) == depth else None)
        above[depth] = row["account"]
        yield row | {"parent": parent or None, "_line": number}


def _read(file: InputFile, intake: Intake) -> None:
    require_text(file, "a list of Slurm's associations")
    rows = list(_rows(file))
    if len(rows) != 1 and not any(row.get("parent") for row in rows):
        intake.note(file, f"It does not say which account is under which. {_FIX}")
    with provided(intake, arrow_rows(rows, _COLUMNS)) as accounts:
        intake.add("accounts", file, f"FROM {accounts}")


SOURCE = Source("slurm-associations", _detect, each_file(_read))
