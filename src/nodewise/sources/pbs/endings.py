"""What PBS's exit status says of how a job ended."""

from nodewise.domain.sql import lookup

# PBS adds this to the signal that ended a job. qdel sends signal 15.
_SIGNALLED = 256
# PBS's own statuses are negative. It aborts a job with -4 to -6 when its node has restarted.
_OF_BOTH = {"0": "COMPLETED", **dict.fromkeys(("-4", "-5", "-6"), "NODE_FAIL")}
_OF_PBS = {
    **_OF_BOTH,
    **dict.fromkeys(("-14", "-20"), "NODE_FAIL"),
    **dict.fromkeys(("-26", "-27"), "OUT_OF_MEMORY"),
    "-29": "TIMEOUT",
}
_OF_TORQUE = {**_OF_BOTH, "-10": "OUT_OF_MEMORY", "-11": "TIMEOUT"}


def ended_state(
    status: str, started: str, reached_limit: str, is_torque: str = "FALSE", ended_by: str = "NULL"
) -> str:
    """Returns SQL for the state of a job that has ended. `ended_by` is who deleted it."""
    text = f"CAST({status} AS VARCHAR)"
    stated = f"if({is_torque}, {lookup(text, _OF_TORQUE)}, {lookup(text, _OF_PBS)})"
    return f"""CASE
        WHEN {started} IS NULL AND ({status} IS NULL OR {ended_by} IS NOT NULL) THEN 'CANCELLED'
        WHEN {stated} IS NOT NULL THEN {stated}
        WHEN ({status} > {_SIGNALLED} OR {ended_by} IS NOT NULL) AND {reached_limit} THEN 'TIMEOUT'
        WHEN {ended_by} = 'Scheduler' THEN 'PREEMPTED'
        WHEN {status} = {_SIGNALLED + 15} OR {ended_by} IS NOT NULL THEN 'CANCELLED'
        WHEN {status} IS NULL THEN 'UNKNOWN' ELSE 'FAILED' END"""


def exit_code(status: str) -> str:
    """Returns SQL for the exit code in a status."""
    return f"CASE WHEN {status} > {_SIGNALLED} THEN 0 ELSE {status} END"


def exit_signal(status: str) -> str:
    """Returns SQL for the signal in a status, or null."""
    return f"CASE WHEN {status} > {_SIGNALLED} THEN {status} - {_SIGNALLED} END"
