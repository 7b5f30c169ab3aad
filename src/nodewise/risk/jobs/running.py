"""The risk of running jobs, from their telemetry so far.

The model learns from snapshots of earlier jobs, each taken at the end of a telemetry interval while
the job still ran. It never sees an interval in which a job ended.
"""

from collections.abc import Iterator
from datetime import datetime

import numpy as np
import pyarrow as pa

from nodewise.analyses.prices import price_notes
from nodewise.domain import states
from nodewise.domain.progress import Progress
from nodewise.domain.result import Result, Row, Table
from nodewise.domain.selection import Selection
from nodewise.domain.sql import is_in, literal, seconds
from nodewise.domain.units import HOUR_S, count, duration, money, percent
from nodewise.marts.efficiency_rules import RULES
from nodewise.marts.ledger import GPUS
from nodewise.query.scope import Scope
from nodewise.risk.evidence import Array
from nodewise.risk.jobs.anomaly import Usual
from nodewise.risk.jobs.backtest import TRAINING_SHARE, Backtest, too_little
from nodewise.risk.jobs.earlier_jobs import shortfalls_of
from nodewise.risk.jobs.history import Facts, as_facts, as_matrix
from nodewise.risk.jobs.predictor import Predictor, is_short, short_probability
from nodewise.risk.jobs.presenting import present, trust
from nodewise.risk.jobs.saved import SavedModel
from nodewise.risk.jobs.scoring import MODEL, Evidence, Tested, judge
from nodewise.risk.jobs.trees import DEFAULT_PARAMETERS, Trees
from nodewise.risk.logistic import sigmoid

TITLE = "Risk of running jobs"
BACKTEST_TITLE = "Predicting failures of running jobs"
_SO_FAR = "OVER (PARTITION BY attempt ORDER BY as_of_s ROWS UNBOUNDED PRECEDING)"
_BEFORE = "OVER (PARTITION BY attempt ORDER BY as_of_s)"


def _mean(value: str) -> str:
    weight = f"sum(CASE WHEN {value} IS NOT NULL THEN covered_s END) {_SO_FAR}"
    return f"sum({value} * covered_s) {_SO_FAR} / nullif({weight}, 0)"


# Each input's words and SQL. The anomaly score reads only the usage.
_USAGE = {
    "mean_util": ("GPU use so far", _mean("gpu_util")),
    "peak_util": ("peak GPU use", f"max(gpu_util_peak) {_SO_FAR}"),
    "latest_util": ("latest GPU use", "gpu_util"),
    "util_change": ("change in GPU use", f"gpu_util - {_mean('gpu_util')}"),
    "mean_vram": ("mean VRAM", f"{_mean('gpu_mem_mean_bytes')} / nullif(gpus, 0)"),
    "peak_vram": ("peak VRAM", f"max(gpu_mem_peak_bytes) {_SO_FAR} / nullif(gpus, 0)"),
    "vram_growth": (
        "growth of VRAM",
        f"gpu_mem_peak_bytes / nullif(lag(gpu_mem_peak_bytes) {_BEFORE}, 0)",
    ),
}
_INPUTS = _USAGE | {
    "age_s": ("time run", "as_of_s - start_s"),
    "limit_used": ("share of the time limit used", "(as_of_s - start_s) / nullif(time_limit_s, 0)"),
    "held": ("GPUs held", "gpus"),
}
_WORDS = [words for words, _ in _INPUTS.values()]
# Snapshots after 1, 2, 4... intervals, so that one long job does not fill the training set.
_CHECKPOINTS = ", ".join(str(2**power) for power in range(16))
_LISTED = ("cluster", "job_id", "user_name", "gpus", "age_s", "gpu_hours", "gpu_idle_s")
_SHOWN = (
    "job_id", "user_name", "expected_lost_cost", "failure_probability", "gpus", "gpu_idle_s",
    "reason", "anomaly_score", "unusual_in",
)  # fmt: skip
_LABELS = {
    "mean_util": "GPU use so far", "failure_probability": "Risk", "reason": "Raised by",
    "expected_lost_cost": "Expected loss", "gpu_idle_s": "GPUs idle for",
}  # fmt: skip
_MOST_JOBS = 20_000
_MOST_RUNNING = 100_000
_FEWEST_OF_EACH = 15
_NEEDS = (
    f"It takes telemetry over time for {_FEWEST_OF_EACH} failed and {_FEWEST_OF_EACH} completed "
    "jobs. `nodewise sync` from Prometheus, or nvidia-smi logs, would supply it."
)


def running_risk(
    scope: Scope, model: SavedModel | None, threads: int, progress: Progress
) -> Result:
    """Returns the selected running jobs by expected loss, and those whose GPUs are idle."""
    running = f"started_at IS NOT NULL AND {is_in('state', states.ACTIVE)}"
    if until := scope.window[1]:
        running = f"started_at < {literal(until)} AND ({running} OR ended_at >= {literal(until)})"
    # The engine cannot skip files by a list of states, but it can by a time.
    span = scope.engine.row(f"""SELECT min(submitted_at) AS first_at,
        count(*) - count(submitted_at) AS undated FROM jobs WHERE {running}""")
    lately = "TRUE" if span["undated"] else f"submitted_at >= {literal(span['first_at'])}"
    every = scope.engine.keep(f"SELECT * FROM {scope.jobs} j WHERE {running} AND {lately}")
    total = scope.engine.value(f"SELECT count(*) FROM {every} j")
    figures = {"running_jobs": total, "sampled_jobs": 0}
    figures |= dict.fromkeys(("risky_jobs", "idle_jobs", "idle_gpus", "expected_lost_cost"))
    if not total:
        return Result(TITLE, ["No selected job is running."], figures)
    jobs = _first(scope, every, "gpu_hours DESC NULLS LAST", _MOST_RUNNING)
    whole = scope.select(Selection(cluster=scope.selection.cluster, until=until))
    progress("Reading telemetry")
    held, latest = _held(scope, jobs), _snapshots(scope, jobs, "remaining = 1")
    figures["sampled_jobs"], notes = latest.num_rows, []
    said = {name: np.full(len(held), np.nan) for name in ("failure_probability", "anomaly_score")}
    said |= {"mean_util": np.full(len(held), np.nan)}
    said |= {name: np.full(len(held), None) for name in ("reason", "unusual_in")}
    places = latest["attempt"].to_numpy() - 1
    said["mean_util"][places] = as_facts(latest.select(["mean_util"]))["mean_util"]
    if len(places):
        progress("Fitting the usage model")
        past, seed = _past(whole), scope.settings.job_risk.seed
        found = _scored(past, as_matrix(latest, _INPUTS), seed, threads)
        for name, values in found.items():
            said[name][places] = values
        notes = [f"No probabilities from telemetry yet. {_NEEDS}"]
        if "failure_probability" in found:
            tested = _tested(whole, past, None, threads)
            figures |= {k: tested and tested.figures[k] for k in ("roc_auc", "baseline_roc_auc")}
            notes = [_verdict(tested) if tested else "There is too little history to backtest it."]
        notes.append("The anomaly score is the share of completed jobs with less unusual usage.")
    predictor = model.predictor if model else Predictor()
    said |= _with_requests(said, held, shortfalls_of(whole, jobs), predictor.short_probability)
    data = held.select(_LISTED)
    for name, values in said.items():
        data = data.append_column(name, pa.array(values, from_pandas=True))
    idle = data.filter(as_facts(held.select(["gpu_idle_s"]))["gpu_idle_s"] > 0)
    if held["gpu_idle_s"].null_count < len(held):
        figures |= {"idle_jobs": len(idle), "idle_gpus": sum(idle["gpus"].to_pylist())}
    rated = ~np.isnan(said["failure_probability"])
    if rated.any():
        threshold = scope.settings.job_risk.risky_probability
        figures["risky_jobs"] = int((said["failure_probability"] >= threshold).sum())
        figures["expected_lost_cost"] = float(np.nansum(said["expected_lost_cost"]))
        notes += price_notes(scope, jobs=jobs)
    if total > _MOST_RUNNING:
        notes.append(f"Only the {_MOST_RUNNING:,} jobs with most GPU-hours are looked at.")
    rated[places] = True
    order = [
        (n, "descending") for n in ("expected_lost_cost", "failure_probability", "anomaly_score")
    ]
    idle = idle.sort_by([("gpus", "descending"), ("gpu_idle_s", "descending")])
    tables = {
        "jobs": Table("Running jobs", data.filter(rated).sort_by(order), _SHOWN),
        "idle": Table("Idle GPUs", idle, ("job_id", "user_name", "gpus", "gpu_idle_s")),
    }
    tables = {key: table for key, table in tables.items() if table}
    summary = list(_in_words(scope, figures, idle.slice(0, 1).to_pylist()))
    return Result(TITLE, summary, figures, tables, notes=notes, labels=_LABELS)


def _first(scope: Scope, jobs: str, order: str, most: int) -> str:
    """Keeps the first jobs in some order, numbered as `attempt`."""
    identity = "cluster, job_id, submitted_at, job_id_raw"
    return scope.engine.keep(f"""SELECT *, row_number() OVER (ORDER BY {identity}) AS attempt
        FROM (SELECT * FROM {jobs} j ORDER BY {order}, {identity} LIMIT {most}) j""")


def _held(scope: Scope, jobs: str) -> pa.Table:
    """Returns what running jobs hold, and for how long the warning counts their GPUs as idle."""
    idle, now = RULES["gpu_idle_now"].check(scope.settings.efficiency), literal(scope.now)
    return scope.engine.table(f"""
        SELECT cluster, job_id, user_name, gpus, gpu_hours, time_limit_s,
            cost / nullif(hours, 0) AS hourly_cost,
            greatest(least(end_s, {seconds(now)}) - begin_s, 0) AS age_s,
            CASE WHEN {idle.among} AND coalesce(observed_at >= {now} - INTERVAL 1 DAY, TRUE) THEN
                CASE WHEN {idle.breaks} THEN {idle.hours} * {HOUR_S} / nullif(gpus, 0)
                    WHEN NOT ({idle.breaks}) THEN 0 END END AS gpu_idle_s
        FROM (SELECT *, {GPUS.most_use} AS gpu_use, gpus > 0 AS on_gpus FROM {jobs} j) j
        ORDER BY attempt""")


def _with_requests(said: Facts, held: pa.Table, needs: Facts, least: float) -> Facts:
    """Returns the risks, raised where a request is too small, and what each is expected to lose."""
    raised = is_short(needs) & ~(said["failure_probability"] > least)
    probability = np.where(raised, least, said["failure_probability"])
    lack = np.where(needs["short_of_memory"] > 0, "too little RAM", "too short a time limit")
    age_s, limit_s, hourly = as_facts(
        held.select(["age_s", "time_limit_s", "hourly_cost"])
    ).values()
    # It fails between now and its kind's usual end, or at a limit that is too short.
    end_s = np.fmax(age_s, np.minimum(needs["kind_mean_time"], np.nan_to_num(limit_s, nan=np.inf)))
    run_s = np.where(needs["short_of_time"] > 0, end_s, (age_s + end_s) / 2)
    return {
        "failure_probability": probability,
        "reason": np.where(raised, lack, said["reason"]),
        "expected_lost_cost": probability * hourly * run_s / HOUR_S,
    }


def _in_words(scope: Scope, figures: Row, most_idle: list[Row]) -> Iterator[str]:
    jobs = count(figures["running_jobs"], "running job")
    for job in most_idle:
        gpus, holders = count(figures["idle_gpus"], "GPU"), count(figures["idle_jobs"], "job")
        yield (
            f"Idle now: {gpus} in {holders}. Job {job['job_id']} has left "
            f"{count(job['gpus'], 'GPU')} idle for {duration(job['gpu_idle_s'])}."
        )
    if figures["risky_jobs"] is not None:
        threshold = percent(scope.settings.job_risk.risky_probability)
        lost = money(figures["expected_lost_cost"], scope.settings.prices.currency)
        yield f"At a risk of {threshold} or more: {figures['risky_jobs']:,} of {jobs}."
        yield f"The jobs that can be scored are expected to lose {lost} to failures."
    if figures["sampled_jobs"]:
        yield f"{figures['sampled_jobs']:,} of {jobs} have telemetry."
    else:
        yield f"No risk can be told from how the {jobs} use their GPUs. {_NEEDS}"


def backtest_running(
    scope: Scope, test_from: datetime | str | None, threads: int, progress: Progress
) -> Backtest:
    """Fits on jobs that had ended before the test period, and judges on those started in it."""
    progress("Fitting the usage model")
    moment = None if test_from is None else scope.time(test_from).timestamp()
    found = _tested(scope, _past(scope), moment, threads)
    if found is None:
        reason = f"Too little data on one side of the test period's start. {_NEEDS}"
        return Backtest(too_little(scope, BACKTEST_TITLE, reason))
    note = (
        "Each row is a snapshot of a job after 1, 2, 4... telemetry intervals, taken while it "
        "still ran. Jobs that ended within their first interval are not covered."
    )
    return Backtest(present(BACKTEST_TITLE, found, [_verdict(found)], [note]))


def _snapshots(scope: Scope, jobs: str, kept: str) -> pa.Table:
    now = scope.now.timestamp() if scope.now else 0
    as_of_s = f"{seconds('u.started_at')} + u.interval_s"
    inputs = ", ".join(f"{sql} AS {name}" for name, (_, sql) in _INPUTS.items())
    return scope.engine.table(f"""
        SELECT * FROM (
            SELECT attempt, cluster, job_id, gpu_hours, label, kin, start_s, finish_s,
                {inputs}, row_number() {_BEFORE} AS intervals,
                row_number() OVER (PARTITION BY attempt ORDER BY as_of_s DESC) AS remaining
            FROM (
                SELECT j.*, {as_of_s} AS as_of_s, u.covered_s, u.gpu_util, u.gpu_util_peak,
                    u.gpu_mem_peak_bytes, u.gpu_mem_mean_bytes
                FROM (SELECT cluster, job_id, submitted_at, attempt, gpus, gpu_hours, label,
                        time_limit_s, begin_s AS start_s, {seconds("ended_at")} AS finish_s,
                        dense_rank() OVER (ORDER BY cluster, family_id) AS kin FROM {jobs} j) j
                JOIN job_usage u ON u.cluster = j.cluster AND u.job_id = j.job_id
                    AND u.submitted_at IS NOT DISTINCT FROM j.submitted_at
                WHERE {as_of_s} <= {now} AND coalesce({as_of_s} < finish_s, TRUE)) j) j
        WHERE {kept} ORDER BY start_s, cluster, job_id, intervals""")


def _past(scope: Scope) -> pa.Table:
    until = scope.window[1]
    ended = f"ended_at < {literal(until)}" if until else "ended_at IS NOT NULL"
    measured = f"""(SELECT * FROM {scope.jobs} j WHERE label IS NOT NULL AND {ended}
        AND job_id IN (SELECT job_id FROM job_usage))"""
    jobs = _first(scope, measured, "ended_at DESC", _MOST_JOBS)
    past = _snapshots(scope, jobs, f"intervals IN ({_CHECKPOINTS})")
    whole = scope.select(Selection(cluster=scope.selection.cluster, until=until))
    short = is_short(shortfalls_of(whole, jobs))[past["attempt"].to_numpy() - 1]
    return past.append_column("short", pa.array(short))


def _fit(past: pa.Table, seed: int, threads: int) -> tuple[Trees | None, Usual | None]:
    inputs, labels = as_matrix(past, _INPUTS), past["label"].to_numpy()
    jobs = labels[past["intervals"].to_numpy() == 1]
    if (jobs == 0).sum() < _FEWEST_OF_EACH:
        return None, None
    usual = Usual(inputs[labels == 0, : len(_USAGE)])
    if jobs.sum() < _FEWEST_OF_EACH:
        return None, usual
    return Trees.fit(inputs, labels, DEFAULT_PARAMETERS, seed=seed, threads=threads), usual


def _scored(past: pa.Table, inputs: Array, seed: int, threads: int) -> dict[str, Array]:
    trees, usual = _fit(past, seed, threads)
    found, words = {}, np.array(_WORDS, object)
    if usual:
        usage = inputs[:, : len(_USAGE)]
        found["anomaly_score"] = usual.score(usage)
        found["unusual_in"] = words[usual.surprise(usage).argmax(axis=1)]
    if trees:
        shap = trees.contributions(inputs)[:, :-1]
        found["failure_probability"] = sigmoid(trees.score(inputs))
        found["reason"] = np.where(shap.max(axis=1) > 0, words[shap.argmax(axis=1)], "nothing")
    return found


def _tested(scope: Scope, past: pa.Table, moment: float | None, threads: int) -> Evidence | None:
    if not past.num_rows:
        return None
    settings, starts = scope.settings.job_risk, past["start_s"].to_numpy()
    moment = float(np.quantile(starts, TRAINING_SHARE)) if moment is None else moment
    known = past.filter(past["finish_s"].to_numpy() < moment)
    trees, usual = _fit(known, settings.seed, threads)
    test = past.filter(starts >= moment)
    if not (trees and usual and test.num_rows):
        return None
    inputs, labels = as_matrix(test, _INPUTS), test["label"].to_numpy()
    use, used, hours = np.nan_to_num(as_matrix(test, ("mean_util", "limit_used", "gpu_hours"))).T
    first = known.filter(known["short"].to_numpy() & (known["intervals"].to_numpy() == 1))
    least = short_probability(first["label"].to_numpy(), np.ones(len(first)))
    said = {
        MODEL: np.maximum(sigmoid(trees.score(inputs)), least * test["short"].to_numpy()),
        "GPUs idle so far": 1.0 - use,
        "published rule: GPU use over 80%": (use > 0.8).astype(float),
        "share of the time limit used": np.minimum(used, 1),
        "anomaly score": usual.score(inputs[:, : len(_USAGE)]),
    }
    tested = Tested(labels, test["kin"].to_numpy(), test["start_s"].to_numpy(), labels * hours)
    found = judge(tested, said, threshold=settings.risky_probability, seed=settings.seed)
    return found.adding({"test_from_at": moment})


def _verdict(found: Evidence) -> str:
    figures = found.figures
    if figures["roc_auc"] is None:
        return "The jobs of the test period all ended the same way, so there is nothing to rank."
    return trust(figures, noun="snapshot")
