"""What surrounds every page: the navigation, the data's freshness, and what is missing."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from nodewise.domain.times import parse_time
from nodewise.domain.units import duration
from nodewise.web import questions
from nodewise.web.gate import Question
from nodewise.web.pages.answer import Answer
from nodewise.web.pages.page import Page
from nodewise.web.pages.readiness import Readiness, readiness

_TIMES = ("since", "until", "test_from")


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
class Frame:
    """The state of the workspace, as every page shows it.

    Attributes:
        status: What is loaded, whatever the filters.
        revision: The revision that the page shows.
        source: Whether the data is synced and when, or comes from files.
        readiness: What to mend.
        inbox_size: How many warnings the inbox holds, or None if that is still being worked out.
    """

    status: Answer
    revision: str
    source: str
    readiness: Readiness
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
    """Returns the frame, having checked the times in the URL."""
    status = page.ask(questions.STATUS, filtered=False)
    for name in _TIMES:
        # Some pages only pass these on, or use them in a panel that loads later.
        if text := page.value(name):
            parse_time(text, status.zone, status.get("data_end_at"))
    to_mend = readiness(page, status)
    inbox = page.soon("warning-count", questions.WARNINGS, filtered=False)
    size = inbox.get("warnings") if inbox else None
    return Frame(status, page.revision, _source(status), to_mend, size)


def _source(status: Answer) -> str:
    synced = [row["read_to_at"] for row in status.rows("sources") if row["read_to_at"]]
    if not synced:
        return "recorded, not live"
    # The stalest source decides, and the lag is measured now, as the answer may be cached.
    lag_s = (datetime.now(UTC) - min(synced)).total_seconds()
    return f"synced up to {duration(max(round(lag_s), 0))} ago"
