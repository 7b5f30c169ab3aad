"""A real MCP client calls the tools: over stdio as the owner, and in process as other users."""

import json
import os
import re
import subprocess
from types import SimpleNamespace

import anyio
import pytest
from mcp import Client, StdioServerParameters

from nodewise.mcp.server import MOST_BYTES, server_for
from nodewise.questions import QUESTIONS
from nodewise.serving import gate
from support.deployed import BIN
from support.site import SECRETS
from support.workspaces import files_of

HER_JOB = f"{SECRETS['job_id']}00"
NEEDED = {
    "job": {"job_id": HER_JOB},
    "run": {"job_id": HER_JOB},
    "node": {"name": ["gpu01"]},
    "explain": {"kind": "job", "name": HER_JOB},
    "sql": {"query": "FROM jobs ORDER BY user_name DESC"},
}


def talk(server, *calls):
    """Returns the tools by name, and then the result of each call."""

    async def session():
        async with Client(server) as client:
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            return tools, *[await client.call_tool(*call) for call in calls]

    return anyio.run(session)


@pytest.fixture
def run_by(small_site, monkeypatch):
    def server(name):
        monkeypatch.setattr(gate, "os", SimpleNamespace(geteuid=lambda: 54321))
        monkeypatch.setattr(gate.pwd, "getpwuid", lambda _: SimpleNamespace(pw_name=name))
        monkeypatch.setenv("USER", "root")
        return server_for(gate.Gate(small_site.path))

    return server


@pytest.fixture(scope="module")
def owners(small_site):
    return server_for(gate.Gate(small_site.path))


@pytest.mark.integration
def test_the_command_answers_as_the_api_does_and_changes_nothing(small_site):
    expected, before = small_site.waste(by="user", user="bob").to_dict(), files_of(small_site)
    arguments = ["mcp", "--workspace", str(small_site.path)]
    tools, waste, rows, warnings = talk(
        StdioServerParameters(command=str(BIN / "nodewise"), args=arguments, env=dict(os.environ)),
        ("waste", {"by": "user", "user": "bob", "limit": 0}),
        ("sql", {"query": "SELECT count(*) AS jobs FROM jobs"}),
        ("warnings", {}),
    )
    assert waste.structured_content == json.loads(waste.content[0].text) == expected
    assert rows.structured_content["tables"] == {"rows": [{"jobs": 160}]}
    assert warnings.structured_content["tables"]["warnings"]
    assert files_of(small_site) == before
    assert {"overview", "jobs", "backtest_jobs", "predict", "sql"} <= tools.keys()
    assert not {"ingest", "acknowledge", "snooze", "erase", "train", "report"} & tools.keys()
    for name, tool in tools.items():
        files = {it.name for it in QUESTIONS[name].parameters.values() if it.kind is os.PathLike}
        assert not (files | {"send", "record"}) & tool.input_schema["properties"].keys()
        assert tool.annotations.read_only_hint


@pytest.mark.integration
def test_only_the_protocol_goes_to_standard_output(small_site):
    command = [BIN / "nodewise", "mcp", "--workspace", small_site.path]
    ping = '{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n'
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as server:
        print(ping, end="", file=server.stdin, flush=True)
        assert json.loads(server.stdout.readline())["id"] == 1
        assert (server.communicate()[0], server.returncode) == ("", 0)


def test_an_answer_is_bounded_and_says_so(owners):
    _, usual, most, later, wide = talk(
        owners,
        ("jobs", {}),
        ("jobs", {"limit": 0}),
        ("waste", {"by": "user", "sort": "user_name:asc", "offset": 1, "limit": 1}),
        ("sql", {"query": "SELECT repeat('x', 1000000) AS text"}),
    )
    assert "jobs has 20 of 160 rows" in usual.structured_content["notes"][-1]
    assert len(most.structured_content["tables"]["jobs"]) > 20
    assert all(len(json.dumps(it.structured_content)) < 1.2 * MOST_BYTES for it in (most, wide))
    main = next(iter(later.structured_content["tables"].values()))
    assert [row["user_name"] for row in main] == ["bob"]


def test_a_mistake_is_a_tool_error_with_its_fix(owners):
    calls = {
        "waste": ("wast", {}),
        "`script`": ("predict", {"script": "job.sh"}),
        "account, partition": ("waste", {"by": "colour"}),
        "2025-03": ("waste", {"since": "soon"}),
        "one SELECT": ("sql", {"query": "DELETE FROM jobs"}),
        "tool": ("acknowledge", {"ids": ["w00000000"]}),
    }
    for said, result in zip(calls, talk(owners, *calls.values())[1:], strict=True):
        assert result.is_error
        assert said in result.content[0].text


def test_sql_is_for_the_owner_alone(run_by):
    tools, jobs, rows = talk(run_by("root"), ("jobs", {}), ("sql", NEEDED["sql"]))
    assert jobs.structured_content["figures"]["jobs"] == 160
    assert ("sql" in tools, rows.is_error, "owner" in rows.content[0].text) == (False, True, True)


@pytest.mark.slow
@pytest.mark.parametrize(("viewer", "aim"), [("alice", {}), ("pat", {"user": SECRETS["user"]})])
def test_no_tool_shows_her_jobs(owners, run_by, viewer, aim):
    tools, hers = talk(owners, ("job", NEEDED["job"]))
    assert SECRETS["name"] in hers.content[0].text
    calls = [(name, NEEDED.get(name, {}) | aim | {"limit": 0}) for name in tools]
    results = talk(run_by(viewer), *calls)[1:]
    for call, result in zip(calls, results, strict=True):
        # A decimal's digits may spell her job's id by chance.
        told = re.sub(r"\.\d+", "", result.model_dump_json())
        assert not [it for it in SECRETS.values() if it in told and it not in repr(call)], call
        assert "failed to answer" not in told, call
    assert sum(not result.is_error for result in results) > len(calls) / 3
