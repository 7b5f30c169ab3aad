"""The answer to a question, in the one form that every surface shows."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa

from nodewise.domain.chart import Chart
from nodewise.domain.errors import ArgumentError, require_choice
from nodewise.domain.extras import require_extra
from nodewise.domain.text import printable
from nodewise.domain.times import window_text
from nodewise.domain.units import DAY_S, Unit, count, label_of, unit_of

Row = dict[str, Any]

SIMULATED_NOTE = "This data is simulated. It describes no real cluster."
# For `Result` and `Table`, what writes one as HTML. `render.notebook` fills it in.
NOTEBOOK_VIEWS: dict[type, Callable[[Any], str]] = {}


def finite(value: Any) -> Any:
    """Returns `value` as a plain Python value, with None for a number that is not finite."""
    if hasattr(value, "item"):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value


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
        return (value.months * 30 + value.days) * DAY_S + value.nanoseconds / 1e9
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return str(value)


class Detail(str):
    """A sentence, a note or the purpose of a command that a brief view leaves for `--full`.

    It is for method and background. What makes a figure safe to act on stays a plain string.
    """

    __slots__ = ()


class Foremost(str):
    """A sentence or a note that a page shows under its first sentence, as it colours all else."""

    __slots__ = ()


@dataclass(frozen=True, repr=False)
class Table:
    """Rows under a title. Each column's name ends in its unit.

    A long list holds only its first rows, and its conversions then warn.

    Attributes:
        title: What the rows are.
        total_rows: How many rows there are in all, if the table holds only the first.
    """

    title: str
    data: pa.Table
    # For the renderers, and not public.
    # The columns worth a narrow screen, most important first; all if empty.
    shown: tuple[str, ...] = ()
    # The table backs a chart or an export, and a summary leaves it out.
    detail: bool = False
    total_rows: int | None = None

    @classmethod
    def of(
        cls,
        title: str,
        rows: Sequence[Mapping[str, Any]],
        columns: Sequence[str] | None = None,
        *,
        shown: tuple[str, ...] = (),
        detail: bool = False,
    ) -> "Table":
        """Returns a table of `rows`. Name the `columns` if there may be no rows."""
        names = columns if columns is not None else list(rows[0]) if rows else []
        data = pa.table({name: [finite(row.get(name)) for row in rows] for name in names})
        return cls(title, data, shown, detail)

    @property
    def columns(self) -> list[str]:
        """The columns' names."""
        return list(self.data.column_names)

    @property
    def rows(self) -> list[Row]:
        """The rows as dictionaries, with None for unknown."""
        return [{key: finite(value) for key, value in row.items()} for row in self.data.to_pylist()]

    def __len__(self) -> int:
        return int(self.data.num_rows)

    def to_arrow(self) -> pa.Table:
        """Returns the rows as a `pyarrow.Table`."""
        self._warn_if_cut()
        return self.data

    def to_pandas(self) -> Any:
        """Returns the rows as a `pandas.DataFrame`.

        Raises:
            NodewiseError: pandas is not installed.
        """
        require_extra("pandas", "pandas")
        self._warn_if_cut()
        return self.data.to_pandas()

    def to_polars(self) -> Any:
        """Returns the rows as a `polars.DataFrame`.

        Raises:
            NodewiseError: Polars is not installed.
        """
        require_extra("polars", "polars")
        import polars

        self._warn_if_cut()
        return polars.from_arrow(self.data)

    def _warn_if_cut(self) -> None:
        if (self.total_rows or 0) > len(self):
            warnings.warn(
                f"This table holds only the first {len(self):,} of {self.total_rows:,} rows. For "
                "more, give jobs() limit=None or an analysis all_jobs=True, or set lists.max_rows.",
                stacklevel=3,
            )

    def __repr__(self) -> str:
        return printable(f"<Table {self.title!r}: {count(len(self), 'row')} of {self.columns}>")

    def _repr_html_(self) -> str | None:
        return NOTEBOOK_VIEWS[Table](self) if NOTEBOOK_VIEWS else None


@dataclass(frozen=True, repr=False)
class Result:
    """Headline figures, tables, charts and notes.

    Attributes:
        title: The question that was answered.
        summary: The answer, as a list of sentences.
        figures: Single values by key. A key ends in its unit, and None means unknown.
        tables: Tables by key. The first is the main one.
        commands: Lines to copy, by what they do. nodewise never runs them.
        notes: Coverage, assumptions, and what more data would add.
        since: The start of the selection's window, if it has one.
        until: The end of that window, itself excluded.
        currency: The ISO code of the currency that costs are in.
        timezone: The site's time zone, in which times are shown.
        simulated: Whether any of the data is simulated.
    """

    title: str
    summary: Sequence[str] = ()
    figures: Mapping[str, Any] = field(default_factory=dict)
    tables: Mapping[str, Table] = field(default_factory=dict)
    commands: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    since: datetime | None = None
    until: datetime | None = None
    currency: str = "USD"
    timezone: str = "UTC"
    simulated: bool = False

    # For the renderers, and not public.
    charts: Sequence[Chart] = ()
    # The keys of the figures that a summary shows.
    headline: Sequence[str] = ()
    # Headings and units for the keys whose own words do not give them.
    labels: Mapping[str, str] = field(default_factory=dict)
    units: Mapping[str, Unit] = field(default_factory=dict)
    # The sentence that ends a terminal's view, with the command to run next.
    next_step: str = ""
    # The tables that a brief view prefers, if not the first two.
    brief_tables: Sequence[str] = ()
    # The days that the data spans, to say what sums cover when the selection has no window.
    span: str = ""

    def __post_init__(self) -> None:
        plain = {key: finite(value) for key, value in self.figures.items()}
        object.__setattr__(self, "figures", plain)
        object.__setattr__(self, "summary", list(self.summary))
        object.__setattr__(self, "notes", list(self.notes))

    @property
    def period(self) -> str:
        """The window in words, or nothing if the selection has none."""
        return window_text(self.since, self.until, ZoneInfo(self.timezone))

    @property
    def heading(self) -> str:
        """The title, with the period."""
        return ": ".join(filter(None, [self.title, self.period or self.span]))

    def table(self, key: str | None = None) -> Table:
        """Returns the table with that key, or the main one.

        Raises:
            ArgumentError: There is no such table.
        """
        if not self.tables:
            raise ArgumentError(f"This result has no tables. {' '.join(self.summary)}".strip())
        return self.tables[require_choice("table", key or next(iter(self.tables)), self.tables)]

    def only(self, *keys: str) -> "Result":
        """Returns just these tables, with their charts and the notes, for a notebook to show.

        A result with no tables at all is returned whole, since its summary says what is missing.

        Raises:
            ArgumentError: There is no such table.
        """
        if not self.tables:
            return self
        tables = {key: replace(self.table(key), detail=False) for key in keys}
        charts = [chart for chart in self.charts if chart.table in tables]
        # With no rows to show, the summary is what says why.
        summary = () if any(tables.values()) else self.summary
        return replace(
            self, summary=summary, headline=(), tables=tables, charts=charts, commands={}
        )

    def to_dict(self) -> dict[str, Any]:
        """Returns the document that `--output json` prints, in JSON's own types."""
        tables = {key: plain(table.rows) for key, table in self.tables.items()}
        if self.commands:
            tables["commands"] = [
                {"purpose": purpose, "command": line} for purpose, line in self.commands.items()
            ]
        figures = plain(self.figures)
        columns = (column for table in self.tables.values() for column in table.columns)
        if any(self.unit(key) == "money" for key in (*self.figures, *columns)):
            figures["currency"] = self.currency
        return {"figures": figures, "tables": tables, "notes": all_notes(self)}

    def label(self, key: str) -> str:
        """Returns the heading of a figure or a column."""
        return self.labels.get(key) or label_of(key)

    def unit(self, key: str) -> Unit:
        """Returns the unit of a figure or a column."""
        return self.units.get(key) or unit_of(key)

    def _repr_html_(self) -> str | None:
        return NOTEBOOK_VIEWS[Result](self) if NOTEBOOK_VIEWS else None

    def __repr__(self) -> str:
        heading = f"{self.heading} (simulated data)" if self.simulated else self.heading
        keys = [f"Tables: {', '.join(self.tables)}."] if self.tables else []
        return "\n".join(map(printable, [heading, *self.summary, *self.notes, *keys]))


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
