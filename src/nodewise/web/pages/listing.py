"""A page of a table. Its order and page number are in the URL, as `TABLE.sort` and `TABLE.page`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from zoneinfo import ZoneInfo

import pyarrow as pa

from nodewise.domain.arrange import arrange
from nodewise.domain.errors import ArgumentError
from nodewise.domain.result import Result, Row, Table
from nodewise.domain.units import count
from nodewise.questions import Question
from nodewise.render.text import is_number
from nodewise.web.pages.cells import Cell
from nodewise.web.pages.location import Location

_LAST_PAGE = 10**7


@dataclass(frozen=True)
class Column:
    """A heading. `href` sorts by it, and `order` is how it is sorted now."""

    key: str
    label: str
    numeric: bool
    href: str | None
    order: str | None


@dataclass(frozen=True)
class Listing:
    """The rows to show, with links to the neighbouring pages and to the export."""

    id: str
    title: str
    columns: list[Column]
    rows: list[list[Cell]]
    extent: str
    previous: str | None
    next: str | None
    csv: str


def page_number(page: Location, name: str) -> int:
    """Returns the page of a table that the URL asks for, counted from 1."""
    text = page.value(f"{name}.page") or "1"
    if not (text.isdecimal() and len(text) < len(str(_LAST_PAGE)) and int(text) > 0):
        raise ArgumentError(f"{text!r} is not a page. Give a number from 1.")
    return int(text)


def neighbours(page: Location, name: str, number: int, last: int) -> tuple[str | None, str | None]:
    """Returns the links to the pages before and after `number`, where there are any."""
    return (
        page.here(**{f"{name}.page": number - 1 if number > 2 else None}) if number > 1 else None,
        page.here(**{f"{name}.page": number + 1}) if number < last else None,
    )


def listing_of(
    page: Location,
    question: Question,
    result: Result,
    key: str,
    shown: Sequence[str],
    size: int,
    order: str | None,
    cell: Callable[[str, Row], Cell],
    export: Callable[[str, str | None], str],
) -> Listing:
    """Returns a page of `size` rows of one of a result's tables. `export` links to its CSV."""
    table, zone = result.tables[key], ZoneInfo(result.timezone)
    name = "-".join(dict.fromkeys([*question.path.split("/"), key]))
    sort, number = page.value(f"{name}.sort") or order, page_number(page, name)
    if question.arranges_itself:
        # The engine has sorted and cut these already.
        held, data = table.total_rows or len(table), table.data.slice(0, size)
    else:
        held = len(table)
        number = min(number, -(-held // size))
        data = arrange(table, zone, sort=sort).data.slice((number - 1) * size, size)
    first = (number - 1) * size
    extent = count(held, "row")
    if held > size:
        extent = f"{first + 1:,} to {first + data.num_rows:,} of {held:,}"
    if (table.total_rows or 0) > held:
        extent += f", the first of {table.total_rows:,}"
    if "cluster" in table.columns and "cluster" not in shown and len(page.choices["cluster"]) > 1:
        shown = [*shown, "cluster"]
    return Listing(
        name,
        table.title,
        [_column(page, result, name, data.schema.field(column), sort) for column in shown],
        [[cell(column, row) for column in shown] for row in Table("", data).rows],
        extent,
        *neighbours(page, name, number, -(-held // size)),
        csv=export(key, sort),
    )


def _column(page: Location, result: Result, name: str, field: pa.Field, sort: str | None) -> Column:
    kind = field.type
    sorted_by, _, direction = (sort or "").partition(":")
    order = None
    ascending = pa.types.is_string(kind) or pa.types.is_large_string(kind)
    if sorted_by == field.name:
        order = "ascending" if direction == "asc" else "descending"
        ascending = direction != "asc"
    changes = {f"{name}.sort": field.name + ":asc" * ascending, f"{name}.page": None}
    href = None if pa.types.is_nested(kind) else page.here(**changes)
    return Column(field.name, result.label(field.name), is_number(kind), href, order)
