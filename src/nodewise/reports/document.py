"""What a report is made of, and how an analysis's result becomes part of one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from nodewise.domain.chart import Chart
from nodewise.domain.result import Result, Row, Table
from nodewise.render.chart_table import drawn_columns
from nodewise.render.text import without_terminal_hints

ROWS = 10
_HALF_A_LINE = 40


class Text(NamedTuple):
    """A paragraph, or a heading within a section."""

    text: str
    kind: str = "text"


class Rows(NamedTuple):
    """The first rows of a table, written with a result's labels and units."""

    result: Result
    table: Table
    most: int
    kind: str = "rows"


class Bill(NamedTuple):
    """Lines of a statement, of which the last is their total."""

    result: Result
    title: str
    rows: Sequence[Row]
    columns: Sequence[str]
    kind: str = "bill"


class Charts(NamedTuple):
    """One chart across the page, or two side by side."""

    result: Result
    charts: Sequence[Chart]
    kind: str = "charts"


class Script(NamedTuple):
    """Lines to copy, and why."""

    title: str
    why: str
    lines: str
    kind: str = "script"

    @property
    def is_narrow(self) -> bool:
        """Whether two like it fit side by side."""
        return max(map(len, self.lines.split("\n"))) <= _HALF_A_LINE


class Action(NamedTuple):
    """Something to do, the evidence for it, and the money that it concerns, if that is known."""

    title: str
    text: str
    cost: float | None = None
    kind: str = "action"


class Tile(NamedTuple):
    """A headline figure."""

    label: str
    value: str
    detail: str


@dataclass
class Section:
    """A titled part of a report. Adding a table or a chart that has no data adds nothing."""

    title: str
    blocks: list[Text | Rows | Bill | Charts | Script | Action] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def heading(self, text: str) -> None:
        """Starts a subsection."""
        self.blocks.append(Text(text, "heading"))

    def say(self, *sentences: str) -> None:
        """Adds one paragraph."""
        if text := " ".join(filter(None, map(without_terminal_hints, sentences))):
            self.blocks.append(Text(text))

    def note(self, notes: Iterable[str]) -> None:
        """Adds small print, each note once."""
        kept = filter(None, map(without_terminal_hints, notes))
        self.notes = list(dict.fromkeys([*self.notes, *kept]))

    def table(
        self,
        result: Result,
        key: str,
        *,
        columns: Sequence[str] = (),
        without: Sequence[str] = (),
        title: str | None = None,
        most: int = ROWS,
    ) -> None:
        """Adds a result's table, with its usual columns unless `columns` names others."""
        if table := result.tables.get(key):
            names = columns or table.shown or table.columns
            shown = tuple(name for name in names if name not in without)
            table = replace(table, title=title or table.title, shown=shown)
            self.blocks.append(Rows(result, table, most))

    def charts(self, result: Result, *keys: str, across: int = 1, most: int = ROWS) -> None:
        """Adds a result's charts of these tables, `across` of them to a line."""
        found = [
            replace(chart, limit=min(chart.limit, most)) if chart.limit else chart
            for key in keys
            for chart in result.charts
            if chart.table == key and _worth_drawing(result.tables[key], chart)
        ]
        self.blocks += [Charts(result, found[i : i + across]) for i in range(0, len(found), across)]

    def lists(self, result: Result, chart: Chart) -> bool:
        """Returns whether one of the section's tables already has every value of a chart."""
        data = result.tables[chart.table].data
        return any(
            isinstance(block, Rows)
            and block.table.data is data
            and block.most >= min(data.num_rows, chart.limit or data.num_rows)
            and set(drawn_columns(chart)) <= set(block.table.shown)
            for block in self.blocks
        )


@dataclass(frozen=True)
class Report:
    """A whole report. Its `genre` is such as "User report", and `facts` go under its period.

    `warnings` come before any figure. One with a `look` has no list of contents.
    """

    genre: str
    name: str
    period: str
    facts: Sequence[str]
    tiles: Sequence[Tile]
    summary: Section
    sections: Sequence[Section]
    simulated: bool
    assumes_prices: bool
    warnings: Sequence[str] = ()
    look: Literal["", "statement", "brief"] = ""


def _worth_drawing(table: Table, chart: Chart) -> bool:
    if len(table) == 1 and not chart.series:
        # One bar says nothing that its table does not.
        return False
    value = chart.x if chart.kind in ("bar", "interval") else chart.y
    return any(any(table.data[name].to_pylist()) for name in chart.series or (value,))
