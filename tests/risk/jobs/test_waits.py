"""The expected wait is the median of the latest like jobs'."""

import pytest

from nodewise import Selection
from support.records import at, job


def waited(number, hours, **columns):
    submitted = {"submitted_at": at(number), "partition_name": "gpu"}
    return job(number, number + hours, **submitted | columns)


@pytest.fixture(scope="module")
def queue(loaded):
    """One job in three is large and waits 5 hours. The small ones wait 6 minutes."""
    return loaded(jobs=[waited(n, 0.1) if n % 3 else waited(n, 5, gpus=8.0) for n in range(150)])


@pytest.mark.parametrize(("gpus", "wait_s"), [(1, 360), (8, 18000), (2, 360)])
def test_jobs_of_its_shape_answer_or_else_its_partitions(queue, gpus, wait_s):
    assert queue.predict(options=f"-G {gpus}", user="ua").figures["expected_wait_s"] == wait_s


def test_it_is_backtested_beside_the_partitions_median(queue):
    result = queue.backtest_jobs()
    assert (result.figures["wait_jobs"], result.figures["wait_close_share"]) == (45, 1)
    assert result.figures["baseline_wait_close_share"] == pytest.approx(2 / 3)
    assert "expected wait" in result.summary[-1]


def test_a_wait_counts_only_once_its_job_has_started(loaded):
    workspace = loaded(jobs=[waited(n, 0.1 if n < 70 else 100) for n in range(100)])
    assert workspace.backtest_jobs().figures["wait_close_share"] == 0
    assert workspace.predict(Selection(until=at(99)), user="ua").figures["expected_wait_s"] == 360


def test_old_or_unrecorded_waits_say_nothing(loaded):
    old = [*(waited(n, 1) for n in range(9)), waited(2000, 1)]
    for jobs in (old, [job(n, n) for n in range(9)]):
        assert loaded(jobs=jobs).predict(user="ua").figures["expected_wait_s"] is None
