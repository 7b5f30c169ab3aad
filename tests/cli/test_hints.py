"""What a newcomer types first."""

import json

import pytest

from support.records import job, load


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("drain", "`nodewise nodes` says which"),
        ("jbo", "Did you mean"),
        ("waste --format csv", "Use --output json or --output csv"),
        ("waste --from 2025-03", "or --month"),
        ("backtest nodes --to 2025-03", "or --month"),
        ("report -o aug.html", "--to names the report's file"),
        ("jobs --output jobs.csv", "Add > FILE"),
        ("jobs --failed", "--where outcome=failed"),
    ],
)
def test_a_wrong_guess_is_told_the_right_words(workspace, run, line, hint):
    done = run(workspace, *line.split())
    assert done.exit_code == 2
    assert hint in done.stderr


def test_a_hint_names_no_option_that_the_command_lacks(workspace, run):
    assert "--since" not in run(workspace, "compact", "--from", "x").stderr


@pytest.fixture(scope="module")
def site(new_workspace):
    """One job each, in March and April."""
    workspace = new_workspace("[prices]\ncurrency = 'EUR'")
    ann = job(1, user_name="ann", account="a", partition_name="p")
    load(workspace, jobs=[ann, job(2, start=24 * 35, user_name="bob")])
    return workspace


@pytest.mark.parametrize("words", ["--me", "-u ann", "-A a", "-p p", "--month last"])
def test_short_ways_to_select(site, run, words):
    done = run(site, "jobs", *words.split(), "-o", "json", env={"LOGNAME": "ann"})
    assert [row["job_id"] for row in json.loads(done.stdout)["tables"]["jobs"]] == ["1"]


def test_a_result_says_its_period_and_currency(site, run):
    period = "1 March 2025 to 31 March 2025"
    assert run(site, "waste", "--month", "2025-03").stdout.splitlines()[0].endswith(f": {period}")
    document = json.loads(run(site, "waste", "--month", "2025-03", "-o", "json").stdout)
    assert f"Period: {period}, in UTC." in document["notes"]
    assert document["figures"]["currency"] == "EUR"
    assert site.waste().to_dict() == json.loads(run(site, "waste", "-o", "json").stdout)
