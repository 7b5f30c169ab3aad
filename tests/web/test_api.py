import csv
import io
import json
import threading
from contextlib import closing
from http.client import HTTPConnection

import pytest
from prometheus_client.parser import text_string_to_metric_families

from nodewise.questions import QUESTIONS, job_risk
from nodewise.serving import warming
from nodewise.serving.gate import Gate
from nodewise.serving.served import ServedWorkspace
from nodewise.store.storage import Store
from support.records import at, job, load
from support.server import BEARER, serving
from support.site import HOSTILE_NAME, NODES, SETTINGS, load_site

TABULAR = [question for question in QUESTIONS.values() if question.tabular]
REQUIRED = {
    "job": {"job_id": "1000"},
    "run": {"job_id": "1000"},
    "node": {"name": "gpu01"},
    "explain": {"kind": "job", "name": "1"},
}


def rows_of(response):
    assert response.status_code == 200, response.text
    return list(csv.DictReader(io.StringIO(response.text, newline="")))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "command"),
    [
        ("waste?by=account&since=5d", "waste --by account --since 5d"),
        ("waste?table=breakdown&sort=user_name:asc&limit=2",
         "waste --table breakdown --sort user_name:asc --limit 2"),
        ("jobs?state=FAILED&user=bob&user=pat&limit=3",
         "jobs --state FAILED --user bob --user pat --limit 3"),
        ("job?job_id=1000", "job 1000"),
        ("nodes", "nodes"),
        ("place?gpus=2&top=1", "place --gpus 2 --top 1"),
    ],
)  # fmt: skip
def test_an_answer_is_the_command_lines_document(server, small_site, run, path, command):
    printed = run(small_site, *command.split(), "--output", "json").stdout
    assert server.operator.get(f"/api/{path}").json() == json.loads(printed)


def test_every_question_has_an_answer_on_an_empty_workspace(workspace):
    with serving(workspace) as empty:
        for question in TABULAR:
            for ending in ("", ".csv"):
                needed = REQUIRED.get(question.path, {})
                response = empty.operator.get(f"/api/{question.path}{ending}", params=needed)
                assert response.status_code == (404 if needed else 200), response.text
        assert empty.operator.get("/metrics").status_code == 200
    assert not workspace.path.exists()


def test_a_table_is_filtered_sorted_and_paged(server):
    query = "table=breakdown&where=user_name!=bob&sort=user_name:asc&offset=1&limit=1"
    response = server.operator.get(f"/api/waste?{query}")
    assert [row["user_name"] for row in response.json()["tables"]["breakdown"]] == ["pat"]
    assert response.headers["X-Total-Count"] == "3"
    response = server.operator.get("/api/jobs?user=bob&sort=job_id:asc&offset=38")
    assert [row["job_id"] for row in response.json()["tables"]["jobs"]] == ["2038", "2039"]
    assert response.headers["X-Total-Count"] == "40"


def test_a_price_or_threshold_holds_for_one_request(server):
    def figure(path, key):
        return server.operator.get(f"/api/{path}").json()["figures"][key]

    assert figure("waste?gpu_price=10", "cost") == pytest.approx(320 * 10)
    assert figure("job?job_id=1000&gpu_price=10", "cost") == pytest.approx(2 * 10)
    assert figure("waste", "cost") == pytest.approx(320 * 2.5)
    assert figure("nodes?false_discovery_rate=0.2", "false_discovery_rate") == 0.2
    assert figure("nodes", "false_discovery_rate") == 0.05


@pytest.mark.parametrize(
    ("path", "status", "names"),
    [
        ("waste?by=colour", 422, ["by"]),
        ("waste?snice=30d", 422, ["snice"]),
        ("waste?gpu_price=nan", 422, ["gpu_price"]),
        ("waste?since=1d&since=2d", 422, ["since"]),
        ("jobs?limit=-1", 422, ["limit"]),
        ("job", 422, ["job_id"]),
        ("place?exclude_file=list", 422, ["exclude_file"]),
        ("backtest/jobs?predictions=out.csv", 422, ["predictions"]),
        ("waste?user=bob&since=soon", 400, ["since"]),
        ("waste?user=bob&since=1d&until=2d", 400, ["since", "until"]),
        ("waste.csv?user=bob&table=nope", 400, ["table"]),
        ("jobs?user=bob&sort=nope:asc", 400, ["sort"]),
        ("jobs.csv?user=bob&where=gpus>many", 400, ["where"]),
        ("jobs?user=bob&state=odd", 400, ["state"]),
        ("efficiency?user=bob&rule=nope", 400, ["rule"]),
        ("place?gpus=1&vram=lots", 400, ["vram"]),
        ("nodes?node=gpu01&watch_probability=0.9", 400, ["watch_probability"]),
    ],
)
def test_a_bad_parameter_is_named(server, path, status, names):
    response = server.operator.get(f"/api/{path}")
    assert (response.status_code, response.json()["parameters"]) == (status, names)
    assert all(name in response.json()["detail"] for name in names)


def test_a_window_before_all_time_judges_no_node(server):
    nodes = server.operator.get("/api/nodes?until=0001-01-02").json()["tables"]["nodes"]
    assert {row["band"] for row in nodes} == {"too little data"}


def test_a_script_is_text_and_never_a_path(server, tmp_path):
    def gpus(**body):
        return server.operator.post("/api/predict", json={"user": "bob", **body}).json()["figures"][
            "gpus"
        ]

    script = tmp_path / "job.sh"
    script.write_text("#!/bin/sh\n#SBATCH --gpus=3\n")
    assert gpus(script_text=script.read_text()) == 3
    assert gpus(script_text=script.read_text(), options="--gpus 2") == 2
    assert gpus(script_text=str(script)) == 0


@pytest.mark.parametrize(
    ("body", "status", "name"),
    [
        (b"{", 422, "body"),
        (b"[" * 100_000, 400, "body"),
        (b'{"script_text": 1}', 422, "script_text"),
        (b'{"user": "\\ud800"}', 422, "user"),
        (b'{"user": "bob", "options": "--gpsu=1"}', 400, "options"),
    ],
    ids=range(5),
)
def test_a_bad_body_is_named(server, body, status, name):
    json_type = {"Content-Type": "application/json"}
    response = server.operator.post("/api/predict", content=body, headers=json_type)
    assert response.status_code == status
    assert name in response.json()["detail"]


def test_an_export_holds_every_job_once(server, monkeypatch):
    monkeypatch.setattr("nodewise.web.api.questions.JOBS_AT_ONCE", 70)
    ids = [row["job_id"] for row in rows_of(server.operator.get("/api/jobs.csv?sort=gpus"))]
    assert len(ids) == len(set(ids)) == 160
    part = rows_of(server.operator.get("/api/jobs.csv?sort=gpus&offset=5&limit=75"))
    assert [row["job_id"] for row in part] == ids[5:80]


def test_an_export_holds_the_rows_that_an_answer_cuts(new_workspace):
    with serving(load_site(new_workspace(f"{SETTINGS}[lists]\nmax_rows = 3"))) as short:
        assert len(short.operator.get("/api/hoarding").json()["tables"]["jobs"]) == 3
        assert len(rows_of(short.operator.get("/api/hoarding.csv?table=jobs"))) == 160
        last = rows_of(short.operator.get("/api/hoarding.csv?table=jobs"))[-1]["job_id"]
        for asked in (f"where=job_id={last}", "offset=159"):
            found = short.operator.get(f"/api/hoarding?table=jobs&{asked}").json()
            assert [row["job_id"] for row in found["tables"]["jobs"]] == [last]
        in_order = short.operator.get("/api/hoarding?table=jobs&sort=job_id")
        assert len(in_order.json()["tables"]["jobs"]) == 3
        assert in_order.headers["X-Total-Count"] == "160"


def test_a_job_name_stays_text(server):
    (row,) = rows_of(server.operator.get("/api/jobs.csv?where=job_id=1001"))
    assert row["job_name"] == f"'{HOSTILE_NAME}"
    response = server.operator.get("/api/job?job_id=1001")
    assert response.json()["figures"]["job_name"] == HOSTILE_NAME
    assert "\x1b" not in response.text


def test_search_finds_each_kind_with_whole_names_first(server):
    def found(text):
        matches = server.operator.get("/api/search", params={"q": text, "top": 2}).json()
        return [(row["kind"], row["name"]) for row in matches["tables"]["matches"]]

    assert found("GPU0") == [("node", "gpu01"), ("node", "gpu02")]
    assert found("p")[2:4] == [("user", "pat"), ("account", "physics")]
    assert found("2007") == [("job", "2007")]
    assert found("fold") == [("job", "2039"), ("job", "2038")]
    assert found("%") == found("' OR ''='") == found(" ") == []


def test_metrics_give_risk_waste_and_freshness(server):
    families = text_string_to_metric_families(server.operator.get("/metrics").text)
    samples = {family.name: family.samples for family in families}
    assert {s.labels["node"] for s in samples["nodewise_node_band"]} == set(NODES)
    by_outcome = {s.labels["outcome"]: s.value for s in samples["nodewise_wasted_gpu_hours"]}
    assert by_outcome["failed"] == 40 * 2
    (end,) = samples["nodewise_data_end_timestamp_seconds"]
    assert end.value == at(39 * 12 + 3 + 2).timestamp()


def test_a_report_is_a_download(server):
    response = server.operator.get("/api/report?user=bob&since=2030-01-01")
    assert response.headers["Content-Disposition"] == 'attachment; filename="nodewise-bob.html"'
    assert "bob" in response.text


def test_the_description_covers_every_question(server):
    paths = server.operator.get("/api/openapi.json").json()["paths"]
    assert {f"/api/{question.path}" for question in TABULAR} <= set(paths)
    assert "post" in paths["/api/predict"]


def test_a_new_model_or_setting_renews_the_answers(new_workspace):
    workspace = new_workspace("")
    revisions = {ServedWorkspace(workspace.path).data_revision()}
    (workspace.path / "nodewise.toml").unlink()
    revisions.add(ServedWorkspace(workspace.path).data_revision())
    Store(workspace.path).documents.write(job_risk._MODEL, {})
    revisions.add(ServedWorkspace(workspace.path).data_revision())
    assert len(revisions) == 3


def test_a_warmed_answer_needs_no_more_work(server, monkeypatch):
    warming.warm(server.app.state.gate, threading.Event(), ["queue"])
    monkeypatch.setattr(ServedWorkspace, "queue", None)
    assert server.operator.get("/api/queue?limit=1").status_code == 200


def test_warming_gives_way_to_a_viewer(small_site, monkeypatch):
    gate, seen, busy = Gate(small_site.path), [], iter([True, True, False])
    monkeypatch.setattr(Gate, "is_busy", property(lambda _: seen.append("look") or next(busy)))
    monkeypatch.setattr(Gate, "ask", lambda *_: seen.append("ask"))
    warming.warm(gate, threading.Event(), ["queue"], gives_way=True)
    assert seen == ["look", "look", "look", "ask"]


@pytest.mark.parametrize(("submitted", "first"), [(at(1), at(1)), (None, at(2))])
def test_the_data_starts_with_the_first_submission_or_else_start(workspace, submitted, first):
    load(workspace, jobs=[job(1, 2, submitted_at=submitted), job(2, 5)])
    assert ServedWorkspace(workspace.path).choices().figures["data_start_at"] == first


def test_a_bug_is_logged_and_not_shown(server, monkeypatch, caplog):
    monkeypatch.setattr(ServedWorkspace, "search", lambda *_, **__: {}["internals"])
    response = server.operator.get("/api/search?q=bug")
    assert response.status_code == 500
    assert "internals" not in response.text
    assert "internals" in caplog.text
    assert "Content-Security-Policy" in response.headers


def test_a_long_list_of_names_fits_in_an_address(server):
    users = "".join(f"&user={n:0999}" for n in range(300))
    # httpx itself refuses such an address.
    with closing(HTTPConnection(server.url.removeprefix("http://"), timeout=300)) as connection:
        connection.request("GET", f"/api/jobs?user=bob{users}", headers=BEARER)
        assert f"No record has the user '{0:0999}'" in connection.getresponse().read().decode()
