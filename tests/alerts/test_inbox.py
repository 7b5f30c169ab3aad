"""The inbox holds what is worth most, and says the same to everyone."""

import json

import pytest

from nodewise.questions import QUESTIONS
from nodewise.questions.rights import Viewer
from nodewise.serving.gate import Gate
from support.alerts import DAY, QUICK, found, idler, running, tick
from support.records import job, load


@pytest.fixture(scope="module")
def site(new_workspace):
    """Eleven large wasters, a small one in two accounts, and a cheap job that is idle now."""
    workspace = new_workspace(QUICK)
    large = [idler(f"u{'x' * n}", hours=99, gpus=8.0 + n, account="big") for n in range(11)]
    small = [idler("ada", 0, 30, account="led"), idler("ada", 40, 50, account="secret")]
    idle = running(7, 97, 99, user_name="bob", account="led", gpu_util=0.0)
    load(workspace, jobs=[*large, *small, idle, job(8, 0, 1, user_name="pat")])
    return workspace


def ask(workspace, viewer):
    return Gate(workspace.path).ask(viewer, QUESTIONS["warnings"], QUESTIONS["warnings"].model())


def test_nothing_shown_is_worth_less_than_something_that_waits(site):
    result = site.warnings(record=False)
    shown = [row["worth_cost"] for row in result.table().rows]
    waiting = [row["worth_cost"] for row in result.table("others").rows if not row["covered_by"]]
    assert shown == pytest.approx([2.5 * 99 * gpus for gpus in range(18, 8, -1)])
    assert waiting == pytest.approx([2.5 * 99 * 8, 2.5 * 80, 2.5 * 2])
    assert result.summary[0] == f"10 warnings; {len(result.table('others'))} more can wait."


def test_unused_cores_are_worth_their_partitions_price(new_workspace):
    workspace = new_workspace(f'[[prices.rates]]\npartition = ["big"]\ncore_hour = 2\n{QUICK}')
    unused = job(1, 0, 10, gpus=0.0, cpus=32.0, cpu_used_s=0.0, partition_name="big")
    load(workspace, jobs=[unused])
    assert found(workspace.warnings(), "cpu_zero_use")["ua"]["worth_cost"] == 10 * 32 * 2


def test_every_rule_says_how_it_fared(site):
    rules = site.warnings(record=False).table("rules")
    assert {row["status"] for row in rules.rows} == {"checked", "lacks data", "off"}
    assert all(row[key] for row in rules.rows for key in rules.shown)


def test_a_warning_has_one_severity_for_every_viewer(site):
    whole = found(ask(site, Viewer("operator")), "gpu_zero_use")["ada"]
    assert whole["severity"] == "notice"
    assert found(ask(site, Viewer("user", "ada")))["ada"] == whole
    to_lead = ask(site, Viewer("user", "pat", ("led",)))
    assert found(to_lead).keys() == {"ada", "7"}
    part = found(to_lead)["ada"]
    assert (part["id"], part["severity"], part["at_stake_hours"]) == (whole["id"], "notice", 30)
    assert "secret" not in json.dumps(to_lead.to_dict())


def test_a_warning_that_is_clearing_is_so_for_its_user_too(new_workspace):
    workspace = new_workspace(QUICK)
    load(workspace, jobs=[idler("ada"), tick(7 * DAY)])
    workspace.warnings()
    load(workspace, jobs=[tick(8 * DAY)])
    for viewer in (Viewer("operator"), Viewer("user", "ada")):
        assert found(ask(workspace, viewer))["ada"]["state"] == "clearing"


def test_a_warning_leads_to_its_jobs(site):
    warning = found(site.warnings(record=False), "gpu_zero_use")["ada"]
    listed = [row["job_id"] for row in site.explain(warning["id"]).table("jobs").rows]
    assert listed == warning["job_ids"] == ["29440", "2940"]
