"""Runs the stages of a simulation in order, and writes its files."""

from collections.abc import Iterator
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
from nodewise.simulator.inventory import nodes_at_end, print_events, print_limits, print_node
from nodewise.simulator.jobstats import choose_summarised
from nodewise.simulator.kinds import draw_kinds
from nodewise.simulator.logs import write_logs
from nodewise.simulator.queue import Queue, plant_queue
from nodewise.simulator.records import Batch, Records
from nodewise.simulator.runs import plant_runs
from nodewise.simulator.sacct import HEADER, print_jobs
from nodewise.simulator.scheduler import schedule
from nodewise.simulator.submissions import draw_submissions
from nodewise.simulator.truth import Truth, collect_truth
from nodewise.simulator.usage import choose_idle_running, draw_launches, draw_usage
from nodewise.simulator.users import draw_users
from nodewise.simulator.workload import build_workload

_NODE_DAYS_PER_JOB = 64 * 90 / 40_000
_MOST_DAYS = 7_300
_ATTEMPTS_PER_BATCH = 50_000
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

    limits, advised = workload.time_limit, list[Advised]()
    nodes_now = nodes_at_end(cluster, faults.outages, attempts, kinds, period)
    queue = plant_queue(log_rng.spawn(1)[0], period, nodes_now, users, kinds, attempts, limits)
    folder.mkdir(parents=True, exist_ok=True)
    if logs:
        sitting = submissions.sitting[attempts.submission]
        causes = write_logs(log_rng, folder / "logs", period, faults, kinds, attempts, sitting)
        truth = replace(truth, log_causes=causes)

    def batches(size: int, plan: Advising | None) -> Iterator[Batch]:
        for rows in (slice(first, first + size) for first in range(0, len(attempts), size)):
            some = attempts[rows]
            usage = draw_usage(usage_rng, some, kinds, launches, idle_running[rows])
            if plan:
                usage, told = advise(usage_rng.spawn(1)[0], plan, period, users, kinds, some, usage)
                advised.extend(told)
            sitting = submissions.sitting[some.submission]
            yield Batch(kinds, launches, limits, some, usage, sitting, summarised[rows])
        if planted:
            yield planted.batch(chain_rng)

    if scheduler == "slurm":
        texts = {
            "jobs.txt": HEADER,
            "nodes.txt": "".join(print_node(node, period) for node in nodes_now),
            "events.txt": print_events(faults.outages, period),
            "queue.txt": queue.text,
            "limits.txt": print_limits(cluster),
        }
        written = tuple(folder / name for name in texts)
        for name, text in texts.items():
            (folder / name).write_bytes(text.encode())
        with written[0].open("ab") as file:
            # Who is told depends on all their jobs.
            for batch in batches(len(attempts) if advising else _ATTEMPTS_PER_BATCH, advising):
                file.write(print_jobs(batch, batch.rows(period, users), steps=steps))
    else:
        table = pa.concat_tables(it.rows(period, users) for it in batches(len(attempts), None))
        records = Records(period, nodes_now, faults.outages, table, queue.reasons)
        written = _WRITERS[scheduler](records, folder)
    return Simulation(written[0], written[1], written[2], truth, queue, written[3:], tuple(advised))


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
