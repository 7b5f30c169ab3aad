"""A command's name, typed as an address, leads to the page that shows its answer."""

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from nodewise.web.pages.page import CurrentPage

router = APIRouter()
PAGE_OF_COMMAND = {
    "overview": "/", "waste": "/cost", "nodes": "/fleet", "place": "/placement", "status": "/data",
    "backtest": "/evidence", "report": "/reports",
    **{name: f"/efficiency/{name}" for name in ("vram", "hoarding", "queue", "advice")},
}  # fmt: skip


def _to_its_page(page: CurrentPage) -> Response:
    return RedirectResponse(page.url(PAGE_OF_COMMAND[page.route.removeprefix("/")]))


for _command in PAGE_OF_COMMAND:
    router.get(f"/{_command}")(_to_its_page)
