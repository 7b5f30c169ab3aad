"""The gist of the job model's backtest, which is stored while the jobs stay the same."""

import math
from dataclasses import replace

from nodewise.domain.progress import Progress
from nodewise.domain.result import Result, Row
from nodewise.query import facts
from nodewise.query.scope import Scope
from nodewise.risk.jobs.backtest import NO_EVIDENCE, TITLE, backtest_on
from nodewise.risk.jobs.presenting import trust
from nodewise.risk.jobs.replay import Plan
from nodewise.risk.jobs.saved import MODEL_FORMAT
from nodewise.risk.jobs.submissions import latest_submissions, submissions
from nodewise.risk.jobs.trees import MissingLibraryError
from nodewise.store.limits import thread_limit

# The overview affords the whole backtest up to the first size, and reads no more than the second.
_SMALL_JOBS, _QUICK_JOBS = 25_000, 100_000
_QUICK_SETTINGS = {"trials": 0, "training_jobs": 15_000, "refit_growth_share": 0.15}


def job_evidence(scope: Scope, progress: Progress) -> Result:
    """Returns how well failures could have been predicted in the selection."""
    engine, since = scope.engine, scope.window[0]
    if not engine.sees_all_jobs:
        # The stored evidence comes from all jobs, and a backtest on a few would mislead.
        return Result("")
    if since and _size(scope, math.ceil(since.timestamp())) > _QUICK_JOBS:
        # Such a start leaves out no job of the sample, so all such windows share one answer.
        scope = scope.select(replace(scope.selection, since=None))
    asked = (scope.selection, scope.window, scope.settings.job_risk, facts.inventory(engine))
    key = repr((MODEL_FORMAT, *asked))
    try:
        found = engine.once_across_runs("job-evidence", key, lambda: gist(scope, progress))
    except MissingLibraryError as error:
        return Result(TITLE, [str(error)])
    return Result(TITLE, **found)


def gist(scope: Scope, progress: Progress) -> Row:
    """Returns a backtest's main `figures` and a `summary`. A long history gets a cheaper one."""
    settings, jobs, how = scope.settings.job_risk, submissions(scope), "on"
    size = _size(scope)
    if size > _SMALL_JOBS:
        settings, how = settings.model_copy(update=_QUICK_SETTINGS), "in a cheaper form on"
    if size > _QUICK_JOBS:
        jobs, how = latest_submissions(scope, _QUICK_JOBS), f"{how} a sample of"
    plan = Plan(settings, thread_limit(scope.settings.engine), explains=False)
    full = backtest_on(scope, jobs, None, plan, progress).result
    sentence = full.summary[0] if full.figures["roc_auc"] is None else trust(full.figures, how)
    return {"summary": [sentence], "figures": {key: full.figures[key] for key in NO_EVIDENCE}}


def _size(scope: Scope, since_s: int | None = None) -> int:
    """Counts the submissions, as far as it matters."""
    first = f"SELECT 1 AS found FROM {submissions(scope, since_s)} s LIMIT {_QUICK_JOBS + 1}"
    return int(scope.engine.value(f"SELECT count(*) FROM ({first}) s"))
