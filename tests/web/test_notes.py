import pytest

from nodewise.web.pages.templating import for_a_page
from support.records import job, load
from support.server import serving


@pytest.mark.parametrize(
    ("note", "shown"),
    [
        ("Days are in UTC. More with --table: weekday, cores.", "Days are in UTC."),
        ("These lack data (see --table rules): a, b.", "These lack data: a, b."),
        ("2 rules were not checked; --rule NAME says why.", "2 rules were not checked."),
        ("Try an earlier --from.", "Try an earlier \u201cTest from\u201d."),
        ("--all adds 3 warnings.", ""),
        (
            "Choose with --cluster or --since.",
            "Choose with \u201cCluster\u201d or \u201cSince\u201d.",
        ),
    ],
)
def test_a_flag_gives_way_to_the_pages_control(note, shown):
    assert for_a_page(note) == shown


def test_commands_and_sbatch_options_stay():
    note = "Run `nodewise jobs --user ada --output csv`. --mem replaces --mem-per-cpu and --nodes."
    assert for_a_page(note) == note


@pytest.mark.parametrize("path", ["/failures", "/efficiency/queue"])
def test_no_footer_names_a_table_by_its_flag(server, path):
    footer = server.operator.get(path).text.partition('<footer class="about">')[2]
    assert "All figures and tables" in footer
    assert "--table" not in footer


def test_a_gap_is_named_once_above_the_figures(new_workspace):
    workspace, days = new_workspace(), [*range(20), *range(40, 60)]
    columns = {"account": "lab", "state": "FAILED", "gpu_energy_j": 1e6, "nodes": ["n1"]}
    load(workspace, jobs=[job(day, 24 * day, 23, **columns) for day in days])
    paths = (
        "/", "/cost", "/energy", "/failures", "/efficiency", "/efficiency/queue", "/capacity",
        "/efficiency/advice", "/users/ua", "/tables/failures", "/failures?since=2025-04",
        "/cost?since=2025-04-01&until=2025-04-03", "/failures?since=2025-04-01&until=2025-04-03",
    )  # fmt: skip
    said = "jobs are missing from 23 March 2025 to 11 April 2025"
    with serving(workspace) as server:
        for path in paths:
            top, _, footer = server.operator.get(path).text.partition('<footer class="about">')
            assert (top.count(said), footer.count(said)) == (1, 0), path
