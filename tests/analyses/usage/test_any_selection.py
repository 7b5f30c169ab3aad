"""Every analysis answers on any selection and breakdown, and on thin data."""

import json

import pytest

from nodewise import Selection
from nodewise.render.charts import chart_spec
from support.records import job

GIB = 2**30
# For each analysis, amounts that a breakdown must sum to.
TOTALS = {
    "waste": ("wasted_cost", "energy_kwh"),
    "vram": ("vram_gib_hours", "allocated_vram_score", "fitting_gpu_hours"),
    "hoarding": ("stranded_gpu_hours", "stranded_cost"),
    "efficiency": ("gpu_hours", "low_use_cost"),
}


@pytest.fixture(scope="module")
def two_clusters(loaded):
    size = {"gpus": 4.0, "cpus": 16.0, "mem_bytes": 64 * GIB}
    used = {"gpu_util": 0.1, "gpu_mem_peak_bytes": GIB, "energy_j": 1e7, "cpus": 28.0}
    return loaded(
        "[efficiency]\nmin_jobs = 1",
        nodes=[
            {"cluster": cluster, "node": name, "gpu_model": model, **size}
            for cluster in "xy"
            for name, model in (("n1", "h100"), ("n2", "t4"))
        ],
        jobs=[
            job(1, -60, 30, cluster="x", nodes=["n1", "n2"], gpus=3.0, gpu_model="h100+t4",
                gpus_by_model="h100=1,t4=2", **used),
            job(1, 0, 5, cluster="y", nodes=["n1"], user_name=None, account="g1", **used),
            job(2, cluster="y", state="PENDING", started_at=None, ended_at=None),
        ],
    )  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize("by", ["node", "gpu-model", "month"])
@pytest.mark.parametrize("analysis", TOTALS)
def test_a_breakdown_sums_to_the_total_and_its_charts_have_their_columns(
    two_clusters, analysis, by
):
    result = getattr(two_clusters, analysis)(Selection(since="2025-02-28T18:00"), by=by)
    for amount in TOTALS[analysis]:
        assert result.figures[amount]
        total = sum(row[amount] or 0 for row in result.table().rows)
        assert total == pytest.approx(result.figures[amount])
    assert result.charts
    for chart in result.charts:
        value = chart.x if chart.kind == "bar" else chart.y
        named = {chart.x, chart.y, chart.color, *chart.series} - {None, chart.series and value}
        assert named <= set(result.table(chart.table).columns)
        assert chart_spec(result, chart)["data"]["values"]


@pytest.fixture(scope="module")
def thin(loaded):
    return {
        "ids only": loaded(jobs=[{"job_id": "1"}]),
        "no times": loaded(jobs=[{"job_id": "1", "elapsed_s": 3600.0, "gpus": 1.0}]),
        "nodes only": loaded(nodes=[{"node": "n1", "gpus": 4.0}]),
    }


@pytest.mark.slow
@pytest.mark.parametrize("analysis", TOTALS)
def test_thin_data_is_answered_without_inventing_use(thin, workspace, run, analysis):
    for site in (workspace, *thin.values()):
        shown = run(site, analysis, "-o", "json")
        assert shown.exit_code == 0
        figures = json.loads(shown.stdout)["figures"]
        unknown = ("gpu_efficiency", "used_vram_gib", "stranded_gpu_hours", "idle_gpu_hours")
        assert not any(figures.get(name) for name in unknown)
    assert "No record has" in run(thin["no times"], analysis, "--user", "nobody").stderr
