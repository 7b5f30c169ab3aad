"""What the workspace lacks, and the commands that mend it."""

from dataclasses import dataclass

from nodewise.domain.errors import WorkspaceError
from nodewise.domain.times import DAY_S
from nodewise.domain.units import percent
from nodewise.web import questions
from nodewise.web.pages.answer import Answer
from nodewise.web.pages.page import Page

_SPARSE_SHARE = 0.5
_INGEST, _SYNC, _TRAIN = "nodewise ingest FILE", "nodewise sync", "nodewise train"
# By the kind of data in `status`. Any other kind comes with a fuller dump of the jobs.
MENDS = {
    "Node inventory": "scontrol show node > nodes.txt && nodewise ingest nodes.txt",
    "Node events": "sacctmgr -P show event All_Time > events.txt && nodewise ingest events.txt",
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
class Readiness:
    """What to mend.

    Attributes:
        gaps: The most pressing first.
        is_complete: Whether they cover the job model, which can take a while to check.
    """

    gaps: list[Gap]
    is_complete: bool = True

    @property
    def by_command(self) -> dict[str, list[Gap]]:
        """The gaps that each command mends."""
        grouped: dict[str, list[Gap]] = {}
        for gap in self.gaps:
            grouped.setdefault(gap.command, []).append(gap)
        return grouped


def readiness(page: Page, status: Answer) -> Readiness:
    """Returns what to mend. Only operators are told, as only they can."""
    if page.viewer.role != "operator" or not status.get("clusters"):
        return Readiness([])
    failing = [
        Gap(f"{row['source']} is failing", row["error"], _SYNC)
        for row in status.rows("sources")
        if row["error"]
    ]
    if not status.get("jobs"):
        no_jobs = Gap("No jobs", "Slurm's accounting would add cost and failures.", _INGEST)
        return Readiness([*failing, no_jobs, *_data_gaps(status)])
    of_model = _model_gaps(page)
    return Readiness([*failing, *(of_model or []), *_data_gaps(status)], of_model is not None)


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
        model = page.soon("readiness", questions.MODEL, filtered=False)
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
