"""Reads any table as text columns with line numbers: CSV, TSV, Parquet or JSON."""

import itertools
import os
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import BinaryIO

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from nodewise.domain.errors import InputError
from nodewise.domain.sql import is_in, literal
from nodewise.sources.base import InputFile, Intake
from nodewise.sources.raw import provided
from nodewise.sources.tables.delimited import delimited_batches
from nodewise.sources.tables.json_rows import json_batches
from nodewise.sources.tables.layout import MAX_COLUMNS, Layout, name_key

_TOTAL = r"(?i)\s*((grand |sub)?totals?|sum|summe|gesamt):?\s*"
_SPACES = " \t\u00a0\ufeff"
_RULE = r"[\s:+=_-]*"
_MAX_NAMES_IN_NOTE = 12
_numbers = itertools.count()

_TAIL_BYTES = 4096
# Fewer rows than this say nothing about how long a value is.
_FEW_ROWS = 3
# Adds some cells of each row in the batches to a table.
_Insert = Callable[[str, list[str], Iterable[pa.Table]], None]


@dataclass(frozen=True)
class TextTable:
    """A table's rows, without blank rows, repeated headers and totals.

    `relation` has `_line` (the row's number in a Parquet file) and `columns`, in which an empty
    cell is null. `names` are those columns as the file spells them.
    """

    relation: str
    layout: Layout
    names: tuple[str, ...]

    @property
    def columns(self) -> list[str]:
        """The SQL name of each column: `c0`, `c1`..."""
        return [f"c{index}" for index in range(len(self.names))]

    @property
    def place(self) -> str:
        """The columns that say where a rejected row was, for `Intake.add`."""
        return "_line, _text" if self.layout.kind == "json_array" else "_line"

    def column(self, *names: str) -> str | None:
        """Returns the SQL name of the first of these columns that it has, in any spelling."""
        keys = [name_key(name) for name in self.names]
        return next((f"c{keys.index(key)}" for key in map(name_key, names) if key in keys), None)

    def note_unused(self, file: InputFile, intake: Intake, used: Container[int]) -> None:
        """Tells the user of the columns whose positions are not among those `used`."""
        if shown := [name for index, name in enumerate(self.names) if name and index not in used]:
            more = len(shown) - _MAX_NAMES_IN_NOTE
            listed = ", ".join(name[:40] for name in shown[:_MAX_NAMES_IN_NOTE])
            intake.note(
                file,
                f"These columns were not used: {listed}{f' and {more} more' if more > 0 else ''}. "
                "To use one, translate its name with --map THEIRS=OURS.",
            )


@contextmanager
def text_table(
    file: InputFile, intake: Intake, layout: Layout, *, trim: bool = True, may_be_cut: bool = True
) -> Iterator[TextTable]:
    """Yields a file's table, and rejects the rows that are ragged or are not JSON objects.

    A table that people type is not one that `may_be_cut`: many editors end no last line.
    """
    table = TextTable(name := f"text_table_{next(_numbers)}", layout, layout.names)
    size = max(file.path.stat().st_size, 1)
    with file.path.open("rb") as stream:

        def insert(into: str, cells: list[str], batches: Iterable[pa.Table]) -> None:
            for batch in batches:
                with provided(intake, batch) as rows:
                    intake.db.execute(f"INSERT INTO {into} SELECT {', '.join(cells)} FROM {rows}")
                intake.progress(f"Reading {file.name}", min(stream.tell() / size, 1))

        if layout.kind == "delimited":
            batches = delimited_batches(stream, layout)
            _create(intake, table)
            cells = ["_line", "_problem", *(f"nullif({column}, '')" for column in table.columns)]
            insert(name, cells, map(_trimmed, batches) if trim else batches)
            if may_be_cut:
                _check_last_line(file, intake, name, table.columns[-1], layout.delimiter)
            _drop_other_rows(file, intake, table)
        elif layout.kind == "parquet":
            table = _load_parquet(file, intake, table, stream, insert)
        else:
            table = _load_json(file, intake, table, stream, insert, trim)
    intake.reject(file, f"SELECT {table.place}, _problem FROM {name} WHERE _problem IS NOT NULL")
    intake.db.execute(f"DELETE FROM {name} WHERE _problem IS NOT NULL")
    intake.db.execute(f"ALTER TABLE {name} DROP _problem")
    yield table
    intake.db.execute(f"DROP TABLE {name}")


def _create(intake: Intake, table: TextTable) -> None:
    texts = "".join(f", {column} VARCHAR" for column in table.columns)
    intake.db.execute(f"CREATE TEMP TABLE {table.relation} (_line BIGINT, _problem VARCHAR{texts})")


def _trimmed(batch: pa.Table) -> pa.Table:
    """Arrow trims several times faster than DuckDB."""
    cells = [pc.utf8_trim(column, _SPACES) for column in batch.columns[2:]]
    return pa.table([*batch.columns[:2], *cells], batch.column_names)


def _drop_other_rows(file: InputFile, intake: Intake, table: TextTable) -> None:
    """Removes rules, repeated headers and totals."""
    name, columns = table.relation, table.columns
    first = f"coalesce({', '.join(columns)}, '')"
    intake.db.execute(f"""DELETE FROM {name} WHERE _problem IS NULL
        AND CASE WHEN regexp_full_match({first}, '{_RULE}')
            THEN regexp_full_match(concat({", ".join(columns)}), '{_RULE}') END""")
    _drop_headers(name, file, intake, table.layout)
    # A total has gaps where the other rows have text. A job that is only called "total" has none.
    gaps = " + ".join(f"CAST({column} IS NULL AS INTEGER)" for column in columns)
    numeric = " AND ".join(
        f"coalesce({column} = {first} OR regexp_full_match({column}, '[0-9 .,:eE+-]*'), TRUE)"
        for column in columns
    )
    totals = intake.db.execute(f"""DELETE FROM {name} WHERE
        CASE WHEN regexp_full_match({first}, '{_TOTAL}') THEN {numeric} AND ({gaps} > 0
            OR _line = (SELECT max(_line) FROM {name})) END RETURNING _line""").fetchall()
    if totals:
        intake.note(file, f"Line {min(totals)[0]} is a total, and was left out.")


def _drop_headers(name: str, file: InputFile, intake: Intake, layout: Layout) -> None:
    """Removes the headers that joining files leaves among the rows."""
    named = {f"c{n}": name_key(text) for n, text in enumerate(layout.names) if name_key(text)}
    if not named:
        return
    keys = {
        c: f"regexp_replace(lower(replace({c}, '%', 'percent')), '[^\\pL\\pN]', '', 'g')"
        for c in named
    }
    first = next(iter(named))
    may_be_header = f"""CASE WHEN ascii({first}) NOT BETWEEN 48 AND 57
        THEN {is_in(keys[first], named.values())} END"""
    # The full test compiles its pattern three times for each column, and is seldom needed.
    if not intake.db.execute(f"SELECT 1 FROM {name} WHERE {may_be_header} LIMIT 1").fetchall():
        return
    all_names = " AND ".join(is_in(key, named.values()) for key in keys.values())
    in_order = " AND ".join(f"{keys[column]} = {literal(key)}" for column, key in named.items())
    found = intake.db.execute(f"""DELETE FROM {name}
        WHERE CASE WHEN {may_be_header} THEN {all_names} END
        RETURNING _line, {in_order}, len(list_distinct([{", ".join(keys.values())}]))""").fetchall()
    if moved := [line for line, same, distinct in found if not same and distinct > 1]:
        raise InputError(
            f"{file.name} has another header on line {min(moved)}, with the columns in a "
            "different order. Load the two tables as separate files."
        )


def _load_parquet(
    file: InputFile, intake: Intake, table: TextTable, stream: BinaryIO, insert: _Insert
) -> TextTable:
    import pyarrow.parquet as pq

    def batches() -> Iterator[pa.Table]:
        done = 0
        for batch in parquet.iter_batches(250_000):
            lines = pa.array(range(done + 1, done + len(batch) + 1), pa.int64())
            done += len(batch)
            yield pa.table([*batch.columns, lines], [*table.columns, "_line"])

    try:
        # Arrow knows a duration's unit, which DuckDB's own reader would lose.
        parquet = pq.ParquetFile(stream)
        schema = parquet.schema_arrow
        _create(intake, table := replace(table, names=tuple(schema.names)))
        texts = [_as_text(c, field.type) for c, field in zip(table.columns, schema, strict=True)]
        insert(table.relation, ["_line", "NULL", *texts], batches())
    except (pa.ArrowException, OSError, ValueError, duckdb.DataError, duckdb.NotSupportedError,
            duckdb.InvalidInputException) as error:  # fmt: skip
        raise InputError(
            f"{file.name} is a damaged Parquet file ({str(error).splitlines()[0][:100]}). "
            "Export it again."
        ) from None
    return table


def _as_text(column: str, kind: pa.DataType) -> str:
    if pa.types.is_nested(kind):
        return f"CAST(to_json({column}) AS VARCHAR)"
    if pa.types.is_duration(kind):
        return f"epoch({column}) || ' s'"
    return f"nullif(replace(CAST({column} AS VARCHAR), chr(0), ''), '')"


def _load_json(
    file: InputFile, intake: Intake, table: TextTable, stream: BinaryIO, insert: _Insert, trim: bool
) -> TextTable:
    name, raw, layout = table.relation, f"{table.relation}_json", table.layout
    intake.db.execute(f"CREATE TEMP TABLE {raw} (_line BIGINT, object VARCHAR)")
    # Stored text holds no NUL.
    checked = r"""CASE WHEN NOT starts_with(text, '{') OR NOT json_valid(text) THEN NULL
        WHEN contains(text, '\u0000') THEN regexp_replace(text, '(\\\\)|\\u0000', '\1', 'g')
        ELSE text END"""
    insert(raw, ["_line", checked], json_batches(stream, layout, file.name))
    keys = intake.db.execute(
        f"SELECT DISTINCT unnest(json_keys(object)) FROM {raw} LIMIT {MAX_COLUMNS + 1}"
    ).fetchall()
    if len(keys) > MAX_COLUMNS:
        raise InputError(f"{file.name} has over {MAX_COLUMNS:,} keys. Export only the table.")
    usable = sorted(key for (key,) in keys if key and "\0" not in key)
    names = tuple(dict.fromkeys([*(key for key in layout.names if key in usable), *usable]))
    _create(intake, table := replace(table, names=names))
    paths = ", ".join(literal("/" + key.replace("~", "~0").replace("/", "~1")) for key in names)
    spaces = literal(_SPACES if trim else "")
    cells = "".join(f", nullif(trim(cells[{n + 1}], {spaces}), '')" for n in range(len(names)))
    if layout.kind == "json_array":
        # A whole array is often one line, which would not show a rejected row.
        intake.db.execute(f"ALTER TABLE {name} ADD _text VARCHAR")
        cells += ", coalesce(object, '?')"
    intake.db.execute(f"""INSERT INTO {name}
        SELECT _line, CASE WHEN object IS NULL THEN 'it is not a JSON object' END{cells}
        FROM (SELECT *, json_extract_string(object, [{paths or "'/x'"}]) AS cells FROM {raw})""")
    intake.db.execute(f"DROP TABLE {raw}")
    return table


def _check_last_line(
    file: InputFile, intake: Intake, relation: str, column: str, delimiter: str
) -> None:
    """Gives a last row without a line end a `_problem`, if its last `column` looks cut.

    An editor may also have saved it so, which is why the column's other values decide.
    """
    with file.path.open("rb") as stream:
        stream.seek(max(stream.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        tail = stream.read().decode(errors="replace")
    if tail.endswith("\n"):
        return
    db = intake.db
    last = f"SELECT _line, _problem, coalesce({column}, '') FROM {relation} ORDER BY 1 DESC LIMIT 1"
    for line, problem, cell in db.execute(last).fetchall():
        # A closing quote, delimiter or space shows that the cell is whole.
        if problem or not tail.endswith(cell or delimiter):
            return
        ((others, same, longer, shortest),) = db.execute(
            f"""SELECT count(*), bool_or(cell = $cell),
                bool_or(cell <> $cell AND starts_with(cell, $cell)), min(length(nullif(cell, '')))
            FROM (SELECT coalesce({column}, '') AS cell FROM {relation}
                WHERE _problem IS NULL AND _line < $line)""",
            {"cell": cell, "line": line},
        ).fetchall()
        is_amount = cell[:1].isdigit()
        is_short = is_amount and others >= _FEW_ROWS and len(cell) < (shortest or 0)
        if is_short or (longer and (cell or not same)):
            db.execute(f"""UPDATE {relation} SET _problem = 'the file seems to end inside it: copy '
                || 'the file again, or end the line if it is whole' WHERE _line = {line}""")
        elif cell and not same:
            intake.note(
                file,
                f"The last line ({line}) has no line end, and was taken to be whole. If the file "
                "was cut short, copy it again.",
            )
