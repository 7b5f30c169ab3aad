"""Builds a command from a question's declaration."""

import inspect
import re
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import click

from nodewise.cli import options
from nodewise.cli.helping import Brief
from nodewise.cli.session import View, ask, show
from nodewise.domain.process import own_name
from nodewise.questions import QUESTIONS, Question
from nodewise.questions.declaration import SELECTION

# It is given the `View`, and as keywords the options that have a value.
Body = Callable[..., None]
Decorator = Callable[[Any], Any]

_VIEW = [field.name for field in fields(View)]
_ADAPTED: dict[str, click.Command] = {}


def command_of(question: Question) -> click.Command:
    """Returns a question's command, which asks it and shows the result unless it was adapted."""

    def body(view: View, /, **given: Any) -> None:
        if "all_jobs" in question.parameters:
            # A filter, another order or an export would mislead if it saw only the worst jobs.
            is_whole = view.where or view.sort or view.limit is not None or view.output == "csv"
            given["all_jobs"] = bool(is_whole) and (view.table or "").endswith("jobs")
        given |= {"full": view.full} if "full" in question.parameters else {}
        # Other questions draw on the whole answers of those that have a breakdown.
        is_brief = view == View() and "by" in question.parameters
        show(ask(question.name, is_brief=is_brief, **given), view)

    return _ADAPTED.get(question.name) or _command(question, body)


def adapts(name: str, *extra: Decorator, arranges: bool = True, **context: Any) -> Decorator:
    """Makes a function the body of a question's command, which needs more than asking and showing.

    Args:
        name: The question.
        *extra: Options that only the command has.
        arranges: Whether it has `--table`, `--where`, `--sort` and `--limit`.
        **context: Settings of Click's context.
    """

    def adapt(body: Body) -> Body:
        _ADAPTED[name] = _command(QUESTIONS[name], body, *extra, arranges=arranges, **context)
        return body

    return adapt


def _command(
    question: Question, body: Body, *extra: Decorator, arranges: bool = True, **context: Any
) -> click.Command:
    def run(me: bool = False, **given: Any) -> None:
        view = View(**{name: given.pop(name) for name in _VIEW if name in given})
        if me:
            if not (name := own_name()):
                raise click.UsageError("This account has no name, so --me cannot work. Use --user.")
            given["user"] = [*(given["user"] or ()), name]
        body(view, **{name: value for name, value in given.items() if value is not None})

    shared = [*_VIEW, *(SELECTION * question.selects)]
    own = [p for p in question.parameters.values() if p.option.command and p.name not in shared]
    with_options = options.stacked(
        *map(options.option_for, own),
        *extra,
        *([options.selection_options] * question.selects),
        options.view_options if arranges else options.output_option,
        options.workspace_option,
    )
    text = (inspect.getdoc(question.method) or "").partition("\n\nRaises:")[0]
    # Click keeps the lines of a paragraph that starts with a backspace.
    text = re.sub(r"\n\n(?=nodewise )", "\n\n\b\n", text)
    name = question.path.rpartition("/")[2]
    return click.command(name, Brief, help=text, context_settings=context)(with_options(run))
