"""Ranks nodes on the past, and judges the ranking by the jobs that ran afterwards."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial

import numpy as np
from scipy.special import betaincinv

from nodewise.domain.chart import Chart
from nodewise.domain.progress import Progress, silent
from nodewise.domain.result import Detail, Result, Row, Table
from nodewise.domain.sql import literal
from nodewise.domain.units import count, percent
from nodewise.query.scope import Scope
from nodewise.query.summaries import stored_whole
from nodewise.risk.evidence import bootstrap
from nodewise.risk.nodes.arrays import Floats
from nodewise.risk.nodes.backtest import NO_USE, TEST_SHARE, UNTESTED, USEFUL, Backtest, against
from nodewise.risk.nodes.caveats import why_no_nodes
from nodewise.risk.nodes.fleet import Fleet, find_fleet, find_fleets, moment
from nodewise.risk.nodes.health import assess_fleet, comparison
from nodewise.risk.nodes.rows import LABELS, judged
from nodewise.risk.nodes.trials import finished_jobs
from nodewise.risk.placement.avoid import nodes_to_avoid

_TITLE = "Backtest of placement"
# A node's failure rate needs this many jobs, before and after, to mean anything.
_FEWEST_JOBS = 5
_FEWEST_NODES = 5
_BEST_SHARE = 0.25
_COLUMNS = (
    "cluster", "node", "as_of", "band", "job_loss_probability", "past_failure_rate", "later_jobs",
    "later_failure_rate", "later_failure_ratio", "later_observed_failures",
    "later_expected_failures", "avoided",
)  # fmt: skip
_METHODS = {"job_loss_probability": "nodewise", "past_failure_rate": "past failure rate"}


def backtest_placement(
    scope: Scope, test_from: datetime | str | None, progress: Progress = silent
) -> Backtest:
    """Compares the ranking that `place` gave at a moment with what happened on the nodes later."""
    fleets = find_fleets(scope)
    start = None if test_from is None else scope.time(test_from)
    rows = [row for fleet in fleets for row in _before_and_after(scope, fleet, start, progress)]
    predictions = Table.of("Predictions", rows, _COLUMNS)
    if len(rows) < _FEWEST_NODES:
        advice = (
            f"Too little data: fewer than {_FEWEST_NODES} nodes ran {_FEWEST_JOBS} finished jobs "
            "both before and after the split. Move --from, or load more jobs with their nodes."
        )
        summary = [advice if fleets else why_no_nodes(scope)]
        figures = {"verdict": UNTESTED, "nodes": len(rows)}
        return Backtest(Result(_TITLE, summary, figures), predictions)
    return Backtest(_judge(rows, scope.settings.placement.max_exclude_share), predictions)


def _before_and_after(
    scope: Scope, fleet: Fleet, start: datetime | None, progress: Progress
) -> list[Row]:
    since = fleet.scope.window[0]
    if start is None:
        query = f"""
            SELECT percentile_cont({1 - TEST_SHARE}) WITHIN GROUP (ORDER BY at_s) AS at_s
            FROM {finished_jobs(fleet)} j
            WHERE at_s >= {literal(since.timestamp() if since else -1e18)}"""
        find = partial(scope.engine.table, query)
        split_s = stored_whole(scope.engine, "placement-split", query, find)["at_s"][0].as_py()
        start = None if split_s is None else moment(split_s)
    if start is None or start.timestamp() >= fleet.now_s or (since and start <= since):
        return []
    past = find_fleet(fleet.scope.refine(until=start))
    if not len(past):
        return []
    future = find_fleet(fleet.scope.refine(since=start))
    health = cache(lambda: assess_fleet(past, progress))
    _, later = comparison(future, progress, meanwhile=health)
    numbers = {name: number for number, name in enumerate(future.names)}
    rows, ranked = [], judged([health()], scope.selection)
    avoided = nodes_to_avoid([node for node in ranked if node.row["in_service"]])
    for node in ranked:
        number = numbers[node.row["node"]]
        if min(node.row["compared_jobs"], later.jobs[number]) >= _FEWEST_JOBS:
            after = {
                "as_of": start,
                "avoided": node.row["node"] in avoided,
                "past_failure_rate": node.row["compared_failure_rate"],
                "later_jobs": int(later.jobs[number]),
                "later_failure_rate": later.failed_jobs[number] / later.jobs[number],
                "later_failure_ratio": later.ratio[number],
                "later_observed_failures": later.observed[number],
                "later_expected_failures": later.expected[number],
            }
            rows.append(node.row | after)
    return rows


@dataclass(frozen=True)
class _Outcomes:
    """What happened later on each node. Each method takes weights, for resampling the nodes."""

    jobs: Floats
    rate: Floats
    observed: Floats
    expected: Floats

    def rate_on(self, taken: Floats) -> float | None:
        total = taken @ self.jobs
        return float(taken @ (self.jobs * self.rate) / total) if total else None

    def ratio_on(self, taken: Floats) -> float | None:
        total = taken @ self.expected
        return float(taken @ self.observed / total) if total else None

    def contrast(self, taken: Floats) -> list[float | None]:
        """Returns these nodes' ratio over that of the others, and its exact 95% interval."""
        here, there = taken @ self.observed, (1 - taken) @ self.observed
        expected, elsewhere = taken @ self.expected, (1 - taken) @ self.expected
        if not expected or not elsewhere or not here + there:
            return [None] * 3
        low = betaincinv(here, there + 1, 0.025) if here else 0.0
        high = betaincinv(here + 1, there, 0.975) if there else 1.0
        return [
            float(share / (1 - share) * elsewhere / expected) if share < 1 else None
            for share in (here / (here + there), low, high)
        ]


class _Order:
    """The nodes by a score, sorted once for all the resamples."""

    def __init__(self, score: Floats) -> None:
        self.score = score
        _, self._level, self._sizes = np.unique(score, return_inverse=True, return_counts=True)

    def ranks(self) -> Floats:
        """Returns each node's rank from 1. Ties share their mean."""
        return np.asarray((np.cumsum(self._sizes) - (self._sizes - 1) / 2)[self._level])

    def lowest(self, share: float, weights: Floats) -> Floats:
        """Returns the weight of each node within the lowest-scoring share. Ties share evenly."""
        sizes = np.bincount(self._level, weights)
        room = share * weights.sum() - (np.cumsum(sizes) - sizes)
        return np.asarray(weights * np.clip(room / np.maximum(sizes, 1e-12), 0, 1)[self._level])


def _correlation(first: Floats, second: Floats, weights: Floats) -> float | None:
    (spread_1, together), (_, spread_2) = np.cov(first, second, aweights=weights, bias=True)
    varied = min(spread_1, spread_2) > 1e-18
    return float(together / np.sqrt(spread_1 * spread_2)) if varied else None


def _lift(
    measure: Callable[[Floats], float | None], order: _Order, rival: _Order, weights: Floats
) -> float | None:
    """Returns the share of failures that choosing by `order` spares, against `rival`."""
    ours, theirs = (measure(each.lowest(_BEST_SHARE, weights)) for each in (order, rival))
    return 1 - ours / theirs if ours is not None and theirs else None


def _judge(rows: list[Row], excluded_share: float) -> Result:
    def column(key: str) -> Floats:
        return np.array([row[key] for row in rows], dtype=np.float64)

    later = _Outcomes(
        *map(column, ("later_jobs", "later_failure_rate")),
        *map(column, ("later_observed_failures", "later_expected_failures")),
    )
    orders = {title: _Order(column(key)) for key, title in _METHODS.items()}
    orders["random choice"] = _Order(np.zeros(len(rows)))
    ours, past, random = orders.values()
    every, ratio = np.ones(len(rows)), column("later_failure_ratio")
    statistics = {
        "correlation": partial(_correlation, ours.score, later.rate),
        "past_rate_correlation": partial(_correlation, past.score, later.rate),
        "lift_over_random_share": partial(_lift, later.rate_on, ours, random),
        "lift_over_past_rate_share": partial(_lift, later.rate_on, ours, past),
        "adjusted_lift_over_random_share": partial(_lift, later.ratio_on, ours, random),
        "adjusted_lift_over_past_rate_share": partial(_lift, later.ratio_on, ours, past),
    }
    figures: Row = {"nodes": len(rows), "later_jobs": int(later.jobs.sum())}
    figures["test_from_at"] = min(row["as_of"] for row in rows)
    for key, (low, high) in bootstrap(statistics, np.arange(len(rows)), draws=500).items():
        figures |= {key: statistics[key](every), f"{key}_low": low, f"{key}_high": high}
    figures["avoided_nodes"] = int(column("avoided").sum())
    keys = (f"avoided_failure_ratio{end}" for end in _ENDS)
    figures |= zip(keys, later.contrast(column("avoided")), strict=True)
    verdict, summary = _verdict(figures)
    methods = [
        {
            "method": title,
            "correlation": _correlation(order.score, later.rate, every),
            "rank_correlation": _correlation(order.ranks(), _Order(later.rate).ranks(), every),
            "adjusted_correlation": _correlation(order.score, ratio, every),
            "best_failure_rate": later.rate_on(order.lowest(_BEST_SHARE, every)),
            "kept_failure_rate": later.rate_on(order.lowest(1 - excluded_share, every)),
            "best_failure_ratio": later.ratio_on(order.lowest(_BEST_SHARE, every)),
            "kept_failure_ratio": later.ratio_on(order.lowest(1 - excluded_share, every)),
        }
        for title, order in orders.items()
    ]
    methods[-1] |= dict.fromkeys(("correlation", "rank_correlation", "adjusted_correlation"), 0.0)
    lifts = [
        {"against": rival, "measure": measure}
        | {f"lift_share{end}": figures[f"{prefix}lift_over_{key}_share{end}"] for end in _ENDS}
        for prefix, measure in (("", "failure rate"), ("adjusted_", "failures over expected"))
        for key, rival in (("random", "random choice"), ("past_rate", "past failure rate"))
    ]
    return Result(
        _TITLE,
        summary=summary,
        figures={"verdict": verdict} | figures,
        tables={
            "methods": Table.of("Later jobs, by how the nodes were chosen", methods),
            "lifts": Table.of("Failures spared by choosing the best quarter of the nodes", lifts),
            "nodes": Table.of("Each node, before and after", rows, _COLUMNS, detail=True),
        },
        charts=_CHARTS,
        notes=_notes(excluded_share),
        labels=LABELS | _LABELS,
    )


def _verdict(figures: Row) -> tuple[str, list[str]]:
    """Returns the verdict, and the sentences that give it."""
    ratio, low, high = (figures[f"avoided_failure_ratio{end}"] for end in _ENDS)
    if not figures["avoided_nodes"]:
        return UNTESTED, [
            f"The data could not tell these {count(figures['nodes'], 'node')} apart, so `place` "
            "would have avoided none, and there is no advice to test. The figures below may show "
            "only whose jobs ran where."
        ]
    there = f"the {count(figures['avoided_nodes'], 'node')} that `place` would have avoided"
    if low is None:
        return UNTESTED, [f"Too few later jobs failed to say whether {there} were any worse."]
    found = "were the only ones to fail"
    if ratio is not None:
        found = f"failed {ratio:.1f} times as often as like jobs elsewhere"
        found += f" ({low:.1f} to {high:.1f})"
    lead = "Avoiding nodes pays here" if low > 1 else "Avoiding nodes has no clear gain here"
    chance, past = (
        against(*(figures[f"adjusted_lift_over_{rival}_share{end}"] for end in _ENDS[1:]))
        for rival in ("random", "past_rate")
    )
    return USEFUL if low > 1 else NO_USE, [
        f"{lead}: later jobs on {there} {found}.",
        f"Choosing the best quarter of the nodes {chance} choosing at random. It {past} choosing "
        "by past failure rate.",
    ]


def _notes(excluded_share: float) -> list[str]:
    return [
        "Users keep to their nodes, so a raw rate predicts itself without saying where a given job "
        "is safer. The adjusted figures and the ratios compare failures with those expected of "
        "the same jobs elsewhere.",
        Detail(
            f"Kept nodes are those left after excluding the worst {percent(excluded_share)}. "
            f"Intervals (95%) come from resampling the nodes that ran {_FEWEST_JOBS} jobs or more "
            "on each side of the split."
        ),
        "Jobs are counted where they really ran: this observes, and does not move any job.",
    ]


_ENDS = ("", "_low", "_high")
_LABELS = {
    "best_failure_rate": "Failed on the best",
    "kept_failure_rate": "Failed on the kept",
    "best_failure_ratio": "Ratio on the best",
    "kept_failure_ratio": "Ratio on the kept",
    "lift_share": "Lift",
    "avoided_failure_ratio": "Failures on avoided nodes, over the others",
    "lift_share_low": "From",
    "lift_share_high": "To",
}
_CHARTS = (
    Chart("Later failures on the best quarter", "bar", "methods", "best_failure_rate", "method"),
    Chart(
        "Risk then, and failures over expected later", "scatter", "nodes",
        x="job_loss_probability", y="later_failure_ratio", color="band", log_x=True, reference=1,
    ),
)  # fmt: skip
