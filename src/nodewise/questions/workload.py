"""Questions about jobs and training runs, their failures, and advice."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Unpack

from nodewise.domain.selection import Names, Selection
from nodewise.questions import rights
from nodewise.questions.base import WorkspaceBase
from nodewise.questions.declaration import Option, question
from nodewise.questions.options import MOST_ROWS, By, ByOne, Priced, TestFrom, WithReasons

if TYPE_CHECKING:
    from nodewise.analyses.logs.of_job import LogAccess
    from nodewise.domain.result import Result


_Texts = str | Sequence[str]
_States = Annotated[_Texts, Option("Only this state, such as FAILED.", "STATE")]
_Search = Annotated[
    str | None,
    Option("Words in an id, name, user, account, partition or node.", "WORDS", min_length=0),
]
_Where = Annotated[_Texts, Option("Keep rows, as `gpu_hours>100`.", max_length=20)]
_Sort = Annotated[str | None, Option("A column to sort by, highest first, or `COLUMN:asc`.")]
_Behind = Annotated[
    str | None, Option("Only the jobs that make up this figure, such as wasted_cost.", "KEY")
]
_Partition = Annotated[Names, Option("Only this partition.", "NAME", flags="-p --partition")]
_Listed = Annotated[Names, Option("List only this user's jobs.", "NAME", flags="-u --user")]
_Limit = Annotated[
    int | None, Option("The most rows to give; 0 for all.", default=None, ge=0, le=MOST_ROWS)
]


class WorkloadMethods(WorkspaceBase):
    """Jobs and training runs, their failures, and advice."""

    @question("Jobs", rights.OWN_JOBS)
    def jobs(
        self,
        selection: Selection | None = None,
        *,
        state: _States = (),
        search: _Search = None,
        where: _Where = (),
        behind: _Behind = None,
        sort: _Sort = None,
        limit: _Limit = 1000,
        offset: Annotated[int, Option("Skip this many rows.", "N", ge=0, le=MOST_ROWS)] = 0,
        **filters: Unpack[Priced],
    ) -> "Result":
        """List and search jobs, newest first.

        Each attempt is a row. Without --limit, a table has 20 rows, JSON 1,000 and CSV all of them.

        nodewise jobs --me --since today
        nodewise jobs --state FAILED,TIMEOUT --since 7d --sort gpu_hours
        nodewise jobs --behind wasted_cost --month last
        nodewise jobs --search resnet --where 'gpus>=4' --output csv
        """
        from nodewise.analyses.jobs import jobs

        states, tests = ([given] if isinstance(given, str) else given for given in (state, where))
        listed = partial(jobs, state=states, search=search, where=tests, behind=behind, sort=sort)
        return self._answer(selection, filters, listed, limit=limit, offset=offset)

    @question("Jobs", rights.OWN_JOBS_AND_LOGS)
    def job(
        self,
        job_id: Annotated[str | int, Option("The id as Slurm shows it, or the raw id.", "ID")],
        selection: Selection | None = None,
        **filters: Unpack[Priced],
    ) -> "Result":
        """One job: why it failed, its efficiency and cost, and what to request next time.

        An array's id summarises its tasks. If an id was reused, the latest job is shown; choose
        another with --cluster, --since or --until. With no workspace it asks Slurm.

        nodewise job 4711
        nodewise job 4711_3

        Raises:
            NotFoundError: The selection holds no job with that id.
        """
        from nodewise.analyses.job.job import job

        story = partial(job, job_id=str(job_id), logs=self._log_access())
        return self._answer_of_today(selection, filters, story, str(job_id))

    @question("Jobs", rights.ALL_BUT_OWN_NAMES)
    def now(
        self,
        *,
        cluster: Annotated[Names, Option("Only this cluster.", "NAME")] = None,
        partition: _Partition = None,
        user: _Listed = None,
        with_reasons: WithReasons = True,
    ) -> "Result":
        """GPUs busy, idle, free, stranded and out of service, and why jobs wait.

        It shows the latest sync. With no workspace it asks Slurm.

        nodewise now
        nodewise now --table never_starting
        """
        from nodewise.analyses.now.now import now

        users = Selection(user=user).user
        picture = partial(now, users=users, with_reasons=with_reasons)
        return self._answer_of_today(Selection(cluster=cluster, partition=partition), {}, picture)

    def _log_access(self) -> "LogAccess":
        from nodewise.analyses.logs.of_job import LogAccess
        from nodewise.loading.job_logs import read_log

        return LogAccess(lambda _: True, partial(read_log, self._store))

    @question("Jobs", rights.OWN_TOTALS)
    def queue(
        self, selection: Selection | None = None, *, by: By = None, **filters: Unpack[Priced]
    ) -> "Result":
        """How long jobs wait, and the shape of the workload.

        nodewise queue --since 30d --by gpu-model
        nodewise queue --table run_times
        """
        from nodewise.analyses.queue.queue import queue

        return self._answer_by(selection, filters, by, queue)

    @question("Jobs", rights.OWN_TOTALS)
    def failures(
        self, selection: Selection | None = None, *, by: By = None, **filters: Unpack[Priced]
    ) -> "Result":
        """How jobs fail: rates, causes, timing, retry loops and bursts.

        nodewise failures --since 90d --by user
        nodewise failures --table retry_loops
        """
        from nodewise.analyses.failures.study import failures

        return self._answer_by(selection, filters, by, failures)

    @question("Jobs", rights.OWN_TOTALS)
    def advice(
        self, selection: Selection | None = None, *, by: By = None, **filters: Unpack[Priced]
    ) -> "Result":
        """The #SBATCH lines for each recurring kind of job, and what they would save.

        nodewise advice --user alice
        """
        from nodewise.analyses.advice.advice import advice

        return self._answer_by(selection, filters, by, advice)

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

    @question("Risk", rights.OWN_TOTALS)
    def backtest_advice(
        self,
        selection: Selection | None = None,
        *,
        test_from: TestFrom = None,
        by: ByOne = None,
        **filters: Unpack[Priced],
    ) -> "Result":
        """Replay the advice on later jobs: the hours saved, and the jobs killed.

        nodewise backtest advice --from 2025-06
        """
        from nodewise.analyses.advice.backtest import backtest

        return self._answer(selection, filters, backtest, test_from, by)
