"""How long a job will wait: the median wait of the latest jobs like it to have started."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa

from nodewise.domain.selection import Selection
from nodewise.domain.sql import literal, seconds
from nodewise.domain.units import DAY_S, MINUTE_S
from nodewise.marts.queueing import with_waits
from nodewise.query.scope import Scope
from nodewise.risk.evidence import Array
from nodewise.risk.grouping import coded, grouped, order_by
from nodewise.risk.jobs.earlier_jobs import JobIndex, held
from nodewise.risk.jobs.history import SHAPE, as_facts
from nodewise.risk.jobs.submissions import submission_columns

_PARTITION = ("cluster", "partition_name")
# The first of these with a few starts answers.
_GROUPS = {"like it": SHAPE, "of any size in its partition": _PARTITION}
_LATEST, _FEWEST, _BASELINE_LATEST = 10, 5, 300
# An older wait says nothing of today's queue.
_STALE_S = 30 * DAY_S
_CLOSE_S = 10 * MINUTE_S
_MOST_READ, _MOST_JUDGED = 300_000, 10_000
_IN_ORDER = ("start_s", "wait_s", "submit_s", "cluster", "job_id")
_COLUMNS = ", ".join(dict.fromkeys([*SHAPE, *_IN_ORDER]))
_LATEST_FIRST = ", ".join(f"{name} DESC" for name in _IN_ORDER)


def latest_waits(scope: Scope, job: Mapping[str, Any]) -> tuple[Array, str]:
    """Returns the waits whose median a new job can expect, if any, and whose they are."""

    def read() -> JobIndex:
        rows = scope.engine.table(f"""
            SELECT {_COLUMNS} FROM (
                SELECT *, row_number() OVER (PARTITION BY {", ".join(SHAPE)}
                    ORDER BY {_LATEST_FIRST}) AS age
                FROM {_started(scope, job["submit_s"] - _STALE_S)} s) s
            WHERE age <= {_LATEST} ORDER BY {", ".join(_IN_ORDER)}""")
        return JobIndex(rows, SHAPE, ("wait_s",))

    started = held(scope, ("waits", job["submit_s"]), read)
    for whose, columns in _GROUPS.items():
        if len(rows := started.matching(job, columns)) >= _FEWEST:
            return started.numbers["wait_s"][rows[-_LATEST:]], whose
    return np.empty(0), ""


def backtest(scope: Scope, start_s: int) -> dict[str, Any]:
    """Returns how close that median came for the jobs submitted from `start_s`, and a rival's."""
    rows = scope.engine.table(f"""
        SELECT * FROM (SELECT {_COLUMNS} FROM {_started(scope, start_s - _STALE_S)} s
            ORDER BY {_LATEST_FIRST} LIMIT {_MOST_READ}) s ORDER BY {", ".join(_IN_ORDER)}""")
    submit_s, waited_s = as_facts(rows.select(["submit_s", "wait_s"])).values()
    judged = np.flatnonzero(submit_s >= start_s)
    judged = judged[:: len(judged) // _MOST_JUDGED + 1]
    alike, near = (_medians(rows, columns, judged, _LATEST) for columns in _GROUPS.values())
    ours = np.where(np.isnan(alike), near, alike)
    theirs = _medians(rows, _PARTITION, judged, _BASELINE_LATEST)
    known = ~np.isnan(ours)
    figures: dict[str, Any] = {"wait_jobs": int(known.sum())}
    for name, said in (("wait", ours[known]), ("baseline_wait", theirs[known])):
        real = waited_s[judged][known]
        error = np.abs(said - real)
        close = error <= np.maximum(np.minimum(said, real), _CLOSE_S)
        figures[f"{name}_close_share"] = float(close.mean()) if len(real) else None
        figures[f"{name}_error_s"] = float(np.median(error)) if len(real) else None
    return figures


def _started(scope: Scope, since_s: float) -> str:
    """Returns anyone's jobs that have started since a moment, and whose wait is known."""
    site = scope.site_wide(Selection(cluster=scope.selection.cluster, until=scope.window[1]))
    since = literal(datetime.fromtimestamp(since_s, UTC))
    return f"""(
        SELECT {submission_columns(scope)}, wait_s, floor({seconds("started_at")}) AS start_s
        FROM (SELECT *, submitted_at AS moment FROM {with_waits(site, site.jobs)} j) j
        WHERE started_at >= {since} AND wait_s IS NOT NULL)"""


def _medians(rows: pa.Table, columns: tuple[str, ...], judged: Array, latest: int) -> Array:
    """Returns the median wait of the latest of its group to start before each judged job came."""
    medians = np.full(len(judged), np.nan)
    if not len(judged):
        return medians
    start_s, submit_s, wait_s = as_facts(rows.select(["start_s", "submit_s", "wait_s"])).values()
    # Each group has a stretch of one time line, longer than any history.
    origin = grouped(*(coded(rows[name])[0] for name in columns)) * 2.0**34
    order = order_by(origin // 2**34)
    line, asked, waits = (origin + start_s)[order], (origin + submit_s)[judged], wait_s[order]
    last = line.searchsorted(asked)
    first = np.maximum(line.searchsorted(asked - _STALE_S), last - latest)
    for size in np.unique((last - first)[last - first >= _FEWEST]):
        such = last - first == size
        medians[such] = np.median(waits[first[such, None] + np.arange(size)], axis=1)
    return medians
