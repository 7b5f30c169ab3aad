"""A warning opens once, can be acknowledged, clears by itself and does not flap."""

import json
import os
import stat
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from nodewise import Selection
from nodewise.alerts.keeper import AlertKeeper
from nodewise.alerts.rules import RULES
from nodewise.domain.errors import ArgumentError, NodewiseError, NotFoundError
from nodewise.serving.served import ServedWorkspace
from nodewise.store.storage import Store
from support.alerts import DAY, QUICK, configured, found, idler, log_of, running, status, tick
from support.records import at, job, load
from support.workspaces import copy_of, files_of


@pytest.fixture(scope="module")
def loaded(new_workspace):
    workspace = new_workspace(QUICK)
    load(workspace, jobs=[idler("ada", account="a"), idler("bob", account="b")])
    return workspace


@pytest.fixture
def two(loaded, tmp_path):
    return copy_of(loaded, tmp_path)


def at_hour(workspace, hour, *jobs):
    load(workspace, jobs=[tick(hour), *jobs])
    return workspace.warnings()


def test_two_scans_of_unchanged_data_open_each_warning_once(two):
    first, second = two.warnings(), two.warnings()
    assert first.table().rows == second.table().rows
    assert (first.figures["new_warnings"], second.figures["new_warnings"]) == (2, 0)
    log = log_of(two)
    assert [line["event"] for line in log] == ["opened", "opened", "scan", "scan"]
    assert log[0]["action"]
    assert set(log[-1]["would_act_on"]) == {row["id"] for row in first.table().rows}
    assert stat.S_IMODE((two.path / "documents" / "warnings.jsonl").stat().st_mode) == 0o600


@pytest.mark.slow
def test_it_waits_before_clearing_and_a_quick_return_is_the_same_warning(two):
    opened = found(two.warnings())["ada"]
    two.acknowledge(opened["id"], note="ticket 7")
    assert found(at_hour(two, 7 * DAY))["bob"]["state"] == "open"
    assert found(at_hour(two, 8 * DAY))["bob"]["state"] == "clearing"
    gone = at_hour(two, 9 * DAY)
    assert not found(gone)
    # Neither has run anything since.
    assert [row["verdict"] for row in gone.table("outcomes").rows] == ["unknown", "unknown"]

    back = at_hour(two, 11 * DAY, idler("ada", 9 * DAY))
    again = found(back)["ada"]
    assert back.figures["new_warnings"] == 0
    assert (again["id"], again["opened_at"]) == (opened["id"], opened["opened_at"])
    assert (again["state"], again["note"]) == ("acknowledged", "ticket 7")

    at_hour(two, 30 * DAY)
    anew = at_hour(two, 40 * DAY, idler("ada", 38 * DAY))
    assert (anew.figures["new_warnings"], found(anew)["ada"]["state"]) == (1, "open")


def stored(workspace, **changes):
    """Changes each stored warning; None takes a field out."""
    path = workspace.path / "documents" / "warnings.json"
    state = json.loads(path.read_text())
    for key, record in state["records"].items():
        state["records"][key] = {k: v for k, v in (record | changes).items() if v is not None}
    path.write_text(json.dumps(state))


def test_a_snooze_goes_by_the_clock_and_undo_ends_it_at_once(two, run):
    ids = {name: row["id"] for name, row in found(two.warnings(record=False)).items()}
    assert run(two, "snooze", *ids.values(), "--duration", "2d").exit_code == 0
    ada = found(at_hour(two, 30 + 48))["ada"]
    assert ada["state"] == "snoozed"
    assert timedelta(hours=47) < ada["snoozed_until_at"] - datetime.now(UTC) < timedelta(days=2)
    assert "Restored 1 warning" in run(two, "acknowledge", ids["bob"], "--undo").stdout
    assert two.acknowledge(ids["bob"], undo=True).figures["warnings"] == 0
    assert [row["subject"] for row in two.warnings().table().rows] == ["bob"]
    stored(two, snoozed_until=datetime.now(UTC).isoformat())
    assert len(two.warnings().table()) == 2


def test_a_snooze_stored_without_its_time_still_ends_by_the_data(two):
    two.warnings()
    stored(two, snoozed_until=at(31).isoformat(), note="ticket 7", acted_at=None, acted_by=None)
    ada = found(two.warnings())["ada"]
    assert (ada["state"], ada["note"], ada["acted_by"]) == ("snoozed", "ticket 7", None)
    assert found(at_hour(two, 31))["ada"]["state"] == "open"


@pytest.mark.parametrize("until", ["2025-03-20", "yesterday", "3d"])
def test_a_snooze_that_ends_in_the_past_is_refused(two, until):
    with pytest.raises(ArgumentError, match="would end in the past"):
        two.snooze("w00000000", until=until)


def test_who_acted_is_kept_until_they_are_erased(two, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "ada")
    bob = found(two.warnings())["bob"]["id"]
    (row,) = two.snooze(bob, until="2999-01-01", note="ticket 7").table().rows
    assert (row["acted_by"], row["note"], row["snoozed_until_at"].year) == ("ada", "ticket 7", 2999)
    assert (log_of(two)[-1]["event"], log_of(two)[-1]["acted_by"]) == ("snoozed", "ada")
    two.erase("ada")
    kept = "".join(path.read_text() for path in (two.path / "documents").glob("warnings.json*"))
    assert ("ticket 7" in kept, '"ada"' in kept) == (True, False)


def test_an_acknowledged_warning_returns_if_it_gets_worse(two):
    quiet = configured(two, "[warnings]\nnotice_share = 0.6\n" + QUICK)
    quiet.acknowledge([row["id"] for row in quiet.warnings().table().rows])
    (worse,) = at_hour(quiet, 70, idler("ada", 30)).table().rows
    assert (worse["subject"], worse["severity"]) == ("ada", "warning")


@pytest.mark.slow
def test_a_narrow_scan_or_a_look_at_the_past_clears_nothing_else(two):
    two.warnings()
    load(two, jobs=[tick(30 * DAY)])
    before = files_of(two)
    past = two.warnings(Selection(until="2025-03-05"))
    assert (len(past.table()), files_of(two)) == (2, before)
    assert past.notes[0].startswith("Not recorded")
    assert two.warnings(Selection(account="a")).figures["cleared_warnings"] == 1
    assert two.warnings(Selection(user="clock")).figures["cleared_warnings"] == 0
    assert two.warnings().figures["cleared_warnings"] == 1


def test_a_rule_that_fails_keeps_its_warnings_and_stops_no_other(two, monkeypatch):
    two.warnings()
    broken = replace(RULES["gpu_zero_use"], check=lambda _: 1 / 0)
    monkeypatch.setitem(RULES, "gpu_zero_use", broken)
    result = at_hour(two, 30 * DAY, running(7, 29 * DAY, 30 * DAY, gpu_util=0.0))
    assert status(result, "gpu_zero_use")["detail"] == "ZeroDivisionError: division by zero"
    assert found(result).keys() == {"ada", "bob", "7"}
    assert any("gpu_zero_use failed" in note for note in result.notes)


def test_an_acknowledgement_during_a_scan_is_kept(two, monkeypatch):
    wanted = found(two.warnings())["ada"]["id"]

    def meanwhile(_):
        two.acknowledge(wanted)
        return []

    monkeypatch.setitem(RULES, "retry_loop", replace(RULES["retry_loop"], check=meanwhile))
    result = two.warnings()
    assert result.figures["failed_rules"] == 0
    assert found(result)["ada"]["state"] == "acknowledged"


def test_an_idle_job_clears_when_it_ends(new_workspace):
    workspace = new_workspace(QUICK)
    load(workspace, jobs=[running(1, 0, 5, gpu_util=0.0)])
    assert list(found(workspace.warnings())) == ["1"]
    ended = job(1, 0, 8, state="TIMEOUT", gpu_util=0.0)
    result = at_hour(workspace, 9, ended, running(2, 1, 9))
    assert status(result, "gpu_idle_now")["status"] == "lacks data"
    assert not found(result)
    assert result.table("outcomes").rows[0]["verdict"] == "confirmed"


def test_listing_and_limited_views_write_nothing_and_show_only_their_own(two):
    before = files_of(two)
    ids = {name: row["id"] for name, row in found(two.warnings(record=False)).items()}
    assert files_of(two) == before
    two.acknowledge(ids.values(), note="asked bob about it")
    before, limited = files_of(two), ServedWorkspace(two.path).limited_to("ada", [])
    own = limited.warnings(all=True, preview=True)
    assert [(row["id"], row["state"]) for row in own.table().rows] == [(ids["ada"], "acknowledged")]
    assert "bob" not in repr([own.summary, own.notes, [t.rows for t in own.tables.values()]])
    with pytest.raises(NotFoundError):
        limited.explain(ids["bob"])
    with pytest.raises(NodewiseError, match="operator"):
        limited.snooze(ids["ada"])
    with pytest.raises(ArgumentError):
        limited.warnings(send=True)
    assert files_of(two) == before


def test_a_workspace_that_cannot_be_written_is_only_listed(two, monkeypatch):
    before = files_of(two)
    monkeypatch.setattr(os, "access", lambda *_, **__: False)
    result = two.warnings()
    assert (len(result.table()), files_of(two)) == (2, before)
    assert "cannot write" in result.notes[0]


def test_forgetting_a_user_leaves_no_trace_of_them(two):
    gone = found(two.warnings())["ada"]["id"]
    two.snooze(gone, note="away")
    assert AlertKeeper(Store(two.path)).forget("ada") == 1
    kept = "".join(path.read_text() for path in (two.path / "documents").glob("warnings.json*"))
    assert '"bob"' in kept
    assert '"ada"' not in kept
    assert gone not in kept


def test_an_empty_workspace_and_wrong_calls(workspace, two, run):
    empty = run(workspace, "warnings", "-o", "json")
    assert (empty.exit_code, json.loads(empty.stdout)["tables"]["warnings"]) == (0, [])
    assert not workspace.path.exists()
    for words, code, said in (
        (["acknowledge", "w00000000"], 1, "There is no warning"),
        (["snooze", "w00000000", "--duration", "soon"], 2, "Write 12h"),
        (["warnings", "--send"], 1, "nobody to send to"),
        (["warnings", "--send", "--since", "3d"], 2, "recorded scan"),
    ):
        done = run(two, *words)
        assert (done.exit_code, said in done.stderr) == (code, True)
    (two.path / "documents" / "warnings.json").write_text('{"records": 1}')
    assert "is damaged" in run(two, "warnings").stderr
