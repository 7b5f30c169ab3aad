"""The inbox of warnings."""

from fastapi import APIRouter, Response

from nodewise.domain.errors import require_choice
from nodewise.web import questions
from nodewise.web.pages.listing import neighbours, page_number
from nodewise.web.pages.page import CurrentPage
from nodewise.web.pages.templating import render

router = APIRouter()
_VIEWS = {
    "inbox": "Inbox", "lesser": "Lesser", "away": "Put away", "outcomes": "Outcomes",
    "rules": "Rules",
}  # fmt: skip
_PUT_AWAY = ("acknowledged", "snoozed")
_PER_PAGE = 20


@router.get("/warnings")
def warnings(page: CurrentPage) -> Response:
    """Shows what needs attention now, whatever window the other pages have."""
    view = require_choice("view", page.value("view") or "inbox", _VIEWS)
    answer = page.ask(questions.WARNINGS, since=None, until=None)
    others = answer.rows("others")
    groups = {
        "inbox": answer.rows("warnings"),
        "lesser": [row for row in others if row["state"] not in _PUT_AWAY],
        "away": [row for row in others if row["state"] in _PUT_AWAY],
    }
    rows = groups.get(view, [])
    last = max(-(-len(rows) // _PER_PAGE), 1)
    number = min(page_number(page, "listed"), last)
    return render(
        page,
        "warnings",
        answer=answer,
        view=view,
        views={
            None if key == "inbox" else key: f"{text} ({len(groups[key])})"
            if key in groups
            else text
            for key, text in _VIEWS.items()
        },
        rows=rows[(number - 1) * _PER_PAGE : number * _PER_PAGE],
        neighbours=neighbours(page, "listed", number, last),
    )
