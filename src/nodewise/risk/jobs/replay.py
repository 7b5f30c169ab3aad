"""Runs the model through history as it would have run in operation.

The model is refitted when the number of submissions reaches set marks, on outcomes that had ended
before that submission. No mark depends on how much history follows it.
"""

import itertools
import math
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from nodewise.domain.progress import Progress
from nodewise.domain.settings.job_risk import JobRisk
from nodewise.query.engine import Engine
from nodewise.risk.evidence import Array
from nodewise.risk.grouping import order_by
from nodewise.risk.jobs.earlier_jobs import with_history
from nodewise.risk.jobs.features import BASELINES, inputs_of
from nodewise.risk.jobs.history import Facts, as_facts
from nodewise.risk.jobs.losses import failed_run_s
from nodewise.risk.jobs.predictor import (
    BLEND_PARTS,
    NAMES,
    STAND_INS,
    WHOLE_BURST,
    Examples,
    Predictor,
    better_lately,
    fit_blend,
    is_short,
    search,
    short_probability,
)
from nodewise.risk.jobs.trees import DEFAULT_PARAMETERS, Parameters
from nodewise.risk.logistic import linear

_FEWEST_BETWEEN_FITS = 100
_BLEND_JOBS = 20_000
# The model is compared with the simple rules on the last tenth of the history, within these bounds.
_LATELY_JOBS = (3000, 50_000)
# The first blend learns from the predictions of these fits before the test period.
_WARM_UP_FITS, _MOST_WARM_UP_JOBS = 3, 20_000
# Features are built this many training samples back, as bursts and cancelled jobs are left out.
_LOOK_BACK = 8
_EXPLAINED_PER_FIT = 200
_MOST_FITS_AT_ONCE = 4
_THINNED = f"n % CAST(ceil(burst / {WHOLE_BURST}.0) AS BIGINT) = 0"
# Of more jobs than this between two fits, the blend learns from an even sample.
_ROWS_AT_ONCE = 200_000
_PRIME, _STEP = 1_000_003, 618_035


def is_sampled(facts: Facts) -> Array:
    """Returns which jobs the thinning of long bursts keeps."""
    return np.asarray(facts["n"] % np.ceil(facts["burst"] / WHOLE_BURST) == 0)


def even_sample(share: float) -> str:
    """Returns a condition on `n` that takes this share of the jobs, whatever their bursts."""
    if share >= 1:
        return "TRUE"
    return f"(n % {_PRIME} * {_STEP} % {_PRIME} < {math.ceil(share * _PRIME)})"


@dataclass(frozen=True)
class Plan:
    """How much work a replay does: by the site's settings or cheaper ones, and with SHAP or not."""

    settings: JobRisk
    threads: int = 1
    explains: bool = True


@dataclass(frozen=True)
class _Stretch:
    """The labelled jobs from number `low` to before `high`, which one fit predicts."""

    low: int
    high: int
    moment_s: int
    facts: Facts


class _Record:
    """Predictions made so far, a row each, of which the latest to be settled count."""

    def __init__(self, most: int, width: int) -> None:
        self._most, self._rows = most, np.empty((0, 1 + width))

    def add(self, end_s: Array, *columns: Array, kept: Array) -> None:
        self._rows = np.vstack([self._rows, np.column_stack([end_s, *columns])[kept]])

    def settled(self, before_s: int | None) -> Array:
        """Returns those rows as of a moment, or of all, and forgets what is too old for either."""
        ends = self._rows[:, 0]
        latest = last = np.arange(len(ends))[-self._most :]
        needed = np.ones(len(ends), bool)
        if before_s is not None:
            known = np.flatnonzero(ends < before_s)
            latest = known[np.argsort(ends[known], kind="stable")][-self._most :]
            needed = ends >= before_s
            needed[latest] = needed[last] = True
        rows, self._rows = self._rows[latest, 1:], self._rows[needed]
        return rows


class Replay:
    """The predictions of a test period, and the state of the model at its end.

    `said` has columns with a row for each judged job, in their order, and `explained` has the SHAP
    values of a sample.
    """

    def __init__(
        self, engine: Engine, jobs: str, first: int, judged: str, plan: Plan, progress: Progress
    ) -> None:
        """Replays `jobs`, a relation from `numbered`, and tests from number `first` on.

        It keeps the predictions for `judged`, a relation with the `n` of some labelled test jobs.
        """
        self._engine, self._jobs, self._judged, self._plan = engine, jobs, judged, plan
        reach = first - _MOST_WARM_UP_JOBS - _LOOK_BACK * plan.settings.training_jobs
        self._facts = with_history(engine, jobs, f"label IS NOT NULL AND n >= {reach}", progress)
        self._in_use: list[tuple[int, int, Predictor]] = []
        self._last: int = engine.value(f"SELECT count(*) FROM {jobs}")
        self.parameters, self.latest, self.fits = DEFAULT_PARAMETERS, Predictor(), 0
        self._for_blend = _Record(_BLEND_JOBS, 2 + len(BLEND_PARTS))
        self._for_choice = _Record(_LATELY_JOBS[1], 2 + len(STAND_INS))
        self._short = self._read("short_of_time + short_of_memory > 0", "n, end_s, label, burst")
        said, explained = [], []
        for stretch, fitted in self._fitted(first):
            facts, inputs = stretch.facts, inputs_of(stretch.facts)
            parts, followed = fitted.parts(inputs, plan.threads), facts["followed"] > 0
            predictor = fitted
            if stretch.low >= first:
                progress("Replaying the model", (stretch.low - first) / (self._last + 1 - first))
                predictor = self._completed(fitted, stretch.low, stretch.moment_s)
                self.latest, self.fits = predictor, self.fits + 1
                self._in_use.append((stretch.low, stretch.high, predictor))
                said.append(_said(predictor, parts, facts))
                if plan.explains:
                    rows = min(stretch.high - stretch.low, _ROWS_AT_ONCE)
                    sample = np.flatnonzero(followed)[:: math.ceil(rows / _EXPLAINED_PER_FIT)]
                    explained.append(predictor.contributions(inputs[sample])[:, :-1])
            ended = facts["end_s"], facts["label"]
            self._for_blend.add(*ended, facts["burst"], parts, kept=followed & is_sampled(facts))
            rivals = linear(parts, predictor.blend), inputs_of(facts, STAND_INS)
            self._for_choice.add(*ended, *rivals, kept=followed)
        self.said = {name: np.concatenate([part[name] for part in said]) for name in said[0]}
        self.explained = np.vstack([np.empty((0, len(NAMES))), *explained])

    def examples(self, before_s: float | None = None) -> Examples:
        """Returns the latest outcomes that ended before a moment, or else of all that are known."""
        ended = "TRUE" if before_s is None else f"end_s < {before_s}"
        latest = f"""n IN (SELECT n FROM {self._facts} WHERE {_THINNED} AND {ended}
            ORDER BY coalesce(end_s, submit_s) DESC, n DESC
            LIMIT {self._plan.settings.training_jobs})"""
        return Examples.of(self._read(latest))

    def predictions(self, jobs: str, columns: str) -> Iterator[tuple[pa.Table, Array, Array]]:
        """Yields any labelled test jobs in parts: columns, probabilities and runs if they fail."""
        for low, high, predictor in self._in_use:
            for start in range(low, min(high, self._last + 1), _ROWS_AT_ONCE):
                part = f"""FROM {jobs} j
                    WHERE n >= {start} AND n < {min(start + _ROWS_AT_ONCE, high)}"""
                if (named := self._engine.table(f"SELECT {columns} {part} ORDER BY n")).num_rows:
                    facts = self._read(f"n IN (SELECT n {part})")
                    score = predictor.score(inputs_of(facts))
                    yield named, predictor.probability(score, facts), failed_run_s(facts)

    def final(self, examples: Examples) -> Predictor:
        """Returns the model for jobs yet to come."""
        return self._completed(self._fit(examples, self.parameters), self._last, None)

    def _marks(self, first: int) -> list[int]:
        """Returns the number at which each fit takes over: those of the warm-up, then `first`..."""
        start = max(first - min(first // 2, _MOST_WARM_UP_JOBS), 1)
        marks = sorted(set(np.linspace(start, first, _WARM_UP_FITS + 1).astype(int).tolist()))
        while (low := marks[-1]) <= self._last:
            growth = math.ceil(low * self._plan.settings.refit_growth_share)
            marks.append(low + max(growth, _FEWEST_BETWEEN_FITS))
        return marks

    def _fitted(self, first: int) -> Iterator[tuple[_Stretch, Predictor]]:
        """Yields each stretch with its fit. No fit needs another, so several run at once."""
        settings, searched_at = self._plan.settings, 0
        workers = min(self._plan.threads, _MOST_FITS_AT_ONCE)
        ahead: deque[tuple[_Stretch, Future[Predictor]]] = deque()
        with ThreadPoolExecutor(workers) as pool:
            for low, high in itertools.pairwise(self._marks(first)):
                stretch = _Stretch(low, high, self._moment(low), self._between(low, high))
                examples = self.examples(stretch.moment_s)
                if low >= max(first, 2 * searched_at):
                    self.parameters = search(examples, settings.trials, settings.seed)
                    searched_at = low
                if len(stretch.facts["n"]):
                    ahead.append((stretch, pool.submit(self._fit, examples, self.parameters)))
                if len(ahead) >= workers:
                    yield ahead[0][0], ahead.popleft()[1].result()
            yield from ((stretch, fit.result()) for stretch, fit in ahead)

    def _fit(self, examples: Examples, parameters: Parameters) -> Predictor:
        return Predictor.fit(examples, parameters, self._plan.settings.seed)

    def _completed(self, fitted: Predictor, number: int, before_s: int | None) -> Predictor:
        """Returns a fit with all that depends on how the earlier predictions fared."""
        rows = self._for_blend.settled(before_s)
        blend = fit_blend(rows[:, 2:], rows[:, 0], rows[:, 1])
        rows = self._for_choice.settled(before_s)[-np.clip(number // 10, *_LATELY_JOBS) :]
        rule = better_lately(rows[:, 0], rows[:, 1], rows[:, 2:])
        short = self._short
        known = slice(None) if before_s is None else short["end_s"] < before_s
        least = short_probability(short["label"][known], 1 / short["burst"][known])
        return replace(fitted, blend=blend, stand_in=rule, short_probability=least)

    def _between(self, low: int, high: int) -> Facts:
        """Returns the jobs between two fits that are `judged`, or `followed` for the blend."""
        span, followed = f"n >= {low} AND n < {high}", even_sample(_ROWS_AT_ONCE / (high - low))
        return self._in_order(f"""
            SELECT f.*, CASE WHEN {followed} THEN 1 ELSE 0 END AS followed, judged
            FROM {self._facts} f
            LEFT JOIN (SELECT n AS m, 1 AS judged FROM {self._judged} j WHERE {span}) j ON n = m
            WHERE {span} AND ({followed} OR judged = 1)""")

    def _read(self, condition: str, columns: str = "*") -> Facts:
        return self._in_order(f"SELECT {columns} FROM {self._facts} WHERE {condition}")

    def _in_order(self, query: str) -> Facts:
        # The engine is slow to sort rows this wide.
        facts = as_facts(self._engine.table(query))
        order = order_by(facts["n"])
        return {name: column[order] for name, column in facts.items()}

    def _moment(self, number: int) -> int:
        return int(self._engine.value(f"SELECT submit_s FROM {self._jobs} WHERE n = {number}"))


def _said(predictor: Predictor, parts: Array, facts: Facts) -> Facts:
    """Returns what was predicted of a stretch's judged jobs, and what simple rules would use."""
    columns = {
        "probability": predictor.probability(linear(parts, predictor.blend), facts),
        "failed_run_s": failed_run_s(facts),
        "user_run_s": facts["user_runs_s"] / np.fmax(facts["user_runs"], 1),
        "short": is_short(facts),
        "short_kills": np.column_stack([facts["short_time_kills"], facts["short_memory_kills"]]),
        "by_rate": np.full(len(parts), predictor.stand_in is not None),
        **dict(zip(BASELINES, inputs_of(facts, BASELINES).T, strict=True)),
    }
    return {name: column[facts["judged"] > 0] for name, column in columns.items()}
