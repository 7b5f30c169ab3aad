"""What to type instead, for the wrong guesses that Click's nearest spelling would mislead."""

import re

import click

# By the option that was typed: the option that the command must have, and the hint.
_OPTIONS = {
    "--from": ("--since", "Use --since and --until, or --month."),
    "--to": ("--until", "Use --since and --until, or --month."),
    "--start": ("--since", "Use --since."),
    "--end": ("--until", "Use --until."),
    "-S": ("--since", "Use --since."),
    "-E": ("--until", "Use --until."),
    "--format": ("--output", "Use --output json or --output csv."),
    "--json": ("--output", "Use --output json."),
    "--csv": ("--output", "Use --output csv."),
    "--failed": ("--state", "Use --where outcome=failed."),
    "--gres": ("--gpus", "Use --gpus N, and --gpu-model NAME."),
    "--gpu-price": ("--since", "Set [prices] in the workspace's nodewise.toml."),
}
_COMMANDS = {
    "drain": "`nodewise nodes` says which nodes to drain, and prints the commands.",
    "fleet": "Use `nodewise nodes`.",
    "cost": "Use `nodewise waste`.",
    "evidence": "Use `nodewise backtest`.",
    "dashboard": "Use `nodewise serve`.",
    "load": "Use `nodewise ingest`.",
    "import": "Use `nodewise ingest`.",
    "help": "Use `nodewise --help`, or `nodewise COMMAND --help`.",
}


def with_hint(error: click.UsageError) -> click.UsageError:
    """Returns the error, or one that says what was probably meant."""
    flags = {flag for given in error.ctx.command.params for flag in given.opts} if error.ctx else ()
    if isinstance(error, click.NoSuchCommand) and error.command_name in _COMMANDS:
        return click.UsageError(f"{error.message} {_COMMANDS[error.command_name]}", error.ctx)
    if isinstance(error, click.NoSuchOption) and error.option_name in _OPTIONS:
        needed, hint = _OPTIONS[error.option_name]
        return click.UsageError(f"{error.message} {hint}", error.ctx) if needed in flags else error
    is_output = (
        isinstance(error, click.BadParameter) and error.param and error.param.name == "output"
    )
    if is_output and re.search(r"\.\w+'|'(html|pdf)'", error.message):
        hint = "--to names the report's file." if "--to" in flags else "Add > FILE to save it."
        return click.UsageError(f"{error.format_message()} {hint}", error.ctx)
    return error
