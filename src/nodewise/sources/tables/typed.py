"""Builds the query that turns a table's text into our columns, and names what it cannot read."""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from zoneinfo import ZoneInfo

import pyarrow as pa

from nodewise.domain.errors import InputError
from nodewise.domain.sql import is_in, literal, seconds
from nodewise.domain.tables import INTEGER
from nodewise.sources.base import InputFile, Intake
from nodewise.sources.slurm.hostlist import expand_distinct
from nodewise.sources.slurm.nodes.gres import Gres, parse_gres
from nodewise.sources.tables.decimal_mark import decimal_mark
from nodewise.sources.tables.quantities import NO_VALUE, UNITS, read_quantity, says_none
from nodewise.sources.tables.split_times import with_times_joined
from nodewise.sources.tables.text import TextTable, text_table
from nodewise.sources.tables.vocabulary import Meaning, Vocabulary
from nodewise.sources.times import time_problem, time_reader

_NOUNS = {
    "duration": "a duration",
    "size": "an amount of memory",
    "share": "a share",
    "number": "a number",
    "whole": "a whole number",
}
_FLAGS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0", "wahr", "vrai"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0", "falsch", "faux"), False),
}
# Lower-case "na", "nan" and "none" can be somebody's name, or a partition's.
_NO_TEXT = ("\\N", "NULL", "(null)", "N/A", "n/a", "#N/A", "NA", "<NA>", "NaN", "None", "-")
_AS_UTF8 = "save it as CSV UTF-8, or convert it, as with `iconv -f windows-1252 -t utf-8`"
_FREE_TEXT = ("job_name", "reason")
_FOLLOWS = {"started_at": "submitted_at", "ended_at": "started_at"}
_PROTECTED = r"^''(''*(\s*[=+@-]|[\t\r]))"
# Hosts with the cores held on each: PBS's `g1/0*8+g2/0*8` and `(g1:ncpus=8)`, LSF's `8*g1:8*g2`.
_SLOTS = r"[\w.:-]+/\d[\w.:,*/+-]*|\([\w.-]+(\[\d+\])?:\w+=.*\)|\d+\*[\w.-]+(:\d+\*[\w.-]+)*"
_HOST_OF_SLOT = r"(?:^(?:\d+\*)?|\+|:\d+\*)\(?([\w.-]+)"
_numbers = itertools.count()

_GRES = r"(?:^|,)(?:gres[/:])?gpu[:=](?:[\w.+-]+[:=])?\d+(?:[(,]|$)"


class TypedTable:
    """The query for one file, which its reader may adjust column by column.

    Attributes:
        is_export: It has the columns that nodewise writes, so its text is taken exactly.
        meanings: What the file holds for each of our columns that it has.
        names: What it calls each of those.
        texts: SQL for the text of each of those.
        values: SQL for the value of each column to store. `read_rest` fills the gaps.
        problems: SQL for reasons to reject a row. They may use the values by name.
    """

    def __init__(
        self, file: InputFile, intake: Intake, table: TextTable, vocabulary: Vocabulary
    ) -> None:
        self.file, self.intake, self.table = file, intake, table
        self.is_export = _is_export(table.names)
        self._vocabulary = vocabulary
        assigned = vocabulary.assign(file, table.names, intake.options)
        self.meanings: dict[str, Meaning] = {m.column: m for m in assigned.values()}
        self.texts = {m.column: f"c{index}" for index, m in assigned.items()}
        self.values: dict[str, str] = {}
        self.problems: list[str] = []
        self.names = {m.column: table.names[index] for index, m in assigned.items()}
        self._joins: list[str] = []
        table.note_unused(file, intake, assigned)
        self._require_utf8()
        numeric = [text for name, text in self.texts.items() if vocabulary.kind(name) in UNITS]
        self.decimal_mark = decimal_mark(file, intake, table, numeric)

    @property
    def span_s(self) -> str:
        """SQL for the time from a row's start to its end, once those are read."""
        start, end = (self.values.get(name) for name in ("started_at", "ended_at"))
        return f"({seconds(end)} - {seconds(start)})" if start and end else "CAST(NULL AS DOUBLE)"

    @property
    def run_s(self) -> str:
        """The same, unless the row gives its elapsed time."""
        return f"coalesce({self.values.get('elapsed_s', 'NULL')}, {self.span_s})"

    def survey(self, aggregate: str, rows: str | None = None) -> float | None:
        """Returns one aggregate over its `rows`, or over others."""
        query = f"SELECT {aggregate} FROM {rows or self.rows}"
        ((value,),) = self.intake.db.execute(query).fetchall()
        return None if value is None else float(value)

    def plain_number(self, column: str) -> str:
        """Returns SQL for a column's value where it is a number without a unit, else null."""
        text = self.texts[column]
        thousands = "," if self.decimal_mark == "." else "."
        bare = f"replace(regexp_replace({text}, '[{thousands} \u00a0\u202f]', '', 'g'), ',', '.')"
        return f"nullif(TRY_CAST({bare} AS DOUBLE), 'nan')"

    def assume_unit(self, column: str, unit: str) -> None:
        """Reads a column's bare numbers in `unit`, and tells the user so."""
        self.meanings[column] = replace(self.meanings[column], unit=unit.lower())
        theirs, stem = self.names[column], column.removesuffix("_bytes").removesuffix("_s")
        self.intake.note(
            self.file,
            f"The column {theirs!r} names no unit, and was read as {unit}. If that is wrong, name "
            f"the unit in --map THEIRS=OURS, where OURS is like {stem}_{unit.lower()}.",
        )

    def reassign(self, column: str, to: str) -> None:
        """Reads the file's column for `column` as our column `to` instead."""
        self.meanings[to] = replace(self.meanings.pop(column), column=to)
        self.texts[to], self.names[to] = self.texts.pop(column), self.names.pop(column)

    def read_with(
        self,
        column: str,
        parse: Callable[[str], object],
        kind: pa.DataType,
        complaint: str,
        where: str = "TRUE",
    ) -> str:
        """Returns SQL for a column as `parse` reads each distinct text that meets `where`.

        A text for which it raises `ValueError` rejects its row, with `complaint`.
        """
        text, db = self.texts[column], self.intake.db
        found = db.execute(
            f"SELECT DISTINCT {text} FROM {self.table.relation} WHERE {text} NOT NULL AND {where}"
        ).fetchall()
        if not found:
            return "NULL"
        values, bad = [], []
        for (cell,) in found:
            try:
                values.append(parse(cell))
                bad.append(False)
            except ValueError:
                values.append(None)
                bad.append(True)
        name = f"read_{next(_numbers)}"
        cells = [cell for (cell,) in found]
        columns = {f"{name}_text": cells, f"{name}_value": pa.array(values, kind)}
        db.register(name, pa.table({**columns, f"{name}_bad": bad}))
        self._joins.append(f"LEFT JOIN {name} ON {text} = {name}_text")
        self.complain(column, f"{name}_bad", complaint)
        return f"{name}_value"

    def complain(self, column: str, condition: str, complaint: str) -> None:
        """Rejects the rows that meet `condition`, quoting their cell of `column`."""
        before, after = literal(f"{self.names[column]} '"), literal(f"' {complaint}")
        quoted = f"{before} || left({self.texts[column]}, 60) || {after}"
        self.problems.append(f"CASE WHEN {condition} THEN {quoted} END")

    def hosts(self, column: str) -> str:
        """Returns SQL for a column of nodes as a list, from a list, a host list or plain names."""
        text = self.texts[column]
        items = rf"""CASE WHEN regexp_matches({text}, '^[\[{{(].*[\]}})]$') AND {text} <> '(null)'
            THEN regexp_replace({text}[2:-2], '["'']', '', 'g') ELSE {text} END"""
        listed = rf"""CASE WHEN {says_none(text)} OR lower({text}) = 'none assigned' THEN NULL
            WHEN regexp_full_match({text}, '{_SLOTS}') THEN array_to_string(
                list_sort(list_distinct(regexp_extract_all({text}, '{_HOST_OF_SLOT}', 1))), ',')
            WHEN regexp_matches({text}, '^[\[{{(]|[;|\s]')
            THEN trim(regexp_replace({items}, '\s*[,;|\s]\s*', ',', 'g'), ',') ELSE {text} END"""
        name = expand_distinct(self.intake.db, f"SELECT {listed} FROM {self.table.relation}")
        self._joins.append(f"LEFT JOIN {name} ON {listed} = {name}.host_list")
        self.problems.append("hosts_problem")
        if column == "node":
            self.complain(column, rf"regexp_matches({text}, '\w\s+\w|[^ -~]')", "is not a node")
        return "hosts"

    def read(self, column: str) -> None:
        """Sets the value of a column that is not a time, by its kind."""
        kind = self._vocabulary.kind(column)
        if kind in UNITS:
            self.values[column] = self._quantity(column, kind)
        elif kind == "flag":
            self.values[column] = self.read_with(column, _flag, pa.bool_(), "is not true or false")
        else:
            self.values[column] = self._list(column) if kind == "list" else self._text(column)

    def read_rest(self) -> None:
        """Sets the value of every column that has none yet."""
        rest = [column for column in self.texts if column not in self.values]
        ours = self._vocabulary.schema.types
        times = [name for name in ours if name in rest and self._vocabulary.kind(name) == "time"]
        texts = [self.texts[column] for column in times]
        reader = time_reader(self.intake, self.file, self.table.relation, texts)
        for column, text in zip(times, texts, strict=True):
            in_utc = self.meanings[column].unit == "utc"
            own = replace(reader, zone=ZoneInfo("UTC")) if in_utc else reader
            value = own.parse(text, earlier=True)
            before = self.values.get(_FOLLOWS.get(column, ""))
            if before and own.long_days != ():
                # A time that occurs twice as clocks go back is the first, unless that is too soon.
                value = f"""CASE WHEN CASE WHEN {own.may_repeat(text)} THEN {value} < {before} END
                    THEN {own.parse(text)} ELSE {value} END"""
            self.values[column] = value
            self.problems.append(time_problem(self.names[column], text, column))
        for column in rest:
            if column not in times:
                self.read(column)

    def query(self, *, numbered: bool = False) -> str:
        """Returns the query for `Intake.add`; if `numbered`, also with a unique `_row`."""
        place = self.table.place + (", _row" if numbered else "")
        values = ", ".join(f"{value} AS {column}" for column, value in self.values.items())
        problem = f"coalesce({', '.join([*self.problems, 'NULL'])})"
        return f"""SELECT {place}, {problem} AS _problem, {", ".join(self.values)}
            FROM (SELECT *, {self.table.relation}.rowid AS _row, {values} FROM {self.rows})"""

    @property
    def rows(self) -> str:
        """The relation in which `texts` and `values` can be used."""
        return " ".join([self.table.relation, *self._joins])

    def _require_utf8(self) -> None:
        """A lost letter would make two users of one, and a lost sign another currency."""
        for column, name in self.names.items():
            if "\ufffd" in name:
                raise InputError(f"In {self.file.name}, {name!r} is not UTF-8: {_AS_UTF8}.")
            if column not in _FREE_TEXT and not self.is_export:
                is_spoiled = f"contains({self.texts[column]}, '\ufffd')"
                self.complain(column, is_spoiled, f"is not UTF-8: {_AS_UTF8}")

    def _text(self, column: str) -> str:
        text = self.texts[column]
        if self.table.layout.kind == "delimited":
            text = rf"""CASE WHEN starts_with({text}, '''')
                THEN regexp_replace({text}, '{_PROTECTED}', '\1') ELSE {text} END"""
        if self.is_export:
            return text
        # macOS and web pages spell the same name with other code points.
        text = f"""CASE WHEN strlen({text}) = length({text}) THEN {text}
            ELSE replace(nfc_normalize({text}), '\u00a0', ' ') END"""
        if column in _FREE_TEXT:
            return text
        return f"CASE WHEN {is_in(self.texts[column], _NO_TEXT)} THEN NULL ELSE {text} END"

    def _list(self, column: str) -> str:
        text = self._text(column)
        if self.is_export and self.table.layout.kind == "delimited":
            return f"string_split({text}, ',')"
        cell = self.texts[column]
        bare = rf"""CASE WHEN regexp_matches({cell}, '^[\[{{].*[\]}}]$')
            THEN regexp_replace({cell}[2:-2], '["'']', '', 'g') ELSE {text} END"""
        # In a constraint, `a|b` is one item that means either.
        separator = r"[,;&\s]+" if column == "constraints" else r"[,;|\s]+"
        return f"""coalesce(
            CASE WHEN starts_with({cell}, '[') AND json_valid({cell})
                THEN from_json({cell}, '["VARCHAR"]') END,
            list_filter(regexp_split_to_array({bare}, '{separator}'), lambda item: item <> ''))"""

    def _quantity(self, column: str, kind: str) -> str:
        text = self.texts[column]
        scale = UNITS[kind].get(self.meanings[column].unit or "", 1)
        fraction = r"(\.[0-9]+)?" if self.decimal_mark == "." else ""
        is_plain = f"regexp_full_match({text}, '[0-9]{{1,30}}{fraction}')"
        complaint = f"is not {_NOUNS[kind]}"
        spelled = self.read_with(
            column,
            lambda cell: read_quantity(cell, kind, scale, self.decimal_mark),
            pa.float64(),
            complaint,
            f"NOT {is_plain}",
        )
        scaled = "/ 100" if math.isclose(scale, 0.01) else f"* {literal(float(scale))}"
        value = f"CASE WHEN {is_plain} THEN CAST({text} AS DOUBLE) {scaled} ELSE {spelled} END"
        if self._vocabulary.schema.types[column] != INTEGER:
            return value
        self.complain(column, f"abs({value}) > 1e18", "is too large")
        if kind == "whole":
            self.complain(column, f"{value} % 1 <> 0", complaint)
        return f"TRY_CAST(round({value}) AS BIGINT)"


@contextmanager
def typed_table(
    file: InputFile, intake: Intake, vocabulary: Vocabulary, *needed: str, may_be_cut: bool = True
) -> Iterator[TypedTable]:
    """Yields a file's table, ready to be typed. It must have one of any `needed` columns."""
    options, what = intake.options, vocabulary.schema.name.replace("_", " ")
    if (layout := vocabulary.layout(file, options)) is None:
        raise InputError(
            f"{file.name} has no header that names columns of {what}. Name its columns with "
            "--columns, or translate its own names with --map."
        )
    trim = not _is_export(layout.names)
    with text_table(file, intake, layout, trim=trim, may_be_cut=may_be_cut) as table:
        typed = TypedTable(file, intake, with_times_joined(table, intake, vocabulary), vocabulary)
        if needed and not typed.texts.keys() & set(needed):
            raise InputError(
                f"{file.name} has no column for {needed[0]}, which a table of {what} needs. "
                f"Say which it is with --map THEIRS={needed[0]}."
            )
        if options.columns and layout.kind == "delimited" and not typed.survey("count(*)"):
            cells = max(line.count(layout.delimiter) for line in file.head_lines) + 1
            raise InputError(
                f"--columns names {len(layout.names)} columns, but the rows of {file.name} have "
                f"{cells}. Name each column, in order."
            )
        intake.progress(f"Checking {file.name}")
        yield typed


def _is_export(names: tuple[str, ...]) -> bool:
    return {"cluster", "assumed", "measured"} <= set(names)


def _flag(text: str) -> bool | None:
    word = text.strip().lower()
    if word not in _FLAGS and word not in NO_VALUE:
        raise ValueError(text)
    return _FLAGS.get(word)


def read_gres(typed: TypedTable, count: str, model: str) -> None:
    """Reads `count` where it is written as `gpu:a100:2`, and a `model` that is lacking from it."""
    if not (text := typed.texts.get(count)):
        return
    is_gres = f"(regexp_matches({text}, '{_GRES}') OR {text} = '(null)')"
    if not typed.survey(f"count(*) FILTER (regexp_matches({text}, '{_GRES}'))"):
        return
    if model not in typed.texts:
        typed.values[model] = typed.read_with(
            count, lambda cell: "+".join(_gres(cell).models) or None, pa.string(), "", is_gres
        )
    gpus = typed.read_with(count, lambda cell: _gres(cell).gpus, pa.float64(), "", is_gres)
    typed.texts[count] = f"(CASE WHEN NOT {is_gres} THEN {text} END)"
    typed.read(count)
    typed.values[count] = f"coalesce({gpus}, {typed.values[count]})"


def _gres(cell: str) -> Gres:
    return parse_gres(cell.replace("=", ":"))
