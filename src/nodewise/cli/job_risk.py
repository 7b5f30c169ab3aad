"""Commands about job risk."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nodewise.cli.backtest import backtest, from_option, predictions_option
from nodewise.cli.options import stacked
from nodewise.cli.session import shows_result
from nodewise.cli.values import ANY_PATH

if TYPE_CHECKING:
    from nodewise import Result, Selection, Workspace

# The options of sbatch that shape a prediction. Its others are accepted as --name=value.
_SBATCH = (
    ("--gpus -G", "[MODEL:]N", "GPUs in all."),
    ("--gres", "gpu[:MODEL]:N", "GPUs on each node."),
    ("--gpus-per-node", "[MODEL:]N", "GPUs on each node."),
    ("--gpus-per-task", "[MODEL:]N", "GPUs for each task."),
    ("--nodes -N", "N", "Nodes."),
    ("--ntasks -n", "N", "Tasks."),
    ("--ntasks-per-node", "N", "Tasks on each node."),
    ("--cpus-per-task -c", "N", "Cores for each task."),
    ("--cpus-per-gpu", "N", "Cores for each GPU."),
    ("--mem", "SIZE", "RAM on each node."),
    ("--mem-per-cpu", "SIZE", "RAM for each core."),
    ("--mem-per-gpu", "SIZE", "RAM for each GPU."),
    ("--time -t", "DURATION", "The time limit, as 12:00:00."),
    ("--job-name -J", "NAME", "The job's name."),
    ("--array -a", "RANGE", "The tasks of an array."),
    ("--qos -q", "NAME", None),
    ("--constraint -C", "LIST", None),
    ("--nodelist -w", "LIST", None),
    ("--exclude -x", "LIST", None),
    ("--clusters -M", "NAME", None),
)
_sbatch_options = stacked(
    *(
        click.option(*flags.split(), metavar=metavar, help=text, hidden=text is None)
        for flags, metavar, text in _SBATCH
    ),
)


@click.command()
@shows_result()
def train(workspace: "Workspace", selection: "Selection") -> "Result":
    """Backtest the job model, then fit and save it for `predict`.

    \b
    nodewise train
    nodewise train --since 180d
    """
    return workspace.train(selection)


@click.command()
@shows_result()
def model(workspace: "Workspace", selection: "Selection") -> "Result":
    """The saved job model: its evidence, its age and its drift since training.

    \b
    nodewise model
    """
    return workspace.model(selection)


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument(
    "words",
    metavar="[SCRIPT | JOB_ID]",
    nargs=-1,
    type=click.UNPROCESSED,
    shell_complete=ANY_PATH.shell_complete,
)
@_sbatch_options
@shows_result()
def predict(
    workspace: "Workspace", selection: "Selection", words: tuple[str, ...], **sbatch: str | None
) -> "Result":
    """The risk that a job fails, how, and why.

    It takes a script (- for standard input), sbatch's options, or the id of a queued job.

    \b
    nodewise predict train.sh
    nodewise predict --user ada -p gpu --gres gpu:a100:4 --time 12:00:00
    nodewise predict 4711_3
    """
    options = [
        f"--{name.replace('_', '-')}={value}" for name, value in sbatch.items() if value is not None
    ]
    # As with sbatch, the script comes after the options; first is accepted too.
    rest = list(words)
    place = next((at for at in (0, -1) if rest and _is_target(rest, at)), None)
    target = None if place is None else rest.pop(place)
    if target is None:
        return workspace.predict(selection, options=rest + options)
    if target == "-":
        text = sys.stdin.buffer.read().decode(errors="replace")
        return workspace.predict(selection, script_text=text, options=rest + options)
    if Path(target).is_file() or re.search(r"/dev/|^[./~]|\.[a-z]+$", target):
        return workspace.predict(selection, script=Path(target), options=rest + options)
    return workspace.predict(selection, job_id=target, options=rest + options)


def _is_target(words: list[str], at: int) -> bool:
    if words[at] != "-" and words[at].startswith("-"):
        return False
    return at == 0 or "=" in words[-2] or words[at] == "-" or Path(words[at]).is_file()


@click.command()
@shows_result()
def running(workspace: "Workspace", selection: "Selection") -> "Result":
    """The risk that each running job fails, from its GPU telemetry so far.

    \b
    nodewise running
    """
    return workspace.running(selection)


@backtest.command("jobs")
@from_option
@predictions_option
@click.option(
    "--protocol",
    type=click.Choice(["submission", "running", "published"]),
    default="submission",
    help="Predict at submission (default); from a running job's telemetry so far; or as "
    "ComputePulse published, with hindsight.",
)
@shows_result()
def backtest_jobs(
    workspace: "Workspace",
    selection: "Selection",
    test_from: str | None,
    predictions: str | None,
    protocol: str,
) -> "Result":
    """How well job failures could have been predicted here.

    \b
    nodewise backtest jobs --from 2025-03 --predictions predictions.csv
    """
    return workspace.backtest_jobs(
        selection, test_from=test_from, predictions=predictions, protocol=protocol
    )


COMMANDS: list[click.Command] = [train, model, predict, running]
