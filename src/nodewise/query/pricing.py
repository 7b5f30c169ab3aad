"""Gives each job its price, where that depends on more than its GPU model."""

from collections.abc import Mapping
from datetime import date, datetime, time
from itertools import product
from zoneinfo import ZoneInfo

import pyarrow as pa

from nodewise.domain.settings.prices import PLACES, Prices
from nodewise.domain.sql import is_in, literal
from nodewise.query.engine import Engine
from nodewise.query.relation import Relation

_COLUMNS = dict(zip(PLACES, ("cluster", "partition_name", "qos"), strict=True))
_NEVER_S = 2.0**40
# The share of each GPU model in each `gpu_key`.
Mixes = Mapping[str, Mapping[str, float]]


def with_own_price(
    engine: Engine, prices: Prices, zone: ZoneInfo, mixes: Mixes, rows: str, key: str
) -> str:
    """Adds `own_price`, of an hour on one of a row's GPUs or else cores, and `price_assumed`.

    Both are null if prices do not vary. A row whose `from_s` and `to_s` span a change of prices
    gets their mean. `key` is its column with a key of `mixes`.
    """
    if not prices.vary:
        return f"""(SELECT *, CAST(NULL AS DOUBLE) AS own_price,
            CAST(NULL AS BOOLEAN) AS price_assumed FROM {rows} r)"""
    days = sorted({date.min, *(day for rate in prices.rates for day in (rate.since, rate.until))})
    days = [day for day in days if day != date.max]
    starts = [-_NEVER_S, *(datetime.combine(day, time(), zone).timestamp() for day in days[1:])]
    named = {it: sorted({n for rate in prices.rates for n in getattr(rate, it)}) for it in PLACES}
    tariffs = engine.constant(_tariffs(prices, days, named, mixes))
    same = [
        f"t_{place} = CASE WHEN {is_in(column, named[place])} THEN {column} ELSE '' END"
        for place, column in _COLUMNS.items()
    ]
    same.append(f"t_key = CASE WHEN {is_in(key, mixes)} THEN {key} ELSE '' END")
    shares, paid, assumed = {}, [], []
    for n, (lo, hi) in enumerate(zip(starts, [*starts[1:], _NEVER_S], strict=True)):
        lo_s, hi_s, moment = literal(lo), literal(hi), f"coalesce(from_s, {literal(starts[-1])})"
        shares[f"share_{n}"] = f"""CASE WHEN to_s > from_s
            THEN greatest(least(to_s, {hi_s}) - greatest(from_s, {lo_s}), 0)
                / nullif(to_s - from_s, 0)
            WHEN {moment} >= {lo_s} AND {moment} < {hi_s} THEN 1 ELSE 0 END"""
        billed = f"billing * billing_{n} / nullif(CASE WHEN gpus > 0 THEN gpus ELSE cpus END, 0)"
        listed, guessed = (
            f"CASE WHEN gpus > 0 THEN gpu_{what}_{n} ELSE core_{what}_{n} END"
            for what in ("price", "assumed")
        )
        paid.append(f"share_{n} * coalesce({billed}, {listed})")
        assumed.append(f"(share_{n} > 0 AND {billed} IS NULL AND {guessed})")
    joined = f"(SELECT * FROM {rows} r JOIN {tariffs} t ON {' AND '.join(same)})"
    return str(
        Relation.of("tariffed", joined)
        .adding("in_force", **shares)
        .adding("priced", own_price=" + ".join(paid), price_assumed=" OR ".join(assumed))
    )


def _tariffs(
    prices: Prices, days: list[date], named: Mapping[str, list[str]], mixes: Mixes
) -> pa.Table:
    """Returns a row for each place and key, with the prices from each day. '' is any other."""
    rows = []
    for names in product(*(dict.fromkeys(["", *named[place]]) for place in PLACES)):
        where = dict(zip(PLACES, names, strict=True))
        tariffs = [prices.in_force(day, **where) for day in days]
        for key, mix in {**mixes, "": {"": 1.0}}.items():
            row: dict[str, object] = {f"t_{it}": name for it, name in where.items()}
            for n, (tariff, factor) in enumerate(tariffs):
                billing = tariff.billing_hour
                row |= {
                    f"gpu_price_{n}": factor * tariff.for_gpus(mix),
                    f"core_price_{n}": factor * tariff.for_core(),
                    f"billing_{n}": None if billing is None else factor * billing,
                    f"gpu_assumed_{n}": any(tariff.stated_for(model) is None for model in mix),
                    f"core_assumed_{n}": tariff.core_hour is None,
                }
            rows.append(row | {"t_key": key})
    table = pa.Table.from_pylist(rows)
    typed = [it.with_type(pa.float64()) if it.type == pa.null() else it for it in table.schema]
    return table.cast(pa.schema(typed))
