"""The main answers on one screen, taken from the results that give each in full."""

from dataclasses import replace

from nodewise.analyses import coverage
from nodewise.analyses.caveats import no_jobs
from nodewise.analyses.failures.rates import failure_rate
from nodewise.analyses.waste.capacity import capacity
from nodewise.analyses.waste.totals import leading_resource, waste_ledger
from nodewise.analyses.waste.waste import at_gpu_price
from nodewise.domain.progress import Progress
from nodewise.domain.result import Detail, Result, Row, Table
from nodewise.domain.units import count, money, percent
from nodewise.marts.ledger import USES
from nodewise.query.scope import Scope
from nodewise.risk.jobs.overview_evidence import job_evidence
from nodewise.risk.nodes.health import HEALTHY, UNPROVEN
from nodewise.risk.nodes.ranking import nodes

TITLE = "Overview"
_HOLDERS = 3
_NODES_EACH_END = 3
_SUGGESTIONS = 3
_EVIDENCE = ("roc_auc", "baseline_roc_auc", "baseline_name", "test_jobs")


def overview(scope: Scope, progress: Progress, gpu_price: float | None = None) -> Result:
    """Returns the waste, the failure rate and how well it is predicted, and notable nodes."""
    priced, asked = scope, []
    if gpu_price is not None:
        priced = at_gpu_price(scope, gpu_price)
        price = money(gpu_price, scope.settings.prices.currency)
        asked = [f"Costs assume {price} a GPU-hour on every model, as asked."]
    # The ledger reads the most, so the failures can be counted from the same rows.
    ledger = waste_ledger(
        priced, prices_nodes=scope.engine.sees_all_jobs and not scope.is_about_people
    )
    failures = failure_rate(priced)
    # A viewer's part of the jobs cannot judge nodes.
    fleet = nodes(scope, progress) if scope.engine.sees_all_jobs else Result("")
    if not failures["jobs"]:
        alone = no_jobs(scope, TITLE)
        if not (tables := _node_tables(fleet)):
            return alone
        return replace(fleet, title=TITLE, tables=tables, charts=(), notes=alone.summary)
    evidence = job_evidence(scope, progress)
    holders = _holders(ledger)
    lacking = coverage.missing(coverage.coverage(scope))
    lead = leading_resource(ledger.figures)
    hours, owned = lead.hours, capacity(priced, lead, None)
    return Result(
        TITLE,
        summary=[
            *owned.summary,
            " ".join(
                [*(it for it in ledger.summary if not isinstance(it, Detail)), *_who_holds(holders)]
            ),
            " ".join([_how_often(failures), *evidence.summary]),
            *fleet.summary[:1],
        ],
        figures={
            **ledger.figures,
            **owned.figures,
            **failures,
            **{key: evidence.figures.get(key) for key in _EVIDENCE},
        },
        tables={
            "ledger": replace(ledger.tables["ledger"], detail=bool(owned.summary)),
            "headline": replace(owned.tables["headline"], detail=not owned.summary),
            "holders": replace(holders, detail=True),
            **_node_tables(fleet),
            "missing_data": Table.of(
                "What more data would add",
                lacking,
                ("data", "coverage", "gives", "source"),
                detail=True,
            ),
        },
        charts=[it for it in (*ledger.charts, *owned.charts) if it.table in ("ledger", "headline")],
        notes=[*ledger.notes, *asked, *_what_more_would_add(lacking)],
        labels={
            **fleet.labels,
            **ledger.labels,
            **owned.labels,
            **{f"{use}_{hours}": use.capitalize() for use in USES},
        },
        span=ledger.span,
        brief_tables=("headline", "ledger"),
        next_step="`nodewise warnings` lists what to do first.",
        units={**fleet.units, **ledger.units},
    )


def _holders(ledger: Result) -> Table:
    by_user = ledger.tables["breakdown"]
    rows = [row for row in by_user.rows if row["user_name"] is not None and row["own_wasted_cost"]]
    return Table.of(
        "Who holds most of the waste", rows[:_HOLDERS], by_user.columns, shown=by_user.shown
    )


def _who_holds(holders: Table) -> list[str]:
    if not (rows := holders.rows):
        return []
    each = ", ".join(f"{row['user_name']} ({percent(row['own_waste_share'])})" for row in rows)
    return [f"The largest {'share is' if len(rows) == 1 else 'shares are'} held by {each}."]


def _what_more_would_add(lacking: list[Row]) -> list[str]:
    if not lacking:
        return []
    each = "; ".join(f"{row['data']} ({row['gives']})" for row in lacking[:_SUGGESTIONS])
    return [f"Worth adding: {each}. `nodewise status` says how."]


def _how_often(failures: Row) -> str:
    if failures["failure_rate"] is None:
        return "No job is known to have ended, so there is no failure rate."
    timeouts = failures["timeout_rate"]
    return (
        f"{percent(failures['failure_rate'])} of the {count(failures['ended_jobs'], 'job')} that "
        f"ended failed{f', and {percent(timeouts)} timed out' if timeouts else ''}."
    )


def _node_tables(fleet: Result) -> dict[str, Table]:
    ranked = fleet.tables.get("nodes")
    if ranked is None:
        return {}
    if not (rows := [row for row in ranked.rows if row["band"] != UNPROVEN]):
        return {}
    each_end = max(1, min(_NODES_EACH_END, len(rows) // 2))
    sound = [row for row in rows[each_end:] if row["band"] == HEALTHY]
    ends = [
        *({"reliability": "least", **row} for row in rows[:each_end]),
        *({"reliability": "most", **row} for row in sound[-each_end:]),
    ]
    shown = ("reliability", *(ranked.shown or ranked.columns))
    return {"nodes": Table.of("Least and most reliable nodes", ends, shown=shown)}
