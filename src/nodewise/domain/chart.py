"""What a chart shows. Drawing it is the renderers' job."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Chart:
    """A chart of one of a result's tables. Axis titles and formats follow from the columns.

    Attributes:
        title: What the chart shows.
        kind: `bar` lies down, with categories in `y`, in the table's order; `column` stands up.
            Both stack by `color`. `heatmap` shades by `color`. `interval` draws a point at `x`
            for each category in `y`.
        table: The key of the table that holds the data.
        x: The column along the bottom.
        y: The column up the side.
        color: The column that separates series.
        series: Columns of one unit, drawn as series. The value axis (`x` for a bar, else `y`)
            then names no column, but gives their title and unit.
        low: The column with the lower end of an interval or band around the value.
        high: The column with its upper end.
        limit: Draw only the table's first rows.
        side_by_side: Put the series of a bar or column chart next to each other.
        log_x: Use a logarithmic scale along the bottom.
        log_y: Use a logarithmic scale up the side.
        reference: Draw a guide line at this value, or where x equals y.
    """

    title: str
    kind: Literal["bar", "column", "line", "step", "area", "scatter", "heatmap", "interval"]
    table: str
    x: str
    y: str
    color: str | None = None
    series: tuple[str, ...] = ()
    low: str | None = None
    high: str | None = None
    limit: int | None = None
    side_by_side: bool = False
    log_x: bool = False
    log_y: bool = False
    reference: float | Literal["diagonal"] | None = None
