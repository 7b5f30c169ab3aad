"""What is loaded, and every figure and table behind a page."""

from fastapi import APIRouter, Response

from nodewise.domain.errors import NotFoundError, require_choice
from nodewise.web import questions
from nodewise.web.pages.page import CurrentPage
from nodewise.web.pages.templating import render

router = APIRouter()


@router.get("/data")
def data(page: CurrentPage) -> Response:
    """Shows the sources, and how much each kind of data covers."""
    return render(page, "data")


@router.get("/tables/{name:path}")
def tables(page: CurrentPage, name: str) -> Response:
    """Shows one table of an answer with all its columns, and the answer's figures."""
    # Jobs are paged by the engine, which only their own page asks it to do.
    listed = [question for question in questions.QUESTIONS if question is not questions.JOBS]
    question = next((question for question in listed if question.name == name), None)
    if question is None:
        raise NotFoundError("There is nothing at this address.")
    answer = page.ask(question)
    key = page.value("table") or next(iter(answer.result.tables), None)
    if key:
        require_choice("table", key, answer.result.tables)
    return render(page, "tables", answer=answer, key=key)
