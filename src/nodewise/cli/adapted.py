"""The commands that do a little more than ask a question and show its result."""

import re
import sys
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import click

import nodewise
from nodewise.cli.building import adapts
from nodewise.cli.options import WORKSPACE
from nodewise.cli.session import View, ask, show, stdout_console
from nodewise.cli.startup import keep_freed_memory
from nodewise.domain.errors import NodewiseError
from nodewise.domain.text import printable
from nodewise.domain.units import duration

_DEFAULT_JOBS = {"table": 20, "json": 1000, "csv": None}
_yes_option = click.option("--yes", is_flag=True, help="Do not ask first.")


@adapts("jobs")
def _jobs(view: View, /, **given: Any) -> None:
    limit = _DEFAULT_JOBS[view.output] if view.limit is None else view.limit
    found = ask("jobs", where=view.where, sort=view.sort, limit=limit, **given)
    is_brief = view.limit is None and not view.full
    show(found, replace(view, where=(), sort=None, limit=None if is_brief else 0))


@adapts(
    "explain",
    click.argument(
        "words", nargs=-1, required=True, metavar="[node|job|warning] NAME | log FILE..."
    ),
)
def _explain(view: View, /, words: tuple[str, ...], **given: Any) -> None:
    if words[0] == "log" and len(words) > 1:
        workspace = click.get_current_context().meta.get(WORKSPACE)
        show(nodewise.explain_log(*words[1:], workspace=workspace), view)
        return
    if len(words) > 2:
        raise click.UsageError("Name one node, job or warning.")
    show(ask("explain", words[-1], kind=words[0] if len(words) == 2 else None, **given), view)


@adapts("now")
def _now(view: View, /, **given: Any) -> None:
    found = ask("now", **given)
    # A result may be kept for long, so its age is told by whatever shows it.
    if view.output == "table" and (seen_at := found.figures["seen_at"]):
        age_s = max(round((datetime.now(UTC) - seen_at).total_seconds()), 0)
        found = replace(found, title=f"{found.title}, as of {duration(age_s)} ago")
    show(found, view)


@adapts("sql", arranges=False)
def _sql(view: View, /, query: str) -> None:
    from nodewise.domain.result import SIMULATED_NOTE, plain
    from nodewise.render.data import write_csv, write_json
    from nodewise.render.terminal import print_rows

    result = ask("_query", query)
    table = result.table()
    if result.simulated:
        click.echo(SIMULATED_NOTE, err=True)
    if view.output == "json":
        write_json(plain(table.rows), sys.stdout)
    elif view.output == "csv":
        write_csv(table, sys.stdout)
    else:
        print_rows(table, stdout_console())


def _pairs(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    mapping: dict[str, str] = {}
    # A comma separates two pairs only after a whole one, as a column's name may hold one too.
    for pair in (p for text in given for p in re.sub(r"(=[^,=]*),", "\\1\0", text).split("\0")):
        theirs, _equals, ours = (part.strip() for part in pair.rpartition("="))
        if not theirs:
            raise click.BadParameter(f"{pair!r} is not THEIRS=OURS, as in --map owner=user_name.")
        if mapping.setdefault(theirs, ours) != ours:
            raise click.BadParameter(f"{theirs!r} is translated twice. Keep one.")
    return mapping


@adapts(
    "ingest",
    click.option(
        "--map",
        "mapping",
        metavar="THEIRS=OURS",
        multiple=True,
        callback=_pairs,
        help="Translate the name of a column or a state. Repeat it for several.",
    ),
)
def _ingest(view: View, /, paths: tuple[str, ...], **given: Any) -> None:
    keep_freed_memory()
    show(ask("ingest", *paths, **given), view)


@adapts("undo", click.argument("load", type=int, required=False), _yes_option, arranges=False)
def _undo(view: View, /, yes: bool, load: int | None = None) -> None:
    if not yes:
        load = _confirmed("undo", "Take it back?", "undone", load=load).figures["load"]
    show(ask("undo", load=load), view)


@adapts("remove", _yes_option, arranges=False)
def _remove(view: View, /, yes: bool, **filters: Any) -> None:
    if not yes:
        _confirmed("remove", "Go ahead?", "removed", **filters)
    show(ask("remove", **filters), view)


@adapts("erase", _yes_option, arranges=False)
def _erase(view: View, /, yes: bool, user: str) -> None:
    if not yes:
        _confirmed("erase", f"Erase {printable(user)}? It cannot be undone", "erased", user=user)
    show(ask("erase", user), view)


def _confirmed(change: str, prompt: str, done: str, /, **given: Any) -> Any:
    """Shows what would happen, and returns that if the user agrees."""
    planned = ask(change, preview=True, **given)
    for line in (*planned.summary, *planned.notes):
        click.echo(printable(line), err=True)
    try:
        if click.confirm(prompt, err=True):
            return planned
    except click.Abort:
        click.echo(err=True)
    raise NodewiseError(f"Nothing was {done}. Answer y, or add --yes.")
