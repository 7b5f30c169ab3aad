"""Writes the manual's reference pages from the code. Run it with `make reference`."""

import ast
import importlib
import inspect
import itertools
import json
import pkgutil
import re
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path

import click
from pydantic import BaseModel

import nodewise
from nodewise import marts
from nodewise.cli import cli
from nodewise.cli.options import selection_options, view_options, workspace_option
from nodewise.domain.schemas import SCHEMAS
from nodewise.domain.settings import Settings
from nodewise.domain.settings.live import Cluster
from nodewise.domain.tables import PROVENANCE
from nodewise.marts.model import MEASURES
from nodewise.questions import QUESTIONS, Question
from nodewise.questions.declaration import Parameter, parameters_of
from nodewise.questions.options import Filters

FOLDER = Path(__file__).resolve().parents[1] / "docs" / "reference"
BANNER = "<!-- Written by `make reference` from the code. Edit the code, not this page. -->\n\n"
STABLE = "These names are [stable](../operating.md#what-is-stable).\n"
_USERS_GET = {
    "own": "An ordinary user's answer comes from their own jobs.",
    "all": "An ordinary user's answer comes from all jobs, and names nobody else.",
    "nothing": "An ordinary user may not ask it.",
}


def pages() -> dict[str, str]:
    """Returns the text of each page by its file name."""
    parts = {
        "settings.md": ("Settings", _settings()),
        "tables.md": ("Tables", _tables()),
        "figures.md": ("Figures", _figures()),
        "commands.md": ("Commands", _commands()),
        "python.md": ("Python API", _python()),
        "http.md": ("HTTP routes", _http()),
    }
    return {
        name: BANNER + "\n".join([f"# {title}\n", STABLE, *body]).strip() + "\n"
        for name, (title, body) in parts.items()
    }


def _table(headings: list[str], rows: list[list[str]]) -> Iterator[str]:
    yield f"| {' | '.join(headings)} |\n|{'---|' * len(headings)}"
    for row in rows:
        cells = (" ".join(cell.split()).replace("|", r"\|") for cell in row)
        yield f"| {' | '.join(cells)} |"
    yield ""


def _settings() -> Iterator[str]:
    yield "Settings are in `nodewise.toml`, inside the workspace. Every one is optional.\n"
    yield from _section(Settings(), "")
    yield from _section(Cluster(scheduler=""), "clusters.NAME", ("prometheus",))


def _section(values: BaseModel, name: str, flat: tuple[str, ...] = ()) -> Iterator[str]:
    model, meanings = type(values), _field_docstrings(type(values))
    inner = {key: value for key, value in values if isinstance(value, BaseModel)}
    rows = [
        [f"`{key}`", _default(f"{name}.{key}", value), meanings.get(key, "")]
        for key, value in values
        if key not in inner
    ]
    if rows and name:
        yield f"## `[{name}]`\n\n{inspect.getdoc(model)}\n"
        yield from _table(["Key", "Default", "Meaning"], rows)
    for key, value in inner.items():
        if key not in flat:
            yield from _section(value, f"{name}.{key}".lstrip("."))


def _default(key: str, value: object) -> str:
    if key == "site.timezone":
        return "the machine's"
    return "" if value in (None, [], {}, "") else f"`{json.dumps(value, default=str)}`"


def _field_docstrings(model: type[BaseModel]) -> dict[str, str]:
    found = {}
    for owner in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        body = ast.parse(textwrap.dedent(inspect.getsource(owner))).body[0].body
        for field, after in itertools.pairwise(body):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                found[field.target.id] = after.value.value
    return found


def _tables() -> Iterator[str]:
    yield "`nodewise sql` reads these. Values are in base units and UTC, and null means unknown."
    yield "The view `job_metrics` holds the [per-job figures](../efficiency.md).\n"
    for name, schema in SCHEMAS.items():
        yield f"## `{name}`\n"
        rows = [[f"`{c.name}`", c.type, c.meaning] for c in schema.values]
        yield from _table(["Column", "Type", "Meaning"], rows)
    yield "## In every table\n"
    rows = [[f"`{c.name}`", c.type, c.meaning] for c in PROVENANCE]
    yield from _table(["Column", "Type", "Meaning"], rows)


def _figures() -> Iterator[str]:
    yield "Each key has one definition, and one value for a selection wherever it is shown. Hours"
    yield "are cut to the window, and a job that spans several groups is divided among them.\n"
    for module in pkgutil.iter_modules(marts.__path__):
        importlib.import_module(f"{marts.__name__}.{module.name}")
    rows = [[f"`{name}`", it.meaning] for name, it in sorted(MEASURES.items()) if it.meaning]
    yield from _table(["Key", "Meaning"], rows)


def _commands() -> Iterator[str]:
    shared = click.command()(selection_options(view_options(workspace_option(lambda: None))))
    yield "Results go to standard output, progress and warnings to standard error. The exit status"
    yield 'is 0 for success (also "no data for this"), 1 for a refusal and 2 for a wrong call.'
    yield "`predict --strict` gives 3 for any verdict but fine.\n"
    yield "## Shared options\n\nEach command that asks about the data takes these.\n"
    yield from _table(["Option", "Meaning"], _options(shared))
    for name, command in _leaves(cli, "nodewise"):
        usage = " ".join(command.collect_usage_pieces(click.Context(command))[1:])
        yield f"## `{f'{name} {usage}'.strip()}`\n"
        for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
            is_example = paragraph.startswith("\b\n")
            yield f"```console\n{paragraph[2:]}\n```\n" if is_example else f"{paragraph}\n"
        if own := [row for row in _options(command) if row not in _options(shared)]:
            yield from _table(["Option", "Meaning"], own)


def _leaves(group: click.Group, name: str) -> Iterator[tuple[str, click.Command]]:
    for word, command in group.commands.items():
        if isinstance(command, click.Group) and command.commands:
            yield from _leaves(command, f"{name} {word}")
        else:
            yield f"{name} {word}", command


def _options(command: click.Command) -> list[list[str]]:
    records = (option.get_help_record(click.Context(command)) for option in command.params)
    return [
        [f"`{flags}`", re.sub(r"\s+\[(\d+<=)?x[<>=].*\]$", "", meaning)]
        for flags, meaning in filter(None, records)
        if flags.startswith("-")
    ]


def _python() -> Iterator[str]:
    yield "Everything in a submodule is internal.\n"
    for name in sorted(nodewise.__all__, key=lambda name: name != "open"):
        thing = getattr(nodewise, name)
        yield from _entry("##", f"nodewise.{name}", thing)
        members = inspect.getmembers(thing) if name in ("Workspace", "Result", "Table") else []
        for member, value in members:
            is_code = inspect.isfunction(value) or isinstance(value, property)
            if is_code and not member.startswith("_"):
                yield from _entry("###", f"{name}.{member}", value)


def _entry(level: str, name: str, thing: object) -> Iterator[str]:
    yield f"{level} `{name}`\n"
    if inspect.isfunction(thing) or thing is nodewise.Selection:
        yield f"```python\n{_call(thing)}\n```\n"
    text = re.sub(r"\n\nnodewise .*(\n.+)*", "", inspect.getdoc(thing) or "")
    text = re.sub(r"(?<![`\w])--([a-z]+)", r"`\1`", text)
    text = re.sub(r"(?m)^    ([*\w]+):", r"- `\1`:", text)
    text = re.sub(r"(?m)^(Args|Attributes|Returns|Raises):$", r"**\1**\n", text)
    yield re.sub(r"(?m)^ {4,}", "  ", text) + "\n"
    if name.startswith("Workspace.") and (question := QUESTIONS.get(name.partition(".")[2])):
        yield from _own(list(question.parameters.values()))


def _own(parameters: list[Parameter]) -> Iterator[str]:
    """A table of the parameters, but for the selection's."""
    shared = [each.option for each in parameters_of(Filters)]
    rows = [[f"`{p.name}`", _meaning(p)] for p in parameters if p.option not in shared]
    if rows:
        yield from _table(["Parameter", "Meaning"], rows)


def _meaning(parameter: Parameter) -> str:
    choices = ", ".join(f"`{choice}`" for choice in parameter.option.choices)
    return parameter.option.help + (f" One of {choices}." if choices else "")


def _http() -> Iterator[str]:
    yield "[The HTTP API](../api.md) describes the answers, their rows and the errors.\n"
    yield "## The selection\n\nRepeat a filter to give several names.\n"
    rows = [[f"`{each.name}`", each.option.help] for each in parameters_of(Filters)]
    yield from _table(["Parameter", "Meaning"], rows)
    for _, question in sorted(QUESTIONS.items()):
        if (route := _route(question)) and question.rights:
            fields = question.model.model_fields
            needed = [f"`{name}`" for name, field in fields.items() if field.is_required()]
            yield f"## `{route}`\n\n{question.summary}"
            yield from ["It takes the selection."] * ("since" in fields)
            yield from [f"It needs {' and '.join(needed)}."] * bool(needed)
            yield f"{_USERS_GET[question.rights.users_get]}\n"
            yield from _own([question.parameters[name] for name in fields])


def _route(question: Question) -> str | None:
    if question.rights and question.rights.changes:
        return f"POST /api/warnings/{question.name}"
    if question.name == "statement_bytes":
        return "GET /api/bill"
    if question.name == "report_bytes":
        return "GET /api/report"
    return f"GET /api/{question.path}" if question.tabular else None


def _call(function: Callable[..., object]) -> str:
    signature = inspect.signature(function)
    kept = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    call = re.sub(r"<function (\w+) at \w+>", r"\1", str(inspect.Signature(kept)))
    if inspect.isclass(function):
        return f"{function.__name__}{call}"
    returned = inspect.formatannotation(signature.return_annotation).strip("'")
    # Users know these types without their modules.
    returned = re.sub(r"\b(nodewise|typing)\.(\w+\.)*", "", returned)
    return f"{function.__name__}{call} -> {returned}"


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for file_name, page in pages().items():
        (FOLDER / file_name).write_text(page, encoding="utf-8")
