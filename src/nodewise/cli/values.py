"""Kinds of value that several commands take."""

import click

# It lets the shell complete a path, and leaves the checking to the API, whose errors say more.
ANY_PATH = click.Path(readable=False)


def comma_separated(_: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[str]:
    """Returns the names in an option that may be repeated, and may hold several."""
    names = [name.strip() for text in given for name in text.split(",") if name.strip()]
    # A script's unset variable must not select everything.
    if given and not names:
        raise click.UsageError(f"{option.opts[-1]} is empty. Give it a name.")
    return names
