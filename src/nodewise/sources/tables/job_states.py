"""Reads job states, by the names and letters that schedulers and people give them."""

import re
from collections.abc import Mapping

from nodewise.domain.errors import InputError
from nodewise.domain.sql import is_in
from nodewise.domain.states import STATES
from nodewise.sources.pbs import endings
from nodewise.sources.slurm.fields import STATE_ALIASES
from nodewise.sources.tables.layout import name_key
from nodewise.sources.tables.quantities import NO_VALUE, says_none
from nodewise.sources.tables.typed import TypedTable

# "Terminated" is missing on purpose: it means success in some systems and a kill in others.
_SYNONYMS = {
    "COMPLETED": "complete success successful succeeded done finished ok pass passed",
    "FAILED": "fail failure error errored exit crashed",
    "CANCELLED": "cancel killed aborted deleted removed",
    "TIMEOUT": "timed_out time_limit time_limit_exceeded walltime_exceeded deadline_exceeded",
    "OUT_OF_MEMORY": "oom_killed oom_kill out_of_mem",
    "NODE_FAIL": "node_failure node_failed",
    "PREEMPTED": "evicted",
    "RUNNING": "run active executing in_progress",
    "PENDING": "pend queued waiting submitted held",
}
_BY_KEY = {
    **{name_key(word): state for state, words in _SYNONYMS.items() for word in words.split()},
    **{name_key(alias): state for alias, state in STATE_ALIASES.items()},
    **{name_key(state): state for state in STATES},
}

# To PBS, F is any finished job, and its exit status says how it ended.
# R and S mean what they do in Slurm. F and X, and E once it has a status, have ended.
PBS_LETTERS = {
    **dict.fromkeys("QHWT", "PENDING"),
    **dict.fromkeys("FX", "UNKNOWN"),
    "E": "COMPLETING",
    "U": "SUSPENDED",
}


def is_state(name: str) -> bool:
    """Whether `name` is one of our states, and so can be the target of `--map`."""
    return name.upper() in STATES


def read_state(text: str, mapping: Mapping[str, str]) -> str | None:
    """Returns our name for a state, or None for "none". An unknown one raises `ValueError`."""
    for theirs, ours in reversed(list(mapping.items())):
        if is_state(ours) and theirs.strip().casefold() == text.strip().casefold():
            return ours.upper()
    key = name_key(re.sub(r"(?i)\sby\s.*", "", text))
    if key not in _BY_KEY and text.strip().lower() not in NO_VALUE:
        raise ValueError(text)
    return _BY_KEY.get(key)


def has_pbs_states(typed: TypedTable) -> bool:
    """Whether every state is one letter, and no exit code is written as Slurm's."""
    state, code = typed.texts["state"], typed.texts.get("exit_code", "''")
    is_word = f"length({state}) > 1 AND NOT {says_none(state)}"
    return not typed.survey(f"count(*) FILTER ({is_word} OR contains({code}, ':'))")


def read_pbs_outcomes(typed: TypedTable) -> None:
    """Sets the state of the jobs that have ended, from their exit status."""
    mapped = [old.upper() for old, new in typed.intake.options.mapping.items() if is_state(new)]
    letter = f"upper({typed.texts['state']})"
    finished = is_in(letter, sorted({"F", "X"} - set(mapped)))
    if not (status := typed.values.get("exit_code")):
        if typed.survey(f"count(*) FILTER ({finished})"):
            raise InputError(
                f"In {typed.file.name}, the state F could be Slurm's failed or PBS's finished: "
                "add the column Exit_status if it is PBS's, or else pass --map F=FAILED."
            )
        return
    start, limit = (typed.values.get(name, "NULL") for name in ("started_at", "time_limit_s"))
    ended = f"({finished} OR {letter} = 'E' AND {status} NOT NULL AND {'E' not in mapped})"
    state = endings.ended_state(status, start, f"{typed.run_s} >= {limit}")
    typed.values["state"] = f"CASE WHEN {ended} THEN {state} ELSE {typed.values['state']} END"
    if "exit_signal" not in typed.texts:
        typed.values["exit_signal"] = endings.exit_signal(status)
    typed.values["exit_code"] = endings.exit_code(status)
    if "job_id" in typed.texts:
        is_array = f"contains({typed.texts['job_id']}, '[]')"
        typed.complain("job_id", is_array, "is a whole array: list its tasks, with qstat -t")
