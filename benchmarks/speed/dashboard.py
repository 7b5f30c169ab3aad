"""The dashboard on 2 million jobs, with no job model trained.

A page is cold the first time that anyone asks the server for it with that selection, and warm
after that. It is loaded once every panel has its figures. Cold pages are opened one at a time,
after the server's own warming at start-up. Then ten clients open the same pages at random.
Ten ordinary users, whose answers are each their own, then do the same.
"""

import json
import random
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import quote

from benchmarks.speed.browsing import Browser, Load, Server, serving
from benchmarks.speed.data import MILLION, Data
from benchmarks.speed.measuring import Line, nodewise
from nodewise.domain.schemas import SIMULATED_CLUSTER

_JOBS = 2 * MILLION
_CLIENTS = 10
# A cold page should take about a second.
_WARM_S, _COLD_S = 0.3, 1.5
_WALK_S, _WALK_AFTER_LOAD_S, _READING_S = 20, 60, 3
_STUDIES = (
    "/", "/cost", "/efficiency", "/efficiency/vram", "/efficiency/hoarding", "/efficiency/queue",
    "/efficiency/advice", "/failures", "/jobs", "/fleet",
)  # fmt: skip
_UNFILTERED = (
    *_STUDIES, "/warnings", "/compare", "/placement", "/evidence", "/reports", "/data",
    "/statement", "/budgets", "/savings", "/capacity", "/energy",
)  # fmt: skip
_OF_A_USER = ("/", "/jobs", "/cost", "/efficiency", "/efficiency/advice", "/failures")
_BACKTESTS = ("/evidence/nodes", "/evidence/placement", "/evidence/advice")


def measure(data: Data) -> Iterator[Line]:
    """Yields the times of pages when cold, when warm, and while new jobs are worked in."""
    with data.copy(_JOBS) as workspace:
        cold = {
            "without a filter, most of which warming has prepared": _UNFILTERED,
            "of a user, account, node or job": _subjects(workspace),
            "with a window or filter": _selections(workspace),
            "that run a backtest": _BACKTESTS,
        }
        began = time.perf_counter()
        with serving(workspace) as server:
            browser = Browser(server)
            loads = [browser.load("/")]
            home_s = time.perf_counter() - began
            yield Line(
                f"Dashboard on {data.size(_JOBS):,} jobs: start-up",
                f"Home is whole after {home_s:.1f} s; warming ends after "
                f"{server.wait_until_idle() - began:.0f} s ({server.cpu_s:.0f} s of CPU)",
                f"Home within {_COLD_S} s",
                home_s <= _COLD_S,
            )
            for kind, paths in cold.items():
                loads += (found := [browser.load(path) for path in paths])
                yield _cold(kind, found)
            pages = [path for paths in cold.values() for path in paths]
            loads += (warm := _walk(server, pages, _WALK_S, reading_s=0))
            yield _warm("clients of one operator", warm)
            users = _by_activity(workspace, "user_name", _CLIENTS)
            own = [Browser(server, user) for user in users]
            loads += (found := [each.load(path) for each in own for path in _OF_A_USER])
            yield _cold(f"of {len(users)} ordinary users", found)
            loads += (warm := _walk(server, _OF_A_USER, _WALK_S, reading_s=0, users=users))
            yield _warm("ordinary users", warm)
            _add_five_minutes(workspace)
            loads += (after := _walk(server, pages, _WALK_AFTER_LOAD_S, reading_s=_READING_S))
            current_s = max(load.seconds + load.refresh_s for load in after)
            yield Line(
                f"The minute after a load of new jobs, {_CLIENTS} clients that read for "
                f"{_READING_S} s",
                f"{_spread(after)}; {sum(load.is_outdated for load in after)} first showed the "
                f"figures from before it; all were current within {current_s:.1f} s",
                f"none over {_COLD_S} s",
                current_s <= _COLD_S,
            )
            errors = [load.error for load in loads if load.error]
            yield Line(
                "Dashboard: errors and the server's peak memory",
                f"{len(errors)} in {len(loads):,} pages{''.join(f' ({e})' for e in errors[:1])}; "
                f"{server.peak_gib:.2f} GiB",
                "no errors",
                not errors,
            )


def _cold(kind: str, loads: list[Load]) -> Line:
    slowest = max(loads, key=lambda load: load.seconds)
    return Line(
        f"Cold pages {kind}",
        f"median {_percentile(loads, 0.5):.2f} s; {sum(x.seconds > _COLD_S for x in loads)} of "
        f"{len(loads)} over {_COLD_S} s; slowest {slowest.seconds:.2f} s (`{slowest.path}`)",
        f"none over {_COLD_S} s",
        slowest.seconds <= _COLD_S,
    )


def _warm(who: str, loads: list[Load]) -> Line:
    return Line(
        f"Warm pages, {_CLIENTS} {who} that never pause",
        _spread(loads),
        f"95% within {_WARM_S * 1000:.0f} ms",
        _percentile(loads, 0.95) <= _WARM_S,
    )


def _spread(loads: list[Load]) -> str:
    median, most, slowest = (1000 * _percentile(loads, share) for share in (0.5, 0.95, 1))
    return (
        f"{len(loads):,} pages: median {median:,.0f} ms, 95% within {most:,.0f} ms, "
        f"slowest {slowest:,.0f} ms"
    )


def _percentile(loads: list[Load], share: float) -> float:
    return sorted(load.seconds for load in loads)[min(int(share * len(loads)), len(loads) - 1)]


def _walk(
    server: Server,
    pages: Sequence[str],
    seconds: float,
    reading_s: float,
    users: Sequence[str] = (),
) -> list[Load]:
    end = time.perf_counter() + seconds

    def client(seed: int) -> list[Load]:
        user = users[seed % len(users)] if users else None
        browser, chance, loads = Browser(server, user), random.Random(seed), []
        while time.perf_counter() < end:
            loads.append(load := browser.load(chance.choice(pages)))
            if load.is_outdated:
                refreshes.append(scripts.submit(browser.refresh, load))
            time.sleep(chance.uniform(0, 2 * reading_s))
        return loads

    refreshes = []
    with ThreadPoolExecutor(100) as scripts, ThreadPoolExecutor(_CLIENTS) as clients:
        walked = [load for loads in clients.map(client, range(_CLIENTS)) for load in loads]
    for refresh in refreshes:
        refresh.result()
    return walked


def _column(workspace: Path, query: str) -> list[Any]:
    rows = json.loads(nodewise(workspace, "sql", query, "--output", "json").output)
    return [next(iter(row.values())) for row in rows]


def _by_activity(workspace: Path, column: str, wanted: int) -> list[str]:
    """Returns names that are evenly spread from the busiest to the quietest."""
    names = _column(workspace, f"SELECT {column} FROM jobs GROUP BY 1 ORDER BY count(*) DESC, 1")
    return [quote(name) for name in names[:: max(len(names) // wanted, 1)][:wanted]]


def _subjects(workspace: Path) -> list[str]:
    nodes = _column(workspace, "SELECT node FROM nodes ORDER BY md5(node) LIMIT 6")
    jobs = _column(workspace, "SELECT job_id FROM jobs ORDER BY md5(job_id) LIMIT 8")
    return [
        *(f"/users/{name}" for name in _by_activity(workspace, "user_name", 6)),
        *(f"/accounts/{name}" for name in _by_activity(workspace, "account", 2)),
        *(f"/nodes/{quote(name)}" for name in nodes),
        *(f"/jobs/{quote(name)}" for name in jobs),
    ]


def _selections(workspace: Path) -> list[str]:
    partition = _by_activity(workspace, "partition_name", 2)[-1]
    return [
        *(f"{path}?since={span}" for span in ("7d", "30d") for path in _STUDIES),
        *(f"{path}?since=90d" for path in ("/cost", "/efficiency", "/failures")),
        *(f"{path}?partition={partition}" for path in ("/cost", "/efficiency/queue", "/jobs")),
        *("/cost?by=account", "/jobs?state=FAILED", "/jobs?search=train", "/jobs?jobs.page=2"),
        *(f"/jobs?behind={key}" for key in ("wasted_cost", "failed_jobs", "stranded_cost")),
        *("/jobs?jobs.sort=cost", "/fleet?until=14d", "/placement?gpus=4"),
    ]


def _add_five_minutes(workspace: Path) -> None:
    """Ingests as many jobs as end between two syncs."""
    (last,) = _column(workspace, "SELECT max(observed_at) FROM jobs")
    start = datetime.fromisoformat(last)
    times = f"{start.isoformat()},{start.isoformat()},{(start + timedelta(minutes=5)).isoformat()}"
    rows = [f"{10**9 + n},newcomer,COMPLETED,1,{times}" for n in range(20)]
    file = workspace.with_name("new.csv")
    file.write_text(
        "\n".join(["job_id,user_name,state,gpus,submitted_at,started_at,ended_at", *rows])
    )
    nodewise(workspace, "ingest", file, "--cluster", SIMULATED_CLUSTER)
