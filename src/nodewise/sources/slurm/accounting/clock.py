"""Reads the times of records, and settles those in the hour that repeats as clocks go back."""

from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from nodewise.sources.base import InputFile, Intake
from nodewise.sources.slurm.accounting.cells import CellSql
from nodewise.sources.times import in_zone, time_reader

NO_TIME = "CAST(NULL AS TIMESTAMPTZ)"
_STANDARD = r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}"
_SLURM_SPELLINGS = {
    "plain": _STANDARD,
    "epoch": "[0-9]{9,10}",
    "offset": _STANDARD + "[+-][0-9]{4}",
}
_HAS_OWN_ZONE = r"(?i)^[0-9.]{9,}$|:[0-9.]+ ?(?:z|[a-z]{2,3}t|utc|[+-][0-9:]+)$"
_SLOT_S, _WEEK_S = 1800, 7 * 86400
_YEARS_S = (10**9, 2**31)


class Clock:
    """SQL for the time columns of one table of cells.

    Attributes:
        is_local: SQL for whether a row's times are wall-clock times, without a zone.
    """

    def __init__(
        self, intake: Intake, file: InputFile, cells: pa.Table, relation: str, names: list[str]
    ) -> None:
        self._zone = intake.options.timezone
        present = [name for name in names if name in cells.column_names]
        self._spelling = _slurm_spelling([cells[name] for name in present])
        self.is_local = "TRUE" if self._spelling == "plain" else "FALSE"
        if self._spelling is None:
            quoted = [f'"{name}"' for name in present]
            self._any_spelling = time_reader(intake, file, relation, quoted)
            zoned = (f"coalesce(regexp_matches({q}, '{_HAS_OWN_ZONE}'), FALSE)" for q in quoted)
            self.is_local = f"NOT ({' OR '.join(zoned)})"

    def read(self, sql: CellSql, name: str) -> str:
        """Returns SQL for a column. A time that occurs twice is taken as the second."""
        value = sql.read(name, self._parse, "a time", NO_TIME)
        # Slurm writes "never" as zero or as the largest 32-bit number, which is in 2106.
        return f"""CASE WHEN epoch_us({value}) // 1000000 NOT BETWEEN 4294000000 AND 4296000000
            AND abs(epoch_us({value})) > {86400 * 10**6} THEN {value} END"""

    def _parse(self, text: str) -> str:
        if self._spelling == "plain":
            return in_zone(f"TRY_CAST({text} AS TIMESTAMP)", self._zone)
        if self._spelling == "epoch":
            return f"make_timestamptz(TRY_CAST({text} AS BIGINT) * 1000000)"
        if self._spelling == "offset":
            east = f"TRY_CAST(right({text}, 5) AS BIGINT)"
            return f"""make_timestamptz(epoch_us(TRY_CAST(left({text}, 19) AS TIMESTAMP))
                - ({east} // 100 * 60 + {east} % 100) * 60000000)"""
        return self._any_spelling.parse(text)


def settle_repeated_hour(intake: Intake, table: str) -> None:
    """Moves a table's times to the first pass of a repeated hour, unless the second fits better.

    A start and an end are chosen to match the elapsed time. The submit time identifies an attempt
    in every dump, whatever else is known by then, so it is always the first.
    """
    slots, shift_s = _second_passes(intake.options.timezone)
    if not slots:
        return
    columns = intake.db.table(table).columns
    names = [n for n in ("submitted_at", "eligible_at", "started_at", "ended_at") if n in columns]

    def repeats(name: str) -> str:
        return f"epoch_us({name}) // {_SLOT_S * 10**6} IN {slots}"

    def first(name: str) -> str:
        return f"make_timestamptz(epoch_us({name}) - {shift_s * 10**6} * ({repeats(name)})::INT)"

    submitted = first("submitted_at") if "submitted_at" in names else NO_TIME
    spare = "(epoch(finish) - epoch(start) - elapsed_s)"
    intake.db.execute(f"""
        CREATE OR REPLACE TEMP TABLE sacct_repeated AS
        SELECT _row, elapsed_s, {submitted} AS submitted, started_at, ended_at,
            {", ".join(f"{first(name)} AS first_{name}" for name in names)}
        FROM {table} WHERE is_local AND ({" OR ".join(map(repeats, names))})""")
    moved = "".join(f", {name} = first_{name}" for name in names[:-2])
    intake.db.execute(f"""
        UPDATE {table} SET started_at = start, ended_at = finish{moved}
        FROM (SELECT * EXCLUDE (started_at, ended_at, elapsed_s) FROM sacct_repeated,
                unnest([first_started_at, started_at]) starts(start),
                unnest([first_ended_at, ended_at]) ends(finish)
            QUALIFY row_number() OVER (PARTITION BY _row ORDER BY
                coalesce(finish < start, FALSE),
                coalesce(coalesce(start, finish) < submitted, FALSE),
                coalesce({spare} < -60, FALSE), abs({spare}), start, finish) = 1) best
        WHERE {table}._row = best._row;
        DROP TABLE sacct_repeated""")


def _slurm_spelling(columns: list[pa.ChunkedArray]) -> str | None:
    """Returns the spelling that every cell has, if it is one that needs no survey."""
    for spelling, pattern in _SLURM_SPELLINGS.items():
        whole = f"^(?:{pattern}|Unknown|None)$"
        if all(
            pc.all(pc.match_substring_regex(part, whole), min_count=0).as_py()
            for column in columns
            for part in (column[:100], column)
        ):
            return spelling
    return None


@cache
def _second_passes(zone: ZoneInfo) -> tuple[tuple[int, ...], int]:
    """Returns the half-hours since 1970 whose wall-clock time repeats, and by how much."""

    def offset_s(moment: int) -> int:
        offset = datetime.fromtimestamp(moment, zone).utcoffset()
        return int(offset.total_seconds()) if offset else 0

    slots: list[int] = []
    shift_s = 0
    for week in range(_YEARS_S[0] // _WEEK_S * _WEEK_S, _YEARS_S[1], _WEEK_S):
        if (back := offset_s(week) - offset_s(week + _WEEK_S)) > 0:
            shift_s = back
            moments = range(week, week + _WEEK_S + back, _SLOT_S)
            slots += [t // _SLOT_S for t in moments if datetime.fromtimestamp(t, zone).fold]
    return tuple(slots), shift_s
