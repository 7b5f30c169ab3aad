"""What a job is expected to lose: its probability, times its hourly cost, times its run."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from nodewise.domain.result import Row
from nodewise.domain.settings.prices import Tariff
from nodewise.query.facts import rows_of_site
from nodewise.query.scope import Scope
from nodewise.risk.evidence import Array
from nodewise.risk.grouping import coded, grouped
from nodewise.risk.jobs.history import RUN_GROUPS, Facts

PRICED_BY = ("cluster", "partition_name", "gpu_model", "gpus", "cpus")
# A wider group's mean counts as this many runs of the narrower group.
_WIDER_WEIGHT = 3
_PARTITION_MODELS = """
    SELECT cluster, name, min(gpu_model) AS model
    FROM (SELECT cluster, gpu_model, unnest(partitions) AS name FROM nodes) n
    GROUP BY cluster, name HAVING count(DISTINCT gpu_model) = 1"""


def usual_run_s(facts: Facts, runs: str = "runs") -> Array:
    """Returns the mean of the latest like `runs` or `failed_runs`, pulled to wider groups'."""
    mean = np.full(len(facts["time_limit_s"]), np.nan)
    for group in RUN_GROUPS:
        wider = np.where(np.isnan(mean), 0, _WIDER_WEIGHT)
        weight = facts[f"{group}_{runs}"] + wider
        total = facts[f"{group}_{runs}_s"] + wider * np.nan_to_num(mean)
        mean = total / np.where(weight > 0, weight, np.nan)
    return mean


def failed_run_s(facts: Facts) -> Array:
    """Returns how long each job would have run if it failed, or NaN if no run is known."""
    every, failed = usual_run_s(facts), usual_run_s(facts, "failed_runs")
    # Failures are few and one long one sways their mean, so all runs have an equal say.
    run_s = np.sqrt(every * np.where(np.isnan(failed), every, failed))
    limit_s = facts["time_limit_s"]
    return np.where((run_s > limit_s) | (facts["short_of_time"] > 0), limit_s, run_s)


def hourly_cost(scope: Scope, job: Mapping[str, Any]) -> float:
    """Returns what an hour of a request is charged, or NaN if that is unknown.

    Where the site charges by `billing` units, it is unknown until Slurm has given the job those.
    """
    tariff, factor = _tariff(scope, job)
    if tariff.billing_hour is not None:
        units = job.get("billing")
        return math.nan if units is None else float(factor * tariff.billing_hour * units)
    return factor * _listed(scope, tariff, job)


def hourly_size(scope: Scope, job: Mapping[str, Any]) -> float:
    """Returns the price of a request's GPUs or cores, by which sizes compare at any site."""
    tariff, factor = _tariff(scope, job)
    return factor * _listed(scope, tariff, job)


def is_billed(scope: Scope, job: Mapping[str, Any]) -> bool:
    """Returns whether a request would be charged by its billing units."""
    return _tariff(scope, job)[0].billing_hour is not None


def of_each(price: Callable[[Scope, Row], float], scope: Scope, jobs: pa.Table) -> Array:
    """Returns the `hourly_cost` or `hourly_size` of many requests."""
    group = grouped(*(coded(jobs[name])[0] for name in PRICED_BY))
    distinct = jobs.select(PRICED_BY).take(np.unique(group, return_index=True)[1])
    return np.array([price(scope, job) for job in distinct.to_pylist()])[group]


def _tariff(scope: Scope, job: Mapping[str, Any]) -> tuple[Tariff, float]:
    where = {"cluster": job["cluster"], "partition": job["partition_name"], "qos": job.get("qos")}
    return scope.tariff_now(**where)


def _listed(scope: Scope, tariff: Tariff, job: Mapping[str, Any]) -> float:
    """The model that a job will get is known only if it names one, or its partition has one."""
    if not job["gpus"]:
        return float((job["cpus"] or math.nan) * tariff.for_core())
    sole = {
        (r["cluster"], r["name"]): r["model"] for r in rows_of_site(scope.engine, _PARTITION_MODELS)
    }
    model = job["gpu_model"] or sole.get((job["cluster"], job["partition_name"]))
    return float(job["gpus"] * tariff.for_gpu(model))
