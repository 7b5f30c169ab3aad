"""Each question as JSON, and each of its tables as CSV."""

import io
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import create_model

from nodewise.domain.result import Table
from nodewise.render.data import write_csv
from nodewise.web.api.documents import REFUSALS, Document, Responses, document_response
from nodewise.web.gate import Question
from nodewise.web.parameters import Arranged, JobList, Name, Parameters, Submission
from nodewise.web.questions import PREDICT, QUESTIONS
from nodewise.web.tables import JOBS_AT_ONCE, all_rows, arranged
from nodewise.web.visit import CurrentVisit, Visit

_ROWS_PER_CHUNK = 5000
_COUNT = {"description": "How many rows match, before `limit`.", "schema": {"type": "integer"}}
_JSON: Responses = {200: {"model": Document, "headers": {"X-Total-Count": _COUNT}}}
_CSV: Responses = {200: {"content": {"text/csv": {"schema": {"type": "string"}}}}}

router = APIRouter(prefix="/api", responses=REFUSALS)


class View(Arranged):
    """A table, and which of its rows to give."""

    table: Name | None = None
    """The table to arrange or export. Default: the main one."""


@router.post(
    "/predict", operation_id="predict", tags=["answers"], responses={200: {"model": Document}}
)
def predict(visit: CurrentVisit, job: Submission) -> Response:
    """Gives a job's chance of failing, its likeliest way to fail, the stake and why."""
    visit.note_body(job)
    return document_response(visit.gate.ask(visit.viewer, PREDICT, job))


def _as_json(visit: Visit, question: Question[Any], given: Parameters, view: View) -> Response:
    if isinstance(given, JobList) and given.limit is not None:
        given = given.model_copy(update={"limit": min(given.limit or JOBS_AT_ONCE, JOBS_AT_ONCE)})
    result = visit.gate.ask(visit.viewer, question, given)
    if not result.tables:
        return document_response(result, {"X-Total-Count": "0"})
    if isinstance(given, JobList):
        table = result.table(view.table)
    else:
        table = arranged(result, view.table, view)
    shown = table
    if view.offset:
        # Otherwise a note would call these the first rows.
        shown = replace(table, total_rows=None)
    tables = {**result.tables, view.table or next(iter(result.tables)): shown}
    return document_response(
        replace(result, tables=tables), {"X-Total-Count": str(table.total_rows or 0)}
    )


def _as_csv(visit: Visit, question: Question[Any], given: Parameters, view: View) -> Response:
    result, parts = all_rows(visit, question, given, view.table, view)
    key = view.table if view.table in result.tables else None
    words = ["nodewise", "simulated" * result.simulated, *question.name.split("/"), key]
    name = "-".join(dict.fromkeys(filter(None, words)))
    return StreamingResponse(
        _csv_chunks(parts),
        media_type="text/csv",
        headers={"Content-Disposition": f'attachment; filename="{name}.csv"'},
    )


def _csv_chunks(parts: Iterator[Table]) -> Iterator[str]:
    is_first = True
    for table in parts:
        for start in range(0, max(len(table), 1), _ROWS_PER_CHUNK):
            text = io.StringIO()
            chunk = replace(table, data=table.data.slice(start, _ROWS_PER_CHUNK))
            write_csv(chunk, text, header=is_first)
            yield text.getvalue()
            is_first = False


def _add_routes(question: Question[Any]) -> None:
    model = question.parameters
    bases = (View,) if model is Parameters else (model, View)
    # It has no source of its own, and pydantic's search for docstrings there is slow.
    config: Any = {"use_attribute_docstrings": False}
    combined: Any = create_model(f"{model.__name__}View", __base__=bases, __cls_kwargs__=config)

    def own_part(visit: Visit, asked: View) -> Parameters:
        visit.refuse_repeats(asked)
        part: Parameters = model(**{name: getattr(asked, name) for name in model.model_fields})
        return part

    def as_json(visit: CurrentVisit, asked: Annotated[combined, Query()]) -> Response:
        return _as_json(visit, question, own_part(visit, asked), asked)

    def as_csv(visit: CurrentVisit, asked: Annotated[combined, Query()]) -> Response:
        return _as_csv(visit, question, own_part(visit, asked), asked)

    name = question.name.replace("/", "_")
    router.get(
        f"/{question.name}",
        operation_id=f"get_{name}",
        summary=question.summary,
        tags=["answers"],
        responses=_JSON,
    )(as_json)
    router.get(
        f"/{question.name}.csv",
        operation_id=f"export_{name}",
        summary=f"{question.summary}: one table as CSV",
        tags=["exports"],
        responses=_CSV,
    )(as_csv)


for _question in QUESTIONS:
    _add_routes(_question)
