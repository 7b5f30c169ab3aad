"""What a job is expected to lose: its probability, times its hourly cost, times its run."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from nodewise.query.facts import rows_of_site
from nodewise.query.scope import Scope
from nodewise.risk.evidence import Array
from nodewise.risk.grouping import coded, grouped
from nodewise.risk.jobs.history import RUN_GROUPS, Facts, as_facts

PRICED_BY = ("cluster", "partition_name", "gpu_model")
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


def hourly_cost(scope: Scope, job: Mapping[str, Any]) -> float | None:
    """Returns the price of an hour of a request: of its GPUs, or without any, of its cores."""
    on_gpus, on_cores = _prices(scope, job)
    if job["gpus"]:
        return float(job["gpus"] * on_gpus)
    return job["cpus"] and float(job["cpus"] * on_cores)


def hourly_costs(scope: Scope, jobs: pa.Table) -> Array:
    """Returns the `hourly_cost` of many requests, with NaN for unknown."""
    group = grouped(*(coded(jobs[name])[0] for name in PRICED_BY))
    firsts = jobs.select(PRICED_BY).take(np.unique(group, return_index=True)[1])
    prices = np.array([_prices(scope, job) for job in firsts.to_pylist()]).reshape(-1, 2)
    gpus, cpus = as_facts(jobs.select(["gpus", "cpus"])).values()
    costs: Array = np.where(gpus > 0, gpus * prices[group, 0], cpus * prices[group, 1])
    return costs


def _prices(scope: Scope, job: Mapping[str, Any]) -> tuple[float, float]:
    """The model that a job will get is known only if it names one, or its partition has one."""
    sole = {
        (r["cluster"], r["name"]): r["model"] for r in rows_of_site(scope.engine, _PARTITION_MODELS)
    }
    model = job["gpu_model"] or sole.get((job["cluster"], job["partition_name"]))
    where = {"cluster": job["cluster"], "partition": job["partition_name"], "qos": job.get("qos")}
    return scope.prices_now(model, **where)
