"""A result as JSON or CSV, for other programs."""

import csv
import json
from collections.abc import Mapping
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any, TextIO

import pyarrow as pa

from nodewise.domain.result import Result, Table, finite
from nodewise.domain.text import printable, spreadsheet_safe

SIMULATED_NOTE = "This data is simulated. It describes no real cluster."


def plain(value: Any) -> Any:
    """Returns a value in JSON's own types. Times become ISO 8601 text in UTC."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return finite(value)
    if isinstance(value, Decimal):
        return int(value) if value == int(value) else float(value)
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC).isoformat().replace("+00:00", "Z")
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, pa.MonthDayNano):
        return (value.months * 30 + value.days) * 86400 + value.nanoseconds / 1e9
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return str(value)


def as_document(result: Result) -> dict[str, Any]:
    """Returns a result's figures, tables and notes in JSON's own types.

    The summary opens the notes, and lines to copy are the table `commands`.
    """
    tables = {key: plain(table.rows) for key, table in result.tables.items()}
    if result.commands:
        tables["commands"] = [
            {"purpose": purpose, "command": line} for purpose, line in result.commands.items()
        ]
    figures = plain(result.figures) | ({"currency": result.currency} if _has_costs(result) else {})
    return {"figures": figures, "tables": tables, "notes": all_notes(result)}


def all_notes(result: Result) -> list[str]:
    """Returns everything that a result says in words, for a surface that shows only data."""
    cuts = [
        f"The table {key} holds the first {len(table):,} of {table.total_rows:,} rows."
        for key, table in result.tables.items()
        if (table.total_rows or 0) > len(table)
    ]
    simulated = [SIMULATED_NOTE] if result.simulated else []
    period = [f"Period: {result.period}, in {result.timezone}."] if result.period else []
    return [*simulated, *result.summary, *period, *result.notes, *cuts]


def _has_costs(result: Result) -> bool:
    columns = (column for table in result.tables.values() for column in table.columns)
    return any(result.unit(key) == "money" for key in (*result.figures, *columns))


def write_json(document: Any, stream: TextIO) -> None:
    """Writes JSON in ASCII, so that no locale or terminal can misread it."""
    stream.write(json.dumps(document, indent=2, allow_nan=False) + "\n")


def write_csv(table: Table, stream: TextIO, *, header: bool = True) -> None:
    """Writes a table. Unknown is an empty cell, and text is never taken for a formula."""
    # The csv module quotes only the line-end characters that it writes itself, so write both.
    writer = csv.writer(_Lines(stream), lineterminator="\r\n")
    if header:
        writer.writerow(spreadsheet_safe(name) for name in table.columns)
    for batch in table.data.to_batches(50_000):
        columns = (column.to_pylist() for column in batch.columns)
        writer.writerows(
            [_cell(plain(value)) for value in row] for row in zip(*columns, strict=True)
        )


class _Lines:
    """Ends each CSV record with a bare line feed, and shows a terminal no control character."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._shown = printable if stream.isatty() else str

    def write(self, record: str) -> None:
        self._stream.write(self._shown(record[:-2]) + "\n")


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return int(value)
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = ",".join(value)
    elif isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    return spreadsheet_safe(value) if isinstance(value, str) else value
