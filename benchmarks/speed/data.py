"""The simulated clusters that the benchmark measures on, made once and kept in a folder."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.speed.measuring import Run, nodewise

MILLION = 1_000_000


@dataclass(frozen=True)
class Data:
    """Simulated files and workspaces.

    Attributes:
        folder: Keeps them between runs.
        scale: Multiplies every size, for a quick look. Targets hold for a scale of 1.
    """

    folder: Path
    scale: float = 1

    def size(self, full: int) -> int:
        """Returns a count at this scale."""
        return max(1, round(full * self.scale))

    def made(self, name: str, make: Callable[[Path], object]) -> Path:
        """Returns the folder `name`, which `make` fills unless an earlier run did."""
        done = self.folder / name
        if not done.exists():
            with self.scratch() as partial:
                make(partial / name)
                (partial / name).rename(done)
        return done

    def files(self, jobs: int) -> list[Path]:
        """Returns the dump, inventory, events and limits of a cluster with about `jobs` jobs."""
        size = self.size(jobs)
        folder = self.made(f"files-{size}", lambda to: nodewise(to, "simulate", to, "--jobs", size))
        return [folder / name for name in ("jobs.txt", "nodes.txt", "events.txt", "limits.txt")]

    def workspace(self, jobs: int) -> Path:
        """Returns a workspace with that cluster. Write only to a `copy` of it."""
        name = f"workspace-{self.size(jobs)}"
        return self.made(name, lambda to: nodewise(to, "ingest", *self.files(jobs)))

    def ingest(self, jobs: int) -> Run:
        """Loads that cluster afresh, and keeps the workspace for the later measurements."""
        files, kept = self.files(jobs), self.folder / f"workspace-{self.size(jobs)}"
        with self.scratch() as folder:
            measured = nodewise(folder / "new", "ingest", *files)
            if kept.exists():
                kept.rename(folder / "old")
            (folder / "new").rename(kept)
        return measured

    @contextmanager
    def copy(self, jobs: int) -> Iterator[Path]:
        """Yields a copy of a workspace that may be changed."""
        with self.scratch() as folder:
            yield shutil.copytree(self.workspace(jobs), folder / "workspace")

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yields an empty folder on the same disk."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder, prefix="scratch-") as folder:
            yield Path(folder)
