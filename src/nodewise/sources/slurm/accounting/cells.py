"""Records as a reader found them: text cells under sacct's column names."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nodewise.domain.sql import literal

# The columns that jobs are made from. Readers drop the others.
USED_COLUMNS = frozenset({
    "Account", "AdminComment", "AllocCPUS", "AllocGRES", "AllocNodes", "AllocTRES", "AveDiskRead",
    "AveDiskWrite", "AveRSS", "Cluster", "Constraints", "ConsumedEnergy", "ConsumedEnergyRaw",
    "CPUTime", "CPUTimeRAW", "Elapsed", "ElapsedRaw", "Eligible", "End", "ExitCode", "JobID",
    "JobIDRaw", "JobName", "MaxDiskRead", "MaxDiskWrite", "MaxRSS", "NCPUS", "NNodes", "NodeList",
    "NTasks", "Partition", "QOS", "ReqCPUS", "ReqMem", "ReqNodes", "ReqTRES", "Start", "State",
    "Submit", "SubmitLine", "SystemCPU", "Timelimit", "TimelimitRaw", "TotalCPU",
    "TRESUsageInMax", "TRESUsageInTot", "TRESUsageOutTot", "UID", "User", "UserCPU",
})  # fmt: skip
JOB_ID_PATTERN = r"[0-9]+(?:_[0-9]+|_\[[0-9,:%.-]*\]?|\+[0-9]+)?(?:\.[0-9A-Za-z_+.-]+)?"
NO_TEXT = "CAST(NULL AS VARCHAR)"
NO_NUMBER = "CAST(NULL AS DOUBLE)"
# Dear to parse, so parsed once for each distinct value.
_FEW_VALUES = ("ReqMem", "Timelimit")
_NO_VALUE = "(?i)unknown|none|invalid|unlimited|infinite|partition_limit|n/?a|nan|null|-|0?\\?"


def cells_of(names: Sequence[str], rows: Iterable[tuple[int, Sequence[str | None]]]) -> pa.Table:
    """Returns a table of the used columns and `_line`, from each row's line number and cells."""
    listed = list(rows)
    columns = {
        name: pa.array([cells[index] or None for _, cells in listed], pa.string())
        for index, name in enumerate(names)
        if name in USED_COLUMNS
    }
    return pa.table({**columns, "_line": pa.array([line for line, _ in listed], pa.int64())})


def per_distinct(column: pa.Array, read: Callable[[str], Any], kind: pa.DataType) -> pa.Array:
    """Returns `read` of each cell, calling it once for each distinct value."""
    encoded = pc.dictionary_encode(column)
    return pa.array(map(read, encoded.dictionary.to_pylist()), kind).take(encoded.indices)


class CellSql:
    """Builds SQL for the cells of one table, and collects the checks that they were readable.

    Attributes:
        values: SQL for each value that was asked for, by the name that stands for it.
    """

    def __init__(self, cells: pa.Table) -> None:
        self._present = {name for name in cells.column_names if not _is_empty(cells[name])}
        self._checks: list[str] = []
        self.values: dict[str, str] = {}

    def has(self, name: str) -> bool:
        """Returns whether any row has a value in that column."""
        return name in self._present

    def text(self, *names: str) -> str:
        """Returns SQL for the first of these cells that is not empty."""
        present = [f'"{name}"' for name in names if self.has(name)]
        return f"coalesce({', '.join(present)})" if present else NO_TEXT

    def read(self, name: str, parse: Callable[[str], str], what: str, null: str = NO_NUMBER) -> str:
        """Returns a name for a parsed cell. A cell that is not `what` rejects its row."""
        if not self.has(name):
            return null
        cell, value = f'"{name}"', f"_{name}"
        self.values[value] = parse(cell)
        self._checks.append(f"""WHEN {value} IS NULL AND {cell} IS NOT NULL
            AND NOT regexp_full_match({cell}, '{_NO_VALUE}|0')
            THEN {literal(f"{name} '")} || left({cell}, 60) || {literal(f"' is not {what}")}""")
        return value

    def query(self, relation: str, columns: dict[str, str]) -> str:
        """Returns a query for `columns`, with `_line` and the `_problem` that a check found."""
        rows, parsed = relation, ""
        for name, sql in self.values.items():
            if name[1:] in _FEW_VALUES:
                cell = f'"{name[1:]}"'
                rows += f""" LEFT JOIN (SELECT {cell}, {sql} AS {name}
                    FROM (SELECT DISTINCT {cell} FROM {relation})) USING ({cell})"""
            else:
                parsed += f", {sql} AS {name}"
        problem = f"CASE {' '.join(self._checks)} END" if self._checks else NO_TEXT
        listed = ", ".join(f"{sql} AS {name}" for name, sql in columns.items())
        return f"SELECT {listed}, _line, {problem} AS _problem FROM (SELECT *{parsed} FROM {rows})"


def _is_empty(column: pa.ChunkedArray) -> bool:
    return bool(column.null_count == len(column))
