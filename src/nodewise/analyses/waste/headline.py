"""From the hours that a site owns to those that were busy, with where the rest went."""

from collections.abc import Mapping
from typing import Any

from nodewise.analyses.compose import ratio
from nodewise.domain.chart import Chart
from nodewise.domain.result import Result, Row, Table
from nodewise.domain.units import money, number, percent
from nodewise.marts.ledger import GPUS, Resource

# Available, allocated and busy are each the stage before, less the losses between them.
_STEPS = ("owned", "down", "available", "unallocated", "allocated", "idle", "unmeasured", "busy")
_LOSSES = {
    "down": "down", "unallocated": "held by no job", "idle": "idle in jobs",
    "unmeasured": "unmeasured",
}  # fmt: skip
OF_JOBS = tuple(
    f"{use}{amount}"
    for use in ("", "busy_", "idle_", "unmeasured_")
    for amount in ("gpu_hours", "core_hours", "gpu_cost", "cost")
)


def headline(amounts: Mapping[str, Any], lead: Resource, currency: str) -> Result:
    """Returns the table `headline` and a sentence, from `OF_JOBS` and any sums over nodes.

    Those start with `owned_`, `down_` and `unallocated_`.
    """
    columns = (lead.hours, "gpu_cost" if lead is GPUS else "core_cost")
    amounts = dict(amounts) | {
        key.replace("gpu_cost", "core_cost"): whole - (on_gpus or 0)
        for key, on_gpus in amounts.items()
        if key.endswith("gpu_cost") and (whole := amounts[key.replace("gpu_", "")]) is not None
    }
    steps: dict[str, Row] = {
        step: {it: amounts.get(it if step == "allocated" else f"{step}_{it}") for it in columns}
        for step in _STEPS
    }
    if not (steps["busy"][lead.hours] or steps["idle"][lead.hours]):
        steps |= {use: dict.fromkeys(columns) for use in ("busy", "idle")}
    owned, down = steps["owned"], steps["down"]
    if None not in (*owned.values(), *down.values()):
        steps["available"] = {it: owned[it] - down[it] for it in columns}
    shares = {step: ratio(row[lead.hours], owned[lead.hours]) for step, row in steps.items()}
    rows = [{"stage": step, **row, "owned_share": shares[step]} for step, row in steps.items()]
    figures = {"owned_busy_share": shares["busy"]}
    title = f"{lead.heading}, from owned to busy"
    if not owned[lead.hours]:
        return Result("", figures=figures, tables={"headline": Table.of(title, rows, detail=True)})
    reached = "allocated" if shares["busy"] is None else "busy"
    least = "at least " if reached == "busy" and (shares["unmeasured"] or 0) >= 0.005 else ""
    worth = money(owned[columns[1]], currency)
    sentence = f"Of {number(owned[lead.hours])} {lead.noun} owned, worth {worth}, "
    losses = [step for step in _STEPS[: _STEPS.index(reached)] if step in _LOSSES]
    rest = [f"{percent(part)} {_LOSSES[step]}" for step in losses if (part := shares[step])]
    if (share := shares[reached]) is not None:
        sentence += f"{least}{percent(share)} were {reached}"
        sentence += f"; the rest: {', '.join(rest)}." if rest else "."
    return Result(
        "",
        summary=[sentence] if share is not None else [],
        figures=figures,
        tables={"headline": Table.of(title, rows)},
        charts=[Chart(title, "bar", "headline", lead.hours, "stage")],
        labels={"owned_share": "Share of owned", "gpu_cost": "GPU cost", "core_cost": "Core cost"},
    )
