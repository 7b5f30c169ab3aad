"""Cost, efficiency and failures: each page is one analysis."""

from fastapi import APIRouter, Response

from nodewise.web import questions
from nodewise.web.pages.page import CurrentPage
from nodewise.web.pages.templating import render

router = APIRouter()


@router.get("/cost")
def cost(page: CurrentPage) -> Response:
    """Shows the ledger, its trend, and who holds the waste."""
    return render(page, "cost", waste=page.ask(questions.WASTE, by=page.value("by") or "user"))


@router.get("/efficiency")
def efficiency(page: CurrentPage) -> Response:
    """Shows how much of what jobs held they used."""
    return render(page, "efficiency/use", answer=page.ask(questions.EFFICIENCY))


@router.get("/efficiency/vram")
def vram(page: CurrentPage) -> Response:
    """Shows GPU memory requested and used."""
    return render(page, "efficiency/vram", answer=page.ask(questions.VRAM))


@router.get("/efficiency/hoarding")
def hoarding(page: CurrentPage) -> Response:
    """Shows the GPUs that were stranded by others' RAM and cores."""
    return render(page, "efficiency/hoarding", answer=page.ask(questions.HOARDING))


@router.get("/efficiency/queue")
def queue(page: CurrentPage) -> Response:
    """Shows how long jobs waited."""
    return render(page, "efficiency/queue", answer=page.ask(questions.QUEUE))


@router.get("/efficiency/advice")
def advice(page: CurrentPage) -> Response:
    """Shows what recurring jobs should request."""
    return render(page, "efficiency/advice", answer=page.ask(questions.ADVICE, by=None))


@router.get("/failures")
def failures(page: CurrentPage) -> Response:
    """Shows the failure study."""
    return render(page, "failures", study=page.ask(questions.FAILURES))
