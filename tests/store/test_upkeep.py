import json

from nodewise.store import transaction
from nodewise.store.storage import Store
from support.records import at, job, load


def ids(workspace):
    return [row["job_id"] for row in workspace.sql("SELECT job_id FROM jobs ORDER BY 1").rows]


def test_compact_leaves_one_file_a_month_and_disturbs_no_reader(workspace, run, monkeypatch):
    monkeypatch.setattr(transaction, "SMALL_FILE_ROWS", 0)
    for rows in ([job(1)], [job(2), job(3, start=2000)], [job(4)]):
        load(workspace, jobs=rows)
    with Store(workspace.path).snapshot() as earlier:
        figures = json.loads(run(workspace, "compact", "-o", "json").stdout)["figures"]
        assert earlier.engine.value("SELECT sum(gpus) FROM jobs") == 4
    assert (figures["checked_files"], figures["data_files"]) == (4, 2)
    assert ids(workspace) == ["1", "2", "3", "4"]


def test_compact_creates_no_workspace(workspace):
    assert workspace.compact().figures["data_files"] == 0
    assert not workspace.path.exists()


def test_retention_counts_back_from_the_end_of_the_data(new_workspace):
    workspace = new_workspace("[storage]\nkeep_days = 30")
    still_open = {"node": "g1", "started_at": at(0), "category": "DOWN"}
    closed = still_open | {"node": "g2", "ended_at": at(1)}
    load(workspace, jobs=[job(1), job(2, hours=24 * 20)], node_events=[still_open, closed])
    assert ids(workspace) == ["1", "2"]
    loaded = load(workspace, jobs=[job(3, start=24 * 40)])
    assert ids(workspace) == ["2", "3"]
    assert workspace.sql("SELECT node FROM node_events").rows == [{"node": "g1"}]
    assert "Deleted 2 rows older than storage.keep_days (30)." in loaded.notes


def test_a_date_in_the_future_expires_nothing(new_workspace):
    workspace = new_workspace("[storage]\nkeep_days = 18000")
    load(workspace, jobs=[job(1), job(2, start=24 * 365 * 70)])
    assert ids(workspace) == ["1", "2"]
