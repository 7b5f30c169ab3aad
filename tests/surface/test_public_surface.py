"""Holds the names that the manual shows, on which users' scripts, cron lines and settings rely.

Each line of the two lists beside this file is a thing, a colon, and its members.
"""

import inspect
import itertools
import re
from pathlib import Path

import click
import pytest
from pydantic import BaseModel

import nodewise
from nodewise.cli import cli
from nodewise.domain.schemas import SCHEMAS
from nodewise.domain.settings import Settings
from nodewise.questions import QUESTIONS as DECLARED
from support.examples import every_command
from support.questions import QUESTIONS, load_every_kind
from support.server import serving

NAMES, KEYS = Path(__file__).with_name("names.txt"), Path(__file__).with_name("keys.txt")
ROOT = Path(__file__).parents[2]
WORD = r"-*\w[\w-]*"
CLASSES = (nodewise.Result, nodewise.Selection, nodewise.Table, nodewise.Workspace)
BROKEN = (
    "These are public and stable (docs/operating.md), so removing or changing one breaks users' "
    "scripts. Keep it working, and add any new name beside it:\n"
)


def commands():
    for names, command in [((), cli), *every_command()]:
        members = []
        places = itertools.count(1)
        for given in command.params:
            choices = getattr(given.type, "choices", ())
            words = [*given.opts, *given.secondary_opts]
            if isinstance(given, click.Argument):
                words = [f"argument{next(places)}"]
            members += [*words, *(f"{words[-1]}={choice}" for choice in choices)]
            members += [f"{words[-1]}(required)"] if given.required else []
        yield " ".join(["nodewise", *names]), members


def functions():
    yield "open", nodewise.open
    yield "Selection", nodewise.Selection.__init__
    for owner in CLASSES:
        for name, method in inspect.getmembers(owner, inspect.isfunction):
            if not name.startswith("_"):
                yield f"{owner.__name__}.{name}", method


def arguments(function):
    given = inspect.signature(function).parameters.values()
    return [each for each in given if each.name != "self" and each.kind is not each.VAR_KEYWORD]


def python():
    yield "nodewise.__all__", nodewise.__all__
    for owner in CLASSES:
        documented = re.findall(r"(?m)^    (\w+): ", inspect.getdoc(owner))
        properties = inspect.getmembers(owner, lambda member: isinstance(member, property))
        public = [name for name, _ in properties if not name.startswith("_")]
        yield owner.__name__, [*documented, *public]
    for name, function in functions():
        members = []
        for place, each in enumerate(arguments(function)):
            position = "" if each.kind is each.KEYWORD_ONLY else f"{place + 1}."
            default = getattr(each.default, "__name__", repr(each.default))
            members.append(position + each.name + f"={default}" * (each.default is not each.empty))
        if question := DECLARED.get(name.removeprefix("Workspace.")):
            explicit = {each.name for each in arguments(function)}
            members += [f"{keyword}=None" for keyword in question.parameters.keys() - explicit]
        yield f"{name}()", members


def http(workspace):
    with serving(workspace) as server:
        described = server.operator.get("/api/openapi.json").json()
        metrics = server.operator.get("/metrics").text
    for path, methods in described["paths"].items():
        for method, operation in methods.items():
            taken = {each["name"]: each["required"] for each in operation.get("parameters", ())}
            if body := operation.get("requestBody"):
                name = body["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
                model = described["components"]["schemas"][name]
                taken |= {key: key in model.get("required", ()) for key in model["properties"]}
            yield f"{method.upper()} {path}", [n + "(required)" * r for n, r in taken.items()]
    yield "metrics", re.findall(r"# TYPE (\w+)", metrics)


def settings(section, name):
    inner = {key: value for key, value in section if isinstance(value, BaseModel)}
    if name:
        yield f"[{name}]", [key for key, _ in section if key not in inner]
    for key, value in inner.items():
        yield from settings(value, f"{name}.{key}".lstrip("."))


def environment():
    source = "".join(p.read_text("utf-8") for p in Path(nodewise.__file__).parent.rglob("*.py"))
    yield "environment", re.findall(r"\bNODEWISE_[A-Z_]+", source)


def names_now(workspace):
    tables = ((f"table {name}", [c.name for c in s.values]) for name, s in SCHEMAS.items())
    parts = (commands(), python(), http(workspace), settings(Settings(), ""), environment(), tables)
    return {thing: set(members) for part in parts for thing, members in part}


def keys_now(workspace):
    """The keys of each command's JSON, on a site with every kind of record."""
    found = {}
    for name, ask in QUESTIONS.items():
        if name.isidentifier() and not name.endswith("_bytes"):
            document = (result := ask(workspace)).to_dict()
            found[f"{name} figures"] = set(document["figures"])
            found |= {f"{name} table {key}": set(t.columns) for key, t in result.tables.items()}
    return found


def listed(file):
    lines = (line.partition(":") for line in file.read_text("utf-8").splitlines())
    return {thing: set(members.split()) for thing, _, members in lines}


def manual_words():
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    text = "\n".join(page.read_text("utf-8") for page in pages if page.name != "architecture.md")
    return set(re.findall(WORD, text))


def shown(things, words):
    """The things, each with those of its members whose names are among the words."""

    def is_shown(member):
        name = re.sub(r"^\d+\.|[=(].*", "", member)
        return name.startswith("argument") or bool({name, name.removeprefix("nodewise_")} & words)

    return {thing: set(filter(is_shown, members)) for thing, members in things.items()}


def lines(things):
    return "".join(f"{' '.join([f'{t}:', *sorted(members)])}\n" for t, members in things.items())


def beyond(these, those):
    """The things and members that only `these` have."""
    extra = {thing: members - those.get(thing, set()) for thing, members in these.items()}
    return {thing: members for thing, members in extra.items() if members or thing not in those}


@pytest.fixture(scope="module")
def names(new_workspace):
    return names_now(new_workspace())


def test_no_public_name_goes_or_changes(names):
    if gone := beyond(listed(NAMES), names):
        pytest.fail(BROKEN + lines(gone), pytrace=False)


def test_every_name_that_the_manual_shows_is_held(names):
    if new := beyond(shown(names, manual_words()), listed(NAMES)):
        message = f"The manual shows these, which promises to keep them. Add them to {NAMES}:\n"
        pytest.fail(message + lines(new), pytrace=False)


@pytest.mark.slow
def test_no_json_key_goes(workspace, tmp_path):
    if gone := beyond(listed(KEYS), keys_now(load_every_kind(workspace, tmp_path))):
        pytest.fail(BROKEN + lines(gone), pytrace=False)


def test_a_change_would_be_noticed():
    before = {"f()": {"1.name", "top=5"}, "compact()": set(), "g()": {"by=None"}}
    after = {"f()": {"1.name", "top=10"}, "g()": {"by=None", "rule=None"}}
    assert lines(beyond(before, after)) == "f(): top=5\ncompact():\n"
    assert lines(beyond(after, before)) == "f(): top=10\ng(): rule=None\n"


def test_a_name_that_the_manual_does_not_show_is_free_to_change():
    things = {"f()": {"1.name", "top=5", "inner=None"}, "nodewise f": {"--by=user", "--hidden"}}
    held = shown(things, {"name", "top", "--by"})
    assert held == {"f()": {"1.name", "top=5"}, "nodewise f": {"--by=user"}}


def test_only_the_subject_of_a_call_is_both_optional_and_positional():
    positional = {
        each.name
        for _, function in functions()
        for each in arguments(function)
        if each.kind is not each.KEYWORD_ONLY and each.default is not each.empty
    }
    assert positional == {"selection", "path", "key"}


def test_completion_in_a_notebook_offers_the_public_names_alone():
    assert dir(nodewise) == sorted(nodewise.__all__)
