"""The command line. A command parses its options, calls the API, and renders the result."""

import errno
import io
import os
import sys
from typing import Any

import click

from nodewise.cli import (
    alerts,
    demo,
    files,
    general,
    job_risk,
    live,
    node_risk,
    reports,
    upkeep,
    usage,
    workload,
)
from nodewise.cli.backtest import backtest
from nodewise.cli.completion import completion
from nodewise.cli.hints import with_hint
from nodewise.cli.options import engine_option, workspace_option
from nodewise.cli.serve import serve
from nodewise.cli.startup import start_lightly
from nodewise.domain.errors import ArgumentError, NodewiseError
from nodewise.domain.text import printable

_SECTIONS = {
    "Start here": [demo.demo, serve, *general.COMMANDS],
    "Load data": [*files.COMMANDS, *live.COMMANDS, demo.simulate],
    "Where the hours go": usage.COMMANDS,
    "Jobs": workload.COMMANDS,
    "Risk": [*job_risk.COMMANDS, *node_risk.COMMANDS, backtest],
    "What needs attention": alerts.COMMANDS,
    "Reports": reports.COMMANDS,
    "Upkeep": [*upkeep.COMMANDS, completion],
}


class _Commands(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _SECTIONS.items():
            rows = [(f"{c.name:<11}", c.get_short_help_str(120)) for c in commands]
            with formatter.section(title):
                formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            outcome = super().invoke(ctx)
            sys.stdout.flush()
        except click.UsageError as error:
            raise with_hint(error) from None
        except NodewiseError as error:
            message = "\n".join(printable(line) for line in str(error).split("\n"))
            click.echo(f"Error: {message}", err=True)
            ctx.exit(2 if isinstance(error, ArgumentError) else 1)
        except KeyboardInterrupt:
            click.echo("Interrupted. The stored data is whole.", err=True)
            ctx.exit(130)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.ENOSPC, errno.EDQUOT):
                raise
            # Keep the final flush quiet.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if error.errno == errno.EPIPE:
                # The reader, such as `head`, has all that it wants.
                ctx.exit(0)
            click.echo(f"Error: Cannot write: {error.strerror}. Free some space.", err=True)
            ctx.exit(1)
        return outcome


@click.group(
    "nodewise",
    cls=_Commands,
    commands=[command for commands in _SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="`nodewise COMMAND --help` gives a command's options and examples.",
)
@click.version_option(package_name="nodewise")
@workspace_option
@engine_option
def cli() -> None:
    """Where a cluster's GPU-hours went, which jobs will fail, and which nodes are bad.

    \b
    nodewise ingest jobs.txt
    nodewise overview
    """


def main() -> None:
    """Runs the command line."""
    start_lightly()
    # Python has None for a stream that the caller closed.
    sys.stdout, sys.stderr = sys.stdout or io.StringIO(), sys.stderr or io.StringIO()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    cli(prog_name="nodewise")
