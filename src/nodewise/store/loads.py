"""The record of the loads and removals that can be taken back.

Each has a number, which the rows that it changed carry in `_load`. Its folder `undo/NUMBER` holds
what those rows would be without it: as they were before, merged with what syncs have read since.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any

LOADS_MARK = "loads"
# The last number given out. An undo takes one too.
NUMBER_MARK = "load_number"
# For each undo, the number of its load and its own. A removal has its own number twice.
TAKEN_BACK_MARK = "taken_back"
KEPT_LOADS = 20


@dataclass(frozen=True)
class Load:
    """An ingest or a removal.

    Attributes:
        number: Counts up, and is never used again.
        command: `ingest` or `remove`.
        at: When it began to write, in ISO 8601.
        subject: The files that it read, or the selection that it removed.
        change: What it did, in a few words.
        zone: The time zone that it read files in.
        rejects: The files of bad rows that it saved.
        marks: The marks that it changed, as they were before. None is for one that was absent.
        noted: The texts that it added to the marks that readers keep.
    """

    number: int
    command: str
    at: str
    subject: str
    change: str
    zone: str | None = None
    rejects: list[str] = field(default_factory=list)
    marks: dict[str, Any] = field(default_factory=dict)
    noted: dict[str, list[str]] = field(default_factory=dict)

    @property
    def time(self) -> datetime:
        """When it began to write."""
        return datetime.fromisoformat(self.at)


def recent_loads(marks: Mapping[str, Any]) -> list[Load]:
    """Returns the loads that can be taken back, the oldest first."""
    return [Load(**stored) for stored in marks.get(LOADS_MARK, ())]


def keep_loads(marks: dict[str, Any], loads: list[Load]) -> None:
    """Puts the latest of `loads` in a manifest's marks."""
    marks[LOADS_MARK] = [asdict(load) for load in loads[-KEPT_LOADS:]]


def next_number(marks: Mapping[str, Any]) -> int:
    """Returns the number of the next load, removal or undo."""
    return int(marks.get(NUMBER_MARK, 0)) + 1


def record(marks: dict[str, Any], load: Load) -> None:
    """Adds a load to a manifest's marks."""
    marks[NUMBER_MARK] = load.number
    keep_loads(marks, [*recent_loads(marks), load])


def note_taken_back(marks: dict[str, Any], first: int) -> None:
    """Records that the data is not as it was from the load `first` up to the latest number."""
    earlier = marks.get(TAKEN_BACK_MARK, [])[1 - KEPT_LOADS :]
    marks[TAKEN_BACK_MARK] = [*earlier, [first, marks[NUMBER_MARK]]]
