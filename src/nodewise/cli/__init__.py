"""The command line. A command parses its options, calls the API, and renders the result."""

import errno
import io
import os
import sys
from typing import Any

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

from nodewise.cli import adapted, like_sbatch, sync  # noqa: F401
from nodewise.cli.building import command_of
from nodewise.cli.dashboard import demo, mcp, serve, simulate
from nodewise.cli.helping import Brief, wants_full_help
from nodewise.cli.hints import with_hint
from nodewise.cli.options import WORKSPACE, engine_option, workspace_option
from nodewise.cli.startup import start_lightly
from nodewise.domain.errors import ArgumentError, NodewiseError
from nodewise.domain.text import printable, with_workspace
from nodewise.questions import QUESTIONS

_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command()
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that makes Tab complete commands and options.

    Save it and source it from ~/.bashrc, or from ~/.zshrc after compinit. Fish finds it in
    ~/.config/fish/completions.

    \b
    nodewise completion bash > ~/.nodewise.bash
    """
    click.echo(
        _SHELLS[shell](ctx.find_root().command, {}, "nodewise", "_NODEWISE_COMPLETE").source()
    )


@click.group()
@workspace_option
def backtest() -> None:
    """Replay a model on your own history, beside simple baselines.

    \b
    nodewise backtest jobs
    nodewise backtest nodes --from 2025-03
    """


def _sections() -> dict[str, list[click.Command]]:
    """Returns the commands under the headings of the help."""
    first = ("Start here", "Load data", "Where the hours go", "Jobs", "Risk")
    sections: dict[str, list[click.Command]] = {title: [] for title in first}
    sections["Start here"] += [demo, serve, mcp]
    for question in QUESTIONS.values():
        if question.path.startswith("backtest/"):
            backtest.add_command(command_of(question))
        elif question.section:
            sections.setdefault(question.section, []).append(command_of(question))
    for title, last in {"Load data": simulate, "Risk": backtest, "Upkeep": completion}.items():
        sections[title].append(last)
    return sections


_SECTIONS = _sections()
_MOST_USED = ("demo", "ingest", "overview", "waste", "job", "nodes", "warnings", "serve")


class _Commands(Brief, click.Group):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        is_full = wants_full_help(ctx)
        described = _SECTIONS if is_full else {"Most used": [self.commands[n] for n in _MOST_USED]}
        for title, commands in described.items():
            with formatter.section(title):
                formatter.write_dl([(c.name or "", c.get_short_help_str(120)) for c in commands])
        if not is_full:
            names = {title: ", ".join(c.name or "" for c in cs) for title, cs in _SECTIONS.items()}
            with formatter.section("All commands"):
                formatter.write_dl(names.items())
        super().format_options(ctx, formatter)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            outcome = super().invoke(ctx)
            sys.stdout.flush()
        except click.UsageError as error:
            raise with_hint(error) from None
        except NodewiseError as error:
            text = with_workspace(str(error), ctx.meta.get(WORKSPACE))
            message = "\n".join(map(printable, text.split("\n")))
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
    epilog="`nodewise COMMAND --help` has examples; `--help --full` has everything.",
)
@click.version_option(package_name="nodewise")
@workspace_option
@engine_option
def cli() -> None:
    """Where a cluster's hours went, which jobs fail, and which nodes are bad."""


def main() -> None:
    """Runs the command line."""
    start_lightly()
    # Python has None for a stream that the caller closed.
    sys.stdout, sys.stderr = sys.stdout or io.StringIO(), sys.stderr or io.StringIO()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    cli(prog_name="nodewise")
