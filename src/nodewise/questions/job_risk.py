"""Questions about job risk."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypedDict, Unpack

from nodewise.domain.errors import (
    ArgumentError,
    InputError,
    NotFoundError,
    WorkspaceError,
    require_choice,
)
from nodewise.domain.process import own_name
from nodewise.domain.selection import Selection
from nodewise.questions import rights
from nodewise.questions.base import OF_A_NEW_JOB, WorkspaceBase, noting_hidden_jobs
from nodewise.questions.declaration import Option, question
from nodewise.questions.options import File, Filters, Predictions, TestFrom
from nodewise.questions.outputs import require_folder, write_predictions

if TYPE_CHECKING:
    from nodewise.domain.request import Request
    from nodewise.domain.result import Result
    from nodewise.risk.jobs.saved import SavedModel
    from nodewise.store.storage import Snapshot

_MODEL = "job-model"
# Slurm's own default limit on a batch script.
_LARGEST_SCRIPT = 4 * 2**20
_UNUSED_FILTERS = (
    "--node and --since have no effect on a job's risk. `nodewise place` compares nodes."
)
_Protocol = Annotated[
    str,
    Option(
        "Predict at submission (default); from a running job's telemetry so far; or as "
        "ComputePulse published, with hindsight.",
        choices=("submission", "running", "published"),
    ),
]
# The command takes these four as sbatch would.
Script = Annotated[File | None, Option("A batch script's file.", command=False)]
ScriptText = Annotated[
    str | None, Option("A batch script's text.", command=False, min_length=0, max_length=2**18)
]
SbatchOptions = Annotated[
    str | Sequence[str],
    Option(
        "Options as sbatch takes them. They override the script's.",
        as_text=True,
        command=False,
        default=None,
        min_length=0,
    ),
]
_QueuedJob = Annotated[str | None, Option("A queued job, instead of a script.", command=False)]


class Submission(TypedDict, total=False):
    """The parts of a selection that describe a job."""

    cluster: Annotated[str | None, Option("The job's cluster.")]
    partition: Annotated[str | None, Option("The job's partition.")]
    account: Annotated[str | None, Option("The job's account.")]
    gpu_model: Annotated[str | None, Option("The job's GPU model.")]
    until: Annotated[date | str | None, Option("Ask as of this moment.", min_length=0)]


class JobRiskMethods(WorkspaceBase):
    """Job risk."""

    @question("Risk")
    def train(self, selection: Selection | None = None, **filters: Unpack[Filters]) -> "Result":
        """Backtest the job model, then fit and save it for `predict`.

        --cluster and --until choose the jobs to learn from. The other filters choose the jobs that
        the backtest judges.

        nodewise train
        nodewise train --since 180d
        """
        from nodewise.risk.jobs.saved import train

        with self._reading(selection, filters) as (scope, snapshot):
            result, model = train(scope, self._threads, self._progress)
            if model:
                with self._nothing_taken_out_since(snapshot):
                    self._store.documents.write(_MODEL, model.as_document())
            return scope.stamp(result)

    @question("Risk", rights.NO_USERS)
    def backtest_jobs(
        self,
        selection: Selection | None = None,
        *,
        test_from: TestFrom = None,
        predictions: Predictions = None,
        protocol: _Protocol = "submission",
        **filters: Unpack[Filters],
    ) -> "Result":
        """How well job failures could have been predicted here.

        It selects jobs as `train` does, and saves no model.

        nodewise backtest jobs --from 2025-03 --predictions predictions.csv
        """
        from nodewise.risk.jobs.backtest import NO_PREDICTIONS, backtest
        from nodewise.risk.jobs.published import published
        from nodewise.risk.jobs.running import backtest_running

        protocols = {"submission": backtest, "running": backtest_running, "published": published}
        replay = protocols[require_choice("protocol", protocol, protocols)]
        if predictions is not None and protocol == "running":
            raise ArgumentError(
                "--protocol running judges snapshots, not jobs: drop --predictions."
            )
        require_folder(predictions)
        with self._reading(selection, filters) as (scope, _):
            tested = replay(scope, test_from, self._threads, self._progress)
            if predictions is not None:
                write_predictions(
                    itertools.chain([NO_PREDICTIONS], tested.predictions), predictions
                )
            return scope.stamp(tested.result)

    @question("Risk", rights.OWN_SUBMISSION)
    def predict(
        self,
        selection: Selection | None = None,
        *,
        script: Script = None,
        script_text: ScriptText = None,
        options: SbatchOptions = (),
        job_id: _QueuedJob = None,
        user: Annotated[
            str | None, Option("Who submits it. Default: whoever runs nodewise.")
        ] = None,
        **filters: Unpack[Submission],
    ) -> "Result":
        """Whether a job will be refused, fail or ask too much; its wait and its cost.

        It takes a script, sbatch's options, or the id of a queued job. The command reads the script
        `-` from standard input. Only the #SBATCH lines are read, and nothing is run. The
        selection's cluster, partition, account, GPU model or user is the job's.

        nodewise predict train.sh
        nodewise predict --strict train.sh
        nodewise predict --user ada -p gpu --gres gpu:a100:4 --time 12:00:00
        nodewise predict 4711_3
        """
        from nodewise.analyses.schedulers import clusters_for, scheduler_for
        from nodewise.risk.jobs.predict import predict

        if job_id is not None and (script is not None or script_text is not None or options):
            raise ArgumentError("Give a job's id, or a script and options, but not both.")
        with self._reading(selection, {**filters, OF_A_NEW_JOB: True}) as (scope, snapshot):
            chosen = scope.selection
            if job_id is not None:
                result = predict(scope, self._job_model(), str(job_id))
                # Slurm reuses ids, so the latest job with this one may be someone else's.
                if user not in (None, result.figures.get("user_name", user)):
                    raise NotFoundError(
                        f"The latest job with the id {job_id!r} is not this user's."
                    )
            else:
                text = script_of(script, script_text)
                scheduler = scheduler_for(scope, text)
                request = _completed(scheduler.read_request(text, options), chosen, script)
                able = clusters_for(scope, scheduler, text)
                if not request.cluster and able != scope.clusters:
                    request = replace(request, cluster=_only("cluster", tuple(able)))
                user = user or _only("user", chosen.user) or own_name()
                # A user's record on the site's other clusters counts, as it does in training.
                scope = scope.select(Selection(until=chosen.until))
                result = predict(scope, self._job_model(), request, user)
            if chosen.node or chosen.since is not None:
                result = replace(result, notes=[*result.notes, _UNUSED_FILTERS])
            return scope.stamp(noting_hidden_jobs(result, snapshot))

    @question("Risk", rights.OWN_JOBS)
    def running(self, selection: Selection | None = None, **filters: Unpack[Filters]) -> "Result":
        """Running jobs by what they are expected to lose, and those with idle GPUs.

        nodewise running
        """
        from nodewise.risk.jobs.running import running_risk

        return self._answer(
            selection, filters, running_risk, self._job_model(), self._threads, self._progress
        )

    @question("Risk", rights.NO_USERS)
    def model(self, selection: Selection | None = None, **filters: Unpack[Filters]) -> "Result":
        """The saved job model: its evidence, its age and its drift since training.

        nodewise model
        """
        from nodewise.risk.jobs.health import model_health

        return self._answer(selection, filters, model_health, self._job_model(), self._progress)

    @property
    def _threads(self) -> int:
        from nodewise.store.limits import thread_limit

        return thread_limit(self._store.settings.engine)

    @contextmanager
    def _nothing_taken_out_since(self, snapshot: "Snapshot") -> Iterator[None]:
        """Holds the writers' lock, so that a later erasure or undo finds what the block saves."""
        from nodewise.store.erased import was_anyone_erased
        from nodewise.store.loads import TAKEN_BACK_MARK

        store = self._store
        with store.snapshot() as now, store.transaction(now.engine, self._progress) as change:
            if was_anyone_erased(snapshot.manifest.marks, change.marks):
                raise WorkspaceError(
                    "A user was erased during training, so no model was saved: run it again."
                )
            if snapshot.manifest.marks.get(TAKEN_BACK_MARK) != change.marks.get(TAKEN_BACK_MARK):
                raise WorkspaceError(
                    "Records were taken out during training, so no model was saved: run it again."
                )
            yield

    def _job_model(self) -> "SavedModel | None":
        from nodewise.risk.jobs.saved import SavedModel

        document = self._store.documents.read(_MODEL)
        return None if document is None else SavedModel.from_document(document)


def _completed(request: "Request", chosen: Selection, script: File | None) -> "Request":
    """Returns a request with what the selection states, and named after its script as by Slurm."""
    return replace(
        request,
        job_name=request.job_name or (None if script is None else Path(script).name),
        cluster=_only("cluster", chosen.cluster) or request.cluster,
        partitions=chosen.partition or request.partitions,
        account=_only("account", chosen.account) or request.account,
        gpu_model=_only("GPU model", chosen.gpu_model) or request.gpu_model,
    )


def _only(what: str, names: tuple[str, ...]) -> str | None:
    if len(names) > 1:
        raise ArgumentError(f"A job has one {what}, not {', '.join(names)}. Name one.")
    return names[0] if names else None


def script_of(script: File | None, script_text: str | None) -> str | None:
    """Returns the text of the batch script that was given by its file or as text, if any was."""
    if script is None:
        return script_text
    if script_text is not None:
        raise ArgumentError("Give script, which is a file, or script_text, but not both.")
    if "\n" in str(script):
        raise ArgumentError("script names a file. Give a script's content as script_text.")
    path = Path(script)
    try:
        with path.open("rb") as stream:
            content = stream.read(_LARGEST_SCRIPT)
    except OSError as error:
        raise InputError(f"Cannot read the script {path}: {error.strerror}.") from None
    if not content.strip() or b"\0" in content[:4096]:
        raise InputError(f"{path} is empty or binary. Name a batch script.")
    return content.decode(errors="replace")
