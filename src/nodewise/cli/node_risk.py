"""Commands about node risk and placement."""

from typing import TYPE_CHECKING

import click

from nodewise.cli.session import shows_result

if TYPE_CHECKING:
    from nodewise import Result, Selection, Workspace


@click.command()
@shows_result()
def nodes(workspace: "Workspace", selection: "Selection") -> "Result":
    """Nodes, worst first: failures beyond those expected, and the chance of a fault.

    \b
    nodewise nodes --partition gpu
    nodewise nodes --until 2025-03-01 --where band=critical
    """
    return workspace.nodes(selection)


COMMANDS: list[click.Command] = [nodes]
