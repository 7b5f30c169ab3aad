"""Which prices an answer used, and which of them are assumptions."""

from nodewise.domain.gpus import is_model
from nodewise.domain.result import Table
from nodewise.domain.selection import Selection
from nodewise.domain.settings.prices import PLACES, Tariff
from nodewise.domain.sql import is_in
from nodewise.domain.units import money
from nodewise.marts.ledger import JOB_HOURS
from nodewise.query.facts import remembered
from nodewise.query.scope import GROUP_COLUMNS, Scope

# What is priced, its price for an hour, and whether that is assumed.
_Price = tuple[str, float | None, bool]


def price_notes(
    scope: Scope, *, cores: bool = True, nodes: bool = False, jobs: str | None = None
) -> list[str]:
    """Returns a note that labels the assumed prices, if any is in use. Show it with all money.

    Args:
        scope: The selection that was priced.
        cores: Whether any of the money is for core-hours.
        nodes: Whether the selected nodes were priced as well as the jobs.
        jobs: The rows of `scope.jobs` that were priced, if not all.
    """
    prices = scope.settings.prices
    priced = f"SELECT gpu_key, gpus, cpus FROM {jobs or scope.jobs} j"
    if prices.vary:
        priced = f"SELECT gpu_key, gpus, cpus FROM {scope.jobs} j WHERE price_assumed"
    if nodes:
        priced = f"SELECT gpu_model AS gpu_key, gpus, cpus FROM {scope.nodes} n UNION ALL {priced}"
    stated = [
        key
        for key, mix in scope.gpu_keys.items()
        if all(prices.stated_for(model) is not None for model in mix)
    ]
    unstated = f"gpus > 0 AND NOT coalesce({is_in('gpu_key', stated)}, FALSE)"
    assumed = []

    def is_priced(condition: str) -> bool:
        query = f"SELECT 1 AS found FROM ({priced}) j WHERE {condition} LIMIT 1"
        return bool(scope.engine.rows(query) if jobs else remembered(scope.engine, query))

    if prices.stated_for(None) is None and is_priced(unstated):
        assumed.append(f"{money(prices.for_gpu(None), prices.currency)} a GPU-hour")
    on_cores = "coalesce(gpus, 0) = 0 AND cpus > 0"
    if cores and prices.core_hour is None and is_priced(on_cores):
        assumed.append(f"{money(prices.for_core(), prices.currency)} a core-hour without GPUs")
    where = " where no rate or billing unit applies" * prices.vary
    label = f"Costs assume {' and '.join(assumed)}{where}; set your own [prices] in nodewise.toml."
    return [label] if assumed else []


def price_table(scope: Scope) -> Table:
    """Returns the price of an hour on each GPU model in the selected clusters, and on a core."""
    prices = scope.settings.prices
    rows: list[_Price] = [
        (f"{model or 'any other'} GPU", prices.for_gpu(model), prices.stated_for(model) is None)
        for model in (*_models(scope), None)
    ]
    rows.append(("core, in a job without GPUs", prices.for_core(), prices.core_hour is None))
    rows += _stated(prices, "")[-1:] if prices.billing_hour is not None else []
    for rate in prices.rates:
        limits = [f"{place} {', '.join(getattr(rate, place))}" for place in rate.limited_by]
        limits += [
            f"{it} {getattr(rate, it)}" for it in ("since", "until") if it in rate.model_fields_set
        ]
        where = f" ({'; '.join(limits)})" if limits else ""
        rows += _stated(rate, where)
        rows += (
            [(f"any price times {rate.factor:g}{where}", None, False)]
            if rate.factor is not None
            else []
        )
    columns = ("resource", "hour_cost", "assumed")
    listed = [dict(zip(columns, row, strict=True)) for row in rows]
    return Table.of("Prices of an hour", listed, detail=True)


def _stated(tariff: Tariff, where: str) -> list[_Price]:
    stated = {f"{model} GPU": price for model, price in tariff.gpu_models.items()}
    others = {"GPU": tariff.gpu_hour, "core": tariff.core_hour, "billing unit": tariff.billing_hour}
    return [
        (it + where, price, False) for it, price in (stated | others).items() if price is not None
    ]


def unmatched_prices(scope: Scope) -> list[str]:
    """Returns a sentence for each price that may be misspelt, and so applies to nothing."""
    return [*_unmatched_models(scope), *_unmatched_rates(scope)]


def _unmatched_rates(scope: Scope) -> list[str]:
    prices, sentences = scope.settings.prices, []
    if not prices.vary or scope.visible_jobs:
        return []
    known = JOB_HOURS.summarise(scope.select(Selection()), ["billed_jobs"], *PLACES)
    for place in PLACES:
        named = {name for rate in prices.rates for name in getattr(rate, place)}
        if unused := sorted(named - {row[GROUP_COLUMNS[place]] for row in known}):
            sentences.append(
                f"prices.rates names the {place} {', '.join(unused)}, which no job has."
            )
    if prices.has_billing and not any(row["billed_jobs"] for row in known):
        sentences.append(
            "billing_hour is set, but no job has billing units. Load the jobs again with AllocTRES."
        )
    return sentences


def _unmatched_models(scope: Scope) -> list[str]:
    prices = scope.settings.prices
    named = list(dict.fromkeys(name for it in (prices, *prices.rates) for name in it.gpu_models))
    if not named:
        return []
    loaded = _models(scope.refine(cluster=None))
    unused = [name for name in named if not any(is_model(model, name) for model in loaded)]
    unpriced = [
        model
        for model in _models(scope)
        if any(
            set(it.gpu_models) & set(unused) and not any(is_model(model, n) for n in it.gpu_models)
            for it in (prices, *prices.rates)
        )
    ]
    if not unpriced:
        return []
    return [
        f"prices.gpu_models names {', '.join(unused)}, which no loaded GPU is. It lacks "
        f"{', '.join(unpriced)}, which gets the general price."
    ]


def _models(scope: Scope) -> list[str]:
    return sorted({model for mix in scope.gpu_keys.values() for model in mix})
