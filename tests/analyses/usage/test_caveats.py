"""An answer says what it could not see, and never fills the gap with a zero."""

import pytest

import nodewise
from nodewise import Selection
from nodewise.serving.served import ServedWorkspace
from support.records import at, job, load

DAY = 24


@pytest.fixture(scope="module")
def site(new_workspace):
    workspace = new_workspace()
    rows = [job(n, n * DAY, state="FAILED", account="vision", gpu_model="h100") for n in range(15)]
    load(workspace, jobs=rows)
    return workspace


def test_a_window_that_the_data_partly_covers_says_so(site):
    result = site.waste(Selection(since=at(1 - 6 * DAY), until=at(1 + 4 * DAY)))
    assert result.figures["window_covered_share"] == pytest.approx(0.4)
    assert "The data covers only 4 of these 10 days" in " ".join(result.summary)


def test_no_change_is_given_against_a_period_that_is_partly_loaded(site):
    result = site.waste(Selection(since=at(3 * DAY), until=at(13 * DAY)))
    assert result.figures["window_covered_share"] == 1
    assert result.figures["wasted_cost_change_share"] is None
    assert "change" not in result.tables


def test_headroom_is_unknown_where_no_use_is_measured(site):
    result = site.waste()
    rows = [result.figures, *result.table("breakdown").rows, *result.table("trend").rows]
    assert {row["headroom_cost"] for row in rows} == {None}


def test_an_empty_selection_keeps_the_keys_and_says_why_it_is_empty(site):
    whole, empty = site.waste(), site.waste(Selection(since=at(99 * DAY)))
    assert empty.figures["wasted_cost"] is None
    assert empty.table("breakdown").columns == whole.table("breakdown").columns
    assert "The jobs run from" in empty.summary[0]


def test_jobs_that_never_ran_do_not_make_unknown_hours_zero(workspace):
    unknown = {"started_at": None, "ended_at": None, "elapsed_s": None}
    load(workspace, jobs=[job(1, **unknown), job(2, state="PENDING", **unknown)])
    figures = workspace.waste().figures
    assert (figures["gpu_hours"], figures["core_hours"], figures["wasted_cost"]) == (None,) * 3


def test_a_misspelt_price_is_pointed_out(workspace):
    load(workspace, jobs=[job(1, state="FAILED", gpu_model="h100")])
    (workspace.path / "nodewise.toml").write_text("prices = {gpu_hour=1, gpu_models={h1000=4}}")
    result = nodewise.open(workspace.path).waste()
    assert any("names h1000" in note and "lacks h100" in note for note in result.summary)
    assert result.table("prices").rows[0] == {
        "resource": "h100 GPU", "hour_cost": 1, "assumed": False
    }  # fmt: skip


@pytest.mark.parametrize("question", ["waste", "overview", "jobs", "failures", "report_bytes"])
@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({"account": "Visoin"}, "account 'Visoin'. Did you mean 'vision'"),
        ({"user": ["ua", "uaa"]}, "user 'uaa'. Did you mean 'ua'"),
        ({"partition": "gpu"}, "name no partition"),
    ],
)
def test_a_misspelt_name_is_refused_with_the_nearest(site, question, names, message):
    with pytest.raises(nodewise.NodewiseError, match=message):
        getattr(site, question)(**names)


def test_a_server_suggests_names_only_to_those_who_see_all(site):
    served = ServedWorkspace(site.path)
    assert "vision" not in repr(served.waste(account="visoin").summary)
    with pytest.raises(nodewise.NodewiseError, match="'vision'"):
        served.naming_people().waste(account="visoin")


def _daily(days, per_day=1):
    return [
        job(f"{day}-{n}", 24 * day, 23, state="FAILED", nodes=["n1"], gpus=1 / per_day)
        for day in days
        for n in range(per_day)
    ]


@pytest.fixture(scope="module")
def holed(loaded):
    """A job a day from 1 February, but none from 2 to 29 March. Day 0 is 3 March."""
    days = [*range(-30, -1), *range(27, 35)]
    return loaded(jobs=_daily(days), nodes=[{"node": "n1", "gpus": 2.0}])


def test_a_gap_is_named_and_gives_no_change(holed):
    result = holed.waste(Selection(month="2025-03"))
    assert result.figures["window_covered_share"] == pytest.approx(3 / 31)
    assert result.figures["wasted_gpu_hours_change_share"] is None
    assert "jobs are missing from 2 March 2025 to 29 March 2025" in " ".join(result.summary)


def test_a_gap_is_not_unallocated_capacity_nor_a_day_without_waste(holed):
    result = holed.waste(Selection(month="2025-03"))
    assert result.figures["capacity_gpu_hours"] == pytest.approx(2 * 72)
    assert result.figures["unallocated_gpu_hours"] == pytest.approx(2 * 72 - 3 * 23)
    days = {row["period"]: row["gpu_hours"] for row in result.table("trend").rows}
    assert (days["2025-03-01"], days["2025-03-15"]) == (pytest.approx(23), None)


def test_one_missing_day_of_a_busy_cluster_is_no_fall(loaded):
    site = loaded(jobs=_daily([day for day in range(-31, 31) if day != 10], per_day=16))
    figures = site.waste(Selection(month="2025-03")).figures
    assert figures["window_covered_share"] == pytest.approx(30 / 31)
    assert abs(figures["wasted_gpu_hours_change_share"]) < 0.005


@pytest.mark.parametrize("question", ["failures", "efficiency", "vram", "hoarding", "queue",
                                      "advice", "capacity"])  # fmt: skip
@pytest.mark.parametrize("window", [{"month": "2025-03"}, {"since": at(DAY), "until": at(3 * DAY)}])
def test_every_study_names_a_gap(holed, question, window):
    notes = getattr(holed, question)(**window).notes
    assert "jobs are missing from 2 March 2025 to 29 March 2025" in notes[0]


def _hourly(hours):
    return [job(hour, hour, 0.5, state="FAILED", nodes=["n1"]) for hour in hours]


@pytest.mark.parametrize("missing_days", [3, 6, 12])
def test_long_jobs_that_reach_into_a_gap_do_not_hide_it(loaded, missing_days):
    after = (8 + missing_days) * DAY
    short = _hourly([*range(8 * DAY), *range(after, after + 7 * DAY)])
    ending = [job(f"e{n}", 7 * DAY, (n + 1.5) * DAY) for n in range(missing_days)]
    starting = [job(f"s{n}", (8.5 + n) * DAY, after - (8 + n) * DAY) for n in range(missing_days)]
    result = loaded(jobs=[*short, *ending, *starting]).waste(since=at(7 * DAY), until=at(after))
    assert result.figures["window_covered_share"] == pytest.approx(1 / (missing_days + 1), abs=0.01)
    assert result.figures["wasted_gpu_hours_change_share"] is None
    assert f"from 11 March 2025 to {10 + missing_days} March 2025" in " ".join(result.summary)


@pytest.mark.parametrize("days", [1, 10])
@pytest.mark.parametrize("odd", ["clogged", "long", "undated"])
def test_days_without_a_short_job_are_no_gap_while_jobs_keep_coming(loaded, odd, days):
    def made(hour):
        return {
            "clogged": job(hour, hour + 30, 0.5, submitted_at=at(hour)),
            "long": job(hour, hour, 30),
            "undated": job(hour, hour, 0.5, submitted_at=None, started_at=None),
        }[odd]

    usual = _hourly([*range(15 * DAY), *range((15 + days) * DAY, 40 * DAY)])
    jobs = [*usual, *map(made, range(15 * DAY, (15 + days) * DAY))]
    # Without these, a day would pass on which no job ends at all.
    jobs += [job(f"l{day}", 0, day * DAY + 12) for day in (15, 16)]
    result = loaded(jobs=jobs).waste(since=at(10 * DAY), until=at(30 * DAY))
    assert result.figures["window_covered_share"] == 1


def test_the_longest_gaps_are_named_in_order_and_the_others_counted(loaded):
    days = [day for day in range(100) if day % 20 < 12 - day // 20]
    summary = " ".join(loaded(jobs=_daily(days, per_day=4)).waste().summary)
    assert (
        "jobs are missing from 3 April 2025 to 11 April 2025, and from 22 April 2025 to 1 May "
        "2025, and from 11 May 2025 to 21 May 2025; it has 1 more gap."
    ) in summary


def test_the_last_day_of_a_gap_is_no_day_without_waste(loaded):
    site = loaded(jobs=_hourly([*range(8 * DAY), *range(18 * DAY, 25 * DAY)]))
    hours = [row["gpu_hours"] for row in site.waste().table("trend").rows]
    assert hours == [12] * 8 + [None] * 10 + [12] * 7


def test_stray_jobs_do_not_part_a_gap(loaded):
    site = loaded(jobs=[*_daily([0, 3, 6, 9]), *_daily(range(12, 20), per_day=200)])
    assert "from 4 March 2025 to 14 March 2025" in " ".join(site.waste().summary)


@pytest.mark.parametrize("days", [range(-35, 35), range(-3, 30)])
def test_quiet_weekends_are_no_gaps(loaded, days):
    site = loaded(jobs=_daily([day for day in days if day % 7 < 5], per_day=16))
    assert site.waste(Selection(month="2025-03")).figures["window_covered_share"] == 1


def test_the_thin_end_of_a_sample_is_no_fall(loaded):
    site = loaded(jobs=[*_daily(range(20)), job("long", 0, 24 * 30, gpus=0.001)])
    assert abs(site.waste().figures["wasted_gpu_hours_change_share"]) < 0.01
    assert site.waste(Selection(since="7d")).figures["wasted_gpu_hours_change_share"] is None


@pytest.mark.parametrize("long_job_from_day", [-20, 10])
def test_time_that_only_the_longest_job_reaches_is_not_unallocated(loaded, long_job_from_day):
    long_job = job("long", 24 * long_job_from_day, 24 * 30, nodes=["n1"])
    site = loaded(jobs=[*_daily(range(20)), long_job], nodes=[{"node": "n1", "gpus": 4.0}])
    # On each of the 20 days two GPUs are free, or three once the long job is not there.
    assert site.waste().figures["unallocated_gpu_hours"] == pytest.approx(24 * 50, rel=0.05)


def test_the_thin_end_of_a_sample_is_not_covered(loaded):
    site = loaded(jobs=[*_daily(range(21)), job("long", 0, 24 * 40)])
    result = site.waste(Selection(since=at(10 * DAY), until=at(30 * DAY)))
    assert result.figures["window_covered_share"] == pytest.approx(0.5)


def test_events_after_the_last_job_are_no_fall(loaded):
    event = {"node": "n1", "category": "DOWN", "started_at": at(0), "ended_at": at(21.5 * DAY)}
    figures = loaded(jobs=_daily(range(20)), node_events=[event]).waste(since="7d").figures
    assert figures["wasted_gpu_hours_change_share"] is None
    assert figures["window_covered_share"] < 0.8


@pytest.mark.parametrize(("days", "change"), [((0, 31), None), ((-31, 0), None), ((-99, -70), 0)])
def test_a_cluster_that_one_period_lacks_is_no_rise_or_fall(workspace, days, change):
    load(workspace, "steady", jobs=_daily(range(-32, 31)))
    load(workspace, "other", jobs=[job(day, 24 * day, 23) for day in range(*days)])
    result = workspace.waste(month="2025-03")
    assert result.figures["wasted_gpu_hours_change_share"] == pytest.approx(change, abs=1e-9)
    assert ("data of other misses" in " ".join(result.notes)) == (change is None)


def test_new_telemetry_is_no_rise_in_waste(loaded):
    idle = [
        job(day, 24 * day, 23, gpu_util=0.0 if day >= -2 else None) for day in range(-32, 31)
    ]  # fmt: skip
    result = loaded(jobs=[*_daily(range(-32, 31)), *idle]).waste(month="2025-03")
    assert result.figures["wasted_gpu_hours_change_share"] is None
    assert result.figures["gpu_hours_change_share"] == pytest.approx(0)
    assert "use is measured for 0% of the GPU-hours before and 50%" in " ".join(result.notes)


def test_days_without_records_do_not_thin_the_submissions_per_day(loaded):
    days = [*range(10), *range(30, 40)]
    site = loaded(jobs=[*_daily(days, per_day=4), job("long", -24 * 60, 24 * 61)])
    result = site.queue()
    assert result.figures["submissions_per_day"] == 4
    by_day = {row["day"]: row["submitted_jobs"] for row in result.table("submissions").rows}
    assert (by_day["2025-03-04"], by_day["2025-03-20"]) == (4, None)


def test_time_down_is_unknown_for_a_cluster_without_events_beside_one_with(workspace):
    nodes = [{"node": "n1", "gpus": 2.0}]
    event = {"node": "n1", "category": "DOWN", "started_at": at(1), "ended_at": at(2)}
    load(workspace, "watched", jobs=_daily(range(3)), nodes=nodes, node_events=[event])
    load(workspace, "bare", jobs=_daily(range(5, 8)), nodes=nodes)
    result = workspace.waste(by="cluster")
    down = {row["cluster"]: row["down_gpu_hours"] for row in result.table("capacity").rows}
    assert down == {"watched": pytest.approx(1), "bare": None}
    assert "No node events of bare are loaded" in " ".join(result.notes)


def test_a_cluster_whose_data_stops_early_is_named(workspace):
    load(workspace, "steady", jobs=_daily(range(-32, 31)))
    load(workspace, "stale", jobs=[job(day, 24 * day, 24) for day in range(-32, 8)])
    both, alone = (workspace.waste(month="2025-03", cluster=it) for it in (None, "stale"))
    assert both.figures["window_covered_share"] == pytest.approx(10 / 31)
    assert alone.figures["window_covered_share"] == pytest.approx(10 / 31)
    assert "jobs of stale are missing from 11 March 2025" in " ".join(both.summary)


def test_failures_in_a_gap_are_unknown_by_the_hour_the_day_and_the_week(loaded):
    study = loaded(jobs=_daily([*range(30), *range(60, 90)], per_day=4)).failures()
    for period, in_the_gap in (("hour", 24 * 45), ("day", 45), ("week", 6)):
        counts = [row["failed_jobs"] for row in study.table(f"per_{period}").rows]
        assert counts[in_the_gap] is None, period
        assert sum(filter(None, counts)) == 240, period
        assert None not in counts[:3], period
