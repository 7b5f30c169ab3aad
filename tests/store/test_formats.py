"""Every release opens a workspace of every format so far."""

import json
import runpy
import tarfile
from pathlib import Path

import pytest
from deltalake import DeltaTable

import nodewise
from nodewise import NodewiseError
from nodewise.risk.jobs.predictor import NAMES
from nodewise.risk.jobs.saved import MODEL_FORMAT
from nodewise.store.manifest import FORMAT_VERSION, read_manifest
from support.alerts import found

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


def test_it_opens_whole(unpacked):
    workspace, expected = unpacked
    for table, (columns, digest) in expected["tables"].items():
        assert digest[0] > 0, table
        assert MAKER["digest"](workspace, table, columns) == digest, table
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


def test_it_takes_more_records(unpacked, tmp_path):
    workspace, job = unpacked[0], MAKER["job"]
    rows = [job(5, "bob", "RUNNING"), job(802, "ada", hours=3), job(900, "ada"), job(901, "gone")]
    (tmp_path / "more.csv").write_text("\n".join([MAKER["JOB_HEADER"], *rows]) + "\n")
    loaded = workspace.ingest(tmp_path / "more.csv", strict=True).figures
    assert (loaded["jobs_new"], loaded["jobs_updated"]) == (1, 1)
    workspace.compact()
    assert workspace.waste().figures["gpu_hours"] == GPU_HOURS + 2 * (2 + 1)
    logged = DeltaTable(workspace.path / "tables" / "jobs").file_uris()
    assert len(logged) == len(read_manifest(workspace.path).files("jobs"))
