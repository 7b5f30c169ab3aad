"""Builds one result from the answers to several smaller questions."""

from dataclasses import replace

from nodewise.domain.errors import ArgumentError, require_choice
from nodewise.domain.result import Result, Row
from nodewise.domain.selection import BREAKDOWNS
from nodewise.query.scope import group_columns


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
    """Returns the breakdown that was asked for: one key, two with a comma, or else by user."""
    keys = dict.fromkeys(key.strip() for key in ("user" if by is None else by).split(","))
    if len(keys) > 2:
        raise ArgumentError(f"A breakdown takes one key or two, not {len(keys)}.")
    return ",".join(require_choice("breakdown", key, BREAKDOWNS) for key in keys)


def group_noun(by: str) -> str:
    """Returns a breakdown's name as it reads in a title."""
    return by.replace("gpu-", "GPU ").replace("qos", "QOS").replace(",", " and ")


def showing_both_keys(result: Result, by: str) -> Result:
    """Returns a result whose tables show the second key of `by` beside its first.

    A chart of such a table stacks by the second key or, if its values do not add up, is dropped.
    """
    first, *second = group_columns(by)
    split = {
        key: replace(table, shown=(first, *second, *table.shown[1:]) if table.shown else ())
        for key, table in result.tables.items()
        if second and table.columns[:2] == [first, *second]
    }
    charts = [
        replace(chart, color=second[0], limit=None) if chart.table in split else chart
        for chart in result.charts
        if chart.table not in split or (chart.kind == "bar" and not chart.series)
    ]
    return replace(result, tables={**result.tables, **split}, charts=charts)


def by_name(rows: list[Row], keys: list[str]) -> list[Row]:
    """Returns rows in the order of some columns of text, with the unknown last."""
    return sorted(rows, key=lambda row: [(row[key] is None, row[key] or "") for key in keys])


def ratio(part: float | None, whole: float | None) -> float | None:
    """Returns a share, or None if the part is unknown or there is no whole."""
    return part / whole if part is not None and whole else None
