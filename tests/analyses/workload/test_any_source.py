import json

import pytest

from nodewise import Selection
from nodewise.render.charts import chart_spec
from support.records import at, job, load

COMMANDS = ["jobs", "queue", "failures", "advice", "backtest advice"]
SPARSE = {
    "empty": [],
    "ids": [{"job_id": "1"}],
    "states": [{"job_id": str(n), "state": "FAILED", "user_name": "ua"} for n in range(12)],
    "pending": [job(n, state="PENDING", started_at=None, ended_at=None) for n in range(12)],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SPARSE)
def test_every_command_answers_with_few_columns(workspace, run, name):
    if SPARSE[name]:
        load(workspace, jobs=SPARSE[name])
    for command in COMMANDS + ["job 1"] * bool(SPARSE[name]):
        answer = run(workspace, *command.split(), "-o", "json")
        assert answer.exit_code == 0, command
        assert json.loads(answer.stdout)["notes"]


@pytest.fixture(scope="module")
def mixed(new_workspace):
    workspace = new_workspace()
    for cluster in ("east", "west"):
        rows = [
            job(f"{cluster}{n}", 20 * n, 9, submitted_at=at(20 * n - 1), user_name=f"u{n % 2}",
                account=None if n % 3 else "lab", nodes=["n1", "n2"], time_limit_s=200_000.0,
                gpus=3.0, gpu_model="a100+v100", gpus_by_model="a100=1,v100=2",
                state="COMPLETED" if n % 5 else "FAILED")
            for n in range(60)
        ]  # fmt: skip
        load(workspace, cluster, jobs=rows)
    return workspace


# The breakdowns that split a job among groups.
@pytest.mark.slow
@pytest.mark.parametrize("by", ["node", "gpu-model", "month"])
@pytest.mark.parametrize(
    ("method", "amount"),
    [
        ("failures", "failed_gpu_hours"),
        ("advice", "saved_reserved_hours"),
        ("backtest_advice", "saved_reserved_hours"),
    ],
)
def test_a_breakdown_sums_to_its_total(mixed, method, amount, by):
    result = getattr(mixed, method)(Selection(since=at(103), until=at(1104)), by=by)
    assert next(iter(result.tables)) == "breakdown"
    assert result.figures[amount] > 0
    assert sum(row[amount] for row in result.table().rows) == pytest.approx(result.figures[amount])


@pytest.mark.parametrize("method", ["queue", "failures", "advice", "backtest_advice"])
def test_every_chart_has_data(mixed, method):
    result = getattr(mixed, method)(by="month")
    assert result.charts
    for chart in result.charts:
        assert any(point["y"] is not None for point in chart_spec(result, chart)["data"]["values"])


@pytest.mark.parametrize("command", COMMANDS)
def test_an_empty_selection_says_so(mixed, run, command):
    assert "No jobs match" in run(mixed, *command.split(), "--until", "1999-01-01").stdout
