"""Runs the stages of a simulation in order, and writes its files."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from nodewise.simulator import kubernetes, lsf, pbs
from nodewise.simulator.advising import Advised, Advising, advise
from nodewise.simulator.attempts import observe
from nodewise.simulator.clock import Period
from nodewise.simulator.endings import revise_endings
from nodewise.simulator.faults import plant_faults
from nodewise.simulator.hardware import build_cluster
from nodewise.simulator.inventory import print_events, print_nodes
from nodewise.simulator.jobstats import admin_comments, choose_summarised
from nodewise.simulator.kinds import draw_kinds
from nodewise.simulator.launches import draw_launches
from nodewise.simulator.limits import print_limits
from nodewise.simulator.logs import write_logs
from nodewise.simulator.queue import Queue, plant_queue
from nodewise.simulator.records import Records, attempt_rows
from nodewise.simulator.runs import plant_runs
from nodewise.simulator.sacct import HEADER, SacctPrinter
from nodewise.simulator.scheduler import schedule
from nodewise.simulator.submissions import draw_submissions
from nodewise.simulator.text import as_bytes
from nodewise.simulator.truth import Truth, collect_truth
from nodewise.simulator.usage import choose_idle_running, draw_usage
from nodewise.simulator.users import draw_users
from nodewise.simulator.workload import build_workload

_NODE_DAYS_PER_JOB = 64 * 90 / 40_000
_MOST_DAYS = 7_300
_ATTEMPTS_PER_CHUNK = 50_000
# Each returns the paths of the jobs, the nodes, the events and anything else that it wrote.
_WRITERS = {"pbs": pbs.write, "lsf": lsf.write, "kubernetes": kubernetes.write}


@dataclass(frozen=True)
class Simulation:
    """The files of a simulated cluster, and what was planted in them."""

    jobs_file: Path
    nodes_file: Path
    events_file: Path
    truth: Truth
    queue: Queue
    others: tuple[Path, ...]
    advised: tuple[Advised, ...] = ()

    @property
    def files(self) -> tuple[Path, ...]:
        """The jobs, nodes, events and other files: for Slurm, the queue and the limits."""
        return tuple(
            dict.fromkeys((self.jobs_file, self.nodes_file, self.events_file, *self.others))
        )


def simulate(
    folder: Path,
    *,
    jobs: int = 40_000,
    nodes: int | None = None,
    days: int | None = None,
    seed: int = 0,
    bad_nodes: int | None = None,
    steps: bool = True,
    logs: bool = False,
    scheduler: str = "slurm",
    advising: Advising | None = None,
) -> Simulation:
    """Simulate a GPU cluster, and write its jobs, nodes, events, queue and limits as text files.

    Args:
        folder: Where to write. It is created if need be, and the five files are replaced.
        jobs: About how many jobs to submit; `truth.totals.attempts` is the exact row count.
        nodes: The cluster's size. By default it follows from `jobs` and `days`.
        days: The period's length. By default it follows from `jobs` and `nodes`.
        seed: The same arguments and seed give the same bytes.
        bad_nodes: How many nodes are bad; by default one in twenty. 0 gives a healthy cluster.
        steps: Whether to write step rows. Without them the file is like that of `sacct -X`.
        logs: Whether to write the jobs' output too, into the folder `logs`.
        scheduler: Whose files to write. The cluster and its jobs are the same for each.
        advising: Tells some users of their idle GPUs, in Slurm's files. `advised` lists them.

    Raises:
        ValueError: If an argument is out of range. Nothing is written then.
    """
    nodes, days, bad_nodes = _dimensions(jobs, nodes, days, bad_nodes)
    # Separate streams: another number of bad nodes leaves the users and their jobs as they are.
    streams = np.random.default_rng(seed).spawn(8)
    fault_rng, work_rng, run_rng, usage_rng, end_rng, launch_rng, chain_rng, log_rng = streams
    period, cluster = Period(days), build_cluster(nodes)
    faults = plant_faults(fault_rng, cluster, period, bad_nodes)
    users = draw_users(work_rng, jobs, nodes)
    kinds = draw_kinds(work_rng, users, cluster)
    submissions = draw_submissions(work_rng, kinds, period, jobs)
    workload = build_workload(work_rng, kinds, submissions, cluster, period, faults.innocent_host)
    scheduled = schedule(run_rng, cluster, faults, kinds, submissions, workload)
    attempts = observe(scheduled, submissions, workload, period)
    del scheduled
    attempts = revise_endings(end_rng, attempts, kinds)
    launches = draw_launches(launch_rng, kinds)
    idle_running = choose_idle_running(attempts, kinds)
    summarised = choose_summarised(attempts, kinds)
    planted = plant_runs(chain_rng, period, cluster, faults, kinds, attempts)
    truth = collect_truth(
        period, cluster, faults, users, kinds, submissions, attempts, idle_running, planted
    )

    queue_rng, limits = log_rng.spawn(1)[0], workload.time_limit
    queue = plant_queue(queue_rng, period, cluster, faults.outages, users, kinds, attempts, limits)
    folder.mkdir(parents=True, exist_ok=True)
    if logs:
        sitting = submissions.sitting[attempts.submission]
        causes = write_logs(log_rng, folder / "logs", period, faults, kinds, attempts, sitting)
        truth = replace(truth, log_causes=causes)
    if scheduler != "slurm":
        usage = draw_usage(usage_rng, attempts, kinds, launches, idle_running)
        sitting = submissions.sitting[attempts.submission]
        tables = [attempt_rows(period, users, kinds, limits, attempts, usage, sitting)]
        tables += [planted.rows(chain_rng, period, users)] if planted else []
        records = Records(period, cluster, faults.outages, pa.concat_tables(tables), queue.reasons)
        written = _WRITERS[scheduler](records, folder)
        return Simulation(written[0], written[1], written[2], truth, queue, written[3:])
    paths = (folder / "jobs.txt", folder / "nodes.txt", folder / "events.txt")
    result = Simulation(*paths, truth, queue, (folder / "queue.txt", folder / "limits.txt"))
    inventory = print_nodes(cluster, faults.outages, attempts, kinds, period)
    result.nodes_file.write_bytes(inventory.encode())
    result.events_file.write_bytes(print_events(faults.outages, period).encode())
    printer = SacctPrinter(period, users, kinds, launches, workload.time_limit, steps=steps)
    result.files[-2].write_bytes(queue.text.encode())
    result.files[-1].write_bytes(print_limits(cluster).encode())
    with result.jobs_file.open("wb") as file:
        file.write(HEADER.encode())
        # Who is told depends on all their jobs.
        at_once = len(attempts) if advising else _ATTEMPTS_PER_CHUNK
        for first in range(0, len(attempts), at_once):
            rows = slice(first, first + at_once)
            chunk = attempts[rows]
            usage = draw_usage(usage_rng, chunk, kinds, launches, idle_running[rows])
            if advising:
                told_rng = usage_rng.spawn(1)[0]
                usage, told = advise(told_rng, advising, period, users, kinds, chunk, usage)
                result = replace(result, advised=told)
            comments = admin_comments(chunk, kinds, usage, summarised[rows])
            sitting = submissions.sitting[chunk.submission]
            file.write(as_bytes(printer.lines(chunk, usage, comments, sitting)))
        if planted:
            file.write(planted.printed(chain_rng, period, users, steps=steps))
    return result


def _dimensions(
    jobs: int, nodes: int | None, days: int | None, bad_nodes: int | None
) -> tuple[int, int, int]:
    """Check the sizes that were given, and choose the others so that the cluster is busy."""
    if jobs < 1:
        raise ValueError(f"jobs must be at least 1, not {jobs}.")
    if nodes is not None and nodes < 2:
        raise ValueError(f"nodes must be at least 2, not {nodes}.")
    if days is not None and not 1 <= days <= _MOST_DAYS:
        raise ValueError(f"days must be from 1 to {_MOST_DAYS}, not {days}.")
    node_days = jobs * _NODE_DAYS_PER_JOB
    if nodes is None:
        fitting = node_days / days if days else 64 * (jobs / 40_000) ** 0.55
        nodes = max(16, round(fitting))
    if days is None:
        days = min(max(3, round(node_days / nodes)), _MOST_DAYS)
    if bad_nodes is None:
        bad_nodes = max(1, round(nodes / 20))
    if not 0 <= bad_nodes < nodes:
        raise ValueError(f"bad_nodes must be from 0 to {nodes - 1}, not {bad_nodes}.")
    return nodes, days, bad_nodes
