"""Other sites' dumps, against figures that were computed apart from nodewise."""

from collections import Counter

import pytest

from support.needs import trace

HABROK = (
    "JobID,JobName,User,Partition,NodeList,NNodes,NCPUs,NTasks,State,Submit,Start,End,Timelimit,"
    "Elapsed,TotalCPU,CPUTime,UserCPU,SystemCPU,ReqMem,MaxRSS,MaxVMSize,ReqTRES,AllocTRES,"
    "TRESUsageInMax,TRESUsageInTot,TRESUsageOutTot,MaxDiskRead,MaxDiskWrite,MaxRSSNode,MaxRSSTask,"
    "MaxVMSizeNode,MaxVMSizeTask,MaxDiskReadNode,MaxDiskReadTask,MaxDiskWriteNode,"
    "MaxDiskWriteTask,Comment"
)
UIO = (
    "JobID,JobIDRaw,User,Account,State,Start,End,AveCPU,AveDiskRead,AveDiskWrite,AveRSS,AveVMSize,"
    "ElapsedRaw,ExitCode,Layout,MaxRSS,MaxVMSize,MinCPU,ReqCPUS,ReqMem,ReqNodes,Reservation,Submit,"
    "Suspended,SystemCPU,TimelimitRaw,UserCPU,NodeList,Partition,AllocTRES,Priority,JobName"
)


def test_the_xdmod_layout_needs_no_columns(read):
    jobs = read(b"".join(file.read_bytes() for file in trace("sacct/ccr").iterdir())).rows
    states = {"COMPLETED": 12458, "FAILED": 2724, "CANCELLED": 711, "PREEMPTED": 86, "TIMEOUT": 10}
    assert Counter(job["state"] for job in jobs) == states
    core_hours = sum(job["cpus"] * job["elapsed_s"] for job in jobs) / 3600
    assert core_hours == pytest.approx(83752.3, abs=0.05)


def test_groningen(read):
    staged = read(trace("sacct/habrok/sacct.txt").read_bytes(), columns=HABROK.split(","))
    assert (len(staged.rows), staged.rejects) == (100, {})
    assert staged.by("job_id")["7946767"]["gpu_util_peak"] == 0.54


@pytest.mark.parametrize(("year", "jobs"), [(2024, 29), (2025, 122)])
def test_oslo(read, year, jobs):
    staged = read(trace(f"sacct/uio/{year}.txt").read_bytes(), columns=UIO.split(","))
    assert (len(staged.rows), staged.rejects) == (jobs, {})


@pytest.mark.parametrize(
    ("name", "gpus"),
    [
        ("multiple-multiline", {"201729": 1024, "201844": 256}),
        ("invalid-utf8", {"3557891": 8, "3557892": 1}),
    ],
)
def test_meta(read, name, gpus):
    staged = read(trace(f"sacct/gcm/{name}.txt").read_bytes())
    assert (dict(staged.values("job_id", "gpus")), staged.rejects) == (gpus, {})


def test_json_from_21_08_to_25_11(read):
    files = sorted(trace("slurm-json").iterdir())
    staged = read(b"\n".join(file.read_bytes() for file in files))
    assert (len(staged.rows), staged.rejects) == (len(files), {})
    assert staged.by("job_id")["20247445_100"]["gpus"] == 16
    assert staged.by("job_id")["5739"]["exit_code"] == 1
