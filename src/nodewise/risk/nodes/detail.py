"""The `node` result: one node in depth, or several side by side."""

from collections.abc import Sequence
from difflib import get_close_matches

import numpy as np

from nodewise.domain.chart import Chart
from nodewise.domain.errors import NotFoundError
from nodewise.domain.progress import Progress, silent
from nodewise.domain.result import Detail, Result, Row, Table
from nodewise.domain.selection import Selection
from nodewise.domain.units import percent
from nodewise.query.scope import Scope
from nodewise.risk.nodes import timeline
from nodewise.risk.nodes.arrays import totals
from nodewise.risk.nodes.caveats import as_of, coverage_notes, why_no_nodes
from nodewise.risk.nodes.fleet import find_fleets, moment
from nodewise.risk.nodes.health import UNPROVEN, WATCH, assess_fleet
from nodewise.risk.nodes.ranking import EXPLANATION_COLUMNS, method_notes, shown_columns
from nodewise.risk.nodes.rows import (
    LABELS,
    UNITS,
    Judged,
    absence,
    drain_lines,
    explanation,
    judged,
    reason,
    with_jobs,
)

_USERS_SHOWN = 8
_USER_COLUMNS = (
    "cluster", "node", "user_name", "observed_failures", "expected_failures", "excess_failures",
)  # fmt: skip
_HEADLINE = (
    "rank", "trend", "down_hours", "jobs", "failure_rate", "failure_ratio", "failure_ratio_low",
    "failure_ratio_high", "gpu_model", "gpus", "gpu_hours", "gpu_util", "gpu_temp_peak_c", "xids",
)  # fmt: skip
_USE = {"gpu_hours": "gpu_hours", "core_hours": "core_hours", "gpu_util": "mean_gpu_use"}
_METRICS = ("node", "rank", "gpu_model", "gpus", "gpu_hours", "gpu_util", "down_hours", "xids")
_LABELS = {"gpu_temp_peak_c": "Hottest GPU (°C)", "down_s": "Down for", "rank": "Rank (1 = worst)"}


def node(scope: Scope, names: Sequence[str], progress: Progress = silent) -> Result:
    """Returns the named nodes' health, its explanation, and their jobs and events.

    Raises:
        NotFoundError: A name is not among the nodes known at the selection's end.
    """
    names = list(dict.fromkeys(names))
    fleets = find_fleets(scope)
    _require_known(scope, names, [name for fleet in fleets for name in fleet.names])
    healths = [assess_fleet(fleet, progress) for fleet in fleets if {*names} & {*fleet.names}]
    chosen = judged(healths, Selection(node=names), with_absent=True)
    chosen.sort(key=lambda each: names.index(each.row["node"]))
    ranks = {
        (each.row["cluster"], each.row["node"]): place
        for health in healths
        for place, each in enumerate(judged([health], Selection()), 1)
    }
    counted = with_jobs(scope.refine(node=names), [each.row for each in chosen], **_USE)
    rows = [
        row
        | {"rank": ranks.get((row["cluster"], row["node"]))}
        | {"out_of_service_reason": each.machine.out_reason}
        | timeline.metrics(each, row)
        for each, row in zip(chosen, counted, strict=True)
    ]
    alone = len(chosen) == 1
    tables = _tables(scope, chosen, rows)
    figures = rows[0] if alone else {"nodes": len(chosen)}
    notes = [*method_notes(scope, chosen), *coverage_notes(healths)]
    if len(tables["contributions"]):
        notes.insert(
            0, Detail("The parts add up to the risk score. The higher it is, the likelier a fault.")
        )
    window = {"window_start_at": moment(min(h.from_s for h in healths)), "as_of_at": scope.now}
    return Result(
        f"Node {names[0]}" if alone else f"Nodes {', '.join(names)}",
        summary=[
            *(_verdict(each, named_in_full=len(healths) > 1) for each in chosen),
            *as_of(scope, healths),
        ],
        figures=figures | window,
        tables=tables,
        charts=_charts(tables, alone=alone),
        commands=drain_lines(chosen),
        notes=notes,
        headline=[
            key
            for key in _HEADLINE
            if figures.get(key) is not None
            and (key not in ("gpus", "gpu_hours") or figures["gpus"] or figures["gpu_hours"])
        ],
        brief_tables=("users", "events") if alone else ("nodes",),
        labels=LABELS | _LABELS,
        units=UNITS,
    )


def _require_known(scope: Scope, names: Sequence[str], known: Sequence[str]) -> None:
    for name in names:
        if not known:
            raise NotFoundError(f"There is no node {name!r}. {why_no_nodes(scope)}")
        if name not in known:
            nearest = get_close_matches(name, known, n=1)
            advice = f"Did you mean {nearest[0]!r}?" if nearest else "`nodewise nodes` lists them."
            raise NotFoundError(f"There is no node {name!r}. {advice}")


def _verdict(each: Judged, *, named_in_full: bool) -> str:
    row = each.row
    name = f"{row['node']} of {row['cluster']}" if named_in_full else row["node"]
    if each.machine.unusable:
        status = absence(each).removeprefix("It ").removesuffix(".")
        return f"{name} {status}. Its record: {reason(each.health, each.number)}."
    state = {WATCH: "is worth watching", UNPROVEN: "has too little data"}
    verdict = f"{name} {state.get(row['band'], 'is ' + row['band'])}: {row['reason']}."
    if row["fault_probability"] is not None and "chance" not in row["reason"]:
        verdict += f" Its chance of a fault in 7 days is {percent(row['fault_probability'])}."
    return verdict


def _tables(scope: Scope, chosen: Sequence[Judged], rows: Sequence[Row]) -> dict[str, Table]:
    alone = len(chosen) == 1
    who = () if alone else ("node",)
    parts = [part for each in chosen for part in explanation(each)]
    users = [row for each in chosen for row in _by_user(each)]
    return {
        "nodes": Table.of("Health", rows, shown=shown_columns(chosen), detail=alone),
        "metrics": Table.of("Use", rows, _METRICS, detail=alone),
        "contributions": Table.of(
            "What makes up the risk",
            parts,
            EXPLANATION_COLUMNS,
            shown=(*who, "signal", "contribution_score"),
        ),
        "users": Table.of(
            "Whose jobs failed more than expected",
            users,
            _USER_COLUMNS,
            shown=(*who, *_USER_COLUMNS[2:]),
            detail=not alone or not chosen[0].row["flagged"],
        ),
        "events": timeline.events(chosen, (*who, "started_at", "kind", "down_s", "reason")),
        "jobs": timeline.jobs(scope, chosen),
        "weeks": timeline.weeks(chosen),
    }


def _by_user(each: Judged) -> list[Row]:
    """Splits a node's excess failures among the users. The rows sum to the node's."""
    blame, names = each.health.excess.blame, each.health.extent.user_names
    here = blame.node == each.number
    if not names or not here.any():
        return []
    users, user = np.unique(blame.user[here], return_inverse=True)
    observed, expected = (
        totals(user, (blame.weight * values)[here]) for values in (blame.failed, blame.expected)
    )
    order = np.argsort(expected - observed, kind="stable")
    leading = [place for place in order[:_USERS_SHOWN].tolist() if users[place] in names]
    groups = [(names[users[place]], [place]) for place in leading]
    if rest := np.setdiff1d(order, leading).tolist():
        groups.append(("(all others)", rest))
    return [
        {
            "cluster": each.row["cluster"],
            "node": each.row["node"],
            "user_name": name,
            "observed_failures": observed[places].sum(),
            "expected_failures": expected[places].sum(),
            "excess_failures": (observed - expected)[places].sum(),
        }
        for name, places in groups
    ]


def _charts(tables: dict[str, Table], *, alone: bool) -> list[Chart]:
    charts, by_node = [], None if alone else "node"
    if len(tables["contributions"]):
        charts += [
            Chart(
                "Chance of a fault within 7 days", "line", "weeks", x="ended_at",
                y="fault_probability", color=by_node,
            ),
            Chart(
                "What makes up the risk", "bar", "contributions", x="contribution_score",
                y="signal", color=by_node, side_by_side=not alone,
            ),
        ]  # fmt: skip
    if len(tables["jobs"]) and alone:
        series = ("observed_failures", "expected_failures")
        charts += [
            Chart("Job failures each week", "line", "weeks", "ended_at", "failures", series=series),
            Chart(
                "The latest jobs", "scatter", "jobs", x="started_at", y="elapsed_s",
                color="outcome", log_y=True,
            ),
        ]  # fmt: skip
    elif len(tables["jobs"]):
        charts.append(
            Chart(
                "Failures over those expected", "interval", "nodes", x="failure_ratio", y="node",
                color="band", low="failure_ratio_low", high="failure_ratio_high", reference=1,
            )
        )  # fmt: skip
    if len(tables["events"]):
        charts.append(Chart("Events", "scatter", "events", "started_at", "node", color="kind"))
    return charts
