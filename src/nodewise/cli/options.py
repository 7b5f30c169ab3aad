"""Click's options: those that follow from a declared parameter, and those that commands share."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import click

from nodewise.cli.helping import Shared
from nodewise.domain.selection import ENGINES
from nodewise.questions.declaration import REQUIRED, Parameter, parameters_of
from nodewise.questions.options import Filters

Command = TypeVar("Command", bound=Callable[..., Any])

WORKSPACE = "nodewise.workspace"
ENGINE = "nodewise.engine"
# It lets the shell complete a path, and leaves the checking to the API, whose errors say more.
ANY_PATH = click.Path(readable=False)
_data_option = partial(click.option, cls=Shared, heading="Data")
_view_option = partial(click.option, cls=Shared, heading="Output")
_SELECTING: dict[str, Any] = {"cls": Shared, "heading": "Filters"}


def stacked(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """Returns one decorator that adds `options` in the order given."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


class _SomeOf(click.Choice[str]):
    """One choice, or several with commas between."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        one = super().convert
        return ",".join(one(each.strip(), param, ctx) for each in value.split(","))


def option_for(parameter: Parameter, **traits: Any) -> Callable[[Any], Any]:
    """Returns the decorator that gives a command this parameter, as an option or an argument."""
    name, option, default = parameter.name, parameter.option, parameter.default
    traits |= {"metavar": option.metavar, "required": default is REQUIRED}
    if option.choices and option.as_text:
        traits |= {"type": _SomeOf(option.choices, case_sensitive=False), "multiple": True}
        traits["callback"] = lambda _context, _option, given: ",".join(given) or None
    elif option.choices:
        traits["type"] = click.Choice(option.choices, case_sensitive=False)
    elif parameter.kind is os.PathLike:
        traits["type"] = click.Path(dir_okay=False) if option.metavar == "FILE" else ANY_PATH
    elif parameter.kind is not bool:
        traits["type"] = parameter.kind
    if parameter.positional:
        return click.argument(name, nargs=-1 if parameter.many else 1, **traits)
    word, text = name.replace("_", "-"), option.help
    flags = option.flags.split() or [f"--{word}/--no-{word}" if default is True else f"--{word}"]
    if parameter.kind is bool:
        traits |= {"is_flag": True, "default": default}
    if parameter.many:
        traits |= {"multiple": True, "callback": _comma_separated}
        text += " Use commas for several."
    return click.option(*flags, name, help=text, **traits)


def _comma_separated(_: click.Context, option: click.Parameter, given: tuple[str, ...]) -> Any:
    names = [name.strip() for text in given for name in text.split(",") if name.strip()]
    # A script's unset variable must not select everything.
    if given and not names:
        raise click.UsageError(f"{option.opts[-1]} is empty. Give it a name.")
    return names or None


def _remember(ctx: click.Context, option: click.Parameter, value: str | None) -> None:
    if value == "":
        raise click.BadParameter("it is empty. Name a folder, or leave the option out.")
    if value:
        ctx.meta[f"nodewise.{option.name}"] = value


# Accepted before or after the command's name.
workspace_option = _data_option(
    "--workspace",
    type=ANY_PATH,
    metavar="DIR",
    expose_value=False,
    callback=_remember,
    help="The workspace. Default: $NODEWISE_WORKSPACE, or your data folder.",
)


engine_option = _data_option(
    "--engine",
    type=click.Choice(ENGINES),
    expose_value=False,
    callback=_remember,
    help="What runs the queries. Default: the setting engine.name, or duckdb.",
)

output_option = stacked(
    _view_option(
        "-o",
        "--output",
        type=click.Choice(["table", "json", "csv"]),
        default="table",
        help="How to print the result.",
    ),
    _view_option("--full", is_flag=True, help="Print every table, figure and note."),
)

selection_options = stacked(
    *(option_for(each, **_SELECTING) for each in parameters_of(Filters)),
    click.option("--me", is_flag=True, help="The same as --user with your own name.", **_SELECTING),
    engine_option,
)

view_options = stacked(
    output_option,
    _view_option("--table", metavar="KEY", help="The table to show. Default: the main one."),
    _view_option("--where", metavar="TEST", multiple=True, help="Keep rows, as 'gpu_hours>100'."),
    _view_option("--sort", metavar="COLUMN", help="Sort rows, highest first; or COLUMN:asc."),
    _view_option("--limit", type=click.IntRange(0), metavar="N", help="Keep N rows; 0 for all."),
)
