"""Shows the progress of long work on standard error."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import click

from nodewise.domain.progress import Progress
from nodewise.domain.text import printable

# In a log, quick work stays silent, and long work writes a line this often.
_LOG_EVERY_S = 3.0


@contextmanager
def progress_on_stderr() -> Iterator[Progress]:
    """Yields a callback that draws a bar on a terminal, and writes lines anywhere else."""
    if not sys.stderr.isatty():
        yield _Log()
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
    )
    display = bars.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    )
    task = display.add_task("", total=None)

    def report(step: str, done: float | None = None, /) -> None:
        display.start()
        display.tasks[0].total = None if done is None else 1.001
        display.update(task, description=printable(step), completed=done or 0)

    try:
        yield report
    finally:
        display.stop()


class _Log:
    def __init__(self) -> None:
        self._last = time.monotonic()

    def __call__(self, step: str, done: float | None = None, /) -> None:
        if time.monotonic() - self._last >= _LOG_EVERY_S:
            self._last = time.monotonic()
            click.echo(printable(step) + ("" if done is None else f" ({done:.0%})"), err=True)
