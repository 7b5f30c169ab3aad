"""Statements as files: one CSV for the ledger, and a document for each account.

Each account is rounded to the cent alone, so that its bill is the same whoever asks for it.
"""

import io
import os
import re
from dataclasses import replace
from decimal import ROUND_HALF_UP, Decimal
from itertools import accumulate, pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from nodewise.analyses.charging.budgets import in_words
from nodewise.analyses.charging.statement import COSTS, statement
from nodewise.analyses.prices import price_notes
from nodewise.analyses.window import covered
from nodewise.domain.errors import ArgumentError
from nodewise.domain.progress import Progress
from nodewise.domain.result import Result, Row, Table
from nodewise.domain.times import month_bounds
from nodewise.domain.units import UNKNOWN, count, money
from nodewise.query.scope import Scope
from nodewise.render.data import write_csv
from nodewise.reports.compose import facts_of
from nodewise.reports.destination import Destination
from nodewise.reports.document import Bill, Report, Section, Tile
from nodewise.reports.formats import Encoder

_WITHOUT_CENTS = ("JPY", "KRW")
_MOST_REFUNDS = 25
_NO_ACCOUNT = "Jobs with no account"


def statement_bytes(scope: Scope, format: str) -> bytes:
    """Returns the statement of the one account in the selection."""
    encoder, result = Encoder(format), scope.stamp(statement(scope))
    return encoder.encode(_document(scope, result, _only_account(result)))


def write_statements(
    scope: Scope, to: str | os.PathLike[str], format: str | None, progress: Progress
) -> Result:
    """Writes the CSV, one account's document, or into a folder all of them."""
    is_csv = Path(to).suffix.lower() == ".csv"
    several = Path(to).suffix.lower() not in (".csv", ".pdf", ".html", ".htm")
    format = "csv" if is_csv else format or ("pdf" if several else None)
    place = Destination.of(to, format, several=several)
    encoder, result = None if is_csv else Encoder(place.format), scope.stamp(statement(scope))
    if not (rows := result.table().rows):
        return replace(result, summary=[*result.summary, "Nothing was written."])
    files, kind = [], f"statement-{_period_name(scope)}"
    if is_csv or several:
        files.append(replace(place, format="csv").write(kind, "", _csv(scope, result)))
    if encoder:
        for row in rows if several else [_only_account(result)]:
            progress(f"Writing {count(len(rows), 'statement')}", len(files) / (len(rows) + 1))
            content = encoder.encode(_document(scope, result, row))
            files.append(place.write(kind, row["account"] or "", content))
    listed = Table.of("Files", [{"file": str(file)} for file in files], detail=True)
    return replace(
        result,
        summary=[*result.summary, f"Wrote {count(len(files), 'file')} to {place.path}."],
        tables={**result.tables, "files": listed},
        next_step="",
    )


def _only_account(result: Result) -> Row:
    rows = [row for row in result.table().rows if row["jobs"]] or result.table().rows
    if len(rows) != 1:
        several = "A statement is one account's. Name it with --account, or give --to a folder."
        raise ArgumentError(several if rows else " ".join(result.summary))
    return rows[0]


def _period_name(scope: Scope) -> str:
    since, until = (at and at.astimezone(scope.zone) for at in scope.window)
    if since and tuple(map(scope.time, month_bounds(f"{since:%Y-%m}"))) == scope.window:
        return f"{since:%Y-%m}"
    return "_".join(f"{at:%Y-%m-%d}" if at else "open" for at in (since, until))


def _cents(amount: float, currency: str) -> Decimal:
    # The last digits of a sum depend on its order, and must not decide half a cent.
    step = Decimal(1 if currency in _WITHOUT_CENTS else "0.01")
    return abs(Decimal(f"{amount:.7f}")).quantize(step, ROUND_HALF_UP)


def _to_four_places(price: float) -> Decimal:
    return Decimal(re.sub("0{1,2}$", "", f"{price:.4f}"))


def _billed(row: Row, currency: str) -> dict[str, Decimal]:
    """Returns an account's `COSTS` as they are printed, or nothing if they are unknown."""
    if row["cost"] is None:
        return {}
    charged, refunded = (_cents(row[key], currency) for key in COSTS[:2])
    return dict(zip(COSTS, (charged, refunded, charged + refunded), strict=True))


def _shared_out(total: Decimal, parts: list[float], currency: str) -> list[Decimal]:
    """Returns the parts in cents that add up to the total, by rounding their running sum."""
    sums = list(accumulate(parts, initial=0.0))
    marks = [_cents(float(total) * part / (sums[-1] or 1), currency) for part in sums]
    return [after - before for before, after in pairwise(marks)]


def _csv(scope: Scope, result: Result) -> bytes:
    rows, is_assumed = [], bool(price_notes(scope))
    for row in result.table().rows:
        billed = _billed(row, result.currency)
        rows.append({
            **{key: row[key] for key in ("account", "parent", "jobs")},
            **{key: row[key] and round(row[key], 2) for key in ("gpu_hours", "core_hours")},
            **{key: f"{billed[key]}" if billed else None for key in COSTS},
            "rounding_cost": round(row["cost"] - float(billed["cost"]), 6) if billed else None,
            "currency": result.currency,
            "period": _period_name(scope),
            "period_coverage": round(result.figures["window_covered_share"] or 0, 4) or None,
            "assumed_prices": is_assumed,
            "simulated": result.simulated,
        })  # fmt: skip
    text = io.StringIO()
    write_csv(Table.of("", rows), text)
    return text.getvalue().encode()


def _document(scope: Scope, result: Result, row: Row) -> Report:
    account, currency = row["account"], result.currency
    billed, assumed = _billed(row, currency), price_notes(scope)

    def own(key: str) -> list[Row]:
        if not (table := result.tables.get(key)):
            return []
        names = table.data["account"].cast(pa.string())
        chosen = pc.is_null(names) if account is None else pc.equal(names, account)
        return Table("", table.data.filter(chosen)).rows

    def add(title: str, lines: list[Row], *columns: str) -> None:
        """Adds lines whose amounts add up to the account's, with that total under them."""
        total: Row = {columns[0]: "Total"} | dict.fromkeys(columns[1:], "")
        for key in billed.keys() & columns:
            parts = _shared_out(billed[key], [line[key] or 0 for line in lines], currency)
            lines = [line | {key: part} for line, part in zip(lines, parts, strict=True)]
            total[key] = billed[key]
        if lines:
            section.blocks.append(Bill(result, title, [*lines, total], columns))

    section = Section("")
    section.say(*([] if billed else ["The hours of these jobs are unknown."]))
    for standing in own("budgets"):
        section.say("Budget:", in_words(standing))
    hours = [key for key in ("gpu_hours", "core_hours") if row[key]]
    add("Charges by user", own("users"), "user_name", "jobs", *hours, *COSTS[:2])
    places = [it for it in result.table("prices").columns if it in ("partition_name", "qos")]
    prices = [it | {"hour_price": _to_four_places(it["hour_price"])} for it in own("prices")]
    add("Prices applied", prices, "resource", *places, "hours", "hour_price", "cost")
    refunds = own("refunds")
    if rest := refunds[_MOST_REFUNDS:]:
        others = {
            "job_id": f"{len(rest):,} more",
            "refunded_cost": sum(it["refunded_cost"] for it in rest),
        }
        refunds[_MOST_REFUNDS:] = [dict.fromkeys(rest[0], "") | others]
    add("Refunded: a fault of the site ended these jobs", refunds,
        "job_id", "user_name", "ended_at", "cause", "refunded_cost")  # fmt: skip
    if under := own("sub_accounts"):
        lines: list[Row] = [
            {"account": it.get("sub_account", account) or "Other accounts under it",
             "charged_cost": _cents(it["charged_cost"] or 0, currency)}
            for it in (row, *under)
        ]  # fmt: skip
        lines.append({"account": "Total", "charged_cost": sum(it["charged_cost"] for it in lines)})
        title = "With the accounts under it, each charged on its own statement"
        section.blocks.append(Bill(result, title, lines, ("account", "charged_cost")))
    section.note(
        assumed + ["Where a price changed in the period, its mean is shown."] * bool(places)
    )
    return Report(
        genre="Statement",
        name=account or _NO_ACCOUNT,
        period=result.period,
        facts=[*[f"Under {row['parent']}"] * bool(row["parent"]), *facts_of(scope, "account")],
        tiles=[
            Tile(label, money(billed[key], currency) if billed else UNKNOWN, detail)
            for label, key, detail in (
                ("Cost of the jobs", "cost", f"at {'assumed' if assumed else 'the stated'} prices"),
                ("Refunded", "refunded_cost", "for the site's faults"),
                ("Charged", "charged_cost", f"for {count(row['jobs'], 'job')}"),
            )
        ],
        summary=section,
        sections=(),
        simulated=result.simulated,
        assumes_prices=bool(assumed),
        warnings=covered(scope)[1],
        look="statement",
    )
