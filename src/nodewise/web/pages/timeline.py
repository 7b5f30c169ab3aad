"""A node's events and jobs, or a run's attempts, as lanes along one axis of time."""

import json
from dataclasses import dataclass
from datetime import datetime, timedelta

from nodewise.domain.result import Row
from nodewise.web.pages.answer import Answer

_JOB_TONES = {"failed": "bad", "timed_out": "warn", "completed": "good"}
_ATTEMPT_TONES = {"broke": "bad", "preempted": "warn", "time limit": "good", "finished": "good"}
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
    marks = [(row, row["kind"], "sky" if row["kind"] == "planned" else "bad",
              row["reason"] or row["category"]) for row in events]  # fmt: skip
    marks += [
        (row, f"{outcome.replace('_', ' ')} jobs", _JOB_TONES.get(outcome, "none"),
         f"Job {row['job_id']}, {row['state']}")
        for outcome in (*_JOB_TONES, "other")
        for row in jobs
        if (row["outcome"] if row["outcome"] in _JOB_TONES else "other") == outcome
    ]  # fmt: skip
    return _laid_out(node, marks, start, end)


def run_timeline(run: Answer) -> Timeline:
    """Returns a run's attempts, those on its suspect in a lane of their own."""
    suspect, start = run.get("suspect_node"), run.get("started_at")
    lanes = {True: f"with {suspect}", False: "without it", None: "attempts"}
    marks = [
        (row, lanes[row["on_suspect"]], _ATTEMPT_TONES.get(row["ending"], "none"),
         f"Job {row['job_id']}, {row['why']}")
        for row in run.rows("attempts")
    ]  # fmt: skip
    return _laid_out(run, marks, start, start + timedelta(seconds=run.get("span_s")))


def _laid_out(
    answer: Answer, marks: list[tuple[Row, str, str, str]], start: datetime, end: datetime
) -> Timeline:
    whole = max(end - start, timedelta(hours=1))
    lanes: dict[str, list[Span]] = {}
    for row, lane, tone, what in marks:
        since, until = row["started_at"], row["ended_at"]
        lasted = timedelta(seconds=row.get("elapsed_s") or row.get("down_s") or 0)
        left, right = max(since, start), min(until or since + lasted, end)
        if right >= left:
            tip = json.dumps([answer.format("what", value) for value in (what, since, until)])
            span = Span((left - start) / whole, (right - left) / whole, tone, tip)
            lanes.setdefault(lane[:1].upper() + lane[1:], []).append(span)
    style = "%Y-%m-%d" if whole > timedelta(days=_TICKS) else "%m-%d %H:%M"
    moments = (start + whole * place / (_TICKS - 1) for place in range(_TICKS))
    return Timeline(lanes, [moment.astimezone(answer.zone).strftime(style) for moment in moments])
