"""`@question`, and what the surfaces read from a method that has it."""

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import UnionType
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Literal,
    ParamSpec,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from nodewise.domain.errors import ArgumentError, suggest
from nodewise.domain.selection import FILTERS

if TYPE_CHECKING:
    from pydantic import BaseModel

    from nodewise.questions.rights import Rights

P = ParamSpec("P")
Answer = TypeVar("Answer")

REQUIRED: Any = inspect.Parameter.empty
SELECTION = ("since", "until", "month", *FILTERS)
QUESTIONS: dict[str, "Question"] = {}

_TEXT_LIMITS: dict[str, Any] = {"min_length": 1, "max_length": 1000}
_MOST_ITEMS = 500


class Option:
    """Describes a parameter, as the second part of its `Annotated` type.

    Args:
        help: What it means, on every surface.
        metavar: What the command's help shows for its value.
        flags: The command's flags, if they are not `--name`.
        choices: The values that it can take.
        as_text: A command or a request gives it as one text, though Python may give a list.
            With `choices`, that text holds one, or two with a comma between.
        command: Whether the command has it.
        served: Whether a request may give it. One that names a file is never served.
        server: What differs in a request: its `default`, which may be `REQUIRED`, and limits as
            pydantic's `Field` takes them. Without those a text has 1 to 1,000 characters, and a
            list up to 500 items.
    """

    def __init__(
        self,
        help: str,
        metavar: str | None = None,
        *,
        flags: str = "",
        choices: Sequence[str] = (),
        as_text: bool = False,
        command: bool = True,
        served: bool = True,
        **server: Any,
    ) -> None:
        self.help, self.metavar, self.flags, self.choices = help, metavar, flags, choices
        self.as_text, self.command, self.served, self.server = as_text, command, served, server

    def __repr__(self) -> str:
        return repr(self.help)


@dataclass(frozen=True)
class Parameter:
    """A parameter as a command or a request gives it: one value of `kind`, or `many`."""

    name: str
    option: Option
    kind: type
    many: bool
    default: Any
    positional: bool = False

    @classmethod
    def of(cls, name: str, annotated: Any, default: Any = None) -> "Parameter":
        """Reads an `Annotated` type."""
        hint, option = get_args(annotated)
        members = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
        types = {get_origin(member) or member for member in members}
        kind = next((each for each in (os.PathLike, bool, str, float, int) if each in types), str)
        many = bool(types & {Sequence, Iterable}) and not option.as_text
        return cls(name, option, kind, many, default)

    @property
    def is_served(self) -> bool:
        """Whether a request may give it."""
        return self.option.served and self.kind is not os.PathLike

    def _chosen(self, text: str) -> str:
        from pydantic_core import PydanticCustomError

        keys = text.split(",")
        if len(keys) > 2 or not set(keys) <= set(self.option.choices):
            listed = ", ".join(self.option.choices)
            raise PydanticCustomError("choice", "Give one or two of: {listed}", {"listed": listed})
        return text

    def field(self) -> tuple[Any, Any]:
        """Returns its type and default in a request, as pydantic's `create_model` takes them."""
        from pydantic import AfterValidator, Field

        hint: Any
        limits = dict(self.option.server)
        default = limits.pop("default", self.default)
        if self.option.choices and self.option.as_text:
            one = f"({'|'.join(self.option.choices)})"
            shape = Field(**_TEXT_LIMITS, json_schema_extra={"pattern": f"^{one}(,{one})?$"})
            hint = Annotated[str, shape, AfterValidator(self._chosen)]
        elif self.option.choices:
            hint = Literal[*self.option.choices]
        elif self.many:
            names = list[Annotated[str, Field(**_TEXT_LIMITS)]]
            limits = {"min_length": int(default is REQUIRED), "max_length": _MOST_ITEMS} | limits
            hint = Annotated[names, Field(**limits)]
        else:
            limits = _TEXT_LIMITS | limits if self.kind is str else limits
            hint = Annotated[self.kind, Field(**limits)]
        meaning = self.option.help + " Repeat it for several." * self.many
        if default is REQUIRED:
            return hint, Field(description=meaning)
        if self.many:
            return hint, Field([], description=meaning)
        return (hint | None if default is None else hint), Field(default, description=meaning)


@dataclass(frozen=True, eq=False)
class Question:
    """A declared method. `question` describes the attributes."""

    method: Callable[..., Any]
    section: str | None
    rights: "Rights | None"
    tabular: bool
    volatile: bool
    renders: bool

    @property
    def name(self) -> str:
        """The method's name."""
        return self.method.__name__

    @property
    def path(self) -> str:
        """Its name in an address, and with a space for the slash its command."""
        return self.name.replace("backtest_", "backtest/")

    @property
    def summary(self) -> str:
        """The first line of its docstring."""
        return (self.method.__doc__ or "").partition("\n")[0]

    @functools.cached_property
    def parameters(self) -> dict[str, Parameter]:
        """Its described parameters, with those that `**` stands for."""
        return {each.name: each for each in self._described()}

    @functools.cached_property
    def selects(self) -> bool:
        """Whether it takes a selection."""
        return "selection" in inspect.signature(self.method).parameters

    @property
    def arranges_itself(self) -> bool:
        """Whether the engine sorts and cuts its rows, as there may be millions."""
        return "limit" in self.parameters

    @functools.cached_property
    def model(self) -> "type[BaseModel]":
        """Checks and describes the parameters of a request."""
        from pydantic import ConfigDict, create_model

        fields: dict[str, Any] = {
            p.name: p.field() for p in self.parameters.values() if p.is_served
        }
        config = ConfigDict(extra="forbid", allow_inf_nan=False)
        return create_model(self.name.title().replace("_", ""), __config__=config, **fields)

    def arguments(self, request: "BaseModel") -> dict[str, Any]:
        """Returns the method's arguments for a request, in which a blank value is an absent one."""
        fixed = {name: p.option.server.get("default") for name, p in self.parameters.items()}
        return {k: v for k, v in (fixed | dict(request)).items() if v not in (None, "", [])}

    def _described(self) -> Iterator[Parameter]:
        for name, each in inspect.signature(self.method).parameters.items():
            if each.kind is each.VAR_KEYWORD:
                yield from parameters_of(get_args(each.annotation)[0])
            elif get_origin(each.annotation) is Annotated:
                found = Parameter.of(name, each.annotation, each.default)
                many = found.many or each.kind is each.VAR_POSITIONAL
                yield replace(found, many=many, positional=each.kind is not each.KEYWORD_ONLY)


@functools.cache
def parameters_of(keywords: type[Mapping[str, Any]]) -> list[Parameter]:
    """Returns the parameters in a `TypedDict`."""
    hints = get_type_hints(keywords, include_extras=True)
    return [Parameter.of(name, hint) for name, hint in hints.items()]


def question(
    section: str | None,
    rights: "Rights | None" = None,
    *,
    tabular: bool = True,
    volatile: bool = False,
    renders: bool = False,
) -> Callable[[Callable[P, Answer]], Callable[P, Answer]]:
    """Declares a method of the workspace, which gives it a command, routes and a reference entry.

    Its docstring is the help, in which a paragraph that starts with `nodewise` holds examples.

    Args:
        section: The heading that `nodewise --help` lists it under. None for no command.
        rights: Who may ask it through a server. None for nobody.
        tabular: A server offers it as JSON and CSV, unless it changes the workspace.
        volatile: The answer also depends on the clock or on which warnings are acknowledged.
        renders: It waits for a renderer, which may hang for minutes.
    """

    def declare(method: Callable[P, Answer]) -> Callable[P, Answer]:
        is_tabular = tabular and rights is not None and not rights.changes
        declared = Question(method, section, rights, is_tabular, volatile, renders)
        QUESTIONS[declared.name] = declared

        @functools.wraps(method)
        def checked(*args: P.args, **keywords: P.kwargs) -> Answer:
            known = [*declared.parameters, *(("selection", *SELECTION) * declared.selects)]
            if wrong := next((name for name in keywords if name not in known), None):
                hint = suggest(wrong, dict.fromkeys(known)) if known else ""
                raise ArgumentError(f"{declared.name} takes no {wrong!r}. {hint}".strip())
            return method(*args, **keywords)

        return checked

    return declare
