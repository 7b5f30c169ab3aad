"""Why jobs failed, as far as their state, log, exit code and signal tell."""

from dataclasses import dataclass, replace

from nodewise.domain.jobs import OUT_OF_MEMORY
from nodewise.domain.sql import is_in, literal

# A shell reports a child that a signal ended as 128 plus the signal, and sacct prints that without
# the 128. Such a code is a signal only if a step bears it out.
_SIGNAL = """coalesce(nullif(exit_signal, 0), CASE
    WHEN exit_code BETWEEN 129 AND 159 THEN exit_code - 128
    WHEN exit_code IN (6, 9, 11) AND exit_code = step_exit_signal THEN exit_code END)"""
MEMORY_KILL = f"""({OUT_OF_MEMORY} OR (state = 'FAILED'
    AND (log_cause = 'host_memory' OR {_SIGNAL} = 9
        OR (exit_code = 9 AND mem_peak_bytes >= 0.9 * mem_bytes))))"""
# A node broke under the job.
LOST_TO_A_NODE = "(state = 'NODE_FAIL' OR (state = 'FAILED' AND log_cause = 'node_fault'))"
# The site's own fault: the job's hours are refunded, and held against nobody. Never null.
SITE_FAULT = f"coalesce(state = 'BOOT_FAIL' OR {LOST_TO_A_NODE}, FALSE)"
# Such a failure tells nothing of a node or of the system. A missing file or library may: the
# node may have lost a mount.
OWN_FAULT = f"""coalesce(state = 'FAILED'
    AND {is_in("log_cause", ("code", "numerics", "gpu_memory", "host_memory"))}, FALSE)"""


@dataclass(frozen=True)
class Cause:
    """A reason for which jobs fail: SQL that recognises it, and what it tells a user to try."""

    name: str
    test: str
    meaning: str


def _logged(key: str, name: str, meaning: str) -> tuple[str, Cause]:
    return key, Cause(name, f"log_cause = {literal(key)}", meaning)


# What a job's output can show, by the key that `explain log` gives.
LOG_CAUSES = dict((
    _logged("gpu_memory", "out of GPU memory",
            "Use a smaller batch, or a GPU with more memory."),
    _logged("host_memory", "out of memory",
            "It needed more RAM than it was given. Ask for more RAM."),
    _logged("time_limit", "time limit",
            "It reached its time limit. Ask for more time, or write checkpoints."),
    _logged("cancelled", "cancelled", "Someone or something stopped it."),
    _logged("node_fault", "node failure",
            "A node failed under it, through no fault of the job. Submit it again."),
    _logged("communication", "communication",
            "Its processes lost touch. Look for a rank that hung or died; if there is none, "
            "report its nodes and submit it again."),
    _logged("environment", "environment",
            "A package, library or command is missing or does not match. Check its modules, "
            "environment or container."),
    _logged("input", "input",
            "A file that it needs is missing, unreadable or damaged. Check the path, as a "
            "compute node sees it."),
    _logged("storage", "storage",
            "A file system was full or failed. Check the quota and free space; if there is "
            "room, report it."),
    _logged("numerics", "numerics",
            "Its numbers became NaN or infinite. Check the data; lower the learning rate or "
            "time step, or raise the precision."),
    _logged("code", "code",
            "The program has a bug or a wrong setting. Correct it before submitting it again."),
    _logged("none", "none", "The log shows no failure that the program did not get past."),
    _logged("unknown", "unknown", "It seems to have failed, but the log does not say why."),
))  # fmt: skip

# The first that fits is taken, so the state outranks the log, and the log the exit code.
CAUSES = (
    replace(LOG_CAUSES["time_limit"], test="state = 'TIMEOUT'"),
    replace(LOG_CAUSES["host_memory"],
            test=f"state IN ('OUT_OF_MEMORY', 'FAILED') AND {OUT_OF_MEMORY}"),
    replace(LOG_CAUSES["node_fault"], test="state IN ('NODE_FAIL', 'BOOT_FAIL')"),
    Cause("deadline", "state = 'DEADLINE'", "It could not finish before its --deadline."),
    Cause("interrupted", "state = 'INTERRUPTED'", "The scheduler interrupted it."),
    *(cause for key, cause in LOG_CAUSES.items() if key not in ("cancelled", "none", "unknown")),
    Cause("killed, maybe for RAM", f"{_SIGNAL} = 9",
          "Signal 9 killed it. That suggests a memory kill, and does not prove one."),
    Cause("segmentation fault", f"{_SIGNAL} = 11",
          "The program touched memory that it does not own: a bug, or mismatched libraries."),
    Cause("aborted", f"{_SIGNAL} = 6",
          "The program aborted itself, as on a failed assertion or a CUDA or NCCL error."),
    Cause("bus error", f"{_SIGNAL} = 7",
          "Shared memory ran out, or a mapped file changed while the program ran."),
    Cause("illegal instruction", f"{_SIGNAL} = 4",
          "The program was probably built for another processor than the node's."),
    Cause("stopped by a signal", f"{_SIGNAL} IN (1, 2, 15)",
          "Another process told it to stop, as a launcher does when one of its workers dies."),
    Cause("could not launch", f"{_SIGNAL} = 53",
          "It could not be started. Check that the folder for its output exists and is writable."),
    Cause("other signal", f"{_SIGNAL} IS NOT NULL", "A signal ended it. Its output may say why."),
    *(Cause(f"exit code {code}", f"exit_code = {code}",
            f"The program may have chosen that code, or accounting may have shortened "
            f"{128 + code}, which means {what}. Its output should say which.")
      for code, what in ((6, "an abort"), (9, "a kill"), (11, "a segmentation fault"))),
    Cause("command not found", "exit_code = 127",
          "A command or library was missing, unless accounting shortened 255 to 127. "
          "Check its modules, environment and PATH."),
    Cause("not executable", "exit_code = 126",
          "A command could not be run. Check its permissions."),
    Cause("could not launch", "exit_code BETWEEN -3 AND -1",
          "It could not be started. Check that the folder for its output exists and is writable."),
    Cause("ended by the scheduler", "exit_code < 0",
          "A negative status is not the program's own. It may have gone over a limit."),
    Cause("program error", "exit_code <> 0",
          "The program itself reported an error. Its output should say which."),
    Cause("unknown", "TRUE", "The records hold no exit code or signal that explains it."),
)  # fmt: skip

_BRANCHES = " ".join(f"WHEN {cause.test} THEN {literal(cause.name)}" for cause in CAUSES)
# The cause's name; null for a job that neither failed nor timed out.
CAUSE = f"CASE WHEN label = 1 THEN CASE {_BRANCHES} END END"
MEANINGS = {cause.name: cause.meaning for cause in CAUSES}


def with_commonest_cause(rows: str, *groups: str) -> str:
    """Returns `rows` with the `commonest_cause` of each one's group. A tie goes by the alphabet."""
    within = f"PARTITION BY {', '.join(groups)}" if groups else ""
    return f"""(
        SELECT *, first_value(cause) OVER ({within} ORDER BY alike DESC, cause NULLS LAST)
            AS commonest_cause
        FROM (SELECT *, count(cause) OVER (PARTITION BY {", ".join([*groups, "cause"])}) AS alike
              FROM {rows} r) r)"""
