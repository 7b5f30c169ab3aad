import pytest


@pytest.mark.parametrize(
    ("header", "row", "expected"),
    [
        ("job_id,node,gpu,observed_at,gpu_util", "1,g1,0", "gpu-samples"),
        ("job_id,nodes,gpus,observed_at,gpu_util", "1,g1,2", "jobs"),
    ],
)
def test_readings_of_a_gpu_are_told_from_figures_of_a_job(
    workspace, tmp_path, header, row, expected
):
    file = tmp_path / "table.csv"
    file.write_text(f"{header}\n{row},2025-03-03T00:00:00Z,0.5\n{row},2025-03-03T00:01:00Z,0.7\n")
    assert workspace.ingest(file).table().rows[0]["format"] == expected
