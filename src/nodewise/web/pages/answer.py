"""A result as templates use it: formatted as the command line formats it, and with links."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from nodewise.domain.chart import Chart
from nodewise.domain.result import Result, Row, Table
from nodewise.questions import QUESTIONS
from nodewise.render.charts import Spec, chart_spec
from nodewise.render.text import value_text
from nodewise.web.pages.behind import jobs_behind
from nodewise.web.pages.cells import Cell, cell_of
from nodewise.web.pages.listing import Listing, listing_of
from nodewise.web.pages.location import Location


@dataclass(frozen=True)
class Drawing:
    """A chart for the browser to draw, with the link to its data."""

    title: str
    spec: Spec
    href: str


@dataclass(frozen=True)
class Part:
    """A piece of a stacked bar. `start` and `share` are fractions of the whole."""

    label: str
    tone: str
    value: Cell
    start: float
    share: float


class Answer:
    """A question's result. What it lacks comes back as None or empty, not as an error."""

    def __init__(self, page: Location, question: str, given: BaseModel, result: Result) -> None:
        self.page, self.question, self.given, self.result = page, QUESTIONS[question], given, result
        self.figures, self.label = result.figures, result.label
        self.zone = ZoneInfo(result.timezone)
        self._drawn: list[Chart] = []

    @property
    def measure(self) -> str:
        """The ending of the keys for hours: a site whose cores cost more counts in core-hours."""
        if (self.get("core_cost") or 0) > (self.get("gpu_cost") or 0):
            return "core_hours"
        return "gpu_hours" if self.get("gpu_hours") or not self.get("core_hours") else "core_hours"

    @property
    def hours(self) -> str:
        """What `measure` is called."""
        return "GPU-hours" if self.measure == "gpu_hours" else "core-hours"

    def get(self, key: str) -> Any:
        """Returns a figure."""
        return self.figures.get(key)

    def text(self, key: str) -> str:
        """Returns a figure as people read it."""
        return self.format(key, self.get(key))

    def interval(self, key: str) -> str:
        """Returns a figure's interval, or nothing."""
        known = self.get(f"{key}_low") is not None
        return f"{self.text(f'{key}_low')} to {self.text(f'{key}_high')}" if known else ""

    def format(self, key: str, value: Any) -> str:
        """Returns a value in the unit of `key`."""
        return value_text(self.result, key, value)

    def cell(self, key: str, row: Row, table: str | None = None) -> Cell:
        """Returns a figure, or a value in a row of a table, with its link or badge."""
        cell = cell_of(self.page, self.result, key, row)
        return replace(cell, jobs=self.jobs_url(key, table, row))

    def jobs_url(self, key: str, table: str | None = None, row: Row | None = None) -> str | None:
        """Returns the link to the jobs behind a figure, or behind a value in a row of a table."""
        row = dict(self.figures) if row is None else row
        return jobs_behind(self.page, self.question, self._stated, self.result, key, table, row)

    def rows(self, table: str, limit: int | None = None) -> list[Row]:
        """Returns a table's first rows."""
        found = self.result.tables.get(table)
        return Table("", found.data.slice(0, limit)).rows if found else []

    def column(self, table: str, key: str) -> list[Any]:
        """Returns one column of a table."""
        found = self.result.tables.get(table)
        return found.data[key].to_pylist() if found else []

    def listing(
        self,
        table: str,
        columns: Sequence[str] = (),
        *,
        size: int = 10,
        without: Sequence[str] = (),
        order: str | None = None,
    ) -> Listing | None:
        """Returns the page of a table that the URL asks for, by default in `order`."""
        found = self.result.tables.get(table)
        if not found:
            return None
        wanted = columns or found.shown or found.columns
        shown = [key for key in wanted if key in found.columns and key not in without]
        cell = partial(self.cell, table=table)
        return listing_of(
            self.page, self.question, self.result, table, shown, size, order, cell, self.csv_url
        )

    def shares(self, pieces: Sequence[tuple[str, str, str, Row]], table: str | None) -> list[Part]:
        """Returns values, each given by a label, a tone, its key and its row, as parts of a sum."""
        known = [(label, tone, key, row) for label, tone, key, row in pieces if row[key]]
        whole, start, parts = sum(row[key] for _, _, key, row in known), 0.0, []
        for label, tone, key, row in known:
            parts.append(Part(label, tone, self.cell(key, row, table), start, row[key] / whole))
            start += row[key] / whole
        return parts

    def chart(
        self, table: str, changes: dict[str, Any] | None = None, **traits: Any
    ) -> Drawing | None:
        """Returns the first chart of a table that has these traits and is not yet drawn."""
        for chart in self.result.charts:
            matches = all(getattr(chart, name) == value for name, value in traits.items())
            if chart.table == table and matches and chart not in self._drawn:
                self._drawn.append(chart)
                return self._drawing(replace(chart, **changes or {}))
        return None

    def charts(self, *tables: str) -> list[Drawing]:
        """Returns the charts that are not yet drawn: of these tables, or else of all."""
        wanted = [chart for chart in self.result.charts if not tables or chart.table in tables]
        return [drawing for chart in wanted if (drawing := self.chart(chart.table))]

    def table_url(self, table: str | None = None) -> str:
        """Returns the page with all of this answer's figures and tables."""
        return self.page.caller.url(f"/tables/{self.question.path}", **self._stated, table=table)

    def csv_url(self, table: str, sort: str | None = None) -> str:
        """Returns the export of all of a table's rows."""
        query = self._stated | {"table": table, "sort": sort}
        return self.page.caller.url(f"/api/{self.question.path}.csv", **query)

    @cached_property
    def _stated(self) -> dict[str, Any]:
        return self.given.model_dump(exclude_defaults=True, exclude={"limit", "offset"})

    def _drawing(self, chart: Chart) -> Drawing | None:
        if not self.result.tables.get(chart.table):
            return None
        spec = chart_spec(self.result, chart, titled=False)
        # The browser adds the configuration of the theme in use.
        del spec["config"]
        self._link_marks(chart, spec)
        has_marks = any(None not in (mark["x"], mark["y"]) for mark in spec["data"]["values"])
        return Drawing(chart.title, spec, self.table_url(chart.table)) if has_marks else None

    def _link_marks(self, chart: Chart, spec: Spec) -> None:
        """Leads from each bar or point to its jobs. A log scale drops marks, and is of no sums."""
        if chart.log_x or chart.log_y or chart.kind not in ("bar", "column", "line", "interval"):
            return
        marks = spec["data"]["values"]
        keys = chart.series or [chart.x if chart.kind in ("bar", "interval") else chart.y]
        drawn = product(self.rows(chart.table, len(marks) // len(keys)), keys)
        for mark, (row, key) in zip(marks, drawn, strict=True):
            if href := self.jobs_url(key, chart.table, row):
                mark["href"] = href
        for layer in spec["layer"]:
            if "tooltip" in layer["encoding"] and any("href" in mark for mark in marks):
                layer["encoding"]["href"] = {"field": "href"}
