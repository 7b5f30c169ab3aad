"""The dashboard's pages. A route asks its questions through the gate, and fills a template."""

import shlex
from contextlib import suppress
from typing import Any, Literal

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from nodewise.domain.errors import (
    ArgumentError,
    NodewiseError,
    NotFoundError,
    WorkspaceError,
    require_choice,
)
from nodewise.questions import QUESTIONS
from nodewise.questions.rights import ForbiddenError
from nodewise.web.access import unreadable
from nodewise.web.pages.answer import Answer
from nodewise.web.pages.fleet_map import GROUPINGS, fleet_map, replay
from nodewise.web.pages.listing import neighbours, page_number
from nodewise.web.pages.page import CurrentPage, Page
from nodewise.web.pages.templating import render
from nodewise.web.pages.timeline import run_timeline, timeline

router, aliases = APIRouter(), APIRouter()
_WARNING_VIEWS = {
    "inbox": "Inbox", "later": "Can wait", "handled": "Handled", "outcomes": "Outcomes",
    "rules": "Rules",
}  # fmt: skip
_HANDLED = ("acknowledged", "snoozed")
_WARNINGS_PER_PAGE = 20
MOST_COMPARED = 4
_TABS = ("vram", "hoarding", "queue", "advice")
_OWN_PAGES = ("now", "failures", "runs", "statement", "budgets", "savings", "capacity")
# The pages that show one answer: the question and the template, by route.
_PLAIN_PAGES = {
    **{f"/{name}": (name, name) for name in _OWN_PAGES},
    "/efficiency": ("efficiency", "efficiency/use"),
    **{f"/efficiency/{name}": (name, f"efficiency/{name}") for name in _TABS},
    **{
        f"/evidence/{of}": (f"backtest_{of}", f"evidence/{of}")
        for of in ("nodes", "placement", "advice")
    },
}
# A command's name, typed as an address, leads to the page that shows its answer.
PAGE_OF_COMMAND = {
    "overview": "/", "waste": "/cost", "nodes": "/fleet", "place": "/placement", "status": "/data",
    "backtest": "/evidence", "report": "/reports",
    **{name: f"/efficiency/{name}" for name in _TABS},
}  # fmt: skip


@router.get("/")
def home(page: CurrentPage) -> Response:
    """Shows the cluster at a glance: to a lead their accounts, and to a user their jobs."""
    if not page.viewer.sees_all and page.viewer.accounts:
        return _profile(page, "account", *page.values("account") or page.viewer.accounts)
    if not page.viewer.sees_all:
        return _profile(page, "user", page.viewer.name)
    waste = page.ask("waste", by="user")
    nodes = page.soon("fleet-figure fleet-panel", "nodes")
    return render(
        page,
        "home",
        waste=waste,
        inbox=page.soon("actions", "warnings", since=None, until=None),
        nodes=nodes,
        fleet=fleet_map(nodes, None) if nodes else None,
        failures=page.soon("failure-figure", "failure_rate"),
    )


@router.get("/warnings")
def warnings(page: CurrentPage) -> Response:
    """Shows what needs attention now, whatever window the other pages have."""
    view = require_choice("view", page.value("view") or "inbox", _WARNING_VIEWS)
    answer = page.ask("warnings", since=None, until=None)
    others = answer.rows("others")
    groups = {
        "inbox": answer.rows("warnings"),
        "later": [row for row in others if row["state"] not in _HANDLED],
        "handled": [row for row in others if row["state"] in _HANDLED],
    }
    titles = _WARNING_VIEWS | {k: f"{_WARNING_VIEWS[k]} ({len(it)})" for k, it in groups.items()}
    rows = groups.get(view, [])
    last = max(-(-len(rows) // _WARNINGS_PER_PAGE), 1)
    number = min(page_number(page, "listed"), last)
    return render(
        page,
        "warnings",
        answer=answer,
        view=view,
        views={None if key == "inbox" else key: text for key, text in titles.items()},
        rows=rows[(number - 1) * _WARNINGS_PER_PAGE : number * _WARNINGS_PER_PAGE],
        neighbours=neighbours(page, "listed", number, last),
    )


@router.get("/fleet")
def fleet(page: CurrentPage) -> Response:
    """Shows every node, as it was known at `until`."""
    nodes = page.ask("nodes")
    return render(
        page,
        "fleet",
        nodes=nodes,
        fleet=fleet_map(nodes, page.value("group") or "rack"),
        groupings={None if key == "rack" else key: label for key, label in GROUPINGS.items()},
        replay=replay(nodes),
    )


@router.get("/nodes/{name:path}")
def node(page: CurrentPage, name: str) -> Response:
    """Shows a node's health, and why."""
    answer = page.ask("node", name=[name])
    return render(page, "node", name=name, node=answer, timeline=timeline(answer))


@router.get("/compare")
def compare(page: CurrentPage) -> Response:
    """Shows the named nodes side by side, or else the worst ones."""
    if not page.caller.may_ask("node"):
        raise ForbiddenError("A node's page shows everyone's jobs, so it is for operators only.")
    names = list(dict.fromkeys(name.strip() for name in page.values("name")))
    if len(names) > MOST_COMPARED:
        raise ArgumentError(f"Compare up to {MOST_COMPARED} nodes, not {len(names)}.")
    fleet = page.ask("nodes")
    known = fleet.column("nodes", "node")
    names = names or list(dict.fromkeys(known))[: MOST_COMPARED - 1]
    nodes, problem = None, None
    try:
        nodes = page.ask("node", name=names) if names else None
    except (ArgumentError, NotFoundError) as error:
        problem = str(error)
    return render(
        page,
        "compare",
        status=400 if problem and page.value("name") else 200,
        names=names + [""] * (MOST_COMPARED - len(names)),
        known=known,
        fleet=fleet,
        nodes=nodes,
        problem=problem,
    )


@router.get("/placement")
def placement(page: CurrentPage) -> Response:
    """Places the job in the form. A mistake in the form is shown beside it."""
    # A browser sends each line break as Windows writes it.
    script = (page.value("script_text") or "").replace("\r\n", "\n") or None
    # The form's fields have names of their own, so that they do not follow to other pages.
    on = {it: found for it in ("partition", "gpu_model") if (found := page.values(f"on_{it}"))}
    try:
        # A filter on people, kept from another page, must not narrow the nodes to theirs.
        places = page.ask("place", filtered=True, user=None, account=None, script_text=script, **on)
    except ArgumentError as error:
        return render(page, "placement", status=400, places=None, problem=str(error))
    risk, problem = _risk(page, places, script) if places.get("fitting_nodes") else (None, None)
    return render(page, "placement", places=places, risk=risk, problem=problem)


def _risk(page: Page, places: Answer, script: str | None) -> tuple[Answer | None, str | None]:
    """Returns the risk of the job as its line submits it, or why there is none."""
    user = page.value("submitter") or page.viewer.name
    if not (line := places.get("sbatch")):
        return None, "Describe the job to see its risk."
    if not user:
        return None, "Name who submits the job: its risk depends most on their earlier jobs."
    words = shlex.split(line.removesuffix(" job.sh"))[1:]
    words += [f"--job-name={name}" for name in page.values("job_name") if name]
    try:
        return page.ask(
            "predict", user=user, partition=None, gpu_model=None, script_text=script,
            options=shlex.join(words),
        ), None  # fmt: skip
    except WorkspaceError as error:
        return None, unreadable(page.viewer, error)
    except NodewiseError as error:
        return None, str(error)


@router.get("/cost")
@router.get("/energy")
def ledger(page: CurrentPage) -> Response:
    """Shows the waste or the energy: its trend, and who holds it."""
    return render(page, page.route[1:], waste=page.ask("waste", by=page.value("by") or "user"))


@router.get("/jobs")
def jobs(page: CurrentPage) -> Response:
    """Shows the jobs that match a search."""
    return render(page, "jobs", jobs=_page_of_jobs(page, 25))


@router.get("/jobs/{job_id:path}")
def job(page: CurrentPage, job_id: str) -> Response:
    """Shows what happened to a job or, while it waits, its risk."""
    answer, risk = page.ask("job", job_id=job_id), None
    if answer.get("state") == "PENDING" and not answer.get("never_starts"):
        # Without a model the page still tells the rest.
        with suppress(NodewiseError):
            cluster = answer.get("cluster")
            risk = page.ask("predict", filtered=False, job_id=job_id, cluster=cluster)
    explained = None
    if answer.get("cause"):
        explained = page.soon("alike-panel", "explain", kind="job", name=job_id, reword=False)
    return render(page, "job", job=answer, risk=risk, explained=explained)


@router.get("/runs/{job_id:path}")
def run(page: CurrentPage, job_id: str) -> Response:
    """Shows a training run's attempts, and what keeps breaking it."""
    answer = page.ask("run", job_id=job_id)
    return render(page, "run", run=answer, timeline=run_timeline(answer))


@router.get("/users/{name:path}")
def user(page: CurrentPage, name: str) -> Response:
    """Shows a user's jobs, waste and advice."""
    return _profile(page, "user", name)


@router.get("/accounts/{name:path}")
def account(page: CurrentPage, name: str) -> Response:
    """Shows an account's jobs, waste and advice."""
    return _profile(page, "account", name)


def _profile(page: Page, kind: Literal["user", "account"], *names: str) -> Response:
    who = {kind: list(names)}
    return render(
        page,
        "profile",
        kind=kind,
        who=who,
        name=", ".join(names),
        waste=page.ask("waste", filtered=True, by="user", **who),
        jobs=_page_of_jobs(page, 10, **who),
        use=page.soon("use-panel", "efficiency", by=None, rule=None, **who),
        advice=page.soon("advice-panel", "advice", by=None, **who),
        failures=page.soon("failure-figure", "failure_rate", **who),
    )


def _page_of_jobs(page: Page, size: int, **who: list[str]) -> Answer:
    offset = (page_number(page, "jobs") - 1) * size
    sort = page.value("jobs.sort")
    return page.ask("jobs", filtered=True, sort=sort, limit=size, offset=offset, **who)


@router.get("/evidence")
def job_model(page: CurrentPage) -> Response:
    """Shows the saved model's backtest or, when asked, a new one of the selected jobs."""
    if page.value("backtest"):
        answer = page.soon("evidence", "backtest_jobs")
    else:
        answer = page.ask("model", filtered=False)
    return render(page, "evidence/jobs", answer=answer)


@router.get("/reports")
def reports(page: CurrentPage) -> Response:
    """Offers the report on the selection in the URL, cut to what the viewer may have."""
    viewer, users, accounts = page.viewer, page.values("user"), page.values("account")
    if not viewer.sees_all and users != [viewer.name]:
        accounts = [it for it in accounts if it in viewer.accounts] or list(viewer.accounts)
        users = users if accounts else [viewer.name]
    return render(page, "reports", users=users, accounts=accounts)


@router.get("/data")
def data(page: CurrentPage) -> Response:
    """Shows the sources, and how much each kind of data covers."""
    return render(page, "data")


@router.get("/tables/{name:path}")
def tables(page: CurrentPage, name: str) -> Response:
    """Shows one table of an answer with all its columns, and the answer's figures."""
    # Jobs are paged by the engine, which only their own page asks it to do.
    listed = {
        it.path: it.name for it in QUESTIONS.values() if it.tabular and not it.arranges_itself
    }
    if name not in listed:
        raise NotFoundError("There is nothing at this address.")
    answer = page.ask(listed[name])
    key = page.value("table") or next(iter(answer.result.tables), None)
    if key:
        require_choice("table", key, answer.result.tables)
    return render(page, "tables", answer=answer, key=key)


def _add_plain_page(route: str, question: str, template: str) -> None:
    @router.get(route)
    def plain(page: CurrentPage) -> Response:
        if question.startswith("backtest"):
            return render(page, template, answer=page.soon("evidence", question))
        # The page of advice has no breakdown.
        fixed: dict[str, Any] = {"by": None} if question == "advice" else {}
        return render(page, template, answer=page.ask(question, **fixed))


def _to_its_page(page: CurrentPage) -> Response:
    return RedirectResponse(page.url(PAGE_OF_COMMAND[page.route.removeprefix("/")]))


for _route, (_question, _template) in _PLAIN_PAGES.items():
    _add_plain_page(_route, _question, _template)
for _command in PAGE_OF_COMMAND:
    aliases.get(f"/{_command}")(_to_its_page)
