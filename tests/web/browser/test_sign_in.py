"""A browser stays signed in, and gives another port of the same host nothing that it can use."""

import csv
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, quote, urlsplit

import httpx
import pytest
from playwright.sync_api import expect

from nodewise.web.sign_in import KEY_HEADER
from support.browser import PATIENCE_MS, Tab
from support.records import job, load
from support.server import TOKEN, USER_HEADER, as_user, serving

pytestmark = pytest.mark.integration

PRIVATE_NAME = "quillfeather"


@pytest.fixture(scope="module")
def site(new_workspace):
    workspace = new_workspace(f'[web]\nuser_header = "{USER_HEADER}"\n')
    idle = {"hours": 20, "gpus": 8.0, "gpu_util": 0.0, "gpu_util_peak": 0.0}
    load(workspace, jobs=[job(n, n, user_name=PRIVATE_NAME, **idle) for n in range(30)])
    with serving(workspace) as server:
        yield workspace, server


@pytest.fixture
def context(browser):
    with browser.new_context(viewport={"width": 1360, "height": 500}) as opened:
        opened.set_default_timeout(PATIENCE_MS)
        opened.add_init_script("localStorage.setItem('nodewise-tour', 'seen')")
        yield opened


def signed_in(context, server, path="/jobs"):
    tab = Tab(context.new_page(), server.url)
    tab.open(server.link(path).removeprefix(server.url))
    return tab


def shows_jobs(page):
    expect(page.locator("#jobs").get_by_role("link", name=PRIVATE_NAME).first).to_be_visible()


def rows_of(download):
    with Path(download.value.path()).open() as exported:
        return len(list(csv.DictReader(exported)))


@contextmanager
def neighbour():
    """Another server on loopback. It records each request, and redirects to any `to` in it."""
    received = []

    class Recorder(BaseHTTPRequestHandler):
        def do_GET(self):
            received.append((self.path, dict(self.headers)))
            to = parse_qs(urlsplit(self.path).query).get("to")
            self.send_response(302 if to else 200)
            self.send_header(*(("Location", to[0]) if to else ("Content-Type", "text/html")))
            self.end_headers()
            self.wfile.write(b"<p>A neighbour</p>")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", received
        finally:
            server.shutdown()


def test_what_another_port_receives_gives_no_data_and_no_action(site, context):
    workspace, server = site
    tab = signed_in(context, server)
    page = tab.page
    with page.expect_download():
        page.get_by_role("link", name="CSV").first.click()
    tab.open("/warnings")
    # Every address that the browser has used, but for the printed link. None need be a secret.
    used = {url.removeprefix(server.url) for url in tab.requests if TOKEN not in url}
    paths = sorted(path for path in used if not path.startswith("/static/"))
    assert any("once=" in path for path in paths)

    with neighbour() as (other, received):
        page.evaluate("(url) => location.assign(url)", other)
        page.wait_for_url(f"{other}/")
        for path in paths:
            page.goto(f"{other}/?to={quote(path, safe='')}")
        readable = page.evaluate("JSON.stringify([document.cookie, localStorage, sessionStorage])")
        page.goto(f"{other}/?to={quote(server.url + '/jobs', safe='')}")
        shows_jobs(page)

    key = page.evaluate("localStorage.getItem('nodewise-key')")
    assert all("nodewise-" in headers["Cookie"] for _, headers in received)
    assert not any(
        "Referer" in headers and server.url in headers["Referer"] for _, headers in received
    )
    assert key not in f"{received}{readable}"

    warning = {"ids": [workspace.warnings(record=False).table().rows[0]["id"]]}
    as_the_dashboard = {"Host": urlsplit(server.url).netloc, "Sec-Fetch-Site": "same-origin"}
    distinct = {json.dumps(headers | as_the_dashboard) for _, headers in received}
    with httpx.Client(base_url=server.url, trust_env=False, follow_redirects=True) as replay:
        for headers in map(json.loads, distinct):
            value = headers["Cookie"].partition("=")[2]
            for path in (*paths, "/api/jobs", "/api/viewer", "/api/report", "/metrics"):
                for extra in ({}, {"Accept": "*/*"}, {KEY_HEADER: value}):
                    answer = replay.get(path, headers=headers | extra)
                    assert answer.status_code == 401 or "data-opening" in answer.text, path
                    assert not any(text in answer.text for text in (PRIVATE_NAME, key)), path
            traded = replay.post("/api/jobs?once", headers=headers, data={"key": value})
            acted = replay.post("/api/warnings/acknowledge", headers=headers, json=warning)
            assert (traded.status_code, acted.status_code) == (401, 401)
        assert workspace.warnings(record=False).figures["acknowledged_warnings"] == 0
        # The same replay does work with what the neighbour lacks.
        assert PRIVATE_NAME in replay.get("/api/jobs", headers=headers | {KEY_HEADER: key}).text


def test_reloads_back_new_tabs_copied_links_and_downloads_need_no_new_sign_in(site, context):
    _, server = site
    tab = signed_in(context, server, "/jobs?state=COMPLETED")
    page, copied = tab.page, f"{server.url}/jobs?state=COMPLETED"
    assert page.url == copied
    page.evaluate("scrollTo(0, 300)")
    page.wait_for_function("() => history.state?.top === 300")
    page.reload()
    shows_jobs(page)
    page.wait_for_function("() => scrollY === 300 && history.state?.top === 300")
    page.get_by_role("navigation").get_by_role("link", name="Usage").dispatch_event("click")
    expect(page).to_have_url(f"{server.url}/cost")
    page.go_back()
    shows_jobs(page)
    page.wait_for_function("() => scrollY === 300")
    page.go_forward()
    expect(page.locator("h1")).to_have_text("Waste")
    with context.expect_page() as opened:
        page.get_by_role("navigation").get_by_role("link", name="Jobs").click(button="middle")
    shows_jobs(opened.value)
    assert tab.errors == []

    other = context.new_page()
    other.goto(f"{copied}#jobs")
    shows_jobs(other)
    expect(other).to_have_url(f"{copied}#jobs")
    other.goto(f"{server.url}/waste?month=2024-01")
    expect(other.locator("h1")).to_have_text("Waste")
    other.goto(f"{server.url}/api/jobs")
    expect(other.locator("body")).to_contain_text(PRIVATE_NAME)
    other.reload()
    expect(other.locator("body")).to_contain_text(PRIVATE_NAME)
    with other.expect_download() as download:
        other.evaluate("location.assign('/api/jobs.csv')")
    assert rows_of(download) == 30


def test_closing_the_browser_or_losing_the_key_signs_out(site, context):
    _, server = site
    tab = signed_in(context, server)
    context.clear_cookies()
    expect(tab.open("/jobs", 401).locator("h1")).to_have_text("Sign in first")
    tab = signed_in(context, server)
    tab.page.evaluate("localStorage.clear()")
    # One that a neighbour set at a longer path, and that signing out does not delete.
    context.add_cookies([context.cookies()[0] | {"path": "/jobs"}])
    expect(tab.open("/jobs", 401).locator("h1")).to_have_text("Sign in first")
    assert tab.page.url == f"{server.url}/jobs"


def test_the_token_makes_an_operator_of_the_public_and_of_a_proxy_s_user(site, context):
    workspace, server = site
    with serving(workspace, public=True) as public:
        page = Tab(context.new_page(), public.url).open("/warnings")
        expect(page.get_by_text("Read-only view")).to_be_attached()
        page = signed_in(context, public).open("/warnings")
        expect(page.get_by_role("button", name="Acknowledge").first).to_be_visible()
        page.close()
    context.set_extra_http_headers(as_user("someone"))
    page = signed_in(context, server).open("/jobs")
    shows_jobs(page)
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").first.click()
    assert rows_of(download) == 30
