"""Commands about live sources."""

import re
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from nodewise.cli.alerts import delivery_errors
from nodewise.cli.options import output_option, workspace_option
from nodewise.cli.session import View, opened_workspace, show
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


@click.command()
@click.option("--every", metavar="DURATION", callback=_seconds, help="Repeat until stopped, as 5m.")
@click.option("--since", metavar="TIME", help="Also read from this earlier time: 2025-03, 90d.")
@click.option("--source", type=click.Choice(["slurm", "prometheus"]), help="Read only this one.")
@click.option("--cluster", metavar="NAME", help="The name to store under. Default: Slurm's own.")
@click.option("--train", is_flag=True, help="Then train the job model, if it is due.")
@click.option("--warnings", is_flag=True, help="Then check for warnings.")
@click.option("--send", is_flag=True, help="Check for warnings, and send those that are due.")
@output_option
@workspace_option
def sync(every: int | None, output: str, **options: Any) -> None:
    """Read what is new in Slurm and Prometheus.

    It goes on from where it stopped. If a source fails, the others still load and the exit status
    is 1. Set slurm.prefix to reach Slurm through ssh, and prometheus.url for GPU telemetry.

    \b
    nodewise sync
    nodewise sync --since 365d
    nodewise sync --every 5m
    nodewise sync --train --warnings --send
    """
    with _stopping_on_sigterm():
        if every is not None:
            try:
                _repeat(every, output, options)
            except KeyboardInterrupt:
                click.echo("Stopped. The next sync goes on from here.", err=True)
            return
        with opened_workspace() as workspace:
            result = workspace.sync(**options)
    show(result, View(output))
    if _print_errors(result):
        click.get_current_context().exit(1)


def _repeat(every: int, output: str, options: dict[str, Any]) -> None:
    notes: set[str] = set()
    is_first = True
    while True:
        began = time.monotonic()
        stamp = f"{datetime.now().astimezone():%Y-%m-%d %H:%M:%S} "
        try:
            # Opened afresh, so that a change to the settings counts from the next round.
            with opened_workspace() as workspace:
                result = workspace.sync(**options)
        except NodewiseError as error:
            # A source that is down does not raise. This is the set-up, and is best seen at once.
            if is_first:
                raise
            click.echo(f"{stamp}Error: {printable(str(error))}", err=True)
        else:
            if output == "table":
                fresh = [note for note in result.notes if note not in notes]
                click.echo(printable(stamp + " ".join([*result.summary, *fresh])))
                notes = set(result.notes)
            else:
                show(result, View(output))
            sys.stdout.flush()
            _print_errors(result, stamp)
            options["since"] = None
        is_first = False
        time.sleep(max(began + every - time.monotonic(), 0))


def _print_errors(result: "Result", stamp: str = "") -> bool:
    errors = [*(row["error"] for row in result.table().rows), result.figures.get("train_error")]
    failed = [*filter(None, errors), *delivery_errors(result)]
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


COMMANDS: list[click.Command] = [sync]
