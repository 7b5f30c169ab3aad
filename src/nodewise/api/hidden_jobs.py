"""Says so where an answer that needs everyone's jobs may rest on only some."""

from dataclasses import replace

from nodewise.domain.result import Result
from nodewise.store.manifest import LIVE_MARK
from nodewise.store.storage import Snapshot


def noting_hidden_jobs(result: Result, snapshot: Snapshot) -> Result:
    """Returns `result` with each live source's warning, as of Slurm's `PrivateData`.

    A source's errors are left out: any user may get these answers, and an error can quote a job.
    """
    sources = snapshot.manifest.marks.get(LIVE_MARK, {}).values()
    warnings = [health["warning"] for health in sources if health.get("warning")]
    return replace(result, notes=[*warnings, *result.notes])
