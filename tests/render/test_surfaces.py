import csv
import io
import itertools
import json
import re
import subprocess
import sys

import pytest

from nodewise import Result, Table
from nodewise.domain.chart import Chart
from nodewise.domain.units import display, label_of, unit_of
from nodewise.render.charts import chart_spec
from nodewise.render.data import write_csv
from nodewise.render.svg import chart_svg
from support.records import job, load

AWKWARD = ["=1+1", "\x1b[31mred", "[bold]b[/bold]", "two\rlines", "<b>'\"", "模型"]


@pytest.fixture(scope="module")
def site(new_workspace):
    workspace = new_workspace()
    jobs = [job(n, hours=n + 1, state="FAILED", user_name=name) for n, name in enumerate(AWKWARD)]
    load(workspace, jobs=jobs)
    return workspace


def users(printed):
    return [row["user_name"] for row in json.loads(printed.stdout)["tables"]["breakdown"]]


def test_json_has_the_fixed_shape_and_exact_text(site, run):
    printed = run(site, "waste", "--output", "json")
    document = json.loads(printed.stdout)
    assert list(document) == ["figures", "tables", "notes"]
    assert document["figures"]["wasted_cost"] == 21 * 2.5
    assert users(printed) == AWKWARD[::-1]
    assert any("assume $2.50 a GPU-hour" in note for note in document["notes"])


def test_csv_keeps_formulas_as_text_and_notes_apart(site, run):
    printed = run(site, "waste", "--by", "user", "--output", "csv")
    rows = list(csv.DictReader(io.StringIO(printed.stdout_bytes.decode(), newline="")))
    assert [row["user_name"] for row in rows] == [*AWKWARD[:0:-1], "'=1+1"]
    assert "assume $2.50" in printed.stderr


def test_the_terminal_shows_escapes_and_markup_as_text(site, run):
    printed = run(site, "waste").stdout
    assert "\x1b" not in printed
    assert all(text in printed for text in (r"\x1b[31mred", "[bold]b[/bold]", r"two\rlines"))


def test_a_narrow_terminal_drops_columns_but_never_cuts_a_number(site, run):
    printed = run(site, "waste", "--by", "user", "--full", env={"COLUMNS": "40"}).stdout
    assert "More columns" in printed
    assert "…" not in printed


def test_a_chart_holds_names_as_text(site):
    result = site.waste(by="user")
    chart = next(chart for chart in result.charts if chart.table == "breakdown")
    assert chart_spec(result, chart)["data"]["values"][0]["y"] == "模型"
    picture = chart_svg(result, chart)
    assert "&lt;b&gt;" in picture
    assert "<b>" not in picture


def test_the_labels_of_a_narrow_chart_keep_apart():
    rows = [{"day": f"2020-04-{15 + n}", "failure_rate": n / 5} for n in range(6)]
    result = Result("", tables={"days": Table.of("", rows)})
    picture = chart_svg(result, Chart("", "line", "days", "day", "failure_rate"), width=300)
    shown = re.findall(r'translate\(([\d.]+),[^>]*opacity="1">Apr \d+<', picture)
    assert len(shown) > 1
    # Such a label is 35 pixels wide.
    assert min(float(b) - float(a) for a, b in itertools.pairwise(shown)) > 60


def test_a_picture_leaves_room_for_labels_in_a_wider_font():
    result = Result("", tables={"t": Table.of("", [{"cause": "command not found", "jobs": 1}])})
    picture = chart_svg(result, Chart("", "bar", "t", "jobs", "cause"), titled=False)
    # DejaVu Sans needs 109 pixels for it, and the font that measures it 95.
    assert float(re.search(r"translate\(([\d.]+),", picture)[1]) >= 109 + 6


def test_rows_can_be_filtered_sorted_and_cut(site, run):
    view = ["--where", "gpu_hours>=3", "--sort", "gpu_hours:asc", "--limit", "2", "-o", "json"]
    assert users(run(site, "waste", "--by", "user", *view)) == AWKWARD[2:4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--table", "ledgr"], "Did you mean 'ledger'"),
        (["--sort", "gpu_hour"], "Did you mean 'gpu_hours'"),
        (["--where", "gpu_hours>many"], "holds numbers"),
        (["--where", "gpu_hours"], "not a condition"),
        (["--since", "soon"], "not a time"),
        (["--user", ""], "--user is empty"),
        (["--workspace", ""], "it is empty"),
    ],
)
def test_a_wrong_call_exits_with_2(site, run, options, message):
    refusal = run(site, "waste", *options)
    assert (refusal.exit_code, refusal.stdout) == (2, "")
    assert message in refusal.stderr


@pytest.mark.parametrize(
    ("key", "value", "label", "shown"),
    [
        ("wasted_gpu_hours", 1234.5678, "Wasted GPU-hours", "1,235"),
        ("wasted_cost", 12.5, "Wasted cost", "€12.50"),
        ("cost", 0.002, "Cost", "<€0.01"),
        ("failure_rate_low", 0.0001, "Failure rate low", "<0.1%"),
        ("gpu_mem_peak_bytes", 3 * 2**29, "VRAM peak", "1.5 GiB"),
        ("elapsed_s", 5400, "Elapsed", "1.5 h"),
        ("gpu_util", None, "GPU use", "unknown"),
    ],
)
def test_a_key_gives_its_heading_and_format(key, value, label, shown):
    assert (label_of(key), display(value, unit_of(key), "EUR", None)) == (label, shown)


def test_csv_on_a_terminal_shows_escapes_as_text(site):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    write_csv(site.sql("SELECT user_name FROM jobs WHERE job_id = '1'"), screen := Terminal())
    assert screen.getvalue() == "user_name\n\\x1b[31mred\n"


def test_any_width_and_limit_will_do(site, run):
    assert "6 jobs" in run(site, "status", "--limit", 10**30, env={"COLUMNS": "0"}).stdout


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_output_that_cannot_be_written_is_a_refusal(site):
    command = [sys.executable, "-c", "from nodewise.cli import main; main()", "sql", "SELECT 1"]
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = subprocess.run(
            [*command, "--workspace", site.path], stdout=full, stderr=subprocess.PIPE, check=False
        )
    assert (done.returncode, done.stderr.count(b"\n")) == (1, 1)
    assert b"No space left" in done.stderr
