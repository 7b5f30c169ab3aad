"""Evidence as a `Result`: its tables, charts and sentences."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from nodewise.domain.chart import Chart
from nodewise.domain.result import Detail, Result, Table
from nodewise.domain.units import Unit, count, percent
from nodewise.risk.jobs.scoring import Evidence

_SCORES = (
    "predictor", "roc_auc", "roc_auc_low", "roc_auc_high", "pr_auc", "brier_score", "precision",
    "recall", "f1",
)  # fmt: skip
# Each table's title, and whether a summary leaves it out.
_TABLES = {
    "protocols": ("The same inputs, split in two ways", False),
    "scores": ("The model beside its baselines", False),
    "losses": ("Lost hours in the top tenth of jobs, by each order", False),
    "folds": ("Through the test period", False),
    "importance": ("What moves the risk", False),
    "drift": ("Drift of the inputs", True),
    "backtest_drift": ("Drift of the inputs in the backtest", True),
    "confusion": ("Confusion matrix", True),
    "calibration": ("Calibration", True),
    "roc": ("ROC curve", True),
    "features": ("Mean effect of each input", True),
    "blend": ("Weights in the latest blend", True),
    "parameters": ("Hyperparameters", True),
    "random_folds": ("Random folds", True),
}
_SHOWN = {
    "scores": _SCORES,
    "losses": ("order", "costliest_tenth_share"),
    "protocols": ("split", "predictor", "roc_auc", "accuracy", "precision", "recall", "f1"),
}
_CHARTS = (
    Chart("ROC curve", "line", "roc", "false_positive_rate", "true_positive_rate",
          color="predictor", reference="diagonal"),
    Chart("Calibration", "line", "calibration", "predicted_rate", "observed_rate",
          color="predictor", reference="diagonal"),
    Chart("ROC-AUC with its 95% interval", "interval", "scores", "roc_auc", "predictor",
          low="roc_auc_low", high="roc_auc_high"),
    Chart("ROC-AUC through the test period", "line", "folds", "from_at", "roc_auc",
          series=("roc_auc", "baseline_roc_auc")),
    Chart("What moves the risk", "bar", "importance", "shap_score", "topic"),
    Chart("Confusion matrix", "heatmap", "confusion", "predicted", "outcome", color="jobs"),
    Chart("Drift of the inputs", "bar", "drift", "psi_score", "input", reference=0.25),
    Chart("Drift of the inputs in the backtest", "bar", "backtest_drift", "psi_score", "input",
          reference=0.25),
)  # fmt: skip
# Trust takes a ROC-AUC that is surely above this, and risky jobs that mostly fail.
_TRUSTED_ROC_AUC = 0.75
LABELS = {
    "roc_auc_low": "95% from",
    "roc_auc_high": "95% to",
    "baseline_roc_auc": "Baseline",
    "brier_score": "Brier",
    "failure_rate": "Failed",
    "base_rate_brier_score": "Base rate's Brier score",
    "f1": "F1",
    "riskiest_tenth_share": "Lost GPU-hours in riskiest 10%",
    "costliest_tenth_share": "Lost hours",
    "shap_score": "Mean effect",
    "psi_score": "Drift",
    "topic": "Topic",
}
UNITS: Mapping[str, Unit] = {
    "accuracy": "percent",
    "precision": "percent",
    "recall": "percent",
    "calibration_error": "percent",
    "f1": "score",
    "weight": "score",
}


def present(title: str, found: Evidence, summary: Sequence[str], notes: Sequence[str]) -> Result:
    """Returns evidence as a result."""
    tables = {
        key: Table.of(name, list(map(_dated, rows)), shown=_SHOWN.get(key, ()), detail=detail)
        for key, (name, detail) in _TABLES.items()
        if (rows := found.tables.get(key))
    }
    ranked = found.figures.get("roc_auc") is not None
    return Result(
        title,
        summary=summary,
        figures=_dated(found.figures),
        tables=tables,
        charts=[chart for chart in _CHARTS if chart.table in tables and ranked],
        notes=notes,
        labels=LABELS,
        units=UNITS,
        brief_tables=("protocols", "scores"),
    )


def trust(figures: Mapping[str, Any], how: str = "on", noun: str = "job") -> str:
    """Returns whether to act on the predictions, and how they compare with the simple rule."""
    low, precision = figures["roc_auc_low"] or 0, figures["precision"]
    word = "are only a rough guide here" if low > 0.5 else "cannot be trusted here yet"
    if low > _TRUSTED_ROC_AUC and (precision or 0) >= 0.5:
        word = "can be trusted here"
    hits = "no job was called risky"
    if precision is not None:
        hits = f"of the jobs called risky, {_in_ten(precision)} failed"
    jobs = count(figures["test_jobs"], noun)
    if whole := figures.get("sampled_from_jobs"):
        jobs += f" (an even sample of {whole:,})"
    why = f"{hits}, against {_in_ten(figures['failure_rate'])} of all"
    return (
        f"Predictions {word}: {why if low > 0.5 else 'they may rank jobs no better than chance'}. "
        f"Backtested {how} {jobs}, the model {comparison(figures)} a simple rule."
    )


def comparison(figures: Mapping[str, Any]) -> str:
    """Returns how the model stands to its best baseline, as far as the interval shows."""
    low, high = figures["gain_roc_auc_low"], figures["gain_roc_auc_high"]
    if low is not None and low > 0:
        return "beats"
    return "is worse than" if high is not None and high < 0 else "is not clearly better than"


def how_it_did(figures: Mapping[str, Any]) -> list[str]:
    """Returns sentences on how well the model did. An earlier release saved fewer figures."""
    if figures["roc_auc"] is None:
        which, jobs = "All" if figures["test_failures"] else "None", figures["test_jobs"]
        nothing = f"{which} of the {count(jobs, 'job')} in the test period failed"
        return [f"{nothing}, so there is nothing to rank.", *_on_waits(figures)]
    sentences = [trust(figures)]
    if (share := figures.get("costliest_tenth_share")) is not None:
        sentences.append(
            f"The 10% of jobs with most expected loss held {percent(share)} of the lost "
            f"{figures['lost_hours_of']}-hours; by the best simple order, "
            f"{percent(figures['baseline_costliest_tenth_share'])}."
        )
    if share := figures.get("baseline_used_share"):
        sentences.append(
            f"For {percent(share)} of the jobs the user's own failure rate answered, as the model "
            "had lately done no better."
        )
    return [*sentences, *_on_short_requests(figures), *_on_waits(figures)]


def _on_short_requests(figures: Mapping[str, Any]) -> Iterator[str]:
    if (rate := figures.get("short_request_kill_rate")) is not None:
        yield (
            Detail(
                "Asking for less time or RAM than a job's earlier runs all took would have killed "
                f"{percent(rate)} or more of the runs that completed."
            )
        )
    if jobs := figures.get("short_request_jobs"):
        failed = percent(figures["short_request_failure_rate"])
        yield Detail(f"Of {count(jobs, 'job')} that asked for so little, {failed} failed.")


def _on_waits(figures: Mapping[str, Any]) -> list[str]:
    if not (jobs := figures.get("wait_jobs")):
        return []
    return [
        Detail(
            "The expected wait was close (within 10 minutes, or a factor of two) for "
            f"{percent(figures['wait_close_share'])} of {count(jobs, 'job')}; the partition's "
            f"usual wait, for {percent(figures['baseline_wait_close_share'])}."
        )
    ]


def _in_ten(share: float) -> str:
    tenths = round(10 * share)
    return f"{tenths} in 10" if 0 < tenths < 10 else percent(share)


def _dated(row: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: datetime.fromtimestamp(value, UTC)
        if key.endswith("_at") and value is not None
        else value
        for key, value in row.items()
    }
