"""Options that several commands share."""

import getpass
from collections.abc import Callable
from typing import Any, TypeVar

import click

from nodewise.cli.values import ANY_PATH, comma_separated
from nodewise.domain.selection import BREAKDOWNS, ENGINES, FILTERS, Selection

Command = TypeVar("Command", bound=Callable[..., Any])

WORKSPACE = "nodewise.workspace"
ENGINE = "nodewise.engine"
# As in sbatch and squeue.
_SHORT_FLAGS = {"partition": ["-p"], "user": ["-u"], "account": ["-A"]}


def stacked(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """Returns one decorator that adds `options` in the order given."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _remember_workspace(ctx: click.Context, _: click.Parameter, folder: str | None) -> None:
    if folder == "":
        raise click.BadParameter("it is empty. Name a folder, or leave the option out.")
    if folder:
        ctx.meta[WORKSPACE] = folder


# Accepted before or after the command's name.
workspace_option = click.option(
    "--workspace",
    type=ANY_PATH,
    metavar="DIR",
    expose_value=False,
    callback=_remember_workspace,
    help="The workspace. Default: $NODEWISE_WORKSPACE, or your data folder.",
)


def _remember_engine(ctx: click.Context, _: click.Parameter, name: str | None) -> None:
    if name:
        ctx.meta[ENGINE] = name


engine_option = click.option(
    "--engine",
    type=click.Choice(ENGINES),
    expose_value=False,
    callback=_remember_engine,
    help="What runs the queries. Default: the setting engine.name, or duckdb.",
)

output_option = click.option(
    "-o",
    "--output",
    type=click.Choice(["table", "json", "csv"]),
    default="table",
    help="How to print the result.",
)

by_option = click.option("--by", type=click.Choice(BREAKDOWNS), help="Break the result down.")
price_option = click.option(
    "--gpu-price", type=float, metavar="PRICE", help="Price every GPU-hour at this."
)

selection_options = stacked(
    click.option(
        "--since", metavar="TIME", help="From 2025-03-01, 2025-03, or 30d before the end."
    ),
    click.option("--until", metavar="TIME", help="Up to but not including this time."),
    click.option("--month", metavar="MONTH", help="One calendar month: 2025-03, or last."),
    *(
        click.option(
            *_SHORT_FLAGS.get(name, ()),
            f"--{name.replace('_', '-')}",
            metavar="NAME",
            multiple=True,
            callback=comma_separated,
            help=f"Only this {name.replace('gpu_', 'GPU ')}. Use commas for several.",
        )
        for name in FILTERS
    ),
    click.option("--me", is_flag=True, help="The same as --user with your own name."),
    engine_option,
)

view_options = stacked(
    output_option,
    click.option("--table", metavar="KEY", help="The table to show. Default: the main one."),
    click.option("--where", metavar="TEST", multiple=True, help="Keep rows, as 'gpu_hours>100'."),
    click.option("--sort", metavar="COLUMN", help="Sort rows, highest first; or COLUMN:asc."),
    click.option("--limit", type=click.IntRange(0), metavar="N", help="Keep N rows; 0 for all."),
)


def take_selection(options: dict[str, Any]) -> Selection:
    """Removes the selection's options from `options`, and returns it."""
    if options.pop("me"):
        options["user"] = [*options["user"], _own_name()]
    window = {name: options.pop(name) for name in ("since", "until", "month")}
    return Selection(**window, **{name: options.pop(name) or None for name in FILTERS})


def _own_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        raise click.UsageError(
            "This account has no name, so --me cannot work. Use --user."
        ) from None
