"""Commands that load files."""

from typing import TYPE_CHECKING, Any

import click

from nodewise.cli.session import shows_result

if TYPE_CHECKING:
    from nodewise import Result, Workspace


def _pairs(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    if wrong := [pair for pair in given if "=" not in pair]:
        raise click.BadParameter(f"{wrong[0]!r} has no '='. Write it as --map owner=user_name.")
    return dict(pair.rsplit("=", 1) for pair in given)


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--format", metavar="NAME", help="The files' format. Default: detect it.")
@click.option("--columns", metavar="A,B,C", help="The columns of a file without a header.")
@click.option(
    "--map",
    "mapping",
    metavar="THEIRS=OURS",
    multiple=True,
    callback=_pairs,
    help="Translate a column's name. Repeat it for several.",
)
@click.option("--timezone", metavar="ZONE", help="The zone of times without an offset.")
@click.option("--cluster", metavar="NAME", help="The cluster of files that name none.")
@click.option("--strict", is_flag=True, help="Load nothing if any row is bad.")
@shows_result(selects=False)
def ingest(
    workspace: "Workspace", paths: tuple[str, ...], columns: str | None, **options: Any
) -> "Result":
    """Load accounting dumps, job tables and other records.

    Each file's format is detected. Loading a file twice changes nothing.

    \b
    nodewise ingest jobs.txt
    nodewise ingest old.txt --columns JobID,User,State,Start,End,AllocTRES
    """
    names = [name.strip() for name in columns.split(",")] if columns else []
    return workspace.ingest(*paths, columns=names, **options)


COMMANDS: list[click.Command] = [ingest]
