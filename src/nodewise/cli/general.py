"""Commands about the workspace as a whole."""

import sys

import click

from nodewise.cli.options import format_option, workspace_option
from nodewise.cli.session import opened_workspace, stdout_console


@click.command()
@click.argument("query")
@format_option
@workspace_option
def sql(query: str, output: str) -> None:
    """Run one read-only SELECT over the tables.

    \b
    nodewise sql "SELECT state, count(*) FROM jobs GROUP BY state"
    nodewise sql "DESCRIBE jobs"
    """
    from nodewise.render.data import plain, write_csv, write_json
    from nodewise.render.terminal import print_rows

    with opened_workspace() as workspace:
        table = workspace.sql(query)
    if output == "json":
        write_json(plain(table.rows), sys.stdout)
    elif output == "csv":
        write_csv(table, sys.stdout)
    else:
        print_rows(table, stdout_console())


COMMANDS: list[click.Command] = [sql]
