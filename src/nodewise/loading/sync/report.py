"""Says what a sync brought."""

import re
from collections import Counter
from collections.abc import Sequence

from nodewise.domain.result import Result, Table
from nodewise.domain.schemas import SCHEMAS
from nodewise.domain.units import count, number
from nodewise.loading.sync.visit import Visit

_TOLD = {
    "slurm": {"jobs": "job", "nodes": "node", "node_events": "node event"},
    "prometheus": {"node_usage": "node interval", "node_events": "XID event", "jobs": "job"},
}


def report(visits: Sequence[Visit], notes: Sequence[str], timezone: str) -> Result:
    """Returns the result of a sync."""
    totals = sum((visit.counts for visit in visits), Counter())
    keys = [f"{table}_{change}" for table in SCHEMAS for change in ("new", "updated")]
    rows = [
        {
            "source": visit.name,
            "outcome": "failed" if visit.errors else "ok",
            "read_to_at": visit.read_to,
            "new_rows": sum(visit.counts[f"{table}_new"] for table in SCHEMAS),
            "updated_rows": sum(visit.counts[f"{table}_updated"] for table in SCHEMAS),
            "error": visit.health["error"],
        }
        for visit in visits
    ]
    shown = ("source", "outcome", "read_to_at", "new_rows", "updated_rows")
    failed = sum(bool(visit.errors) for visit in visits)
    is_fruitless = failed == len(visits) and not any(totals[key] for key in keys)
    return Result(
        title="Sync failed" if is_fruitless else "Synced in part" if failed else "Synced",
        summary=[_sentence(visit) for visit in visits],
        figures={
            "failed_sources": failed,
            **{key: totals[key] for key in (*keys, "rejected_rows")},
        },
        tables={"sources": Table.of("Sources", rows, shown=shown)},
        notes=[*_each_kind_once([note for visit in visits for note in visit.notes]), *notes],
        timezone=timezone,
    )


def _sentence(visit: Visit) -> str:
    parts = []
    for table, noun in _TOLD[visit.name].items():
        new, updated = visit.counts[f"{table}_new"], visit.counts[f"{table}_updated"]
        if table == "jobs" and visit.name == "prometheus":
            parts += ["figures for jobs"] if updated else []
        elif new:
            more = f" ({number(updated)} updated)" if updated and table != "nodes" else ""
            parts.append(count(new, f"new {noun}") + more)
        elif updated and table != "nodes":
            parts.append(count(updated, f"updated {noun}"))
    name = visit.name.capitalize()
    if visit.errors:
        return f"{name} failed" + (f" in part, and gave {', '.join(parts)}." if parts else ".")
    return f"{name} gave {', '.join(parts)}." if parts else f"{name} had nothing new."


def _each_kind_once(notes: Sequence[str]) -> list[str]:
    """Every day of a long read may have the same note with other numbers. The last one stays."""
    return list({re.sub(r"\S*\d\S*( \w+)?", "", note): note for note in notes}.values())
