"""A node has one status, and the bad ones one order, wherever they are shown."""

import re

import pytest

from nodewise import Selection
from support import needs
from support.records import at, job, load
from support.server import get_as, serving
from support.site import SETTINGS

DAY, END = 24, 120 * 24
NAMES = [f"n{number:02}" for number in range(30)]
# By name, by cost and by faults, the three come in other orders than by risk.
FAULTY, KILLER, COSTLY, DOWN, DRAINED = "n01", "n07", "n04", "n20", "n21"
WORST = [KILLER, COSTLY, FAULTY]
WHY = "zelda <b>melted</b> the PSU"


def outage(node, start, end, reason="Not responding"):
    ended = None if end is None else at(end)
    return {"node": node, "started_at": at(start), "ended_at": ended, "reason": reason}


@pytest.fixture(scope="module")
def site(new_workspace):
    failing = {KILLER: 8, COSTLY: 6}
    jobs = [
        job(100 * turn + number, turn * DAY - 2, 2, nodes=[node], user_name=f"u{turn % 7}",
            gpus=8.0 if node == COSTLY else 1.0, time_limit_s=30 * 86400.0,
            state="FAILED" if (7 * turn + number) % 10 < failing.get(node, 1) else "COMPLETED")
        for turn in range(1, 121)
        for number, node in enumerate(NAMES)
        if node != DOWN or turn < 12
    ]  # fmt: skip
    events = [
        *(outage(FAULTY, hour, hour + 1) for hour in range(5, END, 3 * DAY)),
        outage(DOWN, 3 * DAY + 1, None, "never closed, and jobs ran since"),
        outage(DOWN, 12 * DAY, 40 * DAY),
        outage(DOWN, 40 * DAY, None, WHY),
    ]
    nodes = [{"node": node, "gpus": 8.0, "partitions": ["gpu"]} for node in NAMES]
    nodes[21] |= {"state": "IDLE+DRAIN", "reason": "ask zelda", "observed_at": at(END)}
    workspace = new_workspace(SETTINGS)
    load(workspace, jobs=jobs, node_events=events, nodes=nodes)
    return workspace


@pytest.fixture(scope="module")
def running(site):
    with serving(site) as server:
        yield server


def order_in(text):
    return list(dict.fromkeys(re.findall("|".join(WORST), text)))


def test_every_answer_has_the_worst_nodes_in_one_order(site):
    lists = {
        "nodes": site.nodes().table().rows,
        "node": sorted(site.node(sorted(WORST)).table().rows, key=lambda row: row["rank"]),
        "overview": site.overview().table("nodes").rows,
        "warnings": site.warnings(record=False).table().rows,
        # Over so long a run the faulty node is the likeliest to lose the job.
        "place": site.place(time="20-00:00:00").table("worst").rows,
    }
    found = {name: [row["node"] for row in rows[:3]] for name, rows in lists.items()}
    assert found == dict.fromkeys(lists, WORST)
    assert order_in(site.report_bytes(short=True).decode()) == WORST


@pytest.mark.parametrize("path", ["/fleet", "/compare", "/placement", "/warnings"])
def test_so_has_every_page(running, path):
    assert order_in(get_as(running, "root", path).text.partition("<main")[2]) == WORST


def test_a_node_that_is_down_says_since_when_and_why(site):
    fleet = site.nodes()
    assert [(row["node"], row["band"]) for row in fleet.table().rows[3:5]] == [
        (DOWN, "out of service"),
        (DRAINED, "out of service"),
    ]
    assert (fleet.figures["healthy_nodes"], fleet.figures["out_of_service_nodes"]) == (25, 2)
    assert [
        (row["out_of_service_at"], row["out_of_service_reason"])
        for row in fleet.table("out_of_service").rows
    ] == [(at(12 * DAY), WHY), (None, "ask zelda")]
    said = f"{DOWN} has been out of service since 15 March 2025, for 108 days."
    said += f" The recorded reason: {WHY}."
    assert site.node(DOWN).summary[0].startswith(said)
    assert said in site.explain(DOWN).summary[0]
    assert "melted" in site.report_bytes(short=True).decode()
    assert not {DOWN, DRAINED} & {row["node"] for row in site.place().table().rows}


def test_an_earlier_moment_has_the_reason_of_that_time(site):
    (row,) = site.nodes(Selection(until=at(20 * DAY))).table("out_of_service").rows
    assert (row["out_of_service_s"], row["out_of_service_reason"]) == (8 * 86400, "Not responding")


def test_pages_and_metrics_do_not_call_it_healthy(running):
    page = get_as(running, "root", "/fleet").text
    assert f'aria-label="{DOWN}: out of service"' in page
    assert "&lt;b&gt;melted" in page
    lines = get_as(running, "root", "/metrics").text.splitlines()
    (band,) = (line for line in lines if line.startswith("nodewise_node_band") and DOWN in line)
    assert 'band="out of service"' in band


@pytest.mark.parametrize("path", ["/fleet", "/api/nodes", "/api/place", "/tables/nodes"])
def test_a_user_is_not_shown_a_reason_that_may_name_another(running, path):
    get_as(running, "root", path)
    answer = get_as(running, "u1", path)
    assert answer.status_code == 200
    assert "zelda" not in answer.text


def test_on_real_faults_a_long_outage_is_never_healthy(workspace):
    events = needs.trace("node-faults/events.csv")
    workspace.ingest(events, events.with_name("nodes.csv"))
    during, after = (workspace.node("node286", until=day) for day in ("2025-01-15", "2025-02-08"))
    assert "out of service since 28 September 2024, for 108 days" in during.summary[0]
    assert after.figures["band"] == "too little data"
