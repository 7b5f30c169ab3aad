"""What a large site skips or remembers must not change an answer."""

import pytest
from scipy.stats import binom

import nodewise
from nodewise import Selection
from nodewise.analyses.failures.rates import binomial_tail
from support.records import job, load


@pytest.mark.slow
@pytest.mark.parametrize("sort", [None, "gpus", "gpus:asc", "user_name:asc", "submitted_at"])
@pytest.mark.parametrize("most_named", [0, 500])
def test_a_page_of_jobs_is_that_part_of_the_whole_list(workspace, monkeypatch, sort, most_named):
    monkeypatch.setattr("nodewise.analyses.jobs._MOST_TIMES_NAMED", most_named)
    rows = [job(n, n // 2, gpus=n % 3 or None, user_name=f"u{n % 4}") for n in range(12)]
    load(workspace, jobs=[*rows, job(99, 4, submitted_at=None)])
    whole = workspace.jobs(sort=sort, limit=None).table().rows
    for offset in (0, 3, 9):
        page = workspace.jobs(sort=sort, limit=3, offset=offset).table().rows
        assert page == whole[offset : offset + 3]


def test_a_users_advice_is_the_same_once_the_sites_is_known(workspace):
    load(
        workspace,
        jobs=[
            job(f"{user}{n}", 5 * n, user_name=user, job_name="fit", time_limit_s=86400)
            for user in "ab"
            for n in range(15)
        ],
    )
    alone = nodewise.open(workspace.path).advice(Selection(user="b")).table("advice").rows
    workspace.advice()
    assert [row["user_name"] for row in alone] == ["b"]
    assert workspace.advice(Selection(user="b")).table("advice").rows == alone


def _fits(first, count, **columns):
    given = {"job_name": "fit", "time_limit_s": 86400} | columns
    return [job(n, 2 * n, **given) for n in range(first, first + count)]


def _margin(workspace):
    return nodewise.open(workspace.path).advice().figures["time_margin"]


@pytest.mark.slow
@pytest.mark.parametrize("most_unsummarised", [0, 10**6])
def test_saved_margins_serve_later_commands_until_earlier_days_change(
    workspace, monkeypatch, most_unsummarised
):
    monkeypatch.setattr("nodewise.query.summaries.MOST_UNSUMMARISED", most_unsummarised)
    load(workspace, jobs=_fits(0, 305))
    assert _margin(workspace) == 1.25
    load(workspace, jobs=_fits(305, 1))
    with monkeypatch.context() as patch:
        patch.delattr("nodewise.analyses.advice.margins.Calibration")
        assert _margin(workspace) == 1.25
    # Late records of those days: kinds whose eleventh run took far longer than their first ten.
    late = [
        job(f"{kind}-{n}", 30 * n, job_name=f"k{kind}", time_limit_s=86400, hours=1 + 2 * (n == 10))
        for kind in range(20)
        for n in range(11)
    ]
    load(workspace, jobs=late)
    assert _margin(workspace) == 2


@pytest.mark.slow
@pytest.mark.parametrize("damage", [b"", b"[1]", b"\xff"])
def test_a_damaged_cache_is_made_again(workspace, damage):
    load(workspace, jobs=_fits(0, 305))
    _margin(workspace)
    (saved,) = workspace.path.glob("cache/*advice-margins*")
    whole = saved.read_bytes()
    saved.write_bytes(damage)
    assert _margin(workspace) == 1.25
    assert saved.read_bytes() == whole


def test_the_binomial_tail_is_scipys():
    cases = [(0, 5, 0.3), (5, 5, 0.3), (3, 9, 0), (9, 9, 1), (60, 900, 0.01), (2, 900, 0.5)]
    expected = [binom.sf(hits - 1, trials, chance) for hits, trials, chance in cases]
    found = binomial_tail(*zip(*cases, strict=True))
    assert found.tolist() == pytest.approx(expected, rel=1e-9, abs=1e-200)


@pytest.mark.slow
def test_a_corrected_state_renews_the_saved_margins(workspace):
    load(workspace, jobs=[*_fits(0, 305), job("x", state="FAILED")])
    _margin(workspace)
    load(workspace, jobs=[job("x", state="OUT_OF_MEMORY")], on_conflict="replace")
    _margin(workspace)
    assert len(list(workspace.path.glob("cache/*advice-margins*"))) == 2


def test_runs_whose_step_crashed_give_no_advice(workspace):
    load(workspace, jobs=_fits(0, 30, step_exit_code=1, step_exit_signal=0))
    assert workspace.advice().figures["advised_kinds"] == 0
