import pytest

from nodewise import Selection
from nodewise.domain.errors import NotFoundError
from support.records import at, job, load

GIB = 2**30
YEAR = 365 * 24


@pytest.fixture(scope="module")
def site(new_workspace):
    workspace = new_workspace()
    sized = {"mem_bytes": 64 * GIB, "time_limit_s": 36000.0, "partition_name": "main"}
    rows = [
        job(1, hours=2, state="REQUEUED", **sized),
        job(1, start=3, hours=1, cpu_used_s=3600.0, mem_peak_bytes=8 * GIB, gpu_util=0.5,
            step_tasks=1, **sized),
        job(2, start=-6 * YEAR, hours=5, state="FAILED"),
        job(2, hours=3),
        job("3_0", job_id_raw="4", hours=1, cpu_used_s=4 * 3600.0),
        job("3_1", job_id_raw="3", hours=3, cpu_used_s=0.0, state="FAILED", exit_code=127),
        job(5, state="OUT_OF_MEMORY", job_name="big", node_count=2, gpus=2.0, **sized),
        job(6, start=2, job_name="big", node_count=2, gpus=2.0, mem_peak_bytes=GIB, **sized),
        job(7, state="TIMEOUT", job_name="slow", hours=10, **sized),
        job(8, state="FAILED", exit_code=137, user_name="ub", nodes=["n1"]),
        job(9, job_name="longest", **sized | {"time_limit_s": 86400.0}),
    ]  # fmt: skip
    events = [{"node": "n1", "started_at": at(1.1), "category": "DOWN", "reason": "Kernel panic"}]
    load(workspace, "east", jobs=rows, node_events=events)
    ran = {"cpu_used_s": 60.0, "mem_peak_bytes": GIB, **sized}
    tasks = [job(f"20_{n}", job_id_raw=f"2{n:02}", exit_code=0) for n in range(12)]
    for n in (2, 9, 10, 11):
        tasks[n] |= {"state": "FAILED", "exit_code": 3}
    more = [
        *tasks,
        job(21, job_name="went on", step_exit_code=1, step_exit_signal=0, **ran),
        job(22, state="FAILED", exit_code=11, exit_signal=0),
        job(26, state="FAILED", exit_code=9, job_name="small", **ran),
        job(27, step_exit_code=0, step_exit_signal=125),
        job(23, state="CANCELLED", cancelled_by_root=True),
        job(24, state="TIMEOUT", hours=1, time_limit_s=3600.0, partition_name="long"),
        job(28, time_limit_s=36000.0, partition_name="long"),
        job(25, state="TIMEOUT", hours=1, time_limit_s=3600.0, partition_name="short"),
    ]
    load(workspace, "east", jobs=more)
    load(workspace, "west", jobs=[job(7, start=-1, hours=4)])
    return workspace


def test_attempts_add_up_and_the_latest_gives_the_efficiencies(site):
    result = site.job(1)
    assert [row["state"] for row in result.table().rows] == ["REQUEUED", "COMPLETED"]
    expected = {
        "attempts": 2, "gpu_hours": 3, "cost": 7.5, "cpu_efficiency": 0.25,
        "ram_efficiency": 0.125, "time_efficiency": 0.1, "gpu_util": 0.5,
    }  # fmt: skip
    assert {key: result.figures[key] for key in expected} == pytest.approx(expected)
    assert result.figures["allocated_vram_efficiency"] is None


def test_a_first_guess_is_labelled_as_one(site):
    result = site.job(1)
    assert result.commands["Request next time"].split("\n") == [
        "#SBATCH --ntasks=1",
        "#SBATCH --cpus-per-task=3",
        "#SBATCH --mem=17G",
        # Its first attempt had run for two hours.
        "#SBATCH --time=04:15:00",
    ]
    assert any("first guess" in note for note in result.notes)


def test_a_reused_id_is_another_job(site):
    latest, earlier = site.job("2"), site.job("2", Selection(until="2020-01-01"))
    assert (latest.figures["gpu_hours"], earlier.figures["gpu_hours"]) == (3, 5)
    assert any("also names 1 other" in note for note in latest.notes)
    assert site.job("7").figures["gpu_hours"] == 10
    assert site.job("7", Selection(cluster="west")).figures["gpu_hours"] == 4


def test_a_task_is_found_by_either_id(site):
    assert site.job("4").figures == site.job("3_0").figures


def test_an_array_is_summarised(site):
    figures = site.job("3").figures
    assert (figures["job_id"], figures["tasks"], figures["failed_tasks"]) == ("3", 2, 1)
    assert (figures["gpu_hours"], figures["cpu_efficiency"]) == (4, 0.25)
    assert (figures["state"], figures["cause"]) == (None, "command not found")


def test_after_a_kill_it_asks_for_more_and_never_for_less(site):
    assert site.job(5).commands == {"Request next time": "#SBATCH --mem=48G"}
    assert site.job(7).commands == {"Request next time": "#SBATCH --time=15:00:00"}
    assert site.job(6).commands == {}


def test_the_explanation_gives_the_evidence(site):
    story = " ".join(site.job(8).summary)
    assert "does not prove" in story
    assert "n1 had an event: Kernel panic" in story


def test_a_job_outside_the_selection_is_not_found(site, run):
    with pytest.raises(NotFoundError):
        site.job(8, Selection(user="ua"))
    refusal = run(site, "job", "it's")
    assert (refusal.exit_code, refusal.stdout) == (1, "")


@pytest.mark.parametrize("pasted", ["8.0", "8.batch", "slurm-8.out", "logs/slurm-8.out"])
def test_a_step_or_an_output_file_names_its_job(site, pasted):
    assert site.job(pasted).figures["job_id"] == "8"


def test_a_missing_job_says_how_to_find_it(site, workspace):
    with pytest.raises(NotFoundError, match="`nodewise job 20` shows its array"):
        site.job("20_99")
    with pytest.raises(NotFoundError, match=r"The data ends at .* `nodewise sync`"):
        site.job(999)
    with pytest.raises(NotFoundError, match="Nothing is loaded"):
        workspace.job(999)


def test_an_arrays_failed_tasks_are_named_and_come_first(site):
    result = site.job(20)
    assert "Failed or timed out: 20_2, 20_9, 20_10, 20_11." in result.summary
    assert result.commands["Run only those tasks again"] == "#SBATCH --array=2,9-11"
    listed = [row["job_id"] for row in result.table("attempts").rows]
    assert listed[:5] == ["20_2", "20_9", "20_10", "20_11", "20_0"]


def test_a_completed_job_with_a_failed_step_gets_no_advice(site):
    result = site.job(21)
    assert "steps ended with exit code 1" in " ".join(result.summary)
    assert "steps ran out of memory" in " ".join(site.job(27).summary)
    assert result.commands == {}


def test_a_code_that_may_have_lost_its_128_is_not_called_a_signal(site):
    result = site.job(22)
    assert result.figures["cause"] == "exit code 11"
    assert "segmentation fault" in " ".join(result.summary)
    assert "slurm-22.out" in " ".join(result.summary)


def test_it_says_who_cancelled(site):
    assert "Root cancelled it." in site.job(23).summary


def test_a_limit_that_the_partition_has_never_allowed_is_not_advised(site):
    assert site.job(24).commands == {"Request next time": "#SBATCH --time=01:30:00"}
    assert site.job(25).commands == {}
    assert "in short than 1 h. There is room for 1.5 h in main, long." in site.job(25).summary[-1]


def test_more_memory_stops_at_the_nodes_and_covers_the_other_runs(workspace):
    def ran(number, name, gib, **columns):
        return job(
            number, job_name=name, gpus=0.0, mem_bytes=gib * GIB, partition_name="p", **columns
        )

    killed = [ran(n, f"k{n}", gib, state="OUT_OF_MEMORY") for n, gib in enumerate((256, 200, 8))]
    nodes = [
        {"node": name, "partitions": [name], "mem_bytes": gib * GIB, "gpus": 0.0}
        for name, gib in (("p", 256), ("fat", 1024))
    ]
    load(workspace, jobs=[*killed, ran(9, "k2", 64, mem_peak_bytes=40 * GIB)], nodes=nodes)
    results = [workspace.job(number) for number in range(3)]
    advised = [result.commands.get("Request next time") for result in results]
    assert advised == [None, "#SBATCH --mem=256G", "#SBATCH --mem=50G"]
    assert "in p is 256 GiB. There is room for 384 GiB in fat." in results[0].summary[-1]


def test_a_requeued_task_counts_by_how_it_ended(workspace):
    attempts = [job("1_0", state="NODE_FAIL"), job("1_0", 2, state="TIMEOUT"), job("1_1")]
    load(workspace, jobs=attempts)
    result = workspace.job(1)
    assert result.summary[0].startswith("ua's array has 2 tasks")
    assert result.figures["cause"] == "time limit"


def test_idle_gpus_are_shown_and_unmeasured_ones_are_not(workspace):
    running = {"state": "RUNNING", "ended_at": None, "observed_at": at(5), "gpus": 2.0}
    uses = [
        running | {"gpu_util": 0.6, "gpu_idle_s": 10800.0},
        running | {"gpu_util_peak": 0.0},
        {"gpu_util": 0.0},
        {"gpu_util": 0.03},
        running | {"gpu_util": 0.6, "gpu_idle_s": 0.0},
        running,
    ]
    load(workspace, jobs=[job(number, hours=5, **use) for number, use in enumerate(uses)])
    assert [" ".join(workspace.job(number).summary[1:]) for number in range(6)] == [
        "Idle now: its 2 GPUs, for 3 h. Cancel it if it has stalled.",
        "Idle now: its 2 GPUs, for 5 h. Cancel it if it has stalled.",
        "Never used: its 1 GPU.",
        "Mostly idle: its 1 GPU, at no more than 3% use.",
        "",
        "",
    ]


def test_a_kill_far_below_the_memory_asked_for_does_not_raise_it(site):
    assert site.job(26).commands == {}


def test_advice_stops_at_the_longest_limit_that_was_seen(workspace):
    at_most = [job(n, user_name=f"u{n}", time_limit_s=7200.0) for n in range(3)]
    late = [job(h, hours=h, state="TIMEOUT", time_limit_s=h * 3600.0) for h in (1.5, 2.0)]
    load(workspace, jobs=[row | {"partition_name": "p"} for row in (*at_most, *late)])
    assert workspace.job("1.5").commands == {"Request next time": "#SBATCH --time=02:00:00"}
    assert workspace.job("2.0").commands == {}
    assert "Write checkpoints" in workspace.job("2.0").summary[-1]
