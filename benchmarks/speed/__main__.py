"""Runs the benchmark's parts, and prints a Markdown table as they finish."""

import argparse
import os
import platform
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from benchmarks.speed.data import Data
from benchmarks.speed.measuring import GIB

# Each is a module with `measure(data: Data) -> Iterator[Line]`.
PARTS = (
    "ingest",
    "schedulers",
    "pai",
    "metrics",
    "analyses",
    "models",
    "dashboard",
    "faults",
    "syncs",
    "logs",
    "spark",
)
_VERDICTS = {True: "met", False: "**missed**", None: ""}


def main() -> None:
    """Parses the command line and reports."""
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}; all by default")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    parser.add_argument("--data", type=Path, default=Path(".bench"), help="keeps the inputs")
    asked = parser.parse_args()
    if unknown := set(asked.parts) - set(PARTS):
        parser.error(f"no part {min(unknown)}; choose from {', '.join(PARTS)}")
    data = Data(asked.data.resolve(), asked.scale)
    print(f"{_machine()} Simulated data, at scale {data.scale:g}.")
    print('A time given as "about" counts as met up to half as much again.\n')
    print("| Work | Measured | Target | |\n|---|---|---|---|", flush=True)
    for part in asked.parts or PARTS:
        for line in import_module(f"{__package__}.{part}").measure(data):
            verdict = _VERDICTS[line.met if data.scale == 1 else None]
            print(f"| {line.work} | {line.measured} | {line.target} | {verdict} |", flush=True)


def _machine() -> str:
    described = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.split(":")[1].strip() for line in described if line.startswith("model name"))
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / GIB
    return (
        f"{len(os.sched_getaffinity(0))} cores ({next(names, platform.machine())}), "
        f"{memory:.0f} GiB, Python {platform.python_version()}, DuckDB {version('duckdb')}."
    )


if __name__ == "__main__":
    main()
