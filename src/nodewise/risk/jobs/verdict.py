"""The verdict on a request, and the sentences that back it."""

import shlex
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from nodewise.analyses.requests.obstacles import Verdict
from nodewise.domain.units import GIB, HOUR_S, duration, size
from nodewise.query.scope import Scope
from nodewise.risk.jobs.candidate import Candidate
from nodewise.risk.jobs.history import Facts

REFUSED, NEVER_STARTS = "will be refused", "will never start"
FAILS, TOO_MUCH, FINE = "will probably fail", "asks too much", "fine"
_UNFIT = {Verdict.REFUSED: REFUSED, Verdict.NEVER_STARTS: NEVER_STARTS}
# A request is too much if it is this many times the most that its kind has used.
_AMPLE = 4


class _Resource(NamedTuple):
    asked: str
    used: str
    words: Callable[[float], str]
    setting: str
    ending: str
    ended: str
    slack: float


_RESOURCES = {
    "memory": _Resource(
        "mem_bytes", "mem_peak_bytes", lambda amount: f"{size(amount)} of RAM", "its RAM",
        "OUT_OF_MEMORY", "ran out of memory with", 8 * GIB,
    ),
    "time": _Resource(
        "time_limit_s", "run_s", duration, "its time limit", "TIMEOUT", "timed out at", HOUR_S
    ),
}  # fmt: skip


def judge(scope: Scope, job: Candidate, probability: float | None) -> tuple[str | None, list[str]]:
    """Returns the worst verdict that applies, or None if nothing is known, and any objections."""
    unfit = [job.fit.reason] if job.fit and not job.fit.fits else []
    if job.fit and job.fit.verdict in _UNFIT:
        return _UNFIT[job.fit.verdict], unfit
    excess = [*unfit, *_excess(scope, job)]
    if (probability or 0) >= scope.settings.job_risk.risky_probability:
        return FAILS, [*_repeated_failure(job), *unfit]
    is_judged = probability is not None or (job.fit and job.fit.nodes)
    return TOO_MUCH if excess else FINE if is_judged else None, [*excess, *_repeated_failure(job)]


def can_run(job: Candidate) -> bool:
    """Returns whether it can start, if need be once the wording of its script is mended."""
    return not job.fit or job.fit.verdict not in _UNFIT or job.fit.limit == "options"


def is_unheard_of(job: Candidate) -> bool:
    """Returns whether it asks for more than any job has had, so that it may never start."""
    return job.fit is not None and job.fit.verdict is Verdict.BEYOND_SEEN


def shortfalls_in_words(job: Candidate, facts: Facts) -> dict[str, str]:
    """Returns a sentence on each thing that it lacks, by the state that would end it."""
    return {
        need.ending: f"It asks for {need.words(job.asked[need.asked])}, and the last "
        f"{facts[f'kind_measured_{name}'][0]:.0f} completed runs of {job.values['job_name']} all "
        f"took {need.words(facts[f'kind_least_{name}'][0])} or more. Raise {need.setting}."
        for name, need in _RESOURCES.items()
        if facts[f"short_of_{name}"][0]
    }


def _excess(scope: Scope, job: Candidate) -> Iterator[str]:
    """Only runs of the same size tell, and a peak over several nodes may be that of one."""
    own, values, settings = job.own, job.values, scope.settings.advice
    latest = job.kind_runs[-settings.history_runs :]
    runs = own.matching(values, ["gpus", "cpus", "node_count"], latest)
    ends, said = own.values("state", latest).to_pylist(), []
    for name, need in _RESOURCES.items():
        used, asked = own.numbers[need.used][runs], job.asked.get(need.asked)
        measured = (~np.isnan(used) & (own.numbers["label"][runs] == 0)).sum()
        is_spread = name == "memory" and values["node_count"] > 1
        if not asked or measured < settings.min_runs or need.ending in ends or is_spread:
            continue
        if asked > max(_AMPLE * (most := float(np.nanmax(used))), most + need.slack):
            said.append(
                f"It asks for {need.words(asked)}, and none of the last {len(runs)} runs of "
                f"{values['job_name']} took over {need.words(most)}."
            )
    if said:
        whose = f" --user {shlex.quote(values['user_name'])}" if values["user_name"] else ""
        yield " ".join([*said, f"`nodewise advice{whose}` says what is safe to ask for."])


def _repeated_failure(job: Candidate) -> Iterator[str]:
    """The user's latest run of that name met a limit, and this one does not raise it."""
    own, last = job.own, job.kind_runs[-1:]
    for need in _RESOURCES.values():
        if own.values("state", last).to_pylist() == [need.ending]:
            had = float(own.numbers[need.asked][last[0]])
            if job.asked.get(need.asked, np.nan) <= had:
                job_id = shlex.quote(str(own.job_ids[int(last[0])]))
                yield (
                    f"The last run of {job.values['job_name']} {need.ended} {need.words(had)}, and "
                    f"this one asks for no more. `nodewise job {job_id}` says what to request."
                )
