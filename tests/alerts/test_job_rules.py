"""Each rule about jobs and people fires on a planted case, and not on its healthy twin."""

import random

import pytest

from support.alerts import DAY, NODE_RULES, QUICK, configured, found, off, running, status
from support.records import at, job, load

GIB = 2**30
NODES = [
    {"node": "g1", "gpu_model": "a100", "gpus": 4.0, "gpu_mem_bytes": 80 * GIB},
    {"node": "g2", "gpu_model": "a100", "gpus": 4.0, "gpu_mem_bytes": 80 * GIB},
    {"node": "t1", "gpu_model": "t4", "gpus": 4.0, "gpu_mem_bytes": 16 * GIB},
    {"node": "c1", "gpus": 0.0},
    {"node": "c2", "gpus": 0.0},
]
ON_GPU = {"gpus": 1.0, "cpus": 8.0, "gpu_util": 0.9, "gpu_mem_peak_bytes": 70 * GIB,
          "gpu_model": "a100", "nodes": ["g1"]}  # fmt: skip
ON_CPU = {"gpus": 0.0, "cpus": 32.0, "nodes": ["c1"]}
# The twin's job, what the planted one does otherwise, and the hours that this comes to.
CASES = {
    "gpu_zero_use": (ON_GPU, {"gpu_util": 0.0}, 100),
    "gpu_low_use": (ON_GPU | {"gpus": 2.0}, {"gpu_util": 0.1}, 180),
    "gpu_too_powerful": (ON_GPU, {"gpu_util": 0.1, "gpu_mem_peak_bytes": 2 * GIB}, 100),
    "gpu_excess_cores": (ON_GPU, {"cpus": 32.0, "busy": 0.2}, 2400),
    "gpu_excess_ram": (ON_GPU, {"mem_bytes": 200 * GIB}, 100),
    "gpu_spread": (ON_GPU | {"gpus": 2.0}, {"nodes": ["g1", "g2"]}, 200),
    "gpu_time_limit": (ON_GPU, {"time_limit_s": 1200 * 3600.0}, 1100),
    "cpu_zero_use": (ON_CPU, {"busy": 0.0}, 3200),
    "cpu_low_use": (ON_CPU, {"busy": 0.25}, 2400),
    "cpu_excess_ram": (ON_CPU, {"mem_bytes": 250 * GIB}, 22000),
    "cpu_serial": (ON_CPU, {"busy": 1 / 32}, 3100),
    "cpu_spread": (ON_CPU, {"nodes": ["c1", "c2"]}, 3200),
    "cpu_time_limit": (ON_CPU, {"time_limit_s": 600 * 3600.0}, 16000),
}


def sound_job(number, user, **columns):
    row = {"mem_bytes": 32 * GIB, "mem_peak_bytes": 30 * GIB, "time_limit_s": 110 * 3600.0}
    row |= {"partition_name": "main", "step_tasks": len(columns["nodes"]), **columns}
    row["cpu_used_s"] = row.pop("busy", 0.95) * row["cpus"] * 100 * 3600
    return job(number, 0, 100, user_name=user, account=f"lab_{user}", **row)


@pytest.fixture(scope="module")
def planted(new_workspace):
    jobs = []
    for rule, (twin, fault, _) in CASES.items():
        jobs.append(sound_job(len(jobs), rule, **(twin | fault)))
        jobs.append(sound_job(len(jobs), f"twin_{rule}", **twin))
    jobs += [
        running(50, 90, 100, user_name="never", gpus=2.0, gpu_util=0.0, qos="debug"),
        running(51, 90, 100, user_name="stalled", gpu_util=0.6, gpu_idle_s=3 * 3600.0),
        running(52, 90, 100, user_name="twin_busy", gpu_util=0.6, gpu_idle_s=0.0),
        running(53, 99.5, 100, user_name="twin_loading", gpus=8.0, gpu_util=0.0),
        running(54, 90, 100, user_name="twin_unmeasured"),
        *(running(f"55_{n}", 96, 100, user_name="array", gpu_util=0.0) for n in range(3)),
    ]
    for first, user in ((100, "looper"), (200, "twin_mended")):
        jobs += [
            job(first + n, 80 + n, 0.1, user_name=user, job_name="train", state="FAILED",
                exit_code=127, partition_name="short")
            for n in range(9)
        ]  # fmt: skip
    jobs.append(job(209, 90, 0.1, user_name="twin_mended", job_name="train"))
    workspace = new_workspace(QUICK)
    load(workspace, jobs=jobs, nodes=[n | {"cpus": 32.0, "mem_bytes": 256 * GIB} for n in NODES])
    return workspace


@pytest.fixture(scope="module")
def result(planted):
    return planted.warnings(record=False)


@pytest.mark.parametrize("rule", CASES)
def test_each_efficiency_rule_names_the_planted_user(result, rule):
    warning = found(result, rule)[rule]
    assert warning["at_stake_hours"] == pytest.approx(CASES[rule][2])
    assert warning["at_stake_cost"] > 0
    assert warning["account"] == f"lab_{rule}"
    assert warning["projection"].startswith("Projection: ")


def test_no_twin_is_warned_of(result):
    assert result.figures["failed_rules"] == 0
    rows = [*result.table().rows, *result.table("others").rows]
    assert [row["title"] for row in rows if row["user_name"].startswith("twin")] == []


def test_the_stake_is_the_cost_of_the_hours_lost(result):
    assert found(result, "gpu_low_use")["gpu_low_use"]["at_stake_cost"] == pytest.approx(180 * 2.5)
    assert found(result, "cpu_serial")["cpu_serial"]["at_stake_cost"] == pytest.approx(3100 * 0.03)
    assert any("Costs assume" in note for note in result.notes)


def test_idle_running_jobs_also_after_a_busy_start(result):
    idle = found(result, "gpu_idle_now")
    hours = {name: row["at_stake_hours"] for name, row in idle.items()}
    assert hours == pytest.approx({"50": 20, "51": 3, "55": 12})
    assert "after a busy start" in idle["51"]["evidence"]
    assert idle["55"]["command"] == "scancel 55_0 55_1 55_2"


def test_a_retry_loop_until_it_is_mended(result):
    (loop,) = found(result, "retry_loop").values()
    assert loop["user_name"] == "looper"
    assert "9 tries" in loop["evidence"]
    assert "command not found" in loop["evidence"]


def test_one_cause_makes_one_entry_in_the_inbox(result):
    low, zero = (found(result, rule)["gpu_zero_use"] for rule in ("gpu_low_use", "gpu_zero_use"))
    assert [low["covered_by"], zero["covered_by"]] in ([None, low["id"]], [zero["id"], None])
    assert all(row["covered_by"] is None for row in result.table().rows)
    assert len(result.table()) <= 15


def test_exemptions_by_user_account_qos_and_partition(planted, result):
    exempt = """[warnings]
        exempt_users = ["gpu_low_use"]
        exempt_accounts = ["lab_cpu_serial"]
        exempt_qos = ["debug"]
        [warnings.retry_loop]
        exempt_partitions = ["short"]
        [efficiency.gpu_spread]
        exempt_users = ["gpu_spread"]
    """
    try:
        after = configured(planted, exempt + QUICK).warnings(record=False)
    finally:
        configured(planted, QUICK)
    spared = {"gpu_low_use", "cpu_serial", "50", "looper", "gpu_spread"}
    assert found(result).keys() - found(after).keys() == spared


@pytest.mark.parametrize(
    ("rule", "line"),
    [
        ("gpu_excess_ram", "#SBATCH --mem=61G"),
        ("cpu_excess_ram", "#SBATCH --mem=61G"),
        ("gpu_excess_cores", "#SBATCH --cpus-per-task=13"),
        ("cpu_time_limit", "#SBATCH --time=8-08:"),
        ("gpu_spread", "#SBATCH --nodes=1\n  #SBATCH --ntasks-per-node=2"),
        ("cpu_serial", "#SBATCH --cpus-per-task=1"),
    ],
)
def test_a_mail_has_the_line_that_answers_its_rule(mails, rule, line):
    assert line in mails[rule, rule]


@pytest.fixture(scope="module")
def mails(planted):
    rows = planted.warnings(record=False, preview=True).table("messages").rows
    return {(row["recipient"], row["about"]): row["body"] for row in rows}


@pytest.mark.slow
def test_a_burst_needs_many_users_at_once(new_workspace):
    def cluster(number, failing):
        return [
            job(f"{number}{hour}{user:02}", hour, 0.25, user_name=f"u{user}",
                state="FAILED" if failing(hour, user) else "COMPLETED")
            for hour in range(100, 200, 2) for user in range(8)
        ]  # fmt: skip

    workspace = new_workspace(off(*NODE_RULES))
    load(workspace, "planted", jobs=cluster(1, lambda hour, user: hour == 180))
    load(workspace, "spread", jobs=cluster(2, lambda hour, user: hour == 180 + 2 * user))
    load(workspace, "long ago", jobs=cluster(3, lambda hour, user: hour == 104))
    (burst,) = found(workspace.warnings(), "failure_burst").values()
    assert (burst["cluster"], burst["at_stake_hours"]) == ("planted", 2)
    assert "8 users" in burst["title"]
    assert len(workspace.explain(burst["id"]).table()) == 5


@pytest.mark.slow
def test_a_large_job_at_risk_by_its_telemetry(new_workspace):
    chance = random.Random(0)

    def usage(row, use):
        return [
            {"job_id": row["job_id"], "submitted_at": row["submitted_at"],
             "started_at": row["started_at"] + (at(n / 6) - at(0)), "interval_s": 600.0,
             "covered_s": 600.0, "gpu_util": use + chance.random() / 20}
            for n in range(4)
        ]  # fmt: skip

    past = [
        job(n, n / 4, gpus=8.0, state="FAILED" if n % 2 else "COMPLETED", user_name=f"u{n}")
        for n in range(300)
    ]
    now = {"500": (8.0, 0.3), "501": (8.0, 0.9), "502": (1.0, 0.3)}
    current = [running(key, 4 * DAY, 4 * DAY + 1, gpus=gpus) for key, (gpus, _) in now.items()]
    samples = [s for row in past for s in usage(row, 0.3 if row["state"] == "FAILED" else 0.9)]
    samples += [s for row in current for s in usage(row, now[row["job_id"]][1])]
    workspace = new_workspace(QUICK)
    load(workspace, jobs=past + current)
    assert status(workspace.warnings(), "job_at_risk")["status"] == "lacks data"
    load(workspace, job_usage=samples)
    risky = found(workspace.warnings(), "job_at_risk")
    assert list(risky) == ["500"]
    assert risky["500"]["at_stake_hours"] == 8

    load(workspace, jobs=[job(500, 4 * DAY, 3, gpus=8.0, state="FAILED")])
    later = workspace.warnings()
    (outcome,) = later.table("outcomes").rows
    assert not found(later, "job_at_risk")
    assert outcome["verdict"] == "confirmed"
    assert outcome["outcome"] == "It ended as FAILED after 16 more GPU-hours."


@pytest.mark.slow
def test_a_second_burst_on_one_day_is_a_warning_of_its_own(new_workspace):
    def hours(span):
        return [
            job(f"{hour}{user:02}", hour, 0.25, user_name=f"u{user}",
                state="FAILED" if hour in (194, 210) else "COMPLETED")
            for hour in span for user in range(8)
        ]  # fmt: skip

    workspace = new_workspace(off(*NODE_RULES))
    load(workspace, jobs=hours(range(50, 200, 2)))
    (first,) = found(workspace.warnings(), "failure_burst").values()
    workspace.acknowledge(first["id"])
    load(workspace, jobs=hours(range(200, 212, 2)))
    result = workspace.warnings()
    states = {name: row["state"] for name, row in found(result, "failure_burst").items()}
    assert states == {"burst of 2025-03-11": "acknowledged", "burst of 2025-03-11 (2)": "open"}
    assert result.figures["new_warnings"] == 1


@pytest.mark.parametrize("notice_share", [0, 0.01])
def test_a_small_warning_does_not_hide_a_large_one(new_workspace, notice_share):
    def on_cores(job_id, hours, cpus, busy):
        return job(job_id, 0, hours, gpus=0.0, cpus=cpus, node_count=1,
                   cpu_used_s=3600.0 * hours * busy)  # fmt: skip

    workspace = new_workspace(f"[warnings]\nnotice_share = {notice_share}\n{QUICK}")
    load(workspace, jobs=[on_cores(1, 5, 32.0, 1), *(on_cores(n, 100, 128.0, 16) for n in (2, 3))])
    result = workspace.warnings()
    assert found(result, "cpu_serial")["ua"]["at_stake_hours"] == pytest.approx(155)
    assert [row["rule"] for row in result.table().rows] == ["cpu_low_use", "cpu_serial"]
