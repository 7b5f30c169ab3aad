"""What pages say and refuse, where no browser is needed to tell."""

import re

import pytest

from nodewise.cli import cli
from nodewise.web.pages.routes import PAGE_OF_COMMAND
from support.records import job, load
from support.server import every_route, get_as, serving
from support.site import SETTINGS


@pytest.mark.parametrize("path", ["/evidence/nodes", "/evidence/placement", "/evidence?backtest=1"])
def test_a_page_whose_panel_is_closed_to_a_user_is_refused_at_once(server, path):
    assert get_as(server, "alice", path).status_code == 403


@pytest.mark.parametrize(
    ("path", "status", "name"),
    [
        ("/reports?since=x", 400, "since"),
        ("/evidence/nodes?test_from=x", 400, "test_from"),
        ("/evidence/placement?until=x", 400, "until"),
        ("/evidence?backtest=1&protocol=x", 422, "protocol"),
    ],
)
def test_a_bad_parameter_fails_a_page_that_does_not_wait_for_it(
    server, monkeypatch, path, status, name
):
    monkeypatch.setattr("nodewise.web.pages.page._PATIENCE_S", 0)
    response = server.operator.get(path)
    assert response.status_code == status
    assert f"Bad parameter <code>{name}</code>" in response.text


def test_a_part_of_the_jobs_is_labelled_as_one(server):
    assert "Only your jobs</span>" in get_as(server, "alice", "/accounts/physics").text
    assert "Only your jobs and your accounts" in get_as(server, "pat", "/jobs").text
    assert "Only your jobs" not in get_as(server, "alice", "/fleet").text
    assert "Only your jobs" not in get_as(server, "root", "/jobs").text


def test_a_node_without_gpus_has_no_model_rather_than_an_unknown_one(new_workspace):
    workspace = new_workspace(SETTINGS)
    nodes = [{"node": "c1", "gpus": 0.0}, {"node": "g1", "gpus": 4.0}]
    load(workspace, jobs=[job(1, nodes=["g1"])], nodes=nodes)
    with serving(workspace) as running:
        rows = re.findall(r"(?s)<tr.*?</tr>", running.operator.get("/fleet").text)
    cells = [re.sub("<.*?>", " ", row).split() for row in rows[1:]]
    assert {row[0]: row[-1] for row in cells} == {"c1": "none", "g1": "unknown"}


def test_a_change_is_put_under_a_total_only_if_it_is_of_the_same_period(server):
    hint = "on the period before</dd>"
    assert hint in server.operator.get("/cost?since=7d").text
    assert hint not in server.operator.get("/cost").text


def test_a_month_shows_as_its_days_and_a_commands_name_leads_to_its_page(server):
    page = server.operator.get("/cost?month=2025-03&user=bob", follow_redirects=True)
    assert page.url.query == b"user=bob&since=2025-03&until=2025-04"
    assert "Remove the window </span>1 March 2025 to 31 March 2025" in page.text
    for command, route in PAGE_OF_COMMAND.items():
        assert command in cli.commands
        assert (
            server.operator.get(f"/{command}?user=bob").headers["location"] == f"{route}?user=bob"
        )
        assert ("GET", route) in every_route(server.app)


def test_last_month_is_named_as_of_the_selected_cluster(new_workspace):
    workspace = new_workspace()
    load(workspace, "old", jobs=[job(1)])
    load(workspace, "new", jobs=[job(2, 95 * 24)])
    with serving(workspace) as server:
        page = server.operator.get("/cost?cluster=old&since=last-month&until=this-month").text
    assert "1 February 2025 to 28 February 2025" in page
    assert "1 May 2025" not in page


def links_in(page, element):
    inside = re.search(rf"(?s)<{element}.*?</{element.split()[0]}>", page)
    return re.findall(r'<a href="(/(?!api)[^"]*)"', inside[0]) if inside else []


@pytest.mark.parametrize("lead", ["prof", "pat"])
def test_a_lead_starts_on_their_account_and_gets_a_report_on_its_users(awkward, lead):
    home = get_as(awkward, lead, "/").text
    assert "Account physics" in home
    assert "63 jobs held" in home
    assert ("Your own jobs" in home) == (lead == "pat")
    form = get_as(awkward, lead, "/reports?user=bob&partition=gpu").text.partition("data-download")
    query = dict(re.findall(r'name="(\w+)" value="(.*?)"', form[2].partition("<label")[0]))
    assert query == {"partition": "gpu", "user": "bob", "account": "physics"}


def test_the_navigation_is_short_and_leads_a_user_to_no_refusal(awkward):
    page = get_as(awkward, "ann", "/jobs").text
    assert len(links_in(page.partition("<div hidden>")[0] + "</nav>", 'nav id="navigation"')) == 7
    for link in set(links_in(page, 'nav id="navigation"')):
        assert get_as(awkward, "ann", link).status_code == 200, link


def test_a_placements_partition_does_not_follow_to_other_pages(awkward):
    page = awkward.operator.get("/placement?gpus=1&on_partition=gpu&on_gpu_model=a100-80g").text
    assert "--partition=gpu" in page
    assert not [link for link in links_in(page, 'nav id="navigation"') if "?" in link]


def test_a_mistake_in_an_address_can_be_put_right_where_it_was_typed(awkward):
    page = awkward.operator.get("/cost?since=7d&user=anne").text
    assert "Did you mean &#39;ann&#39;?" in page
    assert re.findall(r'<input name="(\w+)" value="(.*?)"', page) == [
        ("since", "7d"), ("user", "anne"),
    ]  # fmt: skip


def test_a_copied_command_names_the_workspace_but_never_to_the_public(awkward):
    path = str(awkward.app.state.gate.named_path)
    assert f"--month last --workspace {path}</pre>" in awkward.operator.get("/reports").text
    assert path in awkward.operator.get("/data").text
    for address in ("/data", "/api/status", "/tables/status?table=loads", "/reports", "/savings"):
        assert path not in awkward.stranger.get(address).text
    assert awkward.stranger.get("/api/status").json()["tables"]["loads"] == []


def test_a_site_with_a_few_gpus_counts_its_waste_in_cores(new_workspace):
    workspace = new_workspace()
    load(workspace, jobs=[job(1), job(2, gpus=0.0, cpus=500.0, state="FAILED")])
    with serving(workspace) as running:
        page = running.operator.get("/cost").text
    assert re.search(r"<dt>Wasted core-hours</dt>\s*<dd[^>]*><a[^>]*>500<", page)
