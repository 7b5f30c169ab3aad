"""What surrounds every page: the data's freshness, and what is missing."""

from dataclasses import dataclass
from datetime import UTC, datetime

from nodewise.domain.errors import WorkspaceError
from nodewise.domain.times import parse_time
from nodewise.domain.units import DAY_S, duration, percent
from nodewise.web.pages.answer import Answer
from nodewise.web.pages.page import Page

_TIMES = ("since", "until", "test_from")
_SPARSE_SHARE = 0.5
_INGEST, _SYNC, _TRAIN = "nodewise ingest FILE", "nodewise sync", "nodewise train"
# By the kind of data in `status`. Any other kind comes with a fuller dump of the jobs.
MENDS = {
    "Node inventory": _SYNC,
    "Node events": _SYNC,
    "Mean GPU use": _SYNC,
    "VRAM use": _SYNC,
}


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
        source: Whether the data is synced and when, or comes from files.
        gaps: What to mend, the most pressing first.
        has_all_gaps: Whether they cover the job model, which can take a while to check.
        inbox_size: How many warnings the inbox holds, or None if that is still being worked out.
    """

    status: Answer
    source: str
    gaps: list[Gap]
    has_all_gaps: bool
    inbox_size: int | None

    @property
    def gaps_by_command(self) -> dict[str, list[Gap]]:
        """The gaps that each command mends."""
        return {it.command: [g for g in self.gaps if g.command == it.command] for it in self.gaps}


def frame_of(page: Page) -> Frame:
    """Returns the frame, having checked the times in the URL."""
    status = page.ask("status", filtered=False)
    for name in _TIMES:
        # Some pages only pass these on, or use them in a panel that loads later.
        if text := page.value(name):
            parse_time(text, status.zone, status.get("data_end_at"))
    to_mend = _gaps(page, status)
    inbox = page.soon("warning-count", "warnings", since=None, until=None)
    size = inbox.get("warnings") if inbox else None
    return Frame(status, _source(status), *to_mend, size)


def _source(status: Answer) -> str:
    synced = [row["read_to_at"] for row in status.rows("sources") if row["read_to_at"]]
    if not synced:
        return "recorded, not live"
    # The stalest source decides, and the lag is measured now, as the answer may be cached.
    lag_s = (datetime.now(UTC) - min(synced)).total_seconds()
    return f"synced up to {duration(max(round(lag_s), 0))} ago"


def _gaps(page: Page, status: Answer) -> tuple[list[Gap], bool]:
    """Returns what to mend, and whether that is all. Only operators are told, as only they can."""
    if page.viewer.role != "operator" or not status.get("clusters"):
        return [], True
    failing = [
        Gap(f"{row['source']} is failing", row["error"], _SYNC)
        for row in status.rows("sources")
        if row["error"]
    ]
    if not status.get("jobs"):
        no_jobs = Gap("No jobs", "The scheduler's accounting would add cost and failures.", _INGEST)
        return [*failing, no_jobs, *_data_gaps(status)], True
    of_model = _model_gaps(page)
    return [*failing, *(of_model or []), *_data_gaps(status)], of_model is not None


def _data_gaps(status: Answer) -> list[Gap]:
    gaps = []
    for row in status.rows("coverage"):
        if row["coverage"] < _SPARSE_SHARE:
            known = f"known for {percent(row['coverage'])}" if row["coverage"] else "missing"
            detail = f"It would add {row['gives']}, and comes from {row['source']}."
            gaps.append(Gap(f"{row['data']} {known}", detail, MENDS.get(row["data"], _INGEST)))
    return gaps


def _model_gaps(page: Page) -> list[Gap] | None:
    """Returns None while the model is still being checked."""
    try:
        model = page.soon("readiness", "model", filtered=False)
    except WorkspaceError as error:
        return [Gap("The job model cannot be read", str(error), _TRAIN)]
    if model is None:
        return None
    if not model.get("trained"):
        return [Gap("No job model", "It gives each job's risk of failure.", _TRAIN)]
    if model.get("age_s") > page.settings.warnings.model_trust.max_age_days * DAY_S:
        detail = f"It has not learnt from the last {model.text('age_s')} of data."
        return [Gap("The job model is stale", detail, _TRAIN)]
    return []
