"""The `nodes` result: the fleet, worst first."""

from collections import Counter
from collections.abc import Sequence

from nodewise.domain.chart import Chart
from nodewise.domain.progress import Progress, silent
from nodewise.domain.result import Detail, Result, Table
from nodewise.domain.units import count, duration, percent
from nodewise.query.scope import Scope
from nodewise.risk.nodes import mttf
from nodewise.risk.nodes.caveats import as_of, coverage_notes, why_no_nodes
from nodewise.risk.nodes.fleet import moment
from nodewise.risk.nodes.health import BANDS, CRITICAL, OUT_OF_SERVICE, UNPROVEN, WATCH, assess
from nodewise.risk.nodes.rows import (
    COLUMNS,
    LABELS,
    UNITS,
    Judged,
    drain_lines,
    explanation,
    judged,
    with_jobs,
)

_TITLE = "Node risk"
_CHARTED = 20
_NAMED = 3
EXPLANATION_COLUMNS = ("cluster", "node", "signal", "contribution_score")


def nodes(scope: Scope, progress: Progress = silent, *, with_reasons: bool = True) -> Result:
    """Returns the selected nodes, worst first, as they were known at the selection's end.

    Without `with_reasons`, what was written about an outage is left out, as it may name people.
    """
    healths = assess(scope, progress)
    ranked = judged(healths, scope.selection)
    rows = with_jobs(scope, [node.row for node in ranked])
    bands = Counter(row["band"] for row in rows)
    faults, node_days = mttf.exposure(ranked)
    settings = scope.settings.node_risk
    chances = [row["fault_probability"] for row in rows if row["fault_probability"] is not None]
    figures = {
        "nodes": len(rows),
        **{f"{band.replace(' ', '_')}_nodes": bands[band] for band in BANDS},
        "flagged_nodes": sum(row["flagged"] for row in rows),
        "faults": faults if chances else None,
        "node_days": node_days if chances else None,
        "faults_per_node_day": faults / node_days if node_days else None,
        "expected_faulty_nodes": sum(chances) if chances else None,
        "false_discovery_rate": settings.false_discovery_rate,
        "window_start_at": min((moment(n.health.from_s) for n in ranked), default=None),
        "as_of_at": scope.now,
    }
    sizes = mttf.by_job_size(ranked, settings.checkpoint_write_s)
    explained = [part for node in ranked for part in explanation(node)]
    counts = [{"band": band, "nodes": bands[band]} for band in BANDS]
    tables = {
        "nodes": Table.of("Nodes, worst first", rows, COLUMNS, shown=shown_columns(ranked)),
        "out_of_service": _out_of_service(ranked, with_reasons),
        "mttf": Table.of("Mean time to failure by job size", sizes, mttf.COLUMNS),
        "bands": Table.of("Nodes by band", counts, detail=True),
        "contributions": Table.of(
            "What makes up each node's score", explained, EXPLANATION_COLUMNS, detail=True
        ),
    }
    if not ranked:
        unmatched = "No node matches the selection. Widen it; `nodewise nodes` lists them all."
        return Result(_TITLE, [unmatched if healths else why_no_nodes(scope)], figures, tables)
    notes = [*_crowding(scope, ranked), *method_notes(scope, ranked), *coverage_notes(healths)]
    if sizes:
        notes.append(
            Detail(
                f"MTTF rests on {count(round(faults), 'fault')} in {node_days:,.0f} node-days, and "
                f"assumes {duration(settings.checkpoint_write_s)} to write a checkpoint "
                "(node_risk.checkpoint_write_s)."
            )
        )
    elif faults:
        notes.append(Detail(f"MTTF is left out until there are {mttf.FEWEST_NODE_DAYS} node-days."))
    return Result(
        _TITLE,
        summary=[" ".join([*_summary(ranked), *as_of(scope, healths)])],
        figures=figures,
        tables=tables,
        charts=_charts(ranked, has_sizes=bool(sizes)),
        commands=drain_lines(ranked),
        notes=notes,
        labels=LABELS | mttf.LABELS,
        units=UNITS,
        brief_tables=["nodes"],
        next_step="`nodewise node NAME` gives the reasons.",
    )


def shown_columns(ranked: Sequence[Judged]) -> tuple[str, ...]:
    """Returns the columns worth a narrow screen: those that the data fills."""
    several = len({node.row["cluster"] for node in ranked}) > 1
    shown = ["cluster"] * several + ["node", "band"]
    forecast = any(node.health.can_forecast for node in ranked)
    shown += ["fault_probability", "trend", "faults"] * forecast
    if not any(node.row["compared_jobs"] for node in ranked):
        return (*shown, "flagged")
    shown += ["compared_jobs", "compared_failed_jobs", "failure_ratio"]
    shown += ["failure_ratio_low", "failure_ratio_high"] * (not forecast)
    return (*shown, "flagged")


def method_notes(scope: Scope, ranked: Sequence[Judged]) -> list[str]:
    """Returns how to read the columns."""
    settings = scope.settings.node_risk
    forecast = any(node.health.can_forecast for node in ranked)
    likely = f", or a fault within 7 days is {percent(settings.critical_probability)} likely"
    notes: list[str] = [
        Detail(
            "A flagged node is worse than chance explains, at a false discovery rate of "
            f"{percent(settings.false_discovery_rate)}. A node is critical if it is flagged and "
            f"still misbehaves{likely * forecast}."
        )
    ]
    if any(node.row["compared_jobs"] for node in ranked):
        notes.append(
            Detail(
                "Failures over expected compares a node's failures with those expected of the "
                "same jobs on other nodes. They are weighted: an array counts once, and a "
                "multi-node job is shared."
            )
        )
    if forecast:
        notes.append(
            Detail(
                "A fault is an unplanned outage, a hardware XID or a NODE_FAIL. `nodewise backtest "
                "nodes` shows how well faults were forecast here."
            )
        )
    return notes


def _crowding(scope: Scope, ranked: Sequence[Judged]) -> list[str]:
    """Warns against drain lines that would take much of a fleet for no more than its usual rate."""
    usual = sum(node.row["band"] == CRITICAL and not node.row["flagged"] for node in ranked)
    if usual <= max(scope.settings.placement.max_exclude_share * len(ranked), _NAMED):
        return []
    return [
        f"Faults are common here: {usual:,} critical nodes are not clearly worse than the rest. "
        "Before draining them, check that node_risk.planned_reasons covers your planned work, or "
        "raise node_risk.critical_probability."
    ]


def _summary(ranked: Sequence[Judged]) -> list[str]:
    names = {band: [n.row["node"] for n in ranked if n.row["band"] == band] for band in BANDS}
    total, unproven = count(len(ranked), "node"), len(names[UNPROVEN])
    out = []
    if down := names[OUT_OF_SERVICE]:
        out = [f"{_counted(down)} out of service{_listed(down)}."]
    if unproven and unproven + len(down) == len(ranked):
        return [f"There is too little data to judge any of the {total}.", *out]
    parts = [f"{_counted(names[CRITICAL])} critical" if names[CRITICAL] else "none is critical"]
    parts[0] += _listed(names[CRITICAL])
    if names[WATCH]:
        examples = "" if names[CRITICAL] else _listed(names[WATCH])
        parts.append(f"{_counted(names[WATCH])} worth watching{examples}")
    if unproven:
        parts.append(f"{unproven:,} {'has' if unproven == 1 else 'have'} too little data")
    listed = f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else parts[0]
    return [f"Of {total}, {listed}.", *out]


def _out_of_service(ranked: Sequence[Judged], with_reasons: bool) -> Table:
    rows = [
        node.row
        | {"state": node.machine.unusable}
        | {"out_of_service_reason": node.machine.out_reason if with_reasons else None}
        for node in ranked
        if node.machine.unusable
    ]
    columns = ("node", "out_of_service_at", "out_of_service_s", "out_of_service_reason")
    several = len({node.row["cluster"] for node in ranked}) > 1
    shown = ("cluster",) * several + (columns if with_reasons else columns[:-1])
    return Table.of("Out of service", rows, ("cluster", *columns, "state"), shown=shown)


def _counted(names: Sequence[str]) -> str:
    return f"{len(names):,} {'is' if len(names) == 1 else 'are'}"


def _listed(names: Sequence[str]) -> str:
    more = ", ..." if len(names) > _NAMED else ""
    return f" ({', '.join(names[:_NAMED])}{more})" if names else ""


def _charts(ranked: Sequence[Judged], *, has_sizes: bool) -> list[Chart]:
    charts = []
    if any(node.row["compared_jobs"] for node in ranked):
        charts += [
            Chart(
                "Failures over those expected, for the worst nodes", "interval", "nodes",
                x="failure_ratio", y="node", color="band", low="failure_ratio_low",
                high="failure_ratio_high", limit=_CHARTED, reference=1,
            ),
            Chart(
                "Observed against expected failures", "scatter", "nodes", x="expected_failures",
                y="observed_failures", color="band", reference="diagonal",
            ),
        ]  # fmt: skip
    if any(node.health.can_forecast for node in ranked):
        title = "Chance of a fault within 7 days, for the worst nodes"
        charts.append(
            Chart(title, "bar", "nodes", "fault_probability", "node", "band", limit=_CHARTED)
        )
    if has_sizes:
        charts.append(
            Chart(
                "Mean time to failure by job size", "line", "mttf", x="node_count", y="mttf_s",
                low="mttf_s_low", high="mttf_s_high", log_x=True, log_y=True,
            )
        )  # fmt: skip
    return charts
