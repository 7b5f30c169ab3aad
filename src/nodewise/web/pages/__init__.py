"""The dashboard's pages."""

from html import escape

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from nodewise.web import questions
from nodewise.web.visit import CurrentVisit

router = APIRouter()


@router.get("/")
def home(visit: CurrentVisit) -> Response:
    """Shows the overview's summary."""
    return _page(" ".join(visit.ask_as_in_url(questions.OVERVIEW).summary))


def error_page(request: Request, status: int, message: str) -> Response:
    """Returns the page for a failed request. It may come from a stranger, and shows no data."""
    return _page(message, status)


def _page(text: str, status: int = 200) -> Response:
    return HTMLResponse(f"<!doctype html><title>nodewise</title><p>{escape(text)}", status)
