"""Splits attempts among the days, weeks or months that they touch."""

from zoneinfo import ZoneInfo

import pyarrow as pa

from nodewise.domain.times import Period, periods
from nodewise.domain.units import DAY_S, WEEK_S
from nodewise.query import facts
from nodewise.query.engine import Engine
from nodewise.query.relation import Relation

_CELL_S = {"day": DAY_S, "week": WEEK_S, "month": 30 * DAY_S}


def in_periods(engine: Engine, timed: str, columns: str, period: Period, zone: ZoneInfo) -> str:
    """Returns a row for each period that an attempt touches, through an equality join.

    `timed` has `begin_s`, and `from_s` and `to_s` for each attempt's selected part. Beside
    `columns`, the result has those two cut to the period, its name as `period`, and `is_last`.
    """
    width = _CELL_S[period]
    cells = engine.once_for_site((period, zone.key), lambda: _calendar(engine, period, zone))
    # A longer calendar says the same of every job, so its name leaves a summary's key alone.
    calendar = engine.provide(cells, f"_{period}s_{zone.key.encode().hex()}")
    first, last = (
        f"CAST(floor(coalesce({side}, 0) / {width}) AS BIGINT)"
        for side in ("from_s", "greatest(to_s, from_s)")
    )
    entered = "greatest(from_s, period_lo_s)"
    return str(
        Relation.of("timed", timed)
        .adding("in_cells", cell=f"unnest(generate_series({first}, {last}))")
        # Of the cells in one period, only the one where the attempt enters that period is kept.
        .then(
            "in_periods",
            f"""SELECT {columns}, period, {entered} AS from_s, least(to_s, period_hi_s) AS to_s,
                coalesce(to_s <= period_hi_s, TRUE) AS is_last
            FROM in_cells LEFT JOIN {calendar} c
                ON CASE WHEN begin_s IS NOT NULL THEN cell END = cell_of
            WHERE begin_s IS NULL OR ({entered} >= lo_s AND {entered} < hi_s
                AND (to_s > period_lo_s OR from_s >= period_lo_s))""",
        )
    )


def _calendar(engine: Engine, period: Period, zone: ZoneInfo) -> pa.Table:
    """Time is cut into equal cells, and each cell lists the calendar periods that it overlaps."""
    width = _CELL_S[period]
    return pa.Table.from_pylist([
        {"cell_of": cell, "period": name, "lo_s": max(start, cell * width),
         "hi_s": min(end, (cell + 1) * width), "period_lo_s": start, "period_hi_s": end}
        for name, first, last in periods(*facts.span(engine), period, zone)
        for start, end in [(int(first.timestamp()), int(last.timestamp()))]
        for cell in range(start // width, (end - 1) // width + 1)
    ])  # fmt: skip
