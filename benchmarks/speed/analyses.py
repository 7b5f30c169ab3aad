"""Each analysis over ten million jobs, and the commands that must feel instant."""

import json
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.speed.data import MILLION, Data
from benchmarks.speed.measuring import Line, Run, about, median_of, nodewise, python, run, script
from nodewise.domain.sql import literal

_JOBS = 10 * MILLION
_COMMANDS = (
    "waste", "waste --by node", "waste --by month", "vram", "hoarding", "efficiency", "queue",
    "failures", "advice", "jobs", "status", "nodes", "node r01n01", "place --gpus 4",
    "waste --since 30d", "vram --since 30d", "hoarding --since 30d", "efficiency --since 30d",
)  # fmt: skip
_READ_BY_WASTE = (
    "cluster", "user_name", "partition_name", "state", "submitted_at", "started_at", "ended_at",
    "observed_at", "elapsed_s", "nodes", "cpus", "gpus", "gpu_model", "gpus_by_model", "cpu_used_s",
    "gpu_util", "gpu_util_peak", "energy_j", "gpu_energy_j", "assumed",
)  # fmt: skip
_GUIDE_S, _MOST_GIB = 3, 4
_HELP_S, _JOB_S = 0.3, 1


def measure(data: Data) -> Iterator[Line]:
    """Yields the time and peak memory of each command as a whole process."""
    helped = median_of(5, lambda: run(script("nodewise"), "--help"))
    yield Line("`--help`", str(helped), f"about {_HELP_S} s", about(helped.wall_s, _HELP_S))
    for size in (2 * MILLION, _JOBS):
        with data.copy(size) as workspace:
            yield from _one_job(workspace, data.size(size))
    jobs = f"{data.size(_JOBS):,} jobs"
    floor = python("bare_scan", data.workspace(_JOBS), *_READ_BY_WASTE)
    yield Line(f"DuckDB alone, only decoding the columns that `waste` reads, {jobs}", str(floor))
    with data.copy(_JOBS) as workspace:
        for command in _COMMANDS:
            yield _judged(f"`{command}`, {jobs}", nodewise(workspace, *command.split()))
        # The first overview saves its backtest for the later ones.
        (workspace / "documents" / "job-evidence.json").unlink(missing_ok=True)
        for turn in ("first", "again"):
            yield _judged(f"`overview`, {turn}, {jobs}", nodewise(workspace, "overview"))


def _judged(work: str, took: Run) -> Line:
    met = about(took.wall_s, _GUIDE_S) and took.peak_gib < _MOST_GIB
    return Line(work, str(took), f"about {_GUIDE_S} s, under {_MOST_GIB} GiB", met)


def _one_job(workspace: Path, size: int) -> Iterator[Line]:
    """Times a failed job, whose diagnosis looks at its neighbours, and one that gets advice."""
    middle = """
        SELECT job_id FROM jobs WHERE state = 'FAILED' AND gpus > 0 AND submitted_at >= (
            SELECT min(submitted_at) + (max(submitted_at) - min(submitted_at)) / 2 FROM jobs)
        ORDER BY submitted_at, job_id LIMIT 1"""
    (failed,) = json.loads(nodewise(workspace, "sql", middle, "--output", "json").output)
    advice = json.loads(nodewise(workspace, "advice", "--output", "json").output)
    user, name = (literal(advice["tables"]["advice"][0][key]) for key in ("user_name", "job_name"))
    latest = f"""
        SELECT job_id FROM jobs WHERE state = 'COMPLETED' AND user_name = {user}
            AND job_name = {name} ORDER BY ended_at DESC, job_id LIMIT 1"""
    (advised,) = json.loads(nodewise(workspace, "sql", latest, "--output", "json").output)
    shutil.rmtree(workspace / "cache")
    for which, job, times in (
        ("the day's first with advice", advised, 1),
        ("with advice", advised, 3),
        ("failed", failed, 3),
    ):
        took = median_of(times, partial(nodewise, workspace, "job", job["job_id"]))
        work = f"`job ID`, {which}, {size:,} jobs"
        yield Line(work, str(took), f"about {_JOB_S} s", about(took.wall_s, _JOB_S))
