"""How well failures could have been predicted at submission, on the site's own history."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pyarrow as pa

from nodewise.analyses.caveats import no_jobs
from nodewise.domain.progress import Progress
from nodewise.domain.result import Detail, Result, Row
from nodewise.domain.selection import Selection
from nodewise.domain.units import HOUR_S, count
from nodewise.query.scope import Scope
from nodewise.risk.evidence import Array, captured_share
from nodewise.risk.jobs import drift, waits
from nodewise.risk.jobs.features import BASELINES, FEATURES, TOPICS, baseline_name
from nodewise.risk.jobs.history import Facts, as_facts
from nodewise.risk.jobs.losses import PRICED_BY, hourly_cost, hourly_size, of_each
from nodewise.risk.jobs.predictor import BLEND_PARTS
from nodewise.risk.jobs.presenting import how_it_did, present
from nodewise.risk.jobs.replay import Plan, Replay, even_sample
from nodewise.risk.jobs.scoring import MODEL, Evidence, Tested, by_effect, judge
from nodewise.risk.jobs.submissions import (
    numbered,
    submission_columns,
    submissions,
    with_moment,
)

TITLE = "Predicting job failures at submission"
FEWEST_JOBS = 50
TRAINING_SHARE = 0.7
NO_EVIDENCE = {"roc_auc": None, "baseline_roc_auc": None, "baseline_name": None, "test_jobs": 0}
_NAMED = ("cluster", "job_id", "submitted_at")
_ASKED = ", ".join(PRICED_BY)
NO_PREDICTIONS = pa.table({n: [] for n in (*_NAMED, "probability", "expected_lost_cost")})
_FEW_FAILURES = 30
# Of more test jobs than this, an even sample is judged.
_MOST_JUDGED = 1_000_000


@dataclass(frozen=True)
class Backtest:
    """A backtest's result and, if there was enough data, what it came from.

    `predictions` come in parts, with the columns of `NO_PREDICTIONS`.
    """

    result: Result
    evidence: Evidence | None = None
    replay: Replay | None = None
    jobs: str | None = None
    predictions: Iterable[pa.Table] = ()


def backtest(
    scope: Scope, test_from: datetime | str | None, threads: int, progress: Progress
) -> Backtest:
    """Replays the model from `test_from`, or over the last 30% of the selected jobs.

    The model learns from all the jobs of the selected clusters. The rest of the selection chooses
    the jobs that it is judged on.
    """
    plan = Plan(scope.settings.job_risk, threads)
    return backtest_on(scope, submissions(scope), test_from, plan, progress)


def too_little(scope: Scope, title: str, reason: str) -> Result:
    """Returns a result without evidence, which gives `reason` unless no job is selected at all."""
    if not scope.has_jobs:
        reason = no_jobs(scope, title).summary[0]
    return Result(title, summary=[reason], figures=NO_EVIDENCE)


def backtest_on(
    scope: Scope, source: str, test_from: datetime | str | None, plan: Plan, progress: Progress
) -> Backtest:
    """Is `backtest` on some of the `submissions`, with as much work as the plan allows."""
    engine = scope.engine
    start = None if test_from is None else math.ceil(scope.time(test_from).timestamp())
    progress("Putting the jobs in order")
    jobs = numbered(engine, source)
    judged = _judged(scope, jobs)
    labelled = engine.value(f"SELECT count(*) FROM {judged} j")
    if labelled < FEWEST_JOBS:
        reason = (
            f"Too little data to predict failures: it takes {FEWEST_JOBS} jobs with a submit or "
            f"start time that completed or failed, and there are {labelled:,}."
        )
        return Backtest(too_little(scope, TITLE, reason))
    if start is None:
        start = engine.value(f"""
            SELECT submit_s FROM (SELECT submit_s, row_number() OVER (ORDER BY n) AS place
                FROM {judged} j) j WHERE place = {int(labelled * TRAINING_SHARE) + 1}""")
    judged = f"(SELECT * FROM {judged} j WHERE submit_s >= {start})"
    if not (tested := engine.value(f"SELECT count(*) FROM {judged} j")):
        reason = (
            "No job submitted in the test period has completed or failed. Use an earlier --from."
        )
        return Backtest(too_little(scope, TITLE, reason))
    first = engine.value(f"SELECT min(n) FROM {jobs} WHERE submit_s >= {start}")
    sample = f"(SELECT * FROM {judged} j WHERE {even_sample(_MOST_JUDGED / tested)})"
    numbers = engine.keep(f"SELECT n FROM {sample} j")
    replay = Replay(engine, jobs, first, numbers, plan, progress)
    progress("Scoring the predictions")
    evidence = _evidence(scope, replay, sample, start, plan)
    notes = _notes(scope, jobs, evidence) if plan.explains else []
    if tested > _MOST_JUDGED:
        evidence.figures["sampled_from_jobs"] = tested
        notes.append(f"The figures are those of an even sample of the {tested:,} test jobs.")
    result = present(TITLE, evidence, how_it_did(evidence.figures), notes)
    return Backtest(result, evidence, replay, jobs, _predictions(scope, replay, judged))


def _predictions(scope: Scope, replay: Replay, judged: str) -> Iterator[pa.Table]:
    for jobs, probability, run_s in replay.predictions(judged, f"job_id, submitted_at, {_ASKED}"):
        lost = probability * of_each(hourly_cost, scope, jobs) * run_s / HOUR_S
        columns = [*jobs.select(_NAMED).columns, probability, pa.array(lost, from_pandas=True)]
        yield pa.table(columns, NO_PREDICTIONS.column_names)


def is_filtered(scope: Scope) -> bool:
    """Returns whether the selection holds fewer jobs than the model learns from."""
    return scope.selection != Selection(
        cluster=scope.selection.cluster, until=scope.selection.until
    )


def _judged(scope: Scope, jobs: str) -> str:
    chosen = "TRUE"
    if is_filtered(scope):
        chosen = f"""EXISTS (SELECT 1 FROM {scope.jobs} c WHERE c.cluster = j.cluster
            AND c.job_id = j.job_id AND c.submitted_at IS NOT DISTINCT FROM j.submitted_at)"""
    return f"(SELECT * FROM {jobs} j WHERE label IS NOT NULL AND {chosen})"


def _evidence(scope: Scope, replay: Replay, judged: str, start: int, plan: Plan) -> Evidence:
    # Siblings fail together, and so do the jobs that one user submits within an hour.
    rows = scope.engine.table(f"""
        SELECT n, label, submit_s, coalesce(label * held_gpus * run_s / {HOUR_S}, 0) AS lost,
            coalesce(CASE WHEN coalesce(held_gpus, 0) = 0
                THEN label * held_cpus * run_s / {HOUR_S} END, 0) AS lost_on_cores, {_ASKED},
            min(n) OVER (PARTITION BY user_name,
                CASE WHEN user_name IS NULL THEN family_id END, family_hour) AS kin
        FROM (SELECT *, floor(min(submit_s) OVER (PARTITION BY cluster, family_id) / {HOUR_S})
                AS family_hour FROM {judged} j) j
        ORDER BY n""")
    tested = Tested(*(rows[name].to_numpy() for name in ("label", "kin", "submit_s", "lost")))
    said = replay.said
    probabilities = {MODEL: said["probability"]}
    probabilities |= {baseline_name(name): said[name].astype(float) for name in BASELINES}
    settings = plan.settings
    found = judge(
        tested,
        probabilities,
        threshold=settings.risky_probability,
        seed=settings.seed,
        every_interval=plan.explains,
    ).adding({"test_from_at": start, "refits": replay.fits})
    if not plan.explains:
        return found
    before, latest = replay.examples(start), replay.examples()
    after = latest[latest.submit_s >= start]
    moved = drift.drift(drift.profile(before.inputs, before.weights), after.inputs, after.weights)
    losses = _by_expected_loss(scope, rows, said)
    best = max(losses[1:], key=lambda row: row["costliest_tenth_share"] or 0)
    short = tested.labels[said["short"]]
    kills = said["short_kills"][~np.isnan(said["short_kills"])]
    figures = {
        "psi_score": moved[0]["psi_score"] if moved else None,
        "costliest_tenth_share": losses[0]["costliest_tenth_share"],
        "baseline_costliest_tenth_share": best["costliest_tenth_share"],
        "lost_hours_of": losses[0]["lost_hours_of"],
        "short_request_jobs": len(short),
        "short_request_failure_rate": float(short.mean()) if len(short) else None,
        "short_request_kill_rate": float(kills.mean()) if len(kills) else None,
        "baseline_used_share": float(said["by_rate"].mean()),
        **waits.backtest(scope, start),
    }
    return found.adding(figures, **_workings(replay), drift=moved, losses=losses)


def _by_expected_loss(scope: Scope, jobs: pa.Table, said: Facts) -> list[Row]:
    """Returns the share of the lost hours in the top tenth: by the model, then by simple rules."""
    on_gpus, on_cores = as_facts(jobs.select(["lost", "lost_on_cores"])).values()
    prices = scope.settings.prices
    has_gpus = on_gpus.sum() * prices.for_gpu(None) >= on_cores.sum() * prices.for_core()
    size = of_each(hourly_size, scope, jobs)
    orders: dict[str, Array] = {
        "expected loss": size * said["failed_run_s"] * said["probability"],
        "size": size,
        "size x user's mean run": size * said["user_run_s"],
        "size x user's mean run x user's rate": size * said["user_run_s"] * said["baseline_50"],
    }
    return [
        {
            "order": name,
            "costliest_tenth_share": captured_share(
                np.nan_to_num(values), on_gpus if has_gpus else on_cores
            ),
            "lost_hours_of": "GPU" if has_gpus else "core",
        }
        for name, values in orders.items()
    ]


def _workings(replay: Replay) -> dict[str, list[Row]]:
    topics = np.array([feature.topic for feature in FEATURES.values()])
    by_topic = {
        words: float(np.abs(replay.explained[:, topics == topic].sum(axis=1)).mean())
        for topic, words in TOPICS.items()
    }
    by_feature = dict(zip(FEATURES, np.abs(replay.explained).mean(axis=0).tolist(), strict=True))
    weights = zip(("intercept", *BLEND_PARTS), replay.latest.blend.tolist(), strict=True)
    return {
        "importance": by_effect("topic", by_topic),
        "features": by_effect("feature", by_feature),
        "blend": [{"part": part, "weight": weight} for part, weight in weights],
        "parameters": [{"name": k, "value": str(v)} for k, v in replay.parameters.items()],
    }


def _notes(scope: Scope, jobs: str, evidence: Evidence) -> list[str]:
    figures = evidence.figures
    notes: list[str] = [
        Detail(
            "Each prediction used only the request and the jobs that had ended before its "
            f"submission. The test period had {count(figures['refits'], 'refit')}. A timeout "
            "counts as a failure; cancelled, preempted and unfinished jobs are not judged."
        ),
        Detail(
            "Intervals resample a family, or one user's submissions of an hour, as a whole. "
            f"Precision and recall are at a probability of {figures['threshold_probability']:g}."
        ),
    ]
    if 0 < figures["test_failures"] < _FEW_FAILURES:
        few = count(figures["test_failures"], "failure")
        notes.append(f"The test period holds only {few}, too few to trust these figures.")
    if is_filtered(scope):
        notes.append("The model learnt from all the clusters' jobs, and is judged on the selected.")
    every = submissions(scope)
    if not scope.window[1]:
        every = f"(SELECT {submission_columns(scope)} FROM {with_moment(scope)} j)"
    gaps = scope.engine.row(f"""
        SELECT count(*) - count(end_s) AS endless, count(*) AS dated, count(user_name) AS named,
            (SELECT count(label) FROM {every} s) AS labelled
        FROM {jobs} WHERE label IS NOT NULL""")
    if undated := gaps["labelled"] - gaps["dated"]:
        notes.append(f"Left out for lack of a submit or start time: {count(undated, 'job')}.")
    if gaps["endless"]:
        notes.append(
            "For lack of an end time, the backtest cannot learn from "
            f"{count(gaps['endless'], 'job')}. If those are mostly failures, its probabilities are "
            "too low. A saved model does learn from them."
        )
    if not gaps["named"]:
        notes.append(
            "No job names its user, so all count as one user's. The User "
            "field would supply the strongest signal."
        )
    return notes
