"""The routes that follow from the questions: answers as JSON, tables as CSV, and changes."""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from nodewise.domain.errors import WorkspaceError
from nodewise.domain.result import Result, Table
from nodewise.questions import QUESTIONS, Question
from nodewise.render.data import write_csv
from nodewise.serving.rows import Document, arranged, own_part, view_model
from nodewise.web.caller import Caller, CurrentCaller
from nodewise.web.problems import REFUSALS, Responses

JOBS_AT_ONCE = 100_000
_ROWS_PER_CHUNK = 5000
_FILE_TYPES = {"html": "text/html", "pdf": "application/pdf"}
# A report carries its styles inside it, and needs nothing else.
_REPORT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; sandbox"
_COUNT = {"description": "How many rows match, before `limit`.", "schema": {"type": "integer"}}

router = APIRouter(prefix="/api", responses=REFUSALS)

_JSON: Responses = {200: {"model": Document, "headers": {"X-Total-Count": _COUNT}}}
_CSV: Responses = {200: {"content": {"text/csv": {"schema": {"type": "string"}}}}}
_FILE: Responses = {200: {"content": {kind: {} for kind in _FILE_TYPES.values()}}}
_Report: Any = QUESTIONS["report_bytes"].model
_Statement: Any = QUESTIONS["statement_bytes"].model


@router.get(
    "/report", operation_id="report", tags=["exports"], response_class=Response, responses=_FILE
)
def report(caller: CurrentCaller, asked: Annotated[_Report, Query()]) -> Response:
    """Gives the report on a user or an account, or else on the cluster or, for a user, on them."""
    return _file(caller, "report_bytes", asked)


@router.get(
    "/bill", operation_id="bill", tags=["exports"], response_class=Response, responses=_FILE
)
def bill(caller: CurrentCaller, asked: Annotated[_Statement, Query()]) -> Response:
    """Gives one account's statement as a document."""
    return _file(caller, "statement_bytes", asked)


def _file(caller: CurrentCaller, question: str, asked: Any) -> Response:
    caller.refuse_repeats(asked)
    (file,) = caller.ask(question, asked).table().rows
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", file["subject"])[:60]
    headers = {
        "Content-Disposition": f'attachment; filename="nodewise-{name}.{asked.format}"',
        "Content-Security-Policy": _REPORT_POLICY,
    }
    return Response(file["content"], media_type=_FILE_TYPES[asked.format], headers=headers)


def _document(result: Result, headers: dict[str, str] | None = None) -> Response:
    """Returns a result as a `Document`, in ASCII like the command line's."""
    text = json.dumps(result.to_dict(), allow_nan=False, separators=(",", ":"))
    return Response(text, headers=headers, media_type="application/json")


def _as_json(caller: Caller, question: Question, given: Any, view: Any) -> Response:
    if question.arranges_itself and given.limit is not None:
        given = given.model_copy(update={"limit": min(given.limit or JOBS_AT_ONCE, JOBS_AT_ONCE)})
    result = caller.ask(question.name, given)
    if not result.tables:
        return _document(result, {"X-Total-Count": "0"})
    table = arranged(question, result, view, partial(caller.ask, question.name, given, export=True))
    # After an offset, a note would wrongly call these the first rows.
    shown = replace(table, total_rows=None) if view.offset else table
    tables = {**result.tables, view.table or next(iter(result.tables)): shown}
    return _document(replace(result, tables=tables), {"X-Total-Count": str(table.total_rows or 0)})


def _as_csv(caller: Caller, question: Question, given: Any, view: Any) -> Response:
    fetch = _in_batches if question.arranges_itself else _whole
    result, parts = fetch(caller, question, given, view)
    key = view.table if view.table in result.tables else None
    words = ["nodewise", "simulated" * result.simulated, *question.path.split("/"), key]
    name = "-".join(dict.fromkeys(filter(None, words)))
    headers = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
    return StreamingResponse(_csv_chunks(parts), media_type="text/csv", headers=headers)


def _whole(
    caller: Caller, question: Question, given: Any, view: Any
) -> tuple[Result, Iterator[Table]]:
    """Returns the answer, and its table uncut. A result without tables gives its figures."""
    result = caller.ask(question.name, given)
    if not result.tables:
        return result, iter([Table.of(result.title, [result.figures])])
    if (table := result.table(view.table)).total_rows and table.total_rows > len(table):
        result = caller.ask(question.name, given, export=True)
    return result, iter([arranged(question, result, view, lambda: result)])


def _in_batches(
    caller: Caller, question: Question, given: Any, view: Any
) -> tuple[Result, Iterator[Table]]:
    """Fetches jobs a batch at a time, as all of them would not fit in memory."""
    revision = caller.gate.data_revision()

    def batch(done: int) -> Result:
        size = min(JOBS_AT_ONCE, given.limit - done) if given.limit else JOBS_AT_ONCE
        part = given.model_copy(update={"offset": given.offset + done, "limit": size})
        return caller.ask(question.name, part, export=True)

    def parts(table: Table) -> Iterator[Table]:
        left = max(0, (table.total_rows or 0) - given.offset)
        yield table
        for done in range(JOBS_AT_ONCE, min(given.limit or left, left), JOBS_AT_ONCE):
            table = batch(done).table()
            if caller.gate.data_revision() != revision:
                # Breaking off the download is better than a file with rows missing or doubled.
                raise WorkspaceError("The data changed during an export, so it was broken off.")
            yield table

    first = batch(0)
    return first, parts(first.table(view.table))


def _csv_chunks(parts: Iterator[Table]) -> Iterator[str]:
    is_first = True
    for table in parts:
        for start in range(0, max(len(table), 1), _ROWS_PER_CHUNK):
            text = io.StringIO()
            chunk = replace(table, data=table.data.slice(start, _ROWS_PER_CHUNK))
            write_csv(chunk, text, header=is_first)
            yield text.getvalue()
            is_first = False


def _add_gets(question: Question) -> None:
    with_rows: Any = view_model(question)

    def given(caller: Caller, asked: BaseModel) -> BaseModel:
        caller.refuse_repeats(asked)
        return own_part(question, asked)

    def as_json(caller: CurrentCaller, asked: Annotated[with_rows, Query()]) -> Response:
        return _as_json(caller, question, given(caller, asked), asked)

    def as_csv(caller: CurrentCaller, asked: Annotated[with_rows, Query()]) -> Response:
        return _as_csv(caller, question, given(caller, asked), asked)

    path, name, summary = f"/{question.path}", question.name, question.summary
    router.get(
        path, operation_id=f"get_{name}", summary=summary, tags=["answers"], responses=_JSON
    )(as_json)
    router.get(
        f"{path}.csv",
        operation_id=f"export_{name}",
        summary=f"{summary} One table, as CSV.",
        tags=["exports"],
        responses=_CSV,
    )(as_csv)


def _add_post(path: str, tag: str) -> None:
    question = QUESTIONS[path.rpartition("/")[2]]
    body: Any = question.model

    @router.post(
        path,
        operation_id=question.name,
        summary=question.summary,
        tags=[tag],
        responses={200: {"model": Document}},
    )
    def post(caller: CurrentCaller, asked: body) -> Response:
        # So that a refusal can name the parameter that caused it.
        stated = asked.model_dump(exclude_defaults=True)
        caller.request.state.body_parameters = [(name, str(it)) for name, it in stated.items()]
        return _document(caller.ask(question.name, asked))


# A script is too long for an address.
_add_post("/predict", "answers")
for _question in QUESTIONS.values():
    if _question.tabular:
        _add_gets(_question)
    elif _question.rights and _question.rights.changes:
        _add_post(f"/warnings/{_question.name}", "changes")
