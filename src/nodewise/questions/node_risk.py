"""Questions about node risk and placement."""

from collections.abc import Callable, Iterable
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Unpack

from nodewise.domain.errors import ArgumentError
from nodewise.domain.selection import Selection
from nodewise.questions import rights
from nodewise.questions.base import OF_A_NEW_JOB, WorkspaceBase, noting_hidden_jobs, selected
from nodewise.questions.declaration import Option, question
from nodewise.questions.job_risk import SbatchOptions, Script, ScriptText, script_of
from nodewise.questions.options import File, Filters, Judged, Predictions, TestFrom, WithReasons
from nodewise.questions.outputs import replace_file, require_folder, write_predictions

if TYPE_CHECKING:
    from nodewise.domain.result import Result
    from nodewise.query.scope import Scope
    from nodewise.risk.nodes.backtest import Backtest

_Nodes = Annotated[str | Iterable[str], Option("The node's name.", "NAME...", max_length=16)]
# The command has these two itself, in sbatch's forms too.
_Gpus = Annotated[float | None, Option("GPUs in all.", command=False, ge=0, le=1e6)]
_Spread = Annotated[
    int | None, Option("Nodes to spread it over. Default: 1.", command=False, ge=1, le=10**6)
]
_Vram = Annotated[str | float | None, Option("Memory of each GPU, as 40G; GiB if bare.", "SIZE")]
_Mem = Annotated[str | float | None, Option("RAM on each node, as 64G; MiB if bare.", "SIZE")]
_RunTime = Annotated[
    str | int | timedelta | None,
    Option(
        "Run time, as 12:00:00; minutes if bare. Default: a day.", "DURATION", flags="-t --time"
    ),
]
_ExcludeFile = Annotated[
    File | None, Option("Also write the list to this file, for examples/job_submit.lua.", "FILE")
]


class NodeRiskMethods(WorkspaceBase):
    """Node risk and placement."""

    @question("Risk", rights.ALL_NODES_NO_REASONS)
    def nodes(
        self,
        selection: Selection | None = None,
        *,
        with_reasons: WithReasons = True,
        **filters: Unpack[Judged],
    ) -> "Result":
        """Nodes, worst first: failures beyond those expected, and the chance of a fault.

        --until gives the fleet as it was known then, and --since starts the time that counts toward
        a flag. The filters choose which nodes to list; each is judged against its whole cluster.

        nodewise nodes --partition gpu
        nodewise nodes --until 2025-03-01 --where band=critical
        """
        from nodewise.risk.nodes.ranking import nodes

        with self._reading(selection, filters) as (scope, snapshot):
            found = nodes(scope, self._progress, with_reasons=with_reasons)
            return scope.stamp(noting_hidden_jobs(found, snapshot))

    @question("Risk", rights.NO_USERS)
    def node(
        self, name: _Nodes, selection: Selection | None = None, **filters: Unpack[Judged]
    ) -> "Result":
        """One node's health, with the reasons, its events and its jobs; or several compared.

        nodewise node gpu07
        nodewise node gpu07 gpu08 gpu09

        Raises:
            NotFoundError: There is no such node.
        """
        from nodewise.risk.nodes.detail import node

        if not (wanted := Selection(node=name).node):
            raise ArgumentError("Name at least one node.")
        return self._answer(selection, filters, node, wanted, self._progress)

    @question("Risk", rights.ALL_NODES)
    def place(
        self,
        selection: Selection | None = None,
        *,
        script: Script = None,
        script_text: ScriptText = None,
        options: SbatchOptions = (),
        gpus: _Gpus = None,
        vram: _Vram = None,
        cpus: Annotated[int | None, Option("Cores in all.", "N", ge=1, le=10**8)] = None,
        mem: _Mem = None,
        nodes: _Spread = None,
        time: _RunTime = None,
        top: Annotated[int, Option("Show the N best and worst.", "N", ge=1, le=10**5)] = 5,
        weights: Annotated[bool, Option("Give scontrol weights, not an exclude list.")] = False,
        exclude_file: _ExcludeFile = None,
        **filters: Unpack[Judged],
    ) -> "Result":
        """Where to run a job: the nodes to avoid, the partition to use, and the sbatch line.

        It takes a script, whose #SBATCH lines alone are read, and options that override them. The
        command also takes sbatch's own options, and reads the script `-` from standard input. The
        selection's partition, GPU model and account are the job's.

        nodewise place train.sh
        nodewise place --gpus 4 --gpu-model a100 --vram 40G --time 12:00:00
        nodewise place --partition gpu --weights
        """
        from nodewise.analyses.schedulers import scheduler_for
        from nodewise.risk.placement.place import place
        from nodewise.risk.placement.submission import submission

        if top < 1:
            raise ArgumentError(f"--top must be 1 or more, not {top}.")
        text = script_of(script, script_text)
        save = None if exclude_file is None else partial(replace_file, Path(exclude_file))
        with self._reading(selection, {**filters, OF_A_NEW_JOB: True}) as (scope, snapshot):
            job = submission(
                scheduler_for(scope, text), text, None if script is None else str(script), options,
                scope.selection, nodes=nodes, gpus=gpus, vram=vram, cpus=cpus, mem=mem, time=time,
            )  # fmt: skip
            found = place(
                scope, job, top=top, weights=weights, save_for_plugin=save, progress=self._progress
            )
            return scope.stamp(noting_hidden_jobs(found, snapshot))

    @question("Risk", rights.NO_USERS)
    def backtest_nodes(
        self,
        selection: Selection | None = None,
        *,
        test_from: TestFrom = None,
        predictions: Predictions = None,
        **filters: Unpack[Filters],
    ) -> "Result":
        """The 7-day fault forecast, week by week, beside counts of past faults.

        The predictions are `node,as_of,probability`.

        nodewise backtest nodes --from 2025-01-06 --predictions nodes.csv
        """
        from nodewise.risk.nodes.backtest import backtest_nodes

        replay = partial(backtest_nodes, test_from=test_from)
        return self._node_backtest(selected(selection, filters), replay, predictions)

    @question("Risk", rights.NO_USERS)
    def backtest_placement(
        self,
        selection: Selection | None = None,
        *,
        test_from: TestFrom = None,
        predictions: Predictions = None,
        **filters: Unpack[Filters],
    ) -> "Result":
        """Nodes ranked on the past and judged on later jobs, beside chance and the raw past rate.

        The predictions are each node's score and later failures.

        nodewise backtest placement --from 2025-03-01
        """
        from nodewise.risk.placement.backtest import backtest_placement

        replay = partial(backtest_placement, test_from=test_from, progress=self._progress)
        return self._node_backtest(selected(selection, filters), replay, predictions)

    def _node_backtest(
        self,
        selection: Selection,
        replay: Callable[["Scope"], "Backtest"],
        predictions: File | None,
    ) -> "Result":
        require_folder(predictions)
        with self._reading(selection) as (scope, _):
            backtest = replay(scope)
            result = scope.stamp(backtest.result)
        if predictions is not None:
            write_predictions([backtest.predictions.data], predictions)
        return result
