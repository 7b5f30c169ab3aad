"""How one value of a result is written for people, the same on every surface."""

from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa

from nodewise.domain.result import Result
from nodewise.domain.text import printable
from nodewise.domain.units import display


def value_text(result: Result, key: str, value: Any) -> str:
    """Returns a figure or a cell in the unit of `key`, with control characters spelt out."""
    return printable(display(value, result.unit(key), result.currency, ZoneInfo(result.timezone)))


def is_number(kind: pa.DataType) -> bool:
    """Returns whether a column holds numbers, which are aligned to the right."""
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )
