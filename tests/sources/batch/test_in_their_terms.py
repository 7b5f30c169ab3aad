"""A PBS or LSF user's ids, statuses and requests are understood as they mean them."""

import pytest

import nodewise
from support.records import job, load


@pytest.fixture(scope="module")
def site(new_workspace):
    made = new_workspace()
    failed = {"state": "FAILED", "partition_name": "cpu", "gpus": 0.0}
    jobs = [job(n, n, **failed, exit_code=code) for n, code in enumerate((-1, -24, 2), 1)]
    jobs += [job(f"12_{n}", n, partition_name="gpu") for n in (1, 2)]
    jobs += [job("ml/train-0", partition_name="cpu", gpus=0.0)]
    nodes = [
        {"node": "c", "gpus": 0.0, "cpus": 64.0, "partitions": ["cpu"]},
        {"node": "g", "gpus": 4.0, "cpus": 32.0, "gpu_model": "a100", "partitions": ["gpu"]},
    ]
    load(made, "p", jobs=jobs, nodes=nodes)
    return made


def test_a_task_is_found_by_its_id_in_brackets(site):
    for written, stored in (("12[2]", "12_2"), ("12[2].head", "12_2"), ("12[].head", "12")):
        assert site.job(written).figures == site.job(stored).figures


def test_a_pod_without_its_namespace_is_suggested(site):
    with pytest.raises(nodewise.NodewiseError, match="Did you mean 'ml/train-0'"):
        site.job("train-0")


def test_a_negative_status_is_not_blamed_on_the_program(site):
    causes = [site.job(n).figures["cause"] for n in "123"]
    assert causes == ["could not launch", "ended by the scheduler", "program error"]


@pytest.mark.parametrize(
    ("select", "said"),
    [
        ("1:ncpus=4:ngpus=8", "the largest offers 4 GPUs"),
        ("1:ngpus=1:gpu_type=h100", "a100"),
        ("4:ncpus=4:ngpus=1 -l place=scatter", "4 nodes"),
        ("4:ncpus=4:ngpus=1", ""),
    ],
)
def test_a_request_for_gpus_is_judged_on_the_nodes_that_have_them(site, select, said):
    from nodewise.analyses.requests.fit import fit
    from nodewise.analyses.requests.offer import offer_of
    from nodewise.sources.schedulers import SCHEDULERS

    request = SCHEDULERS["pbs"].read_script(f"#!/bin/sh\n#PBS -l select={select}\n")
    with site._reading(None) as (scope, _):
        found = fit(offer_of(scope, "p"), request)
    assert (found.partition, found.fits) == ("gpu", not said)
    assert said in found.reason


def test_idle_hours_cost_an_unknown_sum_where_no_gpu_is_measured(workspace):
    rows = [job(n) for n in range(10)] + [job(10, gpus=0.0, cpu_used_s=14_400.0)]
    load(workspace, jobs=rows)
    assert workspace.efficiency().figures["low_use_cost"] is None
