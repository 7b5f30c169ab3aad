"""Where to run a job, and how likely it is to fail."""

import shlex

from fastapi import APIRouter, Response

from nodewise.domain.errors import ArgumentError, NodewiseError, WorkspaceError
from nodewise.web import questions
from nodewise.web.access import unreadable
from nodewise.web.pages.answer import Answer
from nodewise.web.pages.page import CurrentPage, Page
from nodewise.web.pages.templating import render

router = APIRouter()
_FLAGS = {
    "gpus": "--gpus", "nodes": "--nodes", "cpus": "--ntasks", "mem": "--mem", "time": "--time",
    "job_name": "--job-name",
}  # fmt: skip


@router.get("/placement")
def placement(page: CurrentPage) -> Response:
    """Ranks the nodes for the job in the form. A mistake in the form is shown beside it."""
    try:
        # A filter on people, kept from another page, must not narrow the nodes to theirs.
        places = page.ask(questions.PLACE, user=None, account=None)
    except ArgumentError as error:
        return render(page, "placement", status=400, places=None, problem=str(error))
    risk, problem = _risk(page)
    return render(page, "placement", places=places, risk=risk, problem=problem)


def _risk(page: Page) -> tuple[Answer | None, str | None]:
    """Returns the job's risk, or why there is none. The ranking stands without it."""
    user = page.value("submitter") or page.viewer.name
    if not user:
        return None, "Name who submits the job: its risk depends most on their earlier jobs."
    options = [
        f"{flag}={shlex.quote(text)}" for name, flag in _FLAGS.items() if (text := page.value(name))
    ]
    try:
        return page.ask(
            questions.PREDICT, user=user, options=" ".join(options + page.values("options"))
        ), None
    except WorkspaceError as error:
        return None, unreadable(page.viewer, error)
    except NodewiseError as error:
        return None, str(error)
