from datetime import timedelta

import numpy as np
import pytest

from nodewise import Selection
from support.records import at, job, load

FAILS = {"state": "FAILED", "exit_code": 1, "hours": 0.1}


@pytest.fixture(scope="module")
def study(simulated):
    return simulated.failures()


def test_the_planted_loops_lead(study, simulation):
    planted = simulation.truth.retry_loops
    found = {
        (r["user_name"], r["job_name"]): r for r in study.table("retry_loops").rows[: len(planted)]
    }
    assert found.keys() == {(loop.user, loop.job_name) for loop in planted}
    for loop in planted:
        assert found[loop.user, loop.job_name]["first_job_id"] in loop.job_ids


def test_exactly_the_planted_bursts_are_found(study, simulation):
    slack = timedelta(minutes=75)
    # The last is a node that died under three users' jobs, in a quiet hour.
    *bursts, last = study.table("bursts").rows
    assert last["cause"] == "node failure"
    assert simulation.truth.ended_at - last["started_at"] < timedelta(days=2)
    for found, planted in zip(bursts, simulation.truth.failure_bursts, strict=True):
        assert abs(found["started_at"] - planted.started_at) < slack
        assert abs(found["ended_at"] - planted.ended_at) < slack


def test_the_time_between_two_planted_bursts_has_none(simulated, simulation):
    first, second = simulation.truth.failure_bursts[:2]
    calm = Selection(since=first.ended_at + timedelta(hours=1), until=second.started_at)
    assert simulated.failures(calm).figures["bursts"] == 0


def test_a_loop_and_its_healthy_twins(workspace):
    def tries(user, start=lambda n: n / 4, job_id="{user}{n}", **changes):
        return [
            job(job_id.format(user=user, n=n), start(n), user_name=user, job_name="train",
                **FAILS | {key: value(n) for key, value in changes.items()})
            for n in range(12)
        ]  # fmt: skip

    rows = [
        *tries("loops"),
        job("fixed", 4, user_name="loops", job_name="train"),
        *tries("sweeps", start=lambda n: n / 3600),
        *tries("array", job_id="77_{n}"),
        *tries("daily", start=lambda n: 24 * n),
        *tries("debugs", exit_code=lambda n: 1 + n // 4),
        *tries("succeeds", state=lambda n: "COMPLETED" if n == 6 else "FAILED"),
        *tries("checkpoints", state=lambda n: "TIMEOUT"),
    ]
    load(workspace, jobs=rows)
    (loop,) = workspace.failures().table("retry_loops").rows
    assert (loop["user_name"], loop["tries"], loop["completed_since"]) == ("loops", 12, True)
    assert loop["gpu_hours"] == pytest.approx(1.2)


def test_a_burst_and_its_healthy_twins(workspace):
    rng = np.random.default_rng(0)
    rows = [
        job(n, float(rng.uniform(0, 500)), 0.1, user_name=f"u{rng.integers(30)}",
            state="FAILED" if rng.random() < 0.1 else "COMPLETED")
        for n in range(5000)
    ]  # fmt: skip
    rows += [job(f"all{n}", 100.2, user_name=f"u{n}", **FAILS) for n in range(20)]
    rows += [job(f"one{n}", 200.2, user_name="u1", **FAILS) for n in range(500)]
    # A class whose members always fail, in each of its sessions.
    rows += [
        job(f"class{n}-{day}", 24 * day + 12.2, user_name=f"student{n}", **FAILS)
        for n in range(8)
        for day in range(20)
    ]
    load(workspace, jobs=rows)
    (burst,) = workspace.failures().table("bursts").rows
    assert burst["started_at"] <= at(100.3) <= burst["ended_at"]
    assert burst["users"] >= 20 > 4 * burst["expected_users"]
    assert "points at the system" in " ".join(workspace.job("all3").summary)


def test_bursts_that_begin_together_on_two_clusters_are_each_whole(workspace):
    rng = np.random.default_rng(0)
    rows = []
    for cluster, hours in (("a", 4), ("b", 1)):
        rows += [
            job(n, float(rng.uniform(0, 500)), 0.1, cluster=cluster, user_name=f"u{n % 30}")
            for n in range(3000)
        ]
        rows += [
            job(f"f{n}-{hour}", 100.2 + hour, cluster=cluster, user_name=f"u{n}", **FAILS)
            for n in range(20)
            for hour in range(hours)
        ]
    load(workspace, jobs=rows)
    found = workspace.failures().table("bursts").rows
    assert {row["cluster"]: row["failed_jobs"] for row in found} == {"a": 80, "b": 20}
