"""What surrounds every page: the navigation, the data's freshness, and what is missing."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from nodewise.domain.errors import WorkspaceError
from nodewise.domain.times import parse_time
from nodewise.domain.units import duration, percent
from nodewise.web import questions
from nodewise.web.gate import Question
from nodewise.web.pages.answer import Answer
from nodewise.web.pages.page import Page

_SPARSE_SHARE = 0.5
_TIMES = ("since", "until", "test_from")
_INGEST_JOBS = "nodewise ingest FILE"
_MENDS = {
    "Node inventory": "scontrol show node > nodes.txt && nodewise ingest nodes.txt",
    "Node events": "sacctmgr -P show event All_Time > events.txt && nodewise ingest events.txt",
    "Mean GPU use": "nodewise sync",
    "VRAM use": "nodewise sync",
}


@dataclass(frozen=True)
class Destination:
    """An entry of the navigation. It is current on its own route and on those that start so."""

    label: str
    route: str
    icon: str
    question: Question[Any]
    also: tuple[str, ...] = ()


_SECTIONS = {
    "": (
        Destination("Home", "/", "home", questions.WASTE),
        Destination("Warnings", "/warnings", "bell", questions.WARNINGS),
    ),
    "Nodes": (
        Destination("Fleet", "/fleet", "fleet", questions.NODES, ("/nodes/",)),
        Destination("Compare", "/compare", "compare", questions.NODE),
        Destination("Placement", "/placement", "place", questions.PLACE),
    ),
    "Work": (
        Destination("Cost", "/cost", "cost", questions.WASTE),
        Destination("Efficiency", "/efficiency", "gauge", questions.EFFICIENCY),
        Destination("Failures", "/failures", "pulse", questions.FAILURES),
        Destination("Jobs", "/jobs", "list", questions.JOBS, ("/users/", "/accounts/")),
    ),
    "Records": (
        Destination("Evidence", "/evidence", "flask", questions.MODEL),
        Destination("Reports", "/reports", "report", questions.REPORT),
        Destination("Data", "/data", "data", questions.STATUS),
    ),
}  # fmt: skip


@dataclass(frozen=True)
class Gap:
    """Something missing or stale, and the command that mends it."""

    name: str
    detail: str
    command: str


@dataclass(frozen=True)
class Frame:
    """The state of the workspace, as every page shows it.

    Attributes:
        status: What is loaded, whatever the filters.
        revision: The revision that the page shows.
        source: Whether the data is synced and when, or comes from files.
        gaps: What to mend.
        gaps_known: Whether `gaps` covers the model, which can take a while to check.
        inbox_size: How many warnings the inbox holds, or None if that is still being worked out.
    """

    status: Answer
    revision: str
    source: str
    gaps: list[Gap]
    gaps_known: bool
    inbox_size: int | None

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing at all for this viewer."""
        return not self.status.get("clusters")


def navigation(page: Page) -> dict[str, list[tuple[Destination, bool]]]:
    """Returns the pages that the viewer may open, by section, and whether each is the current."""
    return {
        section: [
            (to, page.route == to.route or page.route.startswith((f"{to.route}/", *to.also)))
            for to in destinations
            if page.visit.may_ask(to.question)
        ]
        for section, destinations in _SECTIONS.items()
    }


def frame_of(page: Page) -> Frame:
    """Returns the frame. Only operators are told what to mend, as only they can."""
    status = page.ask(questions.STATUS, filtered=False)
    for name in _TIMES:
        # Some pages only pass these on, or use them in a panel that loads later.
        if text := page.value(name):
            parse_time(text, status.zone, status.get("data_end_at"))
    gaps, known = [], True
    if page.viewer.role == "operator" and status.get("clusters"):
        gaps = _data_gaps(status)
        if status.get("jobs"):
            found = _model_gaps(page)
            gaps, known = gaps + (found or []), found is not None
    inbox = page.soon("warning-count", questions.WARNINGS, filtered=False)
    size = inbox.get("warnings") if inbox else None
    return Frame(status, page.revision, _source(status), gaps, known, size)


def _source(status: Answer) -> str:
    synced = [row["read_to_at"] for row in status.rows("sources") if row["read_to_at"]]
    if not synced:
        return "recorded, not live"
    # The stalest source decides, and the lag is measured now, as the answer may be cached.
    lag_s = (datetime.now(UTC) - min(synced)).total_seconds()
    return f"synced up to {duration(max(round(lag_s), 0))} ago"


def _data_gaps(status: Answer) -> list[Gap]:
    gaps = [
        Gap(f"{row['source']} is failing", row["error"], "nodewise sync")
        for row in status.rows("sources")
        if row["error"]
    ]
    if not status.get("jobs"):
        gaps.append(Gap("No jobs", "Slurm's accounting would add cost and failures.", _INGEST_JOBS))
    for row in status.rows("coverage"):
        if row["coverage"] < _SPARSE_SHARE:
            known = f"known for {percent(row['coverage'])}" if row["coverage"] else "missing"
            detail = f"It would add {row['gives']}, and comes from {row['source']}."
            gaps.append(
                Gap(f"{row['data']} {known}", detail, _MENDS.get(row["data"], _INGEST_JOBS))
            )
    return gaps


def _model_gaps(page: Page) -> list[Gap] | None:
    try:
        model = page.soon("readiness", questions.MODEL, filtered=False)
    except WorkspaceError as error:
        return [Gap("The job model cannot be read", str(error), "nodewise train")]
    if model is None:
        return None
    if not model.get("trained"):
        return [Gap("No job model", "It gives each job's risk of failure.", "nodewise train")]
    if model.get("age_s") > page.settings.warnings.model_trust.max_age_days * 86400:
        detail = f"It has not learnt from the last {model.text('age_s')} of data."
        return [Gap("The job model is stale", detail, "nodewise train")]
    return []
