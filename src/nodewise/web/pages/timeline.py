"""A node's events and jobs as lanes along one axis of time."""

import json
from dataclasses import dataclass
from datetime import timedelta

from nodewise.web.pages.answer import Answer

_JOB_TONES = {"failed": "bad", "timed_out": "warn", "completed": "good"}
_TICKS = 5


@dataclass(frozen=True)
class Span:
    """A job or an event. `start` and `length` are fractions of the axis, and `tip` is JSON."""

    start: float
    length: float
    tone: str
    tip: str


@dataclass(frozen=True)
class Timeline:
    """Spans by lane, the axis' labels, and the names of a tooltip's values."""

    lanes: dict[str, list[Span]]
    ticks: list[str]
    tip_names: tuple[str, ...] = ("What", "Started", "Ended")


def timeline(node: Answer) -> Timeline | None:
    """Returns the time that the node's listed jobs cover or, without jobs, its events."""
    jobs = [row for row in node.rows("jobs") if row["started_at"]]
    events = [row for row in node.rows("events") if row["started_at"]]
    end = node.get("as_of_at")
    if not end or not (jobs or events):
        return None
    is_cut = bool(jobs) and (node.result.tables["jobs"].total_rows or 0) > len(jobs)
    start = min(row["started_at"] for row in (jobs if is_cut else jobs + events))
    whole = max(end - start, timedelta(hours=1))
    marks = [(row, row["kind"], "sky" if row["kind"] == "planned" else "bad",
              row["reason"] or row["category"]) for row in events]  # fmt: skip
    marks += [
        (row, f"{outcome.replace('_', ' ')} jobs", _JOB_TONES.get(outcome, "none"),
         f"Job {row['job_id']}, {row['state']}")
        for outcome in (*_JOB_TONES, "other")
        for row in jobs
        if (row["outcome"] if row["outcome"] in _JOB_TONES else "other") == outcome
    ]  # fmt: skip
    lanes: dict[str, list[Span]] = {}
    for row, lane, tone, what in marks:
        since, until = row["started_at"], row["ended_at"]
        lasted = timedelta(seconds=row.get("elapsed_s") or row.get("down_s") or 0)
        left, right = max(since, start), min(until or since + lasted, end)
        if right >= left:
            tip = json.dumps([node.format("what", value) for value in (what, since, until)])
            span = Span((left - start) / whole, (right - left) / whole, tone, tip)
            lanes.setdefault(lane[:1].upper() + lane[1:], []).append(span)
    style = "%Y-%m-%d" if whole > timedelta(days=_TICKS) else "%m-%d %H:%M"
    moments = (start + whole * place / (_TICKS - 1) for place in range(_TICKS))
    return Timeline(lanes, [moment.astimezone(node.zone).strftime(style) for moment in moments])
