import numpy as np
import pytest

from nodewise import Selection
from nodewise.analyses.advice.calibration import choose_level
from nodewise.analyses.advice.rules import LEVELS, STARTING_LEVEL
from support.needs import trace
from support.records import at, job, load

GIB, HOUR = 2**30, 3600.0
REQUEST = {"time_limit_s": 10 * HOUR, "mem_bytes": 64 * GIB, "cpus": 16.0, "node_count": 1}
REQUEST["partition_name"] = "large"
USE = {"mem_peak_bytes": 5 * GIB, "cpu_used_s": 2 * HOUR, "step_tasks": 1}
CORES = "--ntasks=1 --cpus-per-task=4"
NODES = [
    {"node": "big2", "gpu_model": "h100", "gpus": 4.0, "partitions": ["large"]},
    {"node": "big", "gpu_model": "h100", "gpus": 4.0, "partitions": ["large"]},
    {"node": "mid", "gpu_model": "l40s", "gpus": 4.0, "partitions": ["medium"]},
    {"node": "small", "gpu_model": "t4", "gpus": 1.0, "partitions": ["small"]},
]


def runs(name, count=12, first=0, **columns):
    """One-hour runs of a kind of job, twelve hours apart."""
    given = {"job_name": name, **REQUEST, **USE, **columns}
    return [job(f"{name}-{n}", start=12 * n, **given) for n in range(first, first + count)]


@pytest.fixture(scope="module")
def site(new_workspace):
    workspace = new_workspace()
    on_h100 = {"gpu_model": "h100", "partition_name": "large", "gpu_util": 0.25}
    rows = [
        *runs("steady"),
        *runs("wide", node_count=2, gpus=2.0, user_name="ub", node_mem_peak_bytes=4 * GIB),
        *runs("spread unknown", node_count=2, gpus=2.0),
        *runs("ranks", step_tasks=4, task_cpu_used_s=0.9 * HOUR),
        *runs("tasks unknown", step_tasks=None),
        *runs("longest", 1, time_limit_s=24 * HOUR),
        *runs("rare", 9),
        *runs("mostly failing", 4), *runs("mostly failing", 8, 4, state="FAILED"),
        *runs("killed"), *runs("killed", 1, 12, state="FAILED", exit_code=137),
        *runs("late"), *runs("late", 2, 12, state="TIMEOUT", hours=10),
        *runs("once killed", 1, state="OUT_OF_MEMORY"), *runs("once killed", 12, 1),
        *runs("queued"), *runs("queued", 9, 12, state="PENDING", started_at=None, ended_at=None),
        *runs("shell", interactive=True),
        *runs("unmeasured", mem_peak_bytes=None, cpu_used_s=None),
        *runs("light", gpu_mem_peak_bytes=4 * GIB, **on_h100),
        *runs("pair", gpu_mem_peak_bytes=8 * GIB, gpus=2.0, **on_h100),
        *runs("lopsided", gpu_mem_peak_bytes=40 * GIB, gpus=4.0, **on_h100),
        *runs("busy", gpu_mem_peak_bytes=4 * GIB, **on_h100 | {"gpu_util": 0.9}),
        *runs("x", job_name=None), *runs("y", 5, job_name=None, cpus=32.0),
    ]  # fmt: skip
    load(
        workspace,
        jobs=rows,
        nodes=[n | {"gres": f"gpu:{n['gpu_model']}:{n['gpus']:.0f}"} for n in NODES],
    )
    return workspace


@pytest.fixture(scope="module")
def kinds(site):
    result = site.advice()
    return {row["kind"]: row for key in ("advice", "unchanged") for row in result.table(key).rows}


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("steady", f"{CORES} --mem=10G --time=02:15:00"),
        ("1 GPU, 16 cores, 10 h", f"{CORES} --mem=10G --time=02:15:00"),
        ("wide", "--mem=8G --time=02:15:00"),
        ("spread unknown", "--time=02:15:00"),
        ("ranks", "--ntasks=4 --cpus-per-task=2 --mem=10G --time=02:15:00"),
        ("tasks unknown", "--mem=10G --time=02:15:00"),
        ("unmeasured", "--time=02:15:00"),
        ("once killed", "--time=02:15:00"),
        ("late", "--time=15:00:00"),
        ("killed", ""),
        ("mostly failing", ""),
        ("queued", ""),
        ("busy", f"{CORES} --mem=10G --time=02:15:00"),
        ("light", f"--partition=small {CORES} --gres=gpu:t4:1 --mem=10G --time=02:45:00"),
        ("pair", "--partition=medium --gres=gpu:l40s:2 --mem=10G --time=02:45:00"),
        ("lopsided", "--mem=10G --time=02:15:00"),
    ],
)
def test_the_lines(kinds, kind, options):
    assert kinds[kind]["sbatch"] == "\n".join(f"#SBATCH {option}" for option in options.split())


def test_rare_and_interactive_jobs_get_none(kinds):
    assert not {"rare", "shell", "1 GPU, 32 cores, 10 h"} & kinds.keys()


def test_the_savings(kinds):
    expected = {
        "saved_reserved_gpu_hours": 12 * 7.75,
        "saved_reserved_core_hours": 12 * 7.75 * 16,
        "saved_mem_gib_hours": 12 * 54,
        "saved_core_hours": 12 * 12,
    }
    assert {key: kinds["steady"][key] for key in expected} == pytest.approx(expected)
    assert kinds["wide"]["saved_mem_gib_hours"] == pytest.approx(12 * 2 * (32 - 8))
    assert kinds["pair"]["freed_gpu_hours"] == pytest.approx(24)
    assert kinds["unmeasured"]["saved_mem_gib_hours"] is None


def test_a_selection_changes_the_jobs_counted_and_not_the_lines(site, kinds):
    (row,) = site.advice(Selection(user="ub", since=at(120))).table().rows
    assert (row["sbatch"], row["jobs"]) == (kinds["wide"]["sbatch"], 2)
    assert site.job("wide-3").commands["Request next time"] == row["sbatch"]


def test_the_replay_counts_kills_and_saves_nothing_on_them(workspace):
    rows = [*runs("a", 20), *runs("a", 1, 20, hours=3), *runs("b", 15)]
    load(workspace, jobs=[*rows, *runs("b", 1, 15, mem_peak_bytes=11 * GIB)])
    figures = workspace.backtest_advice(test_from=at(0)).figures
    counts = [
        figures[f"{key}jobs"] for key in ("replayed_", "advised_", "time_killed_", "mem_killed_")
    ]
    assert counts == [37, 11 + 6, 1, 1]
    assert figures["kill_rate"] == pytest.approx(2 / 17)
    assert figures["within_limit"] is False
    assert figures["saved_reserved_hours"] == pytest.approx(15 * 7.75)


@pytest.mark.slow
def test_a_run_that_ends_after_a_submission_does_not_change_its_advice(new_workspace):
    def replay(**other):
        workspace = new_workspace()
        given = {"job_name": "a", **REQUEST, **USE}
        rows = [job("other", 200, **given | other), job("probe", 202, account="probe", **given)]
        load(workspace, jobs=[*runs("a"), *rows])
        result = workspace.backtest_advice(Selection(account="probe"), test_from=at(0))
        return result.figures["saved_reserved_hours"]

    assert replay(hours=2) == replay(hours=10, state="TIMEOUT") == 7.75
    assert replay(hours=1.5) == 6.75


@pytest.mark.slow
def test_the_margin_follows_the_site(new_workspace):
    def measured(spread):
        rng, workspace = np.random.default_rng(1), new_workspace()
        rows = [
            job(f"{kind}-{n}", 48 * kind + 24 * n, min(float(rng.lognormal(0, spread)), 99),
                job_name=f"k{kind}", time_limit_s=100 * HOUR)
            for kind in range(150)
            for n in range(30)
        ]  # fmt: skip
        load(workspace, jobs=rows)
        return workspace.backtest_advice().figures

    steady, erratic = measured(0.05), measured(1.2)
    assert erratic["baseline_kill_rate"] > 0.02 > erratic["kill_rate"]
    assert steady["kill_rate"] == 0
    assert steady["saved_reserved_share"] > erratic["saved_reserved_share"] > 0.3


@pytest.mark.parametrize(
    ("advised", "killed", "level"),
    [
        (0, [0], STARTING_LEVEL),
        (1000, [0], 0),
        (1000, [50, 30, 20, 14, 12, 5], 5),
        (30, [1], STARTING_LEVEL),
        (1000, [50], None),
    ],
)
def test_choosing_a_level(advised, killed, level):
    kills = np.array((killed + killed[-1:] * len(LEVELS))[: len(LEVELS)], dtype=float)
    assert choose_level(np.full(len(LEVELS), advised), kills, kills, allowed=0.015) == level


def test_a_shorter_limit_is_not_called_saved_hours(workspace):
    load(workspace, jobs=runs("a", mem_peak_bytes=None, cpu_used_s=None))
    result = workspace.advice()
    assert result.figures["saved_reserved_share"] == pytest.approx(0.775)
    assert "77.5% shorter" in result.summary[0]
    assert "saved" not in result.summary[0]


def test_a_run_that_is_long_past_or_still_going_is_not_killed(new_workspace):
    workspace = new_workspace("[advice]\nhistory_runs = 10\n")
    going = {"state": "RUNNING", "ended_at": None, "observed_at": at(12 * 30 + 4)}
    rows = [*runs("a", 1, mem_peak_bytes=20 * GIB), *runs("a", 29, 1), *runs("a", 1, 30, **going)]
    load(workspace, jobs=rows)
    (row,) = workspace.advice().table().rows
    assert (row["advised_mem_per_node_bytes"], row["advised_time_limit_s"]) == (40 * GIB, 29700)
    replay = workspace.backtest_advice(test_from=at(12 * 29)).figures
    assert replay["saved_mem_gib_hours"] == 64 - 40


def test_gpus_without_a_type_are_asked_for_by_a_feature(workspace):
    nodes = [
        {"node": m, "gpu_model": m, "gpus": 4.0, "gres": "gpu:4", "features": [m],
         "partitions": ["large"]} for m in ("h100", "l4")
    ]  # fmt: skip
    light = runs("a", gpu_mem_peak_bytes=4 * GIB, gpu_model="h100", gpu_util=0.25)
    load(workspace, jobs=light, nodes=nodes)
    assert "--gres=gpu:1\n#SBATCH --constraint=l4\n" in workspace.advice().table().rows[0]["sbatch"]


def test_the_simulated_cluster_stays_within_the_limit(simulated):
    figures = simulated.backtest_advice().figures
    assert figures["advised_jobs"] > figures["replayed_jobs"] / 3
    assert figures["kill_rate"] < 0.02


def test_ricc_stays_within_the_limit(workspace):
    workspace.ingest(trace("swf/RICC-2010-2.swf.gz"))
    figures = workspace.backtest_advice().figures
    assert figures["kill_rate"] < 0.02 < figures["baseline_kill_rate"]
    assert figures["saved_reserved_core_hours"] > 100_000
