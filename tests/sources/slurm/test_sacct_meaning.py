"""Values that Slurm writes and that do not mean what they seem to."""

import json

import pytest

from support.records import at, job, load
from support.sacct import GIB, parsable

HOUR, DAY, MIB = 3600, 86400, 2**20
T0 = int(at(0).timestamp())


def record(number, day=0, *, gpus=0, used=None, step=None, **cells):
    """A job of one hour, with a batch step if its use is given."""
    start = T0 + day * DAY
    own = {
        **{"JobID": number, "Cluster": "lab", "User": "ua", "State": "COMPLETED"},
        **{"ExitCode": "0:0", "Submit": start, "Start": start, "End": start + HOUR},
        **{"ElapsedRaw": HOUR, "NodeList": "g1"},
        "AllocTRES": f"cpu=8,gres/gpu={gpus},mem=16G,node=1",
        **cells,
    }
    batch = {**own, "JobID": f"{number}.batch", "TRESUsageInTot": used, **(step or {})}
    return [own] if used is None else [own, batch]


def on_gpus(number, day, percent, gpus=1, **cells):
    used = f"mem=1G,gres/gpumem={10 * bool(percent)}G,gres/gpuutil={percent}"
    return record(number, day, gpus=gpus, used=used, **cells)


@pytest.fixture
def ingest(workspace, tmp_path):
    def ingest_records(*jobs):
        (tmp_path / "jobs.txt").write_text(parsable([row for rows in jobs for row in rows]))
        return workspace.ingest(tmp_path / "jobs.txt", strict=True)

    return ingest_records


def column(workspace, name, table="jobs"):
    rows = workspace.sql(f"SELECT job_id, {name} AS found FROM {table}").rows
    return {row["job_id"]: row["found"] for row in rows}


def test_counters_that_may_be_of_the_last_gpu_alone_are_unknown(workspace, ingest):
    ingest(on_gpus(1, 0, 96, gpus=4), on_gpus(2, 1, 0, gpus=4), on_gpus(3, 2, 96))
    assert column(workspace, "gpu_util_peak") == {"1": None, "2": None, "3": 0.96}
    assert column(workspace, "gpu_mem_peak_bytes") == {"1": None, "2": None, "3": 10 * GIB}
    assert workspace.waste().figures["unmeasured_gpu_hours"] == pytest.approx(8.96)
    assert "24.05.1" in " ".join(workspace.job("1").notes)


@pytest.mark.slow
@pytest.mark.parametrize("order", [1, -1])
def test_a_sum_over_gpus_speaks_for_the_later_jobs_of_its_cluster(workspace, ingest, order):
    others = [on_gpus(1, 0, 96, 4), on_gpus(3, 2, 96, 4), on_gpus(4, 2, 96, 4, Cluster="old")]
    for jobs in (others, [on_gpus(2, 1, 380, 4)])[::order]:
        ingest(*jobs)
    assert column(workspace, "gpu_util_peak") == {"1": None, "2": 0.95, "3": 0.24, "4": None}
    figures = workspace.job("3").figures
    assert (figures["gpu_util_peak"], figures["gpu_mem_peak_bytes"]) == (0.24, 10 * GIB)


def test_tasks_that_add_up_prove_no_sum_over_gpus(workspace, ingest):
    tasks = on_gpus(1, 0, 200, 4, step={"TRESUsageInMax": "gres/gpuutil=50"})
    ingest(tasks, on_gpus(2, 1, 96, 4))
    assert column(workspace, "gpu_util_peak") == {"1": 0.5, "2": None}


def test_loading_again_takes_back_the_counter_of_one_gpu(workspace, ingest):
    load(workspace, "lab", jobs=[job(1, gpus=4.0, cpus=8.0, gpu_util_peak=0.24)])
    ingest(on_gpus(1, 0, 96, gpus=4))
    assert column(workspace, "gpu_util_peak") == {"1": None}


@pytest.mark.slow
def test_counters_that_never_move_are_unmeasured_after_each_small_load(workspace, ingest):
    for first in (0, 10, 20):
        ingest(*(on_gpus(first + n, first + n, 0) for n in range(10)))
        assert set(column(workspace, "gpu_util_peak").values()) == {None}
    figures = workspace.waste().figures
    assert (figures["wasted_gpu_hours"], figures["unmeasured_gpu_hours"]) == (0, 30)


@pytest.mark.slow
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_a_zero_counts_only_while_the_counters_work(workspace, ingest, order):
    dead = [on_gpus(n, n, 0) for n in range(10, 30)]
    pieces = [
        [on_gpus(1, 1, 0), on_gpus(2, 2, 80), *dead[:7]],
        [*dead[5:15], on_gpus(32, 32, 0)],
        [*dead[15:], on_gpus(31, 31, 80)],
    ]
    for place in order:
        ingest(*pieces[place])
    known = {key: use for key, use in column(workspace, "gpu_util_peak").items() if use is not None}
    assert known == {"1": 0, "2": 0.8, "31": 0.8, "32": 0}
    assert workspace.waste().figures["wasted_gpu_hours"] == 2


def test_counters_can_be_dead_on_one_model(workspace, ingest):
    other = {"AllocTRES": "cpu=8,gres/gpu:mi250=1,node=1"}
    ingest(on_gpus(98, 0, 80), on_gpus(99, 0, 0), *(on_gpus(n, 0, 0, **other) for n in range(20)))
    assert workspace.waste().figures["wasted_gpu_hours"] == 1


def test_the_cpu_time_of_a_killed_job(workspace, ingest):
    def killed(number, total, used):
        step = {"State": "CANCELLED", "ExitCode": "0:15"}
        return record(number, State="TIMEOUT", TotalCPU=total, used=used, step=step)

    ingest(
        killed(1, "00:00.021", "mem=1G"),
        killed(2, "00:00.021", "cpu=07:00:00,mem=1G"),
        killed(3, "00:02.000", "cpu=00:00:02,mem=1G"),
        killed(4, "07:00:00", "mem=1G"),
        killed(5, "00:00.021", None),
        record(6, State="FAILED", ExitCode="1:0", TotalCPU="00:02.000", used="mem=1G"),
    )
    expected = {"1": None, "2": 7 * HOUR, "3": 2, "4": 7 * HOUR, "5": None, "6": 2}
    assert column(workspace, "cpu_used_s") == expected


def test_counters_that_cannot_be_true_are_unknown(workspace, ingest):
    absurd = "mem=900T,fs/disk=9P,gres/gpumem=9T,gres/gpuutil=4294967295"
    ingest(
        record(1, gpus=1, used=absurd, TotalCPU="15-00:00:00", ConsumedEnergyRaw=10**12),
        record(2, gpus=1, used="mem=20G,gres/gpuutil=104", TotalCPU="16:00:00"),
    )
    counters = "[cpu_used_s, mem_peak_bytes, gpu_util_peak, gpu_mem_peak_bytes, io_read_bytes]"
    assert column(workspace, counters) == {
        "1": [None] * 5,
        "2": [16 * HOUR, 20 * GIB, 1, None, None],
    }
    assert column(workspace, "energy_j")["1"] is None


def test_a_peak_above_the_hardware_gives_no_efficiency(workspace, ingest):
    node = {"node": "g1", "gpus": 4, "gpu_model": "h100", "gpu_mem_bytes": 80 * GIB}
    load(workspace, "lab", nodes=[{**node, "mem_bytes": 64 * GIB}])
    ingest(record(1, gpus=1, used="mem=500G,gres/gpumem=300G,gres/gpuutil=50"))
    efficiencies = "[ram_efficiency, allocated_vram_efficiency]"
    assert column(workspace, efficiencies, "job_metrics") == {"1": [None, None]}


def test_the_default_of_real_memory_is_no_size(workspace, ingest):
    load(workspace, "lab", nodes=[{"node": "g1", "gpus": 8, "cpus": 64, "mem_bytes": MIB}])
    ingest(
        record(1, used="mem=30G", AllocTRES="cpu=8,gres/gpu=1,mem=1M,node=1"),
        record(2, AllocTRES="cpu=8,mem=2M,node=2", ReqTRES="mem=2M", NodeList="c[1-2]"),
        record(3, AllocTRES="cpu=8,mem=100M,node=1", NodeList="c1"),
    )
    sizes = column(workspace, "coalesce(mem_bytes, mem_requested_bytes)")
    assert sizes == {"1": None, "2": None, "3": 100 * MIB}
    assert workspace.sql("SELECT mem_bytes FROM nodes").rows == [{"mem_bytes": None}]
    metrics = "[ram_efficiency, ram_hoarding, stranded_gpu_hours]"
    assert column(workspace, metrics, "job_metrics")["1"] == [None] * 3


def running(hours):
    cells = {"State": "RUNNING", "End": "Unknown", "Timelimit": "04:00:00"}
    return record(1, gpus=4, ElapsedRaw=hours * HOUR, **cells)


@pytest.mark.slow
@pytest.mark.parametrize("sightings", [(9000,), (1, 5, 9000, 9001), (9000, 5)])
def test_a_runaway_job_has_unknown_hours(workspace, ingest, sightings):
    for hours in sightings:
        ingest(running(hours))
    assert column(workspace, "gpu_hours", "job_metrics") == {"1": None}
    assert column(workspace, "observed_at") == {"1": at(6)}
    assert "runawayjobs" in " ".join(workspace.job("1").summary)


@pytest.mark.slow
def test_a_job_a_little_over_its_limit_counts_and_so_does_one_that_ends(workspace, ingest):
    ingest(running(5))
    assert column(workspace, "gpu_hours", "job_metrics") == {"1": 20}
    assert "runawayjobs" in " ".join(ingest(running(9)).notes)
    ingest(record(1, gpus=4, ElapsedRaw=10 * HOUR, End=T0 + 10 * HOUR, Timelimit="04:00:00"))
    assert column(workspace, "gpu_hours", "job_metrics") == {"1": 40}


def causes(workspace):
    return {row["cause"]: row["jobs"] for row in workspace.failures().tables["causes"].rows}


def test_a_step_that_ran_out_of_memory_is_the_cause(workspace, ingest):
    def with_step(number, name, code, **cells):
        step = {"JobID": f"{number}.{name}", "State": "OUT_OF_MEMORY", "ExitCode": code}
        return record(number, used="mem=1G", step=step, **cells)

    failed = {"State": "FAILED", "ExitCode": "1:0"}
    ingest(
        with_step(1, "0", "0:125", **failed),
        with_step(2, "extern", "0:125", **failed),
        with_step(3, "0", "", **failed),
        with_step(4, "0", "0:125"),
        with_step(5, "0", "0:125", State="TIMEOUT"),
        record(6, AllocTRES="cpu=8,mem=64G,node=1"),
    )
    assert causes(workspace) == {"out of memory": 3, "time limit": 1}
    for number in "145":
        answer = workspace.job(number)
        assert "steps ran out of memory" in " ".join(answer.summary)
        assert "--mem=24G" in answer.commands["Request next time"]


def test_an_exit_code_is_a_signal_only_if_a_step_had_it(workspace, ingest):
    step = {"JobID": "1.0", "ExitCode": "0:11"}
    ingest(
        *(record(code, State="FAILED", ExitCode=f"{code}:0") for code in (6, 9, 11)),
        record(1, State="FAILED", ExitCode="11:0", used="mem=1G", step=step),
    )
    names = ["exit code 6", "exit code 9", "exit code 11", "segmentation fault"]
    assert causes(workspace) == dict.fromkeys(names, 1)
    answer = workspace.job("9")
    assert "may have shortened 137" in " ".join(answer.summary)
    assert not answer.commands


def test_a_pending_range_counts_its_tasks(workspace, ingest):
    ranges = {"70_[1-9:2%2]": 5, "71_[1%1]": 1, "72_[0-2,5,7-8]": 6, "73_[1,3,10-2...]": 3}
    pending = {"State": "PENDING", "Start": "Unknown", "End": "Unknown", "ElapsedRaw": 0}
    ingest(record("70_0"), *(record(name, **pending) for name in ranges))
    assert column(workspace, "range_tasks") == {"70_0": None, **ranges}
    answer = workspace.queue()
    assert (answer.figures["tasks"], answer.figures["pending_jobs"]) == (16, 15)
    states = {row["state"]: row["tasks"] for row in answer.tables["states"].rows}
    assert states == {"PENDING": 15, "COMPLETED": 1}
    assert "6 tasks: 5 PENDING, 1 COMPLETED" in workspace.job("70").summary[0]


def test_json_up_to_23_02_hides_every_exit_code(read):
    def entry(number, state, *step_states, status="SUCCESS"):
        exit_code = {"status": status, "return_code": 0}
        steps = [
            {"step": {"id": f"{number}.{place}"}, "state": own, "exit_code": exit_code}
            for place, own in enumerate(step_states)
        ]
        return {"job_id": number, "state": {"current": state}, "steps": steps} | dict.fromkeys(
            ("exit_code", "derived_exit_code"), exit_code
        )

    jobs = [
        entry(1, "FAILED", "COMPLETED", "FAILED"),
        entry(2, "COMPLETED", "COMPLETED"),
        entry(3, "TIMEOUT"),
        entry(4, "TIMEOUT", status=["SUCCESS"]),
        {"job_id": 5, "job_state": "FAILED", "exit_code": {"set": True, "number": 3 << 8}},
    ]
    found = read(json.dumps({"jobs": jobs})).values("job_id", "exit_code", "step_exit_code")
    assert found == [
        ("1", None, None),
        ("2", 0, 0),
        ("3", None, None),
        ("4", 0, None),
        ("5", 3, None),
    ]


def test_a_full_peak_that_files_can_explain_is_no_measure_of_need(workspace, ingest):
    failed = {"State": "FAILED", "ExitCode": "1:0"}
    ingest(
        record(1, used="mem=16G,fs/disk=90G", **failed),
        record(2, used="mem=16G,fs/disk=1G", **failed),
        record(3, used="mem=16G,fs/disk=90G", State="OUT_OF_MEMORY"),
        record(4, used="mem=4G,fs/disk=90G"),
    )
    efficiencies = column(workspace, "ram_efficiency", "job_metrics")
    assert efficiencies == {"1": None, "2": 1, "3": 1, "4": 0.25}
    answer = workspace.job("1")
    assert "RAM peaked" not in " ".join(answer.summary)
    assert "cache" in " ".join(answer.notes)


@pytest.mark.slow
@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize("gpus", [0, 1])
def test_the_energy_of_a_shared_node_counts_once(workspace, ingest, listed, gpus):
    if listed:
        sizes = {"g1": 2, "g2": 1}
        nodes = [{"node": name, "gpus": n * gpus, "cpus": n * 8} for name, n in sizes.items()]
        load(workspace, "lab", nodes=nodes)
    places = [(0, "g1"), (0, "g1"), (0, "g2"), (1, "g2")]
    ingest(
        *(
            record(n, day, gpus=gpus, NodeList=node, ConsumedEnergyRaw=3_600_000)
            for n, (day, node) in enumerate(places)
        )
    )
    assert workspace.waste().figures["energy_kwh"] == pytest.approx(3)
    assert workspace.job("1").figures["energy_j"] == 1_800_000


def test_the_old_list_of_gres(read):
    lists = ["gpu:2", "7696487:2", "7696487:v100:1", "", "mic:1", "gpu:0"]
    jobs = [{"JobID": n, "Elapsed": "01:00:00", "AllocGRES": text} for n, text in enumerate(lists)]
    assert [gpus for _, gpus in read(parsable(jobs)).values("job_id", "gpus")] == [2, 2, 1, 0, 0, 0]
    assert read(parsable(jobs[3:4])).column("gpus") == [0]


def test_a_slice_whose_type_gives_no_share_is_an_unknown_amount(workspace, ingest):
    kinds = ("a100_mig", "mig", "a100-80gb-mig", "a100_mig_20gb", "a100_no_mig")
    lists = {kind: f"cpu=8,gres/gpu=7,gres/gpu:{kind}=7" for kind in kinds}
    ingest(
        *(record(n, AllocTRES=it, ReqTRES="gres/gpu=7") for n, it in enumerate(lists.values(), 1))
    )
    assert column(workspace, "gpus") == {"1": None, "2": None, "3": None, "4": 3, "5": 7}
    assert workspace.waste().figures["gpu_hours"] == 10
