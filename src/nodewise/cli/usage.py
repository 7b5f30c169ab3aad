"""Commands about where the hours went."""

from typing import TYPE_CHECKING

import click

from nodewise.cli.options import by_option
from nodewise.cli.session import shows_result

if TYPE_CHECKING:
    from nodewise import Result, Selection, Workspace


@click.command()
@by_option
@shows_result()
def waste(workspace: "Workspace", selection: "Selection", by: str | None) -> "Result":
    """Hours by outcome and use, and what the wasted ones cost.

    \b
    nodewise waste --since 2025-03 --until 2025-04 --by account
    """
    return workspace.waste(selection, by=by)


COMMANDS: list[click.Command] = [waste]
