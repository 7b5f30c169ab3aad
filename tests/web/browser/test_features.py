"""What a person does on the pages. Expected values come from the Python API."""

import csv
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from nodewise import Selection
from nodewise.domain.units import money, number, percent
from support.records import at, job, load
from support.server import serving

pytestmark = pytest.mark.integration


@pytest.fixture
def tab(demo, visit):
    with visit(demo[1], permissions=["clipboard-read", "clipboard-write"]) as opened:
        yield opened


@pytest.fixture
def data(demo):
    return demo[0]


def column_of(result, key, table=None):
    return [row[key] for row in result.table(table).rows]


def test_home_gives_the_figures_of_the_api_and_the_first_five_warnings(tab, data):
    page = tab.open("/")
    expect(tab.figure("Cost of the waste")).to_have_text(
        money(data.waste().figures["wasted_cost"], "USD")
    )
    expect(page.locator(".stats")).to_contain_text("assumed $2.50 a GPU-hour")
    inbox = data.warnings(record=False)
    expect(page.locator("#actions h3")).to_have_text(column_of(inbox, "title")[:5])
    expect(page.locator("#warning-count")).to_contain_text(str(inbox.figures["warnings"]))


def test_the_palette_finds_pages_nodes_users_and_jobs_by_keyboard(tab, data):
    row = data.jobs(state="FAILED", limit=1).table().rows[0]
    node, user, job_id = row["nodes"][0], row["user_name"], row["job_id"]
    page = tab.open("/data")
    for text, heading in (
        ("waste", "Waste"), ("failures", "Failures"), (node, f"Node {node}"),
        (user, f"User {user}"), (job_id, f"Job {job_id}"),
    ):  # fmt: skip
        page.keyboard.press("Control+k")
        page.keyboard.type(text)
        expect(page.locator("#match-0")).to_contain_text(text, ignore_case=True)
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_contain_text(heading)
        page.wait_for_load_state()
    page.keyboard.press("Meta+k")
    page.keyboard.press("ArrowDown")
    expect(page.get_by_role("option", selected=True)).to_contain_text("Waste")
    assert tab.accessibility_faults() == []
    page.keyboard.type("no such thing")
    expect(page.locator("#palette")).to_contain_text("Nothing goes by that name.")
    page.keyboard.press("Escape")
    expect(page.locator("#palette")).to_be_hidden()


def test_the_window_filters_and_price_are_in_the_url_and_follow_to_other_pages(tab, data):
    partition = data.jobs(where="gpus>0", limit=1).table().rows[0]["partition_name"]
    page = tab.open("/cost")
    page.get_by_role("link", name="30 days").click()
    expect(page).to_have_url(re.compile("since=30d"))
    page.get_by_text("Filter", exact=True).click()
    page.get_by_role("combobox", name="Partition").fill(partition)
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile("partition="))
    page.get_by_text("Prices, and trying another").click()
    page.get_by_label("Assumed price of a GPU-hour").fill("7")
    page.keyboard.press("Enter")
    chosen = Selection(since="30d", partition=partition)
    cost = money(data.waste(chosen, gpu_price=7).figures["wasted_cost"], "USD")
    expect(tab.figure("Cost of the waste")).to_have_text(cost)
    page.reload()
    expect(tab.figure("Cost of the waste")).to_have_text(cost)
    page.go_back()
    unpriced = money(data.waste(chosen).figures["wasted_cost"], "USD")
    expect(tab.figure("Cost of the waste")).to_have_text(unpriced)
    page.locator("#navigation").get_by_role("link", name="Failures").click()
    expect(tab.figure("Failed")).to_have_text(
        percent(data.failures(chosen).figures["failure_rate"])
    )
    page.get_by_role("link", name="Remove the filter Partition").click()
    expect(page).to_have_url(f"{tab.root}/failures?since=30d")


def test_a_table_sorts_pages_and_exports_all_its_rows(tab, data):
    names = sorted(column_of(data.nodes(), "node"))
    page = tab.open("/fleet")
    page.locator("#nodes").get_by_role("link", name="Node", exact=True).click()
    expect(tab.column("nodes")).to_have_text(names[:15])
    page.get_by_role("link", name="Next").click()
    expect(tab.column("nodes")).to_have_text(names[15:30])
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV of all rows: Nodes").click()
    with Path(download.value.path()).open() as exported:
        assert [row["node"] for row in csv.DictReader(exported)] == names


def test_jobs_are_searched_and_paged_by_the_engine(tab, data):
    page = tab.open("/jobs")
    page.get_by_label("State").select_option("FAILED")
    expect(page).to_have_url(re.compile("state=FAILED"))
    page.get_by_role("link", name="Next").click()
    second = data.jobs(state="FAILED", limit=25, offset=25)
    expect(tab.column("jobs")).to_have_text(column_of(second, "job_id"))
    expect(page.locator(".pager").first).to_contain_text(f"26 to 50 of {second.figures['jobs']:,}")
    page.get_by_role("searchbox").fill("no-such-job")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="No jobs here")).to_be_visible()


def test_the_map_shows_bands_by_sign_follows_thresholds_and_takes_arrow_keys(tab, data):
    rows = data.nodes().table().rows
    page = tab.open("/fleet")
    expect(page.locator("a.tile")).to_have_count(len(rows))
    page.locator("#threshold-button").click()
    page.get_by_label("Watch from").fill("0")
    page.get_by_label("Critical from").fill("0")
    page.keyboard.press("Enter")
    forecast = [row for row in rows if row["fault_probability"] is not None]
    forecast = [row for row in forecast if row["band"] != "out of service"]
    expect(page.locator("a.tile.critical")).to_have_count(len(forecast))
    sign = page.locator("a.tile.critical").first.evaluate(
        "(tile) => getComputedStyle(tile, '::before').content"
    )
    assert "✕" in sign
    page.get_by_role("link", name="Partition", exact=True).click()
    partitions = sorted({name for row in rows for name in row["partitions"]})
    expect(page.locator(".map h3")).to_have_count(len(partitions))
    second = page.locator("a.tile").nth(1).inner_text()
    page.locator("a.tile[tabindex='0']").focus()
    page.keyboard.press("ArrowRight")
    expect(page.locator("#tooltip")).to_contain_text(second)
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_contain_text(f"Node {second}")


def test_the_time_control_shows_the_fleet_as_it_was_known(tab, data):
    page = tab.open("/fleet")
    page.get_by_role("slider").press("ArrowLeft")
    expect(page.locator("h1")).to_contain_text("As known at")
    then = data.nodes(Selection(until=page.url.partition("until=")[2]))
    expect(tab.column("nodes")).to_have_text(column_of(then, "node")[:15])
    assert column_of(then, "jobs") != column_of(data.nodes(), "jobs")
    expect(tab.column("nodes", 6)).to_have_text(list(map(number, column_of(then, "jobs")[:15])))
    page.get_by_role("button", name="Replay").click()
    expect(page).to_have_url(f"{tab.root}/fleet")
    expect(page.locator("h1")).to_have_text("Fleet")
    expect(page.get_by_role("button", name="Replay")).to_be_visible()


def test_up_to_four_nodes_are_compared(tab, data):
    names = column_of(data.nodes(), "node")
    page = tab.open("/compare")
    page.get_by_label("Node 4").fill(names[-1])
    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".side-by-side thead th")).to_have_text([*names[:3], names[-1]])
    tab.open("/compare?" + "&".join(f"name={name}" for name in names[:5]), 400)
    expect(page.locator("main")).to_contain_text("Compare up to 4 nodes")


def test_placement_ranks_nodes_gives_the_risk_and_copies_its_line(tab, data):
    user = data.jobs(limit=1).table().rows[0]["user_name"]
    page = tab.open("/placement")
    for label, text in (("GPUs in all", "2"), ("Submitted by", user), ("nodes to show", "3")):
        page.get_by_label(label).fill(text)
    page.get_by_role("button", name="Find nodes").click()
    placed = data.place(gpus=2, top=3)
    expect(page.locator(".lead").first).to_contain_text(placed.summary[0].partition(". ")[0])
    options = placed.figures["sbatch"].removeprefix("sbatch ").removesuffix(" job.sh")
    risk = data.predict(options=options, user=user).figures["failure_probability"]
    expect(page.locator(".ranks li").first).to_contain_text(percent(risk))
    tab.open("/placement?gpus=2&top=3&watch_probability=0&critical_probability=0.001")
    placed = data.place(gpus=2, top=3, watch_probability=0, critical_probability=0.001)
    assert len(placed.table("avoid"))
    for table in ("avoid", "best"):
        expect(tab.column(f"place-{table}")).to_have_text(column_of(placed, "node", table))
    page.get_by_role("button", name="Copy").first.click()
    expect(page.locator("#toast")).to_have_text("Copied.")
    assert page.evaluate("navigator.clipboard.readText()").startswith("sbatch --nodes=1 ")
    page.get_by_label("RAM per node").fill("lots")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("lots")
    expect(page.get_by_label("GPUs in all")).to_have_value("2")
    tab.forgive(400)


def test_a_report_is_downloaded(tab, data):
    user = data.jobs(limit=1).table().rows[0]["user_name"]
    page = tab.open(f"/users/{user}")
    page.get_by_role("link", name="Report", exact=True).click()
    page.wait_for_url(re.compile("/reports"))
    with page.expect_download() as download:
        page.get_by_role("form", name="Report").get_by_role("button", name="HTML").click()
    assert user in download.value.suggested_filename
    assert user in Path(download.value.path()).read_text()


def test_charts_have_tooltips_and_follow_the_theme_which_is_remembered(tab):
    page = tab.open("/failures")
    page.locator(".chart .role-mark.mark-rect path").nth(3).hover()
    expect(page.locator("#tooltip dt")).to_have_text(["Day", "Failed jobs"])
    page.get_by_role("button", name="Light or dark").click()
    expect(page.locator("[data-chart]").first).to_have_attribute("data-drawn", "dark")
    expect(tab.open("/data").locator("html")).to_have_attribute("data-theme", "dark")


def test_the_tour_shows_until_it_is_dismissed(demo, visit):
    with visit(demo[1], tour=True) as tab:
        tour = tab.open("/data").get_by_role("complementary", name="Tour")
        tour.get_by_role("button", name="Next").click()
        expect(tour).to_contain_text("2 of 4")
        assert tab.accessibility_faults() == []
        tour.get_by_role("button", name="Dismiss").click()
        expect(tour).to_be_hidden()
        tab.open("/data")
        expect(tour).to_be_hidden()
        tab.page.get_by_role("button", name="Take the tour").click()
        expect(tour).to_contain_text("1 of 4")


def test_a_phone_has_a_menu(demo, visit):
    with visit(demo[1], viewport={"width": 390, "height": 844}) as tab:
        page = tab.open("/data")
        expect(page.locator("#navigation")).to_be_hidden()
        page.get_by_role("button", name="Menu").click()
        page.locator("#navigation").get_by_role("link", name="Jobs").click()
        expect(page.locator("h1")).to_have_text("Jobs")


def test_an_open_map_of_2000_nodes_shows_new_data_by_itself(workspace, visit):
    nodes = [{"node": f"c{n // 40}n{n % 40}", "gpus": 4} for n in range(2000)]
    load(workspace, nodes=nodes[:-1], jobs=[job(1, nodes=["c0n0"])])
    with serving(workspace) as server, visit(server) as tab:
        tab.page.clock.install()
        page = tab.open("/fleet")
        expect(page.locator("a.tile")).to_have_count(1999)
        expect(page.locator(".map h3")).to_have_count(50)
        load(workspace, nodes=nodes, jobs=[job(2, 48, nodes=["c0n0"])])
        page.clock.fast_forward(20_000)
        expect(page.locator("a.tile")).to_have_count(2000)
        expect(page.locator(".freshness")).to_contain_text(f"{at(49):%Y-%m-%d %H:%M}")
        expect(page.locator(".freshness")).to_contain_text("not live")


def test_figures_from_before_a_load_give_way_without_a_poll(workspace, visit, monkeypatch):
    monkeypatch.setattr("nodewise.serving.served._MANY_JOBS", 1)
    load(workspace, jobs=[job(1)])
    with serving(workspace) as server, visit(server) as tab:
        tab.page.clock.install(time=0)
        tab.page.clock.pause_at(1)
        server.operator.get("/jobs")
        load(workspace, jobs=[job(2, user_name="newcomer")])
        tab.open("/jobs")
        assert 'id="outdated"' in tab.documents[-1].text()
        expect(tab.page.get_by_role("link", name="newcomer")).to_be_visible()
        expect(tab.page.locator("#outdated")).to_have_count(0)


def test_mistakes_get_a_page_that_says_what_is_wrong(tab, demo, visit):
    for path, status, words in (
        ("/nodes/nowhere", 404, "nowhere"),
        ("/cost?since=soon", 400, "since"),
        ("/cost?gpu_price=-1", 422, "gpu_price"),
        ("/fleet?nodes.page=0", 400, "nodes.page"),
    ):
        expect(tab.open(path, status).locator("[data-error] p")).to_contain_text(words)
    assert tab.accessibility_faults() == []
    tab.page.get_by_role("link", name="Reset this view").click()
    expect(tab.page.locator("h1")).to_have_text("Fleet")
    with visit(demo[1], headers={}) as stranger:
        expect(stranger.open("/cost", 401).locator("h1")).to_have_text("Sign in first")
