"""Invented logs, in the words of the programs that write them. `>>` marks the evidence."""

import pytest

from nodewise.analyses.logs.signatures import Signatures
from nodewise.analyses.logs.verdict import judge
from nodewise.domain.settings.logs import Logs

SIGNATURES = Signatures(Logs())
HEAD = 'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n    main()\n'
STEPS = "".join(f"epoch 1 step {n} loss 0.{90 - n}\n" for n in range(5))
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
TORCHRUN = f"""E0301 10:00:01.1 7 api.py:869] failed (exitcode: 1) local_rank: 0 (pid: 9)
{HEAD}torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
srun: error: gpu01: task 0: Exited with exit code 1
"""
WATCHDOG = "[rank1]:[E301 ProcessGroupNCCL.cpp:616] Watchdog caught collective operation timeout: W"
RESET = (
    "[rank2]: RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.1]:9"
)
OOM_KILL = "slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch. Some of the step tasks"


def slurm(why=""):
    return f"slurmstepd: error: *** JOB 7 ON gpu01 CANCELLED AT 2025-03-01T10:00:00 {why}***"


TIME_LIMIT, PREEMPTED = slurm("DUE TO TIME LIMIT "), slurm("DUE TO PREEMPTION ")

EXCEPTIONS = {
    "gpu_memory": [
        OOM,
        "RuntimeError: CUDA error: out of memory",
        "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "tensorflow.python.framework.errors_impl.ResourceExhaustedError: Graph execution error:",
        "jaxlib.xla_extension.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to",
        "ValueError: No available memory for the cache blocks. Try increasing",
    ],
    "host_memory": [
        "MemoryError",
        "numpy._core._exceptions._ArrayMemoryError: Unable to allocate 74.5 GiB for an array with",
        "RuntimeError: DataLoader worker (pid 41) is killed by signal: Killed.",
        "OSError: [Errno 12] Cannot allocate memory",
        "ray.exceptions.OutOfMemoryError: Task was killed due to the node running low on memory.",
    ],
    "node_fault": [
        "RuntimeError: CUDA error: uncorrectable ECC error encountered",
        "RuntimeError: CUDA error: uncorrectable NVLink error detected during the execution",
    ],
    "communication": [
        "torch.distributed.DistStoreError: Timed out after 601 seconds waiting for clients. 1/2",
        "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:275, remote process",
        "torch.distributed.DistBackendError: NCCL error in: a.hpp:2 (run with NCCL_DEBUG=INFO)",
        "RuntimeError: The server socket has failed to listen on any local network address.",
    ],
    "environment": [
        "ModuleNotFoundError: No module named 'torch'",
        "ImportError: libcudnn.so.8: cannot open shared object file: No such file or directory",
        "OSError: libmpi.so.40: cannot open shared object file: No such file or directory",
        "RuntimeError: CUDA error: no kernel image is available for execution on the device",
        "AttributeError: module 'numpy' has no attribute 'float'.",
    ],
    "input": [
        "FileNotFoundError: [Errno 2] No such file or directory: '/data/nan/train.csv'",
        "PermissionError: [Errno 13] Permission denied: '/data'",
        "_pickle.UnpicklingError: pickle data was truncated",
        "AssertionError: Checkpoint runs/3/last.pt does not exist",
        "OSError: You are trying to access a gated repo.",
    ],
    "storage": [
        "OSError: [Errno 122] Disk quota exceeded: 'out/last.pt'",
        "OSError: [Errno 116] Stale file handle",
        "BrokenPipeError: [Errno 108] Cannot send after transport endpoint shutdown",
        "RuntimeError: [enforce fail at inline_container.cc:664] . unexpected pos 704 vs 598",
    ],
    "numerics": [
        "Exception: Current loss scale already at minimum - cannot decrease scale anymore.",
        "RuntimeError: Function 'MulBackward0' returned nan values in its 0th output.",
        "ValueError: Input X contains NaN.",
        "ValueError: loss is NaN",
    ],
    "code": [
        "KeyError: 'labels'",
        "AssertionError",
        "RuntimeError: mat1 and mat2 shapes cannot be multiplied (4x8 and 16x2)",
        "omegaconf.errors.ConfigAttributeError: Missing key lr",
        "subprocess.TimeoutExpired: Command 'a' timed out after 5 seconds",
        "TypeError: f() got an unexpected keyword argument 'nan_policy'",
    ],
}
LAST_LINES = {
    "time_limit": [TIME_LIMIT, "=>> PBS: job killed: walltime 3620 exceeded limit 3600"],
    "cancelled": [slurm(), PREEMPTED],
    "node_fault": [
        slurm("DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS "),
        "Unable to determine the device handle for GPU0000:3B:00.0: Unknown Error",
    ],
    "host_memory": [OOM_KILL, "Error: cannot allocate vector of size 7.5 Gb"],
    "communication": [WATCHDOG, "ORTE has lost communication with a remote daemon."],
    "environment": [
        "/var/spool/slurmd/job7/slurm_script: line 9: conda: command not found",
        "/var/spool/slurmd/job7/slurm_script: 4: solver: not found",
        "Lmod has detected the following error: The following module(s) are unknown:",
        "FATAL:   container creation failed: mount /a->/a error: while mounting /a",
        "./solver: error while loading shared libraries: libhdf5.so.200: cannot open",
    ],
    "input": ["cp: cannot stat 'data.tar': No such file or directory"],
    "storage": ["cp: error writing 'out.tar': No space left on device"],
    "numerics": ["Loss is nan, stopping training", "ERROR: Lost atoms: original 4000 current 12"],
    "code": ["script: line 4: 311 Segmentation fault      (core dumped) ./solver"],
    "unknown": ["script: line 4: 311 Killed                  python a.py", "ERROR: it broke"],
}
STORIES = {
    "ranks that lose a dead one": (
        "gpu_memory", f"{HEAD}{HEAD}{RESET}\n>>[rank0]: {OOM}\n{WATCHDOG}\n{TORCHRUN}"),
    "ranks that go on for a while": ("gpu_memory", f"{HEAD}>>{OOM}\n{STEPS}{WATCHDOG}\n{TORCHRUN}"),
    "a hang after a crash": ("code", f"{STEPS}{HEAD}>>KeyError: 3\n{TIME_LIMIT}"),
    "a kill that is reported late": (
        "host_memory", f"{HEAD}RuntimeError: worker died\n{WATCHDOG}\n{TORCHRUN}>>{OOM_KILL}"),
    "errors as it is stopped": ("time_limit", f">>{TIME_LIMIT}\n{HEAD}{RESET}\n{TORCHRUN}"),
    "a step cancelled for its failed task": ("unknown", (
        ">>srun: error: gpu01: task 1: Exited with exit code 3\n"
        "slurmstepd: error: *** STEP 7.0 ON gpu01 CANCELLED AT 2025-03-01T10:00:00 ***")),
    "steps before the kill": ("time_limit", f">>{TIME_LIMIT}\nBypassing SIGTERM\n{STEPS * 900}"),
    "a crash after long work": ("code", f"{HEAD}{OOM}\n{STEPS * 900}{HEAD}>>KeyError: 3"),
    "a resumed run": ("none", f"{PREEMPTED}\nResuming from step 4\n{STEPS}"),
    "a caught error": ("none", f"{HEAD}{OOM}\nhalving the batch\n{STEPS}"),
    "a caught error, then the limit": ("time_limit", f"{HEAD}{OOM}\n{STEPS}>>{TIME_LIMIT}"),
    "a good run appended": ("none", f"{HEAD}{OOM}\n{TORCHRUN}{STEPS}"),
    "a bad run appended": ("code", f"{HEAD}{OOM}\n{TORCHRUN}{STEPS}{HEAD}>>KeyError: 3\n"),
    "a hung run appended": ("communication", f"{HEAD}{OOM}\n{TORCHRUN}{STEPS}>>{WATCHDOG}"),
    "a requeue that fails at once": ("input", f"{PREEMPTED}\n{HEAD}>>FileNotFoundError: last.pt"),
    "a run appended to a stopped one": ("input", (
        f"{TIME_LIMIT}\n" + "reading a shard\n" * 9 + f"{HEAD}>>FileNotFoundError: a.csv")),
    "a new start": ("code", f"{HEAD}{OOM}\nJob started on gpu02\n{HEAD}>>KeyError: 3\n"),
    "a handler that fails too": ("storage", (
        f"{HEAD}>>OSError: [Errno 28] No space left on device\n\n"
        f"During handling of the above exception, another exception occurred:\n{HEAD}KeyError")),
    "a lookup that was meant to fail": ("input", (
        f"{HEAD}KeyError: 3\n\nDuring handling of the above exception, another exception occurred:"
        f"\n\n{HEAD}>>FileNotFoundError: a.csv")),
    "a worker's own error": ("code", (
        f"{HEAD}IndexError: Caught IndexError in DataLoader worker process 0.\n"
        f"Original {HEAD}>>IndexError: list index out of range\n{TORCHRUN}")),
    "NCCL out of memory": ("gpu_memory", (
        f"{HEAD}torch.distributed.DistBackendError: NCCL error in: a.cpp:1, unhandled cuda error\n"
        "Last error:\n>>Cuda failure 2 'out of memory'")),
    "an error at exit": ("none", f"{STEPS}Exception ignored in: <function f>\n{HEAD}TypeError: x"),
    "a package that fails on import": ("environment", (
        f'{HEAD}  File "/e/site-packages/dask/__init__.py", line 3, in <module>\n>>TypeError: x')),
    "the set-up before the import": ("environment", (
        f">>script: line 3: module: command not found\n{HEAD}ModuleNotFoundError: No module")),
    "a set-up that did no harm": ("code", (
        f"script: line 3: module: command not found\n{HEAD}>>KeyError: 3")),
    "a NaN before the crash": ("numerics", (
        f"{STEPS}>>step 6 loss: nan\nstep 7 loss: nan\n{HEAD}IndexError: index 9")),
    "a site's summary": ("code", f"{HEAD}>>KeyError: 3\nJob statistics\n" + "all is well\n" * 40),
    "a script that says it is done": ("code", f"{HEAD}>>KeyError: 3\nJob completed successfully"),
    "source that names an error": ("code", (
        f'{HEAD}    raise RuntimeError("CUDA out of memory")\n>>NameError: name x')),
    "harmless words": ("none", (
        "E0301 cuda_dnn.cc:9261] Unable to register cuDNN factory\nMeanSquaredError: 0.01\n"
        "W0301 Could not load 'libnvinfer.so.7'; dlerror: No such file or directory\n"
        "WARNING: CUDA out of memory, so the batch is halved\nnumber of nan iterations: 0\n"
        "| Volatile Uncorr. ECC |\nrm: cannot remove 'tmp': No such file or directory\n0 errors")),
    "colours, bars and bad bytes": ("gpu_memory", (
        "\r 10%|#| 1/9 [1it/s]" * 30_000 + f"\n\udcff\0\n>>\r 20%|\x1b[31m{OOM}\x1b[0m\r\n")),
    "a very long line": ("time_limit", f"a\n>>{'x' * 500_000}{TIME_LIMIT}\n"),
    "a flood of echoes": ("gpu_memory", f">>{OOM}\n" + f"{RESET}\n" * 20_000),
}  # fmt: skip


def check(cause, text, size=2**21):
    line = text.partition(">>")[0].count("\n") + 1
    data = text.replace(">>", "", 1).encode(errors="surrogateescape")
    found = judge((data[at : at + size] for at in range(0, len(data), size)), SIGNATURES)
    assert (found.cause, found.line) == (cause, None if cause == "none" else line)


def pairs(table):
    return [(cause, line) for cause, lines in table.items() for line in lines]


@pytest.mark.parametrize(("cause", "line"), pairs(EXCEPTIONS))
def test_an_exception_is_the_cause_and_not_the_launchers_report(cause, line):
    check(cause, f"{STEPS}{HEAD}>>{line}\n{TORCHRUN}")


@pytest.mark.parametrize(("cause", "line"), pairs(LAST_LINES))
def test_a_last_line_is_the_cause_unless_work_follows(cause, line):
    check(cause, f"{STEPS}>>{line}\n")
    check("none", f"{line}\nreading the data\n{STEPS}")


@pytest.mark.parametrize("story", STORIES)
def test_the_first_cause_of_the_last_failure_is_found(story):
    check(*STORIES[story])


def test_the_verdict_is_the_same_wherever_the_log_is_cut_into_blocks():
    check(*STORIES["ranks that go on for a while"], size=37)


def test_a_message_that_is_only_quoted_is_no_cause():
    source = '  File "t.py", line 9, in <module>\n    if "CUDA out of memory" in str(e):\n'
    check("code", f"{HEAD}{source}>>NameError: name 'e' is not defined\n")
    check("none", f'prompt: "Why do I get {OOM}?"\nFinished\n')


def test_the_shell_may_pad_the_name_of_a_signal():
    check("environment", ">>slurm_script: line 20: 4411 Illegal instruction     (core dumped) a\n")
