"""The GPU models that a job could move to."""

from collections import defaultdict
from dataclasses import dataclass

from nodewise.analyses.requests.offer import Hardware, offer_of
from nodewise.domain.gpus import identify
from nodewise.query.scope import Scope


@dataclass(frozen=True)
class Target:
    """A GPU model that a cluster owns, in its smallest size.

    Attributes:
        cluster: The cluster.
        model: The model, in the site's spelling.
        vram_bytes: The memory of one GPU.
        partitions: The partitions that have it.
        gpus: The most GPUs that one node has; None if unknown, as are the next two.
        cpus: The most cores.
        mem_bytes: The most RAM.
    """

    cluster: str
    model: str
    vram_bytes: float
    partitions: tuple[str, ...]
    gpus: float | None
    cpus: float | None
    mem_bytes: float | None


def targets(scope: Scope) -> list[Target]:
    """Returns the models that the selected clusters offer, smallest first."""
    makes: dict[tuple[str, str], list[Hardware]] = defaultdict(list)
    for cluster in scope.clusters:
        for make in offer_of(scope, cluster).nodes:
            if (model := make.gpu_model) and "+" not in model and identify(model).fraction == 1:
                makes[cluster, model].append(make)
    found = []
    for (cluster, model), sizes in makes.items():
        if vram_bytes := min(make.vram_bytes or 0 for make in sizes):
            own = [make for make in sizes if make.vram_bytes == vram_bytes]
            names = tuple(sorted({name for make in own for name in make.partitions or ()}))
            gpus, cpus, mem_bytes = (
                max(getattr(make, key) or 0 for make in own) or None
                for key in ("gpus", "cpus", "mem_bytes")
            )
            found.append(Target(cluster, model, float(vram_bytes), names, gpus, cpus, mem_bytes))
    return sorted(found, key=lambda target: (target.vram_bytes, target.model, target.cluster))
