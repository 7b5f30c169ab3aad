"""The one rule that leads from a figure, a cell or a bar to the jobs that it is made of.

The figure's key names what the list sums, and the row's group narrows the answer's selection.
"""

import re
from datetime import date, datetime, time, timedelta
from itertools import takewhile
from math import isclose
from typing import Any
from zoneinfo import ZoneInfo

from nodewise.domain.gpus import is_model
from nodewise.domain.result import Result, Row
from nodewise.domain.times import parse_time, periods
from nodewise.questions import Question
from nodewise.web.pages.location import FILTER_LABELS, Location

# The tables whose rows divide the selection's jobs among the groups in their first columns.
# None stands for the figures. Any other table counts other things, whatever its keys say.
_SUMS: dict[str, tuple[str | None, ...]] = {
    "waste": (None, "breakdown", "ledger", "trend", "headline"),
    "failures": (None, "breakdown", "causes", "per_day"),
    "failure_rate": (None,),
    "efficiency": (None, "breakdown"),
    "vram": (None, "breakdown", "no_vram"),
    "hoarding": (None, "breakdown", "ram_hoarders", "core_hoarders"),
    "queue": (None, "breakdown", "partition_waits", "gpu_model_waits", "states", "qos"),
    "statement": (None, "statement", "users"),
    "capacity": (None,),
    "nodes": ("nodes",),
    "node": (None, "nodes"),
}
_MEASURES = {("causes", "jobs"): "ended_jobs"}
_FILTERS = {"user_name": "user", "partition_name": "partition"}
_FILTERS |= {name: name for name in ("account", "cluster", "node", "gpu_model")}
_GROUPS = (*_FILTERS, "qos", "outcome", "cause", "state", "month", "period", "day")
# A median or a mean of one of these leads to the jobs in its order.
_RANKED = ("wait_s", "elapsed_s")


def jobs_behind(
    page: Location,
    question: Question,
    given: dict[str, Any],
    result: Result,
    key: str,
    table: str | None,
    row: Row,
) -> str | None:
    """Returns the link to the jobs of `row[key]`, or None if it has none that the viewer sees."""
    rights, measure = question.rights, _MEASURES.get((table or "", key), key)
    if table not in _SUMS.get(question.name, ()) or not row.get(key) or rights is None:
        return None
    if table == "headline":
        # Its stages are summed over nodes, which a selection's jobs may not fill alone.
        stage = "" if row["stage"] == "allocated" else f"{row['stage']}_"
        measure, hours = stage + key, next(it for it in row if it.endswith("hours"))
        if not isclose(row[hours] or 0, result.figures.get(stage + hours) or 0):
            return None
    # A question may choose a window of its own.
    ends = {"since": result.since, "until": result.until}
    window = {name: _text(result, moment) for name, moment in ends.items() if moment}
    stated = {name: given[name] for name in (*FILTER_LABELS, "gpu_price") if name in given}
    # `30d` counts back from the end of the chosen clusters' data, and one cluster's may be earlier.
    is_moved = "cluster" in row and len(page.choices["cluster"]) > 1
    query: dict[str, Any] = stated | window if is_moved else window | stated
    if not page.viewer.sees_all:
        if rights.users_get != "own":
            return None
        query = rights.narrow(query, page.viewer, lambda *_: None)
    if measure in page.choices["behind"]:
        query["behind"] = None if measure == "jobs" else measure
    elif ranked := next((it for it in _RANKED if key.endswith(it)), None):
        query["jobs.sort"] = ranked
    else:
        return None
    narrower = _of_group(page, result, row)
    return None if narrower is None else page.caller.url("/jobs", **query | narrower)


def _of_group(page: Location, result: Result, row: Row) -> dict[str, Any] | None:
    """Returns the parameters that choose a row's jobs, or None if none can."""
    query: dict[str, Any] = {"where": []}
    for group in takewhile(_GROUPS.__contains__, row):
        name = row[group]
        if name is None and group in ("node", "month", "period", "day"):
            return None
        if group == "day":
            day = date.fromisoformat(name)
            query["where"] += [f"ended_at>={day}", f"ended_at<{day + timedelta(days=1)}"]
        elif group in ("month", "period"):
            query |= _window(result, name, result.label(group).lower())
        elif group in _FILTERS and name is not None:
            query[_FILTERS[group]] = name
        else:
            query["where"].append(f"{group}={_quoted(name or '')}")
        if group == "gpu_model" and name:
            # The filter `a100` also takes `a100-80g`, which has a row of its own.
            wider = (it for it in page.choices[group] if it != name and is_model(it, name))
            query["where"] += [f"{group}!={it}" for it in wider]
    return query


def _quoted(name: str) -> str:
    """Returns a name so that a condition takes none of it for syntax."""
    quote = "'" if '"' in name else '"'
    return name if re.fullmatch(r"[\w-]*( \w+)*", name) else quote + name + quote


def _window(result: Result, name: str, period: Any) -> dict[str, str]:
    """Returns the part of a day, week or month that lies in the result's window."""
    zone = ZoneInfo(result.timezone)
    first = parse_time(name, zone, None)
    _, start, end = next(periods(first, first, period, zone))
    since, until = max(start, result.since or start), min(end, result.until or end)
    return {"since": _text(result, since), "until": _text(result, until)}


def _text(result: Result, moment: datetime) -> str:
    local = moment.astimezone(ZoneInfo(result.timezone))
    return local.isoformat() if local.time() != time() else f"{local:%Y-%m-%d}"
