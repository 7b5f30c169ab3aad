"""Runs a command: opens the workspace, shows progress, and prints the result."""

import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

import click

import nodewise
from nodewise.cli.options import ENGINE, WORKSPACE
from nodewise.domain.progress import Progress
from nodewise.domain.selection import FILTERS
from nodewise.domain.text import printable, with_options
from nodewise.questions.declaration import QUESTIONS, SELECTION

if TYPE_CHECKING:
    from rich.console import Console

    from nodewise import Result

# Output that is piped or saved has no width of its own.
_FILE_WIDTH = 120
_LEAST_WIDTH = 20
# In a log, quick work stays silent, and long work writes a line this often.
_LOG_EVERY_S = 3.0


@dataclass(frozen=True)
class View:
    """How the caller wants a result shown."""

    output: str = "table"
    table: str | None = None
    where: tuple[str, ...] = ()
    sort: str | None = None
    limit: int | None = None
    full: bool = False


def ask(question: str, /, *arguments: Any, is_brief: bool = False, **given: Any) -> Any:
    """Calls a method of the workspace that the command line names, with its progress shown."""
    meta = click.get_current_context().meta
    with progress_on_stderr() as progress:
        workspace = nodewise.open(meta.get(WORKSPACE), engine=meta.get(ENGINE), progress=progress)
        workspace._is_brief = is_brief
        return getattr(workspace, question)(*arguments, **given)


def show(result: "Result", view: View) -> None:
    """Prints a result on standard output."""
    from nodewise.domain.arrange import arrange
    from nodewise.domain.result import Table, all_notes
    from nodewise.render import data

    if result.tables:
        key = view.table or next(iter(result.tables))
        zone, limit = ZoneInfo(result.timezone), view.limit or None
        held, notes = result.table(key), list(result.notes)
        if (view.where or view.sort) and (held.total_rows or 0) > len(held):
            notes.append(
                f"Only the first {len(held):,} of {held.total_rows:,} rows were filtered or "
                "sorted. Narrow the selection to reach the others."
            )
        table = arrange(held, zone, where=view.where, sort=view.sort, limit=limit)
        result = replace(result, tables={**result.tables, key: table}, notes=notes)
        if view.output == "table" and view.where and not len(table):
            # Another table in its place would pass for the rows that match.
            summary = [*result.summary, f"No row of the table {key} matches --where."]
            result = replace(result, summary=summary, tables={key: table})
        elif view.where or view.sort:
            result = replace(result, brief_tables=[key])
    if view.output == "json":
        data.write_json(result.to_dict(), sys.stdout)
    elif view.output == "csv":
        figures = Table.of(result.title, [result.figures])
        data.write_csv(result.table(view.table) if result.tables else figures, sys.stdout)
        for note in all_notes(result):
            click.echo(printable(note), err=True)
    else:
        from nodewise.render.terminal import print_result

        print_result(
            replace(result, next_step=_with_filters(result.next_step)),
            stdout_console(),
            only=view.table,
            limit=view.limit,
            full=view.full,
            workspace=click.get_current_context().meta.get(WORKSPACE),
        )


def _with_filters(step: str) -> str:
    """Adds this command's filters to the one that `step` quotes, as far as that takes them."""
    quoted = re.search(r"`nodewise (\w+)", step)
    if not (quoted and (question := QUESTIONS.get(quoted[1]))):
        return step
    given = click.get_current_context().params
    words = ["--me"] if given.get("me") and question.selects else []
    # What needs attention is a question about today, whatever period was looked at.
    for name in FILTERS if question.volatile else SELECTION:
        if (value := given.get(name)) and (question.selects or name in question.parameters):
            text = value if isinstance(value, str) else ",".join(value)
            words += [f"--{name.replace('_', '-')}", text]
    return with_options(step, words)


def stdout_console() -> "Console":
    """Returns a console on standard output."""
    from rich.console import Console

    has_width = sys.stdout.isatty() or "COLUMNS" in os.environ
    console = Console(width=None if has_width else _FILE_WIDTH, highlight=False)
    console.width = max(console.width, _LEAST_WIDTH)
    return console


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
