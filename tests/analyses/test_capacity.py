"""`capacity` names the cause that a cluster was built with, and says when it cannot tell."""

from dataclasses import replace

import pytest

import nodewise
from nodewise.query import summaries
from support.crowding import PLANS, Plan, build
from support.records import GIB, at, job, load
from support.summaries import assert_alike, from_rows

HOURS = 200


def _kinds(answer, table="kinds"):
    return {row["kind"]: row for row in answer.table(table).rows}


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(
    ("built", "advice"),
    [
        ("room", "Buy nothing: waits for GPUs are no problem."),
        ("too few", "more h100 GPUs, whose hours would cost $"),
        ("limits", "Buy nothing yet: raise MaxTRESPU gres/gpu=8 of QOS h100."),
        ("scattered", "Buy nothing yet: pack the small jobs on h100 GPUs onto fewer nodes."),
        ("stranded", "Buy nothing yet: cut the requests for cores or RAM that strand h100 GPUs."),
        ("out of service", "Buy nothing yet: get h100 GPUs back in service sooner."),
    ],
)
def test_the_cause_is_the_one_that_was_built(workspace, built, advice, seed):
    plan, cause = PLANS[built]
    answer = build(workspace, plan, seed).capacity()
    causes = {kind: row["cause"] for kind, row in _kinds(answer).items()}
    assert causes == {"h100": cause, "l40s": "none"}
    assert advice in answer.summary[0]
    assert (answer.figures["to_buy_gpus"] > 0) == (cause == "too few")
    assert answer.figures["unfairly_waiting_users"] == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("built", "lacking", "cause", "words"),
    [
        ("limits", {"limits": False}, "limits", "lift the limit, reservation or partition"),
        ("out of service", {"events": False}, None, "sacctmgr -P show event"),
        ("room", {"without": ["eligible_at"]}, None, "when each job became eligible"),
        ("too few", {"without": ["nodes"]}, None, "load sacct's NodeList"),
    ],
)
def test_with_less_data_it_says_less(workspace, built, lacking, cause, words):
    answer = build(workspace, PLANS[built][0], 0, **lacking).capacity()
    assert answer.figures["cause"] == cause
    assert words in answer.summary[0]


@pytest.mark.slow
def test_a_user_who_goes_last_is_named_and_those_with_large_jobs_are_not(workspace):
    answer = build(workspace, replace(Plan(), load=0.95, slighted="user04"), 0).capacity()
    assert [row["user_name"] for row in answer.table("unfair_waits").rows] == ["user04"]


def _node(name, model="a100", gib=80, **columns):
    node = {"node": name, "gpu_model": model, "gpus": 4.0, "gpu_mem_bytes": gib * GIB}
    return node | {"cpus": 32.0, "partitions": [name], "first_seen_at": at(0), **columns}


def _full(wait=5, gpus=4, **columns):
    """Jobs of two hours that keep one node full, each of which waited."""
    return [
        job(f"{start + 1}0{n}", start, 2, submitted_at=at(start - wait),
            eligible_at=at(start - wait), nodes=["big"], partition_name="big", **columns)
        for start in range(0, HOURS, 2)
        for n in range(gpus)
    ]  # fmt: skip


def _ask(workspace, jobs, *others, **selection):
    load(workspace, jobs=jobs, nodes=[_node("big"), *others])
    return workspace.capacity(since=at(0), until=at(HOURS - 20), **selection)


def test_a_full_pool_is_bought_for_in_whole_nodes(workspace):
    answer = _ask(workspace, _full(), gpu_price=2)
    row = _kinds(answer)["a100"]
    assert (row["owned_gpus"], row["mean_demand_gpus"], row["long_wait_share"]) == (4, 4, 1)
    # Waits count after their first ten minutes, also for jobs that start after the window.
    assert row["mean_waiting_gpus"] == pytest.approx(4 * (5 - 1 / 6) / 2, rel=0.02)
    assert answer.figures["lacking_gpus"] == 1
    assert answer.summary[0] == "Buy 4 more a100 GPUs, whose hours would cost $70,080 a year."
    assert "Most GPU use is unmeasured, so less waste may free more." in answer.notes
    assert answer.figures["mig_gpu_hours"] is answer.figures["down_gpu_hours"] is None


def test_more_gpus_cost_the_rate_that_is_in_force(new_workspace):
    rates = ("since = 2025-03-05\ngpu_hour = 3", "partition = 'big'\nfactor = 2")
    answer = _ask(new_workspace("".join(f"[[prices.rates]]\n{it}\n" for it in rates)), _full())
    assert answer.figures["lacking_yearly_cost"] == 4 * 6 * 8760


@pytest.mark.parametrize(
    ("use", "vram_gib", "key", "freed", "advice"),
    [
        (0.0, 70, "less_waste_frees_gpus", 2, "halve the waste on a100 (80 GiB) GPUs"),
        (0.9, 20, "moving_frees_gpus", 4, "that fit smaller GPUs"),
        (0.25, 12, "mig_frees_gpus", 4 * 2 / 3, "that fit smaller GPUs"),
        (0.4, 30, "mig_frees_gpus", 2, "that fit smaller GPUs"),
        (0.9, 12, "mig_frees_gpus", 0, "that fit smaller GPUs"),
        (0.9, 70, "moving_frees_gpus", 0, "Buy 4 more a100 (80 GiB) GPUs"),
    ],
)
def test_what_frees_enough_comes_before_buying(workspace, use, vram_gib, key, freed, advice):
    jobs = _full(gpu_util=use, gpu_mem_peak_bytes=vram_gib * GIB)
    answer = _ask(workspace, jobs, _node("small", gib=40))
    assert _kinds(answer, "alternatives")["a100 (80 GiB)"][key] == pytest.approx(freed)
    assert advice in answer.summary[0]
    assert _kinds(answer)["a100 (40 GiB)"]["cause"] == "none"


def test_mig_slices_come_before_buying(workspace):
    answer = _ask(workspace, _full(gpu_util=0.4, gpu_mem_peak_bytes=30 * GIB))
    assert answer.summary[0] == "Buy nothing yet: give the small jobs on a100 GPUs MIG slices."
    assert "Of the GPU-hours, 100% would fit a MIG slice." in answer.summary
    assert answer.figures["mig_gpu_hours"] == answer.figures["gpu_hours"] == 4 * (HOURS - 20)


def test_held_jobs_and_requests_that_fit_no_node_are_not_demand(workspace):
    waiting = {"state": "PENDING", "started_at": None, "ended_at": None, "gpus": None}
    waiting |= {"gpus_requested": 2.0, "partition_name": "big", "observed_at": at(HOURS)}
    stuck = [job(1, **waiting), job(2, **waiting | {"eligible_at": at(0), "cpus": 99.0})]
    held = [run | {"submitted_at": run["started_at"].replace(day=1)} for run in _full(0, gpus=1)]
    assert _ask(workspace, held + stuck).figures["cause"] == "none"


def test_a_site_without_gpus_is_counted_in_cores(workspace):
    jobs = [run | {"gpus": 0.0, "cpus": 8.0} for run in _full()]
    load(workspace, jobs=jobs, nodes=[{"node": "big", "gpus": 0.0, "cpus": 32.0}])
    answer = workspace.capacity()
    assert answer.summary[0].startswith("Buy 32 more cores,")
    assert answer.figures["capacity_core_hours"] == workspace.waste().figures["capacity_core_hours"]


@pytest.mark.parametrize(
    ("jobs", "words"),
    [(_full(), "scontrol show node"), ([job(1), job(2, 5)], "hold no waits")],
)
def test_without_nodes_or_waits_nothing_is_zero(workspace, jobs, words):
    load(workspace, jobs=jobs)
    answer = workspace.capacity()
    assert answer.summary[0].startswith("nodewise cannot tell what to buy")
    assert words in answer.summary[0]
    keys = ("cause", "to_buy_gpus", "owned_gpus", "allocated_share", "unfairly_waiting_users")
    assert {answer.figures[key] for key in keys} == {None}


def test_a_few_hours_do_not_tell_what_to_buy(workspace):
    load(workspace, jobs=_full(), nodes=[_node("big")])
    assert "a day or more" in workspace.capacity(since="3h").summary[0]


def test_one_users_jobs_have_no_capacity(workspace):
    assert "Drop --user" in _ask(workspace, _full(), user="ua").summary[0]


@pytest.mark.slow
def test_summaries_and_waste_give_the_same_figures(workspace, monkeypatch):
    build(workspace, PLANS["limits"][0], 0)
    monkeypatch.setattr(summaries, "MOST_UNSUMMARISED", 0)
    for chosen in ({}, {"since": "20d", "until": "6d", "partition": "h100"}):
        answer = nodewise.open(workspace.path).capacity(**chosen)
        assert_alike(answer, from_rows(workspace, lambda it, chosen=chosen: it.capacity(**chosen)))
        waste = workspace.waste(**chosen).figures
        shared = {key: waste[key] for key in waste.keys() & answer.figures.keys()}
        assert {"capacity_gpu_hours", "allocated_gpu_hours", "wasted_gpu_hours"} <= shared.keys()
        assert {key: answer.figures[key] for key in shared} == pytest.approx(shared)
    assert list(workspace.path.glob("cache/summary-demand-every-*"))
