"""Commands that look after the stored data."""

from typing import TYPE_CHECKING

import click

from nodewise.cli.options import output_option, workspace_option
from nodewise.cli.session import View, opened_workspace, show, shows_result
from nodewise.domain.errors import NodewiseError
from nodewise.domain.text import printable

if TYPE_CHECKING:
    from nodewise import Result, Workspace


@click.command()
@shows_result(selects=False)
def compact(workspace: "Workspace") -> "Result":
    """Check the data files, drop expired records, and merge files.

    Loads keep the workspace tidy as they go, so this is rarely needed.

    \b
    nodewise compact
    """
    return workspace.compact()


@click.command()
@click.argument("user")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@output_option
@workspace_option
def erase(user: str, yes: bool, output: str) -> None:
    """Erase one user for good, and keep them out of later loads.

    It shows what will go, and asks. Their hours leave the totals, and the saved models are
    deleted. If it is interrupted, run it again.

    \b
    nodewise erase alice --yes
    """
    if not yes:
        with opened_workspace() as workspace:
            planned = workspace.erase(user, preview=True)
        for line in (*planned.summary, *planned.notes):
            click.echo(printable(line), err=True)
        if not _agrees(f"Erase {printable(user)}? It cannot be undone"):
            raise NodewiseError("Nothing was erased. Answer y, or add --yes.")
    with opened_workspace() as workspace:
        result = workspace.erase(user)
    show(result, View(output))


def _agrees(question: str) -> bool:
    try:
        return click.confirm(question, err=True)
    except click.Abort:
        click.echo(err=True)
        return False


COMMANDS: list[click.Command] = [compact, erase]
