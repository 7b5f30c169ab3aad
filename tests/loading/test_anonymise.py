import grp
import os
import shutil

import pyarrow.parquet as pq
import pytest

from nodewise import NodewiseError
from nodewise.loading import ingest as ingesting

JOBS = """job_id,job_name,user_name,account,qos,state,gpus
1,quokka-1,wilhelmina,zoolab,zoolab,FAILED,1
2,quokka-2,wilhelmina,zoolab,normal,COMPLETED,1
3,,bartholomew,,normal,COMPLETED,1
4,quokka-4,wilhelmina,zoolab,normal,FAILED,bartholomew
5,quokka-5,wilhelmina
"""
EVENTS = "node,started_at,reason\ng1,2025-03-01,bad GPU says wilhelmina [ferdinand@2025-03-01]\n"
NAMES = ("quokka", "wilhelmina", "bartholomew", "zoolab", "ferdinand")
QUERY = "SELECT job_name, user_name, account FROM jobs ORDER BY job_id"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("named")
    (folder / "jobs.csv").write_text(JOBS)
    (folder / "events.csv").write_text(EVENTS)
    return folder


@pytest.fixture(scope="module")
def anonymised(new_workspace, files):
    group = grp.getgrgid(os.getgid()).gr_name
    workspace = new_workspace(f'[site]\nshare_with_group = "{group}"\n')
    workspace.ingest(files / "jobs.csv", anonymise=True)
    # A later load does not ask, and must be anonymised all the same.
    workspace.ingest(files)
    return workspace


def test_no_real_name_is_anywhere_in_the_workspace(anonymised):
    assert list(anonymised.path.glob("rejects/*"))
    for path in filter(os.path.isfile, anonymised.path.rglob("*")):
        is_parquet = path.suffix == ".parquet"
        text = str(pq.ParquetFile(path).read().to_pylist() if is_parquet else path.read_bytes())
        assert not [name for name in NAMES if name in text], path


def test_pseudonyms_keep_who_is_who(anonymised):
    first, second, third = anonymised.sql(QUERY).rows
    assert first["user_name"] == second["user_name"] != third["user_name"]
    assert first["job_name"] != second["job_name"]
    assert first["job_name"].rstrip("0123456789") == second["job_name"].rstrip("0123456789")
    assert (third["job_name"], third["account"]) == (None, None)
    (event,) = anonymised.sql("SELECT reason FROM node_events").rows
    assert event["reason"].startswith(f"bad GPU says {first['user_name']} [user-")


def test_the_key_decides_the_pseudonyms_and_is_not_shared(anonymised, new_workspace, files):
    key = anonymised.path / "anonymise.key"
    assert key.stat().st_mode & 0o777 == 0o600
    other, twin = new_workspace(), new_workspace("")
    shutil.copy(key, twin.path)
    for workspace in (other, twin):
        workspace.ingest(files / "jobs.csv", anonymise=True)
    assert twin.sql(QUERY).rows == anonymised.sql(QUERY).rows != other.sql(QUERY).rows
    shutil.copy(key, other.path)
    with pytest.raises(NodewiseError, match="not the key"):
        other.ingest(files)
    (other.path / key.name).unlink()
    with pytest.raises(NodewiseError, match="cannot be read"):
        other.ingest(files)


def test_refusals_leave_no_key(workspace, files):
    with pytest.raises(NodewiseError, match="--strict"):
        workspace.ingest(files, anonymise=True, strict=True)
    assert not workspace.path.exists()
    workspace.ingest(files / "jobs.csv")
    with pytest.raises(NodewiseError, match="already holds real names"):
        workspace.ingest(files, anonymise=True)
    assert not (workspace.path / "anonymise.key").exists()


def test_a_load_that_was_under_way_is_anonymised_too(workspace, files, monkeypatch):
    store_staged = ingesting.store_staged

    def overtaken(*arguments, **options):
        monkeypatch.undo()
        workspace.ingest(files / "events.csv", anonymise=True)
        return store_staged(*arguments, **options)

    monkeypatch.setattr(ingesting, "store_staged", overtaken)
    workspace.ingest(files / "jobs.csv")
    assert {row["user_name"][:5] for row in workspace.sql(QUERY).rows} == {"user-"}
