"""Which rows of which table a program gets. Every answer takes what the list of jobs takes."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Field, create_model

from nodewise.domain.arrange import arrange
from nodewise.domain.result import Result, Table
from nodewise.questions import QUESTIONS, Question

_ROWS: dict[str, Any] = {
    name: QUESTIONS["jobs"].parameters[name].field()
    for name in ("where", "sort", "limit", "offset")
}
_ROWS["table"] = (
    str | None,
    Field(
        None,
        min_length=1,
        max_length=1000,
        description="The table to arrange or export. Default: the main one.",
    ),
)


class Document(BaseModel):
    """An answer, as `--output json` prints it. A key ends in its unit, and null is unknown."""

    figures: dict[str, Any] = Field(description="Single values by key.")
    tables: dict[str, list[dict[str, Any]]] = Field(description="Rows by table, main one first.")
    notes: list[str] = Field(description="The answer in words, its coverage and assumptions.")


@cache
def view_model(question: Question) -> type[BaseModel]:
    """Returns the model of a request with the question's parameters, and those that choose rows."""
    return create_model(f"{question.model.__name__}View", __base__=question.model, **_ROWS)


def own_part(question: Question, view: BaseModel) -> BaseModel:
    """Returns what the gate takes of such a request."""
    return question.model(**{name: getattr(view, name) for name in question.model.model_fields})


def arranged(question: Question, result: Result, view: Any, uncut: Callable[[], Result]) -> Table:
    """Returns the rows of a table that `view` asks for. `total_rows` counts all that match.

    A long list holds only its first rows, so `uncut` is asked for any that may lie beyond them.
    """
    table = result.table(view.table)
    if question.arranges_itself:
        return table
    limit = view.limit or len(table)
    is_cut = (table.total_rows or 0) > len(table)
    if is_cut and (view.where or view.sort or view.offset + limit > len(table)):
        table = uncut().table(view.table)
    table = arrange(table, ZoneInfo(result.timezone), where=view.where, sort=view.sort)
    page = table.data.slice(min(view.offset, len(table)), min(limit, len(table)))
    return replace(table, data=page, total_rows=table.total_rows or len(table))
