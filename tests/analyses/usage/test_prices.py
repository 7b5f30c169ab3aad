"""Prices by place and date, billing units, refunds, energy, and the headline."""

from itertools import permutations

import pytest

import nodewise
from nodewise.domain.selection import BREAKDOWNS
from nodewise.query import summaries
from nodewise.query.scope import group_columns
from support.records import at, job, load
from support.sacct import parsable

# The jobs' clock starts on 2025-03-03.
RATES = """
[site]
timezone = "UTC"
[prices]
gpu_hour = 2
core_hour = 0.5
gpu_models = { h100 = 4 }
[[prices.rates]]
partition = "debug"
gpu_hour = 0
[[prices.rates]]
since = 2025-04-01
gpu_hour = 5
[[prices.rates]]
since = "2025-03-04"
gpu_hour = 3
gpu_models = { h100 = 6 }
[[prices.rates]]
qos = ["low", "scavenge"]
factor = 0.5
"""
MIX = {"gpus": 4.0, "gpu_model": "a100+h100", "gpus_by_model": "a100=3,h100=1"}
COSTS = [
    (job(1), 2),
    (job(2, gpu_model="h100"), 4),
    (job(3, 22, 5), 2 * 2 + 3 * 3),
    (job(4, 30, partition_name="debug", gpu_model="h100"), 0),
    (job(5, 30, qos="low", nodes=["c"]), 3),
    (job(6, 30, gpus=0.0, qos="scavenge"), 4 * 0.25),
    (job(7, 30, nodes=["a", "b"], account="x", **MIX), 3 * 3 + 6),
    (job(8, 29 * 24 - 1, 2, state="NODE_FAIL", nodes=["a"], user_name="ub"), 3 + 5),
]


@pytest.fixture(scope="module")
def priced(new_workspace):
    made = new_workspace(RATES)
    node = {"node": "c", "gpus": 4.0, "cpus": 8.0, "gpu_model": "h100"}
    load(made, jobs=[row for row, _ in COSTS], nodes=[node])
    return made


def test_each_job_has_the_price_of_its_place_and_time(priced):
    costs = {row["job_id"]: row["cost"] for row in priced.jobs().table().rows}
    assert costs == pytest.approx({row["job_id"]: cost for row, cost in COSTS})
    assert priced.waste(month="2025-04").figures["cost"] == pytest.approx(5)
    assert not [note for note in priced.waste().notes if "Costs assume" in note]


@pytest.mark.parametrize("summarised", [False, True])
def test_any_two_keys_sum_to_the_total(priced, monkeypatch, summarised):
    from nodewise.marts.ledger import JOB_HOURS

    monkeypatch.setattr(summaries, "MOST_UNSUMMARISED", 0 if summarised else 10**6)
    with nodewise.open(priced.path)._reading(None) as (scope, _):
        for keys in permutations(BREAKDOWNS, 2):
            rows = JOB_HOURS.summarise(scope, ["cost"], by := ",".join(keys))
            assert list(rows[0]) == [*group_columns(by), "cost"]
            assert sum(row["cost"] for row in rows) == pytest.approx(sum(c for _, c in COSTS)), by


def test_two_keys_divide_a_job_by_both(priced):
    rows = priced.waste(by=["node", "month"]).table("breakdown").rows
    found = {(row["node"], row["month"]): row["cost"] for row in rows if row["node"] in ("a", "b")}
    assert found == pytest.approx(
        {("a", "2025-03"): 10.5, ("b", "2025-03"): 7.5, ("a", "2025-04"): 5}
    )


@pytest.mark.parametrize(
    "question", ["waste", "failures", "queue", "advice", "efficiency", "vram", "hoarding"]
)
def test_each_breakdown_shows_both_keys(priced, question):
    table = getattr(priced, question)(by="qos,month").table("breakdown")
    assert table.shown[:2] == ("qos", "month")
    assert ("low", "2025-03") in {(row["qos"], row["month"]) for row in table.rows}


def test_three_keys_are_refused(priced):
    with pytest.raises(nodewise.NodewiseError, match="one key or two"):
        priced.waste(by="user,qos,month")


def test_a_changed_rate_changes_a_summarised_answer(new_workspace, monkeypatch):
    monkeypatch.setattr(summaries, "MOST_UNSUMMARISED", 0)
    made = new_workspace("[[prices.rates]]\nqos = 'low'\ngpu_hour = 1")
    load(made, jobs=[job(1, qos="low")])
    assert made.waste().figures["cost"] == 1
    (made.path / "nodewise.toml").write_text("[[prices.rates]]\nqos = 'low'\ngpu_hour = 7")
    assert nodewise.open(made.path).waste().figures["cost"] == 7


def test_a_rate_for_a_name_that_no_job_has_is_pointed_out(priced, new_workspace):
    made = new_workspace("[[prices.rates]]\npartition = 'gpuu'\ngpu_models = { h10O = 2 }")
    load(made, jobs=[job(1, partition_name="gpu", gpu_model="h100")])
    result = made.waste()
    assert "names h10O, which no loaded GPU is. It lacks h100" in " ".join(result.summary)
    assert "names the partition gpuu, which no job has" in " ".join(result.summary)
    assert "Costs assume $2.50" in " ".join(result.notes)


@pytest.mark.parametrize(
    ("rate", "message"),
    [
        ("partition = 'a'", "give it gpu_hour"),
        (
            "partiton = 'a'\nfactor = 1",
            r"rates\[1\].partiton is not a setting. Did you mean 'partition'",
        ),
        ("since = 2025-02-01\nuntil = 2025-01-01\nfactor = 1", "since must be earlier"),
    ],
)
def test_a_wrong_rate_is_refused(new_workspace, rate, message):
    with pytest.raises(nodewise.NodewiseError, match=message):
        new_workspace(f"[[prices.rates]]\n{rate}").waste()


def test_billing_units_take_the_place_of_the_prices(new_workspace, tmp_path):
    made = new_workspace("[prices]\nbilling_hour = 0.1")
    times = {"Submit": "2025-03-01T00:00:00", "Start": "2025-03-01T00:00:00"}
    times |= {"End": "2025-03-01T02:00:00", "State": "COMPLETED"}
    held = ["billing=30,cpu=4,gres/gpu=2", "billing=8,cpu=8", "cpu=4,gres/gpu=1"]
    dump = tmp_path / "jobs.txt"
    dump.write_text(
        parsable([{"JobID": n, **times, "AllocTRES": it} for n, it in enumerate(held, 1)])
    )
    made.ingest(dump)
    costs = {row["job_id"]: row["cost"] for row in made.jobs().table().rows}
    assert costs == pytest.approx({"1": 6, "2": 1.6, "3": 0})
    assert made.waste().figures["cost"] == pytest.approx(7.6)


def test_time_lost_to_a_node_is_refunded_and_held_against_nobody(workspace):
    ends = {"NODE_FAIL": None, "BOOT_FAIL": None, "FAILED": "node_fault"}
    unlucky = [
        job(f"{n}{state}", 0, 10, user_name="unlucky", state=state, log_cause=cause, gpu_util=0.0)
        for n in range(5)
        for state, cause in ends.items()
    ]
    careless = [job(n, user_name="careless", state="FAILED", gpu_util=0.0) for n in range(10)]
    load(workspace, jobs=[*unlucky, *careless])
    figures = workspace.waste().figures
    assert [figures[f"{it}cost"] for it in ("", "refunded_", "charged_")] == [400, 375, 25]
    for question in ("waste", "failures", "efficiency"):
        assert getattr(workspace, question)().table("breakdown").rows[0]["user_name"] == "careless"
        rows = getattr(workspace, question)(by="cluster,user").table("breakdown").rows
        assert rows[0]["user_name"] == "careless"
    assert "unlucky" not in " ".join(workspace.overview().summary)


def test_trying_again_after_a_nodes_fault_is_no_retry_loop(workspace):
    ends = {"careless": ("FAILED", None), "a": ("FAILED", "node_fault"), "b": ("NODE_FAIL", None)}
    tries = [
        job(f"{n}{user}", n, 0.5, user_name=user, job_name="x", state=state, log_cause=cause)
        for user, (state, cause) in ends.items()
        for n in range(9)
    ]
    load(workspace, jobs=tries)
    loops = workspace.failures().table("retry_loops").rows
    assert [loop["user_name"] for loop in loops] == ["careless"]


def test_energy_has_a_cost_and_carbon_only_from_the_sites_own_figures(new_workspace):
    rows = [job(1, gpu_energy_j=3.6e6, state="FAILED"), job(2, gpu_energy_j=7.2e6)]
    keys = ("energy_cost", "wasted_energy_cost", "carbon_kg", "wasted_carbon_kg")
    for toml, expected in (
        ("", [None] * 4),
        ("[energy]\nkwh_price = 0.2\ncarbon_g_per_kwh = 400\npue = 1.5", [0.9, 0.3, 1.8, 0.6]),
    ):
        load(made := new_workspace(toml), jobs=rows)
        assert [made.waste().figures[key] for key in keys] == pytest.approx(expected)


def _stages(result, column):
    return {row["stage"]: row[column] for row in result.table("headline").rows}


@pytest.mark.parametrize("question", ["waste", "overview"])
def test_the_headline_goes_from_owned_to_busy(workspace, question):
    load(
        workspace,
        nodes=[{"node": "g", "gpus": 4.0, "cpus": 8.0}],
        node_events=[{"node": "g", "started_at": at(5), "ended_at": at(6), "category": "DOWN"}],
        jobs=[job(1, 0, 5, nodes=["g"], gpus=2.0, gpu_util=0.6), job(2, 6, 4, nodes=["g"])],
    )
    result = getattr(workspace, question)()
    hours = {"owned": 40, "down": 4, "available": 36, "unallocated": 22, "allocated": 14,
             "idle": 4, "unmeasured": 4, "busy": 6}  # fmt: skip
    assert _stages(result, "gpu_hours") == pytest.approx(hours)
    assert _stages(result, "gpu_cost") == pytest.approx({k: 2.5 * v for k, v in hours.items()})
    assert "at least 15% were busy" in " ".join(result.summary)


def test_a_site_without_gpus_gets_the_headline_in_cores(workspace):
    rows = [job(1, 0, 10, nodes=["c"], gpus=0.0, cpu_used_s=36_000.0)]
    load(workspace, nodes=[{"node": "c", "gpus": 0.0, "cpus": 8.0}], jobs=rows)
    stages = _stages(workspace.overview(), "core_hours")
    assert [stages[it] for it in ("owned", "available", "allocated", "busy")] == [80, None, 40, 10]
    assert _stages(workspace.overview(), "core_cost")["owned"] == pytest.approx(80 * 0.03)


def test_without_an_inventory_or_telemetry_the_headline_is_unknown_and_not_zero(workspace):
    load(workspace, jobs=[job(1)])
    stages = _stages(workspace.waste(), "gpu_hours")
    assert [stages[it] for it in ("owned", "allocated", "idle", "busy")] == [None, 1, None, None]
