"""Every page, on several kinds of workspace. The `visit` fixture checks the console."""

from pathlib import Path
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from nodewise.web.pages.routes import router
from support import needs
from support.records import at, job, load
from support.server import as_user, serving

pytestmark = pytest.mark.integration

OPEN_TO_ALL = (
    "/", "/warnings", "/fleet", "/placement", "/cost", "/efficiency", "/efficiency/vram",
    "/efficiency/hoarding", "/efficiency/queue", "/efficiency/advice", "/failures", "/jobs",
    "/reports", "/data", "/runs", "/now", "/energy", "/statement", "/budgets",
)  # fmt: skip
FIXED = (
    *OPEN_TO_ALL, "/compare", "/evidence", "/evidence/nodes", "/evidence/placement",
    "/evidence/advice", "/savings", "/capacity",
)  # fmt: skip
TARGETS = """(all) => all.map((e) => e.getAttribute("href") ?? e.getAttribute("action"))"""
PHONE = {"width": 390, "height": 844}
MARKUP = "<img src=x onerror=alert(1)>'\"</script>&amp;{{7*7}}`<b>`"


def subject_pages(workspace):
    """The pages of the worst node, and of one failed job with its user and account."""
    nodes, jobs = workspace.nodes().tables.get("nodes"), workspace.sql(
        "SELECT job_id, user_name, account FROM jobs ORDER BY state <> 'FAILED', job_id LIMIT 1"
    )  # fmt: skip
    names = (nodes.rows[0] if nodes else {}) | (jobs.rows[0] if jobs else {})
    routes = {"node": "nodes", "job_id": "jobs", "user_name": "users", "account": "accounts"}
    return [f"/{to}/{quote(names[key], safe='')}" for key, to in routes.items() if names.get(key)]


def test_the_walk_names_every_page():
    routes = {route.path for route in router.routes}
    assert {path for path in routes if "{" not in path} == set(FIXED)


def test_every_page_of_the_demo_is_accessible_in_both_themes_and_fits_a_phone(demo, visit):
    workspace, server = demo
    faults = {}
    with visit(server) as tab:
        for path in (*FIXED, *subject_pages(workspace), "/tables/waste"):
            tab.page.set_viewport_size({"width": 1360, "height": 860})
            tab.page.emulate_media(color_scheme="light")
            page = tab.open(path)
            expect(page.get_by_text("Simulated data")).to_be_visible()
            expect(page.locator(".problem")).to_have_count(0)
            found = tab.accessibility_faults()
            page.set_viewport_size(PHONE)
            page.emulate_media(color_scheme="dark")
            found += tab.accessibility_faults() + ["too wide"] * tab.overflows()
            tab.unfold()
            assert page.locator("[data-chart]").count() == page.locator(".chart svg").count()
            faults |= {path: found} if found else {}
    assert faults == {}


def test_an_empty_workspace_says_on_every_page_how_to_load_it(workspace, visit):
    with serving(workspace) as server, visit(server) as tab:
        for path in FIXED:
            page = tab.open(path)
            expect(page.get_by_role("heading", name="Nothing is loaded yet")).to_be_visible()
        expect(page.locator(".command pre").first).to_have_text(
            f"nodewise sync --workspace {workspace.path}"
        )
        assert tab.accessibility_faults() == []


@pytest.mark.parametrize(
    ("trace", "lacking"),
    [
        (None, "No job model"),
        ("job-tables/helios.csv", "Node names missing"),
        ("node-faults", "No jobs"),
    ],
)
def test_real_sets_with_missing_columns(workspace, visit, trace, lacking):
    unity = Path(__file__).parents[2] / "data" / "unity"
    workspace.ingest(*[needs.trace(trace)] if trace else [unity / "jobs.csv", unity / "nodes.csv"])
    with serving(workspace) as server, visit(server) as tab:
        for path in (*FIXED, *subject_pages(workspace)):
            page = tab.open(path)
            expect(page.locator("#readiness summary")).to_contain_text(lacking)
            expect(page.locator(".problem")).to_have_count(0)
            text = page.locator("main").inner_text()
            assert "Simulated" not in text
            assert not {"None", "nan", "undefined"} & set(text.replace("None ", "").split()), path
        page.locator("#readiness summary").click()
        expect(page.locator("#readiness pre").first).to_contain_text("nodewise")


def test_markup_in_names_stays_text(workspace, visit):
    names = dict.fromkeys(("user_name", "job_name", "account", "partition_name"), MARKUP)
    node = "n<i>1"
    jobs = [
        job(n, 6 * n, state="FAILED" if n % 3 else "COMPLETED", nodes=[node], time_limit_s=86400,
            gpu_util=0.01, **names)
        for n in range(40)
    ]  # fmt: skip
    event = {"node": node, "started_at": at(5), "ended_at": at(9), "reason": MARKUP}
    load(workspace, jobs=jobs, node_events=[event])
    with serving(workspace) as server, visit(server) as tab:
        shown = 0
        studies = [
            path
            for path in OPEN_TO_ALL
            if path not in ("/efficiency/vram", "/data", "/energy", "/statement")
        ]
        for path in (*studies, *subject_pages(workspace), f"/jobs?search={quote(MARKUP)}"):
            page = tab.open(path)
            assert page.locator("main img, main b, main i").count() == 0, path
            shown += "<img src=x" in page.locator("main").inner_text()
        assert shown >= 10

        tab.open("/failures")
        tab.unfold()
        chart = page.locator(".chart[aria-label*='by user']")
        chart.locator(".role-mark.mark-symbol path").hover(force=True)
        expect(page.locator("#tooltip")).to_contain_text(MARKUP)

        page.keyboard.press("Control+k")
        page.keyboard.type("onerror")
        page.get_by_role("option").filter(has_text="user").first.click()
        expect(page.locator("h1")).to_have_text(f"User {MARKUP}")


def test_an_ordinary_user_starts_on_their_own_page_and_is_offered_nothing_closed(demo, visit):
    workspace, server = demo
    name = workspace.waste(by="user").table().rows[0]["user_name"]
    with visit(server, headers=as_user(name)) as tab:
        links, closed = set(), set(FIXED) - {*OPEN_TO_ALL, "/evidence/advice"}
        for path in OPEN_TO_ALL:
            page = tab.open(path)
            links |= {to.partition("?")[0] for to in page.locator("a[href]").evaluate_all(TARGETS)}
        assert not [link for link in links if link in closed or link.startswith("/nodes/")]
        assert {link for link in links if link.startswith("/users/")} == {f"/users/{name}"}
        expect(tab.open("/").locator("h1")).to_have_text("Your jobs")
        expect(tab.open("/compare", 403).locator("h1")).to_have_text("This is not open to you")


def test_every_link_and_request_stays_below_the_base_path(new_workspace, visit):
    workspace = new_workspace('[web]\nbase_path = "/hpc/nodewise"\n')
    load(workspace, jobs=[job(n, 24 * n, nodes=["n1"], account="lab") for n in range(20)])
    with serving(workspace) as server, visit(server, base="/hpc/nodewise") as tab:
        for path in ("/", "/warnings", "/fleet", "/cost", "/reports", "/nodes/n1", "/jobs/3"):
            found = tab.open(path).locator("a[href], form[action]").evaluate_all(TARGETS)
            assert [to for to in found if not to.startswith(("/hpc/nodewise/", "#"))] == []
        tab.page.keyboard.press("Control+k")
        tab.page.keyboard.type("lab")
        tab.page.get_by_role("option").filter(has_text="account").click()
        expect(tab.page.locator("h1")).to_have_text("Account lab")
        assert all(url.startswith(tab.root) for url in tab.requests)
