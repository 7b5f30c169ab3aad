"""Runs the model through history as it would have run in operation.

The model is refitted when the number of submissions reaches set marks, on outcomes that had ended
before that submission. No mark depends on how much history follows it.
"""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from nodewise.domain.engine import Engine
from nodewise.domain.progress import Progress
from nodewise.domain.settings.job_risk import JobRisk
from nodewise.risk.evidence import Array
from nodewise.risk.jobs.features import BASELINES, input_columns, with_history
from nodewise.risk.jobs.logistic import linear, sigmoid
from nodewise.risk.jobs.predictor import (
    BLEND_PARTS,
    NAMES,
    WHOLE_BURST,
    Examples,
    Predictor,
    fit_blend,
    matrix,
    search,
)
from nodewise.risk.jobs.trees import DEFAULT_PARAMETERS

_FEWEST_BETWEEN_FITS = 100
_BLEND_JOBS = 20_000
# The first blend learns from the predictions of these fits before the test period.
_WARM_UP_FITS, _MOST_WARM_UP_JOBS = 3, 20_000
# Features are built this many training samples back, as bursts and cancelled jobs are left out.
_LOOK_BACK = 8
_EXPLAINED_PER_FIT = 200
THINNED = f"n % CAST(ceil(burst / {WHOLE_BURST}.0) AS BIGINT) = 0"


@dataclass(frozen=True)
class Plan:
    """How much work a replay does.

    Attributes:
        settings: The site's settings, or cheaper ones.
        threads: The most threads for a fit.
        explains: Whether to gather SHAP values.
    """

    settings: JobRisk
    threads: int = 1
    explains: bool = True


class Replay:
    """The predictions of a test period, and the state of the model at its end.

    Attributes:
        inputs: The name of a relation with the labelled jobs' features.
        parameters: The hyperparameters in use.
        blend: The blend in use.
        fits: How often the model was fitted in the test period.
        numbers: Each test job's `n`, ascending.
        probabilities: What the model said of each.
        baselines: What each of `BASELINES` said of each, in columns.
        explained: SHAP values for a sample of them.
    """

    def __init__(
        self, engine: Engine, jobs: str, first: int, plan: Plan, progress: Progress
    ) -> None:
        """Replays `jobs`, a relation from `history.numbered`, and tests from number `first` on."""
        self._engine, self._jobs, self._plan = engine, jobs, plan
        reach = first - _MOST_WARM_UP_JOBS - _LOOK_BACK * plan.settings.training_jobs
        wanted = f"label IS NOT NULL AND (n >= {first} OR (n >= {reach} AND {THINNED}))"
        self.inputs = engine.keep(f"""
            SELECT n, submit_s, end_s, label, {THINNED} AS sampled, {input_columns()}
            FROM {with_history(engine, jobs, wanted, progress)} j ORDER BY n""")
        self._last: int = engine.value(f"SELECT count(*) FROM {jobs}")
        self.parameters, self.blend, self.fits = DEFAULT_PARAMETERS, Predictor().blend, 0
        # A row for each job predicted so far: its end, label and burst, then the blend's parts.
        self._record = np.empty((0, 3 + len(BLEND_PARTS)))
        self._warm_up(first)
        self.numbers, self.probabilities, self.baselines, self.explained = (
            np.concatenate(column) for column in zip(*self._test(first, progress), strict=True)
        )

    def examples(self, before_s: float | None = None) -> Examples:
        """Returns the latest outcomes that ended before a moment, or else of all that are known."""
        ended = "TRUE" if before_s is None else f"end_s < {before_s}"
        return Examples.of(
            self._engine.table(f"""
                SELECT * FROM {self.inputs} WHERE n IN (
                    SELECT n FROM {self.inputs} WHERE sampled AND {ended}
                    ORDER BY coalesce(end_s, submit_s) DESC, n DESC
                    LIMIT {self._plan.settings.training_jobs})
                ORDER BY n""")
        )

    def final(self, examples: Examples) -> Predictor:
        """Returns the model for jobs yet to come."""
        return replace(self._fit(examples), blend=self._blend(None))

    def _warm_up(self, first: int) -> None:
        start = max(first - min(first // 2, _MOST_WARM_UP_JOBS), 1)
        marks = np.linspace(start, first, _WARM_UP_FITS + 1).astype(int).tolist()
        for low, high in itertools.pairwise(sorted(set(marks))):
            rows = self._rows(low, high)
            if rows.num_rows:
                predictor = self._fit(self.examples(self._moment(low)))
                self._remember(rows, predictor.parts(matrix(rows)))

    def _test(self, first: int, progress: Progress) -> list[tuple[Array, Array, Array, Array]]:
        settings = self._plan.settings
        nothing = np.empty(0, int), np.empty(0), np.empty((0, len(BASELINES)), np.float32)
        blocks: list[tuple[Array, Array, Array, Array]] = [(*nothing, np.empty((0, len(NAMES))))]
        low, searched_at = first, 0
        while low <= self._last:
            progress("Replaying the model", (low - first) / (self._last + 1 - first))
            high = low + max(math.ceil(low * settings.refit_growth_share), _FEWEST_BETWEEN_FITS)
            examples = self.examples(self._moment(low))
            if low >= 2 * searched_at:
                self.parameters, searched_at = search(examples, settings.trials, settings.seed), low
            if (rows := self._rows(low, high)).num_rows:
                blocks.append(self._predict(self._fit(examples), rows, low, high))
                self.fits += 1
            low = high
        return blocks

    def _predict(
        self, predictor: Predictor, rows: pa.Table, low: int, high: int
    ) -> tuple[Array, Array, Array, Array]:
        inputs, numbers = matrix(rows), rows["n"].to_numpy()
        parts = predictor.parts(inputs, self._plan.threads)
        self.blend = self._blend(self._moment(low))
        self._remember(rows, parts)
        explained = np.empty((0, len(NAMES)))
        if self._plan.explains:
            sample = inputs[:: math.ceil((high - low) / _EXPLAINED_PER_FIT)]
            explained = replace(predictor, blend=self.blend).contributions(sample)[:, :-1]
        return numbers, sigmoid(linear(parts, self.blend)), matrix(rows, BASELINES), explained

    def _fit(self, examples: Examples) -> Predictor:
        plan = self._plan
        return Predictor.fit(examples, self.parameters, plan.settings.seed, plan.threads)

    def _remember(self, rows: pa.Table, parts: Array) -> None:
        facts = [rows[name].to_numpy().astype(float) for name in ("end_s", "label", "burst")]
        kept = rows["sampled"].to_numpy(zero_copy_only=False)
        self._record = np.vstack([self._record, np.column_stack([*facts, parts])[kept]])

    def _blend(self, before_s: int | None) -> Array:
        ends = self._record[:, 0]
        known = np.arange(len(ends))
        if before_s is not None:
            known = known[ends < before_s]
            known = known[np.argsort(ends[known], kind="stable")]
        latest = self._record[known[-_BLEND_JOBS:]]
        return fit_blend(latest[:, 3:], latest[:, 1], latest[:, 2])

    def _rows(self, low: int, high: int) -> pa.Table:
        return self._engine.table(
            f"SELECT * FROM {self.inputs} WHERE n >= {low} AND n < {high} ORDER BY n"
        )

    def _moment(self, number: int) -> int:
        return int(self._engine.value(f"SELECT submit_s FROM {self._jobs} WHERE n = {number}"))
