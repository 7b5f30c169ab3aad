"""The Grafana dashboard and the alert rules, on a real Prometheus that scrapes nodewise."""

import json
import re
import subprocess

import httpx
import pytest
import yaml

from nodewise.analyses.recent_usage import MOST_GROUPS
from support.deployed import DEPLOY
from support.needs import program
from support.prometheus import prometheus_server
from support.records import at, job, load
from support.server import TOKEN, serving
from support.slurm import wait_until

pytestmark = pytest.mark.integration

RULES_FILE = DEPLOY / "monitoring" / "alerts.yml"
RULES = yaml.safe_load(RULES_FILE.read_text())["groups"][0]["rules"]
PANELS = json.loads((DEPLOY / "monitoring" / "grafana.json").read_text())["panels"]
ODD = 'a "lab" \\ {é}'
END = 80 * 24


@pytest.fixture(scope="module")
def site(new_workspace):
    """A node that keeps failing, an account that wastes, and more accounts than get a series."""
    workspace = new_workspace()
    small = [
        job(n, END - 1, account=f"a{n}", partition_name="short", nodes=[f"n{n % 12}"], gpu_util=0.9,
            state="FAILED" if n % 2 else "COMPLETED")
        for n in range(MOST_GROUPS + 20)
    ]  # fmt: skip
    idle = job(900, END - 200, 200, account=ODD, gpu_util=0.0, nodes=["n1"])
    events = [
        {"node": node, "started_at": at(day * 24), "ended_at": at(day * 24 + 2), "category": "DOWN"}
        for node, days in (("n0", range(2, 80, 3)), ("n2", (10,)), ("n3", (25,)))
        for day in days
    ]
    load(workspace, jobs=[job(901, 0, account="old"), idle, *small], node_events=events)
    return workspace


@pytest.fixture(scope="module")
def query(site, tmp_path_factory):
    with serving(site) as server:
        server.operator.get("/metrics").raise_for_status()
        target = {
            "job_name": "nodewise",
            "scrape_interval": "2s",
            "authorization": {"credentials": TOKEN},
            "static_configs": [{"targets": [server.url.removeprefix("http://")]}],
        }
        config = {"scrape_configs": [target], "rule_files": [str(RULES_FILE)]}
        with (
            prometheus_server(tmp_path_factory.mktemp("prometheus"), [], config=config) as url,
            httpx.Client(base_url=url, trust_env=False, timeout=120) as client,
        ):

            def ask(expr):
                found = client.get("/api/v1/query", params={"query": expr}).raise_for_status()
                return [
                    (it["metric"], float(it["value"][1])) for it in found.json()["data"]["result"]
                ]

            wait_until(lambda: ask("nodewise_jobs"), "a scrape")
            yield ask


@pytest.mark.parametrize("by", ["account", "partition"])
@pytest.mark.parametrize("measure", ["gpu_hours", "wasted_gpu_hours", "wasted_cost"])
def test_the_series_add_up_to_the_weeks_waste(site, query, by, measure):
    ((_, total),) = query(f"sum(nodewise_{by}_{measure})")
    assert total == pytest.approx(site.waste(since="7d").figures[measure])


def test_the_series_are_bounded_and_keep_their_names(query):
    hours = {labels["account"]: value for labels, value in query("nodewise_account_gpu_hours")}
    assert (len(hours), hours[ODD], hours["(other)"]) == (MOST_GROUPS + 1, 7 * 24, 21)
    assert {it["partition"] for it, _ in query("nodewise_partition_cost")} == {"short", "(none)"}


@pytest.mark.parametrize("panel", PANELS, ids=lambda panel: panel["title"])
def test_each_panel_has_data_under_the_labels_of_its_legend(query, panel):
    (target,) = panel["targets"]
    (labels, value), *_ = query(target["expr"].replace("$cluster", ".*"))
    assert value >= 0
    assert set(re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))) <= labels.keys()


def test_the_rules_fire_on_what_was_planted(query):
    firing = {}
    for rule in RULES:
        assert all(map(query, re.findall(r"\bnodewise_\w+", rule["expr"]))), rule["alert"]
        named = re.findall(r"\$labels\.(\w+)", rule["annotations"]["summary"])
        firing[rule["alert"]] = [it[name] for it, _ in query(rule["expr"]) for name in named]
    assert firing == {
        "NodewiseDown": [],
        "NodewiseDataStale": ["default"],
        "NodewiseSourceFailing": [],
        "NodewiseNodeCritical": ["n0"],
        "NodewiseAccountWastesGpus": [ODD],
        "NodewisePartitionFailsJobs": ["short"],
    }


def test_promtool_accepts_the_rules():
    checked = subprocess.run([program("promtool"), "check", "rules", RULES_FILE], check=False)
    assert checked.returncode == 0
