"""Checks a request for trouble that the model cannot see. None of it changes the probability."""

from collections.abc import Iterator

import numpy as np

from nodewise.analyses.requests.fit import fit
from nodewise.analyses.requests.offer import offer_of
from nodewise.analyses.requests.request import Request
from nodewise.domain.units import duration, size
from nodewise.query.scope import Scope
from nodewise.risk.jobs.serving import Candidate

# For each end at a limit: the part of the request that sets it, and its words.
_LIMITS = {
    "TIMEOUT": ("time_limit_s", duration, "timed out at"),
    "OUT_OF_MEMORY": ("mem_bytes", size, "ran out of memory with"),
}


def request_problems(scope: Scope, request: Request, candidate: Candidate) -> list[str]:
    """Returns a sentence on each reason why a request may be refused, never start, or fail."""
    found = fit(offer_of(scope, candidate.values["cluster"]), request)
    return [*filter(None, [found.reason]), *request.notes, *_repeated_failure(request, candidate)]


def _repeated_failure(request: Request, candidate: Candidate) -> Iterator[str]:
    """The user's latest run of that name met a limit, and this one does not raise it."""
    own, values = candidate.own, candidate.values
    if values["job_name"] is None:
        return
    runs = own.matching(values, ["user_name", "job_name"])
    last = runs[~np.isnan(own.numbers["label"][runs])][-1:]
    if not len(last) or (state := own.values("state", last)[0].as_py()) not in _LIMITS:
        return
    column, words, ending = _LIMITS[state]
    had, asked = own.values(column, last)[0].as_py(), getattr(request, column)
    if had and asked and asked <= had:
        job_id = own.job_ids[int(last[0])].as_py()
        yield (
            f"The last run of {values['job_name']} {ending} {words(had)}, and this one asks for no "
            f"more. `nodewise job {job_id}` says what to request."
        )
