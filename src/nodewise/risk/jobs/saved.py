"""The trained model as a JSON document: fitting it, and reading it back."""

import hashlib
import json
from collections import deque
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from nodewise.domain.errors import WorkspaceError
from nodewise.domain.progress import Progress
from nodewise.domain.result import Detail, Result
from nodewise.domain.units import count
from nodewise.query import facts
from nodewise.query.scope import Scope
from nodewise.risk.jobs import drift
from nodewise.risk.jobs.backtest import backtest
from nodewise.risk.jobs.features import baseline_name
from nodewise.risk.jobs.predictor import NAMES, WHOLE_BURST, Predictor
from nodewise.risk.jobs.presenting import how_it_did, present
from nodewise.risk.jobs.scoring import Evidence

# Raise it when a feature changes its meaning or the document its shape.
MODEL_FORMAT = 1
TITLE = "The job model"
_RETRAIN = "Run `nodewise train` to replace it."


@dataclass(frozen=True)
class SavedModel:
    """A trained model, with its backtest, its inputs' distribution and the clusters it knows."""

    predictor: Predictor
    evidence: Evidence
    profile: drift.Profile
    clusters: list[str]

    @property
    def data_end_s(self) -> int:
        """The last moment that it knows of."""
        return int(self.evidence.figures["data_until_at"])

    @property
    def stand_in_words(self) -> list[str]:
        """A sentence, if a simple rule answers in its place."""
        rule = self.predictor.stand_in
        said = (
            "Until the next training a simple rule answers, as the model has lately done no better"
        )
        return [f"{said}: the {baseline_name(rule)}."] if rule else []

    def age_s(self, scope: Scope) -> int:
        """Returns how far the jobs reach past it. Newer node events would teach it nothing."""
        return max(_jobs_end_s(scope) - self.data_end_s, 0)

    def as_document(self) -> dict[str, Any]:
        """Returns it as plain values, with a checksum."""
        body = {
            "features": NAMES,
            "predictor": self.predictor.as_json(),
            "evidence": asdict(self.evidence),
            "profile": self.profile,
            "clusters": self.clusters,
        }
        return {"format": MODEL_FORMAT, "checksum": _checksum(body), "model": body}

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> "SavedModel":
        """Returns the model that `as_document` described, unless it is damaged or outdated."""
        for seen, model in tuple(_parsed):
            if seen == document:
                return model
        body: Any = document.get("model")
        # LightGBM can crash on a damaged text, so nothing reaches it unchecked.
        if document.get("checksum") != _checksum(body) or not isinstance(body, dict):
            raise WorkspaceError(f"The saved job model is damaged. {_RETRAIN}")
        if document.get("format") != MODEL_FORMAT or body.get("features") != NAMES:
            raise WorkspaceError(f"The job model was saved by another release. {_RETRAIN}")
        predictor, evidence = Predictor.from_json(body["predictor"]), Evidence(**body["evidence"])
        model = cls(predictor, evidence, body["profile"], body["clusters"])
        _parsed.append((document, model))
        return model


# The latest documents with their models: checking and parsing one costs more than a prediction.
_parsed: deque[tuple[dict[str, Any], SavedModel]] = deque(maxlen=4)


def train(scope: Scope, threads: int, progress: Progress) -> tuple[Result, SavedModel | None]:
    """Backtests the model, then fits it on all that is known. With too few jobs there is none."""
    tested = backtest(scope, None, threads, progress)
    if not (tested.replay and tested.evidence):
        return replace(tested.result, title=TITLE, notes=["No model was saved."]), None
    progress("Fitting the model")
    examples = tested.replay.examples()
    predictor = tested.replay.final(examples)
    figures = {
        **tested.evidence.figures,
        "data_from_at": scope.engine.value(f"SELECT min(submit_s) FROM {tested.jobs}"),
        "data_until_at": _jobs_end_s(scope),
        "training_jobs": len(examples),
        "trained_at": int(datetime.now(UTC).timestamp()),
        "model_id": _checksum(predictor.as_json())[:12],
        "nodewise_version": version("nodewise"),
    }
    evidence = replace(tested.evidence, figures=figures)
    profile = drift.profile(examples.inputs, examples.weights)
    model = SavedModel(predictor, evidence, profile, scope.clusters)
    summary = [f"Saved a model fitted on {count(len(examples), 'job')}.", *how_it_did(figures)]
    summary += model.stand_in_words
    if len(set(examples.labels)) == 1:
        which = "All" if examples.labels[0] else "None"
        summary[0] += f" {which} of them failed, so it cannot tell a risky job from a safe one."
    sampled = Detail(
        f"It learns from the latest outcomes, up to {scope.settings.job_risk.training_jobs:,} "
        f"(job_risk.training_jobs), and from only some of a burst of over {WHOLE_BURST} jobs."
    )
    result = present(TITLE, evidence, summary, [*tested.result.notes, sampled])
    return result, model


def _jobs_end_s(scope: Scope) -> int:
    query = (
        f"SELECT max(observed_at) AS moment FROM {scope.engine.every_job} WHERE {scope.in_cluster}"
    )
    latest = facts.rows_of_site(scope.engine, query)[0]["moment"]
    return int(min(latest, scope.window[1] or latest).timestamp()) if latest else 0


def _checksum(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
