"""The record of who was told of what, and the kinds of waste that each subject bears on."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from pydantic import BaseModel

# For this long after a message, a user still counts as told.
REMEMBERED = timedelta(days=90)
# The subjects that are no rule: a mailed report, and advice that was given in person.
REPORT, ADVICE = "report", "advice"


class Told(BaseModel):
    """A run of messages to one user on one subject.

    Attributes:
        about: A rule, `REPORT`, or a text that starts with `ADVICE`.
        at: When the first was delivered, by the clock.
        last_at: When the last was.
        seen_at: The end of the data that the first was written from.
    """

    about: str
    at: datetime
    last_at: datetime
    seen_at: datetime


@dataclass(frozen=True)
class Waste:
    """A kind of waste: the share that the column `lost` of `user_days` has of `whole`."""

    name: str
    on_gpus: bool
    lost: str
    whole: str
    subjects: tuple[str, ...]

    def is_subject_of(self, about: str) -> bool:
        """Returns whether a message on a subject tells of this."""
        return about in (*self.subjects, REPORT, ADVICE)


_FAILURES = ("retry_loop", f"{ADVICE} on failures")
WASTES = (
    Waste("idle GPUs", True, "idle", "measured",
          ("gpu_idle_now", "gpu_zero_use", "gpu_low_use", f"{ADVICE} on gpus")),
    Waste("idle cores", False, "idle", "measured",
          ("cpu_zero_use", "cpu_low_use", "cpu_serial", f"{ADVICE} on cores")),
    Waste("failed GPU jobs", True, "failed", "held", _FAILURES),
    Waste("failed CPU jobs", False, "failed", "held", _FAILURES),
)  # fmt: skip


def note(history: list[Told], about: str, at: datetime, seen_at: datetime | None) -> None:
    """Adds a delivered message to a user's history."""
    new = Told(about=about, at=at, last_at=at, seen_at=min(seen_at or at, at))
    same = joined([new, *(told for told in history if told.about == about)])
    history[:] = [*(told for told in history if told.about != about), *same]


def joined(runs: Iterable[Told]) -> list[Told]:
    """Returns the runs in order, with each that follows within `REMEMBERED` joined to the last."""
    kept: list[Told] = []
    for run in sorted(runs, key=lambda run: run.at):
        if kept and run.at - kept[-1].last_at <= REMEMBERED:
            kept[-1].last_at = max(kept[-1].last_at, run.last_at)
        else:
            kept.append(run.model_copy())
    return kept
