"""A spreadsheet with a row for each budget of an account, or for its place in the tree."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa

from nodewise.domain.schemas import SCHEMAS
from nodewise.domain.tables import TEXT, TIME, Column, TableSchema
from nodewise.domain.times import months_later
from nodewise.sources.base import InputFile, Intake, ReadOptions, Source
from nodewise.sources.raw import arrow_rows, provided
from nodewise.sources.tables import jobs
from nodewise.sources.tables.layout import name_key
from nodewise.sources.tables.quantities import NO_VALUE, read_quantity
from nodewise.sources.tables.typed import TypedTable, typed_table
from nodewise.sources.tables.vocabulary import Meaning, Vocabulary

Row = dict[str, Any]

_HOURS = {
    "gpu_hours": re.compile(r"gpu[\W_]?h(?:ours?|rs?)?(?![a-z])", re.I),
    "core_hours": re.compile(r"(?:core|cpu)[\W_]?h(?:ours?|rs?)?(?![a-z])", re.I),
}
_CODES = "USD EUR GBP JPY INR CHF CAD AUD NZD SGD HKD CNY KRW SEK NOK DKK PLN CZK BRL MXN ZAR"
_CURRENCY = re.compile(rf"(?<![a-z])(?:{_CODES.replace(' ', '|')}|kr\.?)(?![a-z])|[$€£¥₹]", re.I)
# The currencies that a sign may stand for. It means the site's own, or else the first.
_SIGNS = {"$": "USD CAD AUD NZD SGD HKD MXN", "€": "EUR", "£": "GBP", "¥": "JPY CNY", "₹": "INR",
          "KR": "SEK NOK DKK"}  # fmt: skip
_RENEWS = {
    "month": "monthly|(?:per|each|a)?.?month",
    "quarter": "quarterly|(?:per|each|a)?.?quarter",
    "year": "yearly|annual(?:ly)?|(?:per|each|a)?.?year",
}
_PERIOD_IN_NAME = re.compile(rf"(?<![a-z\d])(?:20\d\d|{'|'.join(_RENEWS.values())})(?![a-z\d])")
_BUDGET = re.compile(
    r"budgets?|allocat(?:ion|ed)s?|quota|limit|(?:grant|award)(?:ed|.?amount)", re.I
)
_SYNONYMS = {
    "cluster": "cluster_name",
    "account": "account_name slurm_account acct project project_id project_code project_name "
    "group research_group lab team konto projekt compte projet department name",
    "parent": "parent_account parent_name par_name parent_project parent_group",
    "amount": "budget total_budget funds funding money dollars euros credits betrag montant",
    "gpu_hours": "",
    "core_hours": "",
    "unit": "units budget_unit measure resource einheit",
    "currency": "",
    "period": "budget_period month quarter year calendar_year renews zeitraum jahr",
    "starts_at": "start start_date starts from valid_from period_start begin begins von beginn",
    "ends_at": "end end_date ends to until valid_to valid_until period_end through expires expiry "
    "expiry_date expiration expiration_date bis ende",
}
_LAST_CHOICE = 99
# As an amount it withdraws a budget, which an empty cell leaves alone.
_DELETE = re.compile(r"^delete\b\s*", re.I)
_AMOUNTS = ("amount", *_HOURS)
_TEXTS = ("cluster", "account", "parent", "measure", "currency", "renews")
_TYPES = dict.fromkeys(_TEXTS, pa.string()) | {"amount": pa.float64()}
_TYPES |= dict.fromkeys(("starts_at", "ends_at"), pa.timestamp("us", "UTC"))
_PERIODS = {"%Y": 12, "%Y-%m": 1, "%Y/%m": 1, "%m/%Y": 1, "%B %Y": 1, "%b %Y": 1, "%b-%y": 1,
            "%Y-%m-01": 1, "%Y-%m-01T00:00:00": 1}  # fmt: skip


class _Budgets(Vocabulary):
    def _named(self, name: str) -> Meaning | None:
        """The heading of an amount may also hold its currency and its period."""
        if found := super()._named(name):
            return found
        rest = _PERIOD_IN_NAME.sub("", _CURRENCY.sub("", name).lower())
        column = _measure_in(name) or "amount"
        rest = name_key(_BUDGET.sub("", _HOURS[column].sub("", rest) if column in _HOURS else rest))
        says_what = column in _HOURS or _BUDGET.search(name) or _CURRENCY.search(name)
        is_amount = says_what and re.fullmatch("(total|amount|in|of|for)*", rest)
        return Meaning(column, rank=_LAST_CHOICE) if is_amount else None


VOCABULARY = _Budgets(
    TableSchema(
        "budgets", tuple(Column(n, TIME if n.endswith("_at") else TEXT, "") for n in _SYNONYMS), ()
    ),
    _SYNONYMS,
)


def _detect(file: InputFile, options: ReadOptions) -> bool:
    if (layout := VOCABULARY.layout(file, options)) is None:
        return False
    found, names = VOCABULARY.found_in(layout.names, options), list(filter(None, layout.names))
    # A table of what accounts used has hours too, so hours need more to make a budget.
    is_called_so = _BUDGET.search(" ".join([file.name, *file.head_lines[: layout.lines_above]]))
    only_ours = all(VOCABULARY.meaning(name, options) for name in names)
    has_amounts = "amount" in found or (found & set(_HOURS) and (is_called_so or only_ours))
    of_jobs = jobs.VOCABULARY.found_in([n for n in names if n.lower() != "id"], options)
    return (
        "account" in found
        and bool(has_amounts or ("parent" in found and not found & set(_HOURS)))
        and not of_jobs & {"job_id", "job_id_raw"}
    )


def _read(files: Sequence[InputFile], intake: Intake) -> None:
    known = intake.db.execute(f"SELECT DISTINCT account FROM {intake.known('jobs')}").fetchall()
    # Slurm keeps names in lower case, however people write them.
    spelling = {name.lower(): name for (name,) in known if name}
    spelling |= {name: name for (name,) in known}
    for file in files:
        with typed_table(file, intake, VOCABULARY, "account", may_be_cut=False) as typed:
            typed.read_rest()
            rows = intake.db.sql(f"{typed.query()} ORDER BY _line").to_arrow_table().to_pylist()
        rows = [r for r in rows if not re.fullmatch(r"(?i)(grand )?totals?:?", r["account"] or "")]
        for row in rows:
            for key in ("account", "parent"):
                if name := row.get(key):
                    row[key] = spelling.get(name) or spelling.get(name.lower(), name.lower())
        for table, found in (("accounts", _places(rows)), ("budgets", list(_budgets(typed, rows)))):
            if found:
                types = {n: kind for n, kind in _TYPES.items() if n in SCHEMAS[table].types}
                with provided(intake, arrow_rows(found, types)) as given:
                    intake.add(table, file, f"FROM {given}")


def _places(rows: list[Row]) -> list[Row]:
    """Returns the rows that name a parent, and one for each parent that has none of its own."""
    placed = [row for row in rows if row.get("parent") and not row["_problem"]]
    listed = {(row.get("cluster"), row["account"]) for row in placed}
    tops = {(row.get("cluster"), row["parent"]): row for row in placed}
    return placed + [
        row | {"account": key[1], "parent": None} for key, row in tops.items() if key not in listed
    ]


def _budgets(typed: TypedTable, rows: list[Row]) -> Iterator[Row]:
    """Yields a budget for each amount in a row, or the reason why it is none."""
    lines: dict[tuple[object, ...], int] = {}
    for row in rows:
        stated = [it for it in _AMOUNTS if (row.get(it) or "").lower() not in NO_VALUE]
        for column in stated:
            try:
                period = _period(typed, row, column)
                budget = row | period | _amount(typed, row, column)
                key = (row.get("cluster"), row["account"], budget["measure"], *period.values())
                if (first := lines.setdefault(key, row["_line"])) != row["_line"]:
                    raise ValueError(f"line {first} has this account and period too: add them up")
                yield budget
            except ValueError as error:
                yield {"_line": row["_line"], "_problem": row["_problem"] or str(error)}


def _measure_in(text: str) -> str | None:
    return next((name for name, pattern in _HOURS.items() if pattern.search(text)), None)


def _amount(typed: TypedTable, row: Row, column: str) -> Row:
    """The unit is in the cell, beside it or in the heading. Without any, it is money."""
    cell, own = row[column], typed.intake.settings.prices.currency
    unit = (row.get("unit") or "") if column == "amount" else ""
    said = " ".join([cell, unit, row.get("currency") or "", typed.names[column]])
    measure = column if column in _HOURS else _measure_in(said)
    sign = None if measure else _CURRENCY.search(said.replace("US$", "USD"))
    if not (measure or sign) and name_key(unit) not in ("", "money", "cost", own.lower()):
        raise ValueError(f"the unit {unit[:40]!r} is not a currency, GPU-hours or core-hours")
    stated, withdraws = _DELETE.subn("", cell)
    # The amount that it stands in place of may have been all that told the unit.
    if withdraws and not (stated or measure or unit or _CURRENCY.search(typed.names[column])):
        raise ValueError(f"say which budget to delete: `delete {own}` or `delete GPU-hours`")
    codes = _SIGNS.get(sign[0].upper().rstrip("."), sign[0].upper()).split() if sign else []
    bare = _CURRENCY.sub("", stated.replace("US$", "").replace(own, ""))
    bare = re.sub(r"[.,]-$", "", (_HOURS[measure].sub("", bare) if measure else bare).strip())
    times = {"k": 1e3, "m": 1e6}.get(bare[-1:].lower(), 1)
    bare = bare[: -1 if times > 1 else None].strip()
    try:
        mark = typed.intake.options.decimal_mark or _decimal_mark(typed, bare, times, cell)
        amount = read_quantity(bare, "number", times, mark)
    except ValueError:
        raise ValueError(f"{typed.names[column]} {cell[:60]!r} is not an amount") from None
    if withdraws:
        return {"measure": measure or "cost", "amount": None, "currency": None}
    currency = sign and (own if own in codes else codes[0])
    # A spreadsheet's accounting format writes zero as a dash after the sign.
    return {"measure": measure or "cost", "amount": amount or 0.0, "currency": currency}


def _decimal_mark(typed: TypedTable, number: str, times: float, cell: str) -> str:
    """Nobody budgets in thousandths, unless a formula gave them: those never end in a zero."""
    last = "," if number.rfind(",") > number.rfind(".") else "."
    is_computed = typed.table.layout.delimiter in "," and re.fullmatch(r"\d+\.\d\d[1-9]", cell)
    is_grouped = re.fullmatch(rf"[1-9]\d{{0,2}}([{last}]\d\d\d?)*[{last}]\d\d\d", number)
    if is_grouped and not is_computed and times < 1e6:
        return ".,".replace(last, "")
    return last


def _period(typed: TypedTable, row: Row, column: str) -> Row:
    zone = typed.intake.options.timezone
    start, end = (row.get(key) and row[key].astimezone(zone) for key in ("starts_at", "ends_at"))
    # People write the last day, unless whole months end on the first of the next.
    whole_months = start and end and start.day == end.day == 1 and start != end
    if end and end.time() == time() and not whole_months and typed.names["ends_at"] != "ends_at":
        end += timedelta(days=1)
    in_heading = _PERIOD_IN_NAME.search(typed.names[column].lower())
    texts = [(row.get("period") or "").strip(), in_heading[0] if in_heading else ""]
    renews = None
    for text in filter(None, texts):
        if each := next((n for n, it in _RENEWS.items() if re.fullmatch(it, text, re.I)), None):
            renews = renews or each
        elif not (start or end):
            start, end = _named_period(text, zone)
    if not (start or renews or _DELETE.match(row[column])):
        typed.intake.note(
            typed.file,
            "A budget with no start counts every loaded job. Add the columns start and end.",
        )
    return {"starts_at": start, "ends_at": end, "renews": renews}


def _named_period(text: str, zone: ZoneInfo) -> tuple[datetime, datetime]:
    forms, spelled = _PERIODS, text
    if quarter := re.fullmatch(r"(?i)(\d{4})?[ /-]?Q([1-4])[ /-]?(\d{4})?", text):
        forms, spelled = {"%Y-%m": 3}, f"{quarter[1] or quarter[3]}-{3 * int(quarter[2]) - 2}"
    for form, months in forms.items():
        with suppress(ValueError):
            start = datetime.strptime(spelled, form).replace(tzinfo=zone)
            return start, months_later(start, months)
    raise ValueError(
        f"the period {text[:40]!r} is not such as 2025, 2025-Q1, 2025-03 or monthly: give the "
        "columns start and end"
    )


SOURCE = Source("budgets", _detect, _read)
