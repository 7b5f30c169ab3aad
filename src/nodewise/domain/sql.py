"""The one way that a value becomes part of a query."""

import math
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path

SqlValue = str | int | float | bool | datetime | None


def literal(value: SqlValue) -> str:
    """Returns `value` as a SQL constant. Text stays text, whatever it holds."""
    if value is None:
        return "NULL"
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, datetime):
        return f"CAST('{value.astimezone(UTC).isoformat(sep=' ')}' AS TIMESTAMPTZ)"
    if isinstance(value, str):
        # A NUL or a lone surrogate would end the statement early; stored text holds neither.
        clean = value.encode(errors="replace").decode().replace("\0", "\ufffd")
        return "'" + clean.replace("'", "''") + "'"
    if isinstance(value, float):
        return f"CAST('{float(value)!r}' AS DOUBLE)" if math.isfinite(value) else "NULL"
    return f"({int(value)})" if value < 0 else str(int(value))


def identifier(name: str) -> str:
    """Returns `name` quoted as a column or table name."""
    return '"' + name.replace('"', '""') + '"'


def is_in(expression: str, values: Iterable[SqlValue]) -> str:
    """Returns a condition that `expression` is one of `values`, which may be empty."""
    listed = ", ".join(literal(value) for value in values)
    return f"{expression} IN ({listed})" if listed else "FALSE"


def lookup(expression: str, values: Mapping[str, SqlValue], default: str = "NULL") -> str:
    """Returns an expression that maps `expression` through `values`, or gives `default`."""
    if not values:
        return default
    branches = " ".join(f"WHEN {literal(key)} THEN {literal(to)}" for key, to in values.items())
    return f"CASE {expression} {branches} ELSE {default} END"


def seconds(timestamp: str) -> str:
    """Returns an expression for a timestamp as seconds since 1970, with no calendar look-up."""
    return f"(epoch_us({timestamp}) / 1e6)"


def file_literal(path: Path) -> str:
    """Returns a path for one of DuckDB's readers, which would otherwise take it as a pattern."""
    return literal("".join(f"[{char}]" if char in "[*?" else char for char in str(path)))
