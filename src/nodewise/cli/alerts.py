"""Commands about warnings and explanations."""

from typing import TYPE_CHECKING, Any

import click

from nodewise.cli.session import shows_result
from nodewise.domain.selection import Selection
from nodewise.domain.text import printable

if TYPE_CHECKING:
    from nodewise import Result, Workspace

_ids_argument = click.argument("ids", nargs=-1, required=True, metavar="ID...")
_note_option = click.option("--note", metavar="TEXT", help="Keep this with it, such as a ticket.")
_FAILED = "nodewise.undelivered"


class _FailsIfUndelivered(click.Command):
    """Exits with 1 only once the result has been printed."""

    def invoke(self, ctx: click.Context) -> None:
        super().invoke(ctx)
        if ctx.meta.get(_FAILED):
            ctx.exit(1)


def delivery_errors(result: "Result") -> list[str]:
    """Returns why messages failed, each reason once."""
    rows = result.tables["messages"].rows if "messages" in result.tables else []
    return list(dict.fromkeys(row["error"] for row in rows if row["status"] == "failed"))


@click.command(cls=_FailsIfUndelivered)
@click.option("--all", is_flag=True, help="List all, not only the inbox.")
@click.option("--preview", is_flag=True, help="Print the messages that are due.")
@click.option("--send", is_flag=True, help="Send them. Without this, nothing is sent.")
@click.option("--no-record", is_flag=True, help="Only look: save and log nothing.")
@shows_result()
def warnings(
    workspace: "Workspace", selection: Selection, no_record: bool, **options: Any
) -> "Result":
    """List what needs attention today, most worth first.

    It checks every rule, remembers what it found, and says how earlier warnings turned out. The
    exit status is 1 if a message could not be delivered.

    \b
    nodewise warnings
    nodewise warnings --table rules
    nodewise warnings --send
    """
    result = workspace.warnings(selection, record=not no_record, **options)
    for error in delivery_errors(result):
        click.echo(f"Error: {printable(error)}", err=True)
        click.get_current_context().meta[_FAILED] = True
    return result


@click.command()
@_ids_argument
@_note_option
@click.option("--undo", is_flag=True, help="Take back an acknowledgement or a snooze.")
@shows_result(selects=False)
def acknowledge(workspace: "Workspace", ids: tuple[str, ...], **options: Any) -> "Result":
    """Put warnings away until they clear or get worse.

    \b
    nodewise acknowledge w1f3a9c20 --note "ticket 4711"
    """
    return workspace.acknowledge(ids, **options)


@click.command()
@_ids_argument
@click.option("--duration", default="7d", metavar="DURATION", help="As 12h or 2w. Default: 7d.")
@_note_option
@shows_result(selects=False)
def snooze(workspace: "Workspace", ids: tuple[str, ...], **options: Any) -> "Result":
    """Put warnings away for a time.

    \b
    nodewise snooze w1f3a9c20 --duration 3d
    """
    return workspace.snooze(ids, **options)


@click.command()
@click.argument("words", nargs=-1, required=True, metavar="[node|job|warning] NAME")
@click.option("--no-reword", is_flag=True, help="Do not use the language model in the settings.")
@shows_result()
def explain(
    workspace: "Workspace", selection: Selection, words: tuple[str, ...], no_reword: bool
) -> "Result":
    """Explain a node, a job or a warning in a few sentences.

    \b
    nodewise explain gpu07
    nodewise explain job 4711
    nodewise explain w1f3a9c20
    """
    if len(words) > 2:
        raise click.UsageError("Name one node, job or warning.")
    kind = words[0] if len(words) == 2 else None
    return workspace.explain(words[-1], selection, kind=kind, reword=not no_reword)


COMMANDS: list[click.Command] = [warnings, acknowledge, snooze, explain]
