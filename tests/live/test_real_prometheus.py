import time
from datetime import UTC, datetime

import httpx
import pytest

from support.prometheus import prometheus_server, series
from support.records import load

pytestmark = pytest.mark.integration

GIB = 2**30
# Six hours before the tests were collected, on the hour. The history read leaves a long run room.
T0 = int(time.time()) // 3600 * 3600 - 6 * 3600


def moment(seconds):
    return datetime.fromtimestamp(T0 + seconds, UTC)


def minutely(*values, first=0):
    return [(T0 + 60 * (first + n), value) for n, value in enumerate(values)]


def hour(value):
    return minutely(*[value] * 60)


def job(job_id, node, hours=1, **columns):
    times = {"submitted_at": moment(0), "started_at": moment(0), "ended_at": moment(hours * 3600)}
    return {"job_id": job_id, "state": "COMPLETED", "nodes": [node], "gpus": 1.0} | times | columns


def util(node, points, gpu=0, **labels):
    return series("DEV_GPU_UTIL", node, gpu, points, **labels)


MIG = {"GPU_I_ID": 2, "GPU_I_PROFILE": "3g.40gb", "hpc_job": "mig"}
SERIES = [
    series("PROF_GR_ENGINE_ACTIVE", "blank", 0, minutely(0.4, 140737488355328, 0.6)),
    util("wild", minutely(0, 50000, 0)),
    series("DEV_XID_ERRORS", "xid", 0, minutely(0), err_code=0),
    series("DEV_XID_ERRORS", "xid", 0, minutely(*[31] * 200, first=1), err_code=31),
    series("DEV_GPU_TEMP", "xid", 0, minutely(60, 91, 2147483634, 70)),
    series("DEV_UNCORRECTABLE_REMAPPED_ROWS", "xid", 0, minutely(0, 0, 2, 2)),
    series("DEV_ROW_REMAP_FAILURE", "xid", 0, minutely(0, 0, 1, 1)),
    util("mig", hour(0), **MIG),
    series("PROF_GR_ENGINE_ACTIVE", "mig", 0, hour(0.8), **MIG),
    *(util(node, hour(20 + 60 * gpu), gpu) for node in ("indexed", "anon") for gpu in (0, 1)),
    *(util("shared", hour(90), hpc_job=name) for name in ("one", "two")),
    util("idle", minutely(0, 0)),
    util("gpu01.cluster.example", hour(70), hpc_job=125),
    *(
        series(f"DEV_{metric}", "gpu01.cluster.example", 0, points, hpc_job=125)
        for metric, points in {
            "FB_USED": minutely(*[1024] * 59, 61440),
            "FB_FREE": minutely(*[80896] * 59, 20480),
            "POWER_USAGE": hour(300),
        }.items()
    ),
    util("gap", [*minutely(*[100] * 28), *minutely(*[0] * 28, first=32)]),
    util("dense", [(T0 + second, 100 * (second == 7)) for second in range(4 * 3600)]),
    util("other", hour(5), site="south"),
]
JOBS = [
    *(job(name, name) for name in ("blank", "wild", "idle", "silent", "gap")),
    job("mig", "mig", gpus=3 / 7),
    job("left", "indexed", gpu_indices="indexed:0"),
    job("right", "indexed", gpu_indices="indexed:1"),
    *(job(name, "anon") for name in ("anon1", "anon2")),
    *(job(name, "shared") for name in ("one", "two")),
    job("119_3", "gpu01", job_id_raw="125"),
    job("dense", "dense", hours=4),
]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    # So low a limit makes the server refuse the longer queries, which must then be split.
    limit = "--query.max-samples=9000"
    with prometheus_server(tmp_path_factory.mktemp("prometheus"), SERIES, limit) as address:
        yield address


def settings(url, more=""):
    return f'[slurm]\nenabled = false\n[prometheus]\nurl = "{url}"\nhistory_days = 0.4\n{more}'


@pytest.fixture(scope="module")
def synced(new_workspace, url):
    workspace = new_workspace(settings(url))
    load(workspace, jobs=JOBS)
    result = workspace.sync()
    assert result.figures["failed_sources"] == 0, result.table().rows
    return workspace, result, {row["job_id"]: row for row in workspace.sql("FROM jobs").rows}


@pytest.mark.parametrize(
    ("job_id", "expected"),
    [
        ("blank", {"gpu_util": 0.5}),
        ("wild", {"gpu_util": 0, "gpu_util_peak": 0}),
        ("mig", {"gpu_util": 0.8}),
        ("left", {"gpu_util": 0.2}),
        ("right", {"gpu_util": 0.8}),
        ("anon1", {"gpu_util": None}),
        ("one", {"gpu_util": 0.45}),
        ("two", {"gpu_util": 0.45}),
        ("idle", {"gpu_util": 0, "gpu_idle_s": 120}),
        ("silent", {"gpu_util": None}),
        ("119_3", {"gpu_util": 0.7, "gpu_energy_j": 300 * 3600, "gpu_coverage": 1}),
        ("119_3", {"gpu_mem_peak_bytes": 60 * GIB, "gpu_mem_total_bytes": 80 * GIB}),
        ("gap", {"gpu_util": 0.5, "gpu_coverage": 56 / 60, "gpu_idle_s": 28 * 60}),
        ("dense", {"gpu_util_peak": 1, "gpu_coverage": 1, "gpu_idle_s": 4 * 3600 - 8}),
    ],
)
def test_job_figures(synced, job_id, expected):
    assert {name: synced[2][job_id][name] for name in expected} == pytest.approx(expected)


def test_node_figures_and_events(synced):
    workspace, result, _ = synced
    query = """SELECT node, sum(gpu_util * covered_s * gpus) / 3600 AS busy,
        [max(gpu_temp_peak_c), max(remapped_rows), max(remap_failures)] AS health
        FROM node_usage GROUP BY node"""
    nodes = {row["node"]: row for row in workspace.sql(query).rows}
    assert [nodes[name]["busy"] for name in ("anon", "shared")] == pytest.approx([1.0, 0.9])
    assert nodes["xid"]["health"] == [91, 2, 1]
    events = workspace.sql("SELECT node, xid, started_at FROM node_events").rows
    assert events == [{"node": "xid", "xid": 31, "started_at": moment(60)}]
    assert result.figures["rejected_rows"] == 1


def test_the_dense_series_is_beyond_one_range_query(url):
    query = {"query": "DCGM_FI_DEV_GPU_UTIL", "start": T0, "end": T0 + 4 * 3600, "step": 1}
    assert httpx.get(f"{url}/api/v1/query_range", params=query, trust_env=False).status_code == 400


def test_reading_again_changes_nothing(synced):
    assert not any(synced[0].sync().figures.values())
    figures = synced[0].sync(since=moment(1800)).figures
    assert not any(figures.values()), figures


def test_jobs_that_arrive_later_get_their_samples(new_workspace, url):
    workspace = new_workspace(settings(url, 'match = { site = "south" }'))
    workspace.sync()
    assert workspace.sql("SELECT DISTINCT node FROM node_usage").rows == [{"node": "other"}]
    load(workspace, jobs=[job("late", "other")])
    workspace.sync()
    assert workspace.sql("SELECT gpu_util FROM jobs").rows == [{"gpu_util": 0.05}]


def test_names_are_settings(new_workspace, url):
    names = 'labels.node = "site"\nmetrics = { util = "", temp = "DCGM_FI_DEV_GPU_UTIL" }'
    workspace = new_workspace(settings(url, 'match = { Hostname = "other" }\n' + names))
    workspace.sync()
    found = workspace.sql("SELECT DISTINCT node, gpu_temp_peak_c, gpu_util FROM node_usage").rows
    assert found == [{"node": "south", "gpu_temp_peak_c": 5, "gpu_util": None}]
