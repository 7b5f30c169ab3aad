"""A summary gives what the rows give, whatever is selected, and never outlasts its records."""

import os
import random
import shutil
from itertools import product

import filelock
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nodewise
from nodewise import Selection
from nodewise.domain.selection import BREAKDOWNS
from nodewise.query import summaries
from nodewise.simulator import simulate
from support.records import job, load
from support.summaries import assert_alike, from_rows, random_selection, viewer

# Each takes a selection and `by`.
BROKEN_DOWN = (
    "waste",
    "failures",
    "queue",
    "advice",
    "efficiency",
    "vram",
    "hoarding",
)
PLAIN = (
    "status",
    "jobs",
    "nodes",
    "overview",
    "statement",
)


@pytest.fixture(autouse=True)
def _summarising_everything(monkeypatch):
    monkeypatch.setattr(summaries, "MOST_UNSUMMARISED", 0)


@pytest.mark.slow
@pytest.mark.parametrize("by", BREAKDOWNS)
@pytest.mark.parametrize("question", BROKEN_DOWN)
def test_a_breakdown_of_everything_is_the_same_from_summaries(site, question, by):
    def ask(workspace):
        return getattr(workspace, question)(by=by)

    assert_alike(ask(nodewise.open(site.path)), from_rows(site, ask))
    assert list(site.path.glob("cache/summary-*"))


@pytest.mark.slow
@pytest.mark.parametrize("question", [*BROKEN_DOWN, *PLAIN])
@settings(max_examples=10)
@given(seed=st.integers(0, 10**6))
def test_any_selection_is_the_same_from_summaries(site, question, seed):
    chance = random.Random(seed)
    selection = random_selection(site, chance)
    options = {"by": chance.choice(BREAKDOWNS)} if question in BROKEN_DOWN else {}

    def ask(workspace):
        return getattr(workspace, question)(selection, **options)

    getattr(site, question)(**options)
    assert_alike(ask(nodewise.open(site.path)), from_rows(site, ask))


@pytest.mark.slow
@pytest.mark.parametrize("question", BROKEN_DOWN)
def test_a_viewer_gets_only_their_own_part_of_a_summary(site, question):
    everyone = getattr(site, question)()
    user = site.vram().table("breakdown").rows[0]["user_name"]

    def ask(workspace):
        return getattr(viewer(workspace, user), question)(by="user")

    own = ask(site)
    assert_alike(own, from_rows(site, ask))
    assert own.figures != everyone.figures
    assert {row["user_name"] for row in own.table("breakdown").rows} == {user}


def _months(**columns):
    return [
        job(n, 240 * n, 5, user_name=f"user{n % 2}", nodes=["n1"], **columns) for n in range(12)
    ]


def _stored(workspace):
    return {path.name: path.read_bytes() for path in workspace.path.glob("cache/summary-*")}


def _users_in_summaries(workspace):
    import pyarrow.parquet as pq

    tables = [pq.read_table(path) for path in workspace.path.glob("cache/summary-*")]
    named = [table for table in tables if "user_name" in table.column_names]
    return {name for table in named for name in table["user_name"].to_pylist()}


def test_a_summary_spares_reading_the_rows(workspace, monkeypatch):
    load(workspace, jobs=_months())
    expected = workspace.waste().figures["gpu_hours"]
    monkeypatch.delattr("nodewise.store.summaries.SummaryFiles.jobs_in")
    from nodewise.marts.ledger import JOB_HOURS

    with nodewise.open(workspace.path)._reading(None) as (scope, _):
        assert JOB_HOURS.total(scope, ["gpu_hours"]) == {"gpu_hours": pytest.approx(expected)}


def test_a_window_reads_only_its_own_months_of_a_summary(workspace, monkeypatch):
    import pyarrow.parquet as pq

    from nodewise.marts.ledger import JOB_HOURS

    load(workspace, jobs=_months())
    with workspace._reading(None) as (scope, _):
        JOB_HOURS.total(scope, ["jobs"])
    read, original = [], pq.ParquetFile.read_row_group

    def noting(file, *arguments):
        rows = original(file, *arguments)
        read.extend(rows["file_id"].unique().to_pylist() * ("ends_here" in rows.column_names))
        return rows

    monkeypatch.setattr(pq.ParquetFile, "read_row_group", noting)
    month = f"{job(0, 240 * 11)['started_at']:%Y-%m}"
    with workspace._reading(Selection(since=month)) as (scope, _):
        assert 0 < JOB_HOURS.total(scope, ["jobs"])["jobs"] < 12
    assert len(read) == 1


@pytest.mark.slow
def test_new_jobs_events_and_settings_all_reach_the_answer(workspace):
    load(workspace, jobs=_months(gpu_util=0.2), nodes=[{"node": "n1", "gpus": 4.0}])
    assert workspace.waste().figures["wasted_gpu_hours"] == 0
    down = {"node": "n1", "started_at": job(0, 241)["started_at"], "category": "DOWN"}
    load(workspace, node_events=[down | {"ended_at": job(0, 243)["started_at"]}])
    assert workspace.waste().figures["down_gpu_hours"] == pytest.approx(6)
    load(workspace, node_events=[down | {"started_at": job(0, 481)["started_at"],
                                         "ended_at": job(0, 482)["started_at"]}])  # fmt: skip
    assert workspace.waste().figures["down_gpu_hours"] == pytest.approx(9)
    load(workspace, jobs=[job(99, 30, 7, state="FAILED")])
    assert workspace.waste().figures["wasted_gpu_hours"] == pytest.approx(7)
    (workspace.path / "nodewise.toml").write_text("[waste]\nlow_use_share = 0.3")
    assert nodewise.open(workspace.path).waste().figures["wasted_gpu_hours"] == pytest.approx(55)


@pytest.mark.slow
def test_a_new_price_needs_no_new_summary(workspace):
    load(workspace, jobs=_months())
    workspace.waste()
    before = _stored(workspace)
    assert workspace.waste(gpu_price=10).figures["cost"] == pytest.approx(600)
    assert _stored(workspace) == before


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["deleted", "emptied", "cut", "flipped"])
def test_a_lost_or_damaged_summary_costs_only_time(workspace, damage):
    load(workspace, jobs=_months())
    expected = workspace.waste()
    for path in workspace.path.glob("cache/summary-*"):
        whole = path.read_bytes()
        flipped = whole[:40] + bytes(byte ^ 0xFF for byte in whole[40:900]) + whole[900:]
        path.write_bytes({"cut": whole[:-50], "flipped": flipped}.get(damage, b""))
    if damage == "deleted":
        shutil.rmtree(workspace.path / "cache")
    assert_alike(nodewise.open(workspace.path).waste(), expected)


def test_no_changed_bit_of_a_summary_changes_its_rows(workspace):
    import pyarrow as pa

    load(workspace, jobs=_months())
    with workspace._reading(None) as (scope, _):
        store = scope.engine.summaries
        files = dict.fromkeys(sorted(store.files), "")
        rows = pa.table({"file_id": list(files), "hours": [1.0, 2.0, 3.0, 4.0]})
        store.add("some", "key", files, rows)
        path = workspace.path / "cache" / "summary-some.parquet"
        whole = path.read_bytes()
        for place in range(len(whole)):
            path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
            found, covered = store.read("some", "key", files)
            expected = [row for row in rows.to_pylist() if row["file_id"] in covered]
            values = [list(row.values()) for row in found.to_pylist()] if found else []
            assert values == [list(row.values()) for row in expected], place


@pytest.mark.slow
@pytest.mark.parametrize("change", ["erase", "remove", "undo"])
def test_what_is_taken_out_leaves_the_summaries(workspace, change):
    load(workspace, jobs=_months())
    load(workspace, jobs=[job(50, 300, user_name="leaver", account="gone")])
    workspace.waste()
    assert "leaver" in _users_in_summaries(workspace)
    {
        "erase": lambda: workspace.erase("leaver"),
        "remove": lambda: workspace.remove(Selection(account="gone")),
        "undo": workspace.undo,
    }[change]()
    assert "leaver" not in _users_in_summaries(workspace)
    assert workspace.waste().figures["jobs"] == 12


def test_a_load_leaves_the_summaries_for_the_next_question_to_renew(workspace):
    import pyarrow.parquet as pq

    path = workspace.path / "cache" / "summary-hours-by-month.parquet"
    load(workspace, jobs=_months())
    workspace.statement()
    before = path.read_bytes()
    load(workspace, on_conflict="replace", jobs=[job(0, 0, 5, user_name="other", nodes=["n1"])])
    assert path.read_bytes() == before
    assert workspace.waste().figures["jobs"] == 12
    stored = pq.read_table(path)
    assert "other" in stored["user_name"].to_pylist()
    assert len(set(stored["file_id"].to_pylist())) == 4


def test_expired_jobs_leave_the_summaries_at_once(workspace):
    from nodewise.domain.progress import silent
    from nodewise.store.retention import expire

    load(workspace, jobs=[*_months(), job(50, 1, user_name="leaver")])
    workspace.waste()
    assert "leaver" in _users_in_summaries(workspace)
    store = workspace._store
    with store.changing(silent) as change:
        assert expire(change.engine, change, 60)
    assert "leaver" not in _users_in_summaries(workspace)


def test_a_reader_of_older_data_stores_nothing(workspace):
    from nodewise.marts.ledger import JOB_HOURS

    load(workspace, jobs=_months())
    with workspace._reading(None) as (scope, _):
        load(workspace, jobs=[job(50, 300)])
        assert JOB_HOURS.total(scope, ["jobs"]) == {"jobs": 12}
    assert not _stored(workspace)


def test_a_workspace_that_cannot_be_written_still_answers(workspace, monkeypatch):
    load(workspace, jobs=_months())
    monkeypatch.setattr(os, "access", lambda *_: False)
    assert workspace.waste().figures["gpu_hours"] == pytest.approx(60)
    assert not _stored(workspace)


@pytest.mark.slow
def test_a_large_load_leaves_the_first_question_nothing_to_store(workspace, tmp_path, monkeypatch):
    monkeypatch.setattr("nodewise.questions.base._MOST_LEFT_TO_QUESTIONS", 0)
    workspace.ingest(*simulate(tmp_path, jobs=1500, nodes=8, days=300).files)
    made = _stored(workspace)
    for question in (*BROKEN_DOWN, *PLAIN):
        getattr(workspace, question)()
    for question, by in product(BROKEN_DOWN, ("account", "month", "node")):
        getattr(workspace, question)(by=by)
    assert made
    assert _stored(workspace) == made


@pytest.mark.slow
def test_compact_leaves_no_question_anything_to_store(workspace, tmp_path):
    workspace.ingest(*simulate(tmp_path, jobs=1500, nodes=8, days=300).files)
    workspace.compact()
    made = _stored(workspace)
    for question in (*BROKEN_DOWN, *PLAIN):
        getattr(nodewise.open(workspace.path), question)()
    assert "summary-hours-by-month.parquet" in made
    assert _stored(workspace) == made


def test_a_question_waits_for_a_load_only_once(workspace, monkeypatch):
    load(workspace, jobs=_months())
    waits = []

    def held_by_a_load(lock, *_, **__):
        waits.append(lock)
        raise filelock.Timeout(lock.lock_file)

    monkeypatch.setattr(filelock.FileLock, "acquire", held_by_a_load)
    assert workspace.failures().figures["ended_jobs"] == 12
    assert len(waits) == 1


def test_a_stored_table_does_not_outlast_the_code_that_made_it(workspace, monkeypatch, tmp_path):
    load(workspace, jobs=_months())
    package = tmp_path / "package"
    (package / "analyses").mkdir(parents=True)
    monkeypatch.setattr(summaries, "__file__", str(package / "query" / "summaries.py"))
    monkeypatch.setattr("nodewise.store.summaries.code_digest", summaries.code_digest.__wrapped__)

    def saved(code, value):
        (package / "analyses" / "figure.py").write_text(code)
        with nodewise.open(workspace.path)._reading(None) as (scope, _):
            return scope.engine.once_across_runs("figure", "", lambda: value)

    assert [saved("a", 1), saved("a", 2), saved("b", 3)] == [1, 1, 3]


@pytest.mark.slow
def test_a_load_that_fills_a_thin_start_renews_the_capacity(workspace):
    def daily(days):
        return [job(day, 24 * day, 12, nodes=["n1"]) for day in days]

    long_job = job("long", -24 * 60, 24 * 61, nodes=["n1"])
    load(workspace, jobs=[long_job, *daily(range(10))], nodes=[{"node": "n1", "gpus": 2.0}])
    thin = workspace.waste()
    assert_alike(thin, from_rows(workspace, lambda it: it.waste()))
    load(workspace, jobs=daily(range(-25, 0)))
    filled = workspace.waste()
    assert_alike(filled, from_rows(workspace, lambda it: it.waste()))
    more = filled.figures["unallocated_gpu_hours"] - thin.figures["unallocated_gpu_hours"]
    assert more == pytest.approx(25 * 12)


@pytest.mark.parametrize(
    ("success_at", "loops"),
    [(None, [(10, False)]), (-1, [(10, False)]), (4.4, []), (4.6, []), (8.5, [(9, True)]),
     (800, [(10, True)])],
)  # fmt: skip
def test_a_retry_loop_goes_on_in_the_next_months_file(workspace, success_at, loops):
    # April begins 696 hours after the jobs' clock does.
    def tried(name, hour, state):
        return job(name, 691.5 + hour, 0.25, state=state, job_name="train")

    tries = [tried(hour, hour, "FAILED") for hour in range(10)]
    load(workspace, jobs=tries + ([tried("done", success_at, "COMPLETED")] if success_at else []))
    rows = workspace.failures().table("retry_loops").rows
    assert [(row["tries"], row["completed_since"]) for row in rows] == loops
    assert len(list(workspace.path.glob("cache/summary-streaks-*"))) >= 2


def test_a_mean_score_is_of_whole_jobs_on_every_node(workspace):
    used = {"gpu_mem_total_bytes": 2**36, "gpu_mem_peak_bytes": 2**34, "gpus": 2.0}
    load(workspace, jobs=[job(1, 0, 4, nodes=["a", "b"], **used)])
    found = workspace.vram(by="node")
    for row in found.table("breakdown").rows:
        for key, share in (("mean_allocated_vram_score", 1), ("allocated_vram_score", 0.5)):
            assert row[key] == pytest.approx(found.figures[key] * share)
            assert row[key] == pytest.approx(workspace.vram(node=row["node"]).figures[key])
