import json
import os
import stat

import pypdf
import pytest

from nodewise import Selection
from nodewise.reports import peers, writing
from nodewise.reports.destination import file_name
from support.needs import unavailable
from support.pages import Page
from support.records import job, load

# Each user's failed hours, which are all the waste.
WASTE = {"anna": 1, "../Bert": 4, "cleo": 3, "dora": 2}


@pytest.fixture(scope="module")
def site(new_workspace):
    workspace = new_workspace()
    jobs = [
        job(f"{hours}{n}", start=n, hours=1 if n else hours, user_name=user,
            account="a" if hours > 1 else "b", state="COMPLETED" if n else "FAILED")
        for user, hours in WASTE.items()
        for n in range(5)
    ]  # fmt: skip
    load(workspace, jobs=jobs)
    return workspace


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.slow
def test_the_worst_users_get_private_files_equal_to_their_own_reports(site, run, tmp_path):
    done = run(site, "report", "--to", tmp_path / "out", "--worst", 2, "--output", "json")
    rows = json.loads(done.stdout)["tables"]["reports"]
    assert [(row["name"], row["wasted_cost"]) for row in rows] == [("../Bert", 10), ("cleo", 7.5)]
    written = sorted((tmp_path / "out").iterdir())
    assert [str(path) for path in written] == [row["file"] for row in rows]
    assert [mode(path) for path in (tmp_path / "out", *written)] == [0o700, 0o600, 0o600]
    # What the first report left in memory must not show in the second.
    assert (
        Page(written[1].read_bytes()).text == Page(site.report_bytes(Selection(user="cleo"))).text
    )


@pytest.mark.slow
def test_users_share_the_work_on_their_peers_until_the_snapshot_is_renewed(
    site, tmp_path, monkeypatch
):
    engines, measure = [], peers._groups
    monkeypatch.setattr(
        peers, "_groups", lambda scope, kind: engines.append(scope.engine) or measure(scope, kind)
    )
    monkeypatch.setattr(writing, "REPORTS_PER_SNAPSHOT", 3)
    listing = site.report(to=tmp_path, each="user").table()
    assert [row["name"] for row in listing.rows] == ["../Bert", "cleo", "dora", "anna"]
    assert len(list(tmp_path.iterdir())) == 4
    assert len(engines) == len(set(engines)) == 2


def test_the_worst_account_gets_a_report(site, tmp_path):
    site.report(to=tmp_path, each="account", worst=1)
    assert "Account report a " in Page((tmp_path / "account-a.html").read_bytes()).text
    assert len(list(tmp_path.iterdir())) == 1


def test_file_names_are_safe_and_distinct():
    names = ["al", "Al", "a/l", "a_l", "..", "é", "x" * 300, "x" * 301, "-rf", "a\n"]
    files = [file_name("user", name, "pdf") for name in names]
    assert len({name.lower() for name in files}) == len(names)
    assert all(name.isascii() and "/" not in name and len(name) < 100 for name in files)
    assert files[0] == "user-al.pdf"


@pytest.mark.slow
def test_a_pdf_has_page_numbers_headers_and_labels(site, run, tmp_path):
    try:
        import weasyprint  # noqa: F401
    except (ImportError, OSError):
        unavailable("WeasyPrint or Pango is not installed")
    assert run(site, "report", "--to", tmp_path / "r.PDF", "--user", "anna").exit_code == 0
    pages = [page.extract_text() for page in pypdf.PdfReader(tmp_path / "r.PDF").pages]
    assert "Summary" in pages[0]
    assert "User report: anna" in pages[1]
    for number, text in enumerate(pages, 1):
        assert f"Page {number} of {len(pages)}" in text
        assert "Costs use assumed prices" in text
    assert not any(other in "".join(pages) for other in ("Bert", "cleo", "dora"))


@pytest.mark.parametrize(
    ("error", "fix"), [(ImportError, "pip install 'weasyprint"), (OSError, "apt install")]
)
def test_what_pdf_lacks_is_named_with_its_install_line(
    site, run, tmp_path, fake_library, error, fix
):
    fake_library("weasyprint", f"print('advice of its own')\nraise {error.__name__}")
    done = run(site, "report", "--to", tmp_path / "r.pdf")
    assert (done.exit_code, done.stdout) == (1, "")
    assert fix in done.stderr
    assert not list(tmp_path.iterdir())


def test_an_empty_workspace_gives_a_page_that_says_so(workspace, run, tmp_path):
    assert run(workspace, "report", "--to", tmp_path / "r.html").exit_code == 0
    assert "No jobs are loaded" in Page((tmp_path / "r.html").read_bytes()).text
    done = run(workspace, "report", "--to", tmp_path / "all", "--each", "user")
    assert done.exit_code == 0
    assert "No jobs are loaded" in done.stdout


def test_a_failed_write_leaves_the_old_report(workspace, run, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "r.html").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    done = run(workspace, "report", "--to", tmp_path / "r.html")
    assert done.exit_code == 1
    assert "No space left" in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("to", "options", "status", "message"),
    [
        ("r.docx", [], 2, "End it in .html or .pdf"),
        ("r.html", ["--format", "pdf"], 2, "drop --format"),
        ("r.html", ["--each", "user"], 2, "need a folder"),
        ("all", ["--worst", "0"], 2, "--worst must be"),
        ("missing/r.html", [], 1, "does not exist"),
        ("pipe.html", [], 2, "not a regular file"),
    ],
)
def test_a_wrong_destination_is_refused(workspace, run, tmp_path, to, options, status, message):
    os.mkfifo(tmp_path / "pipe.html")
    done = run(workspace, "report", "--to", tmp_path / to, *options)
    assert done.exit_code == status
    assert message in done.stderr


def test_a_report_on_a_selection_that_misses_every_job_says_so(site, run, tmp_path):
    done = run(site, "report", "--to", tmp_path / "r.html", "--since", "2030-01-01")
    assert (done.exit_code, "It holds no jobs." in done.stdout) == (0, True)
    assert "No jobs match" in (tmp_path / "r.html").read_text()
