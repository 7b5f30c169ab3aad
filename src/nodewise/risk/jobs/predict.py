"""The answer on one job: a verdict, its wait and cost, and how likely it is to fail, and why."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from nodewise.analyses.prices import price_notes
from nodewise.domain.chart import Chart
from nodewise.domain.request import Request
from nodewise.domain.result import Result, Row, Table
from nodewise.domain.units import DAY_S, HOUR_S, count, display, duration, money, percent, unit_of
from nodewise.query.facts import rows_of_site
from nodewise.query.scope import Scope
from nodewise.risk.jobs import verdict
from nodewise.risk.jobs.backtest import FEWEST_JOBS
from nodewise.risk.jobs.candidate import Candidate, Past, known_job, new_job
from nodewise.risk.jobs.features import BASELINES, FEATURES, inputs_of
from nodewise.risk.jobs.losses import failed_run_s, hourly_cost, is_billed, usual_run_s
from nodewise.risk.jobs.predictor import Predictor
from nodewise.risk.jobs.presenting import trust
from nodewise.risk.jobs.reasons import Facts, reason, reasons, stand_in_reason
from nodewise.risk.jobs.saved import SavedModel
from nodewise.risk.jobs.submissions import submissions
from nodewise.risk.jobs.waits import latest_waits

TITLE = "Risk of failure"
_WAYS = {
    "FAILED": "an error exit",
    "TIMEOUT": "reaching its time limit",
    "OUT_OF_MEMORY": "running out of memory",
    "NODE_FAIL": "a node failure",
    "BOOT_FAIL": "a node that does not boot",
    "DEADLINE": "missing its deadline",
    "INTERRUPTED": "an interruption",
}
_BORROWED = {
    "cluster": "cluster",
    "partition_name": "partition",
    "time_limit_s": "time limit",
    "cpus": "cores",
    "mem_bytes": "RAM",
}
_REQUEST = ("user_name", "job_name", "gpus", "node_count", *_BORROWED)
_FORECAST = (
    "failure_probability", "expected_wait_s", "expected_cost", "expected_lost_cost",
    "at_stake_cost", "at_stake_gpu_hours", "expected_lost_gpu_hours", "baseline_probability",
    "likeliest_failure", "log_odds_score", "usual_log_odds_score",
)  # fmt: skip
_NO_HISTORY = "No finished jobs are loaded to learn from. Load some with `nodewise ingest FILE`."
_LATEST_OUTCOMES = 1000
# A wider group's failures count as this many of the narrower group's.
_WIDER_WEIGHT = 3
_REASONS_SHOWN = 6
_OLD_DAYS = 30
_UNBILLED = "Its cost is unknown: it is charged by billing units, which it gets when it starts."


def predict(
    scope: Scope, model: SavedModel | None, job: Request | str, user: str | None = None
) -> Result:
    """Returns the answer on a request by `user`, or on the job with that id."""
    jobs = submissions(scope, table=scope.engine.every_job)
    usable = f"SELECT 1 AS found FROM {jobs} s WHERE label IS NOT NULL LIMIT 1"
    has_history = bool(rows_of_site(scope.engine, usable))
    now_s = int(scope.now.timestamp()) + 1 if scope.now else 0
    is_id = isinstance(job, str)
    candidate = (
        known_job(scope, job, now_s) if isinstance(job, str) else new_job(scope, job, user, now_s)
    )
    values, evidence = candidate.values, model.evidence.figures if model else {}
    forecast = Result(TITLE, notes=[] if has_history else [_NO_HISTORY])
    if has_history and verdict.can_run(candidate):
        forecast = _forecast(scope, model, candidate)
    word, objections = verdict.judge(scope, candidate, forecast.figures.get("failure_probability"))
    is_known = bool(is_id or len(candidate.own.matching(values, ["user_name"])))
    stranger = (
        f"The user {user or 'who asks'} is unknown here: no job of theirs is loaded, so their "
        "record cannot count. Name another with --user."
    )
    job_id = (str(job) if candidate.tasks > 1 else values["job_id"]) if is_id else None
    lead = _lead(word, candidate, job_id) if word else _NO_HISTORY
    return Result(
        TITLE,
        summary=[
            lead,
            *objections,
            *candidate.doubts,
            *filter(None, [candidate.delay]),
            *forecast.summary,
            *[stranger] * (has_history and not is_known),
        ],
        figures={
            "verdict": word,
            **{key: forecast.figures.get(key) for key in _FORECAST},
            **{key: evidence.get(key) for key in ("roc_auc", "baseline_roc_auc", "model_id")},
            "job_id": job_id,
            "tasks": candidate.tasks,
            "user_known": is_known,
            **{name: values.get(name) for name in _REQUEST},
        },
        tables=forecast.tables,
        charts=forecast.charts,
        notes=[note for note in forecast.notes if note != lead],
        labels={"shap_score": "Effect on the risk", "failures_share": "Of failures"},
    )


def _lead(word: str, job: Candidate, job_id: str | None) -> str:
    noun = "array" if job.tasks > 1 else "job"
    if job.has_started:
        return f"When {noun} {job_id} was submitted, the verdict would have been: {word}."
    subject = f"{noun.capitalize()} {job_id}" if job_id else "This job"
    if word != verdict.FINE:
        return f"{subject} {word}."
    has_catch = job.doubts or (job.delay and not job_id)
    return f"{subject} looks fine{', but read this first' if has_catch else ''}."


def _forecast(scope: Scope, model: SavedModel | None, candidate: Candidate) -> Result:
    """Returns what to expect of a job that can start."""
    past, predictor = Past(scope, candidate), model.predictor if model else Predictor()
    facts, inputs = _in_plain_values(past, candidate), inputs_of(past.facts)
    score, shap = predictor.score(inputs), predictor.contributions(inputs)[0]
    ordinary = float(predictor.ordinary_probability(score, past.facts)[0])
    probability = float(predictor.probability(score, past.facts)[0])
    why = reasons(facts, shap[:-1])
    if predictor.stand_in:
        why = [stand_in_reason(predictor.stand_in, facts, _log_odds(ordinary) - shap[-1])]
    short = verdict.shortfalls_in_words(candidate, past.facts)
    if probability > ordinary:
        raised = _log_odds(probability) - _log_odds(ordinary)
        why.insert(0, reason("It asks for less than its earlier runs took.", raised, "its needs"))
    shares = _ways_to_fail(past, next(iter(short), None), predictor.short_probability)
    ways = [
        {"state": state, "failures_share": share, "probability": share * probability}
        for state, share in shares
    ]
    waits, whose = latest_waits(scope, candidate.values)
    is_usual = not (candidate.has_started or candidate.delay)
    is_waiting = len(waits) and is_usual and not verdict.is_unheard_of(candidate)
    figures = {
        "failure_probability": probability,
        "expected_wait_s": float(np.median(waits)) if is_waiting else None,
        "baseline_probability": float(facts["baseline_50"]),
        "likeliest_failure": shares[0][0] if shares else None,
        "log_odds_score": _log_odds(probability),
        "usual_log_odds_score": float(shap[-1]),
        **_amounts(scope, candidate, past, probability),
    }
    tasks = f"Each of its {count(candidate.tasks, 'task')}" if candidate.tasks > 1 else "It"
    summary = [
        *short.values(),
        f"{tasks} has a {percent(probability)} chance of failing"
        + (f", most likely by {_WAYS[shares[0][0]]}." if shares else "."),
    ]
    if is_waiting:
        summary.append(
            f"Expect to wait about {duration(round(np.median(waits)))}: the last {len(waits)} "
            f"jobs {whose} waited {duration(waits.min())} to {duration(waits.max())}."
        )
    columns = ("reason", "effect", "shap_score", "topic")
    return Result(
        TITLE,
        summary=[*summary, *_cost_in_words(figures, scope.settings.prices.currency)],
        figures=figures,
        tables={
            "reasons": Table.of("Why", _with_rest(why), columns, shown=columns[:2]),
            "ways": Table.of(
                "How it may fail", ways, ("state", "failures_share", "probability"), detail=True
            ),
        },
        charts=[Chart("What moves this job's risk", "bar", "reasons", "shap_score", "topic")],
        notes=[*_model_notes(scope, model, candidate, figures), *_job_notes(scope, candidate)],
    )


def _log_odds(probability: float) -> float:
    return math.log(probability / (1 - probability))


def _in_plain_values(past: Past, candidate: Candidate) -> Facts:
    """Returns the job's names, facts and features, with counts as integers and None for unknown."""
    names = [*FEATURES, *BASELINES]
    numbers = {name: float(column[0]) for name, column in past.facts.items()}
    numbers |= zip(names, inputs_of(past.facts, names)[0].tolist(), strict=True)
    return {name: candidate.values.get(name) for name in ("cluster", "user_name", "job_id")} | {
        name: None if np.isnan(value) else int(value) if value.is_integer() else value
        for name, value in numbers.items()
    }


def _with_rest(why: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Keeps the strongest reasons and adds up the others, so that the rows still sum."""
    if len(why) <= _REASONS_SHOWN + 1:
        return why
    rest = sum(row["shap_score"] for row in why[_REASONS_SHOWN:])
    effect = "raises" if rest > 0 else "lowers"
    other = {"reason": "Everything else.", "effect": effect, "shap_score": rest, "topic": "other"}
    return [*why[:_REASONS_SHOWN], other]


def _ways_to_fail(past: Past, foreseen: str | None, certainty: float) -> list[tuple[str, float]]:
    """Returns each end state with its share of the failures, the likeliest first."""
    shares: dict[str, float] = {}
    for ends in past.outcomes_by_closeness(_LATEST_OUTCOMES):
        if tally := Counter(sorted(ends[ends != "COMPLETED"])):
            wider = _WIDER_WEIGHT if shares else 0
            total = tally.total() + wider
            shares = {s: (tally[s] + wider * shares.get(s, 0)) / total for s in [*shares, *tally]}
    if foreseen:
        shares = {state: share * (1 - certainty) for state, share in shares.items()}
        shares[foreseen] = shares.get(foreseen, 0) + 1 - sum(shares.values())
    return sorted(shares.items(), key=lambda item: -item[1])


def _amounts(scope: Scope, job: Candidate, past: Past, probability: float) -> Row:
    """Returns the hours and costs of all its tasks, with NaN for unknown."""
    limit_s = job.limit_s or math.inf
    facts = past.facts | {"time_limit_s": np.array([limit_s])}
    failed_s, usual_s = float(failed_run_s(facts)[0]), float(usual_run_s(facts)[0])
    kind_s = facts["kind_mean_time"][0]
    whole_s = float(np.minimum(usual_s if np.isnan(kind_s) else kind_s, limit_s))
    # Failures may run far longer than successes do.
    most_s = job.limit_s or float(
        np.fmax.reduce([whole_s, usual_s, usual_run_s(facts, "failed_runs")[0]])
    )
    cost = hourly_cost(scope, job.values | job.charged_by) * job.tasks / HOUR_S
    gpu_hours = job.values["gpus"] * job.tasks / HOUR_S
    return {
        "expected_cost": cost * (probability * failed_s + (1 - probability) * whole_s),
        "expected_lost_cost": cost * probability * failed_s,
        "at_stake_cost": cost * most_s,
        "at_stake_gpu_hours": gpu_hours * most_s,
        "expected_lost_gpu_hours": gpu_hours * probability * failed_s,
    }


def _cost_in_words(figures: Row, currency: str) -> Iterator[str]:
    costs = [figures[key] for key in ("expected_cost", "expected_lost_cost", "at_stake_cost")]
    if not math.isnan(sum(costs)):
        usual, lost, most = (money(cost, currency) for cost in costs)
        if hours := figures["at_stake_gpu_hours"]:
            most += f" ({count(hours, 'GPU-hour')})"
        yield f"Expect it to cost {usual}, with {lost} lost to failure. A full run costs {most}."


def _model_notes(
    scope: Scope, model: SavedModel | None, job: Candidate, figures: Row
) -> Iterator[str]:
    values, evidence = job.values, model.evidence.figures if model else {}
    if model is None:
        yield (
            "No model is trained, so this is an average of past failure rates, neither calibrated "
            f"nor backtested. `nodewise train` fits one from {FEWEST_JOBS} finished jobs on."
        )
    elif evidence["roc_auc"] is None:
        yield "The model is untested: the jobs of its backtest all ended the same way."
    else:
        yield trust(evidence)
    if figures["expected_wait_s"] is not None and evidence.get("wait_jobs"):
        close = percent(evidence["wait_close_share"])
        yield f"The expected wait was close (10 minutes, or a factor of two) for {close} of jobs."
    if model and "wait_jobs" not in evidence:
        yield "An earlier release trained this model, without today's checks. Run `nodewise train`."
    elif model and (days := model.age_s(scope) // DAY_S) >= _OLD_DAYS:
        yield f"The model has not seen the last {days} days. Run `nodewise train`."
    if model and values["cluster"] not in model.clusters:
        yield f"The model was not trained on cluster {values['cluster']}."


def _job_notes(scope: Scope, job: Candidate) -> Iterator[str]:
    values = job.values
    if values["user_name"] is None:
        yield (
            'Jobs that name no user count as one user\'s, so "this user" means all of them. '
            "The User field would supply the strongest signal."
        )
    if job.borrowed:
        taken = ", ".join(
            f"{words} {display(values[name], unit_of(name), '', scope.zone)}"
            for name, words in _BORROWED.items()
            if name in job.borrowed
        )
        yield f"Not stated, so taken from the most similar earlier job: {taken}."
    if job.has_started:
        yield (
            "This job is no longer queued. This is its risk from the history at its submission, "
            "by a model that may have learnt from it."
        )
    if not scope.engine.sees_all_jobs:
        yield "The user's record holds only the jobs that you may see."
    if values["gpus"] and job.limit_s is None:
        yield "With no time limit, a full run is as long as those of similar jobs."
    if not is_billed(scope, values | job.charged_by):
        yield from price_notes(scope, cores=not values["gpus"])
    elif job.charged_by.get("billing") is None:
        yield _UNBILLED
