"""ComputePulse's set-up, beside the same inputs split by time and family.

Both read usage over the very run that they label, so neither predicts anything. The first also
splits rows at random, which puts a failed job's siblings in its training set.
"""

from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodewise.analyses.schedulers import how_to_get
from nodewise.domain.progress import Progress
from nodewise.domain.settings.job_risk import JobRisk
from nodewise.domain.units import count
from nodewise.query.scope import Scope
from nodewise.risk.evidence import Array, rarer, roc_auc
from nodewise.risk.jobs.anomaly import Usual
from nodewise.risk.jobs.backtest import TRAINING_SHARE, Backtest, too_little
from nodewise.risk.jobs.history import as_matrix
from nodewise.risk.jobs.presenting import present
from nodewise.risk.jobs.scoring import MODEL, Evidence, Tested, by_effect, judge
from nodewise.risk.jobs.trees import DEFAULT_PARAMETERS, Parameters, Trees, candidates
from nodewise.risk.logistic import sigmoid

TITLE = "Recognising failed jobs from their usage (hindsight)"
_CORES = "coalesce(cpus_busy, cpu_used_s / nullif(elapsed_s, 0))"
_GPU = "coalesce(gpus_busy, gpu_util, gpu_util_peak)"
INPUTS = {
    "cores in use": _CORES,
    "GPU use": _GPU,
    "mean RAM": "mem_mean_bytes",
    "peak RAM": "mem_peak_bytes",
    "mean VRAM": "gpu_mem_mean_bytes",
    "peak VRAM": "gpu_mem_peak_bytes",
    "cores over GPU use": f"{_CORES} / ({_GPU} + 0.01)",
    "I/O bytes": "io_read_bytes + io_write_bytes",
    "I/O operations": "io_read_ops + io_write_ops",
    "I/O size": "(io_read_bytes + io_write_bytes) / nullif(io_read_ops + io_write_ops, 0)",
}
_RULE = f"{_CORES} > 4 OR {_GPU} > 0.8 OR mem_mean_bytes / nullif(mem_peak_bytes, 0) > 0.9"
_COLUMNS = [f"input_{place}" for place in range(len(INPUTS))]
_RANDOM, _ORDERED = "random rows (hindsight)", "by time and family"
_FOLDS = 5
_ROLES = 12
_MOST_JOBS, _MOST_TO_SEARCH, _MOST_TO_EXPLAIN = 500_000, 30_000, 2_000
_FEWEST_OF_EACH = 25


@dataclass(frozen=True)
class _Study:
    rows: pa.Table
    inputs: Array
    labels: Array
    settings: JobRisk
    threads: int

    def fit(self, train: Array, parameters: Parameters) -> Trees:
        # Guessing thresholds at random helps on a few thousand jobs, and is no part of the set-up.
        plain = {**parameters, "extra_trees": False}
        inputs, labels = self.inputs[train], self.labels[train]
        return Trees.fit(inputs, labels, plain, seed=self.settings.seed, threads=self.threads)

    def score(self, train: Array, test: Array, parameters: Parameters) -> float | None:
        return roc_auc(self.labels[test], self.fit(train, parameters).score(self.inputs[test]))

    def search(self, folds: list[tuple[Array, Array]]) -> Parameters:
        step = len(folds[-1][0]) // _MOST_TO_SEARCH + 1
        return max(
            candidates(self.settings.trials, self.settings.seed),
            key=lambda tried: sum(self.score(a[::step], b, tried) or 0 for a, b in folds),
        )

    def judge(self, train: Array, test: Array, trees: Trees) -> tuple[Evidence, Array]:
        measured = self.inputs[:, : len(INPUTS)]
        said = {
            MODEL: sigmoid(trees.score(self.inputs[test], self.threads)),
            "published rule": self.rows["rule"].to_numpy()[test].astype(float),
            "anomaly score": Usual(measured[train[self.labels[train] == 0]]).score(measured[test]),
        }
        facts = (self.rows[name].to_numpy()[test] for name in ("label", "kin", "start_s", "lost"))
        threshold, seed = self.settings.risky_probability, self.settings.seed
        return judge(Tested(*facts), said, threshold=threshold, seed=seed), said[MODEL]


def published(
    scope: Scope, test_from: datetime | str | None, threads: int, progress: Progress
) -> Backtest:
    """Runs both splits. The figures of the random one start with `hindsight_`."""
    rows = _measured_jobs(scope)
    labels = rows["label"].to_numpy()
    if rarer(labels) < _FEWEST_OF_EACH:
        reason = (
            f"This takes {_FEWEST_OF_EACH} failed and {_FEWEST_OF_EACH} completed jobs with "
            f"measured usage, and there are {labels.sum():,} and {(labels == 0).sum():,}. PAI's "
            f"sensor table, or {how_to_get(scope, 'cpu_use')}, would supply usage."
        )
        return Backtest(too_little(scope, TITLE, reason))
    roles = _commonest_roles(rows)
    inputs = np.column_stack([as_matrix(rows, _COLUMNS), *roles]).astype(np.float32)
    study = _Study(rows, inputs, labels, scope.settings.job_risk, threads)
    progress("Fitting on random rows")
    random, spread = _at_random(study)
    splits, predictions = {_RANDOM: random}, []
    progress("Fitting on earlier families")
    moment = None if test_from is None else scope.time(test_from).timestamp()
    if ordered := _in_order(study, moment):
        splits[_ORDERED], said = ordered
        predictions = [said]
    compared = [
        {"split": split, **row} for split, found in splits.items() for row in found.tables["scores"]
    ]
    honest = splits.get(_ORDERED, Evidence({"roc_auc": None, "baseline_roc_auc": None}))
    hindsight = {f"hindsight_{key}": value for key, value in random.figures.items()}
    both = honest.adding(hindsight, protocols=compared, random_folds=spread)
    result = present(TITLE, both, _summary(both.figures), _notes(study))
    brief = {key: replace(t, detail=key != "protocols") for key, t in result.tables.items()}
    return Backtest(replace(result, tables=brief), predictions=predictions)


def _measured_jobs(scope: Scope) -> pa.Table:
    inputs = ", ".join(f"{sql} AS {n}" for n, sql in zip(_COLUMNS, INPUTS.values(), strict=True))
    family = "OVER (PARTITION BY cluster, family_id)"
    jobs = scope.engine.keep(f"""
        SELECT *, min(start_s) {family} AS first_s,
            max(coalesce(end_s, start_s)) {family} AS last_s,
            dense_rank() OVER (ORDER BY cluster, family_id) AS kin,
            row_number() OVER (ORDER BY start_s NULLS FIRST, cluster, job_id, submitted_at) AS n
        FROM (SELECT cluster, job_id, family_id, submitted_at, task_role, label, end_s, {inputs},
                begin_s AS start_s, CASE WHEN {_RULE} THEN 1 ELSE 0 END AS rule,
                coalesce(label * gpu_hours, 0) AS lost
              FROM {scope.jobs} j WHERE label IS NOT NULL) j
        WHERE coalesce({", ".join(_COLUMNS)}) IS NOT NULL""")
    stride = scope.engine.value(f"SELECT count(*) FROM {jobs}") // _MOST_JOBS + 1
    return scope.engine.table(f"""
        SELECT cluster, job_id, submitted_at, task_role, label, rule, lost, kin, first_s, last_s,
            coalesce(start_s, first_s, 0) AS start_s, {", ".join(_COLUMNS)}
        FROM {jobs} WHERE n % {stride} = 0 ORDER BY n""")


def _commonest_roles(rows: pa.Table) -> list[Array]:
    tally = rows["task_role"].drop_null().value_counts().to_pylist()
    commonest = sorted(tally, key=lambda role: (-role["counts"], role["values"]))[:_ROLES]
    return [
        pc.equal(rows["task_role"], role["values"]).fill_null(False).to_numpy()
        for role in commonest
    ]


def _at_random(study: _Study) -> tuple[Evidence, list[dict[str, object]]]:
    shuffled = np.random.default_rng(study.settings.seed).permutation(len(study.labels))
    # Dealing the rows out by label gives each part the same failure rate.
    dealt = shuffled[np.argsort(study.labels[shuffled], kind="stable")]
    train, test = _dealt(dealt)[0]
    folds = _dealt(train)
    parameters = study.search(folds)
    spread: list[dict[str, object]] = [
        {"fold": number, "roc_auc": study.score(*fold, parameters)}
        for number, fold in enumerate(folds, 1)
    ]
    found, _ = study.judge(train, np.sort(test), study.fit(train, parameters))
    scores = [row["roc_auc"] for row in spread if isinstance(row["roc_auc"], float)]
    limits = {"fold_roc_auc_low": min(scores), "fold_roc_auc_high": max(scores)}
    return found.adding(limits), spread


def _dealt(rows: Array) -> list[tuple[Array, Array]]:
    part = np.arange(len(rows)) % _FOLDS
    return [(rows[part != held], rows[part == held]) for held in range(_FOLDS)]


def _in_order(study: _Study, moment: float | None) -> tuple[Evidence, pa.Table] | None:
    """Learns from the families that were over before a moment, and tests on those begun after."""
    first, last = (study.rows[name].to_numpy().astype(float) for name in ("first_s", "last_s"))
    if np.isnan(first).all():
        return None
    moment = float(np.nanquantile(first, TRAINING_SHARE)) if moment is None else moment
    train, test = np.flatnonzero(last < moment), np.flatnonzero(first >= moment)
    if rarer(study.labels[train]) < _FOLDS or not len(test):
        return None
    inner = np.quantile(first[train], 0.8)
    fold = train[last[train] < inner], train[first[train] >= inner]
    usable = rarer(study.labels[fold[0]])
    trees = study.fit(train, study.search([fold]) if usable else DEFAULT_PARAMETERS)
    found, said = study.judge(train, test, trees)
    shap = trees.contributions(study.inputs[test[:: len(test) // _MOST_TO_EXPLAIN + 1]])[:, :-1]
    sizes = dict(zip(INPUTS, np.abs(shap).mean(axis=0).tolist(), strict=False))
    sizes["task role"] = float(np.abs(shap[:, len(INPUTS) :].sum(axis=1)).mean())
    named = study.rows.select(["cluster", "job_id", "submitted_at"]).take(test)
    evidence = found.adding({"test_from_at": moment}, importance=by_effect("topic", sizes))
    return evidence, named.append_column("probability", pa.array(said))


def _summary(figures: dict[str, float]) -> list[str]:
    ordered = "Split by time and family, one side has too few failures or successes to score."
    if figures["roc_auc"] is not None:
        ordered = f"Split by time and family, the same inputs score {figures['roc_auc']:.3f}."
    return [
        f"With hindsight, on random rows, the published set-up scores ROC-AUC "
        f"{figures['hindsight_roc_auc']:.3f} ({figures['hindsight_fold_roc_auc_low']:.3f} to "
        f"{figures['hindsight_fold_roc_auc_high']:.3f} over {_FOLDS} folds).",
        ordered,
    ]


def _notes(study: _Study) -> list[str]:
    absent = [
        name for name, col in zip(INPUTS, study.inputs.T, strict=False) if np.isnan(col).all()
    ]
    notes = [
        "Hindsight: both splits read usage over the whole run that they label, so they recognise a "
        "finished failure. `nodewise backtest jobs` measures prediction at submission.",
        f"They cover {count(len(study.labels), 'job')} with measured usage, an even sample if "
        f"there are over {_MOST_JOBS:,}. The published rule flags over 4 cores in use, GPU use "
        "over 80%, or mean RAM over 0.9 of its peak.",
    ]
    return [*notes, f"The data lacks these inputs: {', '.join(absent)}."] if absent else notes
