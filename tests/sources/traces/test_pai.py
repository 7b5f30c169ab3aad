import hashlib
from datetime import UTC, datetime

import pytest

from nodewise.domain.errors import InputError
from nodewise.sources import raw
from nodewise.sources.pai import reader
from nodewise.sources.pai.layout import PAI_TABLES
from support.needs import trace
from support.staged import fuzz, stage

GIB = 2**30
JOB, INST, MACHINE, USER = "a" * 24, "b" * 60, "c" * 24, "d" * 12


def worker(name):
    return hashlib.sha256(name.encode()).hexdigest()[:60] if name else ""


def instance(task, name, worker_name, status, start, end):
    return f"{JOB},{task},{name},{worker(worker_name)},{INST},{status},{start},{end},{MACHINE}"


def sensor(task, name, util):
    return (
        f"{JOB},{task},{worker(name)},{INST},{MACHINE},/dev/nvidia0,250.0,{util},1.5,2,3,4,5,6,7,8"
    )


ROWS = {
    "instance": [
        instance("big", "i1", "w1", "Terminated", 1000.0, 4600.0),
        instance("half", "i2", "w2", "Terminated", 1000.0, 8200.0),
        instance("ps", "i3", "w3", "Running", 1000.0, ""),
        instance("half", "i4", "w4", "Failed", 2000.0, ""),
        instance("half", "i4", "w5", "Interrupted", "", 3000.0),
        instance("half", "i5", "", "Waiting", "", ""),
        instance("half", "i6", "", "Waiting", "", ""),
    ],
    "sensor": [
        sensor("big", "w1", 300.0),
        sensor("half", "w2", 80.0),
        sensor("ps", "w3", 5.0),
        sensor("half", "w4", 10.0),
        sensor("half", "gone", 10.0),
    ],
    "task": [
        f"{JOB},big,1.0,Terminated,1000.0,4600.0,600.0,29.5,400.0,V100",
        f"{JOB},half,5.0,Failed,1000.0,,50.0,2.0,50.0,T4",
        f"{JOB},ps,1.0,Running,1000.0,,100.0,1.0,,",
    ],
    "job": [f"{JOB},{INST},{USER},Failed,900.0,8200.0"],
    "group-tag": [f"{INST},{USER},V100,{'e' * 32},bert"],
    "machine-spec": [f"{MACHINE},V100,96,384,8", f"{'f' * 24},CPU,96,512,0"],
    "machine-metric": [f"{worker('w1')},{MACHINE},1000,4600,0.1,3,14,87,18,1e8,2,18"],
}
SIDES = ("sensor", "task", "job", "group-tag")
HOURS = """SELECT count(*) AS jobs, round(sum(gpus * elapsed_s) / 3600, 2) AS held,
    round(sum(gpus * elapsed_s * gpu_util) / 3600, 2) AS busy FROM jobs"""


def rows(workspace, query="FROM jobs ORDER BY job_id"):
    return workspace.sql(query).data.to_pylist()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The tables without headers, under names that say nothing."""
    folder = tmp_path_factory.mktemp("pai")
    paths = {label: folder / f"{number}.csv" for number, label in enumerate(ROWS)}
    for label, path in paths.items():
        path.write_text("\n".join(ROWS[label]) + "\n")
    return paths


@pytest.fixture(scope="module")
def together(new_workspace, files):
    workspace = new_workspace()
    return workspace, workspace.ingest(*files.values(), strict=True)


def test_an_instance_has_its_plan_its_sensors_and_its_job(together):
    (big,) = rows(together[0], "FROM jobs WHERE task_role = 'big'")
    expected = {
        "family_id": INST, "job_name": JOB, "user_name": USER, "state": "COMPLETED",
        "submitted_at": datetime.fromtimestamp(900, UTC), "elapsed_s": 3600, "nodes": [MACHINE],
        "cpus": 6, "mem_bytes": 29.5 * GIB, "gpus": 4, "gpu_model": "V100",
        "cpus_requested": 6, "gpus_requested": 4, "gpu_model_requested": "V100",
        "gpu_util": 0.75, "gpus_busy": 3, "cpus_busy": 2.5, "cpu_used_s": 9000,
        "mem_mean_bytes": 1.5 * GIB, "mem_peak_bytes": 2 * GIB,
        "gpu_mem_mean_bytes": 3 * GIB, "gpu_mem_peak_bytes": 4 * GIB,
        "io_read_bytes": 5, "io_write_bytes": 6, "io_read_ops": 7, "io_write_ops": 8,
    }  # fmt: skip
    assert {name: big[name] for name in expected} == expected
    assert rows(together[0], HOURS) == [{"jobs": 7, "held": 4 + 1, "busy": 3 + 1}]


def test_rows_without_times_are_kept_and_given_no_hours(together):
    query = "SELECT state, elapsed_s, cpus_busy FROM jobs WHERE state <> 'COMPLETED' ORDER BY 1"
    assert [tuple(row.values()) for row in rows(together[0], query)] == [
        ("FAILED", None, 2.5),
        ("INTERRUPTED", None, None),
        ("PENDING", None, None),
        ("PENDING", None, None),
        ("RUNNING", 0, 2.5),
    ]


def test_machines_become_nodes_and_the_user_is_told_the_rest(together):
    workspace, result = together
    assert rows(workspace, "SELECT gpu_model, gpus, gpu_mem_bytes FROM nodes ORDER BY node") == [
        {"gpu_model": "V100", "gpus": 8, "gpu_mem_bytes": 16 * GIB},
        {"gpu_model": None, "gpus": 0, "gpu_mem_bytes": None},
    ]
    notes = " ".join(result.notes)
    for text in ("Asia/Shanghai", "Left out 1 row", "no hours for 3 instances", "Skipped"):
        assert text in notes


def test_one_gpu_is_assumed_until_the_tasks_come(workspace, files, together):
    result = workspace.ingest(files["instance"], files["sensor"])
    assert any("Assumed one GPU for each of 4 instances" in note for note in result.notes)
    assert rows(workspace, HOURS) == [{"jobs": 7, "held": 3, "busy": 1 + 1.6}]
    assert len(rows(workspace, "FROM jobs WHERE list_contains(assumed, 'gpus')")) == 4
    for label in ("job", "task", "group-tag"):
        assert workspace.ingest(files[label]).figures["jobs_new"] == 0
    assert rows(workspace) == rows(together[0])


def test_order_and_repeats_change_nothing(workspace, files, together):
    workspace.ingest(files["task"], files["instance"], files["job"])
    workspace.ingest(files["group-tag"], files["sensor"])
    assert rows(workspace) == rows(together[0])
    figures = workspace.ingest(files["instance"], files["sensor"]).figures
    assert (figures["jobs_new"], figures["jobs_updated"]) == (0, 0)


def test_blocks_and_slices_change_nothing(workspace, files, together, monkeypatch):
    monkeypatch.setattr(raw, "BLOCK_BYTES", 500)
    monkeypatch.setattr(reader, "SLICE_ROWS", 3)
    workspace.ingest(files["instance"], *(files[label] for label in SIDES))
    assert rows(workspace) == rows(together[0])


def test_a_table_without_instances_says_what_to_load(workspace, files):
    with pytest.raises(InputError, match="Load pai_instance_table with it, or first"):
        stage(workspace, files["sensor"])


def test_headers_in_any_order_and_a_spreadsheets_spelling(workspace, files, together, tmp_path):
    for table in PAI_TABLES:
        lines = [",".join(table.shapes).upper(), *ROWS[table.label]] * 2
        turned = (";".join(reversed(line.split(","))).replace(".", ",") for line in lines)
        (tmp_path / f"{table.label}.csv").write_text("My export\n\n" + "\n".join(turned))
    workspace.ingest(tmp_path, strict=True)
    assert rows(workspace) == rows(together[0])


def test_the_published_name_settles_rows_that_do_not_look_like_the_trace(workspace, tmp_path):
    (path := tmp_path / "pai_instance_table.csv").write_text("j,t,i,w,x,Failed,1,2,m\n")
    assert stage(workspace, path).values("job_name", "state") == [("j", "FAILED")]


def test_spelled_gaps_closing_delimiters_and_totals(workspace, tmp_path):
    lines = [instance("t", "i", "w", "Failed", "NaN", "NA") + ",", "Total,,,,,,1,2,,"]
    (path := tmp_path / "export.csv").write_text("\n".join(lines))
    staged = stage(workspace, path)
    assert (staged.values("started_at", "ended_at"), staged.rejects) == ([(None, None)], {})


def test_bad_rows_are_rejected(workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(raw, "BLOCK_BYTES", 300)
    lines = [
        ROWS["instance"][0],
        "",
        instance("t", "i", "w", "Happy", 1, 2),
        instance("t", "i", "w", "Failed", "soon", 2),
        instance("t", "i", "w", "Failed", 3, 2),
        ROWS["instance"][1][:40],
    ]
    (path := tmp_path / "instances.csv").write_text("\n".join(lines))
    staged = stage(workspace, path)
    assert len(staged.rows) == 1
    assert staged.rejects == {
        3: "status 'Happy' is not one of PAI's",
        4: "start_time 'soon' is not a plausible number",
        5: "it ends before it starts",
        6: "it has 4 fields where 9 are expected",
    }


@pytest.mark.parametrize("label", ["instance", "sensor", "task"])
def test_damage_ends_in_rows_or_a_refusal(together, files, tmp_path, label):
    content = files[label].read_bytes()
    assert fuzz(together[0], tmp_path / "table.csv", content, range(4), format="pai-2020")


def test_real_tables(workspace):
    workspace.ingest(trace("pai2020/all-tables"), strict=True)
    assert rows(workspace, HOURS) == [{"jobs": 997, "held": 320.93, "busy": 168.84}]


def test_real_instances_and_machines(workspace):
    workspace.ingest(trace("pai2020/instances"), strict=True)
    states = rows(workspace, "SELECT state, count(DISTINCT job_id) AS n FROM jobs GROUP BY 1")
    assert {row["state"]: row["n"] for row in states} == {
        "COMPLETED": 18_861, "RUNNING": 2_655, "FAILED": 2_539,
        "INTERRUPTED": 2_504, "PENDING": 1_047,
    }  # fmt: skip
    machines = rows(workspace, "SELECT count(*) AS n, sum(gpus) AS gpus FROM nodes")
    assert machines == [{"n": 1_897, "gpus": 6_742}]
