"""The risk of one job: how likely it is to fail, how, at what cost, and why."""

from collections import Counter
from typing import Any

import numpy as np

from nodewise.analyses.requests.request import Request
from nodewise.domain.chart import Chart
from nodewise.domain.result import Result, Table
from nodewise.domain.units import DAY_S, HOUR_S, count, display, duration, number, percent, unit_of
from nodewise.query.facts import rows_of_site
from nodewise.query.scope import Scope
from nodewise.risk.jobs.backtest import FEWEST_JOBS
from nodewise.risk.jobs.features import BASELINES, FEATURES, inputs_of
from nodewise.risk.jobs.predictor import Predictor
from nodewise.risk.jobs.reasons import Facts, reasons
from nodewise.risk.jobs.request_checks import request_problems
from nodewise.risk.jobs.saved import SavedModel
from nodewise.risk.jobs.serving import Candidate, Past, known_job, new_job
from nodewise.risk.jobs.submissions import submissions
from nodewise.risk.logistic import sigmoid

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
    "partition_name": "partition",
    "time_limit_s": "time limit",
    "cpus": "cores",
    "mem_bytes": "RAM",
}
_REQUEST = ("cluster", "user_name", "job_name", "gpus", "node_count", *_BORROWED)
_LATEST_OUTCOMES = 1000
# A wider group's failures count as this many of the narrower group's.
_WIDER_WEIGHT = 3
_REASONS_SHOWN = 6
_OLD_DAYS = 30


def predict(
    scope: Scope, model: SavedModel | None, job: Request | str, user: str | None = None
) -> Result:
    """Returns the risk of a request by `user`, or of the job with that id."""
    now = scope.now
    jobs = submissions(scope, table=scope.engine.every_job)
    usable = f"SELECT 1 AS found FROM {jobs} s WHERE label IS NOT NULL LIMIT 1"
    if now is None or not rows_of_site(scope.engine, usable):
        advice = "No finished jobs are loaded to learn from. Load some with `nodewise ingest FILE`."
        return Result(TITLE, summary=[advice], figures={"failure_probability": None})
    now_s = int(now.timestamp()) + 1
    is_id = isinstance(job, str)
    candidate = (
        known_job(scope, job, now_s) if isinstance(job, str) else new_job(scope, job, user, now_s)
    )
    past = Past(scope, candidate)
    facts, inputs = _in_plain_values(past, candidate), inputs_of(past.facts)
    predictor = model.predictor if model else Predictor()
    score, shap = predictor.score(inputs), predictor.contributions(inputs)[0]
    probability = float(sigmoid(score)[0])
    ways, hours = _how_it_would_fail(past, candidate.limit_s)
    gpus = float(facts["gpus"] * candidate.tasks)
    evidence = model.evidence.figures if model else {}
    figures = {
        "failure_probability": probability,
        "baseline_probability": float(facts["baseline_50"]),
        "likeliest_failure": ways[0]["state"] if ways else None,
        "at_stake_gpu_hours": None if hours["whole"] is None else gpus * hours["whole"],
        "expected_lost_gpu_hours": None if not ways else gpus * hours["failed"] * probability,
        "log_odds_score": float(score[0]),
        "usual_log_odds_score": float(shap[-1]),
        **{key: evidence.get(key) for key in ("roc_auc", "baseline_roc_auc", "model_id")},
        "job_id": facts["job_id"] if is_id else None,
        "tasks": candidate.tasks,
        **{name: candidate.values.get(name) for name in _REQUEST},
    }
    why = reasons(facts, shap[:-1])
    ways = [way | {"probability": way["failures_share"] * probability} for way in ways]
    tables = {
        "reasons": Table.of(
            "Why",
            _with_rest(why),
            ("reason", "effect", "shap_score", "topic"),
            shown=("reason", "effect"),
        ),
        "ways": Table.of("How it may fail", ways, ("state", "failures_share", "probability")),
    }
    return Result(
        TITLE,
        summary=[
            *([] if isinstance(job, str) else request_problems(scope, job, candidate)),
            *_summary(figures, why, hours["failed"]),
        ],
        figures=figures,
        tables=tables,
        charts=[Chart("What moves this job's risk", "bar", "reasons", "shap_score", "topic")],
        notes=_notes(scope, model, candidate, facts),
        labels={"shap_score": "Log-odds", "failures_share": "Of failures"},
    )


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


def _how_it_would_fail(
    past: Past, limit: float | None
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Returns the shares of each way to fail, and the hours of a whole and of a failed run."""
    shares: dict[str, float] = {}
    hours: dict[str, Any] = {"whole": None, "failed": 0.0}
    for ends, run_s in past.outcomes_by_closeness(_LATEST_OUTCOMES):
        run_hours = np.fmin(np.fmax(run_s, 0), np.inf if limit is None else limit) / HOUR_S
        completed = ends == "COMPLETED"
        if completed.any():
            hours["whole"] = float(run_hours[completed].mean())
        if tally := Counter(sorted(ends[~completed])):
            wider = _WIDER_WEIGHT if shares else 0
            total = tally.total() + wider
            shares = {s: (tally[s] + wider * shares.get(s, 0)) / total for s in [*shares, *tally]}
            hours["failed"] = (float(run_hours[~completed].sum()) + wider * hours["failed"]) / total
    if limit is not None:
        hours["whole"] = limit / HOUR_S
    elif hours["whole"] is not None:
        # Failures may run far longer than successes do.
        hours["whole"] = max(hours["whole"], hours["failed"])
    ranked = sorted(shares, key=lambda state: -shares[state])
    return [{"state": state, "failures_share": shares[state]} for state in ranked], hours


def _summary(figures: dict[str, Any], why: list[dict[str, Any]], failed_hours: float) -> list[str]:
    subject = f"Job {figures['job_id']}" if figures["job_id"] else "This job"
    if figures["tasks"] > 1:
        subject = f"Each of these {count(figures['tasks'], 'task')}"
    way = figures["likeliest_failure"]
    sentences = [
        f"{subject} has a {percent(figures['failure_probability'])} chance of failing"
        + (f", most likely by {_WAYS[way]}." if way else ".")
    ]
    if at_stake := figures["at_stake_gpu_hours"]:
        lost = figures["expected_lost_gpu_hours"]
        stake = f"It puts {count(at_stake, 'GPU-hour')} at stake."
        if lost is not None:
            after = duration(failed_hours * HOUR_S)
            stake += f" Similar jobs that failed ran {after}, so expect to lose {number(lost)}."
        sentences.append(stake)
    return sentences + [row["reason"] for row in why[:1]]


def _notes(scope: Scope, model: SavedModel | None, candidate: Candidate, facts: Facts) -> list[str]:
    notes = [_trust(model)]
    if model and (days := model.age_s(scope) // DAY_S) >= _OLD_DAYS:
        notes.append(f"The model has not seen the last {days} days. Run `nodewise train`.")
    if model and facts["cluster"] not in model.clusters:
        notes.append(f"The model was not trained on cluster {facts['cluster']}.")
    if facts["user_seen"] and facts["user_name"] is None:
        notes.append(
            'Jobs that name no user count as one user\'s, so "this user" means all of them. '
            "sacct's User field would supply the strongest signal."
        )
    elif facts["user_seen"]:
        simple = percent(facts["baseline_50"])
        notes.append(f"For comparison, {simple} of this user's latest jobs (up to 50) failed.")
    else:
        notes.append(
            f"No job by {facts['user_name'] or 'this user'} has completed or failed here, so the "
            "answer rests on other people's. Name another user with --user."
        )
    if candidate.borrowed:
        taken = ", ".join(
            f"{_BORROWED[name]} {display(candidate.values[name], unit_of(name), '', scope.zone)}"
            for name in candidate.borrowed
        )
        notes.append(f"Not stated, so taken from the most similar earlier job: {taken}.")
    if candidate.has_started:
        notes.append(
            "This job is no longer queued. This is its risk from the history at its submission, "
            "by a model that may have learnt from it."
        )
    if not scope.engine.sees_all_jobs:
        notes.append("The user's record holds only the jobs that you may see.")
    if facts["gpus"] and candidate.limit_s is None:
        notes.append("With no time limit, the hours at stake are those of similar completed jobs.")
    return notes


def _trust(model: SavedModel | None) -> str:
    if model is None:
        return (
            "No model is trained, so this is an average of past failure rates, neither calibrated "
            f"nor backtested. `nodewise train` fits one from {FEWEST_JOBS} finished jobs on."
        )
    figures = model.evidence.figures
    if figures["roc_auc"] is None:
        return "The model is untested: the jobs of its backtest all ended the same way."
    return (
        f"In its backtest here the model scored ROC-AUC {figures['roc_auc']:.3f}, against "
        f"{figures['baseline_roc_auc']:.3f} for the best baseline ({figures['baseline_name']})."
    )
