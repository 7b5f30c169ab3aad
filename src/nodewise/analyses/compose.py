"""Builds one result from the answers to several smaller questions."""

from dataclasses import replace

from nodewise.domain.errors import require_choice
from nodewise.domain.result import Result
from nodewise.domain.selection import BREAKDOWNS


def combined(first: Result, *others: Result) -> Result:
    """Returns `first` with the content of `others` added. A chart of no rows is dropped."""
    parts = (first, *others)
    tables = {key: table for part in parts for key, table in part.tables.items()}
    return replace(
        first,
        summary=[sentence for part in parts for sentence in part.summary],
        figures={key: value for part in parts for key, value in part.figures.items()},
        tables=tables,
        charts=[chart for part in parts for chart in part.charts if len(tables[chart.table])],
        notes=list(dict.fromkeys(note for part in parts for note in part.notes)),
        headline=[key for part in parts for key in part.headline],
        labels={key: label for part in parts for key, label in part.labels.items()},
        units={key: unit for part in parts for key, unit in part.units.items()},
    )


def checked_breakdown(by: str | None) -> str:
    """Returns the breakdown that was asked for, which is by user unless another is named."""
    return "user" if by is None else require_choice("breakdown", by, BREAKDOWNS)


def group_noun(by: str) -> str:
    """Returns a breakdown's name as it reads in a title."""
    return by.replace("gpu-", "GPU ")


def ratio(part: float | None, whole: float | None) -> float | None:
    """Returns a share, or None if the part is unknown or there is no whole."""
    return part / whole if part is not None and whole else None
