"""A simulated cluster to try nodewise on."""

import os
import sys
from collections.abc import Sequence
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from platformdirs import user_data_path

from nodewise.domain.errors import ArgumentError, WorkspaceError
from nodewise.domain.progress import Progress
from nodewise.domain.result import Row
from nodewise.domain.schemas import SIMULATED_CLUSTER
from nodewise.store.scratch import Scratch
from nodewise.workspace import Workspace

if TYPE_CHECKING:
    from nodewise.simulator import Simulation

# Each log is a file, and advice is planted in all the jobs at once.
_MOST_JOBS_IN_FULL = 200_000
_CLUSTERS = " UNION ".join(f"SELECT cluster FROM {t}" for t in ("jobs", "nodes", "node_events"))


def write_simulation(
    folder: Path,
    *,
    jobs: int,
    seed: int,
    nodes: int | None = None,
    logs: bool = False,
    scheduler: str = "slurm",
    advises: bool = False,
) -> "Simulation":
    """Writes a simulated cluster's records into `folder`."""
    from nodewise.simulator import simulate
    from nodewise.simulator.advising import Advising

    advising = Advising(days=35, reach=0.5, idle_share=0.35) if advises else None
    try:
        return simulate(
            folder,
            jobs=jobs,
            seed=seed,
            nodes=nodes,
            logs=logs,
            scheduler=scheduler,
            advising=advising,
        )
    except ValueError as error:
        raise ArgumentError(str(error)) from None
    except OSError as error:
        raise WorkspaceError(f"Cannot write to {folder}: {error.strerror}.") from None


def open_demo(folder: str | None, *, jobs: int, seed: int, progress: Progress) -> Workspace:
    """Returns a workspace with a simulated cluster, which it ingests and trains on the first time.

    Without `folder` it is `NODEWISE_WORKSPACE`, unless that holds real records, or else the demo's.
    """
    own = user_data_path("nodewise") / f"demo-{jobs}-{seed}"
    workspace = Workspace(Path(folder or os.environ.get("NODEWISE_WORKSPACE") or own), progress)
    held = _clusters(workspace)
    if not all(name.startswith(SIMULATED_CLUSTER) for name in held):
        if folder or workspace.path == own.resolve():
            raise WorkspaceError(
                f"{workspace.path} holds real records, which the demo will not mix with simulated "
                "ones. Name an empty folder with --workspace."
            )
        return open_demo(str(own), jobs=jobs, seed=seed, progress=progress)
    if not held:
        progress("Simulating a cluster")
        with closing(Scratch()) as scratch:
            full = jobs <= _MOST_JOBS_IN_FULL
            made = write_simulation(scratch.path, jobs=jobs, seed=seed, logs=full, advises=full)
            workspace.ingest(*made.files, strict=True)
            if full:
                load_logs(workspace, scratch.path / "logs", progress)
        for at in sorted({told.at for told in made.advised}):
            workspace.advised([t.user for t in made.advised if t.at == at], on="gpus", at=at)
        workspace.train()
    return workspace


def load_logs(workspace: Workspace, folder: Path, progress: Progress) -> None:
    """Reads the simulated jobs' logs as `sync` would, though no Slurm says where they are."""
    from nodewise.loading.job_logs import stage_causes
    from nodewise.loading.load import staging_for, store_staged
    from nodewise.sources.base import ReadOptions
    from nodewise.sources.live.job_logs import Places
    from nodewise.store.storage import Store

    def places_of(jobs: Sequence[Row]) -> list[Places]:
        return [Places(os.geteuid(), [f"{real}/slurm-{job['job_id']}.out"]) for job in jobs]

    store, real = Store(workspace.path), folder.resolve()
    with staging_for(store, ReadOptions(ZoneInfo("UTC")), progress) as staging:
        for cluster in _clusters(workspace):
            stage_causes(staging, cluster, datetime(1970, 1, 1, tzinfo=UTC), places_of, sys.maxsize)
        if staging.incoming:
            store_staged(store, staging)


def _clusters(workspace: Workspace) -> list[str]:
    return [row["cluster"] for row in workspace.sql(_CLUSTERS).rows]
