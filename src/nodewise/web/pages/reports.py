"""Reports to download."""

from importlib.util import find_spec

from fastapi import APIRouter, Response

from nodewise.web.pages.page import CurrentPage
from nodewise.web.pages.templating import render

router = APIRouter()


@router.get("/reports")
def reports(page: CurrentPage) -> Response:
    """Offers the reports that the viewer may have, for the window in the URL."""
    users = page.choices["user"] if page.viewer.sees_all else [page.viewer.name]
    accounts = page.choices["account"] if page.viewer.sees_all else page.viewer.accounts
    return render(
        page, "reports", users=users, accounts=accounts, has_pdf=bool(find_spec("weasyprint"))
    )
