"""Whether the saved model can still be trusted: its age, its drift, and its record since."""

from typing import Any

import numpy as np

from nodewise.domain.progress import Progress, silent
from nodewise.domain.result import Detail, Result
from nodewise.domain.units import count, duration
from nodewise.query.scope import Scope
from nodewise.risk import evidence
from nodewise.risk.jobs import drift
from nodewise.risk.jobs.earlier_jobs import with_history
from nodewise.risk.jobs.features import BASELINES, baseline_name, inputs_of
from nodewise.risk.jobs.history import as_facts
from nodewise.risk.jobs.predictor import NAMES, burst_weights
from nodewise.risk.jobs.presenting import how_it_did, present
from nodewise.risk.jobs.replay import is_sampled
from nodewise.risk.jobs.saved import TITLE, SavedModel
from nodewise.risk.jobs.scoring import Evidence
from nodewise.risk.jobs.submissions import latest_submissions, numbered

_HISTORY_JOBS = 200_000
_CHECKED_JOBS = 50_000
_UNCHECKED: dict[str, Any] = {
    "new_jobs": 0,
    "psi_score": None,
    "recent_jobs": 0,
    "recent_roc_auc": None,
    "recent_baseline_roc_auc": None,
    "recent_brier_score": None,
    "recent_calibration_error": None,
}


def model_health(scope: Scope, model: SavedModel | None, progress: Progress = silent) -> Result:
    """Returns the saved model's evidence, with what the jobs submitted since say about it."""
    if model is None:
        figures = {"trained": False, "age_s": None, "roc_auc": None, **_UNCHECKED}
        return Result(TITLE, ["No model is trained. Run `nodewise train`."], figures)
    age_s = float(model.age_s(scope))
    since, moved = _since_training(scope, model, progress) if age_s else (_UNCHECKED, [])
    figures = {"trained": True, **model.evidence.figures, "age_s": age_s, **since}
    summary = [
        f"Model {figures['model_id']} was fitted on {count(figures['training_jobs'], 'job')}"
        + (f", and lacks the last {duration(age_s)} of data." if age_s else ", and is up to date."),
        *how_it_did(figures),
        *model.stand_in_words,
    ]
    if figures["recent_roc_auc"] is not None:
        summary.append(
            f"On {count(figures['recent_jobs'], 'job')} since training it scored "
            f"{figures['recent_roc_auc']:.3f}, and that baseline "
            f"{figures['recent_baseline_roc_auc']:.3f}."
        )
    notes: list[str] = [
        Detail(
            f"Drift is measured once {drift.FEWEST_JOBS} jobs have been submitted since training."
        )
    ]
    if moved:
        summary.append(f"The largest drift is in {moved[0]['input']}: {since['psi_score']:.2f}.")
        notes = ["A drift under 0.1 is stable, and one over 0.25 is a large shift."]
    saved = model.evidence.tables
    found = Evidence(figures, saved | {"drift": moved, "backtest_drift": saved["drift"]})
    return present(TITLE, found, summary, notes)


def _since_training(
    scope: Scope, model: SavedModel, progress: Progress
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    engine = scope.engine
    jobs = numbered(engine, latest_submissions(scope, _HISTORY_JOBS))
    last = engine.value(f"SELECT count(*) FROM {jobs}")
    wanted = f"submit_s > {model.data_end_s} AND n > {last - _CHECKED_JOBS}"
    known = with_history(engine, jobs, wanted, progress)
    facts = as_facts(engine.table(f"SELECT * FROM {known} ORDER BY n"))
    inputs, labels = inputs_of(facts), facts["label"]
    sample = inputs[is_sampled(facts)]
    moved = drift.drift(model.profile, sample, burst_weights(sample[:, NAMES.index("burst")]))
    ended = ~np.isnan(labels)
    figures = _UNCHECKED | {
        "new_jobs": len(labels),
        "psi_score": moved[0]["psi_score"] if moved else None,
        "recent_jobs": int(ended.sum()),
    }
    if ended.sum() < drift.FEWEST_JOBS:
        return figures, moved
    said = model.predictor.probability(model.predictor.score(inputs), facts)
    labels, probabilities = labels[ended], said[ended]
    rivals = {baseline_name(column): column for column in BASELINES}
    rival = rivals.get(model.evidence.figures["baseline_name"], "baseline_50")
    return {
        **figures,
        "recent_roc_auc": evidence.roc_auc(labels, probabilities),
        "recent_baseline_roc_auc": evidence.roc_auc(labels, inputs_of(facts, [rival])[ended, 0]),
        "recent_brier_score": evidence.brier(labels, probabilities),
        "recent_calibration_error": evidence.calibration_error(labels, probabilities),
    }, moved
