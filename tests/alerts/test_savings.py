"""`savings` credits a message only with what comparable users who were not told did not do."""

import json

import pytest

import nodewise
from nodewise.domain.errors import ArgumentError, NotFoundError
from nodewise.query import summaries
from nodewise.simulator import simulate
from nodewise.simulator.advising import Advising
from support.alerts import DAY, QUICK, tick
from support.records import at, job, load
from support.summaries import assert_alike
from support.workspaces import copy_of

TOLD_ON, DAYS = 41, 70
TOLD_AT = at(TOLD_ON * DAY + 23)


def days_of(user, use, days=range(DAYS), **columns):
    """One job of 20 GPU-hours a day. `use` gives each day's share."""
    return [job(f"{user}{day}", day * DAY, 20, user_name=user, gpu_util=use(day), **columns)
            for day in days]  # fmt: skip


def spell(after, ends=TOLD_ON):
    """Half used, then a week of 10%, then `after`."""
    return lambda day: 0.5 if day <= ends - 7 else 0.1 if day <= ends else after


def names(prefix, count=5):
    return [f"{prefix}{n}" for n in range(count)]


@pytest.fixture(scope="module")
def loaded(new_workspace):
    workspace, before = new_workspace(QUICK), range(TOLD_ON + 1)
    jobs = [tick(DAYS * DAY + 1)]
    for n in range(5):
        jobs += days_of(f"peer{n}x", spell(0.48 + 0.01 * n))
        jobs += days_of(f"heeds{n}", spell(0.9), account="a")
        jobs += days_of(f"passes{n}", spell(0.5))
    jobs += days_of("left", spell(0.9), before)
    jobs += days_of("little", spell(0.9), range(TOLD_ON + 2))
    jobs += days_of("dark", spell(None))
    jobs += days_of("odd", lambda day: 0.0 if day <= TOLD_ON else 0.9)
    load(workspace, jobs=jobs)
    return workspace


@pytest.fixture
def site(loaded, tmp_path):
    return copy_of(loaded, tmp_path)


def outcomes(result):
    return {row["user_name"]: row["outcome"] for row in result.table("users").rows}


def test_only_the_gain_over_equally_bad_weeks_is_a_saving(site, run):
    site.advised([*names("heeds"), *names("passes")], at=TOLD_AT)
    result = site.savings()
    # Five users used 90% of 28 x 20 GPU-hours, where their peers used 50%.
    assert result.figures["saved_gpu_hours"] == pytest.approx(5 * 560 * 0.4)
    assert result.figures["saved_cost"] == pytest.approx(5 * 560 * 0.4 * 2.5)
    assert 0 < result.figures["saved_cost_low"] < 2800 < result.figures["saved_cost_high"]
    assert (result.figures["verdict"], result.figures["improved_users"]) == ("saved", 5)
    assert "Telling 10 users saved about $2,800" in run(site, "savings").stdout
    assert site.savings(account="a").figures["compared_users"] == 5
    assert site.savings(until=at(DAY)).figures["told_users"] == 0


def test_a_bad_week_that_passes_by_itself_is_no_saving(site):
    site.advised(names("passes"), at=TOLD_AT)
    result = site.savings(user=names("passes"))
    assert result.figures["verdict"] == "no saving shown"
    assert set(outcomes(result).values()) == {"no better"}


def test_who_left_ran_little_or_has_no_peers_has_not_improved(site):
    site.advised(["left", "little", "dark", "odd", "heeds0"], on="gpus", at=TOLD_AT)
    site.advised("passes0", at=at(60 * DAY))
    result = site.savings()
    assert outcomes(result) == {
        "left": "left", "little": "ran too little", "dark": "not measured",
        "odd": "nobody comparable", "heeds0": "no better", "passes0": "too early",
    }  # fmt: skip
    assert (result.figures["verdict"], result.figures["saved_cost"]) == ("cannot tell yet", None)


def test_a_fall_that_the_untold_share_is_not_credited(new_workspace):
    workspace, jobs = new_workspace(), [tick(110 * DAY + 1)]

    def upgraded(use):
        return lambda day: use(day) + 0.3 * (day > 76)

    for n in range(5):
        jobs += days_of(f"peer{n}x", upgraded(spell(0.48 + 0.01 * n)), range(110))
        jobs += days_of(f"told{n}x", upgraded(spell(0.5, ends=76)), range(110))
    load(workspace, jobs=jobs)
    workspace.advised([f"told{n}x" for n in range(5)], at=at(76 * DAY + 23))
    figures = workspace.savings().figures
    assert (figures["compared_users"], figures["verdict"]) == (5, "no saving shown")


def test_failures_count_unless_they_are_the_sites(site):
    states = {"bug": "FAILED", "unlucky": "NODE_FAIL"}
    load(site, jobs=[job(u, TOLD_ON * DAY, 9, user_name=u, state=s) for u, s in states.items()])
    site.advised(list(states), on="failures", at=TOLD_AT)
    (row,) = site.savings().table("users").rows
    assert (row["user_name"], row["waste"], row["before_share"]) == ("bug", "failed GPU jobs", 1)


def test_summaries_give_the_same_answer_and_follow_new_advice(site, monkeypatch):
    site.advised(names("heeds"), at=TOLD_AT)
    from_rows = site.savings()
    monkeypatch.setattr(summaries, "MOST_UNSUMMARISED", 0)
    site = nodewise.open(site.path)
    for _ in range(2):
        assert_alike(site.savings(), from_rows)
    assert list(site.path.glob("cache/summary-savings*"))
    site.advised("heeds0", undo=True)
    assert site.savings().figures["told_users"] == 4


def test_advice_is_recorded_whole_or_not_at_all_and_erased_with_its_user(site):
    with pytest.raises(NotFoundError, match="heeds0"):
        site.advised(["left", "heedz0"])
    with pytest.raises(ArgumentError, match="future"):
        site.advised("left", at="2099-01-01")
    assert "no user has been told" in site.savings().summary[0]
    site.advised("little", at=TOLD_AT)
    site.erase("little")
    assert "little" not in (site.path / "documents" / "warnings.json").read_text()


def test_a_user_whose_jobs_are_gone_is_erased_from_the_record_of_advice(workspace):
    load(workspace, jobs=[job(1, user_name="gone"), job(2, 48)])
    workspace.advised("gone")
    workspace.remove(until=at(24))
    workspace.erase("gone")
    assert "gone" not in (workspace.path / "documents" / "warnings.json").read_text()


def test_mail_from_before_the_record_began_counts(site):
    mailed = {"left": {"gpu_low_use": {"at": TOLD_AT.isoformat(), "about": ""}}}
    (site.path / "documents").mkdir(exist_ok=True)
    (site.path / "documents" / "warnings.json").write_text(json.dumps({"mailed": mailed}))
    assert outcomes(site.savings()) == {"left": "left"}


@pytest.mark.slow
@pytest.mark.parametrize(("gain", "verdict"), [(0.8, "saved"), (0, "no saving shown")])
def test_it_finds_what_the_simulator_planted(workspace, tmp_path, gain, verdict):
    plan = Advising(gain=gain, days=56, spells=0.15)
    made = simulate(tmp_path, jobs=12_000, nodes=24, days=150, seed=102, steps=False, advising=plan)
    workspace.ingest(made.jobs_file)
    for told in made.advised:
        workspace.advised(told.user, on="gpus", at=told.at)
    result = workspace.savings()
    compared = {row["user_name"] for row in result.table("users").rows if row["comparable_users"]}
    truth = sum(told.saved_gpu_hours for told in made.advised if told.user in compared)
    assert result.figures["verdict"] == verdict
    assert result.figures["saved_gpu_hours_low"] < truth < result.figures["saved_gpu_hours_high"]
