"""A result as HTML without scripts: whole for a notebook, and in pieces for a report."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from numbers import Number
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from nodewise.domain.chart import Chart
from nodewise.domain.result import SIMULATED_NOTE, Result, Row, Table, plain
from nodewise.domain.text import printable
from nodewise.domain.units import UNKNOWN
from nodewise.render.chart_table import chart_table
from nodewise.render.svg import ChartDrawer
from nodewise.render.text import is_number, prose_html, value_text, without_terminal_hints

_NOTEBOOK_ROWS = 10
_ROWS_OF_A_LONE_TABLE = 30
_NOTEBOOK_CHARTS = 3
# Longer text may wrap anywhere, so that one name cannot push a table off the page.
_SHORT_TEXT = 20


@dataclass(frozen=True)
class _Cell:
    text: str
    numeric: bool
    unknown: bool = False

    @property
    def style(self) -> str:
        shape = "number" if self.numeric else "long" if len(self.text) > _SHORT_TEXT else "short"
        return f"{shape} unknown" if self.unknown else shape


@cache
def templates(package: str) -> Environment:
    """Returns a package's templates. They escape all text, and spell out control characters."""
    environment = Environment(
        loader=PackageLoader(package),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters["prose"] = prose_html
    return environment


def table_html(result: Result, table: Table, *, rows: int, columns: Sequence[str] = ()) -> Markup:
    """Returns the first rows of a table, without the columns that are wholly unknown."""
    names = list(columns or table.shown or table.columns)
    names = [name for name in names if table.data[name].null_count < len(table)] or names
    head = [_Cell(result.label(name), is_number(table.data[name].type)) for name in names]
    return _table(
        table, head, _body(result, Table("", table.data.slice(0, rows)).rows, names, head)
    )


def bill_html(result: Result, title: str, rows: Sequence[Row], names: Sequence[str]) -> Markup:
    """Returns rows as a table, where a column of numbers may have text for a blank."""
    head = [_Cell(result.label(name), isinstance(rows[0][name], Number)) for name in names]
    return _table(Table.of(title, []), head, _body(result, rows, names, head))


def _body(
    result: Result, rows: Sequence[Row], names: Sequence[str], head: list[_Cell]
) -> list[list[_Cell]]:
    return [
        [
            _Cell(value_text(result, name, row[name]), heading.numeric, row[name] is None)
            for name, heading in zip(names, head, strict=True)
        ]
        for row in rows
    ]


def chart_table_html(result: Result, chart: Chart) -> Markup:
    """Returns the table that stands in for a chart."""
    result, table = chart_table(result, chart)
    return table_html(result, table, rows=len(table))


def inline_chart(drawer: ChartDrawer, result: Result, chart: Chart, width: int) -> Markup | None:
    """Returns a chart as an SVG element without its title, or None if it cannot be drawn."""
    if (svg := drawer.svg(result, chart, width, titled=False)) is None:
        return None
    tag, rest = svg.split(">", 1)
    # HTML needs no namespaces, and without them the page holds no address at all.
    tag = re.sub(r' xmlns(:\w+)?="[^"]*"', "", tag)
    label = escape(printable(chart.title))
    return Markup(f'{tag} role="img" aria-label="{label}">{rest}')


def result_html(result: Result) -> str:
    """Returns a whole result for a notebook."""
    shown = {key: table for key, table in result.tables.items() if len(table) and not table.detail}
    drawer = ChartDrawer()
    charts = [
        _image(drawer, result, chart) or chart_table_html(result, chart)
        for chart in result.charts
        if len(result.tables[chart.table])
    ]
    page = templates(__package__).get_template("result.html")
    rows = _NOTEBOOK_ROWS if len(shown) > 1 else _ROWS_OF_A_LONE_TABLE
    return page.render(
        result=result,
        summary=filter(None, map(without_terminal_hints, result.summary)),
        notes=[*filter(None, map(without_terminal_hints, result.notes)), *drawer.notes],
        simulated=SIMULATED_NOTE if result.simulated else "",
        figures=[
            (result.label(key), value_text(result, key, result.figures[key]))
            for key in result.headline
        ],
        charts=charts[:_NOTEBOOK_CHARTS],
        more_charts=charts[_NOTEBOOK_CHARTS:],
        tables=[table_html(result, table, rows=rows) for table in shown.values()],
    )


def rows_html(table: Table) -> str:
    """Returns a table for a notebook, under the names and in the units that a data frame has."""
    # The columns that matter come first, as a wide table runs off the screen.
    first = [table.columns.index(name) for name in table.shown]
    data = table.data.select(list(dict.fromkeys([*first, *range(len(table.columns))])))
    head = [_Cell(field.name, is_number(field.type)) for field in data.schema]
    columns = [column.to_pylist() for column in data.slice(0, 2 * _NOTEBOOK_ROWS).columns]
    body = [
        [
            _Cell(_raw(value), heading.numeric, plain(value) is None)
            for value, heading in zip(row, head, strict=True)
        ]
        for row in zip(*columns, strict=True)
    ]
    return templates(__package__).get_template("rows.html").render(table=_table(table, head, body))


def _image(drawer: ChartDrawer, result: Result, chart: Chart) -> Markup | None:
    """As an image, a chart survives the cleaning that an untrusted notebook's output gets."""
    if (svg := drawer.svg(result, chart, 640, titled=True)) is None:
        return None
    image = Markup('<img alt="{}" src="data:image/svg+xml;base64,{}">')
    return image.format(printable(chart.title), base64.b64encode(svg.encode()).decode())


def _table(table: Table, head: list[_Cell], body: list[list[_Cell]]) -> Markup:
    page = templates(__package__).get_template("table.html")
    total = table.total_rows or len(table)
    cut = f"The first {len(body):,} of {total:,} rows." if total > len(body) else ""
    return Markup(page.render(title=table.title, head=head, body=body, cut=cut))


def _raw(value: Any) -> str:
    if (value := plain(value)) is None:
        return UNKNOWN
    return f"{value:.7g}" if isinstance(value, float) and abs(value) < 1e7 else str(value)
