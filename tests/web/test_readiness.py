"""The banner on what is missing, and the commands that pages give to mend it."""

import html
import re
import shlex

import pytest

import nodewise
from nodewise.web.pages.frame import MENDS
from support.examples import commands_in, parse
from support.records import job, load
from support.server import serving


def commands(response):
    return [html.unescape(line) for line in re.findall(r"<pre>(.*?)</pre>", response.text)]


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """Jobs with no node, use or limit, in a folder whose name needs quotes."""
    workspace = nodewise.open(tmp_path_factory.mktemp("o'neil site"))
    load(workspace, jobs=[job(1, nodes=None), job(2, nodes=None, state="FAILED")])
    with serving(workspace, public=True) as running:
        yield workspace, running


def test_each_command_is_given_once_and_acts_on_the_served_workspace(bare):
    workspace, running = bare
    lines = commands(running.operator.get("/data?part=readiness"))
    assert lines[0] == shlex.join(["nodewise", "train", "--workspace", str(workspace.path)])
    assert len(set(lines)) == len(lines) == 3
    for words in commands_in("\n".join(lines)):
        assert parse(words)
        assert words[-2:] == ("--workspace", str(workspace.path))


def test_the_public_is_not_told_where_the_workspace_is(bare):
    assert commands(bare[1].stranger.get("/evidence")) == ["nodewise train"]


def test_the_default_workspace_needs_no_flag(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    with serving(nodewise.open()) as running:
        assert commands(running.operator.get("/")) == ["nodewise sync", "nodewise ingest FILE"]


def test_each_mend_is_for_a_kind_of_data_that_status_names(bare):
    assert set(MENDS) <= {row["data"] for row in bare[0].status().table("coverage").rows}


def test_with_no_node_to_judge_the_critical_ones_are_unknown_and_not_none(bare):
    page = bare[1].operator.get("/?part=all").text
    assert re.search(r'id="fleet-figure".*?<dd[^>]*>(.*?)</dd>', page, re.DOTALL)[1] == "unknown"
