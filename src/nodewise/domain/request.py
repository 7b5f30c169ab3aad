"""What a job asks for, on any scheduler, in the terms of sbatch's options."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nodewise.domain.gpus import identify


@dataclass(frozen=True)
class Request:
    """One job, or one task of an array. A field is what was stated, and None is left to the site.

    The properties give the totals. `Fit.request` has the site's choices filled in.

    Attributes:
        nodes: The fewest nodes. Without it Slurm takes as many as the job needs.
        most_nodes: The top of a range of nodes.
        gres_type: The GPUs' type, which a node's GRES must spell in the same way.
        gpu_model: Their model under any spelling; `a100+v100` for a mix. No option states only it.
        vram_bytes: The memory that each GPU must have. No option states it.
        other_gres: What else each node must have: `("shard", 2)`.
        mem_per_node_bytes: 0 asks for all of it.
        unlimited: It asks to run without a time limit.
        exclusive: It takes whole nodes.
        array_last: The highest index of an array.
        refusals: Sentences on why the scheduler refuses it on any cluster.
        notes: Sentences on what in its script the scheduler or nodewise passes over.
    """

    cluster: str | None = None
    partitions: tuple[str, ...] = ()
    account: str | None = None
    qos: str | None = None
    job_name: str | None = None
    nodes: int | None = None
    most_nodes: int | None = None
    tasks: int | None = None
    tasks_per_node: int | None = None
    cpus_per_task: int | None = None
    cpus_per_gpu: int | None = None
    min_cpus_per_node: int | None = None
    gpus_per_job: int | None = None
    gpus_per_node: int | None = None
    gpus_per_task: int | None = None
    gres_type: str | None = None
    gpu_model: str | None = None
    vram_bytes: float | None = None
    other_gres: tuple[tuple[str, int], ...] = ()
    mem_per_node_bytes: float | None = None
    mem_per_cpu_bytes: float | None = None
    mem_per_gpu_bytes: float | None = None
    time_limit_s: float | None = None
    time_min_s: float | None = None
    unlimited: bool = False
    exclusive: bool = False
    overcommit: bool = False
    constraint: str | None = None
    nodelist: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    array_tasks: int | None = None
    array_last: int | None = None
    refusals: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def partition_name(self) -> str | None:
        """The first of its partitions."""
        return self.partitions[0] if self.partitions else None

    @property
    def node_count(self) -> int:
        """The fewest nodes that its options allow."""
        shares = ((self.tasks, self.tasks_per_node), (self.gpus_per_job, self.gpus_per_node))
        implied = max((math.ceil(all_ / each) for all_, each in shares if all_ and each), default=1)
        return max(self.nodes or implied, len(self.nodelist))

    @property
    def node_ceiling(self) -> float:
        """The most nodes that it says it will take."""
        return self.most_nodes or self.nodes or math.inf

    @property
    def task_count(self) -> int:
        """Its tasks, in total."""
        if self.gpus_per_job and self.gpus_per_task and not self.tasks:
            return math.ceil(self.gpus_per_job / self.gpus_per_task)
        return self.tasks or self.node_count * (self.tasks_per_node or 1)

    @property
    def gpus(self) -> int:
        """Its GPUs, in total."""
        per_node, per_task = self.gpus_per_node or 0, self.gpus_per_task or 0
        return self.gpus_per_job or per_node * self.node_count or per_task * self.task_count

    @property
    def cpu_count(self) -> int:
        """Its cores, in total, at one for each task unless it says more."""
        tasks = self.node_count if self.overcommit else self.task_count
        return max(
            tasks * (self.cpus_per_task or 1),
            self.gpus * (self.cpus_per_gpu or 0),
            self.node_count * (self.min_cpus_per_node or 0),
        )

    @property
    def cpus(self) -> int | None:
        """Its cores, in total, if it says anything of them."""
        said = self.tasks or self.tasks_per_node or self.cpus_per_task or self.cpus_per_gpu
        return self.cpu_count if said or self.min_cpus_per_node else None

    @property
    def mem_bytes(self) -> float | None:
        """Its RAM, in total, if it states an amount."""
        return (
            (self.mem_per_node_bytes or 0) * self.node_count
            or (self.mem_per_cpu_bytes or 0) * self.cpu_count
            or (self.mem_per_gpu_bytes or 0) * self.gpus
            or None
        )


def request_of(job: Mapping[str, Any]) -> Request:
    """Returns a request for what a row of `jobs` held, which may lack any column.

    On one node it has one task. Over several, where the tasks are unknown, it has one a core.
    """
    nodes, model = int(job.get("node_count") or 1), job.get("gpu_model")
    cpus = math.ceil(job.get("cpus") or 0) or None
    gpus = math.ceil(round((job.get("gpus") or 0) / (identify(model or "").fraction or 1), 3))
    return Request(
        cluster=job.get("cluster"),
        partitions=tuple(filter(None, (job.get("partition_name") or "").split(","))),
        account=job.get("account"),
        qos=job.get("qos"),
        job_name=job.get("job_name"),
        nodes=nodes,
        tasks=cpus if nodes > 1 else None,
        cpus_per_task=cpus if nodes == 1 else None,
        gpus_per_job=gpus if gpus % nodes else None,
        gpus_per_node=None if gpus % nodes else gpus // nodes or None,
        gpu_model=model if gpus and "+" not in (model or "") else None,
        mem_per_node_bytes=(job.get("mem_bytes") or 0) / nodes or None,
        time_limit_s=job.get("time_limit_s"),
    )
