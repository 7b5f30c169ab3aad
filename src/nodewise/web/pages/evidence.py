"""How well each prediction did on this site's own past."""

from fastapi import APIRouter, Response

from nodewise.web import questions
from nodewise.web.pages.page import CurrentPage
from nodewise.web.pages.templating import render

router = APIRouter()


@router.get("/evidence")
def job_model(page: CurrentPage) -> Response:
    """Shows the saved model's backtest or, when asked, a new one of the selected jobs."""
    if page.value("backtest"):
        answer = page.soon("evidence", questions.BACKTEST_JOBS)
    else:
        answer = page.ask(questions.MODEL, filtered=False)
    return render(page, "evidence/jobs", answer=answer)


@router.get("/evidence/nodes")
def node_forecast(page: CurrentPage) -> Response:
    """Shows the backtest of the fault forecast."""
    return render(page, "evidence/nodes", answer=page.soon("evidence", questions.BACKTEST_NODES))


@router.get("/evidence/placement")
def placement(page: CurrentPage) -> Response:
    """Shows the backtest of placement."""
    answer = page.soon("evidence", questions.BACKTEST_PLACEMENT)
    return render(page, "evidence/placement", answer=answer)


@router.get("/evidence/advice")
def advice(page: CurrentPage) -> Response:
    """Shows the backtest of the advice."""
    return render(page, "evidence/advice", answer=page.soon("evidence", questions.BACKTEST_ADVICE))
