"""Replays the fault forecast week by week, beside two counts of past faults."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import numpy as np
import pyarrow as pa
from scipy.special import betaincinv

from nodewise.analyses.schedulers import how_to_get
from nodewise.domain.chart import Chart
from nodewise.domain.result import Detail, Result, Row, Table
from nodewise.domain.units import WEEK_S, count, percent
from nodewise.query.scope import Scope
from nodewise.risk.evidence import Ranking, bootstrap, brier, captured_share
from nodewise.risk.grouping import grouped
from nodewise.risk.nodes.arrays import Floats, floats, ints, totals
from nodewise.risk.nodes.caveats import why_no_nodes
from nodewise.risk.nodes.fleet import Fleet, find_fleets, moment
from nodewise.risk.nodes.forecast import fit_forecaster
from nodewise.risk.nodes.inventory import machines, selected
from nodewise.risk.nodes.signals import read_history

TEST_SHARE = 0.3
_TITLE = "Backtest of the fault forecast"
_METHODS = {"probability": "forecast", "decayed": "decaying count", "counted": "count of faults"}
_CALIBRATION_EDGES = (0.01, 0.02, 0.04, 0.08, 0.16, 0.32)
_FEW_FAULTS = 30
_DRAWS = 500
USEFUL, NO_USE, UNTESTED = "useful", "no better than chance", "too little data"
_UNTESTED = {"verdict": UNTESTED, "predictions": 0}
_COLUMNS = pa.schema(
    [
        ("node", pa.string()),
        ("as_of", pa.timestamp("us", "UTC")),
        ("probability", pa.float64()),
        ("cluster", pa.string()),
        ("unit", pa.int64()),
        ("decayed", pa.float64()),
        ("counted", pa.float64()),
        ("base_rate", pa.float64()),
        ("struck", pa.float64()),
    ]
)


@dataclass(frozen=True)
class Backtest:
    """A backtest's result, and each prediction behind it."""

    result: Result
    predictions: Table


def backtest_nodes(scope: Scope, test_from: datetime | str | None) -> Backtest:
    """Forecasts each node every 7 days, from what was known before, and scores the whole weeks."""
    fleets = find_fleets(scope)
    start_s = None if test_from is None else scope.time(test_from).timestamp()
    weeks, numbered = [_COLUMNS.empty_table()], 0
    for fleet in fleets:
        weeks += _replay(fleet, start_s, scope, numbered)
        numbered += len(fleet)
    data = pa.concat_tables(weeks)
    columns = ["node", "as_of", "probability", *["cluster"] * (len(fleets) > 1)]
    predictions = Table("Predictions", data.select(columns))
    data = data.filter(data["struck"].is_valid())
    if not fleets:
        return Backtest(Result(_TITLE, [why_no_nodes(scope)], _UNTESTED), predictions)
    if not len(data):
        advice = (
            "The selected nodes have no whole week to test on. Choose an earlier --from, or load "
            f"a longer history of faults from {how_to_get(scope, 'node_events')}."
        )
        return Backtest(Result(_TITLE, [advice], _UNTESTED), predictions)
    return Backtest(_judge(data, fleets), predictions)


def _replay(fleet: Fleet, start_s: float | None, scope: Scope, numbered: int) -> list[pa.Table]:
    history, nodes = read_history(fleet), len(fleet)
    if fleet.first_event_s == np.inf and not len(history.faults.node):
        return []
    if start_s is None:
        start_s = float(int(fleet.now_s - TEST_SHARE * (fleet.now_s - fleet.origin_s)))
    forecaster, names = fit_forecaster(history), np.array(fleet.names, dtype=object)
    wanted = selected(fleet, machines(fleet, history.outages), scope.selection)
    weeks, struck_before, weeks_before = [], 0.0, 0.0
    first = -int(max(start_s - fleet.origin_s, 0) // WEEK_S)
    skipped = int(max(fleet.origin_s - start_s, 0) // WEEK_S)
    whole_weeks = int((fleet.now_s - start_s) // WEEK_S)
    for week in range(first + skipped, whole_weeks + 1):
        at_s = start_s + week * WEEK_S
        kept = fleet.known(at_s) & wanted
        struck = history.faults.struck(at_s, at_s + WEEK_S, nodes)[kept]
        if week >= 0:
            columns = [
                names[kept],
                [moment(at_s)] * len(struck),
                forecaster.probabilities(at_s)[kept],
                [fleet.cluster] * len(struck),
                numbered + np.flatnonzero(kept),
                history.decayed_faults(at_s, 30)[kept],
                history.faults.count(-np.inf, at_s, nodes)[kept],
                np.full(len(struck), (struck_before + 0.5) / (weeks_before + 25)),
                struck.astype(np.float64) if week < whole_weeks else pa.nulls(len(struck)),
            ]
            weeks.append(pa.table(columns, schema=_COLUMNS))
        struck_before, weeks_before = struck_before + struck.sum(), weeks_before + len(struck)
    return weeks


def _judge(data: pa.Table, fleets: Sequence[Fleet]) -> Result:
    struck, chance = floats(data, "struck"), floats(data, "probability")
    methods, gain = _methods(data)
    model, baseline = methods[0], methods[1]
    weeks = _weeks(data)
    figures: Row = {
        "predictions": len(data),
        "nodes": len(np.unique(ints(data, "unit"))),
        "weeks": len(weeks),
        "faulty_node_weeks": int(struck.sum()),
        **{key: model[key] for key in ("roc_auc", "roc_auc_low", "roc_auc_high", "pr_auc")},
        "baseline_roc_auc": baseline["roc_auc"],
        **gain,
        "predicted_rate": chance.mean(),
        "observed_rate": struck.mean(),
        "brier_score": brier(struck, chance),
        "base_rate_brier_score": brier(struck, floats(data, "base_rate")),
        "test_from_at": weeks[0]["as_of_at"],
    }
    notes: list[str] = [
        Detail(
            "Each forecast uses only what was known at the start of its week. Intervals (95%) come "
            "from resampling nodes. The decaying count weights a fault by exp(-age / 30 days)."
        )
    ]
    if any(not fleet.listed.any() and fleet.first_job_s == np.inf for fleet in fleets):
        source = fleets[0].scheduler.how_to_get("nodes")
        notes.append(f"A node is known only from its first event on. Load {source}.")
    verdict, summary = _verdict(figures, model["top_tenth_share"])
    return Result(
        _TITLE,
        summary=summary,
        figures={"verdict": verdict} | figures,
        tables={
            "methods": Table.of("The forecast and its baselines", methods),
            "calibration": Table.of("Calibration", _calibration(struck, chance)),
            "weeks": Table.of("Week by week", weeks, detail=True),
        },
        charts=_CHARTS,
        notes=notes,
        labels=_LABELS,
    )


def _methods(data: pa.Table) -> tuple[list[Row], Row]:
    """Returns each method's scores, and the forecast's gain over the decaying count."""
    struck = floats(data, "struck")
    rankings = {name: Ranking(struck, floats(data, name)) for name in _METHODS}
    gain = partial(rankings["probability"].gain_over, rankings["decayed"])
    statistics = {name: ranking.roc_auc for name, ranking in rankings.items()}
    intervals = bootstrap({**statistics, "gain": gain}, ints(data, "unit"), draws=_DRAWS)
    rows = [
        {
            "method": title,
            "roc_auc": rankings[name].roc_auc(),
            "roc_auc_low": intervals[name][0],
            "roc_auc_high": intervals[name][1],
            "pr_auc": rankings[name].pr_auc(),
            "top_tenth_share": captured_share(floats(data, name), struck),
        }
        for name, title in _METHODS.items()
    ]
    keys = ("gain_roc_auc", "gain_roc_auc_low", "gain_roc_auc_high")
    return rows, dict(zip(keys, (gain(), *intervals["gain"]), strict=True))


def _calibration(struck: Floats, chance: Floats) -> list[Row]:
    band = grouped(np.digitize(chance, _CALIBRATION_EDGES))
    sizes, hits, predicted = np.bincount(band), totals(band, struck), totals(band, chance)
    return [
        {
            "predicted_rate": total / size,
            "observed_rate": hit / size,
            "observed_rate_low": betaincinv(hit + 0.5, size - hit + 0.5, 0.025) if hit else 0.0,
            "observed_rate_high": betaincinv(hit + 0.5, size - hit + 0.5, 0.975),
            "node_weeks": size,
        }
        for size, hit, total in zip(sizes, hits, predicted, strict=True)
    ]


def _weeks(data: pa.Table) -> list[Row]:
    sums = data.group_by("as_of").aggregate([("probability", "sum"), ("struck", "sum")])
    return [
        {
            "as_of_at": row["as_of"],
            "predicted_faulty_nodes": row["probability_sum"],
            "observed_faulty_nodes": int(row["struck_sum"]),
        }
        for row in sums.sort_by("as_of").to_pylist()
    ]


def against(low: float | None, high: float | None) -> str:
    """Returns how a method stands to a rival, by the interval of its gain over that."""
    if low is not None and low > 0:
        return "beats"
    return "is worse than" if high is not None and high < 0 else "is not clearly better than"


def _verdict(figures: Row, caught_share: float) -> tuple[str, list[str]]:
    """Returns the verdict, and the sentences that give it."""
    faults = count(figures["faulty_node_weeks"], "fault")
    tested = f"{count(figures['weeks'], 'week')} on {count(figures['nodes'], 'node')}"
    if figures["faulty_node_weeks"] < _FEW_FAULTS or figures["roc_auc_low"] is None:
        return UNTESTED, [
            f"It is too early to say whether the fault forecast works here: {tested} had {faults} "
            f"to predict, and a verdict takes {_FEW_FAULTS} on several nodes. Try an earlier "
            "--from, or load a longer history."
        ]
    verdict = USEFUL if figures["roc_auc_low"] > 0.5 else NO_USE
    lead = (
        "The fault forecast can be trusted to pick out risky nodes here"
        if verdict == USEFUL
        else "Do not rely on the fault forecast here, as it did not clearly do better than chance"
    )
    standing = against(figures["gain_roc_auc_low"], figures["gain_roc_auc_high"])
    return verdict, [
        f"{lead}: the tenth that it called riskiest had {percent(round(caught_share, 2))} of the "
        f"{faults} in {tested}. It {standing} counting each node's recent faults.",
        f"It expected {percent(figures['predicted_rate'])} of the nodes to have a fault each week, "
        f"and {percent(figures['observed_rate'])} did.",
    ]


_LABELS = {
    "roc_auc_low": "From",
    "roc_auc_high": "To",
    "observed_rate_low": "From",
    "observed_rate_high": "To",
    "top_tenth_share": "Faults in the riskiest 10%",
    "as_of_at": "Week from",
}
_CHARTS = (
    Chart(
        "How well each method ranks", "interval", "methods", x="roc_auc", y="method",
        low="roc_auc_low", high="roc_auc_high", reference=0.5,
    ),
    Chart(
        "Calibration", "scatter", "calibration", x="predicted_rate", y="observed_rate",
        low="observed_rate_low", high="observed_rate_high", reference="diagonal",
    ),
    Chart(
        "Nodes with a fault each week", "line", "weeks", x="as_of_at", y="faulty_nodes",
        series=("observed_faulty_nodes", "predicted_faulty_nodes"),
    ),
)  # fmt: skip
