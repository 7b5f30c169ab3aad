"""`sync` and `warnings`, which cron runs: they repeat, and their exit status tells of failures."""

import re
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from nodewise.cli.building import adapts
from nodewise.cli.session import View, ask, show
from nodewise.domain.errors import NodewiseError
from nodewise.domain.text import printable

if TYPE_CHECKING:
    from nodewise import Result

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def _seconds(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    if not (found := re.fullmatch(r"([1-9][0-9]{0,4}) ?([smhd])", text.strip())):
        raise click.BadParameter(f"{text!r} is not a length of time. Write 30s, 5m or 1h.")
    return int(found[1]) * _UNIT_SECONDS[found[2]]


@adapts("warnings")
def _warnings(view: View, /, **given: Any) -> None:
    if given["all"] and view.limit is None:
        view = replace(view, limit=0)
    show(result := ask("warnings", **given), view)
    if _print_errors(result):
        click.get_current_context().exit(1)


@adapts(
    "sync",
    click.option(
        "--every", metavar="DURATION", callback=_seconds, help="Repeat until stopped, as 5m."
    ),
    arranges=False,
)
def _sync(view: View, /, every: int | None = None, **options: Any) -> None:
    with _stopping_on_sigterm():
        if every is not None:
            try:
                _repeat(every, view, options)
            except KeyboardInterrupt:
                click.echo("Stopped. The next sync goes on from here.", err=True)
            return
        result = ask("sync", **options)
    show(result, view)
    if _print_errors(result):
        click.get_current_context().exit(1)


def _repeat(every: int, view: View, options: dict[str, Any]) -> None:
    notes: set[str] = set()
    is_first = True
    while True:
        began = time.monotonic()
        stamp = f"{datetime.now().astimezone():%Y-%m-%d %H:%M:%S} "
        try:
            # Opened afresh, so that a change to the settings counts from the next round.
            result = ask("sync", **options)
        except NodewiseError as error:
            # A source that is down does not raise. This is the set-up, and is best seen at once.
            if is_first:
                raise
            click.echo(f"{stamp}Error: {printable(str(error))}", err=True)
        else:
            if view.output == "table":
                fresh = [note for note in result.notes if note not in notes]
                click.echo(printable(stamp + " ".join([*result.summary, *fresh])))
                notes = set(result.notes)
            else:
                show(result, view)
            sys.stdout.flush()
            _print_errors(result, stamp)
            options["since"] = None
        is_first = False
        time.sleep(max(began + every - time.monotonic(), 0))


def _print_errors(result: "Result", stamp: str = "") -> bool:
    """Prints why a source, the training or a message failed, and returns whether any did."""
    sources, messages = (
        result.tables[key].rows if key in result.tables else [] for key in ("sources", "messages")
    )
    errors = [*(row["error"] for row in sources), result.figures.get("train_error")]
    undelivered = dict.fromkeys(row["error"] for row in messages if row["status"] == "failed")
    failed = [*filter(None, errors), *undelivered]
    for error in failed:
        click.echo(f"{stamp}Error: {printable(error)}", err=True)
    return bool(failed)


@contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    """Treats SIGTERM as Ctrl-C, so that a running command is ended and scratch files go."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
