"""The command that writes reports."""

from typing import TYPE_CHECKING, Any

import click

from nodewise.cli.options import price_option
from nodewise.cli.session import shows_result
from nodewise.cli.values import ANY_PATH

if TYPE_CHECKING:
    from nodewise import Result, Selection, Workspace


@click.command()
@click.option(
    "--to", required=True, type=ANY_PATH, metavar="PATH", help="A .html or .pdf file, or a folder."
)
@click.option(
    "--each", type=click.Choice(["user", "account"]), help="Write one for each, into the folder."
)
@click.option(
    "--worst", type=int, metavar="N", help="Only the N users (or accounts) that wasted the most."
)
@click.option(
    "--format", type=click.Choice(["html", "pdf"]), help="Default: the file's ending, or html."
)
@click.option("--short", is_flag=True, help="Only the summary, the cost and the worst nodes.")
@price_option
@shows_result()
def report(workspace: "Workspace", selection: "Selection", **options: Any) -> "Result":
    """Write a report on the cluster, an account or a user.

    \b
    nodewise report --to director.pdf --month last --short
    nodewise report --to alice.html --user alice
    nodewise report --to reports --each account --format pdf
    nodewise report --to reports --worst 10 --since 30d
    """
    return workspace.report(selection, **options)


COMMANDS: list[click.Command] = [report]
