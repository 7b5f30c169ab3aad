import json

import pytest

from support.needs import trace
from support.records import at, job, load


def overview_of(workspace, run):
    printed = run(workspace, "overview", env={"COLUMNS": "120"})
    assert printed.exit_code == 0
    assert len(printed.stdout.splitlines()) <= 35
    return printed.stdout, json.loads(run(workspace, "overview", "-o", "json").stdout)


@pytest.mark.slow
def test_a_dump_alone_answers_every_question_on_one_screen(simulated, simulation, run):
    text, document = overview_of(simulated, run)
    figures, truth = document["figures"], simulation.truth
    assert figures["gpu_hours"] == pytest.approx(truth.totals.gpu_hours)
    assert figures["wasted_cost"] == pytest.approx(simulated.waste().figures["wasted_cost"])
    assert figures["roc_auc"] > figures["baseline_roc_auc"] > 0.5
    holders = [row["user_name"] for row in document["tables"]["holders"]]
    assert holders[0] == simulated.waste().table("breakdown").rows[0]["user_name"]
    assert set(holders) & set(truth.gpu_idlers)
    assert document["tables"]["nodes"][0]["node"] in truth.bad_node_names
    assert {row["reliability"] for row in document["tables"]["nodes"]} == {"least", "most"}
    assert "simulated" in text
    assert "simulated" in document["notes"][0]
    assert "assume $2.50" in text


@pytest.mark.parametrize(
    ("name", "expected", "lead", "lacks"),
    [
        ("sacct/ccr", {"jobs": 15989, "failed_jobs": 2724, "core_hours": 83752.3},
         "83,752 core-hours", "CPU and RAM use"),
        ("job-tables/helios.csv", {"gpu_hours": 358607.8, "failed_gpu_hours": 42755.3},
         "358,608 GPU-hours", "Node names"),
        ("job-tables/philly.csv", {"gpu_hours": 765763.8, "failed_gpu_hours": 197940.9},
         "765,764 GPU-hours", "Mean GPU use"),
        ("pai2020/all-tables", {"jobs": 997, "gpu_hours": 320.93, "busy_gpu_hours": 168.84},
         "321 GPU-hours", "Node events"),
        ("pai2020/instances", {"jobs": 27606, "failed_jobs": 2539 + 2504},
         "27,606 jobs", "Allocations"),
    ],
)  # fmt: skip
def test_real_traces(workspace, run, name, expected, lead, lacks):
    workspace.ingest(trace(name), strict=True)
    text, document = overview_of(workspace, run)
    assert {key: document["figures"][key] for key in expected} == pytest.approx(expected, abs=0.05)
    assert lead in text
    assert lacks in [row["data"] for row in document["tables"]["missing_data"]]
    assert "simulated" not in text


def test_too_little_data_is_said_and_not_scored(workspace, run):
    load(workspace, jobs=[job(1), job(2, state="FAILED")])
    _, document = overview_of(workspace, run)
    assert document["figures"]["failure_rate"] == 0.5
    assert document["figures"]["roc_auc"] is None


@pytest.mark.parametrize("command", ["overview", "status"])
def test_an_empty_workspace_says_how_to_begin(workspace, run, command):
    printed = run(workspace, command)
    assert printed.exit_code == 0
    assert "nodewise ingest" in printed.stdout
    assert not workspace.path.exists()


def test_status_names_what_is_missing_and_its_source(workspace):
    load(workspace, jobs=[job(1, gpu_util=0.5), job(2), job(3), job(4, hours=5)])
    status = workspace.status()
    shares = {row["data"]: row["coverage"] for row in status.tables["coverage"].rows}
    assert (shares["Users"], shares["Mean GPU use"], shares["Node inventory"]) == (1, 0.25, 0)
    assert status.figures["data_end_at"] == at(5)
    assert any("scontrol show node" in note for note in status.notes)


def test_status_tells_a_mistyped_cluster_from_an_empty_workspace(workspace, run):
    load(workspace, jobs=[job(1, cluster="north")])
    assert "Did you mean 'north'?" in run(workspace, "status", "--cluster", "nort").stderr


@pytest.mark.parametrize("command", ["status", "overview"])
def test_a_live_source_that_hides_jobs_or_fails_is_named(workspace, run, command):
    load(workspace, jobs=[job(1)])
    manifest = json.loads((workspace.path / "manifest.json").read_text())
    manifest["marks"]["live"] = {"slurm": {"warning": "Jobs are hidden.", "error": "It is down."}}
    (workspace.path / "manifest.json").write_text(json.dumps(manifest))
    notes = json.loads(run(workspace, command, "-o", "json").stdout)["notes"]
    assert {"Jobs are hidden.", "slurm is failing: It is down."} <= set(notes)


def test_a_gpu_price_for_one_overview(workspace):
    load(workspace, jobs=[job(1, hours=3, state="FAILED")])
    priced = workspace.overview(gpu_price=2)
    assert priced.figures["wasted_cost"] == 6
    assert any("$2.00 a GPU-hour" in note for note in priced.notes)
