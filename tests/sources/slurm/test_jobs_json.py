import json

import pytest

from nodewise.sources.files import json_items
from support.sacct import GIB, jobstats


def tres(**counts):
    names = {"gpu": ("gres", "gpu"), "gpuutil": ("gres", "gpuutil")}
    return [
        dict(zip(("type", "name"), names.get(name, (name, "")), strict=True), count=count)
        for name, count in counts.items()
    ]


def job(job_id=125, *, modern=True, **changes):
    """One job as version 25.11 gives it, or as 21.08 does."""

    def number(value):
        flags = {"set": value is not None, "infinite": False, "number": value or 0}
        return flags if modern else value

    step = {
        "step": {"id": f"{job_id}.0" if modern else 0},
        "time": {"start": number(1741000000), "end": number(1741003600)},
        "tres": {"requested": {"total": tres(cpu=5_400_500, mem=11 * GIB, gpuutil=240)}},
    }
    signal = {"id": number(9)} if modern else {"signal_id": 9}
    return {
        "job_id": job_id,
        "name": "a\ud800\0b",
        "allocation_nodes": 2,
        "array": {"job_id": 119, "task_id": number(job_id - 122), "task": ""},
        "het": {"job_id": 0, "job_offset": number(None)},
        "state": {"current": ["FAILED"] if modern else "FAILED"},
        "exit_code": {"return_code": number(None), "signal": signal},
        "nodes": "g[08-09]",
        "time": {
            **{"submission": 1740990000, "start": 1741000000, "end": 1741003600, "elapsed": 3600},
            **{"limit": number(90), "total": {"seconds": 0, "microseconds": 0}},
        },
        "tres": {"allocated": tres(cpu=8, mem=16384, energy=-2, gpu=4)},
        "steps": [step],
        **changes,
    }


def answer(*jobs, **options):
    return json.dumps({"meta": {"slurm": {}}, "jobs": list(jobs), "errors": []}, **options)


@pytest.mark.parametrize(
    "content",
    [answer(job()), answer(job(modern=False), indent=2), json.dumps([job()]), json.dumps(job())],
    ids=["25.11", "21.08", "a bare list", "JSON Lines"],
)
def test_every_version_gives_the_same_job(read, content):
    (found,) = read(content).rows
    expected = {
        **{"job_id": "119_3", "job_id_raw": "125", "job_name": "a?\ufffdb", "state": "FAILED"},
        **{"exit_signal": 9, "time_limit_s": 5400, "nodes": ["g08", "g09"], "gpus": 4},
        **{"mem_bytes": 16 * GIB, "cpu_used_s": 5400.5, "mem_peak_bytes": 11 * GIB},
        **{"gpu_util_peak": 0.6, "energy_j": None},
    }
    assert {name: found[name] for name in expected} == expected


def test_flags_masks_infinity_and_summaries(read):
    endless = {"limit": {"set": False, "infinite": True, "number": 0}, "start": 0, "end": 0}
    summary = jobstats({"nodes": {"g08": {"gpu_utilization": {"0": 30}}}})
    staged = read(
        answer(
            job(123, state={"current": ["CANCELLED", "REQUEUED"]}),
            job(124, comment={"administrator": summary}),
            job(state={"current": ["PENDING"]}, array={"job_id": 9, "task": "0x17E"}, time=endless),
        )
    )
    assert staged.values("job_id", "state", "time_limit_s", "gpu_util") == [
        ("119_1", "REQUEUED", 5400, None),
        ("119_2", "FAILED", 5400, 0.3),
        ("9_[1-6,8]", "PENDING", None, None),
    ]


def test_the_controllers_jobs(read):
    running = {
        **{"job_id": 7, "job_state": ["RUNNING"], "user_name": "ann", "nodes": "g1"},
        **{"start_time": {"set": True, "number": 1741000000}, "end_time": 1741090000},
        **{"tres_alloc_str": "cpu=2,mem=4G,gres/gpu=1", "tres_req_str": "cpu=2"},
    }
    staged = read(answer(running))
    assert staged.values("user_name", "gpus", "ended_at") == [("ann", 1, None)]


def test_damaged_jobs_are_rejected_and_the_rest_load(read, monkeypatch):
    monkeypatch.setattr(json_items, "CHUNK_CHARACTERS", 500)
    text = answer(job(123), indent=2) + answer(*map(job, range(124, 128)), indent=2)
    text = text.replace('"job_id": 125,', '"job_id": 125 oops,')[:-300]
    starts = [n for n, line in enumerate(text.split("\n"), 1) if line == "    {"]
    staged = read(text)
    assert staged.values("job_id_raw") == [("123",), ("124",), ("126",)]
    assert staged.rejects == {
        starts[2]: "this job is not valid JSON",
        starts[4]: "this job is cut short",
    }


def test_an_error_from_slurm_is_passed_on(read):
    staged = read('{"jobs": [], "errors": [{"description": "slurmdbd is down"}]}')
    assert (staged.format, staged.rows) == ("slurm-json", [])
    assert "slurmdbd is down" in staged.notes[0]


def test_a_failed_step_and_who_cancelled(read):
    step = {"step": {"id": "123.0"}, "exit_code": {"return_code": 3}}
    cancelled = {"state": {"current": ["CANCELLED"]}}
    staged = read(
        answer(
            job(123, steps=[step], kill_request_user="root", **cancelled),
            job(124, kill_request_user="alice", **cancelled),
            job(125, kill_request_user="root"),
        )
    )
    assert staged.values("job_id_raw", "state", "cancelled_by_root", "step_exit_code") == [
        ("123", "CANCELLED", True, 3),
        ("124", "CANCELLED", False, None),
        ("125", "FAILED", None, None),
    ]
