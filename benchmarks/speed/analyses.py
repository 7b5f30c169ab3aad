"""Each analysis over ten million jobs, and the commands that must feel instant."""

import json
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed.data import MILLION, Data
from benchmarks.speed.measuring import Line, about, median_of, nodewise, run, script

_JOBS = 10 * MILLION
_DEMO_JOBS = 40_000
_BROKEN_DOWN = ("waste", "failures", "efficiency", "vram", "hoarding", "queue", "advice")
_OTHERS = ("nodes", "overview", "jobs", "status", "node r01n01", "place --gpus 4")
_MONEY = ("statement", "budgets", "savings", "capacity", "waste --by account,qos")
_BY = ("account", "month", "node")
_MOST_TIMES, _MOST_GIB = 2, 2
_HELP_S = 0.3


def measure(data: Data) -> Iterator[Line]:
    """Yields the time and peak memory of each command as a whole process, beside the demo's."""
    helped = median_of(5, lambda: run(script("nodewise"), "--help"))
    yield Line("`--help`", str(helped), f"about {_HELP_S} s", about(helped.wall_s, _HELP_S))
    sizes = (round(_DEMO_JOBS / data.scale), _JOBS)
    with data.copy(sizes[0]) as demo, data.copy(sizes[1]) as large:
        for work, commands in _commands(demo, large).items():
            small = nodewise(demo, *commands[0].split())
            first, again = (nodewise(large, *commands[1].split()) for _ in range(2))
            ratio = first.wall_s / small.wall_s
            yield Line(
                f"`{work}`, {data.size(_JOBS):,} jobs",
                f"{first}: {ratio:.1f} times the demo's {small.wall_s:.2f} s; "
                f"again {again.wall_s:.2f} s",
                f"at most twice, under {_MOST_GIB} GiB",
                ratio <= _MOST_TIMES and first.peak_gib < _MOST_GIB,
            )


def _commands(*workspaces: Path) -> dict[str, list[str]]:
    """Returns each piece of work with its command for each workspace."""
    plain = [*_BROKEN_DOWN, *_OTHERS, *_MONEY]
    plain += [f"{it} --by {by}" for by in _BY for it in _BROKEN_DOWN]
    commands = {command: [command] * len(workspaces) for command in plain}
    early = "SELECT strftime(min(submitted_at) + INTERVAL 31 DAY, '%Y-%m-15') AS it FROM jobs"
    days = [_value(workspace, early) for workspace in workspaces]
    for it in (*_BROKEN_DOWN, "nodes", "overview"):
        commands[f"{it} --since MID-MONTH"] = [f"{it} --since {day}" for day in days]
    for state in ("FAILED", "COMPLETED"):
        middle = f"""
            SELECT job_id AS it FROM jobs WHERE state = '{state}' AND gpus > 0 AND submitted_at >= (
                SELECT min(submitted_at) + (max(submitted_at) - min(submitted_at)) / 2 FROM jobs)
            ORDER BY submitted_at, job_id LIMIT 1"""
        commands[f"job {state}"] = [f"job {_value(workspace, middle)}" for workspace in workspaces]
    return commands


def _value(workspace: Path, query: str) -> str:
    (row,) = json.loads(nodewise(workspace, "sql", query, "--output", "json").output)
    return str(row["it"])
