from datetime import UTC, datetime

import pytest

from nodewise.domain.errors import InputError
from support.records import job, load

HEADER = (
    "timestamp, name, utilization.gpu [%], utilization.memory [%], memory.used [MiB], "
    "memory.total [MiB], power.draw [W], temperature.gpu"
)


def one(workspace, query):
    (row,) = workspace.sql(query).rows
    return row


def test_a_log_with_units_errors_and_no_index(workspace, tmp_path):
    load(workspace, jobs=[job(1, hours=1 / 6, nodes=["gpu01"], gpus=2.0), job(2, nodes=["gpu0"])])
    lines = [HEADER]
    for minute in range(10):
        stamp = f"2025/03/03 00:{minute:02}:00.00"
        lines += [
            f"{stamp}0, NVIDIA A40, 90 %, 5 %, 1024 MiB, 46068 MiB, 250.50 W, {60 + minute}",
            f"{stamp}4, NVIDIA A40, 10 %, 5 %, 3072 MiB, 46068 MiB, [N/A], 40",
            *([HEADER, "Unable to determine the device handle"] if minute == 4 else []),
        ]
    path = tmp_path / "nvidia-smi_gpu01_2025-03-03.log"
    path.write_text("\n".join(lines))
    result = workspace.ingest(path)
    assert (result.table().rows[0]["format"], result.figures["rejected_rows"]) == ("nvidia-smi", 1)
    query = "SELECT gpu_util, gpu_mem_peak_bytes, gpu_energy_j FROM jobs WHERE job_id = '1'"
    assert list(one(workspace, query).values()) == pytest.approx([0.5, 2**32, 150300], rel=1e-4)
    assert one(workspace, "SELECT max(gpu_temp_peak_c) AS c FROM node_usage") == {"c": 69}
    hardware = one(workspace, "SELECT node, gpu_model, gpu_mem_bytes FROM nodes")
    assert list(hardware.values()) == ["gpu01", "a40", 48 * 2**30]


def test_a_headerless_log_through_the_night_that_clocks_go_back(workspace, tmp_path):
    lines = [
        f"2025/10/26 02:{minute:02}:00.000, 0, {util}"
        for util in (100, 0)
        for minute in range(0, 60, 5)
    ]
    (tmp_path / "n7.csv").write_text("\n".join(lines))
    columns = ["timestamp", "index", "utilization.gpu"]
    result = workspace.ingest(tmp_path / "n7.csv", columns=columns, timezone="Europe/Berlin")
    assert "taken to be n7" in " ".join(result.notes)
    query = "SELECT sum(covered_s) AS s, max(busy_until) AS busy FROM node_usage WHERE node = 'n7'"
    assert one(workspace, query) == {"s": 7200, "busy": datetime(2025, 10, 26, 1, tzinfo=UTC)}


def test_a_log_without_times_is_refused(workspace, tmp_path):
    (tmp_path / "n7.csv").write_text("index, utilization.gpu [%]\n0, 5 %\n")
    with pytest.raises(InputError, match="Add timestamp"):
        workspace.ingest(tmp_path / "n7.csv")
