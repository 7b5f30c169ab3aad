import shlex

import numpy as np
import pytest

from nodewise import NodewiseError, Selection
from nodewise.render.charts import chart_spec
from support import needs
from support.records import at, job, load

BAD = "bad'; touch x"
ORDINARY = [f"n{number:02}" for number in range(24)]
SPECIAL = [BAD, "host", "private", "array", "repaired", "partner"]
HOURS = 1440


def planted(seed=0):
    """Twelve users whose jobs fail one time in ten, and a trap on each special node."""
    random, jobs = np.random.default_rng(seed), []

    def add(nodes, chance, user, hour=None, **columns):
        state = "FAILED" if random.random() < chance else "COMPLETED"
        start = random.uniform(0, HOURS) if hour is None else hour
        jobs.append(job(len(jobs), start, 0.5, nodes=nodes, state=state, user_name=user, **columns))

    for node in ORDINARY + SPECIAL:
        for turn in range(150):
            hour = random.uniform(0, HOURS)
            broken = node == BAD or (node == "repaired" and hour < HOURS / 2)
            add([node], 0.7 if broken else 0.1, f"u{turn % 12}", hour)
    for turn in range(120):
        add(["host" if turn % 5 else ORDINARY[turn % 24]], 0.9, "careless")
        add(["private"], 1, "u1", job_name="only ever here")
        add(["array"], 1, "u2", 700 + turn / 100, family_id="one array")
        add([BAD, "partner"], 0.7, f"u{turn % 12}")
    add(["rare"], 1, "u3")
    add(["rare"], 1, "u4")
    return jobs


@pytest.fixture(scope="module")
def cluster(new_workspace):
    workspace = new_workspace()
    load(workspace, jobs=planted())
    return workspace


@pytest.fixture(scope="module")
def result(cluster):
    return cluster.nodes()


@pytest.fixture(scope="module")
def rows(result):
    return {row["node"]: row for row in result.table().rows}


def test_only_nodes_that_fail_everybodys_jobs_are_flagged(rows):
    assert {name for name, row in rows.items() if row["flagged"]} == {BAD, "repaired"}
    assert min(rows[name]["failure_rate"] for name in ("host", "private", "array")) > 0.3
    assert rows[BAD]["failure_ratio_low"] > 1


def test_bands_and_order(rows):
    assert [(name, rows[name]["band"]) for name in list(rows)[:2]] == [
        (BAD, "critical"),
        ("repaired", "watch"),
    ]
    assert rows["repaired"]["trend"] == "falling"
    assert (list(rows)[-1], rows["rare"]["band"]) == ("rare", "too little data")
    assert rows["rare"]["failure_ratio"] < 2 < 2 / rows["rare"]["expected_failures"]


def test_a_family_counts_once_and_a_multi_node_job_is_shared(rows):
    failed = [each for each in planted() if each["state"] == "FAILED"]
    alone = [each["nodes"][0] for each in failed if len(each["nodes"]) == 1]
    together = len(failed) - len(alone)
    assert rows["array"]["observed_failures"] == alone.count("array") - 119
    assert rows["partner"]["observed_failures"] == alone.count("partner") + together / 2


def test_the_drain_line_survives_a_shell(result, rows):
    (line,) = result.commands.values()
    reason = f"Reason=nodewise: {rows[BAD]['reason']}"
    assert shlex.split(line) == ["scontrol", "update", f"NodeName={BAD}", "State=DRAIN", reason]


def test_a_filter_chooses_rows_and_changes_no_figure(cluster, rows):
    assert cluster.nodes(Selection(node=BAD)).table().rows == [rows[BAD]]


def test_a_replay_knows_nothing_of_later_outcomes(cluster, new_workspace):
    cut, other = at(900), new_workspace()
    flipped = {"FAILED": "COMPLETED", "COMPLETED": "NODE_FAIL"}
    changed = [
        each | {"state": flipped[each["state"]]} if each["ended_at"] >= cut else each
        for each in planted()
    ]
    load(other, jobs=[*changed, job("later", 1000, nodes=["new"])])
    first, second = (each.nodes(Selection(until=cut)).table().rows for each in (cluster, other))
    assert first == [pytest.approx(row) for row in second]
    assert {row["node"]: row["band"] for row in first}["repaired"] != "healthy"


def test_a_nodes_excess_is_the_sum_of_its_users_and_its_weeks(cluster, rows):
    detail = cluster.node(BAD)
    assert detail.figures["rank"] == 1
    for table in ("users", "weeks"):
        for key in ("observed_failures", "expected_failures"):
            assert sum(row[key] for row in detail.table(table).rows) == pytest.approx(
                rows[BAD][key]
            )
    assert len(detail.table("jobs")) == 270
    assert detail.figures["gpu_hours"] == pytest.approx(150 * 0.5 + 120 * 0.25)


def test_an_unknown_node_is_refused_with_the_nearest_name(cluster):
    with pytest.raises(NodewiseError, match="Did you mean 'repaired'"):
        cluster.node(["host", "repaird"])


def test_the_window_shrinks_to_the_latest_jobs(new_workspace):
    workspace = new_workspace("[node_risk]\nmax_jobs = 30\n")
    load(workspace, jobs=[job(number, number, nodes=["a"]) for number in range(100)])
    result = workspace.nodes()
    assert result.table().rows[0]["compared_jobs"] == 30
    assert any("max_jobs" in note for note in result.notes)


def test_the_simulators_bad_nodes_are_found(simulated, simulation):
    truth, fleet = simulation.truth, simulated.nodes()
    rows = fleet.table().rows
    assert {row["node"] for row in rows if row["flagged"]} == set(truth.bad_node_names)
    assert {row["node"] for row in rows if not row["in_service"]} >= set(truth.nodes_down_at_end)
    names = [truth.innocent_node, truth.bad_node_names[0]]
    compared = simulated.node(names)
    assert [row["node"] for row in compared.table().rows] == names
    for shown in (fleet, compared):
        assert all(chart_spec(shown, chart)["data"]["values"] for chart in shown.charts)


COMMANDS = [["nodes"], ["place"], ["backtest", "nodes"], ["backtest", "placement"]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tables", "words"),
    [
        ({}, "No nodes are known"),
        ({"jobs": [job(1)]}, "carry no node names"),
        ({"nodes": [{"node": "a"}]}, ""),
        ({"jobs": [{"job_id": "1", "state": "FAILED", "nodes": ["a"]}]}, ""),
    ],
    ids=["empty", "no names", "inventory alone", "no times"],
)
def test_thin_data_is_no_error(workspace, run, tables, words):
    if tables:
        load(workspace, **tables)
    for command in COMMANDS + [["node", "a"]] * (not words):
        done = run(workspace, *command)
        assert (done.exit_code, words in done.stdout) == (0, True), done.output


def test_clusters_are_judged_apart(workspace):
    for name, state in (("east", "FAILED"), ("west", "COMPLETED")):
        jobs = [job(number, number, nodes=["a"], state=state) for number in range(12)]
        load(workspace, cluster=name, jobs=jobs)
    rows = workspace.node("a").table().rows
    assert {row["cluster"]: row["observed_failures"] for row in rows} == {"east": 12, "west": 0}
    assert not any(row["flagged"] for row in rows)


def test_one_users_failures_flag_no_node_on_ccr(workspace):
    workspace.ingest(needs.trace("sacct/ccr"))
    rows = workspace.nodes().table().rows
    assert max(row["failure_rate"] or 0 for row in rows if row["jobs"] > 50) > 0.4
    assert not any(row["flagged"] for row in rows)


def test_the_reason_quotes_the_raw_counts(result, rows):
    row = rows["array"]
    assert row["compared_failed_jobs"] > 120 > row["observed_failures"]
    assert row["reason"].startswith(
        f"{row['compared_failed_jobs']} of 270 jobs failed or timed out, "
    )
    assert f"{row['failure_ratio']:.1f} times the expected rate" in row["reason"]
    assert rows["rare"]["reason"] == "only 2 jobs, of which 2 failed or timed out"
    assert {"compared_jobs", "compared_failed_jobs"} <= set(result.table().shown)


def test_an_earlier_moment_is_labelled_and_gives_no_drain_line(cluster):
    then = Selection(until=at(900))
    for past in (cluster.nodes(then), cluster.node(BAD, then)):
        assert "critical" in past.summary[0]
        assert "as of 2025-04-09 12:00" in past.summary[-1]
        assert not past.commands


def test_a_node_that_is_down_is_named_and_never_the_most_reliable(workspace):
    jobs = [job(n, n, nodes=["abcd"[n % 4]]) for n in range(48)]
    down = {"node": "d", "state": "DOWN", "observed_at": at(48)}
    load(workspace, jobs=jobs, nodes=[down])
    fleet = workspace.nodes()
    assert fleet.summary[0].endswith("1 is out of service (d).")
    assert [row["band"] for row in fleet.table().rows] == ["out of service", *["healthy"] * 3]
    ends = workspace.overview().table("nodes").rows
    assert [row["node"] for row in ends if row["reliability"] == "most"] == ["b", "c"]
