from datetime import UTC, datetime

import pytest

from support.staged import fuzz, stage

HEADER = "Cluster|NodeName|TimeStart|TimeEnd|State|Reason|User\n"
LONG_REASON = "Xid 79: GPU fell off the bus, and then some more"


def at(minute, second, hour=4):
    return datetime(2026, 12, 25, hour, minute, second, tzinfo=UTC)


@pytest.mark.parametrize("name", ["sacctmgr_event.txt", "sacctmgr_event_wide.txt"])
def test_parsable_events_with_a_delimiter_in_the_reason(workspace, captured, name):
    staged = stage(workspace, captured / name)
    assert staged.format == "slurm-events"
    assert staged.values("node", "started_at", "ended_at", "category", "reason") == [
        ("gpu02", at(7, 36), None, "DRAIN", 'ECC errors | "gpu 2'),
        ("gpu03", at(6, 49), at(6, 52), "DOWN", "Xid 79: GPU fell off the bus"),
        (None, at(6, 35), None, None, "Cluster Registered TRES"),
    ]
    assert set(staged.values("cluster")) == {("testcl",)}


def test_every_layout_gives_the_same_events(workspace, captured):
    parsable, closed, fixed = (
        stage(workspace, captured / f"events_{name}.txt")
        for name in ("parsable", "closed_no_header", "fixed")
    )
    assert parsable.by("node")["cpu01"]["reason"] == "two\nlines"
    assert closed.rows == parsable.rows
    cut = {"reason": LONG_REASON[:29] + "+", "assumed": ["reason"]}
    assert fixed.by("node") == parsable.by("node") | {"gpu03": parsable.by("node")["gpu03"] | cut}
    assert "cut short" in fixed.notes[0]
    assert parsable.rejects == closed.rejects == fixed.rejects == {}


def test_a_whole_reason_replaces_a_cut_one(workspace, captured):
    workspace.ingest(captured / "events_parsable.txt", captured / "events_fixed.txt")
    query = "SELECT reason FROM node_events WHERE node = 'gpu03'"
    assert workspace.sql(query).data.to_pylist() == [{"reason": LONG_REASON}]


def test_a_cut_node_name_rejects_the_row(read, captured):
    text = (captured / "events_fixed.txt").read_text().replace("gpu03" + " " * 10, "g" * 14 + "+")
    assert read(text).rejects == {7: "its node was cut short to fit the column"}


def test_bad_rows_and_repeated_headers(read):
    staged = read(
        f"$ sacctmgr -P show event\n{HEADER}"
        "c|a|soon|Unknown|DOWN|x|root(0)\n"
        "c|b|2025-01-02T00:00:00|2025-01-01T00:00:00|DOWN|x|root(0)\n"
        f"c|d\n\n{HEADER}"
        "c|e|2025-01-02T00:00:00|Unknown|DOWN*|Not responding|slurm(9)\n"
    )
    assert staged.rejects == {
        3: "TimeStart 'soon' is not a time",
        4: "it ends before it starts",
        5: "it has 2 fields where 7 are expected",
    }
    assert staged.values("node", "category") == [("e", "DOWN")]


def test_an_event_across_the_repeated_hour(read):
    row = "c|a|2025-10-26T02:50:00|2025-10-26T02:10:00|DOWN|x|root(0)\n"
    assert read(HEADER + row, zone="Europe/Berlin").values("started_at", "ended_at") == [
        (datetime(2025, 10, 26, 0, 50, tzinfo=UTC), datetime(2025, 10, 26, 1, 10, tzinfo=UTC))
    ]


def test_another_table_with_these_columns_is_not_sacctmgrs(read):
    staged = read("Node Name|Start|End|Category\na|2025-01-01 10:00:00|2025-01-02 10:00:00|fan\n")
    assert staged.format != "slurm-events"


def test_named_columns(read):
    staged = read("a|1798171656|fan\n", columns=["NodeName", "Start", "Reason"])
    assert staged.values("node", "started_at", "reason") == [("a", at(7, 36), "fan")]


@pytest.mark.parametrize("name", ["events_parsable.txt", "events_fixed.txt"])
def test_damage_ends_in_rows_or_a_refusal(workspace, captured, tmp_path, name):
    content = (captured / name).read_bytes()
    assert fuzz(workspace, tmp_path / name, content, range(8), format="slurm-events")
