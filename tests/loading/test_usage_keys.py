from support.records import at, job, load


def test_telemetry_follows_an_attempt_that_gains_its_submit_time(workspace):
    attempts = [job(7, state="REQUEUED"), job(7, start=3), job(8)]
    usage = [
        {"job_id": one["job_id"], "started_at": one["started_at"], "gpu_util": share}
        for one, share in zip(attempts, (0.1, 0.2, 0.3), strict=True)
    ]
    load(workspace, jobs=[one | {"submitted_at": None} for one in attempts], job_usage=usage)
    load(workspace, jobs=attempts[:2])
    found = workspace.sql("SELECT job_id, submitted_at, gpu_util FROM job_usage ORDER BY gpu_util")
    expected = [("7", at(0), 0.1), ("7", at(3), 0.2), ("8", None, 0.3)]
    assert [tuple(row.values()) for row in found.rows] == expected


def test_telemetry_follows_a_task_that_gains_its_displayed_id(workspace):
    bare = [job(125), job(126, submitted_at=None)]
    usage = [{name: one[name] for name in ("job_id", "submitted_at", "started_at")} for one in bare]
    load(workspace, jobs=bare, job_usage=usage)
    tasks = [job("119_3", job_id_raw="125"), job("119_4", job_id_raw="126", submitted_at=None)]
    load(workspace, jobs=tasks)
    for table in ("jobs", "job_usage"):
        found = workspace.sql(f"SELECT job_id, submitted_at FROM {table} ORDER BY job_id")
        assert [tuple(row.values()) for row in found.rows] == [("119_3", at(0)), ("119_4", None)]
