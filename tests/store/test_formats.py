"""Every release opens a workspace of every format so far."""

import json
import runpy
import signal
import tarfile
from datetime import datetime, timedelta
from pathlib import Path

import duckdb
import pytest
from deltalake import DeltaTable

import nodewise
from nodewise import NodewiseError
from nodewise.alerts.keeper import AlertKeeper
from nodewise.domain.progress import silent
from nodewise.domain.schemas import SCHEMAS
from nodewise.loading.sync.source_run import ClusterRun, SourceRun
from nodewise.risk.jobs.predictor import NAMES
from nodewise.risk.jobs.saved import MODEL_FORMAT
from nodewise.store.duck import no_rows
from nodewise.store.manifest import FORMAT_VERSION, read_manifest
from nodewise.store.merge import stored_types
from nodewise.store.storage import Store
from support.alerts import found
from support.faults import NODEWISE, signalled_when
from support.searching import files_holding
from support.workspaces import job_ids

FORMATS = Path(__file__).with_name("formats")
MAKER = runpy.run_path(str(FORMATS / "make.py"))
# 800 jobs of an hour, one of 30 hours, and one that has run for an hour, each on two GPUs.
GPU_HOURS = 2 * (800 + 30 + 1)


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def unpacked(request, tmp_path):
    path = FORMATS / f"{request.param}.tar.gz"
    assert path.exists(), f"format {request.param} has no fixture: run {FORMATS / 'make.py'}"
    with tarfile.open(path) as archive:
        archive.extractall(tmp_path, filter="data")
    manifest = json.loads((tmp_path / "workspace" / "manifest.json").read_text())
    assert manifest["format_version"] == request.param
    expected = json.loads((tmp_path / "expected.json").read_text())
    return nodewise.open(tmp_path / "workspace"), expected


@pytest.mark.slow
def test_it_opens_whole(unpacked):
    workspace, expected = unpacked
    for table, (columns, digest) in expected["tables"].items():
        assert digest[0] > 0, table
        assert MAKER["digest"](workspace, table, columns) == digest, table
    state = AlertKeeper(Store(workspace.path)).read()
    assert state.mailed["idle"]["gpu_zero_use"].about == "0a1b"
    assert state.outbox["mail:bob"].tries == 2
    waste = workspace.waste()
    assert (waste.currency, waste.timezone) == ("NOK", "Europe/Oslo")
    assert (waste.figures["gpu_hours"], waste.figures["cost"]) == (GPU_HOURS, 20 * GPU_HOURS)
    warning = found(workspace.warnings(all=True), "gpu_zero_use")["idle"]
    assert (warning["id"], warning["state"]) == (expected["warning_id"], "acknowledged")
    assert warning["note"] == "ticket 17"


def test_its_model_predicts_as_it_did_or_asks_to_be_trained_again(unpacked):
    workspace, expected = unpacked
    saved = json.loads((workspace.path / "documents" / "job-model.json").read_text())
    if (saved["format"], saved["model"]["features"]) == (MODEL_FORMAT, NAMES):
        assert workspace.model().figures["model_id"] == expected["model_id"]
        predicted = workspace.predict(user="dee").figures["failure_probability"]
        assert predicted == pytest.approx(expected["failure_probability"])
    else:
        with pytest.raises(NodewiseError, match=r"another release.*nodewise train"):
            workspace.predict(user="dee")


@pytest.mark.slow
def test_it_takes_more_records(unpacked, tmp_path):
    workspace, job = unpacked[0], MAKER["job"]
    rows = [job(5, "bob", "RUNNING"), job(802, "ada", hours=3), job(900, "ada"), job(901, "gone")]
    (tmp_path / "more.csv").write_text("\n".join([MAKER["JOB_HEADER"], *rows]) + "\n")
    loaded = workspace.ingest(tmp_path / "more.csv", strict=True, cluster="fjord").figures
    assert (loaded["jobs_new"], loaded["jobs_updated"]) == (1, 1)
    workspace.compact()
    assert workspace.waste().figures["gpu_hours"] == GPU_HOURS + 2 * (2 + 1)
    logged = DeltaTable(workspace.path / "tables" / "jobs").file_uris()
    assert len(logged) == len(read_manifest(workspace.path).files("jobs"))


def test_it_spares_the_user_whose_name_holds_the_erased_one(unpacked, tmp_path):
    workspace = unpacked[0]
    (tmp_path / "more.csv").write_text("job_id,state,job_name\n900,FAILED,gone and gone_fishing\n")
    workspace.ingest(tmp_path / "more.csv", cluster="fjord")
    named = workspace.sql("SELECT job_name FROM jobs WHERE job_id = '900'").rows
    assert named == [{"job_name": "erased-1 and gone_fishing"}]


@pytest.mark.slow
def test_its_pseudonyms_and_its_syncs_go_on(unpacked, tmp_path):
    folder, expected = tmp_path / "synced", unpacked[1]["synced"]
    workspace = nodewise.open(folder)
    for table, (columns, digest) in expected["tables"].items():
        assert MAKER["digest"](workspace, table, columns) == digest, table
    (tmp_path / "more.csv").write_text("job_id,state,user_name,job_name\n2,FAILED,ada,fit-7\n")
    assert workspace.ingest(tmp_path / "more.csv").figures["jobs_new"] == 1
    assert len(workspace.sql("SELECT DISTINCT user_name, job_name FROM jobs")) == 1

    (folder / "nodewise.toml").write_text(MAKER["slurm_settings"](tmp_path))
    store, read_to = Store(folder), datetime.fromisoformat(expected["read_to"]["slurm"])
    later = read_to + timedelta(hours=5)
    ClusterRun(store, "slurm", later, silent).read(store.settings.live_sources["slurm"])
    calls = map(json.loads, (tmp_path / "calls.jsonl").read_text().splitlines())
    asked = next(words[words.index("-S") + 1] for words in calls if "-E" in words)
    assert asked == f"{read_to - timedelta(seconds=store.settings.slurm.overlap_s):%FT%T}"
    assert (
        SourceRun(store, "prometheus", later, silent).place["next"]
        == (expected["read_to"]["prometheus"])
    )


def is_whole(workspace, expected):
    tables = expected["tables"].items()
    return all(MAKER["digest"](workspace, name, of[0]) == of[1] for name, of in tables)


@pytest.mark.integration
@pytest.mark.parametrize("unpacked", [1], indirect=True)
@pytest.mark.parametrize("moment", ["jobs/month=*/*", "job_usage/month=*/*", "jobs/_delta_log/*"])
def test_a_killed_migration_loses_nothing(unpacked, moment):
    workspace, expected = unpacked
    command = [*NODEWISE, "--workspace", workspace.path, "compact"]
    _, status = signalled_when(command, workspace.path, f"tables/{moment}", signal.SIGKILL)
    assert status == -signal.SIGKILL
    assert is_whole(workspace, expected)
    workspace.compact()
    assert workspace.status().figures["format_version"] == FORMAT_VERSION
    assert is_whole(workspace, expected)


@pytest.mark.slow
@pytest.mark.parametrize("unpacked", [1], indirect=True)
def test_undoing_the_load_that_migrated_it_leaves_the_old_records(unpacked, tmp_path):
    workspace, expected = unpacked
    (tmp_path / "more.csv").write_text(f"{MAKER['JOB_HEADER']}\n{MAKER['job'](802, 'ada')}\n")
    assert workspace.ingest(tmp_path / "more.csv").figures["jobs_updated"] == 1
    workspace.undo()
    assert is_whole(workspace, expected)


@pytest.mark.slow
def test_what_the_first_release_misread_is_corrected(tmp_path):
    with tarfile.open(FORMATS / "1-misread.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    workspace = nodewise.open(tmp_path / "workspace")
    untrue = "SELECT job_id FROM jobs WHERE cpu_used_s > 1e6 OR mem_bytes = 1048576"
    for format_version in (1, FORMAT_VERSION):
        status = workspace.status().figures
        assert (status["format_version"], status["jobs"]) == (format_version, 4)
        assert status["data_end_at"].year == 2025
        assert workspace.sql(untrue).rows == []
        workspace.compact()
    assert workspace.sql("SELECT node, reason FROM node_events").rows == [
        {"node": "g1.lab.example", "reason": "hung; * *"}
    ]
    assert files_holding(workspace.path, "Zelda") == set()
    # The changelog's steps for a doubled job, and for one from the future.
    runpy.run_path(str(FORMATS / "make_misread.py"))["write_files"](tmp_path)
    workspace.ingest(tmp_path / "jobs.txt", replace=True)
    workspace.remove(nodewise.Selection(since="2090-01-01"))
    assert job_ids(workspace) == ["1", "2"]


def test_a_change_to_the_stored_columns_needs_a_new_format(tmp_path):
    with tarfile.open(FORMATS / f"{FORMAT_VERSION}.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    manifest = read_manifest(tmp_path / "workspace")
    assert manifest.tables.keys() == SCHEMAS.keys()
    for name, schema in SCHEMAS.items():
        file = tmp_path / "workspace" / "tables" / name / min(manifest.files(name))
        stored = duckdb.read_parquet(str(file), hive_partitioning=False)
        wanted = duckdb.sql(no_rows(stored_types(schema)))
        assert (stored.columns, stored.types) == (wanted.columns, wanted.types), name
