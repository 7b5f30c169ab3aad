"""Loading the accounting logs of PBS and LSF, beside sacct's text for the same jobs."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.speed.data import MILLION, Data
from benchmarks.speed.measuring import Line, Run, nodewise

_LOGS = {"pbs": ("accounting", "PBS's daily logs"), "lsf": ("lsb.acct", "LSF's lsb.acct")}


def measure(data: Data) -> Iterator[Line]:
    """Yields a line for each scheduler."""
    size = data.size(MILLION)

    def simulate(scheduler: str, folder: Path) -> Run:
        return nodewise(folder, "simulate", folder, "--jobs", size, "--format", scheduler)

    def ingest(path: Path) -> Run:
        with data.scratch() as folder:
            return nodewise(folder / "new", "ingest", path)

    slurm = ingest(data.files(MILLION)[0])
    yield Line(f"Ingest {size:,} jobs from sacct", f"{slurm}, {slurm.cpu_s:.1f} s of CPU")
    for scheduler, (log, name) in _LOGS.items():
        own = ingest(data.made(f"{scheduler}-{size}", partial(simulate, scheduler)) / log)
        yield Line(
            f"Ingest the same from {name}",
            f"{own}, {own.cpu_s:.1f} s of CPU: {own.wall_s / slurm.wall_s:.1f} times sacct's time",
            "twice sacct's time",
            own.wall_s <= 2 * slurm.wall_s,
        )
