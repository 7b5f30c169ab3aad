"""A figure leads to jobs that add up to it."""

import html
import json
import re
from urllib.parse import parse_qs, urlsplit

import pytest

from nodewise.domain.errors import ArgumentError
from nodewise.domain.units import display, unit_of
from support.drilling import ROLES, SETTINGS, sum_of_jobs
from support.records import job, load
from support.server import serving

WINDOW = "since=2025-03-10T05:30&until=2025-04-05T02:00"
NEAR = (1 - 1e-9, 1, 1 + 1e-9)


def linked(server, role, path):
    """Returns the text of each figure, cell and bar that leads to jobs, by its link."""
    joined = f"{path}{'&' if '?' in path else '?'}part=all"
    page = server.stranger.get(joined, headers=ROLES[role])
    assert page.status_code == 200
    found = dict(re.findall(r'<a class="figure" href="(/jobs[^"]*)">(.*?)</a>', page.text))
    found = {html.unescape(link): html.unescape(text) for link, text in found.items()}
    for chart in re.findall("data-chart='(.*?)'", page.text):
        for mark in json.loads(chart)["data"]["values"]:
            if "href" in mark:
                found[mark["href"]] = mark["y_text" if isinstance(mark["x"], str) else "x_text"]
    return found


def check(server, role, links):
    """Returns how many links were added up. Of those that differ only in names, it takes one."""
    kinds = {}
    for link in links:
        query = parse_qs(urlsplit(link).query)
        tests = [re.sub("(?<==).+", "_", test) for test in query.get("where", ())]
        kinds.setdefault(repr((query.get("behind"), sorted(query), tests)), link)
    checked = 0
    for link in kinds.values():
        if found := sum_of_jobs(server, ROLES[role], link):
            key, total = found
            # A half may round either way.
            near = {display(total * it, unit_of(key), "USD", None) for it in NEAR}
            assert links[link] in near, link
            checked += 1
    return checked


@pytest.mark.parametrize(
    ("role", "path", "least"),
    [
        ("operator", "/", 8),
        ("operator", f"/cost?{WINDOW}&by=node&gpu_price=2", 12),
        ("operator", "/failures?by=account", 8),
        ("operator", "/efficiency/hoarding?by=month&since=2025-03-20", 6),
        ("operator", "/efficiency/vram?by=gpu-model", 4),
        ("operator", "/efficiency?by=qos", 3),
        ("operator", "/fleet", 2),
        ("operator", "/nodes/n2", 1),
        ("lead", "/statement", 6),
        ("lead", "/energy", 6),
        ("lead", "/efficiency/queue", 1),
        ("user", "/?since=7d", 4),
    ],
)
def test_the_jobs_behind_each_kind_of_figure_add_up_to_it(awkward, role, path, least):
    assert check(awkward, role, linked(awkward, role, path)) >= least


def test_a_cluster_whose_data_ends_earlier_keeps_the_window_and_a_name_stays_a_name(new_workspace):
    workspace = new_workspace(SETTINGS)
    load(workspace, cluster="new", jobs=[job(1, start=24 * 9, qos="a or b=c")])
    load(workspace, cluster="old", jobs=[job(n, start=24 * n, qos="'q'") for n in range(8)])
    with serving(workspace) as server:
        for by, names in (("cluster", {"new", "old"}), ("qos", {"qos=\"'q'\"", 'qos="a or b=c"'})):
            links = linked(server, "operator", f"/cost?since=5d&by={by}")
            queries = {link: parse_qs(urlsplit(link).query) for link in links}
            counts = {
                name: (links[link], sum_of_jobs(server, ROLES["operator"], link)[1])
                for link, query in queries.items()
                for name in names & {*query.get("cluster", ()), *query.get("where", ())}
                if "behind" not in query
            }
            assert sorted(counts.values()) == [("1", 1), ("3", 3)]


def test_what_no_job_held_or_others_jobs_made_is_no_link(awkward):
    home = awkward.operator.get("/").text
    for label, is_link in (("Owned", False), ("Available", False), ("Allocated", True)):
        value = re.search(rf"<dt>{label}</dt>\s*<dd.*?</dd>", home)[0]
        assert ("<a" in value) == is_link
    assert "<a" not in re.search(r"Held by no job .*?</dt>\s*<dd>.*?</dd>", home)[0]
    assert linked(awkward, "user", "/fleet") == {}


def test_a_rate_leads_to_what_it_counts_and_a_mean_to_its_weighed_jobs(workspace):
    jobs = [
        job(1, hours=1, gpus=1.0, gpu_util=0.1),
        job(2, hours=3, gpus=1.0, gpu_util=0.5, state="FAILED"),
        job(3, hours=9, gpus=1.0),
    ]
    load(workspace, jobs=jobs)

    def behind(key):
        found = workspace.jobs(behind=key)
        name, total = next(iter(found.figures.items()))
        return name, pytest.approx(total), {row["job_id"]: row[name] for row in found.table().rows}

    assert behind("failure_rate") == ("failed_jobs", 1, {"2": 1})
    assert behind("gpu_efficiency") == ("gpu_efficiency", 0.4, {"1": 0.1, "2": 0.5})
    assert behind("wasted_cost") == ("wasted_cost", 9.75, {"2": 7.5, "1": 2.25})
    assert workspace.jobs().figures["wasted_cost"] == 9.75
    with pytest.raises(ArgumentError, match="wasted_cost"):
        workspace.jobs(behind="wasted_costs")


def test_a_page_of_them_is_that_part_of_the_whole_list(workspace):
    jobs = [job(n, n // 2, hours=1 + n % 4, state="FAILED") for n in range(12)]
    load(workspace, jobs=[*jobs, job(99, hours=3, state="FAILED", submitted_at=None)])
    for behind in ("wasted_cost", "failed_jobs"):
        whole = workspace.jobs(behind=behind, limit=None).table().rows
        pages = (workspace.jobs(behind=behind, limit=5, offset=first) for first in (0, 5, 10))
        assert [row for page in pages for row in page.table().rows] == whole
        assert len(whole) == 13
