"""Questions about long training runs."""

from typing import TYPE_CHECKING, Annotated, Unpack

from nodewise.domain.selection import Selection
from nodewise.questions import rights
from nodewise.questions.base import WorkspaceBase
from nodewise.questions.declaration import Option, question
from nodewise.questions.options import Priced

if TYPE_CHECKING:
    from nodewise.domain.result import Result


class RunMethods(WorkspaceBase):
    """Long training runs."""

    @question("Jobs", rights.OWN_JOBS)
    def runs(self, selection: Selection | None = None, **filters: Unpack[Priced]) -> "Result":
        """Long training runs: their attempts, goodput, and any node that breaks them.

        A run joins a job's requeues and resubmissions. It is listed whole if any of its attempts
        is selected.

        nodewise runs --since 30d
        nodewise runs --me
        """
        from nodewise.analyses.runs.runs import runs

        return self._answer(selection, filters, runs)

    @question("Jobs", rights.OWN_JOBS)
    def run(
        self,
        job_id: Annotated[str | int, Option("The job id of any of its attempts.", "ID")],
        selection: Selection | None = None,
        **filters: Unpack[Priced],
    ) -> "Result":
        """One training run: each attempt, and what keeps breaking it.

        nodewise run 5120
        nodewise run 5120 --table nodes

        Raises:
            NotFoundError: The selection holds no job with that id, or the job is in no run.
        """
        from nodewise.analyses.runs.runs import run

        return self._answer(selection, filters, run, str(job_id))
