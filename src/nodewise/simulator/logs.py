"""Writes what the jobs printed, with the cause of each failure among harmless errors and echoes."""

import os
from pathlib import Path

import numpy as np

from nodewise.domain.units import MINUTE_S
from nodewise.simulator.arrays import Ints, Random
from nodewise.simulator.attempts import Attempts
from nodewise.simulator.clock import Period
from nodewise.simulator.faults import Faults
from nodewise.simulator.hardware import NODE_TYPES, RACK_SIZE, node_name
from nodewise.simulator.kinds import Kinds
from nodewise.simulator.records import FAILURE_CODES
from nodewise.simulator.workload import State

_TRACEBACK = (
    'Traceback (most recent call last):\n  File "run.py", line 88, in <module>\n    main()\n'
)
_START = "Job started\nWARNING: could not load libnvinfer.so.8: No such file or directory\n"
_SURVIVED = f"{_TRACEBACK}ConnectionResetError: [Errno 104] Connection reset by peer\nreconnected\n"
_WORK = "".join(f"step {100 * n} loss {3 / n:.3f} error {0.5 / n:.3f}\n" for n in range(1, 6))
_LAUNCHER = f"{_TRACEBACK}torch.distributed.elastic.multiprocessing.errors.ChildFailedError:\n"
_EXCEPTIONS = {
    "code": "RuntimeError: mat1 and mat2 shapes cannot be multiplied (64x768 and 1024x10)",
    "gpu_memory": "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.50 GiB. GPU 0 "
    "has a total capacity of {vram:.2f} GiB of which 412.00 MiB is free.",
    "environment": "ModuleNotFoundError: No module named 'transformers'",
    "input": "FileNotFoundError: [Errno 2] No such file or directory: '/scratch/data/train.h5'",
    "numerics": "FloatingPointError: loss became NaN",
    "storage": "OSError: [Errno 116] Stale file handle",
    "node_fault": "RuntimeError: CUDA error: uncorrectable ECC error encountered",
    "communication": "RuntimeError: Watchdog caught collective operation timeout",
    "host_memory": "RuntimeError: DataLoader worker (pid 4242) is killed by signal: Killed.",
}
_OWN_CAUSES = {
    "code": 0.33,
    "gpu_memory": 0.27,
    "environment": 0.17,
    "input": 0.17,
    "numerics": 0.06,
}
_BY_EXIT_CODE = {
    "2:0": ("code", "run.py: error: unrecognized arguments: --warmup 500"),
    "127:0": ("environment", "slurm_script: line 14: conda: command not found"),
    "137:0": ("unknown", "slurm_script: line 17: 4242 Killed"),
    **dict.fromkeys(("139:0", "0:11"), ("code", "slurm_script: line 17: 4242 Segmentation fault")),
}
_STOPS = {
    State.TIMEOUT: ("time_limit", "DUE TO TIME LIMIT "),
    State.CANCELLED: ("cancelled", ""),
    State.PREEMPTED: ("cancelled", "DUE TO PREEMPTION "),
    State.NODE_FAIL: ("node_fault", "DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS "),
}
# The share of a bad node's failures whose log names the hardware.
_TELLING = 0.04


def write_logs(
    rng: Random, folder: Path, period: Period, faults: Faults, kinds: Kinds, attempts: Attempts,
    sitting: Ints,
) -> dict[str, str]:  # fmt: skip
    """Write `slurm-ID.out` for each job that did not simply complete. Return the causes by id."""
    folder.mkdir(exist_ok=True)
    # The retries of one sitting hit the same bug.
    own = rng.choice(list(_OWN_CAUSES), int(sitting.max()) + 1, p=list(_OWN_CAUSES.values()))
    luck = rng.random((len(attempts), 2))
    causes: dict[str, str] = {}
    texts: dict[str, str] = {}
    for row in np.flatnonzero(attempts.started & (attempts.state != State.RUNNING)).tolist():
        job, state, kind = attempts.label(row), State(attempts.state[row]), attempts.kind[row]
        if state == State.COMPLETED and job not in causes:
            continue
        held = np.flatnonzero(attempts.node_mask[row] >> np.arange(RACK_SIZE) & 1)
        nodes, end = attempts.rack[row] * RACK_SIZE + held, attempts.end[row]
        ended_at, has_gpus = period.instant(end), kinds.gpus[kind] > 0
        if state == State.COMPLETED:
            cause, last = "none", "Training complete"
        elif state in _STOPS:
            cause, why = _STOPS[state]
            when = f"{node_name(nodes[0])} CANCELLED AT {ended_at:%FT%T} {why}"
            last = f"slurmstepd: error: *** JOB {attempts.raw_id[row]} ON {when}***"
        elif state == State.OUT_OF_MEMORY or attempts.ran_out[row]:
            cause, last = "host_memory", ""
        elif ((faults.burst_start <= end) & (end <= faults.burst_end + 10 * MINUTE_S)).any():
            cause, last = "storage", ""
        elif (faults.bad_since[nodes] <= attempts.start[row]).any():
            cause, last = ("node_fault" if has_gpus and luck[row, 0] < _TELLING else "unknown"), ""
            cause = "communication" if cause == "unknown" and len(nodes) > 1 else cause
        else:
            cause = str(own[sitting[row]])
            is_tight = has_gpus and kinds.vram_use[kind] > 0.4
            cause = "code" if cause == "gpu_memory" and not is_tight else cause
            code = FAILURE_CODES[sitting[row] % len(FAILURE_CODES)]
            cause, last = _BY_EXIT_CODE.get(code, (cause, ""))
        if not last:
            raised = f"{_TRACEBACK}{_EXCEPTIONS[cause]}\n" if cause in _EXCEPTIONS else ""
            last = (
                raised.format(vram=0.985 * NODE_TYPES[kinds.node_type[kind]].vram_gib) + _LAUNCHER
            )
        # A requeued job adds to its file.
        texts[job] = (
            f"{texts.get(job, '')}{_START}{_SURVIVED * int(luck[row, 1] < 0.3)}{_WORK}{last}\n"
        )
        causes[job] = cause
        (path := folder / f"slurm-{job}.out").write_text(texts[job])
        os.utime(path, (ended_at.timestamp(),) * 2)
    return causes
