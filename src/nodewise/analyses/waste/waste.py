"""The whole answer: the ledger, energy, the trend, capacity and underused nodes."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from nodewise.analyses.compose import combined
from nodewise.analyses.prices import price_notes, price_table
from nodewise.analyses.waste.capacity import capacity
from nodewise.analyses.waste.totals import leading_resource, waste_ledger
from nodewise.analyses.waste.trend import change, trend
from nodewise.analyses.waste.underused import underused_nodes
from nodewise.domain.errors import ArgumentError
from nodewise.domain.result import Detail, Result, Table
from nodewise.domain.units import money, percent
from nodewise.marts.ledger import Resource
from nodewise.query.scope import Scope


def waste(scope: Scope, by: str | None = None, gpu_price: float | None = None) -> Result:
    """Returns the ledger with its trend, the capacity beside it, and the underused nodes.

    Args:
        scope: The selection.
        by: The breakdown; by user if None.
        gpu_price: The price of an hour on every GPU model, in place of the settings.
    """
    priced = Result("")
    if gpu_price is not None:
        scope = at_gpu_price(scope, gpu_price)
        price = money(gpu_price, scope.settings.prices.currency)
        priced = Result("", notes=[f"Costs assume {price} a GPU-hour on every model, as asked."])
    ledger = waste_ledger(scope, by, prices_nodes=not scope.is_about_people)
    if not ledger.figures["jobs"]:
        # Nodes that no job touched are the plainest case of unused capacity.
        unused = capacity(scope, None, by)
        assumed = Result("", notes=price_notes(scope, nodes=True) if unused.tables else [])
        tables = {**unused.tables, **ledger.tables}
        whole = combined(ledger, unused, assumed, priced if unused.tables else Result(""))
        return replace(whole, tables=tables)
    lead = leading_resource(ledger.figures)
    owned = capacity(scope, lead, by)
    answer = combined(
        ledger,
        replace(owned, summary=[Detail(sentence) for sentence in owned.summary]),
        trend(scope, lead),
        change(scope, lead),
        underused_nodes(scope, ledger.figures),
        _energy(ledger.figures, lead, scope.settings.energy.pue),
        priced,
        Result("", tables={"prices": price_table(scope)}, labels={"hour_cost": "Price"}),
    )
    return replace(
        answer,
        brief_tables=["breakdown"],
        next_step="`nodewise efficiency` shows who asks for more than they use.",
    )


def at_gpu_price(scope: Scope, price: float) -> Scope:
    """Returns the same selection with one price for an hour on every GPU, and no rates.

    Raises:
        ArgumentError: The price is not a number from 0 to a billion.
    """
    is_number = isinstance(price, int | float) and not isinstance(price, bool)
    if not is_number or math.isnan(price) or not 0 <= price <= 1e9:
        raise ArgumentError(f"{price!r} is not a price for a GPU-hour. Give a number such as 2.5.")
    flat = {"gpu_hour": float(price), "gpu_models": {}, "rates": [], "billing_hour": None}
    prices = scope.settings.prices.model_copy(update=flat)
    settings = scope.settings.model_copy(update={"prices": prices})
    return replace(scope, settings=settings)


def _energy(figures: Mapping[str, Any], lead: Resource, pue: float) -> Result:
    if figures["energy_kwh"] is None:
        return Result("")
    amounts = ["energy_kwh", "energy_cost", "carbon_kg"]
    known = [name for name in amounts if figures[name] is not None]
    rows = [
        {"part": part, **{name: figures[f"{prefix}{name}"] for name in amounts}}
        for part, prefix in (("all", ""), ("wasted", "wasted_"))
    ]
    unset = " Set [energy] in nodewise.toml for its cost and carbon." * (len(known) == 1)
    title = "Energy" + f", with money and carbon at a PUE of {pue:g}" * (pue != 1)
    covered = f"{percent(figures['energy_coverage'] or 0)} of the {lead.noun}"
    labels = {"energy_kwh": "energy (kWh)", "carbon_kg": "carbon (kg CO2e)"}
    return Result(
        "",
        tables={"energy": Table.of(title, rows, shown=("part", *known))},
        notes=[
            Detail(f"Energy is measured for {covered}, and is divided as the hours are.{unset}")
        ],
        labels={
            **{name: label[0].upper() + label[1:] for name, label in labels.items()},
            **{f"wasted_{name}": f"Wasted {label}" for name, label in labels.items()},
        },
    )
