"""A renderer that fails costs a report its charts or its PDF, and nothing more."""

import io
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pypdf
import pytest

from nodewise import Result, Table
from nodewise.domain.chart import Chart
from nodewise.render.renderer import Renderer, RendererLostError
from nodewise.render.svg import CHART_RENDERER
from nodewise.reports.formats import PDF_RENDERER
from nodewise.web.pages.assets import CHART_RUNTIME
from support.needs import unavailable
from support.pages import Page
from support.records import job, load
from support.server import serving

FAULTS = {
    "aborts": "os.abort()",
    "is killed": "os.kill(os.getpid(), 9)",
    "runs out of memory": "bytearray(2**60)",
    "hangs": "time.sleep(600)",
    "is stopped": "os.kill(os.getpid(), signal.SIGSTOP)",
}
UNDER_16_GB = [
    "sh",
    "-c",
    'ulimit -v 16000000 && exec "$@"',
    "sh",
    sys.executable,
    "-m",
    "nodewise",
]
DUMP = """\
JobID|User|Account|State|ExitCode|Submit|Start|End|NodeList|AllocTRES
1|ines|optics|FAILED|1:0|2025-06-02T08:00:00|2025-06-02T08:00:00|2025-06-02T11:00:00|n1|gres/gpu=2
2|omar|optics|COMPLETED|0:0|2025-06-04T08:00:00|2025-06-04T08:00:00|2025-06-04T13:00:00|n2|gres/gpu=1
"""


def library_that(fault):
    """Has the calls of both vl-convert and WeasyPrint."""
    return (
        "import os, signal, time\n"
        f"def fail(*_, **__): {fault}\n"
        "vegalite_to_svg = HTML = fail\n"
        "URLFetcher = dict\n"
    )


def notebook_tables(rows, chart):
    result = Result("", tables={"t": Table.of("", rows, detail=True)}, charts=[chart])
    return Page(result._repr_html_()).tables


@pytest.fixture(scope="module")
def site(new_workspace):
    workspace = new_workspace()
    load(workspace, jobs=[job(n, 24 * n, hours=n + 1, state="FAILED") for n in range(3)])
    return workspace


@pytest.fixture(scope="module")
def server(site):
    with serving(site) as running:
        yield running


@pytest.mark.integration
@pytest.mark.parametrize("fault", FAULTS)
def test_the_server_outlives_a_renderer_that(fault, server, fake_library, monkeypatch):
    for name, renderer in (("vl_convert", CHART_RENDERER), ("weasyprint", PDF_RENDERER)):
        fake_library(name, library_that(FAULTS[fault]))
        monkeypatch.setattr(renderer, "patience_s", 3)
    # A price of its own keeps an earlier answer from standing in.
    address = f"/api/report?gpu_price={list(FAULTS).index(fault) + 1}"
    page = Page(server.operator.get(f"{address}&full=true").text)
    assert page.count("svg") == 0
    assert [row[1] for row in page.tables["GPU-hours per day"][1:]] == ["1.0", "2.0", "3.0"]
    assert "Tables stand in for charts. The chart renderer" in page.text
    refusal = server.operator.get(f"{address}&format=pdf&short=true")
    assert refusal.status_code == 500
    assert re.fullmatch("The PDF renderer .* does not need it.", refusal.json()["detail"])
    assert server.operator.get("/api/jobs").json()["figures"]["jobs"] == 3


@pytest.mark.integration
def test_reports_that_wait_for_a_renderer_hold_up_no_other_answer(server, fake_library, tmp_path):
    stuck, go = tmp_path / "stuck", tmp_path / "go"
    addresses = [f"/api/report?full=true&gpu_price={price}" for price in range(100, 108)]
    wait = f"\n    open('{stuck}', 'w')\n    while not os.path.exists('{go}'): time.sleep(0.05)"
    fake_library("vl_convert", library_that(f"{wait}\n    os.abort()"))
    with ThreadPoolExecutor(8) as pool:
        reports = [pool.submit(server.operator.get, address) for address in addresses]
        try:
            while not stuck.exists():
                assert not any(report.done() for report in reports)
                time.sleep(0.05)
            assert server.operator.get("/api/waste?gpu_price=77", timeout=40).status_code == 200
            assert not any(report.done() for report in reports)
        finally:
            go.touch()
    assert {report.result().status_code for report in reports} == {200}


def test_a_lost_process_is_replaced_and_ends_with_its_input():
    with closing(Renderer("test", patience_s=60)) as renderer:
        first = renderer.run(os.getpid)
        assert renderer.run(print, "not an answer") is None
        assert renderer.run(os.getpid) == first != os.getpid()
        with pytest.raises(RendererLostError, match="Killed"):
            renderer.run(os.kill, first, signal.SIGKILL)
        assert renderer.run(os.getpid) != first
    worker = [sys.executable, "-m", "nodewise.render.worker"]
    assert subprocess.run(worker, input=b"", timeout=60, check=False).returncode == 0


def test_only_the_chart_that_fails_becomes_a_table(fake_library):
    fake_library(
        "vl_convert",
        "def vegalite_to_svg(spec, **_): return {'Drawn': '<svg/>'}[spec['description']]",
    )
    table = Table.of("", [{"cause": "<b>", "jobs": 7}], detail=True)
    charts = [Chart(title, "bar", "t", "jobs", "cause") for title in ("Undrawn", "Drawn")]
    page = Page(Result("", tables={"t": table}, charts=charts)._repr_html_())
    assert page.tables == {"Undrawn": [["Cause", "Jobs"], ["<b>", "7"]]}
    assert (page.count("img"), page.count("b")) == (1, 0)


def test_a_long_curve_keeps_its_ends_and_has_a_column_for_each_series(fake_library):
    fake_library("vl_convert", library_that("os.abort()"))
    rows = [
        {"cpus": n, "outcome": outcome, "jobs_share": n / most}
        for outcome, most in (("failed", 100), ("completed", 200))
        for n in range(1, 101)
    ]
    tables = notebook_tables(rows, Chart("Size", "step", "t", "cpus", "jobs_share", "outcome"))
    head, first, *_, last = tables["Size (12 of 100 rows, evenly spaced)"]
    assert [name.partition(": ")[2] for name in head[1:]] == ["failed", "completed"]
    assert (first, last) == (["1", "1%", "0.5%"], ["100", "100%", "50%"])


@pytest.mark.integration
@pytest.mark.skipif(sys.platform != "linux", reason="needs a working ulimit -v")
def test_everything_works_under_a_login_node_s_limit(workspace, tmp_path, monkeypatch):
    try:
        import weasyprint  # noqa: F401
    except (ImportError, OSError):
        unavailable("WeasyPrint or Pango is not installed")
    # The threads and arenas that libraries would take on 256 cores.
    monkeypatch.setenv("TOKIO_WORKER_THREADS", "256")
    monkeypatch.setenv("MALLOC_ARENA_MAX", "2048")
    limited = [*UNDER_16_GB, "--workspace", workspace.path]

    def run(*arguments):
        done = subprocess.run([*limited, *arguments], cwd=tmp_path, capture_output=True, check=True)
        return " ".join(done.stdout.decode().split())

    (tmp_path / "jobs.txt").write_text(DUMP)
    run("ingest", "jobs.txt")
    assert "2 jobs" in run("overview")
    assert "`ulimit -v` allows 15.3 GiB" in run("report", "--to", "r.html", "--full")
    days = Page((tmp_path / "r.html").read_bytes()).tables["GPU-hours per day"]
    assert days[1][:2] == ["2025-06-02", "6.0"]

    with (
        subprocess.Popen([*limited, "serve", "--port=0"], stdout=subprocess.PIPE) as process,
        httpx.Client(trust_env=False, timeout=300) as web,
    ):
        try:
            url, token = process.stdout.readline().decode().split()[-1].split("/?token=")
            web.base_url, web.headers["Authorization"] = url, f"Bearer {token}"
            pdf = pypdf.PdfReader(io.BytesIO(web.get("/api/report?format=pdf&full=true").content))
            assert "2025-06-02 6.0" in " ".join(page.extract_text() for page in pdf.pages)
            assert "window.vegaEmbed" in web.get(CHART_RUNTIME).text
            assert "ines" in web.get("/jobs").text
        finally:
            process.terminate()
