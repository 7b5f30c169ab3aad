"""Commands that look after the stored data."""

from typing import TYPE_CHECKING

import click

from nodewise.cli.session import shows_result

if TYPE_CHECKING:
    from nodewise import Result, Workspace


@click.command()
@shows_result(selects=False)
def compact(workspace: "Workspace") -> "Result":
    """Check the data files, drop expired records, and merge files.

    Loads keep the workspace tidy as they go, so this is rarely needed.
    """
    return workspace.compact()


COMMANDS: list[click.Command] = [compact]
