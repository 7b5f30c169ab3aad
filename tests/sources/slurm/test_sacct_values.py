"""Each odd value that sacct prints, and the figure that it means."""

import base64
import gzip
import json
from datetime import UTC, datetime

import pytest

from support.records import load
from support.sacct import GIB, jobstats, parsable

MIB = 2**20
RAN = {
    "State": "COMPLETED",
    "Start": "2025-03-03T10:00:00",
    "End": "2025-03-03T12:00:00",
    "Elapsed": "02:00:00",
    "NodeList": "n1",
    "AllocTRES": "cpu=8,mem=16G,node=1",
}
NEVER_RAN = {
    "State": "CANCELLED by 1000",
    "Start": "None",
    "Elapsed": "00:00:00",
    "NodeList": "None assigned",
    "AllocTRES": "",
    "ReqTRES": "cpu=4,gres/gpu:a100=2,gres/gpu=2,mem=8G,node=1",
}
OLD = {"AllocTRES": "", "NCPUS": 8, "NNodes": 2, "NodeList": "n[1-2]"}
FOUR_GPUS = {"AllocTRES": "cpu=8,gres/gpu=4"}


def step(name, start="10:00", end="12:00", **cells):
    times = {"Start": f"2025-03-03T{start}:00", "End": f"2025-03-03T{end}:00"}
    return {"JobID": name, "State": "COMPLETED", **times, **cells}


def used(name, tres, *times):
    return step(name, *times, TRESUsageInTot=tres)


def node(percents, **figures):
    by_gpu = {
        "gpu_utilization": dict(enumerate(percents)),
        "gpu_used_memory": dict.fromkeys(range(len(percents)), 10 * GIB),
        "gpu_total_memory": dict.fromkeys(range(len(percents)), 80 * GIB),
    }
    return {"cpus": 4, "total_time": 100.5, "used_memory": GIB, **by_gpu, **figures}


# The job's cells, its steps, and what must be stored.
CASES = {
    "unlimited": ({"Timelimit": "UNLIMITED"}, [], {"time_limit_s": None}),
    "partition limit": ({"Timelimit": "Partition_Limit"}, [], {"time_limit_s": None}),
    "a year": ({"Timelimit": "365-00:00:00"}, [], {"time_limit_s": 365 * 86400}),
    "raw limit": ({"TimelimitRaw": 90}, [], {"time_limit_s": 5400}),
    "never started": (
        NEVER_RAN,
        [],
        {
            **{"state": "CANCELLED", "started_at": None, "nodes": None, "elapsed_s": 0},
            **{"gpus": 2, "gpu_model": "a100", "cpus": 4, "cpu_used_s": None},
            "assumed": ["cpus", "gpu_model", "gpus", "mem_bytes", "node_count"],
        },
    ),
    "never started, old": ({**NEVER_RAN, "Start": RAN["End"]}, [], {"started_at": None}),
    "running": (
        {"State": "RUNNING", "End": "Unknown", "ExitCode": "0:0", "TotalCPU": "00:01.000"},
        [step("0", end="10:01", MaxRSS="1M")],
        {"ended_at": None, "exit_code": None, "cpu_used_s": None, "mem_peak_bytes": None},
    ),
    "running step that reports": (
        {**FOUR_GPUS, "State": "RUNNING", "End": "Unknown"},
        [{**used("0", "gres/gpuutil=0,mem=1G"), "State": "RUNNING", "End": "Unknown"}],
        {"slurm_gpu_util": 0, "mem_peak_bytes": GIB, "cpu_used_s": None},
    ),
    "minutes of cpu": ({"TotalCPU": "05:30.250"}, [], {"cpu_used_s": 330.25}),
    "hours of cpu": ({"TotalCPU": "02:00:00"}, [], {"cpu_used_s": 7200}),
    "days of cpu": ({"TotalCPU": "2-03:00:00"}, [], {"cpu_used_s": 183600}),
    "cpu allocated is not used": ({"CPUTimeRAW": 57600}, [], {"cpu_used_s": None}),
    "cpu from steps": (
        {"TotalCPU": "00:00:00"},
        [used("0", "cpu=01:30:00")],
        {"cpu_used_s": 5400},
    ),
    "cpu not gathered": ({"TotalCPU": "00:00:00"}, [used("0", "energy=0")], {"cpu_used_s": None}),
    "cpu idle": ({"TotalCPU": "00:00:00"}, [used("0", "cpu=00:00:00,mem=1M")], {"cpu_used_s": 0}),
    "suspended": ({"End": "2025-03-03T10:00:15", "Elapsed": "00:00:09"}, [], {"elapsed_s": 9}),
    "out of memory": (
        {"State": "OUT_OF_MEMORY", "ExitCode": "0:125"},
        [],
        {"state": "OUT_OF_MEMORY", "exit_code": 0, "exit_signal": 125},
    ),
    "timeout": ({"State": "TIMEOUT", "ExitCode": "0:0"}, [], {"state": "TIMEOUT"}),
    "several failed steps": (
        {},
        [
            step(name, ExitCode=code)
            for name, code in {"batch": "7:0", "10": "0:9", "9": "3:0", "11": "0:0"}.items()
        ],
        {"step_exit_code": 3, "step_exit_signal": 9},
    ),
    "a failed part of a step": (
        {},
        [step("0+1", ExitCode="255:0")],
        {"step_exit_code": 255, "step_exit_signal": 0},
    ),
    "no failed step": (
        {"ExitCode": "1:0", "MaxRSS": "1M"},
        [step("batch", ExitCode="1:0"), step("0", ExitCode="0:0"), step("1", ExitCode="?")],
        {"step_exit_code": 0, "step_exit_signal": 0},
    ),
    "no numbered step": (
        {"ExitCode": "1:0", "MaxRSS": "1M"},
        [step("batch", ExitCode="1:0")],
        {"step_exit_code": None, "step_exit_signal": None},
    ),
    **{
        state: ({"State": state}, [], {"state": "CANCELLED", "cancelled_by_root": is_root})
        for state, is_root in {
            "CANCELLED by 0": True,
            "CANCELLED by 1000": False,
            "CANCELLED by -1": None,
            "CANCELLED+": None,
        }.items()
    },
    "per core": ({**OLD, "ReqMem": "2Gc"}, [], {"mem_bytes": 16 * GIB, "assumed": ["mem_bytes"]}),
    "per node": ({**OLD, "ReqMem": "2Gn"}, [], {"mem_bytes": 4 * GIB}),
    "in all": ({**OLD, "ReqMem": "2G"}, [], {"mem_bytes": 2 * GIB}),
    "without a unit": ({**OLD, "ReqMem": "2000"}, [], {"mem_bytes": 2000 * MIB}),
    "per core, as a flag": ({**OLD, "ReqMem": "2147486648Mn"}, [], {"mem_bytes": 24000 * MIB}),
    "allocation wins": ({"ReqMem": "2G"}, [], {"mem_bytes": 16 * GIB, "assumed": None}),
    **{zero: ({**OLD, "ReqMem": zero}, [], {"mem_bytes": None}) for zero in ("0c", "0n", "0?")},
    "thousands of cores": ({**OLD, "NCPUS": "2K"}, [], {"cpus": 2048}),
    "steps in turn": (
        {},
        [
            step("batch", MaxRSS="5M"),
            step("0", "10:00", "11:00", MaxRSS="6G"),
            step("1", "11:00", "12:00", MaxRSS="7G", State="CANCELLED"),
        ],
        {"mem_peak_bytes": 7 * GIB},
    ),
    "all tasks": (
        {},
        [step("0", NTasks=4, MaxRSS="3G", TRESUsageInTot="mem=11G,vmem=99G")],
        {"mem_peak_bytes": 11 * GIB, "assumed": None},
    ),
    "largest task only": (
        {},
        [step("0", NTasks=4, MaxRSS="3G")],
        {"mem_peak_bytes": 12 * GIB, "assumed": ["mem_peak_bytes"]},
    ),
    "no value": ({}, [step("0", MaxRSS="16E")], {"mem_peak_bytes": None}),
    "typed and total": (
        {"AllocTRES": "gres/gpu:a100=2,gres/gpu=2"},
        [],
        {"gpus": 2, "gpu_model": "a100", "gpus_by_model": None},
    ),
    "typed alone": ({"AllocTRES": "gres/gpu:a100=2"}, [], {"gpus": 2}),
    "mix": (
        {"AllocTRES": "gres/gpu:a100=1,gres/gpu:v100=2"},
        [],
        {"gpus": 3, "gpu_model": "a100+v100", "gpus_by_model": "a100=1,v100=2"},
    ),
    "not counts": (
        {"AllocTRES": "gres/gpumem=40G,gres/gpuutil=90", "NodeList": "c1"},
        [],
        {"gpus": 0},
    ),
    "slices": ({"AllocTRES": "gres/gpu:h100_3g.40gb=2,gres/gpu=2"}, [], {"gpus": 6 / 7}),
    "shards": ({"AllocTRES": "cpu=1,gres/shard=4", "NodeList": "s1"}, [], {"gpus": 0.5}),
    "shards, no inventory": ({"AllocTRES": "cpu=1,gres/shard=4"}, [], {"gpus": None}),
    "old gres": ({"AllocGRES": "gpu:v100:2"}, [], {"gpus": 2, "gpu_model": "v100"}),
    "gpu peak": (
        FOUR_GPUS,
        [used("0", "gres/gpumem=8G,gres/gpuutil=240")],
        {"gpu_util_peak": 0.6, "gpu_util": None, "gpu_mem_peak_bytes": 8 * GIB},
    ),
    "higher maximum": (
        FOUR_GPUS,
        [step("0", TRESUsageInTot="gres/gpuutil=0", TRESUsageInMax="gres/gpuutil=100")],
        {"slurm_gpu_util": 0.25, "slurm_gpu_scope": "unclear", "gpu_util_peak": None},
    ),
    "steps at once": (
        FOUR_GPUS,
        [used(str(n), "gres/gpumem=1G,gres/gpuutil=100,mem=2G", f"10:0{n}") for n in range(4)],
        {"gpu_util_peak": 1, "mem_peak_bytes": 8 * GIB, "gpu_mem_peak_bytes": 4 * GIB},
    ),
    "a step listed twice": ({}, [used("0", "mem=2G")] * 2, {"mem_peak_bytes": 2 * GIB}),
    "idle gpu": (FOUR_GPUS, [used("0", "gres/gpuutil=0")], {"slurm_gpu_util": 0}),
    "zero on a slice": (
        {"AllocTRES": "gres/gpu:1g.10gb=1"},
        [used("0", "gres/gpuutil=0")],
        {"gpu_util_peak": None, "slurm_gpu_util": None},
    ),
    "zero in a short job": (
        {**FOUR_GPUS, "Elapsed": "00:00:20"},
        [used("0", "gres/gpumem=0,gres/gpuutil=0")],
        {"gpu_util_peak": None, "gpu_mem_peak_bytes": None, "slurm_gpu_scope": None},
    ),
    "io and energy": (
        {"ConsumedEnergy": "1.50K"},
        [step(n, TRESUsageInTot="fs/disk=100", TRESUsageOutTot="fs/disk=1K") for n in "01"],
        {"io_read_bytes": 200, "io_write_bytes": 2048, "energy_j": 1500},
    ),
    "no energy": ({"ConsumedEnergyRaw": 2**64 - 2}, [], {"energy_j": None}),
    "constraints": ({"Constraints": "x86&(a|b)"}, [], {"constraints": ["x86", "a|b"]}),
    "session": ({}, [step("interactive")], {"interactive": True, "assumed": None}),
    "shell": ({"JobName": "bash"}, [], {"interactive": True, "assumed": ["interactive"]}),
    "script": ({"JobName": "bash"}, [step("batch")], {"interactive": False}),
    "jobstats": (
        {
            **FOUR_GPUS,
            "TotalCPU": "09:00:00",
            "AdminComment": jobstats({"nodes": {"a": node([10, 20, 30]), "b": node([100])}}),
        },
        [used("0", "gres/gpumem=1G,gres/gpuutil=400,mem=9G")],
        {
            **{"gpu_util": 0.4, "gpu_util_peak": 1, "cpu_used_s": 201, "mem_peak_bytes": 2 * GIB},
            **{"gpu_mem_peak_bytes": 40 * GIB, "gpu_mem_total_bytes": 320 * GIB},
            "measured": [
                *("cpu_used_s", "device_mem_peak_bytes", "gpu_mem_peak_bytes"),
                *("gpu_mem_total_bytes", "gpu_util", "mem_peak_bytes"),
            ],
        },
    ),
    "jobstats with gaps": (
        {
            "TotalCPU": "01:00:00",
            "AdminComment": jobstats({"nodes": {"a": node([50, 5000]), "b": {"used_memory": 1}}}),
        },
        [],
        {"cpu_used_s": 3600, "mem_peak_bytes": GIB + 1, "gpu_util": 0.5},
    ),
    **{
        name: ({"AdminComment": comment}, [], {"state": "COMPLETED", "measured": None})
        for name, comment in {
            "JS1:Short": "JS1:Short",
            "JS1:None": "JS1:None",
            "empty summary": jobstats({}),
            "cut summary": jobstats({"nodes": {"a": node([1])}})[:60],
            "not json": jobstats(b"{nodes"),
            "huge summary": jobstats(b" " * 5 * MIB + b'{"nodes": {"a": {"total_time": 1}}}'),
        }.items()
    },
}


@pytest.fixture(scope="module")
def staged(read, new_workspace):
    records = []
    for number, (cells, steps, _) in enumerate(CASES.values()):
        records.append({"JobID": number, **RAN, **cells})
        records += [{**one, "JobID": f"{number}.{one['JobID']}"} for one in steps]
    workspace = new_workspace()
    load(workspace, nodes=[{"node": "s1", "gpus": 2, "gpu_shards": 16}])
    return read(parsable(records, delimiter="\x1f"), into=workspace)


@pytest.mark.parametrize("case", CASES)
def test_value(staged, case):
    job, expected = staged.by("job_id")[str(list(CASES).index(case))], CASES[case][2]
    assert {name: job[name] for name in expected} == expected


def test_what_stays_unknown_is_said(staged):
    assert staged.rejects == {}
    damaged, shards = staged.notes
    assert "Jobstats summary of 3 jobs is damaged" in damaged
    assert "1 job that shared a GPU" in shards


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def test_the_repeated_hour_is_settled_by_the_elapsed_time(read):
    def job(number, start, end, elapsed, submit="01:00"):
        times = {"Submit": submit, "Start": start, "End": end}
        cells = {name: f"2025-10-26T{time}:00" if time else "" for name, time in times.items()}
        return {"JobID": number, **cells, "Elapsed": elapsed}

    records = [
        job(1, "02:50", "02:10", "00:20:00"),
        job(2, "01:30", "02:10", "00:40:00"),
        job(3, "01:30", "02:10", "01:40:00"),
        job(4, "02:30", "04:00", "01:30:00"),
        job(5, "02:10", "02:20", "00:10:00", submit="02:50"),
        job(6, "02:50", "02:10", ""),
    ]
    jobs = read(parsable(records), zone="Europe/Berlin")
    spans = [f"{a:%H:%M} {b:%H:%M}" for _, a, b in jobs.values("job_id", "started_at", "ended_at")]
    expected = ["00:50 01:10", "23:30 00:10", "23:30 01:10", "01:30 03:00", "01:10 01:20"]
    assert spans == [*expected, "00:50 01:10"]
    assert jobs.by("job_id")["5"]["submitted_at"] == utc("2025-10-26T00:50")


@pytest.mark.parametrize(
    "start",
    ["1761441000", "2025-10-26T02:10:00+0100", "2025-10-25T21:40:00-0330", "26.10.2025 01:10Z"],
)
def test_a_time_with_its_own_zone_is_left_alone(read, start):
    (job,) = read(f"JobID|Start\n1|{start}\n", zone="Europe/Berlin").rows
    assert job["started_at"] == utc("2025-10-26T01:10")


def test_a_total_cpu_of_zero_for_every_job_is_unmeasured(read):
    jobs = read("JobID|Elapsed|TotalCPU\n1|01:00:00|00:00:00\n2|01:00:00|00:00:00\n")
    assert jobs.values("cpu_used_s") == [(None,), (None,)]


def test_gpu_counters_that_never_move_are_unmeasured(read):
    pairs = (
        [{"JobID": n, **RAN, **FOUR_GPUS}, used(f"{n}.0", "gres/gpuutil=0")] for n in range(20)
    )
    jobs = read(parsable([record for pair in pairs for record in pair]))
    assert set(jobs.values("gpu_util_peak")) == {(None,)}
    assert "AutoDetect" in jobs.notes[0]


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["none", "checksum", "joined", "empty", "not ascii"])
def test_one_odd_summary_leaves_its_neighbours_as_they_are(read, damage):
    def summary(seconds):
        return gzip.compress(json.dumps({"nodes": {"a": {"total_time": seconds}}}).encode())

    second, expected = {
        "none": (summary(22), 22),
        "checksum": (summary(22)[:-8] + bytes(4) + summary(22)[-4:], None),
        "joined": (summary(22) + summary(55), 22),
        "empty": (gzip.compress(b""), None),
        "not ascii": (gzip.compress(b'{"\xff": 1}'), None),
    }[damage]
    records = [
        {"JobID": number, **RAN, "AdminComment": f"JS1:{base64.b64encode(packed).decode()}"}
        for number, packed in enumerate([summary(1), second, summary(333)])
    ]
    found = read(parsable(records)).by("job_id")
    assert [found[job_id]["cpu_used_s"] for job_id in "012"] == [1, expected, 333]
