"""Weighs all the evidence on a cluster's nodes: flags, bands and trends."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.special import expit, gammainc, gammaincc

from nodewise.analyses.runs.suspects import current_suspects
from nodewise.domain.progress import Progress, silent
from nodewise.domain.units import DAY_S, WEEK_S
from nodewise.query.scope import Scope
from nodewise.query.summaries import stored_whole
from nodewise.risk.grouping import grouped
from nodewise.risk.nodes.arrays import Flags, Floats, totals
from nodewise.risk.nodes.excess import Blame, Excess, compare
from nodewise.risk.nodes.fleet import Fleet, find_fleets, once_for_cluster
from nodewise.risk.nodes.forecast import Forecaster, fit_forecaster
from nodewise.risk.nodes.inventory import Machine, machines
from nodewise.risk.nodes.signals import MEMORY_ERRORS, OVERHEATING, History, Signal, read_history
from nodewise.risk.nodes.trials import Extent, read_trials, start_of_trials, trials_key
from nodewise.risk.side_by_side import side_by_side

CRITICAL, WATCH, HEALTHY, UNPROVEN = "critical", "watch", "healthy", "too little data"
OUT_OF_SERVICE = "out of service"
# From the worst to the best.
BANDS = (CRITICAL, WATCH, OUT_OF_SERVICE, HEALTHY, UNPROVEN)

# One test's p-value from which a node is watched, though the fleet's size forbids a flag.
SUSPICIOUS = 0.005
_TREND_FACTOR = 1.25
_TREND_Z = 2.5


@dataclass(frozen=True)
class Health:
    """What is known of one cluster's nodes. Each array has an entry for each node."""

    fleet: Fleet
    history: History
    forecaster: Forecaster
    extent: Extent
    excess: Excess

    @cached_property
    def from_s(self) -> float:
        """The start of the window, or of the history if that is later."""
        return max(self.fleet.window_start_s, self.fleet.origin_s)

    @cached_property
    def present(self) -> Flags:
        """The nodes that exist now. One that only old jobs name has been retired."""
        fleet = self.fleet
        seen = fleet.known(fleet.now_s) | (not fleet.is_replay)
        retired = ~fleet.listed & (fleet.last_s < fleet.window_start_s) & self.excess.jobs.any()
        retired |= np.array([each.unusable == "retired" for each in self.machines], bool)
        return np.asarray(seen & ~retired)

    @cached_property
    def machines(self) -> list[Machine]:
        """What each node has, and whether it is up."""
        return machines(self.fleet, self.history.outages)

    @cached_property
    def has_events(self) -> bool:
        """Whether any node event is loaded."""
        return self.fleet.first_event_s < np.inf

    @cached_property
    def can_forecast(self) -> bool:
        """Whether the data can show a fault at all."""
        return self.has_events or bool(len(self.history.faults.node))

    @cached_property
    def contributions(self) -> Floats:
        """The parts of each node's score."""
        return self.forecaster.contributions(self.fleet.now_s)

    @cached_property
    def score(self) -> Floats:
        """The log-odds of a fault within 7 days; NaN if there is no telling."""
        return np.where(self.can_forecast, self.contributions.sum(axis=1), np.nan)

    @cached_property
    def probability(self) -> Floats:
        """The chance of a fault within 7 days; NaN if there is no telling."""
        return np.asarray(expit(self.score))

    @cached_property
    def faults(self) -> Floats:
        """The faults in the window."""
        return self.history.faults.count(self.from_s, self.fleet.now_s, len(self.fleet))

    @cached_property
    def observed_s(self) -> Floats:
        """How much of the window each node has existed for."""
        fleet = self.fleet
        first_s = np.where(fleet.known(self.from_s + WEEK_S), self.from_s, fleet.first_s)
        # Where only its first event reveals a node, it was there all along.
        first_s = np.where(fleet.first_job_s < np.inf, first_s, self.from_s)
        return np.asarray(np.maximum(fleet.now_s - first_s, 0) * self.present)

    @cached_property
    def down_s(self) -> Floats:
        """How long each node was out of service in the window."""
        return self.history.outages.seconds(self.from_s, self.fleet.now_s, len(self.fleet))

    @cached_property
    def wear(self) -> dict[Signal, Flags]:
        """The nodes whose telemetry has shown each kind of trouble in about the last week."""
        readings = {MEMORY_ERRORS: self.history.memory_errors, OVERHEATING: self.history.hot_days}
        return {
            signal: days.decayed(self.fleet.now_s + DAY_S, 7) > np.exp(-1)
            for signal, days in readings.items()
        }

    @cached_property
    def enough_jobs(self) -> Flags:
        """The nodes that ran enough job families to be judged by them."""
        return self.excess.families >= self.fleet.scope.settings.node_risk.min_families

    @cached_property
    def job_p_value(self) -> Floats:
        """The chance that a healthy node has so many job failures; 1 with too few jobs."""
        return np.where(self.enough_jobs, self.excess.p_value, 1.0)

    @cached_property
    def fault_p_value(self) -> Floats:
        """The chance that a node like the others has faults on so many days."""
        faults, nodes = self.history.faults, len(self.fleet)
        weights = faults.weights(self.fleet.now_s) * (faults.at_s >= self.from_s)
        day = grouped(faults.node, (faults.at_s // DAY_S).astype(np.int64))
        days = totals(faults.node, weights / np.maximum(totals(day, weights), 1)[day], nodes)
        exposure = np.maximum(self.observed_s, WEEK_S)
        others = np.maximum((exposure * self.present).sum() - exposure, 1)
        usual = (days.sum() - days + 1) * exposure / others
        return np.where(days > 0, gammainc(np.maximum(days, 1e-9), usual), 1.0)

    @cached_property
    def q_value(self) -> Floats:
        """The lowest false discovery rate at which each node is flagged (Benjamini-Hochberg)."""
        tested = self.present & (self.enough_jobs | self.can_forecast)
        p_value = self._p_value()[tested]
        order = np.argsort(-p_value)
        adjusted = np.empty(len(order))
        ranks = np.arange(len(order), 0, -1)
        adjusted[order] = np.minimum.accumulate(p_value[order] * len(order) / ranks)
        q_value = np.ones(len(tested))
        q_value[tested] = np.minimum(adjusted, 1)
        return q_value

    @cached_property
    def flagged(self) -> Flags:
        """The nodes that are worse than chance explains."""
        return self.q_value <= self.fleet.scope.settings.node_risk.false_discovery_rate

    @cached_property
    def run_breakers(self) -> dict[str, str]:
        """The nodes that have lately kept breaking a training run, each with the evidence."""
        found = current_suspects(self.fleet.scope)
        return {node.node: blamed.evidence("one training run") for node, blamed, _ in found}

    @cached_property
    def records(self) -> list[str]:
        """The band that each node's jobs and faults earn it, whether or not it is in service."""
        settings = self.fleet.scope.settings.node_risk
        likely = self.probability >= settings.watch_probability
        ongoing = likely | ((self.job_p_value < 0.05) & ~self.excess.subsided)
        critical = (self.flagged & ongoing) | (self.probability >= settings.critical_probability)
        watch = self.flagged | likely | (self.job_p_value < SUSPICIOUS) | self.wear[MEMORY_ERRORS]
        watch |= np.isin(self.fleet.names, list(self.run_breakers))
        cases = [critical, watch, self._proven()]
        return list(np.select(cases, [CRITICAL, WATCH, HEALTHY], UNPROVEN).tolist())

    @cached_property
    def trends(self) -> list[str | None]:
        """Whether each node's risk is rising, falling or steady; None without evidence."""
        now_s = self.fleet.now_s
        growth = self.probability / self.forecaster.probabilities(now_s - WEEK_S, model_at_s=now_s)
        change = self.excess.change_z
        rising = (growth >= _TREND_FACTOR) | (change >= _TREND_Z)
        falling = (growth <= 1 / _TREND_FACTOR) | (change <= -_TREND_Z)
        steady = self.can_forecast | self._proven()
        trends = np.select([rising, falling, steady], ["rising", "falling", "steady"], "")
        return [trend or None for trend in trends.tolist()]

    def job_loss(self, run_s: float = DAY_S) -> Floats:
        """Returns the chance that a typical job fails on each node, by itself or by a fault."""
        blame = self.excess.blame
        usual_rate = float(blame.weight @ blame.failed) / (float(blame.weight.sum()) + 1)
        no_fault = (1 - np.nan_to_num(self.probability)) ** (run_s / WEEK_S)
        # Scaling the hazard keeps the chance below 1 at any ratio.
        return np.asarray(1 - (1 - usual_rate) ** self.excess.ratio * no_fault)

    def _proven(self) -> Flags:
        """Returns the nodes with enough of a record to be called healthy."""
        settings, enough_jobs = self.fleet.scope.settings.node_risk, self.enough_jobs
        if not self.has_events or 2 * (enough_jobs & self.present).sum() >= self.present.sum():
            return enough_jobs
        return enough_jobs | (self.observed_s - self.down_s >= settings.min_days * DAY_S)

    def _p_value(self) -> Floats:
        """Either kind of evidence may convict alone, or both together (Fisher's method)."""
        jobs, faults = self.job_p_value, self.fault_p_value
        if not self.faults.any():
            return jobs
        if not self.excess.jobs.any():
            return faults
        both = gammaincc(2, -np.log(np.maximum(jobs * faults, 1e-300)))
        return np.asarray(np.minimum(3 * np.minimum(both, np.minimum(jobs, faults)), 1))


def assess(scope: Scope, progress: Progress = silent) -> list[Health]:
    """Returns the health of each selected cluster that has nodes.

    A node is judged against its whole cluster, so only the selection's window and clusters count.
    """
    return [assess_fleet(fleet, progress) for fleet in find_fleets(scope)]


def assess_fleet(fleet: Fleet, progress: Progress = silent) -> Health:
    """Returns the health of one cluster's nodes."""
    # The history is remembered, so reading it meanwhile is not wasted.
    extent, excess = comparison(fleet, progress, lambda: fit_forecaster(read_history(fleet)))
    history = read_history(fleet)
    return Health(fleet, history, fit_forecaster(history), extent, excess)


def comparison(
    fleet: Fleet, progress: Progress, meanwhile: Callable[[], object]
) -> tuple[Extent, Excess]:
    """Returns how the jobs fared on each node. `meanwhile` runs only while that is worked out."""
    stored = partial(_stored_comparison, fleet, progress, meanwhile)
    return once_for_cluster(fleet.scope, "excess", stored, since=True)


def _stored_comparison(
    fleet: Fleet, progress: Progress, meanwhile: Callable[[], object]
) -> tuple[Extent, Excess]:
    """A large site's takes seconds, so it is saved: as one row, with a list for each array."""
    engine, from_s = fleet.scope.engine, start_of_trials(fleet)

    def as_row() -> pa.Table:
        make_trials = read_trials(fleet, progress, from_s)

        def judge() -> tuple[Extent, Excess]:
            trials = make_trials()
            return trials.extent, compare(trials, len(fleet))

        compared, _ = side_by_side(fleet.scope, judge, meanwhile)
        extent, excess = compared
        arrays = {name: array for name, array in vars(excess).items() if name != "blame"}
        arrays |= {f"blame_{name}": array for name, array in vars(excess.blame).items()}
        lists = {name: pa.ListArray.from_arrays([0, len(it)], it) for name, it in arrays.items()}
        users = {"users": [list(extent.user_names)], "names": [list(extent.user_names.values())]}
        return pa.table({**lists, **users, "cut": [extent.cut]})

    row = stored_whole(engine, "node-excess", trials_key(fleet, from_s), as_row)

    def arrays_of(kind: Any, prefix: str = "") -> dict[str, Any]:
        names = (field.name for field in fields(kind) if field.name != "blame")
        return {name: np.asarray(row[prefix + name][0].values) for name in names}

    user_names = dict(zip(row["users"][0].as_py(), row["names"][0].as_py(), strict=True))
    excess = Excess(**arrays_of(Excess), blame=Blame(**arrays_of(Blame, "blame_")))
    return Extent(from_s, user_names, row["cut"][0].as_py()), excess
