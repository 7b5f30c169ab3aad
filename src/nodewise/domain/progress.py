"""How long work tells its caller where it is."""

from typing import Protocol


class Progress(Protocol):
    """A callback for the step under way."""

    def __call__(self, step: str, done: float | None = None, /) -> None:
        """Reports `step`, with the share of it that is done where that is known."""


def silent(step: str, done: float | None = None, /) -> None:
    """Ignores progress."""
