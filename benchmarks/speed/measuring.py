"""Times a whole process, and states a measurement beside its target."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

GIB = 2**30
_SCRIPTS = Path(sys.executable).parent
# A process's peak memory starts at its parent's, so a small parent does the measuring.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as figures:
    wall_s = time.perf_counter() - start
    print(wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss, file=figures)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Run:
    """What one process took, and what it printed."""

    wall_s: float
    cpu_s: float
    peak_gib: float
    output: str

    def __str__(self) -> str:
        return f"{self.wall_s:.2f} s, {self.peak_gib:.2f} GiB"


@dataclass(frozen=True)
class Line:
    """One row of the report.

    Attributes:
        work: What was done, with its size.
        measured: The figures, with their units.
        target: What they should be.
        met: Whether they are; None for a row that only informs.
    """

    work: str
    measured: str
    target: str = ""
    met: bool | None = None


def run(*command: str | int | Path) -> Run:
    """Runs a command to its end.

    Raises:
        RuntimeError: It failed.
    """
    with tempfile.NamedTemporaryFile("r") as figures:
        launch = [sys.executable, "-S", "-c", _LAUNCHER, figures.name, *map(str, command)]
        done = subprocess.run(launch, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(f"{command} exited with {done.returncode}:\n{done.stderr}")
        wall_s, cpu_s, peak_kib = map(float, figures.read().split())
    return Run(wall_s, cpu_s, peak_kib * 1024 / GIB, done.stdout)


def script(name: str) -> Path:
    """Returns a command of this environment."""
    return _SCRIPTS / name


def nodewise(workspace: Path, *arguments: str | int | Path) -> Run:
    """Runs a nodewise command on a workspace."""
    return run(script("nodewise"), "--workspace", workspace, *arguments)


def python(module: str, *arguments: str | int | Path) -> Run:
    """Runs one of the benchmark's modules as a process of its own."""
    return run(sys.executable, "-m", f"{__package__}.{module}", *arguments)


def median_of(times: int, measure: Callable[[], Run]) -> Run:
    """Returns the run with the median wall time."""
    runs = sorted((measure() for _ in range(times)), key=lambda found: found.wall_s)
    return runs[len(runs) // 2]


def about(seconds: float, guide_s: float) -> bool:
    """Returns whether a time is within half again of its guide."""
    return seconds <= 1.5 * guide_s
