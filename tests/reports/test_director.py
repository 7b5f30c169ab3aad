"""The cluster's report in two pages."""

import io
import shutil

import pypdf
import pytest

import nodewise
from support.needs import unavailable
from support.pages import Page
from support.records import job, load

PARTS = ["Who is charged", "Budgets at risk", "What acting saved", "What to buy", "Energy"]


@pytest.fixture(scope="module")
def crowded(simulated, tmp_path_factory):
    """The simulated cluster, with more and longer of everything than the pages can hold."""
    workspace = nodewise.open(shutil.copytree(simulated.path, tmp_path_factory.mktemp("w") / "w"))
    accounts = [row["account"] for row in workspace.statement().table().rows if row["account"]]
    tops = [f"{n} {'W' * 200}" for n in range(len(accounts))]
    load(
        workspace,
        "simulated",
        accounts=[{"account": a, "parent": top} for a, top in zip(accounts, tops, strict=True)],
        budgets=[
            {"account": top, "measure": measure, "amount": 1.0, "renews": "year"}
            for top in tops
            for measure in ("cost", "core_hours")
        ],
    )
    return workspace


def test_it_has_two_pages_however_much_there_is_to_say(crowded):
    try:
        import weasyprint  # noqa: F401
    except (ImportError, OSError):
        unavailable("WeasyPrint or Pango is not installed")
    pdf = pypdf.PdfReader(io.BytesIO(crowded.report_bytes(format="pdf", since="2020-01-01")))
    first, second = (page.extract_text() for page in pdf.pages)
    assert first.index("The data covers only") < first.index("Owned GPU-hours")
    assert "This data is simulated" in first
    assert "The first 6 of" in second
    assert "Energy" in second


def test_its_figures_are_those_of_the_commands_under_the_same_filters(crowded):
    chosen = {"month": "last", "partition": "h100"}
    page = Page(crowded.report_bytes(**chosen))
    assert [heading.lstrip("12345") for heading in page.headings] == PARTS
    assert "Partition: h100" in page.text
    for row in crowded.waste(**chosen).table("headline").rows[::2][:3]:
        hours, cost = (f"{row[key]:,.0f}" for key in ("gpu_hours", "gpu_cost"))
        assert f"{row['stage'].capitalize()} GPU-hours {hours} worth ${cost}" in page.text
    charged = crowded.statement(**chosen).figures["charged_cost"]
    assert page.tables["The largest accounts"][-1][2] == f"${charged:,.0f}"
    assert crowded.capacity(**chosen).summary[0] in page.text


def test_a_site_without_gpus_reads_of_cores_and_full_gives_the_rest(workspace, run, tmp_path):
    load(workspace, jobs=[job(n, n, gpus=0.0) for n in range(5)])
    assert "Allocated core-hours 20 worth $0.60" in Page(workspace.report_bytes()).text
    assert run(workspace, "report", "--to", tmp_path / "r.html", "--full").exit_code == 0
    assert "Failure study" in Page((tmp_path / "r.html").read_bytes()).headings
